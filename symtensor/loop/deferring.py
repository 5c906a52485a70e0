"""Makes sure that work which can fail runs only if a body that needs it runs.

Work that one body needs moves into that body. Copying work into several bodies would multiply it
along a chain of them. So work that several need is computed once, in a "guard": a branch of its own
that tests whether any of them will run, and gives zeros if none will.
"""

from __future__ import annotations

from collections.abc import Sequence

from symtensor.expr.graph import Body, Compound, Result, region, toposort
from symtensor.expr.node import Binder, Expr, Node
from symtensor.expr.origin import building_for
from symtensor.expr.primitives.checks import CheckedIndex
from symtensor.expr.primitives.gathering import Gather, Scatter
from symtensor.expr.rewrite import Rewriter, edit
from symtensor.expr.size import Dim, computed_in
from symtensor.loop.confine import confine, only_if
from symtensor.loop.early_reads import early_reads
from symtensor.loop.loop import Loop
from symtensor.loop.needs import Needs, is_optional, risky_nodes, surely_needed

#: Where no guard is possible, work is copied into each body that needs it. The copies may hold this
#: many times as many nodes as their region, or this many nodes, whichever is more.
_MOST_GROWTH, _MOST_COPIES = 8, 2000


class _TooManyCopies(Exception):
    pass


class _Budget:
    def __init__(self, nodes: Sequence[Node]) -> None:
        self._left = max(_MOST_GROWTH * _size(nodes), _MOST_COPIES)

    def spend(self, copied: Sequence[Node]) -> None:
        self._left -= _size(copied)
        if self._left < 0:
            raise _TooManyCopies


def _size(nodes: Sequence[Node]) -> int:
    bodies = (body for node in nodes if isinstance(node, Compound) for body in node.bodies)
    return len(nodes) + sum(_size(body.nodes) for body in bodies)


def defer_failures(
    roots: Sequence[Expr], binder: Binder | None = None, budget: _Budget | None = None
) -> list[Expr]:
    """`roots`, in which nothing of the region of `binder` can fail unless it is needed."""
    nodes = region(roots, binder)
    if not any(map(_has_conditions, nodes)) or not any(x.can_fail for x in nodes):
        return list(roots)
    needs = Needs(roots, nodes)
    if binder is not None and (early := early_reads(nodes, needs.risky)):
        nodes = region(roots := edit(roots, early, binder), binder)
        needs = Needs(roots, nodes)
    guarded, shared = _guarded_and_shared(nodes, needs)
    guarding = _Guarding({node: needs[node] for node in guarded})
    for node in sorted(nodes, key=needs.depth) if guarded else ():
        guarding.visit(node)

    def values(old: Sequence[Node]) -> list[Expr]:
        return guarding.run([x for node in old for x in _values_of(node)], lambda _: False)

    roots, safe = values(roots), [*guarding.guards, *values(needs.guards)]
    if budget is not None or not shared:
        return _moved(roots, safe, binder, budget)
    try:
        return _moved(roots, safe, binder, _Budget(nodes))
    except _TooManyCopies:
        return _moved(roots, [*safe, *values(shared)], binder, None)


def _moved(
    roots: list[Expr], safe: list[Expr], binder: Binder | None, budget: _Budget | None
) -> list[Expr]:
    """`roots`, with the risky nodes moved into the bodies that need them, except the `safe`."""
    nodes = region(roots, binder)
    sure = surely_needed([*roots, *safe], nodes)
    if branches := _branches_for_optional(nodes, risky_nodes(nodes, sure)):
        edited = edit([*roots, *safe], branches, binder)
        roots = edited[: len(roots)]
        nodes = region(roots, binder)
        sure = surely_needed(edited, nodes)
    risky = risky_nodes(nodes, sure)
    edits: dict[Expr, Expr] = {}
    for node in nodes:
        if isinstance(node, Compound) and node in sure and _has_work_to_defer(node, risky):
            with building_for(node.origin):
                edits.update(zip(node.results, node.rebuild(_Deferral(risky, budget)), strict=True))
    return edit(roots, edits, binder) if edits else roots


def _has_conditions(node: Node) -> bool:
    return isinstance(node, Compound) or is_optional(node)


def _branches_for_optional(nodes: Sequence[Node], risky: set[Node]) -> dict[Expr, Expr]:
    marked = [x for x in nodes if is_optional(x) and x.inputs[0] in risky]
    trusted = _trusted(nodes, risky) if marked else set()
    return {
        x: only_if(x.inputs[1], x.inputs[:1])[0]
        if x not in trusted and risky.isdisjoint(computed_in(x.shape))
        else x.inputs[0]
        for x in marked
    }


