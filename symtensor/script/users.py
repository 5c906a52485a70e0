"""Calling the user's own functions, whose syntax is rewritten first."""

from __future__ import annotations

import importlib
import types
import weakref
from typing import Any

from symtensor.expr.origin import located
from symtensor.script import sourceless
from symtensor.script.errors import Unbounded
from symtensor.script.expressions import HOOKS
from symtensor.script.libraries import is_library
from symtensor.script.source import class_of, compile_like, definition_of
from symtensor.script.state import tracer
from symtensor.script.statements import rewritten

NOT_DEFINED = object()
#: A function may call itself this deep inside branches and loops that depend on data.
_DEEPEST = 12
_WRITTEN_IN_PYTHON = 1 << 9
#: Code compares equal across files, so it goes by its id here.
_rewritten: dict[int, types.CodeType | None] = {}


def is_users(function: Any) -> bool:
    """Whether it is a Python function that no known library defines."""
    return isinstance(function, types.FunctionType) and not is_library(function)


def is_rewritten(function: Any) -> bool:
    """Whether it was defined by code that has been rewritten, and so has been too."""
    return HOOKS in getattr(getattr(function, "__code__", None), "co_freevars", ())


def traceable(function: types.FunctionType) -> types.FunctionType | None:
    """The same function with its syntax rewritten, or None if it has no source."""
    old = function.__code__
    if is_rewritten(function):
        return function
    if id(old) not in _rewritten:
        definition = definition_of(function)
        tree = None if definition is None else rewritten(definition, class_of(old))
        _rewritten[id(old)] = None if tree is None else compile_like(tree, old, [HOOKS])
        weakref.finalize(old, _rewritten.pop, id(old), None)
    code = _rewritten[id(old)]
    if code is None:
        return None
    cells = dict(zip(old.co_freevars, function.__closure__ or (), strict=True))
    # The hooks call back into this module, as the calls in a function are among its operations.
    cells[HOOKS] = types.CellType(importlib.import_module("symtensor.script.hooks"))
    closure = tuple(cells.get(name) or types.CellType() for name in code.co_freevars)
    new = types.FunctionType(code, function.__globals__, None, function.__defaults__, closure)
    new.__kwdefaults__ = function.__kwdefaults__
    return new


def call_users(function: types.FunctionType, /, *args: Any, **kwargs: Any) -> Any:
    """What one of the user's functions returns."""
    found, active = traceable(function), tracer()
    if found is None:
        return sourceless.call(function, args, kwargs)
    since = active.traced_since
    if len({start for code, start in active.calls if code is found.__code__}) > _DEEPEST:
        raise located(
            Unbounded,
            f"`{function.__name__}` calls itself for as long as a test on data holds; "
            "write the recursion as a `while` loop",
        )
    active.calls.append((found.__code__, since))
    try:
        return found(*args, **kwargs)
    finally:
        active.calls.pop()


def is_users_class(kind: type) -> bool:
    """Whether no known library defines a class."""
    return bool(kind.__flags__ & _WRITTEN_IN_PYTHON) and not is_library(kind)


def member(kind: type, name: str) -> Any:
    """What a class or one of its bases defines under a name, without running any code."""
    return next((vars(x)[name] for x in kind.__mro__ if name in vars(x)), None)


def special(owner: Any, name: str, *args: Any) -> Any:
    """The result of a special method that the user has written, or NOT_DEFINED."""
    method = member(type(owner), f"__{name}__") if is_users_class(type(owner)) else None
    result = call_users(method, owner, *args) if is_users(method) else NotImplemented  # type: ignore[arg-type]
    return NOT_DEFINED if result is NotImplemented else result
