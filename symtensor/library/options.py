"""Options of operators, checked with errors that name them."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from typing import Any

from symtensor.expr.dtypes import DType
from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.promotion import as_operand, to_dtype
from symtensor.expr.reductions import inexact
from symtensor.library.preconditions import unless


def one_of(value: Any, name: str, choices: Collection[str]) -> str:
    """The option `name`, which is one of some strings."""
    if not isinstance(value, str) or value not in choices:
        raise located(ValueError, f"{name} must be one of {list(choices)}, not {value!r}")
    return value


def two_of(value: Any, name: str) -> tuple[Any, Any]:
    """The option `name`, which is a pair."""
    is_sequence = isinstance(value, tuple | list) or getattr(value, "shape", ()) == (2,)
    if not is_sequence or len(value) != 2:
        raise located(ValueError, f"{name} must be a pair, not {value!r:.60}")
    return value[0], value[1]


def real_floats(value: Any, name: str) -> Expr:
    """The argument `name` as real floats. Integers and bools become float64."""
    x = inexact(value)
    if x.dtype.kind == "c":
        raise located(TypeError, f"{name} must be real, not {describe(x)}")
    return x


def real_option(
    value: Any,
    name: str,
    dtype: DType,
    wanted: str = "",
    holds: Callable[[Expr], Expr] | None = None,
    *,
    may_be_array: bool = False,
) -> Expr:
    """A number or a Scalar in `dtype`. If it fails `holds`, the error says what is `wanted`."""
    given = as_expr(value)
    if given.dtype.kind == "c" or (given.shape and not may_be_array):
        raise located(TypeError, f"{name} must be a real number, not {describe(given)}")
    x = to_dtype(as_operand(value), dtype)
    return x if holds is None else unless(~holds(x), f"{name} must be {wanted}", x)


def positive_option(value: Any, name: str, dtype: DType) -> Expr:
    """A finite number or Scalar above 0."""
    return real_option(value, name, dtype, "positive", lambda x: (x > 0) & (x < math.inf))


def non_negative_option(value: Any, name: str, dtype: DType) -> Expr:
    """A finite number or Scalar from 0 up."""
    return real_option(value, name, dtype, "at least 0", lambda x: (x >= 0) & (x < math.inf))


def range_option(
    value: Any, name: str, dtype: DType, end: Callable[[Any, str, DType], Expr] = real_option
) -> tuple[Expr, Expr]:
    """A pair (low, high) that does not descend. `end` checks each."""
    low, high = (end(item, name, dtype) for item in two_of(value, name))
    return unless(~(low <= high), f"{name} must be (low, high), in that order", low), high


def fraction_option(value: Any, name: str, dtype: DType) -> Expr:
    """A number or a Scalar from 0 to 1."""
    return real_option(value, name, dtype, "from 0 to 1", lambda p: (p >= 0) & (p <= 1))
