"""The subroutines for products whose sizes are known only at run time.

They choose a kernel on each call, and ask first whether the product is small, as only then does
the time spent choosing count.
"""

import functools
from typing import Any

from ..jit.ir_builder import Code, Int, Matrix
from ..jit.subroutines import subroutine
from . import blas
from .product_kernels import (
    fill_with_zeros,
    inner_product_kernel,
    outer_product_kernel,
    pack_transposed,
)
from .product_vectors import Vectors, target_registers

_NARROW_ROWS, _NARROW_VECTORS = 4, 4
_NARROW_DEPTH = 256  # longer sums are split, which rounds less
_NARROW_ROW_DEPTH = 48  # beyond this, one row waits too long for its few sums
_NARROW_ELEMENTS = 1024  # in a; more repay the set-up of the general kernel
_SHALLOW = 16
_TINY = 4


def _narrow_tile(
    vectors: Vectors, count: int, out: Matrix, a: Matrix, b: Matrix, rows: list[Int], n: Int, k: Int
) -> None:
    """Compute some rows as `count` vectors each, of which the last may overlap the one before."""
    code, builder = vectors.code, vectors.builder
    starts = [*(code.integer(i * vectors.lanes) for i in range(count - 1)), n - vectors.lanes]
    a_rows = [a.starting_at(row, 0) for row in rows]
    sums = [vectors.zero] * (count * len(rows))
    for position in code.loop(0, k, 1, sums):
        loaded = [vectors.gather(b.starting_at(position, start)) for start in starts]
        factors = [vectors.splat(builder.load(row.at(0, position))) for row in a_rows]
        pairs = [(factor, vector) for factor in factors for vector in loaded]
        sums[:] = [
            vectors.multiply_add(*pair, total) for pair, total in zip(pairs, sums, strict=True)
        ]
    places = [out.at(row, start) for row in rows for start in starts]
    for total, place in zip(sums, places, strict=True):
        vectors.store(total, place)


