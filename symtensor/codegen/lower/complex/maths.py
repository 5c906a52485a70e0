"""Complex elementwise functions, as formulas of real and imaginary parts.

Branch cuts lie where NumPy has them, and the sign of a zero picks the side. The inverse functions
and tanh use formulas that are due to W. Kahan. Infinite and NaN parts give the limits of C99.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from symtensor.expr.node import Expr
from symtensor.expr.primitives import maths as m
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.promotion import is_zero, uniform_value
from symtensor.expr.primitives.shapes import filled, zeros_of

#: Up to this exponent, integer powers are products, as they are in NumPy.
_LARGEST_PRODUCT = 100
#: Beyond this, the real tanh rounds to 1.
_SATURATED = 20


class Parts(NamedTuple):
    """A complex value as two real expressions of one type."""

    re: Expr
    im: Expr


def _select(condition: Expr, if_true: tuple[Any, Any], if_false: tuple[Any, Any]) -> Parts:
    return Parts(*(where(condition, a, b) for a, b in zip(if_true, if_false, strict=True)))


def _is_zero(z: Parts) -> Expr:
    return (z.re == 0) & (z.im == 0)


def _larger_part(z: Parts) -> Expr:
    return m.maximum(abs(z.re), abs(z.im))


def _one_like(z: Parts) -> Parts:
    return Parts(filled(1, z.re.dtype, z.re.shape), zeros_of(z.re))


def multiply(a: Parts, b: Parts) -> Parts:
    """The product."""
    return Parts(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re)


def modulus(z: Parts) -> Expr:
    """The absolute value, without overflow. Unlike the C library's hypot, this runs in lanes."""
    larger = _larger_part(z)
    ratio = where(larger == 0, 0, m.minimum(abs(z.re), abs(z.im)) / larger)
    return where(_is_infinite(z), math.inf, larger * m.sqrt(1 + ratio * ratio))


def _divide(a: Parts, b: Parts) -> Parts:
    """Smith's method: scaling by the larger part of `b` keeps its square from overflowing."""
    if is_zero(b.im):
        return Parts(a.re / b.re, a.im / b.re)
    is_flat = abs(b.re) >= abs(b.im)
    larger, smaller = _select(is_flat, b, (b.im, b.re))
    first, second = _select(is_flat, a, (a.im, a.re))
    ratio = smaller / larger
    scale = where(_is_zero(b), 0, larger + smaller * ratio)
    im = where(is_flat, second - first * ratio, first * ratio - second)
    return Parts(*(part / scale for part in _select(_is_zero(b), a, (first + second * ratio, im))))


def _cis(angle: Expr, size: Expr) -> Parts:
    """The cosine and the sine, or stand-ins for them where a `size` of 0 or infinity decides."""
    is_lost = ~m.isfinite(angle)
    vanishes, is_infinite = is_lost & (size == 0), is_lost & m.isinf(size)
    cosine = where(vanishes | is_infinite, 1, m.cos(angle))
    return Parts(cosine, where(vanishes, m.copysign(0, angle), m.sin(angle)))


def _polar(root_of_radius: Expr, angle: Expr) -> Parts:
    """The radius comes as its square root, as it may overflow where neither part does."""
    re, im = (root_of_radius * part * root_of_radius for part in _cis(angle, root_of_radius))
    return Parts(re, where(angle == 0, angle, im))


def _exp(z: Parts) -> Parts:
    return _polar(m.exp(z.re / 2), z.im)


def _expm1(z: Parts) -> Parts:
    whole, half_sine = _exp(z), m.sin(z.im / 2)
    near_zero = m.expm1(z.re) * m.cos(z.im) - 2 * half_sine * half_sine
    return Parts(where((z.re < 1) & m.isfinite(z.im), near_zero, whole.re - 1), whole.im)


def _rescaled(z: Parts) -> tuple[Parts, Expr]:
    """`z` times an even power of 2 that keeps its modulus a normal number, and that factor."""
    larger, limits = _larger_part(z), np.finfo(z.re.dtype)
    unit = _one_like(z).re
    factor = where(larger > limits.max / 4, 1 / 16, where(larger < limits.tiny * 4, 2.0**60, unit))
    return Parts(z.re * factor, z.im * factor), factor


