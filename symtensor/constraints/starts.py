"""Starting values with their constraints, checked where they are written."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from symtensor.constraints import transforms
from symtensor.constraints.transforms import Transform
from symtensor.expr.conversion import to_array
from symtensor.expr.dtypes import FLOAT64
from symtensor.expr.origin import located

#: How far a start may be from summing to 1, or from being symmetric.
_SLACK = 1e-6


@dataclass(frozen=True, eq=False)
class Constrained:
    """A starting value, its constraint, and its free coordinates under that."""

    value: np.ndarray
    transform: Transform
    free: np.ndarray = field(repr=False)


def _start(value: np.ndarray, transform: Transform, need: str, holds: Any = True) -> Constrained:
    with np.errstate(all="ignore"):
        free = transform.free(value)
    if not (holds and np.isfinite(free).all()):
        shown = " ".join(np.array2string(value, threshold=20).split())
        raise located(ValueError, f"{need}, unlike {shown}")
    return Constrained(value, transform, free)


def _numbers(x: Any, name: str, rank: int = 0) -> np.ndarray:
    value = to_array(x, FLOAT64, name).copy()
    if value.ndim < rank or (rank and not value.shape[-1]):
        kind = "a vector" if rank == 1 else "a matrix"
        raise located(ValueError, f"{name} needs {kind} or a stack, not the shape {value.shape}")
    return value


def as_constrained(x: Any, name: str) -> Constrained:
    """A starting value, which has no constraint unless it came with one."""
    if isinstance(x, Constrained):
        return x
    value = _numbers(x, name)
    return _start(value, Transform(value.shape), f"{name} must be finite")


def positive(x: Any) -> Constrained:
    """A start for a parameter whose elements are above 0."""
    value = _numbers(x, "positive")
    transform = transforms.Interval(value.shape, (0.0,), (np.inf,))
    return _start(value, transform, "positive needs a finite start above 0")


def between(x: Any, low: Any, high: Any) -> Constrained:
    """A start for a parameter whose elements are between bounds. One side may be infinite."""
    value, bounds = _numbers(x, "between"), (_numbers(low, "low"), _numbers(high, "high"))
    try:
        lows, highs = (
            np.broadcast_to(bound, value.shape) if bound.ndim else bound for bound in bounds
        )
    except ValueError:
        raise located(ValueError, f"the bounds must broadcast to the shape {value.shape}") from None
    is_open = [np.isinf(bound) for bound in bounds]
    if any(side.any() != side.all() for side in is_open) or all(side.any() for side in is_open):
        raise located(ValueError, "between needs finite bounds, except on the whole of one side")
    transform = transforms.Interval(
        value.shape, *(tuple(b.ravel().tolist()) for b in (lows, highs))
    )
    need = f"between needs a start strictly between {low} and {high}"
    return _start(value, transform, need, ((lows < value) & (value < highs)).all())


def simplex(x: Any) -> Constrained:
    """A start for probabilities that sum to 1 along the last axis."""
    value = _numbers(x, "simplex", 1)
    need = "simplex needs a start of positive numbers that sum to 1 along the last axis"
    holds = (value > 0).all() and (abs(value.sum(-1) - 1) < _SLACK).all()
    return _start(value, transforms.Simplex(value.shape), need, holds)


def ordered(x: Any) -> Constrained:
    """A start for numbers that increase along the last axis."""
    value = _numbers(x, "ordered", 1)
    need = "ordered needs a start that increases strictly along the last axis"
    return _start(value, transforms.Ordered(value.shape), need)


def positive_definite(x: Any) -> Constrained:
    """A start for a symmetric positive definite matrix, or a stack of them."""
    value = _numbers(x, "positive_definite", 2)
    need = "positive_definite needs a symmetric positive definite start"
    holds = value.shape == value.mT.shape and np.allclose(
        value, value.mT, 0, _SLACK * abs(value).max(initial=0)
    )
    return _start(value, transforms.PositiveDefinite(value.shape), need, holds)


def stationary(x: Any) -> Constrained:
    """A start for the `phi` of a stationary `y[t] = phi[0] * y[t-1] + phi[1] * y[t-2] + ...`.

    The lags run along the last axis. For an invertible moving average, use `-phi`.
    """
    value = _numbers(x, "stationary")
    need = "stationary needs a start whose lag polynomial has all its roots outside the unit circle"
    return _start(value, transforms.Stationary(value.shape), need)
