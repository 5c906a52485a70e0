"""Finding everything that a call can read, before it runs and without running any of it.

A path such as `config.data["x"]` is followed as far as it goes, and only its end is recorded whole.
Whatever the code gets hold of in that way may be passed anywhere. So a container counts with all
its items, and an object with each attribute whose name occurs in any code that was reached.
"""

from __future__ import annotations

import builtins
import collections
import contextlib
import dataclasses
import datetime
import decimal
import enum
import functools
import gc
import importlib.util
import inspect
import operator
import re
import sys
import threading
import types
from collections.abc import Iterable
from typing import Any

import numpy as np

from symtensor.expr.axis_labels import is_table
from symtensor.expr.node import Node
from symtensor.expr.size import Size
from symtensor.expr.tree import Structure
from symtensor.runtime.function import Function
from symtensor.runtime.outside.bytecode import ATTRIBUTE, ITEM, SET, STORE, Path, reads_of
from symtensor.runtime.outside.snapshot import MISSING, Snapshot
from symtensor.script.libraries import (
    Unwatchable,
    global_generator,
    is_library,
    is_native,
    is_published,
    module_of,
    require_pure,
)
from symtensor.script.numba_functions import is_numba, vectorized

_MOST_OBJECTS = 100_000
_SCALARS = (bool, int, float, complex, str, bytes, type(None))
#: Nothing in these changes a result. Shared values are recorded as they are read.
_CONSTANT = (
    *(
        Node,
        Size,
        Structure,
        Function,
        np.dtype,
        np.number,
        np.bool_,
        np.datetime64,
        np.character,
        range,
    ),
    *(re.Pattern, decimal.Decimal, datetime.date, datetime.time, datetime.timedelta),
    *(types.EllipsisType, types.NotImplementedType, types.UnionType, types.GenericAlias),
    *(types.MemberDescriptorType, types.GetSetDescriptorType, types.WrapperDescriptorType),
    *(types.MethodDescriptorType, types.ClassMethodDescriptorType),
    *(type(threading.Lock()), type(threading.RLock())),
    type(vars(collections.namedtuple("Record", "field"))["field"]),
)
_FIXED_IN_SYS = {("sys", name) for name in ("float_info", "maxsize", "stdout", "stderr")}
#: These hold nothing but references to other objects, and never change them.
_HOLDERS = (slice, property, staticmethod, classmethod, types.MethodType, types.MethodWrapperType)
_COLLECTIONS = (list, set, bytearray, collections.deque)
_MAPPINGS = (dict, types.MappingProxyType)
_PLAIN = (dict, list, set, collections.deque, collections.Counter, collections.defaultdict)
_KNOWN_BASES = {
    *(object, type, tuple, frozenset, np.ndarray, types.FunctionType, types.ModuleType),
    *(types.SimpleNamespace, functools.partial, collections.OrderedDict),
    *(*_SCALARS, *_HOLDERS, *_COLLECTIONS, *_MAPPINGS, *_PLAIN),
}
_CACHED = type(functools.cache(len))
_APPENDS = [((ATTRIBUTE, name),) for name in ("append", "appendleft", "add", "extend")]
#: With one of these, any attribute may be read.
_REFLECTIVE = (
    *(getattr, hasattr, vars, dir, operator.attrgetter, operator.methodcaller),
    *(dataclasses.asdict, dataclasses.astuple, dataclasses.replace),
)
_CLOCKS = {"now", "today", "utcnow"}
#: These methods of a DataFrame read their caller's variables by name.
_QUERIES = {"query", "eval"}
_CONSTRUCTORS = ("__init__", "__new__", "__post_init__")
#: Special methods that count only where code names them. All others may run unnamed.
_NAMED_ONLY = {
    *_CONSTRUCTORS,
    *("__eq__", "__ne__", "__hash__", "__repr__", "__setattr__", "__delattr__", "__replace__"),
    *("__getstate__", "__setstate__", "__getnewargs__", "__reduce__", "__reduce_ex__"),
    *("__init_subclass__", "__subclasshook__", "__class_getitem__", "__del__", "__annotate_func__"),
}


