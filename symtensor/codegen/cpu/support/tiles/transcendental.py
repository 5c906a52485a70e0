"""exp, log and their relatives as vector arithmetic, within 3 ulp.

They sit on the critical path of recurrences, so the formulas keep chains of dependent operations
short. Special values are handled by selects that run beside the main chain. Scalars use
the same formulas, which are about as fast as the C library's, so that a result does not depend on
how many lanes it was computed in.

Only the reduction of arguments relies on a multiply-add that rounds once. On a processor without
one, it uses constants in parts so short that their products are exact.
"""

import math
from collections.abc import Sequence

import numpy as np

from . import instructions
from .coefficients import (
    DOUBLE,
    ERF_SPLIT,
    SHORT_HALF_PI,
    SHORT_LARGEST_ANGLE,
    SINGLE,
    Coefficients,
)
from .formula import Term, at_least, at_most, libm, outlined, select
from .instructions import fma

LN2 = math.log(2)
# A constant term that costs nothing: LLVM drops the addition of -0.0, but not that of 0.0.
_NOTHING = -0.0


def exp(x: Term) -> Term:
    """Return e**x."""
    # A result of 0 is selected and not reached by underflow, which is slow on some processors.
    vanishes = x < _underflow(x)
    x = at_most(x, _overflow(x))
    if instructions.has_avx512():
        return select(vanishes, 0, _exp_by_table(x))
    shifted, _, r = _reduce_by_ln2(at_least(x, _underflow(x)))
    # Two factors reach the subnormals and infinity, which one cannot.
    both = shifted.bits() + 2 * _bias(x)
    half = both >> 1
    first, second = ((part << _fraction_bits(x)).as_float() for part in (half, both - half))
    return _exp_near_zero(r) * first * select(vanishes, 0, second)


def expm1(x: Term) -> Term:
    """Return e**x - 1."""
    shifted, _, r = _reduce_by_ln2(at_least(at_most(x, _overflow(x)), -_saturation(x)))
    rest = fma(r * r, _polynomial(r, _coefficients(x).expm1), r)
    # 2**n itself overflows before the result does.
    half_scale = _power_of_two(shifted, -1)
    half = fma(half_scale, rest, half_scale - 0.5)
    return select(abs(x) < float(np.finfo(x.dtype).eps) / 4, x, half + half)


def tanh(x: Term) -> Term:
    """Return the hyperbolic tangent, by the addition formula for x = n ln(2) / 2 + r."""
    size = at_most(abs(x), _saturation(x) / 2)
    shifted, n = _round_product(size, 2 / LN2)
    # Rounding ln(2) moves x by under 0.3 ulp, which tanh does not amplify.
    parts = [LN2] if instructions.has_fma() else _coefficients(x).short_ln2
    r = _subtract_multiple(size, n, [part / 2 for part in parts])
    z = r * r
    rest = fma(r * z, _polynomial(z, _coefficients(x).tanh), r)
    # tanh(n ln(2) / 2) = below / above.
    scale = _power_of_two(shifted)
    below, above = scale - 1, scale + 1
    return (fma(above, rest, below) / fma(below, rest, above)).intrinsic("copysign", x)


def sigmoid(x: Term) -> Term:
    """Return e**x / (e**x + 1)."""
    shifted, _, r = _reduce_by_ln2(at_least(at_most(x, _saturation(x)), _underflow(x)))
    rest = _polynomial(r, (_NOTHING, 1, *_coefficients(x).expm1))
    # Both parts of the fraction are enlarged, so that only the quotient can be subnormal.
    headroom = 64
    scale = select(x < _underflow(x), 0, _power_of_two(shifted, headroom))
    return fma(scale, rest, scale) / fma(scale, rest, scale + 2.0**headroom)


def erf(x: Term) -> Term:
    """Return the error function."""
    table = _coefficients(x)
    size = at_most(abs(x), table.erf_saturation)
    near = fma(size, _polynomial(size * size, table.erf), size)
    shifted, _, r = _reduce_by_ln2(_polynomial(size - ERF_SPLIT, table.log_erfc))
    far = fma(-_power_of_two(shifted), _exp_near_zero(r), 1)
    return select(size > ERF_SPLIT, far, near).intrinsic("copysign", x)


