"""Matrix products."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from symtensor import costs
from symtensor.expr.dtypes import accumulating_dtype
from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr, describe
from symtensor.expr.op import Batch, Op, Sweep, Type
from symtensor.expr.origin import DerivativeOrigin, located
from symtensor.expr.primitives.markers import resize
from symtensor.expr.primitives.promotion import (
    broadcast_shapes,
    common_dim,
    promoted,
    stretch,
)
from symtensor.expr.primitives.shapes import reshaped, spread, transposed
from symtensor.expr.size import count


@dataclass(frozen=True)
class Matmul(Op):
    """The product of matrices, or of equally many in stacks.

    The zeros of the operand at position `absorbing`, a masked gradient, give zero even against NaN
    or infinity. Where its other elements meet those, the result is not finite.
    """

    absorbing: int | None = None

    def infer(self, *inputs: Expr) -> Type:
        a, b = inputs
        assert a.dtype == b.dtype and a.shape[:-2] == b.shape[:-2] and a.shape[-1] == b.shape[-2]
        return Type(a.dtype, a.shape[:-1] + b.shape[-1:])

    def evaluate(self, node: Expr, *values: Any) -> Any:
        a, b = values
        if self.absorbing == 1:
            return Matmul(0).evaluate(node, b.mT, a.mT).mT
        if self.absorbing == 0:
            is_bad = ~np.isfinite(b)
            plain = Matmul().evaluate(node, a, np.where(is_bad, 0, b))
            return np.where((a != 0) @ is_bad, a @ b, plain) if is_bad.any() else plain
        if a.shape[-1] > costs.LONGEST_PRODUCT and sums_gradients(node):
            return np.matmul(a, b, dtype=accumulating_dtype(node.dtype)).astype(node.dtype)
        return np.matmul(a, b)

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        for position, x in enumerate(node.inputs):
            if sweep.wants(x):
                other = node.inputs[1 - position]
                # Absorbing takes care of the value, and this of its derivatives.
                other = adjoint(sweep.zeroed_like(other, other, is_redundant=True))
                product = Matmul(position if sweep.is_masked else None)
                sweep.push_gradient_to(
                    x, product(other, delta) if position else product(delta, other)
                )

    def batch(self, node: Expr, batch: Batch) -> Expr:
        a, b = batch.inputs
        # One row's NaN must not spoil the gradients of the others.
        is_spoiling = self.absorbing is not None and batch.batched[1 - self.absorbing]
        if node.ndim > 2 or all(batch.batched) or is_spoiling:
            return self(*batch.all_batched())
        if batch.batched[0]:
            return _rows_times(a, b, self)
        if not _has_vector(*node.inputs):
            # As one large product, both the matrices and the results would have to be transposed.
            return self(*batch.all_batched())
        flipped = Matmul(None if self.absorbing is None else 0)
        return transposed(_rows_times(b.mT, a.mT, flipped), (0, 2, 1))


def sums_gradients(product: Expr) -> bool:
    """Whether differentiation made this product, in a precision that drifts over a long sum."""
    is_narrow = accumulating_dtype(product.dtype) != product.dtype
    return is_narrow and isinstance(product.origin, DerivativeOrigin)


def _has_vector(a: Expr, b: Expr) -> bool:
    return 1 in (*a.shape[-2:], b.shape[-1])


def _rows_times(stack: Expr, matrix: Expr, op: Matmul) -> Expr:
    """A stack of matrices times one matrix, as one large product."""
    rows = reshaped(stack, (count(stack.shape[:-1]), stack.shape[-1]))
    return reshaped(op(rows, matrix), stack.shape[:-1] + matrix.shape[-1:])


def adjoint(x: Expr) -> Expr:
    """The conjugate transpose of the last two axes."""
    return x.mT.conj() if x.dtype.kind == "c" else x.mT


def term_factors(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """Both factors of every term of `a @ b`, along axes (..., row, inner, column)."""
    shape, rank = a.shape + b.shape[-1:], a.ndim
    return spread(a, shape, range(rank)), spread(b, shape, [*range(rank - 2), rank - 1, rank])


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
        product = _rows_times(a, b, Matmul())
    else:
        product = Matmul()(*(stretch(x, stack + x.shape[-2:], context) for x in (a, b)))
    rows = left.shape[-2:-1]
    return reshaped(product, stack + rows + (right.shape[-1:] if right.ndim > 1 else ()))
