"""Making the factorisations and solvers of a graph give NaN where they would raise."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

from symtensor.expr.graph import Compound
from symtensor.expr.node import Expr, Node
from symtensor.expr.primitives.factorisations import Factorisation
from symtensor.expr.rewrite import Rewriter, inherit


def with_nan_for_failures(
    roots: Sequence[Expr], enter: Callable[[Node], bool] | None = None
) -> list[Expr]:
    """`roots`, in which only the factorisations that `enter` rejects still raise."""
    return _NeverRaise({}).run(roots, enter)


class _NeverRaise(Rewriter):
    def expr(self, node: Expr) -> Expr:
        if not isinstance(node.op, Factorisation):
            return super().expr(node)
        new = dataclasses.replace(node.op, raises=False)(*map(self.operand, node.inputs))
        inherit(new, node)
        return new

    def reaches_into(self, node: Compound) -> bool:
        return node.can_fail
