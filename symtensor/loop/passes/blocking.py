"""Splits a batch whose rows never mix into blocks, each of which runs its own loops.

The result is a Loop over the blocks, which has no carries and holds both the forward and the
backward loop. Blocks may run on separate threads, and a block's histories stay in cache. A sum over
rows is made for each block, and those are added in order, so the result does not depend on the
number of threads.
"""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from symtensor.expr.graph import toposort
from symtensor.expr.leaves import constant
from symtensor.expr.node import Expr, Node
from symtensor.expr.origin import building_for
from symtensor.expr.primitives.arranging import moveaxis
from symtensor.expr.primitives.checks import CheckedIndex, NonNegative
from symtensor.expr.primitives.elementwise import is_call
from symtensor.expr.primitives.markers import Pin
from symtensor.expr.primitives.promotion import Cast, cast, is_zero
from symtensor.expr.primitives.shapes import (
    Broadcast,
    Reshape,
    SliceUpdate,
    Transpose,
    replaced,
    reshaped,
)
from symtensor.expr.rewrite import edit, inherit
from symtensor.expr.size import Dim, computed_in, estimate, floor_divide, is_at_least
from symtensor.loop.axes import Axes, axes_of
from symtensor.loop.loop import Carry, Feed, Header, Loop, Step
from symtensor.loop.passes.sinking import keeps_order

#: A target's choice of how many rows go in one block, or None to leave the batch whole. It is given
#: the loop over single rows, and the number of rows, which its answer must divide.
RowsPerBlock = Callable[[Loop, Dim], Dim | None]

#: Stands for the axis of a value that has no rows, but is the sum of the blocks' values.
_SUMMED = -1
_DEEPEST_CUT = 100


class _Mixes(Exception):
    """Raised where an operation combines different rows, so that it cannot be split."""


class _Part(NamedTuple):
    """One block's part of a node, and the axis along which the blocks' parts are joined."""

    value: Expr
    axis: int


class _Blocks(NamedTuple):
    rows: Dim
    size: Dim

    @property
    def number(self) -> Dim:
        return floor_divide(self.rows, self.size)

    def share(self, dim: Dim) -> Dim:
        """One block's length along an axis of size `dim`, which is a multiple of the rows."""
        per_row = floor_divide(dim, self.rows)
        if per_row * self.rows != dim:
            raise _Mixes
        return per_row * self.size


def split_rows(roots: Sequence[Expr], rows_per_block: RowsPerBlock) -> list[Expr]:
    """Equal expressions in which batched outermost loops run in blocks of rows."""
    roots, tried = list(roots), set()
    while True:
        nodes = toposort(roots)
        loops = (node for node in nodes if isinstance(node, Loop))
        loop = next((x for x in loops if (x.name, x.origin, len(x.types)) not in tried), None)
        if loop is None:
            return roots
        tried.add((loop.name, loop.origin, len(loop.types)))
        states = (carry.param for carry in loop.carries)
        seed = next((x for x in states if x.shape and x.shape[0] not in (0, 1)), None)
        if seed is None or computed_in(seed.shape[:1]):
            continue
        try:
            with building_for(loop.origin):
                blocks, edits = _in_blocks(roots, nodes, loop, seed, 1)
                size = rows_per_block(blocks, seed.shape[0])
                if size is not None:
                    edits = edits if size == 1 else _in_blocks(roots, nodes, loop, seed, size)[1]
                    roots = edit(roots, edits, None)
        except _Mixes:
            continue


def _in_blocks(
    roots: list[Expr], nodes: list[Node], first: Loop, seed: Expr, size: Dim
) -> tuple[Loop, dict[Expr, Expr]]:
    """A loop over blocks of `size` rows, and the edits that put its results in the graph.

    It holds the loop `first`, whose carry `seed` has the rows on its first axis, and every later
    node that can be computed row by row.
    """
    name = f"{first.name}_rows"
    step = Step(name)
    step.index.name = "block"
    cutter = _Cutter(None, step, _Blocks(seed.shape[0], size))
    edits = cutter.follow_loop(first, {seed: 0})
    after: set[Node] = set()
    for node in _following(nodes, first):
        parts = [cutter.parts[dep] for dep in node.deps if dep in cutter.parts]
        if not after.isdisjoint(node.deps) or any(part.axis == _SUMMED for part in parts):
            after.add(node)
        elif parts:
            try:
                edits.update(cutter.follow(node))
            except _Mixes:
                after.add(node)
    used = dict.fromkeys([*(dep for node in nodes if node in after for dep in node.deps), *roots])
    leaving = [x for x in used if x in cutter.parts and isinstance(x, Expr)]
    outputs = [cutter.parts[x].value for x in leaving]
    blocks = Loop(Header(name, cutter.blocks.number), step.index, [], cutter.feeds, outputs)
    for x, stacked in zip(leaving, blocks.fors, strict=True):
        axis = cutter.parts[x].axis
        if axis == _SUMMED:
            edits[x] = cast(stacked.sum(0), x.dtype)
        else:
            edits[x] = reshaped(moveaxis(stacked, 0, axis), x.shape)
    if leaving and not is_at_least(seed.shape[0], 1):
        # No rows make no blocks, yet an index that all rows share must still be checked.
        checked = _shared_checks(toposort(leaving), seed.shape[0])
        if checked is not None:
            before = set(toposort([checked]))
            smallest = min((x for x in leaving if x not in before), key=lambda x: estimate(x.size))
            edits[smallest] = Pin()(edits[smallest], checked)
    return blocks, edits


