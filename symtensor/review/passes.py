"""What each pass changes, as the difference between two listings of the graph."""

from __future__ import annotations

import collections
import difflib
from collections.abc import Iterator, Sequence

from symtensor.codegen.naming import comment_text
from symtensor.expr.graph import Compound, Result, all_nodes, toposort
from symtensor.expr.node import Expr, Node
from symtensor.expr.printing import ATOM, Formula, Text

#: The most operations that a listing puts on one line.
_LINE_OPERATIONS = 8


class PassLog:
    """A listing of a graph, and then for each pass the lines that it removed and added."""

    def __init__(self, roots: Sequence[Expr]) -> None:
        self._listing, self._count = _Listing(roots).lines, _count(roots)
        self.lines = [f"== the graph as built: {self._count} nodes", *self._listing]

    def record(self, name: str, roots: Sequence[Expr]) -> None:
        """Add what the pass `name` did to leave `roots`."""
        listing, count = _Listing(roots).lines, _count(roots)
        changes = list(difflib.unified_diff(self._listing, listing, n=1, lineterm=""))[2:]
        is_same = count == self._count and not changes
        summary = "no change" if is_same else f"{self._count} -> {count} nodes"
        self.lines += [f"== {name}: {summary}", *changes]
        self._listing, self._count = listing, count


def _count(roots: Sequence[Expr]) -> int:
    return sum(1 for _ in all_nodes(roots))


class _Listing(Formula):
    """A graph as Python-like statements. A value that is used once is written where it is used."""

    def __init__(self, roots: Sequence[Expr]) -> None:
        self.labels: dict[Node, str] = {}
        self.taken: collections.Counter[str] = collections.Counter()
        self.uses = collections.Counter[Node](roots)
        for node in all_nodes(roots):
            self.uses.update(node.deps)
            if isinstance(node, Compound):
                self.uses.update(x for body in node.bodies for x in body.results)
        self.weights: dict[Node, int] = {}
        self.lines = list(self.region(toposort(roots), roots, ""))

    def text(self, x: Expr, expand: bool = False) -> Text:
        self.budget = 1
        return (self.labels[x], ATOM) if x in self.labels else super().text(x)

    def texts(self, values: Sequence[Expr]) -> str:
        return ", ".join(self.text(x)[0] for x in values)

    def label(self, x: Expr, fallback: str) -> str:
        name = comment_text(x.name or fallback)
        self.taken[name] += 1
        self.labels[x] = name if self.taken[name] == 1 else f"{name}#{self.taken[name]}"
        return self.labels[x]

    def region(self, nodes: list[Node], results: Sequence[Expr], indent: str) -> Iterator[str]:
        for node in nodes:
            if isinstance(node, Compound):
                yield from self.compound(node, indent)
            elif isinstance(node, Expr) and node.inputs and not isinstance(node.op, Result):
                weight = 1 + sum(self.weights.get(x, 0) for x in node.inputs)
                if node.name or self.uses[node] > 1 or weight >= _LINE_OPERATIONS:
                    formula = self.operation(node)[0]
                    yield f"{indent}{self.label(node, node.op.name)}: {node.type} = {formula}"
                else:
                    self.weights[node] = weight
        yield f"{indent}return {self.texts(results)}"

    def compound(self, node: Compound, indent: str) -> Iterator[str]:
        name = comment_text(node.name or "result")
        results = ", ".join(self.label(x, name) for x in node.results)
        yield f"{indent}{results} = {type(node).__name__} {name}({self.texts(node.operands)}):"
        for body in node.bodies:
            params = ", ".join(f"{self.label(x, 'p')}: {x.type}" for x in body.params)
            yield f"{indent}    body({params}):"
            yield from self.region(body.nodes, body.results, indent + 8 * " ")
