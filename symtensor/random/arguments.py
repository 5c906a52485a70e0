"""Checks and conversions of the arguments that draws share."""

from __future__ import annotations

from typing import Any

from symtensor.arguments.dtypes import in_dtype
from symtensor.arguments.options import as_sizes
from symtensor.arguments.preconditions import unless
from symtensor.expr.dtypes import UINT64, DType, as_dtype
from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.primitives.promotion import broadcast_shapes, stretch


def as_key(key: Any) -> Expr:
    """The argument `key`, which must be one key."""
    x = as_expr(key) if hasattr(key, "dtype") else None
    if x is None or x.dtype != UINT64:
        shown = repr(key) if x is None else describe(x)
        raise located(TypeError, f"key must be a uint64 from st.random.key or split, not {shown}")
    if x.shape:
        message = f"key must be one key, not {describe(x)}; unpack it, or use st.vmap or st.scan"
        raise located(TypeError, message)
    return x


def float_dtype(dtype: Any) -> DType:
    """The argument `dtype` of a continuous draw."""
    found = as_dtype(dtype)
    if found.kind != "f":
        raise located(TypeError, f"dtype must be float32 or float64, not {found}")
    return found


def non_negative(value: Any, name: str, dtype: DType) -> Expr:
    """A parameter that may be NaN, as in NumPy, but not below 0."""
    x = in_dtype(value, name, dtype)
    return unless(x < 0, f"{name} must not be negative", x)


def stretched(size: Any, **parameters: Expr) -> list[Expr]:
    """The parameters in the shape of the draw, which is `size` or else their common shape."""
    shapes = [x.shape for x in parameters.values()]
    shape = broadcast_shapes(shapes) if size is None else as_sizes(size)

    def context() -> str:
        shown = " and ".join(f"{name} of shape {x.shape}" for name, x in parameters.items())
        return f"cannot broadcast {shown}" + ("" if size is None else f" to size {shape}")

    return [stretch(x, shape, context) for x in parameters.values()]


def with_stack(size: Any, x: Expr, name: str) -> Expr:
    """A parameter whose last axis belongs to one draw, with `size` as its other axes."""
    return x if size is None else stretched((*as_sizes(size), x.shape[-1]), **{name: x})[0]
