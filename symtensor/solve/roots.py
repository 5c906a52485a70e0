"""root: the solution of a system of equations, by safeguarded Newton steps."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from symtensor.backprop.gradients import vjp
from symtensor.expr import tree
from symtensor.expr.failures import with_nan_for_failures
from symtensor.expr.leaves import as_expr, constant
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.primitives.arranging import arange, stack
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.factorisations import failing_where
from symtensor.expr.primitives.markers import labelled, resize, stop_gradient
from symtensor.expr.primitives.maths import isfinite, maximum, minimum, sign, sqrt
from symtensor.expr.primitives.promotion import cast
from symtensor.loop.branching import while_loop
from symtensor.loop.scan import scan
from symtensor.solve.convergence import epsilon, excess, largest, settings
from symtensor.solve.equations import Packing, Traced, called
from symtensor.solve.implicit import dense_jacobian, implicit, solved

_USUAL_STEPS = 500
#: A Jacobian serves for another step while each correction is at most this part of the last.
_CONTRACTION = 0.25
#: By what part of its size a point moves if the Jacobian gives it no direction.
_NUDGE = 1e-2

_SEARCHING, _FOUND, _STUCK = range(3)


def root(
    f: Callable[[Any], Any],
    x0: Any,
    *,
    bracket: tuple[Any, Any] | None = None,
    solver: Callable[[Callable[[Any], Any], Any], Any] | None = None,
    tol: float | None = None,
    max_steps: int | None = None,
) -> Any:
    """The `x` with `f(x) = 0`, from the guess `x0`: a Scalar, a Tensor or a container of them.

    `f` returns as many numbers as `x` has. Damped Newton steps go on until no element changes by
    more than a part `tol` of itself; by default, nearly all digits are right. For a Scalar,
    `bracket=(low, high)` keeps the steps between two points at which `f` has opposite signs, and
    bisects where they are slow. `solver(f, x0)` is your own way to the root, and is trusted.

    Derivatives, for whatever `f` closes over, are those of the root itself. Failing to converge
    within `max_steps` (500) Jacobians raises RuntimeError, or gives NaN with `on_singular="nan"`.
    """
    packing = Packing(x0, "x0")
    tol, max_steps = settings(tol, max_steps, packing.dtype, _USUAL_STEPS)
    if bracket is not None and solver is not None:
        raise located(ValueError, "root takes a bracket or a solver, not both")
    start = stop_gradient(packing.start)
    residual = Traced.of(
        lambda x: _residual(called(f, packing.unpack(x, are_named=True)), packing),
        unknowns=start.type,
    )
    reason = f"root has not converged: it is stuck, or has taken max_steps={max_steps} steps"
    if solver is not None:
        x = packing.pack(called(solver, f, packing.unpack(start)), "a root", "solver")
        is_found, reason = isfinite(x).all(), "the solver given to root has not converged"
    elif bracket is not None:
        ends = _ends(bracket, packing.unpack(start))
        x, is_found, has_signs = _within_bracket(residual, start, ends, tol, max_steps)
        wrong = "root cannot converge: f must have opposite signs at the ends of the bracket"
        x = failing_where(~has_signs, wrong, x, RuntimeError)
        reason += "; f may change its sign by a jump or a pole"
    else:
        x, is_found = _by_newton(residual, start, tol, max_steps)
    return packing.unpack(implicit(failing_where(~is_found, reason, x, RuntimeError), residual))


def _residual(returned: Any, packing: Packing) -> Expr:
    """The equations need not be laid out as the unknowns are."""
    given = Packing(tree.map_leaves(as_expr, returned), "f").start
    context = f"f returns {given.size} real numbers for {packing.start.size} in x0"
    return cast(resize(given, packing.start.shape, context), packing.dtype)


class _Search(NamedTuple):
    """Steps with one Jacobian."""

    x: Expr
    #: The Newton correction at `x`, the step that follows from it, and the part of that to try.
    change: Expr
    step: Expr
    damping: Expr
    has_moved: Expr
    goes_on: Expr


def _by_secant(last: _Search, change: Expr) -> Expr:
    """The next step, corrected for how far the last one fell short (Anderson's acceleration)."""
    difference = change - last.change
    weight = (change * difference).sum() / (difference * difference).sum()
    return change - where(isfinite(weight), weight, 0) * (last.step + difference)


def _by_newton(residual: Traced, start: Expr, tol: float, max_steps: int) -> tuple[Expr, Expr]:
    """A root, and whether it is one.

    A step must shorten the Newton correction, with the same Jacobian (Deuflhard's test). That does
    not depend on the units of the equations, and it gives the next step without a factorisation.
    """
    eps = epsilon(start.dtype)
    # An element that goes to zero never settles in proportion to itself.
    floor = eps * eps * largest(start)
    # A step may go where a factorisation fails, which must only shorten that step.
    lenient = residual.part(*with_nan_for_failures([residual.results], residual.holds))

    def with_new_jacobian(now: dict[str, Expr]) -> dict[str, Expr]:
        x = labelled(now["x"])
        value = residual(x)
        jacobian = dense_jacobian(value, x).named("jacobian")
        change = solved(jacobian, -value).named("change")
        is_usable = isfinite(jacobian).all() & isfinite(change).all()

        def try_step(at: _Search) -> _Search:
            trial = at.x + at.damping * at.step
            change = solved(jacobian, -lenient(trial))
            before, after = excess(at.change, at.x, tol), excess(change, trial, tol)
            is_better = after < (1 - at.damping / 4) * before
            is_fast = (at.damping == 1) & (after < _CONTRACTION * before) & (after > floor)
            can_halve = ~at.has_moved & (at.damping * before > eps * largest(at.x) + floor)
            return _Search(
                x=where(is_better, trial, at.x),
                change=where(is_better, change, at.change),
                step=where(is_better, _by_secant(at, change), at.step),
                damping=where(is_better, at.damping, at.damping / 2),
                has_moved=at.has_moved | is_better,
                goes_on=where(is_better, is_fast, can_halve),
            )

        is_zero = (value == 0).all()
        goes_on = is_usable & (excess(change, x, tol) > floor)
        first = _Search(x, change, change, constant(1, x.dtype), constant(False), goes_on)
        end = while_loop(lambda at: at.goes_on, try_step, first)
        left = excess(end.change, end.x, tol)
        # If no step helps, what is left must be the noise of rounding.
        noise = eps**0.5 * largest(x) + 1000 * eps
        is_found = is_usable & ((left <= floor) | ~end.has_moved & (left <= noise))
        is_stuck = ~isfinite(value).all() | is_usable & ~end.has_moved
        nudge = _NUDGE * (1 + abs(x)) / sqrt(cast(arange(x.size) + 1, x.dtype))
        moved = where(is_usable, where(left <= floor, end.x + end.change, end.x), x + nudge)
        return {
            "x": where(is_zero, x, moved),
            "steps": now["steps"] + 1,
            "status": where(is_zero | is_found, _FOUND, where(is_stuck, _STUCK, _SEARCHING)),
        }

    end = while_loop(
        lambda now: (now["status"] == _SEARCHING) & (now["steps"] < max_steps),
        with_new_jacobian,
        {"x": start, "steps": constant(0), "status": constant(_SEARCHING)},
    )
    return end["x"], end["status"] == _FOUND


def _ends(bracket: Any, x0: Any) -> Expr:
    if not isinstance(x0, Expr) or x0.shape or x0.dtype.kind != "f":
        raise located(ValueError, "a bracket needs x0 to be a real Scalar; use vmap for several")
    ends = as_expr(bracket)
    if ends.shape != (2,) or ends.dtype.kind == "c":
        raise located(ValueError, f"bracket must be a pair (low, high), not {describe(ends)}")
    return stop_gradient(cast(ends, x0.dtype))


def _within_bracket(
    residual: Traced, start: Expr, ends: Expr, tol: float, max_steps: int
) -> tuple[Expr, Expr, Expr]:
    """A root, whether it is one, and whether the signs at the ends promise one."""
    values = scan(lambda _, x: (None, residual(x[None])[0]), None, ends, name="bracket")[1]
    has_signs = sign(values[0]) * sign(values[1]) <= 0
    is_rising, eps = values[0] < values[1], epsilon(start.dtype)
    low, high = minimum(ends[0], ends[1]), maximum(ends[0], ends[1])

    def narrow(now: dict[str, Expr]) -> dict[str, Expr]:
        x = labelled(now["x"])
        value = residual(x[None])[0]
        try:
            slope = vjp(value, x, 1)
        except TypeError:
            slope = 0  # A custom op has no derivative, which leaves bisection.
        below, above = where(value < 0, x, now["below"]), where(value > 0, x, now["above"])
        newton = x - value / slope
        is_between = (minimum(below, above) <= newton) & (newton <= maximum(below, above))
        is_quick = isfinite(slope) & (2 * abs(newton - x) < now["stride"])
        new = where(value == 0, x, where(is_between & is_quick, newton, below / 2 + above / 2))
        stride = where(isfinite(value) | (abs(value) > 0), abs(new - x), float("nan"))
        return {
            **{"x": new, "below": below, "above": above},
            **{"value": value, "gap": abs(newton - x), "stride": stride, "steps": now["steps"] + 1},
        }

    def is_open(now: dict[str, Expr]) -> Expr:
        return now["stride"] > tol * abs(now["x"]) + eps**4 * (high - low)

    inner = where(isfinite(start[0]), minimum(maximum(start[0], low), high), low / 2 + high / 2)
    first = {
        "x": where(values[0] == 0, ends[0], where(values[1] == 0, ends[1], inner)),
        "below": where(is_rising, ends[0], ends[1]),
        "above": where(is_rising, ends[1], ends[0]),
        "value": values[0],
        "gap": high - low,
        "stride": constant(float("inf"), start.dtype),
        "steps": constant(0),
    }
    end = while_loop(
        lambda now: has_signs & is_open(now) & (now["steps"] < max_steps), narrow, first
    )
    # The sign also changes at a pole, where f grows beyond its values at the ends, and at a jump,
    # where f stays large and Newton's step stays long.
    part, close = abs(end["value"]) / largest(values), max(eps, tol) ** 0.5
    is_zero = (
        (end["value"] == 0) | (part <= close) | (part <= 1) & (end["gap"] <= close * (high - low))
    )
    is_found = ~is_open(end) & isfinite(end["stride"]) & is_zero
    return stack([end["x"]]), is_found, has_signs
