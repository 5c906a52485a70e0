"""Distributions of vectors. The classes have SciPy's names for them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import symtensor as st
from symtensor.arguments.dtypes import floats
from symtensor.arguments.preconditions import unless
from symtensor.arguments.shapes import shaped, with_rank
from symtensor.expr.node import Expr
from symtensor.special import gammaln, xlogy
from symtensor.special.gammas import LOG_ROOT_2PI
from symtensor.stats.family import Family


def _is_off_one(total: Expr) -> Expr:
    return abs(total - 1) > float(np.finfo(total.dtype).eps) ** 0.5


class multivariate_normal(Family):
    """The normal distribution of vectors along the last axis."""

    def logpdf(self, x: Any, mean: Any = None, cov: Any = 1) -> Expr:
        """The log of the density. `cov` is a number, a diagonal, a matrix or a stack of matrices.

        A matrix is read from its lower triangle, and must be positive definite.
        """
        x, cov, mean = floats(x=x, cov=cov, optional={"mean": mean})
        sizes = [given.shape[-1] for given in (mean, cov) if given is not None and given.ndim]
        size = next((size for size in sizes if size != 1), 1)
        # As in SciPy, the points of a distribution of one variable need no axis for it.
        x = x[..., None] if size == 1 and x.ndim < 2 else with_rank(x, "x", 1)
        x = shaped(x, (*x.shape[:-1], size), "x", f"(..., {size})")
        error = x if mean is None else x - mean
        if cov.ndim < 2:
            return (-0.5 * (error * error / cov + st.log(cov)) - LOG_ROOT_2PI).sum(-1)
        factor = st.linalg.cholesky(cov)
        if cov.ndim == 2 and error.ndim > 1:
            white = st.linalg.solve_triangular(factor, error.mT, lower=True).mT
        else:
            white = st.linalg.solve_triangular(factor, error[..., None], lower=True)[..., 0]
        log_scale = (st.log(st.linalg.diagonal(factor)) + LOG_ROOT_2PI).sum(-1)
        return -0.5 * (white * white).sum(-1) - log_scale

    def pdf(self, x: Any, mean: Any = None, cov: Any = 1) -> Expr:
        """The density."""
        return st.exp(self.logpdf(x, mean, cov))


class dirichlet(Family):
    """The Dirichlet distribution. As in SciPy, the components run along the first axis of `x`."""

    def logpdf(self, x: Any, alpha: Any) -> Expr:
        """The log of the density. `x` may leave out the last component, and must sum to 1."""
        x, alpha = floats(x=with_rank(x, "x", 1), alpha=with_rank(alpha, "alpha", 1, 1))
        if x.shape[0] + 1 == alpha.shape[0]:
            x = st.concatenate([x, 1 - x.sum(0, keepdims=True)])
        x = shaped(x, (alpha.shape[0], *x.shape[1:]), "x", "(len(alpha), ...)")
        reason = "x must hold shares that sum to 1 along its first axis"
        x = unless((x < 0) | _is_off_one(x.sum(0)), reason, x)
        alpha = unless(alpha <= 0, "alpha must be positive", alpha).astype("float64")
        terms = xlogy(alpha - 1, st.moveaxis(x, 0, -1))
        return (terms.sum(-1) + (gammaln(alpha.sum()) - gammaln(alpha).sum())).astype(x.dtype)

    def pdf(self, x: Any, alpha: Any) -> Expr:
        """The density."""
        return st.exp(self.logpdf(x, alpha))


class multinomial(Family):
    """The counts, along the last axis, of `n` trials whose outcomes have the probabilities `p`."""

    def logpmf(self, x: Any, n: Any, p: Any) -> Expr:
        """The log of the probability of `x`. It is NaN unless `p` sums to 1."""
        counts, trials, given = floats(x=with_rank(x, "x", 1), n=n, p=with_rank(p, "p", 1))
        x, n = (st.stop_gradient(y).astype("float64") for y in (counts, trials))
        p = given.astype("float64")
        inside = gammaln(n + 1) + (xlogy(x, p) - gammaln(x + 1)).sum(-1)
        is_outside = ((x < 0) | (x > st.floor(x))).any(-1) | (abs(x.sum(-1) - n) > 0)
        is_invalid = (p < 0).any(-1) | _is_off_one(given.sum(-1)) | (n < 0) | (n > st.floor(n))
        result = st.where(is_invalid, math.nan, st.where(is_outside, -math.inf, inside))
        return result.astype(given.dtype)

    def pmf(self, x: Any, n: Any, p: Any) -> Expr:
        """The probability of `x`."""
        return st.exp(self.logpmf(x, n, p))
