"""Routines for general square matrices: LU factors, eigenvalues and Lyapunov equations."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from symtensor.expr.dtypes import BOOL, INT64
from symtensor.expr.node import Expr
from symtensor.expr.op import Sweep, Type
from symtensor.expr.primitives.arranging import arange, eye
from symtensor.expr.primitives.complex_parts import FromParts, is_complex
from symtensor.expr.primitives.decompositions import Decomposition, Part
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.factorisations import Solve, identity_like, triangle
from symtensor.expr.primitives.gathering import Scatter
from symtensor.expr.primitives.markers import known, stop_gradient
from symtensor.expr.primitives.products import adjoint
from symtensor.expr.primitives.promotion import cast
from symtensor.expr.primitives.reductions import Reduce
from symtensor.expr.primitives.routines import StackedOp
from symtensor.expr.primitives.shapes import spread, zeros_of
from symtensor.expr.size import Dim


@dataclass(frozen=True, kw_only=True)
class Lu(Decomposition):
    """Both factors in one matrix, the rows that were swapped, and the final order of the rows."""

    raises: bool = False

    def layout(self, m: Dim, n: Dim) -> tuple[Part, ...]:
        return Part((n, n)), Part((n,), is_real=True), Part((n,), is_real=True)

    def decompose(self, a: np.ndarray) -> Sequence[np.ndarray]:
        from scipy.linalg import get_lapack_funcs

        factors, swaps, _ = get_lapack_funcs("getrf", [a])(a)
        order = list(range(len(a)))
        for i, other in enumerate(swaps):
            order[i], order[other] = order[other], order[i]
        return factors, *np.array([swaps, order], a.real.dtype)

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        (a,) = node.inputs
        (factors, _, order), (d_factors, *_) = self.parts(a, node), self.parts(a, delta)
        d_upper, upper = triangle(d_factors, lower=False), triangle(factors, lower=False)
        lower = factors - upper + identity_like(a)
        below = adjoint(lower) @ (d_factors - d_upper)
        inner = below + triangle(d_upper @ adjoint(upper) - below, lower=False)
        solve = Solve("upper", raises=False)
        permuted = adjoint(solve(upper, adjoint(solve(adjoint(lower), inner))))
        stack = (spread(arange(n), order.shape, [i]) for i, n in enumerate(order.shape[:-1]))
        rows = (*stack, cast(order, INT64))
        sweep.push_gradient_to(a, Scatter(accumulate=True)(zeros_of(a), permuted, *rows))


def from_pairs(x: Expr) -> Expr:
    """Complex numbers, from their parts along the last axis."""
    return FromParts()(x[..., 0], x[..., 1])


class Eig(Decomposition):
    """The eigenvalues, then the right and the left eigenvectors as rows, all as pairs of reals.

    The vectors serve only the derivatives of the values, in which their scales cancel.
    """

    failure = "the eigenvalues did not converge: the matrix must be finite"

    def layout(self, m: Dim, n: Dim) -> tuple[Part, ...]:
        vectors = Part((n, n, 2), is_vectors=True, is_real=True)
        return Part((n, 2), is_real=True), vectors, vectors

    def decompose(self, a: np.ndarray) -> Sequence[np.ndarray]:
        from scipy.linalg import eig

        if not np.isfinite(a).all():
            raise np.linalg.LinAlgError
        values, left, right = eig(a, left=True)
        parts = [values, right.T, left.T] if self.vectors else [values]
        return [part.astype(np.result_type(a, np.complex64)) for part in parts]

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        (a,) = node.inputs
        values, right, left = map(from_pairs, self._all_parts(node))
        d_values, *d_vectors = map(from_pairs, self.parts(a, delta))
        vectors, is_own = right.mT, eye(a.shape[-1], dtype=BOOL)
        inverse = Solve(raises=False)(vectors, identity_like(vectors))
        if d_vectors:
            turns = (adjoint(vectors) @ d_vectors[0].mT) / _gaps(values, is_own).conj()
            scaled = adjoint(inverse) @ where(is_own, d_values[..., None, :], turns)
        else:
            rows = known(_dual_rows(*map(stop_gradient, (values, right, left))), inverse)
            is_used = self.parts(a, cast(sweep.used, node.dtype))[0].any(-1, keepdims=True)
            scaled = d_values[..., None, :] * adjoint(where(is_used, rows, 0))
        gradient = scaled @ adjoint(vectors)
        sweep.push_gradient_to(a, gradient if is_complex(a) else gradient.real)


def _are_close(values: Expr, share: float) -> Expr:
    scale = Reduce("max", (values.ndim - 1,))(abs(values))[..., None, None]
    return abs(values[..., None, :] - values[..., None]) <= share * scale


def _gaps(values: Expr, is_own: Expr) -> Expr:
    """values[j] - values[i], or NaN where that is mostly rounding."""
    is_tied = _are_close(values, float(np.finfo(values.dtype).eps) ** 0.5)
    return where(is_own, 1, where(is_tied, math.nan, values[..., None, :] - values[..., None]))


def _dual_rows(values: Expr, right: Expr, left: Expr) -> Expr:
    """The inverse of the eigenvectors, in which a defective value spoils only its own row."""
    limits = np.finfo(values.dtype)
    overlaps = where(_are_close(values, float(limits.eps) ** 0.5), left.conj() @ right.mT, 0)
    overlaps += float(limits.tiny) ** 0.25 * identity_like(overlaps)
    rows = Solve(raises=False)(overlaps, left.conj())
    # Rounding splits a defective value into close ones, whose derivatives are huge and untrue.
    is_huge = Reduce("max", (rows.ndim - 1,))(abs(rows)) > float(limits.eps) ** -0.4
    is_split = _are_close(values, float(limits.eps) ** 0.125).sum(-1) > 1
    return where((is_huge & is_split)[..., None], math.nan, rows)


class LyapunovBySchur(StackedOp):
    """For real matrices A and Q, stacked: the X with A X A' - X + Q = 0, or NaN if not just one."""

    @property
    def rank(self) -> int:
        return 3

    def infer(self, *inputs: Expr) -> Type:
        (x,) = inputs
        return Type(x.dtype, x.shape[:-3] + x.shape[-2:])

    def evaluate(self, node: Expr, *values: Any) -> Any:
        from scipy.linalg import solve_discrete_lyapunov

        (pairs,) = values
        result = np.full(pairs.shape[:-3] + pairs.shape[-2:], np.nan, node.dtype)
        for at in np.ndindex(pairs.shape[:-3]):
            with warnings.catch_warnings(), suppress(ValueError, RuntimeWarning):
                warnings.filterwarnings("error", "Input .* has an eigenvalue pair")
                result[at] = solve_discrete_lyapunov(*pairs[at], method="bilinear")
        return result
