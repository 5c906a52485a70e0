"""Windows, quarter turns, and arrays with slices put in or taken out."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from symtensor.arguments.preconditions import known_value
from symtensor.arguments.shapes import requiring, with_axis, with_rank
from symtensor.expr.dtypes import BOOL, INT64
from symtensor.expr.leaves import Iota, as_expr
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.primitives.arranging import (
    as_shape,
    axes_of,
    axis_of,
    broadcast_to,
    concatenate,
    flip,
    moveaxis,
    swapaxes,
)
from symtensor.expr.primitives.checks import CheckedIndex
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.promotion import as_operand, cast, to_dtype
from symtensor.expr.primitives.shapes import filled, replaced
from symtensor.expr.primitives.windows import windows
from symtensor.numpy.assembling import split
from symtensor.numpy.creating import array
from symtensor.numpy.running import cumsum
from symtensor.numpy.selecting import take
from symtensor.numpy.sorting import argsort


def sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Expr:
    """Every window of `window_shape` along some axes, by default all, on new last axes."""
    result, shape = as_expr(x), as_shape(window_shape)
    given = axis if isinstance(axis, tuple | list) else [axis]
    axes = range(result.ndim) if axis is None else [axis_of(result, item) for item in given]
    if len(shape) != len(axes):
        raise located(ValueError, f"window_shape {shape} needs a size for each of {len(axes)} axes")
    context = f"window_shape {shape} is larger than {describe(result)}"
    for along, size in zip(axes, shape, strict=True):
        result = windows(requiring(result, result.shape[along], size, context), along, [size], [1])
    return result


def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Expr:
    """`k` quarter turns, each from the first of two axes towards the second."""
    x = as_expr(m)
    plane, turns = axes_of(x, tuple(axes)), operator.index(k) % 4
    if len(plane) != 2:
        raise located(ValueError, f"axes must be a pair, not {axes}")
    flipped = flip(x, [(), plane[1], plane, plane[0]][turns])
    return swapaxes(flipped, *plane) if turns % 2 else flipped


def hsplit(ary: Any, indices_or_sections: Any) -> list[Expr]:
    """`split` along axis 1, or the only axis of a vector."""
    x = with_rank(ary, "hsplit", 1)
    return split(x, indices_or_sections, min(x.ndim - 1, 1))


def vsplit(ary: Any, indices_or_sections: Any) -> list[Expr]:
    """`split` along axis 0."""
    return split(with_rank(ary, "vsplit", 2), indices_or_sections, 0)


def dsplit(ary: Any, indices_or_sections: Any) -> list[Expr]:
    """`split` along axis 2."""
    return split(with_rank(ary, "dsplit", 3), indices_or_sections, 2)


def _places(obj: Any) -> Expr:
    is_empty = isinstance(obj, tuple | list) and not obj
    places = as_expr(np.zeros(0, INT64) if is_empty else obj)
    if places.dtype.kind not in "iu":
        raise located(IndexError, f"obj must hold integers, not {describe(places)}")
    return places


def delete(arr: Any, obj: Any, axis: int | None = None) -> Expr:
    """Without the slices `obj` along an axis. More than one index needs a fixed axis and `obj`."""
    x, along = with_axis(arr, axis)
    n = x.shape[along]
    if not isinstance(obj, slice) and not as_expr(obj).shape:
        gone = CheckedIndex(n, f"axis {along} of {describe(x)}")(_places(obj))
        kept = Iota(n - 1)()
        return take(x, kept + (kept >= gone), along)
    fixed = obj if isinstance(obj, slice) else known_value(as_expr(obj))
    if not isinstance(n, int) or fixed is None:
        message = f"to delete several slices of {describe(x)}, obj and that axis must be fixed"
        raise located(TypeError, message)
    return take(x, np.delete(np.arange(n), fixed if isinstance(obj, Expr) else obj), along)


def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Expr:
    """With `values` put before the position `obj` along an axis, or before each of several."""
    x, along = with_axis(arr, axis)
    n, given = x.shape[along], with_rank(_places(obj), "obj", 0, 1)
    new = array(to_dtype(as_operand(values), x.dtype), ndmin=x.ndim)
    places = cast(given, INT64)
    # The end is a position too, but -1 is still the last element.
    places = CheckedIndex(n + 1, f"obj in {describe(x)}")(where(places < 0, places - 1, places))
    if given.size == 1:
        new = new if given.shape else moveaxis(new, 0, along)
        slots = places + Iota(new.shape[along])()
    else:
        slots = places + argsort(argsort(places))
    new = broadcast_to(new, replaced(x.shape, along, slots.size))
    is_new = filled(False, BOOL, (n + slots.size,)).at[slots].set(True)
    sources = (Iota(is_new.size)() - cumsum(is_new)).at[slots].set(n + Iota(slots.size)())
    return take(concatenate([x, new], along), sources, along)
