"""A record of values, and the cheapest test that each is still the same."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from symtensor.script.libraries import Unwatchable

MISSING = object()
#: Tracing again costs less than a second copy of more data than this.
_MOST_BYTES = 2**30


class Snapshot:
    """Functions that read values, each with the object that it gave when it was recorded.

    `size` counts the bytes that were copied.
    """

    def __init__(self) -> None:
        self._checks: list[tuple[Callable[[], Any], Any]] = []
        self.size = 0
        #: A function that finds each array that has been recorded.
        self.arrays: list[Callable[[], np.ndarray]] = []

    def holds(self) -> bool:
        """Whether nothing has changed."""
        try:
            for reader, value in self._checks:
                if reader() is not value:
                    return False
        except (AttributeError, LookupError, ValueError):  # something has been deleted
            return False
        return True

    def expect(self, reader: Callable[[], Any], value: Any) -> Any:
        """Record that `reader` gives `value`, and return that."""
        self._checks.append((reader, value))
        return value

    def read(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Record what a call gives now, and return that."""
        return self.expect(partial(function, *arguments), function(*arguments))

    def absent(self, mapping: Mapping[str, Any], keys: Iterable[str]) -> None:
        """Record that `mapping` has none of these keys."""
        self.expect(partial(mapping.keys().isdisjoint, frozenset(keys)), True)

    def items(self, collection: Collection[Any]) -> list[Any]:
        """Record what a collection holds, in order, and return that."""
        items = list(collection)
        self._count(8 * len(items))
        if items:
            self.expect(partial(_has_items, collection, items), True)
        else:
            self.read(len, collection)
        return items

    def found(self, find: Callable[[], list[Any]]) -> list[Any]:
        """Record the objects that `find` lists, and return them."""
        items = find()
        self.expect(lambda: _has_items(find(), items), True)
        return items

    def array(self, find: Callable[[], np.ndarray]) -> list[Any]:
        """Record the array that `find` gives, bit for bit. Return the objects in it."""
        array = find()
        self.arrays.append(find)
        self._count(array.nbytes)
        if array.dtype.hasobject:
            self.expect(partial(_has_layout, find, (array.shape, array.dtype)), True)
            return self.found(lambda: list(find().flat))
        order: Any = "F" if array.flags.fnc else "C"
        data = bytearray(array.ravel(order).view(np.uint8))
        self.expect(partial(_has_data, find, (array.shape, array.dtype), order, data), True)
        return []

    def labels(self, table: Any) -> None:
        """Record the labels and names of a DataFrame or a Series. An Index never changes."""
        axes, names = table.axes, _names(table)
        self.expect(lambda: all(a.is_(b) for a, b in zip(table.axes, axes, strict=True)), True)
        self.expect(lambda: _names(table) == names, True)

    def column(self, find: Callable[[], Any]) -> list[Any]:
        """Record the values of the Series that `find` gives. Return the objects among them."""
        column = find()
        if isinstance(column.dtype, np.dtype):
            return self.array(lambda: np.asarray(find().values))
        values = column.array.copy()
        self._count(values.nbytes)
        self.expect(lambda: bool(values.equals(find().array)), True)
        return []

    def _count(self, size: int) -> None:
        self.size += size
        if self.size > _MOST_BYTES:
            raise Unwatchable


def _has_items(collection: Collection[Any], items: list[Any]) -> bool:
    return len(collection) == len(items) and all(map(operator.is_, collection, items))


def _has_layout(find: Callable[[], np.ndarray], layout: tuple[Any, ...]) -> bool:
    array = find()
    return (array.shape, array.dtype) == layout


def _has_data(find: Callable[[], np.ndarray], layout: Any, order: Any, data: bytearray) -> bool:
    array = find()
    # A bytearray compares itself with any contiguous buffer by memcmp.
    return (array.shape, array.dtype) == layout and data.__eq__(array.ravel(order)) is True


def _names(table: Any) -> list[Any]:
    return [*(list(axis.names) for axis in table.axes), table.name if table.ndim == 1 else None]
