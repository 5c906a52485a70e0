"""Continuous draws that are a formula in uniform ones."""

from __future__ import annotations

import math
from typing import Any

from symtensor.arguments.dtypes import in_dtype
from symtensor.arguments.preconditions import unless
from symtensor.expr.dtypes import FLOAT32, DType
from symtensor.expr.node import Expr
from symtensor.expr.primitives.maths import cos, isinf, log, log1p, sqrt
from symtensor.expr.size import Shape
from symtensor.random.arguments import as_key, float_dtype, non_negative, stretched
from symtensor.random.keys import bits, open_unit, unit


def uniform(
    key: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None, *, dtype: Any = "float64"
) -> Expr:
    """`low + (high - low) * u`, with `u` uniform in [0, 1). `low` and `high` get gradients."""
    kind = float_dtype(dtype)
    start, stop = in_dtype(low, "low", kind), in_dtype(high, "high", kind)
    offset, _ = stretched(size, low=start, high=stop)
    span = stop - start
    span = unless((span < 0) | isinf(span), "high - low must be finite and not negative", span)
    return offset + span * unit(bits(as_key(key), offset.shape), kind)


def standard_normal(key: Expr, shape: Shape, dtype: DType) -> Expr:
    """Box and Muller's transform of streams 0 and 1. For float32, one block holds both uniforms."""
    block = bits(key, shape)
    other = block << 32 if dtype == FLOAT32 else bits(key, shape, 1)
    return sqrt(-2 * log(open_unit(block, dtype))) * cos(2 * math.pi * unit(other, dtype))


def normal(
    key: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None, *, dtype: Any = "float64"
) -> Expr:
    """`loc + scale * z`, with `z` standard normal. `loc` and `scale` get gradients."""
    kind = float_dtype(dtype)
    mean, deviation = stretched(
        size, loc=in_dtype(loc, "loc", kind), scale=non_negative(scale, "scale", kind)
    )
    return mean + deviation * standard_normal(as_key(key), mean.shape, kind)


def standard_exponential(key: Expr, shape: Shape, dtype: DType) -> Expr:
    """Positive and finite draws of mean 1."""
    return -log1p(-open_unit(bits(key, shape), dtype))


def exponential(key: Any, scale: Any = 1.0, size: Any = None, *, dtype: Any = "float64") -> Expr:
    """Exponential draws whose mean is `scale`, which gets a gradient."""
    kind = float_dtype(dtype)
    (mean,) = stretched(size, scale=non_negative(scale, "scale", kind))
    return mean * standard_exponential(as_key(key), mean.shape, kind)
