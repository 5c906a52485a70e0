"""Keeping nodes inside a body although they do not depend on its parameters.

A node that depends on no parameter of a body is computed outside it. That is wrong for work that
may fail or print, since the body might not run, and it is wrong for everything in a branch. Such a
node gets its operands through a Pin, which makes it depend on a parameter, the `token`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from symtensor.expr.graph import Body, downstream, toposort
from symtensor.expr.node import Expr, Node
from symtensor.expr.primitives.markers import Pin
from symtensor.expr.primitives.promotion import uniform_value
from symtensor.expr.primitives.shapes import zeros_of
from symtensor.expr.rewrite import Rewriter
from symtensor.expr.size import computed_in
from symtensor.loop.control import Cond, branch_token, is_branch_token


class _Confiner(Rewriter):
    def __init__(self, token: Expr, held: set[Node]) -> None:
        super().__init__({})
        self.token, self.held = token, held
        self.pins: dict[Expr, Expr] = {}

    def visit(self, node: Node) -> None:
        if node not in self.held or not node.deps:
            super().visit(node)
            return
        operands = [x for x in node.deps if isinstance(x, Expr) and not is_branch_token(x)]
        before = {x: self.operand(x) for x in operands}
        outside = [x for x in operands if not self.token.scope <= before[x].scope]
        # Constants are left unpinned if anything else can be, so that they can still be folded.
        chosen = [x for x in outside if uniform_value(x) is None]
        if not chosen and len(outside) == len(operands):
            chosen = outside[:1]
        for x in chosen:
            if x not in self.pins:
                self.pins[x] = Pin()(before[x], self.token)
            self.done[x] = self.pins[x]
        super().visit(node)
        self.done.update(before.items())


def confine(
    results: Sequence[Expr], token: Expr, candidates: Callable[[Node], bool], everything: bool
) -> list[Expr]:
    """`results`, with some of the `candidates` pinned inside the body that `token` belongs to.

    Those that can fail or have an effect are pinned, or with `everything`, all of them.
    """
    nodes = toposort(results, lambda node: token.scope <= node.scope or candidates(node))
    outside = [node for node in nodes if not token.scope <= node.scope]
    held = {node for node in outside if everything or node.can_fail or node.has_effect}
    if not held:
        return list(results)
    reached = downstream(nodes, held)
    return _Confiner(token, held).run(results, reached.__contains__)


def confine_traced(results: Sequence[Expr], token: Expr, everything: bool = False) -> list[Expr]:
    """`confine` for the nodes that are newer than `token`, except those that size the results."""

    def is_new(node: Node) -> bool:
        return node.serial > token.serial

    sizes = set(toposort(computed_in(dim for x in results for dim in x.shape), is_new))
    return confine(results, token, lambda node: is_new(node) and node not in sizes, everything)


def only_if(
    predicate: Expr, values: Sequence[Expr], candidates: Callable[[Node], bool] = lambda _: False
) -> Sequence[Expr]:
    """A branch that gives `values` if `predicate` holds, and otherwise zeros.

    Those of the `candidates` that can fail are computed inside the branch.
    """
    token = branch_token()
    taken = Body([token], confine(values, token, candidates, everything=False))
    return Cond(predicate, taken, Body([branch_token()], list(map(zeros_of, values)))).results
