"""LU and Cholesky factorisations and triangular solves, in place.

A matrix is the pair (buffer, offset), contiguous and row-major. LAPACK sees its transpose.
Small ones go to the loops of `small_factorisations.py` instead, which leave the same layout.
Pivots need room for 2 n int32s, since SciPy's LAPACK may have 64-bit integers.
"""

from collections.abc import Iterator
from typing import Any

from numba.core import cgutils, types
from numba.core.types.containers import BaseTuple
from numba.extending import intrinsic

from ..jit.ir_builder import (
    INT32,
    INT64,
    Code,
    Int,
    Matrix,
    are_integers,
    float_dtype,
    generator_for,
    is_buffer,
)
from ..jit.subroutines import subroutine
from . import blas, small_factorisations
from .small_factorisations import MAX_ORDER

_PIVOTS_DTYPE = types.int32
_ROWS_AT_ONCE = 2**16  # right-hand sides for each call, which keeps their count within 32 bits


def _are_pivots(pivots: Any) -> bool:
    is_pair = isinstance(pivots, BaseTuple) and len(pivots) == 2 and are_integers(pivots[1])
    return is_pair and is_buffer(pivots[0]) and pivots[0].dtype == _PIVOTS_DTYPE


def _rows(code: Code, pointer: Any, n: Int) -> Matrix:
    return Matrix(pointer, n, code.integer(1))


def _above_diagonal(code: Code, n: Int) -> Iterator[tuple[Int, Int]]:
    for row in code.loop(0, n):
        for column in code.loop(row + 1, n):
            yield row, column


def _has_zero_on_diagonal(code: Code, a: Any, n: Int) -> Any:
    builder, found = code.builder, [cgutils.false_bit]
    for i in code.loop(0, n, 1, found):
        entry = builder.load(_rows(code, a, n).at(i, i))
        found[0] = builder.or_(found[0], builder.fcmp_ordered("==", entry, code.element(0)))
    return found[0]


def _lapack(code: Code, name: str, *arguments: Any) -> Any:
    """Call a LAPACK routine, and return whether it reports a failure."""
    info = cgutils.alloca_once_value(code.builder, INT64(0))
    blas.call(code, f"lapack.{name}", *arguments, info)
    return code.builder.icmp_signed("!=", code.builder.load(info), INT64(0))


def _row_groups(code: Code, b: Any, n: Int, k: Int) -> Iterator[tuple[Any, Int]]:
    for first in code.loop(0, k, _ROWS_AT_ONCE):
        yield _rows(code, b, n).at(first, 0), (k - first).at_most(_ROWS_AT_ONCE)


@subroutine
def _lu_factor(code: Code, a: Any, pivots: Any, n: Int) -> Any:
    # Factoring the transpose would pivot on columns, and disagree with NumPy on what is singular.
    builder, matrix = code.builder, _rows(code, a, n)
    for row, column in _above_diagonal(code, n):
        above, below = matrix.at(row, column), matrix.at(column, row)
        from_above, from_below = builder.load(above), builder.load(below)
        builder.store(from_below, above)
        builder.store(from_above, below)
    code.branch(
        n <= MAX_ORDER,
        lambda: small_factorisations.lu_factor(code, matrix.transposed(), pivots, n),
        lambda: _lapack(code, "getrf", n, n, a, n, pivots),
    )
    return _has_zero_on_diagonal(code, a, n)


@subroutine
def _lu_solve(code: Code, a: Any, pivots: Any, b: Any, n: Int, k: Int) -> None:
    def by_lapack() -> None:
        for rows, count in _row_groups(code, b, n, k):
            _lapack(code, "getrs", "N", n, count, a, n, pivots, rows, n)

    factors, sides = _rows(code, a, n).transposed(), _rows(code, b, n)
    code.branch(
        n <= MAX_ORDER,
        lambda: small_factorisations.lu_solve(code, factors, pivots, sides, n, k),
        by_lapack,
    )


def _build_lu_logabsdet(code: Code, a: Any, n: Int) -> Any:
    builder, total = code.builder, [code.element(0)]
    absolute = builder.module.declare_intrinsic("llvm.fabs", [code.element])
    log = builder.module.declare_intrinsic("llvm.log", [code.element])
    for i in code.loop(0, n, 1, total):
        magnitude = builder.call(absolute, [builder.load(_rows(code, a, n).at(i, i))])
        total[0] = builder.fadd(total[0], builder.call(log, [magnitude]))
    return builder.select(_has_zero_on_diagonal(code, a, n), code.element(float("-inf")), total[0])


def _pivot_stride(code: Code, pivots: Any, n: Int) -> Int:
    """Return 2 if LAPACK wrote 64-bit pivots. No pivot is 0, but the upper half of one is."""
    second = code.builder.load(code.builder.gep(pivots, [(n - 1).at_most(1).value]))
    return code.integer(code.builder.icmp_signed("==", second, INT32(0))).choose(2, 1)


