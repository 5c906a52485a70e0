"""Linear algebra, with the signatures of `numpy.linalg`. Leading axes are stacks of matrices."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from symtensor.expr import factorisations as _ops
from symtensor.expr import markers as _markers
from symtensor.expr import node as _node
from symtensor.expr import origin as _origin
from symtensor.expr import promotion as _promotion
from symtensor.expr import reductions as _reductions
from symtensor.expr.node import Expr

__all__ = ["cholesky", "inv", "slogdet", "solve"]


class SlogdetResult(NamedTuple):
    """The sign of a determinant, and the log of its absolute value."""

    sign: Expr
    logabsdet: Expr


def _square(a: Any, name: str) -> Expr:
    x = _reductions.inexact(a)
    context = f"{name} needs square matrices, not {_node.describe(x)}"
    if x.ndim < 2 or (isinstance(gap := x.shape[-1] - x.shape[-2], int) and gap):
        raise _origin.located(np.linalg.LinAlgError, context)
    n = _promotion.common_dim(x.shape[-2:])
    return _markers.resize(x, (*x.shape[:-2], n, n), context)


def _solve(a: Any, b: Any, name: str, triangle: str | None) -> Expr:
    a, b = _promotion.promoted(_square(a, name), _reductions.inexact(b))
    context = f"cannot solve {_node.describe(a)} for {_node.describe(b)}"
    if not b.shape:
        raise _origin.located(ValueError, f"{context}: it needs a vector or matrices")
    columns = b[:, None] if b.ndim == 1 else b
    n = _promotion.common_dim([a.shape[-1], columns.shape[-2]])
    stack = _promotion.broadcast_shapes([a.shape[:-2], columns.shape[:-2]])
    operands = []
    for x, tail in ((a, (n, n)), (columns, (n, columns.shape[-1]))):
        x = _markers.resize(x, x.shape[:-2] + tail, context)
        operands.append(_promotion.stretch(x, stack + tail, lambda: context))
    solution = _ops.Solve(triangle)(*operands)
    return solution[..., 0] if b.ndim == 1 else solution


def solve(a: Any, b: Any) -> Expr:
    """`x` such that `a @ x == b`. `b` is one vector, or matrices."""
    return _solve(a, b, "solve", None)


def inv(a: Any) -> Expr:
    """The inverse."""
    x = _square(a, "inv")
    return _ops.Solve()(x, _ops.identity_like(x))


def slogdet(a: Any) -> SlogdetResult:
    """The sign and the log of the absolute determinant: 0 and -inf for a singular matrix."""
    x = _square(a, "slogdet")
    return SlogdetResult(_ops.DetSign()(x), _ops.LogAbsDet()(x))


def cholesky(a: Any, *, upper: bool = False) -> Expr:
    """The lower factor from the lower triangle of `a`, or the upper from the upper."""
    x = _square(a, "cholesky")
    return _ops.Cholesky()(x.mT).mT if upper else _ops.Cholesky()(x)
