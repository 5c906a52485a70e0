"""Lists that a loop fills or indexes by its counter. They are kept as one stacked expression."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symtensor.expr.leaves import Changing, as_expr
from symtensor.expr.node import Expr
from symtensor.expr.primitives.arranging import concatenate, stack
from symtensor.expr.primitives.markers import copy
from symtensor.expr.primitives.promotion import as_operand, cast, common_dtype
from symtensor.expr.size import Dim
from symtensor.script import counting
from symtensor.script.arrays import Array, as_array, held, plain
from symtensor.script.errors import refusal, warn_of_unrolling
from symtensor.script.memory import Buffer, constant_of
from symtensor.script.scalars import as_python, is_number, is_python
from symtensor.script.state import Place, Snapshot, made, tracer

_LOCKED = "an array in a list that a loop has built cannot be written; stack the list first"


class Rows(Changing):
    """The items of a list, stacked.

    They are numbers, arrays, or tuples or lists (the `container`) of numbers. If they are arrays,
    `guard` is a twin of each, so that it is lost if one of them is written.
    """

    def __init__(self, stacked: Expr, container: type | None = None, guard: Buffer | None = None):
        self.stacked, self.container, self.guard = stacked, container, guard

    @classmethod
    def of(cls, items: Sequence[Any]) -> Rows:
        """The rows for a list that is not empty."""
        items = list(map(held, items))
        if all(map(is_number, items)):
            is_known = all(isinstance(x, int | float | np.generic) for x in items)
            stacked = constant_of(made(np.array(items))) if is_known else stack(items)
            return cls(as_python(copy(stacked)) if all(map(is_python, items)) else stacked)
        kinds = {type(x) for x in items}
        if kinds in ({tuple}, {list}) and all(is_number(held(x)) for item in items for x in item):
            return cls(as_expr(plain(items)), kinds.pop())
        if not all(isinstance(x, Array | np.ndarray | Expr) for x in items):
            raise refusal("only a list of numbers or of arrays can be kept by a compiled loop")
        rows = cls(stack(plain(items)))
        rows.guard = guard_for(rows.stacked, buffers_of(items))
        return rows

    @property
    def length(self) -> Dim:
        return self.stacked.shape[0]

    def read(self) -> Expr:
        if self.guard is not None:
            self.guard.load()
        return copy(self.stacked) if is_python(self.stacked) else self.stacked

    def _array(self) -> Array:
        array = Array(Buffer(self.read()))
        array.buffer.label, array.buffer.locked = "list", _LOCKED
        array.buffer.may_be(self.guard.twins if self.guard else ())
        return array

    def _item(self, value: Any) -> Any:
        if self.container is not None:
            item = self.container(value)
            # It is a copy, which must not be written.
            tracer().merged[id(item)] = item
            return item
        return as_python(copy(value)) if is_python(self.stacked) else value

    def row(self, position: Dim) -> Any:
        """The item at a position that is in range."""
        return self._item(self._array().row(position))

    def get(self, index: Any) -> Any:
        """`self[index]`. A slice is a new list."""
        if not isinstance(index, slice):
            return self._item(self._array().get(counting.as_integer(counting.as_size(index))))
        part, new = copy(self._array().get(index).read()), made([])
        part = as_python(part) if is_python(self.stacked) else part
        tracer().contents(new).set(Rows(part, self.container, self.guard))
        return new

    def with_item(self, index: Any, value: Any) -> Rows:
        """The rows after `self[index] = value`."""
        if self.stacked.ndim > 1 or not is_number(value):
            raise refusal(
                "a list can be written at a position that varies only if it holds numbers"
            )
        dtype = common_dtype([self.stacked, as_operand(value)])
        array = Array(Buffer(cast(self.read(), dtype)))
        array.buffer.label = "list"
        array.set(counting.as_integer(counting.as_size(index)), value)
        is_weak = is_python(self.stacked) and is_python(value)
        return Rows(as_python(copy(array.read())) if is_weak else array.read())

    def followed_by(self, other: Rows) -> Rows:
        """Both lists, joined."""
        if self.container is not other.container or self.stacked.ndim != other.stacked.ndim:
            raise refusal("a list that a compiled loop builds must hold items of one kind")
        parts = [self.stacked, other.stacked]
        dtype = common_dtype(parts)
        stacked = concatenate([cast(x.read(), dtype) for x in (self, other)])
        twins = [x for rows in (self, other) if rows.guard for x in rows.guard.twins]
        guard = guard_for(stacked, twins) if twins else None
        return Rows(
            as_python(stacked) if all(map(is_python, parts)) else stacked, self.container, guard
        )

    def items(self) -> list[Any]:
        """The items one by one, for a list of known length."""
        return list(map(self.row, range(self.length)))


def buffers_of(items: Sequence[Any]) -> list[Buffer]:
    """The buffers of the arrays among some items."""
    arrays = (as_array(x) if isinstance(x, np.ndarray) and x.ndim else x for x in items)
    return [x.buffer for x in arrays if isinstance(x, Array)]


def guard_for(stacked: Expr, buffers: Sequence[Buffer]) -> Buffer:
    """A buffer that is lost when one of `buffers` is written."""
    guard = Buffer(stacked)
    guard.label = "an item of the list"
    guard.may_be(x for buffer in buffers for x in (buffer, *buffer.twins))
    return guard


def agreeing(a: Any, b: Any) -> tuple[Any, Any]:
    """Two states of one list, both as rows if either is."""
    if {type(a), type(b)} != {Rows, Snapshot} or not (a and b):
        return a, b
    return (Rows.of(a), b) if isinstance(a, Snapshot) else (a, Rows.of(b))


def as_list(container: Any) -> Any:
    """Give a list its items back, for an operation that only Python has."""
    place = tracer().places.get(id(container)) if type(container) is list else None
    if place is not None and not isinstance(place.value, Snapshot):
        rows = held(place.value)
        if isinstance(rows, Growing):
            rows.read()
        if not isinstance(rows.length, int):
            raise refusal("the length of this list is not known; convert it with np.array first")
        warn_of_unrolling(rows.length, "this list is taken apart; convert it with np.array first")
        place.set(Snapshot(rows.items()))
    return container


class Growing(Changing):
    """A list, as the step of a loop that appends to it sees it. `tail` holds its last items."""

    def __init__(self, length: Dim, tail: Place) -> None:
        self.start, self.tail = length, tail
        self.region = tracer().regions[-1]
        self.appended: list[Any] = []

    @property
    def length(self) -> Dim:
        return self.start + len(self.appended)

    def read(self) -> Expr:
        raise refusal(
            "while a loop appends to a list it can read only the last items; "
            "write into an array from np.zeros instead"
        )

    def append(self, value: Any) -> None:
        """`list.append`."""
        if tracer().traced_since != self.region.start:
            raise refusal(
                "the size of this list depends on data; make an array of the largest size with "
                "np.zeros, and count how much of it is filled"
            )
        self.appended.append(value)
        self.tail.set((*self.tail.value, value)[1:])

    def get(self, index: Any) -> Any:
        """`self[index]`, for one of the last items."""
        back = None if isinstance(index, slice) else counting.as_size(index)
        if back is not None and not (isinstance(back, int) and back < 0):
            back = back - self.length
        recent = self.appended if len(self.appended) > len(self.tail.value) else self.tail.value
        return recent[back] if isinstance(back, int) and -len(recent) <= back < 0 else self.read()