def _narrow_product(code: Code, out: Matrix, a: Matrix, b: Matrix, m: Int, n: Int, k: Int) -> None:
    """Build a product whose rows fit a few registers, with no masks and no set-up.

    The rows of b must be contiguous.
    """
    registers = target_registers(code)

    def multiply(lanes: int, count: int) -> None:
        height = m.known or min(_NARROW_ROWS, registers.accumulators // count)
        for first in code.loop(0, m, height):
            rows = [first, *((first + row).at_most(m - 1) for row in range(1, height))]
            _narrow_tile(Vectors(code, lanes), count, out, a, b, rows, n, k)

    tiles = [(1 << power, 2) for power in range(registers.lanes.bit_length())]
    tiles += [(registers.lanes, count) for count in range(3, _NARROW_VECTORS + 1)]
    cases = [(n <= x * y, functools.partial(multiply, x, y)) for x, y in tiles[:-1]]
    code.first_of(*cases, (True, functools.partial(multiply, *tiles[-1])))


def _small_product(code: Code, out: Matrix, a: Matrix, b: Matrix, m: Int, n: Int, k: Int) -> None:
    """Build a narrow product, for which b either has contiguous rows or is shallow."""
    room = code.stack(_SHALLOW * _NARROW_VECTORS * target_registers(code).lanes)
    packed = Matrix(room, n, code.integer(1))
    in_place = b.column_stride.equals(1)
    code.branch(in_place, lambda: None, lambda: pack_transposed(code, packed, b, k, n))
    pointer = code.builder.select(in_place.value, b.pointer, packed.pointer)
    panel = Matrix(pointer, in_place.choose(b.row_stride, n), packed.column_stride)
    _narrow_product(code, out, a, panel, m, n, k)


def _leave_if_tiny(code: Code, out: Matrix, a: Matrix, b: Matrix, m: Int, n: Int, k: Int) -> None:
    """Finish the routine with a single tile, if that covers the result."""
    is_tiny = (m >= 1) & (m <= _TINY) & (n >= 2) & (n <= _TINY) & (k <= _SHALLOW)
    with code.builder.if_then(is_tiny.value, likely=True):
        later = (code.integer(row).at_most(m - 1) for row in range(1, m.known or _TINY))
        _narrow_tile(Vectors(code, _TINY // 2), 2, out, a, b, [code.integer(0), *later], n, k)
        code.builder.ret_void()


def _is_small(code: Code, b: Matrix, n: Int, k: Int, most_depth: int) -> Int:
    # Full panels of that many vectors suit the general kernel.
    is_narrow = (n >= 1) & (n < _NARROW_VECTORS * target_registers(code).lanes)
    return is_narrow & (k <= b.column_stride.equals(1).choose(most_depth, _SHALLOW))


def _row_operands(code: Code, out: Any, a: Any, step: Int) -> tuple[Matrix, Matrix]:
    one = code.integer(1)
    return Matrix(out, one, one), Matrix(a, one, step)


@subroutine
def _own_row_product(code: Code, out: Any, a: Any, step: Int, b: Matrix, n: Int, k: Int) -> None:
    one = code.integer(1)
    result, row = _row_operands(code, out, a, step)
    along_k = result, Matrix(a, one, one), Matrix(b.pointer, one, b.column_stride), one
    is_contiguous_along_k = step.equals(1) & b.row_stride.equals(1)
    code.first_of(
        (
            _is_small(code, b, n, k, _NARROW_ROW_DEPTH),
            lambda: _small_product(code, result, row, b, one, n, k),
        ),
        (n.equals(0) | k.equals(0), lambda: fill_with_zeros(code, result, one, n)),
        (
            is_contiguous_along_k & n.equals(1),
            lambda: code.call(inner_product_kernel, *along_k, one, k),
        ),
        (
            is_contiguous_along_k & (k >= 2),
            lambda: code.call(inner_product_kernel, *along_k, n, k),
        ),
        (True, lambda: code.call(outer_product_kernel, result, row, b, one, n, k)),
    )


@subroutine
def _serial_row_product(code: Code, out: Any, a: Any, step: Int, b: Matrix, n: Int, k: Int) -> None:
    _leave_if_tiny(code, *_row_operands(code, out, a, step), b, code.integer(1), n, k)
    _own_row_product(code, out, a, step, b, n, k)


@subroutine
def _row_product(code: Code, out: Any, a: Any, step: Int, b: Matrix, n: Int, k: Int) -> None:
    operands = *_row_operands(code, out, a, step), b, code.integer(1), n, k
    _leave_if_tiny(code, *operands)
    _leave_if_large(code, *operands)
    _own_row_product(code, out, a, step, b, n, k)


@subroutine
def _own_matrix_product(
    code: Code, out: Any, step: Int, a: Matrix, b: Matrix, m: Int, n: Int, k: Int
) -> None:
    operands = Matrix(out, step, code.integer(1)), a, b, m, n, k
    is_small = _is_small(code, b, n, k, _NARROW_DEPTH) & (m * k <= _NARROW_ELEMENTS)
    code.first_of(
        (m.equals(1), lambda: _own_row_product(code, out, a.pointer, a.column_stride, b, n, k)),
        (
            n.equals(1) & step.equals(1),
            lambda: _own_row_product(code, out, b.pointer, b.row_stride, a.transposed(), m, k),
        ),
        (is_small, lambda: _small_product(code, *operands)),
        (m.equals(0) | n.equals(0) | k.equals(0), lambda: fill_with_zeros(code, operands[0], m, n)),
        (True, lambda: code.call(outer_product_kernel, *operands)),
    )


@subroutine
def _serial_matrix_product(
    code: Code, out: Any, step: Int, a: Matrix, b: Matrix, m: Int, n: Int, k: Int
) -> None:
    _leave_if_tiny(code, Matrix(out, step, code.integer(1)), a, b, m, n, k)
    _own_matrix_product(code, out, step, a, b, m, n, k)


@subroutine
def _matrix_product(
    code: Code, out: Any, step: Int, a: Matrix, b: Matrix, m: Int, n: Int, k: Int
) -> None:
    operands = Matrix(out, step, code.integer(1)), a, b, m, n, k
    _leave_if_tiny(code, *operands)
    _leave_if_large(code, *operands)
    _own_matrix_product(code, out, step, a, b, m, n, k)


def _leave_if_large(code: Code, out: Matrix, a: Matrix, b: Matrix, m: Int, n: Int, k: Int) -> None:
    """Finish the routine with BLAS, if that is faster and BLAS takes the operands."""
    builder, operands = code.builder, (out, a, b, m, n, k)
    with builder.if_then((m * n * k >= blas.VECTOR_MULTIPLICATIONS).value, likely=False):
        suits_blas = blas.is_worthwhile(m, n, k) & blas.accepts(*operands)
        with builder.if_then(suits_blas.value):
            code.call(blas.blas_product, *operands)
            builder.ret_void()


def call_for_row(
    code: Code, serial: bool, out: Matrix, a: Matrix, b: Matrix, n: Int, k: Int
) -> None:
    """Build out = a @ b, where `a` is one row and `out` is one contiguous row."""
    routine = _serial_row_product if serial else _row_product
    routine(code, out.pointer, a.pointer, a.column_stride, b, n, k)


def call_for_matrix(
    code: Code, serial: bool, out: Matrix, a: Matrix, b: Matrix, m: Int, n: Int, k: Int
) -> None:
    """Build out = a @ b, where `out` has contiguous rows."""
    routine = _serial_matrix_product if serial else _matrix_product
    routine(code, out.pointer, out.row_stride, a, b, m, n, k)
