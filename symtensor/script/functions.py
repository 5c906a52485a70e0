"""Python's built-in functions and those of `math`, on symbolic values."""

from __future__ import annotations

import builtins
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from symtensor.expr.dtypes import FLOAT64, INT64
from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.primitives import maths
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.promotion import astype
from symtensor.expr.size import Size
from symtensor.script import counting, tables, text
from symtensor.script.arrays import Array, current, held, plain
from symtensor.script.branches import truth
from symtensor.script.checks import require
from symtensor.script.errors import refusal
from symtensor.script.lists import Growing, Rows
from symtensor.script.operators import binary, unary
from symtensor.script.scalars import as_python, is_python, kind
from symtensor.script.selections import Selection
from symtensor.script.sequences import Steps, range_
from symtensor.script.state import tracer

_DOMAIN, _RANGE = "math domain error", "math range error"


def _number(value: Any) -> Expr:
    x = as_expr(plain(value))
    if x.shape:
        raise located(TypeError, f"a single number is needed, not {describe(x)}")
    return x


def _float(value: Any) -> Expr:
    x = _number(value)
    if x.dtype.kind == "c":
        raise located(TypeError, f"{describe(x)} is complex, so it is not a float")
    return as_python(astype(x, FLOAT64))


def _int(value: Any, rounding: Callable[[Expr], Expr] = lambda x: x) -> Any:
    x = _number(value)
    if isinstance(value, Size) or (x.weak and x.dtype == INT64):
        return value
    if x.dtype.kind == "f" and tracer().numba is None:
        require(~maths.isnan(x), ValueError, "cannot convert float NaN to integer")
        require(abs(x) < 2.0**63, OverflowError, "cannot convert so large a float to an integer")
    return as_python(astype(rounding(x) if x.dtype.kind == "f" else x, INT64))


def _round(value: Any, ndigits: Any = None) -> Any:
    if ndigits is None:
        return _int(value, maths.rint)
    if kind(value) == "f" and is_python(value) and tracer().numba is None:
        raise refusal("Python rounds a float by its exact decimal digits; use np.round")
    return _number(value).round(ndigits)


def _len(value: Any) -> Any:
    value = current(value)
    if isinstance(value, Rows | Growing | Steps):
        return counting.as_integer(value.length)  # type: ignore[arg-type]
    if isinstance(value, Selection):
        return value.size
    return (
        counting.as_integer(value.shape[0])
        if isinstance(value, Array | Expr) and value.shape
        else len(value)
    )


def stand_in(value: Any, is_exact: bool = False) -> Any:
    """An object of the class that a value would have in Python, exactly or nearly."""
    value = held(value)
    if isinstance(value, Array | Selection):
        zeros = np.zeros((1,) * value.ndim, value.dtype)
        return zeros if tables.table_of(value) is None else tables.in_pandas(zeros)
    if isinstance(value, Expr | Size):
        x = as_expr(value)
        if x in tracer().mixed and is_exact:
            raise refusal(
                "whether this is an integer or a float depends on data; convert it with float"
            )
        zero = np.zeros((1,) * x.ndim, x.dtype)[()]
        return zero.item() if is_python(value) else zero
    return "" if isinstance(value, text.Text) else range(0) if isinstance(value, Steps) else value


def _isinstance(value: Any, kinds: Any) -> bool:
    return isinstance(
        stand_in(value, isinstance(0, kinds) != isinstance(0.0, kinds)), kinds
    ) or isinstance(plain(value) if isinstance(value, Array) else value, kinds)


def _math(
    function: Callable[..., Expr],
    invalid: Callable[..., Expr] | None = None,
    overflows: bool = False,
) -> Callable[..., Any]:
    """A function of `math`. Python raises where it is `invalid`, and numba does not."""

    def apply(*args: Any) -> Expr:
        is_numba = tracer().numba is not None
        is_single = is_numba and all(_number(x).dtype == np.float32 for x in args)
        operands = [_number(x) if is_single else astype(_float(x), FLOAT64) for x in args]
        result = function(*operands)
        if invalid is not None and not is_numba:
            require(~invalid(*operands), ValueError, _DOMAIN)
        if overflows and not is_numba:
            is_finite = functools.reduce(operator.and_, map(maths.isfinite, operands))
            require(~(maths.isinf(result) & is_finite), OverflowError, _RANGE)
        return result if is_single else as_python(result)

    return apply


