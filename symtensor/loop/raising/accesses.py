"""Rewriting a step so that it takes and gives elements where it indexed and updated arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from symtensor import costs
from symtensor.expr.graph import Compound, Result, downstream, toposort
from symtensor.expr.inequalities import polynomial
from symtensor.expr.node import Expr, Node
from symtensor.expr.origin import building_for
from symtensor.expr.primitives.elementwise import Elementwise, Where
from symtensor.expr.primitives.gathering import Gather, Scatter
from symtensor.expr.primitives.markers import Label, Marker
from symtensor.expr.primitives.shapes import (
    Broadcast,
    Reshape,
    Slice,
    SliceUpdate,
    Transpose,
    reshaped,
    spread,
    transposed,
    without_ones,
)
from symtensor.expr.rewrite import Rewriter
from symtensor.expr.size import Shape, computed_in
from symtensor.loop.control import Cond, released
from symtensor.loop.loop import Feed, Step
from symtensor.loop.needs import surely_needed
from symtensor.loop.passes.motion import POINTWISE, VIEWS
from symtensor.loop.raising.arrays import Array, Dependent, Writes
from symtensor.loop.raising.windows import Steps, narrowed, whole


@dataclass(frozen=True, eq=False)
class Part:
    """A window of an array, as a node sees it: for each of its axes, the array's, or None if 1."""

    window: Slice
    axes: tuple[int | None, ...]

    @classmethod
    def of(cls, x: Expr) -> Part:
        return cls(whole(x), tuple(range(x.ndim)))

    @property
    def shape(self) -> Shape:
        return tuple(1 if axis is None else self.window.shape[axis] for axis in self.axes)

    @property
    def long_axes(self) -> list[int]:
        return [a for a in self.axes if a is not None and self.window.shape[a] != 1]

    def sliced(self, op: Slice) -> Part | None:
        window = self.window
        for axis, start, step, count in zip(self.axes, op.starts, op.steps, op.shape, strict=True):
            if axis is not None:
                window = narrowed(window, axis, start, step, count)
            elif count != 1:
                return None
        return Part(window, self.axes)

    def indexed(self, indices: Sequence[Expr]) -> Part | None:
        if indices[0].shape:
            return None
        window = self.window
        for axis, index in zip(self.axes, indices, strict=False):
            window = window if axis is None else narrowed(window, axis, polynomial(index), 1, 1)
        return Part(window, self.axes[len(indices) :])

    def seen_by(self, node: Expr) -> Part | None:
        """The part that `node` is, if it only picks and arranges the elements of this one."""
        op = node.op
        if isinstance(op, Slice):
            return self.sliced(op)
        if isinstance(op, Gather):
            return self.indexed(node.inputs[1:])
        if isinstance(op, Transpose):
            return Part(self.window, tuple(self.axes[axis] for axis in op.axes))
        if isinstance(op, Reshape) and without_ones(op.shape) == without_ones(self.shape):
            axes = iter(self.long_axes)
            return Part(self.window, tuple(None if dim == 1 else next(axes) for dim in op.shape))
        return self if isinstance(op, Label) else None

    def is_same(self, other: Part) -> bool:
        return self.window == other.window and self.long_axes == other.long_axes

    def arranged(self, value: Expr) -> Expr:
        """The value of the window, as the node has it."""
        order = self.long_axes
        return reshaped(transposed(value, map(sorted(order).index, order)), self.shape)

    def in_order(self, x: Expr) -> Expr:
        """The reverse of `arranged`."""
        order = self.long_axes
        return transposed(reshaped(x, without_ones(x.shape)), map(order.index, sorted(order)))


@dataclass(frozen=True, eq=False)
class View:
    """A part of a carried array after some writes, of which all but `before` were made to it."""

    array: Array
    part: Part
    writes: Writes = ()
    before: int = 0

    @property
    def is_whole(self) -> bool:
        return self.part.is_same(Part.of(self.array.param))

    def narrowed(self, part: Part) -> View:
        before = self.before if part.window == self.part.window else len(self.writes)
        return View(self.array, part, self.writes, before)


def _shared(a: Writes, b: Writes) -> int:
    """How many of their first writes are the same."""
    differing = (i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x is not y)
    return next(differing, min(len(a), len(b)))


