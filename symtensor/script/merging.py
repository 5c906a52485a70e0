"""One value for several paths: the two sides of a branch, or the steps of a loop.

A layout says which parts of a value differ between the paths, and so pass through a node.
"""

from __future__ import annotations

import collections
import copy
import types
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symtensor.expr.dtypes import DType
from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr
from symtensor.expr.primitives.markers import resize
from symtensor.expr.primitives.promotion import as_operand, to_dtype
from symtensor.expr.primitives.shapes import filled
from symtensor.expr.size import Shape, Size, computed_in
from symtensor.script import tables
from symtensor.script.arrays import Array, as_array, current
from symtensor.script.checks import Optional, Pending
from symtensor.script.errors import Lost, refusal
from symtensor.script.libraries import is_library
from symtensor.script.lists import Rows
from symtensor.script.memory import Buffer
from symtensor.script.scalars import as_python, is_python
from symtensor.script.state import IGNORED, UNSET, Snapshot, is_unchanged, made, tracer


@dataclass(eq=False)
class Fixed:
    """The same object on every path."""

    value: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fixed) and is_unchanged(self.value, other.value)


@dataclass(frozen=True)
class Slot:
    """A number, an expression, or an array that may be another one on each path."""

    dtype: DType
    shape: Shape
    is_python: bool = False
    is_array: bool = False
    #: Whether it would be an integer on some paths, and a float on others.
    is_mixed: bool = False
    table: tables.Table | None = None


@dataclass
class Group:
    """A container, of which `model` is one. Each item has a layout of its own."""

    kind: Any
    items: list[Layout]
    model: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Group) and (self.kind, self.items) == (other.kind, other.items)


Layout = Fixed | Slot | Group | Lost


def slot_of(value: Any) -> Slot | None:
    """The slot for a number or an array, or None for anything else."""
    if isinstance(value, Array | np.ndarray) and value.dtype.kind in "biufc":
        table = tables.table_of(value)
        return Slot(value.dtype, value.shape, is_array=bool(value.shape), table=table)
    if isinstance(value, Expr):
        return Slot(value.dtype, value.shape, is_python(value))
    if type(value) in (bool, int, float, complex) or isinstance(value, np.number | np.bool_ | Size):
        return Slot(np.dtype(int if isinstance(value, Size) else type(value)), (), is_python(value))
    return None


def parts_of(value: Any) -> tuple[Any, list[Any]] | None:
    """What kind of container a value is, and its items. None if it is not one."""
    kind = type(value)
    if kind is list and current(value) is not value:
        return None
    if isinstance(value, tuple | list | collections.deque):
        return (kind, len(value), getattr(value, "maxlen", None)), list(value)
    if isinstance(value, Rows):
        return (kind, value.container, value.guard), [value.stacked]
    if isinstance(value, Pending):
        return kind, [value.value, value.is_set]
    if isinstance(value, dict):
        return (kind, *value), list(value.values())
    is_record = kind is types.SimpleNamespace or not (is_library(kind) or isinstance(value, type))
    if is_record and hasattr(value, "__dict__") and not hasattr(kind, "__members__"):
        return (kind, *vars(value)), list(vars(value).values())
    return None


def _rebuilt(model: Any, items: list[Any]) -> Any:
    if isinstance(model, tuple):
        return tuple.__new__(type(model), items)
    if isinstance(model, Pending):
        return type(model)(*items)
    if isinstance(model, Rows):
        return Rows(items[0], model.container, model.guard)
    new = made(copy.copy(model))
    if isinstance(model, list | collections.deque):
        new.clear()
        new.extend(items)
    else:
        namespace = new if isinstance(model, dict) else vars(new)
        for key, item in zip(list(namespace), items, strict=True):
            namespace[key] = item
    return new


