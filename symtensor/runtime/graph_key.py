"""Describes a function's graph by all that can change its program, or what that reports.

A wrong match would be a wrong number, so nothing here lists what matters. Every attribute of every
node and op is described unless it is named below, and a value of an unknown kind gives no key.
"""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import functools
import hashlib
import linecache
import os
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

from symtensor import costs
from symtensor.expr.graph import Body, all_nodes
from symtensor.expr.hooks import IMPORTED_AT
from symtensor.expr.leaves import Constant, Shared
from symtensor.expr.node import Binder, Node
from symtensor.expr.op import Op
from symtensor.expr.origin import Origin, current_origin
from symtensor.expr.size import Computed, Derived, Size, Symbol
from symtensor.runtime.graph import FunctionGraph

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))

#: What compiling never reads: the data of shared variables, pandas' labels, the nesting of the
#: outputs, and what a Compound or a Size has worked out from the rest of itself.
_UNREAD: dict[type, tuple[str, ...]] = {
    Node: ("serial", "_needs", "can_fail", "has_effect"),
    Shared: ("array", "labels"),
    Constant: ("labels",),
    Size: ("_hash",),
    Derived: ("order", "is_nonnegative"),
    FunctionGraph: ("structure",),
}
#: Beside dataclasses, these are described by their attributes.
_RECORDS = (Node, Body, Binder, Size, Computed, FunctionGraph)
_PLAIN = frozenset([type(None), bool, int, str, bytes])


class _UnknownValueError(Exception):
    """The graph holds something whose meaning in another process cannot be known."""


class GraphKey:
    """`text` is equal for graphs that compile alike, and None if that cannot be told.

    `nodes` lists the graph's nodes, in the same order for all graphs of one text.
    """

    def __init__(self, graph: FunctionGraph, name: str) -> None:
        found = {*graph.inputs, *graph.updated, *all_nodes(graph.roots)}
        self.nodes: list[Node] = sorted(found, key=lambda node: node.serial)
        self._positions = {node: i for i, node in enumerate(self.nodes)}
        self._numbers: dict[Any, int] = {}
        self._files: dict[str, None] = {}
        #: Each value is kept beside its description, so that no other can get its id.
        self._known: dict[int, tuple[Any, Any]] = {}
        self.text: str | None = None
        with contextlib.suppress(_UnknownValueError, RecursionError):
            self.text = hashlib.sha256(ascii(self._whole(graph, name)).encode()).hexdigest()

    def _whole(self, graph: FunctionGraph, name: str) -> Any:
        settings = {key: value for key, value in vars(costs).items() if key.isupper()}
        # A node that a pass makes on its own behalf cites the line that is compiling.
        parts = [_source_digest(), self._value((name, settings, current_origin(), graph))]
        # The list grows by any node that only an attribute leads to.
        parts += [self._record(node) for node in self.nodes]
        # Passes break ties by age, and sizes are spelled in that order.
        symbols = [x for x in self._numbers if isinstance(x, Symbol)]
        for aged in (self.nodes, symbols):
            serials = [x.serial for x in aged]
            parts.append(sorted(range(len(serials)), key=serials.__getitem__))
        return parts, list(map(_text_of, self._files))

    def _value(self, value: Any) -> Any:
        if type(value) in _PLAIN:
            return value
        if isinstance(value, Node):
            if value not in self._positions:
                self._positions[value] = len(self.nodes)
                self.nodes.append(value)
            return [self._positions[value]]
        if type(value) is tuple:
            return tuple(map(self._value, value))
        if id(value) not in self._known:
            self._known[id(value)] = value, self._compound_value(value)
        return self._known[id(value)][1]

    def _compound_value(self, value: Any) -> list[Any]:
        kind: type = type(value)
        if isinstance(value, np.dtype) and value.kind in "biufc":
            return ["dtype", value.str]
        if kind is np.ndarray or isinstance(value, np.generic):
            digest = hashlib.sha256(np.ascontiguousarray(value).data).hexdigest()
            return [kind.__name__, self._value(value.dtype), value.shape, digest]
        if kind in (float, complex):
            return [kind.__name__, struct.pack("dd", value.real, value.imag)]
        if isinstance(value, type):
            return ["type", _name_of(value)]  # type: ignore[arg-type]
        if isinstance(value, enum.Enum):
            return [_name_of(kind), self._value(value.value)]
        if kind is Symbol:
            return ["symbol", value.name, self._number(value) if value.serial else None]
        if isinstance(value, Origin):
            self._files[value.file] = None
        if isinstance(value, tuple | list | range):
            return [_name_of(kind), *map(self._value, value)]
        if kind is dict:
            return ["dict", *map(self._value, value.items())]
        if kind is frozenset:
            return ["set", *sorted(map(self._value, value), key=ascii)]
        if isinstance(value, _RECORDS) or dataclasses.is_dataclass(value):
            has_identity = kind.__eq__ is object.__eq__
            return [self._number(value) if has_identity else None, *self._record(value)]
        raise _UnknownValueError

    def _number(self, value: Any) -> int:
        return self._numbers.setdefault(value, len(self._numbers))

    def _record(self, value: Any) -> list[Any]:
        kind: type = type(value)
        by_equality: tuple[str, ...] = ()
        if isinstance(value, Op):
            if value.is_opaque:
                raise _UnknownValueError
            by_equality = value.gradient_fields
        slots, skipped = _layout_of(kind)
        parts: list[Any] = [_name_of(kind), *(self._value(getattr(value, x)) for x in slots)]
        for name, item in sorted(getattr(value, "__dict__", {}).items()):
            if name not in skipped:
                parts += name, self._number(item) if name in by_equality else self._value(item)
        return parts


@functools.cache
def _layout_of(kind: type) -> tuple[list[str], set[str]]:
    """The slots of a class that are described, and the attributes that are not."""
    skipped = {name for base in kind.__mro__ for name in _UNREAD.get(base, ())}
    slots = (name for base in kind.__mro__ for name in vars(base).get("__slots__", ()))
    return [name for name in slots if name not in skipped], skipped


@functools.cache
def _name_of(kind: type) -> str:
    """The name of a class whose code the key covers, which a class of the user's is not."""
    is_covered = kind.__module__.partition(".")[0] in ("symtensor", "builtins", "numpy")
    if not is_covered or "<locals>" in kind.__qualname__:
        raise _UnknownValueError
    return f"{kind.__module__}.{kind.__qualname__}"


def _text_of(file: str) -> list[str]:
    """The text from which comments quote."""
    linecache.checkcache(file)
    return linecache.getlines(file)


def _source_files(folder: str) -> Iterator[os.DirEntry[str]]:
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.endswith(".py"):
            yield entry
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _source_files(entry.path)


def is_source_unchanged() -> bool:
    """Whether the package's files are still those that this process has imported its code from."""
    try:
        # Where installers preserve the time of change, they cannot preserve that of the inode.
        times = [max(x.stat().st_mtime, x.stat().st_ctime) for x in _source_files(_PACKAGE)]
    except OSError:
        return False
    return bool(times) and max(times) < IMPORTED_AT


@functools.cache
def _source_digest() -> str:
    digest = hashlib.sha256()
    try:
        for entry in _source_files(_PACKAGE):
            with open(entry, "rb", buffering=0) as file:
                text = file.read()
            digest.update(os.fsencode(f"{entry.path[len(_PACKAGE) :]} {len(text)} ") + text)
    except OSError:
        raise _UnknownValueError from None
    if not is_source_unchanged():
        raise _UnknownValueError
    return digest.hexdigest()
