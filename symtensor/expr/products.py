"""Matrix products."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from symtensor.expr.dtypes import accumulating_dtype
from symtensor.expr.elementwise import where
from symtensor.expr.leaves import as_expr
from symtensor.expr.markers import resize
from symtensor.expr.maths import absorbing_multiply, isfinite
from symtensor.expr.node import Expr, describe
from symtensor.expr.op import Batch, Op, Sweep, Type
from symtensor.expr.origin import DerivativeOrigin, located
from symtensor.expr.promotion import broadcast_shapes, common_dim, promoted, stretch
from symtensor.expr.shapes import reshaped, spread, transposed
from symtensor.expr.size import count

#: A gradient's product in single precision adds up at most this many terms at a time.
LONGEST_PRODUCT = 8192


@dataclass(frozen=True)
class Matmul(Op):
    """The product of matrices, or of equally many in stacks.

    With `of_vectors` it stands for a batch of matrix-vector products, and has their gradient.
    """

    of_vectors: bool = False

    def infer(self, *inputs: Expr) -> Type:
        a, b = inputs
        assert a.dtype == b.dtype and a.shape[:-2] == b.shape[:-2] and a.shape[-1] == b.shape[-2]
        return Type(a.dtype, a.shape[:-1] + b.shape[-1:])

    def evaluate(self, node: Expr, *values: Any) -> Any:
        if values[0].shape[-1] > LONGEST_PRODUCT and sums_gradients(node):
            return np.matmul(*values, dtype=accumulating_dtype(node.dtype)).astype(node.dtype)
        return np.matmul(*values)

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        a, b = node.inputs
        if sweep.wants(a):
            sweep.push_gradient_to(a, gradient_product(delta, adjoint(b), sweep, self.of_vectors))
        if sweep.wants(b):
            sweep.push_gradient_to(b, gradient_product(adjoint(a), delta, sweep, self.of_vectors))

    def batch(self, node: Expr, batch: Batch) -> Expr:
        a, b = batch.inputs
        if node.ndim > 2 or all(batch.batched):
            return self(*batch.all_batched())
        of_vectors = self.of_vectors or _has_vector(*node.inputs)
        if batch.batched[0]:
            return _rows_times(a, b, of_vectors)
        if not of_vectors:
            # As one large product, both the matrices and the results would have to be transposed.
            return self(*batch.all_batched())
        return transposed(_rows_times(b.mT, a.mT, of_vectors), (0, 2, 1))

    def expand(self, *inputs: Expr) -> Expr | None:
        return Matmul()(*inputs) if self.of_vectors else None


def sums_gradients(product: Expr) -> bool:
    """Whether differentiation made this product, in a precision that drifts over a long sum."""
    is_narrow = accumulating_dtype(product.dtype) != product.dtype
    return is_narrow and isinstance(product.origin, DerivativeOrigin)


def _has_vector(a: Expr, b: Expr) -> bool:
    return 1 in (*a.shape[-2:], b.shape[-1])


def _rows_times(stack: Expr, matrix: Expr, of_vectors: bool = False) -> Expr:
    """A stack of matrices times one matrix, as one large product."""
    rows = reshaped(stack, (count(stack.shape[:-1]), stack.shape[-1]))
    return reshaped(Matmul(of_vectors)(rows, matrix), stack.shape[:-1] + matrix.shape[-1:])


def adjoint(x: Expr) -> Expr:
    """The conjugate transpose of the last two axes."""
    return x.mT.conj() if x.dtype.kind == "c" else x.mT


def term_factors(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """Both factors of every term of `a @ b`, along axes (..., row, inner, column)."""
    shape, rank = a.shape + b.shape[-1:], a.ndim
    return spread(a, shape, range(rank)), spread(b, shape, [*range(rank - 2), rank - 1, rank])


def gradient_product(a: Expr, b: Expr, sweep: Sweep, of_vectors: bool = False) -> Expr:
    """`a @ b` in a backward rule. With a vector in it, the zeros that `where` made absorb NaN."""
    if sweep.masked and _has_vector(a, b):
        return absorbing_multiply(*term_factors(a, b)).sum(-2)
    if sweep.masked and of_vectors:
        a, b = _finite_against_zeros(a, b), _finite_against_zeros(b.mT, a.mT).mT
    return Matmul(of_vectors)(a, b)


def _finite_against_zeros(a: Expr, b: Expr) -> Expr:
    """`a`, with 0 for NaN and infinity in the columns that meet only zeros in `a @ b`."""
    return where(isfinite(a) | (b != 0).any(-1)[..., None, :], a, 0)


def matmul(x1: Any, x2: Any) -> Expr:
    """The matrix product, with NumPy's rules for vectors and stacks."""
    left, right = as_expr(x1), as_expr(x2)

    def context() -> str:
        return f"cannot multiply {describe(left)} by {describe(right)}"

    if not left.shape or not right.shape:
        raise located(ValueError, f"{context()}: matmul takes no scalars; use *")
    a, b = promoted(left, right)
    a = reshaped(a, (1, *a.shape)) if a.ndim == 1 else a
    b = reshaped(b, (*b.shape, 1)) if b.ndim == 1 else b
    inner = common_dim([a.shape[-1], b.shape[-2]])
    a = resize(a, (*a.shape[:-1], inner), context)
    b = resize(b, (*b.shape[:-2], inner, b.shape[-1]), context)
    stack = broadcast_shapes([a.shape[:-2], b.shape[:-2]])
    if stack and b.ndim == 2:
        product = _rows_times(a, b)
    else:
        product = Matmul()(*(stretch(x, stack + x.shape[-2:], context) for x in (a, b)))
    rows = left.shape[-2:-1]
    return reshaped(product, stack + rows + (right.shape[-1:] if right.ndim > 1 else ()))
