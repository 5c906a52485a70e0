"""Rounding to a limited set of levels, evenly spaced or powers of two."""

from __future__ import annotations

import math
import sys
from typing import Any

from symtensor.arguments.dtypes import as_float, in_dtype
from symtensor.arguments.options import one_of, two_of, whole_number
from symtensor.arguments.preconditions import unless
from symtensor.arguments.settings import NON_NEGATIVE, POSITIVE, real_option
from symtensor.expr.dtypes import DType
from symtensor.expr.node import Expr, describe, is_weak
from symtensor.expr.primitives import maths
from symtensor.expr.primitives.arranging import broadcast_to
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.markers import stop_gradient
from symtensor.expr.primitives.promotion import broadcast_shapes, stretch
from symtensor.numpy.pointwise import clip
from symtensor.quant.rounding import halved, nearest_in_logarithm, round_half_away
from symtensor.quant.surrogates import passing_where, straight_through

_ROUNDINGS = {"half_away": round_half_away, "half_even": maths.rint}


def _beside(x: Expr, value: Any, name: str) -> Expr:
    """An array that broadcasts against `x`, in the dtype of `x` and the shape of both."""
    array = in_dtype(value, name, x.dtype)

    def context() -> str:
        return f"cannot broadcast {name}, {describe(array)}, with {describe(x)}"

    return stretch(array, broadcast_shapes([x.shape, array.shape]), context)


def _levels(levels: Any, dtype: DType) -> tuple[Expr, Expr]:
    lowest, highest = (real_option(level, "levels", dtype) for level in two_of(levels, "levels"))
    return unless(~(lowest < highest), "levels must ascend", lowest), highest


def fixed_point(
    x: Any, *, bits: int = 8, step: Any = 0.0625, signed: bool = True, clip_gradient: bool = True
) -> Expr:
    """The nearest multiple of `step` that `bits` hold, with halves going away from zero.

    A signed range is symmetric. The gradient passes within the range, or everywhere without
    `clip_gradient`.
    """
    x = as_float(x)
    digits = whole_number(bits, "bits", 1) - bool(signed)
    steps = 2.0**digits - 1 if digits < sys.float_info.max_exp else math.inf
    unit = real_option(step, "step", x.dtype, POSITIVE)
    highest = steps * unit
    lowest = -highest if signed else 0
    value = unit * round_half_away(clip(x, lowest, highest) / unit)
    return passing_where((lowest <= x) & (x <= highest) | (not clip_gradient), x, value)


def pow2(
    x: Any,
    *,
    bits: int = 8,
    max_exponent: Any = 1,
    signed: bool = True,
    with_zero: bool = True,
    clip_gradient: bool = True,
) -> Expr:
    """The power of two nearest in logarithm, up to `2**max_exponent`, with the sign of `x`.

    `signed` and `with_zero` each take one of the `bits`, and the rest count exponents. Unsigned,
    a negative number gives the lowest level. With `clip_gradient`, no gradient passes there, or
    where the nearest power is too large.
    """
    x = as_float(x)
    reserved = bool(signed) + bool(with_zero)
    exponents = 2 ** (whole_number(bits, "bits", reserved + 1) - reserved)
    top = real_option(max_exponent, "max_exponent", x.dtype)
    top = unless(top % 1 != 0, "max_exponent must be whole", top)
    highest = maths.exp2(top)
    lowest = halved(highest, exponents - 1)
    nearest = nearest_in_logarithm(abs(x))
    floor = 0 if with_zero else lowest
    magnitude = where(nearest < lowest, floor, maths.minimum(nearest, highest))
    value = where(x < 0, -magnitude if signed else floor, magnitude)
    is_cut = (nearest > highest) | (x < 0) & (not signed)
    return passing_where(~is_cut | (not clip_gradient), x, value)


def min_max(
    x: Any, lo: Any, hi: Any, *, levels: Any = (0, 255), eps: Any = 0.01, clip_gradient: bool = True
) -> Expr:
    """`x` rounded to even levels over the range from `lo` to `hi`, moved so that 0 is a level.

    The range is at least `eps` wide, and halves go away from zero. The gradient of what lies below
    it goes to `lo`, and above it to `hi`; `x` gets the rest, or all without `clip_gradient`.
    """
    x = as_float(x)
    low, high = _beside(x, lo, "lo"), _beside(x, hi, "hi")
    first, last = _levels(levels, x.dtype)
    least = real_option(eps, "eps", x.dtype, NON_NEGATIVE)
    step = maths.maximum(high - low, least) / (last - first)
    zero = round_half_away(clip(first - low / step, first, last))
    start, end = (first - zero) * step, (last - zero) * step
    # Adding whole numbers before scaling keeps the level of 0 exact under fused multiply-adds.
    value = step * (round_half_away((clip(x, start, end) - start) / step) + (first - zero))
    own = where((start <= x) & (x <= end) | (not clip_gradient), x, 0)
    return straight_through(own + where(x < start, low, 0) + where(x > end, high, 0), value)


def quantize_linear(
    x: Any,
    scale: Any,
    zero_point: Any = 0,
    *,
    levels: Any = (-128, 127),
    rounding: str = "half_away",
) -> Expr:
    """`round(x / scale) + zero_point`, clipped to `levels`, in the float dtype of `x`.

    `rounding` is "half_away" (from zero) or "half_even", and `zero_point` is first rounded and
    clipped too. The gradient is that of `x / scale`, for `x` alone.
    """
    x = as_float(x)
    rounded = _ROUNDINGS[one_of(rounding, "rounding", _ROUNDINGS)]
    first, last = _levels(levels, x.dtype)
    unit = in_dtype(scale, "scale", x.dtype)
    unit = _beside(x, unless(unit == 0, "scale must be non-zero", unit), "scale")
    zero = clip(rounded(_beside(x, zero_point, "zero_point")), first, last)
    scaled = x / stop_gradient(unit)
    value = clip(rounded(scaled) + zero, first, last)
    return straight_through(broadcast_to(scaled, value.shape), value)


def dequantize_linear(q: Any, scale: Any, zero_point: Any = 0) -> Expr:
    """`(q - zero_point) * scale` in the float dtype of `scale`. Only `q` gets a gradient."""
    dtype = (as_float(q, "q") if is_weak(scale) else as_float(scale, "scale")).dtype
    codes = in_dtype(q, "q", dtype)
    zero, unit = _beside(codes, zero_point, "zero_point"), _beside(codes, scale, "scale")
    return (codes - stop_gradient(zero)) * stop_gradient(unit)
