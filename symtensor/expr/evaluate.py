"""The reference back end: the graph as it was built, one NumPy call a node."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from symtensor.expr.graph import Body, Compound, Result, node_requirements
from symtensor.expr.node import Expr, Node
from symtensor.expr.size import Computed, Dim, Symbol, substitute


class Evaluation:
    """Values of the nodes of one region, for given leaves and sizes."""

    def __init__(
        self,
        values: dict[Node, Any],
        symbols: Mapping[Symbol, int],
        outer: Evaluation | None = None,
    ) -> None:
        self.values, self.symbols, self.outer = values, symbols, outer

    def value(self, x: Expr) -> Any:
        return self.values[x]

    def size(self, dim: Dim) -> int:
        return substitute(dim, self._size_leaf)

    def _size_leaf(self, leaf: Symbol | Computed) -> int:
        if isinstance(leaf, Symbol):
            return self.symbols[leaf]
        if leaf.value not in self.values and self.outer is not None:
            return self.outer._size_leaf(leaf)
        return int(self.values[leaf.value])

    def run(self, body: Body, arguments: Sequence[Any]) -> list[Any]:
        inner = Evaluation({x: self.values[x] for x in body.free}, self.symbols, self)
        inner.values.update(zip(body.params, arguments, strict=True))
        inner.compute(body.nodes)
        return [inner.values[result] for result in body.results]

    def compute(self, nodes: Iterable[Node]) -> None:
        """Evaluate sorted nodes, except those that have a value already."""
        for node in nodes:
            if node in self.values:
                continue
            if isinstance(node, Compound):
                self.values[node] = node.evaluate(self)
            elif isinstance(node, Expr):
                self.values[node] = self._expr(node)

    def _expr(self, node: Expr) -> Any:
        op = node.op
        if isinstance(op, Result):
            return self.values[op.source][op.index]
        self._check_sizes(node)
        result = op.map_sizes(self.size).evaluate(node, *(self.values[x] for x in node.inputs))
        assert result.dtype == node.dtype, (op, result.dtype, node.dtype)
        return result

    def _check_sizes(self, node: Expr) -> None:
        for need in node_requirements(node):
            if need.depends_on_data:
                left, right = self.size(need.left), self.size(need.right)
                if not need.holds(left, right):
                    raise ValueError(need.message.format(left, right))


def evaluate(
    order: Sequence[Node],
    roots: Sequence[Expr],
    leaves: Mapping[Expr, Any],
    symbols: Mapping[Symbol, int],
) -> list[np.ndarray]:
    """Fresh arrays for `roots`, whose sorted nodes are `order`."""
    evaluation = Evaluation({leaf: value for leaf, value in leaves.items()}, symbols)
    with np.errstate(all="ignore"):
        evaluation.compute(order)
    return [np.array(evaluation.values[root], order="C") for root in roots]
