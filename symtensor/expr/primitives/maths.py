"""The table of elementwise functions. In each derivative, `y` is the function's own result."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from symtensor.expr.node import Expr
from symtensor.expr.primitives.elementwise import SLOW, TRANSCENDENTAL, define, where
from symtensor.expr.primitives.markers import Pin
from symtensor.expr.primitives.promotion import Cast, cast, uniform_value
from symtensor.expr.primitives.shapes import Broadcast, Reshape
from symtensor.expr.primitives.slopes import slope
from symtensor.expr.primitives.threefry import encrypt

LOG_2, LOG_10 = math.log(2), math.log(10)


def scipy_special(name: str) -> Callable[..., Any]:
    """A function of `scipy.special`, which is slow to import and so loads on first use."""
    return lambda *values: getattr(importlib.import_module("scipy.special"), name)(*values)


def _power(x: Any, p: Any) -> Any:
    # NumPy squares exactly for a scalar exponent, but not for a 1 by 1 array.
    return np.power(x, np.reshape(p, ()) if np.size(p) == 1 else p)


def _share_of_larger(a: Expr, b: Expr) -> Expr:
    return where(a == b, 0.5, cast(a > b, a.dtype))


def _unless_infinite(y: Expr, x: Expr) -> Expr:
    return ~isinf(x) if x.dtype.kind == "f" else ~(isinf(x) & isfinite(y))


def _unless_minus_infinity(y: Expr, x: Expr) -> Expr:
    return x.real != -math.inf


def _unless_divisor_is_infinite(y: Expr, a: Expr, b: Expr) -> Expr:
    return ~isinf(b)


def _unless_either_is_infinite(y: Expr, a: Expr, b: Expr) -> Expr:
    return ~(isinf(a) | isinf(b))


def _unless_power_vanishes(y: Expr, x: Expr, p: Expr) -> Expr | None:
    known = uniform_value(p)
    return None if known is not None and known.real > 0 else ~((isinf(x) | isinf(p)) & (y == 0))


def _indicated(factor: Expr) -> Expr | None:
    """The bools that `factor` was made from, if it was. Multiplying by those is a selection."""
    source = factor
    while isinstance(source.op, Broadcast | Reshape | Pin):
        source = source.inputs[0]
    is_indicator = isinstance(source.op, Cast) and source.inputs[0].dtype.kind == "b"
    return factor != 0 if is_indicator else None


def _power_by_base(y: Expr, x: Expr, p: Expr) -> Expr | tuple[Expr, ...]:
    known = uniform_value(p)
    if known is not None and known.real < 0:
        return y, p / x
    lower = power(x, p - 1)
    # x ** 0 is constant, even where 1 / x is not finite.
    return p * (lower if known else where((p == 0) & ~isfinite(lower), 0, lower))


def _log_of_base(x: Expr) -> Expr:
    return log(where(x == 0, 1, x))


@slope(
    None,
    lambda s, y, x, p: power(x, p - 1) * (1 + p * _log_of_base(x)),
    lambda s, y, x, p: s * _log_of_base(x),
)
def _power_by_exponent(y: Expr, x: Expr, p: Expr) -> Expr:
    return y * _log_of_base(x)


@slope(None, lambda s, y, x: -(s * tanh(x / 2)))
def _sigmoid_tails(y: Expr, x: Expr) -> Expr:
    return y * sigmoid(-x)


@slope(None, lambda s, y, x: -2 * (s * y))
def _tanh_tails(y: Expr, x: Expr) -> Expr:
    if x.dtype.kind == "c":
        decay = exp(-2 * where(x.real < 0, -x, x))
        return where(absolute(x.real) < 1, 1 - y * y, 4 * decay / ((1 + decay) * (1 + decay)))
    return 2 * (1 + absolute(y)) * sigmoid(-2 * absolute(x))


# In a body these two slopes come from the result alone, which a loop keeps anyway. That is exact
# to a rounding of 1. More digits in the tails would take a second history, and up to 40% more time.
def _sigmoid_slope(y: Expr, x: Expr) -> Expr:
    return y * (1 - y) if x.scope else _sigmoid_tails(y, x)


def _tanh_slope(y: Expr, x: Expr) -> Expr:
    return 1 - y * y if x.scope else _tanh_tails(y, x)


def _tan_slope(y: Expr, x: Expr) -> Expr:
    return _tanh_tails(1j * y, 1j * x) if x.dtype.kind == "c" else 1 + y * y


def _gaussian(x: Expr) -> Expr:
    return 2 / math.sqrt(math.pi) * exp(-(x * x))


def _scaled(a: Expr, b: Expr) -> tuple[Expr, Expr, Expr]:
    """A point divided by its larger coordinate, so that squares stay in range, and that divisor."""
    larger = maximum(absolute(a), absolute(b))
    on_an_axis = isinf(a) != isinf(b)
    p, q = (where(on_an_axis, where(isinf(x), sign(x), 0), x / larger) for x in (a, b))
    return p, q, larger


def _over_radius(x: Expr, a: Expr, b: Expr) -> Expr:
    radius = hypot(a, b)
    return x / where(radius == 0, math.inf, radius)


@slope(
    lambda y, a, b: _over_radius(direction(b, a), a, b) * direction(b, a),
    lambda y, a, b: -(_over_radius(direction(b, a), a, b) * y),
)
def direction(a: Expr, b: Expr) -> Expr:
    """a / hypot(a, b), which is 0 at the origin."""
    p, q, larger = _scaled(a, b)
    return where(larger == 0, 0, p / sqrt(p * p + q * q))


@slope(
    lambda y, a, b: (_over_squares(b, a) - y) * (_over_squares(b, a) + y),
    lambda y, a, b: -2 * (y * _over_squares(b, a)),
)
def _over_squares(a: Expr, b: Expr) -> Expr:
    p, q, larger = _scaled(a, b)
    return where(isinf(larger), 0, p / (p * p + q * q) / larger)


@slope(lambda y, x: x * y * y * y)
def _arcsin_slope(x: Expr) -> Expr:
    # Only a complex operand can be so large that the product overflows.
    return 1 / (sqrt(1 - x) * sqrt(1 + x) if x.dtype.kind == "c" else sqrt((1 - x) * (1 + x)))


def _times_square(x: Expr, y: Expr) -> Expr:
    """x * y * y, for a `y` that falls off at least as 1 / x does."""
    return where(isinf(x), 0, x) * y * y


@slope(lambda y, x: -2 * _times_square(x, y))
def _arctan_slope(x: Expr) -> Expr:
    return 1 / (1 + 1j * x) / (1 - 1j * x) if x.dtype.kind == "c" else 1 / (1 + x * x)


@slope(lambda y, x: -(_times_square(x, y) * y))
def _arcsinh_slope(x: Expr) -> Expr:
    return 1 / (cosh(arcsinh(x)) if x.dtype.kind == "c" else hypot(x, 1))


@slope(lambda y, x: 2 * _times_square(x, y))
def _arctanh_slope(x: Expr) -> Expr:
    return 1 / (1 - x) / (1 + x) if x.dtype.kind == "c" else 1 / ((1 - x) * (1 + x))


# These appear in derivatives above their own rows.
rint: Callable[..., Expr]
sign: Callable[..., Expr]
copysign: Callable[..., Expr]
cos: Callable[..., Expr]
cosh: Callable[..., Expr]
tanh: Callable[..., Expr]
power: Callable[..., Expr]

add = define("add", lambda *_: 1, lambda *_: 1, symbol="+")
subtract = define("subtract", lambda *_: 1, lambda *_: -1, symbol="-")
multiply = define(
    "multiply",
    lambda y, a, b: b,
    lambda y, a, b: a,
    symbol="*",
    reaches=(lambda y, a, b: _indicated(b), lambda y, a, b: _indicated(a)),
)
divide = define(
    "divide",
    lambda y, a, b: 1 / b,
    lambda y, a, b: (y, 1 / b, -1),
    symbol="/",
    cost=SLOW,
    reaches=(None, _unless_divisor_is_infinite),
)
negative = define("negative", lambda *_: -1, symbol="-")
power = define(
    "power",
    _power_by_base,
    _power_by_exponent,
    reference=_power,
    cost=TRANSCENDENTAL,
    reaches=(_unless_power_vanishes,) * 2,
)
floor_divide = define("floor_divide", cost=SLOW)
remainder = define(
    "remainder",
    lambda *_: 1,
    lambda y, a, b: -floor_divide(a, b),
    cost=SLOW,
    reaches=(None, _unless_divisor_is_infinite),
)
fmod = define(
    "fmod",
    lambda *_: 1,
    lambda y, a, b: -rint((a - y) / b),
    cost=SLOW,
    reaches=(None, _unless_divisor_is_infinite),
)
maximum = define(
    "maximum",
    lambda y, a, b: _share_of_larger(a, b),
    lambda y, a, b: _share_of_larger(b, a),
    reaches=(lambda y, a, b: ~(a < b), lambda y, a, b: ~(b < a)),
)
minimum = define(
    "minimum",
    lambda y, a, b: _share_of_larger(b, a),
    lambda y, a, b: _share_of_larger(a, b),
    reaches=(lambda y, a, b: ~(a > b), lambda y, a, b: ~(b > a)),
)
absolute = define("absolute", lambda y, x: sign(x))
sign = define("sign")
copysign = define("copysign", lambda y, a, b: sign(a) * copysign(1, b))
floor, ceil, trunc, rint = define("floor"), define("ceil"), define("trunc"), define("rint")
nextafter = define("nextafter", lambda *_: 1, libm="nextafter")

sqrt = define("sqrt", lambda y, x: 0.5 / y, cost=SLOW)
cbrt = define("cbrt", lambda y, x: 1 / (3 * y * y), libm="cbrt")
hypot = define(
    "hypot", lambda y, a, b: direction(a, b), lambda y, a, b: direction(b, a), libm="hypot"
)
exp = define("exp", lambda y, x: y, cost=TRANSCENDENTAL, reaches=(_unless_minus_infinity,))
exp2 = define("exp2", lambda y, x: y * LOG_2, libm="exp2", reaches=(_unless_minus_infinity,))
expm1 = define("expm1", lambda y, x: exp(x), cost=TRANSCENDENTAL, reaches=(_unless_minus_infinity,))
log = define("log", lambda y, x: 1 / x, cost=TRANSCENDENTAL)
log2 = define("log2", lambda y, x: (1 / LOG_2) / x, libm="log2")
log10 = define("log10", lambda y, x: (1 / LOG_10) / x, libm="log10")
log1p = define("log1p", lambda y, x: 1 / (1 + x), cost=TRANSCENDENTAL)
sigmoid = define(
    "sigmoid",
    _sigmoid_slope,
    reference=scipy_special("expit"),
    like=np.fabs,
    cost=TRANSCENDENTAL,
    doc="1 / (1 + exp(-x)), without overflow.",
    reaches=(_unless_infinite,),
)

sin = define("sin", lambda y, x: cos(x), cost=TRANSCENDENTAL)
cos = define("cos", lambda y, x: -sin(x), cost=TRANSCENDENTAL)
tan = define("tan", _tan_slope, libm="tan")
arcsin = define("arcsin", lambda y, x: _arcsin_slope(x), libm="asin")
arccos = define("arccos", lambda y, x: -_arcsin_slope(x), libm="acos")
arctan = define("arctan", lambda y, x: _arctan_slope(x), libm="atan", reaches=(_unless_infinite,))
arctan2 = define(
    "arctan2",
    lambda y, a, b: _over_squares(b, a),
    lambda y, a, b: -_over_squares(a, b),
    libm="atan2",
    reaches=(_unless_either_is_infinite,) * 2,
)
sinh = define("sinh", lambda y, x: cosh(x), libm="sinh")
cosh = define("cosh", lambda y, x: sinh(x), libm="cosh")
tanh = define("tanh", _tanh_slope, cost=TRANSCENDENTAL, reaches=(_unless_infinite,))
arcsinh = define("arcsinh", lambda y, x: _arcsinh_slope(x), libm="asinh")
arccosh = define("arccosh", lambda y, x: 1 / (sqrt(x - 1) * sqrt(x + 1)), libm="acosh")
arctanh = define("arctanh", lambda y, x: _arctanh_slope(x), libm="atanh")
erf = define(
    "erf",
    lambda y, x: _gaussian(x),
    reference=scipy_special("erf"),
    like=np.fabs,
    cost=TRANSCENDENTAL,
    doc="The error function.",
    reaches=(_unless_infinite,),
)
erfc = define(
    "erfc",
    lambda y, x: -_gaussian(x),
    reference=scipy_special("erfc"),
    like=np.fabs,
    libm="erfc",
    doc="1 - erf(x), accurate for large x.",
    reaches=(_unless_infinite,),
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
