"""Making, converting and finding positions in arrays."""

from __future__ import annotations

import math
from typing import Any

from symtensor.arguments.options import one_of
from symtensor.arguments.preconditions import unless
from symtensor.arguments.shapes import with_rank
from symtensor.expr import size as sizes
from symtensor.expr.dtypes import BOOL, INT64, as_dtype
from symtensor.expr.leaves import Iota, as_expr
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.primitives.arranging import as_shape, ravel, stack
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.maths import isnan
from symtensor.expr.primitives.promotion import cast
from symtensor.expr.primitives.reductions import argmax, argmin
from symtensor.expr.primitives.shapes import filled, replaced, reshaped
from symtensor.expr.size import Dim, Shape
from symtensor.numpy.creating import meshgrid
from symtensor.numpy.pointwise import clip
from symtensor.numpy.selecting import nonzero


def indices(dimensions: Any, dtype: Any = "int64", sparse: bool = False) -> Any:
    """For each axis of a shape, the position on it: stacked, or as a tuple that broadcasts."""
    ranges = [cast(Iota(dim)(), as_dtype(dtype)) for dim in as_shape(dimensions)]
    grids = meshgrid(*ranges, sparse=sparse, indexing="ij")
    return grids if sparse else stack(grids) if grids else filled(0, as_dtype(dtype), (0,))


def ix_(*args: Any) -> tuple[Expr, ...]:
    """Vectors of positions, each on an axis of its own, so that they index all combinations."""
    vectors = [with_rank(arg, "ix_", 1, 1) for arg in args]
    if any(x.dtype == BOOL for x in vectors):
        raise located(TypeError, "a mask would give a size that depends on data; use st.nonzero")
    ones = (1,) * len(vectors)
    return tuple(reshaped(x, replaced(ones, axis, x.size)) for axis, x in enumerate(vectors))


def _integers(value: Any, name: str) -> Expr:
    x = as_expr(value)
    if x.dtype.kind not in "biu":
        raise located(TypeError, f"{name} must hold integers, not {describe(x)}")
    return cast(x, INT64)


def _strides(dims: Shape, order: str) -> list[Dim]:
    is_c = one_of(order, "order", ("C", "F")) == "C"
    return [sizes.count(dims[axis + 1 :] if is_c else dims[:axis]) for axis in range(len(dims))]


def unravel_index(indices: Any, shape: Any, order: str = "C") -> tuple[Expr, ...]:
    """Positions among all elements of `shape`, as a position for each axis."""
    flat, dims = _integers(indices, "indices"), as_shape(shape)
    is_outside = (flat < 0) | (flat >= sizes.count(dims))
    flat = unless(is_outside, f"indices are out of bounds for the shape {dims}", flat)
    pairs = zip(_strides(dims, order), dims, strict=True)
    return tuple(flat // stride % dim for stride, dim in pairs)


def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Expr:
    """The inverse of `unravel_index`. Out of bounds, `mode` may "raise", "wrap" or "clip"."""
    shape, parts = as_shape(dims), [_integers(part, "multi_index") for part in multi_index]
    modes = mode if isinstance(mode, tuple | list) else [mode] * len(shape)
    if not len(parts) == len(modes) == len(shape):
        raise located(ValueError, f"multi_index and mode need an item for each of dims {shape}")
    flat = as_expr(0)
    for part, how, dim, stride in zip(parts, modes, shape, _strides(shape, order), strict=True):
        if one_of(how, "mode", ("raise", "wrap", "clip")) != "raise":
            part = part % dim if how == "wrap" else clip(part, 0, dim - 1)
        reason = f"multi_index is out of bounds for dims {shape}"
        flat = flat + unless((part < 0) | (part >= dim), reason, part) * stride
    return flat


def flatnonzero(a: Any, *, size: Any, fill_value: Any = 0) -> Expr:
    """The positions of non-zero elements among all, cut or filled to the length `size`."""
    return nonzero(ravel(a), size=size, fill_value=fill_value)[0]


def argwhere(a: Any, *, size: Any, fill_value: Any = 0) -> Expr:
    """A row of positions for each non-zero element, cut or filled to `size` rows."""
    return stack(nonzero(a, size=size, fill_value=fill_value), 1)


def _without_nan(a: Any, axis: int | None, filler: float) -> Expr:
    x = as_expr(a)
    if x.dtype.kind not in "fc":
        return x
    return unless(isnan(x).all(axis), "a has a slice that is all NaN", where(isnan(x), filler, x))


def nanargmax(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Expr:
    """`argmax`, ignoring NaN. A slice of nothing else is an error."""
    return argmax(_without_nan(a, axis, -math.inf), axis, keepdims=keepdims)


def nanargmin(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Expr:
    """`argmin`, ignoring NaN. A slice of nothing else is an error."""
    return argmin(_without_nan(a, axis, math.inf), axis, keepdims=keepdims)
