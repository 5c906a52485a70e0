"""The dtypes of array arguments, converted with errors that name them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from symtensor.arguments.shapes import as_array
from symtensor.expr.dtypes import FLOAT64, INT64, DType, is_inexact
from symtensor.expr.node import Expr, describe, is_weak
from symtensor.expr.origin import located
from symtensor.expr.primitives.promotion import as_operand, cast, common_dtype, to_dtype
from symtensor.expr.primitives.reductions import inexact


def _real(value: Any, name: str) -> Any:
    """The argument `name` as an operand, which cannot be complex."""
    x = as_array(value, name)
    if x.dtype.kind == "c":
        raise located(TypeError, f"{name} must be real, not {describe(x)}")
    return as_operand(value) if is_weak(value) else x


def in_dtype(value: Any, name: str, dtype: DType) -> Expr:
    """An argument in `dtype`. It can be complex only if that is."""
    operand = as_array(value, name) if dtype.kind == "c" else _real(value, name)
    try:
        return to_dtype(operand, dtype)
    except (OverflowError, ValueError):
        raise located(ValueError, f"{name} is {value!r:.60}, which does not fit {dtype}") from None


def as_float(value: Any, name: str = "x") -> Expr:
    """A real argument, in float64 unless it is floating already."""
    return inexact(_real(value, name))


def floats(*, optional: Mapping[str, Any] | None = None, **required: Any) -> list[Any]:
    """Real arguments in the common dtype of the floating ones, or in float64.

    The `optional` ones come last, and may be None.
    """
    operands = [_real(x, name) for name, x in required.items()]
    operands += [x if x is None else _real(x, name) for name, x in (optional or {}).items()]
    floating = [x for x in operands if isinstance(x, Expr) and is_inexact(x.dtype)]
    dtype = common_dtype(floating) if floating else FLOAT64
    return [x if x is None else to_dtype(x, dtype) for x in operands]


def as_int64(value: Any, name: str) -> Expr:
    """An argument that must hold integers."""
    x = as_array(value, name)
    if x.dtype.kind not in "iu":
        raise located(TypeError, f"{name} must hold integers, unlike {describe(x)}")
    return cast(x, INT64)
