"""Masks of inputs: which of their elements reach the result, given which of the node's do.

A primitive needs no entry here. By default, all of an input reaches the result if any element of
the node does, separately for each position on the node's independent axes.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import replace

from symtensor.backprop.masks import Axes, Gradient, Mask
from symtensor.backprop.zeroing import zeroed_by
from symtensor.expr.dtypes import BOOL, is_inexact
from symtensor.expr.extents import is_small_part
from symtensor.expr.leaves import Iota
from symtensor.expr.node import Expr
from symtensor.expr.op import Op
from symtensor.expr.primitives.collectives import Collective
from symtensor.expr.primitives.convolution import LEADING, Convolution, Factor
from symtensor.expr.primitives.decompositions import Eigh
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.factorisations import Cholesky, Solve
from symtensor.expr.primitives.gathering import Gather, Scatter
from symtensor.expr.primitives.markers import Resize, resize
from symtensor.expr.primitives.products import Matmul
from symtensor.expr.primitives.promotion import Cast
from symtensor.expr.primitives.reductions import Reduce
from symtensor.expr.primitives.shapes import (
    Broadcast,
    Concatenate,
    Reshape,
    Slice,
    SliceUpdate,
    Transpose,
    filled,
    reshaped,
    slice_axis,
    spread,
    transposed,
)
from symtensor.expr.primitives.windows import OverlapAdd, Sliding, Windows
from symtensor.expr.size import Shape, computed_in

#: Their backward rules only move and add elements, so that zeros stay zeros.
_MOVES = (
    *(Broadcast, Transpose, Reshape, Resize, Concatenate, Cast),
    *(Slice, SliceUpdate, Gather, Scatter, Windows, OverlapAdd),
)
#: Zeros are put in place before the rules of these run, since their results may be far larger than
#: the gradient that they are given.
_PICKS = (Slice, Gather)
_PRODUCTS = (Matmul, Convolution)


def only_moves(op: Op) -> bool:
    """Whether a primitive does nothing but move elements and add them up."""
    return isinstance(op, _MOVES) or (isinstance(op, Reduce) and op.kind == "sum")


def ready_for_rule(node: Expr, gradient: Gradient) -> Gradient:
    """`gradient`, with those zeros in place that the rule of `node` would mix with other values."""
    op = node.op
    if isinstance(op, (*_PICKS, Collective)) or (isinstance(op, _PRODUCTS) and gradient.mask.axes):
        return gradient.zeroed()
    inputs = (x for x in node.inputs if is_inexact(x.dtype))
    if op.independent_axes(node) == node.ndim and all(x.shape == node.shape for x in inputs):
        return gradient
    return gradient.zeroed(lambda condition: condition.axes)


def mask_of_input(node: Expr, x: Expr, mask: Mask) -> Mask:
    """The mask of `x`, given that of `node`."""
    if isinstance(node.op, Collective):
        # Elements that this rank drops may be read by another.
        return Mask()
    masks = [_reach(node.op, node, i, mask) for i, y in enumerate(node.inputs) if y is x]
    return functools.reduce(lambda a, b: a.union(b, x.shape), masks)


def from_other_rule(node: Expr, x: Expr, mask: Mask) -> Mask:
    """The mask for what a user's rule pushes to `x`, which may move elements as it likes."""
    return _by_default(node, x, mask).marked(False)


def from_built_in_rule(node: Expr, x: Expr, value: Expr, mask: Mask, is_same: bool) -> Gradient:
    """The `value` that the rule of `node` gives `x`, which may be its delta, with its mask."""
    found = mask_of_input(node, x, mask)
    if is_same or only_moves(node.op):
        return Gradient(value, found)
    if getattr(value.op, "absorbing", None) is not None and found:
        # The product has absorbed the NaNs. The next derivative must know where its zeros are.
        return zeroed_by(None, value, found)
    return Gradient(value, found.marked(False))


@functools.singledispatch
def _reach(op: Op, node: Expr, position: int, mask: Mask) -> Mask:
    return _by_default(node, node.inputs[position], mask)


