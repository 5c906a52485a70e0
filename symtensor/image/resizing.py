"""Resizing, one axis at a time. Positions are ratios of integers, so none is off by rounding."""

from __future__ import annotations

import math
from typing import Any

from symtensor.arguments.options import as_sizes, items_per_axis, one_of
from symtensor.arguments.settings import POSITIVE, fixed_setting
from symtensor.arguments.shapes import laid_out
from symtensor.expr import size as sizes
from symtensor.expr.dtypes import INT64
from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr
from symtensor.expr.origin import located
from symtensor.expr.primitives import maths
from symtensor.expr.primitives.promotion import cast
from symtensor.expr.primitives.reductions import inexact
from symtensor.expr.rewrite import size_of_scalar
from symtensor.expr.size import Dim
from symtensor.image.arguments import with_pixels
from symtensor.image.sampling import picked, positions

LINEAR_MODES = ("linear", "bilinear", "trilinear")
#: A factor with at most this denominator multiplies any real size without rounding.
_EXACT_DENOMINATOR = 1024


def _scaled(n: Dim, factor: Any) -> Dim:
    """`floor(n * factor)`, as floats give it."""
    factor = fixed_setting(factor, "scale_factor", POSITIVE)
    if isinstance(n, int):
        return math.floor(n * factor)
    numerator, denominator = factor.as_integer_ratio()
    if denominator <= _EXACT_DENOMINATOR:
        return n * numerator // denominator
    return sizes.maximum(size_of_scalar(cast(n.as_scalar() * factor, INT64)), 0)


def _linear(x: Expr, axis: int, m: Dim, align_corners: bool, half_pixel: bool) -> Expr:
    n, i = x.shape[axis], positions(m, axis, x.ndim)
    if align_corners:
        numerator, denominator = i * (n - 1), sizes.maximum(m - 1, 1)
    elif half_pixel:
        numerator, denominator = maths.maximum((2 * i + 1) * n - m, 0), 2 * m
    else:
        numerator, denominator = i * n, m
    numerator = maths.minimum(numerator, (n - 1) * denominator)
    before, rest = numerator // denominator, numerator % denominator
    fraction = cast(rest, x.dtype) / cast(as_expr(denominator), x.dtype)
    after = maths.minimum(before + 1, n - 1)
    return picked(x, {axis: before}) * (1 - fraction) + picked(x, {axis: after}) * fraction


def _nearest(x: Expr, axis: int, m: Dim, is_centred: bool) -> Expr:
    i = positions(m, axis, x.ndim)
    return picked(x, {axis: (2 * i + is_centred) * x.shape[axis] // (2 * m)})


def interpolate(
    x: Any,
    size: Any = None,
    scale_factor: Any = None,
    *,
    mode: str = "nearest",
    align_corners: bool = False,
    half_pixel: bool = True,
    channel_last: bool = False,
) -> Expr:
    """The 1 to 3 axes after (N, C), resized from n to m: `size`, or `floor(n * scale_factor)`.

    "nearest" reads element `floor(i*n/m)`, and "nearest-exact" `floor((i + 0.5)*n/m)`. "linear"
    ("bilinear", "trilinear") reads at `i*(n - 1)/(m - 1)` with `align_corners`, else at
    `(i + 0.5)*n/m - 0.5` with `half_pixel`, else at `i*n/m`, and never beyond the ends.
    """
    x = laid_out(x, "x", "a batch with channels and 1 to 3 more axes", 3, 4, 5)
    is_linear = one_of(mode, "mode", ("nearest", "nearest-exact", *LINEAR_MODES)) in LINEAR_MODES
    axes = range(1, x.ndim - 1) if channel_last else range(2, x.ndim)
    if (size is None) == (scale_factor is None):
        raise located(ValueError, "exactly one of size and scale_factor must be given")
    if size is None:
        factors = items_per_axis(scale_factor, len(axes), "scale_factor")
        targets = {a: _scaled(x.shape[a], factor) for a, factor in zip(axes, factors, strict=True)}
    else:
        given = as_sizes(items_per_axis(size, len(axes), "size"), "size")
        targets = dict(zip(axes, given, strict=True))
        for axis, m in targets.items():
            x = with_pixels(x, [axis], m)
    x = inexact(x) if is_linear else x
    changed = [axis for axis in axes if targets[axis] != x.shape[axis]]
    shrinking = [a for a in changed if sizes.estimate(targets[a]) < sizes.estimate(x.shape[a])]
    # The last axis is read element by element, so its turn comes when the array is smallest.
    for axis in [*shrinking, *(a for a in reversed(changed) if a not in shrinking)]:
        if is_linear:
            x = _linear(x, axis, targets[axis], align_corners, half_pixel)
        else:
            x = _nearest(x, axis, targets[axis], mode == "nearest-exact")
    return x
