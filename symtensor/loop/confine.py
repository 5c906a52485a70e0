"""Keeping nodes inside a body although they do not depend on its parameters.

Invariants leave a body by construction. That is wrong for work that may fail or print when the
body might not run, and for everything in a branch, so such nodes get their operands through a Pin.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from symtensor.expr.elementwise import is_call
from symtensor.expr.graph import Body, Compound, downstream, region, toposort
from symtensor.expr.leaves import SizeValue, size_value
from symtensor.expr.markers import Pin
from symtensor.expr.node import Binder, Expr, Node
from symtensor.expr.origin import building_for
from symtensor.expr.promotion import is_zero, uniform_value
from symtensor.expr.rewrite import Rewriter, edit
from symtensor.expr.shapes import zeros_of
from symtensor.expr.size import Dim, computed_in, is_at_least
from symtensor.loop.control import Cond, While, branch_token, is_branch_token
from symtensor.loop.loop import Loop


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
        # Known numbers stay in view of the simplifier, as long as something else is pinned.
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
    """`results`, with those `candidates` held in the body of `token` that can fail, or all."""
    nodes = toposort(results, lambda node: token.scope <= node.scope or candidates(node))
    outside = [node for node in nodes if not token.scope <= node.scope]
    held = {node for node in outside if everything or node.can_fail or node.has_effect}
    if not held:
        return list(results)
    reached = downstream(nodes, held)
    return _Confiner(token, held).run(results, reached.__contains__)


def confine_traced(results: Sequence[Expr], token: Expr, everything: bool = False) -> list[Expr]:
    """`confine` for the nodes that were built since `token` was, except sizes of the results."""

    def is_new(node: Node) -> bool:
        return node.serial > token.serial

    sizes = set(toposort(computed_in(dim for x in results for dim in x.shape), is_new))
    return confine(results, token, lambda node: is_new(node) and node not in sizes, everything)


def only_if(
    predicate: Expr, values: Sequence[Expr], candidates: Callable[[Node], bool]
) -> Sequence[Expr]:
    """`values` if `predicate` holds, and otherwise zeros, for which no `candidates` can fail."""
    token = branch_token()
    taken = Body([token], confine(values, token, candidates, everything=False))
    return Cond(predicate, taken, Body([branch_token()], list(map(zeros_of, values)))).results


def defer_failures(roots: Sequence[Expr], binder: Binder | None = None) -> list[Expr]:
    """Let what can fail run only when a body that needs it does, if nothing else needs it."""
    nodes = region(roots, binder)
    compounds = [node for node in nodes if isinstance(node, Compound)]
    if not compounds or not any(node.can_fail for node in nodes):
        return list(roots)
    sure = surely_needed(roots, nodes)
    unsure = [node for node in nodes if node not in sure]
    failing = [node for node in unsure if node.can_fail]
    edits: dict[Expr, Expr] = {}
    for node in filter(sure.__contains__, compounds):
        risky = downstream(unsure, (x for x in failing if not _guards(x, node)))
        if _may_defer_inside(node) or not risky.isdisjoint(node.free):
            edits.update(zip(node.results, with_deferred(node, risky), strict=True))
    return edit(roots, edits, binder) if edits else list(roots)


def with_deferred(node: Compound, risky: set[Node]) -> Sequence[Expr]:
    """The results of a copy of `node` that computes the `risky` nodes only if a body needs them."""
    with building_for(node.origin):
        return node.rebuild(_Deferral(risky, _guarded(node, risky)))


def risky_for(node: Compound, values: Iterable[Expr], sure: set[Node]) -> set[Node]:
    """The nodes behind `values`, used by `node`, that follow from a failure that is not `sure`."""
    unsure = toposort(values, lambda x: x not in sure)
    return downstream(unsure, (x for x in unsure if x.can_fail and not _guards(x, node)))


def _guards(node: Node, user: Compound) -> bool:
    """Whether `node` can fail only if the loop `user` has steps."""
    if not (isinstance(node, Cond) and isinstance(user, Loop)):
        return False
    if not is_call(node.predicate, "greater") or any(x.can_fail for x in node.bodies[1].nodes):
        return False
    steps, bound = node.predicate.inputs
    return is_zero(bound) and (steps.op == SizeValue(user.length) or is_zero(steps))


def _may_defer_inside(node: Compound) -> bool:
    inside = (inner for body in node.bodies for inner in body.nodes)
    return node.can_fail and any(isinstance(inner, Compound) for inner in inside)


def surely_needed(roots: Sequence[Node], nodes: Sequence[Node]) -> set[Node]:
    """Those of the sorted `nodes`, and of their deps, that `roots` need whatever the data."""
    # A print stays where it was built. Copied into each body that needs it, it would repeat.
    sure: set[Node] = {*roots, *(node for node in nodes if node.has_effect)}
    for node in reversed(nodes):
        if node in sure and isinstance(node, Compound):
            sure.update(node.strict, _surely_used(node))
        elif node in sure:
            sure.update(node.deps)
    return sure


def _surely_used(node: Compound) -> set[Node]:
    if isinstance(node, Loop):
        return used_by_every_run(node.body) if is_at_least(node.length, 1) else set()
    if isinstance(node, While):
        return used_by_every_run(node.test)
    return set.intersection(*map(used_by_every_run, node.bodies))


def used_by_every_run(body: Body) -> set[Node]:
    """The free nodes that `body` needs whatever the data."""
    return surely_needed(body.results, body.nodes).intersection(body.free)


def _guarded(node: Compound, risky: set[Node]) -> dict[Expr, Expr]:
    """What every step of a loop needs is computed once before it, if it has any steps."""
    if not isinstance(node, Loop):
        return {}
    # Guarded, a size would be a new one, unlike that of the arrays that have it.
    sizes = computed_in(dim for x in node.free for dim in x.shape)
    used = (used_by_every_run(node.body) & risky).difference(sizes)
    values = [x for x in node.free if x in used and risky.isdisjoint(computed_in(x.shape))]
    if not values:
        return {}
    guarded = only_if(size_value(node.length) > 0, values, risky.__contains__)
    return dict(zip(values, guarded, strict=True))


class _Deferral:
    """Rebuilds a compound with the `risky` nodes inside its bodies, unless they are `guarded`."""

    def __init__(self, risky: set[Node], guarded: dict[Expr, Expr]) -> None:
        self.risky, self.guarded = risky, guarded

    def operand(self, x: Expr) -> Expr:
        return x

    def size(self, dim: Dim) -> Dim:
        return dim

    def body(self, body: Body, params: Sequence[Expr]) -> list[Expr]:
        results = Rewriter(self.guarded).body(body, params)
        results = confine(results, params[0], self.risky.__contains__, everything=False)
        (binder,) = params[0].scope
        return defer_failures(results, binder)