def _by_default(node: Expr, x: Expr, mask: Mask) -> Mask:
    leading = range(min(node.op.independent_axes(node), x.ndim))
    kept = {axis for axis in leading if x.shape[axis] == node.shape[axis]}
    return mask.any(set(range(node.ndim)) - kept, node.shape)


@_reach.register
def _(op: Broadcast, node: Expr, position: int, mask: Mask) -> Mask:
    return mask.any(op.new_axes, node.shape).moved(op.axes.index)


@_reach.register
def _(op: Reduce, node: Expr, position: int, mask: Mask) -> Mask:
    return mask.moved(op.kept(node.inputs[0].ndim).__getitem__)


@_reach.register
def _(op: Transpose, node: Expr, position: int, mask: Mask) -> Mask:
    result = Mask()
    for part in (Mask([condition]) for condition in mask):
        axes = [op.axes[axis] for axis in part.axes]
        order = sorted(range(len(axes)), key=axes.__getitem__)
        result &= part.derive(transposed(part.array(node.shape, part.axes), order), sorted(axes))
    return result


@_reach.register
def _(op: Reshape, node: Expr, position: int, mask: Mask) -> Mask:
    shape = node.inputs[0].shape
    new, old = ([a for a, dim in enumerate(s) if dim != 1] for s in (node.shape, shape))
    # The axes at either end that keep their sizes keep their conditions too.
    same = {}
    for end in (0, -1):
        while new and old and node.shape[new[end]] == shape[old[end]]:
            same[new.pop(end)] = old.pop(end)
    changed, others = mask.along(new)
    result = others.moved(same.__getitem__)
    # The other axes of an empty array need not have as many elements before as after.
    if not changed or node.size == 0:
        return result
    axes = _joined(old, (same[axis] for axis in changed.axes if axis in same))
    test = changed.array(node.shape, _joined(changed.axes, new))
    return result & changed.derive(reshaped(test, _at(shape, axes)), axes)


@_reach.register
def _(op: Resize, node: Expr, position: int, mask: Mask) -> Mask:
    result, shape = Mask(), node.inputs[0].shape
    for part in (Mask([condition]) for condition in mask):
        test = resize(part.array(node.shape, part.axes), _at(shape, part.axes), op.context)
        result &= part.derive(test, part.axes)
    return result


@_reach.register
def _(op: Concatenate, node: Expr, position: int, mask: Mask) -> Mask:
    varying, others = mask.along([op.axis])
    if not varying:
        return mask
    sizes, axes = [x.shape[op.axis] for x in node.inputs], varying.axes
    whole = varying.array(node.shape, axes)
    piece = slice_axis(whole, axes.index(op.axis), sum(sizes[:position]), sizes[position])
    return others & varying.derive(piece, axes)


@_reach.register
def _(op: Slice, node: Expr, position: int, mask: Mask) -> Mask:
    (x,) = node.inputs
    return _padded(op, x.shape, mask, _is_sparse(node, node, x))


def _is_sparse(node: Expr, part: Expr, whole: Expr) -> bool:
    """Whether `node` may be in a loop whose steps must not pay for the mask of `whole`."""
    return bool(node.scope) and is_small_part(part, whole)


@_reach.register
def _(op: SliceUpdate, node: Expr, position: int, mask: Mask) -> Mask:
    window = Slice(op.starts, op.steps, node.inputs[1].shape)
    if position == 0 and op.accumulate:
        return mask
    if position == 0 and _is_sparse(node, node.inputs[1], node):
        arrays, scalars = mask.split(lambda condition: condition.axes)
        test = op(arrays.array(node.shape), filled(False, BOOL, window.shape))
        return scalars & arrays.derive(test, range(node.ndim))
    if position == 0:
        inside = _padded(window, node.shape, Mask())
        return mask & inside.derive(~inside.array(node.shape, inside.axes), inside.axes)
    varying, others = mask.along(_cut_axes(window, node.shape))
    if not varying:
        return mask
    axes = varying.axes
    part = Slice(*(_at(values, axes) for values in (op.starts, op.steps, window.shape)))
    return others & varying.derive(part(varying.array(node.shape, axes)), axes)