def _has_work_to_defer(node: Compound, risky: set[Node]) -> bool:
    inside = (inner for body in node.bodies for inner in body.nodes)
    is_nested = node.can_fail and any(map(_has_conditions, inside))
    return is_nested or not risky.isdisjoint(node.free)


def _guarded_and_shared(nodes: Sequence[Node], needs: Needs) -> tuple[list[Node], list[Node]]:
    """The risky nodes to put behind guards, and those that should have one but cannot.

    A guard is wanted where moving a node would copy it, run it at every step, or nest it deeply.
    Only the first such node of a chain needs one. What follows it may always run, on its zeros.
    """
    risky = needs.risky
    #: For each risky node, the one body that it would move into, or None if it wants a guard.
    homes: dict[Node, object] = {}
    for node in reversed(nodes):
        uses: list[tuple[Node, object]] = [(dep, homes.get(node)) for dep in node.deps]
        if isinstance(node, Compound):
            is_once = node not in risky and not isinstance(node, Loop)
            uses = [(x, homes.get(node)) for x in node.strict]
            uses += ((x, body if is_once else None) for body in node.bodies for x in body.free)
        elif is_optional(node):
            uses = [(node.inputs[0], None)]
        for dep, home in uses:
            if dep in risky:
                homes[dep] = home if homes.get(dep, home) is home else None
    trusted, chosen = _trusted(nodes, risky), []
    unguarded: set[Node] = set()
    for node in filter(risky.__contains__, nodes):
        if node.can_fail or not unguarded.isdisjoint(node.deps):
            if homes.get(node) is None and _can_be_guarded(node, needs, trusted):
                chosen.append(node)
            else:
                unguarded.add(node)
    return chosen, [x for x in nodes if x in unguarded and x.can_fail and homes.get(x) is None]


def _can_be_guarded(node: Node, needs: Needs, trusted: set[Node]) -> bool:
    need = needs[node]
    # The guard's test must not itself depend on the node, through a body that uses it.
    if not isinstance(need, Expr) or needs.depth(need) >= needs.depth(node):
        return False
    if isinstance(node, Expr) and isinstance(node.op, Result):
        return False
    values = _values_of(node)
    sizes = computed_in(dim for x in values for dim in x.shape)
    return trusted.isdisjoint(values) and needs.risky.isdisjoint(sizes)


def _trusted(nodes: Sequence[Node], risky: set[Node]) -> set[Node]:
    """The sizes and checked indices. Their users trust them, so a guard's zeros will not do."""
    trusted: set[Node] = set()
    for node in reversed(nodes):
        if isinstance(node, Compound):
            used = [*node.strict, *node.free]
            trusted.update(computed_in(dim for x in used for dim in x.shape))
            trusted.update(node.strict[len(node.operands) :])
        elif isinstance(node, Expr) and node in risky:
            trusted.update(node.deps[len(node.inputs) :])
            if isinstance(node.op, Gather | Scatter):
                trusted.update(node.inputs[1 + isinstance(node.op, Scatter) :])
        if node in trusted and not (isinstance(node, Expr) and isinstance(node.op, CheckedIndex)):
            trusted.update(x for x in node.deps if not isinstance(x, Expr) or x.dtype.kind == "i")
    return trusted


def _values_of(node: Node) -> Sequence[Expr]:
    assert isinstance(node, Compound | Expr)
    return node.results if isinstance(node, Compound) else [node]


class _Guarding(Rewriter):
    """Puts each node of `tests` in a branch, which gives zeros unless its test holds."""

    def __init__(self, tests: dict[Node, Expr | bool | None]) -> None:
        super().__init__({})
        self.tests = tests
        self.guards: list[Expr] = []

    def visit(self, node: Node) -> None:
        if node in self.done:
            return
        super().visit(node)
        if isinstance(test := self.tests.get(node), Expr):
            new = self.done[node] if isinstance(node, Compound) else [self.done[node]]
            with building_for(node.origin):
                guarded = only_if(self.run([test])[0], new)
            self.guards += guarded
            self.done[node] = guarded if isinstance(node, Compound) else guarded[0]


class _Deferral:
    """Rebuilds a compound with the `risky` nodes inside its bodies."""

    def __init__(self, risky: set[Node], budget: _Budget | None) -> None:
        self.risky, self.budget = risky, budget

    def operand(self, x: Expr) -> Expr:
        return x

    def size(self, dim: Dim) -> Dim:
        return dim

    def body(self, body: Body, params: Sequence[Expr]) -> list[Expr]:
        if self.budget is not None:
            self.budget.spend(toposort(body.free, self.risky.__contains__))
        results = Rewriter({}).body(body, params)
        results = confine(results, params[0], self.risky.__contains__, everything=False)
        (binder,) = params[0].scope
        return defer_failures(results, binder, self.budget)
