"""Discrete Fourier transforms of rows, of any length, in O(n log n).

Complex numbers are pairs of floats. Lengths whose prime factors are small take Stockham's
self-sorting passes. Others become a convolution of such a length, by Bluestein's method.
"""

import math
from typing import Any

from numba import types
from numba.extending import intrinsic

from ..jit.ir_builder import Code, generator_for
from ..jit.subroutines import after, inlined, subroutine
from ..tiles.elementwise import cos, sin, sqrt

#: A pass for a larger prime would cost more than Bluestein's method.
_LARGEST_RADIX = 61
#: How many roots of unity, at most, are found from each sine and cosine.
_LONGEST_RUN = 512
_QUARTER_TURN = math.pi / 2


def _vectorised(name: str) -> Any:
    """Make a loop of `passes.py` callable. Programs with no transform never import it."""

    def build(code: Code, *arguments: Any) -> None:
        from . import passes

        code.call(getattr(passes, name), *arguments)

    def typer(typing_context: Any, *kinds: types.Type) -> Any:
        return types.none(types.StarArgTuple.from_types(kinds)), generator_for(build)

    typer.__name__ = typer.__qualname__ = name
    return intrinsic(typer)


_split_transforms = _vectorised("split_transforms")
_scale_by = _vectorised("scale_by")
_multiply_by = _vectorised("multiply_by")
_untangle = _vectorised("untangle")


@subroutine
def _fourier_root(out: Any, k: int, n: int) -> None:
    """Write exp(-2 pi i k / n). Whole quarter turns are taken out exactly."""
    quarters = (8 * k + n) // (2 * n)
    angle = _QUARTER_TURN * ((4 * k - quarters * n) / n)
    real, imaginary = cos(angle), -sin(angle)
    if quarters & 1:
        real, imaginary = imaginary, -real
    sign = 1.0 - (quarters & 2)
    out[0], out[1] = sign * real, sign * imaginary


@subroutine
def _fourier_roots(roots: Any, exact: Any, n: int) -> None:
    """Write all n roots of unity, each as a product in float64 of a coarse and a fine one."""
    run = 1
    while run < _LONGEST_RUN and 16 * run <= n and run * run < n:
        run *= 2
    fine = after(exact, 2)
    for j in range(run):
        # Less 1, a fine root has more digits: exp(2 i t) - 1 is 2 i sin(t) exp(i t).
        _fourier_root(exact, j, 2 * n)
        fine[2 * j], fine[2 * j + 1] = -2 * exact[1] * exact[1], 2 * exact[0] * exact[1]
    for start in range(0, n, run):
        _fourier_root(exact, start, n)
        real, imaginary, out = exact[0], exact[1], after(roots, 2 * start)
        for j in range(0, 2 * min(run, n - start), 2):
            out[j] = real + (real * fine[j] - imaginary * fine[j + 1])
            out[j + 1] = imaginary + (real * fine[j + 1] + imaginary * fine[j])


@inlined
def _next_radix(n: int) -> int:
    """Return a factor of n, or one that is too large if it has no small one."""
    radix = 4 if n & 3 == 0 else 2 if n & 1 == 0 else 3
    while radix & 1 and radix <= _LARGEST_RADIX and n % radix:
        radix += 2
    return radix


@inlined
def _count_passes(n: int) -> int:
    """Return how many passes a length takes, or -1 if one of its prime factors is too large."""
    passes = 0
    while n > 1:
        radix = _next_radix(n)
        if radix > _LARGEST_RADIX:
            return -1
        n, passes = n // radix, passes + 1
    return passes


@subroutine
def _fourier_by_passes(
    y: Any, x: Any, spare: Any, roots: Any, spacing: int, n: int, passes: int, sign: int
) -> None:
    if passes == 0:
        y[0], y[1] = x[0], x[1]
    stride = 1
    for left in range(passes, 0, -1):
        radix = _next_radix(n)
        n //= radix
        target = y if left & 1 else spare
        _split_transforms(target, x, roots, radix, stride, n, spacing, 1.0 * sign)
        x, stride = target, stride * radix


