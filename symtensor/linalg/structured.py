"""Matrices that a vector determines."""

from __future__ import annotations

from typing import Any

from symtensor.arguments.preconditions import unless
from symtensor.arguments.shapes import requiring, with_rank
from symtensor.expr.node import Expr
from symtensor.expr.primitives.arranging import arange, broadcast_to, concatenate, eye
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.promotion import broadcast_shapes
from symtensor.numpy.assembling import atleast_1d
from symtensor.numpy.complex_numbers import conj


def toeplitz(c: Any, r: Any = None) -> Expr:
    """The matrix with constant diagonals whose first column is `c` and whose first row is `r`.

    `r[0]` is ignored, and `r` is by default the conjugate of `c`.
    """
    column = atleast_1d(c)
    row = conj(column) if r is None else atleast_1d(r)
    stack = broadcast_shapes([column.shape[:-1], row.shape[:-1]])
    parts = [broadcast_to(x, (*stack, x.shape[-1])) for x in (column, row)]
    lags = arange(column.shape[-1])[:, None] - arange(row.shape[-1])
    return concatenate(parts, -1)[..., where(lags < 0, column.shape[-1] - lags, lags)]


def companion(a: Any) -> Expr:
    """The matrix with the first row `-a[1:] / a[0]` and ones just below its diagonal."""
    x = with_rank(a, "companion", 1)
    x = requiring(x, x.shape[-1], 2, "companion needs at least 2 coefficients")
    leading = unless(x[..., :1] == 0, "the first coefficient must not be 0", x[..., :1])
    top = -x[..., 1:] / leading
    n = top.shape[-1]
    return where(arange(n)[:, None] == 0, top[..., None, :], eye(n, k=-1, dtype=top.dtype))
