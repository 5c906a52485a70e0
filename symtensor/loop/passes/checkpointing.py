"""A checkpointed loop as a loop over chunks, whose reversal saves only each chunk's first carry."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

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
from symtensor.loop.loop import Carry, Feed, Header, Loop, Step


class Chunk:
    """One step of a loop over chunks: where its chunk starts, and how many steps that has."""

    def __init__(self, loop: Loop, period: Dim) -> None:
        self.step = Step(loop.name)
        self.step.index.name = "chunk"
        self.start = size_of_scalar(self.step.index) * period
        self.length = sizes.maximum(sizes.minimum(period, loop.length - self.start), 0)
        self.count = sizes.floor_divide(loop.length + period - 1, period)
        self.feeds: list[Feed] = []

    def rows(self, sequence: Expr) -> Expr:
        """The part of a sequence that the chunk walks."""
        return slice_axis(sequence, 0, self.start, self.length)

    def steps_of(self, loop: Loop, inits: Sequence[Expr]) -> Loop:
        """The steps of `loop` in this chunk, as a loop of their own."""
        step = Step(loop.name)
        states = [step.like(init) for init in inits]
        feeds = [step.feed(self.rows(x)) for x in loop.sequences]
        params = [step.index, *states, *(feed.param for feed in feeds)]
        for new, old in zip(params, loop.body.params, strict=True):
            inherit(new, old)
        renamed = dict(zip(loop.body.params, params, strict=True))
        results = _Renumber(renamed, loop.index, self.start).run(loop.body.results, loop.body.holds)
        header = replace(loop.header, length=self.length, checkpoint=None, counting=None)
        carries = list(map(Carry, states, inits, results))
        return Loop(header, step.index, carries, feeds, results[len(carries) :])

    def over_all(self, loop: Loop, stacks_carries: bool = False) -> Loop:
        """The loop over chunks, whose last carries are the results of `loop`."""
        states = [self.step.like(carry.init, carry.param.name) for carry in loop.carries]
        inner = self.steps_of(loop, states)
        carries = list(map(Carry, states, (carry.init for carry in loop.carries), inner.finals))
        # The last chunk may be shorter, so chunks cannot be stacked. Each fills part of the whole.
        for whole, part in zip(loop.fors, inner.fors, strict=True):
            so_far = self.step.like(whole, whole.name)
            fill = SliceUpdate((self.start, *(0,) * (whole.ndim - 1)), (1,) * whole.ndim, False)
            carries.append(Carry(so_far, zeros_of(whole), fill(so_far, part)))
        name, reverse = f"{loop.name}_chunks", loop.header.reverse
        header = Header(name, self.count, reverse, has_checkpoints=True)
        return Loop(header, self.step.index, carries, self.feeds, states if stacks_carries else [])


def in_chunks(loop: Loop) -> Sequence[Expr] | None:
    """The results of a loop that has checkpoints, from a loop over chunks and one inside it."""
    checkpoint = loop.header.checkpoint
    if checkpoint is None:
        return None
    period = checkpoint if isinstance(checkpoint, int) else above_root(loop.length)
    return Chunk(loop, period).over_all(loop).results


def above_root(length: Dim) -> Dim:
    """The least whole number above the square root, which is the period that keeps the least."""
    if isinstance(length, int):
        return math.isqrt(length) + 1
    root = cast(sqrt(cast(size_value(length), FLOAT64)), INT64)
    root.name = "root"
    return sizes.maximum(size_of_scalar(root), 0) + 1


class _Renumber(Rewriter):
    """Counts steps from `start`. Pins stay on the parameter itself, where passes look for them."""

    def __init__(self, params: dict[Expr, Expr], index: Expr, start: Dim) -> None:
        self.old_index, self.new_index = index, params[index]
        super().__init__({**params, index: params[index] + size_value(start)})

    def expr(self, node: Expr) -> Expr:
        if isinstance(node.op, Pin) and node.inputs[1] is self.old_index:
            return Pin()(self.operand(node.inputs[0]), self.new_index)
        return super().expr(node)
