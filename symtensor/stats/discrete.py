"""Distributions of counts. The classes have SciPy's names for them."""

from __future__ import annotations

from typing import Any

import symtensor as st
from symtensor.expr.node import Expr
from symtensor.special import gammaln, logit, xlog1py, xlogy
from symtensor.special.gammas import log_rising
from symtensor.special.incomplete import Tails, beta_tails, gamma_tails
from symtensor.stats.family import Discrete


def _is_probability(p: Expr) -> Expr:
    return (p >= 0) & (p <= 1)


class bernoulli(Discrete):
    """1 with probability `p`, and otherwise 0."""

    _shapes = ("p",)

    def _is_valid(self, *shapes: Any) -> Any:
        return _is_probability(*shapes)

    def _largest(self, *shapes: Any) -> Any:
        return 1

    def _log_density(self, z: Expr, *shapes: Any) -> Expr:
        (p,) = shapes
        return xlogy(z, p) + xlog1py(1 - z, -p)

    def _log_tails(self, z: Expr, *shapes: Any) -> Tails:
        (p,) = shapes
        return st.log1p(-p), st.log(p)


class binom(Discrete):
    """The number of successes in `n` trials of probability `p`."""

    _shapes = ("n", "p")

    def _is_valid(self, *shapes: Any) -> Any:
        n, p = shapes
        return (n >= 0) & (n == st.floor(n)) & _is_probability(p)

    def _largest(self, *shapes: Any) -> Any:
        return shapes[0]

    def _log_density(self, z: Expr, *shapes: Any) -> Expr:
        n, p = shapes
        fewer = st.minimum(z, n - z)
        ways = log_rising(n - fewer + 1, fewer) - gammaln(fewer + 1)
        return ways + xlogy(z, p) + xlog1py(n - z, -p)

    def _log_tails(self, z: Expr, *shapes: Any) -> Tails:
        (n, p), k = shapes, st.floor(z)
        return beta_tails(n - k, k + 1, -logit(p))


class poisson(Discrete):
    """The Poisson distribution of mean `mu`."""

    _shapes = ("mu",)

    def _is_valid(self, *shapes: Any) -> Any:
        return shapes[0] >= 0

    def _log_density(self, z: Expr, *shapes: Any) -> Expr:
        (mu,) = shapes
        return xlogy(z, mu) - gammaln(z + 1) - mu

    def _log_tails(self, z: Expr, *shapes: Any) -> Tails:
        return gamma_tails(st.floor(z) + 1, shapes[0])[::-1]


class nbinom(Discrete):
    """The number of failures before `n` successes of probability `p`. `n` need not be whole."""

    _shapes = ("n", "p")

    def _is_valid(self, *shapes: Any) -> Any:
        n, p = shapes
        return (n > 0) & (p > 0) & (p <= 1)

    def _log_density(self, z: Expr, *shapes: Any) -> Expr:
        n, p = shapes
        return log_rising(n, z) - gammaln(z + 1) + n * st.log(p) + xlog1py(z, -p)

    def _log_tails(self, z: Expr, *shapes: Any) -> Tails:
        n, p = shapes
        return beta_tails(n, st.floor(z) + 1, logit(p))
