"""Exact rounding to whole numbers and to powers of two."""

from __future__ import annotations

import math

import numpy as np

from symtensor.expr.leaves import constant
from symtensor.expr.node import Expr
from symtensor.expr.primitives import maths
from symtensor.expr.primitives.elementwise import where


def round_half_away(x: Expr) -> Expr:
    """The nearest whole number, with halves going away from zero."""
    # Adding 0.5 itself would carry the float just below a half, and large odd numbers, too far.
    almost_half = np.nextafter(x.dtype.type(0.5), x.dtype.type(0))
    return maths.trunc(x + maths.copysign(almost_half, x))


def power_of_two_below(a: Expr) -> Expr:
    """`2 ** floor(log2(a))` for `a >= 0`, which a rounded logarithm gets wrong near the steps.

    `a * (2**(digits - 1) + 1)` lies where the gap down to the next float is the answer. Every
    product is exact, so that fused multiply-adds change nothing.
    """
    digits = np.finfo(a.dtype).nmant + 1
    small, large = constant(2.0**-digits, a.dtype), constant(2.0**digits, a.dtype)
    # Working nearer to 1 avoids both overflow and subnormal numbers.
    scaled = a * where(a > 1, small, large)
    above = scaled * 2.0 ** (digits - 1) + scaled
    gap = above - (above - above * small)
    return where(a == math.inf, a, gap * where(a > 1, large, small))


def nearest_power_of_two(a: Expr, boundary: float) -> Expr:
    """The power of two `p` at or below `a`, or `2 * p` once `a / p` reaches `boundary`."""
    below = power_of_two_below(a)
    return where(a / below >= boundary, 2 * below, below)


def nearest_in_logarithm(a: Expr) -> Expr:
    """`2 ** round(log2(a))`."""
    root = np.sqrt(a.dtype.type(2))
    first_above = root if float(root) >= math.sqrt(2) else np.nextafter(root, a.dtype.type(2))
    return nearest_power_of_two(a, float(first_above))


def halved(x: Expr, times: int) -> Expr:
    """`x / 2**times`, also where that divisor is beyond the dtype."""
    return x * math.ldexp(1, -(times // 2)) * math.ldexp(1, times // 2 - times)
