"""A loop reads from a history what an earlier loop has computed in the same step.

Differentiation chooses what to save while sizes may still be names, and for any number of steps.
This saves more, once both loops and their sizes are known.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeGuard

from symtensor import costs
from symtensor.expr.graph import downstream, region
from symtensor.expr.node import Binder, Expr, Node
from symtensor.expr.origin import building_for
from symtensor.expr.primitives.elementwise import TRANSCENDENTAL, Elementwise
from symtensor.expr.pruning import prune
from symtensor.expr.rewrite import edit, in_every_region
from symtensor.expr.size import Dim, computed_in, estimate
from symtensor.loop.loop import For, Loop, Step
from symtensor.loop.naming import label_of
from symtensor.loop.needs import risky_nodes, surely_needed
from symtensor.loop.passes.motion import has_outer_shape

#: Given the earlier loop, the later one, and the earlier twin of each node that the later one
#: repeats, this picks some of those nodes.
Choice = Callable[[Loop, Loop, dict[Expr, Expr]], list[Expr]]


def reusing(roots: Sequence[Expr], choose: Choice) -> Sequence[Expr]:
    """Equal expressions, in which the chosen nodes are read and not computed again."""
    return prune(in_every_region(roots, partial(_in_region, choose=choose)))


def reuse_functions(roots: Sequence[Expr], are_short: bool) -> Sequence[Expr]:
    """Keep the exponentials and their like of a recurrence, if their histories are small.

    If named lengths `are_short`, the caller has checked the `reusable_bytes`.
    """
    return reusing(roots, partial(_slow_functions, are_short=are_short))


def reusable_bytes(nodes: Sequence[Node]) -> list[Dim]:
    """For each loop of a named length, the most that it could keep beyond its usual histories."""
    loops = [node for node in nodes if isinstance(node, Loop)]
    found = []
    for loop in loops if any(x.header.is_adjoint for x in loops) else []:
        state = sum(estimate(carry.param.size) for carry in loop.carries)
        usual = max(costs.SAVED_ELEMENTS, costs.SAVED_GROWTH * state)
        slow = [x for x in loop.body.nodes if _is_slow(x) and estimate(x.size) > usual]
        step = sum(x.size * x.dtype.itemsize for x in slow if not computed_in(x.shape))
        if step != 0 and _is_named(loop.length):
            found.append(loop.length * step)
    return found


def _is_named(length: Dim) -> bool:
    return not isinstance(length, int) and not computed_in([length])


def _is_slow(x: Node) -> TypeGuard[Expr]:
    is_function = isinstance(x, Expr) and isinstance(x.op, Elementwise)
    return is_function and x.op.row.cost >= TRANSCENDENTAL  # type: ignore[attr-defined]


def _slow_functions(
    earlier: Loop, later: Loop, twins: dict[Expr, Expr], are_short: bool
) -> list[Expr]:
    slow = [x for x in twins if _is_slow(x)]
    if not slow or not all(isinstance(x.size, int) for x in slow):
        return []
    body, nexts = earlier.body, [carry.next for carry in earlier.carries]
    # Other work leaves the loop, or may fail where nothing needs it.
    chain = downstream(region(nexts, body.binder), (carry.param for carry in earlier.carries))
    chain -= risky_nodes(body.nodes, surely_needed(body.results, body.nodes))
    slow = [x for x in slow if twins[x] in chain]
    step = sum(estimate(x.size) * x.dtype.itemsize for x in slow)
    fits = isinstance(later.length, int) and later.length * step <= costs.REUSED_BYTES
    if fits or (are_short and _is_named(later.length)):
        return slow
    return [x for x in slow if estimate(x.size) <= costs.SAVED_ELEMENTS]


def _in_region(roots: Sequence[Expr], binder: Binder | None, choose: Choice) -> Sequence[Expr]:
    while True:
        loops = [node for node in region(roots, binder) if isinstance(node, Loop)]
        pairs = (
            (earlier, later)
            for later in loops
            for earlier in dict.fromkeys(x.loop for x in later.sequences if isinstance(x, For))
            if earlier in loops
        )
        edits = next(filter(None, (_saving(*pair, choose) for pair in pairs)), None)
        if edits is None:
            return roots
        roots = edit(roots, edits, binder)


def _saving(earlier: Loop, later: Loop, choose: Choice) -> dict[Expr, Expr]:
    """New results for both loops, if the later one repeats work that is worth keeping."""
    twins = _twins(earlier, later)
    computed = {x: y for x, y in twins.items() if x.inputs and has_outer_shape(x, later)}
    repeated = choose(earlier, later, computed)
    if not repeated:
        return {}
    recording = earlier.variant(outputs=[*earlier.outputs, *(twins[x] for x in repeated)])
    histories = zip(recording.fors[len(earlier.outputs) :], repeated, strict=True)
    with building_for(later.origin):
        feeds = [Step.of(later).feed(history, label_of(x)) for history, x in histories]
    fed = {x: feed.param for x, feed in zip(repeated, feeds, strict=True)}
    reading = later.variant(feeds=[*later.feeds, *feeds], replacing=fed)
    edits = dict(zip(earlier.results, recording.results, strict=False))
    return edits | dict(zip(later.results, reading.results, strict=True))


def _twins(earlier: Loop, later: Loop) -> dict[Expr, Expr]:
    """The nodes of the later loop's step that the earlier one computes in the same step."""
    elements = {sequence: param for param, sequence in earlier.feeds}
    elements.update(zip(earlier.fors, earlier.outputs, strict=True))
    twins = {param: elements[x] for param, x in later.feeds if x in elements}
    twins[later.index] = earlier.index
    known: dict[tuple[Any, ...], Expr] = {}
    for x in earlier.body.nodes:
        if isinstance(x, Expr) and x.inputs and not x.op.has_effect:
            known[x.op, *(y.serial for y in x.inputs)] = x
    for x in later.body.nodes:
        if isinstance(x, Expr) and x.inputs:
            twin = known.get((x.op, *(twins.get(y, y).serial for y in x.inputs)))
            twins.update({} if twin is None else {x: twin})
    return twins
