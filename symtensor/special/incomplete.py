"""The incomplete gamma and beta functions, and the logs of the tails of their distributions."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from symtensor.expr.dtypes import FLOAT64
from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr
from symtensor.expr.op import Sweep
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.maths import exp, isinf, isnan, log, log1p, scipy_special, sigmoid
from symtensor.expr.primitives.promotion import broadcast_together, cast
from symtensor.numpy.composite import Composite, real_operands
from symtensor.special.exponentials import log1mexp, softplus
from symtensor.special.fractions import BetaFraction, GammaFraction, derivative
from symtensor.special.gammas import LOG_ROOT_2PI, betaln, gammaln, log_rising, stirling_error
from symtensor.special.probability import log_ndtr, logit, xlog1py, xlogy

#: The logs of the probabilities below a point and above it.
Tails = tuple[Expr, Expr]
#: With more degrees of freedom than this, Student's t is the normal distribution.
_NORMAL_DF = 1e100
#: The log of a tail vanishes in proportion to its shape. Below this, rounding would swamp it, so it
#: is scaled down from here. The other tail keeps six digits at worst.
_TINY = 1e-7


def _wide(*operands: Any) -> list[Expr]:
    return broadcast_together([cast(as_expr(x), FLOAT64) for x in operands])


def _both_tails(log_near: Expr, is_lower: Expr, is_empty: Expr, is_valid: Expr) -> Tails:
    """Both tails from one: the lower one where `is_lower`. Where `is_empty`, that one is 0."""
    near = where(is_valid, where(is_empty, -math.inf, log_near), math.nan)
    far = log1mexp(near)
    return where(is_lower, near, far), where(is_lower, far, near)


def _log_ratio(excess: Expr, otherwise: Expr) -> Expr:
    """`log1p(excess)`, given another formula for it that serves away from 0."""
    return where(abs(excess) < 0.5, log1p(excess), otherwise)


def _not_tiny(shape: Expr, applies: Expr) -> tuple[Expr, Expr]:
    """The shape, raised to `_TINY` where that `applies`, and the share of it that is wanted."""
    is_tiny = applies & (shape < _TINY)
    return where(is_tiny, _TINY, shape), where(is_tiny, shape / _TINY, 1)


def gamma_tails(a: Expr, x: Expr) -> Tails:
    """The log tails of the standard gamma distribution, in float64."""
    a, x = _wide(a, x)
    is_lower = (x - a < 1) & (a != 0)
    is_empty = (x == 0) | isinf(x) | (a == 0) | isinf(a)
    is_valid = (a >= 0) & (x >= 0) & ~(is_empty & (a == x))
    a, share = _not_tiny(a, is_lower)
    # Stirling's formula cancels the large terms of `a * log(x) - x - gammaln(a)` in advance.
    log_ratio = _log_ratio((x - a) / a, log(x) - log(a))
    log_density = a * log_ratio - (x - a) + 0.5 * log(a) - LOG_ROOT_2PI - stirling_error(a)
    fraction = GammaFraction((0,))(a, where(is_valid, x, math.nan), is_lower)
    return _both_tails(share * (log_density - log(fraction)), is_lower, is_empty, is_valid)


def beta_tails(a: Expr, b: Expr, log_odds: Expr) -> Tails:
    """The log tails of the beta distribution at `sigmoid(log_odds)`, in float64."""
    a, b, u = _wide(a, b, log_odds)
    # In the limits of the shapes, all the mass is at one end.
    at_zero, at_one = (a == 0) | isinf(b), (b == 0) | isinf(a)
    is_lower = where(isinf(u), u < 0, at_one | (~at_zero & (u < log((a + 1) / (b + 1)))))
    is_valid = (a >= 0) & (b >= 0) & ~isnan(u) & ~((a == b) & (at_zero | at_one))
    odds = where(is_lower, a / b, b / a)
    (a, share_of_a), (b, share_of_b) = _not_tiny(a, is_lower), _not_tiny(b, ~is_lower)
    share, gap = share_of_a * share_of_b, a * sigmoid(-u) - b * sigmoid(u)
    log_density = (
        a * _log_ratio(-gap / a, log1p(b / a) - softplus(-u))
        + b * _log_ratio(gap / b, log1p(a / b) - softplus(u))
        - (0.5 * log(1 / a + 1 / b) + LOG_ROOT_2PI)
        + (stirling_error(a + b) - stirling_error(a) - stirling_error(b))
    )
    near = log_density - log(BetaFraction((0, 0))(a, b, where(is_valid, u, math.nan), is_lower))
    # One term of the log is not in proportion to a tiny shape, if the other is tiny too.
    near = where(share < 1, share * (near + log1p(odds / share)) - log1p(odds), near)
    return _both_tails(near, is_lower, isinf(u) | at_zero | at_one, is_valid)


def t_log_peak(df: Expr) -> Expr:
    """The log of the density of Student's t at 0."""
    return log_rising(df / 2, 0.5) - 0.5 * log(df * math.pi)


