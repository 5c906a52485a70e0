"""Extending arrays at their edges."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from symtensor.arguments.shapes import requiring
from symtensor.expr import size as sizes
from symtensor.expr.leaves import Iota, as_expr
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.primitives.arranging import as_shape, axis_of, concatenate, full
from symtensor.expr.primitives.maths import maximum, minimum
from symtensor.expr.primitives.shapes import replaced
from symtensor.expr.size import Dim
from symtensor.numpy.selecting import take


def _reflected(position: Expr, length: Dim) -> Expr:
    period = sizes.maximum(2 * length - 2, 1)
    return minimum(position % period, -position % period)


#: For each mode, which element stands at a position outside an axis of some length.
SOURCES: dict[str, Callable[[Expr, Dim], Expr]] = {
    "edge": lambda position, length: minimum(maximum(position, 0), length - 1),
    "wrap": lambda position, length: position % length,
    "symmetric": lambda position, length: minimum(
        position % (2 * length), (-1 - position) % (2 * length)
    ),
    "reflect": _reflected,
}


def _items(value: Any, length: int, what: str) -> list[Any]:
    """A sequence of that length, from one that has it or from a single item."""
    is_array = isinstance(value, np.ndarray | Expr) and value.ndim > 0
    items = list(value) if is_array or isinstance(value, list | tuple) else [value]
    if len(items) not in (1, length):
        raise located(ValueError, f"{what} needs one pair (before, after), or one for each axis")
    return items if len(items) == length else items * length


def _pairs(value: Any, rank: int, what: str) -> list[list[Any]]:
    """(before, after) for each axis, from one value, one pair or a pair for each."""
    if isinstance(value, list | tuple):
        is_nested = any(isinstance(item, list | tuple) or np.ndim(item) for item in value)
    else:
        is_nested = getattr(value, "ndim", 0) > 1
    return [_items(pair, 2, what) for pair in _items(value if is_nested else [value], rank, what)]


def _copied_edges(x: Expr, axis: int, before: Dim, after: Dim, mode: str) -> list[Expr]:
    length = x.shape[axis]
    context = f"cannot pad an empty axis of {describe(x)} in mode {mode!r}"
    x = requiring(x, length, sizes.minimum(before + after, 1), context)
    outside = Iota(before)() - before, Iota(after)() + length
    return [take(x, SOURCES[mode](positions, length), axis) for positions in outside]


def pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Expr:
    """`array` extended before and after each axis, by widths that may exceed the axis.

    `mode` is "constant", "edge", "reflect", "symmetric" or "wrap". Widths and constants are one
    value, one pair (before, after), or a pair for each axis; widths may be a dict by axis too.
    """
    x = as_expr(array)
    if mode != "constant" and mode not in SOURCES:
        raise located(ValueError, f"mode must be one of {['constant', *SOURCES]}, not {mode!r}")
    if isinstance(pad_width, dict):
        by_axis = {axis_of(x, axis): width for axis, width in pad_width.items()}
        pad_width = [_items(by_axis.get(axis, 0), 2, "pad_width") for axis in range(x.ndim)]
    constants = _pairs(constant_values, x.ndim, "constant_values")
    for axis, pair in enumerate(_pairs(pad_width, x.ndim, "pad_width")):
        before, after = widths = as_shape(pair)
        if widths == (0, 0):
            continue
        if mode == "constant":
            shapes = (replaced(x.shape, axis, width) for width in widths)
            edges = [full(*edge, x.dtype) for edge in zip(shapes, constants[axis], strict=True)]
        else:
            edges = _copied_edges(x, axis, before, after, mode)
        x = concatenate([part for part in (edges[0], x, edges[1]) if part.shape[axis] != 0], axis)
    return x
