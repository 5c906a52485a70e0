"""Moving work to before a loop: invariants that can fail, and work on the sequences alone."""

from __future__ import annotations

from collections.abc import Sequence

from symtensor.expr.graph import downstream, toposort
from symtensor.expr.node import Expr, Node
from symtensor.expr.origin import building_for
from symtensor.expr.primitives.checks import CheckedIndex
from symtensor.expr.primitives.elementwise import CHEAP, Elementwise
from symtensor.expr.primitives.markers import Pin
from symtensor.expr.primitives.shapes import Broadcast, Slice
from symtensor.expr.size import estimate, is_at_least
from symtensor.loop.batching import batched
from symtensor.loop.confine import only_if
from symtensor.loop.control import released
from symtensor.loop.loop import Loop, Step
from symtensor.loop.needs import has_steps
from symtensor.loop.passes.motion import (
    VIEWS,
    gains,
    has_outer_shape,
    rows_of,
    sequence_only,
)


def hoist_invariants(loop: Loop, before_derivatives: bool = False) -> Sequence[Expr] | None:
    """Invariants that can fail are computed once before the loop, if it has any steps.

    Without steps they are zeros. A derivative might use such an index outside the loop, where it
    need not be in range, so `before_derivatives` indices leave only a loop that surely runs.
    """
    pins = [x for x in loop.body.nodes if isinstance(x, Expr) and _is_pin(x, loop)]
    if not pins:
        return None
    varying: set[Node] = set(loop.body.params)
    for node in loop.body.nodes:
        deps = node.deps[:1] if isinstance(node, Expr) and _is_pin(node, loop) else node.deps
        if node.has_effect or not varying.isdisjoint(deps):
            varying.add(node)
    used = [*(dep for node in loop.body.nodes if node in varying for dep in node.deps)]
    used += loop.body.results
    frontier = [x for x in dict.fromkeys(used) if loop.body.holds(x) and x not in varying]
    if before_derivatives and not is_at_least(loop.length, 1):
        frontier = [x for x in frontier if not _is_checked_index(x)]
    invariants = [x for x in frontier if isinstance(x, Expr) and has_outer_shape(x, loop)]
    if len(invariants) < len(frontier) or not invariants or loop.has_effect:
        return None
    values = released(loop.body, invariants)
    if not is_at_least(loop.length, 1):
        values = _only_if(has_steps(loop), values, set(loop.free))
    return loop.variant(replacing=dict(zip(invariants, values, strict=True))).results


def _is_pin(x: Expr, loop: Loop) -> bool:
    return isinstance(x.op, Pin) and x.inputs[1] is loop.index


def _is_checked_index(x: Node) -> bool:
    while isinstance(x, Expr) and isinstance(x.op, VIEWS):
        x = x.inputs[0]
    return isinstance(x, Expr) and isinstance(x.op, CheckedIndex)


def _only_if(predicate: Expr, values: list[Expr], outside: set[Expr]) -> list[Expr]:
    def is_new(node: Node) -> bool:
        return node not in outside

    nodes = toposort(values, is_new)
    risky = downstream(nodes, (node for node in nodes if node.can_fail))
    guarded = [x for x in values if x in risky]
    results = dict(zip(guarded, only_if(predicate, guarded, is_new), strict=True))
    return [results.get(x, x) for x in values]


def hoist_sequence_work(loop: Loop) -> Sequence[Expr] | None:
    """Costly work that depends on sequences alone is done before the loop."""
    early = sequence_only(loop)
    moved: set[Node] = set()
    for x in loop.body.nodes:
        if x in early and isinstance(x, Expr):
            sources = [y for y in x.inputs if y in moved]
            follows = any(estimate(x.size) <= estimate(y.size) for y in sources)
            if gains(x, loop) or (follows and not isinstance(x.op, Slice)):
                moved.add(x)
    staying = toposort(loop.body.results, lambda n: loop.body.holds(n) and n not in moved)
    used = [*(dep for node in staying for dep in node.deps), *loop.body.results]
    frontier = [x for x in dict.fromkeys(used) if x in moved and isinstance(x, Expr)]
    if not frontier:
        return None
    sequences = batched(frontier, rows_of(loop), loop.length)
    step = Step.of(loop)
    feeds = [step.feed(sequence, x.name) for x, sequence in zip(frontier, sequences, strict=True)]
    replacing = {x: feed.param for x, feed in zip(frontier, feeds, strict=True)}
    for x, param in replacing.items():
        param.hint = x.hint
    return loop.variant(feeds=[*loop.feeds, *feeds], replacing=replacing).results


def inline_sequences(loop: Loop, users: dict[Node, list[Node]]) -> Sequence[Expr] | None:
    """A sequence that is a cheap function of one array is computed by the step, not stored."""
    step = Step.of(loop)
    feeds = {feed.sequence: feed for feed in loop.feeds}

    def is_cheap(x: Node) -> bool:
        if not isinstance(x, Expr) or len(users.get(x, ())) != 1:
            return False
        return isinstance(x.op, Elementwise) and x.op.row.cost == CHEAP

    replacing = {}
    for param, sequence in loop.feeds:
        cone = [x for x in toposort([sequence], is_cheap) if isinstance(x, Expr)]
        sources = dict.fromkeys(y for x in cone for y in x.inputs if not is_cheap(y))
        stored = [y for y in sources if y not in feeds and not isinstance(y.op, Broadcast)]
        if not cone or len(stored) > 1:
            continue
        elements = {y: feeds.setdefault(y, step.feed(y, y.name)).param for y in sources}
        for x in cone:
            with building_for(x.origin):
                elements[x] = x.op(*map(elements.__getitem__, x.inputs))
        elements[sequence].name, elements[sequence].hint = param.name, param.hint
        replacing[param] = elements[sequence]
    if not replacing:
        return None
    return loop.variant(feeds=list(feeds.values()), replacing=replacing).results
