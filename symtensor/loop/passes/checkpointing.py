"""A checkpointed loop as a loop over chunks, whose reversal saves only each chunk's first carry."""

from __future__ import annotations

import math
from collections.abc import Sequence

from symtensor import costs
from symtensor.expr import size as sizes
from symtensor.expr.dtypes import FLOAT64, INT64
from symtensor.expr.leaves import size_value
from symtensor.expr.node import Expr
from symtensor.expr.primitives.markers import Pin
from symtensor.expr.primitives.maths import sqrt
from symtensor.expr.primitives.promotion import cast
from symtensor.expr.primitives.shapes import SliceUpdate, slice_axis, zeros_of
from symtensor.expr.rewrite import Rewriter, inherit, size_of_scalar
from symtensor.expr.size import Dim
from symtensor.loop.loop import Carry, Header, Loop, Step


def in_chunks(loop: Loop) -> Sequence[Expr] | None:
    """The results of a loop that has checkpoints, from a loop over chunks and one inside it."""
    checkpoint = loop.header.checkpoint
    return None if checkpoint is None else in_periods(loop, checkpoint)


def needs_checkpoints(loop: Loop, read: Sequence[Expr]) -> bool:
    """Whether the sequences that its backward loop reads are known to take too much memory."""
    if loop.header.has_checkpoints or not isinstance(loop.length, int):
        return False
    given = set(loop.sequences)
    history = _bytes([x for x in read if x not in given])
    if not isinstance(history, int) or history <= costs.LARGEST_HISTORY:
        return False
    checkpoints = _bytes([carry.init for carry in loop.carries]) * math.isqrt(loop.length)
    return isinstance(checkpoints, int) and 2 * checkpoints <= history


def _bytes(arrays: Sequence[Expr]) -> Dim:
    return sum(x.size * x.dtype.itemsize for x in arrays)


def in_periods(loop: Loop, checkpoint: int | str) -> Sequence[Expr]:
    """The results of `loop`, as if it had been given this `checkpoint`."""
    period = _period(checkpoint, loop.length)
    outer = Step(loop.name)
    outer.index.name = "chunk"
    start = size_of_scalar(outer.index) * period
    length = sizes.maximum(sizes.minimum(period, loop.length - start), 0)
    states = [outer.like(carry.init, carry.param.name) for carry in loop.carries]
    inner = _chunk(loop, states, start, length)
    carries = list(map(Carry, states, (carry.init for carry in loop.carries), inner.finals))
    # The last chunk may be shorter, so chunks cannot be stacked. Each fills its part of the whole.
    for whole, part in zip(loop.fors, inner.fors, strict=True):
        so_far = outer.like(whole, whole.name)
        fill = SliceUpdate((start, *(0,) * (whole.ndim - 1)), (1,) * whole.ndim, accumulate=True)
        carries.append(Carry(so_far, zeros_of(whole), fill(so_far, part)))
    count = sizes.floor_divide(loop.length + period - 1, period)
    header = Header(f"{loop.name}_chunks", count, loop.header.reverse, has_checkpoints=True)
    return Loop(header, outer.index, carries, [], []).results


def _period(checkpoint: int | str, length: Dim) -> Dim:
    if isinstance(checkpoint, int):
        return checkpoint
    if isinstance(length, int):
        return math.isqrt(length) + 1
    root = cast(sqrt(cast(size_value(length), FLOAT64)), INT64)
    root.name = "root"
    return sizes.maximum(size_of_scalar(root), 0) + 1


def _chunk(loop: Loop, inits: list[Expr], start: Dim, length: Dim) -> Loop:
    """The steps of `loop` from `start`, as a loop of their own."""
    step = Step(loop.name)
    states = [step.like(init) for init in inits]
    feeds = [step.feed(slice_axis(x, 0, start, length)) for x in loop.sequences]
    params = [step.index, *states, *(feed.param for feed in feeds)]
    for new, old in zip(params, loop.body.params, strict=True):
        inherit(new, old)
    renumber = _Renumber(dict(zip(loop.body.params, params, strict=True)), loop.index, start)
    results = renumber.run(loop.body.results, loop.body.holds)
    header = Header(loop.name, length, loop.header.reverse)
    carries = list(map(Carry, states, inits, results))
    return Loop(header, step.index, carries, feeds, results[len(carries) :])


class _Renumber(Rewriter):
    """Counts steps from `start`. Pins stay on the parameter itself, where passes look for them."""

    def __init__(self, params: dict[Expr, Expr], index: Expr, start: Dim) -> None:
        self.old_index, self.new_index = index, params[index]
        super().__init__({**params, index: params[index] + size_value(start)})

    def expr(self, node: Expr) -> Expr:
        if isinstance(node.op, Pin) and node.inputs[1] is self.old_index:
            return Pin()(self.operand(node.inputs[0]), self.new_index)
        return super().expr(node)
