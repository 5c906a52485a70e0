"""Medians, quantiles and other results of sorting."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from symtensor.arguments.dtypes import in_dtype
from symtensor.arguments.options import one_of
from symtensor.arguments.settings import within
from symtensor.arguments.shapes import requiring, with_axis
from symtensor.expr import size as sizes
from symtensor.expr.dtypes import FLOAT64, INT64
from symtensor.expr.leaves import Constant, as_expr
from symtensor.expr.node import Expr, describe, is_weak
from symtensor.expr.origin import located
from symtensor.expr.primitives.arranging import axes_of, concatenate, expand_dims, moveaxis
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.markers import resize
from symtensor.expr.primitives.maths import ceil, floor, isfinite, isnan, maximum, rint
from symtensor.expr.primitives.promotion import broadcast_together, cast, common_dtype
from symtensor.expr.primitives.reductions import inexact
from symtensor.expr.primitives.shapes import filled, reshaped, spread, transposed
from symtensor.numpy.pointwise import clip
from symtensor.numpy.sorting import argsort, reordered, sort, stable_order

#: Given the number of elements and the quantile, a position in ascending order.
Position = Callable[[Expr, Expr], Expr]


def _plotting_position(alpha: float, beta: float) -> Position:
    return lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


_PICKING: dict[str, Position] = {
    "lower": lambda n, q: floor((n - 1) * q),
    "higher": lambda n, q: ceil((n - 1) * q),
    "nearest": lambda n, q: rint((n - 1) * q),
    "inverted_cdf": lambda n, q: ceil(n * q) - 1,
    "closest_observation": lambda n, q: rint(n * q) - 1,
}
_METHODS: dict[str, Position] = {
    "linear": lambda n, q: (n - 1) * q,
    "midpoint": lambda n, q: (floor((n - 1) * q) + ceil((n - 1) * q)) / 2,
    "averaged_inverted_cdf": lambda n, q: (floor(n * q) + ceil(n * q) - 1) / 2,
    "interpolated_inverted_cdf": _plotting_position(0, 1),
    "hazen": _plotting_position(0.5, 0.5),
    "weibull": _plotting_position(0, 0),
    "median_unbiased": _plotting_position(1 / 3, 1 / 3),
    "normal_unbiased": _plotting_position(3 / 8, 3 / 8),
    **_PICKING,
}


def _ascending_lines(x: Expr, axes: tuple[int, ...]) -> Expr:
    """The elements over `axes`, sorted along one last axis that is never empty."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    others, length = tuple(x.shape[i] for i in kept), sizes.count(x.shape[i] for i in axes)
    lines = sort(reshaped(transposed(x, [*kept, *axes]), (*others, length)))
    if x.dtype.kind != "f":
        return requiring(lines, length, 1, f"an empty {describe(x)} has no quantile")
    if sizes.is_at_least(length, 1):
        return lines
    return concatenate([lines, filled(math.nan, x.dtype, (*others, 1))], -1)


def _element(lines: Expr, position: Expr) -> Expr:
    """For whole positions (quantiles, *others), that element of each line."""
    index = clip(cast(position, INT64), 0, lines.shape[-1] - 1)
    return moveaxis(reordered(lines, moveaxis(index, 0, -1)), -1, 0)


def _between(lines: Expr, position: Expr, last: Expr) -> Expr:
    whole = floor(position)
    low, high = _element(lines, whole), _element(lines, clip(whole + 1, None, last))
    t, rise = cast(position - whole, lines.dtype), high - low
    # Measuring from the nearer end keeps the result between the two.
    smooth = where(t < 0.5, low + rise * t, high - rise * (1 - t))
    return where(isfinite(rise), smooth, where(position == whole, low, low * (1 - t) + high * t))


