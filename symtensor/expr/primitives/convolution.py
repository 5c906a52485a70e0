"""Convolution and its two gradients, which are the three partial derivatives of one sum:

sum of y[n, g, o, i...] * w[g, o, c, k...] * x[n, g, c, i * step + k * dilation...]
"""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from symtensor.expr.dtypes import accumulating_dtype
from symtensor.expr.evaluate import evaluate
from symtensor.expr.graph import toposort
from symtensor.expr.leaves import constant
from symtensor.expr.node import Expr
from symtensor.expr.op import Batch, Op, Sweep, Type
from symtensor.expr.primitives.arranging import moveaxis
from symtensor.expr.primitives.products import Matmul
from symtensor.expr.primitives.shapes import filled, reshaped, spread, transposed
from symtensor.expr.primitives.windows import OverlapAdd, Sliding, Windows
from symtensor.expr.size import Dim, Shape, count

#: The axes of every factor that come before the spatial ones.
LEADING = 3


class Factor(enum.IntEnum):
    DATA = 0  # x
    FILTER = 1  # w
    OUTPUT = 2  # y


class Sizes(NamedTuple):
    """The sizes in the sum. Channels are counted for one group."""

    samples: Dim
    groups: Dim
    inputs: Dim
    outputs: Dim
    extents: Shape
    taps: Shape
    counts: Shape

    def shape(self, factor: Factor) -> Shape:
        return (
            (self.samples, self.groups, self.inputs, *self.extents),
            (self.groups, self.outputs, self.inputs, *self.taps),
            (self.samples, self.groups, self.outputs, *self.counts),
        )[factor]

    @property
    def is_depthwise(self) -> bool:
        """Whether each group has too few channels for a matrix product to pay."""
        return self.inputs == 1 and self.outputs in (1, 2)


@dataclass(frozen=True)
class Convolution(Op):
    """The derivative for `result`, whose spatial shape is `extents`, from the other two factors.

    They are its inputs, in the order of `Factor`. Every window is in range. Unless a target has
    said that it `is_kept`, it turns into windows and a matrix product, in which the zeros of the
    `absorbing` factor give zero even against NaN.
    """

    result: Factor
    sliding: Sliding
    extents: Shape
    absorbing: Factor | None = None
    is_kept: bool = False
    size_fields = ("extents",)

    @property
    def given(self) -> list[Factor]:
        return [factor for factor in Factor if factor is not self.result]

    def sizes_for(self, first: Shape, second: Shape) -> Sizes:
        """All sizes, from the shapes of the inputs."""
        spatial = [first[LEADING:], second[LEADING:]]
        spatial.insert(self.result, self.extents)
        if self.result is Factor.DATA:
            return Sizes(second[0], second[1], first[2], second[2], *spatial)
        outputs = second[2 if self.result is Factor.FILTER else 1]
        return Sizes(first[0], first[1], first[2], outputs, *spatial)

    def infer(self, *inputs: Expr) -> Type:
        a, b = inputs
        sizes = self.sizes_for(a.shape, b.shape)
        assert a.dtype == b.dtype and [a.shape, b.shape] == list(map(sizes.shape, self.given))
        return Type(a.dtype, sizes.shape(self.result))

    def evaluate(self, node: Expr, *values: Any) -> Any:
        a, b = values
        if self.absorbing is not None and not all(np.isfinite(x).all() for x in values):
            spelled = replace(self, is_kept=False).expand(constant(a), constant(b))
            assert spelled is not None
            return evaluate(toposort([spelled]), [spelled], {}, {})[0]
        sizes, rank = self.sizes_for(a.shape, b.shape), len(self.extents)
        at, tap = "hij"[:rank], "uvw"[:rank]
        labels = [f"ngc{at}{tap}", f"goc{tap}", f"ngo{at}"]
        result = labels.pop(self.result)
        if self.result is not Factor.DATA:
            a = self.sliding.view(a, self._windows(sizes).shape_for(a.shape))
        if self.result is Factor.FILTER:
            # A filter's gradient sums over all samples and positions.
            b = b.astype(accumulating_dtype(node.dtype))
        found = np.einsum(f"{','.join(labels)}->{result}", a, b, optimize=a.size > 2**12)
        if self.result is not Factor.DATA:
            return found.astype(node.dtype, copy=False)
        total = np.zeros(sizes.shape(Factor.DATA), node.dtype)  # type: ignore[arg-type]
        self.sliding.add_into(total, found)
        return total

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        inputs = dict(zip(self.given, node.inputs, strict=True))
        # A product's own zeros can absorb NaN. Depthwise, there is no product.
        absorbs = not self.sizes_for(*(x.shape for x in node.inputs)).is_depthwise
        known = {factor: sweep.zeroed_like(x, x, absorbs) for factor, x in inputs.items()}
        known = {factor: x.conj() if x.dtype.kind == "c" else x for factor, x in known.items()}
        known[self.result] = delta
        absorbing = self.result if absorbs and sweep.is_masked else None
        for factor, x in inputs.items():
            if sweep.wants(x):
                op = Convolution(factor, self.sliding, x.shape[LEADING:], absorbing)
                sweep.push_gradient_to(x, op(*map(known.__getitem__, op.given)))

    def batch(self, node: Expr, batch: Batch) -> Expr:
        """The new axis joins the samples if they all share one filter, and else the groups."""
        shares_filter = (Factor.FILTER, False) in zip(self.given, batch.batched, strict=True)
        inputs = batch.inputs if shares_filter else batch.all_batched()

        def joined(x: Expr, factor: Factor) -> Expr:
            if factor is Factor.FILTER:
                return x if shares_filter else _merged(x, 0)
            return _merged(x, 0) if shares_filter else _merged(moveaxis(x, 0, 1), 1)

        found = self(*map(joined, inputs, self.given))
        axis = 0 if shares_filter or self.result is Factor.FILTER else 1
        pairs = zip(batch.inputs, batch.batched, strict=True)
        shape = self.sizes_for(*(x.shape[has_axis:] for x, has_axis in pairs)).shape(self.result)
        return moveaxis(reshaped(found, (*shape[:axis], batch.size, *shape[axis:])), axis, 0)

    def expand(self, *inputs: Expr) -> Expr | None:
        if self.is_kept:
            return None
        a, b = inputs
        sizes = self.sizes_for(a.shape, b.shape)
        if self.result is not Factor.DATA:
            a = self._windows(sizes)(a)
        found = (_sum_of_terms if sizes.is_depthwise else _product)(self, sizes, a, b)
        if self.result is not Factor.DATA:
            return found
        return OverlapAdd(self.sliding)(filled(0, a.dtype, sizes.shape(Factor.DATA)), found)

    def _windows(self, sizes: Sizes) -> Windows:
        return Windows(self.sliding, sizes.counts, sizes.taps)


