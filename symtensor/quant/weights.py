"""Binary, pruned and incrementally quantised weights."""

from __future__ import annotations

import math
from typing import Any

from symtensor.arguments.dtypes import as_float
from symtensor.arguments.options import whole_number
from symtensor.arguments.settings import FRACTION, real_option
from symtensor.arguments.shapes import other_axes
from symtensor.expr.dtypes import BOOL, FLOAT64, INT64
from symtensor.expr.leaves import Iota, as_expr
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.primitives import maths
from symtensor.expr.primitives.arranging import axis_of, concatenate, ravel
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.gathering import Gather, Scatter
from symtensor.expr.primitives.markers import stop_gradient
from symtensor.expr.primitives.promotion import cast, stretch
from symtensor.expr.primitives.shapes import filled, reshaped
from symtensor.numpy.pointwise import clip
from symtensor.numpy.sorting import sort, stable_order
from symtensor.quant.rounding import halved, nearest_power_of_two
from symtensor.quant.surrogates import passing_where, straight_through
from symtensor.random.discrete import bernoulli


def binary_sigmoid(x: Any) -> Expr:
    """1 where `x > 0`, else 0. Half of the gradient passes where `abs(x) < 1`."""
    x = as_float(x)
    return passing_where(abs(x) < 1, x / 2, x > 0)


def binary_tanh(x: Any) -> Expr:
    """1 where `x > 0`, else -1. The gradient passes where `abs(x) < 1`."""
    x = as_float(x)
    return passing_where(abs(x) < 1, x, 2 * cast(x > 0, x.dtype) - 1)


def binarize(w: Any, *, zero_to: Any = 1.0, scale_axis: int | None = None) -> Expr:
    """The signs of `w`, with `zero_to` for zeros. The gradient passes unchanged.

    With `scale_axis`, each slice along that axis is scaled by its mean magnitude.
    """
    w = as_float(w, "w")
    signs = where(w == 0, real_option(zero_to, "zero_to", w.dtype), maths.sign(w))
    if scale_axis is not None:
        if whole_number(scale_axis, "scale_axis", -w.ndim) >= w.ndim:
            raise located(ValueError, f"scale_axis {scale_axis} is not an axis of {describe(w)}")
        others = other_axes(w, axis_of(w, scale_axis))
        signs = signs * abs(w).mean(others, keepdims=True)
    return straight_through(w, signs)


def _mask_for(w: Expr, fixed: Any) -> Expr:
    mask = as_expr(fixed)
    if mask.dtype != BOOL:
        raise located(TypeError, f"fixed must hold bools, unlike {describe(mask)}")
    return stretch(mask, w.shape, lambda: f"fixed, {describe(mask)}, does not match {describe(w)}")


def inq(w: Any, fixed: Any, *, bits: int = 4) -> Expr:
    """Incremental network quantisation: `w`, rounded and without gradient where `fixed` holds.

    A fixed weight becomes the nearest of 0 and `2**(bits - 2)` consecutive powers of two, with its
    sign. The highest power is the one nearest to the largest of all `abs(w)`.
    """
    w = as_float(w, "w")
    powers = 2 ** (whole_number(bits, "bits", 2) - 2)
    magnitude = abs(w)
    largest = magnitude.max(initial=0)
    top = where(largest == 0, 1, nearest_power_of_two(largest, 1.5))
    bottom = halved(top, powers - 1)
    rounded = maths.maximum(nearest_power_of_two(magnitude, 1.5), bottom)
    quantised = where(2 * magnitude < bottom, 0, maths.sign(w) * rounded)
    return where(_mask_for(w, fixed), stop_gradient(quantised), w)


def inq_select(w: Any, fixed: Any, fraction: Any = 0.5, *, key: Any = None) -> Expr:
    """The mask `fixed`, plus that `fraction` (rounded down) of the free weights which is largest.

    The lower flat index wins a tie. With a `key`, each free weight joins with probability
    `fraction` instead.
    """
    w = as_float(w, "w")
    mask = _mask_for(w, fixed)
    share = real_option(fraction, "fraction", FLOAT64, FRACTION)
    if key is not None:
        return mask | bernoulli(key, share, w.shape)
    priority = where(mask, -1, where(maths.isnan(w), math.inf, abs(w)))
    order = stable_order(ravel(priority), descending=True)
    chosen = Iota(w.size)() < cast(share * (~mask).sum(), INT64)
    joining = Scatter(accumulate=False)(filled(False, BOOL, (w.size,)), chosen, order)
    return mask | reshaped(joining, w.shape)


def prune(x: Any, rate: Any = 0.9) -> Expr:
    """`x` with its smallest magnitudes set to 0. The gradient passes everywhere.

    What is below number `floor((x.size - 1) * rate)` of the sorted magnitudes goes; with a rate
    of 1, everything does.
    """
    x = as_float(x)
    share = real_option(rate, "rate", FLOAT64, FRACTION)
    # NaN sorts last, and gives an empty array something to read.
    ascending = sort(concatenate([ravel(abs(x)), filled(math.nan, x.dtype, (1,))]))
    place = cast(share * maths.maximum(x.size - 1, 0), INT64)
    threshold = Gather()(ascending, clip(place, 0, x.size))
    return straight_through(x, where((abs(x) < threshold) | (share == 1), 0, x))
