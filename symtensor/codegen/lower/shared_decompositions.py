"""Taking a matrix's values from the decomposition that has its vectors too, if there is one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from symtensor.expr.graph import Compound, all_nodes
from symtensor.expr.node import Expr
from symtensor.expr.primitives.decompositions import Decomposition
from symtensor.expr.primitives.shapes import slice_axis
from symtensor.expr.rewrite import Rewriter


def share_decompositions(roots: Sequence[Expr]) -> Sequence[Expr]:
    """Equal expressions, in which simplifying will find that one decomposition serves both."""
    nodes = (x for x in all_nodes(roots) if isinstance(x, Expr))
    found = [(x.op, x) for x in nodes if isinstance(x.op, Decomposition)]
    whole = {(replace(op, vectors=False), x.inputs[0]) for op, x in found if op.vectors}
    spared = {x for op, x in found if (op, x.inputs[0]) in whole}
    return _Sharer(spared).run(roots) if spared else roots


class _Sharer(Rewriter):
    def __init__(self, spared: set[Expr]) -> None:
        super().__init__({})
        self.spared = spared

    def expr(self, node: Expr) -> Expr:
        if node not in self.spared or not isinstance(node.op, Decomposition):
            return super().expr(node)
        whole = replace(node.op, vectors=True)(self.operand(node.inputs[0]))
        return slice_axis(whole, node.ndim - 1, 0, self.size(node.shape[-1]))

    def reaches_into(self, node: Compound) -> bool:
        return any(not self.spared.isdisjoint(all_nodes(body.results)) for body in node.bodies)