def _merged(x: Expr, axis: int) -> Expr:
    """`x` with one axis in place of `axis` and the next."""
    return reshaped(x, (*x.shape[:axis], count(x.shape[axis : axis + 2]), *x.shape[axis + 2 :]))


def _terms(sizes: Sizes) -> tuple[Shape, list[list[int]]]:
    """The shape (n, g, o, c, i..., k...) of all terms, and the axes of x's windows, w and y."""
    shape = (sizes.samples, sizes.groups, sizes.outputs, sizes.inputs, *sizes.counts, *sizes.taps)
    at, taps = range(4, 4 + len(sizes.taps)), range(4 + len(sizes.taps), len(shape))
    return shape, [[0, 1, 3, *at, *taps], [1, 2, 3, *taps], [0, 1, 2, *at]]


def _sum_of_terms(op: Convolution, sizes: Sizes, a: Expr, b: Expr) -> Expr:
    shape, axes = _terms(sizes)
    result = axes.pop(op.result)
    summed = tuple(axis for axis in range(len(shape)) if axis not in result)
    return (spread(a, shape, axes[0]) * spread(b, shape, axes[1])).sum(summed, a.dtype)


def _product(op: Convolution, sizes: Sizes, a: Expr, b: Expr) -> Expr:
    """One matrix product for each group, in which all samples lie side by side."""
    shape, axes = _terms(sizes)
    result = axes.pop(op.result)
    given = op.given
    if op.result is not Factor.DATA:
        a, b, axes, given = b, a, axes[::-1], given[::-1]
    rows, columns = ([axis for axis in own if axis in result and axis != 1] for own in axes)
    inner = [axis for axis in axes[0] if axis not in result]

    def matrices(x: Expr, own: list[int], *sides: Sequence[int]) -> Expr:
        ordered = transposed(x, (own.index(axis) for side in ([1], *sides) for axis in side))
        return reshaped(ordered, (sizes.groups, *(count(shape[i] for i in side) for side in sides)))

    left = matrices(a, axes[0], rows, inner)
    if op.result is Factor.FILTER:
        right = matrices(b, axes[1], columns, inner).mT  # the same patches as for the output
    else:
        right = matrices(b, axes[1], inner, columns)
    order = [1, *rows, *columns]
    product = Matmul(None if op.absorbing is None else given.index(op.absorbing))
    found = reshaped(product(left, right), tuple(shape[axis] for axis in order))
    return transposed(found, map(order.index, result))
