"""Mapping a graph over a new leading axis: the transform under vmap, apply and loop hoisting."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from symtensor.expr.graph import Body, Compound, downstream, toposort
from symtensor.expr.node import Expr, Node
from symtensor.expr.primitives.arranging import swapaxes
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.gathering import Gather, Scatter, positions_in
from symtensor.expr.primitives.markers import NeededIf
from symtensor.expr.primitives.shapes import Slice, SliceUpdate, repeat_leading, reshaped, spread
from symtensor.expr.rewrite import Rewriter, inherit
from symtensor.expr.size import Computed, Dim, Size, computed_in
from symtensor.loop.control import Cond, While, released
from symtensor.loop.loop import Header, Loop, Step
from symtensor.loop.needs import used_by_every_run
from symtensor.loop.recording import Recording
from symtensor.loop.writes import handovers, partly_touched


class _Ragged(Exception):
    """A size differs from row to row, so the rows cannot share arrays."""


@dataclass
class _Batch:
    inputs: Sequence[Expr]
    batched: Sequence[bool]
    size: Dim

    def all_batched(self) -> list[Expr]:
        pairs = zip(self.inputs, self.batched, strict=True)
        return [x if batched else repeat_leading(x, self.size) for x, batched in pairs]


def batched(roots: Sequence[Expr], rows: Mapping[Expr, Expr], size: Dim) -> list[Expr]:
    """`roots` for each of `size` rows, where `rows` gives some nodes a value for every row."""
    scope = frozenset.intersection(*(node.scope for node in rows)) if rows else frozenset()
    nodes = toposort(roots, lambda node: node not in rows and scope <= node.scope)
    varying = downstream(nodes, rows)
    try:
        batcher = _Batcher(rows, size)
        batcher.run(roots, varying.__contains__)
        return [batcher.with_axis(root) for root in roots]
    except _Ragged:
        return _row_by_row(roots, rows, size, varying)


def _row_by_row(
    roots: Sequence[Expr], rows: Mapping[Expr, Expr], size: Dim, varying: set[Node]
) -> list[Expr]:
    step = Step("rows")
    step.index.name = "row"
    feeds = [step.feed(value, node.name) for node, value in rows.items()]
    params = dict(zip(rows, (feed.param for feed in feeds), strict=True))
    outputs = Rewriter(params).run(roots, varying.__contains__)
    return list(Loop(Header("rows", size), step.index, [], feeds, outputs).fors)


class _Batcher(Rewriter):
    def __init__(self, rows: Mapping[Expr, Expr], size: Dim) -> None:
        super().__init__(rows)
        self.rows = size
        #: Which results of the bodies being rebuilt need the axis even if they do not vary.
        self.force: Sequence[bool] = ()
        #: Whether these are the nodes of a loop's step.
        self.in_loop = False
        #: For each node that has been looked at, whether it needs something that can fail.
        self.fallible: dict[Node, bool] = {}

    def has_axis(self, x: Expr) -> bool:
        return self.operand(x).ndim > x.ndim

    def with_axis(self, x: Expr) -> Expr:
        return self.operand(x) if self.has_axis(x) else repeat_leading(self.operand(x), self.rows)

    def size(self, dim: Dim) -> Dim:
        if any(map(self.has_axis, computed_in([dim]))):
            raise _Ragged
        return super().size(dim)

    def expr(self, node: Expr) -> Expr:
        if (gathering := self._as_gathering(node)) is not None:
            self.run([gathering], lambda x: x.serial > node.serial)
            return self.with_axis(gathering)
        flags = [self.has_axis(x) for x in node.inputs]
        if not any(flags):
            return super().expr(node)
        inputs = [self.operand(x) for x in node.inputs]
        new = node.op.map_sizes(self.size).batch(node, _Batch(inputs, flags, self.rows))
        if new.serial > max(x.serial for x in inputs):
            inherit(new, node)
        return new

    def _as_gathering(self, node: Expr) -> Expr | None:
        """A window whose position differs from row to row, in terms of indices."""
        op = node.op
        if not isinstance(op, Slice | SliceUpdate):
            return None
        shape = node.inputs[-1].shape if isinstance(op, SliceUpdate) else node.shape
        picked = {
            axis: start.atom.value
            for axis, start in enumerate(op.starts)
            if isinstance(start, Size) and isinstance(start.atom, Computed) and shape[axis] == 1
            if self.has_axis(start.atom.value)
        }
        if not picked:
            return None
        x, ranges = node.inputs[0], list(zip(op.starts, op.steps, shape, strict=True))
        cut = [axis for axis, dim in enumerate(x.shape) if ranges[axis] != (0, 1, dim)]
        indices = positions_in(ranges, picked, max(cut) + 1)
        if isinstance(op, Slice):
            return reshaped(Gather()(x, *indices), shape)
        values = reshaped(node.inputs[1], indices[0].shape + x.shape[len(indices) :])
        return Scatter(op.accumulate)(x, values, *indices)

    def run_body(self, body: Body) -> list[Expr]:
        forced = [i for i, flag in enumerate(self.force) if flag]
        results = self.run(body.results)
        for i in forced:
            results[i] = self.with_axis(body.results[i])
        return results

    def compound(self, node: Compound) -> Sequence[Expr]:
        sources = [x for x in node.deps if isinstance(x, Expr) and self.has_axis(x)]
        if not sources:
            self.force = ()
            return super().compound(node)
        if isinstance(node, Loop):
            return self._loop(node, sources)
        if isinstance(node, Cond):
            return self._cond(node, sources)
        if isinstance(node, Recording):
            raise _Ragged
        assert isinstance(node, While)
        return self._each_row(node, sources)

    def _loop(self, loop: Loop, sources: list[Expr]) -> Sequence[Expr]:
        fed = [feed.param for feed in loop.feeds if self.has_axis(feed.sequence)]
        free = [x for x in loop.free if self.has_axis(x)]
        flags = [self.has_axis(carry.init) for carry in loop.carries]
        while True:
            carried = [c.param for c, flag in zip(loop.carries, flags, strict=True) if flag]
            varying = downstream(loop.body.nodes, [*free, *fed, *carried])
            grown = [f or c.next in varying for c, f in zip(loop.carries, flags, strict=True)]
            if grown == flags:
                break
            flags = grown
        inits = [
            self.with_axis(carry.init) if flag else self.operand(carry.init)
            for carry, flag in zip(loop.carries, flags, strict=True)
        ]
        sequences = [
            swapaxes(self.operand(x), 0, 1) if self.has_axis(x) else self.operand(x)
            for x in loop.sequences
        ]
        self.force, was_in_loop, self.in_loop = flags, self.in_loop, True
        try:
            new = loop.rebuilt_on(self, inits, sequences)
        except _Ragged:
            self.in_loop = was_in_loop
            if any(map(self.has_axis, computed_in(d for t in loop.types for d in t.shape))):
                raise
            return self._each_row(loop, sources)
        self.in_loop = was_in_loop
        pairs = zip(new.fors, loop.fors, strict=True)
        return [*new.finals, *(swapaxes(y, 0, 1) if y.ndim > old.ndim else y for y, old in pairs)]

    def _cond(self, node: Cond, sources: list[Expr]) -> Sequence[Expr]:
        if not self.has_axis(node.predicate):
            self.force = [True] * len(node.types)
            return node.rebuild(self)
        self._refuse_to_copy(node)
        inside = [n for body in node.bodies for n in body.nodes]
        if any(n.can_fail or n.has_effect or isinstance(n, Loop) for n in inside):
            return self._each_row(node, sources)
        predicate, outside = node.predicate, set(node.deps)
        always = set.intersection(*map(used_by_every_run, node.bodies))
        # The length of an array must stay the same node as in that array's type.
        typed = [*node.results, *(x for body in node.bodies for x in body.free)]
        always.update(computed_in(dim for x in typed for dim in x.shape))
        sides = []
        for body, is_taken in zip(node.bodies, (predicate, ~predicate), strict=True):
            fallible = [x for x in body.free if x not in always and self._follows_failure(x)]
            marking = Rewriter({x: NeededIf()(x, is_taken) for x in fallible})
            sides.append(marking.run(released(body), lambda n: n not in outside))
        selected = [where(spread(predicate, a.shape), a, b) for a, b in zip(*sides, strict=True)]
        self.run(selected, lambda n: n not in outside and n.serial > node.serial)
        return [self.with_axis(x) for x in selected]

    def _refuse_to_copy(self, node: Compound) -> None:
        """To take rows apart in each step would copy what is written in place. So the loop must."""
        written = {x.size for way in handovers(node) for x in way.sources} if self.in_loop else ()
        if written and any(x.size in written for b in node.bodies for x in partly_touched(b)):
            raise _Ragged

    def _follows_failure(self, x: Expr) -> bool:
        known = self.fallible
        for node in toposort([self.operand(x)], lambda node: node not in known):
            known[node] = node.can_fail or any(map(known.__getitem__, node.deps))
        return known[self.operand(x)]

    def _each_row(self, node: Compound, sources: list[Expr]) -> Sequence[Expr]:
        """Rows that may stop at different steps, or take different branches, run one by one."""
        self._refuse_to_copy(node)
        for dim in (dim for result in node.types for dim in result.shape):
            self.size(dim)
        step = Step("rows")
        step.index.name = "row"
        feeds = [step.feed(self.operand(x), x.name) for x in sources]
        plain = Rewriter({x: self.operand(x) for x in node.deps if isinstance(x, Expr)})
        plain.done.update(zip(sources, (feed.param for feed in feeds), strict=True))
        return Loop(Header("rows", self.rows), step.index, [], feeds, node.rebuild(plain)).fors
