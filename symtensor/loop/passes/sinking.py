"""Moving work to after a loop: outputs that no carry needs, and sums over its steps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from symtensor import costs
from symtensor.expr.dtypes import FLOAT32
from symtensor.expr.graph import downstream, region, toposort, users_of
from symtensor.expr.node import Expr, Node
from symtensor.expr.origin import building_for
from symtensor.expr.primitives.elementwise import is_call
from symtensor.expr.primitives.products import Matmul
from symtensor.expr.primitives.promotion import Cast, cast, is_zero
from symtensor.expr.primitives.reductions import Reduce
from symtensor.expr.primitives.shapes import Broadcast, Reshape, Transpose, reshaped
from symtensor.expr.rewrite import inherit
from symtensor.expr.size import estimate
from symtensor.loop.batching import batched
from symtensor.loop.loop import Carry, Loop, Step
from symtensor.loop.passes.motion import (
    POINTWISE,
    VIEWS,
    gains,
    has_outer_shape,
    mover,
    rows_of,
    sequence_only,
)


class Addition(NamedTuple):
    """A node that adds `term` to a running sum, or subtracts it."""

    node: Expr
    term: Expr


def _late_work(loop: Loop, outputs: Sequence[Expr], nexts: Sequence[Expr]) -> set[Node]:
    """The nodes to compute after the loop.

    These are the nodes that gain by it and those that follow from them, if no carry needs them.
    """
    nodes = region([*nexts, *outputs], loop.body.binder)
    recurrent, users, can_move = set(region(nexts, loop.body.binder)), users_of(nodes), mover(loop)
    late: set[Node] = set()
    for node in reversed(nodes):
        if node not in recurrent and can_move(node) and late.issuperset(users.get(node, ())):
            late.add(node)
    return late & downstream(nodes, (node for node in late if gains(node, loop)))


def _computed_after(
    loop: Loop, carries: Sequence[Carry], outputs: Sequence[Expr], late: set[Node]
) -> tuple[Sequence[Expr], list[Expr]]:
    """The last carries, and `outputs` stacked, with the `late` nodes computed after the loop."""
    early = sequence_only(loop)

    def leaves(x: Node) -> bool:
        if not isinstance(x, Expr) or not x.deps or not has_outer_shape(x, loop):
            return False
        is_view = isinstance(x.op, Broadcast | Reshape | Transpose) and len(x.deps) == 1
        return x in late or is_view or (x in early and isinstance(x.op, POINTWISE | VIEWS))

    moved = toposort(outputs, lambda node: loop.body.holds(node) and leaves(node))
    used = [*(dep for node in moved for dep in node.deps), *outputs]
    rows = rows_of(loop)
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


def _additions(carry: Carry, users: dict[Node, list[Node]], results: set[Expr]) -> list[Addition]:
    """The terms that each step adds to a carry, in order, or [] if it has other uses."""
    found, total = [], carry.param
    while total is not carry.next:
        (user, *others) = users.get(total, [total])
        if others or total in results or not isinstance(user, Expr) or user is total:
            return []
        a, b = user.inputs if len(user.inputs) == 2 else (total, total)
        if a is b or not (is_call(user, "add") or (is_call(user, "subtract") and a is total)):
            return []
        found.append(Addition(user, b if a is total else a))
        total = user
    return [] if total in users else found


def _addends(x: Expr, users: dict[Node, list[Node]]) -> list[Expr]:
    found, pending = [], [x]
    while pending:
        x = pending.pop()
        is_widening = isinstance(x.op, Cast) and x.inputs[0].dtype == FLOAT32
        if (is_call(x, "add") or is_widening) and len(users.get(x, ())) == 1:
            pending += reversed(x.inputs)
        else:
            found.append(x)
    return found


def _is_weight_gradient(term: Expr, loop: Loop) -> bool:
    """Whether a term is a product whose factors are cheaper to keep than to multiply each step."""
    if not isinstance(term.op, Matmul) or term.ndim != 2:
        return False
    if not all(loop.body.holds(x) and has_outer_shape(x, loop) for x in term.inputs):
        return False
    size, factors = estimate(term.size), sum(estimate(x.size) for x in term.inputs)
    steps = loop.length if isinstance(loop.length, int) else costs.LIKELY_STEPS
    is_cached = steps * factors <= costs.CACHED_HISTORY
    return size > costs.REGISTER_STATE and factors <= (2 * size if is_cached else size)


def _sums(loop: Loop, users: dict[Node, list[Node]]) -> dict[int, list[Addition]]:
    """The additions to each carry that is just a running sum, by the carry's position."""
    sums: dict[int, list[Addition]] = {}
    for i, carry in enumerate(loop.carries):
        others = {x for j, x in enumerate(loop.body.results) if j != i}
        additions = _additions(carry, users, others)
        if additions and carry.next not in others and carry.param.dtype.kind == "f":
            sums[i] = additions
    return sums


