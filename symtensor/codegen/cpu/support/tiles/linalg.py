"""Factorisations and solves of small square tiles, unrolled.

Each function emits its whole factorisation. The instructions depend on the matrix alone, so LLVM
merges those of several calls on one matrix. Nothing traps: after a failure values are unspecified.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types

from .elementwise import computed, plus_product, rounded_product
from .formula import Term
from .memory import write
from .reductions import reduced
from .registers import (
    BOOL,
    View,
    constant_view,
    joined,
    mapped,
    register_type,
    scalar_of,
    scalar_view,
)
from .singularity import is_doubtful, is_exactly_singular
from .tile import Builtin, Plan, Tile, require, type_of


def _square_dtype(a: types.Type) -> np.dtype:
    is_matrix = isinstance(a, Tile) and len(a.shape) == 2 and a.element.kind == "f"
    require(is_matrix and a.shape[0] == a.shape[1], f"expected a square float tile, not {a}")
    return a.element


def _check_system(a: types.Type, b: types.Type) -> None:
    dtype = _square_dtype(a)
    is_valid = isinstance(b, Tile) and b.element == dtype and len(b.shape) <= 2
    require(is_valid and b.shape[0] == a.shape[0], f"cannot solve {a} for {b}")


def _columns(right: View) -> View:
    return right[:, None] if len(right.shape) == 1 else right


def _rows(matrix: View) -> list[View]:
    return [matrix[i] for i in range(matrix.shape[0])]


def _divided(builder: ir.IRBuilder, a: View, b: View) -> View:
    return mapped(builder, builder.fdiv, a.dtype, a, b)


def _minus_product(builder: ir.IRBuilder, total: View, a: View, b: View) -> View:
    return plus_product(builder, total, computed(builder, "negative", a), b)


def _minus_rounded_product(builder: ir.IRBuilder, total: View, a: View, b: View) -> View:
    """Subtract without fusing, which would leave [[1, 3], [3, 9]] a tiny pivot instead of 0."""
    return computed(builder, "subtract", total, rounded_product(builder, a, b))


def _chosen(builder: ir.IRBuilder, condition: ir.Value, a: View, b: View) -> View:
    return mapped(builder, builder.select, a.dtype, scalar_view(BOOL, condition), a, b)


def _against_zero(builder: ir.IRBuilder, symbol: str, scalars: list[View]) -> list[ir.Value]:
    values = [scalar_of(builder, scalar) for scalar in scalars]
    return [builder.fcmp_ordered(symbol, value, value.type(0.0)) for value in values]


def _magnitude(builder: ir.IRBuilder, x: View) -> ir.Value:
    """Return an integer that orders floats by size, with NaN the largest."""
    bits = ir.IntType(8 * x.dtype.itemsize)
    return builder.bitcast(scalar_of(builder, computed(builder, "absolute", x)), bits)


@dataclass
class _Elimination:
    """The outcome of Gaussian elimination with partial pivoting."""

    matrix: View
    # Only the upper triangle of these rows means anything.
    upper: list[View]
    right: list[View]
    swaps: list[ir.Value]

    @property
    def pivots(self) -> list[View]:
        return [row[i] for i, row in enumerate(self.upper)]

    def is_singular(self, builder: ir.IRBuilder) -> ir.Value:
        has_zero = reduce(builder.or_, _against_zero(builder, "==", self.pivots))
        dtype, n = self.matrix.dtype, len(self.upper)

        def entry(row: int, column: int) -> Term:
            return Term(builder, dtype, scalar_of(builder, self.upper[row][column]))

        doubts = [is_doubtful(entry(k, k), entry(i, k)).value for k in range(n) for i in range(k)]
        if not doubts:
            return has_zero
        found = cgutils.alloca_once_value(builder, has_zero)
        with builder.if_then(reduce(builder.or_, doubts), likely=False):
            spilled = cgutils.alloca_once(builder, register_type(dtype), size=n * n)
            write(builder, spilled, self.matrix)
            is_exact = is_exactly_singular(builder, dtype, spilled, ir.IntType(64)(n))
            builder.store(builder.or_(has_zero, is_exact), found)
        return builder.load(found)


def _eliminate(builder: ir.IRBuilder, a: View, b: View | None = None) -> _Elimination:
    upper = _rows(a)
    right = [] if b is None else _rows(b)
    sides = [upper, right] if right else [upper]
    swaps = []
    choose = partial(_chosen, builder)
    for k in range(len(upper)):
        below = range(k + 1, len(upper))
        largest = _magnitude(builder, upper[k][k])
        for i in below:
            candidate = _magnitude(builder, upper[i][k])
            swap = builder.icmp_signed(">", candidate, largest)
            largest = builder.select(swap, candidate, largest)
            swaps.append(swap)
            for rows in sides:
                rows[k], rows[i] = choose(swap, rows[i], rows[k]), choose(swap, rows[k], rows[i])
        for i in below:
            factor = _divided(builder, upper[i][k], upper[k][k])
            upper[i] = _minus_rounded_product(builder, upper[i], factor, upper[k])
            if right:
                right[i] = _minus_product(builder, right[i], factor, right[k])
    return _Elimination(a, upper, right, swaps)


def _substitute(builder: ir.IRBuilder, a: list[View], b: list[View], lower: bool) -> View:
    """Solve a triangular system given by its rows."""
    order = range(len(a)) if lower else range(len(a) - 1, -1, -1)
    x = list(b)
    for done, i in enumerate(order):
        for j in order[:done]:
            x[i] = _minus_product(builder, x[i], a[i][j], x[j])
        x[i] = _divided(builder, x[i], a[i][i])
    return joined(np.stack, x)


@Builtin
def solve(a: types.Type, b: types.Type) -> Plan:
    """Solve a @ x = b; the result is unspecified if `a` is singular."""
    _check_system(a, b)

    def emit(builder: ir.IRBuilder, matrix: View, right: View) -> View:
        system = _eliminate(builder, matrix, _columns(right))
        solution = _substitute(builder, system.upper, system.right, lower=False)
        return solution.rearranged(np.reshape, right.shape)

    return b, emit


@Builtin
def solve_triangular(a: types.Type, b: types.Type, lower: types.Type) -> Plan:
    """Solve a @ x = b, reading only one triangle of `a`."""
    _check_system(a, b)
    require(isinstance(lower, types.BooleanLiteral), f"expected True or False, not {lower}")

    def emit(builder: ir.IRBuilder, matrix: View, right: View, _: View) -> View:
        solution = _substitute(builder, _rows(matrix), _rows(_columns(right)), lower.literal_value)
        return solution.rearranged(np.reshape, right.shape)

    return b, emit


@Builtin
def is_singular(a: types.Type) -> Plan:
    """Tell whether the matrix is exactly singular, or LU meets a pivot of zero all the same."""
    _square_dtype(a)

    def emit(builder: ir.IRBuilder, matrix: View) -> View:
        return scalar_view(BOOL, _eliminate(builder, matrix).is_singular(builder))

    return types.boolean, emit


@Builtin
def logabsdet(a: types.Type) -> Plan:
    """Return the logarithm of the determinant's magnitude, -inf if `a` is singular."""
    dtype = _square_dtype(a)

    def emit(builder: ir.IRBuilder, matrix: View) -> View:
        system = _eliminate(builder, matrix)
        sizes = computed(builder, "absolute", joined(np.stack, system.pivots))
        total = reduced(builder, "add", computed(builder, "log", sizes), 0)
        return _chosen(builder, system.is_singular(builder), constant_view(dtype, -np.inf), total)

    return type_of(dtype, ()), emit


