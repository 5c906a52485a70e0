"""Correlation of patches under many displacements, as optical flow uses it."""

from __future__ import annotations

import math
from typing import Any

from symtensor.arguments.dtypes import floats
from symtensor.arguments.options import per_axis
from symtensor.arguments.shapes import laid_out, shaped
from symtensor.arguments.windows import Geometry, pairs_per_axis
from symtensor.expr.node import Expr
from symtensor.expr.primitives.shapes import transposed
from symtensor.expr.primitives.windows import Sliding, Windows, windows


def patch_correlation(
    x1: Any,
    x2: Any,
    *,
    patch: Any = 1,
    shift: Any = 0,
    patch_step: Any = 1,
    shift_step: Any = 1,
    padding: Any = 0,
) -> Expr:
    """The sums of products of patches of `x1` with displaced patches of `x2`, both (N, C, H, W).

    `y[n, p, q, i, j]` sums over all channels of patch (i, j), which `x2` has moved by
    `(p, q) * shift_step - shift`, up to `shift`. Options are ints or pairs (row, column), and
    `padding` may be ((top, bottom), (left, right)). Images are 0 outside. Nothing is normalised.
    """
    x1 = laid_out(x1, "x1", "(N, C, H, W)", 4)
    x1, x2 = floats(x1=x1, x2=shaped(x2, x1.shape, "x2", f"{x1.shape} like x1"))
    kernel, steps = per_axis(patch, 2, "patch"), per_axis(patch_step, 2, "patch_step")
    reach, gaps = per_axis(shift, 2, "shift", least=0), per_axis(shift_step, 2, "shift_step")
    patches = Geometry(x1.shape[2:], kernel, steps, (1, 1), pairs_per_axis(padding, 2))
    moves = tuple(2 * far // gap + 1 for far, gap in zip(reach, gaps, strict=True))
    margins = tuple(
        (before + far, after + far)
        for (before, after), far in zip(patches.pads, reach, strict=True)
    )
    first = patches.padded(patches.checked(x1, "patch", "x1"), 2)[:, None, None]
    # Each position of the padded x1 gets one window of x2, whose taps are the displacements.
    displacements = Windows(Sliding(2, (1, 1), gaps), patches.padded_extents, moves)
    second = displacements(patches._replace(pads=margins).padded(x2, 2))
    second = transposed(second, (0, 4, 5, 1, 2, 3))
    if math.prod(kernel) < math.prod(steps):  # The patches skip some of the image.
        products = windows(first, 4, kernel, steps) * windows(second, 4, kernel, steps)
        return products.sum((3, 6, 7))
    return windows((first * second).sum(3), 3, kernel, steps).sum((5, 6))
