"""Values whose derivatives do not come from the way that they are computed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from symtensor.expr.node import Expr
from symtensor.expr.op import Op, Sweep, Type


@dataclass(frozen=True)
class Precomputed(Op):
    """A function of the first input whose value is the second, there for its backward rule."""

    def infer(self, *inputs: Expr) -> Type:
        return inputs[1].type

    def independent_axes(self, node: Expr) -> int:
        return node.inputs[0].ndim - 2

    def evaluate(self, node: Expr, *values: Any) -> Any:
        return values[1]

    def expand(self, *inputs: Expr) -> Expr:
        return inputs[1]


class Refined(Precomputed):
    """The first input, computed in a faster or more accurate way."""

    def independent_axes(self, node: Expr) -> int:
        return node.ndim

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        sweep.push_gradient_to(node.inputs[0], delta)
