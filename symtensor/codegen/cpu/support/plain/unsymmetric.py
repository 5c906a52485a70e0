"""The uncompiled twins of `linalg/unsymmetric.py`, and their work on one matrix, by SciPy."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from .decompositions import Array, matrices_at, write_parts
from .kernels import Place, shaped


def lu_parts(a: Array) -> Sequence[Array]:
    """Both factors in one matrix, the rows that were swapped, and the final order of rows."""
    from scipy.linalg import get_lapack_funcs

    factors, swaps, _ = get_lapack_funcs("getrf", [a])(a)
    order = np.arange(len(a))
    for i, other in enumerate(swaps):
        order[[i, other]] = order[[other, i]]
    return factors, swaps.astype(a.real.dtype), order.astype(a.real.dtype)


def eig_parts(a: Array, vectors: bool) -> Sequence[Array]:
    """The eigenvalues, then the right and the left eigenvectors as rows, all complex."""
    from scipy.linalg import eig

    values, left, right = eig(a, left=True)
    parts = [values, right.T, left.T] if vectors else [values]
    return [part.astype(np.result_type(a, np.complex64)) for part in parts]


def lyapunov_solution(a: Array, q: Array) -> Array:
    """The solution of A X A' - X + Q = 0, or NaN if there is not just one."""
    from scipy.linalg import solve_discrete_lyapunov

    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Input .* has an eigenvalue pair")
        try:
            return solve_discrete_lyapunov(a, q, method="bilinear").astype(a.dtype)
        except (ValueError, RuntimeWarning):
            return np.full_like(a, np.nan)


def lu_stack(out: Place, x: Place, work: Place, pivots: Place, *settings: Any) -> None:
    """Write the `lu_parts` of each matrix."""
    count, paired, n = settings
    for at, a in enumerate(matrices_at(x, count, n, n, paired) if n else ()):
        joined = np.concatenate([part.ravel().view(out[0].dtype) for part in lu_parts(a)])
        shaped(out, count, joined.size)[at] = joined


def eig_stack(out: Place, x: Place, work: Place, *settings: Any) -> None:
    """Write the `eig_parts` of each matrix."""
    count, paired, n, vectors, _ = settings
    write_parts(out, matrices_at(x, count, n, n, paired), lambda a: eig_parts(a, vectors))


def lyapunov_stack(out: Place, x: Place, work: Place, pivots: Place, *settings: Any) -> None:
    """Write the solution for each pair of real matrices."""
    count, n, _ = settings
    for at, (a, q) in enumerate(shaped(x, count, 2, n, n) if n else ()):
        shaped(out, count, n, n)[at] = lyapunov_solution(a, q)
