"""How a gamma draw moves with its shape, at a fixed quantile.

For the shape `a` and the draw `z`, `d log(z) / da` is `-(dF/da) / (z f)`. It is found by one of
three formulas of fixed length, whose own derivatives give the higher orders.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from symtensor.expr.node import Expr
from symtensor.expr.op import Pointwise, Sweep, Type
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.markers import stop_gradient
from symtensor.expr.primitives.maths import (
    exp,
    expm1,
    isfinite,
    log,
    log1p,
    minimum,
    sqrt,
)
from symtensor.special.gammas import digamma

#: The series serves draws below e**_LOG_SMALL, and the expansion shapes above _HUGE.
_LOG_SMALL, _HUGE = 1.0, 1e6
_TERMS, _NODES = 28, 32
#: The integral stops where its integrand has fallen by e**-_DECAY.
_DECAY = 38.0


@dataclass(frozen=True)
class LogGammaDraw(Pointwise):
    """Its second operand, the log of a standard gamma draw, as a function of its first."""

    def infer(self, *inputs: Expr) -> Type:
        return inputs[1].type

    def evaluate(self, node: Expr, *values: Any) -> Any:
        return values[1]

    def expand(self, *inputs: Expr) -> Expr:
        return inputs[1]

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        shape = node.inputs[0]
        if sweep.wants(shape):
            # Where the draw has underflowed to 0, the slope of its log may be infinite.
            slope = slope_of_log(shape, node)
            sweep.push_gradient_to(shape, delta * slope, only=isfinite(slope) | (delta != 0))


def slope_of_log(a: Expr, log_z: Expr) -> Expr:
    """`d log(z) / da`."""
    psi = digamma(a + 1)
    return where(
        log_z < _LOG_SMALL,
        _by_series(a, log_z, log_z - psi),
        where(a > _HUGE, _by_expansion(a, log_z), _by_quadrature(a, log_z, log_z - psi + 1 / a)),
    )


def _leading(values: np.ndarray, like: Expr) -> np.ndarray:
    """A vector along a new first axis of `like`."""
    return values.reshape(-1, *(1,) * like.ndim)


def _by_series(a: Expr, log_z: Expr, above_next_mean: Expr) -> Expr:
    """Differentiates `F = sum((-1)**k * z**(a + k) / (k! * (a + k))) / gamma(a)`."""
    k = _leading(np.arange(1.0, _TERMS), a)
    weights = _leading(np.array([(-1) ** i / math.factorial(i) for i in range(1, _TERMS)]), a)
    inverse = 1 / (a + k)
    terms = weights * exp(k * log_z) * inverse * (above_next_mean + k * inverse / a)
    return -exp(exp(log_z)) * (above_next_mean / a + terms.sum(0))


def _by_quadrature(a: Expr, log_z: Expr, above_mean: Expr) -> Expr:
    """Integrates `df/da` from the draw outwards, over `s = log(t / z)`, where it has one sign."""
    z = exp(log_z)
    end = stop_gradient(where(above_mean > 0, _reach_up(a, z), -_reach_down(a, z)))
    nodes, weights = (_leading(x, a) for x in np.polynomial.legendre.leggauss(_NODES))
    s = end * ((nodes + 1) / 2)
    return end * (weights / 2 * (above_mean + s) * exp(a * s - z * expm1(s))).sum(0)


def _reach_up(a: Expr, z: Expr) -> Expr:
    """A little above the positive root of `z * expm1(s) - a * s = _DECAY`."""
    by_parabola = 2 * _DECAY / (z - a + sqrt((z - a) ** 2 + 2 * _DECAY * z))
    return log1p((_DECAY + a * by_parabola) / z)


def _reach_down(a: Expr, z: Expr) -> Expr:
    """A little above the positive root of `z * expm1(-s) + a * s = _DECAY`."""
    # expm1(-s) + s is at least s**2 / (2 + s), which makes the equation a quadratic.
    middle = 2 * (a - z) - _DECAY
    by_quadratic = 4 * _DECAY / (middle + sqrt(middle**2 + 8 * _DECAY * a))
    return minimum(by_quadratic, (_DECAY + z) / a)


def _by_expansion(a: Expr, log_z: Expr) -> Expr:
    """From Cornish and Fisher's expansion of the quantile, in `z / a - 1` and `1 / a`."""
    log_ratio = log_z - log(a)
    e = expm1(log_ratio)
    slope = 1 + e * (1 / 2 + e * (e / 12 - 1 / 6)) + (2 + e) / 12 / a
    return slope * exp(-log_z)
