"""Whether work touches all of an array or a small part of it, as far as the sizes tell."""

from __future__ import annotations

import itertools

from symtensor import costs
from symtensor.expr.node import Expr
from symtensor.expr.size import Computed, Dim, leaves_of, substitute

_USUAL, _HUGE = 10**3, 10**9


def is_large(x: Expr) -> bool:
    """Whether copying `x` may cost much more than reading one of its elements."""
    return not isinstance(x.size, int) or x.size > costs.SMALL_ARRAY


def covers(part: Dim, whole: Dim) -> bool:
    """Whether `part` is a fixed share of `whole`, whichever of the sizes in them grow."""
    own: list[object] = list(dict.fromkeys(leaves_of(whole)))
    if any(isinstance(leaf, Computed) and leaf not in own for leaf in leaves_of(part)):
        return False
    for growing, unrelated in itertools.product(own or [None], (0, _HUGE)):
        values = dict.fromkeys(leaves_of(part), unrelated) | dict.fromkeys(own, _USUAL)
        value_of = (values | {growing: _HUGE}).__getitem__
        if substitute(part, value_of) * costs.COVERING_SHARE < substitute(whole, value_of):
            return False
    return True


def is_small_part(part: Expr, whole: Expr) -> bool:
    """Whether touching `part` may cost much less than touching `whole`."""
    return is_large(whole) and not covers(part.size, whole.size)