def _is_pole(x: Expr) -> Expr:
    return (x <= 0) & (x == maths.floor(x)) & maths.isfinite(x)


def _gamma(x: Expr) -> Expr:
    size = maths.exp(maths.scipy_special("gammaln")(x))
    return where((x < 0) & (maths.floor(x) % 2 == 1), -size, size)


def _log(x: Any, base: Any = None) -> Any:
    log = _math(maths.log, lambda x: x <= 0)
    return log(x) if base is None else binary("truediv", log(x), log(base))


def _isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Expr:
    x, y = _float(a), _float(b)
    room = maths.maximum(rel_tol * maths.maximum(abs(x), abs(y)), abs_tol)
    return as_python((x == y) | (maths.isfinite(x) & maths.isfinite(y) & (abs(x - y) <= room)))


_MATH: dict[str, Callable[..., Any]] = {
    **{name: _math(getattr(maths, name)) for name in ("tanh", "erf", "erfc", "cbrt", "copysign")},
    **{name: _math(getattr(maths, name)) for name in ("isnan", "isinf", "isfinite")},
    **{name: _math(getattr(maths, name), maths.isinf) for name in ("sin", "cos", "tan")},
    **{
        name: _math(getattr(maths, name), None, True)
        for name in ("exp", "exp2", "expm1", "sinh", "cosh")
    },
    **{name: _math(getattr(maths, name), lambda x: x <= 0) for name in ("log2", "log10")},
    **{
        name: functools.partial(_int, rounding=getattr(maths, name))
        for name in ("floor", "ceil", "trunc")
    },
    **{"atan": _math(maths.arctan), "atan2": _math(maths.arctan2), "asinh": _math(maths.arcsinh)},
    **{"fabs": _math(maths.absolute), "log": _log, "isclose": _isclose},
    "asin": _math(maths.arcsin, lambda x: abs(x) > 1),
    "acos": _math(maths.arccos, lambda x: abs(x) > 1),
    "acosh": _math(maths.arccosh, lambda x: x < 1),
    "atanh": _math(maths.arctanh, lambda x: abs(x) >= 1),
    "sqrt": _math(maths.sqrt, lambda x: x < 0),
    "log1p": _math(maths.log1p, lambda x: x <= -1),
    "fmod": _math(maths.fmod, lambda x, y: maths.isinf(x) | (y == 0)),
    "pow": _math(
        maths.power,
        lambda x, y: ((x < 0) & maths.isfinite(x) & (y % 1 > 0)) | ((x == 0) & (y < 0)),
        True,
    ),
    "hypot": _math(lambda *xs: functools.reduce(maths.hypot, xs[1:], abs(xs[0]))),
    "degrees": _math(lambda x: x * (180 / math.pi)),
    "radians": _math(lambda x: x * (math.pi / 180)),
    "lgamma": _math(maths.scipy_special("gammaln"), _is_pole),
    "gamma": _math(_gamma, _is_pole, True),
}
_BUILTINS: dict[str, Callable[..., Any]] = {
    **{"int": _int, "float": _float, "bool": truth, "round": _round, "len": _len, "range": range_},
    **{"isinstance": _isinstance, "type": lambda x: type(stand_in(x, True))},
    **{"str": text.formatted, "repr": text.formatted, "abs": functools.partial(unary, "abs")},
    "format": lambda value, spec="": text.formatted(value, -1, spec),
    "pow": functools.partial(binary, "pow"),
    "divmod": lambda a, b: (binary("floordiv", a, b), binary("mod", a, b)),
    "complex": lambda real, imag=0.0: as_python(_number(real) + 1j * _number(imag)),
}
_OPERATORS = (
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "matmul",
    "eq",
    "ne",
    "lt",
    "le",
    "gt",
    "ge",
)

#: By the id of a function, what stands for it when an argument is symbolic.
ON_SYMBOLS: dict[int, Callable[..., Any]] = {
    **{id(getattr(math, name)): function for name, function in _MATH.items()},
    **{id(getattr(builtins, name)): function for name, function in _BUILTINS.items()},
    **{id(getattr(operator, name)): functools.partial(binary, name) for name in _OPERATORS},
    **{
        id(f): (lambda x, f=f: f(stand_in(x))) for f in (np.isscalar, np.iscomplexobj, np.isrealobj)
    },  # type: ignore[misc]
}
