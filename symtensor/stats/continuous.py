"""Continuous distributions of one variable. The classes have SciPy's names for them."""

from __future__ import annotations

import math
from typing import Any

import symtensor as st
from symtensor.expr.node import Expr
from symtensor.numpy.composite import horner
from symtensor.special import betaln, gammaln, log_expit, log_ndtr, logit, xlog1py, xlogy
from symtensor.special.exponentials import log1mexp
from symtensor.special.gammas import LOG_ROOT_2PI
from symtensor.special.incomplete import Tails, beta_tails, gamma_tails, t_log_cdf, t_log_density
from symtensor.stats.family import Continuous


class _Symmetric(Continuous):
    def _log_cdf(self, z: Expr, *shapes: Any) -> Expr:
        raise NotImplementedError

    def _log_tails(self, z: Expr, *shapes: Any) -> Tails:
        return self._log_cdf(z, *shapes), self._log_cdf(-z, *shapes)


def _exponential_tails(log_z: Expr) -> Tails:
    """The log tails of the exponential distribution, given the log of the point."""
    z = st.exp(log_z)
    return st.where(log_z < -20, log_z - z / 2, log1mexp(-z)), -z


class norm(_Symmetric):
    """The normal distribution."""

    def _log_density(self, z: Expr, *shapes: Any) -> Expr:
        return -0.5 * z * z - LOG_ROOT_2PI

    def _log_cdf(self, z: Expr, *shapes: Any) -> Expr:
        return log_ndtr(z)


class t(_Symmetric):
    """Student's t distribution, with `df` degrees of freedom."""

    _shapes = ("df",)

    def _log_density(self, z: Expr, *shapes: Any) -> Expr:
        return t_log_density(shapes[0], z)

    def _log_cdf(self, z: Expr, *shapes: Any) -> Expr:
        return t_log_cdf(shapes[0], z)


class laplace(_Symmetric):
    """The Laplace distribution."""

    def _log_density(self, z: Expr, *shapes: Any) -> Expr:
        return -abs(z) - math.log(2)

    def _log_cdf(self, z: Expr, *shapes: Any) -> Expr:
        return st.where(z < 0, z - math.log(2), st.log1p(-0.5 * st.exp(-z)))


class logistic(_Symmetric):
    """The logistic distribution."""

    def _log_density(self, z: Expr, *shapes: Any) -> Expr:
        return log_expit(z) + log_expit(-z)

    def _log_cdf(self, z: Expr, *shapes: Any) -> Expr:
        return log_expit(z)


class cauchy(_Symmetric):
    """The Cauchy distribution."""

    def _log_density(self, z: Expr, *shapes: Any) -> Expr:
        return -st.where(abs(z) > 1e9, 2 * st.log(abs(z)), st.log1p(z * z)) - math.log(math.pi)

    def _log_cdf(self, z: Expr, *shapes: Any) -> Expr:
        size = st.where(z > 0, z, -z)
        tail = st.where(size > 1, st.arctan(1 / size), math.pi / 2 - st.arctan(size)) / math.pi
        return st.where(z > 0, st.log1p(-tail), st.log(tail))


class lognorm(Continuous):
    """The distribution of `exp(y)`, for a normal `y` of deviation `s` and mean `log(scale)`."""

    _shapes, _low = ("s",), 0

    def _log_density(self, z: Expr, *shapes: Any) -> Expr:
        (s,), log_z = shapes, st.log(z)
        inside = -0.5 * (log_z / s) ** 2 - log_z - (st.log(s) + LOG_ROOT_2PI)
        return st.where(z == 0, -math.inf, inside)

    def _log_tails(self, z: Expr, *shapes: Any) -> Tails:
        return norm()._log_tails(st.log(z) / shapes[0])


class expon(Continuous):
    """The exponential distribution, whose mean is `scale`."""

    _low = 0

    def _log_density(self, z: Expr, *shapes: Any) -> Expr:
        return -z

    def _log_tails(self, z: Expr, *shapes: Any) -> Tails:
        return log1mexp(-z), -z


class gamma(Continuous):
    """The gamma distribution of shape `a`."""

    _shapes, _low = ("a",), 0

    def _log_density(self, z: Expr, *shapes: Any) -> Expr:
        (a,) = shapes
        return xlogy(a - 1, z) - z - gammaln(a)

    def _log_tails(self, z: Expr, *shapes: Any) -> Tails:
        return gamma_tails(shapes[0], z)


class invgamma(Continuous):
    """The distribution of one over a gamma variable of shape `a`."""

    _shapes, _low = ("a",), 0

    def _log_density(self, z: Expr, *shapes: Any) -> Expr:
        (a,) = shapes
        return st.where(z == 0, -math.inf, -(a + 1) * st.log(z) - 1 / z - gammaln(a))

    def _log_tails(self, z: Expr, *shapes: Any) -> Tails:
        return gamma_tails(shapes[0], 1 / z)[::-1]


class beta(Continuous):
    """The beta distribution of shapes `a` and `b`."""

    _shapes, _low, _high = ("a", "b"), 0, 1

    def _log_density(self, z: Expr, *shapes: Any) -> Expr:
        a, b = shapes
        return xlogy(a - 1, z) + xlog1py(b - 1, -z) - betaln(a, b)

    def _log_tails(self, z: Expr, *shapes: Any) -> Tails:
        return beta_tails(shapes[0], shapes[1], logit(z))


class weibull_min(Continuous):
    """The Weibull distribution of shape `c`."""

    _shapes, _low = ("c",), 0

    def _log_density(self, z: Expr, *shapes: Any) -> Expr:
        (c,) = shapes
        return st.log(c) + xlogy(c - 1, z) - st.exp(c * st.log(z))

    def _log_tails(self, z: Expr, *shapes: Any) -> Tails:
        return _exponential_tails(shapes[0] * st.log(z))


class genextreme(Continuous):
    """The generalised extreme value distribution. As in SciPy, `c` is minus the usual shape."""

    _shapes = ("c",)

    def _is_valid(self, *shapes: Any) -> Any:
        return st.isfinite(shapes[0])

    def _beyond(self, z: Expr, *shapes: Any) -> tuple[Any, Any]:
        is_out = (shapes[0] * z >= 1) | st.isinf(z)
        return is_out & (z < 0), is_out & (z > 0)

    def _is_outside(self, z: Expr, *shapes: Any) -> Expr:
        (c,) = shapes
        return st.where(c == 1, z > 1, c * z >= 1) | st.isinf(z)

    def _log_rate(self, z: Expr, c: Expr) -> Expr:
        """`log1p(-c * z) / c`, which is smooth at `c = 0`."""
        series = horner([1 / k for k in range(1, 12)], c * z)
        return st.where(abs(c * z) < 0.02, -z * series, st.log1p(-c * z) / c)

    def _log_density(self, z: Expr, *shapes: Any) -> Expr:
        (c,) = shapes
        log_rate = self._log_rate(z, c)
        return st.where(c * z == 1, 0, (1 - c) * log_rate - st.exp(log_rate))

    def _log_tails(self, z: Expr, *shapes: Any) -> Tails:
        return _exponential_tails(self._log_rate(z, shapes[0]))[::-1]