def _build_lu_sign(code: Code, a: Any, pivots: Any, n: Int) -> Any:
    builder, flipped = code.builder, [cgutils.false_bit]
    for i in code.loop(0, n, 1, flipped):
        place = builder.gep(pivots, [(i * _pivot_stride(code, pivots, n)).value])
        pivot = builder.sext(builder.load(place), INT64)
        swapped = builder.icmp_signed("!=", pivot, (i + 1).value)  # LAPACK counts from 1
        entry = builder.load(_rows(code, a, n).at(i, i))
        negative = builder.fcmp_ordered("<", entry, code.element(0))
        flipped[0] = builder.xor(flipped[0], builder.xor(swapped, negative))
    sign = builder.select(flipped[0], code.element(-1), code.element(1))
    return builder.select(_has_zero_on_diagonal(code, a, n), code.element(0), sign)


@subroutine
def _cholesky_factor(code: Code, a: Any, n: Int) -> Any:
    for row, column in _above_diagonal(code, n):
        code.builder.store(code.element(0), _rows(code, a, n).at(row, column))
    with code.builder.if_then((n <= MAX_ORDER).value):
        code.builder.ret(small_factorisations.cholesky_factor(code, _rows(code, a, n), n))
    return _lapack(code, "potrf", "U", n, a, n)


@subroutine
def _triangular_solve(code: Code, a: Any, b: Any, n: Int, k: Int, lower: Int) -> Any:
    triangle = lower.equals(0).choose(ord("L"), ord("U"))

    def solve(rows: Any, count: Int) -> None:
        code.branch(
            count.equals(1),
            lambda: blas.call(code, "blas.trsv", triangle, "T", "N", n, a, n, rows, 1),
            lambda: blas.call(
                code, "blas.trsm", "L", triangle, "T", "N", n, count, 1.0, a, n, rows, n
            ),
        )

    def by_blas() -> None:
        for rows, count in _row_groups(code, b, n, k):
            solve(rows, count)

    matrix, sides = _rows(code, a, n), _rows(code, b, n)
    singular = _has_zero_on_diagonal(code, a, n)
    with code.builder.if_then(code.builder.not_(singular)):
        code.branch(
            n <= MAX_ORDER,
            lambda: small_factorisations.triangular_solve(code, matrix, sides, n, k, lower),
            by_blas,
        )
    return singular


@intrinsic
def lu_factor(typing_context: Any, a: Any, pivots: Any, n: Any) -> Any:
    """Overwrite `a` with its LU factors, and return whether it is singular."""
    if float_dtype([a], 2) and _are_pivots(pivots) and are_integers(n):
        return types.boolean(a, pivots, n), generator_for(_lu_factor)
    return None


@intrinsic
def lu_solve(typing_context: Any, a: Any, pivots: Any, b: Any, n: Any, k: Any) -> Any:
    """Replace each of the k rows of `b` with the x that solves a x = row, after `lu_factor`."""
    if float_dtype([a, b], 2) and _are_pivots(pivots) and are_integers(n, k):
        return types.none(a, pivots, b, n, k), generator_for(_lu_solve)
    return None


@intrinsic
def lu_logabsdet(typing_context: Any, a: Any, n: Any) -> Any:
    """Return log |det a| after `lu_factor`, which is -inf for a singular matrix."""
    if (dtype := float_dtype([a], 2)) and are_integers(n):
        return dtype(a, n), generator_for(_build_lu_logabsdet)
    return None


@intrinsic
def lu_sign(typing_context: Any, a: Any, pivots: Any, n: Any) -> Any:
    """Return the sign of det a after `lu_factor`, which is 0 for a singular matrix."""
    if (dtype := float_dtype([a], 2)) and _are_pivots(pivots) and are_integers(n):
        return dtype(a, pivots, n), generator_for(_build_lu_sign)
    return None


@intrinsic
def cholesky_factor(typing_context: Any, a: Any, n: Any) -> Any:
    """Overwrite `a` with its lower Cholesky factor, and return whether it has none."""
    if float_dtype([a], 2) and are_integers(n):
        return types.boolean(a, n), generator_for(_cholesky_factor)
    return None


@intrinsic
def triangular_solve(typing_context: Any, a: Any, b: Any, n: Any, k: Any, lower: Any) -> Any:
    """Solve as `lu_solve` does with one triangle of `a`, and return whether that is singular."""
    if float_dtype([a, b], 2) and are_integers(n, k) and isinstance(lower, types.Boolean):
        return types.boolean(a, b, n, k, lower), generator_for(_triangular_solve)
    return None
