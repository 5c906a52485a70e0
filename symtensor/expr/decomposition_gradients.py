"""The gradients of a matrix, from its parts and theirs.

A gradient is NaN if it needs a vector whose value is repeated, or too nearly so for rounding.
Whether it needs one follows from how the vector's own gradient is built, not from its numbers:
that of the vectors in V diag(log(w)) V^H is exactly 0 at the identity, and yet they count.
"""

from __future__ import annotations

import math

from symtensor.expr.arranging import concatenate
from symtensor.expr.factorisations import Solve, folded, identity_like, triangle
from symtensor.expr.node import Expr
from symtensor.expr.products import adjoint
from symtensor.expr.resolvents import Resolvent, SingularResolvent, Spectrum, dots
from symtensor.expr.shapes import slice_axis
from symtensor.expr.sparsity import support


def of_eigh(a: Expr, w: Expr, vh: Expr, d_w: Expr, d_vh: Expr | None = None) -> Expr:
    """For the lower triangle of a Hermitian matrix."""
    v = adjoint(vh)
    columns = v * d_w[..., None, :]
    if d_vh is not None:
        d_v = adjoint(d_vh)
        columns += Resolvent().of(Spectrum(a, w[..., None, :], v), d_v, support(d_v))
    return folded(columns @ vh)


def of_svd(
    a: Expr,
    s: Expr,
    u: Expr,
    vh: Expr,
    d_s: Expr,
    d_u: Expr | None = None,
    d_vh: Expr | None = None,
) -> Expr:
    """For a function that is the same for any phase that a pair of singular vectors shares."""
    if d_u is None or d_vh is None:
        return u @ (d_s[..., None] * vh)
    v, op = adjoint(vh), SingularResolvent()
    # No vector changes its length. Left in, that part would be divided by s before it cancelled.
    sides = [d - x * dots(x, d).real for x, d in ((u, d_u), (v, adjoint(d_vh)))]
    vectors, delta = concatenate([u, v], -2), concatenate(sides, -2)
    spectrum = Spectrum(a, s[..., None, :], vectors * math.sqrt(0.5))
    columns = op.of(spectrum, delta, support(delta)) + vectors * (d_s[..., None, :] / 2)
    return op.to_matrix(spectrum, columns, vectors)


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