def _shared_checks(nodes: Sequence[Node], rows: Dim) -> Expr | None:
    """A bool that depends on each check that all rows share, or None if there is none."""
    flags = []
    for node in (node for node in nodes if node.can_fail):
        if isinstance(node, Loop):
            in_step = _shared_checks(node.body.nodes, rows)
            if in_step is not None:
                flag = Step.of(node).like(in_step)
                carries = [*node.carries, Carry(flag, constant(False), flag | in_step)]
                flags.append(node.variant(carries, outputs=[]).finals[-1])
        elif isinstance(node, Expr) and isinstance(node.op, CheckedIndex | NonNegative):
            flags += [] if rows in node.shape else [node.any()]
    return functools.reduce(operator.or_, flags) if flags else None


def _are_floats(*nodes: Expr) -> bool:
    return all(x.dtype.kind == "f" for x in nodes)


def _following(nodes: list[Node], first: Node) -> list[Node]:
    return nodes[next(i for i, node in enumerate(nodes) if node is first) + 1 :]


class _Cutter:
    """Builds one block's part of each node of a region: the outermost, or the body of `loop`."""

    def __init__(
        self, loop: Loop | None, step: Step, blocks: _Blocks, outer: _Cutter | None = None
    ) -> None:
        self.loop, self.step, self.blocks, self.outer = loop, step, blocks, outer
        #: The nodes that exist only block by block.
        self.parts: dict[Node, _Part] = {}
        self.feeds: list[Feed] = []
        #: The carries that turn out to have rows, with their axes. The body is then cut again.
        self.also_cut: dict[Expr, int] = {}
        self._inits = {carry.param: carry.init for carry in loop.carries} if loop else {}
        self._cuts: dict[tuple[Expr, int], Expr] = {}

    def _home(self, x: Node) -> _Cutter:
        if self.loop is None or self.outer is None or self.loop.body.holds(x):
            return self
        return self.outer._home(x)

    def part(self, x: Node) -> _Part | None:
        return self._home(x).parts.get(x)

    def cut(self, x: Expr, axis: int, depth: int = 0) -> Expr:
        """One block's part of `x` along `axis`. For _SUMMED, that is its term of the sum."""
        home, part = self._home(x), self.part(x)
        if part is not None:
            if part.axis != axis:
                raise _Mixes
            return part.value
        if (x, axis) not in home._cuts:
            home._cuts[x, axis] = home._new_cut(x, axis, depth)
        return home._cuts[x, axis]

    def _new_cut(self, x: Expr, axis: int, depth: int) -> Expr:
        if x in self._inits:
            self.also_cut.setdefault(x, axis)
            return self.step.like(self.cut(self._inits[x], axis))
        if axis == _SUMMED:
            if not is_zero(x):
                raise _Mixes
            return x
        if self.loop is None and not isinstance(x.op, Broadcast):
            halves = self.blocks.number, self.blocks.share(x.shape[axis])
            split = (*x.shape[:axis], *halves, *x.shape[axis + 1 :])
            return self._feed(moveaxis(reshaped(x, split), axis, 0), x)
        if self.loop is not None and x in dict(self.loop.feeds):
            return self._feed(self.cut(dict(self.loop.feeds)[x], axis + 1), x)
        axes = axes_of(x)
        if axes is None or axes.result[axis] is None or depth > _DEEPEST_CUT:
            raise _Mixes
        return self._along(x, axes, axes.result[axis], depth + 1).value

    def _feed(self, sequence: Expr, like: Expr) -> Expr:
        self.feeds.append(self.step.feed(sequence, like.name))
        return self.feeds[-1].param

    def _along(self, x: Expr, axes: Axes, label: int | None, depth: int = 0) -> _Part:
        inputs = []
        for operand, labels in zip(x.inputs, axes.inputs, strict=True):
            if label in labels:
                operand = self.cut(operand, labels.index(label), depth)
            elif self.part(operand) is not None:
                raise _Mixes
            inputs.append(operand)
        op, axis = x.op, axes.result.index(label) if label in axes.result else _SUMMED
        if "shape" in op.size_fields:
            shape = replaced(x.shape, axis, self.blocks.share(x.shape[axis]))
            op = dataclasses.replace(op, shape=shape)  # type: ignore[call-arg]
        return _Part(self._copy(x, op(*inputs)), axis)

    def _copy(self, old: Expr, new: Expr) -> Expr:
        inherit(new, old)
        new.origin = old.origin
        return new

    def follow(self, node: Node) -> dict[Expr, Expr]:
        """Split a node that depends on a split one. This returns edits, as `follow_loop` does."""
        if isinstance(node, Loop):
            return self.follow_loop(node, {})
        if not isinstance(node, Expr):
            raise _Mixes
        parts = [self.part(x) for x in node.inputs]
        position, part = next(((i, p) for i, p in enumerate(parts) if p), (0, None))
        axes = axes_of(node)
        if part is None or axes is None or any(map(self.part, node.deps[len(parts) :])):
            raise _Mixes
        if part.axis == _SUMMED:
            is_linear = any(is_call(node, name) for name in ("add", "subtract", "negative"))
            is_linear |= isinstance(node.op, Cast) and _are_floats(node, *node.inputs)
            if not is_linear and not isinstance(node.op, Reshape | SliceUpdate | Transpose):
                raise _Mixes
            summands = (self.cut(x, _SUMMED) for x in node.inputs)
            self.parts[node] = _Part(self._copy(node, node.op(*summands)), _SUMMED)
        elif (label := axes.inputs[position][part.axis]) is None:
            raise _Mixes
        else:
            self.parts[node] = self._along(node, axes, label)
        return {}

    def follow_loop(self, loop: Loop, carried: dict[Expr, int]) -> dict[Expr, Expr]:
        """Split a loop, whose `carried` parameters have rows on the axes given.

        This returns replacements for those of its results that have no rows.
        """
        if loop.has_effect or any(map(self.part, computed_in([loop.length]))):
            raise _Mixes
        carried.update((c.param, part.axis) for c in loop.carries if (part := self.part(c.init)))
        while True:
            inner = _Cutter(loop, Step.of(loop), self.blocks, self)
            try:
                parts = self._loop_parts(loop, inner, carried)
            except _Mixes:
                if not inner.also_cut:
                    raise
            if not inner.also_cut:
                break
            carried.update(inner.also_cut)
        rest = {i for i, result in enumerate(loop.results) if result not in parts}
        # Inside a body, the results without rows would need a loop of their own, so give up.
        if rest and self.loop is not None:
            raise _Mixes
        self.parts.update(parts)
        whole = loop.pruned(rest) if rest else None
        return {loop.results[i]: x for i, x in (whole or {}).items() if i in rest}

    def _loop_parts(
        self, loop: Loop, inner: _Cutter, carried: dict[Expr, int]
    ) -> dict[Node, _Part]:
        if any(axis == _SUMMED and keeps_order(x, loop) for x, axis in carried.items()):
            raise _Mixes
        inits = {
            c.param: self.cut(c.init, carried[c.param]) for c in loop.carries if c.param in carried
        }
        for param, init in inits.items():
            inner.parts[param] = _Part(self._copy(param, inner.step.like(init)), carried[param])
        for feed in loop.feeds:
            part = self.part(feed.sequence)
            if part is None:
                inner.feeds.append(feed)
            elif part.axis in (0, _SUMMED):
                raise _Mixes
            else:
                inner.parts[feed.param] = _Part(inner._feed(part.value, feed.param), part.axis - 1)
        for node in loop.body.nodes:
            if any(map(inner.part, node.deps)):
                inner.follow(node)
        carries = []
        for carry in loop.carries:
            if carry.param in carried:
                state, axis = inner.parts[carry.param]
                carry = Carry(state, inits[carry.param], inner.cut(carry.next, axis))
            elif part := inner.part(carry.next):
                inner.also_cut.setdefault(carry.param, part.axis)
            carries.append(carry)
        if inner.also_cut:
            return {}
        outputs = {
            y: part for x, y in zip(loop.outputs, loop.fors, strict=True) if (part := inner.part(x))
        }
        new = loop.variant(carries, inner.feeds, [part.value for part in outputs.values()])
        parts: dict[Node, _Part] = {}
        for carry, old, final in zip(loop.carries, loop.finals, new.finals, strict=True):
            if carry.param in carried:
                parts[old] = _Part(self._copy(old, final), carried[carry.param])
        for (old, part), stacked in zip(outputs.items(), new.fors, strict=True):
            axis = _SUMMED if part.axis == _SUMMED else part.axis + 1
            parts[old] = _Part(self._copy(old, stacked), axis)
        return parts
