"""Sliding windows, and their adjoint, which adds windows up where they overlap."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from symtensor.expr.node import Expr
from symtensor.expr.op import Batch, Op, Sweep, Type
from symtensor.expr.primitives.shapes import filled, zeros_of
from symtensor.expr.size import Dim, Shape, floor_divide, is_at_least


@dataclass(frozen=True)
class Sliding:
    """On consecutive axes from `first`, tap k of window i is at i * step + k * dilation."""

    first: int
    steps: tuple[int, ...]
    dilations: tuple[int, ...]

    @property
    def axes(self) -> range:
        return range(self.first, self.first + len(self.steps))

    def with_extents(self, shape: Sequence[Dim], extents: Sequence[Dim]) -> Shape:
        """`shape` with other sizes on these axes."""
        return (*shape[: self.first], *extents, *shape[self.axes.stop :])

    def extents(self, shape: Shape) -> Shape:
        return shape[self.first : self.axes.stop]

    def taps(self, windows: Sequence[Dim]) -> Shape:
        """The last items of a shape of windows, or of a position in one."""
        return tuple(windows[-len(self.steps) :])

    def source(self, index: Sequence[Dim]) -> Shape:
        """Where an element of the windows comes from."""
        parts = zip(self.axes, self.steps, self.taps(index), self.dilations, strict=True)
        moved = [index[axis] * step + tap * dilation for axis, step, tap, dilation in parts]
        return self.with_extents(index[: -len(moved)], moved)

    def strides(self, source: Shape) -> Shape:
        """The strides of the windows of an array that has the strides `source`."""
        own = self.extents(source)
        between = [stride * step for stride, step in zip(own, self.steps, strict=True)]
        within = [stride * gap for stride, gap in zip(own, self.dilations, strict=True)]
        return (*self.with_extents(source, between), *within)

    def periods(self) -> list[int]:
        """For each axis, how many consecutive taps can never meet, whichever their windows."""
        pairs = zip(self.steps, self.dilations, strict=True)
        return [step // math.gcd(step, dilation) for step, dilation in pairs]

    def may_overlap(self, sizes: Shape) -> bool:
        return not all(map(is_at_least, self.periods(), sizes))

    def view(self, array: np.ndarray, shape: Any) -> np.ndarray:
        """The windows of a NumPy array, in its own memory."""
        return as_strided(array, shape, self.strides(array.strides))  # type: ignore[arg-type]

    def add_into(self, total: np.ndarray, windows: np.ndarray) -> None:
        """Add NumPy windows to `total`, in as many passes as it takes to keep them apart."""
        places, periods = self.view(total, windows.shape), self.periods()
        passes = [-(-n // p) for n, p in zip(self.taps(windows.shape), periods, strict=True)]
        for phase in np.ndindex(*passes):  # type: ignore[arg-type]
            runs = (slice(i * p, (i + 1) * p) for i, p in zip(phase, periods, strict=True))
            taps: Any = (..., *runs)
            places[taps] += windows[taps]

    def after_new_axis(self) -> Sliding:
        return replace(self, first=self.first + 1)


@dataclass(frozen=True)
class Windows(Op):
    """`counts` windows along the sliding axes, with their `taps` on new last axes, all in range."""

    sliding: Sliding
    counts: Shape
    taps: Shape
    size_fields = ("counts", "taps")

    def shape_for(self, source: Shape) -> Shape:
        return (*self.sliding.with_extents(source, self.counts), *self.taps)

    def infer(self, *inputs: Expr) -> Type:
        return Type(inputs[0].dtype, self.shape_for(inputs[0].shape))

    def evaluate(self, node: Expr, *values: Any) -> Any:
        return self.sliding.view(values[0], self.shape_for(values[0].shape))

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        (x,) = node.inputs
        sweep.push_gradient_to(x, OverlapAdd(self.sliding)(zeros_of(x), delta))

    def batch(self, node: Expr, batch: Batch) -> Expr:
        return replace(self, sliding=self.sliding.after_new_axis())(*batch.inputs)


@dataclass(frozen=True)
class OverlapAdd(Op):
    """A copy of the first input, with the second added where Windows would read."""

    sliding: Sliding

    def infer(self, *inputs: Expr) -> Type:
        return inputs[0].type

    def evaluate(self, node: Expr, *values: Any) -> Any:
        total = np.array(values[0])
        self.sliding.add_into(total, values[1])
        return total

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        x, added = node.inputs
        counts, sizes = self.sliding.extents(added.shape), self.sliding.taps(added.shape)
        sweep.push_gradient_to(x, delta)
        sweep.push_gradient_to(added, Windows(self.sliding, counts, sizes)(delta))

    def batch(self, node: Expr, batch: Batch) -> Expr:
        return OverlapAdd(self.sliding.after_new_axis())(*batch.all_batched())


def span(size: Dim, dilation: int) -> Dim:
    """The distance that a window covers."""
    return (size - 1) * dilation + 1


def window_count(extent: Dim, size: Dim, step: int, dilation: int = 1) -> Dim:
    """How many windows fit in `extent`, given that one does."""
    return floor_divide(extent - span(size, dilation) + step, step)


def _sliding(first: int, steps: Sequence[int], dilations: Sequence[int] | None) -> Sliding:
    return Sliding(first, tuple(steps), tuple(dilations or [1] * len(steps)))


def windows(
    x: Expr,
    first: int,
    sizes: Sequence[Dim],
    steps: Sequence[int],
    dilations: Sequence[int] | None = None,
) -> Expr:
    """All windows on consecutive axes from `first`. The caller must require that one fits."""
    sliding = _sliding(first, steps, dilations)
    counts = map(window_count, sliding.extents(x.shape), sizes, steps, sliding.dilations)
    return Windows(sliding, tuple(counts), tuple(sizes))(x)


def overlap_add(
    x: Expr,
    first: int,
    extents: Sequence[Dim],
    steps: Sequence[int],
    dilations: Sequence[int] | None = None,
) -> Expr:
    """The adjoint of `windows`. The caller must see that `extents` hold all windows of `x`."""
    sliding = _sliding(first, steps, dilations)
    shape = sliding.with_extents(x.shape[: -len(steps)], extents)
    return OverlapAdd(sliding)(filled(0, x.dtype, shape), x)
