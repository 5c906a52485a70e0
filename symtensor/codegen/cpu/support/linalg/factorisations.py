"""LU and Cholesky factorisations and triangular solves, in place.

A matrix is the pair (buffer, offset), contiguous and row-major. LAPACK sees its transpose.
Small ones go to the loops of `small_factorisations.py` instead, which leave the same layout.
The caller's code chooses, so that a kernel whose matrices are all small does not import SciPy.
LU factors are stored by columns, and are followed by their n pivots as floats, counted from 1.
"""

from collections.abc import Callable, Iterator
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
from .substitution import substitute, swap_rows

_PIVOTS_DTYPE = types.int32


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


def _lu_factor(code: Code, a: Any, pivots: Any, n: Int, factor: Callable[[], object]) -> None:
    # Factoring the transpose would pivot on columns, and disagree with NumPy on what is singular.
    builder, matrix = code.builder, _rows(code, a, n)
    for row, column in _above_diagonal(code, n):
        above, below = matrix.at(row, column), matrix.at(column, row)
        from_above, from_below = builder.load(above), builder.load(below)
        builder.store(from_below, above)
        builder.store(from_above, below)
    factor()
    for i in code.loop(0, n):
        pivot = builder.load(builder.gep(pivots, [(i * _pivot_stride(code, pivots, n)).value]))
        builder.store(builder.sitofp(pivot, code.element), matrix.at(n, i))


@subroutine
def _small_lu_factor(code: Code, a: Any, pivots: Any, n: Int) -> None:
    columns = _rows(code, a, n).transposed()
    _lu_factor(code, a, pivots, n, lambda: small_factorisations.lu_factor(code, columns, pivots, n))


@subroutine
def _large_lu_factor(code: Code, a: Any, pivots: Any, n: Int) -> None:
    _lu_factor(code, a, pivots, n, lambda: _lapack(code, "getrf", n, n, a, n, pivots))


def _build_lu_factor(code: Code, a: Any, pivots: Any, n: Int) -> None:
    operands = code, a, pivots, n
    code.branch(
        n <= MAX_ORDER, lambda: _small_lu_factor(*operands), lambda: _large_lu_factor(*operands)
    )


def _pivot(code: Code, a: Any, n: Int, row: Int) -> Int:
    """Return the row that took the place of `row`, counted from 0."""
    kept = code.builder.load(_rows(code, a, n).at(n, row))
    return code.integer(code.builder.fptosi(kept, INT64)) - 1


@subroutine
def _pivot_rows(code: Code, a: Any, b: Any, n: Int, k: Int, backwards: Int) -> None:
    """Exchange the rows of `b` as the factorisation did those of `a`, or undo that."""
    sides = _rows(code, b, k)
    for step in code.loop(0, n):
        row = backwards.equals(0).choose(step, n - 1 - step)
        other = _pivot(code, a, n, row)
        with code.builder.if_then((row < other).value):
            swap_rows(code, sides.at(row, 0), sides.at(other, 0), k)


def _build_lu_solve(code: Code, a: Any, b: Any, n: Int, k: Int, transposed: Int) -> None:
    plain, zero, one = transposed.equals(0), code.integer(0), code.integer(1)
    factors = Matrix(a, plain.choose(1, n), plain.choose(n, 1))
    code.branch(plain, lambda: _pivot_rows(code, a, b, n, k, zero))
    substitute(code, factors, b, n, k, one, plain.choose(1, 0))
    substitute(code, factors, b, n, k, zero, plain.choose(0, 1))
    code.branch(plain, lambda: None, lambda: _pivot_rows(code, a, b, n, k, one))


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


def _build_lu_sign(code: Code, a: Any, n: Int) -> Any:
    builder, flipped = code.builder, [cgutils.false_bit]
    for i in code.loop(0, n, 1, flipped):
        swapped = (i < _pivot(code, a, n, i)).value
        entry = builder.load(_rows(code, a, n).at(i, i))
        negative = builder.fcmp_ordered("<", entry, code.element(0))
        flipped[0] = builder.xor(flipped[0], builder.xor(swapped, negative))
    sign = builder.select(flipped[0], code.element(-1), code.element(1))
    return builder.select(_has_zero_on_diagonal(code, a, n), code.element(0), sign)


