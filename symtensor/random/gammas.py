"""Gamma draws and those built on them, made as logs, which tiny shapes do not underflow."""

from __future__ import annotations

from typing import Any

from symtensor.arguments.dtypes import in_dtype
from symtensor.arguments.preconditions import unless
from symtensor.arguments.shapes import with_rank
from symtensor.expr.dtypes import BOOL, FLOAT64
from symtensor.expr.node import Expr
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.markers import stop_gradient
from symtensor.expr.primitives.maths import exp, log, log1p, sigmoid, sqrt
from symtensor.expr.primitives.promotion import cast
from symtensor.expr.primitives.shapes import filled, zeros_of
from symtensor.random.arguments import as_key, float_dtype, non_negative, stretched, with_stack
from symtensor.random.continuous import standard_normal
from symtensor.random.gamma_slope import LogGammaDraw
from symtensor.random.keys import bits, open_unit, split
from symtensor.random.rejection import first_accepted
from symtensor.special.exponentials import softmax


def _log_of_standard_gamma(key: Expr, shape: Expr) -> Expr:
    """Marsaglia and Tsang's method, which draws `d * (1 + t)**3` for a normal `t`."""
    fixed = stop_gradient(shape)
    is_small = fixed < 1
    d = where(is_small, fixed + 1, fixed) - 1 / 3
    deviation = 1 / (3 * sqrt(d))

    def propose(key: Expr) -> tuple[Expr, Expr]:
        z = standard_normal(key, shape.shape, FLOAT64)
        t = deviation * z
        log_root = log1p(t)
        # log(v) + 1 - v for v = (1 + t)**3, without the terms that cancel.
        log_odds = z * z / 2 + d * (3 * (log_root - t) - t * t * (3 + t))
        chance = open_unit(bits(key, shape.shape, 2), FLOAT64)
        return log_root, (t <= -1) | (log(chance) > log_odds)

    log_root = first_accepted(key, propose, zeros_of(d), filled(True, BOOL, shape.shape))
    # A draw for shape + 1, times u**(1 / shape), is one for shape.
    lowering = log(open_unit(bits(key, shape.shape), FLOAT64)) / abs(fixed)
    return LogGammaDraw()(shape, log(d) + 3 * log_root + where(is_small, lowering, 0))


def gamma(
    key: Any, shape: Any, scale: Any = 1.0, size: Any = None, *, dtype: Any = "float64"
) -> Expr:
    """`scale * z`, with `z` a standard gamma draw. Both parameters get gradients.

    That of `shape` is the slope of the quantile at which `z` lies. Another `shape` with the same
    key lands on another quantile, so finite differences of one draw do not reproduce it.
    """
    kind = float_dtype(dtype)
    alpha, theta = stretched(
        size, shape=non_negative(shape, "shape", FLOAT64), scale=non_negative(scale, "scale", kind)
    )
    return theta * cast(exp(_log_of_standard_gamma(as_key(key), alpha)), kind)


def _positive(value: Any, name: str) -> Expr:
    x = in_dtype(value, name, FLOAT64)
    return unless(x <= 0, f"{name} must be positive", x)


def beta(key: Any, a: Any, b: Any, size: Any = None, *, dtype: Any = "float64") -> Expr:
    """`p / (p + q)`, for independent `gamma` draws of shapes `a` and `b`, which get gradients."""
    kind = float_dtype(dtype)
    shapes = stretched(size, a=_positive(a, "a"), b=_positive(b, "b"))
    log_p, log_q = map(_log_of_standard_gamma, split(key), shapes)
    return cast(sigmoid(log_p - log_q), kind)


def dirichlet(key: Any, alpha: Any, size: Any = None, *, dtype: Any = "float64") -> Expr:
    """Shares that sum to 1 along a last axis, which is that of `alpha`. It gets a gradient."""
    shapes = with_stack(size, with_rank(_positive(alpha, "alpha"), "alpha", 1), "alpha")
    return cast(softmax(_log_of_standard_gamma(as_key(key), shapes)), float_dtype(dtype))


def standard_t(key: Any, df: Any, size: Any = None, *, dtype: Any = "float64") -> Expr:
    """Student's t with `df` degrees of freedom, which gets a gradient."""
    (given,) = stretched(size, df=_positive(df, "df"))
    # Beyond this the draw is a normal one, which an infinite shape would turn into NaN.
    half, (above, below) = where(given > 1e30, 1e30, given) / 2, split(key)
    scale = exp((log(half) - _log_of_standard_gamma(below, half)) / 2)
    return cast(standard_normal(above, half.shape, FLOAT64) * scale, float_dtype(dtype))
