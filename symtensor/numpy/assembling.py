"""Joining, splitting, tiling and rolling arrays."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from symtensor.arguments.shapes import with_rank
from symtensor.expr import size as sizes
from symtensor.expr.dtypes import INT64
from symtensor.expr.leaves import Constant, Iota, SizeValue, as_expr
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.primitives.arranging import as_dim, as_shape, axis_of, concatenate, flip, ravel
from symtensor.expr.primitives.indexing import along_axis
from symtensor.expr.primitives.markers import resize
from symtensor.expr.primitives.promotion import cast
from symtensor.expr.primitives.shapes import replaced, reshaped, slice_axis, spread
from symtensor.expr.size import Dim


def _with_leading_ones(a: Any, rank: int) -> Expr:
    x = as_expr(a)
    return reshaped(x, (1,) * (rank - x.ndim) + x.shape)


def _with_depth(a: Any) -> Expr:
    x = _with_leading_ones(a, 2)
    return x[..., None] if x.ndim == 2 else x


def _one_or_all(arrays: list[Expr]) -> Any:
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


def atleast_1d(*arys: Any) -> Any:
    """Each array, with an axis of size 1 if it has none."""
    return _one_or_all([_with_leading_ones(a, 1) for a in arys])


def atleast_2d(*arys: Any) -> Any:
    """Each array, with leading axes of size 1 up to rank 2."""
    return _one_or_all([_with_leading_ones(a, 2) for a in arys])


def atleast_3d(*arys: Any) -> Any:
    """Each array as `atleast_2d` gives it, with a last axis of size 1 if it is a matrix."""
    return _one_or_all([_with_depth(a) for a in arys])


def hstack(tup: Any) -> Expr:
    """Arrays joined along axis 1, or vectors end to end."""
    parts = [_with_leading_ones(a, 1) for a in tup]
    return concatenate(parts, 1 if parts and parts[0].ndim > 1 else 0)


def vstack(tup: Any) -> Expr:
    """Arrays joined along axis 0, with vectors as rows."""
    return concatenate([_with_leading_ones(a, 2) for a in tup], 0)


def dstack(tup: Any) -> Expr:
    """Arrays joined along axis 2, with matrices as layers."""
    return concatenate([_with_depth(a) for a in tup], 2)


def column_stack(tup: Any) -> Expr:
    """Arrays joined along axis 1, with vectors as columns."""
    return concatenate([x if x.ndim > 1 else ravel(x)[:, None] for x in map(as_expr, tup)], 1)


def append(arr: Any, values: Any, axis: int | None = None) -> Expr:
    """`values` joined on to `arr`. Without an axis, both are flattened."""
    return concatenate([as_expr(arr), as_expr(values)], axis)


def _nesting(arrays: Any) -> tuple[int, int]:
    """How deep the lists go, and the highest rank in them."""
    if isinstance(arrays, tuple):
        raise located(TypeError, "block arranges arrays by lists, not by tuples")
    if not isinstance(arrays, list):
        return 0, as_expr(arrays).ndim
    found = [_nesting(item) for item in arrays]
    if len({depth for depth, _ in found}) != 1:
        raise located(ValueError, "the lists of block must be equally deep, and not empty")
    return found[0][0] + 1, max(rank for _, rank in found)


def block(arrays: Any) -> Expr:
    """An array from nested lists of blocks. The innermost lists join along the last axis."""
    depth, rank = _nesting(arrays)

    def joined(item: Any, axis: int) -> Expr:
        if axis == 0:
            return _with_leading_ones(item, max(depth, rank))
        return concatenate([joined(part, axis + 1) for part in item], axis)

    return joined(arrays, -depth)


def unstack(x: Any, *, axis: int = 0) -> tuple[Expr, ...]:
    """The slices along an axis of fixed size, without that axis."""
    whole = with_rank(x, "unstack", 1)
    along = axis_of(whole, axis)
    return tuple(whole[along_axis(whole.ndim, along, i)] for i in range(whole.shape[along]))


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or (
        isinstance(value, np.ndarray) and value.ndim > 0
    )


def _sections(value: Any) -> int:
    sections = as_dim(value).__index__()
    if sections < 1:
        raise located(ValueError, f"cannot split into {sections} sections")
    return sections


def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Expr]:
    """Pieces cut at the given positions, or so many pieces whose sizes differ by at most 1."""
    x = as_expr(ary)
    along = axis_of(x, axis)
    if _is_sequence(indices_or_sections):
        bounds = itertools.pairwise([None, *indices_or_sections, None])
        return [x[along_axis(x.ndim, along, slice(*pair))] for pair in bounds]
    sections = _sections(indices_or_sections)
    lengths = [(x.shape[along] + sections - 1 - i) // sections for i in range(sections)]
    return [slice_axis(x, along, sum(lengths[:i]), lengths[i]) for i in range(sections)]


def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Expr]:
    """Pieces cut at the given positions, or so many pieces of equal size."""
    if _is_sequence(indices_or_sections):
        return array_split(ary, indices_or_sections, axis)
    x, sections = as_expr(ary), _sections(indices_or_sections)
    along = axis_of(x, axis)
    length = x.shape[along] // sections
    context = f"cannot split {describe(x)} into {sections} equal pieces"
    x = resize(x, replaced(x.shape, along, length * sections), context)
    return [slice_axis(x, along, i * length, length) for i in range(sections)]


def tile(A: Any, reps: Any) -> Expr:
    """Whole copies of `A` side by side, `reps` of them along each of the last axes."""
    counts = as_shape(reps, "reps")
    x = _with_leading_ones(A, len(counts))
    pairs = list(zip((1,) * (x.ndim - len(counts)) + counts, x.shape, strict=True))
    copies = spread(x, tuple(itertools.chain(*pairs)), range(1, 2 * x.ndim, 2))
    return reshaped(copies, tuple(times * dim for times, dim in pairs))


def _rolled(x: Expr, shift: Any, axis: int) -> Expr:
    length, amount = x.shape[axis], as_expr(shift)
    if amount.shape or amount.dtype.kind not in "iu":
        raise located(TypeError, f"a shift must be an integer, not {describe(amount)}")
    if length == 0:
        return x
    if not isinstance(amount.op, Constant | SizeValue):
        return x[along_axis(x.ndim, axis, (Iota(length)() - cast(amount, INT64)) % length)]
    places: Dim = int(amount.op.value) if isinstance(amount.op, Constant) else amount.op.size
    # The bounds matter where a named size is 0, as the remainder is then the shift itself.
    moved = sizes.minimum(sizes.maximum(places % length, 0), length)
    stays = length - moved
    return concatenate([slice_axis(x, axis, stays, moved), slice_axis(x, axis, 0, stays)], axis)


def roll(a: Any, shift: Any, axis: Any = None) -> Expr:
    """Elements moved along axes, with those that leave one end entering at the other.

    A shift is an int, a size or an integer Scalar.
    """
    x = as_expr(a)
    if axis is None:
        return reshaped(roll(ravel(x), shift, 0), x.shape)
    shifts, axes = (list(item) if _is_sequence(item) else [item] for item in (shift, axis))
    shifts = shifts * len(axes) if len(shifts) == 1 else shifts
    axes = axes * len(shifts) if len(axes) == 1 else axes
    if len(shifts) != len(axes):
        raise located(ValueError, f"{len(shifts)} shifts do not match {len(axes)} axes")
    for amount, along in zip(shifts, axes, strict=True):
        x = _rolled(x, amount, axis_of(x, along))
    return x


def flipud(m: Any) -> Expr:
    """The order of rows reversed."""
    return flip(with_rank(m, "flipud", 1), 0)


def fliplr(m: Any) -> Expr:
    """The order of columns reversed."""
    return flip(with_rank(m, "fliplr", 2), 1)
