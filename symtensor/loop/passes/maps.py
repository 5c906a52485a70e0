"""Outputs of a loop that need no carry are maps: operations on whole sequences."""

from __future__ import annotations

from collections.abc import Sequence

from symtensor import costs
from symtensor.expr.node import Expr, Node
from symtensor.expr.primitives.checks import CheckedIndex
from symtensor.expr.primitives.gathering import Gather
from symtensor.expr.primitives.markers import Marker, Pin
from symtensor.expr.primitives.products import Matmul
from symtensor.expr.primitives.reductions import Reduce
from symtensor.expr.primitives.shapes import Concatenate, SliceUpdate
from symtensor.expr.size import estimate
from symtensor.loop.batching import batched
from symtensor.loop.loop import Loop, Step
from symtensor.loop.passes.motion import POINTWISE, VIEWS, has_outer_shape, rows_of

_KINDS = VIEWS | POINTWISE | Marker | Matmul | Reduce | Concatenate | SliceUpdate | Gather


def with_maps_apart(loop: Loop) -> Sequence[Expr] | None:
    """The results of a loop, with those outputs that can be computed for all steps at once."""
    mappable = _mappable(loop)
    maps = [y for y in loop.outputs if y in mappable or not loop.body.holds(y)]
    if not maps:
        return None
    stacks = dict(zip(maps, batched(maps, rows_of(loop), loop.length), strict=True))
    others = [y for y in loop.outputs if y not in stacks]
    step = Step.of(loop)
    feeds = {y: step.feed(stacks[y], y.name) for y in stacks if y.deps and y in mappable}
    replacing = {y: feed.param for y, feed in feeds.items()}
    rest = loop.variant(None, [*loop.feeds, *feeds.values()], others, replacing)
    stacks.update(zip(others, rest.fors, strict=True))
    return [*rest.finals, *map(stacks.__getitem__, loop.outputs)]


def _mappable(loop: Loop) -> set[Node]:
    found: set[Node] = set(rows_of(loop))
    limit = costs.MOVED_GROWTH * sum(estimate(x.size) for x in (*rows_of(loop), *loop.outputs))
    for x in loop.body.nodes:
        if not isinstance(x, Expr) or not isinstance(x.op, _KINDS | CheckedIndex):
            continue
        if isinstance(x.op, Pin) or x.op.is_opaque or not has_outer_shape(x, loop):
            continue
        has_fixed_sizes = not any(map(loop.body.holds, x.deps[len(x.inputs) :]))
        is_ready = all(y in found or not loop.body.holds(y) for y in x.inputs)
        if has_fixed_sizes and is_ready and estimate(x.size) <= limit:
            found.add(x)
    return found
