"""Determinants, with derivatives of any order that hold at singular matrices too."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from symtensor.expr.dtypes import BOOL, FLOAT64, INT64
from symtensor.expr.leaves import Iota
from symtensor.expr.node import Expr
from symtensor.expr.op import Sweep
from symtensor.expr.primitives.arranging import eye, ones
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.factorisations import DetSign, LogAbsDet, identity_like
from symtensor.expr.primitives.gathering import Gather
from symtensor.expr.primitives.markers import stop_gradient
from symtensor.expr.primitives.maths import exp, log, sign
from symtensor.expr.primitives.promotion import cast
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
        a = node.inputs[0]
        sweep.push_gradient_to(a, _cofactors_change(a.conj(), delta))


class CofactorsChange(Precomputed):
    """The derivative of the cofactors in the direction that is the third input."""

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        a, _, direction = node.inputs
        sweep.push_gradient_to(direction, _cofactors_change(a.conj(), delta))
        if not sweep.wants(a):
            return
        # A determinant is linear in each row. So its derivative is a sum of determinants, each of
        # `a` with one row taken from the direction, and their gradients are cofactors again.
        is_taken = eye(a.shape[-1], dtype=BOOL)[:, :, None]
        mixed = where(is_taken, direction[..., None, :, :], a[..., None, :, :]).conj()
        changes = _cofactors_change(mixed, where(is_taken, 0, delta[..., None, :, :]))
        sweep.push_gradient_to(a, where(is_taken, 0, changes).sum(-3))


def _for_each(function: Callable[..., Expr], *stacks: Expr) -> Expr:
    """A function of single matrices, without its derivatives."""
    fixed, shape = list(map(stop_gradient, stacks)), stacks[0].shape
    if shape[-1] == 0 or len(shape) == 2:
        return function(*fixed) if shape[-1] != 0 else fixed[0]
    rows = (reshaped(x, (count(shape[:-2]), *shape[-2:])) for x in fixed)
    return reshaped(vmap(function)(*rows), shape)


def _cofactors(a: Expr) -> Expr:
    return Cofactors()(a, _for_each(_by_elimination, a))


def _cofactors_change(a: Expr, direction: Expr) -> Expr:
    return CofactorsChange()(a, _for_each(_change_by_elimination, a, direction), direction)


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


def _diagonalised(a: Expr) -> tuple[Expr, Expr, Expr, Expr]:
    """By complete pivoting: the diagonal of `lefts @ a @ rights.T`, those two, and their sign."""
    n = a.shape[0]
    start = _Elimination(a, identity_like(a), identity_like(a), ones(n, BOOL), ones(n, BOOL))
    _, (pivots, lefts, rights, swaps) = scan(_eliminate_largest, start, length=n, name="cofactors")
    return pivots, lefts, rights, where(swaps.sum() % 2 == 0, 1, -1).astype(a.dtype)


def _products_without(pivots: Expr, left_out: Callable[[Expr], Expr]) -> Expr:
    """Products of all the pivots but some. `left_out` sums a vector over those, for each product.

    They go by logs, as a running product can overflow on its way to a moderate result.
    """
    is_zero = pivots == 0
    logs, units = where(is_zero, 0, log(abs(pivots))), where(is_zero, 1, sign(pivots))
    zeros = cast(is_zero, INT64)
    magnitudes = exp(cast(logs, FLOAT64).sum() - left_out(cast(logs, FLOAT64)))
    return where(left_out(zeros) == zeros.sum(), cast(magnitudes, logs.dtype) * units.prod(), 0)


def _by_elimination(a: Expr) -> Expr:
    """The cofactors of one matrix. Those of a diagonal one are products of the other pivots."""
    pivots, lefts, rights, parity = _diagonalised(a)
    others = _products_without(pivots, lambda x: x) / where(pivots == 0, 1, sign(pivots))
    return (lefts.T * (parity * others)) @ rights


def _change_by_elimination(a: Expr, direction: Expr) -> Expr:
    """The derivative of the cofactors of one matrix, from products of all the pivots but two."""
    pivots, lefts, rights, parity = _diagonalised(a)
    units, is_own = where(pivots == 0, 1, sign(pivots)), eye(a.shape[0], dtype=BOOL)
    others = _products_without(pivots, lambda x: x[:, None] + x) / (units[:, None] * units)
    others, turned = where(is_own, 0, parity * others), lefts @ direction @ rights.T
    diagonal = others @ where(is_own, turned, 0).sum(1)
    return lefts.T @ where(is_own, diagonal, -others * turned.T) @ rights
