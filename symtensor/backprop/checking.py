"""check_grad: derivatives against finite differences."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from symtensor.backprop.gradients import vjp
from symtensor.backprop.sources import sources_in
from symtensor.expr import tree
from symtensor.expr.leaves import as_expr, tensor
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.patch import Patch

#: How many wrong elements of one expression a failure lists.
_LISTED = 5
#: How often the step of a finite difference is halved between tries, and beyond the usual step.
_HALVINGS, _EXTRA_HALVINGS = 3, 18


def check_grad(
    y: Any, wrt: Any, values: Mapping[Expr, Any] | None = None, *, rtol: float | None = None
) -> None:
    """Raise AssertionError, naming the elements, if a gradient parts from finite differences.

    `values` gives each variable of `y` a value. `wrt` is any expression or a container of them.
    A Tensor `y` is checked through a sum with fixed random weights. `rtol` defaults to 1e-6, or to
    1e-2 in single precision; the rounding error of the differences is allowed on top of it.
    """
    if values is not None and not isinstance(values, Mapping):
        raise located(TypeError, "values must be a dict from variables to their values")
    y, values = as_expr(y), dict(values or {})
    sources = tree.flatten(wrt)[0]
    weights = _weights(y.eval(values))
    gradients = vjp(y, sources, weights)
    faults = []
    for x, gradient in zip(sources, gradients, strict=True):
        loss, point = _loss_by_shift(y, x, weights, values), x.eval(values)
        precision = max(np.finfo(x.dtype).eps, np.finfo(y.dtype).eps)
        tolerance = rtol if rtol is not None else 1e-6 if precision < 1e-10 else 1e-2
        wrong = []
        for at, claimed in np.ndenumerate(gradient.eval(values)):
            found = _disagreement(claimed, loss, np.asarray(point), at, precision, tolerance)
            if found is not None:
                place = (x.name or "element") + (str(list(at)) if at else "")
                wrong.append(f"  {place}: the gradient is {claimed:.9g}, but they give {found:.9g}")
        if wrong:
            faults.append(
                f"the gradient for {describe(x)} parts from finite differences "
                f"in {len(wrong)} of {np.size(point)} elements:"
            )
            faults += wrong[:_LISTED]
    if faults:
        raise located(AssertionError, "\n".join(faults))


def _weights(value: Any) -> np.ndarray:
    """Weights under which errors in different elements of a result are unlikely to cancel."""
    if not value.shape and value.dtype.kind != "c":
        return np.ones_like(value)
    real, imaginary = np.random.default_rng(0).uniform(0.5, 1.5, (2, *value.shape))
    return np.asarray(real + 1j * imaginary if value.dtype.kind == "c" else real, value.dtype)


def _loss_by_shift(
    y: Expr, x: Expr, weights: np.ndarray, values: dict[Expr, Any]
) -> Callable[[np.ndarray], np.ndarray]:
    """The terms of the weighted sum of `y`, as a function of an array that is added to `x`."""
    shift = tensor("shift", np.shape(x.eval(values)), x.dtype)
    (source,) = sources_in([y], [x])
    whole = source.array
    # The gradient of a pick puts its elements back in their places.
    placed = vjp(x, whole, shift) if source.picks else shift
    shifted = Patch({whole: whole + placed}).apply(y)
    return lambda array: np.real(np.conj(weights) * shifted.eval({**values, shift: array}))


def _disagreement(
    claimed: Any,
    loss: Callable[[np.ndarray], np.ndarray],
    point: np.ndarray,
    at: tuple[int, ...],
    precision: float,
    tolerance: float,
) -> Any:
    """None if `claimed` is the slope at one element; otherwise the best estimate of that slope.

    No one step suits every scale, so the estimate is the one whose own error seems smallest.
    """
    directions = (1, 1j) if point.dtype.kind == "c" else (1,)
    best: complex = np.nan
    least_error = np.inf
    for step in _steps(float(abs(point[at])), precision):
        parts = [_slope(loss, point, at, step * unit, precision) for unit in directions]
        slope = sum(unit * part[0] for unit, part in zip(directions, parts, strict=True))
        truncation, rounding = (sum(part[i] for part in parts) for i in (1, 2))
        if truncation + rounding < least_error:
            best, least_error = slope, truncation + rounding
        # Once rounding dominates, smaller steps only do worse.
        if truncation <= max(tolerance * abs(slope), rounding):
            break
    is_close = abs(claimed - best) <= tolerance * abs(best) + 2 * least_error
    return None if is_close else best


def _steps(size: float, precision: float) -> list[float]:
    """Falling powers of two, from a step that suits the larger of `size` and 1 to the smaller."""
    size = size if 0 < size < np.inf else 1.0
    first, last = (round(math.log2(precision**0.2) + math.log2(f(size, 1))) for f in (max, min))
    return [2.0**power for power in range(first, last - _EXTRA_HALVINGS, -_HALVINGS)]


def _slope(
    loss: Callable[[np.ndarray], np.ndarray],
    point: np.ndarray,
    at: tuple[int, ...],
    step: complex,
    precision: float,
) -> tuple[float, float, float]:
    """A central difference of fourth order, then bounds on its truncation and rounding errors."""

    def moved(multiple: int) -> np.ndarray:
        shift = np.zeros_like(point)
        shift[at] = multiple * step
        return loss(shift)

    with np.errstate(all="ignore"):
        ahead, behind = moved(1), moved(-1)
        near = float(np.sum(ahead - behind)) / (2 * abs(step))
        far = float(np.sum(moved(2) - moved(-2))) / (4 * abs(step))
        rounding = precision * float(np.sum(abs(ahead) + abs(behind))) / abs(step)
    return (4 * near - far) / 3, abs(near - far), rounding