def log(x: Term) -> Term:
    """Return the natural logarithm."""
    exponent, mantissa = _split(x)
    return _log_of_parts(exponent, mantissa, mantissa - 1)


def log1p(x: Term) -> Term:
    """Return log(1 + x)."""
    total = x + 1
    exponent, mantissa = _split(total)
    # What rounding the sum took from its logarithm. That is NaN where the result is infinite.
    lost = (x - (total - 1)) / total
    leading = (mantissa - 1) + select(lost.equals(lost), lost, 0)
    return _log_of_parts(exponent, mantissa, leading).intrinsic("copysign", x)


def sin(x: Term) -> Term:
    """Return the sine."""
    sign = x.bits() & x.like(-0.0).bits()
    return _mend_large_angles("sin", x, (_sine(abs(x), 0).bits() ^ sign).as_float())


def cos(x: Term) -> Term:
    """Return the cosine."""
    return _mend_large_angles("cos", x, _sine(x, 1))


def _coefficients(x: Term) -> Coefficients:
    return SINGLE if x.dtype.itemsize == 4 else DOUBLE


def _fraction_bits(x: Term) -> int:
    return np.finfo(x.dtype).nmant


def _bias(x: Term) -> int:
    return np.finfo(x.dtype).maxexp - 1


def _overflow(x: Term) -> float:
    """A little above where e**x becomes infinite."""
    return (_bias(x) + 1.25) * LN2


def _underflow(x: Term) -> float:
    """Where e**x rounds to zero."""
    return -(_bias(x) + _fraction_bits(x)) * LN2


def _saturation(x: Term) -> float:
    """A little above where 1 + e**x rounds to e**x."""
    return (_fraction_bits(x) + 4) * LN2


