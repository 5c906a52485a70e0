"""What stands for SciPy's functions in a jitted function, with SciPy's arguments and defaults."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from typing import Any

import symtensor as st
from symtensor.expr.origin import located

#: By module, the functions that mean the same here. Our arguments that are not among SciPy's
#: required ones have SciPy's names.
_NAMESAKES = {
    "special": ("logsumexp", "softmax", "log_softmax", "multigammaln", "polygamma"),
    "linalg": (
        *("cho_factor", "cho_solve", "cholesky", "companion", "det", "eigvalsh", "expm"),
        *("inv", "lu_factor", "lu_solve", "norm", "solve", "solve_banded", "solve_triangular"),
        *("solve_discrete_lyapunov", "svd", "svdvals", "toeplitz"),
    ),
}
#: These change how SciPy gets a result, and not the result.
_HINTS = ("overwrite_", "check_finite", "lapack_driver", "driver", "method")


def namesake_in_scipy(function: Any) -> Callable[..., Any] | None:
    """What stands for one of SciPy's functions or distributions, or None."""
    name = getattr(function, "__name__", "")
    for module, names in _NAMESAKES.items():
        if name in names and getattr(sys.modules.get(f"scipy.{module}"), name, None) is function:
            ours = _cholesky if name == "cholesky" else getattr(getattr(st, module), name)
            return lambda *args, **kwargs: _call(ours, function, args, kwargs)
    return _distribution(function)


def _cholesky(a: Any, lower: bool) -> Any:
    return st.linalg.cholesky(a, upper=not lower)


def _call(ours: Callable[..., Any], theirs: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    call, known = (
        inspect.signature(theirs).bind(*args, **kwargs),
        inspect.signature(ours).parameters,
    )
    call.apply_defaults()
    operands, options = [], {}
    for name, value in call.arguments.items():
        default = call.signature.parameters[name].default
        if default is inspect.Parameter.empty:
            operands.append(value)
        elif name.startswith(_HINTS):
            continue
        elif name in known:
            options[name] = value
        elif value is not default:
            message = f"SciPy's {theirs.__name__} cannot be compiled with {name}=; leave it out"
            raise located(TypeError, message)
    return ours(*operands, **options)


def _distribution(function: Any) -> Callable[..., Any] | None:
    """What stands for a family of `scipy.stats`, or for a method of one, frozen or not."""
    owner = getattr(function, "__self__", function)
    family = getattr(owner, "dist", owner)
    name = type(family).__name__.removesuffix("_gen")
    if type(getattr(sys.modules.get("scipy.stats"), name, None)) is not type(family):
        return None
    ours = getattr(st.stats, name, None)
    if ours is not None and family is not owner:
        ours = ours(*owner.args, **owner.kwds)
    return ours if owner is function else getattr(ours, function.__name__, None)
