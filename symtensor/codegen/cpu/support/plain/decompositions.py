"""The uncompiled twins of `linalg/decompositions.py`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .kernels import Place, shaped

Array = NDArray[Any]


def matrices_at(x: Place, count: int, m: int, n: int, paired: bool) -> Array:
    """The stack of matrices that starts at a place."""
    reals = shaped(x, count, m, n * (1 + paired))
    return reals.view(np.result_type(reals, np.complex64)) if paired else reals


def write_parts(out: Place, matrices: Array, decompose: Callable[[Array], Sequence[Array]]) -> None:
    """Write the parts of each matrix one after another, or NaN if it is not finite."""
    for at, a in enumerate(matrices if matrices.size else ()):
        is_finite = np.isfinite(a).all()
        parts = decompose(a if is_finite else np.zeros_like(a))
        joined = np.concatenate([part.ravel().view(out[0].dtype) for part in parts])
        shaped(out, len(matrices), joined.size)[at] = joined if is_finite else np.nan


def eigh_stack(out: Place, x: Place, work: Place, integers: Place, *settings: Any) -> None:
    """Write ascending eigenvalues and the adjoint of the eigenvectors, from lower triangles."""
    count, paired, n, vectors, _ = settings

    def decompose(a: Array) -> Sequence[Array]:
        w, v = np.linalg.eigh(a)
        return (w, v.conj().T) if vectors else (w,)

    write_parts(out, np.tril(matrices_at(x, count, n, n, paired)), decompose)


def svd_stack(out: Place, x: Place, work: Place, integers: Place, *settings: Any) -> None:
    """Write descending singular values, the thin U and the thin Vh."""
    count, paired, m, n, vectors, _ = settings

    def decompose(a: Array) -> Sequence[Array]:
        u, s, vh = np.linalg.svd(a, full_matrices=False)
        return (s, u, vh) if vectors else (s,)

    write_parts(out, matrices_at(x, count, m, n, paired), decompose)


def qr_stack(out: Place, x: Place, work: Place, *settings: Any) -> None:
    """Write R, the factors of the reflections, and the transpose of the thin Q."""
    count, paired, m, n, vectors, _ = settings

    def decompose(a: Array) -> Sequence[Array]:
        (q, r), (_, factors) = np.linalg.qr(a), np.linalg.qr(a, "raw")
        return (r, factors, q.T) if vectors else (r, factors)

    write_parts(out, matrices_at(x, count, m, n, paired), decompose)