def _cut_axes(window: Slice, shape: Shape) -> list[int]:
    parts = zip(window.starts, window.steps, window.shape, strict=True)
    return [axis for axis, part in enumerate(parts) if part != (0, 1, shape[axis])]


def _padded(window: Slice, shape: Shape, mask: Mask, is_sparse: bool = False) -> Mask:
    """The mask of an array of `shape` of which only `window` is read, with `mask`."""
    cut = range(len(shape)) if is_sparse else _cut_axes(window, shape)
    varying, others = mask.along(cut)
    if is_sparse or computed_in(window.starts):
        # A loop can then add its steps' masks up in place, as it does their gradients.
        varying, others = mask, Mask()
    elif not varying and all(window.steps[axis] == 1 for axis in cut):
        for axis in cut:
            others &= Mask.of(_in_range(window, axis, shape), [axis], is_applied=True)
        return others
    axes = _joined(varying.axes, cut)
    update = SliceUpdate(_at(window.starts, axes), _at(window.steps, axes), accumulate=True)
    test = update(filled(False, BOOL, _at(shape, axes)), varying.array(window.shape, axes))
    return others & varying.derive(test, axes)


def _in_range(window: Slice, axis: int, shape: Shape) -> Expr:
    index, start = Iota(shape[axis])(), window.starts[axis]
    stop = start + window.shape[axis]
    if window.shape[axis] == 1:
        return index == start
    if start == 0:
        return index < stop
    return index >= start if stop == shape[axis] else (index >= start) & (index < stop)


@_reach.register
def _(op: Gather, node: Expr, position: int, mask: Mask) -> Mask:
    x, *indices = node.inputs
    rank = indices[0].ndim
    varying = range(node.ndim) if _is_sparse(node, node, x) else mask.axes
    trailing = [axis - rank for axis in varying if axis >= rank]
    axes = [*range(len(indices)), *(axis + len(indices) for axis in trailing)]
    picked = mask.array(node.shape, _joined(range(rank), varying))
    nothing = filled(False, BOOL, _at(x.shape, axes))
    return mask.derive(Scatter(accumulate=True)(nothing, picked, *indices), axes)


@_reach.register
def _(op: Scatter, node: Expr, position: int, mask: Mask) -> Mask:
    indices = node.inputs[2:]
    count, rank = len(indices), indices[0].ndim
    varying, others = mask.along(range(count))
    if position == 0 and op.accumulate:
        return mask
    axes = _joined(range(count), varying.axes)
    whole = varying.array(node.shape, axes)
    if position == 0:
        overwritten = filled(False, BOOL, indices[0].shape + whole.shape[count:])
        return others & varying.derive(op(whole, overwritten, *indices), axes)
    others = others.moved(lambda axis: axis - count + rank)
    if not varying:
        return others
    landing = [*range(rank), *(axis - count + rank for axis in axes[count:])]
    return others & varying.derive(Gather()(whole, *indices), landing)


@_reach.register
def _(op: Windows, node: Expr, position: int, mask: Mask) -> Mask:
    return _covered(op.sliding, node.shape, node.inputs[0].shape, mask)


@_reach.register
def _(op: OverlapAdd, node: Expr, position: int, mask: Mask) -> Mask:
    return _in_windows(op.sliding, node.inputs[1].shape, node.shape, mask) if position else mask


def _covered(sliding: Sliding, windows: Shape, shape: Shape, mask: Mask) -> Mask:
    """The mask of an array of `shape`, given that of its `windows`."""
    taps = range(len(shape), len(windows))
    varying, others = mask.along([*sliding.axes, *taps])
    axes = _joined(varying.axes, sliding.axes, taps)
    kept = axes[: -len(taps)]
    add = OverlapAdd(replace(sliding, first=axes.index(sliding.first)))
    test = add(filled(False, BOOL, _at(shape, kept)), varying.array(windows, axes))
    return others & varying.derive(test, kept)


