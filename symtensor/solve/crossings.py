"""Finding the first point of a step at which a switch leaves its mode."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from symtensor.expr.dtypes import BOOL, FLOAT64
from symtensor.expr.node import Expr
from symtensor.expr.primitives.arranging import zeros
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.maths import maximum, minimum
from symtensor.expr.size import Dim
from symtensor.loop.branching import while_loop

#: Within this part of a step from either end, interpolation is as accurate as the step.
NEAR_END = 1e-3
#: The search strides by at least this part of a step, and bisects down to the second.
_SHORTEST_STRIDE, _FINEST = 2.0**-10, 2.0**-60


class Crossing(NamedTuple):
    """The state of the search. It is clear up to `low`, and has found a crossing by `high`."""

    low: Expr
    #: More than 1 if there is no crossing.
    high: Expr
    stride: Expr
    #: The margins at `low`, and their slopes there.
    margins: Expr
    slopes: Expr
    #: The switches that have reached their edge at `high`.
    crossed: Expr
    #: The switches that have been off their edge before it.
    was_inside: Expr


def first_crossing(margins_at: Callable[[Expr], Expr], count: Dim, is_wanted: Expr) -> Crossing:
    """Search the parts of a step, from 0 to 1, for the first at which a margin is negative.

    The search strides only as far as the margins follow their tangents, so that one cannot dip
    below zero and return unseen. Then it bisects: to the last digit near an end of the step, and
    elsewhere far enough to aim a shorter step.
    """

    def goes_on(now: Crossing) -> Expr:
        is_inner = (now.low > NEAR_END) & (now.high < 1 - NEAR_END)
        enough = where(is_inner, NEAR_END / 4, 2.0**-52) * now.high + _FINEST
        is_open = where(now.high > 1, now.low < 1, now.high - now.low > enough)
        return is_wanted & is_open

    def look(now: Crossing) -> Crossing:
        is_found = now.high <= 1
        part = where(is_found, (now.low + now.high) / 2, minimum(now.low + now.stride, 1.0))
        margins, stride = margins_at(part), part - now.low
        surprise = abs(margins - now.margins - now.slopes * stride)
        is_bent = (4 * surprise > maximum(abs(margins), abs(now.margins))).any()
        is_hasty = is_bent & ~is_found & (stride > 1.5 * _SHORTEST_STRIDE)
        is_beyond = (margins < 0).any()
        retreats, advances = is_beyond & ~is_hasty, ~is_beyond & ~is_hasty
        slopes = where(stride > 0, (margins - now.margins) / stride, 0.0)
        return Crossing(
            low=where(advances, part, now.low),
            high=where(retreats, part, now.high),
            stride=maximum(stride * where(is_hasty, 0.25, 8.0), _SHORTEST_STRIDE),
            margins=where(advances, margins, now.margins),
            slopes=where(advances, slopes, now.slopes),
            # A switch that is just on its edge is about to cross, unless it rests there.
            crossed=where(retreats, (margins < 0) | (margins == 0) & now.was_inside, now.crossed),
            was_inside=now.was_inside | advances & (margins > 0),
        )

    zero, none, nothing = np.float64(0), zeros(count, BOOL), zeros(count, FLOAT64)
    start = Crossing(zero, np.float64(2), zero, nothing, nothing, none, none)  # type: ignore[arg-type]
    return while_loop(goes_on, look, start)
