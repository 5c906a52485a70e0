"""Real options, which may be Scalars: checked at once if they are known, else in each call.

An interval, such as "[0, 1)", says where one must lie. NaN lies in none.
"""

from __future__ import annotations

from typing import Any

from symtensor.arguments.dtypes import in_dtype
from symtensor.arguments.options import two_of
from symtensor.arguments.preconditions import unless
from symtensor.expr.dtypes import FLOAT64, DType
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.primitives.promotion import astype, uniform_value
from symtensor.expr.size import Size, SizeComparison

FRACTION, POSITIVE, NON_NEGATIVE = "[0, 1]", "(0, inf)", "[0, inf)"


def within(x: Expr, name: str, interval: str) -> Expr:
    """The argument `name`, provided that all its elements lie in `interval`."""
    low, high = interval[1:-1].split(", ")
    above = x >= float(low) if interval[0] == "[" else x > float(low)
    below = x <= float(high) if interval[-1] == "]" else x < float(high)
    wanted = f"from {low} to {high}" if interval == f"[{low}, {high}]" else f"in {interval}"
    known = uniform_value(x)
    shown = describe(x) if known is None else known
    return unless(~(above & below), f"{name} must be {wanted}, unlike {shown}", x)


def real_option(value: Any, name: str, dtype: DType, interval: str | None = None) -> Expr:
    """A number or a Scalar, in `dtype`."""
    x = in_dtype(value, name, dtype)
    if x.shape:
        raise located(TypeError, f"{name} must be a real number or Scalar, not {describe(x)}")
    return x if interval is None else within(x, name, interval)


def range_option(
    value: Any, name: str, dtype: DType, interval: str | None = None
) -> tuple[Expr, Expr]:
    """A pair (low, high) that does not descend."""
    low, high = (real_option(end, name, dtype, interval) for end in two_of(value, name))
    return unless(~(low <= high), f"{name} must be (low, high), in that order", low), high


def setting(value: Any, name: str, interval: str | None = None) -> Any:
    """A `real_option` that widens no dtype: a Python float, or a weakly typed Scalar."""
    x = real_option(value, name, FLOAT64, interval)
    if not isinstance(value, Expr | Size | SizeComparison):
        return float(value)
    number = astype(x, FLOAT64)
    number.weak = True
    return number


def fixed_setting(value: Any, name: str, interval: str | None = None) -> float:
    """A real option that cannot be a Scalar."""
    number = setting(value, name, interval)
    if isinstance(number, Expr):
        raise located(TypeError, f"{name} must be a fixed number, not {describe(number)}")
    return number


def is_fixed_at(option: Any, value: float) -> bool:
    """Whether a real option is a number, and equals `value`."""
    return not isinstance(option, Expr | Size | SizeComparison) and bool(option == value)
