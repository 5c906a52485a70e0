"""Small powers that round once, as `pow` does, but run in lanes.

Each formula gives a rough value and what its roundings lost, which fused multiply-adds recover.
"""

import math

from . import instructions
from .formula import Term, libm, rounded, select
from .instructions import fma


def small_power(x: Term, exponent: Term) -> Term:
    """Raise x to 3, 4, -2 or -0.5. The exponent is a constant, so only one formula is compiled."""
    if not instructions.has_fma():
        return libm("pow", x, exponent)
    result = _corrected(*_inverse_root(x))
    for known, parts in ((3, _cube(x)), (4, _fourth_power(x)), (-2, _inverse_square(x))):
        result = select(exponent.equals(known), _corrected(*parts), result)
    return result


def _corrected(rough: Term, lost: Term) -> Term:
    # At zero and at infinity the correction is NaN, or has the wrong sign.
    return select(abs(lost) < abs(rough), rough + lost, rough)


def _product(a: Term, b: Term) -> tuple[Term, Term]:
    rough = rounded(a * b)
    return rough, fma(a, b, -rough)


def _cube(x: Term) -> tuple[Term, Term]:
    square, lost_before = _product(x, x)
    rough, lost = _product(square, x)
    return rough, fma(lost_before, x, lost)


def _fourth_power(x: Term) -> tuple[Term, Term]:
    square, lost_before = _product(x, x)
    rough, lost = _product(square, square)
    return rough, fma(lost_before * 2, square, lost)


def _inverse_square(x: Term) -> tuple[Term, Term]:
    inverse = x.like(1) / x
    rough, lost = _product(inverse, inverse)
    return rough, fma(fma(inverse, x, -1) * -2, rough, lost)


def _inverse_root(x: Term) -> tuple[Term, Term]:
    rough = select(x.equals(-math.inf), 0, abs(x.like(1) / x.intrinsic("sqrt")))
    root, lost = _product(x, rough)
    return rough, rounded(rough * -0.5 * fma(lost, rough, fma(root, rough, -1)))
