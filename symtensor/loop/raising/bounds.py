"""Taking index checks out of a loop: by proving them, or by checking once what it would each step.

For indices that move by a fixed amount, the loop is cut to the steps that stay in range. If that
leaves any out, a loop of nothing but the checks runs, and raises what the original would have.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace

from symtensor.expr import size as sizes
from symtensor.expr.dtypes import INT64
from symtensor.expr.graph import Body, Compound
from symtensor.expr.inequalities import (
    cases_of,
    counting,
    expanded,
    in_both,
    is_proved,
    may_hold,
    polynomial,
    resolved,
)
from symtensor.expr.leaves import constant, size_value
from symtensor.expr.node import Expr, Node
from symtensor.expr.origin import building_for
from symtensor.expr.primitives.checks import CheckedIndex
from symtensor.expr.primitives.shapes import slice_axis
from symtensor.expr.rewrite import Rewriter, size_of_scalar
from symtensor.expr.size import Dim, computed_in
from symtensor.loop.confine import confine
from symtensor.loop.control import Cond
from symtensor.loop.loop import Carry, Feed, Loop, Step
from symtensor.loop.needs import surely_needed
from symtensor.loop.raising.windows import Steps


def without_proved_checks(loop: Loop) -> Loop:
    """The loop without the checks, and the clamps of slices, that the counters' ranges settle."""
    return _with_length(loop, sizes.maximum(expanded(loop.length), 0), [])


def checked_ahead(loop: Loop) -> tuple[Loop, Expr] | None:
    """The loop without checks of moving indices, and a Scalar that fails if they would have."""
    steps, sure = Steps(loop), surely_needed(loop.body.results, loop.body.nodes)
    with counting(loop.index, loop.length):
        found = ((x, _steps_in_range(x, steps)) for x in loop.body.nodes if x in sure)
        limits = {x: limit for x, limit in found if isinstance(x, Expr) and limit is not None}
    if not limits:
        return None
    length = functools.reduce(sizes.minimum, dict.fromkeys(limits.values()), loop.length)
    is_cut = sizes.minimum(loop.length - length, 1)
    checks = list(limits)
    return _with_length(loop, length, checks), _only_checks(steps, checks, loop.length * is_cut)


def _with_length(loop: Loop, length: Dim, dropped: list[Expr]) -> Loop:
    with counting(loop.index, length):
        results = _Unchecking(loop.index, dropped).run(loop.body.results, loop.body.holds)
    results = confine(results, loop.index, lambda x: x.serial > loop.serial, everything=False)
    carries = [carry._replace(next=new) for carry, new in zip(loop.carries, results, strict=True)]
    feeds = [
        Feed(param, x if length == loop.length else slice_axis(x, 0, 0, length))
        for param, x in loop.feeds
    ]
    return Loop(replace(loop.header, length=length), loop.index, carries, feeds, [])


def _steps_in_range(x: Node, steps: Steps) -> Dim | None:
    """How many steps pass the check `x` before one fails, if that is known before the loop."""
    if not isinstance(x, Expr) or not isinstance(x.op, CheckedIndex):
        return None
    if x.shape or x.inputs[0].dtype != INT64:
        return None
    index = polynomial(x.inputs[0])
    speed = steps.speed(index)
    if not speed or not is_proved(index, 0):
        return None
    room = expanded(x.op.size) - steps.position_at(index, 0)
    # A length that began to vary from run to run would cost more than the checks do.
    if not {x for x in computed_in([room]) if x.scope} <= set(computed_in([steps.loop.length])):
        return None
    room = sizes.maximum(room, 0)
    if speed < 0:
        return steps.loop.length * sizes.minimum(room, 1)
    return sizes.floor_divide(room + speed - 1, speed)


def _only_checks(steps: Steps, checks: list[Expr], length: Dim) -> Expr:
    step = Step(steps.loop.name)
    total = param = step.like(step.index, "checked")
    for x in checks:
        index = steps.position_at(polynomial(x.inputs[0]), size_of_scalar(step.index))
        with building_for(x.origin):
            total = total + x.op.map_sizes(expanded)(size_value(index))
    header = replace(steps.loop.header, length=sizes.maximum(length, 0), checkpoint=None)
    return Loop(header, step.index, [Carry(param, constant(0, INT64), total)], [], []).finals[0]


class _Unchecking(Rewriter):
    """Drops some checks, and all that are proved, in branches and inner loops too."""

    def __init__(self, counter: Expr, dropped: list[Expr]) -> None:
        super().__init__({})
        self.counter, self.dropped = counter, set(dropped)
        self.sizes: dict[Dim, Dim] = {}
        #: What the tests of the branches around say, here and in each side of a branch.
        self.cases: list[list[Dim]] = [[]]
        self.sides: dict[Body, list[list[Dim]]] = {}

    def size(self, dim: Dim) -> Dim:
        dim = super().size(dim)
        if dim not in self.sizes:
            new = resolved(dim, self.counter)
            # A length must still show that it is not negative.
            self.sizes[dim] = sizes.maximum(new, 0) if sizes.is_at_least(dim, 0) else new
        return self.sizes[dim]

    def expr(self, node: Expr) -> Expr:
        if isinstance(node.op, CheckedIndex):
            index = self.operand(node.inputs[0])
            if node in self.dropped:
                return index
            if (position := self._position(index, self.size(node.op.size))) is not None:
                return position
        if any(self.size(dim) != dim for dim in node.op.sizes()):
            return self.copy(node)
        return super().expr(node)

    def _position(self, index: Expr, size: Dim) -> Expr | None:
        """What the check of `index` gives, if it cannot fail. That is in range in any branch."""
        if index.shape or index.dtype != INT64:
            return None
        value, size = polynomial(index), expanded(size)

        def lies_between(low: Dim, end: Dim, cases: Sequence[list[Dim]] = ([],)) -> bool:
            outside = low - 1 - value, value - end
            return not any(may_hold([*case, way]) for case in cases for way in outside)

        if lies_between(0, size):
            return index
        if lies_between(-size, size):
            return size_value(sizes.wrap(value, size))
        if any(self.cases) and lies_between(0, 2 * size) and lies_between(0, size, self.cases):
            return size_value(sizes.wrap(value - size, size))
        return None

    def compound(self, node: Compound) -> Sequence[Expr]:
        if isinstance(node, Cond):
            for body, outcome in zip(node.bodies, (True, False), strict=True):
                own = cases_of(self.operand(node.predicate), outcome)
                self.sides[body] = in_both(self.cases, own)
        return super().compound(node)

    def run_body(self, body: Body) -> list[Expr]:
        self.cases = self.sides.pop(body, self.cases)
        return super().run_body(body)

    def reaches_into(self, node: Compound) -> bool:
        return True
