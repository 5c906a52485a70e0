"""Reading images at computed positions. No coordinate, however wild, leads out of bounds."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Mapping, Sequence

from symtensor.expr.dtypes import INT64
from symtensor.expr.leaves import Iota
from symtensor.expr.node import Expr
from symtensor.expr.primitives import maths
from symtensor.expr.primitives.arranging import broadcast_to, ravel
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.gathering import Gather
from symtensor.expr.primitives.promotion import broadcast_together, cast
from symtensor.expr.primitives.shapes import SliceUpdate, filled, replaced, reshaped
from symtensor.expr.size import Dim, count
from symtensor.numpy.pointwise import clip

#: The zeros on each side of an image: a point far outside reads two of them and no pixel.
_MARGIN = 2


def along(values: Expr, axis: int, rank: int) -> Expr:
    """A vector that lies on one of `rank` axes, and broadcasts along the others."""
    return reshaped(values, replaced((1,) * rank, axis, values.size))


def positions(size: Dim, axis: int, rank: int) -> Expr:
    """0 to `size - 1` on one of `rank` axes."""
    return along(Iota(size)(), axis, rank)


def picked(x: Expr, sources: Mapping[int, Expr]) -> Expr:
    """`x` read at other positions on some axes. Those have the rank of `x`, and are trusted."""
    rank = max(sources) + 1
    indices = [
        reshaped(sources[axis], sources[axis].shape[:rank])
        if axis in sources
        else positions(x.shape[axis], axis, rank)
        for axis in range(rank)
    ]
    return Gather()(x, *broadcast_together(indices))


def clamped(coordinate: Expr, size: Dim) -> Expr:
    """A coordinate moved onto the image. From the last pixel on, nothing changes with it."""
    return where(coordinate >= size - 1, size - 1, clip(coordinate, 0))


class _Table:
    """Images (B, ..., C) within margins of zeros, as one row of channels for each pixel."""

    def __init__(self, images: Expr) -> None:
        batch, *self.sizes, channels = images.shape
        extents = [size + 2 * _MARGIN for size in self.sizes]
        place = SliceUpdate((0, *[_MARGIN] * len(extents), 0), (1,) * images.ndim, accumulate=False)
        framed = place(filled(0, images.dtype, (batch, *extents, channels)), images)
        self.rows = reshaped(framed, (batch * count(extents), channels))
        self.image_stride, *self.strides = (count(extents[i:]) for i in range(len(extents) + 1))

    def limited(self, coordinates: Sequence[Expr]) -> list[Expr]:
        return [clip(c, -_MARGIN, size) for c, size in zip(coordinates, self.sizes, strict=True)]

    def row_of(self, image: Expr, pixel: Sequence[Expr]) -> Expr:
        """For whole coordinates that are `limited`. NaN reads the margin."""
        row = image * self.image_stride
        for whole, size, stride in zip(pixel, self.sizes, self.strides, strict=True):
            index = cast(where(maths.isnan(whole), -_MARGIN, whole), INT64)
            # A float32 may have rounded a large size up.
            row = row + (maths.minimum(index, size) + _MARGIN) * stride
        return row


def read_linear(images: Expr, image: Expr, coordinates: Sequence[Expr]) -> Expr:
    """Multilinear interpolation in `images` (B, ..., C), which are 0 outside.

    The numbers `image` and the coordinates, in pixels, broadcast to the result's shape without its
    last axis, the channels. A coordinate of NaN gives NaN.
    """
    table = _Table(images)
    limited = table.limited(coordinates)
    corner = [maths.floor(c) for c in limited]
    first = table.row_of(image, corner)
    # On one axis of points, the blend reads in order, however its result is then transposed.
    fractions = [
        ravel(broadcast_to(c - low, first.shape)) for c, low in zip(limited, corner, strict=True)
    ]
    sides = [((0, 1 - t), (stride, t)) for t, stride in zip(fractions, table.strides, strict=True)]
    terms = []
    for choice in itertools.product(*sides):
        offsets, weights = zip(*choice, strict=True)
        weight = functools.reduce(operator.mul, weights)
        terms.append(Gather()(table.rows, ravel(first) + sum(offsets)) * weight[:, None])
    return reshaped(functools.reduce(operator.add, terms), (*first.shape, images.shape[-1]))


def read_nearest(images: Expr, image: Expr, coordinates: Sequence[Expr]) -> Expr:
    """Like `read_linear`, for the nearest pixel. Halves go to the even one."""
    table = _Table(images)
    pixel = [maths.rint(c) for c in table.limited(coordinates)]
    is_lost = maths.isnan(functools.reduce(operator.add, pixel))
    return where(is_lost[..., None], math.nan, Gather()(table.rows, table.row_of(image, pixel)))
