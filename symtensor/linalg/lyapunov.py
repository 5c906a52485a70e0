"""The discrete Lyapunov equation in O(n³), with another such equation as its derivative."""

from __future__ import annotations

from typing import Any

import numpy as np

from symtensor.expr.evaluate import evaluate
from symtensor.expr.graph import toposort
from symtensor.expr.leaves import constant
from symtensor.expr.node import Expr, describe
from symtensor.expr.op import Sweep
from symtensor.expr.primitives.arranging import concatenate, eye, stack
from symtensor.expr.primitives.complex_parts import FromParts, is_complex
from symtensor.expr.primitives.factorisations import Solve, failing_where
from symtensor.expr.primitives.markers import resize
from symtensor.expr.primitives.maths import isfinite
from symtensor.expr.primitives.products import adjoint
from symtensor.expr.primitives.promotion import broadcast_together, promoted
from symtensor.expr.primitives.reductions import inexact
from symtensor.expr.primitives.routines import MatrixFormula
from symtensor.expr.primitives.shapes import reshaped
from symtensor.expr.primitives.unsymmetric import LyapunovBySchur
from symtensor.linalg.solving import square_matrices
from symtensor.loop.branching import cond, while_loop

#: Up to this order, solving for all n * n unknowns at once needs no loop and no library.
_LARGEST_DIRECT = 4
#: So many doublings sum the series of any matrix whose eigenvalues are within 1 - 1e-10.
_MOST_DOUBLINGS = 40
_SINGULAR = "the Lyapunov equation is singular: a product of two eigenvalues is 1"


def solve_discrete_lyapunov(a: Any, q: Any) -> Expr:
    """`x` such that `a @ x @ a.conj().T - x + q == 0`."""
    x, noise = (square_matrices(m, "solve_discrete_lyapunov", ValueError) for m in (a, q))
    x, noise = promoted(inexact(x), inexact(noise))
    n = x.shape[-1]
    noise = resize(noise, (*noise.shape[:-2], n, n), f"{describe(noise)} must match {describe(x)}")
    x, noise = broadcast_together([x, noise])
    solution = Lyapunov()(x, noise)
    is_given = (isfinite(x) & isfinite(noise)).all((-2, -1))
    return failing_where(is_given & ~isfinite(solution).all((-2, -1)), _SINGULAR, solution)


class Lyapunov(MatrixFormula):
    """The solution for `a` and `q`, which is NaN if there is not just one."""

    def evaluate(self, node: Expr, *values: Any) -> Any:
        result = np.empty(values[0].shape, node.dtype)
        for at in np.ndindex(result.shape[:-2]) if result.size else ():
            roots = [_solution(*(constant(value[at]) for value in values))]
            (result[at],) = evaluate(toposort(roots), roots, {}, {})
        return result

    def expand(self, *inputs: Expr) -> Expr | None:
        return _solution(*inputs) if inputs[0].ndim == 2 else None

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        a, q = node.inputs
        d_q = self(adjoint(a), delta)
        sweep.push_gradient_to(q, d_q)
        if sweep.wants(a):
            sweep.push_gradient_to(a, d_q @ a @ adjoint(node) + adjoint(d_q) @ a @ node)


def _solution(a: Expr, q: Expr) -> Expr:
    n = a.shape[0]
    if isinstance(n, int) and n <= _LARGEST_DIRECT:
        pairs = reshaped(a[:, None, :, None] * a.conj()[None, :, None, :], (n * n, n * n))
        system = eye(n * n, dtype=a.dtype) - pairs
        return reshaped(Solve(raises=False)(system, reshaped(q, (n * n, 1))), (n, n))
    x, is_accurate = _by_doubling(a, q)
    return cond(is_accurate, lambda: x, lambda: _by_schur(a, q))  # type: ignore[no-any-return]


def _by_doubling(a: Expr, q: Expr) -> tuple[Expr, Expr]:
    """The sum of a^k q a'^k, which converges for a stable `a`, and whether that is the solution."""
    eps = float(np.finfo(a.dtype).eps)

    def largest(x: Expr) -> Expr:
        return abs(x).max(initial=0)

    def goes_on(now: tuple[Expr, Expr, Expr]) -> Expr:
        power, _, steps = now
        return (eps < largest(power)) & (largest(power) < 1 / eps) & (steps < _MOST_DOUBLINGS)

    def double(now: tuple[Expr, Expr, Expr]) -> tuple[Expr, Expr, Expr]:
        power, total, steps = now
        return power @ power, total + power @ total @ adjoint(power), steps + 1

    power, x, _ = while_loop(goes_on, double, (a, q, 0))
    # The powers of a matrix that is far from normal lose digits, which the residual shows.
    allowed = 100 * eps * a.shape[0] * largest(x)
    return x, (largest(power) <= eps) & (largest(a @ x @ adjoint(a) - x + q) <= allowed)


def _by_schur(a: Expr, q: Expr) -> Expr:
    if not is_complex(a):
        return LyapunovBySchur()(stack([a, q]))

    def as_real(z: Expr) -> Expr:
        return concatenate([concatenate(row, 1) for row in ([z.real, -z.imag], [z.imag, z.real])])

    n, x = a.shape[0], _by_schur(as_real(a), as_real(q))
    return FromParts()(x[:n, :n], x[n:, :n])
