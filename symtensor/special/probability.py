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
    rint,
    scipy_special,
    sin,
    sqrt,
)
from symtensor.expr.primitives.promotion import cast
from symtensor.expr.primitives.reductions import inexact
from symtensor.numpy.composite import Composite, horner, real_operands

_HALF_ROOT_PI = math.sqrt(math.pi) / 2
_ROOT_2, _ROOT_2PI = math.sqrt(2), math.sqrt(2 * math.pi)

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


def erfcx(x: Any) -> Expr:
    """`exp(x**2) * erfc(x)`, which does not overflow or underflow for a large `x`."""
    (operand,) = real_operands("erfcx", x)
    z = cast(operand, FLOAT64)
    # The square of `coarse` is exact, so that exp has no rounding error to magnify.
    coarse = rint(64 * z) / 64
    near = exp(coarse * coarse) * (exp((z - coarse) * (z + coarse)) * erfc(z))
    inverse = 1 / z
    far = horner(_TAIL_SERIES, 0.5 * inverse * inverse) * inverse / math.sqrt(math.pi)
    result = where(z > -_FAR_TAIL / _ROOT_2, far, where(z < -27, math.inf, near))
    return cast(result, operand.dtype)


class Ndtri(Composite):
    """The inverse of ndtr."""

    def evaluate(self, node: Expr, *values: Any) -> Any:
        return scipy_special("ndtri")(*values)

    def expand(self, *inputs: Expr) -> Expr:
        p = cast(inputs[0], FLOAT64)
        tail = where(p < 0.5, p, 1 - p)
        log_tail = log(tail)
        # Abramowitz and Stegun's 26.2.23 has three digits, and each step of Halley's triples them.
        t = sqrt(-2 * log_tail)
        above, below = (2.515517, 0.802853, 0.010328), (1, 1.432788, 0.189269, 0.001308)
        root = t - horner(above, t) / horner(below, t)
        for _ in range(2):
            half_square = 0.5 * root * root
            central = ((0.5 - tail) - 0.5 * erf(root / _ROOT_2)) * exp(half_square)
            outer = 0.5 * erfcx(root / _ROOT_2) - exp(log_tail + half_square)
            newton = _ROOT_2PI * where(tail > 0.1, central, outer)
            root += newton / (1 - 0.5 * root * newton)
        root = where(tail == 0, math.inf, where(tail == 0.5, 0, root))
        return cast(where(p < 0.5, -root, root), inputs[0].dtype)

    def partials(self) -> tuple[Partial, ...]:
        return (lambda y, p: _ROOT_2PI * exp(0.5 * y * y),)


def ndtri(p: Any) -> Expr:
    """The inverse of `ndtr`: the quantiles of the standard normal distribution."""
    return Ndtri()(*real_operands("ndtri", p))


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


class Xlog1py(Composite):
    """x * log1p(y), or 0 where x is 0."""

    def evaluate(self, node: Expr, *values: Any) -> Any:
        return scipy_special("xlog1py")(*values)

    def expand(self, *inputs: Expr) -> Expr:
        x, y = inputs
        return where((x == 0) & ~isnan(y), 0, x * log1p(y))

    def partials(self) -> tuple[Partial, ...]:
        return (
            lambda _, x, y: where((x == 0) & (y <= -1), 0, log1p(y)),
            lambda _, x, y: x / where((x == 0) & ((y == -1) | isnan(y)), math.inf, 1 + y),
        )


def xlog1py(x: Any, y: Any) -> Expr:
    """x * log1p(y), or 0 where `x` is 0. Where `y` is then -1, both gradients are 0."""
    return Xlog1py()(*real_operands("xlog1py", x, y))
