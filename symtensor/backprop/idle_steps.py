"""A loop's last steps compute carries that may never be used. Their NaNs must not reach a gradient.

A node is idle at a step if nothing that has a gradient depends on its value there.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from symtensor.backprop.sweep import Backpropagation, Gradient, carries_gradient
from symtensor.expr.elementwise import Where
from symtensor.expr.graph import Result, toposort
from symtensor.expr.leaves import size_value
from symtensor.expr.markers import Marker
from symtensor.expr.node import Expr, Node
from symtensor.expr.products import Matmul
from symtensor.expr.shapes import spread, zeros_of
from symtensor.loop.loop import Loop


class Steps(NamedTuple):
    """So many steps at the low end of a loop's index, and so many at the high end."""

    low: int = 0
    high: int = 0

    def common(self, other: Steps) -> Steps:
        return Steps(*map(min, self, other))

    def joined(self, other: Steps) -> Steps:
        return Steps(*map(max, self, other))

    def beyond(self, other: Steps) -> Steps:
        """The ends at which this has more steps than `other`."""
        return Steps(*(own if own > less else 0 for own, less in zip(self, other, strict=True)))


NEVER = Steps()


@dataclass(frozen=True)
class Unread(Marker):
    """Tells the next derivative that this use does not count at some steps of its loop."""

    steps: Steps

    def expand(self, *inputs: Expr) -> Expr:
        return inputs[0]


def _unread(node: Node) -> Steps:
    return node.op.steps if isinstance(node, Expr) and isinstance(node.op, Unread) else NEVER


def idle_steps(
    ends: Iterable[tuple[Expr, Steps]], enter: Callable[[Node], bool]
) -> dict[Node, Steps]:
    """The steps at which each node of a body is idle, given those of the results that count."""
    idle: dict[Node, Steps] = {}

    def use(node: Node, steps: Steps) -> None:
        idle[node] = steps.common(idle.get(node, steps))

    for end, steps in ends:
        use(end, steps)
    for node in reversed(toposort(list(idle), enter)):
        for dep in node.deps:
            use(dep, idle[node].joined(_unread(node)))
    return idle


class Idleness:
    """When the nodes of a loop are idle, and what keeps their gradients zero then.

    `live` are the carries that pass a gradient on, and `kept` those whose last value has one.
    `index` is that of the backward loop.
    """

    def __init__(
        self, loop: Loop, live: Sequence[int], kept: set[int], outputs: list[Expr], index: Expr
    ) -> None:
        self.loop, self._index = loop, index
        self._tests: dict[Steps, Expr] = {}
        #: The step that reads the starting values.
        self.first = Steps(*reversed(self._last(1)))
        needed = [*outputs, *(loop.carries[i].next for i in kept)]
        waiting = [loop.carries[i] for i in live if i not in kept]
        lags = self._lags(needed, {carry.param: carry.next for carry in waiting})
        ends = [(carry.next, self._last(lags.get(carry.param, 0) + 1)) for carry in waiting]
        self.steps = idle_steps([*ends, *((y, NEVER) for y in needed)], loop.body.holds)

    def _last(self, count: int) -> Steps:
        return Steps(low=count) if self.loop.header.reverse else Steps(high=count)

    def _lags(self, needed: list[Expr], nexts: dict[Expr, Expr]) -> dict[Node, int]:
        """How many steps each node takes to reach what is `needed`, by way of the carries."""
        lags: dict[Node, int] = {}
        pending: dict[int, list[Node]] = {0: list(needed)}
        while pending:
            lag = min(pending)
            for node in (level := pending[lag]):
                if node not in lags and self.loop.body.holds(node):
                    lags[node] = lag
                    unread = _unread(node).low if self.loop.header.reverse else _unread(node).high
                    (pending.setdefault(unread, []) if unread > lag else level).extend(node.deps)
                    if isinstance(node, Expr) and node in nexts:
                        pending.setdefault(lag + 1, []).append(nexts[node])
            del pending[lag]
        return lags

    def zero_at(self, steps: Steps, delta: Expr) -> Expr:
        """`delta`, except at `steps`."""
        if not self.loop.body.holds(delta):
            return delta
        if isinstance(delta.op, Matmul):
            # It stays a product, so that a sum of these can still leave the loop.
            return delta.op(*(self.zero_at(steps, x) for x in delta.inputs))
        is_idle = spread(self._is_among(steps), delta.shape)
        return Where(masks=False)(is_idle, zeros_of(delta), Unread(steps)(delta))

    def _is_among(self, steps: Steps) -> Expr:
        if steps not in self._tests:
            t, tests = self._index, []
            if steps.low:
                tests.append(t == size_value(0) if steps.low == 1 else t < size_value(steps.low))
            if steps.high:
                start = size_value(self.loop.length - steps.high)
                tests.append(t == start if steps.high == 1 else t >= start)
            test = self._tests[steps] = functools.reduce(operator.or_, tests)
            test.alias = "is_last" if steps == self._last(1) else "is_unused"
        return self._tests[steps]


class StepSweep(Backpropagation):
    """The sweep over a loop's body.

    The gradient of an idle node is zero, and is set to zero again where it joins one that is not.
    That costs a few selections, where masking the carries' gradients would slow every product.
    `fixed` are the carries' parameters whose starting values need no gradient.
    """

    def __init__(
        self,
        idleness: Idleness,
        seeds: Sequence[tuple[Expr, Gradient]],
        sources: Sequence[Expr],
        fixed: set[Expr],
    ) -> None:
        self._idleness, self._fixed = idleness, fixed
        self._body = idleness.loop.body
        self._params = set(self._body.params)
        self._sender_steps = NEVER
        super().__init__(seeds, sources, self._body.holds)

    def _visit(self, node: Node) -> None:
        self._sender_steps = self._idleness.steps.get(node, NEVER)
        super()._visit(node)

    def push_gradient_to(self, x: Expr, delta: Any, masked: bool = False) -> None:
        harmless = self._harmless_steps(x)
        steps = self._sender_steps.beyond(harmless)
        if any(steps) and self.wants(x):
            delta = self._idleness.zero_at(steps, self._fitted(x, delta))
        # An idle result of an inner loop may join its other results inside it.
        if isinstance(x.op, Result) and any(harmless):
            masked = masked or sum(map(carries_gradient, x.op.source.results)) > 1
        super().push_gradient_to(x, delta, masked)

    def _harmless_steps(self, x: Node) -> Steps:
        """The steps at which a NaN in the gradient of `x` is dropped later."""
        if x in self._fixed:
            return self._idleness.first
        if x in self._params or not self._body.holds(x):
            return NEVER
        return self._idleness.steps.get(x, NEVER)
