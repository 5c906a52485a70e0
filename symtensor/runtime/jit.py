"""jit: tracing Python functions on the types of their arguments."""

from __future__ import annotations

import enum
import functools
import itertools
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symtensor.expr import tree
from symtensor.expr.axis_labels import labels_of
from symtensor.expr.conversion import as_numbers, refuse_matrix
from symtensor.expr.leaves import Changing
from symtensor.expr.node import Expr
from symtensor.expr.origin import located
from symtensor.expr.size import Size
from symtensor.runtime.fixed_arguments import key_of
from symtensor.runtime.lengths import Lengths, Pattern
from symtensor.runtime.programs import Programs
from symtensor.runtime.tracing import Call, Trace, argument_labels
from symtensor.script.entry import is_inner, traced
from symtensor.script.errors import Unbounded
from symtensor.script.tables import table_of

_MOST_TRACES = 1024
#: A trace keeps its fixed arguments alive, so older ones go when their data takes this much.
_MOST_BYTES = 2**28
_INT64 = range(-(2**63), 2**63)


class Jitted:
    """A Python function that is traced and compiled once for each set of shapes and dtypes.

    An axis whose size changes gets a name, so that one compilation serves all its sizes. It is
    traced again when something that it reads from outside has changed.
    """

    def __init__(self, fn: Callable[..., Any], recipe: tuple[Any, ...], debug: bool) -> None:
        functools.update_wrapper(self, recipe[1], updated=())
        self._fn = fn
        #: The call that made this, so that a pickle can make it again.
        self._recipe = recipe
        name = getattr(fn, "__name__", "")
        self._programs = Programs(name if name.isidentifier() else None, debug)
        self._traces: dict[Any, Trace] = {}
        self._lengths: dict[Any, Lengths] = {}
        #: The kinds of call that can be traced only with the values of their integers.
        self._with_integers: set[Any] = set()
        self._latest: Trace | None = None

    @property
    def source(self) -> str:
        """The text that the latest call ran."""
        return self._traced().function.source

    @property
    def njit(self) -> Any:
        """`Function.njit` for the latest call. Its arguments are that call's, flattened."""
        return self._traced().standalone.njit

    def export(self, path: Any, example: Any = None) -> None:
        """`Function.export` for the latest call. Its arguments are that call's, flattened."""
        self._traced().standalone.export(path, example)

    def report(self, path: Any) -> None:
        """`Function.report` for the latest call."""
        self._traced().standalone.report(path)

    def _traced(self) -> Trace:
        if self._latest is None:
            raise AttributeError("there is no source until the first call")
        return self._latest

    def __reduce__(self) -> tuple[Any, ...]:
        maker, fn, *settings = self._recipe
        if isinstance(fn, types.FunctionType) and _found_by_name(fn) is self:
            fn = self._undecorated
        return maker, (fn, *settings)

    @functools.cached_property
    def _undecorated(self) -> Callable[..., Any]:
        """A twin of a function whose name this has taken, under a name that pickle can look up."""
        fn = self._recipe[1]
        twin = types.FunctionType(
            fn.__code__, fn.__globals__, None, fn.__defaults__, fn.__closure__
        )
        functools.update_wrapper(twin, fn)
        twin.__kwdefaults__ = fn.__kwdefaults__
        twin.__qualname__ += "._undecorated"
        return twin

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        key, is_contiguous = (None, False) if kwargs else _simple_key(args)
        trace = self._traces.get(key)
        if (
            trace is not None
            and trace.is_current()
            and (trace.integer_test is None or trace.integer_test(args))
        ):
            if trace.written:
                trace.require_separate(args)
            self._latest = trace
            return (trace.call if is_contiguous else trace.function)(*args, *trace.extra)
        leaves, structure = tree.flatten((args, kwargs))
        if any(isinstance(leaf, Expr | Size | Changing) for leaf in leaves) or is_inner(
            self._recipe[1]
        ):
            return self._fn(*args, **kwargs)
        trace, data = self._prepare(args, kwargs, key, leaves, structure)
        if key is not None and self._traces.get(key) is trace:
            trace.call = trace.function._caller_for([*args, *trace.extra])
        return trace.function(*data, *trace.extra)

    def _prepared(self, *args: Any) -> tuple[Trace, list[Any]]:
        """The trace for a call on arrays, and the arguments that are data to it."""
        return self._prepare(args, {}, _simple_key(args)[0], *tree.flatten((args, {})))

    def _prepare(
        self, args: Any, kwargs: Any, key: Any, leaves: list[Any], structure: tree.Structure
    ) -> tuple[Trace, list[Any]]:
        if _has_lists(structure):
            leaves, structure = tree.flatten(_lists_as_arrays((args, kwargs)))
        flags = list(map(_is_data, leaves))
        labels, tables = list(map(labels_of, leaves)), tuple(map(table_of, leaves))
        for i, leaf in enumerate(leaves):
            if flags[i] and type(leaf) not in (int, float, complex):
                leaves[i] = self._as_array(leaf, structure, i)
        call = Call(leaves, structure, flags, tables)
        trace = self._with_symbolic_integers(key, call)
        if trace is None:
            # Python itself then does the arithmetic, and NumPy's rules refuse what does not fit.
            call = call._replace(
                is_data=[a and type(x) is not int for a, x in zip(flags, leaves, strict=True)]
            )
            trace = self._find(None, _kind_of(call), call)
        labels = list(itertools.compress(labels, call.is_data))
        if any(labels):
            trace.pairing.check(labels)
        trace.require_separate(call.data)
        self._latest = trace
        return trace, call.data

    def _with_symbolic_integers(self, key: Any, call: Call) -> Trace | None:
        """The trace in which Python's integers are data, if there is one and they fit it."""
        kind = _kind_of(call)
        if kind in self._with_integers:
            return None
        try:
            trace = self._find(key, kind, call)
        except TypeError as error:
            if isinstance(error, Unbounded) or not any(type(x) is int for x in call.data):
                raise
            self._with_integers.add(kind)
            return None
        return trace if trace.integer_test is None or trace.integer_test(call.data) else None

    def _as_array(self, leaf: Any, structure: tree.Structure, position: int) -> np.ndarray:
        if type(leaf) is np.ndarray and leaf.dtype.kind in "biufc":
            return leaf
        try:
            return _numbers(leaf, "an argument")
        except (TypeError, ValueError):
            pass
        # Only an error needs the name, which is slow to find.
        return _numbers(leaf, f"the argument {argument_labels(self._fn, structure)[position]!r}")

    def _find(self, key: Any, kind: Any, call: Call) -> Trace:
        shapes = tuple(map(np.shape, call.data))
        key = (kind, shapes) if key is None else key
        trace = self._traces.get(key)
        if trace is not None and trace.is_current():
            return trace
        if len(self._lengths) > _MOST_TRACES:
            self._lengths.clear()
        lengths = self._lengths.setdefault(kind, Lengths(shapes))
        pattern = lengths.pattern_for(shapes) if trace is None or trace.pattern else None
        general = self._general(call, (kind, pattern), lengths) if pattern else None
        if general is None:
            self._keep(key, trace := Trace(self._fn, call, self._programs, trace))
            return trace
        if not lengths.is_short(shapes):
            self._keep(key, general)
        return general

    def _general(self, call: Call, key: tuple[Any, Pattern], lengths: Lengths) -> Trace | None:
        """The trace for a pattern of shapes, unless the function needs this call's sizes."""
        trace = self._traces.get(key)
        if trace is None or not trace.is_current():
            try:
                trace = Trace(self._fn, call, self._programs, trace, key[1])
            except Exception:  # the trace with fixed sizes raises whatever is the user's concern
                lengths.failed.add(key[1])
                return None
            self._keep(key, trace)
        return trace if trace.accepts(call.data) else None

    def _keep(self, key: Any, trace: Trace) -> None:
        is_new = key not in self._traces
        self._traces[key] = trace
        size = 0
        for age, (old_key, old) in enumerate(
            reversed(list(self._traces.items())) if is_new else ()
        ):
            size += old.size if old.fixed else 0
            if age >= _MOST_TRACES or (age > 1 and old.fixed and size > _MOST_BYTES):
                self._traces.pop(old_key, None)


