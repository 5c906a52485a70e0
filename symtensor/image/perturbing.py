"""Random crops, flips, shifts and erasures, each sample by its own draws."""

from __future__ import annotations

from typing import Any

from symtensor.arguments.options import as_sizes, is_sequence, whole_number
from symtensor.arguments.preconditions import unless
from symtensor.arguments.settings import FRACTION, NON_NEGATIVE, POSITIVE, range_option, real_option
from symtensor.arguments.shapes import requiring, with_rank
from symtensor.expr.dtypes import FLOAT64, INT64
from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.primitives import maths
from symtensor.expr.primitives.arranging import axes_of, flip
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.promotion import cast
from symtensor.expr.size import Shape
from symtensor.image.arguments import images
from symtensor.image.sampling import picked, positions
from symtensor.image.shifting import displaced, integers_for_axes
from symtensor.random.continuous import uniform
from symtensor.random.discrete import bernoulli, integers
from symtensor.random.keys import fold_in, split


def _per_sample(x: Expr) -> Shape:
    return (x.shape[0], *[1] * (x.ndim - 1))


def random_crop(key: Any, x: Any, size: Any) -> Expr:
    """For each sample on axis 0, a window of shape `size` from the last axes, placed uniformly."""
    x, window = with_rank(x, "x", 1), as_sizes(size)
    if len(window) >= x.ndim:
        raise located(ValueError, f"size {window} leaves no axis of samples in {describe(x)}")
    context, sources = f"size {window} is larger than x, {describe(x)}", {}
    for axis, length in enumerate(window, x.ndim - len(window)):
        x = requiring(x, x.shape[axis], length, context)
        corner = integers(fold_in(key, axis), x.shape[axis] - length + 1, size=_per_sample(x))
        sources[axis] = corner + positions(length, axis, x.ndim)
    return picked(x, sources) if sources else x


def random_flip(key: Any, x: Any, axis: Any = -1, p: Any = 0.5) -> Expr:
    """For each sample on axis 0, each of the axes `axis` reversed with probability `p`."""
    x = with_rank(x, "x", 1)
    axes = axes_of(x, axis)
    if 0 in axes:
        raise located(ValueError, f"axis={axis} includes axis 0, which holds the samples")
    chance = real_option(p, "p", FLOAT64, FRACTION)
    for along in axes:
        x = where(bernoulli(fold_in(key, along), chance, _per_sample(x)), flip(x, along), x)
    return x


def random_shift(
    key: Any, x: Any, max_shifts: Any, *, mode: str = "edge", fill_value: Any = 0
) -> Expr:
    """`shift` of each sample on axis 0, by uniform integers of at most `max_shifts` either way."""
    x = with_rank(x, "x", 1)
    distances = []
    for k, given in enumerate(integers_for_axes(max_shifts, "max_shifts", x, x.ndim - 1)):
        most = unless(given < 0, "max_shifts cannot be negative", given)
        distances.append(integers(fold_in(key, k), -most, most + 1, _per_sample(x)))
    return displaced(x, distances, mode, fill_value)


def _random_span(key: Expr, squared_length: Expr, x: Expr, axis: int) -> Expr:
    """Masks of intervals that lie anywhere on an axis of `x`, with one more axis in front."""
    room = x.shape[axis]
    whole = cast(maths.minimum(maths.sqrt(squared_length), cast(as_expr(room), x.dtype)), INT64)
    length = maths.minimum(whole, room)
    offset = positions(room, axis + 1, x.ndim + 1) - integers(key, room - length + 1)
    return (offset >= 0) & (offset < length)


def random_erase(
    key: Any,
    x: Any,
    p: Any = 0.5,
    *,
    area: Any = (0.02, 0.4),
    ratio: Any = (0.3, 3.3333),
    fill: Any = (0.0, 1.0),
    count: int = 1,
    per_channel: bool = False,
) -> Expr:
    """Images (N, C, H, W) in which random rectangles hold noise, uniform over the range `fill`.

    Each sample, or each channel if `per_channel`, has `count` chances `p` of a rectangle. Its share
    of the image is uniform over `area`, and its height by width over `ratio`; both sides are
    rounded down and limited to the image, and it lies anywhere that it fits. One number for `fill`
    is a constant.
    """
    x = images(x)
    batch, channels, height, width = x.shape
    shape = (whole_number(count, "count", 0), batch, channels if per_channel else 1, 1, 1)
    whether, how_large, how_tall, top, left, noise = split(key, 6)
    shares = range_option(area, "area", x.dtype, NON_NEGATIVE)
    ratios = range_option(ratio, "ratio", x.dtype, POSITIVE)
    pixels = uniform(how_large, *shares, shape, dtype=x.dtype) * (height * width)
    tallness = uniform(how_tall, *ratios, shape, dtype=x.dtype)
    is_used = bernoulli(whether, real_option(p, "p", FLOAT64, FRACTION), shape)
    rows = _random_span(top, pixels * tallness, x, 2) & is_used
    is_erased = (rows & _random_span(left, pixels / tallness, x, 3)).any(0)
    ends = fill if is_sequence(fill) else (fill, fill)
    filling = uniform(noise, *range_option(ends, "fill", x.dtype), x.shape, dtype=x.dtype)
    return where(is_erased, filling, x)
