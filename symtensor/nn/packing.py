"""Batches of sequences of different lengths: padded to one length, or packed without padding."""

from __future__ import annotations

from typing import Any

from symtensor.arguments.dtypes import as_int64
from symtensor.arguments.options import as_size
from symtensor.arguments.preconditions import unless
from symtensor.arguments.shapes import shaped, with_rank
from symtensor.expr import size as sizes
from symtensor.expr.leaves import Iota
from symtensor.expr.node import Expr, describe
from symtensor.expr.primitives.arranging import concatenate, swapaxes
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.gathering import Gather, Scatter
from symtensor.expr.primitives.maths import minimum
from symtensor.expr.primitives.shapes import filled, slice_axis, spread
from symtensor.expr.size import Dim
from symtensor.nn.operands import stretched_over
from symtensor.numpy.running import cumsum, neighbours


def checked_lengths(lengths: Any, x: Expr) -> Expr:
    """The argument `lengths`, for `x` of shape (T, B, ...)."""
    counts = shaped(as_int64(lengths, "lengths"), x.shape[1:2], "lengths")
    complaint = f"lengths must be from 0 to {x.shape[0]}, the steps of {describe(x)}"
    return unless((counts < 0) | (counts > x.shape[0]), complaint, counts)


def _descending(counts: Expr, name: str) -> Expr:
    earlier, later = neighbours(counts, 0)
    return unless(later > earlier, f"{name} must be in descending order", counts)


def _places(batch_sizes: Expr, batch: Dim, spare: Dim) -> tuple[Expr, Expr]:
    """The packed row of each step of each sequence, or `spare` for padding; and which are not."""
    member = Iota(batch)()
    is_data = member < batch_sizes[:, None]
    return where(is_data, (cumsum(batch_sizes) - batch_sizes)[:, None] + member, spare), is_data


def pack_padded_sequence(
    x: Any, lengths: Any, *, size: Any = None, batch_first: bool = False
) -> tuple[Expr, Expr]:
    """The steps of `x`, of shape (T, B, ...), without padding: `(data, batch_sizes)`.

    `lengths` are in descending order, and `batch_sizes[t]` counts those above t. `data` holds
    `x[t, :batch_sizes[t]]` for each t in turn, and then zeros, in `size` rows (by default T * B).
    """
    x = with_rank(x, "x", 2)
    x = swapaxes(x, 0, 1) if batch_first else x
    steps, batch = x.shape[:2]
    counts = _descending(checked_lengths(lengths, x), "lengths")
    rows = steps * batch if size is None else as_size(size, "size")
    if size is not None:
        counts = unless(counts.sum() > rows, f"size is {rows}, below the sum of lengths", counts)
    batch_sizes = (Iota(steps)()[:, None] < counts).sum(1)
    places, _ = _places(batch_sizes, batch, rows)
    # One spare row at the end takes all the padding.
    data = Scatter(accumulate=True)(filled(0, x.dtype, (rows + 1, *x.shape[2:])), x, places)
    return slice_axis(data, 0, 0, rows), batch_sizes


def pad_packed_sequence(
    data: Any,
    batch_sizes: Any,
    batch: Any,
    *,
    padding_value: Any = 0.0,
    total_length: Any = None,
    batch_first: bool = False,
) -> tuple[Expr, Expr]:
    """The inverse of `pack_padded_sequence`, for `batch` sequences: `(x, lengths)`.

    `x` has `total_length` steps, by default as many as `batch_sizes`. Rows of `data` after the
    sum of `batch_sizes` are ignored.
    """
    data, batch = with_rank(data, "data", 1), as_size(batch, "batch")
    counts = with_rank(as_int64(batch_sizes, "batch_sizes"), "batch_sizes", 1, 1)
    rows = data.shape[0]
    complaint = f"batch_sizes must be from 0 to batch, which is {batch}"
    counts = _descending(unless((counts < 0) | (counts > batch), complaint, counts), "batch_sizes")
    complaint = f"batch_sizes add up to more rows than data has: {describe(data)}"
    counts = unless(counts.sum() > rows, complaint, counts)
    if total_length is not None:
        counts = _with_steps(counts, as_size(total_length, "total_length"))
    places, is_data = _places(counts, batch, rows)
    picked = _rows_at(data, places)
    padding = stretched_over(padding_value, picked, "padding_value")
    x = where(spread(is_data, picked.shape, [0, 1]), picked, padding)
    return swapaxes(x, 0, 1) if batch_first else x, is_data.sum(0)


def _rows_at(data: Expr, places: Expr) -> Expr:
    """Rows of `data`. The place just past its end reads some row, even if `data` has none."""
    rows = data.shape[0]
    if sizes.is_at_least(rows, 1):
        return Gather()(data, minimum(places, rows - 1))
    return Gather()(concatenate([data, filled(0, data.dtype, (1, *data.shape[1:]))]), places)


def _with_steps(batch_sizes: Expr, steps: Dim) -> Expr:
    """`batch_sizes` with zeros added at the end, or dropped from it."""
    complaint = f"total_length is {steps}, less than the longest sequence"
    checked = unless((batch_sizes > 0).sum() > steps, complaint, batch_sizes)
    return slice_axis(concatenate([checked, filled(0, checked.dtype, (steps,))]), 0, 0, steps)