def _log(z: Parts) -> Parts:
    scaled, factor = _rescaled(z)
    shift = where(factor < 1, 4 * m.LOG_2, where(factor > 1, -60 * m.LOG_2, zeros_of(factor)))
    radius = modulus(scaled)
    larger, smaller = _larger_part(z), m.minimum(abs(z.re), abs(z.im))
    near_one = m.log1p((larger - 1) * (larger + 1) + smaller * smaller) / 2
    re = where((radius > 0.75) & (radius < 1.5), near_one, m.log(radius) + shift)
    return Parts(re, m.arctan2(z.im, z.re))


def _log1p(z: Parts) -> Parts:
    whole = _log(Parts(1 + z.re, z.im))
    near_zero = m.log1p(z.re * (2 + z.re) + z.im * z.im) / 2
    return Parts(where(_larger_part(z) < 0.25, near_zero, whole.re), whole.im)


def _sqrt(z: Parts) -> Parts:
    scaled, factor = _rescaled(z)
    larger = m.sqrt((abs(scaled.re) + modulus(scaled)) / 2) / m.sqrt(factor)
    smaller = where(larger == 0, 0, abs(z.im) / (2 * larger))
    re, im = _select(z.re >= 0, (larger, smaller), (smaller, larger))
    return _select(m.isinf(z.im), (math.inf, z.im), (re, m.copysign(im, z.im)))


def _power(z: Parts, p: Parts) -> Parts:
    known = uniform_value(p.re) if is_zero(p.im) else None
    if known is not None and abs(known) < _LARGEST_PRODUCT and known == int(known):
        product = _whole_power(z, abs(int(known)))
        return product if known >= 0 else _divide(_one_like(z), product)
    if known == 0.5:
        return _sqrt(z)
    at_zero = where(p.re > 0, zeros_of(p.re), math.nan)
    value = _select(_is_zero(z), (at_zero, at_zero), _exp(_keeping_infinity(p, _log(z))))
    value = _select((p.re == 1) & (p.im == 0), z, value)
    return _select(_is_zero(p), _one_like(z), value)


def _is_infinite(z: Parts) -> Expr:
    return m.isinf(z.re) | m.isinf(z.im)


def _keeping_infinity(a: Parts, b: Parts) -> Parts:
    """The product of C99, in which an infinite factor keeps its direction beside a NaN."""

    def bounded(z: Parts) -> Parts:
        signs = (where(m.isinf(part), m.sign(part), 0) for part in z)
        numbers = (where(m.isnan(part), 0, part) for part in z)
        return _select(_is_infinite(z), Parts(*signs), Parts(*numbers))

    plain, (re, im) = multiply(a, b), multiply(bounded(a), bounded(b))
    is_lost = m.isnan(plain.re) & m.isnan(plain.im) & (_is_infinite(a) | _is_infinite(b))
    return _select(is_lost, (math.inf * re, math.inf * im), plain)


