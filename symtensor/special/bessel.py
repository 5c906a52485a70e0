"""Modified Bessel functions of the first kind, scaled so that they do not overflow."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from symtensor.expr.dtypes import FLOAT64
from symtensor.expr.node import Expr
from symtensor.expr.primitives.elementwise import Partial, Reach, where
from symtensor.expr.primitives.maths import exp, isinf, scipy_special, sign, sqrt
from symtensor.expr.primitives.promotion import cast
from symtensor.numpy.composite import Composite, horner, real_operands

#: The power series serves arguments below this and the asymptotic series the rest. With these many
#: terms, both are exact to rounding.
_LARGE, _POWER_TERMS, _ASYMPTOTIC_TERMS = 20, 35, 26


@dataclass(frozen=True)
class ScaledBessel(Composite):
    """`exp(-abs(x)) * I(order, x)`. Its derivative needs the orders on either side."""

    order: int

    def evaluate(self, node: Expr, *values: Any) -> Any:
        if self.order < 2:
            return scipy_special(f"i{self.order}e")(*values)
        # SciPy's `ive` gives NaN beyond 1e9, where the leading terms of the series are enough.
        x = np.asarray(values[0], FLOAT64)
        far = (1 - (4 * self.order**2 - 1) / (8 * abs(x))) / np.sqrt(2 * np.pi * abs(x))
        near = scipy_special("ive")(self.order, x)
        return np.where(abs(x) > 1e9, np.sign(x) ** self.order * far, near).astype(node.dtype)

    def expand(self, *inputs: Expr) -> Expr:
        x, n = cast(inputs[0], FLOAT64), self.order
        size = abs(x)
        powers = [1 / (math.factorial(k) * math.factorial(k + n)) for k in range(_POWER_TERMS)]
        near = horner(powers, 0.25 * x * x) * (size / 2) ** n * exp(-size)
        ratios = [((2 * k - 1) ** 2 - 4 * n * n) / (8 * k) for k in range(1, _ASYMPTOTIC_TERMS)]
        far = horner(np.cumprod([1 / math.sqrt(2 * math.pi), *ratios]), 1 / size) / sqrt(size)
        result = where(size < _LARGE, near, far)
        return cast(sign(x) * result if n % 2 else result, inputs[0].dtype)

    def partials(self) -> tuple[Partial, ...]:
        below, above = ScaledBessel(abs(self.order - 1)), ScaledBessel(self.order + 1)
        return (lambda y, x: 0.5 * (below(x) + above(x)) - sign(x) * y,)

    def reaches(self) -> tuple[Reach, ...]:
        return (lambda y, x: ~isinf(x),)


def i0e(x: Any) -> Expr:
    """The modified Bessel function of order 0, times `exp(-abs(x))`."""
    return ScaledBessel(0)(*real_operands("i0e", x))


def i1e(x: Any) -> Expr:
    """The modified Bessel function of order 1, times `exp(-abs(x))`."""
    return ScaledBessel(1)(*real_operands("i1e", x))
