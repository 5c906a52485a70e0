"""odeint and odeint_event: ordinary differential equations, solved by Runge-Kutta methods."""

from __future__ import annotations

from typing import Any

import numpy as np

from symtensor.backprop.subgraph import Subgraph
from symtensor.expr.dtypes import FLOAT64
from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.primitives.arranging import concatenate, ravel, stack
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.factorisations import failing_where
from symtensor.expr.primitives.markers import known, resize
from symtensor.expr.primitives.promotion import cast, promoted
from symtensor.expr.primitives.reductions import inexact
from symtensor.expr.primitives.shapes import reshaped, zeros_of
from symtensor.loop.scan import scan
from symtensor.solve import stepping
from symtensor.solve.equations import Packing, called, require_tolerance
from symtensor.solve.implicit import refined
from symtensor.solve.replaying import replay
from symtensor.solve.stages import Tolerance
from symtensor.solve.system import Equations, System
from symtensor.solve.tableaus import METHODS, Tableau

_UNDERFLOW = (
    "odeint cannot go on: its step size has underflowed, as it does where the state or its slope "
    "becomes NaN or infinite"
)
_CHATTER = (
    "the solution of odeint chatters on a switch: the slopes on both sides of a jump in f push "
    "the state back onto it; smooth the jump, or give f the slope along it"
)
#: For each stage of the classical method: how far through the step it is, and its weight.
_RK4 = np.array([0, 1 / 2, 1 / 2, 1]), np.array([1 / 6, 1 / 3, 1 / 3, 1 / 6])


