"""Convolution, search, interpolation and polynomials along one axis."""

from __future__ import annotations

from typing import Any

from symtensor.arguments.shapes import requiring, with_rank
from symtensor.expr import size as sizes
from symtensor.expr.dtypes import FLOAT64, INT64
from symtensor.expr.leaves import Iota, as_expr, constant
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.primitives.arranging import zeros, zeros_like
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.gathering import Gather
from symtensor.expr.primitives.markers import resize
from symtensor.expr.primitives.maths import isfinite, isnan, maximum, minimum
from symtensor.expr.primitives.promotion import cast, common_dtype, promoted
from symtensor.expr.primitives.shapes import SliceUpdate, slice_axis
from symtensor.expr.size import Dim
from symtensor.loop.scan import scan
from symtensor.numpy.assembling import atleast_1d
from symtensor.numpy.contractions import total_of

# Up to this many taps or coefficients become straight-line code.
_UNROLLED = 12


def _is_short(x: Expr) -> bool:
    return isinstance(x.shape[0], int) and x.shape[0] <= _UNROLLED


def _shifted_copies(signal: Expr, kernel: Expr) -> Expr:
    """The full convolution, with one pass over the signal for each tap."""
    full = zeros(signal.size + kernel.size - 1, signal.dtype)
    for shift, tap in enumerate(kernel):
        full = SliceUpdate((shift,), (1,), accumulate=True)(full, tap * signal)
    return full


def _overlaps(a: Expr, v: Expr, start: Dim, length: Dim) -> Expr:
    """Part of the full convolution, at a cost that grows with the shorter operand only."""
    lag = (Iota(length)() + start)[:, None]
    first, last = maximum(lag - (a.size - 1), 0), minimum(lag, v.size - 1)
    wanted = first + Iota(sizes.minimum(a.size, v.size))()
    tap = minimum(wanted, last)
    terms = Gather()(a, lag - tap) * Gather()(v, tap)
    return total_of(where(wanted <= last, terms, zeros_like(terms)), 1)


def convolve(a: Any, v: Any, mode: str = "full") -> Expr:
    """The convolution of two vectors: "full", "same" (as long as the longer) or "valid"."""
    x, y = (
        requiring(with_rank(z, "convolve", 1, 1), z.size, 1, f"cannot convolve an empty {z.type}")
        for z in promoted(atleast_1d(a), atleast_1d(v))
    )
    shorter, longer = sizes.minimum(x.size, y.size), sizes.maximum(x.size, y.size)
    windows = {
        "full": (0, x.size + y.size - 1),
        "same": ((shorter - 1) // 2, longer),
        "valid": (shorter - 1, longer - shorter + 1),
    }
    if mode not in windows:
        raise located(ValueError, f'mode must be "full", "same" or "valid", not {mode!r}')
    if _is_short(x) or _is_short(y):
        full = _shifted_copies(x, y) if _is_short(y) else _shifted_copies(y, x)
        return slice_axis(full, 0, *windows[mode])
    return _overlaps(x, y, *windows[mode])


def _bit_length(size: Dim) -> Any:
    if isinstance(size, int):
        return size.bit_length()
    return (size.as_scalar() >> Iota(63)() > 0).sum()


def searchsorted(a: Any, v: Any, side: str = "left") -> Expr:
    """Where each of `v` belongs in the ascending vector `a`: before its equals, or "right"."""
    if side not in ("left", "right"):
        raise located(ValueError, f'side must be "left" or "right", not {side!r}')
    table, values = with_rank(a, "searchsorted", 1, 1), as_expr(v)
    bits = _bit_length(table.size)

    def halve(carry: tuple[Expr, Expr], _: None) -> tuple[tuple[Expr, Expr], None]:
        position, stride = carry
        stride = stride >> 1
        further = minimum(position + stride, table.size)
        entry = Gather()(table, further - 1)
        comes_first = entry < values if side == "left" else entry <= values
        if values.dtype.kind == "f":  # NaN sorts last.
            comes_first |= isnan(values) & ~isnan(entry) if side == "left" else isnan(values)
        return (where(comes_first, further, position), stride), None

    start = zeros(values.shape, INT64), constant(1, INT64) << bits
    return scan(halve, start, length=bits, name="searchsorted")[0][0]


def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Expr:
    """The broken line through the ascending points `(xp, fp)`, at `x`.

    Outside them it is `left` or `right`, by default the nearest of `fp`. At one of the points,
    the gradient is that of the segment which starts there, or which ends at the last.
    """
    at, knots = cast(as_expr(x), FLOAT64), cast(with_rank(xp, "interp", 1, 1), FLOAT64)
    heights = with_rank(fp, "interp", 1, 1)
    heights = cast(heights, common_dtype([heights, knots]))
    context = f"cannot interpolate {describe(heights)} over {describe(knots)}"
    heights = resize(heights, knots.shape, context)
    knots = requiring(knots, knots.size, 1, context)
    after = minimum(maximum(searchsorted(knots, at, "right"), 1), knots.size - 1)
    before = maximum(after - 1, 0)
    x0, x1, y0, y1 = knots[before], knots[after], heights[before], heights[after]
    # Measuring from the nearer end makes the result exact at the points themselves.
    is_nearer_start = at - x0 < x1 - at
    run, base = at - where(is_nearer_start, x0, x1), where(is_nearer_start, y0, y1)
    slope = (y1 - y0) / (x1 - x0)
    # An infinite height holds for its whole segment, apart from the other end.
    steep = where(run == 0, base, y0 + y1 + run)
    result = where(isfinite(y0) & isfinite(y1) & (x0 != x1), base + slope * run, steep)
    result = where(at < knots[0], heights[0] if left is None else left, result)
    return where(at > knots[-1], heights[-1] if right is None else right, result)


def polyval(p: Any, x: Any) -> Expr:
    """The polynomial with the coefficients `p`, highest power first, at `x`."""
    coefficients, at = promoted(with_rank(p, "polyval", 1, 1), as_expr(x))
    if not _is_short(coefficients):
        return scan(lambda y, c: (y * at + c, None), zeros_like(at), coefficients, name="horner")[0]
    result = zeros_like(at)
    for coefficient in coefficients:
        result = result * at + coefficient
    return result