def t_log_density(df: Expr, t: Expr) -> Expr:
    """The log density of Student's t, which is the normal one for infinite `df`."""
    ratio = t * t / df
    log_base = where(isinf(ratio), 2 * log(abs(t)) - log(df), log1p(ratio))
    finite = t_log_peak(df) - (df + 1) / 2 * log_base
    return where(df == math.inf, -0.5 * t * t - LOG_ROOT_2PI, finite)


def t_log_cdf(df: Expr, t: Expr) -> Expr:
    """The log of the distribution function of Student's t, in float64."""
    df, t = _wide(df, t)
    # The two tails together are the lower one of a beta distribution, at df / (df + t**2).
    log_size = log(abs(t))
    a, b, log_odds = _wide(df / 2, 0.5, log(df) - 2 * log_size)
    is_lower = log_odds < log((a + 1) / 1.5)
    near = t_log_density(df, t) + log_size - log(BetaFraction((0, 0))(a, b, log_odds, is_lower))
    tail = where(isinf(t), -math.inf, where(is_lower, near, log1p(-exp(near))) - math.log(2))
    # That formula is singular at 0, where the integral of the density's series serves.
    ratio = t * t / df
    series: Any = 1.0
    for k in range(5, 0, -1):
        series = 1 - (df + (2 * k - 1)) * ratio * series * ((2 * k - 1) / (2 * k * (2 * k + 1)))
    central = log(0.5 + exp(t_log_peak(df)) * t * series)
    result = where(ratio * (df + 1) < 2e-3, central, where(t < 0, tail, log1p(-exp(tail))))
    return where(df > _NORMAL_DF, log_ndtr(t), where(df > 0, result, math.nan))


class Distribution(Composite):
    """A distribution function of shapes and, last, a point. Subclasses are named as in SciPy."""

    def log_value(self, *operands: Expr) -> Expr:
        """The log of the result."""
        raise NotImplementedError

    def slope(self, *operands: Expr) -> Expr:
        """The derivative for the point, which unlike that of the formula holds at the ends too."""
        raise NotImplementedError

    def evaluate(self, node: Expr, *values: Any) -> Any:
        wide = (np.asarray(x, FLOAT64) for x in values)
        return np.asarray(scipy_special(self.name)(*wide), node.dtype)

    def expand(self, *inputs: Expr) -> Expr:
        return cast(exp(self.log_value(*inputs)), inputs[0].dtype)

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        *shapes, point = node.inputs
        for i, shape in enumerate(shapes):
            if sweep.wants(shape):
                slope = derivative(self.expand, (0,) * i + (1,), *node.inputs)
                sweep.push_chained(shape, delta, slope, ~isinf(point))
        if sweep.wants(point):
            slope = cast(self.slope(*_wide(*node.inputs)), node.dtype)
            sweep.push_chained(point, delta, slope, ~isinf(point))


class Gammainc(Distribution):
    """The lower tail of the gamma distribution."""

    def log_value(self, *operands: Expr) -> Expr:
        return gamma_tails(*operands)[0]

    def slope(self, *operands: Expr) -> Expr:
        a, x = operands
        return exp(xlogy(a - 1, x) - x - gammaln(a))


class Gammaincc(Gammainc):
    """The upper tail of the gamma distribution."""

    def log_value(self, *operands: Expr) -> Expr:
        return gamma_tails(*operands)[1]

    def slope(self, *operands: Expr) -> Expr:
        return -super().slope(*operands)


class Betainc(Distribution):
    """The lower tail of the beta distribution."""

    def log_value(self, *operands: Expr) -> Expr:
        a, b, x = _wide(*operands)
        return beta_tails(a, b, logit(x))[0]

    def slope(self, *operands: Expr) -> Expr:
        a, b, x = operands
        return exp(xlogy(a - 1, x) + xlog1py(b - 1, -x) - betaln(a, b))


class Stdtr(Distribution):
    """The lower tail of Student's t distribution."""

    def log_value(self, *operands: Expr) -> Expr:
        return t_log_cdf(*operands)

    def slope(self, *operands: Expr) -> Expr:
        return exp(t_log_density(*operands))


def gammainc(a: Any, x: Any) -> Expr:
    """The regularised lower incomplete gamma function. Both arguments get gradients."""
    return Gammainc()(*real_operands("gammainc", a, x))


def gammaincc(a: Any, x: Any) -> Expr:
    """`1 - gammainc(a, x)`, accurate where that is small."""
    return Gammaincc()(*real_operands("gammaincc", a, x))


def betainc(a: Any, b: Any, x: Any) -> Expr:
    """The regularised incomplete beta function. All three arguments get gradients."""
    return Betainc()(*real_operands("betainc", a, b, x))


def stdtr(df: Any, t: Any) -> Expr:
    """The distribution function of Student's t. Both arguments get gradients."""
    return Stdtr()(*real_operands("stdtr", df, t))