def _polynomial(x: Term, coefficients: Sequence[float]) -> Term:
    """Evaluate by Estrin's scheme, lowest power first."""
    terms = [x.like(coefficient) for coefficient in coefficients]
    # For three terms Horner's rule is as shallow, and saves a power that might be subnormal.
    while len(terms) > 3:
        paired = [fma(high, x, low) for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms = paired + terms[2 * len(paired) :]
        x = x * x
    total = terms.pop()
    for term in reversed(terms):
        total = fma(total, x, term)
    return total


def _round_product(x: Term, factor: float, unit: float = 1) -> tuple[Term, Term]:
    """Round x * factor to n, a multiple of `unit`.

    Return a float whose low bits count the units in two's complement, and n.
    """
    shift = 1.5 * 2 ** _fraction_bits(x) * unit
    shifted = fma(x, factor, shift)
    return shifted, shifted - shift


def _reduce_by_ln2(x: Term, unit: float = 1) -> tuple[Term, Term, Term]:
    """Write x as n ln(2) + r. Return both forms of n from `_round_product`, and r."""
    shifted, n = _round_product(x, 1 / LN2, unit)
    parts = (
        (LN2, _coefficients(x).ln2_rest) if instructions.has_fma() else _coefficients(x).short_ln2
    )
    return shifted, n, _subtract_multiple(x, n, parts)


def _subtract_multiple(x: Term, n: Term, parts: Sequence[float]) -> Term:
    """Return x - n * sum(parts), one part at a time."""
    for part in parts:
        x = fma(n, -part, x)
    return x


def _reduce_by_half_pi(x: Term, n: Term) -> Term:
    """Return x - n pi / 2."""
    if instructions.has_fma():
        return _subtract_multiple(x, n, _coefficients(x).half_pi)
    if x.dtype.itemsize == 8:
        return _subtract_multiple(x, n, SHORT_HALF_PI)
    # A float32 has too few bits to share between n and a part.
    wide_x, wide_n = (term.cast("fpext", np.dtype(np.float64)) for term in (x, n))
    return _subtract_multiple(wide_x, wide_n, SHORT_HALF_PI[:2]).cast("fptrunc", x.dtype)


def _largest_angle(x: Term) -> float:
    """Return how far `_reduce_by_half_pi` is accurate."""
    return min(
        _coefficients(x).largest_angle, math.inf if instructions.has_fma() else SHORT_LARGEST_ANGLE
    )


def _power_of_two(shifted: Term, offset: int = 0) -> Term:
    """Return 2**(n + offset), which must be a normal number."""
    return ((shifted.bits() + (_bias(shifted) + offset)) << _fraction_bits(shifted)).as_float()


def _exp_by_table(x: Term) -> Term:
    """Return e**x on AVX-512, where a table in registers halves the polynomial."""
    steps = instructions.TABLE_SIZE
    shifted, n, r = _reduce_by_ln2(x, 1 / steps)
    entry = instructions.look_up([2 ** (step / steps) for step in range(steps)], shifted)
    rest = _polynomial(r, (_NOTHING, 1, *_coefficients(x).narrow_expm1))
    return instructions.scale(fma(entry, rest, entry), n)


def _exp_near_zero(r: Term) -> Term:
    return _polynomial(r, (1, 1, *_coefficients(r).expm1))


def _split(x: Term) -> tuple[Term, Term]:
    """Write x as 2**exponent * mantissa, with the mantissa in [0.75, 1.5).

    Where log(x) is not finite, one of the two carries that into the result.
    """
    if instructions.has_avx512():
        mantissa = instructions.mantissa_of(x)
        return instructions.exponent_of(x) - instructions.exponent_of(mantissa), mantissa
    width = _fraction_bits(x)
    subnormal = x < float(np.finfo(x.dtype).smallest_normal)
    normal = select(subnormal, x * 2.0**width, x)
    # Adding half the fraction's range carries into the exponent from a mantissa of 1.5 on.
    carried = normal.bits() + (1 << width - 1)
    mantissa = ((carried & (1 << width) - 1) + x.like(0.75).bits()).as_float()
    # AVX2 cannot convert 64-bit integers, so the exponent goes into the low bits of a float.
    shift = x.like(2.0**width)
    shifted = ((carried >> width) | shift.bits()).as_float()
    exponent = shifted - select(subnormal, shift + (_bias(x) + width), shift + _bias(x))
    exponent = select(x < math.inf, exponent, x)
    special = select(x.equals(0), -math.inf, x.like(math.nan))
    return select(x > 0, exponent, special), mantissa


def _log_of_parts(exponent: Term, mantissa: Term, leading: Term) -> Term:
    """Return exponent * ln(2) + log(mantissa) + leading - (mantissa - 1)."""
    # log(1 + f) = 2 atanh(s), and 2 s = f - s f, which damps the error of the division.
    f = mantissa - 1
    s = f / (mantissa + 1)
    z = s * s
    head = fma(-s, f, fma(exponent, LN2, leading))
    return fma(s * z, _polynomial(z, _coefficients(f).log), head)


def _sine(x: Term, quarter_turns: int) -> Term:
    """Return sin(x + quarter_turns * pi / 2), for angles that are not too large."""
    table = _coefficients(x)
    shifted, n = _round_product(x, 2 / math.pi)
    r = _reduce_by_half_pi(x, n)
    z = r * r
    sine = fma(r * z, _polynomial(z, table.sin), r)
    cosine = fma(z, _polynomial(z, table.cos), 1)
    quadrant = shifted.bits() + quarter_turns
    result = select((quadrant & 1).equals(0), sine, cosine)
    sign = (quadrant << 8 * x.dtype.itemsize - 2) & x.like(-0.0).bits()
    return (result.bits() ^ sign).as_float()


def _mend_large_angles(name: str, x: Term, result: Term) -> Term:
    """Replace `result` by the C library's in the rare lanes that need a longer pi."""

    def slowly(angle: Term) -> Term:
        return libm(name, angle)

    slowly.__name__ = f"{name}_of_large_angles"
    builder, large = x.builder, abs(x) > _largest_angle(x)
    fast_block = builder.block
    with builder.if_then(large.any(), likely=False):
        mended = select(large, outlined(slowly, x, inline=False), result)
        slow_block = builder.block
    merged = builder.phi(x.value.type)
    merged.add_incoming(result.value, fast_block)
    merged.add_incoming(mended.value, slow_block)
    return x.holding(merged)