def _found_by_name(fn: Callable[..., Any]) -> Any:
    found = sys.modules.get(fn.__module__)
    for part in fn.__qualname__.split("."):
        found = getattr(found, part, None)
    return found


def _simple_key(args: Sequence[Any]) -> tuple[Any, bool]:
    """The key of a call on arrays and numbers alone, or None, and whether it is all in C order."""
    key: list[Any] = []
    is_contiguous = True
    for arg in args:
        kind = type(arg)
        if kind is np.ndarray:
            key.append((arg.shape, arg.dtype))
            is_contiguous = is_contiguous and arg.flags.carray
        elif kind is float or kind is np.float64 or (kind is int and arg in _INT64):
            key.append(kind)
        else:
            return None, False
    return tuple(key), is_contiguous


def _is_data(leaf: Any) -> bool:
    """Whether it is traced. Code tests flags with `is`, and no dtype holds a huge integer."""
    if isinstance(leaf, bool | enum.Enum | np.str_):
        return False
    if isinstance(leaf, int):
        return int(leaf) in _INT64
    return isinstance(leaf, float | complex) or hasattr(type(leaf), "__array__")


def _numbers(leaf: Any, what: str) -> np.ndarray:
    refuse_matrix(leaf, what)
    array = as_numbers(leaf, what)
    if array.dtype.kind not in "biufc":
        raise located(TypeError, f"{what} must hold numbers, not {array.dtype}")
    return array


