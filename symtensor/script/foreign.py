"""Calls of code that is not traced. It runs once, so it must need no values and hide no effects."""

from __future__ import annotations

import copy
import types
import warnings
from collections.abc import Iterator, MutableMapping, MutableSequence, MutableSet
from typing import Any

import numpy as np

from symtensor.expr.size import Size
from symtensor.script import functions
from symtensor.script.arrays import Array, current, held, is_symbolic
from symtensor.script.checks import is_programs_own, raised
from symtensor.script.errors import Refused, refusal
from symtensor.script.libraries import is_pure, module_of
from symtensor.script.lists import Growing, Rows, as_list
from symtensor.script.memory import root_of
from symtensor.script.merging import parts_of
from symtensor.script.methods import Method
from symtensor.script.operators import changing, fresh, reading_only
from symtensor.script.sequences import iterate, require_fresh
from symtensor.script.state import made, tracer

_ADVICE = "use NumPy's functions or those of st.special, st.stats and st.linalg, or st.custom_op"
_DRAWS = ("rvs", "sample", "shuffle")
#: Methods of containers that change nothing.
_READING = ("get", "keys", "values", "items", "index", "count", "copy", "most_common")
#: Methods that only keep their arguments, and those that look at the first of them alone.
_KEEPING = ("append", "appendleft", "extend", "extendleft", "update")
_KEYED = ("setdefault", "insert", "get", "pop")
#: Functions that tell symbols apart by their identity, and those that only keep them.
_HASHING, _COLLECTING = (set, frozenset, hash, id), (tuple, list, dict, slice)
_DEEPEST = 4


def module_for(function: Any) -> str:
    """The module of a function, or of the class of a method or of a callable object."""
    owner = getattr(function, "__self__", None)
    if owner is not None and not isinstance(owner, types.ModuleType):
        return (owner if isinstance(owner, type) else type(owner)).__module__
    is_named = isinstance(function, type | types.FunctionType | types.BuiltinFunctionType)
    if is_named or "cython" in type(function).__name__:
        return module_of(function)
    return type(function).__module__


def _inside(value: Any, depth: int = _DEEPEST) -> Iterator[Any]:
    """A value, and what its containers and objects hold."""
    yield value
    parts = parts_of(value) if depth else None
    for item in parts[1] if parts else ():
        if type(item) not in (int, float):
            yield from _inside(item, depth - 1)


def reaches_symbols(value: Any) -> bool:
    """Whether anything symbolic is in a value or among its attributes."""
    return any(parts_of(x) is None and is_symbolic(x) for x in _inside(value))


def can_run(args: Any, kwargs: Any) -> bool:
    """Whether code may have these arguments to itself, and write the arrays among them."""
    active, values = tracer(), list(_inside((args, kwargs)))
    roots = (id(root_of(x)) for x in values if isinstance(x, np.ndarray))
    return not reaches_symbols((args, kwargs)) and not any(
        x in active.places or x in active.given for x in roots
    )


def call_known(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A library's function on values that are known, or that it only passes on."""
    active, module = tracer(), module_for(function)
    operands = (getattr(function, "__self__", None), *args, *kwargs.values())
    if active.numba is not None and "random" in module:
        raise refusal("numba's random numbers cannot be reproduced; pass them in as an array")
    for x in operands:
        require_fresh(x)
    if active.traced_since:
        _require_no_effect(function, module, operands, kwargs)
    if module.lstrip("_") in ("heapq", "bisect", "operator") and args:
        changing(args[0])
    try:
        result = reading_only(function, args, kwargs)
    except (ValueError, OverflowError) as error:
        if module != "math":
            raise
        if active.numba is None or id(function) not in functions.ON_SYMBOLS:
            raise raised(error) from None
        return functions.ON_SYMBOLS[id(function)](*args)
    if function is next or hasattr(function, "cache_info"):
        return result
    makes_objects = isinstance(function, type) or function is iter or module == "dataclasses"
    is_value = isinstance(result, np.ndarray | int | float | str | tuple)
    if makes_objects and not is_value and not any(result is x for x in operands):
        made(result)
    return fresh(result, *operands)


def _require_no_effect(function: Any, module: str, operands: Any, kwargs: Any) -> None:
    """Inside a loop or a branch, a call that is made once stands for any number of them."""
    name, owner = getattr(function, "__name__", type(function).__name__), operands[0]
    modules = (module, *(type(x).__module__ for x in operands))
    if name in _DRAWS or any("random" in x for x in modules):
        raise refusal(
            f"`{name}` draws random numbers in a compiled loop or branch; draw them before it"
        )
    is_mutable = isinstance(owner, MutableSequence | MutableMapping | MutableSet)
    is_change = kwargs.get("inplace") or (is_mutable and name not in _READING)
    if is_change or function is warnings.warn or not is_pure(module, name):
        raise refusal(f"`{name}` may have an effect, which a compiled loop or branch cannot repeat")


def call_unknown(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A function that has no version here. It may still do without the values, as `list` does."""
    name = getattr(function, "__qualname__", type(function).__name__)
    if function in _HASHING or hasattr(function, "cache_info"):
        raise refusal(f"`{name}` needs a value that is not known yet; {_ADVICE}")
    if function not in _COLLECTING:
        tracer().needs_fixed_sizes |= any(isinstance(x, Size) for x in _inside((args, kwargs)))
    if function is list and isinstance(rows := current(args[0]), Rows):
        return rows.get(slice(None))
    try:
        return call_known(function, tuple(held(as_list(x)) for x in args), kwargs)
    except Exception as error:
        if isinstance(error, Refused) or is_programs_own(error):
            raise
        raise refusal(f"`{name}` cannot take a value that is not known yet; {_ADVICE}") from error


def call_method(owner: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A method of a list, a dict, a set or a deque."""
    present = current(owner)
    if name == "append" and isinstance(present, Growing):
        return present.append(*args)
    if name == "append" and isinstance(present, Rows):
        return tracer().contents(owner).set(present.followed_by(Rows.of(args)))
    if name == "copy" and isinstance(present, Rows):
        return present.get(slice(None))
    examined: Any = args[:1] if name in _KEYED else args
    if name in _KEEPING and not isinstance(owner, set):
        examined = ()
    elif name in ("index", "count", "remove", "sort"):
        examined = args, list(as_list(owner))
    if is_symbolic(examined):
        raise refusal(f"`.{name}` needs a value that is not known yet; use an array")
    if name in ("extend", "extendleft"):
        args = (list(iterate(*args)),)
    result = getattr(as_list(owner) if name in _READING else changing(owner), name)(*args, **kwargs)
    return made(result) if name == "copy" else result


def shallow_copy(value: Any) -> Any:
    """`copy.copy`."""
    value = held(as_list(value))
    if isinstance(value, Array):
        return Method(value, "copy")()
    return value if parts_of(value) is None and is_symbolic(value) else made(copy.copy(value))


def deep_copy(value: Any) -> Any:
    """`copy.deepcopy`."""
    symbols = [x for x in _inside(value, 16) if parts_of(as_list(x)) is None and is_symbolic(x)]
    new = copy.deepcopy(value, {id(x): shallow_copy(x) for x in symbols})
    for x in _inside(new):
        made(x) if parts_of(x) else fresh(x)
    return new
