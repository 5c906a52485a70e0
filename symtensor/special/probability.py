"""Special functions of probability and signals, with the meanings of `scipy.special`."""

from __future__ import annotations

import math
from typing import Any

from symtensor.expr.dtypes import FLOAT64
from symtensor.expr.node import Expr
from symtensor.expr.primitives.elementwise import Partial, where
from symtensor.expr.primitives.maths import (
    copysign,
    erf,
    erfc,
    exp,
    isnan,
    log,
    log1p,
    sin,
    sqrt,
)
from symtensor.expr.primitives.promotion import cast
from symtensor.expr.primitives.reductions import inexact
from symtensor.numpy.composite import Composite, horner, real_operands, scipy_special

_HALF_ROOT_PI = math.sqrt(math.pi) / 2

# sin(t) / t in powers of t * t, exact to rounding for abs(t) < 1.
_SINC_SERIES = [(-1) ** k / math.factorial(2 * k + 1) for k in range(10)]
# -x * ndtr(x) over the density, in powers of 1 / x**2, exact to rounding below _FAR_TAIL.
_TAIL_SERIES = [(-1) ** k * math.prod(range(1, 2 * k, 2)) for k in range(15)]
_FAR_TAIL = -12


def sinc(x: Any) -> Expr:
    """sin(pi * x) / (pi * x), which is 1 at 0 and smooth there."""
    angle = math.pi * inexact(x)
    return where(abs(angle) < 1, horner(_SINC_SERIES, angle * angle), sin(angle) / angle)


def ndtr(x: Any) -> Expr:
    """The distribution function of the standard normal distribution."""
    return 0.5 * erfc(real_operands("ndtr", x)[0] * -math.sqrt(0.5))


def log_ndtr(x: Any) -> Expr:
    """The log of `ndtr`, accurate in both tails, as are its derivatives."""
    (operand,) = real_operands("log_ndtr", x)
    z = cast(operand, FLOAT64)
    tail = ndtr(where(z > 0, -z, z))
    ratio = horner(_TAIL_SERIES, (1 / z) ** 2)
    far = -0.5 * z * z - log(-z) + log(ratio / math.sqrt(2 * math.pi))
    return cast(where(z > 0, log1p(-tail), where(z < _FAR_TAIL, far, log(tail))), operand.dtype)


class Erfinv(Composite):
    """The inverse of erf."""

    def evaluate(self, node: Expr, *values: Any) -> Any:
        return scipy_special("erfinv")(*values)

    def expand(self, *inputs: Expr) -> Expr:
        target = abs(cast(inputs[0], FLOAT64))
        # Winitzki's formula has two or three digits, and each step of Halley's triples them.
        shape, logarithm = 0.147, log1p(-target * target)
        middle = 2 / (math.pi * shape) + logarithm / 2
        root = sqrt(abs(sqrt(middle * middle - logarithm / shape) - middle))
        for _ in range(3 if inputs[0].dtype == FLOAT64 else 2):
            excess = where(target < 0.5, erf(root) - target, (1 - target) - erfc(root))
            newton = excess * _HALF_ROOT_PI * exp(root * root)
            root -= newton / (1 + root * newton)
        return copysign(cast(where(target == 1, math.inf, root), inputs[0].dtype), inputs[0])

    def partials(self) -> tuple[Partial, ...]:
        return (lambda y, x: _HALF_ROOT_PI * exp(y * y),)


def erfinv(y: Any) -> Expr:
    """The inverse of `erf`."""
    return Erfinv()(*real_operands("erfinv", y))


class Logit(Composite):
    """log(p / (1 - p))."""

    def evaluate(self, node: Expr, *values: Any) -> Any:
        return scipy_special("logit")(*values)

    def expand(self, *inputs: Expr) -> Expr:
        (p,) = inputs
        # From a quarter up, 2p - 1 is exact, so that no digits are lost near a half.
        odds_minus_one = (2 * p - 1) / (1 - p)
        return where(p < 0.25, log(p / (1 - p)), log1p(odds_minus_one))

    def partials(self) -> tuple[Partial, ...]:
        return (lambda y, p: 1 / (p * (1 - p)),)


def logit(x: Any) -> Expr:
    """log(x / (1 - x)), the inverse of `sigmoid`."""
    return Logit()(*real_operands("logit", x))


class Xlogy(Composite):
    """x * log(y), or 0 where x is 0."""

    def evaluate(self, node: Expr, *values: Any) -> Any:
        return scipy_special("xlogy")(*values)

    def expand(self, *inputs: Expr) -> Expr:
        x, y = inputs
        return where((x == 0) & ~isnan(y), 0, x * log(y))

    def partials(self) -> tuple[Partial, ...]:
        return (
            lambda _, x, y: where((x == 0) & (y <= 0), 0, log(y)),
            lambda _, x, y: x / where((x == 0) & ((y == 0) | isnan(y)), math.inf, y),
        )


def xlogy(x: Any, y: Any) -> Expr:
    """x * log(y), or 0 where `x` is 0. Where both are 0, so are both gradients."""
    return Xlogy()(*real_operands("xlogy", x, y))
