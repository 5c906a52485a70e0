"""Which work may leave a loop, to run once for all steps, and which gains by that."""

from __future__ import annotations

from collections.abc import Callable

from symtensor import costs
from symtensor.expr.extents import is_small_part
from symtensor.expr.graph import downstream
from symtensor.expr.leaves import Iota
from symtensor.expr.node import Expr, Node
from symtensor.expr.primitives.checks import CheckedIndex
from symtensor.expr.primitives.elementwise import SLOW, Elementwise, Where
from symtensor.expr.primitives.gathering import Gather
from symtensor.expr.primitives.markers import Resize
from symtensor.expr.primitives.products import Matmul
from symtensor.expr.primitives.promotion import Cast
from symtensor.expr.primitives.reductions import Reduce
from symtensor.expr.primitives.shapes import Broadcast, Reshape, Slice, Transpose
from symtensor.expr.size import computed_in, estimate
from symtensor.loop.loop import Loop

VIEWS = Broadcast | Reshape | Slice | Transpose | Resize
POINTWISE = Elementwise | Where | Cast


def has_outer_shape(x: Expr, loop: Loop) -> bool:
    """Whether `x` has the same shape in every step."""
    return not any(map(loop.body.holds, computed_in(x.shape)))


def gains(x: Node, loop: Loop) -> bool:
    """Whether computing `x` for all steps at once is much faster than step by step."""
    # A loop that stores nothing for each step must not start to, as it may be very long.
    if not isinstance(x, Expr) or not (loop.feeds or loop.outputs):
        return False
    if isinstance(x.op, Matmul) and x.ndim == 2:
        work = estimate(x.size * x.inputs[0].shape[1])
        return sum(map(loop.body.holds, x.inputs)) == 1 and work >= costs.SMALL_PRODUCT
    is_slow = isinstance(x.op, Elementwise) and x.op.row.cost >= SLOW and not x.op.row.libm
    return is_slow and x.dtype.kind == "f" and estimate(x.size) < costs.NARROW_STEP


def mover(loop: Loop) -> Callable[[Node], bool]:
    """Tells which nodes may be computed for all steps at once."""
    limit = costs.MOVED_GROWTH * sum(estimate(param.size) for param in loop.body.params)
    kinds = VIEWS | POINTWISE | Matmul | Reduce | Gather | CheckedIndex

    carried = downstream(loop.body.nodes, (carry.param for carry in loop.carries))

    def can_move(x: Node) -> bool:
        if not isinstance(x, Expr) or not isinstance(x.op, kinds):
            return False
        # A read that leaves would need the history of the whole array.
        is_read = isinstance(x.op, Gather | Slice) and is_small_part(x, x.inputs[0])
        if is_read and x.inputs[0] in carried:
            return False
        fixed_sizes = not any(map(loop.body.holds, x.deps[len(x.inputs) :]))
        return fixed_sizes and has_outer_shape(x, loop) and estimate(x.size) <= limit

    return can_move


def sequence_only(loop: Loop) -> set[Node]:
    """The movable nodes that depend on no carry."""
    found: set[Node] = {loop.index, *(feed.param for feed in loop.feeds)}
    can_move = mover(loop)
    for node in loop.body.nodes:
        if can_move(node) and all(dep in found or not loop.body.holds(dep) for dep in node.deps):
            found.add(node)
    return found


def rows_of(loop: Loop) -> dict[Expr, Expr]:
    """The parameters whose values in all steps are known before the loop."""
    return {loop.index: Iota(loop.length)(), **dict(loop.feeds)}
