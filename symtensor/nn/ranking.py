"""The largest or smallest elements along an axis."""

from __future__ import annotations

from typing import Any

from symtensor.arguments.options import as_size
from symtensor.arguments.shapes import requiring, with_rank
from symtensor.expr.dtypes import BOOL
from symtensor.expr.leaves import Iota
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.primitives.arranging import axis_of, flip, moveaxis
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.gathering import Scatter
from symtensor.expr.primitives.markers import stop_gradient
from symtensor.expr.primitives.reductions import identity
from symtensor.expr.primitives.shapes import filled, slice_axis, spread, zeros_of
from symtensor.expr.size import Dim
from symtensor.loop.scan import scan
from symtensor.numpy.sorting import reordered, stable_order

#: Up to this `k`, a pass over the data for each winner is quicker than sorting.
_MOST_PASSES = 8


def _by_passes(keys: Expr, k: int, largest: bool) -> Expr:
    """The positions of the best `k` on the last axis, found one after another."""
    length, positions = keys.shape[-1], Iota(keys.shape[-1])()
    worst = identity("max" if largest else "min", keys.dtype)

    def step(taken: Expr, _: None) -> tuple[Expr, Expr]:
        if largest:
            best = where(taken, worst, keys).max(-1, keepdims=True, initial=worst)
            is_best = (keys == best) | (keys != keys)
        else:
            best = where(taken | (keys != keys), worst, keys).min(-1, keepdims=True, initial=worst)
            is_best = keys == best
        # If none that is left is best, only NaN is left, and the first of those wins.
        turns = where(taken, 2 * length, where(is_best, positions, positions + length))
        winner = turns.min(-1, initial=2 * length) % length
        return taken | (positions == winner[..., None]), winner

    _, winners = scan(step, filled(False, BOOL, keys.shape), length=k, name="topk")
    return moveaxis(winners, 0, -1)


def with_room_for(k: Dim, x: Expr, axis: int) -> Expr:
    """`x`, provided that it has `k` elements along `axis`."""
    complaint = f"k is {k}, more than axis {axis} of {describe(x)} holds"
    return requiring(x, x.shape[axis_of(x, axis)], k, complaint)


def _best(x: Expr, k: Any, axis: int, largest: bool, by_abs: bool) -> tuple[Expr, Expr]:
    """`x` with `axis` moved last, and the positions of the best `k` on it."""
    k = as_size(k, "k")
    lines = moveaxis(with_room_for(k, x, axis), axis, -1)
    length, last = lines.shape[-1], x.ndim - 1
    keys = stop_gradient(abs(lines) if by_abs else lines)
    if keys.dtype.kind == "c":
        raise located(TypeError, f"x has no order, as it is complex: {describe(x)}")
    if isinstance(k, int) and k <= _MOST_PASSES:
        return lines, _by_passes(keys, k, largest)
    if not largest:
        return lines, slice_axis(stable_order(keys), last, 0, k)
    # Backwards twice, so that NaN comes first while ties keep their order.
    return lines, length - 1 - slice_axis(stable_order(flip(keys, -1)), last, length - 1, k, -1)


def topk(
    x: Any, k: Any, axis: int = -1, *, largest: bool = True, by_abs: bool = False
) -> tuple[Expr, Expr]:
    """The `k` largest or smallest elements along `axis`, best first, and their indices.

    In a tie the lower index comes first, and NaN counts as larger than any number. `by_abs` ranks
    by absolute value, and still returns signed elements.
    """
    lines, order = _best(with_rank(x, "x", 1), k, axis, largest, by_abs)
    return moveaxis(reordered(lines, order), -1, axis), moveaxis(order, -1, axis)


def keep_topk(
    x: Any, k: Any, axis: int = -1, *, largest: bool = True, by_abs: bool = False
) -> Expr:
    """`x` at the positions that `topk` chooses, and 0 elsewhere."""
    lines, order = _best(with_rank(x, "x", 1), k, axis, largest, by_abs)
    rows = [spread(Iota(dim)(), order.shape, [i]) for i, dim in enumerate(lines.shape[:-1])]
    # No position repeats, so adding to zeros writes, and has the simpler gradient.
    kept = Scatter(accumulate=True)(zeros_of(lines), reordered(lines, order), *rows, order)
    return moveaxis(kept, -1, axis)
