"""The vectorised loops of a Fourier transform.

`direction` is 1 for the forward transform and -1 for the inverse, which conjugates all roots.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

from ..jit.ir_builder import INT64, Code, Int
from .numbers import Complex, Line, quotient, runs

#: These get a pass of their own, with constant coefficients.
_UNROLLED = (4, 2, 3, 5)

Outputs = Iterator[tuple[Int | int, Complex]]
Inputs = Callable[[Any], Complex]


def _even_butterfly(x: Inputs, radix: int, direction: Any) -> Outputs:
    if radix == 2:
        yield from enumerate([x(0) + x(1), x(0) - x(1)])
        return
    evens, odds = x(0) + x(2), x(1) + x(3)
    near, far = x(0) - x(2), (x(1) - x(3)).turned(direction)
    yield from enumerate([evens + odds, near + far, evens - odds, near - far])


def _odd_butterfly(x: Inputs, radix: int, direction: Any) -> Outputs:
    """Outputs k and radix - k share their sums of cosines and of sines."""
    half = range(1, radix // 2 + 1)
    sums, differences = [x(j) + x(radix - j) for j in half], [x(j) - x(radix - j) for j in half]
    yield 0, sum(sums, x(0))
    for k in half:
        angles = [2 * math.pi * math.remainder(j * k, radix) / radix for j in half]
        even = sum((z * math.cos(angle) for z, angle in zip(sums, angles, strict=True)), x(0))
        first, *rest = (z * math.sin(angle) for z, angle in zip(differences, angles, strict=True))
        odd = sum(rest, first).turned(direction)
        yield from ((k, even + odd), (radix - k, even - odd))


def _looped_butterfly(
    code: Code, x: Inputs, radix: Int, direction: Any, roots: Line, spacing: Int
) -> Outputs:
    """The same for any odd radix, whose roots of unity are `spacing` apart in `roots`."""
    first, stop = x(0), quotient(radix, 2) + 1
    vectors = first.vectors
    for k in code.loop(0, stop):
        carried = [first.value, vectors.zero, INT64(0)]
        for j in code.loop(1, stop, 1, carried):
            even, odd = (Complex(vectors, value) for value in carried[:2])
            turn = k + code.integer(carried[2])
            turn = (turn < radix).choose(turn, turn - radix)
            a, b = x(j), x(radix - j)
            even += (a + b) * roots.part(turn * spacing, 0)
            odd -= (a - b) * roots.part(turn * spacing, 1)
            carried[:] = even.value, odd.value, turn.value
        even, odd = Complex(vectors, carried[0]), Complex(vectors, carried[1]).turned(direction)
        yield from ((k.equals(0).choose(0, radix - k), even - odd), (k, even + odd))


def _pass(
    code: Code,
    target: Any,
    source: Any,
    table: Any,
    radix: Int,
    stride: Int,
    groups: Int,
    spacing: Int,
    direction: Any,
) -> None:
    """Split each of `stride` interleaved transforms into `radix` of length `groups`.

    The roots of unity of the whole length are `spacing` apart in `table`.
    """
    y, x, roots = (Line(code, pointer) for pointer in (target, source, table))
    apart = stride * groups
    for group in code.loop(0, groups):
        turn = group * stride * spacing
        # Loaded here, they stay in registers.
        twiddles = {k: roots[turn * k] for k in range(1, radix.known or 0)}
        for i, width in runs(code, stride):

            def operand(j: Any, first: Int = group * stride + i, width: int = width) -> Complex:
                return x[first + apart * j, width]

            if radix.known is None:
                outputs = _looped_butterfly(code, operand, radix, direction, roots, apart * spacing)
            else:
                butterfly = _odd_butterfly if radix.known % 2 else _even_butterfly
                outputs = butterfly(functools.cache(operand), radix.known, direction)
            for k, value in outputs:
                twiddle = roots[turn * k] if isinstance(k, Int) else twiddles.get(k)
                twiddled = value if twiddle is None else value.times(twiddle, direction)
                y[(group * radix + k) * stride + i] = twiddled


def split_transforms(
    code: Code, target: Any, source: Any, table: Any, radix: Int, *rest: Any
) -> None:
    """Build a pass of Stockham's method, with its own code for each of the common radices."""

    def with_radix(value: Int | int) -> Callable[[], None]:
        return lambda: code.call(_pass, target, source, table, code.integer(value), *rest)

    unrolled = [(radix.equals(value), with_radix(value)) for value in _UNROLLED]
    code.first_of(*unrolled, (True, with_radix(radix)))


def scale_by(code: Code, target: Any, source: Any, n: Int, factor: Any) -> None:
    """Multiply n numbers by a real one."""
    for i, width in runs(code, n):
        Line(code, target)[i] = Line(code, source)[i, width] * factor


def multiply_by(code: Code, target: Any, source: Any, table: Any, n: Int, direction: Any) -> None:
    """Multiply n numbers by those of a table."""
    y, x, factors = (Line(code, pointer) for pointer in (target, source, table))
    for i, width in runs(code, n):
        y[i] = x[i, width].times(factors[i, width], direction)


def untangle(
    code: Code, target: Any, source: Any, table: Any, half: Int, direction: Any, factor: Any
) -> None:
    """Go from the transform of pairs of reals, as `half` complex numbers, to that of the reals.

    The other direction goes back. Both double the result, and leave out elements 0 and `half`.
    """
    y, x, roots = (Line(code, pointer) for pointer in (target, source, table))
    for i, width in runs(code, quotient(half, 2)):
        low, high = i + 1, half - i - width
        a, b = x[low, width] * factor, x[high, width].reversed().conjugate() * factor
        even, odd = a + b, (a - b).times(roots[low, width], direction).turned(direction)
        y[low], y[high] = even + odd, (even - odd).conjugate().reversed()
