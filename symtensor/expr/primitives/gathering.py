"""Primitives that read and write at computed positions, which have been checked already."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symtensor.expr.dtypes import INT64, accumulating_dtype
from symtensor.expr.leaves import Constant, Iota, size_value
from symtensor.expr.node import Expr
from symtensor.expr.op import Batch, Op, Sweep, Type
from symtensor.expr.primitives.markers import unset
from symtensor.expr.primitives.promotion import cast
from symtensor.expr.primitives.reductions import is_long_sum
from symtensor.expr.primitives.shapes import filled, reshaped, spread, transposed, zeros_of
from symtensor.expr.size import Dim


def _with_row_numbers(indices: list[Expr]) -> list[Expr]:
    shape = indices[0].shape
    return [spread(Iota(shape[0])(), shape, [0]), *indices]


def positions_in(
    ranges: Sequence[tuple[Dim, int, Dim]], picked: Mapping[int, Expr], count: int
) -> list[Expr]:
    """Indices for the first `count` axes, which are `picked` or have a start, step and length.

    The axes of the picked indices, which have one shape, come before those of the ranges.
    """
    leading = next(iter(picked.values())).shape
    sliced = [axis for axis in range(count) if axis not in picked]
    shape = (*leading, *(ranges[axis][2] for axis in sliced))
    indices = {axis: spread(x, shape, range(len(leading))) for axis, x in picked.items()}
    for landing, axis in enumerate(sliced, len(leading)):
        start, step, length = ranges[axis]
        indices[axis] = spread(Iota(length)() * step + size_value(start), shape, [landing])
    return [indices[axis] for axis in range(count)]


def may_repeat(indices: Sequence[Expr]) -> bool:
    """Whether two positions in the indices may point at one place."""

    def is_distinct(index: Expr) -> bool:
        if isinstance(index.op, Constant):
            return np.unique(index.op.value).size == index.op.value.size
        return not index.shape

    return not any(map(is_distinct, indices))


def last_of_equals(x: Expr, indices: Sequence[Expr]) -> Expr:
    """For each position in the indices into `x`, the last one, flat, that has the same place."""
    order = reshaped(Iota(indices[0].size)(), indices[0].shape)
    return Gather()(
        Scatter(False)(unset(INT64, x.shape[: len(indices)]), order, *indices), *indices
    )


@dataclass(frozen=True)
class Gather(Op):
    """`x[i, j, ...]`, for int64 indices of one shape on the leading axes."""

    #: Whether only a few of the indices can point at one place, which keeps gradients' sums short.
    seldom_repeats: bool = False

    def infer(self, *inputs: Expr) -> Type:
        x, *indices = inputs
        return Type(x.dtype, indices[0].shape + x.shape[len(indices) :])

    def evaluate(self, node: Expr, *values: Any) -> Any:
        return values[0][values[1:]]

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        x, *indices = node.inputs
        is_long = not self.seldom_repeats and is_long_sum(indices[0].size)
        dtype = accumulating_dtype(x.dtype) if is_long else x.dtype
        total = Scatter(accumulate=True)(filled(0, dtype, x.shape), cast(delta, dtype), *indices)
        sweep.push_gradient_to(x, cast(total, x.dtype))

    def batch(self, node: Expr, batch: Batch) -> Expr:
        x, *indices = batch.inputs
        if not any(batch.batched[1:]):
            used, rank = len(indices), indices[0].ndim
            rows = self(transposed(x, [*range(1, used + 1), 0, *range(used + 1, x.ndim)]), *indices)
            return transposed(rows, [rank, *range(rank), *range(rank + 1, rows.ndim)])
        indices = batch.all_batched()[1:]
        return self(x, *(_with_row_numbers(indices) if batch.batched[0] else indices))


@dataclass(frozen=True)
class Scatter(Op):
    """A copy of `x` with values added, or written in order, where a Gather would read.

    The inputs are `x`, the values and the indices.
    """

    accumulate: bool

    def infer(self, *inputs: Expr) -> Type:
        return inputs[0].type

    def evaluate(self, node: Expr, *values: Any) -> Any:
        result = np.array(values[0])
        if self.accumulate:
            np.add.at(result, values[2:], values[1])
        else:
            # NumPy keeps the last of repeated indices only if it walks them in C order.
            indices = tuple(np.ravel(index) for index in values[2:])
            rows = np.reshape(values[1], (indices[0].size, *result.shape[len(indices) :]))
            result[tuple(index.copy() for index in indices)] = rows.copy()
        return result

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        x, values, *indices = node.inputs
        if sweep.wants(x):
            rest = delta if self.accumulate else self(delta, zeros_of(values), *indices)
            sweep.push_gradient_to(x, rest)
        if not sweep.wants(values):
            return
        picked, shape, kept = Gather()(delta, *indices), indices[0].shape, None
        if not self.accumulate and may_repeat(indices):
            is_last = last_of_equals(x, indices) == reshaped(Iota(indices[0].size)(), shape)
            kept = spread(is_last, picked.shape, range(len(shape)))
        sweep.push_gradient_to(values, picked, only=kept)

    def batch(self, node: Expr, batch: Batch) -> Expr:
        x, values, *indices = batch.all_batched()
        return self(x, values, *_with_row_numbers(indices))
