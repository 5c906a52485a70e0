"""Banded systems, by elimination with partial pivoting in a window that slides down the band."""

from __future__ import annotations

from typing import Any

import numpy as np

from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.primitives.arranging import concatenate, stack, zeros
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.factorisations import failing_where
from symtensor.expr.primitives.markers import resize, stop_gradient
from symtensor.expr.primitives.promotion import promoted
from symtensor.expr.primitives.reductions import inexact
from symtensor.expr.primitives.shapes import slice_axis
from symtensor.loop.scan import scan


def solve_banded(l_and_u: tuple[int, int], ab: Any, b: Any, *, check_finite: bool = False) -> Expr:
    """`x` such that `a @ x == b`, where `a` has `l` diagonals below its main one and `u` above.

    `ab[u + i - j, j]` is `a[i, j]`; its corners are not read. `b` is a vector or a matrix. The
    time and the memory, of derivatives too, are in proportion to the number of rows.
    """
    if len(l_and_u) != 2 or not all(isinstance(k, int | np.integer) and k >= 0 for k in l_and_u):
        raise located(ValueError, f"l_and_u must be two ints that are not negative, not {l_and_u}")
    below, above = map(int, l_and_u)
    band, sides = promoted(inexact(as_expr(ab)), inexact(as_expr(b)))
    context = f"cannot solve {describe(band)} as the band {l_and_u} for {describe(sides)}"
    if band.ndim != 2 or sides.ndim not in (1, 2):
        raise located(ValueError, context)
    n, columns = band.shape[1], sides[:, None] if sides.ndim == 1 else sides
    band = resize(band, (below + above + 1, n), context)
    columns = resize(columns, (n, columns.shape[1]), context)
    upper, reduced = _eliminated(_rows(band, below, above), _padded(columns, 0, below), below)
    solution = _substituted(upper, reduced)
    solution = failing_where((upper[:, 0] == 0).any(), "the matrix is singular", solution)
    return solution[:, 0] if sides.ndim == 1 else solution


def _padded(x: Expr, before: int, after: int) -> Expr:
    ends = (zeros((count, *x.shape[1:]), x.dtype) for count in (before, after))
    return concatenate([next(ends), x, next(ends)])


def _rows(band: Expr, below: int, above: int) -> Expr:
    """Row `i` of the matrix from column `i - below` on, followed by `below` rows of zeros."""
    width, n = below + above + 1, band.shape[1]
    padded = _padded(band.T, below, above)
    rows = stack([slice_axis(padded, 0, j, n)[:, -1 - j] for j in range(width)], 1)
    return _padded(rows, 0, below)


def _eliminated(rows: Expr, sides: Expr, below: int) -> tuple[Expr, Expr]:
    """The rows of the upper factor from its diagonal on, and the right sides that go with them."""
    n = rows.shape[0] - below
    if not below:
        return rows, sides

    def eliminate(window: tuple[Expr, Expr], new: tuple[Expr, Expr]) -> tuple[Any, Any]:
        sizes = abs(stop_gradient(concatenate([window[0][:, 0], new[0][:1]])))
        is_pivot = (np.arange(below) == sizes.argmax())[:, None]
        # The new row takes the place of the pivot's, unless it is the pivot's itself.
        others = [where(is_pivot, row, old) for old, row in zip(window, new, strict=True)]
        top, side = (
            where(is_pivot.any(), where(is_pivot, old, 0).sum(0), row)
            for old, row in zip(window, new, strict=True)
        )
        factors = others[0][:, :1] / top[0]
        left = (others[0] - factors * top)[:, 1:]
        shifted = concatenate([left, zeros((below, 1), left.dtype)], 1)
        return (shifted, others[1] - factors * side), (top, side)

    first = stack([_padded(rows[i, below - i :], 0, below - i) for i in range(below)])
    later = tuple(slice_axis(x, 0, below, n) for x in (rows, sides))
    return scan(eliminate, (first, slice_axis(sides, 0, 0, below)), later, name="eliminate")[1]  # type: ignore[no-any-return]


def _substituted(upper: Expr, sides: Expr) -> Expr:
    reach = upper.shape[1] - 1
    if reach == 0:
        return sides / upper

    def substitute(later: Expr, row: tuple[Expr, Expr]) -> tuple[Expr, Expr]:
        weights, side = row
        x = (side - (weights[1:, None] * later).sum(0)) / weights[0]
        return concatenate([x[None], later[:-1]]), x

    start = zeros((reach, sides.shape[1]), sides.dtype)
    return scan(substitute, start, (upper, sides), reverse=True, name="substitute")[1]  # type: ignore[no-any-return]
