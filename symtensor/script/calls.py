"""Calls. The user's functions are traced, NumPy's find their namesakes, and the rest just run."""

from __future__ import annotations

import contextlib
import copy
import functools
import sysconfig
import types
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr
from symtensor.expr.primitives.promotion import astype
from symtensor.expr.size import Size
from symtensor.loop.mapping import apply
from symtensor.script import functions, numba_functions, text
from symtensor.script.access import Attributes, touched
from symtensor.script.arrays import Array, current, held, is_symbolic, mapped, plain, wrapped
from symtensor.script.checks import is_programs_own
from symtensor.script.errors import Refused, refusal
from symtensor.script.folds import FOLDS, fold
from symtensor.script.isolation import isolated
from symtensor.script.libraries import is_pure, module_of
from symtensor.script.lists import Growing, Rows, as_list
from symtensor.script.merging import parts_of
from symtensor.script.methods import WRITERS, Method, apply_ufunc, call_numpy
from symtensor.script.numba_functions import is_numba
from symtensor.script.operators import CONTAINERS, changing, fresh, target_of
from symtensor.script.sequences import Steps, iterate, require_fresh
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
_READING = {"get", "keys", "values", "items", "index", "count", "copy"}
#: These keep their arguments, or pass them on, without looking at their values.
_KEEPING = {
    "append",
    "appendleft",
    "extend",
    "extendleft",
    "update",
    "setdefault",
    "insert",
    "get",
    "pop",
}
_HASHING = (set, frozenset, hash, id)
#: These trace the functions that they are given in a way of their own, or never.
_TAKING_AS_IS = ("custom_op", "jit", "value_and_grad", "grad", "jacobian", "hessian")
_DRAWS = {"rvs", "sample", "shuffle"}
#: NumPy's other functions that write their first argument.
_WRITING = {*WRITERS, "put", "putmask", "place", "put_along_axis"}


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`function(*args, **kwargs)`."""
    if isinstance(function, Method):
        return function(*map(numba_functions.dtype_of, args), **kwargs)
    if type(function) is functools.partial:
        return call(function.func, *function.args, *args, **function.keywords | kwargs)
    if isinstance(function, types.MethodType) and (
        is_users(function.__func__) or is_numba(function.__func__)
    ):
        return call(function.__func__, function.__self__, *args, **kwargs)
    if is_users(function):
        is_installed = function.__code__.co_filename.startswith(_INSTALLED) and not is_rewritten(
            function
        )
        if not is_installed or tracer().traced_since or _reaches_symbols((args, kwargs)):
            return call_users(function, *args, **kwargs)
    elif is_numba(function):
        return _call_numba(function, args, kwargs)
    elif (
        isinstance(function, type)
        and is_users_class(function)
        and not issubclass(function, BaseException)
    ):
        return _instance(function, args, kwargs)
    elif is_users_class(type(function)) and is_users(method := member(type(function), "__call__")):
        return call(method, function, *args, **kwargs)
    elif id(function) in _ALWAYS:
        return _ALWAYS[id(function)](*args, **kwargs)
    return _call_library(function, args, kwargs)


def _reaches_symbols(value: Any, depth: int = 4) -> bool:
    parts = parts_of(value) if depth else None
    return is_symbolic(value) or any(
        _reaches_symbols(x, depth - 1) for x in (parts[1] if parts else ())
    )


def _instance(kind: type, args: Any, kwargs: Any) -> Any:
    initialise = member(kind, "__init__")
    if (
        member(kind, "__new__") is not object.__new__
        or not is_users(initialise)
        or is_users(member(type(kind), "__call__"))
    ):
        return made(kind(*args, **kwargs))
    instance = made(object.__new__(kind))
    call_users(initialise, instance, *args, **kwargs)
    return instance


def _call_numba(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    active = tracer()
    is_plain = all(isinstance(x, int | float | np.generic) for x in (*args, *kwargs.values()))
    if (
        is_plain
        and active.calls
        and not active.traced_since
        and active.numba is None
        and not is_rewritten(function.py_func)
    ):
        return fresh(function(*args, **kwargs))
    numba_functions.require_unchanged(function)
    args, returned = numba_functions.as_declared(function, args)
    outer, active.numba = active.numba, function.targetoptions
    try:
        return numba_functions.converted(call_users(function.py_func, *args, **kwargs), returned)
    finally:
        active.numba = outer


def _call_library(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if tracer().numba is not None or type(function).__module__.startswith("numba"):
        function, *items = map(numba_functions.dtype_of, (function, *args))
        args, kwargs = tuple(items), {k: numba_functions.dtype_of(x) for k, x in kwargs.items()}
    function = range if numba_functions.is_prange(function) else function
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    module = _module(function)
    if isinstance(owner, CONTAINERS) and not isinstance(function, types.MethodType):
        return _container_method(owner, name, args, kwargs)
    if module.partition(".")[0] == "symtensor":
        return _call_symtensor(function, args, kwargs)
    if id(function) in FOLDS and not (
        args and isinstance(args[0], np.ndarray) and not is_symbolic((args, kwargs))
    ):
        return fold(function, args, {k: _as_callback(x) for k, x in kwargs.items()})
    if (
        args
        and name in ("len", "abs", "float", "int", "bool")
        and (found := special(args[0], name)) is not NOT_DEFINED
    ):
        return found
    ufunc = (
        function
        if isinstance(function, np.ufunc)
        else owner
        if isinstance(owner, np.ufunc)
        else None
    )
    is_known = not is_symbolic((args, kwargs)) and not any(isinstance(x, Steps) for x in args)
    if is_known and all(target_of(x) is x for x in _written_by(function, ufunc, args, kwargs)):
        return _call_known(function, args, kwargs)
    if id(function) in functions.ON_SYMBOLS:
        return functions.ON_SYMBOLS[id(function)](*args, **kwargs)
    if ufunc is not None:
        return apply_ufunc(ufunc, name if owner is ufunc else "__call__", args, kwargs)
    if isinstance(function, type) and issubclass(function, np.generic):
        return wrapped(astype(plain(args[0]), function))
    if isinstance(function, type) and issubclass(function, BaseException):
        return function(*(str(text.formatted(x)) if is_symbolic(x) else x for x in args))
    if inner := numba_functions.vectorized(function) or (
        isinstance(function, np.vectorize) and function.pyfunc
    ):
        return _elementwise(function, inner, args, kwargs)
    if module.partition(".")[0] == "numpy" and not module.startswith("numpy.random"):
        return call_numpy(function, args, kwargs)
    if isinstance(owner, str) and name == "format":
        return text.with_fields(owner, *args, **kwargs)
    return _call_unknown(function, args, kwargs)


def _module(function: Any) -> str:
    """The module of a function, or of the class of a method or of a callable object."""
    owner = getattr(function, "__self__", None)
    if owner is not None and not isinstance(owner, types.ModuleType):
        return (owner if isinstance(owner, type) else type(owner)).__module__
    is_named = isinstance(function, type | types.FunctionType | types.BuiltinFunctionType)
    if is_named or type(function).__name__ == "_ArrayFunctionDispatcher":
        return module_of(function)
    return (
        type(function).__module__
        if type(function).__module__ != "builtins" and "cython" not in type(function).__name__
        else str(getattr(function, "__module__", "builtins"))
    )


def _written_by(
    function: Any, ufunc: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> list[np.ndarray]:
    """The arrays that one of NumPy's functions would write."""
    name, out = getattr(function, "__name__", ""), kwargs.get("out")
    found = list(out) if isinstance(out, tuple) else [out]
    if name in _WRITING or (ufunc is not None and name == "at"):
        found += args[:1]
    elif function is ufunc or function is np.dot:
        found += args[getattr(ufunc, "nin", 2) :]
    return [x for x in found if isinstance(x, np.ndarray)]


