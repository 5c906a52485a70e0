"""jit and value_and_grad: tracing Python functions on the types of their arguments."""

from __future__ import annotations

import functools
import inspect
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symtensor.backprop.gradients import grad
from symtensor.expr import tree
from symtensor.expr.dtypes import without_half
from symtensor.expr.leaves import as_expr, tensor
from symtensor.expr.markers import copy
from symtensor.expr.node import Expr, is_weak
from symtensor.expr.origin import located
from symtensor.expr.size import Size
from symtensor.runtime.function import Function, function


class Jitted:
    """A Python function that is traced and compiled once for each set of shapes and dtypes."""

    def __init__(self, fn: Callable[..., Any], debug: bool = False) -> None:
        functools.update_wrapper(self, fn, updated=())
        self._fn, self._debug = fn, debug
        #: The call that made this, so that a pickle can make it again.
        self._recipe: tuple[Any, ...] = (jit, fn, debug)
        self._compiled: dict[Any, Function] = {}
        self._latest: Function | None = None

    @property
    def source(self) -> str:
        """The text that the latest call ran."""
        return self._traced().source

    @property
    def njit(self) -> Any:
        """`Function.njit` for the latest call. Its arguments are that call's, flattened."""
        return self._traced().njit

    def export(self, path: Any) -> None:
        """`Function.export` for the latest call. Its arguments are that call's, flattened."""
        self._traced().export(path)

    def report(self, path: Any) -> None:
        """`Function.report` for the latest call."""
        self._traced().report(path)

    def _traced(self) -> Function:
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
        key: Any
        if not kwargs and all(type(arg) is np.ndarray for arg in args):
            key, data = tuple([(arg.shape, arg.dtype) for arg in args]), list(args)
        else:
            leaves, structure = tree.flatten((args, kwargs))
            if any(isinstance(leaf, Expr | Size) for leaf in leaves):
                return self._fn(*args, **kwargs)
            leaves, structure = tree.flatten(_lists_as_arrays((args, kwargs)))
            key = (structure, *map(_type_of, leaves))
            data = [leaf for leaf in leaves if _is_data(leaf)]
        compiled = self._compiled.get(key)
        if compiled is None:
            compiled = self._compiled[key] = self._trace(*_lists_as_arrays((args, kwargs)))
        self._latest = compiled
        return compiled(*data)

    def _trace(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Function:
        inputs = []

        def symbolic(name: str, value: Any) -> Any:
            leaves, structure = tree.flatten(value)
            for i, label in enumerate(structure.names(name)):
                if _is_data(leaves[i]):
                    array, weak = _as_array(leaves[i], label), is_weak(leaves[i])
                    leaves[i] = tensor(label, array.shape, without_half(array.dtype))
                    leaves[i].weak = weak
                    inputs.append(leaves[i])
            return structure.fill(leaves)

        positional = list(map(symbolic, _positional_names(self._fn, len(args)), args))
        outputs = self._fn(*positional, **{k: symbolic(k, v) for k, v in kwargs.items()})
        name = getattr(self._fn, "__name__", "")
        name = name if name.isidentifier() else None
        return function(inputs, outputs, name=name, debug=self._debug)


def _found_by_name(fn: Callable[..., Any]) -> Any:
    found = sys.modules.get(fn.__module__)
    for part in fn.__qualname__.split("."):
        found = getattr(found, part, None)
    return found


def _positional_names(fn: Callable[..., Any], count: int) -> list[str]:
    try:
        params = list(inspect.signature(fn).parameters.values())
    except (TypeError, ValueError):
        params = []
    names = [p.name for p in params if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [names[i] if i < len(names) else f"arg_{i}" for i in range(count)]


def _is_data(leaf: Any) -> bool:
    return isinstance(leaf, int | float | complex) or hasattr(type(leaf), "__array__")


def _as_array(leaf: Any, name: str) -> np.ndarray:
    array = np.asarray(leaf)
    if array.dtype.kind not in "biufc":
        raise located(TypeError, f"the argument {name!r} must hold numbers, not {array.dtype}")
    return array


def _type_of(leaf: Any) -> Any:
    """What a trace depends on. Arguments that are not numbers, such as strings, count by value."""
    if not _is_data(leaf):
        return "static", leaf
    array = np.asarray(leaf)
    return array.shape, array.dtype, is_weak(leaf)


def _is_list_of_numbers(value: Any) -> bool:
    if not isinstance(value, list) or not value:
        return False
    return all(
        isinstance(x, int | float | complex | np.number) or _is_list_of_numbers(x) for x in value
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
    `debug` is as for `function`.
    """
    return Jitted(fn, debug)


def value_and_grad(
    fn: Callable[..., Any], argnums: int | Sequence[int] = 0, debug: bool = False
) -> Jitted:
    """A compiled function that gives `fn`'s value and its gradient for the arguments `argnums`.

    It suits `scipy.optimize.minimize(..., jac=True)`. `debug` is as for `function`.
    """
    positions = [argnums] if isinstance(argnums, int) else list(argnums)

    @functools.wraps(fn, updated=())
    def both(*args: Any, **kwargs: Any) -> tuple[Expr, Any]:
        arguments = list(args)
        for i in positions:
            if not -len(args) <= i < len(args):
                raise located(TypeError, f"argnums has {i}, but there are {len(args)} arguments")
            # A node of its own, in case the same expression is passed twice or closed over.
            arguments[i] = tree.map_leaves(_own_node, args[i])
        value = as_expr(fn(*arguments, **kwargs))
        gradients = grad(value, tuple(arguments[i] for i in positions))
        return value, gradients[0] if isinstance(argnums, int) else gradients

    jitted = Jitted(both, debug)
    jitted._recipe = (value_and_grad, fn, argnums, debug)
    return jitted


def _own_node(leaf: Any) -> Expr:
    x = as_expr(leaf)
    node = copy(x)
    node.name, node.weak = x.name, x.weak
    return node
