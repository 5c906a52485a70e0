"""Convolution, its adjoint, and windows as the columns of a matrix."""

from __future__ import annotations

from typing import Any

from symtensor.arguments.options import as_size, as_sizes, is_sequence, items_per_axis, per_axis
from symtensor.arguments.shapes import requiring, with_rank
from symtensor.arguments.windows import Geometry, halves, is_same, pairs_per_axis, per_group
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.primitives.arranging import moveaxis
from symtensor.expr.primitives.convolution import LEADING, Convolution, Factor
from symtensor.expr.primitives.markers import resize
from symtensor.expr.primitives.promotion import common_dim, promoted
from symtensor.expr.primitives.shapes import replaced, reshaped, spread, transposed
from symtensor.expr.primitives.windows import overlap_add, span
from symtensor.expr.size import Dim, Shape, count, floor_divide, maximum


def _operands(x: Any, w: Any, b: Any, channel_last: bool) -> tuple[Expr, Expr, Expr | None]:
    """The arrays in one dtype, with the channels of `x` on axis 1."""
    given = [with_rank(x, "x", 3, 5), with_rank(w, "w", 3, 5)]
    x, w, *bias = promoted(*given, *([] if b is None else [b]))
    if x.ndim != w.ndim:
        message = f"x and w need the same rank, but they are {describe(x)} and {describe(w)}"
        raise located(ValueError, message)
    if x.dtype.kind == "b":
        raise located(TypeError, "x and w must hold numbers, not bools")
    return moveaxis(x, -1, 1) if channel_last else x, w, bias[0] if bias else None


def _with_size(x: Expr, axis: int, size: Dim, context: str) -> Expr:
    return resize(x, replaced(x.shape, axis, size), context)


def _split(x: Expr, axis: int, groups: Dim, each: Dim) -> Expr:
    return reshaped(x, (*x.shape[:axis], groups, each, *x.shape[axis + 1 :]))


def _finished(y: Expr, channels: Dim, b: Expr | None, channel_last: bool) -> Expr:
    """The result with its groups joined, its bias added and its channels in their place."""
    y = reshaped(y, (y.shape[0], channels, *y.shape[LEADING:]))
    if b is not None:
        b = with_rank(b, "b", 0, 1)
        if b.shape:
            context = f"b needs one element for each of the {channels} output channels"
            channels = common_dim([channels, b.shape[0]])
            y, b = _with_size(y, 1, channels, context), resize(b, (channels,), context)
        y = y + spread(b, y.shape, [1] * b.ndim)
    return moveaxis(y, 1, -1) if channel_last else y


def conv(
    x: Any,
    w: Any,
    b: Any = None,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
    channel_last: bool = False,
) -> Expr:
    """The cross-correlation of `x` (N, C, *spatial) with `w` (out, C // groups, *kernel), plus `b`.

    There are 1 to 3 spatial axes. `padding` is an int, an int or a pair (before, after) for each
    axis, "valid", or "same", which gives ceil(size / stride) outputs. With `channel_last`, `x` and
    the result have their channels on the last axis. `groups=C` makes it depthwise.
    """
    x, w, b = _operands(x, w, b, channel_last)
    groups, channels = as_size(groups, "groups", 1), w.shape[0]
    x, inputs = per_group(x, x.shape[1], groups, "channels of x")
    w, outputs = per_group(w, channels, groups, "output channels of w")
    context = f"x has {x.shape[1]} channels, but w takes {w.shape[1]} in each of groups={groups}"
    inputs = common_dim([w.shape[1], inputs])
    x, w = _with_size(x, 1, groups * inputs, context), _with_size(w, 1, inputs, context)
    geometry = Geometry.of(x.shape[2:], w.shape[2:], stride, padding, dilation)
    x = _split(geometry.padded(geometry.checked(x), 2), 1, groups, inputs)
    op = Convolution(Factor.OUTPUT, geometry.sliding(LEADING), geometry.counts)
    return _finished(op(x, _split(w, 0, groups, outputs)), channels, b, channel_last)


def _transposed_geometry(
    counts: Shape, kernel: Shape, stride: Any, padding: Any, output_padding: Any, dilation: Any
) -> Geometry:
    """The geometry of the convolution that has `counts` outputs."""
    rank = len(kernel)
    steps, dilations = per_axis(stride, rank, "stride"), per_axis(dilation, rank, "dilation")
    extra = per_axis(output_padding, rank, "output_padding", least=0)
    if any(n >= max(pair) for n, *pair in zip(extra, steps, dilations, strict=True)):
        message = f"output_padding {extra} must be below stride {steps} or dilation {dilations}"
        raise located(ValueError, message)
    spans = tuple(map(span, kernel, dilations))
    if is_same(padding):
        if any(extra):
            raise located(ValueError, 'output_padding must be 0 where padding is "same"')
        pads = tuple(halves(maximum(n - step, 0)) for n, step in zip(spans, steps, strict=True))
        extents = tuple(n * step for n, step in zip(counts, steps, strict=True))
    else:
        pads = pairs_per_axis(padding, rank)
        axes = zip(counts, steps, spans, pads, extra, strict=True)
        extents = tuple(
            (n - 1) * step + wide - sum(pad) + more for n, step, wide, pad, more in axes
        )
    return Geometry(extents, kernel, steps, dilations, pads)


