"""Two sensitivities that an adaptive solver carries, so that its steps suit derivatives too.

A state at rest has no error however long the step, while its derivatives may be changing fast.
One probe is the derivative along a fixed change of the first state. The other is that along a
fixed change of all that the slope closes over. They only ever decide steps.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from symtensor.backprop.masks import Gradient, exact_or_zeros
from symtensor.backprop.subgraph import Subgraph
from symtensor.backprop.sweep import Backpropagation, carries_gradient
from symtensor.expr.failures import with_nan_for_failures
from symtensor.expr.leaves import parameter
from symtensor.expr.node import Expr
from symtensor.expr.primitives.arranging import arange, concatenate
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.markers import stop_gradient
from symtensor.expr.primitives.maths import absolute, floor, isfinite
from symtensor.expr.primitives.promotion import cast
from symtensor.expr.primitives.shapes import reshaped, slice_axis, zeros_of
from symtensor.solve.equations import Traced

_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
_NEARLY_ZERO = 1e-6


class Probed:
    """A system whose state is followed by its probes, in one vector.

    `slope` is a function of the state and others, which was built within `call`.
    """

    def __init__(self, slope: Traced, call: Subgraph, start: Expr) -> None:
        self._value, self._call, (self._y, *others) = slope.results, call, slope.params
        closed_over = [x for x in call.older([self._value]) if carries_gradient(x)]
        pushes = {x: _direction(x, i) * _probe_weight(x) for i, x in enumerate(closed_over)}
        self._delta = stop_gradient(zeros_of(self._value))
        #: How many vectors of the size of the state there are.
        self.parts = 3 if pushes else 2
        self.start = concatenate([start, _direction(start, 0), zeros_of(start)][: self.parts])
        whole = parameter(slope.binder, *self.start.type, "probed")
        y, *probes = self.split(whole)
        slopes = [self._along({self._y: x, **more}) for x, more in zip(probes, ({}, pushes))]  # noqa: B905
        both = Traced(slope.binder, [self._y, whole], concatenate([self._value, *slopes]))
        # A trial step may go where a factorisation fails, which must only reject that step.
        (probed,) = with_nan_for_failures([both(y, whole)], slope.holds)
        #: The slopes of the state and of its probes.
        self.slope = Traced(slope.binder, [whole, *others], probed)

    def split(self, whole: Expr) -> list[Expr]:
        """The state proper, the probe of the first state, and that of the parameters if any."""
        size = self._y.size
        return [slice_axis(whole, whole.ndim - 1, i * size, size) for i in range(self.parts)]

    def _along(self, tangents: dict[Expr, Expr]) -> Expr:
        """The slope of a probe. Where there is none, as for sqrt at 0, the probe stands still."""
        try:
            slope = self._push(tangents)
        except TypeError:
            slope = self._push({x: v for x, v in tangents.items() if self._has_derivative(x)})
        return where(isfinite(slope), slope, 0)

    def _push(self, tangents: dict[Expr, Expr]) -> Expr:
        """The derivative in forward mode, made as `jvp` makes it, but within the call."""
        seed, sources = (self._value, Gradient(self._delta)), list(tangents)
        first = Backpropagation([seed], sources, self._call.holds, keeps_masks=False)
        pulled: Sequence[tuple[Gradient | None, Expr]] = [
            (first.gradient(x), tangent) for x, tangent in tangents.items()
        ]
        seeds = [(found.value, Gradient(tangent)) for found, tangent in pulled if found]
        second = Backpropagation(seeds, [self._delta], self._call.holds)
        return exact_or_zeros(second.gradient(self._delta), self._delta)

    def _has_derivative(self, x: Expr) -> bool:
        """Whether no custom op that lacks a rule stands between `x` and the slope."""
        try:
            self._push({x: x})
        except TypeError:
            return False
        return True


def _direction(x: Expr, place: int) -> Expr:
    """Numbers near 1 that all differ, so that no symmetry of a model cancels their effects."""
    spread_out = (arange(x.size) + place * math.sqrt(2)) * _GOLDEN_RATIO
    fraction = spread_out - floor(spread_out)  # `% 1` would call C for each element
    direction = cast(reshaped(0.5 + fraction, x.shape), x.dtype)
    return direction * (0.8 + 0.6j) if x.dtype.kind == "c" else direction


def _probe_weight(parameter: Expr) -> Expr:
    """The nearer to zero a parameter is, the less its effect shows in the state's own error."""
    size = absolute(stop_gradient(parameter))
    return where(isfinite(size), 1 + 1 / (size + _NEARLY_ZERO), 0)
