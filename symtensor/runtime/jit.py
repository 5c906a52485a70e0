"""jit and value_and_grad: tracing Python functions on the types of their arguments."""

from __future__ import annotations

import enum
import functools
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symtensor.backprop.gradients import gradients_for_own, real_scalar
from symtensor.expr import tree
from symtensor.expr.axis_labels import labels_of
from symtensor.expr.conversion import as_numbers, refuse_matrix
from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr
from symtensor.expr.origin import located
from symtensor.expr.primitives.markers import copy
from symtensor.expr.size import Size
from symtensor.runtime.fixed_arguments import key_of
from symtensor.runtime.programs import Programs
from symtensor.runtime.tracing import Trace, argument_labels

_MOST_TRACES = 1024
#: A trace keeps its fixed arguments alive, so older ones go when their data takes this much.
_MOST_BYTES = 2**28
_INT64 = range(-(2**63), 2**63)


class Jitted:
    """A Python function that is traced and compiled once for each set of shapes and dtypes.

    It is traced again when something that it reads from outside has changed.
    """

    def __init__(self, fn: Callable[..., Any], debug: bool = False) -> None:
        functools.update_wrapper(self, fn, updated=())
        self._fn = fn
        #: The call that made this, so that a pickle can make it again.
        self._recipe: tuple[Any, ...] = (jit, fn, debug)
        name = getattr(fn, "__name__", "")
        self._programs = Programs(name if name.isidentifier() else None, debug)
        self._traces: dict[Any, Trace] = {}
        self._latest: Trace | None = None

    @property
    def source(self) -> str:
        """The text that the latest call ran."""
        return self._traced().function.source

    @property
    def njit(self) -> Any:
        """`Function.njit` for the latest call. Its arguments are that call's, flattened."""
        return self._traced().standalone.njit

    def export(self, path: Any) -> None:
        """`Function.export` for the latest call. Its arguments are that call's, flattened."""
        self._traced().standalone.export(path)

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
            self._latest = trace
            return (trace.call if is_contiguous else trace.function)(*args, *trace.extra)
        leaves, structure = tree.flatten((args, kwargs))
        if any(isinstance(leaf, Expr | Size) for leaf in leaves):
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
        traced = list(map(_is_data, leaves))
        labels = [labels_of(x) for x, flag in zip(leaves, traced, strict=True) if flag]
        for i, leaf in enumerate(leaves):
            if traced[i] and type(leaf) not in (int, float, complex):
                leaves[i] = self._as_array(leaf, structure, i)
        trace, data = self._find(key, leaves, structure, traced)
        if trace.integer_test is not None and not trace.integer_test(data):
            # Python itself then does the arithmetic, and NumPy's rules refuse what does not fit.
            kept = [type(x) is not int for x in data]
            labels = [x for x, flag in zip(labels, kept, strict=True) if flag]
            traced = [flag and type(x) is not int for x, flag in zip(leaves, traced, strict=True)]
            trace, data = self._find(None, leaves, structure, traced)
        if any(labels):
            trace.pairing.check(labels)
        self._latest = trace
        return trace, data

    def _as_array(self, leaf: Any, structure: tree.Structure, position: int) -> np.ndarray:
        if type(leaf) is np.ndarray and leaf.dtype.kind in "biufc":
            return leaf
        try:
            return _numbers(leaf, "an argument")
        except (TypeError, ValueError):
            pass
        # Only an error needs the name, which is slow to find.
        return _numbers(leaf, f"the argument {argument_labels(self._fn, structure)[position]!r}")

    def _find(
        self, key: Any, leaves: list[Any], structure: tree.Structure, traced: list[bool]
    ) -> tuple[Trace, list[Any]]:
        if key is None:
            kinds = map(_type_of, leaves, traced)
            key = (_structure_key(structure), *kinds)
        trace = self._traces.get(key)
        if trace is None or not trace.is_current():
            trace = Trace(self._fn, leaves, structure, traced, self._programs, trace)
            self._keep(key, trace)
        return trace, [x for x, flag in zip(leaves, traced, strict=True) if flag]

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


def _type_of(leaf: Any, is_traced: bool) -> Any:
    """What a trace depends on."""
    if not is_traced:
        return "fixed", key_of(leaf)
    return (leaf.shape, leaf.dtype) if type(leaf) is np.ndarray else type(leaf)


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
    """Compile `fn` for the shapes and dtypes it is called with. On expressions it is just `fn`.

    Arguments may be nested tuples, lists and dicts of arrays; a list of numbers is an array.
    Each call sees the present values of what `fn` reads from outside. `debug` is as for `function`.
    """
    return Jitted(fn, debug)


def value_and_grad(
    fn: Callable[..., Any], argnums: int | Sequence[int] = 0, debug: bool = False
) -> Jitted:
    """A compiled function that gives `fn`'s value and its gradient for the arguments `argnums`.

    It suits `scipy.optimize.minimize(..., jac=True)`. `debug` is as for `function`.
    """
    positions = (argnums,) if isinstance(argnums, int) else tuple(argnums)

    @functools.wraps(fn, updated=())
    def both(*args: Any, **kwargs: Any) -> tuple[Expr, Any]:
        arguments = list(args)
        for i in positions:
            if not -len(args) <= i < len(args):
                raise located(TypeError, f"argnums has {i}, but there are {len(args)} arguments")
            # A node of its own, in case the same expression is passed twice or closed over.
            arguments[i] = tree.map_leaves(_own_node, args[i])
        value = real_scalar(fn(*arguments, **kwargs))
        leaves, structure = tree.flatten(tuple(arguments[i] for i in positions))
        gradients = structure.fill(gradients_for_own(value, leaves))
        return value, gradients[0] if isinstance(argnums, int) else gradients

    jitted = Jitted(both, debug)
    jitted._recipe = (value_and_grad, fn, argnums, debug)
    return jitted


def _own_node(leaf: Any) -> Expr:
    x = as_expr(leaf)
    node = copy(x)
    node.name, node.weak = x.name, x.weak
    return node
