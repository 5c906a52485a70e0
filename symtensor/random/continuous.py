"""Continuous draws that are a formula in uniform ones."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from symtensor.arguments.dtypes import in_dtype
from symtensor.arguments.preconditions import unless
from symtensor.arguments.shapes import shaped, with_rank
from symtensor.expr.dtypes import FLOAT32, DType
from symtensor.expr.node import Expr
from symtensor.expr.primitives.arranging import arange, moveaxis, zeros
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.maths import cos, isinf, log, log1p, sqrt
from symtensor.expr.size import Shape
from symtensor.loop.scan import scan
from symtensor.numpy.diagonals import diagonal
from symtensor.random.arguments import as_key, float_dtype, non_negative, stretched, with_stack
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


def _factor(cov: Expr) -> Expr:
    """Cholesky's factor of matrices that may be singular, as a state's noise often is."""
    slack = float(np.finfo(cov.dtype).eps)

    def step(rest: Expr, i: Expr) -> tuple[Expr, Expr]:
        pivot = rest[..., i, i][..., None]
        is_zero = pivot <= 16 * slack * cov[..., i, i][..., None]
        column = where(is_zero, 0, rest[..., i] / sqrt(pivot))
        return rest - column[..., :, None] * column[..., None, :], column

    rest, columns = scan(step, cov, arange(cov.shape[-1]), name="cholesky")
    sizes = sqrt(abs(diagonal(cov, 0, -2, -1)))
    is_wrong = abs(rest) > 8 * slack**0.5 * sizes[..., :, None] * sizes[..., None, :]
    factor = moveaxis(columns, 0, -1)
    return unless(is_wrong, "cov must be symmetric and positive semidefinite", factor)


def multivariate_normal(
    key: Any, mean: Any, cov: Any, size: Any = None, *, dtype: Any = "float64"
) -> Expr:
    """Normal vectors along a last axis. `cov` may be singular. `mean` and `cov` get gradients."""
    kind = float_dtype(dtype)
    centre = with_rank(in_dtype(mean, "mean", kind), "mean", 1)
    matrix, n = with_rank(in_dtype(cov, "cov", kind), "cov", 2), centre.shape[-1]
    matrix = shaped(matrix, (*matrix.shape[:-2], n, n), "cov")
    centre = with_stack(size, centre + zeros(matrix.shape[:-1], kind), "mean")
    z = standard_normal(as_key(key), centre.shape, kind)
    return centre + (z[..., None, :] @ _factor(matrix).mT)[..., 0, :]


def standard_exponential(key: Expr, shape: Shape, dtype: DType) -> Expr:
    """Positive and finite draws of mean 1."""
    return -log1p(-open_unit(bits(key, shape), dtype))


def exponential(key: Any, scale: Any = 1.0, size: Any = None, *, dtype: Any = "float64") -> Expr:
    """Exponential draws whose mean is `scale`, which gets a gradient."""
    kind = float_dtype(dtype)
    (mean,) = stretched(size, scale=non_negative(scale, "scale", kind))
    return mean * standard_exponential(as_key(key), mean.shape, kind)
