"""Running sums, running products and differences along an axis."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from symtensor.arguments.shapes import with_axis, with_rank
from symtensor.expr import size as sizes
from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.primitives.arranging import arange, axis_of, broadcast_to, concatenate, moveaxis
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.maths import add, multiply, not_equal, subtract
from symtensor.expr.primitives.reductions import accumulator
from symtensor.expr.primitives.shapes import filled, replaced, slice_axis
from symtensor.loop.scan import scan


def _running(a: Any, axis: int | None, dtype: Any, combine: Callable[..., Expr]) -> Expr:
    x, along = with_axis(accumulator(a, dtype), axis)
    rows = moveaxis(x, along, 0)

    def step(so_far: Expr, term: Expr) -> tuple[Expr, Expr]:
        so_far = combine(so_far, term)
        return so_far, so_far

    # Unlike 0.0, adding -0.0 changes no number, not even the sign of a zero.
    start, name = (-0.0, "cumsum") if combine is add else (1, "cumprod")
    _, results = scan(step, filled(start, x.dtype, rows.shape[1:]), rows, name=name)
    return moveaxis(results, 0, along)


def cumsum(a: Any, axis: int | None = None, dtype: Any = None) -> Expr:
    """The running sum along an axis, or over all elements in order."""
    return _running(a, axis, dtype, add)


def cumprod(a: Any, axis: int | None = None, dtype: Any = None) -> Expr:
    """The running product along an axis. Its gradient is exact where elements are zero."""
    return _running(a, axis, dtype, multiply)


def accumulate(combine: Callable[[Expr, Expr], Expr], a: Any, axis: int = 0) -> Expr:
    """The first element along an axis, that combined with the second, that with the third, ..."""
    x = with_rank(a, "accumulate", 1)
    along = axis_of(x, axis)
    rows = moveaxis(x, along, 0)
    rows = rows.astype(combine(rows, rows).dtype)

    def step(so_far: Expr, now: tuple[Expr, Expr]) -> tuple[Expr, Expr]:
        position, term = now
        so_far = where(position == 0, term, combine(so_far, term))
        return so_far, so_far

    start = filled(1, rows.dtype, rows.shape[1:])
    return moveaxis(
        scan(step, start, (arange(rows.shape[0]), rows), name="accumulate")[1], 0, along
    )


def _cumulative(
    x: Any, axis: int | None, dtype: Any, include_initial: bool, combine: Callable[..., Expr]
) -> Expr:
    operand = as_expr(x)
    if axis is None and operand.ndim > 1:
        raise located(ValueError, f"{describe(operand)} has several axes, so `axis` is required")
    results = _running(operand, axis, dtype, combine)
    if not include_initial:
        return results
    along = axis_of(results, axis or 0)
    initial = filled(combine is multiply, results.dtype, replaced(results.shape, along, 1))
    return concatenate([initial, results], along)


def cumulative_sum(
    x: Any, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Expr:
    """The running sum along an axis, starting from a 0 if `include_initial`."""
    return _cumulative(x, axis, dtype, include_initial, add)


def cumulative_prod(
    x: Any, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Expr:
    """The running product along an axis, starting from a 1 if `include_initial`."""
    return _cumulative(x, axis, dtype, include_initial, multiply)


def neighbours(x: Expr, axis: int) -> tuple[Expr, Expr]:
    """All of `x` but the last along an axis, and all but the first."""
    pairs = sizes.maximum(x.shape[axis] - 1, 0)
    return slice_axis(x, axis, 0, pairs), slice_axis(x, axis, 1, pairs)


def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Expr:
    """The n-th differences between neighbours along an axis, after joining on the two ends."""
    x = as_expr(a)
    if operator.index(n) == 0:
        return x
    if n < 0:
        raise located(ValueError, f"the order of diff cannot be {n}")
    along = axis_of(with_rank(x, "diff", 1), axis)
    if prepend is not None or append is not None:
        parts = [as_expr(part) for part in (prepend, x, append) if part is not None]
        edge = replaced(x.shape, along, 1)
        x = concatenate([part if part.shape else broadcast_to(part, edge) for part in parts], along)
    difference = not_equal if x.dtype.kind == "b" else subtract
    for _ in range(n):
        earlier, later = neighbours(x, along)
        x = difference(later, earlier)
    return x


def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Expr:
    """The integral along an axis by the trapezoid rule, at the points `x` or at spacing `dx`."""
    heights = moveaxis(y, axis, -1)
    if x is not None:
        points = as_expr(x)
        dx = diff(points if points.ndim == 1 else moveaxis(points, axis, -1))
    left, right = neighbours(heights, heights.ndim - 1)
    return (dx * (left + right) / 2.0).sum(-1)
