"""Linear systems, and the factorisations that solve them."""

from __future__ import annotations

from typing import Any

import numpy as np

from symtensor.expr.dtypes import BOOL
from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.primitives.arranging import eye
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.factorisations import Cholesky, Solve, identity_like
from symtensor.expr.primitives.markers import resize
from symtensor.expr.primitives.products import adjoint
from symtensor.expr.primitives.promotion import broadcast_shapes, common_dim, promoted, stretch
from symtensor.expr.primitives.reductions import inexact


def square_matrices(a: Any, name: str, error: type[ValueError] = np.linalg.LinAlgError) -> Expr:
    """The argument `a` of the function `name`, with one size for its last two axes."""
    x = as_expr(a)
    context = f"{name} needs square matrices, not {describe(x)}"
    if x.ndim < 2 or (isinstance(gap := x.shape[-1] - x.shape[-2], int) and gap):
        raise located(error, context)
    n = common_dim(x.shape[-2:])
    return resize(x, (*x.shape[:-2], n, n), context)


def _solve(matrices: Expr, right_side: Any, triangle: str | None) -> Expr:
    a, b = promoted(inexact(matrices), inexact(right_side))
    context = f"cannot solve {describe(a)} for {describe(b)}"
    if not b.shape:
        raise located(ValueError, f"{context}: it needs a vector or matrices")
    columns = b[:, None] if b.ndim == 1 else b
    n = common_dim([a.shape[-1], columns.shape[-2]])
    stack = broadcast_shapes([a.shape[:-2], columns.shape[:-2]])
    operands = []
    for x, tail in ((a, (n, n)), (columns, (n, columns.shape[-1]))):
        x = resize(x, x.shape[:-2] + tail, context)
        operands.append(stretch(x, stack + tail, lambda: context))
    solution = Solve(triangle)(*operands)
    return solution[..., 0] if b.ndim == 1 else solution


def solve(a: Any, b: Any) -> Expr:
    """`x` such that `a @ x == b`. `b` is one vector, or matrices."""
    return _solve(square_matrices(a, "solve"), b, None)


def inv(a: Any) -> Expr:
    """The inverse."""
    x = square_matrices(inexact(a), "inv")
    return Solve()(x, identity_like(x))


def cholesky(a: Any, *, upper: bool = False) -> Expr:
    """The lower factor from the lower triangle of `a`, or the upper from the upper."""
    x = square_matrices(inexact(a), "cholesky")
    return Cholesky()(x.mT).mT if upper else Cholesky()(x)


def solve_triangular(
    a: Any,
    b: Any,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    *,
    check_finite: bool = False,
) -> Expr:
    """`x` such that `a @ x == b`, reading only the upper or the lower triangle of `a`.

    `trans` is 1 or "T" to solve with its transpose, and 2 or "C" with its conjugate transpose.
    NaN and infinity pass into the result, whatever `check_finite` says.
    """
    if trans not in (0, "N", 1, "T", 2, "C"):
        raise located(ValueError, f'trans must be 0, 1, 2, "N", "T" or "C", not {trans!r}')
    x = square_matrices(a, "solve_triangular", ValueError)
    if unit_diagonal:
        x = where(eye(x.shape[-1], dtype=BOOL), 1, x)
    if trans not in (0, "N"):
        x, lower = x.mT if trans in (1, "T") else adjoint(x), not lower
    return _solve(x, b, "lower" if lower else "upper")


def cho_solve(c_and_lower: tuple[Any, bool], b: Any, *, check_finite: bool = False) -> Expr:
    """`x` such that `a @ x == b`, from a Cholesky factor of `a` and whether it is the lower.

    NaN and infinity pass into the result, whatever `check_finite` says.
    """
    given, is_lower = c_and_lower
    factor, right_side = square_matrices(given, "cho_solve", ValueError), as_expr(b)
    lower, upper = (factor, adjoint(factor)) if is_lower else (adjoint(factor), factor)
    # Between the two solves, a stack of vectors must not be taken for a matrix.
    columns = right_side[:, None] if right_side.ndim == 1 else right_side
    solution = _solve(upper, _solve(lower, columns, "lower"), "upper")
    return solution[..., 0] if right_side.ndim == 1 else solution
