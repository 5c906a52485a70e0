"""Poisson draws: by inversion where the mean is small, and otherwise by rejection."""

from __future__ import annotations

import math

from symtensor.expr.dtypes import FLOAT64, INT64
from symtensor.expr.node import Expr
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.maths import exp, floor, log, log1p, sqrt
from symtensor.expr.primitives.promotion import cast
from symtensor.expr.primitives.shapes import zeros_of
from symtensor.random.binomials import LARGE_MEAN, by_inversion, stirling_error
from symtensor.random.keys import bits, open_unit
from symtensor.random.rejection import first_accepted


def events(key: Expr, mean: Expr) -> Expr:
    """Draws for a valid float64 `mean`."""
    is_large = mean >= LARGE_MEAN
    few = by_inversion(key, exp(-mean), lambda k: mean / (k + 1), ~is_large)
    return where(is_large, _by_rejection(key, mean, is_large), few)


def _by_rejection(key: Expr, mean: Expr, is_wanted: Expr) -> Expr:
    """Hörmann's transformed rejection. It draws the distance from the mode, which stays exact."""
    mode, b = floor(mean), 0.931 + 2.53 * sqrt(mean)
    a, height = -0.059 + 0.02483 * b, 1.1239 + 1.1328 / (b - 3.4)

    def propose(key: Expr) -> tuple[Expr, Expr]:
        u = open_unit(bits(key, mean.shape), FLOAT64) - 0.5
        inverse = 1 / (0.5 - abs(u))
        distance = floor((2 * a * inverse + b) * u + (mean - mode + 0.43))
        count, excess = mode + distance, mode - mean + distance + 1
        # Stirling's formula for the factorial, with its large terms cancelled in advance.
        log_mass = excess - count * log1p(excess / mean) - stirling_error(count)
        log_mass -= 0.5 * log(2 * math.pi * (count + 1))
        level = open_unit(bits(key, mean.shape, 1), FLOAT64) * height / (a * inverse * inverse + b)
        return distance, (count < 0) | (log(level) > log_mass)

    return cast(mode, INT64) + cast(first_accepted(key, propose, zeros_of(mean), is_wanted), INT64)
