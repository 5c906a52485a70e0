"""Counting values into bins, and finding them in sets."""

from __future__ import annotations

from typing import Any

from symtensor.arguments.dtypes import as_float
from symtensor.arguments.options import two_of
from symtensor.arguments.preconditions import unless
from symtensor.arguments.shapes import requiring, with_rank
from symtensor.expr.dtypes import FLOAT64, INT64
from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.primitives.arranging import as_dim, as_shape, flip, ravel
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.gathering import Scatter
from symtensor.expr.primitives.markers import resize
from symtensor.expr.primitives.maths import isfinite, isnan
from symtensor.expr.primitives.promotion import cast, common_dtype, promoted
from symtensor.expr.primitives.reductions import inexact
from symtensor.expr.primitives.shapes import filled, slice_axis
from symtensor.expr.size import Dim, estimate
from symtensor.numpy.creating import linspace
from symtensor.numpy.running import diff, neighbours
from symtensor.numpy.signals import searchsorted
from symtensor.numpy.sorting import sort

#: Comparing with each of this many values is quicker than searching among them.
_FEW = 32


def _totals(bins: Expr, amounts: Expr, length: Dim) -> Expr:
    """The sum of `amounts` in each bin. A spare one takes those that are out of range."""
    slots = where((bins >= 0) & (bins < length), bins, length)
    sums = Scatter(accumulate=True)(filled(0, amounts.dtype, (length + 1,)), amounts, slots)
    return slice_axis(sums, 0, 0, length)


def _amounts(weights: Any, x: Expr) -> Expr:
    if weights is None:
        return filled(1, INT64, x.shape)
    given = as_expr(weights)
    context = f"weights, {describe(given)}, must have the shape of {describe(x)}"
    if given.ndim != x.ndim:
        raise located(ValueError, context)
    return resize(given, x.shape, context)


def bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Expr:
    """How often each of 0 to `minlength - 1` occurs in `x`, or the sum of its `weights`.

    No shape depends on data, so a larger value is an error, where NumPy gives a longer result.
    """
    values, (length,) = with_rank(x, "bincount", 1, 1), as_shape([minlength])
    if values.dtype.kind not in "biu":
        raise located(TypeError, f"x must hold integers, not {describe(values)}")
    bins, amounts = cast(values, INT64), _amounts(weights, values)
    reason = f"x must be at least 0 and below minlength={length}, the length of the result"
    bins = unless((bins < 0) | (bins >= length), reason, bins)
    if weights is not None:
        amounts = cast(as_float(amounts, "weights"), FLOAT64)
    return _totals(bins, amounts, length)


def _even_edges(x: Expr, bins: Any, limits: Any) -> Expr:
    length = as_dim(bins)
    x = requiring(x, length, 1, f"bins must be positive, not {length}")
    if limits is None:
        x = inexact(x)
        low = where(x.size == 0, 0, x.min(initial=float("inf")))
        high = where(x.size == 0, 1, x.max(initial=-float("inf")))
    else:
        low, high = promoted(*two_of(limits, "range"), 1.0)[:2]
    is_proper = isfinite(low) & isfinite(high) & (low <= high)
    low = unless(~is_proper, "range must be finite and ascend; by default it is that of a", low)
    margin = cast(low == high, low.dtype) / 2
    return cast(linspace(low - margin, high + margin, length + 1), inexact(x).dtype)


def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: bool | None = None, weights: Any = None
) -> tuple[Expr, Expr]:
    """The counts, or sums of `weights`, of `a` in each bin, and the edges of the bins.

    `bins` holds the edges, or is a number of equal bins over `range`, by default that of `a`. Only
    the last bin includes its upper edge. With `density`, the result integrates to 1.
    """
    x = as_expr(a)
    as_float(x, "a")
    if isinstance(bins, str):
        raise located(ValueError, f"bins={bins!r} would give a size that depends on data")
    amounts, x = ravel(_amounts(weights, x)), ravel(x)
    if as_expr(bins).shape:
        edges = with_rank(bins, "bins", 1, 1)
        lower, upper = neighbours(requiring(edges, edges.size, 1, "bins cannot be empty"), 0)
        edges = unless(lower > upper, "bins must ascend", edges)
    else:
        edges = _even_edges(x, bins, range)
    length = edges.size - 1
    slots = where(x == edges[-1], length, searchsorted(edges, x, "right")) - 1
    wide = common_dtype([amounts, as_expr(0.0)]) if amounts.dtype.kind in "fc" else amounts.dtype
    totals = cast(_totals(slots, cast(amounts, wide), length), amounts.dtype)
    return totals / cast(diff(edges), FLOAT64) / totals.sum() if density else totals, edges


def digitize(x: Any, bins: Any, right: bool = False) -> Expr:
    """The number of the bin for each of `x`, between edges that ascend or descend.

    A value on an edge belongs to the bin of larger values, or with `right` to that of smaller ones.
    """
    values, edges = as_expr(x), with_rank(bins, "bins", 1, 1)
    as_float(values, "x")
    lower, upper = neighbours(edges, 0)
    descends = (lower > upper).any()
    ascending = where(descends, flip(edges), edges)
    found = searchsorted(ascending, values, "left" if right else "right")
    found = where(descends, edges.size - found, found)
    return unless(descends & (lower < upper).any(), "bins must ascend or descend", found)


def isin(
    element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False
) -> Expr:
    """Whether each of `element` is among `test_elements`, or with `invert` is not."""
    x, members = as_expr(element), ravel(test_elements)
    if estimate(members.size) <= _FEW or "c" in (x.dtype.kind, members.dtype.kind):
        found = (x[..., None] == members).any(-1)
    else:
        table = sort(members)
        found = (searchsorted(table, x, "left") < searchsorted(table, x, "right")) & ~isnan(x)
    return ~found if invert else found
