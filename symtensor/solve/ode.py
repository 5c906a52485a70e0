"""Ordinary differential equations, solved by Runge-Kutta methods written on scan and while_loop."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symtensor.expr import tree
from symtensor.expr.dtypes import FLOAT64
from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.primitives.arranging import concatenate
from symtensor.expr.primitives.checks import NonNegative
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.markers import resize, stop_gradient
from symtensor.expr.primitives.maths import absolute, isfinite, maximum, minimum, sqrt
from symtensor.expr.primitives.promotion import cast
from symtensor.expr.primitives.reductions import inexact
from symtensor.expr.primitives.shapes import spread
from symtensor.loop.branching import while_loop
from symtensor.loop.scan import scan
from symtensor.solve.ode_probes import Probed, Slope, State

#: Dormand and Prince (1980): when each stage after the first is taken, and its weights on the
#: stages before it. The last stage is the slope at the end of the step, and starts the next.
_STAGES = (
    (1 / 5, (1 / 5,)),
    (3 / 10, (3 / 40, 9 / 40)),
    (4 / 5, (44 / 45, -56 / 15, 32 / 9)),
    (8 / 9, (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729)),
    (1, (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656)),
    (1, (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84)),
)
#: The weights of the fifth-order solution less those of the fourth-order one.
_ERROR = (71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)

_SAFETY, _LEAST_GROWTH, _MOST_GROWTH = 0.9, 0.2, 10.0
#: A step that is a smaller part than this of the way so far would be lost in rounding.
_SMALLEST_STEP = 4 * float(np.finfo(FLOAT64).eps)
#: The probes have no say in a smaller part of an interval than this, so that they cannot stall.
_SMALLEST_PROBED_STEP = 1e-12
#: A derivative for the first state is kept within rtol until it has shrunk to this.
_FADED = 1e-6
_FAILURE = (
    "odeint cannot go on: its step size has underflowed, as it does where the state or its slope "
    "becomes NaN or infinite; status"
)


def odeint(
    f: Callable[[Any, Expr], Any],
    y0: Any,
    ts: Any,
    *,
    method: str = "dopri5",
    rtol: Any = 1e-6,
    atol: Any = 1e-9,
    steps: int | None = None,
    max_steps: int = 1_000_000,
) -> Any:
    """The solution of `y' = f(y, t)` at the times `ts`, stacked on axis 0, from `y0` at `ts[0]`.

    `y0` is an array or a nested container of them, whose dtypes the solution keeps. Times may
    rise, fall or repeat. "dopri5" adapts its steps to keep each one's error within
    `atol + rtol * abs(y)`. It raises ValueError where no step is small enough, and RuntimeError
    after `max_steps` tries in one interval. "rk4" takes `steps` equal steps (default 1) in each.

    Derivatives, for `y0`, `ts` and whatever `f` closes over, are those of the steps that were
    taken. So that these suit first derivatives too, even where the state is at rest, "dopri5"
    also bounds the error of two sensitivities: one to `y0` and one to what `f` closes over. It
    does so whether or not a gradient is taken, so values are the same either way. A derivative
    far smaller than others of its kind is accurate in proportion to those.
    """
    if method not in ("dopri5", "rk4"):
        raise located(ValueError, f'method is "dopri5" or "rk4", not {method!r}')
    if steps is not None and method != "rk4":
        raise located(ValueError, 'only method="rk4" takes steps; "dopri5" chooses its own')
    if steps is not None and (not isinstance(steps, int | np.integer) or steps < 1):
        raise located(ValueError, f"steps must be a positive int, not {steps!r}")
    for name, tolerance in (("rtol", rtol), ("atol", atol)):
        if not isinstance(tolerance, Expr) and not tolerance >= 0:
            raise located(ValueError, f"{name} cannot be {tolerance!r}")
    times = inexact(ts)
    if times.ndim != 1 or times.dtype.kind != "f":
        raise located(ValueError, f"ts must be a vector of real times, not {describe(times)}")
    leaves, structure = tree.flatten(y0)
    start = list(map(inexact, leaves))
    slope = _checked_slope(f, structure)
    if method == "rk4":
        later = _rk4(slope, start, times, int(steps or 1))
    else:
        later = _Dopri5(Probed(slope, start, times[0]), rtol, atol, max_steps).solve(times)
    return structure.fill(
        resize(concatenate([y[None], ys]), (*times.shape, *y.shape), "odeint needs a first time")
        for y, ys in zip(start, later, strict=True)
    )


def _checked_slope(f: Callable[[Any, Expr], Any], structure: tree.Structure) -> Slope:
    def slope(state: State, t: Expr) -> State:
        returned = f(structure.fill(state), t)
        leaves = structure.leaves_of(returned)
        if leaves is None:
            raise located(TypeError, f"y0 is {structure} but f returns {tree.flatten(returned)[1]}")
        return [_like(as_expr(k), y) for k, y in zip(leaves, state, strict=True)]

    return slope


def _like(k: Expr, y: Expr) -> Expr:
    context = f"f returns a slope of type {k.type} for a state of type {y.type}"
    if k.dtype.kind == "c" and y.dtype.kind != "c":
        raise located(TypeError, context)
    if k.ndim not in (0, y.ndim):
        raise located(ValueError, context)
    return cast(resize(k, y.shape, context) if k.ndim else spread(k, y.shape), y.dtype)


def _change(dt: Expr, weights: Sequence[float], slopes: Sequence[State]) -> State:
    """`dt` times a weighted sum of slopes."""
    changes = []
    for parts in zip(*slopes, strict=True):
        terms = [k if w == 1 else w * k for w, k in zip(weights, parts, strict=True) if w]
        changes.append(cast(dt, parts[0].dtype) * sum(terms[1:], terms[0]))
    return changes


def _moved(y: State, dt: Expr, weights: Sequence[float], slopes: Sequence[State]) -> State:
    return [a + b for a, b in zip(y, _change(dt, weights, slopes), strict=True)]


def _rk4(slope: Slope, start: State, times: Expr, steps: int) -> State:
    def interval(y: State, ends: tuple[Expr, Expr]) -> tuple[State, State]:
        dt = ((ends[1] - ends[0]) / steps).named("dt")

        def step(y: State, i: Expr) -> tuple[State, None]:
            t = ends[0] + i * dt
            k1 = slope(y, t)
            k2 = slope(_moved(y, dt / 2, [1], [k1]), t + dt / 2)
            k3 = slope(_moved(y, dt / 2, [1], [k2]), t + dt / 2)
            k4 = slope(_moved(y, dt, [1], [k3]), t + dt)
            return _moved(y, dt / 6, [1, 2, 2, 1], [k1, k2, k3, k4]), None

        if steps == 1:
            y, _ = step(y, as_expr(times.dtype.type(0)))
        else:
            y, _ = scan(step, y, np.arange(steps, dtype=times.dtype), name="rk4")
        return y, y

    return scan(interval, start, (times[:-1], times[1:]), name="odeint")[1]


class _Dopri5:
    """Adaptive steps that end on each of the times.

    A step is a fraction of its interval. The fractions have no gradient, so the steps stretch with
    the interval, and that gives the times theirs.
    """

    def __init__(self, system: Probed, rtol: Any, atol: Any, max_steps: int) -> None:
        self.system, self.rtol, self.atol, self.max_steps = system, rtol, atol, max_steps

    def solve(self, times: Expr) -> State:
        y = self.system.start
        k = self.system.slope(y, times[0])
        state, slope = self.system.split(y)[0], self.system.split(k)[0]
        state_size, slope_size = (self._norm(x, state, state, self.atol) for x in (state, slope))
        guess = 0.01 * state_size / slope_size
        is_usable = (state_size > 1e-5) & (slope_size > 1e-5) & (guess > 0)
        first = {"y": y, "k": k, "h": where(is_usable, guess, 1e-6)}
        return scan(self._interval, first, (times[:-1], times[1:]), name="odeint")[1]

    def _interval(self, carry: dict[str, Any], ends: tuple[Expr, Expr]) -> tuple[Any, State]:
        span = (ends[1] - ends[0]).named("span")
        width = cast(absolute(stop_gradient(span)), FLOAT64).named("width")

        def goes_on(now: dict[str, Any]) -> Expr:
            is_short = now["done"] < 1
            is_stuck = is_short & ~(now["h"] > _SMALLEST_STEP * now["done"] * width)
            return is_short & (NonNegative(_FAILURE)(where(is_stuck, -1, 0)) == 0)

        def attempt(now: dict[str, Any]) -> dict[str, Any]:
            y, k, h, done = now["y"], now["k"], now["h"], now["done"]
            is_last = h >= (1 - done) * width
            fraction = where(is_last, 1 - done, h / width).named("fraction")
            t = ends[0] + cast(done, span.dtype) * span
            new_y, new_k, errors = self._step(y, k, t, cast(fraction, span.dtype) * span)
            error = self._error(errors, y, new_y, fraction).named("error")
            is_good = (error <= 1).named("accepted")
            proposed = fraction * width * _growth(error)
            return {
                "y": [where(is_good, new, old) for new, old in zip(new_y, y, strict=True)],
                "k": [where(is_good, new, old) for new, old in zip(new_k, k, strict=True)],
                # A step that was cut short to end on time says little about the next.
                "h": where(is_good & is_last, maximum(h, proposed), proposed),
                "done": where(is_good, where(is_last, 1.0, done + fraction), done),
            }

        end = while_loop(goes_on, attempt, {**carry, "done": np.float64(0)}, self.max_steps)
        return {name: end[name] for name in carry}, self.system.split(end["y"])[0]

    def _step(self, y: State, k: State, t: Expr, dt: Expr) -> tuple[State, State, State]:
        """The state and slope after one step, and an estimate of the state's error."""
        slopes = [k]
        for when, weights in _STAGES:
            new = _moved(y, dt, weights, slopes)
            slopes.append(self.system.slope(new, t + when * dt))
        return new, slopes[-1], _change(dt, _ERROR, slopes)

    def _error(self, errors: State, before: State, after: State, fraction: Expr) -> Expr:
        """The worst error of the state and the probes, as a multiple of what is allowed."""
        (x, old, new), *probes = zip(*map(self.system.split, (errors, before, after)), strict=True)
        worst = self._norm(x, old, new, self.atol)
        for (x, old, new), atol in zip(probes, (self.rtol * _FADED, self.atol), strict=False):
            error = self._norm(x, old, new, atol + _rounding(old))
            counts = isfinite(error) & (fraction > _SMALLEST_PROBED_STEP)
            worst = where(counts & (error > worst), error, worst)
        return stop_gradient(worst)

    def _norm(self, x: State, before: State, after: State, atol: Any) -> Expr:
        """The root mean square of `x` in units of the tolerance; infinite if `after` is."""
        total = as_expr(0.0)
        for part, a, b in zip(x, before, after, strict=True):
            size = cast(maximum(absolute(a), absolute(b)), FLOAT64)
            ratio = where(part == 0, 0.0, absolute(part) / (atol + self.rtol * size))
            total += where(isfinite(size), ratio * ratio, math.inf).sum()
        return stop_gradient(sqrt(total / maximum(sum(part.size for part in x), 1)))


def _rounding(x: State) -> Expr:
    """How far from zero rounding alone may leave an element that the others cancel in."""
    noises = (float(np.finfo(part.dtype).eps) * absolute(part).sum() for part in x)
    return sum(noises, as_expr(0.0)) / maximum(sum(part.size for part in x), 1)


def _growth(error: Expr) -> Expr:
    """By how much to scale a step that had this error. A NaN shrinks it as far as can be."""
    ideal = _SAFETY * error**-0.2
    return where(ideal > _LEAST_GROWTH, minimum(ideal, _MOST_GROWTH), _LEAST_GROWTH)
