"""Convolutions whose taps, or whose kernels, differ from one output pixel to the next."""

from __future__ import annotations

from typing import Any

from symtensor.arguments.dtypes import floats
from symtensor.arguments.options import as_size
from symtensor.arguments.shapes import laid_out, requiring, shaped
from symtensor.arguments.windows import Geometry, per_group
from symtensor.expr import size as sizes
from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr, describe
from symtensor.expr.primitives.arranging import moveaxis
from symtensor.expr.primitives.promotion import cast
from symtensor.expr.primitives.shapes import reshaped, transposed
from symtensor.expr.size import Dim
from symtensor.image.sampling import positions, read_linear

#: The axes of the taps of a deformable convolution: N, OH, OW, KH, KW and the blocks of channels.
_TAP_RANK = 6


def _blocks_of_channels(x: Expr, offset: Expr, taps: Dim) -> tuple[Expr, Dim]:
    """`x` as (N, G, C // G, H, W), and the number G that the shape of `offset` implies."""
    batch, channels, *space = x.shape
    blocks = sizes.floor_divide(offset.shape[1], 2 * taps)
    each = sizes.floor_divide(channels, blocks)
    context = (
        f"offset, {describe(offset)}, must have 2 * G * {taps} channels, "
        f"where G divides the {channels} channels of x"
    )
    for larger, smaller in ((2 * blocks * taps, offset.shape[1]), (blocks * each, channels)):
        x = requiring(x, larger, smaller, context)
    return reshaped(x, (batch, blocks, each, *space)), blocks


def _tap_coordinates(moves: Expr, geometry: Geometry) -> list[Expr]:
    coordinates = []
    for k in range(2):
        window = positions(geometry.counts[k], 1 + k, _TAP_RANK) * geometry.steps[k]
        tap = positions(geometry.kernel[k], 3 + k, _TAP_RANK) * geometry.dilations[k]
        coordinates.append(cast(window + tap - geometry.pads[k][0], moves.dtype) + moves[..., k])
    return coordinates


def deform_conv(
    x: Any,
    offset: Any,
    w: Any,
    b: Any = None,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
    mask: Any = None,
) -> Expr:
    """A 2-D `conv` whose taps move by `offset`, and read `x` bilinearly with zeros outside.

    `offset` is (N, 2*G*KH*KW, OH, OW): a row and a column for each tap of each of G equal blocks
    of input channels. `mask`, (N, G*KH*KW, OH, OW), scales what each tap reads.
    """
    x, offset, w = floats(
        x=laid_out(x, "x", "(N, C, H, W)", 4),
        offset=laid_out(offset, "offset", "(N, 2*G*KH*KW, OH, OW)", 4),
        w=laid_out(w, "w", "(out, C // groups, KH, KW)", 4),
    )
    batch, groups, out = x.shape[0], as_size(groups, "groups", 1), w.shape[0]
    x, inputs = per_group(x, x.shape[1], groups, "channels of x")
    w, outputs = per_group(w, out, groups, "output channels of w")
    w = shaped(w, (out, inputs, None, None), "w", f"(out, {inputs}, KH, KW) with groups={groups}")
    geometry = Geometry.of(x.shape[2:], w.shape[2:], stride, padding, dilation)
    kernel, space = geometry.kernel, geometry.counts
    taps, pixels = sizes.count(kernel), batch * sizes.count(space)
    x, blocks = _blocks_of_channels(geometry.checked(x), offset, taps)

    def by_tap(values: Any, name: str, parts: int) -> Expr:
        shape = (batch, blocks * taps * parts, *space)
        checked = shaped(values, shape, name)
        split = reshaped(checked, (batch, blocks, *kernel, parts, *space))
        return transposed(split, (0, 5, 6, 2, 3, 1, 4))

    images = moveaxis(reshaped(x, (batch * blocks, *x.shape[2:])), 1, -1)
    image = positions(batch, 0, _TAP_RANK) * blocks + positions(blocks, 5, _TAP_RANK)
    read = read_linear(images, image, _tap_coordinates(by_tap(offset, "offset", 2), geometry))
    if mask is not None:
        read = read * by_tap(mask, "mask", 1)
    read = transposed(reshaped(read, (pixels, taps, groups, inputs)), (2, 0, 1, 3))
    filters = transposed(reshaped(w, (groups, outputs, inputs, taps)), (0, 3, 2, 1))
    depth = taps * inputs
    y = reshaped(read, (groups, pixels, depth)) @ reshaped(filters, (groups, depth, outputs))
    y = transposed(reshaped(y, (groups, batch, *space, outputs)), (1, 0, 4, 2, 3))
    y = reshaped(y, (batch, out, *space))
    if b is None:
        return y
    return y + (shaped(b, (out,), "b")[:, None, None] if as_expr(b).shape else b)


def adaptive_separable_conv(x: Any, vertical: Any, horizontal: Any) -> Expr:
    """`x` (N, C, H, W), correlated at each pixel with the outer product of its own two kernels.

    `vertical` is (N, KV, OH, OW) and `horizontal` (N, KH, OH, OW), where OH = H - KV + 1 and
    OW = W - KH + 1. All channels share them.
    """
    x, vertical, horizontal = floats(
        x=laid_out(x, "x", "(N, C, H, W)", 4),
        vertical=laid_out(vertical, "vertical", "(N, KV, OH, OW)", 4),
        horizontal=laid_out(horizontal, "horizontal", "(N, KH, OH, OW)", 4),
    )
    geometry = Geometry.of(x.shape[2:], (vertical.shape[1], horizontal.shape[1]), 1, 0, 1)
    x = geometry.checked(x, "the kernel of vertical and horizontal")

    def by_row(kernels: Expr, name: str) -> Expr:
        shape = (x.shape[0], kernels.shape[1], *geometry.counts)
        return moveaxis(shaped(kernels, shape, name), 2, 1)[:, :, None]

    # As (N, OH, C, KV, KH, OW), the kernels of one output row stay in cache while they are used.
    patches = transposed(geometry.windows(x, 2), (0, 2, 1, 4, 5, 3))
    rows = (patches * by_row(horizontal, "horizontal")[:, :, :, None]).sum(4)
    return moveaxis((rows * by_row(vertical, "vertical")).sum(3), 1, 2)