def watch(*roots: Any) -> Snapshot:
    """A snapshot of all that code among `roots` can read. Raises Unwatchable if there is none."""
    try:
        return _Watcher().run(roots)
    except Exception as error:  # objects may fail in any way when they are inspected
        raise Unwatchable from error


class _Watcher:
    def __init__(self) -> None:
        self.snapshot = Snapshot()
        self.pending: list[Any] = []
        #: What has been done, by keys that hold ids. The values keep those objects alive.
        self.done: dict[Any, Any] = {}
        #: The objects with attributes that code may get hold of.
        self.held: list[Any] = []
        #: The paths that may start at any of them, by their first names.
        self.paths: dict[str, set[Path]] = collections.defaultdict(set)
        #: The ids of those whose attributes all count.
        self.opened: set[int] = set()
        self.has_tables = False
        self.absent: dict[int, tuple[Any, set[str]]] = {}

    def run(self, roots: Iterable[Any]) -> Snapshot:
        self.pending += roots
        progress = None
        while progress != (progress := (len(self.done), len(self.opened))):
            while self.pending:
                self.visit(self.pending.pop())
            for owner in self.held:
                self.attributes(owner)
        if self.has_tables and not _QUERIES.isdisjoint(self.paths):
            raise Unwatchable
        for namespace, names in self.absent.values():
            self.snapshot.absent(namespace, names)
        return self.snapshot

    def is_new(self, value: Any, *purpose: Any) -> bool:
        key = (id(value), *purpose)
        if key in self.done:
            return False
        if len(self.done) > _MOST_OBJECTS:
            raise Unwatchable
        self.done[key] = value
        return True

    def hold_all(self, values: Iterable[Any]) -> None:
        values = list(values)
        if not set(map(type, values)).issubset(_SCALARS):
            self.pending += values

    def entry(self, owner: Any, namespace: Any, name: Any) -> Any:
        """One item of a namespace or dict that belongs to `owner`, or MISSING."""
        value = namespace.get(name, MISSING)
        if value is MISSING:
            self.absent.setdefault(id(owner), (namespace, set()))[1].add(name)
        elif self.is_new(owner, "entry", name):
            self.snapshot.expect(functools.partial(namespace.get, name, MISSING), value)
        return value

    def visit(self, value: Any) -> None:
        """Record a value that code gets hold of."""
        kind = type(value)
        if kind in _SCALARS or isinstance(value, _CONSTANT) or not self.is_new(value):
            return
        if any(value is x for x in _REFLECTIVE) or kind in _REFLECTIVE:
            self.add_paths([((ATTRIBUTE, "__dict__"),)])
        elif value is type:
            self.add_paths([((ATTRIBUTE, "__class__"),)])
        elif kind is types.FunctionType:
            self.function(value)
        elif kind is types.BuiltinFunctionType:
            if isinstance(value.__self__, types.ModuleType | None):
                require_pure(value)
            else:
                self.pending.append(value.__self__)
        elif isinstance(value, type) and is_library(value):
            require_pure(value)
        elif isinstance(value, types.ModuleType):
            self.held.append(value)
        elif not self.library_object(value):
            self.contents(value)

    def function(self, function: types.FunctionType) -> None:
        code, namespace = function.__code__, function.__globals__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        if is_library(function):
            require_pure(function)
            if not is_published(function):
                self.pending += map(_in_cell, cells.values())
            return
        for name in ("__code__", "__defaults__", "__kwdefaults__"):
            # New defaults cannot change a call that needed none.
            if getattr(function, name) is not None:
                self.snapshot.read(getattr, function, name)
        self.pending += [function.__defaults__, function.__kwdefaults__]
        if vars(function):
            self.held.append(function)
        reads = reads_of(code)
        self.add_paths(reads.paths)
        for name, path in reads.globals:
            value = self.entry(namespace, namespace, name)
            self.follow(vars(builtins).get(name) if value is MISSING else value, path)
        for name, path in reads.cells:
            value = _in_cell(cells[name])
            if value is MISSING:
                self.snapshot.read(_in_cell, cells[name])
            elif self.is_new(cells[name]):
                self.snapshot.read(getattr, cells[name], "cell_contents")
            self.follow(value, path)
        for name in reads.imports:
            with contextlib.suppress(ImportError):
                name = importlib.util.resolve_name(name, namespace.get("__package__"))
            for module in {name, name.partition(".")[0]}:
                self.pending.append(self.entry(sys.modules, sys.modules, module))

    def add_paths(self, paths: Iterable[Path]) -> None:
        for path in paths:
            kind, name = path[0]
            self.paths[name].add(path)
            implied = _CONSTRUCTORS if name == "__class__" else ["__setattr__"] * (kind == SET)
            for other in implied:
                self.paths[other].add(((ATTRIBUTE, other),))

    def library_object(self, value: Any) -> bool:
        """Record an object of a library that needs care of its own. Say whether it is one."""
        kind, package = type(value), _package(value)
        if is_table(value):
            self.table(value, None)
        elif package == "symtensor" and hasattr(value, "__wrapped__"):
            self.pending.append(value.__wrapped__)
        elif numba_function := (value if is_numba(value) else vectorized(value)):
            self.pending.append(numba_function.py_func)
            self.snapshot.read(len, numba_function.overloads)
        elif kind is np.ufunc:
            # One from np.frompyfunc calls Python.
            if value.__name__.endswith("(vectorized)"):
                self.pending += gc.get_referents(value)
        elif kind is _CACHED:
            # It hands out the results that it keeps, which their users may change.
            self.pending += self.snapshot.found(functools.partial(_kept_by, value))
        elif package == "torch" and hasattr(value, "numpy"):
            self.snapshot.array(lambda: value.numpy(force=True))
        elif package == "pandas" and hasattr(value, "is_"):
            self.snapshot.read(getattr, value, "name")
        elif package in ("numpy", "scipy") and callable(value) and hasattr(value, "__qualname__"):
            if not hasattr(value, "pyfunc"):
                require_pure(value)
            self.pending.append(getattr(value, "pyfunc", None))
        else:
            return _never_changes(value) or value is global_generator()
        return True

    def table(self, table: Any, column: Any) -> None:
        """Record a DataFrame or a Series: one column of it, or all if that is None."""
        self.has_tables = True
        if self.is_new(table, "labels"):
            self.snapshot.labels(table)
        finders: list[Any]
        if column is not None:
            finders = [lambda: table[column]] * self.is_new(table, "column", column)
        elif table.ndim == 1:
            finders = [lambda: table]
        elif table.columns.is_unique:
            finders = [functools.partial(table.__getitem__, name) for name in table.columns]
        else:
            finders = [lambda i=i: table.iloc[:, i] for i in range(table.shape[1])]
        if column is None:
            self.pending.append(self.snapshot.read(getattr, table, "attrs"))
        for find in finders:
            self.hold_all(self.snapshot.column(find))

    def contents(self, value: Any) -> None:
        """Record what a container holds, and note an object for its attributes."""
        bases = type(value).__mro__
        if any(base not in _KNOWN_BASES and is_native(base) for base in bases):
            raise Unwatchable
        if isinstance(value, np.ndarray):
            self.hold_all(self.snapshot.array(functools.partial(np.asarray, value)))
        elif isinstance(value, _MAPPINGS):
            plain: Any = dict if isinstance(value, dict) else types.MappingProxyType
            keys = value.keys() if type(value) is collections.OrderedDict else plain.keys(value)
            self.hold_all(self.snapshot.items(keys))
            self.hold_all(self.snapshot.items(plain.values(value)) if keys else ())
            if isinstance(value, collections.defaultdict):
                self.pending.append(self.snapshot.read(getattr, value, "default_factory"))
        elif isinstance(value, _COLLECTIONS):
            self.hold_all(self.snapshot.items(value))
        elif isinstance(value, tuple | frozenset):
            self.hold_all(value)
        elif isinstance(value, functools.partial):
            self.pending += [value.func, value.args, value.keywords]
        elif isinstance(value, _HOLDERS):
            self.pending += (x for x in gc.get_referents(value) if not isinstance(x, dict))
        if not is_native(bases[0]) or bases[0] in (type, types.SimpleNamespace):
            self.held.append(value)

    def attributes(self, owner: Any) -> None:
        """Follow every path that may start at an object."""
        if isinstance(owner, types.ModuleType) and is_library(owner):
            # NumPy imports `random` on first use.
            for name in self.paths.keys() & {*vars(owner), "random"}:
                for path in list(self.paths[name]):
                    self.follow(owner, path)
            return
        classes = _classes(owner)
        is_class = isinstance(owner, type)
        if not is_class and is_library(type(owner)) and not is_native(type(owner)):
            self.opened.add(id(owner))
        names = {name for kind in classes for name in vars(kind)}
        whole = {name for name in names if _runs_unnamed(name, classes)}
        whole.update(_CONSTRUCTORS if is_class else ())
        if isinstance(owner, types.ModuleType):
            whole.update({"__getattr__"} & vars(owner).keys())
        own = getattr(owner, "__dict__", {}) if _has_dict(owner) else {}
        if id(owner) in self.opened or self.paths.keys() & {"__dict__", "__getattribute__"}:
            ours = (name for kind in classes if _counts_whole(kind) for name in vars(kind))
            whole.update(x for x in (*own, *ours) if not str(x).startswith(("__", "_abc_")))
            if self.is_new(owner, "names"):
                self.snapshot.items(own.keys())
        for name in whole:
            self.follow(owner, ((ATTRIBUTE, name),))
        for name, paths in list(self.paths.items()):
            for path in list(paths) if name in names or name in own else [((ATTRIBUTE, name),)]:
                self.follow(owner, path)

    def follow(self, value: Any, path: Path) -> None:
        """Record what is read along `path`."""
        if value is MISSING or not self.is_new(value, path):
            return
        kind, key = path[0] if path else (None, None)
        is_plain = type(value) in _PLAIN
        if is_plain and (kind == STORE or path in _APPENDS):
            return
        if kind == ITEM and type(value) is dict:
            self.follow(self.entry(value, value, key), path[1:])
        elif kind == ITEM and type(value) in (list, tuple) and key in range(len(value)):
            self.follow(self.snapshot.read(operator.getitem, value, key), path[1:])
        elif kind in (ITEM, ATTRIBUTE) and _is_column(value, key):
            self.table(value, key)
        elif kind == ATTRIBUTE and isinstance(value, type | types.ModuleType) and is_library(value):
            self.library_member(value, path)
        elif kind in (ATTRIBUTE, SET) and _has_attributes(value):
            self.attribute(value, path)
        else:
            self.pending.append(value)

    def library_member(self, owner: Any, path: Path) -> None:
        if isinstance(owner, type):
            if path[0][1] in _CLOCKS:
                raise Unwatchable
            self.pending.append(owner)
            return
        value = getattr(owner, path[0][1], None)
        if isinstance(value, types.ModuleType | type):
            self.follow(value, path[1:])
        elif callable(value) and hasattr(value, "__name__") and hasattr(value, "__module__"):
            self.pending.append(value)
        elif value is not None and (owner.__name__, path[0][1]) not in _FIXED_IN_SYS:
            require_pure(owner)

    def attribute(self, owner: Any, path: Path) -> None:
        kind, name = path[0]
        classes = _classes(owner)
        # `super()` can reach each definition, not only the first.
        members = [
            vars(x).get(name, MISSING) if is_library(x) else self.entry(x, vars(x), name)
            for x in classes
        ]
        values = []
        if _has_dict(owner) and kind == ATTRIBUTE:
            if self.is_new(owner, "namespace") and not isinstance(owner, types.ModuleType):
                self.snapshot.read(getattr, owner, "__dict__")
            values.append(self.entry(vars(owner), vars(owner), name))
        if classes and self.is_new(owner, "class"):
            self.snapshot.read(type, owner)
        is_passed_on = any("__getattribute__" in vars(x) for x in classes)
        for member in members:
            if isinstance(member, types.MemberDescriptorType):
                if kind == ATTRIBUTE and not isinstance(owner, type):
                    values.append(self.snapshot.read(_in_slot, member, owner))
            elif hasattr(type(member), "__get__"):
                is_passed_on = True
                self.method(owner, member)
            elif kind == ATTRIBUTE:
                values.append(member)
        if is_passed_on or all(value is MISSING for value in values):
            self.pending.append(owner)
        for value in values:
            self.follow(value, path[1:])

    def method(self, owner: Any, member: Any) -> None:
        """Record a method or property. That of a library may read any attribute of `owner`."""
        function = getattr(member, "fget", None) or getattr(member, "__func__", member)
        if isinstance(member, functools.cached_property):
            self.pending.append(member.func)
        elif isinstance(function, types.FunctionType) and is_library(function):
            self.pending.append(member)
            if is_library(inspect.unwrap(function)) and not isinstance(owner, type | enum.Enum):
                self.opened.add(id(owner))
        else:
            self.pending.append(member)


