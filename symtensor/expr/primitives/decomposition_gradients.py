"""The gradients of a matrix, from its parts and theirs.

A gradient is NaN if it needs a vector whose value is repeated, or too nearly so for rounding.
Whether it needs one follows from the mask of the vector's own gradient, not from its numbers:
that of the vectors in V diag(log(w)) V^H is exactly 0 at the identity, and yet they count.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence

from symtensor.expr.node import Expr
from symtensor.expr.primitives.arranging import concatenate
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.factorisations import Solve, folded, identity_like, triangle
from symtensor.expr.primitives.products import adjoint
from symtensor.expr.primitives.resolvents import Resolvent, SingularResolvent, Spectrum, dots
from symtensor.expr.primitives.shapes import slice_axis


def of_eigh(a: Expr, parts: Sequence[Expr], deltas: Sequence[Expr], used: Sequence[Expr]) -> Expr:
    """For the lower triangle of a Hermitian matrix. `used` are the masks of the `deltas`."""
    (w, vh), (d_w, *d_vh) = parts, deltas
    needed = [x.mT for x in used[1:]]
    v = _of_used_values(adjoint(vh), used[0], needed)
    columns = v * d_w[..., None, :]
    if d_vh:
        spectrum = Spectrum(a, w[..., None, :], adjoint(vh))
        columns += Resolvent().of(spectrum, adjoint(*d_vh), *needed)
    return folded(columns @ adjoint(v))


def of_svd(a: Expr, parts: Sequence[Expr], deltas: Sequence[Expr], used: Sequence[Expr]) -> Expr:
    """For a function that is the same for any phase that a pair of singular vectors shares."""
    (s, u, vh), (d_s, *d_vectors) = parts, deltas
    needed = [used[1], used[2].mT] if d_vectors else []
    left, right = (_of_used_values(x, used[0], needed) for x in (u, adjoint(vh)))
    if not d_vectors:
        return left @ (d_s[..., None] * adjoint(right))
    op, d_u, d_v = SingularResolvent(), d_vectors[0], adjoint(d_vectors[1])
    # No vector changes its length. Left in, that part would be divided by s before it cancelled.
    sides = [d - x * dots(x, d).real for x, d in ((left, d_u), (right, d_v))]
    spectrum = Spectrum(a, s[..., None, :], concatenate([u, adjoint(vh)], -2) * math.sqrt(0.5))
    vectors = concatenate([left, right], -2)
    columns = op.of(spectrum, concatenate(sides, -2), concatenate(needed, -2))
    return op.to_matrix(spectrum, columns + vectors * (d_s[..., None, :] / 2), vectors)


def _of_used_values(vectors: Expr, values: Expr, needed: Sequence[Expr]) -> Expr:
    """The columns whose values or vectors are used, so that the next derivative needs no others."""
    is_used = functools.reduce(operator.or_, (x.any(-2) for x in needed), values)
    return where(is_used[..., None, :], vectors, 0)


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
