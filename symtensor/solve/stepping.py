"""The adaptive solver: one loop that tries steps, stops at switches, and records what it takes.

Nothing here is differentiated. Each pass of the loop is one of three things: a trial step, the
flip of one switch, or a fresh start, which computes the slope at the beginning and after a flip.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from symtensor.expr.dtypes import BOOL, FLOAT64, INT64
from symtensor.expr.leaves import as_expr, constant
from symtensor.expr.node import Expr
from symtensor.expr.primitives.arranging import arange, full, zeros
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.gathering import Gather, Scatter
from symtensor.expr.primitives.maths import isnan, maximum, minimum, sign
from symtensor.expr.primitives.promotion import cast
from symtensor.expr.primitives.shapes import repeat_leading, zeros_of
from symtensor.loop.branching import cond
from symtensor.loop.recording import recorded_while
from symtensor.solve.crossings import NEAR_END, first_crossing
from symtensor.solve.stages import Stages, Tolerance, Trial, take_stages
from symtensor.solve.switches import FREE, RESTING
from symtensor.solve.system import System
from symtensor.solve.tableaus import Tableau

#: How a solution ends.
RUNNING, UNDERFLOW, TOO_MANY_STEPS, CHATTER = range(4)

_SAFETY, _LEAST_GROWTH, _MOST_GROWTH = 0.9, 0.2, 10.0
_FIRST_STEP = 1e-6
_NO_SWITCH = np.iinfo(INT64).max
#: A step that is a smaller part than this of the way so far would be lost in rounding.
_SMALLEST_STEP = 4 * float(np.finfo(FLOAT64).eps)
#: At the start of an interval, the way so far counts as this.
_LEAST_WAY = 1e-30
#: The probes have no say in a smaller part of an interval than this, so that they cannot stall.
_SMALLEST_PROBED_STEP = 1e-12
#: A step cannot be aimed at a smaller part of the time than this, for its rounding.
_INSTANT = 1e-11
#: A solution chatters if it meets so many switches in a row without moving.
_MOST_BOUNCES = 8
#: An implicit step may be far longer than its interpolation is good for. Where that is searched
#: for switches on the state, it must come this close to the stages.
_INTERPOLATION_ERROR = 1e-3


class Switching(NamedTuple):
    """What the solver knows of the switches."""

    modes: Expr
    #: Those that are at their edge and have yet to be flipped, one at a time.
    pending: Expr
    #: Those that the latest step ended at.
    latest: Expr
    #: How many switches it has met since it last moved, and whether the latest came at once.
    bounces: Expr
    is_prompt: Expr
    #: The length of the next step, if that is aimed at a crossing.
    aim: Expr
    #: The sign of the event's function.
    side: Expr


class Progress(NamedTuple):
    """The state of the solver, within the interval that ends at time number `goal`."""

    goal: Expr
    #: The time since that interval began, which keeps the digits of short steps at late times.
    elapsed: Expr
    y: Expr
    slope: Expr
    has_slope: Expr
    #: The length of step that the error calls for, or 0 before there is a guess.
    h: Expr
    tries: Expr
    status: Expr
    #: For each of the times, the state there and the number of records before it.
    ys: Expr
    positions: Expr
    records: Expr
    switching: Switching | None


class Record(NamedTuple):
    """One pass that was accepted: all that its derivatives need."""

    y: Expr
    t: Expr
    dt: Expr
    slopes: Expr
    #: The number of the time that it ends on, or 0.
    reached: Expr
    modes: list[Expr]
    #: How much of the step was taken, and the switch that it flips or -1, if there are switches.
    part: Expr | None
    flipped: Expr | None


class Stepper:
    """Adaptive steps that end on each of the times, which are float64."""

    def __init__(
        self, system: System, method: Tableau, tolerance: Tolerance, times: Expr, max_steps: Any
    ) -> None:
        self.system, self.method, self.tolerance = system, method, tolerance
        self.times, self.max_steps = times, max_steps

    def solve(self) -> tuple[Progress, Record]:
        """The state at the end, and the stacked records."""
        system, count, y = self.system, self.times.size, self.system.probed.start
        zero, none = constant(0.0), constant(0)
        start = Progress(
            goal=constant(1),
            elapsed=zero,
            y=y,
            slope=zeros_of(y),
            has_slope=constant(False),
            h=zero,
            tries=none,
            status=constant(RUNNING),
            ys=repeat_leading(system.start, count),
            positions=zeros(count, INT64),
            records=none,
            switching=self._first_switching(),
        )
        return recorded_while(
            "odeint",
            lambda now: (now.goal < count) & (now.status == RUNNING),
            lambda now: _Pass(self, now).outcome(),
            start,
        )

    def _first_switching(self) -> Switching | None:
        system = self.system
        if system.switches is None:
            return None
        shape, at = system.switches.on_state.shape, (system.start, self.times[0])
        modes = system.switches.levels(*at, full(shape, FREE))
        side = system.side(*at, modes) if system.side else constant(0.0)
        none = zeros(shape, BOOL)
        return Switching(modes, none, none, constant(0), constant(False), constant(np.inf), side)


class _Pass:
    """One pass of the solver's loop."""

    def __init__(self, stepper: Stepper, now: Progress) -> None:
        self.stepper, self.now, self.system = stepper, now, stepper.system
        self.method, self.tolerance, switching = stepper.method, stepper.tolerance, now.switching
        self.begin, self.end = (Gather()(stepper.times, i) for i in (now.goal - 1, now.goal))
        span = (self.end - self.begin).named("span")
        left, is_empty = span - now.elapsed, ~now.has_slope
        self.is_flip = switching.pending.any().named("is_flip") if switching else constant(False)
        length = minimum(now.h, switching.aim) if switching else now.h
        self.reaches_goal = ((length >= abs(left)) & ~is_empty).named("reaches_goal")
        dt = where(is_empty, 0.0, where(self.reaches_goal, left, sign(span) * length)).named("dt")
        self.width = abs(span)
        self.trial = Trial(
            y=now.y,
            t=self._time(now.elapsed),
            modes=[switching.modes] if switching else [],
            slope=now.slope,
            is_empty=is_empty,
            dt=dt,
            may_patch=self.is_flip | ~is_empty,
            heeds_probes=abs(dt) > _SMALLEST_PROBED_STEP * self.width,
        )
        self.stages: Stages = take_stages(self.system, self.method, self.tolerance, self.trial)
        self.state, self.slopes = self._proper(now.y), self._proper(self.stages.slopes)

    def _proper(self, probed: Expr) -> Expr:
        return self.system.probed.split(probed)[0]

    def _time(self, elapsed: Expr) -> Expr:
        t = self.begin + elapsed
        if not self.system.switches:
            return t
        # Rounding must not take a switch past the end of the interval.
        return where(self.end > self.begin, minimum(t, self.end), maximum(t, self.end))

    def _time_at(self, part: Expr) -> Expr:
        t = self._time(self.now.elapsed + part * self.trial.dt)
        return where(self.reaches_goal & (part == 1), self.end, t)

    def _change(self, weights: Any, slopes: Expr) -> Expr:
        return cast(self.trial.dt, slopes.dtype) * (cast(as_expr(weights), slopes.dtype) @ slopes)

    def outcome(self) -> tuple[Progress, tuple[Expr, Record]]:
        """The next state of the solver, whether this pass is recorded, and its record."""
        now, trial, stages = self.now, self.trial, self.stages
        y = now.y + self._change(self.method.matrix[-1], stages.slopes)
        error = self._error(y).named("error")
        is_taken, part, is_stop = error <= 1, None, constant(False)
        if now.switching:
            part, crossed, is_taken, aim, error = self._search(error)
            y = now.y + self._change(self.method.weights_at(part), stages.slopes)
            is_stop = crossed.any()
        is_taken = (is_taken | trial.is_empty).named("is_taken")
        is_step = is_taken & ~trial.is_empty
        y = where(is_step, y, now.y)
        is_whole = self.reaches_goal if part is None else self.reaches_goal & (part == 1)
        moved = trial.dt if part is None else part * trial.dt
        elapsed = where(is_step, now.elapsed + moved, now.elapsed)
        is_reached = (is_step & is_whole).named("is_reached")
        h = self._next_length(error)
        way = abs(now.elapsed) + _LEAST_WAY * minimum(self.width, 1.0)
        is_stuck = ~is_taken & ~(h > _SMALLEST_STEP * way)
        status = where(now.tries >= self.stepper.max_steps, TOO_MANY_STEPS, RUNNING)
        switching, flipped, is_over = None, None, is_reached
        if now.switching:
            assert part is not None
            crossed &= is_step
            switching, flipped, rests, chatters, is_event = self._switched(
                y, part, crossed, is_step, aim
            )
            is_stop = is_step & is_stop | rests
            status, is_over = where(chatters, CHATTER, status), is_reached | is_event
        is_kept = is_taken if now.switching else is_step
        records, put = now.records + is_kept, Scatter(accumulate=False)
        new = Progress(
            goal=now.goal + is_over,
            elapsed=where(is_reached, 0.0, elapsed),
            y=y,
            slope=where(is_taken, stages.slope, now.slope),
            has_slope=~self.is_flip & ~is_stop,
            h=h,
            tries=where(is_over, 0, now.tries + 1),
            status=where(is_over, RUNNING, where(is_stuck, UNDERFLOW, status)),
            ys=put(now.ys, self._proper(y), now.goal),
            positions=put(now.positions, records, now.goal),
            records=records,
            switching=switching,
        )
        slopes = self.slopes
        if now.switching:
            slopes = where(trial.is_empty, self._proper(stages.slope), slopes)
        reached = where(is_reached, now.goal, 0)
        record = Record(self.state, trial.t, trial.dt, slopes, reached, trial.modes, part, flipped)
        return new, (is_kept, record)

    def _error(self, y: Expr) -> Expr:
        """The error of the step, as a multiple of what is allowed."""
        method, size = self.method, maximum(abs(self.now.y), abs(y))
        change = self._change(method.caution * np.array(method.errors), self.stages.slopes)
        error = self.tolerance.worst(change, size, self.trial.heeds_probes)
        if method.diagonal and self.system.switches:
            middle = method.stages // 2
            gap = method.matrix[middle] - method.weights_at(method.nodes[middle])
            miss = self.tolerance.norm(self._change(gap, self.slopes), self._proper(size))
            miss *= minimum(self.tolerance.rtol / _INTERPOLATION_ERROR, 1.0)
            error = where(self.system.switches.on_state.any() & (miss > error), miss, error)
        return where(self.stages.is_solved, error, np.nan)

    def _next_length(self, error: Expr) -> Expr:
        now, length = self.now, abs(self.trial.dt)
        ideal = _SAFETY * error ** (-1 / self.method.order)
        # A NaN shrinks the step as far as can be.
        growth = where(ideal > _LEAST_GROWTH, minimum(ideal, _MOST_GROWTH), _LEAST_GROWTH)
        # A step that was cut short says little about the next.
        is_cut = (error <= 1) & (length < now.h)
        h = where(is_cut, maximum(now.h, length * growth), length * growth)
        return cond(self.trial.is_empty, self._first_length, lambda: where(isnan(h), 0.0, h))

    def _first_length(self) -> Expr:
        size = abs(self.state)
        state_size = self.tolerance.norm(self.state, size)
        slope_size = self.tolerance.norm(self._proper(self.stages.slope), size)
        guess = 0.01 * state_size / slope_size
        is_usable = (state_size > 1e-5) & (slope_size > 1e-5) & (guess > 0)
        return where(self.now.h > 0, self.now.h, where(is_usable, guess, _FIRST_STEP))

    def _is_within_tolerance(self, change: Expr) -> Expr:
        return self.tolerance.norm(change, abs(self.state)) <= 1

    def _search(self, error: Expr) -> tuple[Expr, Expr, Expr, Expr, Expr]:
        """Look for a crossing within the step.

        This gives the part of the step to take, the switches at its end, whether to take it, the
        length to aim the next one at, and the error.
        """
        switches, trial, stages = self.system.switches, self.trial, self.stages
        assert switches is not None

        def change_at(part: Expr) -> Expr:
            return self._change(self.method.weights_at(part), self.slopes)

        def margins_at(part: Expr) -> Expr:
            return switches.margins(self.state + change_at(part), self._time_at(part), *trial.modes)

        is_good = (error <= 1) & ~trial.is_empty
        found = first_crossing(margins_at, switches.on_state.size, is_good)
        is_found, part = found.high <= 1, minimum(found.high, 1.0).named("part")
        self.is_slight = is_slight = self._is_within_tolerance(change_at(part))
        # A pulse may lie ahead of a switch in time, so that gets a step of its own if it can.
        is_instant = part * abs(trial.dt) <= _INSTANT * (abs(trial.t) + abs(trial.dt))
        is_near = where((found.crossed & switches.on_state).any(), part <= NEAR_END, is_instant)
        is_early = is_near & (is_slight | (stages.patched == 0))
        is_missed = is_found & ~is_early & (part < 1 - NEAR_END)
        aim = where(is_missed, abs(trial.dt) * part * (1 + NEAR_END / 4), np.inf)
        # A slope that is not finite needs a crossing to account for it, or else a harmless graze.
        is_graze = is_slight & (stages.patched < self.method.stages - 1)
        error = where((stages.patched > 0) & ~is_found & ~is_graze & is_good, np.nan, error)
        return part, found.crossed, (error <= 1) & ~is_missed, aim, error

    def _switched(
        self, y: Expr, part: Expr, crossed: Expr, is_step: Expr, aim: Expr
    ) -> tuple[Switching, Expr, Expr, Expr, Expr]:
        """The switches after this pass, the one that it flips, and whether that ends the solution.

        It may end because it chatters, or because the event has come.
        """
        system, now, old = self.system, self.now, self.now.switching
        assert old is not None and system.switches is not None
        switches, is_stop = system.switches, crossed.any()
        # Switches that cross together flip in turn, so that each moves with its own margin.
        numbers = arange(old.pending.size)
        first = where(old.pending, numbers, _NO_SWITCH).min(initial=_NO_SWITCH)
        flipped = where(self.is_flip, first, -1)
        pending = old.pending & (numbers != flipped)
        # A fresh start shows how far the slope has jumped. If hardly at all, the solution may rest
        # on a switch that it keeps coming back to.
        is_fresh = self.trial.is_empty & ~self.is_flip
        jump = self._proper(self.stages.slope - now.slope) * cast(self.width, y.dtype)
        is_mild = self._is_within_tolerance(jump)
        rests = is_fresh & is_mild & (old.bounces > 1)
        chatters = is_fresh & ~is_mild & (old.bounces >= _MOST_BOUNCES) & old.is_prompt
        held = where(self.is_flip & ~pending, FREE, where(rests & old.latest, RESTING, old.modes))
        at = self._proper(y), self._time_at(part)

        def observed() -> tuple[Expr, Expr]:
            modes = switches.levels(*at, held)
            return modes, system.side(*at, modes) if system.side else old.side

        modes, side = cond(self.is_flip | is_step | rests, observed, lambda: (old.modes, old.side))
        is_bounce = (crossed & switches.on_state).any()
        bounces = where(is_step & ~self.is_slight, 0, old.bounces + is_bounce)
        new = Switching(
            modes=modes,
            pending=pending | crossed,
            latest=where(is_stop, crossed, old.latest),
            bounces=where(rests, 0, bounces),
            is_prompt=where(is_stop, part <= NEAR_END, old.is_prompt),
            aim=aim,
            side=side,
        )
        # A solution that starts on the event, as it does after the last one, first leaves it.
        has_left = abs(now.elapsed) > 1e-10 * now.h + 4 * _SMALLEST_STEP * abs(self.begin)
        is_event = self.is_flip & (side != old.side) & (old.side != 0) & has_left
        return new, flipped, rests, chatters, is_event
