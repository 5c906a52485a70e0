"""Norms of vectors and matrices. Each has gradient 0 at 0."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.primitives import reductions
from symtensor.expr.primitives.arranging import (
    axes_of,
    concatenate,
    expand_dims,
    moveaxis,
    squeeze,
    zeros,
)
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.factorisations import Solve, identity_like
from symtensor.expr.primitives.markers import stop_gradient
from symtensor.expr.primitives.maths import isnan
from symtensor.expr.primitives.norms import length
from symtensor.expr.primitives.promotion import cast
from symtensor.expr.primitives.reductions import inexact
from symtensor.expr.primitives.shapes import reshaped
from symtensor.linalg.decomposing import matrices, svdvals
from symtensor.linalg.solving import square_matrices


def vector_norm(x: Any, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Expr:
    """The p-norm of the elements over axes, for the number p that is `ord`."""
    values = inexact(x)
    if isinstance(ord, str):
        raise located(ValueError, f"vectors have no norm of order {ord!r}")
    order = 2.0 if ord is None else float(ord)
    if order == 2:
        return length(values, axis, keepdims)
    lengths = abs(values)
    if math.isinf(order):
        return (lengths.max if order > 0 else lengths.min)(axis, keepdims=keepdims)
    if order in (0, 1):
        terms = lengths if order else cast(lengths != 0, lengths.dtype)
        return terms.sum(axis, keepdims=keepdims)
    # In units of the element that counts most, no power overflows, nor does the sum vanish.
    extreme, start = (reductions.max, 0) if order > 0 else (reductions.min, math.inf)
    unit = extreme(stop_gradient(lengths), axis, keepdims=True, initial=start)
    unit = where((unit > 0) & (unit < math.inf), unit, 1)
    powers = where(lengths == 0, start, (lengths / unit) ** order)
    root = powers.sum(axis, keepdims=keepdims) ** (1 / order)
    return root * reshaped(unit, root.shape)


def _of_singular_values(s: Expr, order: Any) -> Expr:
    s = where(s == 0, 0, s)  # which has a kink there, as `abs` has
    if order == 2:
        return concatenate([s, zeros((*s.shape[:-1], 1), s.dtype)], -1).max(-1)
    return s.min(-1) if order == -2 else s.sum(-1)


def _matrix_norm(x: Expr, order: Any, rows: int, columns: int, keepdims: bool) -> Expr:
    if order in (None, "fro", "f"):
        return vector_norm(x, axis=(rows, columns), keepdims=keepdims)
    if order in (2, -2, "nuc"):
        result = _of_singular_values(svdvals(moveaxis(x, (rows, columns), (-2, -1))), order)
        return expand_dims(result, (rows, columns)) if keepdims else result
    if order not in (1, -1, math.inf, -math.inf):
        raise located(ValueError, f"matrices have no norm of order {order!r}")
    summed, compared = (rows, columns) if abs(order) == 1 else (columns, rows)
    totals = abs(x).sum(summed, keepdims=True)
    result = (totals.max if order > 0 else totals.min)(compared, keepdims=True)
    return result if keepdims else squeeze(result, (rows, columns))


def matrix_norm(x: Any, *, keepdims: bool = False, ord: Any = "fro") -> Expr:
    """The norm over the last two axes: "fro", or the extreme sum of a column (±1) or row (±inf).

    It is the largest singular value for 2, the smallest for -2, and their sum for "nuc".
    """
    return norm(x, ord, (-2, -1), keepdims)


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Expr:
    """`vector_norm` over one axis or `matrix_norm` over two; by default the 2-norm of all."""
    values = inexact(x)
    axes = axes_of(values, axis)
    if len(axes) == 1 or (axis is None and ord is None):
        return vector_norm(values, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) != 2:
        raise located(ValueError, f"norm needs one or two axes of {describe(values)}, not {axes}")
    return _matrix_norm(values, ord, axes[0], axes[1], keepdims)


def cond(x: Any, p: Any = None) -> Expr:
    """The condition number for the matrix norm of order `p`, by default 2."""
    a = matrices(x, "cond")
    if 0 in a.shape[-2:]:
        raise located(np.linalg.LinAlgError, f"cond is not defined for the empty {describe(a)}")
    if p in (None, 2, -2):
        s = svdvals(a)
        ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    else:
        a = square_matrices(a, "cond")
        inverse = Solve(raises=False)(a, identity_like(a))
        has_failed = isnan(inverse).any((-2, -1))
        inverse = where(has_failed[..., None, None], 0, inverse)
        ratio = where(has_failed, math.nan, matrix_norm(a, ord=p) * matrix_norm(inverse, ord=p))
    return where(isnan(ratio) & ~isnan(a).any((-2, -1)), math.inf, ratio)
