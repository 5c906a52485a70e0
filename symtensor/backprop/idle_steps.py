"""A loop's last steps compute carries that may never be used. Their NaNs must not reach a gradient.

A node is idle at a step if nothing that has a gradient depends on its value there.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from symtensor.backprop.sweep import Backpropagation, Gradient, carries_gradient
from symtensor.expr.elementwise import Where
from symtensor.expr.graph import Result, toposort
from symtensor.expr.leaves import size_value
from symtensor.expr.markers import Marker
from symtensor.expr.node import Expr, Node
from symtensor.expr.products import Matmul
from symtensor.expr.shapes import spread, zeros_of
from symtensor.expr.size import Dim
from symtensor.loop.loop import Loop

#: Values of a loop's index.
Steps = tuple[Dim, ...]


@dataclass(frozen=True)
class Unread(Marker):
    """Tells the next derivative that this use does not count at some steps of its loop."""

    steps: Steps
    size_fields = ("steps",)

    def expand(self, *inputs: Expr) -> Expr:
        return inputs[0]


def idle_steps(
    ends: Iterable[tuple[Expr, Steps]], enter: Callable[[Node], bool]
) -> dict[Node, Steps]:
    """The steps at which each node of a body is idle, given those of the results that count."""
    idle: dict[Node, Steps] = {}

    def use(node: Node, steps: Steps) -> None:
        idle[node] = tuple(t for t in idle[node] if t in steps) if node in idle else steps

    for end, steps in ends:
        use(end, steps)
    for node in reversed(toposort(list(idle), enter)):
        steps = idle[node]
        if isinstance(node, Expr) and isinstance(node.op, Unread):
            steps = tuple(dict.fromkeys([*steps, *node.op.steps]))
        for dep in node.deps:
            use(dep, steps)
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
        self._tests: dict[Dim, Expr] = {}
        # A carry that takes k steps to reach a result is idle in the last k.
        lags = {i: int(i not in kept) for i in live}
        while True:
            ends = [(loop.carries[i].next, self._last(lag)) for i, lag in lags.items()]
            self.steps = idle_steps([*ends, *((y, ()) for y in outputs)], loop.body.holds)
            late = [i for i in live if 0 < lags[i] <= len(live) and self._waits(i, lags[i])]
            if not late:
                break
            lags.update((i, lags[i] + 1) for i in late)

    def _last(self, count: int) -> Steps:
        return tuple(
            k if self.loop.header.reverse else self.loop.length - 1 - k for k in range(count)
        )

    def _waits(self, carry: int, count: int) -> bool:
        idle = self.steps.get(self.loop.carries[carry].param, ())
        return all(t in idle for t in self._last(count))

    @property
    def first(self) -> Dim:
        """The step that reads the starting values."""
        return self.loop.length - 1 if self.loop.header.reverse else 0

    def zero_at(self, steps: Steps, delta: Expr) -> Expr:
        """`delta`, except at `steps`."""
        if not self.loop.body.holds(delta):
            return delta
        if isinstance(delta.op, Matmul):
            # It stays a product, so that a sum of these can still leave the loop.
            return delta.op(*(self.zero_at(steps, x) for x in delta.inputs))
        is_idle = spread(functools.reduce(operator.or_, map(self._is_at, steps)), delta.shape)
        return Where(masks=False)(is_idle, zeros_of(delta), Unread(steps)(delta))

    def _is_at(self, step: Dim) -> Expr:
        if step not in self._tests:
            test = self._tests[step] = self._index == size_value(step)
            test.alias = "is_last" if step in self._last(1) else "is_unused"
        return self._tests[step]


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
        self._sender_steps: Steps = ()
        super().__init__(seeds, sources, self._body.holds)

    def _visit(self, node: Node) -> None:
        self._sender_steps = self._idleness.steps.get(node, ())
        super()._visit(node)

    def push_gradient_to(self, x: Expr, delta: Any, masked: bool = False) -> None:
        harmless = self._harmless_steps(x)
        steps = tuple(t for t in self._sender_steps if t not in harmless)
        if steps and self.wants(x):
            delta = self._idleness.zero_at(steps, self._fitted(x, delta))
        # An idle result of an inner loop may join its other results inside it.
        if isinstance(x.op, Result) and harmless:
            masked = masked or sum(map(carries_gradient, x.op.source.results)) > 1
        super().push_gradient_to(x, delta, masked)

    def _harmless_steps(self, x: Node) -> Steps:
        """The steps at which a NaN in the gradient of `x` is dropped later."""
        if x in self._fixed:
            return (self._idleness.first,)
        if x in self._params or not self._body.holds(x):
            return ()
        return self._idleness.steps.get(x, ())