def _call_known(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A library's function on values that are known, or that it only passes on."""
    active, owner = tracer(), getattr(function, "__self__", None)
    module, operands = _module(function), (owner, *args, *kwargs.values())
    if active.numba is not None and "random" in module:
        raise refusal(
            "numba's random numbers cannot be reproduced; draw them outside, and pass them in"
        )
    if active.numba is not None and module == "math" and id(function) in functions.ON_SYMBOLS:
        return functions.known_as_in_numba(function, args)
    if active.traced_since:
        _require_no_effect(function, module, operands)
    if module in ("_heapq", "heapq", "_bisect", "_operator") and args:
        changing(args[0])
    result = function(*map(_as_callback, args), **{k: _as_callback(x) for k, x in kwargs.items()})
    if isinstance(function, type) or function is iter or module in ("copy", "dataclasses"):
        if not isinstance(result, np.ndarray | int | float | str | tuple) and not any(
            result is x for x in operands
        ):
            made(result)
    is_kept = function is next or hasattr(function, "cache_info")
    return result if is_kept else fresh(result, *operands)


def _require_no_effect(function: Any, module: str, operands: tuple[Any, ...]) -> None:
    """Inside a loop or a branch, a call that is made once stands for any number of them."""
    name = getattr(function, "__name__", type(function).__name__)
    for x in operands:
        require_fresh(x)
    if name in _DRAWS or any(
        "random" in x for x in (module, *(type(x).__module__ for x in operands))
    ):
        raise refusal(
            f"`{name}` draws random numbers inside a compiled loop or branch; draw them all before it"
        )
    if function is warnings.warn or not is_pure(module, name):
        raise refusal(f"`{name}` may have an effect, which a compiled loop or branch cannot repeat")


def _call_unknown(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A function that has no version here. It may still do without the values, as `list` does."""
    name = getattr(function, "__qualname__", type(function).__name__)
    advice = "write it with NumPy's functions, or wrap it in st.custom_op"
    if function in _HASHING or hasattr(function, "cache_info"):
        raise refusal(f"`{name}` needs a value that is not known yet; {advice}")
    tracer().needs_fixed_sizes |= _has_sizes((args, kwargs)) and function not in (
        tuple,
        list,
        dict,
        slice,
    )
    items = tuple(
        iterate(x) if isinstance(x, np.ndarray) and function in (list, tuple) else held(as_list(x))
        for x in args
    )
    try:
        return _call_known(function, items, kwargs)
    except Refused:
        raise
    except Exception as error:
        if is_programs_own(error):
            raise
        raise refusal(f"`{name}` cannot take a value that is not known yet; {advice}") from error


def _has_sizes(value: Any) -> bool:
    parts = parts_of(value)
    return isinstance(value, Size) or any(map(_has_sizes, parts[1] if parts else ()))


def _container_method(owner: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    present = current(owner)
    if name == "append" and isinstance(present, Growing):
        return present.append(*args)
    if name == "append" and isinstance(present, Rows):
        return tracer().contents(owner).set(present.followed_by(Rows.of(args)))
    if name == "copy" and isinstance(present, Rows):
        return present.get(slice(None))
    is_keyed = name in ("setdefault", "insert", "get", "pop")
    compares = name in ("index", "count", "remove", "sort") and is_symbolic(list(as_list(owner)))
    if compares or is_symbolic(
        args[:1] if is_keyed else () if name in _KEEPING and not isinstance(owner, set) else args
    ):
        raise refusal(
            f"`.{name}` of a {type(owner).__name__} needs a value that is not known yet; use an array"
        )
    if name in ("extend", "extendleft"):
        args = (list(iterate(*args)),)
    method = getattr(as_list(owner) if name in _READING else changing(owner), name)
    result = method(*args, **{k: _as_callback(x) for k, x in kwargs.items()})
    return made(result) if name == "copy" else result


def _is_users_callable(value: Any) -> bool:
    if type(value) is functools.partial or isinstance(value, types.MethodType):
        return _is_users_callable(getattr(value, "func", None) or value.__func__)
    return (
        is_users(value)
        or is_numba(value)
        or (is_users_class(type(value)) and is_users(member(type(value), "__call__")))
    )


def _as_callback(value: Any) -> Any:
    """A function that a library will call, such as a `key`. Nested ones are rewritten already."""
    if (
        is_users(value)
        and not is_rewritten(value)
        and not value.__code__.co_filename.startswith(_INSTALLED)
    ):
        return functools.wraps(value)(lambda *args, **kwargs: call(value, *args, **kwargs))
    return value


def _as_body(value: Any) -> Any:
    """A function that symtensor will trace, such as the step of a scan."""
    if not _is_users_callable(value):
        return mapped(value, _as_body)

    @functools.wraps(value, updated=())
    def body(*args: Any, **kwargs: Any) -> Any:
        if not is_tracing() and not is_symbolic((args, kwargs)):
            return plain(value(*args, **kwargs))
        return _as_body(isolated(functools.partial(call, value), args, kwargs, is_body=True))

    return body


def _call_symtensor(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    args, kwargs = plain((args, kwargs))
    name = getattr(function, "__name__", "")
    tracer().needs_fixed_sizes |= name == "squeeze"
    if name not in _TAKING_AS_IS:
        args, kwargs = _as_body((args, kwargs))
    return _as_expressions(function(*args, **kwargs))


def _as_expressions(value: Any) -> Any:
    if not isinstance(value, Expr) or type(value).__name__.startswith("Shared"):
        return mapped(fresh(value), _as_expressions)
    array = wrapped(value)
    if isinstance(array, Array):
        array.buffer.is_expression = True
    return array


def _elementwise(function: Any, inner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if kwargs or getattr(function, "signature", None) or getattr(function, "excluded", None):
        raise refusal("only a function of single numbers can be vectorized in a compiled function")
    operands = [as_expr(x) for x in plain(args)]
    loops = [x.split("->") for x in function.types] if getattr(function, "_frozen", False) else []
    fitting = (
        x
        for x in loops
        if all(np.can_cast(y.dtype, c) for y, c in zip(operands, x[0], strict=True))
    )
    inputs, output = next(fitting, ([x.dtype for x in operands], None))
    result = apply(_as_body(inner), *map(astype, operands, inputs))
    output = output or (getattr(function, "otypes", None) or [None])[0]
    return wrapped(astype(result, output) if output else result, False)


def _copied(value: Any, is_deep: bool) -> Any:
    value = held(as_list(value))
    if isinstance(value, Array):
        return Method(value, "copy")()
    if not is_deep or not _reaches_symbols(value):
        return _all_made(copy.deepcopy(value)) if is_deep else fresh(made(copy.copy(value)))
    return _all_made(copy.deepcopy(value, {id(x): _copied(x, False) for x in _symbols_in(value)}))


def _symbols_in(value: Any) -> Iterator[Any]:
    parts = parts_of(as_list(value))
    if parts is None and is_symbolic(value):
        yield value
    for item in parts[1] if parts else ():
        yield from _symbols_in(item)


def _all_made(value: Any, depth: int = 4) -> Any:
    parts = parts_of(value) if depth else None
    for item in parts[1] if parts else ():
        _all_made(item, depth - 1)
    return made(value) if parts else fresh(value)


def _getattr(owner: Any, name: str, *default: Any) -> Any:
    try:
        return Attributes(owner)[name]
    except AttributeError:
        if not default:
            raise
        return default[0]


def _refused(reason: str) -> Callable[..., Any]:
    def refuse(*_: Any, **__: Any) -> Any:
        raise refusal(reason)

    return refuse


_ALWAYS: dict[int, Callable[..., Any]] = {
    id(print): text.print_,
    id(getattr): _getattr,
    id(hasattr): lambda owner, name: hasattr(functions.stand_in(owner), name),
    id(setattr): lambda owner, name, value: Attributes(owner).__setitem__(name, value),
    id(object.__setattr__): lambda owner, name, x: object.__setattr__(
        touched(owner, name), name, x
    ),
    id(copy.copy): lambda value: value if isinstance(value, Expr) else _copied(value, False),
    id(copy.deepcopy): lambda value: _copied(value, True),
    id(contextlib.suppress): _refused(
        "errors cannot be suppressed in a compiled function; test for their cause"
    ),
    **{
        id(f): _refused(f"`{f.__name__}` cannot be compiled; name the variables in the code")
        for f in (locals, eval, exec)
    },
}
