"""The state of a trace: places that hold values, and regions that record changes to them.

Both sides of a branch, and a loop's step, are traced on the objects that Python has. Each is a
region. Whatever it changes is put back afterwards, and replaced by the results of a node.
"""

from __future__ import annotations

import contextlib
import itertools
import threading
from collections.abc import Iterator
from types import CellType
from typing import Any

from symtensor.expr.dtypes import INT64
from symtensor.expr.leaves import constant
from symtensor.expr.node import Expr
from symtensor.expr.origin import Origin, current_origin

now = itertools.count(1).__next__


class _Marker:
    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return self.name


#: The value of a variable that has none, and of one that nothing will read.
UNSET, IGNORED = _Marker("UNSET"), _Marker("IGNORED")


class Place:
    """Something that holds a value. `born` is when it was made, or 0 if before the trace."""

    def __init__(self, label: str, value: Any = IGNORED, born: int | None = None) -> None:
        self.label, self.value, self.order = label, value, now()
        self.born = self.order if born is None else born
        #: The user's object that it is a part of, if there is one.
        self.owner: Any = None

    def get(self) -> Any:
        return self.value

    def put(self, value: Any) -> None:
        self.value = value

    def touch(self) -> None:
        """Let the open regions remember the value, which is about to change."""
        for region in reversed(tracer().regions):
            if region.start < self.born or self in region.old:
                break
            region.old[self] = self.get()
            region.lines[self] = current_origin()

    def set(self, value: Any) -> None:
        """Change the value, in a way that the open regions can undo."""
        self.touch()
        self.put(value)


class Variable(Place):
    """A local variable of a function."""

    def get(self) -> Any:
        cell: CellType = self.value
        try:
            return cell.cell_contents
        except ValueError:
            return UNSET

    def put(self, value: Any) -> None:
        self.value.cell_contents = value
        if value is UNSET:
            del self.value.cell_contents


class Entry(Place):
    """An item of a namespace: a global variable or an attribute."""

    def get(self) -> Any:
        return self.value.get(self.label, UNSET)

    def put(self, value: Any) -> None:
        self.value[self.label] = value
        if value is UNSET:
            del self.value[self.label]


class Field(Place):
    """An attribute that `__slots__` declares."""

    def get(self) -> Any:
        return getattr(self.owner, self.label, UNSET)

    def put(self, value: Any) -> None:
        object.__setattr__(self.owner, self.label, value)
        if value is UNSET:
            object.__delattr__(self.owner, self.label)


class Snapshot(tuple):  # type: ignore[type-arg]
    """The items of a container at one time. Those of a dict are pairs."""

    __slots__ = ()


class Contents(Place):
    """All that a list, deque, set or dict holds."""

    def get(self) -> Any:
        if not isinstance(self.value, Snapshot):
            return self.value
        return Snapshot(self.owner.items() if isinstance(self.owner, dict) else self.owner)

    def put(self, value: Any) -> None:
        """Anything but a Snapshot stands in for the container, which is then out of date."""
        self.value = Snapshot() if isinstance(value, Snapshot) else value
        if isinstance(value, Snapshot):
            self.owner.clear()
            if isinstance(self.owner, dict):
                for key, item in value:
                    self.owner[key] = item
            else:
                getattr(self.owner, "extend", getattr(self.owner, "update", None))(value)  # type: ignore[misc]


def is_unchanged(old: Any, new: Any) -> bool:
    """Whether two values are one object, or equal constants of one type."""
    if old is new:
        return True
    if type(old) is not type(new) or isinstance(old, Expr):
        return False
    if isinstance(old, tuple):
        return len(old) == len(new) and all(map(is_unchanged, old, new))
    is_constant = isinstance(old, int | float | complex | str | bytes | range)
    return (is_constant or getattr(old, "shape", None) == ()) and repr(old) == repr(new)


class Region:
    """A stretch of the trace. `is_traced` says that it may run any number of times, or never."""

    def __init__(self, is_traced: bool) -> None:
        self.start, self.is_traced = now(), is_traced
        #: The values that it has changed, as they were, and the line that first changed each.
        self.old: dict[Place, Any] = {}
        self.lines: dict[Place, Origin] = {}
        #: Nodes that later code in this region may use again.
        self.nodes: dict[Any, Expr] = {}
        #: If it is the step of a counted loop: the counter, and checks that are the same each step.
        self.counter: Expr | None = None
        self.invariant_checks: list[tuple[Expr, type[Exception], str, Origin]] = []

    def changes(self) -> dict[Place, Any]:
        """The present value of each place that differs from what it was."""
        present = {place: place.get() for place in self.old}
        return {p: new for p, new in present.items() if not is_unchanged(self.old[p], new)}