def _costly(loop: Loop, sums: dict[int, list[Expr]]) -> set[Node]:
    """The nodes behind the narrow terms of `sums` that are faster to compute after the loop."""
    nexts = [carry.next for i, carry in enumerate(loop.carries) if i not in sums]
    narrow = [x for terms in sums.values() for x in terms if estimate(x.size) < costs.NARROW_STEP]
    # What the sequences alone decide is moved before the loop, and needs no history.
    costly = _late_work(loop, [*loop.outputs, *narrow], nexts) - sequence_only(loop)
    return costly & downstream(
        region(narrow, loop.body.binder), (x for x in costly if gains(x, loop))
    )


def keeps_order(total: Expr, loop: Loop) -> bool:
    """Whether a running sum must keep its order, as a user's float32 sum must to match NumPy."""
    return total.dtype == FLOAT32 and not loop.header.is_adjoint


def separate_sums(loop: Loop) -> Sequence[Expr] | None:
    """Give a user's running sum a loop of its own, which adds its terms in the same order.

    The terms become outputs of the first loop, which later passes can move. Costly terms can then
    run in lanes, and sums over a batch in blocks of rows.
    """
    if loop.header.is_adjoint or not (loop.feeds or loop.outputs):
        return None
    sums = _sums(loop, users_of(loop.body.nodes))
    terms = {i: [x.term for x in additions] for i, additions in sums.items()}
    costly = _costly(loop, terms)

    def gains_apart(x: Expr) -> bool:
        if x in costly or estimate(x.size) >= costs.NARROW_STEP or not keeps_order(x, loop):
            return x in costly
        is_batched = any(carry.param.ndim > 1 for carry in loop.carries)
        ops = (y.op for y in region([x], loop.body.binder) if isinstance(y, Expr))
        return is_batched and any(isinstance(op, Reduce) for op in ops)

    leaving = [i for i in sums if any(map(gains_apart, terms[i]))]
    if not leaving:
        return None
    staying = [i for i in range(len(loop.carries)) if i not in leaving]
    outputs = [*loop.outputs, *(x for i in leaving for x in terms[i])]
    first = loop.variant([loop.carries[i] for i in staying], outputs=outputs)
    histories = iter(first.fors[len(loop.outputs) :])
    step, carries, feeds = Step(loop.name), [], []
    for i in leaving:
        total = param = step.like(loop.carries[i].param)
        inherit(param, loop.carries[i].param)
        for node, term in sums[i]:
            feeds.append(step.feed(next(histories), term.name or "term"))
            with building_for(node.origin):
                total = node.op(total, feeds[-1].param)
        carries.append(Carry(param, loop.carries[i].init, total))
    second = Loop(replace(loop.header, name=f"{loop.name}_sum"), step.index, carries, feeds, [])
    finals = dict(zip([*staying, *leaving], [*first.finals, *second.finals], strict=True))
    return [*(finals[i] for i in sorted(finals)), *first.fors[: len(loop.outputs)]]


def sink_sums(loop: Loop) -> Sequence[Expr] | None:
    """Compute sums over steps after the loop.

    A sum of matrix products becomes one product, and a sum of costly scalars runs in lanes.
    """
    users, sums = users_of(loop.body.nodes), {}
    for i, additions in _sums(loop, users).items():
        if not keeps_order(loop.carries[i].param, loop):
            sums[i] = [
                x
                for node, term in additions
                for x in ([-term] if is_call(node, "subtract") else _addends(term, users))
            ]
    costly = _costly(loop, sums) if loop.header.is_adjoint else set()
    carries, wanted = list(loop.carries), []
    leaving: list[tuple[int, Expr]] = []
    for i, terms in sums.items():
        gone = [x for x in terms if x in costly or _is_weight_gradient(x, loop)]
        if gone:
            dtype = carries[i].param.dtype
            staying = (cast(x, dtype) for x in terms if not any(x is y for y in gone))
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
            total = x.op(left.T, right)
        total = cast(total, totals[i].dtype)
        unchanged = carries[i].next is carries[i].param and totals[i] is finals[i]
        starts_at_zero = unchanged and is_zero(carries[i].init)
        totals[i] = total if starts_at_zero else totals[i] + total
        totals[i].name, totals[i].note = carries[i].param.name, carries[i].param.note
    return [*totals, *stacked[: len(loop.outputs)]]


def _all_rows(stack: Expr) -> Expr:
    return reshaped(stack, (stack.shape[0] * stack.shape[1], stack.shape[2]))
