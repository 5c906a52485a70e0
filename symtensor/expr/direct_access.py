"""Reads and writes that go straight to their array, and not by way of a view or a copy of it.

In a loop, the gradient of that view, or the copy, would cost far more than the access does.
"""

from __future__ import annotations

from collections.abc import Callable

from symtensor.expr.extents import is_small_part
from symtensor.expr.leaves import size_value
from symtensor.expr.node import Expr
from symtensor.expr.primitives.elementwise import Where
from symtensor.expr.primitives.gathering import Gather, Scatter, positions_in
from symtensor.expr.primitives.markers import Label, Pin, unpinned
from symtensor.expr.primitives.shapes import (
    Broadcast,
    Slice,
    SliceUpdate,
    Transpose,
    filled,
    reshaped,
    spread,
    transposed,
)
from symtensor.expr.size import Computed, of_atom


def direct(x: Expr, may_bypass: Callable[[Expr], bool]) -> Expr | None:
    """An equal of `x` that does without some nodes that it `may_bypass`, if there is one."""
    if isinstance(x.op, Where):
        return _selected_updates(x, may_bypass)
    if not isinstance(x.op, Gather | Slice) or not may_bypass(
        view := _unlabelled(unpinned(x.inputs[0]))
    ):
        return None
    if not isinstance(view.op, Gather | Slice | Transpose) or not is_small_part(x, view):
        return None
    if isinstance((pinned := x.inputs[0]).op, Pin):
        view = view.op(pinned.op(view.inputs[0], pinned.inputs[1]), *view.inputs[1:])
    if isinstance(view.op, Gather):
        return None if view.inputs[1].shape else _from_row(x, view)
    if isinstance(x.op, Slice):
        return None
    return _from_slice(x, view) if isinstance(view.op, Slice) else _from_transposed(x, view)


def _unlabelled(x: Expr) -> Expr:
    while isinstance(x.op, Label) and x.scope:
        x = x.inputs[0]
    return x


def _from_row(x: Expr, row: Expr) -> Expr:
    """`array[i][j]` as `array[i, j]`."""
    array, *leading = row.inputs
    if isinstance(x.op, Gather):
        return x.op(array, *(spread(i, x.inputs[1].shape) for i in leading), *x.inputs[1:])
    assert isinstance(x.op, Slice)
    ones, starts = (1,) * len(leading), (of_atom(Computed(i)) for i in leading)
    return reshaped(
        Slice((*starts, *x.op.starts), ones + x.op.steps, ones + x.shape)(array), x.shape
    )


def _from_slice(x: Expr, view: Expr) -> Expr:
    """`array[start:][i]` as `array[start + i]`."""
    assert isinstance(view.op, Slice)
    (array,), ranges = (
        view.inputs,
        list(zip(view.op.starts, view.op.steps, view.shape, strict=True)),
    )
    pairs = enumerate(zip(x.inputs[1:], ranges, strict=False))
    picked = {axis: i * step + size_value(start) for axis, (i, (start, step, _)) in pairs}
    cut = [axis for axis, dim in enumerate(array.shape) if ranges[axis] != (0, 1, dim)]
    return x.op(array, *positions_in(ranges, picked, max([*cut, *picked]) + 1))


def _from_transposed(x: Expr, view: Expr) -> Expr:
    """`array.T[i]` as `array[:, i]`."""
    assert isinstance(view.op, Transpose)
    (array,), indices, axes = view.inputs, x.inputs[1:], view.op.axes
    picked, others, rank = (
        dict(zip(axes, indices, strict=False)),
        axes[len(indices) :],
        indices[0].ndim,
    )
    ranges = [(0, 1, dim) for dim in array.shape]
    found = x.op(array, *positions_in(ranges, picked, max(picked) + 1))
    return transposed(found, [*range(rank), *(rank + sorted(others).index(a) for a in others)])


def _selected_updates(x: Expr, may_bypass: Callable[[Expr], bool]) -> Expr | None:
    """`where(test, array.at[i].set(value), array)`, as an update that may change nothing."""
    test, *sides = x.inputs
    if not isinstance(test.op, Broadcast) or test.op.axes:
        return None
    for order in (1, -1):
        changed, array = map(_unlabelled, sides[::order])
        updates = []
        while changed is not array and _is_small_update(changed) and may_bypass(changed):
            updates.append(changed)
            changed = _unlabelled(changed.inputs[0])
        if changed is array and updates:
            for update in reversed(updates):
                _, values, *indices = update.inputs
                choices = (values, _without_effect(update, array))[::order]
                chosen = Where()(spread(test.inputs[0], values.shape), *choices)
                array = update.op(array, chosen, *indices)
            return array
    return None


def _is_small_update(x: Expr) -> bool:
    is_update = isinstance(x.op, Scatter | SliceUpdate)
    return is_update and x.dtype.kind != "c" and is_small_part(x.inputs[1], x)


def _without_effect(update: Expr, array: Expr) -> Expr:
    """The values with which `update` would leave `array` as it is, to the sign of a zero."""
    op, (_, values, *indices) = update.op, update.inputs
    assert isinstance(op, Scatter | SliceUpdate)
    if op.accumulate:
        return filled(-0.0 if array.dtype.kind == "f" else 0, array.dtype, values.shape)
    read = Gather() if isinstance(op, Scatter) else Slice(op.starts, op.steps, values.shape)
    return read(array, *indices)
