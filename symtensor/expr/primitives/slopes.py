"""Derivatives with backward rules of their own, for formulas that would differentiate badly.

Differentiating 1 / (1 + x * x) squares it, which underflows long before the true second derivative
of arctan does. Differentiating (1 - x) * (1 + x) cancels for small x.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from symtensor.expr.node import Expr
from symtensor.expr.op import Sweep, WithOwnGradient
from symtensor.expr.primitives.elementwise import Partial, push_partials

_PARTIALS: dict[str, tuple[Partial | None, ...]] = {}


@dataclass(frozen=True)
class Slope(WithOwnGradient):
    """The value of its first input, which is the named function of the others."""

    function: str

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        push_partials(node, node.inputs[1:], delta, sweep, _PARTIALS[self.function])


def slope(*partials: Partial | None) -> Callable[[Callable[..., Expr]], Callable[..., Expr]]:
    """Give a formula in operands of one type these partial derivatives, in place of its own.

    An operand whose partial is None only spares work: the formula is a function of the others.
    """

    def decorate(formula: Callable[..., Expr]) -> Callable[..., Expr]:
        name = formula.__name__.lstrip("_")
        _PARTIALS[name] = partials
        return lambda *operands: Slope(name)(formula(*operands), *operands)

    return decorate
