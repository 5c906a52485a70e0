"""Calls. The user's functions are traced, NumPy's find their namesakes, and the rest just run."""

from __future__ import annotations

import copy
import dataclasses
import functools
import sysconfig
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from symtensor.expr import tree
from symtensor.expr.graph import toposort
from symtensor.expr.hooks import hooks
from symtensor.expr.leaves import Shared, as_expr
from symtensor.expr.node import Expr
from symtensor.expr.primitives.gathering import Gather
from symtensor.expr.primitives.markers import Label
from symtensor.expr.primitives.promotion import Cast, astype
from symtensor.expr.primitives.shapes import Concatenate, Reshape, Slice
from symtensor.loop.mapping import apply
from symtensor.script import foreign, functions, numba_functions, text
from symtensor.script.access import Attributes, touched
from symtensor.script.arrays import Array, is_symbolic, mapped, plain, wrapped
from symtensor.script.errors import refusal
from symtensor.script.folds import FOLDS, fold
from symtensor.script.isolation import isolated
from symtensor.script.methods import Method, apply_ufunc, call_numpy, is_direct, ufunc_of
from symtensor.script.numba_functions import dtype_of, is_numba
from symtensor.script.operators import CONTAINERS, fresh
from symtensor.script.sequences import Steps
from symtensor.script.state import is_tracing, made, tracer
from symtensor.script.users import (
    NOT_DEFINED,
    call_users,
    is_rewritten,
    is_users,
    is_users_class,
    member,
    special,
)

_INSTALLED = tuple({sysconfig.get_path(name) for name in ("purelib", "platlib")})
_DERIVATIVES = ("grad", "jacobian", "hessian", "vjp", "jvp")
#: These trace the functions that they are given in a way of their own, or never.
_TAKING_AS_IS = ("custom_op", "jit", "value_and_grad", *_DERIVATIVES)
_PICKING = (Slice, Reshape, Gather, Label, Cast, Concatenate)
_SPECIAL = {id(f): f.__name__ for f in (len, abs, float, int, bool)}


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`function(*args, **kwargs)`."""
    function = numba_functions.counterpart(function)
    if isinstance(function, Method):
        return function(*map(dtype_of, args), **kwargs)
    if parts := _unwrapped(function):
        return call(parts[0], *parts[1], *args, **parts[2] | kwargs)
    if is_numba(function):
        return _call_numba(function, args, kwargs)
    if isinstance(function, type) and is_users_class(function):
        return _instance(function, args, kwargs)
    if is_users(function):
        is_needed = tracer().traced_since or foreign.reaches_symbols((args, kwargs))
        if not _is_installed(function) or is_needed:
            return call_users(function, *args, **kwargs)
    if id(function) in _ALWAYS:
        return _ALWAYS[id(function)](*args, **kwargs)
    if id(function) in _SPECIAL and len(args) == 1:
        found = special(args[0], _SPECIAL[id(function)])
        if found is not NOT_DEFINED:
            return found
    return _call_library(function, tuple(map(dtype_of, args)), mapped(kwargs, dtype_of))


def _unwrapped(function: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]] | None:
    """The function inside a partial, a user's method or a callable object, and what it is given."""
    if type(function) is functools.partial:
        return function.func, function.args, function.keywords
    if isinstance(function, types.MethodType):
        inner = numba_functions.method_of(function) or function.__func__
        return (inner, (function.__self__,), {}) if is_users(inner) or is_numba(inner) else None
    method = member(type(function), "__call__") if is_users_class(type(function)) else None
    return (method, (function,), {}) if is_users(method) else None


def _is_installed(function: Any) -> bool:
    """Whether it is some other package's. Such code is traced only where it has to be."""
    return function.__code__.co_filename.startswith(_INSTALLED) and not is_rewritten(function)