def layout_of(value: Any, since: int) -> Layout:
    """The layout that takes a value out of the region that began at `since`."""
    if isinstance(value, Lost):
        return value
    slot, parts = slot_of(value), parts_of(value)
    if (
        isinstance(value, Array)
        and value.buffer.born < since
        and not computed_in(value.window.starts)
    ):
        return Fixed(value)
    if slot is not None:
        return slot if isinstance(value, Expr | Array | np.ndarray | Size) else Fixed(value)
    if parts is None or not (_is_value(value) or tracer().born(value) > since):
        return Fixed(value)
    return Group(parts[0], [layout_of(x, since) for x in parts[1]], value)


def _is_value(container: Any) -> bool:
    """Whether a container has no identity that matters."""
    return isinstance(container, tuple | Pending | Rows)


def widened(
    layout: Layout, value: Any, label: str, since: int, may_be_none: bool = False
) -> Layout:
    """A layout that also holds `value`, or the reason why there is none.

    If it `may_be_none`, None and another value make an Optional.
    """
    if value is IGNORED or isinstance(layout, Lost):
        return layout
    if isinstance(value, Lost):
        return value
    model = layout.value if isinstance(layout, Fixed) else getattr(layout, "model", layout)
    if isinstance(layout, Fixed):
        if model is IGNORED:
            return layout_of(value, since)
        if isinstance(model, Lost):
            return model
        if is_unchanged(model, value) or _is_same(model, value):
            return layout
        layout = _opened(model) or layout
    kinds = [type(x) for x in (model, value) if isinstance(x, Pending)]
    if may_be_none and (model is None or value is None):
        kinds.append(Optional)
    if kinds and not isinstance(model, kinds[0]):
        is_absent = model is kinds[0].absent
        items = [Fixed(IGNORED) if is_absent else layout, Fixed(not is_absent)]
        layout = Group(kinds[0], items, kinds[0](None, None))
    if kinds and not isinstance(value, Pending):
        value = kinds[0].of(value)
    slot, parts = slot_of(value), parts_of(value)
    if isinstance(layout, Slot) and slot is not None and (joined := _joined(layout, slot)):
        return joined
    if isinstance(layout, Group) and parts is not None and parts[0] == layout.kind:
        items = [
            widened(x, y, label, since, may_be_none)
            for x, y in zip(layout.items, parts[1], strict=True)
        ]
        lost = next((x for x in items if isinstance(x, Lost)), None)
        return lost or Group(layout.kind, items, layout.model)
    return _mismatch(model, value, label)


def _is_same(a: Any, b: Any) -> bool:
    if isinstance(a, Array) or isinstance(b, Array):
        a, b = (as_array(x) if isinstance(x, np.ndarray) and x.ndim else x for x in (a, b))
        return isinstance(a, Array) and isinstance(b, Array) and a.is_same_view(b)
    return isinstance(a, Size) and isinstance(b, Size) and bool(a == b)


def _opened(value: Any) -> Layout | None:
    parts = parts_of(value)
    return slot_of(value) or (parts and Group(parts[0], list(map(Fixed, parts[1])), value)) or None


def _joined(a: Slot, b: Slot) -> Slot | None:
    gaps = [x - y for x, y in zip(a.shape, b.shape, strict=False)]
    if len(a.shape) != len(b.shape) or any(isinstance(gap, int) and gap for gap in gaps):
        return None
    if computed_in(gaps) or ((a.is_array or b.is_array) and a.dtype != b.dtype):
        return None
    kinds = (x.dtype.type().item() if x.is_python else x.dtype for x in (a, b))
    return Slot(
        np.result_type(*kinds),
        a.shape,
        a.is_python and b.is_python,
        a.is_array or b.is_array,
        a.is_mixed or b.is_mixed or a.dtype.kind != b.dtype.kind,
        tables.joined([a.table, b.table]),
    )


