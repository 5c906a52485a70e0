"""Triangular solves in place, for right-hand sides that are the columns of a row-major matrix.

The sides share the lanes. A few rows at a time stay in registers while the rows that are solved
already are taken from them, so most of the work runs as a matrix product does.
"""

import functools
from typing import Any

from ..jit.ir_builder import Code, Int, Matrix
from ..jit.subroutines import subroutine
from . import blas
from .product_vectors import Vectors, target_registers

# About where OpenBLAS catches up: for several sides, and for one.
_MAX_ORDER, _MAX_VECTOR_ORDER = 160, 64
_TILE_ROWS, _TILE_VECTORS = 4, 3


def _solve_panel(
    vectors: Vectors, count: int, a: Matrix, x: Matrix, n: Int, width: Int, unit_diagonal: Int
) -> None:
    """Solve with the lower triangle, for `width` sides that reach into the last of the vectors."""
    code, builder = vectors.code, vectors.builder
    starts = range(0, count * vectors.lanes, vectors.lanes)
    parts = [(start, width - start if start == starts[-1] else None) for start in starts]

    def load(row: Int) -> list[Any]:
        return [vectors.load(x.at(row, start), lanes) for start, lanes in parts]

    def less(rest: list[Any], row: Int, column: Int, solved: list[Any]) -> list[Any]:
        factor = builder.fneg(vectors.splat(builder.load(a.at(row, column))))
        return [vectors.multiply_add(factor, *pair) for pair in zip(solved, rest, strict=True)]

    def tile(rows: list[Int]) -> None:
        sums = [vector for row in rows for vector in load(row)]
        spans = [slice(i * count, (i + 1) * count) for i in range(len(rows))]
        for column in code.loop(0, rows[0], 1, sums):
            solved = load(column)
            for row, span in zip(rows, spans, strict=True):
                sums[span] = less(sums[span], row, column, solved)
        for i, row in enumerate(rows):
            solved = sums[spans[i]]
            # This loop runs once or not at all.
            for _ in code.loop(unit_diagonal, 1, 1, solved):
                diagonal = vectors.splat(builder.load(a.at(row, row)))
                solved[:] = [builder.fdiv(vector, diagonal) for vector in solved]
            for vector, (start, lanes) in zip(solved, parts, strict=True):
                vectors.store(vector, x.at(row, start), lanes)
            for later, span in zip(rows[i + 1 :], spans[i + 1 :], strict=True):
                sums[span] = less(sums[span], later, row, solved)

    singles = n % _TILE_ROWS
    for row in code.loop(0, singles):
        tile([row])
    for first in code.loop(singles, n, _TILE_ROWS):
        tile([first + row for row in range(_TILE_ROWS)])


def _solve_lower(code: Code, a: Matrix, x: Matrix, n: Int, k: Int, unit_diagonal: Int) -> None:
    vectors = Vectors(code, target_registers(code).lanes)

    def panel(count: int, first: Int, width: Int) -> None:
        _solve_panel(vectors, count, a, x.starting_at(0, first), n, width, unit_diagonal)

    def in_panels() -> None:
        widest = _TILE_VECTORS * vectors.lanes
        whole = k - k % widest
        for first in code.loop(0, whole, widest):
            panel(_TILE_VECTORS, first, code.integer(widest))
        # A mask takes a register, which the widest tile cannot spare.
        for first in code.loop(whole, k, 2 * vectors.lanes):
            width = (k - first).at_most(2 * vectors.lanes)
            one, two = (functools.partial(panel, count, first, width) for count in (1, 2))
            code.branch(width <= vectors.lanes, one, two)

    one_side = Vectors(code, 1), 1, a, x, n, code.integer(1), unit_diagonal
    code.branch(k.equals(1), lambda: _solve_panel(*one_side), in_panels)


@subroutine
def _by_panels(code: Code, a: Matrix, b: Any, n: Int, k: Int, lower: Int, unit: Int) -> None:
    # An upper triangle is a lower one when both axes are read backwards.
    first, step = lower.equals(0).choose(n - 1, 0), lower.equals(0).choose(-1, 1)
    triangle = Matrix(a.at(first, first), a.row_stride * step, a.column_stride * step)
    start = code.builder.gep(b, [(first * k).value])
    _solve_lower(code, triangle, Matrix(start, k * step, code.integer(1)), n, k, unit)


@subroutine
def _by_blas(code: Code, a: Matrix, b: Any, n: Int, k: Int, lower: Int, unit: Int) -> None:
    def letter(condition: Int, letters: str) -> Int:
        return condition.choose(*map(ord, letters))

    # BLAS sees the transpose of whatever is row-major, so it solves for `b` from the right.
    by_rows, is_upper = a.column_stride.equals(1), lower.equals(0)
    part = by_rows.choose(letter(is_upper, "LU"), letter(is_upper, "UL"))
    diagonal = letter(unit.equals(0), "NU")
    one_side = part, letter(by_rows, "TN"), diagonal, n, a.pointer, n, b, 1
    sides = "R", part, letter(by_rows, "NT"), diagonal, k, n, 1.0, a.pointer, n, b, k
    code.branch(
        k.equals(1),
        lambda: blas.call(code, "blas.trsv", *one_side),
        lambda: blas.call(code, "blas.trsm", *sides),
    )


def substitute(code: Code, a: Matrix, b: Any, n: Int, k: Int, lower: Int, unit: Int) -> None:
    """Solve with one triangle of `a`, which is contiguous by rows or by columns.

    `b` has n contiguous rows of k elements. If `unit` is 1, the diagonal is taken to be ones.
    """
    operands = code, a, b, n, k, lower, unit
    is_small = k.equals(1).choose(n <= _MAX_VECTOR_ORDER, n <= _MAX_ORDER)
    code.first_of(
        (n.equals(0) | k.equals(0), lambda: None),
        (is_small, lambda: _by_panels(*operands)),
        (True, lambda: _by_blas(*operands)),
    )


def swap_rows(code: Code, first: Any, second: Any, k: Int) -> None:
    """Exchange two runs of k elements."""

    def swap(vectors: Vectors, start: Int | int, count: Int | None) -> None:
        places = [code.builder.gep(run, [code.integer(start).value]) for run in (first, second)]
        loaded = [vectors.load(place, count) for place in places]
        for vector, place in zip(loaded, reversed(places), strict=True):
            vectors.store(vector, place, count)

    def in_lanes() -> None:
        vectors = Vectors(code, target_registers(code).lanes)
        for start in code.loop(0, k, vectors.lanes):
            swap(vectors, start, (k - start).at_most(vectors.lanes))

    code.branch(k.equals(1), lambda: swap(Vectors(code, 1), 0, None), in_lanes)
