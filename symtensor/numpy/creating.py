"""Making arrays from values, and asking what shape they have."""

from __future__ import annotations

import math
from typing import Any

from symtensor.expr.dtypes import as_dtype
from symtensor.expr.leaves import Constant, as_expr, constant
from symtensor.expr.node import Expr
from symtensor.expr.origin import located
from symtensor.expr.primitives.arranging import arange, as_shape, axes_of, moveaxis, ravel
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.maths import floor, maximum
from symtensor.expr.primitives.promotion import astype, broadcast_together, cast, promoted
from symtensor.expr.primitives.shapes import replaced, reshaped, spread
from symtensor.expr.size import Dim, Shape, count


def asarray(a: Any, dtype: Any = None) -> Expr:
    """An expression for an expression, a number, an array or nested lists of them."""
    x = as_expr(a)
    if dtype is None and not x.weak:
        return x
    wanted = x.dtype if dtype is None else as_dtype(dtype)
    if x is not a and isinstance(x.op, Constant):
        return constant(a, wanted)
    return astype(x, wanted) if x.weak else cast(x, wanted)


def array(object: Any, dtype: Any = None, *, copy: bool | None = True, ndmin: int = 0) -> Expr:
    """Like `asarray`, with at least `ndmin` axes. Expressions never change, so need no `copy`."""
    x = asarray(object, dtype)
    return reshaped(x, (1,) * (ndmin - x.ndim) + x.shape)


def shape(a: Any) -> Shape:
    """The size of each axis."""
    return as_expr(a).shape


def ndim(a: Any) -> int:
    """The number of axes."""
    return as_expr(a).ndim


def size(a: Any, axis: Any = None) -> Dim:
    """The number of elements, in all or along axes."""
    x = as_expr(a)
    return count(x.shape[i] for i in axes_of(x, axis))


def broadcast_arrays(*args: Any) -> tuple[Expr, ...]:
    """The arrays, each broadcast to the shape of all."""
    return tuple(broadcast_together([as_expr(a) for a in args]))


def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    """`num` evenly spaced values from `start` to `stop`, and their spacing if `retstep`."""
    (length,) = as_shape([num], "num")
    first, last = broadcast_together(promoted(start, stop, 1.0)[:2])
    gaps = as_expr(length - bool(endpoint))
    step = (last - first) / cast(maximum(gaps, 1), first.dtype)
    index = reshaped(arange(length), (length, *(1,) * first.ndim))
    values = cast(index, first.dtype) * step + first
    if endpoint:
        values = where((index == gaps) & (gaps > 0), last, values)
    if dtype is not None:
        values = cast(floor(values) if as_dtype(dtype).kind in "iu" else values, as_dtype(dtype))
    values = moveaxis(values, 0, axis)
    return (values, where(gaps > 0, step, math.nan)) if retstep else values


def meshgrid(*xi: Any, sparse: bool = False, indexing: str = "xy") -> tuple[Expr, ...]:
    """Each vector repeated over the axes of the others. With "xy", the first two axes swap."""
    if indexing not in ("xy", "ij"):
        raise located(ValueError, f'indexing must be "xy" or "ij", not {indexing!r}')
    vectors, axes = [ravel(x) for x in xi], list(range(len(xi)))
    if indexing == "xy" and len(xi) > 1:
        axes[:2] = 1, 0
    whole = tuple(vectors[axis].size for axis in axes)
    grids = []
    for vector, axis in zip(vectors, axes, strict=True):
        own = replaced((1,) * len(whole), axis, vector.size)
        grids.append(spread(vector, own if sparse else whole, [axis]))
    return tuple(grids)
