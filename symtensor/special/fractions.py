"""The continued fractions of the incomplete gamma and beta functions, and all their derivatives.

A tail of either distribution is a density over a fraction. Each derivative for the shapes is one
short loop that is never itself differentiated, so that the code stays small at any order.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from symtensor.backprop.gradients import gradients_for_own
from symtensor.expr.evaluate import evaluate
from symtensor.expr.graph import toposort
from symtensor.expr.leaves import constant
from symtensor.expr.node import Expr
from symtensor.expr.primitives.arranging import broadcast_to
from symtensor.expr.primitives.elementwise import Partial, where
from symtensor.expr.primitives.markers import copy
from symtensor.expr.primitives.maths import sigmoid
from symtensor.loop.branching import while_loop
from symtensor.loop.mapping import apply
from symtensor.numpy.composite import Composite
from symtensor.special.taylor import Powers, Series, powers_up_to

_TOLERANCE = 2.0**-55
#: The steps grow as the cube root of the shapes, and these suffice up to about 1e17.
_MOST_STEPS = 2**22

#: The fraction's leading term, and its m-th numerator and denominator as a function of m.
Terms = tuple[Series, Callable[[Expr], tuple[Series, Series]]]


def derivative(formula: Callable[..., Expr], orders: Powers, *operands: Expr) -> Expr:
    """A derivative of an elementwise `formula`, of the given order in each leading operand."""
    own = [copy(x) for x in operands]
    result = formula(*own)
    for x, order in zip(own, orders, strict=False):
        for _ in range(order):
            (result,) = gradients_for_own(result.sum(), [x])
    return result


@dataclass(frozen=True)
class Fraction(Composite):
    """A derivative of a fraction, of `orders` in its shapes.

    Its operands are the shapes, the point, and bools that say where the tail is the lower one.
    """

    orders: Powers

    def terms(self, shapes: list[Series], point: Expr, is_lower: Expr) -> Terms:
        """The terms of the fraction."""
        raise NotImplementedError

    def slope(self, fraction: Expr, *operands: Expr) -> Expr:
        """The derivative of the fraction itself for the point, as that of a tail is the density."""
        raise NotImplementedError

    def evaluate(self, node: Expr, *values: Any) -> Any:
        result = self._by_steeds_method(*map(constant, values))
        return evaluate(toposort([result]), [result], {}, {})[0]

    def expand(self, *inputs: Expr) -> Expr:
        return apply(self._by_steeds_method, *inputs)

    def partials(self) -> tuple[Partial, ...]:
        def by_shape(position: int, y: Expr, *operands: Expr) -> Expr:
            orders = tuple(n + (i == position) for i, n in enumerate(self.orders))
            return replace(self, orders=orders)(*operands)

        def slope(*operands: Expr) -> Expr:
            fraction = replace(self, orders=(0,) * len(self.orders))(*operands)
            return self.slope(fraction, *operands)

        by_shapes = (partial(by_shape, i) for i in range(len(self.orders)))
        return *by_shapes, lambda y, *operands: derivative(slope, self.orders, *operands)

    def _by_steeds_method(self, *operands: Expr) -> Expr:
        """Adds up the differences between convergents, until no coefficient changes."""
        *values, point, is_lower = operands
        shapes = [Series.variable(self.orders, i, x) for i, x in enumerate(values)]
        leading, terms = self.terms(shapes, point, is_lower)
        powers = powers_up_to(self.orders)

        def carried(*all_series: Series) -> list[list[Expr]]:
            rows = ([series.terms.get(k, 0.0) for k in powers] for series in all_series)
            return [[broadcast_to(x, point.shape) for x in row] for row in rows]

        def step(state: Any) -> Any:
            m, rows = state
            total, change, ratio = (
                Series(self.orders, dict(zip(powers, row, strict=True))) for row in rows
            )
            numerator, denominator = terms(m)
            excess = numerator * ratio
            ratio = (denominator + excess).reciprocal()
            change = -(excess * ratio) * change
            return m + 1, carried(total + change, change, ratio)

        def is_changing(state: Any) -> Expr:
            total, change, _ = state[1]
            flags = [abs(a) > _TOLERANCE * abs(b) for a, b in zip(change, total, strict=True)]
            return sum(flags[1:], flags[0])

        def goes_on(state: Any) -> Expr:
            return is_changing(state).any() & (state[0] < _MOST_STEPS)

        numerator, denominator = terms(constant(1.0))
        ratio = denominator.reciprocal()
        change = numerator * ratio
        last = while_loop(goes_on, step, (constant(2.0), carried(leading + change, change, ratio)))
        scale = float(math.prod(map(math.factorial, self.orders)))
        return where(is_changing(last), math.nan, scale * last[1][0][-1])


class GammaFraction(Fraction):
    """`x**a * exp(-x) / gamma(a)` over a tail. Its terms are limits of those for the beta."""

    def terms(self, shapes: list[Series], point: Expr, is_lower: Expr) -> Terms:
        (a,), x = shapes, point
        gap = a - x

        def term(m: Expr) -> tuple[Series, Series]:
            share = (a + (2 * m - 1)).reciprocal() * x
            numerator = (a + (m - 1)) * share * share * m
            rest = (a + m) * (a + (2 * m + 1)).reciprocal() * (gap + (2 * m + 1))
            return (
                numerator.where(is_lower, (a - m) * m),
                (share * m + m + rest).where(is_lower, -gap + (2 * m + 1)),
            )

        return (a * (a + 1).reciprocal() * (gap + 1)).where(is_lower, -gap + 1), term

    def slope(self, fraction: Expr, *operands: Expr) -> Expr:
        a, x, is_lower = operands
        return fraction * ((a - x + where(is_lower, -fraction, fraction)) / x)


class BetaFraction(Fraction):
    """`x**a * (1 - x)**b / beta(a, b)` over a tail, as DiDonato and Morris (1992) write it.

    The point is the logit of `x`, which keeps the digits of both `x` and `1 - x`.
    """

    def terms(self, shapes: list[Series], point: Expr, is_lower: Expr) -> Terms:
        a, b = shapes[0].where(is_lower, shapes[1]), shapes[1].where(is_lower, shapes[0])
        logit = where(is_lower, point, -point)
        x, y = sigmoid(logit), sigmoid(-logit)
        gap = a * y - b * x + 1

        def term(m: Expr) -> tuple[Series, Series]:
            inverse = (a + (2 * m - 1)).reciprocal()
            share = (b - m) * (m * x)
            numerator = (a + (m - 1)) * inverse * ((a + b + (m - 1)) * x * inverse) * share
            rest = (a + m) * (a + (2 * m + 1)).reciprocal() * (gap + m * (1 + y))
            return numerator, share * inverse + m + rest

        return a * (a + 1).reciprocal() * gap, term

    def slope(self, fraction: Expr, *operands: Expr) -> Expr:
        a, b, logit, is_lower = operands
        gap = a * sigmoid(-logit) - b * sigmoid(logit)
        return fraction * (gap + where(is_lower, -fraction, fraction))
