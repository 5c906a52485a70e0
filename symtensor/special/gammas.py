"""The gamma and beta functions, their logs, and derivatives of any order."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.polynomial import polynomial

from symtensor.arguments.options import whole_number
from symtensor.arguments.preconditions import unless
from symtensor.expr.dtypes import FLOAT64
from symtensor.expr.node import Expr
from symtensor.expr.primitives.elementwise import Partial, Reach, define, where
from symtensor.expr.primitives.maths import log, log1p, rint, scipy_special, tan
from symtensor.expr.primitives.promotion import cast
from symtensor.numpy.composite import Composite, horner, real_operands

# The Bernoulli numbers B2, B4, ... of the asymptotic series, which is exact to rounding once the
# recurrence has moved its argument up by _SHIFT.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
_SHIFT = 10
LOG_ROOT_2PI = math.log(2 * math.pi) / 2
# The positive zero of digamma, as a double and what that lacks.
_ROOT, _ROOT_REST = 1.4616321449683622, 9.549995429965697e-17


def _digamma_of_positive(x: Expr) -> Expr:
    """digamma(x) - digamma(root), with x - root factored out of each term so that none cancel."""
    distance = (x - _ROOT) - _ROOT_REST
    recurrence = sum((1 / (_ROOT + k) / (x + k) for k in range(1, _SHIFT)), 1 / _ROOT / x)
    # log(z) - digamma(z) is this series in 1 / z. Its quotient is the slope of a chord.
    series = [0.0, 0.5]
    for j, number in enumerate(_BERNOULLI, 1):
        series += [number / (2 * j), 0.0]
    inverse, at_root = 1 / (x + _SHIFT), 1 / (_ROOT + _SHIFT)
    chord = polynomial.polydiv(series, [-at_root, 1.0])[0] * at_root
    result = distance * (recurrence + inverse * horner(chord, inverse)) + log1p(distance * at_root)
    return where(x == math.inf, x, result)


def _whole_power(x: Expr, exponent: int) -> Expr:
    if exponent == 1:
        return x
    half = _whole_power(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half


def _polygamma_of_positive(x: Expr, order: int) -> Expr:
    """The sum over k of (x + k) ** -(order + 1), scaled, with its tail by Euler and Maclaurin."""
    shift = _SHIFT + order
    inverse = 1 / (x + shift)
    series = [1 / order]
    for j, number in enumerate(_BERNOULLI, 1):
        series.append(number * math.comb(order + 2 * j - 1, order) / (2 * j))
    total = _whole_power(inverse, order) * (horner(series, inverse * inverse) + inverse / 2)
    for k in reversed(range(shift)):
        total += _whole_power(1 / (x + k), order + 1)
    return total * float((-1) ** (order + 1) * math.factorial(order))


def _poles(x: Expr, order: int) -> Expr:
    """A derivative of pi * cot(pi * x), as a polynomial in the cotangent."""
    coefficients = np.array([0.0, math.pi])
    for _ in range(order):
        coefficients = -math.pi * polynomial.polymul(polynomial.polyder(coefficients), [1, 0, 1])
    fraction = x - rint(x)
    cotangent = where(abs(fraction) == 0.5, 0, 1 / tan(math.pi * fraction))
    result = horner(coefficients, cotangent)
    return result if order else where(fraction == 0, math.nan, result)


@dataclass(frozen=True)
class Polygamma(Composite):
    """The derivative of digamma of some order, which may be 0."""

    order: int

    def evaluate(self, node: Expr, *values: Any) -> Any:
        wide = np.asarray(values[0], FLOAT64)
        return np.asarray(scipy_special("polygamma")(self.order, wide), node.dtype)

    def expand(self, *inputs: Expr) -> Expr:
        x = cast(inputs[0], FLOAT64)
        z = where(x < 0, 1 - x, x)
        direct = _polygamma_of_positive(z, self.order) if self.order else _digamma_of_positive(z)
        reflected = (-direct if self.order % 2 else direct) - _poles(x, self.order)
        return cast(where(x < 0, reflected, direct), inputs[0].dtype)

    def partials(self) -> tuple[Partial, ...]:
        return (lambda y, x: Polygamma(self.order + 1)(x),)

    def reaches(self) -> tuple[Reach, ...]:
        return (lambda y, x: x != math.inf,) if self.order else ()


def digamma(x: Any) -> Expr:
    """The derivative of `gammaln`."""
    return Polygamma(0)(*real_operands("digamma", x))


gammaln = define(
    "gammaln",
    lambda y, x: digamma(x),
    reference=scipy_special("gammaln"),
    like=np.fabs,
    libm="lgamma",
    doc="The log of the absolute value of the gamma function.",
)

tgamma = define(
    "tgamma",
    lambda y, x: y * digamma(x),
    reference=scipy_special("gamma"),
    like=np.fabs,
    libm="tgamma",
)


def gamma(z: Any) -> Expr:
    """The gamma function of real numbers."""
    return tgamma(*real_operands("gamma", z))


def polygamma(n: int, x: Any) -> Expr:
    """The `n`-th derivative of `digamma`. `n` is a fixed int."""
    return Polygamma(whole_number(n, "n", 0))(*real_operands("polygamma", x))


def multigammaln(a: Any, d: int) -> Expr:
    """The log of the gamma function of dimension `d`, a fixed int. It needs `a > (d - 1) / 2`."""
    (x,), d = real_operands("multigammaln", a), whole_number(d, "d", 1)
    x = unless(x <= (d - 1) / 2, f"multigammaln needs a > (d - 1) / 2 = {(d - 1) / 2}", x)
    halves = np.arange(d, dtype=x.dtype) / 2
    return gammaln(x[..., None] - halves).sum(-1) + d * (d - 1) / 4 * math.log(math.pi)


def _stirling_series(x: Expr) -> Expr:
    inverse = 1 / x
    series = [number / (2 * j * (2 * j - 1)) for j, number in enumerate(_BERNOULLI, 1)]
    return inverse * horner(series, inverse * inverse)


def stirling_error(x: Expr) -> Expr:
    """What `(x - 1/2) * log(x) - x + log(2 * pi) / 2` lacks of `gammaln(x)`, for positive `x`."""
    direct = gammaln(x) - (x - 0.5) * log(x) + x - LOG_ROOT_2PI
    return where(x < _SHIFT, direct, _stirling_series(x))


def log_rising(x: Expr, steps: Any) -> Expr:
    """`gammaln(x + steps) - gammaln(x)`, whose two terms would cancel for a large `x`."""
    end = x + steps
    leading = (x - 0.5) * log1p(steps / x) + steps * (log(end) - 1)
    by_series = leading + (_stirling_series(end) - _stirling_series(x))
    return where((x < _SHIFT) | (end < _SHIFT), gammaln(end) - gammaln(x), by_series)


def betaln(a: Any, b: Any) -> Expr:
    """The log of the absolute value of the beta function, also where one argument is huge."""
    operands = real_operands("betaln", a, b)
    a, b = (cast(x, FLOAT64) for x in operands)
    # `minimum` would share the gradient at a tie, and so get the second derivatives wrong.
    small, large = where(a < b, a, b), where(a < b, b, a)
    result = gammaln(small) - log_rising(large, small)
    vanishes = (large == math.inf) & (small > 0) & (small < large)
    return cast(where(vanishes, -math.inf, result), operands[0].dtype)
