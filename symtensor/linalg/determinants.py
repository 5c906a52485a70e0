"""Determinants, with derivatives of any order that hold at singular matrices too."""

from __future__ import annotations

from typing import Any, NamedTuple

from symtensor.expr.dtypes import BOOL
from symtensor.expr.leaves import Iota
from symtensor.expr.node import Expr
from symtensor.expr.op import Sweep
from symtensor.expr.primitives.arranging import eye, ones
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.factorisations import DetSign, LogAbsDet, identity_like
from symtensor.expr.primitives.gathering import Gather
from symtensor.expr.primitives.markers import stop_gradient
from symtensor.expr.primitives.maths import exp, log, sign
from symtensor.expr.primitives.products import adjoint
from symtensor.expr.primitives.reductions import inexact
from symtensor.expr.primitives.shapes import reshaped, spread
from symtensor.expr.size import count
from symtensor.linalg.precomputed import Precomputed
from symtensor.linalg.solving import square_matrices
from symtensor.loop.mapping import vmap
from symtensor.loop.scan import scan


class SlogdetResult(NamedTuple):
    """The sign of a determinant, and the log of its absolute value."""

    sign: Expr
    logabsdet: Expr


def slogdet(a: Any) -> SlogdetResult:
    """The sign and the log of the absolute determinant: 0 and -inf for a singular matrix."""
    x = square_matrices(inexact(a), "slogdet")
    return SlogdetResult(DetSign()(x), LogAbsDet()(x))


def det(a: Any) -> Expr:
    """The determinant. Its gradient is the matrix of cofactors, whatever the rank of `a`."""
    x = square_matrices(inexact(a), "det")
    if x.shape[-1] == 2:
        return x[..., 0, 0] * x[..., 1, 1] - x[..., 0, 1] * x[..., 1, 0]
    unit, logarithm = slogdet(stop_gradient(x))
    return Det()(x, unit * exp(logarithm))


class Det(Precomputed):
    """The determinant."""

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        a = node.inputs[0]
        stretched = spread(delta, a.shape, range(node.ndim))
        sweep.push_gradient_to(a, sweep.times(stretched, _cofactors(a)))


class Cofactors(Precomputed):
    """The derivatives of the determinant."""

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        # A determinant is linear in each row. So sum(delta * cofactors) is a sum of determinants,
        # each of `a` with one row taken from delta, and their gradients are cofactors again.
        a = node.inputs[0]
        is_taken = eye(a.shape[-1], dtype=BOOL)[:, :, None]
        mixed = where(is_taken, delta[..., None, :, :], adjoint(a).mT[..., None, :, :])
        sweep.push_gradient_to(a, where(is_taken, 0, _cofactors(mixed)).sum(-3))


def _cofactors(a: Expr) -> Expr:
    fixed = stop_gradient(a)
    if a.ndim == 2:
        return Cofactors()(a, _by_elimination(fixed))
    matrices = reshaped(fixed, (count(a.shape[:-2]), *a.shape[-2:]))
    return Cofactors()(a, reshaped(vmap(_by_elimination)(matrices), a.shape))


class _Elimination(NamedTuple):
    """On the rows and columns still free, `rest` is `row_steps @ a @ column_steps.T`."""

    rest: Expr
    row_steps: Expr
    column_steps: Expr
    free_rows: Expr
    free_columns: Expr


def _eliminate_largest(state: _Elimination, _: None) -> tuple[_Elimination, tuple[Expr, ...]]:
    n = state.rest.shape[0]
    positions = Iota(n)()
    largest = where(state.free_rows[:, None] & state.free_columns, abs(state.rest), -1).argmax()
    i, j = largest // n, largest % n
    row, column = Gather()(state.rest, i), Gather()(state.rest.T, j)
    pivot = Gather()(row, j)
    free_rows = state.free_rows & (positions != i)
    free_columns = state.free_columns & (positions != j)
    # With a pivot of 0, all that is left is 0 already.
    down = where(free_rows & (pivot != 0), column / pivot, 0)[:, None]
    across = where(free_columns & (pivot != 0), row / pivot, 0)[:, None]
    left, right = Gather()(state.row_steps, i), Gather()(state.column_steps, j)
    swaps = (free_rows & (positions < i)).sum() + (free_columns & (positions < j)).sum()
    remaining = _Elimination(
        state.rest - down * row,
        state.row_steps - down * left,
        state.column_steps - across * right,
        free_rows,
        free_columns,
    )
    return remaining, (pivot, left, right, swaps)


def _by_elimination(a: Expr) -> Expr:
    """The cofactors of one matrix, from elimination with complete pivoting.

    The transposed inverse is a sum of outer products, each divided by its pivot. Times the
    determinant, each is multiplied by the other pivots instead, which may well be 0.
    """
    n = a.shape[0]
    if n == 0:
        return a
    start = _Elimination(a, identity_like(a), identity_like(a), ones(n, BOOL), ones(n, BOOL))
    _, (pivots, lefts, rights, swaps) = scan(_eliminate_largest, start, length=n, name="cofactors")
    # Logs, as a running product can overflow on its way to a moderate result.
    is_own = eye(n, dtype=BOOL)
    magnitudes = exp(where(is_own, 0, log(abs(pivots))).sum(1))
    others = where(is_own, 1, sign(pivots)).prod(1) * magnitudes
    return (lefts.T * where(swaps.sum() % 2 == 0, others, -others)) @ rights
