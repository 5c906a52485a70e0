"""Eigenvalues, singular values and QR."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from symtensor.expr.dtypes import BOOL
from symtensor.expr.leaves import Iota
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.primitives.arranging import concatenate, eye, zeros
from symtensor.expr.primitives.complex_parts import is_complex
from symtensor.expr.primitives.decompositions import Eigh, Qr, Svd
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.factorisations import Solve, triangle
from symtensor.expr.primitives.markers import stop_gradient
from symtensor.expr.primitives.products import adjoint
from symtensor.expr.primitives.reductions import Reduce, inexact
from symtensor.expr.primitives.shapes import slice_axis
from symtensor.expr.primitives.unsymmetric import Eig, from_pairs
from symtensor.expr.size import minimum
from symtensor.linalg.solving import square_matrices

#: A vector's first entry of this share of its largest decides its sign. Equal entries are common,
#: and rounding would pick among them, but entries in just this ratio are not.
_LEADING_SHARE = 0.9137


class EighResult(NamedTuple):
    """Ascending eigenvalues, and the eigenvectors as columns."""

    eigenvalues: Expr
    eigenvectors: Expr


class SVDResult(NamedTuple):
    """The left singular vectors as columns, descending singular values, the right ones as rows."""

    U: Expr
    S: Expr
    Vh: Expr


class QRResult(NamedTuple):
    """Orthonormal columns, and an upper triangle."""

    Q: Expr
    R: Expr


def matrices(a: Any, name: str, hermitian: bool = False) -> Expr:
    """The argument of the function `name`. If `hermitian`, its lower triangle stands for all."""
    x = inexact(a)
    if x.ndim < 2:
        raise located(np.linalg.LinAlgError, f"{name} needs matrices, not {describe(x)}")
    if not hermitian:
        return x
    x = square_matrices(x, name)
    lower = triangle(x, lower=True)
    return where(eye(x.shape[-1], dtype=BOOL), x.real, lower + adjoint(lower))


def _lower_triangle(a: Any, name: str, part: Any) -> Expr:
    if not isinstance(part, str) or part.upper() not in ("L", "U"):
        raise located(ValueError, f'UPLO must be "L" or "U", not {part!r}')
    x = square_matrices(inexact(a), name)
    return x if part.upper() == "L" else adjoint(x)


def _phases(columns: Expr) -> Expr:
    """A row of the unit factors that make the leading entry of each column positive."""
    m, down = columns.shape[-2], (columns.ndim - 2,)
    sizes, rows = abs(stop_gradient(columns)), Iota(m)()[:, None]
    is_large = sizes >= _LEADING_SHARE * Reduce("max", down)(sizes)[..., None, :]
    first = Reduce("min", down)(where(is_large, rows, m))[..., None, :]
    leading = where(rows == first, columns, 0).sum(-2, keepdims=True)
    if is_complex(columns):
        return leading.conj() / abs(leading)
    return where(leading < 0, -1, 1).astype(columns.dtype)


def eigvals(a: Any) -> Expr:
    """The eigenvalues of a general matrix, in NumPy's order, but complex even if all are real.

    The derivative of a defective eigenvalue is NaN, and so are second derivatives if any repeats.
    """
    return from_pairs(Eig(vectors=False).parts(square_matrices(inexact(a), "eigvals"))[0])


def eigvalsh(a: Any, UPLO: str = "L") -> Expr:
    """The ascending eigenvalues of a Hermitian matrix, from its lower or its upper triangle."""
    return Eigh(vectors=False)(_lower_triangle(a, "eigvalsh", UPLO))


def eigh(a: Any, UPLO: str = "L") -> EighResult:
    """The eigenvalues and eigenvectors of a Hermitian matrix, from one of its triangles.

    In each vector, the first entry that is about the largest is positive. A derivative that needs
    the vector of a repeated eigenvalue, as the second of the eigenvalue itself does, is NaN. So is
    one that a small gap would leave to rounding. `sqrtm` and `logm` have theirs at any gap.
    """
    x = _lower_triangle(a, "eigh", UPLO)
    vectors = adjoint(Eigh().parts(x)[1])
    return EighResult(Eigh(vectors=False)(x), vectors * _phases(vectors))


def svdvals(x: Any) -> Expr:
    """The descending singular values."""
    return Svd(vectors=False)(matrices(x, "svdvals"))


def svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> SVDResult | Expr:
    """`U`, `S` and `Vh` such that `a == (U[:, :k] * S) @ Vh[:k]`, or `S` alone.

    In each of those columns of `U`, the first entry that is about the largest is positive.
    With `full_matrices`, `qr` completes both bases. Repeated values behave as in `eigh`.
    """
    x = matrices(a, "svd", hermitian)
    values = Svd(vectors=False)(x)
    if not compute_uv:
        return values
    _, u, vh = Svd().parts(x)
    phases = _phases(u)
    u, v = u * phases, adjoint(vh) * phases
    if full_matrices:
        u, v = (_completed(basis, _if_too_few(basis)) for basis in (u, v))
    return SVDResult(u, values, adjoint(v))


def qr(a: Any, mode: str = "reduced") -> QRResult | Expr:
    """`Q` and `R` such that `a == Q @ R`, with NumPy's signs.

    `mode` is "reduced", "complete" for a square `Q`, or "r" for `R` alone. The derivatives need
    the first min(m, n) columns to be independent.
    """
    if mode not in ("reduced", "complete", "r"):
        raise located(ValueError, f'mode must be "reduced", "complete" or "r", not {mode!r}')
    x = matrices(a, "qr")
    r, _, *rows = Qr(vectors=mode != "r").parts(x)
    if mode == "r":
        return r
    (m, n), q = x.shape[-2:], rows[0].mT
    if mode == "reduced" or m == q.shape[-1]:
        return QRResult(q, r)
    below = zeros((*x.shape[:-2], m - q.shape[-1], n), x.dtype)
    return QRResult(_completed(q, x), concatenate([r, below], -2))


def _if_too_few(columns: Expr) -> Expr:
    """The columns, or none if their named sizes turn out square, which spares work on them."""
    m, k = columns.shape[-2:]
    kept = k if isinstance(m - k, int) else minimum(k, k * (m - k))
    return slice_axis(columns, columns.ndim - 1, 0, kept)


def _completed(basis: Expr, spanning: Expr) -> Expr:
    """A square basis. Its further columns are those of the complete Q of `spanning`.

    They are a formula in the thin Q, which gives them derivatives. For reflections Y, Q - I is
    -Y T Y^H, and so its further columns are combinations of its first ones.
    """
    (m, k), down = basis.shape[-2:], basis.ndim - 2
    if m == k:
        return basis
    _, factors, rows = Qr().parts(spanning)
    used = factors.shape[-1]
    # Where LAPACK skips a reflection, making it would negate one column and change no other.
    moved = where(factors[..., None] == 0, -rows, rows).mT - eye(m, used, dtype=basis.dtype)
    top, bottom = slice_axis(moved, down, 0, used), slice_axis(moved, down, k, m - k)
    weights = Solve(raises=False)(adjoint(top), adjoint(bottom))
    is_own = Iota(m)()[:, None] == k + Iota(m - k)()
    return concatenate([basis, moved @ weights + is_own], -1)