class Accesses(Rewriter):
    """Follows the `arrays` through a step, and feeds it the elements of arrays from outside."""

    def __init__(self, steps: Steps, arrays: Sequence[Array]) -> None:
        super().__init__({})
        self._steps, self._body = steps, steps.loop.body
        self.views: dict[Node, View] = {x.param: View(x, Part.of(x.param)) for x in arrays}
        self.feeds: dict[tuple[int, Slice], Feed] = {}
        others = (carry.param for carry in steps.loop.carries if carry.param not in self.views)
        self._in_turn = downstream(self._body.nodes, others)
        self._sure = surely_needed(self._body.results, self._body.nodes)
        #: The results of the branches that have become selections.
        self._selected: dict[Node, list[Expr | View]] = {}
        self._followed: set[Node] = set(self._body.params)

    def follow(self, roots: Sequence[Expr]) -> None:
        """Find what becomes of `roots`: each is then in `views`, or has a `value`."""
        self.run(roots, lambda node: self._body.holds(node) and node not in self._followed)

    def value(self, x: Expr) -> Expr:
        """What `x` is in the new step."""
        if x in self.views and x not in self.done:
            view = self.views[x]
            self.done[x] = view.part.arranged(view.array.read(view.writes, view.part.window))
        return self.operand(x)

    def writes_of(self, array: Array, new: Expr) -> Writes:
        """The writes that make `new`, the next value of `array`."""
        view = self.views.get(new)
        if view is None or view.array is not array or not view.is_whole:
            raise Dependent(array.param)
        return view.writes

    def visit(self, node: Node) -> None:
        if node in self._followed:
            return
        self._followed.add(node)
        with building_for(node.origin):
            found = self._access(node) if isinstance(node, Expr) else None
            if isinstance(found, View):
                self.views[node] = found
            elif found is not None:
                self.done[node] = found
            elif not (isinstance(node, Cond) and self._select(node)):
                for dep in node.deps:
                    if isinstance(dep, Expr):
                        self.value(dep)
                super().visit(node)

    def fork(self) -> Rewriter:  # type: ignore[override]
        return Rewriter({})

    def _access(self, node: Expr) -> Expr | View | None:
        op = node.op
        if isinstance(op, Result):
            return self._selected[op.source][op.index] if op.source in self._selected else None
        if isinstance(op, Where) and isinstance(test := node.inputs[0].op, Broadcast):
            predicate = node.inputs[0].inputs[0]
            return None if test.axes else self._either_view(predicate, *node.inputs[1:])
        if not node.inputs:
            return None
        source = node.inputs[0]
        if not self._body.holds(source):
            return self._fed(node, source)
        if (view := self.views.get(source)) is None:
            return None
        if isinstance(op, Scatter | SliceUpdate):
            return self._updated(view, node, op)
        part = view.part.seen_by(node)
        return None if part is None else view.narrowed(part)

    def _fed(self, node: Expr, source: Expr) -> Expr | None:
        part = Part.of(source).seen_by(node)
        if part is None:
            return None
        window = self._steps.settled(part.window)
        key = source.serial, window
        if key not in self.feeds:
            if (sequence := self._steps.sequence(source, window)) is None:
                return None
            name = node.name or node.alias or source.name or source.alias
            self.feeds[key] = Step.of(self._steps.loop).feed(sequence, name)
        return part.arranged(self.feeds[key].param)

    def _updated(self, view: View, node: Expr, op: Scatter | SliceUpdate) -> View | None:
        _, update, *indices = node.inputs
        if isinstance(op, Scatter):
            part = view.part.indexed(indices)
        else:
            part = view.part.sliced(Slice(op.starts, op.steps, update.shape))
        if part is None:
            return None
        array, inner = view.array, self.views.get(update)
        if inner is not None and inner.array is array and inner.part.is_same(part):
            # A part was taken out and updated, and is now put back.
            is_from_here = inner.before <= len(view.writes) == _shared(view.writes, inner.writes)
            if is_from_here and not op.accumulate:
                return replace(view, writes=inner.writes)
        value = part.in_order(self.value(update))
        if op.accumulate:
            value = array.read(view.writes, part.window) + value
        if value.inputs and self._body.holds(value) and not (value.name or value.alias):
            value.alias = array.param.name
        return replace(view, writes=array.write(view.writes, part.window, value))

    def _either_view(self, predicate: Expr, if_true: Expr, if_false: Expr) -> View | None:
        """One of two states of an array, as writes of what either has in the places they differ."""
        a, b = self.views.get(if_true), self.views.get(if_false)
        if a is None or b is None or a.array is not b.array or not (a.is_whole and b.is_whole):
            return None
        shared = _shared(a.writes, b.writes)
        writes = a.writes[:shared]
        for window in dict.fromkeys(w.window for w in (*a.writes[shared:], *b.writes[shared:])):
            values = (a.array.read(side.writes, window) for side in (a, b))
            writes = a.array.write(writes, window, _either(self.value(predicate), *values))
        return replace(a, writes=writes, before=0)

    def _select(self, node: Cond) -> bool:
        """Compute both sides of a branch and select, if that is safe and cheap."""
        cost = _cost_of_both_sides(node)
        limit = costs.SELECTED_COST if node in self._in_turn else costs.SELECTED_COST_IN_LANES
        # Slices of a length that varies cost too much to set up for work that may not be needed.
        is_ragged = any(x.scope for x in computed_in([self._steps.loop.length]))
        if cost is None or cost > limit or is_ragged:
            return False
        # What only one side needs must not fail when the other is taken.
        if any(x.can_fail for x in toposort(node.free, lambda x: x not in self._sure)):
            return False
        sides = [released(body) for body in node.bodies]
        self.follow([*sides[0], *sides[1]])
        results: list[Expr | View] = []
        for a, b in zip(*sides, strict=True):
            view = self._either_view(node.predicate, a, b)
            if view is None and not (isinstance(a.size, int) and a.size <= costs.SELECTED_ELEMENTS):
                return False
            results.append(view or _either(*map(self.value, (node.predicate, a, b))))
        self._selected[node] = results
        return True


def _either(predicate: Expr, if_true: Expr, if_false: Expr) -> Expr:
    return Where()(spread(predicate, if_true.shape), if_true, if_false)


def _cost_of_both_sides(node: Compound) -> int | None:
    """The work in a branch, or None if some of it cannot be done just in case."""
    total = 0
    for x in (x for body in node.bodies for x in body.nodes):
        if isinstance(x, Cond):
            cost = _cost_of_both_sides(x)
        elif not isinstance(x, Expr) or x.can_fail or x.op.is_opaque:
            cost = None
        elif isinstance(x.op, POINTWISE):
            each = x.op.row.cost if isinstance(x.op, Elementwise) else 1
            cost = each * x.size if isinstance(x.size, int) else None
        else:
            moves = VIEWS | Marker | Result | Gather | Scatter | SliceUpdate
            cost = 0 if not x.inputs or isinstance(x.op, moves) else None
        if cost is None:
            return None
        total += cost
    return total
