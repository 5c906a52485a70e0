"""Differentiating an equal graph in place of a node, without replacing the node itself."""

from __future__ import annotations

from collections.abc import Sequence

from symtensor.backprop.masks import Gradient
from symtensor.backprop.sweep import Backpropagation
from symtensor.expr.graph import toposort
from symtensor.expr.leaves import constant
from symtensor.expr.node import Expr, Node


class Subgraph:
    """All the nodes that are built after this object is, as a function of the older nodes."""

    def __init__(self) -> None:
        self._start = constant(0).serial

    def holds(self, node: Node) -> bool:
        """Whether `node` is part of the subgraph."""
        return node.serial > self._start

    def older(self, results: Sequence[Expr]) -> list[Expr]:
        """The older nodes from which the subgraph reaches `results`."""
        used = [*results, *(dep for node in toposort(results, self.holds) for dep in node.deps)]
        return [x for x in dict.fromkeys(used) if isinstance(x, Expr) and not self.holds(x)]

    def push(
        self, bp: Backpropagation, results: Sequence[Expr], deltas: Sequence[Gradient | None]
    ) -> None:
        """Sweep back from `results` to the older nodes, and hand their gradients to `bp`."""
        seeds = [(y, delta) for y, delta in zip(results, deltas, strict=True) if delta is not None]
        sources = list(filter(bp.wants, self.older(results)))
        inner = bp.nested(seeds, sources, self.holds)
        for x in sources:
            if gradient := inner.gradient(x):
                bp.push(x, gradient)
