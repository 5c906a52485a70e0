"""NumPy's dispatch protocols: `np.exp(x)` and `np.sum(x)` find symtensor's namesakes."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

import symtensor
from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr, is_weak
from symtensor.expr.origin import located
from symtensor.numpy.running import accumulate

#: The functions that NumPy spells as the `reduce` and `accumulate` of a ufunc.
_FOLDS = {
    ("add", "reduce"): "sum",
    ("multiply", "reduce"): "prod",
    ("maximum", "reduce"): "max",
    ("minimum", "reduce"): "min",
    ("logical_and", "reduce"): "all",
    ("logical_or", "reduce"): "any",
    ("logaddexp", "reduce"): "logsumexp",
    ("add", "accumulate"): "cumsum",
    ("multiply", "accumulate"): "cumprod",
}
_RENAMED: dict[Any, str] = {
    np.empty_like: "zeros_like",
    np.lib.stride_tricks.sliding_window_view: "sliding_window_view",
}
#: These look only at dtypes, so NumPy can answer.
_ABOUT_DTYPES = (np.result_type, np.iscomplexobj, np.isrealobj, np.can_cast, np.common_type)


def call_ufunc(ufunc: Any, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """What `ufunc.method(*args, **kwargs)` gives when an operand is an expression."""
    label = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
    if method == "at" or "out" in kwargs:
        raise _in_place(label)
    function = _namesake_of_ufunc(ufunc)
    if function is None:
        raise _missing(label)
    if method in ("reduce", "accumulate"):
        return _fold(ufunc, method, function, args[0], kwargs)
    if method == "outer":
        left, right = map(as_expr, args)
        args = left[(..., *[None] * right.ndim)], right
    elif method != "__call__":
        raise _missing(label)
    if ufunc.signature is not None:
        return function(*args, **kwargs)
    dtype = kwargs.pop("dtype", None)
    if kwargs:
        raise _missing(f"{label} with {', '.join(f'{name}=' for name in kwargs)}")
    return function(*(args if dtype is None else _operands_for(ufunc, args, dtype)))


def call_function(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """What one of NumPy's functions gives when an argument is an expression."""
    if function in _ABOUT_DTYPES:
        return function(*map(_stand_in, args), **kwargs)
    path = [*function.__module__.split("."), function.__name__]
    kwargs = dict(kwargs)
    if kwargs.pop("out", None) is not None:
        raise _in_place(".".join(path))
    found = symtensor if path[0] == "numpy" and function is not np.save else None
    for part in [_RENAMED[function]] if function in _RENAMED else path[1:]:
        found = getattr(found, part, None)
    if not callable(found):
        raise _missing(".".join(path))
    return found(*args, **kwargs)


def _namesake_of_ufunc(ufunc: Any) -> Callable[..., Any] | None:
    """Anybody can make a ufunc called `add`, so only those of NumPy and SciPy count."""
    name = ufunc.__name__
    if getattr(np, name, None) is ufunc:
        return getattr(symtensor, name, None)
    if getattr(sys.modules.get("scipy.special"), name, None) is ufunc:
        return getattr(symtensor.special, name, None)
    return None


def _fold(
    ufunc: Any, method: str, combine: Callable[..., Any], x: Expr, kwargs: dict[str, Any]
) -> Expr:
    label = f"{ufunc.__name__}.{method}"
    is_named = (ufunc.__name__, method) in _FOLDS
    if not is_named and (method == "reduce" or ufunc.nin != 2):
        raise _missing(label, "write it with st.scan")
    if kwargs.pop("where", True) is not True:
        raise _missing(f"{label} with where=", "select with st.where first")
    options = {"axis": 0, **kwargs}
    initial, dtype = options.pop("initial", None), options.pop("dtype", None)
    if dtype is not None and ufunc in (np.add, np.multiply):
        options["dtype"] = dtype
    elif dtype is not None:
        x = x.astype(dtype)
    if not is_named:
        return accumulate(combine, x, **options)
    result = getattr(symtensor, _FOLDS[ufunc.__name__, method])(x, **options)
    return result if initial is None else combine(as_expr(initial).astype(result.dtype), result)


def _operands_for(ufunc: Any, args: tuple[Any, ...], dtype: Any) -> list[Expr]:
    """The operands, cast as NumPy casts them to get a result of `dtype`."""
    operands = [as_expr(arg) for arg in args]
    kinds = [
        type(x.dtype.type().item()) if is_weak(arg) else x.dtype
        for arg, x in zip(args, operands, strict=True)
    ]
    signature = (*[None] * ufunc.nin, *[np.dtype(dtype)] * ufunc.nout)
    dtypes = ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout), signature=signature)
    return [x.astype(wanted) for x, wanted in zip(operands, dtypes, strict=False)]


def _stand_in(value: Any) -> Any:
    if not isinstance(value, Expr):
        return value
    zero = np.zeros((), value.dtype)
    return zero.item() if value.weak else zero


def _in_place(label: str) -> TypeError:
    return located(
        TypeError,
        f"{label} cannot work in place with an expression; write `a = a + x` for `a += x`, "
        "and use x.at[index].set(v) or .add(v) to change part of an array",
    )


def _missing(label: str, advice: str = "compose it from others, or use st.custom_op") -> TypeError:
    return located(TypeError, f"symtensor has no version of {label}; {advice}")
