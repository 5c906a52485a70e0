"""One trial step: a loop over the stages of a tableau, in which the equations appear once."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from symtensor import costs
from symtensor.expr.dtypes import FLOAT64
from symtensor.expr.leaves import as_expr, constant
from symtensor.expr.node import Expr
from symtensor.expr.primitives.arranging import arange, eye
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.factorisations import Solve
from symtensor.expr.primitives.gathering import Gather, Scatter
from symtensor.expr.primitives.markers import labelled
from symtensor.expr.primitives.maths import isfinite, maximum, sqrt
from symtensor.expr.primitives.promotion import cast
from symtensor.expr.primitives.shapes import repeat_leading, reshaped, spread
from symtensor.loop.branching import while_loop
from symtensor.solve.implicit import dense_jacobian
from symtensor.solve.system import System
from symtensor.solve.tableaus import Tableau

#: Newton's method ends at a correction of this part of the tolerance, or fails after so many.
_NEWTON_TOLERANCE, _NEWTON_STEPS = 0.01, 8
#: A derivative for the first state is kept within rtol until it has shrunk to this.
_FADED = 1e-6


class Tolerance:
    """Measures changes of a probed state against what is allowed."""

    def __init__(self, system: System, rtol: Any, atol: Any) -> None:
        self.probed, self.rtol, self.atol = system.probed, rtol, atol

    @property
    def floor(self) -> Expr:
        """The size of state below which the absolute tolerance is the larger."""
        return as_expr(self.atol).max() / maximum(as_expr(self.rtol).max(), 1e-16)

    def norm(self, change: Expr, size: Expr, atol: Any = None) -> Expr:
        """The root mean square of a change of the state proper, whose magnitudes are `size`."""
        allowed = (self.atol if atol is None else atol) + self.rtol * cast(size, FLOAT64)
        ratio = where(change == 0, 0.0, change / allowed)
        return sqrt(where(isfinite(size), ratio * ratio, math.inf).sum() / maximum(size.size, 1))

    def worst(self, change: Expr, size: Expr, heeds_probes: Expr) -> Expr:
        """The largest norm among the state and those of its probes that are finite."""
        own, *probes = zip(self.probed.split(change), self.probed.split(size), strict=True)
        worst = self.norm(*own)
        atols = (self.rtol * _FADED, self.atol)
        for (part, sizes), atol in zip(probes, atols, strict=False):
            # Rounding alone leaves this much in an element that the others cancel in.
            noise = float(np.finfo(sizes.dtype).eps) * sizes.sum() / maximum(sizes.size, 1)
            error = self.norm(part, sizes, atol + noise)
            worst = where(heeds_probes & isfinite(error) & (error > worst), error, worst)
        return worst


class Stages(NamedTuple):
    """The progress of a trial step."""

    stage: Expr
    #: A row for each stage.
    slopes: Expr
    #: The latest of them.
    slope: Expr
    #: Whether the equations of every implicit stage were solved.
    is_solved: Expr
    #: The last stage whose slope was not finite and has been replaced by the one before it, or 0.
    patched: Expr


class Trial(NamedTuple):
    """Where a trial step starts, and how it is taken."""

    y: Expr
    t: Expr
    #: The modes of the switches, if there are any.
    modes: list[Expr]
    #: The slope at the start. A step that `is_empty` computes that, and goes nowhere.
    slope: Expr
    is_empty: Expr
    dt: Expr
    #: A held switch may take a stage out of the domain of its side, as in where(y > 0, sqrt(y), 0).
    may_patch: Expr
    heeds_probes: Expr


def with_row(rows: Expr, i: Expr, row: Expr) -> Expr:
    """`rows` with one replaced. A selection keeps a few numbers in registers."""
    if isinstance(rows.size, int) and rows.size <= costs.REGISTER_STATE:
        return where(spread(arange(rows.shape[0]) == i, rows.shape, [0]), row, rows)
    return Scatter(accumulate=False)(rows, row, i)


def take_stages(system: System, method: Tableau, tolerance: Tolerance, trial: Trial) -> Stages:
    """The slopes of the state and of its probes at all the stages of one step."""
    y, dt = trial.y, cast(trial.dt, trial.y.dtype)
    weights, nodes = constant(method.lower, y.dtype).named("weights"), constant(method.nodes)
    inverse = _newton_inverse(system, trial, method.diagonal * dt) if method.diagonal else None

    def slope_at(point: Expr, now: Stages) -> tuple[Expr, Expr]:
        t = trial.t + Gather()(nodes, now.stage) * trial.dt
        slope = system.probed.slope(point, t, *trial.modes)
        if not system.switches:
            return slope, now.patched
        is_lost = ~isfinite(slope) & trial.may_patch
        return where(is_lost, now.slope, slope), where(is_lost.any(), now.stage, now.patched)

    def by_newton(base: Expr, now: Stages) -> Stages:
        assert inverse is not None
        reach = method.diagonal * dt

        def improve(guess: dict[str, Any]) -> dict[str, Any]:
            point = base + reach * guess["slope"]
            slope, patched = slope_at(point, now)
            residuals = reshaped(slope - guess["slope"], (system.probed.parts, inverse.shape[0]))
            change = reshaped(residuals @ inverse.T, y.shape)
            size = tolerance.worst(reach * change, abs(point), trial.heeds_probes)
            # The first correction of the state calls for another of the probes, however small.
            size += where(guess["tries"] == 0, 1.0, 0.0)
            return {
                "slope": where(trial.is_empty, slope, guess["slope"] + change),
                "size": where(trial.is_empty, 0.0, size),
                "tries": where(size < guess["size"], guess["tries"] + 1, _NEWTON_STEPS),
                "patched": patched,
            }

        end = while_loop(
            lambda guess: (guess["size"] > _NEWTON_TOLERANCE) & (guess["tries"] < _NEWTON_STEPS),
            improve,
            {"slope": now.slope, "size": np.inf, "tries": 0, "patched": now.patched},
        )
        is_solved = end["size"] <= _NEWTON_TOLERANCE
        return now._replace(slope=end["slope"], is_solved=is_solved, patched=end["patched"])

    def take(now: Stages) -> Stages:
        base = y + dt * (Gather()(weights, now.stage) @ now.slopes)
        base = where(trial.is_empty, y, base).named("point")
        if inverse is None:
            slope, patched = slope_at(base, now)
            now = now._replace(slope=slope, patched=patched)
        else:
            now = by_newton(base, now)
        slopes = with_row(now.slopes, now.stage, now.slope)
        return now._replace(stage=now.stage + 1, slopes=slopes)

    first = where(trial.is_empty, method.stages - 1, 1)
    slopes = repeat_leading(trial.slope, method.stages)
    start = Stages(first, slopes, trial.slope, constant(True), constant(0))
    return while_loop(lambda now: (now.stage < method.stages) & now.is_solved, take, start)


def _newton_inverse(system: System, trial: Trial, reach: Expr) -> Expr:
    """The inverse of the matrix that serves all the stages of a step, and the probes too."""
    y = labelled(system.probed.split(trial.y)[0])
    jacobian = dense_jacobian(system.slope(y, trial.t, *trial.modes), y).named("jacobian")
    unit = eye(y.size, dtype=y.dtype)
    return Solve(raises=False)(unit - reach * where(isfinite(jacobian), jacobian, 0), unit)
