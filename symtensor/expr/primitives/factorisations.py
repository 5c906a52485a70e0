"""Primitives that factorise square matrices, or stacks of them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from symtensor.expr.leaves import Iota
from symtensor.expr.node import Expr
from symtensor.expr.op import Batch, Op, Sweep, Type
from symtensor.expr.origin import located
from symtensor.expr.primitives.arranging import eye
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.maths import isfinite, isnan
from symtensor.expr.primitives.products import Matmul, adjoint
from symtensor.expr.primitives.shapes import reshaped, spread, transposed


def identity_like(a: Expr) -> Expr:
    """Identity matrices of the type of `a`."""
    return spread(eye(a.shape[-1], dtype=a.dtype), a.shape, [a.ndim - 2, a.ndim - 1])


def triangle(a: Expr, lower: bool) -> Expr:
    """One triangle of `a`, with the diagonal."""
    rows, columns = Iota(a.shape[-2])()[:, None], Iota(a.shape[-1])()
    return where(rows >= columns if lower else rows <= columns, a, 0)


def folded(gradient: Expr) -> Expr:
    """The gradient of a lower triangle, whose entries stand for their mirror images too."""
    return triangle(gradient + adjoint(gradient), True) * (1 - identity_like(gradient) / 2)


def _used_part(factor: Expr, a: Expr, sweep: Sweep) -> Expr:
    """A triangular `factor`, with the identity in the rows of `a` that do not reach the result."""
    used, unit = sweep.zeroed_like(factor, a), identity_like(factor)
    return factor if used is factor else used + (unit - sweep.zeroed_like(unit, a))


@dataclass(frozen=True, kw_only=True)
class Factorisation(Op):
    """An op that fails for some matrices. Unless `raises`, their results are NaN instead."""

    raises: bool = True
    error: type[Exception] = np.linalg.LinAlgError
    failure: ClassVar[str]

    @property
    def can_fail(self) -> bool:  # type: ignore[override]
        return self.raises

    def independent_axes(self, node: Expr) -> int:
        return node.inputs[0].ndim - 2

    def one(self, *matrices: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def evaluate(self, node: Expr, *values: Any) -> Any:
        result = np.empty(values[-1].shape, node.dtype)
        for at in np.ndindex(result.shape[:-2]):
            try:
                result[at] = self.one(*(value[at] for value in values))
            except np.linalg.LinAlgError:
                if self.raises:
                    raise located(self.error, self.failure, node.origin) from None
                result[at] = np.nan
        return result


@dataclass(frozen=True)
class Solve(Factorisation):
    """`x` with `a @ x == b`, for matrices `b`. With a `triangle`, only that part of `a` is read."""

    triangle: str | None = None  # "lower" or "upper"
    #: Whether it solves with the conjugate transpose of a general `a`, by the factors of `a`.
    adjoint: bool = False
    failure = "the matrix is singular"

    def infer(self, *inputs: Expr) -> Type:
        return inputs[1].type

    def one(self, *matrices: np.ndarray) -> np.ndarray:
        a, b = matrices
        a = a.conj().T if self.adjoint else a
        if self.triangle is None or not b.size:
            return np.linalg.solve(a, b) if self.triangle is None else b
        from scipy.linalg import solve_triangular

        return solve_triangular(a, b, lower=self.triangle == "lower", check_finite=False)

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        a, b = node.inputs
        if self.triangle is None:
            d_b = Solve(adjoint=not self.adjoint, raises=self.raises)(a, delta)
        else:
            flipped = Solve("upper" if self.triangle == "lower" else "lower", raises=self.raises)
            d_b = flipped(adjoint(_used_part(a, a, sweep)), delta)
        sweep.push_gradient_to(b, d_b)
        if not sweep.wants(a):
            return
        x = sweep.zeroed_like(node, b)
        if self.triangle is not None and not sweep.keeps_masks:
            # Forward mode cannot know what will be read, so it keeps each NaN to its own element.
            x, lost = where(isfinite(node), node, 0), where(isfinite(node), 0, delta * node)
            sweep.push_gradient_to(a, where(identity_like(a), lost.sum(-1, keepdims=True), 0))
        d_a = -Matmul()(x, adjoint(d_b)) if self.adjoint else -Matmul()(d_b, adjoint(x))
        sweep.push_gradient_to(a, triangle(d_a, self.triangle == "lower") if self.triangle else d_a)

    def batch(self, node: Expr, batch: Batch) -> Expr:
        a, b = batch.inputs
        if batch.batched[0] or a.ndim > 2:
            return self(*batch.all_batched())
        size, rows, columns = b.shape
        solved = self(a, reshaped(transposed(b, (1, 0, 2)), (rows, size * columns)))
        return transposed(reshaped(solved, (rows, size, columns)), (1, 0, 2))


@dataclass(frozen=True)
class Cholesky(Factorisation):
    """The lower factor, from the lower triangle."""

    failure = "the matrix is not positive definite"

    def infer(self, *inputs: Expr) -> Type:
        return inputs[0].type

    def one(self, *matrices: np.ndarray) -> np.ndarray:
        return np.linalg.cholesky(matrices[0])

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        (a,) = node.inputs
        if sweep.keeps_masks:
            gradient = _of_cholesky(_used_part(node, a, sweep), delta)
        else:
            # As for a triangular solve, forward mode keeps each NaN to its own element.
            is_lost = isnan(node)
            sound = where(is_lost, identity_like(node), node)
            gradient = where(is_lost, delta * node, _of_cholesky(sound, where(is_lost, 0, delta)))
        sweep.push_gradient_to(a, gradient)


def _of_cholesky(factor: Expr, delta: Expr) -> Expr:
    upper, solve = adjoint(factor), Solve("upper", raises=False)
    inner = triangle(upper @ triangle(delta, True), True) * (1 - identity_like(factor) / 2)
    return folded(adjoint(solve(upper, adjoint(solve(upper, inner)))))


@dataclass(frozen=True)
class MatrixCheck(Cholesky):
    """The factor of [[1]] or [[-1]]: a check that fails as factorisations do, for `reason`."""

    reason: str

    @property
    def failure(self) -> str:  # type: ignore[override]
        return self.reason


def failing_where(
    is_invalid: Expr, reason: str, x: Expr, error: type[Exception] = np.linalg.LinAlgError
) -> Expr:
    """`x`, or a failed factorisation for each place in its stack at which `is_invalid` holds."""
    sign = where(is_invalid, -1, 1).astype(np.finfo(x.dtype).dtype)
    one = MatrixCheck(reason, error=error)(sign[..., None, None])
    return x * reshaped(one, is_invalid.shape + (1,) * (x.ndim - is_invalid.ndim))


@dataclass(frozen=True)
class LogAbsDet(Op):
    """The log of the absolute determinant: -inf for a singular matrix, with a NaN gradient."""

    def infer(self, *inputs: Expr) -> Type:
        return Type(np.finfo(inputs[0].dtype).dtype, inputs[0].shape[:-2])

    def independent_axes(self, node: Expr) -> int:
        return node.ndim

    def evaluate(self, node: Expr, *values: Any) -> Any:
        return np.linalg.slogdet(values[0])[1]

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        (a,) = node.inputs
        inverse = Solve(raises=False)(a, identity_like(a))
        sweep.push_gradient_to(a, sweep.times(spread(delta, a.shape, range(node.ndim)), inverse.mT))


@dataclass(frozen=True)
class DetSign(Op):
    """The sign of the determinant."""

    def infer(self, *inputs: Expr) -> Type:
        return Type(inputs[0].dtype, inputs[0].shape[:-2])

    def independent_axes(self, node: Expr) -> int:
        return node.ndim

    def evaluate(self, node: Expr, *values: Any) -> Any:
        return np.linalg.slogdet(values[0])[0]

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        (a,) = node.inputs
        if a.dtype.kind == "c":
            # The phase is exp(i * angle), and the angle is the imaginary part of log(det(a)).
            d_angle = spread(sweep.times(delta, node).imag, a.shape, range(node.ndim))
            inverse = Solve(raises=False)(a, identity_like(a))
            sweep.push_gradient_to(a, sweep.times(1j * d_angle, inverse.mT))
