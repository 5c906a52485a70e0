"""NumPy's functions for making and arranging arrays."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from symtensor.expr.dtypes import INT64, as_dtype
from symtensor.expr.leaves import Iota, SizeValue, as_expr, constant
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.primitives.markers import resize
from symtensor.expr.primitives.promotion import (
    as_operand,
    cast,
    common_dim,
    promoted,
    stretch,
    to_dtype,
)
from symtensor.expr.primitives.shapes import (
    Concatenate,
    Reshape,
    replaced,
    reshaped,
    slice_axis,
    transposed,
)
from symtensor.expr.size import Dim, Shape, Size, Symbol, count, floor_divide, maximum, of_atom


def normalize_axes(axis: Any, ndim: int, subject: Expr) -> tuple[int, ...]:
    """An int or a sequence of ints as distinct axes from 0, of `ndim` in all."""
    axes = []
    for item in axis if isinstance(axis, tuple | list) else (axis,):
        if not isinstance(item, int | np.integer):
            raise located(TypeError, f"an axis must be an int, not {item!r}")
        if not -ndim <= item < ndim:
            message = f"axis {item} is out of bounds for {describe(subject)}"
            raise located(np.exceptions.AxisError, message)
        axes.append(int(item) % ndim)
    if len(set(axes)) < len(axes):
        raise located(ValueError, f"an axis is repeated in {axis}")
    return tuple(axes)


def axes_of(x: Expr, axis: Any) -> tuple[int, ...]:
    """The axes of `x` that an `axis` argument means. None means all."""
    return tuple(range(x.ndim)) if axis is None else normalize_axes(axis, x.ndim, x)


def axis_of(x: Expr, axis: int) -> int:
    """One axis of `x`, counted from 0."""
    return normalize_axes((axis,), x.ndim, x)[0]


def as_dim(value: Any) -> Dim:
    """An int, a size or the name of one, as a size."""
    if isinstance(value, Size):
        return value
    if isinstance(value, str):
        return of_atom(Symbol(value))
    if isinstance(value, Expr):
        if isinstance(value.op, SizeValue):
            return value.op.size
        message = (
            f"a size cannot depend on data such as {describe(value)}; only a loop's length can"
        )
        raise located(TypeError, message)
    try:
        return operator.index(value)
    except TypeError:
        raise located(TypeError, f"a size must be an int, not {value!r}") from None


def _dims(shape: Any) -> Shape:
    is_sequence = isinstance(shape, tuple | list) or (isinstance(shape, np.ndarray) and shape.ndim)
    return tuple(map(as_dim, shape if is_sequence else [shape]))


def as_shape(shape: Any, name: str = "the shape") -> Shape:
    """A size or a sequence of sizes, as a shape. `name` is the argument that gave it."""
    dims = _dims(shape)
    if any(isinstance(dim, int) and dim < 0 for dim in dims):
        raise located(ValueError, f"{name} {dims} has a negative size")
    return dims


def broadcast_to(array: Any, shape: Any) -> Expr:
    """`array` repeated to fill `shape`."""
    x, dims = as_expr(array), as_shape(shape)
    return stretch(x, dims, lambda: f"cannot broadcast {describe(x)} to {dims}")


def full(shape: Any, fill_value: Any, dtype: Any = None) -> Expr:
    """An array of `shape` that holds `fill_value` everywhere."""
    value = fill_value if dtype is None else to_dtype(as_operand(fill_value), as_dtype(dtype))
    return broadcast_to(value, shape)


def zeros(shape: Any, dtype: Any = "float64") -> Expr:
    """An array of zeros."""
    return full(shape, 0, as_dtype(dtype))


def ones(shape: Any, dtype: Any = "float64") -> Expr:
    """An array of ones."""
    return full(shape, 1, as_dtype(dtype))


def full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Expr:
    """An array of the shape and dtype of `a` that holds `fill_value` everywhere."""
    x = as_expr(a)
    return full(
        x.shape if shape is None else shape, fill_value, x.dtype if dtype is None else dtype
    )


def zeros_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Expr:
    """Zeros of the shape and dtype of `a`."""
    return full_like(a, 0, dtype, shape=shape)


def ones_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Expr:
    """Ones of the shape and dtype of `a`."""
    return full_like(a, 1, dtype, shape=shape)


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Expr:
    """Evenly spaced values. The bounds are numbers or sizes, never array data."""
    if stop is None:
        start, stop = 0, start
    if not any(isinstance(bound, Size | Expr | str) for bound in (start, stop, step)):
        return constant(np.arange(start, stop, step, dtype=dtype))
    if not isinstance(step, int | np.integer):
        raise located(TypeError, f"step must be an int where a bound is a size, not {step!r}")
    start, stop, step = as_dim(start), as_dim(stop), operator.index(step)
    if step == 0:
        raise located(ZeroDivisionError, "the step of arange cannot be zero")
    values = Iota(steps_between(start, stop, step))()
    if (start, step) != (0, 1):
        values = values * step + start
    return cast(values, INT64 if dtype is None else as_dtype(dtype))


def steps_between(start: Dim, stop: Dim, step: int) -> Dim:
    """The length of `range(start, stop, step)`."""
    distance = maximum(stop - start if step > 0 else start - stop, 0)
    return floor_divide(distance + abs(step) - 1, abs(step))


def eye(N: Any, M: Any = None, k: int = 0, dtype: Any = "float64") -> Expr:
    """Ones on the k-th diagonal, and zeros elsewhere."""
    rows, columns = as_shape((N, N if M is None else M))
    return cast(Iota(rows)()[:, None] + k == Iota(columns)(), as_dtype(dtype))


def reshape(a: Any, shape: Any, order: str = "C") -> Expr:
    """The same elements in another shape. One size may be -1."""
    x, dims = as_expr(a), _dims(shape)
    if _is_fortran(order):
        return transpose(reshape(transpose(x), dims[::-1]))
    if -1 in dims:
        axis = dims.index(-1)
        rest = count(as_shape(replaced(dims, axis, 1)))
        if rest == 0:
            raise located(ValueError, f"cannot reshape {describe(x)} into {dims}")
        dims = replaced(dims, axis, floor_divide(x.size, rest))
    return Reshape(as_shape(dims))(x)


def ravel(a: Any, order: str = "C") -> Expr:
    """All elements in one axis."""
    x = transpose(a) if _is_fortran(order) else as_expr(a)
    return reshaped(x, (x.size,))


def _is_fortran(order: str) -> bool:
    if order not in ("C", "F"):
        raise located(ValueError, f'expressions have no layout: order is "C" or "F", not {order!r}')
    return order == "F"


def transpose(a: Any, axes: Sequence[int] | None = None) -> Expr:
    """The axes permuted, or reversed."""
    x = as_expr(a)
    order = range(x.ndim)[::-1] if axes is None else axes_of(x, axes)
    if len(order) != x.ndim:
        raise located(ValueError, f"the axes {axes} do not match {describe(x)}")
    return transposed(x, order)


def swapaxes(a: Any, axis1: int, axis2: int) -> Expr:
    """Two axes swapped."""
    x = as_expr(a)
    i, j = axis_of(x, axis1), axis_of(x, axis2)
    return transposed(x, ({i: j, j: i}.get(axis, axis) for axis in range(x.ndim)))


def matrix_transpose(x: Any) -> Expr:
    """The last two axes swapped."""
    return swapaxes(x, -1, -2)


def moveaxis(a: Any, source: Any, destination: Any) -> Expr:
    """Some axes moved to new positions, with the others keeping their order."""
    x = as_expr(a)
    sources, targets = axes_of(x, source), axes_of(x, destination)
    if len(sources) != len(targets):
        raise located(ValueError, "source and destination must have as many axes")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for target, axis in sorted(zip(targets, sources, strict=True)):
        order.insert(target, axis)
    return transposed(x, order)


def expand_dims(a: Any, axis: Any) -> Expr:
    """With new axes of size 1."""
    x = as_expr(a)
    ndim = x.ndim + (len(axis) if isinstance(axis, tuple | list) else 1)
    new, old = normalize_axes(axis, ndim, x), iter(x.shape)
    return reshaped(x, tuple(1 if i in new else next(old) for i in range(ndim)))


def squeeze(a: Any, axis: Any = None) -> Expr:
    """Without the given axes of size 1, or without all axes of the literal size 1."""
    x = as_expr(a)
    axes = [i for i in axes_of(x, axis) if axis is not None or x.shape[i] == 1]
    exact = tuple(1 if i in axes else dim for i, dim in enumerate(x.shape))
    checked = resize(x, exact, lambda: f"cannot squeeze axis {axis} of {describe(x)}")
    return reshaped(checked, tuple(dim for i, dim in enumerate(exact) if i not in axes))


def flip(m: Any, axis: Any = None) -> Expr:
    """The order of elements reversed along axes."""
    x = as_expr(m)
    for along in axes_of(x, axis):
        x = slice_axis(x, along, x.shape[along] - 1, x.shape[along], step=-1)
    return x


def _parts(arrays: Any, name: str, dtype: Any) -> list[Expr]:
    parts = list(arrays)
    if not parts:
        raise located(ValueError, f"{name} needs at least one array")
    if dtype is None:
        return promoted(*parts)
    return [to_dtype(as_operand(x), as_dtype(dtype)) for x in parts]


def _matched(parts: list[Expr], name: str, free_axis: int | None) -> list[Expr]:
    def context() -> str:
        return f"cannot {name} " + " with ".join(map(describe, parts[:4]))

    if any(x.ndim != parts[0].ndim for x in parts):
        raise located(ValueError, f"{context()}: the ranks differ")
    shape = tuple(map(common_dim, zip(*(x.shape for x in parts), strict=True)))
    if free_axis is None:
        return [resize(x, shape, context) for x in parts]
    return [resize(x, replaced(shape, free_axis, x.shape[free_axis]), context) for x in parts]


def concatenate(arrays: Any, axis: int | None = 0, *, dtype: Any = None) -> Expr:
    """Arrays joined along an existing axis."""
    parts = _parts(arrays, "concatenate", dtype)
    if axis is None:
        parts, axis = [ravel(x) for x in parts], 0
    axis = axis_of(parts[0], axis)
    return Concatenate(axis)(*_matched(parts, "concatenate", axis))


def stack(arrays: Any, axis: int = 0, *, dtype: Any = None) -> Expr:
    """Arrays joined along a new axis."""
    parts = _matched(_parts(arrays, "stack", dtype), "stack", None)
    (axis,) = normalize_axes(axis, parts[0].ndim + 1, parts[0])
    return Concatenate(axis)(*(expand_dims(x, axis) for x in parts))
