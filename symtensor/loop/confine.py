"""Keeping nodes inside a body although they do not depend on its parameters.

Invariants leave a body by construction. That is wrong for work that may fail or print when the
body might not run, and for everything in a branch, so such nodes get their operands through a Pin.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from symtensor.expr.graph import Body, Compound, downstream, region, toposort
from symtensor.expr.markers import Pin
from symtensor.expr.node import Binder, Expr, Node
from symtensor.expr.promotion import uniform_value
from symtensor.expr.rewrite import Rewriter, edit, in_every_region
from symtensor.expr.size import Dim, is_at_least
from symtensor.loop.control import While
from symtensor.loop.loop import Loop


class _Confiner(Rewriter):
    def __init__(self, token: Expr, held: set[Node]) -> None:
        super().__init__({})
        self.token, self.held = token, held
        self.pins: dict[Expr, Expr] = {}

    def visit(self, node: Node) -> None:
        if node not in self.held or not node.deps:
            return super().visit(node)
        operands = [x for x in node.deps if isinstance(x, Expr)]
        before = {x: self.operand(x) for x in operands}
        outside = [x for x in operands if not self.token.scope <= before[x].scope]
        # Known numbers stay in view of the simplifier, as long as something else is pinned.
        chosen = [x for x in outside if uniform_value(x) is None]
        if not chosen and len(outside) == len(operands):
            chosen = outside[:1]
        for x in chosen:
            if x not in self.pins:
                self.pins[x] = Pin()(before[x], self.token)
            self.done[x] = self.pins[x]
        super().visit(node)
        self.done.update(before)
        return None


def confine(
    results: Sequence[Expr], token: Expr, candidates: Callable[[Node], bool], everything: bool
) -> list[Expr]:
    """`results`, with those `candidates` held in the body of `token` that can fail, or all."""
    nodes = toposort(results, lambda node: token.scope <= node.scope or candidates(node))
    outside = [node for node in nodes if not token.scope <= node.scope]
    held = {node for node in outside if everything or node.can_fail or node.has_effect}
    if not held:
        return list(results)
    reached = downstream(nodes, held)
    return _Confiner(token, held).run(results, reached.__contains__)


def confine_traced(results: Sequence[Expr], token: Expr, everything: bool = False) -> list[Expr]:
    """`confine` for the nodes that were built since `token` was."""
    return confine(results, token, lambda node: node.serial > token.serial, everything)


def defer_failures(roots: Sequence[Expr]) -> list[Expr]:
    """Move what can fail into the bodies that need it, if nothing that is sure to run does."""
    return in_every_region(roots, _defer_in_region)


def _lazy_bodies(node: Compound) -> Sequence[Body]:
    if isinstance(node, Loop) and is_at_least(node.length, 1):
        return ()
    return [node.step] if isinstance(node, While) else node.bodies


def _defer_in_region(roots: Sequence[Expr], binder: Binder | None) -> Sequence[Expr]:
    nodes = region(roots, binder)
    compounds = [node for node in nodes if isinstance(node, Compound) and _lazy_bodies(node)]
    if not compounds or not any(node.can_fail for node in nodes):
        return roots
    sure: set[Node] = set(roots)
    for node in reversed(nodes):
        if node in sure and isinstance(node, Compound):
            eager = (body for body in node.bodies if body not in _lazy_bodies(node))
            sure.update(node.strict, *(body.free for body in eager))
        elif node in sure:
            sure.update(node.deps)
    unsure = set(nodes) - sure
    if not any(node.can_fail for node in unsure):
        return roots
    edits: dict[Expr, Expr] = {}
    for node in compounds:
        if node in sure:
            edits.update(zip(node.results, node.rebuild(_Deferral(unsure)), strict=True))
    return edit(roots, edits, binder)


class _Deferral:
    """Rebuilds a compound with the `unsure` nodes that can fail inside its bodies."""

    def __init__(self, unsure: set[Node]) -> None:
        self.unsure = unsure

    def operand(self, x: Expr) -> Expr:
        return x

    def size(self, dim: Dim) -> Dim:
        return dim

    def body(self, body: Body, params: Sequence[Expr]) -> list[Expr]:
        results = Rewriter({}).body(body, params)
        return confine(results, params[0], self.unsure.__contains__, everything=False)
