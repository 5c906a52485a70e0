"""The derivatives of an adaptive solution: those of the steps that it took, and of no others.

A scan goes over the solver's records and says how each state follows from the one before. All
its values are known, so only its derivatives are ever computed, and they hold to any order.

A switch flips in a step of no length whose end is where its margin is zero. That step takes the
margin as its independent variable (Hénon, 1982), which differentiates the time of the crossing.
The fresh start after it leads back to a fixed time, in the new mode.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from symtensor.backprop.gradients import grad
from symtensor.expr.dtypes import FLOAT64
from symtensor.expr.leaves import as_expr, constant
from symtensor.expr.node import Expr
from symtensor.expr.primitives.arranging import concatenate, zeros
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.gathering import Gather
from symtensor.expr.primitives.markers import known, labelled, stop_gradient
from symtensor.expr.primitives.maths import isfinite
from symtensor.expr.primitives.promotion import cast
from symtensor.expr.primitives.shapes import zeros_of
from symtensor.loop.branching import cond
from symtensor.loop.scan import scan
from symtensor.solve.implicit import implicit
from symtensor.solve.stages import with_row
from symtensor.solve.stepping import Record
from symtensor.solve.system import System
from symtensor.solve.tableaus import DOPRI5, Tableau


def replay(
    system: System, method: Tableau, times: Expr, records: Record, positions: Expr, floor: Any
) -> tuple[Expr, Expr]:
    """The states after so many `positions` of the records, and the time after the last.

    A state counts as small below the size `floor`.
    """

    span = stop_gradient(times[-1] - times[0])
    follows_flow = bool(method.diagonal) and system.has_true_derivatives

    def step(state: tuple[Expr, Expr], row: tuple[Record, Expr]) -> tuple[Any, Expr]:
        record, end = row
        y, t = known(record.y, state[0]).named("y"), known(record.t, state[1]).named("t")
        shift = _shift_with_flow(record, y, t, span, floor) if follows_flow else -t
        length = where(record.reached > 0, end - t, shift)
        y, t = _Step(system, method, record).taken(y, t, length)
        return (y, t), y

    rows = records, Gather()(times, records.reached)
    (_, t), ys = scan(step, (system.start, times[0]), rows, name="odeint")
    return Gather()(concatenate([system.start[None], ys]), positions), t


def _shift_with_flow(record: Record, y: Expr, t: Expr, span: Expr, floor: Any) -> Expr:
    """How the length of a step changes, so that the steps move with a sharp front.

    The solution does not depend on where steps end, but their errors do. If a fast transition
    slid through fixed steps, the derivative of those errors would swamp the true one. So each
    step takes up the part of a change that lies along the path of (y / |y|, t / span).
    """
    scale = (record.y * record.y).sum() + cast(as_expr(floor * floor), y.dtype)
    pull = cast(span * span, y.dtype) * record.slopes[0] / scale
    total = 1 + cast((pull * record.slopes[0]).sum(), FLOAT64)
    is_usable = isfinite(total) & (record.dt != 0)
    pull, total = where(is_usable, pull, 0), where(is_usable, total, 1)
    return -(cast((pull * y).sum(), FLOAT64) + t) / total


class _Step:
    def __init__(self, system: System, method: Tableau, record: Record) -> None:
        self.system, self.method, self.record = system, method, record
        self.is_flip = None if record.flipped is None else record.flipped >= 0

    def taken(self, y: Expr, t: Expr, length: Expr) -> tuple[Expr, Expr]:
        """The state and time after the step, whose length changes as `length` does."""
        record, method = self.record, self.method
        if self.is_flip is not None:
            length = cond(self.is_flip, lambda: -self._margin(y, t), lambda: length)
        dt = known(record.dt, length).named("dt")
        # The last stage of an explicit method serves only to interpolate.
        count = method.stages - (not method.diagonal and self.is_flip is None)
        table = self._table(record.part)
        weights = table["weights"][:count]

        def take(rates: tuple[Expr, Expr], row: tuple[Expr, ...]) -> tuple[Any, None]:
            (slopes, paces), (stage, lower, diagonal, recorded) = rates, row
            point = (y + _change(dt, lower, slopes)).named("point")
            time = t + dt * ((lower.sum() if self.is_flip is None else lower @ paces) + diagonal)
            slope = self._slope(point, time, cast(dt * diagonal, y.dtype), recorded)
            if self.is_flip is not None:
                pace = cond(self.is_flip, lambda: self._pace(point, time, slope), lambda: 1.0)
                slope, paces = slope * cast(pace, y.dtype), with_row(paces, stage, pace)
            return (with_row(slopes, stage, slope), paces), None

        recorded = record.slopes[:count]
        rows = np.arange(count), table["lower"][:count, :count], table["diagonal"][:count], recorded
        (slopes, paces), _ = scan(take, (zeros_of(recorded), zeros(count)), rows, name="stages")
        if self.is_flip is None:
            return y + _change(dt, weights, known(recorded, slopes)), t + dt
        return y + _change(dt, weights, slopes), t + dt * (weights @ paces)

    def _table(self, part: Expr | None) -> dict[str, Expr]:
        """The coefficients for this step. A flip takes explicit stages, as it has no length."""
        method, count = self.method, self.method.stages
        weights = method.matrix[-1] if part is None else method.weights_at(part)
        own = {"lower": method.lower, "diagonal": method.diagonals, "weights": weights}
        if self.is_flip is None or not method.diagonal:
            return {name: as_expr(x) for name, x in own.items()}
        explicit = DOPRI5.lower[:count, :count], 0.0, DOPRI5.lower[-1, :count]
        return {
            name: where(self.is_flip, x, own[name]) for name, x in zip(own, explicit, strict=True)
        }

    def _slope(self, base: Expr, t: Expr, reach: Expr, recorded: Expr) -> Expr:
        def slope_at(point: Expr) -> Expr:
            slope = self.system.slope(point, t, *self.record.modes)
            return slope if self.is_flip is None else where(isfinite(slope), slope, recorded)

        if self.method.diagonal:
            return implicit(recorded, lambda slope: slope_at(base + reach * slope) - slope)
        return known(recorded, slope_at(base))

    def _margin(self, y: Expr, t: Expr) -> Expr:
        assert self.system.switches is not None and self.record.flipped is not None
        return Gather()(self.system.switches.margins(y, t, *self.record.modes), self.record.flipped)

    def _pace(self, y: Expr, t: Expr, slope: Expr) -> Expr:
        """The time that a unit of the flipping margin takes, or 0 if the margin stands still."""
        y, t = labelled(y), labelled(t)
        by_state, by_time = grad(self._margin(y, t), [y, t])
        terms = where(by_state == 0, 0, by_state * slope)
        pace = 1 / (cast(terms.sum(), FLOAT64) + by_time)
        return where(isfinite(pace), pace, constant(0.0))


def _change(dt: Expr, weights: Expr, slopes: Expr) -> Expr:
    return cast(dt, slopes.dtype) * (cast(weights, slopes.dtype) @ slopes)
