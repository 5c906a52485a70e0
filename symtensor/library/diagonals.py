"""Diagonals and triangles of matrices."""

from __future__ import annotations

import operator
from typing import Any

from symtensor.expr import size as sizes
from symtensor.expr.arranging import as_shape, concatenate, eye, moveaxis, zeros, zeros_like
from symtensor.expr.dtypes import BOOL, as_dtype
from symtensor.expr.elementwise import where
from symtensor.expr.gathering import Gather
from symtensor.expr.leaves import Iota, as_expr
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.promotion import cast


def _with_rank(a: Any, rank: int, name: str) -> Expr:
    x = as_expr(a)
    if x.ndim < rank:
        raise located(ValueError, f"{name} needs rank {rank} or more, not {describe(x)}")
    return x


def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Expr:
    """The elements at `[i, i + offset]` of two axes, which give way to a new last axis."""
    x = moveaxis(_with_rank(a, 2, "diagonal"), (axis1, axis2), (0, 1))
    row, column = max(-operator.index(offset), 0), max(operator.index(offset), 0)
    length = sizes.maximum(sizes.minimum(x.shape[0] - row, x.shape[1] - column), 0)
    steps = Iota(length)()
    picked = Gather()(x, steps + row if row else steps, steps + column if column else steps)
    return moveaxis(picked, 0, -1)


def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Expr:
    """The sum of a diagonal."""
    return diagonal(a, offset, axis1, axis2).sum(-1, dtype)


def diag_embed(x: Any, *, offset: int = 0) -> Expr:
    """Square matrices that have the last axis of `x` as a diagonal, and zeros elsewhere."""
    values, offset = _with_rank(x, 1, "diag_embed"), operator.index(offset)
    if offset:
        values = concatenate([values, zeros((*values.shape[:-1], abs(offset)), values.dtype)], -1)
    lines = values[..., None] if offset > 0 else values[..., None, :]
    return where(eye(values.shape[-1], k=offset, dtype=BOOL), lines, zeros((), values.dtype))


def diag(v: Any, k: int = 0) -> Expr:
    """The matrix with a vector as its k-th diagonal, or the k-th diagonal of a matrix."""
    x = as_expr(v)
    if x.ndim not in (1, 2):
        raise located(ValueError, f"diag needs a vector or a matrix, not {describe(x)}")
    return diag_embed(x, offset=k) if x.ndim == 1 else diagonal(x, k)


def identity(n: Any, dtype: Any = "float64") -> Expr:
    """The identity matrix."""
    return eye(n, dtype=dtype)


def tri(N: Any, M: Any = None, k: int = 0, dtype: Any = "float64") -> Expr:
    """Ones on and below the k-th diagonal, and zeros above it."""
    rows, columns = as_shape((N, N if M is None else M))
    return cast(Iota(rows)()[:, None] + k >= Iota(columns)(), as_dtype(dtype))


def tril(m: Any, k: int = 0) -> Expr:
    """`m` with zeros above the k-th diagonal of its last two axes."""
    x = _with_rank(m, 1, "tril")
    return where(tri(*x.shape[-2:], k=k, dtype=BOOL), x, zeros_like(x))


def triu(m: Any, k: int = 0) -> Expr:
    """`m` with zeros below the k-th diagonal of its last two axes."""
    x = _with_rank(m, 1, "triu")
    return where(tri(*x.shape[-2:], k=k - 1, dtype=BOOL), zeros_like(x), x)
