"""Two sensitivities that an adaptive solver carries, so that its steps suit derivatives too.

A state at rest has no error however long the step, while its derivatives may be changing fast.
One probe is the derivative along a fixed change of the first state. The other is that along a
fixed change of all that the slope closes over. They only ever decide steps.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from symtensor.backprop.masks import Gradient, exact_or_zeros
from symtensor.backprop.subgraph import Subgraph
from symtensor.backprop.sweep import Backpropagation, carries_gradient
from symtensor.expr.node import Expr
from symtensor.expr.primitives.arranging import arange
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.markers import labelled, stop_gradient
from symtensor.expr.primitives.maths import absolute, isfinite
from symtensor.expr.primitives.promotion import cast
from symtensor.expr.primitives.shapes import reshaped, zeros_of

#: The arrays of a state, or of its slope.
State = list[Expr]
Slope = Callable[[State, Expr], State]

_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
_NEARLY_ZERO = 1e-6


class Probed:
    """A system whose state is followed by its probes, each shaped like the state."""

    def __init__(self, slope: Slope, y: State, t: Expr) -> None:
        self._slope, self._count = slope, len(y)
        linear = _Linearised(slope, y, t)
        directions = zip(linear.parameters, _directions(linear.parameters), strict=True)
        self._pushes = {x: direction * _probe_weight(x) for x, direction in directions}
        probes = [_directions(y), list(map(zeros_of, y))][: 2 if self._pushes else 1]
        self.start = [*y, *(x for probe in probes for x in probe)]

    def split(self, state: State) -> list[State]:
        """The state proper, the probe of the first state, and that of the parameters if any."""
        count = max(self._count, 1)
        return [state[i : i + count] for i in range(0, max(len(state), 1), count)]

    def slope(self, state: State, t: Expr) -> State:
        """The slopes of the state and of its probes."""
        y, *probes = self.split(state)
        linear = _Linearised(self._slope, y, t)
        slopes = list(linear.value)
        for probe, pushes in zip(probes, ({}, self._pushes), strict=False):
            slopes += linear.along(probe, pushes)
        return slopes


def _directions(arrays: Sequence[Expr]) -> State:
    """Numbers near 1 that all differ, so that no symmetry of a model cancels their effects."""
    directions = []
    for place, x in enumerate(arrays):
        spread_out = (arange(x.size) + place * math.sqrt(2)) * _GOLDEN_RATIO
        direction = cast(reshaped(0.5 + spread_out % 1, x.shape), x.dtype)
        directions.append(direction * (0.8 + 0.6j) if x.dtype.kind == "c" else direction)
    return directions


def _probe_weight(parameter: Expr) -> Expr:
    """The nearer to zero a parameter is, the less its effect shows in the state's own error."""
    size = absolute(stop_gradient(parameter))
    return where(isfinite(size), 1 + 1 / (size + _NEARLY_ZERO), 0)


class _Linearised:
    """One call of a slope, and its derivatives in forward mode, made as `jvp` makes them."""

    def __init__(self, slope: Slope, y: State, t: Expr) -> None:
        # Nodes of their own, in case the slope also closes over what it is given.
        self._y, t = list(map(labelled, y)), labelled(t)
        self._call = Subgraph()
        self.value = slope(self._y, t)
        given = {*self._y, t}
        older = self._call.older(self.value)
        self.parameters = [x for x in older if x not in given and carries_gradient(x)]
        self._deltas = [stop_gradient(zeros_of(k)) for k in self.value]
        sources = [*self._y, *self.parameters]
        try:
            self._pulled = self._pull(sources)
        except TypeError:
            self._pulled = self._pull(list(filter(self._has_derivative, sources)))

    def _pull(self, sources: Sequence[Expr]) -> dict[Expr, Expr]:
        seeds = list(zip(self.value, map(Gradient, self._deltas), strict=True))
        sweep = Backpropagation(seeds, sources, self._call.holds, keeps_masks=False)
        return {x: found.value for x in sources if (found := sweep.gradient(x))}

    def _push(self, pulled: dict[Expr, Expr], tangents: dict[Expr, Expr]) -> State:
        seeds = [(pulled[x], Gradient(tangent)) for x, tangent in tangents.items() if x in pulled]
        sweep = Backpropagation(seeds, self._deltas, self._call.holds)
        return [exact_or_zeros(sweep.gradient(x), x) for x in self._deltas]

    def _has_derivative(self, x: Expr) -> bool:
        """Whether no custom op that lacks a rule stands between `x` and the slope."""
        try:
            self._push(self._pull([x]), {x: x})
        except TypeError:
            return False
        return True

    def along(self, probe: State, pushes: dict[Expr, Expr]) -> State:
        """The slope of a probe. Where there is none, as for sqrt at 0, the probe stands still."""
        tangents = {**dict(zip(self._y, probe, strict=True)), **pushes}
        try:
            slopes = self._push(self._pulled, tangents)
        except TypeError:
            usable = {x: tangent for x, tangent in tangents.items() if self._has_derivative(x)}
            slopes = self._push(self._pulled, usable)
        return [stop_gradient(where(isfinite(k), k, 0)) for k in slopes]