def _quantile(
    a: Any, q: Any, axis: Any, method: str, keepdims: bool, *, whole: int, skips_nan: bool
) -> Expr:
    """The quantiles `q / whole`."""
    x, locate = as_expr(a), _METHODS[one_of(method, "method", _METHODS)]
    if x.dtype.kind == "c":
        raise located(TypeError, f"a must be real, not {describe(x)}")
    given = within(in_dtype(q, "q", FLOAT64), "q", f"[0, {whole}]")
    if method not in _PICKING:
        x = inexact(x)
        x = x if is_weak(q) else cast(x, common_dtype([x, inexact(q)]))
    axes = axes_of(x, axis)
    lines = _ascending_lines(x, axes)
    others, length = lines.shape[:-1], sizes.count(x.shape[i] for i in axes)
    valid = (~isnan(lines)).sum(-1)
    n = cast(valid, FLOAT64) if skips_nan else spread(cast(as_expr(length), FLOAT64), others)
    n, shares = broadcast_together([n, reshaped(given / whole, (given.size, *[1] * len(others)))])
    last = maximum(n - 1, 0)
    position = clip(locate(n, shares), 0, last)
    found = _element(lines, position) if method in _PICKING else _between(lines, position, last)
    if x.dtype.kind == "f" and not skips_nan:
        found = where(valid < length, math.nan, found)
    found = reshaped(found, given.shape + others)
    return expand_dims(found, [given.ndim + i for i in axes]) if keepdims else found


def quantile(
    a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False
) -> Expr:
    """The quantiles `q`, from 0 to 1, over axes, by any of NumPy's methods. `q`'s axes lead."""
    return _quantile(a, q, axis, method, keepdims, whole=1, skips_nan=False)


def percentile(
    a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False
) -> Expr:
    """`quantile` for `q` from 0 to 100."""
    return _quantile(a, q, axis, method, keepdims, whole=100, skips_nan=False)


def median(a: Any, axis: Any = None, *, keepdims: bool = False) -> Expr:
    """The middle element over axes, or the mean of the middle two."""
    return quantile(a, 0.5, axis, keepdims=keepdims)


def nanquantile(
    a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False
) -> Expr:
    """`quantile` of the elements that are not NaN."""
    return _quantile(a, q, axis, method, keepdims, whole=1, skips_nan=True)


def nanpercentile(
    a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False
) -> Expr:
    """`percentile` of the elements that are not NaN."""
    return _quantile(a, q, axis, method, keepdims, whole=100, skips_nan=True)


def nanmedian(a: Any, axis: Any = None, *, keepdims: bool = False) -> Expr:
    """`median` of the elements that are not NaN."""
    return nanquantile(a, 0.5, axis, keepdims=keepdims)


def _with_kth(a: Any, kth: Any, axis: int | None) -> tuple[Expr, int]:
    (x, along), places = with_axis(a, axis), as_expr(kth)
    if places.dtype.kind not in "iu":
        raise located(TypeError, f"kth must hold integers, not {describe(places)}")
    if isinstance(places.op, Constant):
        for k in map(int, places.op.value.flat):
            context = f"kth={k} is out of bounds for {describe(x)}"
            x = requiring(x, x.shape[along], max(k + 1, -k), context)
    return x, along


def partition(a: Any, kth: Any, axis: int | None = -1) -> Expr:
    """The `kth` elements along an axis in their sorted places. So are the others: this sorts."""
    return sort(*_with_kth(a, kth, axis))


def argpartition(a: Any, kth: Any, axis: int | None = -1) -> Expr:
    """The positions that `partition` reads."""
    return argsort(*_with_kth(a, kth, axis))


def lexsort(keys: Any, axis: int = -1) -> Expr:
    """The positions that sort along an axis by the last of `keys`, then by those before it."""
    columns = [as_expr(key) for key in keys]
    if not columns:
        raise located(TypeError, "keys must hold at least one array")
    context = "all keys must have one shape"
    if any(key.ndim != columns[0].ndim for key in columns):
        raise located(ValueError, context)
    first, *rest = (moveaxis(resize(key, columns[0].shape, context), axis, -1) for key in columns)
    order = stable_order(first)
    for key in rest:
        order = reordered(order, stable_order(reordered(key, order)))
    return moveaxis(order, -1, axis)
