"""Pseudo-inverses, least squares and rank, whose derivatives hold wherever the rank is constant."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from symtensor.expr.dtypes import INT64
from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr, describe
from symtensor.expr.op import Sweep
from symtensor.expr.origin import located
from symtensor.expr.primitives.decompositions import Svd
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.markers import resize, stop_gradient
from symtensor.expr.primitives.norms import squared_modulus
from symtensor.expr.primitives.products import adjoint
from symtensor.expr.primitives.promotion import cast, common_dim, promoted
from symtensor.expr.primitives.reductions import Reduce, inexact
from symtensor.expr.primitives.shapes import slice_axis
from symtensor.expr.size import maximum, minimum
from symtensor.linalg.decomposing import matrices, svdvals
from symtensor.linalg.precomputed import Precomputed, Refined

#: NumPy's cut-off for `pinv` is 1e-15, which is this many roundings of a float64.
_PINV_ROUNDINGS = 1e-15 / math.ulp(1.0)
_UNSET: Any = ...


def _epsilon(x: Expr) -> float:
    return float(np.finfo(x.dtype).eps)


def _rounding(a: Expr) -> Expr:
    """The share of the largest singular value below which the others may be rounding alone."""
    return cast(as_expr(maximum(*a.shape[-2:])), np.finfo(a.dtype).dtype) * _epsilon(a)


def _cut_off(s: Expr, share: Any) -> Expr:
    """A share of the largest singular value, for each matrix."""
    largest = Reduce("max", (s.ndim - 1,))(s)
    return (largest * cast(as_expr(share), s.dtype))[..., None]


class _Truncated:
    """The SVD of matrices, without the singular values up to a share of the largest."""

    def __init__(self, a: Expr, share: Any, may_drop_signal: bool) -> None:
        self.a, self.may_drop_signal = a, may_drop_signal
        s, u, vh = map(stop_gradient, Svd().parts(a))
        self.kept = s > _cut_off(s, share)
        if self.kept.ndim != s.ndim:
            raise located(ValueError, f"rcond must be one number for each matrix of {describe(a)}")
        self.kept = resize(self.kept, s.shape, f"rcond must match the stack of {describe(a)}")
        self.left, self.right = adjoint(u), adjoint(vh) * where(self.kept, 1 / s, 0)[..., None, :]

    def inverse(self) -> Expr:
        return Pinv(self.may_drop_signal)(self.a, self.right @ self.left, self.kept)


@dataclass(frozen=True)
class Pinv(Precomputed):
    """The pseudo-inverse. The third input tells which singular values it has kept."""

    may_drop_signal: bool

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        a, _, kept = node.inputs
        (m, n), parts = a.shape[-2:], (a, node, delta)
        # No product is to be square in the longer side, if it is known which that is.
        is_wide = isinstance(m, int) and not (isinstance(n, int) and n <= m)
        gradient = adjoint(_of_tall(*map(adjoint, parts))) if is_wide else _of_tall(*parts)
        if self.may_drop_signal:
            gradient += _through_dropped(a, kept, delta)
        sweep.push_gradient_to(a, gradient)


def _of_tall(a: Expr, inverse: Expr, delta: Expr) -> Expr:
    """Golub and Pereyra's derivative, which needs no singular vectors."""
    flipped = adjoint(inverse)
    # Unless it is scaled, the square of the inverse leaves the range long before the gradient does.
    scale = abs(stop_gradient(inverse)).max((-2, -1), keepdims=True, initial=0)
    scale = where(scale > 0, scale, 1)
    columns = (adjoint(delta) * scale) @ ((inverse / scale) @ (flipped / scale))
    rows = inverse @ adjoint(delta)
    inner = rows - rows @ (inverse @ a) - delta @ flipped
    return flipped @ inner + (columns - a @ (inverse @ columns)) * scale


