"""The table of elementwise functions. In each derivative, `y` is the function's own result."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from symtensor.expr.elementwise import SLOW, TRANSCENDENTAL, define, where
from symtensor.expr.node import Expr
from symtensor.expr.promotion import cast, uniform_value
from symtensor.expr.threefry import encrypt

LOG_2, LOG_10 = math.log(2), math.log(10)


def _special(name: str) -> Callable[..., Any]:
    return lambda *values: getattr(importlib.import_module("scipy.special"), name)(*values)


def _absorbing_product(a: Any, b: Any) -> Any:
    product = np.multiply(a, b)
    return np.where((a == 0) | (b == 0), product.dtype.type(0), product)


def _share_of_larger(a: Expr, b: Expr) -> Expr:
    return where(a == b, 0.5, cast(a > b, a.dtype))


def _power_by_base(y: Expr, x: Expr, p: Expr) -> Expr:
    may_be_zero = not uniform_value(p)
    return (absorbing_multiply if may_be_zero else multiply)(p, power(x, p - 1))


def _power_by_exponent(y: Expr, x: Expr, p: Expr) -> Expr:
    return y * log(where(x == 0, 1, x))


def _gaussian(x: Expr) -> Expr:
    return 2 / math.sqrt(math.pi) * exp(-(x * x))


def _over_radius(a: Expr, radius: Expr) -> Expr:
    return a / where(radius == 0, math.inf, radius)


# These appear in derivatives above their own rows.
rint: Callable[..., Expr]
sign: Callable[..., Expr]
copysign: Callable[..., Expr]
cos: Callable[..., Expr]
cosh: Callable[..., Expr]

add = define("add", lambda *_: 1, lambda *_: 1, symbol="+")
subtract = define("subtract", lambda *_: 1, lambda *_: -1, symbol="-")
multiply = define("multiply", lambda y, a, b: b, lambda y, a, b: a, symbol="*")
divide = define(
    "divide", lambda y, a, b: 1 / b, lambda y, a, b: -(y * (1 / b)), symbol="/", cost=SLOW
)
negative = define("negative", lambda *_: -1, symbol="-")
absorbing_multiply = define(
    "absorbing_multiply",
    lambda y, a, b: b,
    lambda y, a, b: a,
    reference=_absorbing_product,
    like=np.multiply,
    doc="The product, but 0 where either factor is 0, even beside NaN or infinity.",
)
power = define("power", _power_by_base, _power_by_exponent, cost=TRANSCENDENTAL)
floor_divide = define("floor_divide", cost=SLOW)
remainder = define("remainder", lambda *_: 1, lambda y, a, b: -floor_divide(a, b), cost=SLOW)
fmod = define("fmod", lambda *_: 1, lambda y, a, b: -rint((a - y) / b), cost=SLOW)
maximum = define(
    "maximum", lambda y, a, b: _share_of_larger(a, b), lambda y, a, b: _share_of_larger(b, a)
)
minimum = define(
    "minimum", lambda y, a, b: _share_of_larger(b, a), lambda y, a, b: _share_of_larger(a, b)
)
absolute = define("absolute", lambda y, x: sign(x))
sign = define("sign")
copysign = define("copysign", lambda y, a, b: sign(a) * copysign(1, b))
floor, ceil, trunc, rint = define("floor"), define("ceil"), define("trunc"), define("rint")
nextafter = define("nextafter", lambda *_: 1, libm="nextafter")

sqrt = define("sqrt", lambda y, x: 0.5 / y, cost=SLOW)
cbrt = define("cbrt", lambda y, x: 1 / (3 * y * y), libm="cbrt")
hypot = define(
    "hypot", lambda y, a, b: _over_radius(a, y), lambda y, a, b: _over_radius(b, y), libm="hypot"
)
exp = define("exp", lambda y, x: y, cost=TRANSCENDENTAL)
exp2 = define("exp2", lambda y, x: y * LOG_2, libm="exp2")
expm1 = define("expm1", lambda y, x: exp(x), cost=TRANSCENDENTAL)
log = define("log", lambda y, x: 1 / x, cost=TRANSCENDENTAL)
log2 = define("log2", lambda y, x: 1 / (x * LOG_2), libm="log2")
log10 = define("log10", lambda y, x: 1 / (x * LOG_10), libm="log10")
log1p = define("log1p", lambda y, x: 1 / (1 + x), cost=TRANSCENDENTAL)
sigmoid = define(
    "sigmoid",
    lambda y, x: y * (1 - y),
    reference=_special("expit"),
    like=np.fabs,
    cost=TRANSCENDENTAL,
    doc="1 / (1 + exp(-x)), without overflow.",
)

sin = define("sin", lambda y, x: cos(x), cost=TRANSCENDENTAL)
cos = define("cos", lambda y, x: -sin(x), cost=TRANSCENDENTAL)
tan = define("tan", lambda y, x: 1 + y * y, libm="tan")
arcsin = define("arcsin", lambda y, x: 1 / sqrt((1 - x) * (1 + x)), libm="asin")
arccos = define("arccos", lambda y, x: -1 / sqrt((1 - x) * (1 + x)), libm="acos")
arctan = define("arctan", lambda y, x: 1 / (1 + x * x), libm="atan")
arctan2 = define(
    "arctan2",
    lambda y, a, b: b / (a * a + b * b),
    lambda y, a, b: -a / (a * a + b * b),
    libm="atan2",
)
sinh = define("sinh", lambda y, x: cosh(x), libm="sinh")
cosh = define("cosh", lambda y, x: sinh(x), libm="cosh")
tanh = define("tanh", lambda y, x: 1 - y * y, cost=TRANSCENDENTAL)
arcsinh = define("arcsinh", lambda y, x: 1 / cosh(y), libm="asinh")
arccosh = define("arccosh", lambda y, x: 1 / (sqrt(x - 1) * sqrt(x + 1)), libm="acosh")
arctanh = define("arctanh", lambda y, x: 1 / ((1 - x) * (1 + x)), libm="atanh")
erf = define(
    "erf",
    lambda y, x: _gaussian(x),
    reference=_special("erf"),
    like=np.fabs,
    cost=TRANSCENDENTAL,
    doc="The error function.",
)
erfc = define(
    "erfc",
    lambda y, x: -_gaussian(x),
    reference=_special("erfc"),
    like=np.fabs,
    libm="erfc",
    doc="1 - erf(x), accurate for large x.",
)

equal = define("equal", symbol="==", is_predicate=True)
not_equal = define("not_equal", symbol="!=", is_predicate=True)
less = define("less", symbol="<", is_predicate=True)
less_equal = define("less_equal", symbol="<=", is_predicate=True)
greater = define("greater", symbol=">", is_predicate=True)
greater_equal = define("greater_equal", symbol=">=", is_predicate=True)
isnan = define("isnan", is_predicate=True)
isinf = define("isinf", is_predicate=True)
isfinite = define("isfinite", is_predicate=True)
signbit = define("signbit", is_predicate=True)

bitwise_and = define("bitwise_and", symbol="&")
bitwise_or = define("bitwise_or", symbol="|")
bitwise_xor = define("bitwise_xor", symbol="^")
invert = define("invert")
left_shift, right_shift = define("left_shift"), define("right_shift")
threefry = define(
    "threefry",
    reference=encrypt,
    like=np.left_shift,
    cost=TRANSCENDENTAL,
    doc="64 random bits from a key and a counter, all uint64.",
)
