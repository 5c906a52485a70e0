"""The square root and the logarithm of Hermitian matrices.

Eigenvectors have no derivative at repeated eigenvalues, but these functions do. For any fixed
unitary V, f(A) is V f(V^H A V) V^H. So the eigenvectors are held constant, and f is differentiated
at a diagonal matrix, as the inverse of the square or of the exponential.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from symtensor.expr.dtypes import BOOL
from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr
from symtensor.expr.op import Sweep
from symtensor.expr.primitives import maths
from symtensor.expr.primitives.arranging import eye
from symtensor.expr.primitives.decompositions import Eigh
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.factorisations import failing_where
from symtensor.expr.primitives.markers import stop_gradient
from symtensor.expr.primitives.products import adjoint
from symtensor.expr.primitives.promotion import cast
from symtensor.expr.primitives.reductions import Reduce, inexact
from symtensor.linalg.exponential import second_derivative
from symtensor.linalg.precomputed import Precomputed, Refined
from symtensor.linalg.solving import square_matrices
from symtensor.numpy.diagonals import diagonal

#: By the size of a float, the asymmetry that the rounding of a product or an inverse may leave.
_ASYMMETRY = {4: 3e-5, 8: 1e-10}


def sqrtm(A: Any) -> Expr:
    """The positive semidefinite square root of a symmetric or Hermitian matrix.

    Its derivatives exist at repeated eigenvalues, and are NaN for a singular matrix. A matrix that
    is asymmetric or has a negative eigenvalue, beyond rounding, is a failed factorisation.
    """
    a, w, v, noise = _diagonalised(A, "sqrtm")
    is_negative = w < -4 * _rounding(a) * _largest(abs(w))[..., None]
    w = failing_where(is_negative.any(-1), "sqrtm needs a positive semidefinite matrix", w)
    roots = maths.sqrt(where(w <= noise, 0, w))
    sums = roots[..., None] + roots[..., None, :]
    return _in_basis(RootOfDiagonal(), a, v, roots, where(sums == 0, math.nan, 1 / sums))


def logm(A: Any) -> Expr:
    """The logarithm of a symmetric or Hermitian matrix that is positive definite.

    Its derivatives exist at repeated eigenvalues. A matrix that is asymmetric beyond rounding, or
    has an eigenvalue that is not clearly positive, is a failed factorisation.
    """
    a, w, v, noise = _diagonalised(A, "logm")
    w = failing_where((w <= noise).any(-1), "logm needs a positive definite matrix", w)
    logs = maths.log(w)
    low, high = (pick(w[..., None], w[..., None, :]) for pick in (maths.minimum, maths.maximum))
    gap, log_ratio = high - low, abs(logs[..., None] - logs[..., None, :])
    chords = where(gap < 16 * low, maths.log1p(gap / low), log_ratio) / gap
    return _in_basis(LogOfDiagonal(), a, v, logs, where(gap == 0, 1 / low, chords))


def _largest(x: Expr, axes: int = 1) -> Expr:
    return Reduce("max", tuple(range(x.ndim - axes, x.ndim)))(x)


def _rounding(a: Expr) -> Expr:
    limits = np.finfo(a.dtype)
    return cast(as_expr(a.shape[-1]), limits.dtype) * float(limits.eps)


def _diagonalised(given: Any, name: str) -> tuple[Expr, Expr, Expr, Expr]:
    """The matrices, and as constants their eigenvalues, eigenvectors and the values' errors."""
    a = square_matrices(inexact(given), name)
    fixed, eps = stop_gradient(a), float(np.finfo(a.dtype).eps)
    # Each entry is judged by its own row and column, which may have units of their own.
    scales = maths.sqrt(abs(diagonal(fixed, 0, -2, -1)))
    allowed = _ASYMMETRY[scales.dtype.itemsize] * scales[..., None] * scales[..., None, :]
    allowed += 16 * eps * _largest(abs(fixed), 2)[..., None, None]
    skew = fixed - adjoint(fixed)
    reason = f"{name} needs a symmetric or Hermitian matrix"
    fixed = failing_where((abs(skew) > allowed).any((-2, -1)), reason, fixed - skew / 2)
    w, vh = Eigh().parts(fixed)
    # The error is what rounding the entries may cause, and what the decomposition has added.
    sizes = (abs(vh) * scales[..., None, :]).sum(-1)
    residuals = ((vh @ fixed) * vh.conj()).sum(-1).real - w
    return a, w, adjoint(vh), 2 * eps * sizes * sizes + 2 * abs(residuals)


def _in_basis(op: _OfDiagonal, a: Expr, v: Expr, values: Expr, chords: Expr) -> Expr:
    on_diagonal = where(eye(a.shape[-1], dtype=BOOL), values[..., None], 0)
    inner = op(adjoint(v) @ a @ v, cast(on_diagonal, a.dtype), chords)
    return Refined()(v @ inner @ adjoint(v), (v * values[..., None, :]) @ adjoint(v))


class _OfDiagonal(Precomputed):
    """A function of a matrix that is diagonal at this point, or its derivative in a direction.

    The inputs are the matrix or the direction, the result, and the slopes of the chords between
    eigenvalues. The derivative has the function's value as a fourth.
    """

    def curvature(self, at: Expr, first: Expr, second: Expr) -> Expr:
        """The second derivative of the inverse function, in two directions."""
        raise NotImplementedError(self.name)

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        operand, _, chords, *value = node.inputs
        at = adjoint(value[0] if value else node)
        pulled = self(delta, delta * chords, chords, at)
        sweep.push_gradient_to(operand, pulled)
        if value and sweep.wants(value[0]):
            sweep.push_gradient_to(value[0], -self.curvature(at, adjoint(node), pulled))


class RootOfDiagonal(_OfDiagonal):
    """The inverse of squaring."""

    def curvature(self, at: Expr, first: Expr, second: Expr) -> Expr:
        return first @ second + second @ first


class LogOfDiagonal(_OfDiagonal):
    """The inverse of `expm`."""

    def curvature(self, at: Expr, first: Expr, second: Expr) -> Expr:
        return second_derivative(at, first, second)
