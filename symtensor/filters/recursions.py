"""The recursions of the Kalman filter and smoother.

They take the observations of a step one at a time, which makes missing values and the exact
diffuse start simple (Durbin and Koopman, Time Series Analysis by State Space Methods, 6.4).
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import symtensor as st
from symtensor.expr.node import Expr

_LOG_2PI = math.log(2 * math.pi)
#: An observation meets the unknown part of the state if its variance is above this, relatively.
UNKNOWN = 1e-22


class Belief(NamedTuple):
    """A normal law whose covariance is `cov` plus infinity times `unknown @ unknown.T`.

    `rank` counts the directions that are still unknown. Both are None without a diffuse start.
    """

    mean: Expr
    cov: Expr
    unknown: Any = None
    rank: Any = None


class Update(NamedTuple):
    """What the smoother needs of one observation.

    For a diffuse start, `gains` and `precisions` are the terms of series in one over infinity.
    """

    design: Expr
    error: Expr
    gains: tuple[Expr, ...]
    precisions: tuple[Expr, ...]


def _observe(belief: Belief, y: Expr, z: Expr, noise: Expr) -> tuple[Belief, tuple[Expr, Update]]:
    """The belief after the one observation `y = z @ state + noise`, and its log density."""
    is_seen = ~st.isnan(y)
    # With these stand-ins, a missing observation changes nothing.
    y, z, noise = st.where(is_seen, y, 0), st.where(is_seen, z, 0), st.where(is_seen, noise, 1)
    mean, cov, unknown, rank = belief
    error = (y - z @ mean).named("error")
    # Reading both a column and a row makes any asymmetry from rounding die out.
    column, row = cov @ z, z @ cov
    variance = (z @ column + noise).named("variance")
    precision = 1 / variance
    gain = (column * precision).named("gain")
    deviance = st.log(variance) + error * error * precision
    if unknown is None:
        cov, update = cov - st.outer(gain, row), Update(z, error, (gain,), (precision,))
    else:
        weights = z @ unknown
        infinite = weights @ weights
        is_diffuse = infinite > UNKNOWN * (z @ z)
        inverse = st.where(is_diffuse, 1 / infinite, 0)
        gain = st.where(is_diffuse, unknown @ weights * inverse, gain)
        deviance = st.where(is_diffuse, st.log(infinite), deviance)
        excess = column - gain * variance
        cov = cov - st.outer(gain, row) - st.outer(excess, gain)
        rank = rank - is_diffuse
        unknown = st.where(is_diffuse, unknown - st.outer(gain, weights), unknown)
        unknown = st.where(rank > 0, unknown, 0)
        precisions = st.where(is_diffuse, 0, precision), inverse, -variance * inverse * inverse
        update = Update(z, error, (gain, excess * inverse), precisions)
    term = st.where(is_seen, -0.5 * (_LOG_2PI + deviance), 0)
    return Belief(mean + gain * error, cov, unknown, rank), (term, update)


def _decorrelated(y: Expr, design: Expr, noise: Expr) -> tuple[Expr, Expr, Expr]:
    """Each observation less the part of its noise that the earlier ones explain."""

    def step(rest: Any, i: Expr) -> Any:
        y, design, noise = rest
        is_used = ~st.isnan(y[i]) & (noise[i, i] != 0)
        share = noise[:, i] / noise[i, i]
        explained = share * y[i], st.outer(share, design[i]), st.outer(share, noise[i])
        rest = [x - st.where(is_used, part, 0) for x, part in zip(rest, explained, strict=True)]
        return rest, (y[i], design[i], noise[i, i])

    return st.scan(step, [y, design, noise], st.arange(y.shape[0]), name="decorrelate")[1]


def _each_row(step: Callable[..., Any], carry: Any, rows: Any, count: Any, **options: Any) -> Any:
    """A scan over the observations of a step. A single one needs no loop, and gets no axis."""
    return step(carry, rows) if count == 1 else st.scan(step, carry, rows, **options)


def update(belief: Belief, y: Expr, design: Expr, noise: Expr) -> tuple[Belief, Expr, Update]:
    """The belief after one step's observations. `noise` is their covariance, or its diagonal."""
    count, rows = y.shape[0], (y, design, noise)
    if count == 1:
        rows = y[0], design[0], noise.reshape(())
    elif noise.ndim == 2:
        rows = _decorrelated(*rows)
    belief, (terms, updates) = _each_row(
        lambda belief, row: _observe(belief, *row), belief, rows, count, name="observe"
    )
    return belief, terms.sum(), updates


