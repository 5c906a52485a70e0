"""The gradients of a matrix, from its parts and theirs.

Where vectors have no derivative (at a repeated value, or a singular value of 0), a gradient that
needs one is NaN. The gradient of unused vectors is exactly zero, which absorbs that NaN.
"""

from __future__ import annotations

import math

import numpy as np

from symtensor.expr.arranging import concatenate, eye
from symtensor.expr.complex_parts import is_complex
from symtensor.expr.dtypes import BOOL
from symtensor.expr.elementwise import where
from symtensor.expr.factorisations import Solve, folded, identity_like, triangle
from symtensor.expr.leaves import as_expr
from symtensor.expr.maths import absorbing_multiply
from symtensor.expr.node import Expr
from symtensor.expr.products import adjoint
from symtensor.expr.shapes import slice_axis
from symtensor.expr.size import Dim


def _as_row(x: Expr) -> Expr:
    return x[..., None, :]


def _as_column(x: Expr) -> Expr:
    return x[..., :, None]


def _on_diagonal(x: Expr) -> Expr:
    return eye(x.shape[-1], dtype=BOOL)


def _reciprocal(x: Expr, is_zero: Expr) -> Expr:
    return where(is_zero, math.nan, 1 / where(is_zero, 1, x))


def _inverse_gaps(values: Expr) -> Expr:
    """1 / (values[j] - values[i]) off the diagonal. A gap that is only rounding counts as none."""
    gaps = _as_row(values) - _as_column(values)
    rounding = 4 * float(np.finfo(values.dtype).eps) * abs(values)
    is_tied = abs(gaps) <= _as_row(rounding) + _as_column(rounding)
    return where(_on_diagonal(gaps), 0, _reciprocal(gaps, is_tied))


def of_eigh(w: Expr, vh: Expr, d_w: Expr, d_vh: Expr | None = None) -> Expr:
    """For the lower triangle of a Hermitian matrix."""
    if d_vh is None:
        return folded(adjoint(vh) @ (_as_column(d_w) * vh))
    turning = absorbing_multiply(vh @ adjoint(d_vh), _inverse_gaps(w))
    return folded(adjoint(vh) @ where(_on_diagonal(vh), _as_row(d_w), turning) @ vh)


def of_svd(
    s: Expr, u: Expr, vh: Expr, d_s: Expr, d_u: Expr | None = None, d_vh: Expr | None = None
) -> Expr:
    """For a function that is the same for any phase that a pair of singular vectors shares."""
    if d_u is None or d_vh is None:
        return u @ (_as_column(d_s) * vh)
    v, d_v = adjoint(vh), adjoint(d_vh)
    left, right = adjoint(u) @ d_u, vh @ d_v
    gaps, inverse = _inverse_gaps(s), _as_row(_reciprocal(s, s == 0))
    # With `gaps`, these shares give s[j] / (s[j]**2 - s[i]**2), and no square can overflow.
    sums = _as_row(s) + _as_column(s)
    shares = _as_row(s) / where(sums == 0, 1, sums)
    turning_u, turning_v = (absorbing_multiply(x, gaps) for x in (left, right))
    middle = (turning_u + adjoint(turning_u)) * shares
    middle += (turning_v + adjoint(turning_v)) * shares.mT
    diagonal = _as_row(d_s)
    if is_complex(u):
        diagonal = diagonal + 0.5j * absorbing_multiply(left.imag - right.imag, inverse)
    by_vh = u @ where(_on_diagonal(middle), diagonal, middle)
    (m, k), n = u.shape[-2:], vh.shape[-1]
    if m != k:
        by_vh += absorbing_multiply(_if_longer(m, k, d_u - u @ left), inverse)
    if n == k:
        return by_vh @ vh
    return by_vh @ vh + u @ adjoint(absorbing_multiply(_if_longer(n, k, d_v - v @ right), inverse))


def _if_longer(side: Dim, k: Dim, outside: Expr) -> Expr:
    """What lies outside the span of k vectors, which is only rounding if they span everything."""
    return outside if isinstance(side - k, int) else where(as_expr(side) > k, outside, 0)


def of_qr(q: Expr, r: Expr, d_r: Expr, d_q: Expr | None = None) -> Expr:
    """For a matrix whose leading columns are independent."""
    (k, n), last = r.shape[-2:], r.ndim - 1
    d_r = triangle(d_r, lower=False)
    square, d_square = (slice_axis(x, last, 0, k) for x in (r, d_r))
    rest, d_rest = (slice_axis(x, last, k, n - k) for x in (r, d_r))
    if n != k:
        # The further columns of r are those of the matrix, in the basis q.
        through_rest = q @ (rest @ adjoint(d_rest))
        d_q = through_rest if d_q is None else d_q + through_rest
    inner = d_square @ adjoint(square)
    inner = triangle(inner if d_q is None else inner - adjoint(q) @ d_q, lower=False)
    scaled = q @ ((inner + adjoint(inner)) * (1 - identity_like(inner) / 2))
    scaled = scaled if d_q is None else scaled + d_q
    leading = adjoint(Solve("upper", raises=False)(square, adjoint(scaled)))
    return leading if n == k else concatenate([leading, q @ d_rest], -1)