def odeint(
    f: Equations,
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
    rise, fall or repeat. "dopri5", and "stiff" for stiff systems, adapt their steps to keep each
    one's error within `atol + rtol * abs(y)`. They stop at each jump of `f`, in time or in the
    state. They raise ValueError where no step is small enough, and RuntimeError if the solution
    chatters on a jump or takes `max_steps` tries in one interval; `on_singular="nan"` gives NaN
    instead. "rk4" takes `steps` equal steps (default 1) in each interval.

    Derivatives, for `y0`, `ts` and whatever `f` closes over, are those of the steps that were
    taken and of the times of the jumps. So that the steps suit first derivatives too, even where
    the state is at rest, the adaptive methods also bound the error of two sensitivities: one to
    `y0` and one to what `f` closes over. They do so whether or not a gradient is taken, so values
    are the same either way. A derivative far smaller than others of its kind is accurate in
    proportion to those.
    """
    if method not in (*METHODS, "rk4"):
        raise located(ValueError, f'method is "dopri5", "stiff" or "rk4", not {method!r}')
    if steps is not None and method != "rk4":
        raise located(ValueError, f'only method="rk4" takes steps; "{method}" chooses its own')
    if steps is not None and (not isinstance(steps, int | np.integer) or steps < 1):
        raise located(ValueError, f"steps must be a positive int, not {steps!r}")
    times = inexact(ts)
    if times.ndim != 1 or times.dtype.kind != "f":
        raise located(ValueError, f"ts must be a vector of real times, not {describe(times)}")
    packing = Packing(y0, "y0")
    if method == "rk4":
        return packing.unpack(_rk4(f, packing, times, int(steps or 1)))
    return packing.unpack(_adaptive(f, packing, times, None, method, rtol, atol, max_steps)[0])


def odeint_event(
    f: Equations,
    y0: Any,
    t0: Any,
    t1: Any,
    event: Equations,
    *,
    method: str = "dopri5",
    rtol: Any = 1e-6,
    atol: Any = 1e-9,
    max_steps: int = 1_000_000,
) -> tuple[Expr, Any]:
    """`(t, y)` where `event(y, t)` first crosses zero as `y' = f(y, t)` runs from `y0` at `t0`.

    If it has not by `t1`, the result is at `t1`. A zero at `t0` itself does not count, so a
    solution can go on from the last event. The settings are those of `odeint`'s adaptive methods.
    """
    if method not in METHODS:
        raise located(ValueError, f'odeint_event takes "dopri5" or "stiff", not {method!r}')
    ends = [inexact(t) for t in promoted(t0, t1)]
    for t in ends:
        if t.shape or t.dtype.kind != "f":
            raise located(ValueError, f"t0 and t1 must be real Scalars, not {describe(t)}")
    packing = Packing(y0, "y0")
    ys, t = _adaptive(f, packing, stack(ends), event, method, rtol, atol, max_steps)
    return cast(t, ends[0].dtype), packing.unpack(ys[1])


def _adaptive(
    f: Equations,
    packing: Packing,
    ts: Expr,
    event: Equations | None,
    name: str,
    rtol: Any,
    atol: Any,
    max_steps: Any,
) -> tuple[Expr, Expr]:
    """The states at the times, and the time at which the last interval has ended."""
    require_tolerance("rtol", rtol)
    require_tolerance("atol", atol)
    limit = as_expr(max_steps)
    if limit.shape or limit.dtype.kind not in "iu":
        raise located(TypeError, f"max_steps must be an integer, not {describe(limit)}")
    subgraph, settings = Subgraph(), (cast(ts, FLOAT64), METHODS[name], rtol, atol, max_steps)
    system = System(f, packing, ts.dtype, event, holds_all=False)
    results = _solution(system, *settings)
    if not system.has_free_kinks:
        return results
    # The sensitivities jump at a kink, so their own derivatives need its time.
    finer = _solution(System(f, packing, ts.dtype, event, holds_all=True), *settings)
    ys, t = (
        reshaped(refined(ravel(x), ravel(fine), subgraph), x.shape)
        for x, fine in zip(results, finer, strict=True)
    )
    return ys, t


def _solution(
    system: System, times: Expr, method: Tableau, rtol: Any, atol: Any, max_steps: Any
) -> tuple[Expr, Expr]:
    tolerance, limit = Tolerance(system, rtol, atol), as_expr(max_steps)
    end, records = stepping.Stepper(system, method, tolerance, times, limit).solve()
    ys, t = replay(system, method, times, records, end.positions, tolerance.floor)
    too_many = f"odeint has tried max_steps={max_steps} steps between two times"
    if not method.diagonal:
        too_many += '; if the system is stiff, use method="stiff"'
    one = as_expr(1.0)
    one = failing_where(end.status == stepping.UNDERFLOW, _UNDERFLOW, one, ValueError)
    one = failing_where(end.status == stepping.TOO_MANY_STEPS, too_many, one, RuntimeError)
    if system.switches:
        one = failing_where(end.status == stepping.CHATTER, _CHATTER, one, RuntimeError)
    # Only an event leaves some time elapsed in an interval that has ended.
    last = where(end.elapsed == 0, times[-1], times[0] + end.elapsed)
    return known(end.ys, ys) * cast(one, ys.dtype), known(last, t) * one


def _rk4(f: Equations, packing: Packing, times: Expr, steps: int) -> Expr:
    def interval(y: Expr, ends: tuple[Expr, Expr]) -> tuple[Expr, Expr]:
        dt = ((ends[1] - ends[0]) / steps).named("dt")

        def step(y: Expr, i: Expr) -> tuple[Expr, None]:
            def stage(carry: tuple[Expr, Expr], row: tuple[Expr, Expr]) -> tuple[Any, None]:
                (slope, total), (node, weight) = carry, row
                point = packing.unpack(y + cast(node * dt, y.dtype) * slope, are_named=True)
                slope = packing.pack(called(f, point, ends[0] + (i + node) * dt), "a slope")
                return (slope, total + cast(weight, y.dtype) * slope), None

            rows = _RK4[0].astype(times.dtype), _RK4[1]
            (_, total), _ = scan(stage, (zeros_of(y), zeros_of(y)), rows, name="stages")
            return y + cast(dt, y.dtype) * total, None

        if steps == 1:
            y, _ = step(y, as_expr(times.dtype.type(0)))
        else:
            y, _ = scan(step, y, np.arange(steps, dtype=times.dtype), name="rk4")
        return y, y

    later = scan(interval, packing.start, (times[:-1], times[1:]), name="odeint")[1]
    ys = concatenate([packing.start[None], later])
    return resize(ys, (times.size, packing.start.size), "odeint needs a first time")