def _through_dropped(a: Expr, kept: Expr, delta: Expr) -> Expr:
    """What that derivative lacks if the singular values that were dropped are not zero."""
    s, u, vh = Svd().parts(a)
    is_dropped = ~kept & (s > _cut_off(stop_gradient(s), _rounding(a)))
    pairs = kept[..., :, None] & is_dropped[..., None, :]
    large = where(pairs, s[..., :, None], 1)
    ratio = where(pairs, s[..., None, :], 0) / large
    direct = ratio / (1 - ratio * ratio) / large / large
    # A second derivative must not need the vectors that take no part, which may be tied.
    is_used = pairs.any(-1) | pairs.any(-2)
    u, vh = where(is_used[..., None, :], u, 0), where(is_used[..., None], vh, 0)
    crossed, inner = ratio * direct, vh @ delta @ u
    return u @ ((direct + direct.mT) * inner + (crossed + crossed.mT) * adjoint(inner)) @ vh


def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = _UNSET) -> Expr:
    """The pseudo-inverse, without the singular values up to `rcond` or `rtol` times the largest.

    That share is 1e-15 by default, and 5e-7 for float32; `rtol=None` makes it max(m, n) roundings.
    """
    if rcond is not None and rtol is not _UNSET:
        raise located(ValueError, "pinv takes rcond or rtol, but not both")
    x, share = matrices(a, "pinv", hermitian), rtol if rcond is None else rcond
    if share is not None and share is not _UNSET:
        return _Truncated(x, share, may_drop_signal=True).inverse()
    share = _rounding(x) if share is None else _PINV_ROUNDINGS * _epsilon(x)
    return _Truncated(x, share, may_drop_signal=False).inverse()


def lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Expr, Expr, Expr, Expr]:
    """The shortest `x` for which `a @ x` is nearest `b`, the residuals, the rank, and `svdvals(a)`.

    Singular values up to `rcond` times the largest count as 0. The residuals are sums of squares,
    or empty unless `a` is tall; unlike NumPy's, their size does not depend on the rank.
    """
    x, target = promoted(matrices(a, "lstsq"), inexact(b))
    context = f"cannot fit b, {describe(target)}, with the columns of a, {describe(x)}"
    sides = target[:, None] if target.ndim == 1 else target
    if sides.ndim < 2 or (isinstance(gap := x.shape[-2] - sides.shape[-2], int) and gap):
        raise located(np.linalg.LinAlgError, context)
    m, n = common_dim([x.shape[-2], sides.shape[-2]]), x.shape[-1]
    x, sides = (resize(y, (*y.shape[:-2], m, y.shape[-1]), context) for y in (x, sides))
    share = _rounding(x) if rcond is None else where(as_expr(rcond) < 0, _epsilon(x) / 2, rcond)
    factors = _Truncated(x, share, may_drop_signal=rcond is not None)
    # Multiplying by the finished inverse would leave a large residual if `a` is ill-conditioned.
    solution = Refined()(factors.inverse() @ sides, factors.right @ (factors.left @ sides))
    squares = squared_modulus(sides - x @ solution).sum(-2)
    is_tall = minimum(maximum(m - n, 0), 1)
    residuals = slice_axis(squares, squares.ndim - 1, 0, is_tall * squares.shape[-1])
    solution = solution[..., 0] if target.ndim == 1 else solution
    return solution, residuals, factors.kept.sum(-1).astype("int32"), svdvals(x)


def matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Expr:
    """How many singular values exceed `tol`, or `rtol` (max(m, n) roundings) times the largest."""
    if tol is not None and rtol is not None:
        raise located(ValueError, "matrix_rank takes tol or rtol, but not both")
    if as_expr(A).ndim < 2:
        return cast((as_expr(A) != 0).any(), INT64)
    x = matrices(A, "matrix_rank", hermitian)
    s = svdvals(x)
    if tol is None:
        return (s > _cut_off(s, _rounding(x) if rtol is None else rtol)).sum(-1)
    return (s > cast(as_expr(tol), s.dtype)[..., None]).sum(-1)