def _clear_above_diagonal(code: Code, a: Any, n: Int) -> None:
    for row, column in _above_diagonal(code, n):
        code.builder.store(code.element(0), _rows(code, a, n).at(row, column))


@subroutine
def _small_cholesky_factor(code: Code, a: Any, n: Int) -> Any:
    _clear_above_diagonal(code, a, n)
    return small_factorisations.cholesky_factor(code, _rows(code, a, n), n)


@subroutine
def _large_cholesky_factor(code: Code, a: Any, n: Int) -> Any:
    _clear_above_diagonal(code, a, n)
    return _lapack(code, "potrf", "U", n, a, n)


def _build_cholesky_factor(code: Code, a: Any, n: Int) -> Any:
    failed = cgutils.alloca_once(code.builder, cgutils.bool_t)
    code.branch(
        n <= MAX_ORDER,
        lambda: code.builder.store(_small_cholesky_factor(code, a, n), failed),
        lambda: code.builder.store(_large_cholesky_factor(code, a, n), failed),
    )
    return code.builder.load(failed)


def _build_triangular_solve(code: Code, a: Any, b: Any, n: Int, k: Int, lower: Int) -> None:
    substitute(code, _rows(code, a, n), b, n, k, lower, code.integer(0))


@intrinsic(prefer_literal=True)
def lu_factor(typing_context: Any, a: Any, room: Any, n: Any) -> Any:
    """Overwrite `a` with its LU factors, and the n elements after it with the pivots.

    `room` is scratch memory for 2 n int32s, since SciPy's LAPACK may have 64-bit integers.
    """
    if float_dtype([a], 2) and _are_pivots(room) and are_integers(n):
        return types.none(a, room, n), generator_for(_build_lu_factor)
    return None


@intrinsic
def has_zero_diagonal(typing_context: Any, a: Any, n: Any) -> Any:
    """Return whether a triangular matrix, or one that `lu_factor` has factored, is singular."""
    if float_dtype([a], 2) and are_integers(n):
        return types.boolean(a, n), generator_for(_has_zero_on_diagonal)
    return None


@intrinsic(prefer_literal=True)
def lu_solve(typing_context: Any, a: Any, b: Any, n: Any, k: Any, transposed: Any) -> Any:
    """Replace b[n, k] with the x that solves a x = b, or a.T x = b, after `lu_factor`."""
    if float_dtype([a, b], 2) and are_integers(n, k) and isinstance(transposed, types.Boolean):
        return types.none(a, b, n, k, transposed), generator_for(_build_lu_solve)
    return None


@intrinsic
def lu_logabsdet(typing_context: Any, a: Any, n: Any) -> Any:
    """Return log |det a| after `lu_factor`, which is -inf for a singular matrix."""
    if (dtype := float_dtype([a], 2)) and are_integers(n):
        return dtype(a, n), generator_for(_build_lu_logabsdet)
    return None


@intrinsic
def lu_sign(typing_context: Any, a: Any, n: Any) -> Any:
    """Return the sign of det a after `lu_factor`, which is 0 for a singular matrix."""
    if (dtype := float_dtype([a], 2)) and are_integers(n):
        return dtype(a, n), generator_for(_build_lu_sign)
    return None


@intrinsic(prefer_literal=True)
def cholesky_factor(typing_context: Any, a: Any, n: Any) -> Any:
    """Overwrite `a` with its lower Cholesky factor, and return whether it has none."""
    if float_dtype([a], 2) and are_integers(n):
        return types.boolean(a, n), generator_for(_build_cholesky_factor)
    return None


@intrinsic(prefer_literal=True)
def triangular_solve(typing_context: Any, a: Any, b: Any, n: Any, k: Any, lower: Any) -> Any:
    """Solve as `lu_solve` does with one triangle of `a`."""
    if float_dtype([a, b], 2) and are_integers(n, k) and isinstance(lower, types.Boolean):
        return types.none(a, b, n, k, lower), generator_for(_build_triangular_solve)
    return None
