"""When an iteration has converged."""

from __future__ import annotations

from typing import Any

import numpy as np

from symtensor.expr.dtypes import DType
from symtensor.expr.node import Expr
from symtensor.expr.origin import located
from symtensor.expr.primitives.elementwise import where


def epsilon(dtype: DType) -> float:
    """The spacing of floats at 1."""
    return float(np.finfo(dtype).eps)


def settings(tol: Any, max_steps: Any, dtype: DType, usual_steps: int) -> tuple[float, int]:
    """The tolerance and the limit on steps, checked. By default, nearly all digits are right."""
    is_number = isinstance(tol, int | float | np.integer | np.floating)
    if tol is not None and not (is_number and tol >= 0):
        raise located(ValueError, f"tol must be a number that is not negative, not {tol!r}")
    if max_steps is not None and not (isinstance(max_steps, int | np.integer) and max_steps > 0):
        raise located(ValueError, f"max_steps must be a positive int, not {max_steps!r}")
    return epsilon(dtype) ** 0.85 if tol is None else float(tol), int(max_steps or usual_steps)


def largest(x: Expr) -> Expr:
    """The largest magnitude, or NaN if there is one."""
    return abs(x).max(initial=0)


def excess(change: Expr, x: Expr, tol: float) -> Expr:
    """The largest change among the elements of `x` that still change by more than a part `tol`."""
    return largest(where(abs(change) <= tol * abs(x), 0, change))
