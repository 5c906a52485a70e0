"""Diagonals and triangles of matrices."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from symtensor.arguments.options import as_size, whole_number
from symtensor.arguments.shapes import with_rank
from symtensor.expr import size as sizes
from symtensor.expr.dtypes import BOOL, as_dtype
from symtensor.expr.leaves import Iota, constant
from symtensor.expr.node import Expr
from symtensor.expr.primitives.arranging import (
    as_shape,
    concatenate,
    eye,
    moveaxis,
    zeros,
    zeros_like,
)
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.gathering import Gather
from symtensor.expr.primitives.promotion import cast


def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Expr:
    """The elements at `[i, i + offset]` of two axes, which give way to a new last axis."""
    x = moveaxis(with_rank(a, "diagonal", 2), (axis1, axis2), (0, 1))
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
    values, offset = with_rank(x, "diag_embed", 1), operator.index(offset)
    if offset:
        values = concatenate([values, zeros((*values.shape[:-1], abs(offset)), values.dtype)], -1)
    lines = values[..., None] if offset > 0 else values[..., None, :]
    return where(eye(values.shape[-1], k=offset, dtype=BOOL), lines, zeros((), values.dtype))


def diag(v: Any, k: int = 0) -> Expr:
    """The matrix with a vector as its k-th diagonal, or the k-th diagonal of a matrix."""
    x = with_rank(v, "diag", 1, 2)
    return diag_embed(x, offset=k) if x.ndim == 1 else diagonal(x, k)


def identity(n: Any, dtype: Any = "float64") -> Expr:
    """The identity matrix."""
    return eye(n, dtype=dtype)


def tri(N: Any, M: Any = None, k: int = 0, dtype: Any = "float64") -> Expr:
    """Ones on and below the k-th diagonal, and zeros above it."""
    rows, columns = as_shape((N, N if M is None else M))
    return cast(Iota(rows)()[:, None] + k >= Iota(columns)(), as_dtype(dtype))


def _lower_part(x: Expr, k: int) -> Expr:
    return tri(x.shape[-min(x.ndim, 2)], x.shape[-1], k, BOOL)


def tril(m: Any, k: int = 0) -> Expr:
    """`m` with zeros above the k-th diagonal of its last two axes."""
    x = with_rank(m, "tril", 1)
    return where(_lower_part(x, k), x, zeros_like(x))


def triu(m: Any, k: int = 0) -> Expr:
    """`m` with zeros below the k-th diagonal of its last two axes."""
    x = with_rank(m, "triu", 1)
    return where(_lower_part(x, k - 1), zeros_like(x), x)


def _fixed_indices(function: Any, n: int, k: int, m: int | None) -> tuple[Expr, ...]:
    columns = n if m is None else whole_number(m, "m", 0)
    return tuple(map(constant, function(whole_number(n, "n", 0), operator.index(k), columns)))


def tril_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Expr, ...]:
    """The rows and columns on and below the k-th diagonal of an `n` by `m` matrix of fixed size."""
    return _fixed_indices(np.tril_indices, n, k, m)


def triu_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Expr, ...]:
    """The rows and columns on and above the k-th diagonal of an `n` by `m` matrix of fixed size."""
    return _fixed_indices(np.triu_indices, n, k, m)


def diag_indices(n: Any, ndim: int = 2) -> tuple[Expr, ...]:
    """The positions of the main diagonal of an array with `ndim` axes of size `n`."""
    return (Iota(as_size(n, "n"))(),) * whole_number(ndim, "ndim", 0)
