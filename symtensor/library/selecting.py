"""Picking elements by position or by condition."""

from __future__ import annotations

from typing import Any

import numpy as np

from symtensor.expr.arranging import as_shape, axis_of, ravel
from symtensor.expr.dtypes import INT64
from symtensor.expr.indexing import along_axis
from symtensor.expr.leaves import Constant, as_expr
from symtensor.expr.markers import resize
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.shapes import replaced, reshaped, spread


def _with_axis(a: Any, axis: int | None) -> tuple[Expr, int]:
    x = as_expr(a)
    x = ravel(x) if axis is None or not x.shape else x
    return x, axis_of(x, axis or 0)


def take(a: Any, indices: Any, axis: int | None = None) -> Expr:
    """The elements at `indices` along an axis, or of all elements in order."""
    x, along = _with_axis(a, axis)
    return x[along_axis(x.ndim, along, indices)]


def repeat(a: Any, repeats: Any, axis: int | None = None) -> Expr:
    """Each element repeated along an axis. `repeats` is a size, or fixed counts for each."""
    x, along = _with_axis(a, axis)
    counts = as_expr(repeats)
    if counts.dtype.kind not in "biu":
        raise located(TypeError, f"repeats must be integers, not {describe(counts)}")
    if isinstance(counts.op, Constant):
        fixed = counts.op.value.astype(INT64)
        if fixed.ndim > 1 or (fixed < 0).any():
            raise located(ValueError, f"repeats must be a count or a list of them, not {fixed}")
        if fixed.size != 1:
            context = f"{fixed.size} counts cannot repeat {describe(x)}"
            x = resize(x, replaced(x.shape, along, fixed.size), context)
            return take(x, np.repeat(np.arange(fixed.size), fixed), along)
        repeats = fixed.item()
    (times,) = as_shape([repeats])
    shape = (*x.shape[: along + 1], times, *x.shape[along + 1 :])
    copies = spread(x, shape, (i for i in range(len(shape)) if i != along + 1))
    return reshaped(copies, replaced(x.shape, along, x.shape[along] * times))
