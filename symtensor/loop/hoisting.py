"""Moving work out of loops, where it runs once for all steps, in lanes or as one product."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from symtensor.expr.checks import CheckedIndex
from symtensor.expr.elementwise import CHEAP, SLOW, Elementwise, Where, is_call
from symtensor.expr.gathering import Gather
from symtensor.expr.graph import downstream, region, toposort, users_of
from symtensor.expr.leaves import Iota, size_value
from symtensor.expr.markers import Pin, Resize
from symtensor.expr.node import Expr, Node
from symtensor.expr.products import Matmul
from symtensor.expr.promotion import Cast, is_zero
from symtensor.expr.reductions import Reduce
from symtensor.expr.shapes import Broadcast, Reshape, Slice, Transpose, reshaped
from symtensor.expr.size import computed_in, estimate, is_at_least
from symtensor.loop.batching import batched
from symtensor.loop.confine import only_if
from symtensor.loop.control import released
from symtensor.loop.loop import Carry, Loop, Step

#: With fewer elements than this, a step leaves most SIMD lanes idle.
_NARROW = 4
#: A product with fewer multiplications than this is as fast inside the loop.
_SMALL_PRODUCT = 256
#: An accumulator of up to this many elements stays in registers.
_SMALL_STATE = 64
#: How many times a step's own data a moved value may be, since it is kept for every step.
_GROWTH = 8

_VIEWS = Broadcast | Reshape | Slice | Transpose | Resize
_POINTWISE = Elementwise | Where | Cast


def hoist_invariants(loop: Loop) -> Sequence[Expr] | None:
    """Invariants that can fail are computed once before the loop, if it has any steps."""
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
    invariants = [x for x in frontier if isinstance(x, Expr) and _has_outer_shape(x, loop)]
    if len(invariants) < len(frontier) or not invariants or loop.has_effect:
        return None
    values = released(loop.body, invariants)
    if not is_at_least(loop.length, 1):
        values = _only_if(size_value(loop.length) > 0, values, set(loop.free))
    return loop.variant(replacing=dict(zip(invariants, values, strict=True))).results


def _is_pin(x: Expr, loop: Loop) -> bool:
    return isinstance(x.op, Pin) and x.inputs[1] is loop.index


def _only_if(predicate: Expr, values: list[Expr], outside: set[Expr]) -> list[Expr]:
    def is_new(node: Node) -> bool:
        return node not in outside

    nodes = toposort(values, is_new)
    risky = downstream(nodes, (node for node in nodes if node.can_fail))
    guarded = [x for x in values if x in risky]
    results = dict(zip(guarded, only_if(predicate, guarded, is_new), strict=True))
    return [results.get(x, x) for x in values]


def _has_outer_shape(x: Expr, loop: Loop) -> bool:
    return not any(map(loop.body.holds, computed_in(x.shape)))


def _gains(x: Node, loop: Loop) -> bool:
    """Whether computing `x` for all steps at once is much faster than step by step."""
    if not isinstance(x, Expr):
        return False
    if isinstance(x.op, Matmul) and x.ndim == 2:
        work = estimate(x.size * x.inputs[0].shape[1])
        return sum(map(loop.body.holds, x.inputs)) == 1 and work >= _SMALL_PRODUCT
    is_slow = isinstance(x.op, Elementwise) and x.op.row.cost >= SLOW and not x.op.row.libm
    return is_slow and x.dtype.kind == "f" and estimate(x.size) < _NARROW


def _mover(loop: Loop) -> Callable[[Node], bool]:
    """Tells which nodes may be computed for all steps at once."""
    limit = _GROWTH * sum(estimate(param.size) for param in loop.body.params)
    kinds = _VIEWS | _POINTWISE | Matmul | Reduce | Gather | CheckedIndex

    def can_move(x: Node) -> bool:
        if not isinstance(x, Expr) or not isinstance(x.op, kinds):
            return False
        fixed_sizes = not any(map(loop.body.holds, x.deps[len(x.inputs) :]))
        return fixed_sizes and _has_outer_shape(x, loop) and estimate(x.size) <= limit

    return can_move


def _sequence_only(loop: Loop) -> set[Node]:
    """The movable nodes that depend on no carry."""
    found: set[Node] = {loop.index, *(feed.param for feed in loop.feeds)}
    can_move = _mover(loop)
    for node in loop.body.nodes:
        if can_move(node) and all(dep in found or not loop.body.holds(dep) for dep in node.deps):
            found.add(node)
    return found


def _rows_of(loop: Loop) -> dict[Expr, Expr]:
    return {loop.index: Iota(loop.length)(), **dict(loop.feeds)}


def hoist_sequence_work(loop: Loop) -> Sequence[Expr] | None:
    """Costly work that depends on sequences alone is done before the loop."""
    early = _sequence_only(loop)
    moved: set[Node] = set()
    for x in loop.body.nodes:
        if x in early and isinstance(x, Expr):
            sources = [y for y in x.inputs if y in moved]
            follows = any(estimate(x.size) <= estimate(y.size) for y in sources)
            if _gains(x, loop) or (follows and not isinstance(x.op, Slice)):
                moved.add(x)
    staying = toposort(loop.body.results, lambda n: loop.body.holds(n) and n not in moved)
    used = [*(dep for node in staying for dep in node.deps), *loop.body.results]
    frontier = [x for x in dict.fromkeys(used) if x in moved and isinstance(x, Expr)]
    if not frontier:
        return None
    sequences = batched(frontier, _rows_of(loop), loop.length)
    step = Step.of(loop)
    feeds = [step.feed(sequence, x.name) for x, sequence in zip(frontier, sequences, strict=True)]
    replacing = {x: feed.param for x, feed in zip(frontier, feeds, strict=True)}
    return loop.variant(feeds=[*loop.feeds, *feeds], replacing=replacing).results


def _late_work(loop: Loop, outputs: Sequence[Expr], nexts: Sequence[Expr]) -> set[Node]:
    """The nodes that only `outputs` need, from the first that gains by leaving the loop."""
    nodes = region([*nexts, *outputs], loop.body.binder)
    recurrent, users, can_move = set(region(nexts, loop.body.binder)), users_of(nodes), _mover(loop)
    late: set[Node] = set()
    for node in reversed(nodes):
        if node not in recurrent and can_move(node) and late.issuperset(users.get(node, ())):
            late.add(node)
    return late & downstream(nodes, (node for node in late if _gains(node, loop)))


def _computed_after(
    loop: Loop, carries: Sequence[Carry], outputs: Sequence[Expr], late: set[Node]
) -> tuple[Sequence[Expr], list[Expr]]:
    """The last carries, and `outputs` stacked, with the `late` nodes computed after the loop."""
    early = _sequence_only(loop)

    def leaves(x: Node) -> bool:
        if not isinstance(x, Expr) or not x.deps or not _has_outer_shape(x, loop):
            return False
        is_view = isinstance(x.op, Broadcast | Reshape | Transpose) and len(x.deps) == 1
        return x in late or is_view or (x in early and isinstance(x.op, _POINTWISE | _VIEWS))

    moved = toposort(outputs, lambda node: loop.body.holds(node) and leaves(node))
    used = [*(dep for node in moved for dep in node.deps), *outputs]
    rows = _rows_of(loop)
    kept = [x for x in dict.fromkeys(used) if isinstance(x, Expr) and loop.body.holds(x)]
    kept = [x for x in kept if not leaves(x) and x not in rows]
    new = loop.variant(carries, outputs=kept)
    rows.update(zip(kept, new.fors, strict=True))
    return new.finals, batched(outputs, rows, loop.length)


def sink_outputs(loop: Loop) -> Sequence[Expr] | None:
    """Costly work that no carry needs is done after the loop, on histories."""
    late = _late_work(loop, loop.outputs, [carry.next for carry in loop.carries])
    if not late:
        return None
    finals, stacked = _computed_after(loop, loop.carries, loop.outputs, late)
    return [*finals, *stacked]


def _terms(carry: Carry, users: dict[Node, list[Node]], results: set[Expr]) -> list[Expr] | None:
    """What each step adds to a carry, if that is all that happens to it."""
    terms, total = [], carry.param
    while total is not carry.next:
        (user, *others) = users.get(total, [total])
        if others or total in results or not isinstance(user, Expr) or user is total:
            return None
        a, b = user.inputs if len(user.inputs) == 2 else (total, total)
        if a is b or not (is_call(user, "add") or (is_call(user, "subtract") and a is total)):
            return None
        terms += [-b] if is_call(user, "subtract") else _addends(b if a is total else a, users)
        total = user
    return None if total in users else terms


def _addends(x: Expr, users: dict[Node, list[Node]]) -> list[Expr]:
    found, pending = [], [x]
    while pending:
        x = pending.pop()
        if is_call(x, "add") and len(users.get(x, ())) == 1:
            pending += reversed(x.inputs)
        else:
            found.append(x)
    return found


def _is_weight_gradient(term: Expr, loop: Loop) -> bool:
    """Whether a term is a product whose factors are cheaper to keep than to multiply each step."""
    if not isinstance(term.op, Matmul) or term.ndim != 2:
        return False
    if not all(loop.body.holds(x) and _has_outer_shape(x, loop) for x in term.inputs):
        return False
    factors = sum(estimate(x.size) for x in term.inputs)
    return estimate(term.size) > _SMALL_STATE and factors <= 2 * estimate(term.size)


def sink_sums(loop: Loop) -> Sequence[Expr] | None:
    """Sums over steps leave the loop: of products as one product, of costly scalars in lanes."""
    users = users_of(loop.body.nodes)
    sums: dict[int, list[Expr]] = {}
    for i, carry in enumerate(loop.carries):
        others = {x for j, x in enumerate(loop.body.results) if j != i}
        terms = _terms(carry, users, others)
        if terms and carry.next not in others and carry.param.dtype.kind == "f":
            sums[i] = terms
    nexts = [carry.next for i, carry in enumerate(loop.carries) if i not in sums]
    narrow = [x for terms in sums.values() for x in terms if estimate(x.size) < _NARROW]
    # What the sequences alone decide is moved before the loop, and needs no history.
    costly = _late_work(loop, [*loop.outputs, *narrow], nexts) - _sequence_only(loop)
    costly &= downstream(region(narrow, loop.body.binder), (n for n in costly if _gains(n, loop)))
    carries, wanted = list(loop.carries), []
    leaving: list[tuple[int, Expr]] = []
    for i, terms in sums.items():
        gone = [x for x in terms if x in costly or _is_weight_gradient(x, loop)]
        if gone:
            staying = (x for x in terms if not any(x is y for y in gone))
            carries[i] = carries[i]._replace(next=sum(staying, carries[i].param))
            leaving += [(i, x) for x in gone]
    if not leaving:
        return None
    for _, x in leaving:
        wanted += [x] if x in costly else [x.inputs[0].T, x.inputs[1]]
    finals, stacked = _computed_after(loop, carries, [*loop.outputs, *wanted], set())
    totals, histories = list(finals), iter(stacked[len(loop.outputs) :])
    for i, x in leaving:
        if x in costly:
            total = next(histories).sum(0)
        else:
            left, right = (_all_rows(next(histories)) for _ in x.inputs)
            total = left.T @ right
        unchanged = carries[i].next is carries[i].param and totals[i] is finals[i]
        starts_at_zero = unchanged and is_zero(carries[i].init)
        totals[i] = total if starts_at_zero else totals[i] + total
        totals[i].name, totals[i].note = carries[i].param.name, carries[i].param.note
    return [*totals, *stacked[: len(loop.outputs)]]


def _all_rows(stack: Expr) -> Expr:
    return reshaped(stack, (stack.shape[0] * stack.shape[1], stack.shape[2]))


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
            elements[x] = x.op(*map(elements.__getitem__, x.inputs))
        elements[sequence].name = param.name
        replacing[param] = elements[sequence]
    if not replacing:
        return None
    return loop.variant(feeds=list(feeds.values()), replacing=replacing).results
