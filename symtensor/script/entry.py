"""The way in: a plain function as a function of expressions."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import Any

from symtensor.expr.origin import Origin, located
from symtensor.script.errors import Refused, Unbounded
from symtensor.script.hooks import call
from symtensor.script.isolation import isolated
from symtensor.script.state import is_tracing
from symtensor.script.users import is_rewritten


def traced(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """What `fn` returns, as expressions. It works on copies of the arguments."""
    owner = fn.__self__ if isinstance(fn, types.MethodType) else fn
    try:
        result = isolated(functools.partial(call, fn), args, kwargs, owner)
    except RecursionError as error:
        reason = "this function calls itself too deeply; write the recursion as a loop"
        raise located(Unbounded, reason, _origin(fn)) from error
    if result is None:
        raise located(
            Refused,
            "this function returns nothing, and a compiled function works on copies of its "
            "arguments; return the arrays that it writes",
            _origin(fn),
        )
    return result


def is_inner(fn: Any) -> bool:
    """Whether a function was defined in the trace that is in progress, and so may hold symbols."""
    return is_rewritten(fn) and is_tracing()


def _origin(fn: Any) -> Origin | None:
    code = getattr(getattr(fn, "py_func", fn), "__code__", None)
    return code and Origin(code.co_filename, code.co_firstlineno)
