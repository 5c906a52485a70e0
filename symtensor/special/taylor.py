"""Truncated Taylor series in several variables, which carry derivatives through a recurrence.

A loop over such series gives a derivative of any order in one pass, and keeps no history.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator
from typing import Any

from symtensor.expr.node import Expr
from symtensor.expr.primitives.elementwise import where

#: An exponent for each variable.
Powers = tuple[int, ...]


def powers_up_to(orders: Powers) -> list[Powers]:
    """The exponents of a series of these orders. Each comes after all that are below it."""
    return list(itertools.product(*(range(order + 1) for order in orders)))


class Series:
    """The coefficients of a series, up to `orders`. Those that are known to be 0 are left out.

    Numbers and expressions are constants to it. An expression must be the right-hand operand.
    """

    def __init__(self, orders: Powers, terms: dict[Powers, Any]) -> None:
        self.orders, self.terms = orders, terms

    @classmethod
    def variable(cls, orders: Powers, position: int, value: Expr) -> Series:
        """The variable at `position`, expanded around `value`."""
        unit = tuple(int(i == position) for i in range(len(orders)))
        slope = {unit: 1.0} if orders[position] else {}
        return cls(orders, {(0,) * len(orders): value, **slope})

    def constant(self, value: Any) -> Series:
        """`value` as a series of the same orders."""
        is_series = isinstance(value, Series)
        return value if is_series else Series(self.orders, {(0,) * len(self.orders): value})

    def where(self, condition: Expr, other: Any) -> Series:
        """This series where `condition` holds, else `other`."""
        mine, theirs = self.terms, self.constant(other).terms
        chosen = {k: where(condition, mine.get(k, 0.0), theirs.get(k, 0.0)) for k in mine | theirs}
        return Series(self.orders, chosen)

    def _products(self, others: dict[Powers, Any], powers: Powers) -> Iterator[Any]:
        for own, term in self.terms.items():
            if (rest := tuple(map(operator.sub, powers, own))) in others:
                yield term * others[rest]

    def __add__(self, other: Any) -> Series:
        terms = dict(self.terms)
        for powers, term in self.constant(other).terms.items():
            terms[powers] = terms[powers] + term if powers in terms else term
        return Series(self.orders, terms)

    def __neg__(self) -> Series:
        return Series(self.orders, {powers: -term for powers, term in self.terms.items()})

    def __sub__(self, other: Any) -> Series:
        return self + -other

    def __mul__(self, other: Any) -> Series:
        others, terms = self.constant(other).terms, {}
        for powers in powers_up_to(self.orders):
            if products := list(self._products(others, powers)):
                terms[powers] = sum(products[1:], products[0])
        return Series(self.orders, terms)

    def reciprocal(self) -> Series:
        """One over the series."""
        first, *rest = powers_up_to(self.orders)
        terms = {first: 1 / self.terms[first]}
        for powers in rest:
            if products := list(self._products(terms, powers)):
                terms[powers] = -sum(products[1:], products[0]) * terms[first]
        return Series(self.orders, terms)
