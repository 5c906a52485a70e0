"""Binomial draws: by inversion where the mean is small, and otherwise by rejection."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from symtensor.expr.dtypes import FLOAT64, INT64
from symtensor.expr.leaves import constant
from symtensor.expr.node import Expr
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.gathering import Gather
from symtensor.expr.primitives.maths import exp, floor, log, log1p, maximum, minimum, sqrt
from symtensor.expr.primitives.promotion import cast
from symtensor.expr.primitives.shapes import filled, zeros_of
from symtensor.loop.branching import while_loop
from symtensor.numpy.composite import horner
from symtensor.random.keys import bits, open_unit, unit
from symtensor.random.rejection import first_accepted

#: The hat function of the rejection method covers the distribution from this mean on.
LARGE_MEAN = 10
#: Below that mean, a count above this is rarer than 2**-53.
_LONGEST_SEARCH = 64
#: Stirling's series is exact to rounding from this count on.
_TABULATED = 16
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188)

_Search = tuple[Expr, Expr, Expr, Expr]


def successes(key: Expr, n: Expr, p: Expr) -> Expr:
    """Draws for valid int64 `n` and float64 `p` of one shape."""
    trials, rarer = cast(n, FLOAT64), minimum(p, 1 - p)
    is_large = trials * rarer >= LARGE_MEAN
    odds = rarer / (1 - rarer)
    few = by_inversion(
        key, exp(trials * log1p(-rarer)), lambda k: odds * (trials - k) * (1 / (k + 1)), ~is_large
    )
    count = where(is_large, _by_rejection(key, n, rarer, is_large), minimum(few, n))
    return where(p > 0.5, n - count, count)


def by_inversion(key: Expr, mass: Expr, ratio: Callable[[Expr], Expr], is_wanted: Expr) -> Expr:
    """Takes the probabilities of 0, 1, 2, ... from a uniform draw until it is used up.

    `mass` is the probability of 0, and `ratio(k)` that of `k + 1` over that of `k`.
    """

    def step(state: _Search) -> _Search:
        k, count, mass, left = state
        mass = mass * ratio(k)
        return k + 1, count + cast(left >= 0, INT64), mass, left - mass

    def goes_on(state: _Search) -> Expr:
        return (state[3] >= 0).any() & (state[0] < _LONGEST_SEARCH)

    left = where(is_wanted, unit(bits(key, mass.shape), FLOAT64) - mass, -math.inf)
    start = constant(0.0), filled(0, INT64, mass.shape), where(is_wanted, mass, 0), left
    return while_loop(goes_on, step, start)[1]


def stirling_error(k: Expr) -> Expr:
    """What `(k + 1/2) * log(k + 1) - (k + 1) + log(2 * pi) / 2` lacks of `log(k!)`."""
    table = [
        math.lgamma(i + 1) - (i + 0.5) * math.log(i + 1) + i + 1 - math.log(2 * math.pi) / 2
        for i in range(_TABULATED)
    ]
    row = cast(where(k < _TABULATED, maximum(k, 0), 0), INT64)
    inverse = 1 / (k + 1)
    series = inverse * horner(_STIRLING, inverse * inverse)
    return where(k < _TABULATED, Gather()(constant(np.array(table)), row), series)


def _by_rejection(key: Expr, n: Expr, p: Expr, is_wanted: Expr) -> Expr:
    """Hörmann's transformed rejection. It draws the distance from the mode, which stays exact."""
    trials, q = cast(n, FLOAT64), 1 - p
    deviation, mode = sqrt(trials * p * q), floor((trials + 1) * p)
    above = trials - mode
    b = 1.15 + 2.53 * deviation
    a = -0.0873 + 0.0248 * b + 0.01 * p
    centre, height = trials * p - mode + 0.5, (2.83 + 5.1 / b) * deviation
    tilt = log(p * (above + 1) / (q * (mode + 1)))
    at_mode = stirling_error(mode) + stirling_error(above)

    def propose(key: Expr) -> tuple[Expr, Expr]:
        u = open_unit(bits(key, n.shape), FLOAT64) - 0.5
        inverse = 1 / (0.5 - abs(u))
        distance = floor((2 * a * inverse + b) * u + centre)
        hits, misses = mode + distance, above - distance
        log_ratio_to_mode = (
            distance * tilt
            - (hits + 0.5) * log1p(distance / (mode + 1))
            - (misses + 0.5) * log1p(-distance / (above + 1))
            + (at_mode - stirling_error(hits) - stirling_error(misses))
        )
        level = open_unit(bits(key, n.shape, 1), FLOAT64) * height / (a * inverse * inverse + b)
        return distance, (hits < 0) | (misses < 0) | (log(level) > log_ratio_to_mode)

    return cast(mode, INT64) + cast(first_accepted(key, propose, zeros_of(p), is_wanted), INT64)