@inlined
def _convolution_length(n: int) -> int:
    """Return the first of 8, 9, 10, 12 or 15 times a power of 2 that is at least 2 n."""
    unit = 1
    while 15 * unit < 2 * n:
        unit *= 2
    multiple = max((2 * n + unit - 1) // unit, 8)
    return unit * (12 if multiple == 11 else 15 if multiple > 12 else multiple)


@subroutine
def _fourier_chirp(work: Any, exact: Any, n: int, m: int, passes: int) -> None:
    """Write the tables of `_fourier_by_chirp`: the roots, the filter's spectrum and the chirp."""
    spectrum, taps, chirp = after(work, 2 * m), after(work, 4 * m), after(work, 10 * m)
    _fourier_roots(work, exact, m)
    for i in range(2 * m):
        taps[i] = 0
    square, share = 0, 1 / m
    for k in range(n):
        _fourier_root(exact, square, 2 * n)
        chirp[2 * k], chirp[2 * k + 1] = exact[0], exact[1]
        mirror = m - k if k else 0
        taps[2 * k] = taps[2 * mirror] = exact[0] * share
        taps[2 * k + 1] = taps[2 * mirror + 1] = -exact[1] * share
        square += 2 * k + 1
        square -= 2 * n if square >= 2 * n else 0
    _fourier_by_passes(spectrum, taps, after(work, 6 * m), work, 1, m, passes, 1)


@subroutine
def _fourier_by_chirp(y: Any, x: Any, work: Any, n: int, m: int, passes: int, sign: int) -> None:
    padded, product, spare = after(work, 4 * m), after(work, 6 * m), after(work, 8 * m)
    chirp, direction = after(work, 10 * m), 1.0 * sign
    _multiply_by(padded, x, chirp, n, direction)
    for i in range(2 * n, 2 * m):
        padded[i] = 0
    _fourier_by_passes(product, padded, spare, work, 1, m, passes, 1)
    _multiply_by(product, product, after(work, 2 * m), m, direction)
    _fourier_by_passes(padded, product, spare, work, 1, m, passes, -1)
    _multiply_by(y, padded, chirp, n, direction)


@inlined
def _before(staged: Any, x: Any, roots: Any, n: int, is_inverse: int, factor: float) -> None:
    """Turn reals of odd length, or half a spectrum, into the operand of a complex transform."""
    if not is_inverse:
        for i in range(n):
            staged[2 * i], staged[2 * i + 1] = x[i] * factor, 0
    elif n & 1:
        staged[0], staged[1] = x[0] * factor, 0
        for i in range(2, n, 2):
            staged[i] = staged[2 * n - i] = x[i] * factor
            staged[i + 1], staged[2 * n - i + 1] = x[i + 1] * factor, -x[i + 1] * factor
    else:
        staged[0], staged[1] = (x[0] + x[n]) * factor, (x[0] - x[n]) * factor
        _untangle(staged, x, roots, n >> 1, -1.0, factor)


@inlined
def _finish(y: Any, found: Any, roots: Any, n: int, is_inverse: int, factor: float) -> None:
    """Turn the result of a complex transform into reals of odd length, or half a spectrum."""
    if is_inverse:
        for i in range(n):
            y[i] = found[2 * i]
    elif n & 1:
        for i in range(n + 1):
            y[i] = found[i]
        y[1] = 0
    else:
        y[0], y[1] = (found[0] + found[1]) * factor, 0
        y[n], y[n + 1] = (found[0] - found[1]) * factor, 0
        _untangle(y, found, roots, n >> 1, 1.0, factor / 2)


@subroutine
def fourier_rows(
    out: Any,
    x: Any,
    work: Any,
    exact: Any,
    count: int,
    n: int,
    is_real: int,
    is_inverse: int,
    half_powers: int,
) -> None:
    """Transform `count` signals of length n, or their spectra, and divide by n**(half_powers / 2).

    A real signal has half a spectrum. `exact` holds 1026 float64s. `work` holds 8 n floats, or
    33 n if n has a large prime factor.
    """
    factor = 1.0 if half_powers == 0 else 1 / n if half_powers == 2 else 1 / sqrt(1.0 * n)
    sign = 1 - 2 * is_inverse
    signal, spectrum = (n, 2 * (n >> 1) + 2) if is_real else (2 * n, 2 * n)
    given, made = (spectrum, signal) if is_inverse else (signal, spectrum)
    # An even number of reals is taken for half as many complex numbers.
    pairs = is_real & ~n & 1
    length = n >> pairs
    is_staged = is_real & (n | is_inverse) & 1
    is_unfinished = is_real & (n | ~is_inverse) & 1

    roots, staged, found, rest = work, after(work, 2 * n), after(work, 4 * n), after(work, 6 * n)
    passes, padded = _count_passes(length), 0
    if passes >= 0 or pairs:
        _fourier_roots(roots, exact, n)
    if passes < 0:
        padded = _convolution_length(length)
        passes = _count_passes(padded)
        _fourier_chirp(rest, exact, length, padded, passes)

    for row in range(count):
        source, y = after(x, row * given), after(out, row * made)
        if is_staged:
            _before(staged, source, roots, n, is_inverse, factor)
            source = staged
        target = found if is_unfinished else y
        if padded:
            _fourier_by_chirp(target, source, rest, length, padded, passes, sign)
        else:
            _fourier_by_passes(target, source, rest, roots, 1 + pairs, length, passes, sign)
        if is_unfinished:
            _finish(y, found, roots, n, is_inverse, factor)
        elif half_powers and not is_real:
            _scale_by(y, y, n, factor)
