"""Building matrices and their products."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from symtensor.arguments.shapes import with_rank
from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.primitives.arranging import zeros
from symtensor.expr.primitives.factorisations import identity_like
from symtensor.expr.primitives.promotion import broadcast_shapes, promoted, stretch
from symtensor.expr.primitives.shapes import SliceUpdate
from symtensor.expr.size import Dim, estimate
from symtensor.linalg.solving import inv, square_matrices
from symtensor.numpy import contractions, diagonals
from symtensor.numpy.assembling import atleast_2d


def diagonal(x: Any, *, offset: int = 0) -> Expr:
    """A diagonal of the last two axes."""
    return diagonals.diagonal(x, offset, -2, -1)


def trace(x: Any, *, offset: int = 0, dtype: Any = None) -> Expr:
    """The sum of a diagonal of the last two axes."""
    return diagonals.trace(x, offset, -2, -1, dtype)


def outer(x1: Any, x2: Any) -> Expr:
    """The outer product of two vectors."""
    return contractions.outer(with_rank(x1, "outer", 1, 1), with_rank(x2, "outer", 1, 1))


def cross(x1: Any, x2: Any, *, axis: int = -1) -> Expr:
    """Cross products of vectors of three components along an axis."""
    return contractions.cross(x1, x2, axis=axis)


def matrix_power(a: Any, n: int) -> Expr:
    """`a` to a fixed integer power, by repeated squaring. Negative powers use the inverse."""
    x, exponent = square_matrices(a, "matrix_power"), operator.index(n)
    if exponent == 0:
        return identity_like(x)
    result = base = x if exponent > 0 else inv(x)
    for bit in f"{abs(exponent):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result


def multi_dot(arrays: Any) -> Expr:
    """The product of matrices in the order that costs least. The two ends may be vectors."""
    factors = [as_expr(a) for a in arrays]
    if len(factors) < 2:
        raise located(ValueError, "multi_dot needs at least two arrays")
    for place, x in enumerate(factors):
        if x.ndim != 2 and (x.ndim != 1 or 0 < place < len(factors) - 1):
            raise located(np.linalg.LinAlgError, f"multi_dot needs matrices, not {describe(x)}")
    first, last = factors[0].shape[:-1] or (1,), factors[-1].shape[1:] or (1,)
    dims = [estimate(dim) for dim in (*first, *(x.shape[0] for x in factors[1:]), *last)]
    # For each run of factors, the least work it takes and where to cut it for that.
    best = {(i, i + 1): (0, i) for i in range(len(factors))}
    for length in range(2, len(factors) + 1):
        for i in range(len(factors) - length + 1):
            j = i + length
            best[i, j] = min(
                (best[i, cut][0] + best[cut, j][0] + dims[i] * dims[cut] * dims[j], cut)
                for cut in range(i + 1, j)
            )

    def product(i: int, j: int) -> Expr:
        cut = best[i, j][1]
        return factors[i] if j == i + 1 else product(i, cut) @ product(cut, j)

    return product(0, len(factors))


def block_diag(*arrs: Any) -> Expr:
    """Matrices along the diagonal of a larger one, with zeros elsewhere. Vectors are rows."""
    blocks = promoted(*map(atleast_2d, arrs or [[]]))
    stack = broadcast_shapes([x.shape[:-2] for x in blocks])
    rows, columns = (sum(x.shape[axis] for x in blocks) for axis in (-2, -1))
    result = zeros((*stack, rows, columns), blocks[0].dtype)

    def context() -> str:
        return "cannot broadcast the stacks of " + ", ".join(map(describe, blocks))

    row: Dim = 0
    column: Dim = 0
    for x in blocks:
        write = SliceUpdate((*(0,) * len(stack), row, column), (1,) * result.ndim, accumulate=False)
        result = write(result, stretch(x, stack + x.shape[-2:], context))
        row, column = row + x.shape[-2], column + x.shape[-1]
    return result