class Frame:
    """One running call of a user's function."""

    def __init__(self, name: str, variables: dict[str, Place]) -> None:
        self.name, self.variables = name, variables
        #: Whether any jump has been made, whether it was `break` or `return`, and whether `return`.
        self.jumped, self.stopped, self.returned = self.flags = [
            Place(name, False) for name in ("jumped", "stopped", "returned")
        ]
        self.result = Place("result")

    def clear(self) -> None:
        """Note that no jump has been made."""
        for flag in self.flags:
            flag.set(False)
        self.result.set(IGNORED)


class Tracer:
    """All that is known while one function is traced."""

    def __init__(self) -> None:
        self.regions: list[Region] = []
        self.frames: list[Frame] = []
        #: A sum of nodes that are 0 unless they raise or print. The results wait for it.
        self.effects = Place("checks", constant(0, INT64))
        #: Arrays that are older than this belong to another function's trace.
        self.barrier = 0
        #: The options of the numba function that is running, if one is.
        self.numba: dict[str, Any] | None = None
        #: By the ids of objects, which they keep alive: births, and the places in them.
        self.births: dict[int, tuple[Any, int]] = {}
        self.places: dict[Any, Any] = {}
        #: By their ids, the variables that NumPy arrays were last assigned to.
        self.labels: dict[int, str] = {}
        #: The objects that came in through the arguments, by id.
        self.given: dict[int, Any] = {}
        #: The containers whose identity depends on data, by id.
        self.merged: dict[int, Any] = {}
        #: The bool Scalars that would be Python's bools, and so add up as integers.
        self.bools: set[Expr] = set()
        #: The Scalars that would be integers on some paths, and those that would be arrays.
        self.mixed: set[Expr] = set()
        self.without_axes: set[Expr] = set()
        #: Iterators from before this time may have been advanced past a `break`.
        self.overrun = 0
        #: The counters of loops.
        self.counters: set[Expr] = set()
        #: For each call in progress, its code and the number of regions around it.
        self.calls: list[tuple[Any, int]] = []
        #: Whether each loop of known length is taken step by step.
        self.is_eager = False
        #: About how many steps the real loops take, apart from those that compute constants.
        self.steps: int | None = None
        #: What has come out of those loops.
        self.finals: set[Expr] = set()
        #: How many conditions, and how many indices, have been left for the call to check.
        self.checks = self.index_checks = 0
        #: Each pair of buffers that have been made twins, both ways round.
        self.twins: list[tuple[Any, Any]] = []
        #: Whether code has run that may have taken a named size for a number that it is not.
        self.needs_fixed_sizes = False
        #: What is known of the arguments that were Series or frames.
        self.tables: dict[Expr, Any] = {}
        #: For each argument that was written: where, and whether its memory order mattered.
        self.written: dict[Expr, tuple[Origin | None, bool]] = {}

    @property
    def traced_since(self) -> int:
        """When the innermost loop or branch began, or 0 outside all of them."""
        return next((x.start for x in reversed(self.regions) if x.is_traced), 0)

    @contextlib.contextmanager
    def region(self, is_traced: bool = True) -> Iterator[Region]:
        """A region, whose changes are undone at its end if it `is_traced`."""
        region = Region(is_traced)
        self.regions.append(region)
        try:
            yield region
        finally:
            self.regions.pop()
            for place, value in region.old.items() if is_traced else ():
                place.put(value)

    def born(self, value: Any) -> int:
        """When an object was made, or 0 if before the trace."""
        return self.births.get(id(value), (None, 0))[1]

    def place(self, kind: type[Place], owner: Any, label: str, value: Any) -> Place:
        """The one place of some kind in a user's object."""
        key = id(owner) if kind is Contents else (id(owner), label)
        if key not in self.places:
            self.places[key] = kind(label, value, self.born(owner))
            self.places[key].owner = owner
        return self.places[key]

    def contents(self, container: Any) -> Place:
        """The place of a container's items."""
        return self.place(Contents, container, type(container).__name__, Snapshot())

    def cached(self, key: Any) -> Expr | None:
        """The node that this region or one around it has kept under `key`."""
        return next((x.nodes[key] for x in reversed(self.regions) if key in x.nodes), None)


class _Active(threading.local):
    tracer: Tracer | None = None


_active = _Active()


def tracer() -> Tracer:
    """The tracer of this thread. A function that outlives its trace gets one that keeps nothing."""
    return _active.tracer or Tracer()


def is_tracing() -> bool:
    """Whether this thread is tracing a function."""
    return _active.tracer is not None


@contextlib.contextmanager
def tracing() -> Iterator[Tracer]:
    """The tracer of this thread, which is a new one unless a trace is in progress."""
    outer, _active.tracer = _active.tracer, tracer()
    try:
        yield _active.tracer
    finally:
        _active.tracer = outer


def made(value: Any) -> Any:
    """Note that `value` is new, so that changes to it are nobody else's business."""
    tracer().births.setdefault(id(value), (value, now()))
    return value
