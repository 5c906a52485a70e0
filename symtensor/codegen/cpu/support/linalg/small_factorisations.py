"""Factorisations as plain loops, for matrices so small that LAPACK's set-up dominates.

They choose pivots and treat NaN as the tiles of `tiles/linalg.py` do.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from ..jit.ir_builder import INT32, Code, Int, Matrix
from ..tiles.formula import Term
from ..tiles.singularity import is_doubtful, is_exactly_singular
from .product_vectors import Vectors

MAX_ORDER = 32  # about where OpenBLAS catches up

_UPDATE_LANES = 4


def _swap(builder: ir.IRBuilder, first: Any, second: Any) -> None:
    from_first, from_second = builder.load(first), builder.load(second)
    builder.store(from_second, first)
    builder.store(from_first, second)


def _subtract_multiple(code: Code, target: Any, source: Any, factor: Any, count: Int) -> None:
    """Build target -= factor * source for contiguous runs.

    It is not fused, which would leave an exactly singular matrix a tiny pivot instead of 0.
    """
    builder = code.builder
    # Runs shrink from their start. Vectors that line up with the end meet earlier stores whole.
    singles = count % _UPDATE_LANES
    for start, stop, lanes in ((0, singles, 1), (singles, count, _UPDATE_LANES)):
        vectors = Vectors(code, lanes)
        factors = vectors.splat(factor)
        for i in code.loop(start, stop, lanes):
            place = builder.gep(target, [i.value])
            term = builder.fmul(factors, vectors.load(builder.gep(source, [i.value])))
            vectors.store(builder.fsub(vectors.load(place), term), place)


def _pivot_row(code: Code, a: Matrix, column: Int, n: Int) -> Int:
    """Find the first of the largest entries from the diagonal down. NaN is the largest of all."""
    builder, bits = code.builder, ir.IntType(8 * code.itemsize)
    without_sign = bits(2 ** (bits.width - 1) - 1)
    best = [column.value, bits(0)]
    for row in code.loop(column, n, 1, best):
        magnitude = builder.and_(
            builder.bitcast(builder.load(a.at(row, column)), bits), without_sign
        )
        is_larger = builder.icmp_signed(">", magnitude, best[1])
        best[:] = [
            builder.select(is_larger, row.value, best[0]),
            builder.select(is_larger, magnitude, best[1]),
        ]
    return code.integer(best[0])


def lu_factor(code: Code, a: Matrix, pivots: Any, n: Int) -> None:
    """Factor a matrix with contiguous columns as getrf does. A zero pivot stays in place."""
    builder = code.builder
    original = Matrix(code.stack(MAX_ORDER**2), code.integer(1), n)
    for column in code.loop(0, n):
        for row in code.loop(0, n):
            builder.store(builder.load(a.at(row, column)), original.at(row, column))
    for step in code.loop(0, n):
        chosen, following = _pivot_row(code, a, step, n), step + 1
        builder.store(builder.trunc((chosen + 1).value, INT32), builder.gep(pivots, [step.value]))
        for column in code.loop(0, chosen.equals(step).choose(0, n)):
            _swap(builder, a.at(step, column), a.at(chosen, column))
        pivot = builder.load(a.at(step, step))
        for row in code.loop(following, n):
            builder.store(builder.fdiv(builder.load(a.at(row, step)), pivot), a.at(row, step))
        for column in code.loop(following, n):
            runs = a.at(following, column), a.at(following, step)
            _subtract_multiple(code, *runs, builder.load(a.at(step, column)), n - following)
    _mark_if_singular(code, a, original, n)


def _mark_if_singular(code: Code, factors: Matrix, original: Matrix, n: Int) -> None:
    """Give an exactly singular matrix the pivot of zero that rounding may have denied it."""
    builder, dtype, in_doubt = code.builder, np.dtype(f"f{code.itemsize}"), [cgutils.false_bit]
    for column in code.loop(1, n, 1, in_doubt):
        pivot, so_far = Term(builder, dtype, builder.load(factors.at(column, column))), [*in_doubt]
        for row in code.loop(0, column, 1, so_far):
            above = pivot.holding(builder.load(factors.at(row, column)))
            so_far[0] = builder.or_(so_far[0], is_doubtful(pivot, above).value)
        in_doubt[:] = so_far
    with (
        builder.if_then(in_doubt[0], likely=False),
        builder.if_then(is_exactly_singular(builder, dtype, original.pointer, n.value)),
    ):
        builder.store(code.element(0), factors.at(n - 1, n - 1))


def cholesky_factor(code: Code, a: Matrix, n: Int) -> Any:
    """Factor the lower triangle, whose rows are contiguous, and return whether that failed."""
    builder, failed = code.builder, [cgutils.false_bit]
    root = builder.module.declare_intrinsic("llvm.sqrt", [code.element])
    for step in code.loop(0, n, 1, failed):

        def rest(row: Int, step: Int = step) -> Any:
            # Terms are summed apart and scaled by an inverse, as in OpenBLAS, so that the same
            # matrices fail.
            total = [code.element(0)]
            for k in code.loop(0, step, 1, total):
                term = builder.fmul(builder.load(a.at(row, k)), builder.load(a.at(step, k)))
                total[0] = builder.fadd(total[0], term)
            return builder.fsub(builder.load(a.at(row, step)), total[0])

        square = rest(step)
        failed[0] = builder.or_(failed[0], builder.fcmp_ordered("<=", square, code.element(0)))
        diagonal = builder.call(root, [square])
        builder.store(diagonal, a.at(step, step))
        inverse = builder.fdiv(code.element(1), diagonal)
        for row in code.loop(step + 1, n):
            builder.store(builder.fmul(rest(row), inverse), a.at(row, step))
    return failed[0]
