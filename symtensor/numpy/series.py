"""Slopes, correlations and progressions of samples along an axis."""

from __future__ import annotations

import math
from typing import Any

from symtensor.arguments.preconditions import unless
from symtensor.arguments.shapes import requiring, with_rank
from symtensor.expr import size as sizes
from symtensor.expr.dtypes import as_dtype
from symtensor.expr.leaves import Iota, as_expr
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.primitives import maths
from symtensor.expr.primitives.arranging import as_shape, axes_of, concatenate, flip, moveaxis
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.markers import resize
from symtensor.expr.primitives.promotion import broadcast_together, cast, common_dtype, promoted
from symtensor.expr.primitives.reductions import inexact
from symtensor.expr.primitives.shapes import slice_axis, spread
from symtensor.numpy.creating import linspace
from symtensor.numpy.running import cumsum, diff, neighbours
from symtensor.numpy.signals import convolve


def _slopes(x: Expr, spacing: Any, edge_order: int) -> Expr:
    """Along the last axis, the slopes of parabolas through three neighbours."""
    last, n = x.ndim - 1, x.shape[-1]
    x = requiring(x, n, edge_order + 1, f"{describe(x)} is too short for edge_order={edge_order}")
    points = inexact(with_rank(spacing, "a spacing", 0, 1))
    if points.shape:
        context = f"the coordinates {describe(points)} must match an axis of size {n}"
        gaps = diff(resize(points, (n,), context))
    else:
        gaps = spread(points, (sizes.maximum(n - 1, 0),))
    gaps = cast(gaps, x.dtype)
    chords = diff(x) / gaps
    (near, far), (before, after) = neighbours(gaps, 0), neighbours(chords, last)
    if points.shape:
        inner = (far * before + near * after) / (near + far)
    else:  # The middle element cancels, even if it is NaN.
        inner = (slice_axis(x, last, 2, near.size) - slice_axis(x, last, 0, near.size)) / (2 * near)
    first, final = slice_axis(chords, last, 0, 1), slice_axis(chords, last, n - 2, 1)
    if edge_order == 2:
        bends = (after - before) / (near + far)
        first = first - gaps[0] * slice_axis(bends, last, 0, 1)
        final = final + gaps[-1] * slice_axis(bends, last, n - 3, 1)
    slopes = concatenate([first, inner, final], last)
    return resize(slopes, x.shape, f"{describe(x)} is too short for edge_order={edge_order}")


def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    """NumPy's finite differences of samples, one array for each axis. For derivatives, see `grad`.

    `varargs` is one spacing, or a spacing or coordinates for each axis. Differences are central,
    and at the ends one-sided, of `edge_order` 1 or 2.
    """
    x = inexact(f)
    axes = axes_of(x, axis)
    spacings = list(varargs) or [1.0]
    if len(spacings) == 1 and not as_expr(spacings[0]).shape:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise located(TypeError, f"gradient needs one spacing, or one for each of {len(axes)} axes")
    if edge_order not in (1, 2):
        raise located(ValueError, f"edge_order must be 1 or 2, not {edge_order!r}")
    results = tuple(
        moveaxis(_slopes(moveaxis(x, along, -1), spacing, edge_order), -1, along)
        for along, spacing in zip(axes, spacings, strict=True)
    )
    return results[0] if len(results) == 1 else results


def correlate(a: Any, v: Any, mode: str = "valid") -> Expr:
    """`sum(a[n + k] * conj(v[n]))` for the lags k that `mode` keeps: "valid", "same" or "full"."""
    x, y = with_rank(a, "correlate", 1, 1), flip(with_rank(v, "correlate", 1, 1)).conj()
    if mode != "same":
        return convolve(x, y, mode)
    # Where the middle falls between two lags, NumPy's choice depends on which operand is longer.
    is_swapped = sizes.minimum(sizes.maximum(y.size - x.size, 0), 1)
    start = (sizes.minimum(x.size, y.size) - 1 + is_swapped) // 2
    return slice_axis(convolve(x, y), 0, start, sizes.maximum(x.size, y.size))


def unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * math.pi) -> Expr:
    """`p` plus multiples of `period`, so that neighbours differ by at most half of one.

    Jumps below `discont` stay.
    """
    x, whole = promoted(moveaxis(p, axis, -1), period)
    steps, half = diff(x), whole / 2 if x.dtype.kind == "f" else whole // 2
    folded = (steps + half) % whole - half
    folded = where((folded == -half) & (steps > 0) & (2 * half == whole), half, folded)
    is_small = abs(steps) < (whole / 2 if discont is None else discont)
    turns = cumsum(where(is_small, 0, folded - steps), -1, x.dtype)
    rest = slice_axis(x, x.ndim - 1, 1, steps.shape[-1]) + turns
    result = resize(concatenate([x[..., :1], rest], -1), x.shape, "unwrap keeps the shape")
    return moveaxis(result, -1, axis)


def vander(x: Any, N: Any = None, increasing: bool = False) -> Expr:
    """A row for each of `x`, with its powers from `N - 1` down to 0, or `increasing`."""
    base = with_rank(x, "vander", 1, 1)
    base = cast(base, common_dtype([base, as_expr(0)]))
    powers = base[:, None] ** cast(Iota(*as_shape([base.size if N is None else N]))(), base.dtype)
    return powers if increasing else flip(powers, 1)


def logspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Expr:
    """`base` raised to `linspace(start, stop, num)`."""
    first, last = promoted(start, stop, 1.0)[:2]
    first = broadcast_together([first, as_expr(base)])[0]
    values = moveaxis(maths.power(base, linspace(first, last, num, endpoint)), 0, axis)
    return values if dtype is None else cast(values, as_dtype(dtype))


def geomspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Expr:
    """`num` real values from `start` to `stop`, each the same multiple of the one before."""
    first, last = broadcast_together(promoted(start, stop, as_expr(1.0))[:2])
    if first.dtype.kind == "c":
        raise located(TypeError, f"start and stop must be real, not {describe(first)}")
    first = unless((first == 0) | (last == 0), "start and stop cannot be 0", first)
    sign = maths.sign(first)
    values = sign * logspace(maths.log10(sign * first), maths.log10(sign * last), num, endpoint)
    index = spread(Iota(values.shape[0])(), values.shape, [0])
    values = where((index == values.shape[0] - 1) & bool(endpoint), last, values)
    values = moveaxis(where(index == 0, first, values), 0, axis)
    return values if dtype is None else cast(values, as_dtype(dtype))