def _package(value: Any) -> str:
    return module_of(type(value)).partition(".")[0]


def _never_changes(value: Any) -> bool:
    """Whether it is a formula, a logger or the like, such as one of numba's types."""
    package = _package(value)
    if package == "sympy":
        return type(value).__hash__ is not None
    return package in ("logging", "mpi4py", "typing") or (package == "numba" and callable(value))


def _kept_by(cached: Any) -> list[Any]:
    """The function inside a `functools.cache`, with the arguments and results that it keeps."""
    parts = gc.get_referents(cached)
    # A bounded cache lists its results, and its dict holds only opaque links to them.
    links = (x for x in parts if isinstance(x, dict) and x)
    opaque = {id(x) for x in links if "lru_list" in type(next(iter(x.values()))).__name__}
    return [
        x for x in parts if not isinstance(x, type) and id(x) not in {*opaque, id(vars(cached))}
    ]


def _in_cell(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _in_slot(slot: Any, owner: Any) -> Any:
    try:
        return slot.__get__(owner)
    except AttributeError:
        return MISSING


def _classes(owner: Any) -> list[type]:
    """The classes written in Python where an attribute of `owner` may be defined."""
    order = (*(owner.__mro__ if isinstance(owner, type) else ()), *type(owner).__mro__)
    return [x for x in order if not is_native(x) and x.__module__ not in ("enum", "abc", "typing")]


def _counts_whole(kind: type) -> bool:
    return not is_library(kind) or "__slots__" in vars(kind)


def _runs_unnamed(name: str, classes: list[type]) -> bool:
    if not name.startswith("__") or name in _NAMED_ONLY:
        return False
    members = (vars(x).get(name) for x in classes)
    return any(callable(x) or isinstance(x, property | classmethod) for x in members)


def _has_dict(owner: Any) -> bool:
    return not isinstance(owner, type) and type(owner).__dictoffset__ != 0


def _has_attributes(value: Any) -> bool:
    """Whether looking into its namespace and its classes finds the attributes of a value."""
    kind = type(value)
    if kind is types.FunctionType or isinstance(value, type | types.ModuleType):
        return not is_library(value)
    if isinstance(value, _CONSTANT) or is_table(value):
        return False
    if _never_changes(value) or _package(value) in ("symtensor", "torch", "pandas"):
        return False
    return kind is types.SimpleNamespace or not is_native(kind)


def _is_column(value: Any, key: Any) -> bool:
    if not is_table(value) or value.ndim != 2 or hasattr(type(value), str(key)):
        return False
    return value.columns.nlevels == 1 and value.columns.is_unique and key in value.columns
