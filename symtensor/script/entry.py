"""The way in: a plain function as a function of expressions."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

from symtensor import costs
from symtensor.expr.origin import Origin, located
from symtensor.script.errors import Aliased, Refused, Unbounded, warn_of_unrolling
from symtensor.script.hooks import call
from symtensor.script.isolation import isolated
from symtensor.script.state import is_tracing, tracer, tracing
from symtensor.script.users import is_rewritten


def traced(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """What `fn` returns, as expressions. It works on copies of the arguments."""
    try:
        result = _with_fallback(fn, args, kwargs)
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


def _with_fallback(fn: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Code after a loop may need numbers that the loop has hidden. Then short loops unroll."""
    owner = fn.__self__ if isinstance(fn, types.MethodType) else fn
    attempt = functools.partial(isolated, functools.partial(call, fn), args, kwargs, owner)
    is_outermost = not is_tracing() or not tracer().regions
    with tracing() as active:
        try:
            return attempt()
        except TypeError as error:
            is_short = active.steps is not None and active.steps <= costs.UNROLLED_AS_LAST_RESORT
            if not (is_outermost and is_short) or isinstance(error, Aliased | Unbounded):
                raise
            active.is_eager = True
            try:
                result = attempt()
            except Exception:
                raise error from None
            finally:
                active.is_eager = False
            warn_of_unrolling(active.steps or 0, f"loops are unrolled, as {error}", _origin(fn))
            return result


def is_inner(fn: Any) -> bool:
    """Whether a function was defined in the trace that is in progress, and so may hold symbols."""
    return is_rewritten(fn) and is_tracing()


def _origin(fn: Any) -> Origin | None:
    code = getattr(inspect.unwrap(getattr(fn, "py_func", fn)), "__code__", None)
    return code and Origin(code.co_filename, code.co_firstlineno)
