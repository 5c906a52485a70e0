"""Pools, which reduce each window to one element, and the repetition that undoes their shape."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from symtensor.arguments.options import as_size, is_sequence, items_per_axis, per_axis
from symtensor.arguments.shapes import requiring
from symtensor.arguments.windows import Geometry
from symtensor.expr.dtypes import INT64
from symtensor.expr.leaves import Iota, as_expr
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.gathering import Gather
from symtensor.expr.primitives.markers import stop_gradient
from symtensor.expr.primitives.maths import maximum, minimum
from symtensor.expr.primitives.promotion import cast
from symtensor.expr.primitives.reductions import Reduce, accumulator, identity, inexact, is_long_sum
from symtensor.expr.primitives.shapes import reshaped, spread, transposed
from symtensor.expr.primitives.windows import overlap_add
from symtensor.expr.size import Dim, count, floor_divide, maximum as larger, minimum as smaller
from symtensor.quant.surrogates import straight_through


def _pooled_axes(x: Expr, size: Any, name: str, channel_last: bool) -> range:
    """A tuple pools that many trailing axes, and an int all but the batch and the channels."""
    rank, stop = len(size) if is_sequence(size) else x.ndim - 2, x.ndim - bool(channel_last)
    if not 1 <= rank <= min(3, stop):
        message = f"{name}={size!r} does not give 1 to 3 axes of {describe(x)} to pool"
        raise located(ValueError, message)
    return range(stop - rank, stop)


@dataclass(frozen=True)
class _Pool:
    """Windows on the axes from `first`. `asked` lacks the padding that `ceil_mode` adds."""

    first: int
    asked: Geometry
    geometry: Geometry

    def reduced(self, kind: str, windows: Expr) -> Expr:
        taps = range(windows.ndim - len(self.geometry.kernel), windows.ndim)
        return Reduce(kind, tuple(taps))(windows)

    def sums(self, x: Expr) -> Expr:
        return self.reduced("sum", self.geometry.windows(x, self.first))


def _pool(
    x: Expr,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: bool,
    channel_last: bool,
) -> tuple[Expr, _Pool]:
    """The windows that the arguments describe, and `x` provided that they are possible."""
    axes = _pooled_axes(x, kernel_size, "kernel_size", channel_last)
    kernel = per_axis(kernel_size, len(axes), "kernel_size")
    extents = x.shape[axes.start : axes.stop]
    asked = Geometry.of(extents, kernel, kernel if stride is None else stride, padding, dilation)
    for extent, pair, width in zip(extents, asked.pads, asked.spans, strict=True):
        x = requiring(x, extent, 1, f"cannot pool an empty axis of x, which is {x.type}")
        if any(isinstance(pad, int) and isinstance(width, int) and pad >= width for pad in pair):
            message = f"padding {asked.pads} must be narrower than a window of {asked.spans}"
            raise located(ValueError, message)
    geometry = _with_partial_windows(asked) if ceil_mode else asked
    return geometry.checked(x, "kernel_size"), _Pool(axes.start, asked, geometry)


def _with_partial_windows(geometry: Geometry) -> Geometry:
    """More padding, for one last window that starts within the data but does not fit."""
    pads = []
    axes = zip(geometry.extents, geometry.pads, geometry.spans, geometry.steps, strict=True)
    for extent, (before, after), width, step in axes:
        room = before + extent + after - width
        last = floor_divide(smaller(room + step - 1, before + extent - 1), step)
        pads.append((before, after + larger(last * step - room, 0)))
    return geometry._replace(pads=tuple(pads))


def _first_positions(windows: Expr, peaks: Expr, pool: _Pool) -> Expr:
    """Where in the pooled axes each window first has its peak or a NaN; far beyond, if nowhere."""
    geometry, size = pool.geometry, count(pool.geometry.extents)
    is_short = isinstance(size, int) and size < 2**31
    flat = cast(Iota(size)(), np.dtype("int32") if is_short else INT64)
    nowhere = np.iinfo(flat.dtype).max
    positions = geometry.windows(reshaped(flat, geometry.extents), 0, nowhere)
    axes = [*geometry.sliding(pool.first).axes, *range(peaks.ndim, windows.ndim)]
    found = windows == spread(peaks, windows.shape, range(peaks.ndim))
    if windows.dtype.kind == "f":
        found |= windows != windows
    candidates = where(found, spread(positions, windows.shape, axes), nowhere)
    return cast(pool.reduced("min", candidates), INT64)


def _elements_at(x: Expr, positions: Expr, pool: _Pool, taps: Dim) -> Expr:
    """For each line of `x` through the pooled axes, the elements at some flat positions."""
    axes = pool.geometry.sliding(pool.first).axes
    shape = (*x.shape[: axes.start], count(pool.geometry.extents), *x.shape[axes.stop :])
    others = (axis for axis in range(x.ndim) if axis not in axes)
    lines = [spread(Iota(x.shape[axis])(), positions.shape, [axis]) for axis in others]
    # An element lies in at most as many windows as one of them has taps.
    gather = Gather(seldom_repeats=not is_long_sum(taps))
    return gather(reshaped(x, shape), *lines[: axes.start], positions, *lines[axes.start :])


def max_pool(
    x: Any,
    kernel_size: Any,
    stride: Any = None,
    *,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    channel_last: bool = False,
) -> Any:
    """The largest element of each window. The first such element gets the whole gradient.

    A tuple `kernel_size` pools that many trailing axes (before the channels, with `channel_last`),
    and an int all axes but the batch and the channels. `stride` defaults to the kernel. `padding`
    is as in `conv`, is narrower than a window, and never wins. `ceil_mode` adds a last window that
    sticks out. With `return_indices`, the winners' flat positions in the pooled axes come too.
    """
    x = as_expr(x)
    if x.dtype.kind == "c":
        raise located(TypeError, f"x has no largest element, as it is the complex {describe(x)}")
    x, pool = _pool(x, kernel_size, stride, padding, dilation, ceil_mode, channel_last)
    geometry = pool.geometry
    windows = geometry.windows(stop_gradient(x), pool.first, identity("max", x.dtype))
    peaks = pool.reduced("max", windows)
    positions, size = _first_positions(windows, peaks, pool), count(geometry.extents)
    winners = _elements_at(x, minimum(positions, size - 1), pool, count(windows.shape[x.ndim :]))
    if max(geometry.dilations) > 1:  # all taps of a window may then fall in the padding
        winners = where(positions < size, winners, 0)
        positions = where(positions < size, positions, -1)
    # The winners equal the peaks, but only derivatives need to pay for finding them.
    y = straight_through(winners, peaks) if x.dtype.kind == "f" else peaks
    return (y, positions) if return_indices else y


def sum_pool(
    x: Any,
    kernel_size: Any,
    stride: Any = None,
    *,
    padding: Any = 0,
    ceil_mode: bool = False,
    channel_last: bool = False,
) -> Expr:
    """The sum of each window of `max_pool`, in which padding counts as 0."""
    x, pool = _pool(accumulator(x, None), kernel_size, stride, padding, 1, ceil_mode, channel_last)
    return pool.sums(x)


def _window_sizes(pool: _Pool, with_padding: bool) -> list[Any]:
    """For each pooled axis, how many taps of each window count."""
    asked = pool.asked
    sizes: list[Any] = []
    for i, number in enumerate(pool.geometry.counts):
        low = 0 if with_padding else asked.pads[i][0]
        high = asked.padded_extents[i] if with_padding else low + asked.extents[i]
        if (low, high) == (0, pool.geometry.padded_extents[i]):
            sizes.append(asked.kernel[i])
        else:
            starts = Iota(number)() * asked.steps[i]
            sizes.append(minimum(starts + asked.kernel[i], high) - maximum(starts, low))
    return sizes


def _divided(sums: Expr, axes: range, sizes: list[Any]) -> Expr:
    """Sums over windows, divided by the product of their sizes along each axis."""
    divisor: Any = 1
    for axis, size in zip(axes, sizes, strict=True):
        if isinstance(size, Expr):
            size = spread(cast(size, sums.real.dtype), sums.shape, [axis])
        divisor = divisor * size
    return sums / divisor


def avg_pool(
    x: Any,
    kernel_size: Any,
    stride: Any = None,
    *,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    channel_last: bool = False,
) -> Expr:
    """The mean of each window of `max_pool`.

    Padding counts as zeros if `count_include_pad`. What `ceil_mode` adds never counts.
    """
    x, pool = _pool(inexact(x), kernel_size, stride, padding, 1, ceil_mode, channel_last)
    axes = pool.geometry.sliding(pool.first).axes
    return _divided(pool.sums(x), axes, _window_sizes(pool, count_include_pad))


def _adaptive_sums(x: Expr, axis: int, number: Dim) -> tuple[Expr, Any]:
    """The sums of `number` windows of about one size along an axis, and their sizes."""
    extent = x.shape[axis]
    starts = Iota(number)() * extent // number
    sizes = ((Iota(number)() + 1) * extent + number - 1) // number - starts
    widest = smaller(floor_divide(extent, number) + 2, extent)
    taps = Iota(widest)()
    order = [axis, *(other for other in range(x.ndim) if other != axis)]
    picked = Gather()(transposed(x, order), minimum(starts[:, None] + taps, extent - 1))
    terms = where(spread(taps < sizes[:, None], picked.shape, [0, 1]), picked, 0)
    return transposed(terms.sum(1), map(order.index, range(x.ndim))), sizes


def adaptive_avg_pool(x: Any, output_size: Any, *, channel_last: bool = False) -> Expr:
    """Means over windows that cover each pooled axis in `output_size` steps; 1 is a global mean.

    Of n elements and m outputs, output i covers floor(i * n / m) up to ceil((i + 1) * n / m).
    `output_size` chooses the axes as `kernel_size` does in `max_pool`, and None keeps a size.
    """
    x = inexact(x)
    axes = _pooled_axes(x, output_size, "output_size", channel_last)
    wanted = items_per_axis(output_size, len(axes), "output_size")
    numbers: dict[int, Dim] = {}
    for axis, number in zip(axes, wanted, strict=True):
        numbers[axis] = x.shape[axis] if number is None else as_size(number, "output_size")
        x = requiring(x, x.shape[axis], 1, f"cannot pool an empty axis of x, which is {x.type}")
    sizes: list[Any] = [floor_divide(x.shape[axis], number) for axis, number in numbers.items()]
    if all(n == 1 for n in numbers.values()):
        return _divided(x.sum(tuple(axes), keepdims=True), axes, sizes)
    divides = (size * numbers[i] == x.shape[i] for i, size in zip(axes, sizes, strict=True))
    if all(divides) and all(isinstance(size, int) for size in sizes):
        return avg_pool(x, tuple(sizes), channel_last=channel_last)
    for i, (axis, number) in enumerate(numbers.items()):
        if number != x.shape[axis]:
            x, sizes[i] = _adaptive_sums(x, axis, number)
    return _divided(x, axes, sizes)


def unpool(x: Any, kernel_size: Any, *, channel_last: bool = False) -> Expr:
    """Each element repeated `kernel_size` times along each axis that `max_pool` would pool."""
    x = as_expr(x)
    axes = _pooled_axes(x, kernel_size, "kernel_size", channel_last)
    kernel = per_axis(kernel_size, len(axes), "kernel_size")
    extents = [x.shape[axis] * size for axis, size in zip(axes, kernel, strict=True)]
    return overlap_add(spread(x, x.shape + kernel, range(x.ndim)), axes.start, extents, kernel)