def conv_transpose(
    x: Any,
    w: Any,
    b: Any = None,
    *,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
    channel_last: bool = False,
) -> Expr:
    """The adjoint of `conv` in its first argument, plus `b`. `w` is (C, out // groups, *kernel).

    `padding` is cut from the result, and `output_padding` lengthens its far ends. With "same",
    each spatial size is multiplied by its stride.
    """
    x, w, b = _operands(x, w, b, channel_last)
    groups, channels = as_size(groups, "groups", 1), common_dim([w.shape[0], x.shape[1]])
    context = f"x has {x.shape[1]} channels, but w takes {w.shape[0]}"
    x, w = _with_size(x, 1, channels, context), _with_size(w, 0, channels, context)
    (x, each), (w, _) = (per_group(y, channels, groups, "channels of x and w") for y in (x, w))
    counts, kernel = x.shape[2:], w.shape[2:]
    geometry = _transposed_geometry(counts, kernel, stride, padding, output_padding, dilation)
    for size, taps, extent in zip(counts, kernel, geometry.extents, strict=True):
        x = requiring(x, size, 1, f"x has an empty spatial axis in {counts}")
        x = requiring(x, taps, 1, f"the kernel of w {kernel} is empty")
        x = requiring(x, extent, 1, f"padding {geometry.pads} leaves nothing of the result")
    op = Convolution(Factor.DATA, geometry.sliding(LEADING), geometry.padded_extents)
    y = op(_split(w, 0, groups, each), _split(x, 1, groups, each))
    return _finished(geometry.cropped(y, LEADING), groups * w.shape[1], b, channel_last)


def _taps_first(rank: int) -> list[int]:
    """Swaps the positions and the taps of (N, C, *positions, *taps), or swaps them back."""
    return [0, 1, *range(2 + rank, 2 + 2 * rank), *range(2, 2 + rank)]


def unfold(
    x: Any, kernel_size: Any, *, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> Expr:
    """Each window of `x` (N, C, *spatial) as a column: (N, C * taps, windows)."""
    x = with_rank(x, "x", 3, 5)
    kernel = per_axis(kernel_size, x.ndim - 2, "kernel_size")
    geometry = Geometry.of(x.shape[2:], kernel, stride, padding, dilation)
    windows = geometry.windows(geometry.checked(x, "kernel_size"), 2)
    shape = x.shape[0], x.shape[1] * count(kernel), count(geometry.counts)
    return reshaped(transposed(windows, _taps_first(len(kernel))), shape)


def fold(
    x: Any,
    output_size: Any,
    kernel_size: Any,
    *,
    dilation: Any = 1,
    padding: Any = 0,
    stride: Any = 1,
) -> Expr:
    """The adjoint of `unfold`: columns return to their windows, and add up where those overlap.

    The result is (N, C, *output_size). It has two spatial axes unless a tuple says otherwise.
    """
    x = with_rank(x, "x", 3, 3)
    rank = next((len(item) for item in (output_size, kernel_size) if is_sequence(item)), 2)
    if not 1 <= rank <= 3:
        raise located(ValueError, f"output_size and kernel_size need 1 to 3 axes, not {rank}")
    extents = as_sizes(items_per_axis(output_size, rank, "output_size"), "output_size")
    kernel = per_axis(kernel_size, rank, "kernel_size")
    geometry = Geometry.of(extents, kernel, stride, padding, dilation)
    x = geometry.checked(x, "kernel_size", "output_size")
    channels = floor_divide(x.shape[1], count(kernel))
    context = f"the {x.shape[1]} rows of x are no multiple of the taps of kernel_size {kernel}"
    x = _with_size(x, 1, channels * count(kernel), context)
    context = f"x has {x.shape[2]} columns, but output_size {extents} has {geometry.counts} windows"
    x = _with_size(x, 2, count(geometry.counts), context)
    columns = reshaped(x, (x.shape[0], channels, *kernel, *geometry.counts))
    windows = transposed(columns, _taps_first(rank))
    total = overlap_add(windows, 2, geometry.padded_extents, geometry.steps, geometry.dilations)
    return geometry.cropped(total, 2)
