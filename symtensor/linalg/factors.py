"""Factorisations that are kept to solve with later, as in SciPy."""

from __future__ import annotations

from typing import Any

from symtensor.expr.dtypes import INT64
from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.primitives.arranging import arange
from symtensor.expr.primitives.markers import resize
from symtensor.expr.primitives.promotion import cast
from symtensor.expr.primitives.reductions import inexact
from symtensor.expr.primitives.unsymmetric import Lu
from symtensor.linalg.solving import cholesky, solve_triangular, square_matrices
from symtensor.loop.mapping import vmap
from symtensor.loop.scan import fori_loop


def cho_factor(a: Any, lower: bool = False, *, check_finite: bool = False) -> tuple[Expr, bool]:
    """The Cholesky factor from one triangle of `a`, and whether it is the lower, for `cho_solve`.

    The other triangle of the factor is zero.
    """
    return cholesky(square_matrices(a, "cho_factor", ValueError), upper=not lower), bool(lower)


def lu_factor(a: Any, *, check_finite: bool = False) -> tuple[Expr, Expr]:
    """`(lu, piv)` for `lu_solve`: both factors of a square matrix in one, and the swaps of rows.

    Row `i` was swapped with row `piv[i]`. A singular matrix has factors too, but no solution.
    """
    factors, swaps, _ = Lu().parts(square_matrices(inexact(a), "lu_factor", ValueError))
    return factors, swaps.astype("int32")


def lu_solve(
    lu_and_piv: tuple[Any, Any], b: Any, trans: int = 0, *, check_finite: bool = False
) -> Expr:
    """`x` such that `a @ x == b`, from `lu_factor(a)`. `b` is one vector, or matrices.

    `trans` is 1 to solve with the transpose of `a`, and 2 with its conjugate transpose.
    """
    if trans not in (0, 1, 2):
        raise located(ValueError, f"trans must be 0, 1 or 2, not {trans!r}")
    lu, swaps = square_matrices(lu_and_piv[0], "lu_solve", ValueError), as_expr(lu_and_piv[1])
    sides = as_expr(b)
    context = f"cannot solve {describe(lu)} with the swaps {describe(swaps)} for {describe(sides)}"
    if swaps.ndim != lu.ndim - 1 or swaps.dtype.kind not in "iu" or not sides.shape:
        raise located(ValueError, context)
    columns = sides[:, None] if sides.ndim == 1 else sides
    columns = resize(columns, (*columns.shape[:-2], lu.shape[-1], columns.shape[-1]), context)
    solution = _solved(lu, cast(resize(swaps, lu.shape[:-1], context), INT64), columns, trans)
    return solution[..., 0] if sides.ndim == 1 else solution


def _solved(lu: Expr, swaps: Expr, b: Expr, trans: int) -> Expr:
    if lu.ndim > 2:
        axes = [0 if lu.ndim >= b.ndim else None] * 2 + [0 if b.ndim >= lu.ndim else None, None]
        return vmap(_solved, axes)(lu, swaps, b, trans)  # type: ignore[no-any-return]

    def swap(i: Expr, order: Expr) -> Expr:
        return order.at[i].set(order[swaps[i]]).at[swaps[i]].set(order[i])

    order = fori_loop(0, lu.shape[0], swap, arange(lu.shape[0]))
    if not trans:
        return solve_triangular(lu, solve_triangular(lu, b[..., order, :], 0, True, True))
    permuted = solve_triangular(lu, solve_triangular(lu, b, trans), trans, True, True)
    return permuted[..., order.at[order].set(arange(lu.shape[0])), :]