def predict(belief: Belief, transition: Expr, noise: Expr) -> Belief:
    """The belief one step later."""
    mean, cov, unknown, rank = belief
    unknown = None if unknown is None else transition @ unknown
    return Belief(transition @ mean, transition @ cov @ transition.T + noise, unknown, rank)


class Evidence(NamedTuple):
    """What later observations say of a state: the `r` and `N` of the book, as series."""

    scores: list[Expr]
    informations: list[Expr]

    @classmethod
    def none(cls, like: Belief) -> Evidence:
        """No evidence, for the state of a belief."""
        scores, informations = (1, 1) if like.unknown is None else (2, 3)
        return cls([st.zeros_like(like.mean)] * scores, [st.zeros_like(like.cov)] * informations)

    def before(self, transition: Expr) -> Evidence:
        """The evidence about the state one step earlier."""
        informations = [transition.T @ n @ transition for n in self.informations]
        return Evidence([r @ transition for r in self.scores], informations)

    def including(self, updates: Update, count: Any) -> Evidence:
        """With the `count` observations of one more step."""
        return _each_row(_absorb, self, updates, count, reverse=True, name="absorb")[0]

    def applied_to(self, belief: Belief) -> tuple[Expr, Expr]:
        """The mean and covariance of a filtered belief, given this evidence too."""
        covs = [belief.cov] + (
            [] if belief.unknown is None else [belief.unknown @ belief.unknown.T]
        )
        mean, cov = belief.mean, belief.cov
        for i, left in enumerate(covs):
            mean += left @ self.scores[i]
            for j, right in enumerate(covs):
                cov -= left @ self.informations[i + j] @ right
        return mean, cov


def _absorb(later: Evidence, seen: Update) -> tuple[Evidence, None]:
    """`r = z * v / F + L.T @ r` and `N = outer(z, z) / F + L.T @ N @ L`, for `L = I - K z`."""
    z, gains = seen.design, seen.gains

    def times_l(series: list[Expr]) -> list[Expr]:
        return [
            x - sum(series[i - j] @ gains[j] for j in range(min(i + 1, len(gains))))[..., None] * z  # type: ignore[index]
            for i, x in enumerate(series)
        ]

    informations = times_l([n.T for n in times_l(later.informations)])
    return Evidence(
        [
            r + z * (seen.error * f)
            for r, f in zip(times_l(later.scores), seen.precisions, strict=False)
        ],
        [n + st.outer(z, z) * f for n, f in zip(informations, seen.precisions, strict=True)],
    ), None


def stationary_terms(y: Expr, transition: Expr, z: Expr, noise: Expr, cov: Expr) -> Expr:
    """The log densities of one series, by Chandrasekhar's recursions. Only its end may be missing.

    From the stationary covariance `cov`, each step changes the covariance by
    `weight * outer(change, change)`. So a step multiplies vectors, not matrices.
    """
    variance, lead = z @ cov @ z + noise, transition @ (cov @ z)
    # `change` dies out, and this keeps it from the subnormal numbers, which are slow.
    floor = st.stop_gradient(1e-100 * variance)

    def step(state: Any, y: Expr) -> Any:
        mean, variance, lead, change, weight = state
        error = st.where(st.isnan(y), 0, y - z @ mean)
        seen, moved = z @ change, transition @ change
        pull = weight * seen
        next_variance, next_lead = variance + pull * seen, lead + pull * moved
        change = moved - next_lead * (seen / next_variance) + floor
        mean = transition @ mean + lead * (error / variance)
        state = mean, next_variance, next_lead, change, weight + pull * pull / variance
        return state, st.log(variance) + error * error / variance

    start = st.zeros_like(z), variance, lead, lead, -1 / variance
    deviances = st.scan(step, start, y, name="chandrasekhar")[1]
    return st.where(st.isnan(y), 0, -0.5 * (_LOG_2PI + deviances))
