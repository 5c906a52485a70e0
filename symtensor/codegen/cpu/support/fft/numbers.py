"""Complex numbers as LLVM vectors, whose lanes hold real and imaginary parts in turn."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

from ..jit.ir_builder import Code, Int
from ..linalg.product_vectors import Vectors, target_registers

#: Wider vectors would have to wait for more passes until they are full.
_WIDEST_BYTES = 32


@dataclass(frozen=True)
class Complex:
    """Some neighbouring complex numbers. A float beside them is a Python or an LLVM scalar."""

    vectors: Vectors
    value: Any

    def _with(self, value: Any) -> Complex:
        return Complex(self.vectors, value)

    def _spread(self, x: Any) -> Any:
        return self.vectors.splat(self.vectors.code.element(x) if isinstance(x, float) else x)

    def _by_parts(self, real: float, imaginary: float) -> Any:
        return ir.Constant(self.vectors.type, [real, imaginary] * (self.vectors.lanes // 2))

    def _picked(self, lanes: Sequence[int]) -> Any:
        return self.vectors.shuffle(self.value, self.value, lanes)

    def __add__(self, other: Complex) -> Complex:
        return self._with(self.vectors.builder.fadd(self.value, other.value, flags=["contract"]))

    def __sub__(self, other: Complex) -> Complex:
        return self._with(self.vectors.builder.fsub(self.value, other.value, flags=["contract"]))

    def _lanes_times(self, factors: Any) -> Complex:
        return self._with(self.vectors.builder.fmul(self.value, factors, flags=["contract"]))

    def __mul__(self, factor: Any) -> Complex:
        return self._lanes_times(self._spread(factor))

    def _swapped(self) -> Complex:
        return self._with(self._picked([lane ^ 1 for lane in range(self.vectors.lanes)]))

    def _signs(self, direction: Any) -> Any:
        return self.vectors.builder.fmul(self._spread(direction), self._by_parts(1.0, -1.0))

    def turned(self, direction: Any) -> Complex:
        """Multiply by -i if `direction` is 1, and by i if it is -1."""
        return self._swapped()._lanes_times(self._signs(direction))

    def times(self, other: Complex, direction: Any) -> Complex:
        """Multiply by `other`, which may be one number. A `direction` of -1 conjugates it."""
        lanes, own = range(self.vectors.lanes), other.vectors.lanes
        real, imaginary = (other._picked([(i & -2) % own + part for i in lanes]) for part in (0, 1))
        crossing = self.vectors.builder.fmul(imaginary, self._signs(direction))
        return self._lanes_times(real) - self._swapped()._lanes_times(crossing)

    def conjugate(self) -> Complex:
        """Negate the imaginary parts."""
        return self._lanes_times(self._by_parts(1.0, -1.0))

    def reversed(self) -> Complex:
        """Put the numbers in the opposite order."""
        return self._with(self._picked([lane ^ 1 for lane in reversed(range(self.vectors.lanes))]))


class Line:
    """Complex numbers in memory. `line[i, width]` is `width` of them, and `line[i]` just one."""

    def __init__(self, code: Code, pointer: Any) -> None:
        self.code, self.pointer = code, pointer

    def address(self, index: Int | int, part: int = 0) -> Any:
        """Return the address of a number's real part, or of its imaginary one."""
        return self.code.builder.gep(self.pointer, [(self.code.integer(index) * 2 + part).value])

    def part(self, index: Int | int, part: int) -> Any:
        """Load a number's real part, or its imaginary one."""
        return self.code.builder.load(self.address(index, part))

    def __getitem__(self, where: Int | int | tuple[Int | int, int]) -> Complex:
        index, width = where if isinstance(where, tuple) else (where, 1)
        vectors = Vectors(self.code, 2 * width)
        return Complex(vectors, vectors.load(self.address(index)))

    def __setitem__(self, index: Int | int, numbers: Complex) -> None:
        numbers.vectors.store(numbers.value, self.address(index))


def runs(code: Code, count: Int) -> Iterator[tuple[Int, int]]:
    """Build loops over range(count), as pairs (index, width): in full vectors, then one by one."""
    width = min(target_registers(code).lanes, _WIDEST_BYTES // code.itemsize) // 2
    whole = count - count % width if width > 1 else code.integer(0)
    for index in code.loop(0, whole, width):
        yield index, width
    for index in code.loop(whole, count):
        yield index, 1


def quotient(a: Int, b: Int | int) -> Int:
    """Divide integers that are not negative."""
    divisor = b if isinstance(b, Int) else Int(a.builder, b)
    if a.known is not None and divisor.known is not None:
        return Int(a.builder, a.known // divisor.known)
    return Int(a.builder, a.builder.udiv(a.value, divisor.value))
