"""Value numbering: equal numbers mean equal values, through bodies with different parameters."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from symtensor.expr.graph import Compound, Result
from symtensor.expr.node import Expr, Node
from symtensor.expr.size import Dim, Size, numbered


class Numbering:
    """Numbers nodes by what they compute. A node that was never numbered stands for itself."""

    def __init__(self) -> None:
        self._numbers: dict[Any, int] = {}
        self._of: dict[Node, int] = {}

    def __getitem__(self, node: Node) -> int:
        return self._of[node] if node in self._of else self._number(("node", node.serial))

    def assume(self, node: Node, key: Any) -> None:
        """Treat `node` as equal to the others assumed under `key`."""
        self._of[node] = self._number(key)

    def equate(self, node: Node, other: Node) -> None:
        """Treat `node` as equal to `other`."""
        self._of[node] = self[other]

    def add(self, nodes: Iterable[Node], depth: int = 0) -> None:
        """Number sorted nodes."""
        for node in nodes:
            if isinstance(node, Compound):
                self._add_compound(node, depth)
            elif isinstance(node, Expr) and not isinstance(node.op, Result) and node.deps:
                inputs = (self[x] for x in node.inputs)
                self.assume(node, (node.op.map_sizes(self._size), *inputs))

    def _add_compound(self, node: Compound, depth: int) -> None:
        for body in node.bodies:
            for position, param in enumerate(body.params):
                self.assume(param, ("parameter", depth, position))
            self.add(body.nodes, depth + 1)
        settings = (self._size(x) if isinstance(x, Size) else x for x in node.settings())
        whole = self._number((type(node), *settings, *(self[x] for x in node.operands)))
        for index, result in enumerate(node.results):
            parts = (tuple(self[x] for x in part) for part in node.parts_of(index))
            self.assume(result, (whole, node.role_of(index), *parts))

    def _size(self, dim: Dim) -> Dim:
        return numbered(dim, self.__getitem__)

    def _number(self, key: Any) -> int:
        return self._numbers.setdefault(key, len(self._numbers))
