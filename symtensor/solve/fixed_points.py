"""fixed_point: the limit of an iteration, whose gradient is the limit of another."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from symtensor.backprop.gradients import vjp
from symtensor.expr.leaves import constant
from symtensor.expr.node import Expr
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.factorisations import failing_where
from symtensor.expr.primitives.markers import stop_gradient
from symtensor.expr.primitives.maths import isfinite, maximum
from symtensor.loop.branching import while_loop
from symtensor.solve.convergence import epsilon, excess, largest, settings
from symtensor.solve.equations import Packing, Traced, called
from symtensor.solve.implicit import implicit

_USUAL_STEPS = 1_000_000
#: Changes that have not shrunk for so many steps, and a tenth of all so far, are rounding errors.
_PATIENCE = 20


def fixed_point(
    f: Callable[[Any], Any], x0: Any, *, tol: float | None = None, max_steps: int | None = None
) -> Any:
    """The `x` with `f(x) = x`, by repeating `x = f(x)` from `x0`: an array or a container of them.

    It goes on until no element changes by more than a part `tol` of itself; by default, nearly all
    digits are right. Derivatives, for whatever `f` closes over, are those of the limit. They come
    from a second iteration, which keeps no history and forms no Jacobian. Failing to converge
    within `max_steps` (a million) raises RuntimeError, or gives NaN with `on_singular="nan"`.
    """
    packing = Packing(x0, "x0")
    iteration = _Iteration(*settings(tol, max_steps, packing.dtype, _USUAL_STEPS))
    step = Traced.of(
        lambda x: packing.pack(called(f, packing.unpack(x, are_named=True)), "a value"),
        unknowns=packing.start.type,
    )
    return packing.unpack(iteration.limit(step, packing.start, "fixed_point", constant(True)))


@dataclass(frozen=True)
class _Iteration:
    tol: float
    max_steps: int

    def limit(self, step: Traced, start: Expr, what: str, must_converge: Expr) -> Expr:
        """The fixed point of `step`, with its derivatives."""
        eps = epsilon(start.dtype)

        def iterate(now: dict[str, Expr]) -> dict[str, Expr]:
            x, steps = step(now["x"]), now["steps"] + 1
            left, size = excess(x - now["x"], x, self.tol), largest(x)
            is_record = left < now["least"]
            idle = where(is_record, 0, now["idle"] + 1)
            is_noise = (idle > _PATIENCE + steps // 10) & (left <= eps**0.5 * size)
            # An element that goes to zero never settles in proportion to itself.
            scale = where(steps == 1, maximum(size, largest(now["x"])), now["scale"])
            return {
                "x": x,
                "scale": scale,
                "least": where(is_record, left, now["least"]),
                "idle": idle,
                "steps": where(isfinite(size), steps, self.max_steps),
                "is_found": isfinite(size) & ((left <= eps**3 * scale) | is_noise),
            }

        first = {
            "x": stop_gradient(start),
            "scale": constant(0, start.dtype),
            "least": constant(float("inf"), start.dtype),
            "idle": constant(0),
            "steps": constant(0),
            "is_found": constant(False),
        }
        end = while_loop(lambda x: ~x["is_found"] & (x["steps"] < self.max_steps), iterate, first)
        reason = f"{what} has not converged: it diverges, or needs over max_steps={self.max_steps}"
        x = failing_where(must_converge & ~end["is_found"], reason, end["x"], RuntimeError)
        return implicit(x, lambda x: step(x) - x, self)

    def __call__(self, residual: Expr, x: Expr, b: Expr) -> Expr:
        """The solution of J.T @ m == b, where the residual is `f(x) - x`."""
        step = Traced.of(lambda m: m + vjp(residual, x, m) - b, adjoint=b.type)
        return self.limit(step, -b, "the derivative of fixed_point", isfinite(b).all())