def _in_windows(sliding: Sliding, windows: Shape, shape: Shape, mask: Mask) -> Mask:
    """The mask of `windows`, given that of their array of `shape`."""
    varying, others = mask.along(sliding.axes)
    if not varying:
        return mask
    axes = _joined(varying.axes, sliding.axes)
    compact = replace(sliding, first=axes.index(sliding.first))
    read = Windows(compact, sliding.extents(windows), sliding.taps(windows))
    landing = [*axes, *range(len(shape), len(windows))]
    return others & varying.derive(read(varying.array(shape, axes)), landing)


@_reach.register
def _(op: Matmul, node: Expr, position: int, mask: Mask) -> Mask:
    return mask.any([node.ndim - 1 - position], node.shape)


@_reach.register
def _(op: Solve, node: Expr, position: int, mask: Mask) -> Mask:
    rows = node.ndim - 2
    mask = mask if position else mask.any([rows + 1], node.shape)
    if op.triangle is None:
        return mask.any([rows], node.shape)
    mask = _up_to_last(mask, rows, node.shape, op.triangle == "upper")
    return mask if position else mask & _triangle(node.inputs[0], op.triangle == "lower")


@_reach.register
def _(op: Cholesky, node: Expr, position: int, mask: Mask) -> Mask:
    rows, columns = node.ndim - 2, node.ndim - 1
    lower = _triangle(node, lower=True)
    if not mask.along([rows, columns])[0]:
        return mask & lower
    # An element needs its row up to itself, and the leading block that ends in its column.
    in_rows = _up_to_last(mask & lower, columns, node.shape)
    block = in_rows.any([rows], node.shape).moved(lambda axis: min(axis, rows))
    return in_rows.union(block, node.shape) & lower


@_reach.register
def _(op: Eigh, node: Expr, position: int, mask: Mask) -> Mask:
    (a,) = node.inputs
    return _by_default(node, a, mask) & _triangle(a, lower=True)


def _triangle(a: Expr, lower: bool) -> Mask:
    index = Iota(a.shape[-1])()
    test = index[:, None] >= index if lower else index[:, None] <= index
    return Mask.of(test, [a.ndim - 2, a.ndim - 1])


def _up_to_last(mask: Mask, rows: int, shape: Shape, reverse: bool = False) -> Mask:
    """A row of a triangular problem needs only the rows that are solved before it."""
    varying, others = mask.along([rows])
    if not varying:
        return mask
    axes = varying.axes
    test, axis = varying.array(shape, axes), axes.index(rows)
    turn = spread(Iota(shape[rows])(), test.shape, [axis])
    turn = shape[rows] - 1 - turn if reverse else turn
    last = where(test, turn, -1).max(axis, keepdims=True, initial=-1)
    return others & varying.derive(turn <= last, axes)


#: The names of the leading axes of each factor: samples, groups, inputs and outputs.
_CHANNELS = {Factor.DATA: "ngi", Factor.FILTER: "goi", Factor.OUTPUT: "ngo"}


@_reach.register
def _(op: Convolution, node: Expr, position: int, mask: Mask) -> Mask:
    factor, x = op.given[position], node.inputs[position]
    own, wanted = _CHANNELS[op.result], _CHANNELS[factor]
    mask = mask.any((a for a, name in enumerate(own) if name not in wanted), node.shape)
    if Factor.FILTER in (factor, op.result):
        mask = mask.any(range(LEADING, node.ndim), node.shape)
        return mask.moved(lambda axis: wanted.index(own[axis]))
    taps = op.sizes_for(*(y.shape for y in node.inputs)).taps
    if factor is Factor.DATA:
        return _covered(op.sliding, (*node.shape, *taps), x.shape, mask)
    windows = (*x.shape, *taps)
    mask = _in_windows(op.sliding, windows, node.shape, mask)
    return mask.any(range(x.ndim, len(windows)), windows)


def _joined(*groups: Iterable[int]) -> Axes:
    return tuple(sorted({axis for group in groups for axis in group}))


def _at(values: Sequence, axes: Iterable[int]) -> tuple:
    return tuple(values[axis] for axis in axes)