@Builtin
def det_sign(a: types.Type) -> Plan:
    """Return the sign of the determinant, 0 if `a` is singular."""
    dtype = _square_dtype(a)

    def emit(builder: ir.IRBuilder, matrix: View) -> View:
        system = _eliminate(builder, matrix)
        negative = reduce(builder.xor, system.swaps + _against_zero(builder, "<", system.pivots))
        sign = _chosen(builder, negative, constant_view(dtype, -1), constant_view(dtype, 1))
        return _chosen(builder, system.is_singular(builder), constant_view(dtype, 0), sign)

    return type_of(dtype, ()), emit


def _cholesky(builder: ir.IRBuilder, a: View) -> tuple[View, list[View]]:
    """Return the lower factor, and the numbers whose square roots are its diagonal."""
    n = a.shape[0]
    factor = [[constant_view(a.dtype, 0)] * n for _ in range(n)]
    squares = []
    for i in range(n):
        for j in range(i + 1):
            # This order, and the inverse, are OpenBLAS's, so that the same matrices fail.
            terms = [rounded_product(builder, factor[i][k], factor[j][k]) for k in range(j)]
            rest = a[i, j]
            if terms:
                total = reduce(partial(computed, builder, "add"), terms)
                rest = computed(builder, "subtract", rest, total)
            if j < i:
                inverse = _divided(builder, constant_view(a.dtype, 1), factor[j][j])
                factor[i][j] = rounded_product(builder, rest, inverse)
            else:
                squares.append(rest)
                factor[i][i] = computed(builder, "sqrt", rest)
    return joined(np.stack, [joined(np.stack, row) for row in factor]), squares


@Builtin
def cholesky(a: types.Type) -> Plan:
    """Return the lower Cholesky factor; the result is unspecified if `a` is indefinite."""
    _square_dtype(a)
    return a, lambda builder, matrix: _cholesky(builder, matrix)[0]


@Builtin
def is_indefinite(a: types.Type) -> Plan:
    """Tell whether the Cholesky factorisation fails. As in NumPy, NaN passes through it."""
    _square_dtype(a)

    def emit(builder: ir.IRBuilder, matrix: View) -> View:
        _, squares = _cholesky(builder, matrix)
        return scalar_view(BOOL, reduce(builder.or_, _against_zero(builder, "<=", squares)))

    return types.boolean, emit