def _whole_power(z: Parts, exponent: int) -> Parts:
    if exponent < 2:
        return z if exponent else _one_like(z)
    half = _whole_power(z, exponent // 2)
    square = multiply(half, half)
    return multiply(square, z) if exponent % 2 else square


def _times_large(bounded: Expr, large: Expr) -> Expr:
    """A product that is 0 where a factor is, even if the other has overflowed or is NaN."""
    zero = m.copysign(0, bounded) * m.copysign(1, large)
    return where((bounded == 0) | (large == 0), zero, bounded * large)


def _sinh(z: Parts) -> Parts:
    re = m.sinh(where(m.isfinite(z.im), z.re, abs(z.re))) * _cis(z.im, z.re).re
    return Parts(re, _times_large(m.sin(z.im), m.cosh(z.re)))


def _cosh(z: Parts) -> Parts:
    even = m.cosh(z.re)
    return Parts(even * _cis(z.im, even).re, _times_large(m.sin(z.im), m.sinh(z.re)))


def _tanh(z: Parts) -> Parts:
    tangent, sine = m.tan(z.im), m.sinh(z.re)
    secant_squared = 1 + tangent * tangent
    scale = 1 + secant_squared * sine * sine
    near = secant_squared * m.sqrt(1 + sine * sine) * sine / scale, tangent / scale
    far = m.copysign(1, z.re), 4 * tangent / secant_squared * m.exp(-2 * abs(z.re))
    re, im = _select(abs(z.re) > _SATURATED, far, near)
    im = where(m.isinf(z.re) & m.isnan(tangent) | (z.im == 0), m.copysign(0, z.im), im)
    return Parts(where(z.re == 0, z.re, re), im)


def _arcsin(z: Parts) -> Parts:
    a, b = _sqrt(Parts(1 - z.re, -z.im)), _sqrt(Parts(1 + z.re, z.im))
    near = m.arctan2(z.re, a.re * b.re - a.im * b.im), m.arcsinh(a.re * b.im - a.im * b.re)
    far = m.arctan2(z.re, abs(z.im)), m.copysign(math.inf, z.im)
    re, im = _select(_is_infinite(z), far, near)
    return Parts(where(z.re == 0, z.re, re), im)


def _arccos(z: Parts) -> Parts:
    a, b = _sqrt(Parts(1 - z.re, -z.im)), _sqrt(Parts(1 + z.re, z.im))
    near = 2 * m.arctan2(a.re, b.re), m.arcsinh(a.im * b.re - a.re * b.im)
    far = m.arctan2(abs(z.im), z.re), m.copysign(math.inf, -z.im)
    re, im = _select(_is_infinite(z), far, near)
    return Parts(where(z.re == 0, math.pi / 2, re), im)


def _arccosh(z: Parts) -> Parts:
    re, im = _arccos(z)
    return Parts(abs(im), m.copysign(re, z.im))


def _arctanh(z: Parts) -> Parts:
    x, y = abs(z.re), z.im
    distance = m.hypot(1 - x, y)
    near_pole = (m.log(m.hypot(1 + x, y)) - m.log(distance)) / 2
    re = where(distance < 0.5, near_pole, m.log1p(x / distance / distance * 4) / 4)
    im = m.arctan2(y, ((1 - x) * (1 + x) - y * y) / 2) / 2
    far = where(m.isnan(y), y, m.copysign(math.pi / 2, y))
    re, im = _select(_is_infinite(z), (0, far), (where(x == 0, 0, re), im))
    return Parts(m.copysign(re, z.re), im)


def _turned(odd: Callable[[Parts], Parts]) -> Callable[[Parts], Parts]:
    """-i f(iz) for an odd function f that is real on the real axis: sin from sinh, and back."""

    def turned(z: Parts) -> Parts:
        im, re = odd(Parts(z.im, z.re))
        return Parts(re, im)

    return turned


#: For each row of the elementwise table that takes complex operands, its formula.
FORMULAS: dict[str, Callable[..., Parts | Expr]] = {
    "add": lambda a, b: Parts(a.re + b.re, a.im + b.im),
    "subtract": lambda a, b: Parts(a.re - b.re, a.im - b.im),
    "negative": lambda z: Parts(-z.re, -z.im),
    "multiply": multiply,
    "divide": _divide,
    "power": _power,
    "sqrt": _sqrt,
    "exp": _exp,
    "exp2": lambda z: _polar(m.exp2(z.re / 2), z.im * m.LOG_2),
    "expm1": _expm1,
    "log": _log,
    "log2": lambda z: Parts(*(part / m.LOG_2 for part in _log(z))),
    "log10": lambda z: Parts(*(part / m.LOG_10 for part in _log(z))),
    "log1p": _log1p,
    "sin": _turned(_sinh),
    "cos": lambda z: _cosh(Parts(-z.im, z.re)),
    "tan": _turned(_tanh),
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "arcsin": _arcsin,
    "arccos": _arccos,
    "arctan": _turned(_arctanh),
    "arcsinh": _turned(_arcsin),
    "arccosh": _arccosh,
    "arctanh": _arctanh,
    "equal": lambda a, b: (a.re == b.re) & (a.im == b.im),
    "not_equal": lambda a, b: (a.re != b.re) | (a.im != b.im),
    "isnan": lambda z: m.isnan(z.re) | m.isnan(z.im),
    "isinf": _is_infinite,
    "isfinite": lambda z: m.isfinite(z.re) & m.isfinite(z.im),
}
