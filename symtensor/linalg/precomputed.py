"""Values whose derivatives do not come from the way that they are computed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from symtensor.expr.node import Expr
from symtensor.expr.op import Op, Type


@dataclass(frozen=True)
class Precomputed(Op):
    """A function of the first input whose value is the second, there for its backward rule."""

    def infer(self, *inputs: Expr) -> Type:
        return inputs[1].type

    def evaluate(self, node: Expr, *values: Any) -> Any:
        return values[1]

    def expand(self, *inputs: Expr) -> Expr:
        return inputs[1]