def _mismatch(a: Any, b: Any, label: str) -> Lost:
    if a is UNSET or b is UNSET:
        return Lost(
            f"`{label}` is set on only some of the paths through {{at}}; set it before that line"
        )
    if isinstance(a, Snapshot) and isinstance(b, Snapshot):
        return Lost(
            f"the size of this {label} depends on data, through {{at}}; make an array of the "
            "largest size with np.zeros, and count how much of it is filled"
        )
    return Lost(
        f"`{label}` is {_described(a)} on one path through {{at}} and {_described(b)} on another; "
        "give it one type and shape on every path"
    )


def _described(value: Any) -> str:
    slot = value if isinstance(value, Slot) else slot_of(value)
    if slot is not None:
        return f"an array of {slot.dtype}{list(slot.shape)}" if slot.shape else "a number"
    if isinstance(value, tuple | list):
        return f"a {type(value).__name__} of {len(value)}"
    return repr(value) if value is None or isinstance(value, str) else f"a {type(value).__name__}"


def slots_in(layout: Layout) -> Iterator[Slot]:
    """The slots of a layout, in order."""
    if isinstance(layout, Slot):
        yield layout
    for item in getattr(layout, "items", ()):
        yield from slots_in(item)


def leaves_of(layout: Layout, value: Any) -> Iterator[Any]:
    """The part of `value` for each slot."""
    if isinstance(layout, Slot):
        yield as_array(value) if isinstance(value, np.ndarray) and value.ndim else value
    elif isinstance(layout, Group):
        if isinstance(layout.model, Pending):
            value = layout.model.of(value)
        parts = parts_of(value)
        for i, item in enumerate(layout.items):
            yield from leaves_of(item, IGNORED if parts is None else parts[1][i])


def older_containers(layout: Layout, value: Any, since: int) -> list[Any]:
    """The containers in a value that a merge would copy, though others may hold them."""
    parts = parts_of(value)
    if not isinstance(layout, Group) or parts is None or parts[0] != layout.kind:
        return []
    found = [] if _is_value(value) or tracer().born(value) > since else [value]
    pairs = zip(layout.items, parts[1], strict=True)
    return found + [x for item, part in pairs for x in older_containers(item, part, since)]


def expression_for(slot: Slot, leaf: Any) -> Expr:
    """The present value of a leaf, in the type of its slot."""
    if leaf is IGNORED:
        return filled(0, slot.dtype, slot.shape)
    if type(leaf) is int and slot.dtype.kind == "f" and float(leaf) != leaf:
        raise refusal(f"{leaf} shares a variable with a float, which cannot hold it")
    operand = as_operand(as_expr(leaf.read()) if isinstance(leaf, Array) else leaf)
    return resize(to_dtype(operand, slot.dtype), slot.shape, "a variable must keep its shape")


def leaf_for(slot: Slot, x: Expr) -> Any:
    """What the user's code gets for the new node `x` in a slot."""
    if slot.is_mixed:
        tracer().mixed.add(x)
    if slot.is_array:
        return tables.marked(Array(Buffer(x)), slot.table)
    return as_python(x) if slot.is_python else x


def assembled(layout: Layout, leaves: Iterator[Any], is_shared: bool = False) -> Any:
    """A value that has `leaves` in its slots. If it `is_shared`, it stands for other containers."""
    if isinstance(layout, Group):
        new = _rebuilt(layout.model, [assembled(x, leaves, is_shared) for x in layout.items])
        if is_shared and not _is_value(new):
            tracer().merged[id(new)] = new
        return new
    return next(leaves) if isinstance(layout, Slot) else getattr(layout, "value", layout)


def link(arrays: Sequence[Any], paths: Sequence[Sequence[Any]]) -> None:
    """Make twins of each new array and what it may be. Each path has a leaf for each of them."""
    for path in paths:
        pairs = [
            (new.buffer, old.buffer)
            for new, old in zip(arrays, path, strict=True)
            if isinstance(new, Array) and isinstance(old, Array)
        ]
        fresh = {new for new, _ in pairs}
        for new, old in pairs:
            new.may_be({old, *old.twins} - fresh)
            new.may_be(other for other, source in pairs if source.overlaps(old))
            new.is_expression |= old.is_expression
