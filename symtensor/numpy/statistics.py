"""Reductions that are built from sums and extremes."""

from __future__ import annotations

import math
from typing import Any

from symtensor.arguments.preconditions import unless
from symtensor.expr.dtypes import BOOL, as_dtype, is_inexact
from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.primitives.arranging import axes_of, expand_dims, transpose
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.markers import resize
from symtensor.expr.primitives.maths import isnan, maximum
from symtensor.expr.primitives.norms import length, squared_modulus
from symtensor.expr.primitives.promotion import broadcast_together, cast, promoted
from symtensor.expr.primitives.reductions import inexact
from symtensor.expr.primitives.shapes import reshaped
from symtensor.expr.size import count


def _floats(a: Any, dtype: Any) -> Expr:
    if dtype is None:
        return inexact(a)
    if not is_inexact(as_dtype(dtype)):
        raise located(TypeError, f"a mean or variance needs a floating dtype, not {dtype}")
    return cast(as_expr(a), as_dtype(dtype))


def _freedom(x: Expr, axis: Any, ddof: Any, correction: Any) -> Expr:
    if correction is not None and ddof != 0:
        raise located(ValueError, "ddof and correction cannot both be given")
    lost = ddof if correction is None else correction
    return maximum(count(x.shape[i] for i in axes_of(x, axis)) - lost, 0)


def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: bool = False,
    correction: Any = None,
) -> Expr:
    """The variance over axes: squared deviations from the mean, divided by n - ddof."""
    x = _floats(a, dtype)
    total = squared_modulus(x - x.mean(axis, keepdims=True)).sum(axis, keepdims=keepdims)
    return total / cast(_freedom(x, axis, ddof, correction), total.dtype)


def std(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: bool = False,
    correction: Any = None,
) -> Expr:
    """The standard deviation over axes. Where it is 0, so is its gradient."""
    x = _floats(a, dtype)
    deviations = x - x.mean(axis, keepdims=True)
    return length(deviations, axis, keepdims, _freedom(x, axis, ddof, correction))


def ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Expr:
    """The largest element over axes minus the smallest."""
    x = as_expr(a)
    return x.max(axis, keepdims=keepdims) - x.min(axis, keepdims=keepdims)


def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Expr:
    """The number of elements over axes that are not zero."""
    return cast(as_expr(a), BOOL).sum(axis, keepdims=keepdims)


def _aligned_weights(weights: Expr, x: Expr, axis: Any) -> Expr:
    context = f"the weights {describe(weights)} do not match {describe(x)}"
    if weights.ndim == x.ndim and (axis is None or len(axes_of(x, axis)) < x.ndim):
        return resize(weights, x.shape, context)
    if axis is None:
        raise located(TypeError, f"{context}, so `axis` is required")
    axes = axes_of(x, axis)
    if weights.ndim != len(axes):
        raise located(ValueError, context)
    if weights.shape == x.shape:
        return weights
    weights = resize(weights, tuple(x.shape[i] for i in axes), context)
    in_order = transpose(weights, [axes.index(i) for i in sorted(axes)])
    return expand_dims(in_order, [i for i in range(x.ndim) if i not in axes])


def average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Expr:
    """The mean over axes, under `weights` that have the shape of `a` or of those axes.

    Weights that sum to 0 raise ZeroDivisionError.
    """
    x = inexact(a)
    if weights is None:
        return x.mean(axis, keepdims=keepdims)
    x, shares = broadcast_together(promoted(x, _aligned_weights(as_expr(weights), x, axis)))
    total = shares.sum(axis, keepdims=keepdims)
    total = unless(total == 0, "the weights of an average sum to 0", total, ZeroDivisionError)
    return (x * shares).sum(axis, keepdims=keepdims) / total


def _with_nan_as(a: Any, value: float) -> Expr:
    x = as_expr(a)
    return where(isnan(x), value, x) if is_inexact(x.dtype) else x


def nansum(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Expr:
    """The sum over axes of the elements that are not NaN."""
    return _with_nan_as(a, 0).sum(axis, dtype, keepdims=keepdims)


def nanprod(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Expr:
    """The product over axes of the elements that are not NaN."""
    return _with_nan_as(a, 1).prod(axis, dtype, keepdims=keepdims)


def nancumsum(a: Any, axis: int | None = None, dtype: Any = None) -> Expr:
    """The running sum of the elements that are not NaN."""
    return _with_nan_as(a, 0).cumsum(axis, dtype)


def nancumprod(a: Any, axis: int | None = None, dtype: Any = None) -> Expr:
    """The running product of the elements that are not NaN."""
    return _with_nan_as(a, 1).cumprod(axis, dtype)


def nanmean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Expr:
    """The mean over axes of the elements that are not NaN."""
    x = _floats(a, dtype)
    total = nansum(x, axis, keepdims=keepdims)
    return total / cast(count_nonzero(~isnan(x), axis, keepdims=keepdims), total.dtype)


def nanvar(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False
) -> Expr:
    """The variance over axes of the elements that are not NaN."""
    x = _floats(a, dtype)
    deviations = where(isnan(x), 0, x - nanmean(x, axis, keepdims=True))
    total = squared_modulus(deviations).sum(axis, keepdims=keepdims)
    freedom = count_nonzero(~isnan(x), axis, keepdims=keepdims) - ddof
    return where(freedom > 0, total / cast(freedom, total.dtype), math.nan)


def nanstd(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False
) -> Expr:
    """The standard deviation over axes of the elements that are not NaN."""
    x = _floats(a, dtype)
    deviations = where(isnan(x), 0, x - nanmean(x, axis, keepdims=True))
    freedom = count_nonzero(~isnan(x), axis, keepdims=True) - ddof
    root = length(deviations, axis, keepdims, maximum(freedom, 0))
    return where(reshaped(freedom, root.shape) > 0, root, math.nan)


def _nan_if_all_are(x: Expr, result: Expr, axis: Any, keepdims: bool) -> Expr:
    if not is_inexact(x.dtype):
        return result
    return where(isnan(x).all(axis, keepdims=keepdims), math.nan, result)


def nanmax(a: Any, axis: Any = None, *, keepdims: bool = False) -> Expr:
    """The largest element over axes that is not NaN."""
    x = as_expr(a)
    largest = _with_nan_as(x, -math.inf).max(axis, keepdims=keepdims)
    return _nan_if_all_are(x, largest, axis, keepdims)


def nanmin(a: Any, axis: Any = None, *, keepdims: bool = False) -> Expr:
    """The smallest element over axes that is not NaN."""
    x = as_expr(a)
    smallest = _with_nan_as(x, math.inf).min(axis, keepdims=keepdims)
    return _nan_if_all_are(x, smallest, axis, keepdims)
