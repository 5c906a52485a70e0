"""Which values of a step its backward loop reads from a history, rather than computing again."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

from symtensor import costs
from symtensor.expr.extents import is_large
from symtensor.expr.graph import Body, Compound, Result, downstream, region, toposort, users_of
from symtensor.expr.node import Expr, Node
from symtensor.expr.primitives.elementwise import SLOW, Elementwise, Where, is_call
from symtensor.expr.primitives.factorisations import Factorisation
from symtensor.expr.primitives.gathering import Gather
from symtensor.expr.primitives.markers import Marker
from symtensor.expr.primitives.products import Matmul
from symtensor.expr.primitives.reductions import Reduce
from symtensor.expr.primitives.routines import StackedOp
from symtensor.expr.primitives.shapes import Broadcast, Concatenate, Reshape, Slice, Transpose
from symtensor.expr.rewrite import Rewriter
from symtensor.expr.size import Shape, computed_in, estimate
from symtensor.loop.control import Cond, While
from symtensor.loop.loop import Loop
from symtensor.loop.naming import label_of
from symtensor.loop.needs import risky_nodes, surely_needed
from symtensor.loop.passes.motion import has_outer_shape

_SELECTIONS = Marker | Broadcast | Reshape | Slice | Transpose | Concatenate | Gather | Where


class Recovery:
    """The values of a body that some `results` of its backward pass use, and that are saved.

    Whatever lies between those and the results is computed again.
    """

    def __init__(
        self, body: Body, results: Sequence[Expr], is_saved: Callable[[Node], bool]
    ) -> None:
        self._results = results
        roots, seen = list(results), set[Node]()
        used: dict[Node, None] = {}
        while roots:
            recomputed = toposort(
                roots, lambda x: x not in seen and body.holds(x) and not is_saved(x)
            )
            seen.update(recomputed)
            found = [*(dep for node in recomputed for dep in node.deps), *roots]
            new = [x for x in found if x not in used and isinstance(x, Expr) and is_saved(x)]
            used.update(dict.fromkeys(found))
            roots = [y for x in new for y in computed_in(x.shape)]
        values = [x for x in used if isinstance(x, Expr)]
        saved = list(filter(is_saved, values))
        self._outside = [x for x in values if not body.holds(x)]
        #: Those that have the same shape in each run of the body, and the others.
        self.regular = [x for x in saved if not any(map(body.holds, computed_in(x.shape)))]
        self.ragged = sorted(set(saved).difference(self.regular), key=lambda x: x.serial)

    def results(
        self, known: Mapping[Expr, Expr], from_tape: Callable[[Expr, Shape], Expr]
    ) -> list[Expr]:
        """The results, given the `regular` values and a way to get any other from its shape."""
        # The while loop that counts the steps has the same parameters, and must keep them.
        rewriter = Rewriter({**{x: x for x in self._outside}, **known})
        for x in self.ragged:
            rewriter.run(computed_in(x.shape))
            rewriter.done[x] = from_tape(x, tuple(map(rewriter.size, x.shape)))
            rewriter.done[x].hint = label_of(x)
        return rewriter.run(self._results)


class Outcomes:
    """The small results of the while loops in a body, which would have to run again to give them.

    The number of steps is among those, and so is what a branch passes on from such a loop.
    """

    def __init__(self, node: Compound, body: Body) -> None:
        self._body, self._scope = body, node.scope | {body.binder}
        self._forward = {*body.nodes, *body.params}
        sure = surely_needed(body.results, body.nodes)
        self._is_safe = not node.has_effect and not risky_nodes(body.nodes, sure)

    def __contains__(self, x: Node) -> bool:
        if not (self._is_safe and isinstance(x, Expr) and isinstance(x.op, Result)):
            return False
        source, body = x.op.source, self._body
        if is_large(x) or not body.holds(x) or not x.scope <= self._scope or not _iterates(source):
            return False
        return all(dep in self._forward or not body.holds(dep) for dep in source.deps)


def _iterates(node: Node) -> bool:
    if isinstance(node, Cond):
        return any(_iterates(x) for body in node.bodies for x in body.nodes)
    return type(node) is While


def saved_values(loop: Loop, results: list[Expr]) -> set[Node]:
    """The nodes of the body that are saved if `results`, of the backward step, need them."""
    body = loop.body
    # Saved, what only an untaken branch needs would be computed at every step, and might fail.
    risky = risky_nodes(body.nodes, surely_needed(body.results, body.nodes))
    barred = _compared_extremes(loop, results) | risky
    saved = _worth_saving(loop) - barred
    return saved | _instead_of_carries(loop, results, saved, barred)


def _instead_of_carries(
    loop: Loop, results: list[Expr], saved: set[Node], barred: set[Node]
) -> set[Node]:
    """What `results` compute from slices of a large carry, where that is no more than the carry.

    The backward step of a stencil then reads one number for each cell, and not its neighbours.
    """
    body = loop.body
    arrays = [carry for carry in loop.carries if is_large(carry.param)]
    if not arrays:
        return set()
    forward, stops = set(body.nodes), saved | set(body.params)
    nodes = toposort(results, lambda x: body.holds(x) and x not in stops)
    used = {*results, *(dep for x in nodes if x not in forward for dep in x.deps)} & forward
    found: set[Node] = set()
    for param, _, new in arrays:
        reached = downstream(nodes, [param, new])
        values = [x for x in used & reached if isinstance(x, Expr)]
        is_sliced = any(isinstance(x, Expr) and isinstance(x.op, Slice) for x in reached & forward)
        can_save = all(x not in barred | stops and has_outer_shape(x, loop) for x in values)
        size = sum(estimate(x.size) for x in values)
        if is_sliced and can_save and size <= costs.SAVED_INSTEAD * estimate(param.size):
            found.update(values)
    return found


def _compared_extremes(loop: Loop, results: list[Expr]) -> set[Node]:
    """The maxima and minima that `results` compare with something, as their own rule does.

    These are not saved. A recomputed element may be rounded differently, and then none would win.
    """
    nodes = toposort(results, loop.body.holds)
    for node in nodes:
        if isinstance(node, Compound):
            nodes += (inner for body in node.bodies for inner in body.nodes)
    compared = [x for node in nodes if _is_comparison(node) for x in node.deps]
    return {x for x in toposort(compared, _selects) if isinstance(x, Expr) and _is_extreme(x)}


def _is_comparison(x: Node) -> bool:
    if not isinstance(x, Expr) or not isinstance(x.op, Elementwise):
        return False
    return x.op.row.is_predicate and len(x.inputs) == 2


def _is_extreme(x: Expr) -> bool:
    return isinstance(x.op, Reduce) and x.op.kind in ("max", "min")


def _selects(x: Node) -> bool:
    """Whether the elements of `x` are some of those of its inputs, unchanged."""
    if not isinstance(x, Expr):
        return False
    is_pairwise = is_call(x, "maximum") or is_call(x, "minimum")
    return is_pairwise or _is_extreme(x) or isinstance(x.op, _SELECTIONS)


def _worth_saving(loop: Loop) -> set[Node]:
    """Costly steps of the recurrence. Other values are cheap to redo, or leave the loop."""
    nexts = [carry.next for carry in loop.carries]
    recurrence = region(nexts, loop.body.binder)
    varying = downstream(recurrence, (carry.param for carry in loop.carries))
    state = sum(estimate(x.size) for x in nexts)
    limit = max(costs.SAVED_ELEMENTS, costs.SAVED_GROWTH * state)

    def is_worth_it(x: Expr) -> bool:
        if any(map(loop.body.holds, computed_in(x.shape))):
            return False
        is_slow = isinstance(x.op, Elementwise) and x.op.row.cost >= SLOW
        is_routine = isinstance(x.op, Factorisation | StackedOp) or x.op.is_opaque
        is_costly = is_slow or is_routine or isinstance(x.op, Matmul | Reduce) or _is_total(x)
        return x.has_effect or (x in varying and is_costly and estimate(x.size) <= limit)

    candidates = [*recurrence, *(node for node in loop.body.nodes if node.has_effect)]
    saved: set[Node] = {x for x in candidates if isinstance(x, Expr) and is_worth_it(x)}
    saved.update(_sums_of_products(saved, loop))
    # The new value of a carry shares the history of its old one.
    saved.update(x for x in nexts if x in varying)
    if state <= costs.LATENCY_BOUND_STATE:
        saved.update(_stages([x for x in recurrence if x in varying], saved, state))
    return saved


def _is_total(x: Expr) -> bool:
    """Whether `x` is a single number that an inner loop has computed."""
    return isinstance(x.op, Result) and isinstance(x.op.source, Loop) and not x.shape


def _sums_of_products(saved: set[Node], loop: Loop) -> list[Node]:
    """Where a product is only added to something, the sum takes no more room, and spares that."""
    users, found = users_of(loop.body.nodes), []
    for x in (x for x in saved if isinstance(x, Expr) and isinstance(x.op, Matmul)):
        total = x
        while len(users.get(total, ())) == 1 and not (total.name or total.alias):
            (y,) = users[total]
            if not isinstance(y, Expr) or y.size != x.size:
                break
            if not (isinstance(y.op, Reshape) or is_call(y, "add") or is_call(y, "subtract")):
                break
            total = y
        found += [] if isinstance(total.op, Reshape) else [total]
    return found  # type: ignore[return-value]


def _stages(chain: list[Node], saved: set[Node], state: int) -> Iterator[Node]:
    """Where to cut long chains of cheap work, such as the stages of a Runge-Kutta step."""
    users, room = users_of(chain), costs.SAVED_GROWTH * state
    depth: dict[Node, int] = {}
    for x in chain:
        if x in saved or not isinstance(x, Expr):
            continue
        depth[x] = max((depth.get(y, 0) for y in x.deps), default=0) + isinstance(x.op, Elementwise)
        is_junction = len(users.get(x, ())) > 1 and isinstance(x.size, int) and x.size <= room
        if is_junction and depth[x] >= costs.LONG_CHAIN:
            depth[x], room = 0, room - estimate(x.size)
            yield x
