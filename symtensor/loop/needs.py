"""When a node is needed: always, or only if some branch runs or some loop has steps.

A node is "sure" if it is needed whatever the data. It is "risky" if it is not sure, and it can fail
or depends on a risky node. A risky node must not run unless it is needed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeGuard

from symtensor.expr.graph import Body, Compound, downstream, toposort
from symtensor.expr.leaves import SizeValue, size_value
from symtensor.expr.node import Expr, Node
from symtensor.expr.primitives.elementwise import is_call
from symtensor.expr.primitives.markers import NeededIf
from symtensor.expr.primitives.promotion import is_zero
from symtensor.expr.size import is_at_least
from symtensor.loop.control import Cond, While, released
from symtensor.loop.loop import Loop

#: When a node is needed. True means always, a bool Scalar is a test that can be made before the
#: node runs, and None means that there is no such test.
Need = Expr | bool | None


def surely_needed(roots: Iterable[Node], nodes: Sequence[Node]) -> set[Node]:
    """Those of the sorted `nodes`, and of their deps, that `roots` need whatever the data."""
    # A print stays where it was built. Copied into each body that needs it, it would repeat.
    sure: set[Node] = {*roots, *(node for node in nodes if node.has_effect)}
    for node in reversed(nodes):
        if node in sure and isinstance(node, Compound):
            sure.update(node.strict, _surely_used(node))
        elif node in sure:
            sure.update(node.deps[1:] if is_optional(node) else node.deps)
    return sure


def is_optional(node: Node) -> TypeGuard[Expr]:
    """Whether `node` needs its first input only if its second holds."""
    return isinstance(node, Expr) and isinstance(node.op, NeededIf)


def _surely_used(node: Compound) -> set[Node]:
    if isinstance(node, Loop):
        return used_by_every_run(node.body) if is_at_least(node.length, 1) else set()
    if isinstance(node, While):
        return used_by_every_run(node.test)
    return set.intersection(*map(used_by_every_run, node.bodies))


def used_by_every_run(body: Body) -> set[Node]:
    """The free nodes that `body` needs whatever the data."""
    return surely_needed(body.results, body.nodes).intersection(body.free)


def has_steps(loop: Loop) -> Expr:
    """Whether `loop` runs at all."""
    return size_value(loop.length) > 0


def risky_nodes(nodes: Sequence[Node], sure: set[Node]) -> set[Node]:
    """The risky nodes among the sorted `nodes`, given those that are `sure`."""
    unsure = [node for node in nodes if node not in sure]
    return downstream(unsure, (node for node in unsure if node.can_fail))


class Needs:
    """Finds the risky nodes of one region. `needs[node]` is the Need of a node."""

    def __init__(self, roots: Sequence[Node], nodes: Sequence[Node]) -> None:
        self._logic = _Logic()
        self._needs: dict[Node, Need] = {}
        self._depths: dict[Node, int] = {}
        #: Branches whose predicate is their own need. They may always run, as they do their work
        #: only when it is needed.
        self.guards: list[Cond] = []
        self.sure = surely_needed(roots, nodes)
        self.risky = risky_nodes(nodes, self.sure)
        self._nodes = set(nodes)
        if self.risky:
            self._needs = self._spread(self.sure, nodes, self.risky.__contains__, lambda x: x)
        if self.guards:
            self.sure = surely_needed([*roots, *self.guards], nodes)
            self.risky = risky_nodes(nodes, self.sure)

    def __getitem__(self, node: Node) -> Need:
        return self._needs.get(node) if node in self.risky else True

    def depth(self, node: Node) -> int:
        """The most risky nodes on any path that ends at `node`."""
        depths = self._depths
        for x in toposort([node], lambda x: x not in depths):
            depths[x] = max(map(depths.__getitem__, x.deps), default=0) + (x in self.risky)
        return depths[node]

    def _is_guard(self, node: Cond, need: Need) -> bool:
        if any(x.can_fail for x in node.bodies[1].nodes) or node not in self._nodes:
            return False
        is_safe = self.risky.isdisjoint([node.predicate, *node.bodies[1].free])
        return is_safe and need is self._logic.canonical(node.predicate)

    def _spread(
        self,
        sure: Iterable[Node],
        nodes: Sequence[Node],
        matters: Callable[[Node], bool],
        outside: Callable[[Expr], Expr | None],
    ) -> dict[Node, Need]:
        """Pass needs back from the `sure` nodes to each dep that `matters`.

        `outside` rewrites a test so that it can be made before the body runs, or gives None.
        """
        needs: dict[Node, Need] = dict.fromkeys(sure, True)
        for node in reversed(nodes):
            if isinstance(node, Cond) and self._is_guard(node, needs.get(node)):
                self.guards.append(node)
                needs[node] = True
            if node not in needs or not any(map(matters, node.deps)):
                continue
            uses: list[tuple[Node, Need]] = [(dep, True) for dep in node.deps]
            if is_optional(node):
                uses[0] = node.inputs[0], self._test(outside(node.inputs[1]))
            elif isinstance(node, Compound):
                uses = [(dep, True) for dep in (*node.strict, *_surely_used(node))]
                for body in node.bodies:
                    runs = self._runs(node, body, outside)
                    inside = self._of_body(body, matters, outside)
                    uses += ((x, self._logic.both(runs, need)) for x, need in inside.items())
            for dep, need in uses:
                if matters(dep):
                    need = self._logic.both(needs[node], need)
                    needs[dep] = self._logic.either(needs[dep], need) if dep in needs else need
        return needs

    def _runs(self, node: Compound, body: Body, outside: Callable[[Expr], Expr | None]) -> Need:
        if isinstance(node, While):
            return True if body is node.test else None
        if isinstance(node, Loop) and is_at_least(node.length, 1):
            return True
        assert isinstance(node, Cond | Loop)
        known = outside(node.predicate if isinstance(node, Cond) else has_steps(node))
        return self._test(known if known is None or body is node.bodies[0] else ~known)

    def _test(self, test: Expr | None) -> Need:
        if test is None or not self.risky.isdisjoint(toposort([test], self._is_unsure)):
            return None
        return self._logic.canonical(test)

    def _is_unsure(self, node: Node) -> bool:
        return node not in self.sure

    def _of_body(
        self, body: Body, matters: Callable[[Node], bool], outside: Callable[[Expr], Expr | None]
    ) -> dict[Node, Need]:
        """When one run of `body` needs each free node that `matters`."""
        free = list(filter(matters, body.free))
        if not free:
            return {}

        def beforehand(predicate: Expr) -> Expr | None:
            inside = toposort([predicate], body.holds)
            if any(x.can_fail or x.has_effect for x in inside):
                return None
            (moved,) = released(body, [predicate])
            return None if body.holds(moved) else outside(moved)

        sure = surely_needed(body.results, body.nodes)
        needs = self._spread(
            sure, body.nodes, downstream(body.nodes, free).__contains__, beforehand
        )
        return {x: needs[x] for x in free if x in needs}


class _Logic:
    """Builds formulas in `&`, `|` and `~`, so that equal formulas are the same node."""

    def __init__(self) -> None:
        self._by_key: dict[Any, Expr] = {}
        self._canonical: dict[Node, Expr] = {}

    def canonical(self, test: Expr) -> Expr:
        """The one node for `test`."""

        def is_new_formula(x: Node) -> bool:
            return x not in self._canonical and isinstance(x, Expr) and _is_connective(x)

        for x in toposort([test], is_new_formula):
            assert isinstance(x, Expr)
            key = (x.op, frozenset(self.canonical(y).serial for y in x.inputs))
            self._canonical[x] = self._by_key.setdefault(key, x)
        if test not in self._canonical:
            self._canonical[test] = self._by_key.setdefault(_key_of(test), test)
        return self._canonical[test]

    def both(self, a: Need, b: Need) -> Need:
        if isinstance(a, Expr) and isinstance(b, Expr):
            return a if a is b else self.canonical(a & b)
        return b if a is True else a if b is True else None

    def either(self, a: Need, b: Need) -> Need:
        if isinstance(a, Expr) and isinstance(b, Expr):
            return a if a is b else self.canonical(a | b)
        return True if a is True or b is True else None


def _is_connective(x: Expr) -> bool:
    return any(is_call(x, name) for name in ("bitwise_and", "bitwise_or", "invert"))


def _key_of(test: Expr) -> Any:
    """Equal keys for the tests that a loop has steps, which each pass builds afresh."""
    if is_call(test, "greater") and isinstance(test.inputs[0].op, SizeValue):
        return test.inputs[0].op if is_zero(test.inputs[1]) else test.serial
    return test.serial
