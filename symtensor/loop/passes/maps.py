"""Outputs of a loop that need no carry are maps: operations on whole sequences."""

from __future__ import annotations

from collections.abc import Sequence

from symtensor import costs
from symtensor.expr.graph import region
from symtensor.expr.node import Expr, Node
from symtensor.expr.primitives.checks import CheckedIndex
from symtensor.expr.primitives.elementwise import is_call
from symtensor.expr.primitives.gathering import Gather
from symtensor.expr.primitives.markers import Marker, Pin
from symtensor.expr.primitives.products import Matmul
from symtensor.expr.primitives.reductions import Reduce
from symtensor.expr.primitives.shapes import Concatenate, SliceUpdate, reshaped, slice_axis
from symtensor.expr.size import estimate
from symtensor.loop.batching import batched
from symtensor.loop.loop import Carry, Loop, Step
from symtensor.loop.passes.motion import POINTWISE, VIEWS, has_outer_shape, rows_of

_KINDS = VIEWS | POINTWISE | Marker | Matmul | Reduce | Concatenate | SliceUpdate | Gather


def with_maps_apart(loop: Loop) -> Sequence[Expr] | None:
    """The results of a loop, with those outputs that can be computed for all steps at once."""
    rows, finals = rows_of(loop), {}
    # A carry that only remembers a map's last value is that map, one step late.
    while delayed := [c for c in _delayed(loop, _mappable(loop, rows)) if c.param not in rows]:
        for param, init, new in delayed:
            first = reshaped(init, (1, *init.shape))
            history = Concatenate(0)(first, *batched([new], rows, loop.length))
            rows[param] = slice_axis(history, 0, 0, loop.length)
            finals[param] = reshaped(slice_axis(history, 0, loop.length, 1), init.shape)
    mappable = _mappable(loop, rows)
    maps = [y for y in loop.outputs if y in mappable or not loop.body.holds(y)]
    if not maps:
        return None
    stacks = dict(zip(maps, batched(maps, rows, loop.length), strict=True))
    others = [y for y in loop.outputs if y not in stacks]
    step = Step.of(loop)
    feeds = {y: step.feed(stacks[y], y.name) for y in stacks if y.deps and y in mappable}
    replacing = {y: feed.param for y, feed in feeds.items()}
    rest = loop.variant(None, [*loop.feeds, *feeds.values()], others, replacing)
    stacks.update(zip(others, rest.fors, strict=True))
    last = (finals.get(c.param, x) for c, x in zip(loop.carries, rest.finals, strict=True))
    return [*last, *map(stacks.__getitem__, loop.outputs)]


def _delayed(loop: Loop, mappable: set[Node]) -> list[Carry]:
    needed = set(region(loop.outputs, loop.body.binder))
    return [carry for carry in loop.carries if carry.next in mappable and carry.param in needed]


def adjoint_as_maps(loop: Loop) -> Sequence[Expr] | None:
    """A backward loop over numbers that carries nothing but sums, which have no order, is maps."""
    is_narrow = all(x.size == 1 for x in (*loop.body.params, *loop.outputs))
    if not (loop.header.is_adjoint and is_narrow and (loop.feeds or loop.outputs)):
        return None
    rows, terms = rows_of(loop), []
    for param, _, new in loop.carries:
        is_sum = any(is_call(new, name) for name in ("add", "subtract", "bitwise_or"))
        if not is_sum or new.inputs[0] is not param or param.dtype.kind not in "fb":
            return None
        terms.append(new.inputs[1])
    mappable = _mappable(loop, rows)
    if any(loop.body.holds(y) and y not in mappable for y in (*terms, *loop.outputs)):
        return None
    stacks = batched([*terms, *loop.outputs], rows, loop.length)
    totals = (
        new.op(init, Reduce("max" if init.dtype.kind == "b" else "sum", (0,))(stack))
        for (_, init, new), stack in zip(loop.carries, stacks, strict=False)
    )
    return [*totals, *stacks[len(terms) :]]


def _mappable(loop: Loop, rows: dict[Expr, Expr]) -> set[Node]:
    found: set[Node] = set(rows)
    limit = costs.MOVED_GROWTH * sum(estimate(x.size) for x in (*rows, *loop.outputs))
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