def _kind_of(call: Call) -> Any:
    """What a trace depends on, apart from the sizes of axes."""

    def of_leaf(leaf: Any, is_data: bool) -> Any:
        if not is_data:
            return "fixed", key_of(leaf)
        return (leaf.ndim, leaf.dtype) if type(leaf) is np.ndarray else type(leaf)

    return _structure_key(call.structure), call.tables, *map(of_leaf, call.leaves, call.is_data)


def _structure_key(structure: tree.Structure) -> Any:
    if not structure.children:
        return structure.kind
    return structure.kind, *map(key_of, structure.keys), *map(_structure_key, structure.children)


def _has_lists(structure: tree.Structure) -> bool:
    return structure.kind is list or any(map(_has_lists, structure.children))


def _is_list_of_numbers(value: Any) -> bool:
    if not isinstance(value, list) or not value:
        return False
    return all(
        (isinstance(x, int | float | complex | np.number) and not isinstance(x, enum.Enum))
        or _is_list_of_numbers(x)
        for x in value
    )


def _lists_as_arrays(value: Any) -> Any:
    if _is_list_of_numbers(value):
        return np.array(value)
    if isinstance(value, dict):
        return {key: _lists_as_arrays(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        items = map(_lists_as_arrays, value)
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return value


def jit(fn: Callable[..., Any], debug: bool = False) -> Jitted:
    """Compile a Python or numba function, with its loops, branches and writes in place.

    A call gives what `fn` gives, or is refused with the line and the reason. On expressions it
    gives expressions. Arguments may be nested tuples, lists and dicts of arrays, and are never
    changed; a list of numbers is an array. `debug` is as for `function`.
    """

    @functools.wraps(fn, updated=())
    def on_expressions(*args: Any, **kwargs: Any) -> Any:
        return traced(fn, *args, **kwargs)

    return Jitted(on_expressions, (jit, fn, debug), debug)
