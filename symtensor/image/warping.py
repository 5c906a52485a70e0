"""Resampling along grids and flows."""

from __future__ import annotations

from typing import Any

from symtensor.arguments.dtypes import as_float, floats
from symtensor.arguments.options import as_sizes, is_sequence, one_of
from symtensor.arguments.shapes import laid_out, shaped
from symtensor.expr import size as sizes
from symtensor.expr.dtypes import DType
from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr
from symtensor.expr.origin import located
from symtensor.expr.primitives.arranging import moveaxis
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.promotion import cast
from symtensor.expr.primitives.shapes import reshaped
from symtensor.expr.size import Dim, count
from symtensor.image.arguments import with_pixels
from symtensor.image.resizing import LINEAR_MODES
from symtensor.image.sampling import clamped, positions, read_linear, read_nearest


def _centres(size: Dim, axis: int, rank: int, dtype: DType, align_corners: bool) -> Expr:
    """Where pixels lie between -1 and 1. A single one is at 0."""
    span = sizes.maximum(size - 1, 1) if align_corners else size
    return cast(2 * positions(size, axis, rank) + (1 - size), dtype) / cast(as_expr(span), dtype)


def affine_grid(theta: Any, size: Any, *, align_corners: bool = False) -> Expr:
    """The grid for `grid_sample` that the affine maps `theta`, (N, 2, 3) or (N, 3, 4), give.

    `size` is the output's: (N, C, H, W) or (N, C, D, H, W). -1 and 1 are the outer edges of the
    corner pixels, or their centres with `align_corners`.
    """
    dims = as_sizes(size) if is_sequence(size) else ()
    if len(dims) not in (4, 5):
        raise located(ValueError, f"size must be (N, C, H, W) or (N, C, D, H, W), not {size!r:.60}")
    batch, _, *space = dims
    rank = len(space)
    maps = shaped(theta, (batch, rank, rank + 1), "theta")
    maps = reshaped(as_float(maps, "theta"), (batch, *[1] * rank, rank, rank + 1))
    grid = maps[..., rank]
    for axis, extent in enumerate(space, 1):
        centres = _centres(extent, axis, rank + 2, maps.dtype, align_corners)
        grid = grid + maps[..., rank - axis] * centres
    return grid


def _reflected(coordinate: Expr, size: Dim, align_corners: bool) -> Expr:
    start, span = (0.0, sizes.maximum(size - 1, 1)) if align_corners else (-0.5, size)
    distance = abs(coordinate - start) % (2 * span)
    return where(distance >= span, 2 * span - distance, distance) + start


def _in_pixels(coordinate: Expr, size: Dim, padding_mode: str, align_corners: bool) -> Expr:
    half = cast(as_expr(size - 1 if align_corners else size), coordinate.dtype) / 2
    pixel = (coordinate + 1) * half if align_corners else (coordinate + 1) * half - 0.5
    if padding_mode == "zeros":
        return pixel
    if padding_mode == "reflection":
        pixel = _reflected(pixel, size, align_corners)
    # As in PyTorch, there is no gradient at either border.
    return where(pixel <= 0, 0, clamped(pixel, size))


def grid_sample(
    x: Any,
    grid: Any,
    *,
    mode: str = "linear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
    channel_last: bool = False,
) -> Expr:
    """Images (N, C, H, W) or volumes, read at the points `grid`: (N, OH, OW, 2) or (N, ..., 3).

    A point is (column, row) or (column, row, depth), from -1 to 1 as in `affine_grid`. `mode` is
    "linear" ("bilinear") or "nearest". Outside, `padding_mode` gives "zeros", the "border" or a
    "reflection". A coordinate of NaN gives NaN.
    """
    x = laid_out(x, "x", "a batch of 2-D or 3-D images with channels", 4, 5)
    one_of(mode, "mode", ("nearest", *LINEAR_MODES))
    one_of(padding_mode, "padding_mode", ("zeros", "border", "reflection"))
    batch, rank = x.shape[0], x.ndim - 2
    layout = f"({batch}, {'OD, ' * (rank - 2)}OH, OW, {rank})"
    x, grid = floats(x=x, grid=shaped(grid, (batch, *[None] * rank, rank), "grid", layout))
    x = x if channel_last else moveaxis(x, 1, -1)
    if padding_mode != "zeros":
        x = with_pixels(x, range(1, rank + 1), count(grid.shape[:-1]))
    coordinates = [
        _in_pixels(grid[..., rank - axis], x.shape[axis], padding_mode, align_corners)
        for axis in range(1, rank + 1)
    ]
    read = read_nearest if mode == "nearest" else read_linear
    result = read(x, positions(batch, 0, rank + 1), coordinates)
    return result if channel_last else moveaxis(result, -1, 1)


def read_clamped(x: Expr, rows: Expr, columns: Expr) -> Expr:
    """Images (N, C, H, W) read bilinearly at coordinates (N, OH, OW), clamped to the image."""
    batch, _, height, width = x.shape
    coordinates = clamped(rows, height), clamped(columns, width)
    return moveaxis(read_linear(moveaxis(x, 1, -1), positions(batch, 0, 3), coordinates), -1, 1)


def warp_by_flow(x: Any, flow: Any) -> Expr:
    """Images (N, C, H, W), each pixel read bilinearly from where `flow` (N, 2, H, W) points.

    The flow is in pixels, across and then down. A point outside moves to the edge, and that
    coordinate gets no gradient.
    """
    x = laid_out(x, "x", "(N, C, H, W)", 4)
    batch, _, height, width = x.shape
    flow = shaped(flow, (batch, 2, height, width), "flow")
    x, flow = floats(x=x, flow=flow)
    rows = cast(positions(height, 1, 3), x.dtype) + flow[:, 1]
    return read_clamped(x, rows, cast(positions(width, 2, 3), x.dtype) + flow[:, 0])