def _instance(kind: type, args: Any, kwargs: Any) -> Any:
    if issubclass(kind, BaseException):
        return _exception(kind, args, kwargs)
    initialise, is_ordinary = member(kind, "__init__"), member(kind, "__new__") is object.__new__
    if not (is_ordinary and is_users(initialise)) or is_users(member(type(kind), "__call__")):
        return made(kind(*args, **kwargs))
    instance = made(object.__new__(kind))
    is_generated = initialise.__code__.co_filename == "<string>"
    if is_generated and dataclasses.is_dataclass(kind) and hasattr(instance, "__dict__"):
        # Its generated `__init__` would run these as they are.
        for field in dataclasses.fields(kind)[len(args) :]:
            if field.init and field.name not in kwargs and callable(field.default_factory):
                kwargs[field.name] = call(field.default_factory)
        vars(instance)["__post_init__"] = functools.partial(
            call, getattr(instance, "__post_init__", None)
        )
    call_users(initialise, instance, *args, **kwargs)
    getattr(instance, "__dict__", {}).pop("__post_init__", None)
    return instance


def _exception(kind: type, args: Any, kwargs: Any) -> Any:
    return kind(*(str(text.formatted(x)) if is_symbolic(x) else x for x in args), **kwargs)


def _call_numba(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    active = tracer()
    is_helper = active.calls and active.numba is None and not is_rewritten(function.py_func)
    if is_helper and not active.traced_since and foreign.can_run(args, kwargs):
        return fresh(function(*args, **kwargs), *args)
    numba_functions.require_unchanged(function)
    args, returned = numba_functions.as_declared(function, args)
    outer, active.numba = active.numba, function.targetoptions
    try:
        return numba_functions.converted(call_users(function.py_func, *args, **kwargs), returned)
    finally:
        active.numba = outer


def _call_library(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    module, ufunc = foreign.module_for(function), ufunc_of(function)
    if module.partition(".")[0] == "symtensor":
        return _call_symtensor(function, name, *plain((args, kwargs)))
    kwargs = {key: _as_callback(x) for key, x in kwargs.items()}
    if isinstance(owner, CONTAINERS):
        return foreign.call_method(owner, name, args, kwargs)
    is_known = not is_symbolic((args, kwargs)) and not any(isinstance(x, Steps) for x in args)
    if id(function) in FOLDS and not (is_known and args and isinstance(args[0], np.ndarray)):
        return fold(function, args, kwargs)
    if is_known and is_direct(function, args, kwargs):
        return foreign.call_known(function, tuple(map(_as_callback, args)), kwargs)
    if id(function) in functions.ON_SYMBOLS:
        return functions.ON_SYMBOLS[id(function)](*args, **kwargs)
    if ufunc is not None:
        return apply_ufunc(ufunc, name if owner is ufunc else "__call__", args, kwargs)
    if isinstance(function, type) and issubclass(function, np.generic):
        return (
            call_numpy(np.asarray, (*args, function), {})
            if isinstance(args[0], Array)
            else wrapped(astype(plain(args[0]), function))
        )
    if isinstance(function, type) and issubclass(function, BaseException):
        return _exception(function, args, kwargs)
    if isinstance(function, np.vectorize) or numba_functions.vectorized(function):
        return _vectorized(function, args, kwargs)
    if module.partition(".")[0] == "numpy" and not module.startswith("numpy.random"):
        return call_numpy(function, args, kwargs)
    if isinstance(owner, str) and name == "format":
        return text.with_fields(owner, *args, **kwargs)
    if module.startswith("scipy.") and (ours := hooks.namesake_in_scipy(function)):
        return _call_symtensor(ours, name, *plain((args, kwargs)))
    return foreign.call_unknown(function, tuple(map(_as_callback, args)), kwargs)


def _is_traceable(value: Any) -> bool:
    parts = _unwrapped(value)
    return _is_traceable(parts[0]) if parts else is_users(value) or is_numba(value)


def _as_callback(value: Any) -> Any:
    """A function that a library will call, such as a `key`."""
    if not is_users(value) or is_rewritten(value) or _is_installed(value):
        return value
    return functools.wraps(value)(lambda *args, **kwargs: call(value, *args, **kwargs))


def _as_body(value: Any) -> Any:
    """A function that symtensor will trace, such as the step of a scan."""
    if not _is_traceable(value):
        return mapped(value, _as_body)

    @functools.wraps(value, updated=())
    def body(*args: Any, **kwargs: Any) -> Any:
        if not is_tracing() and not is_symbolic((args, kwargs)):
            return plain(value(*args, **kwargs))
        return _as_body(isolated(functools.partial(call, value), args, kwargs, is_body=True))

    return body


def _call_symtensor(function: Any, name: str, args: Any, kwargs: Any) -> Any:
    tracer().needs_fixed_sizes |= name == "squeeze"
    if name in _DERIVATIVES and args and not callable(args[0]):
        _require_whole_paths([*args, *kwargs.values()][1:2])
    if name not in _TAKING_AS_IS:
        args, kwargs = _as_body((args, kwargs))
    return _as_expressions(function(*args, **kwargs))


def _require_whole_paths(wrt: Any) -> None:
    """What a loop gives out is a copy of a step's value. Later steps have not used that copy."""
    for x in tree.flatten(wrt)[0]:
        picked = toposort([as_expr(x)], lambda y: isinstance(getattr(y, "op", None), _PICKING))
        if not tracer().finals.isdisjoint(picked):
            raise refusal("a derivative cannot be taken for a value from inside a compiled loop")


def _as_expressions(value: Any) -> Any:
    if not isinstance(value, Expr) or isinstance(value, Shared):
        return mapped(fresh(value), _as_expressions)
    array = wrapped(value)
    if isinstance(array, Array):
        array.buffer.is_expression = True
    return array


def _vectorized(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A function of numbers under NumPy's or numba's `vectorize`."""
    if kwargs or getattr(function, "signature", None) or getattr(function, "excluded", None):
        raise refusal("only a function of single numbers can be vectorized in a compiled function")
    operands = [as_expr(x) for x in plain(args)]
    inputs, output = [x.dtype for x in operands], getattr(function, "otypes", None)
    for loop in function.types if getattr(function, "_frozen", False) else ():
        if all(map(np.can_cast, inputs, loop.partition("->")[0])):
            inputs, _, output = loop.partition("->")
            break
    inner = numba_functions.vectorized(function) or function.pyfunc
    result = apply(_as_body(inner), *map(astype, operands, inputs))
    return wrapped(astype(result, output[0]) if output else result, is_ordered=False)


def _getattr(owner: Any, name: str, *default: Any) -> Any:
    try:
        return Attributes(owner)[name]
    except AttributeError:
        if not default:
            raise
        return default[0]


def _set_field(owner: Any, name: str, value: Any) -> None:
    object.__setattr__(touched(owner, name), name, value)


def _refused(reason: str) -> Callable[..., Any]:
    def refuse(*_: Any, **__: Any) -> Any:
        raise refusal(reason)

    return refuse


#: By the id of a function, what stands for it whatever its arguments are.
_ALWAYS: dict[int, Callable[..., Any]] = {
    id(print): text.print_,
    id(getattr): _getattr,
    id(hasattr): lambda owner, name: hasattr(functions.stand_in(owner), name),
    id(setattr): lambda owner, name, value: Attributes(owner).__setitem__(name, value),
    id(object.__setattr__): _set_field,
    id(copy.copy): foreign.shallow_copy,
    id(copy.deepcopy): foreign.deep_copy,
    # Whatever happened to be in memory would be compiled in.
    id(np.empty): functools.partial(call, np.zeros),
    id(np.empty_like): functools.partial(call, np.zeros_like),
    **dict.fromkeys(
        map(id, (locals, eval, exec)),
        _refused("variables cannot be found by their names in a string; name them in the code"),
    ),
}
