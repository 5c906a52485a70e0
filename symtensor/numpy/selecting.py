"""Picking elements by position or by condition."""

from __future__ import annotations

from typing import Any

import numpy as np

from symtensor.arguments.shapes import with_axis, with_rank
from symtensor.expr.dtypes import BOOL, INT64
from symtensor.expr.leaves import Constant, Iota, as_expr
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.primitives.arranging import as_shape, concatenate, ravel
from symtensor.expr.primitives.checks import CheckedIndex
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.gathering import Scatter
from symtensor.expr.primitives.indexing import along_axis
from symtensor.expr.primitives.markers import resize
from symtensor.expr.primitives.promotion import as_operand, cast, promoted, to_dtype
from symtensor.expr.primitives.shapes import filled, replaced, reshaped, slice_axis, spread
from symtensor.expr.size import Dim, count, is_at_least, maximum
from symtensor.numpy.running import cumsum


def take(a: Any, indices: Any, axis: int | None = None) -> Expr:
    """The elements at `indices` along an axis, or of all elements in order."""
    x, along = with_axis(a, axis)
    # Here bools are the positions 0 and 1, and no mask.
    if as_expr(indices).dtype == BOOL:
        indices = cast(as_expr(indices), INT64)
    return x[along_axis(x.ndim, along, indices)]


def repeat(a: Any, repeats: Any, axis: int | None = None) -> Expr:
    """Each element repeated along an axis. `repeats` is a size, or fixed counts for each."""
    x, along = with_axis(a, axis)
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


def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Expr:
    """For each line of `arr` along an axis, the elements that the same line of `indices` names."""
    (x, along), picks = with_axis(arr, axis), as_expr(indices)
    if picks.dtype.kind not in "iu":
        raise located(IndexError, f"indices must be integers, not {describe(picks)}")
    if picks.ndim != x.ndim:
        raise located(ValueError, f"{describe(picks)} must have the rank of {describe(x)}")
    ones = (1,) * x.ndim
    own = [reshaped(Iota(dim)(), replaced(ones, i, dim)) for i, dim in enumerate(x.shape)]
    return x[replaced(own, along, picks)]


def select(condlist: Any, choicelist: Any, default: Any = 0) -> Expr:
    """At each position, the choice of the first condition that holds, or else `default`."""
    if len(condlist) != len(choicelist) or not len(condlist):
        raise located(ValueError, "select needs as many choices as conditions, and at least one")
    *choices, result = promoted(*choicelist, default)
    for condition, choice in reversed(list(zip(map(as_expr, condlist), choices, strict=True))):
        if condition.dtype != BOOL:
            raise located(TypeError, f"a condition must hold bools, unlike {describe(condition)}")
        result = where(condition, choice, result)
    return result


def _where_true(mask: Expr, positions: Expr, size: Dim) -> Expr:
    """The `positions` at which a vector holds, cut or filled with -1 to the length `size`."""
    rank = cumsum(mask) - 1
    # One spare slot at the end takes all that is not kept.
    slots = where(mask & (rank < size), rank, size)
    written = Scatter(accumulate=False)(filled(-1, INT64, (size + 1,)), positions, slots)
    return slice_axis(written, 0, 0, size)


def nonzero(a: Any, *, size: Any, fill_value: Any = 0) -> tuple[Expr, ...]:
    """For each axis, the positions of non-zero elements, cut or filled to the length `size`."""
    x = with_rank(a, "nonzero", 1)
    flat = _where_true(cast(ravel(x), BOOL), Iota(x.size)(), *as_shape([size], "size"))
    filler = to_dtype(as_operand(fill_value), INT64)
    positions = []
    for axis, dim in enumerate(x.shape):
        position = flat // count(x.shape[axis + 1 :]) % dim if x.ndim > 1 else flat
        positions.append(where(flat < 0, filler, position))
    return tuple(positions)


def compress(
    condition: Any, a: Any, axis: int | None = None, *, size: Any, fill_value: Any = 0
) -> Expr:
    """The slices along an axis where `condition` holds, cut or filled to the length `size`."""
    x, along = with_axis(a, axis)
    mask = cast(with_rank(condition, "condition", 1, 1), BOOL)
    positions, length = Iota(mask.size)(), x.shape[along]
    if not is_at_least(length, mask.size):
        place = f"condition's choice from axis {along} of {describe(x)}"
        positions = CheckedIndex(maximum(length, 1), place)(where(mask, positions, 0))
    kept = _where_true(mask, positions, *as_shape([size], "size"))
    # The filler reads a spare slice, which exists even where the axis is empty.
    spare = filled(0, x.dtype, replaced(x.shape, along, 1))
    picked = take(concatenate([spare, x], along), kept + 1, along)
    is_kept = spread(kept >= 0, picked.shape, [along])
    return where(is_kept, picked, to_dtype(as_operand(fill_value), x.dtype))
