"""Products and factorisations of matrices in flat buffers, in NumPy and SciPy alone.

These are the uncompiled twins of `linalg/products.py` and `linalg/factorisations.py`.
"""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

Buffer = NDArray[Any]
Strided = tuple[Buffer, int, int, int]
Contiguous = tuple[Buffer, int]


def _lapack(name: str, matrix: Buffer) -> Any:
    # Every compilation imports this module for its names, and SciPy is slow to import.
    from scipy.linalg import get_lapack_funcs

    return get_lapack_funcs(name, (matrix,))


def _strided_view(matrix: Strided, rows: int, columns: int) -> Buffer:
    buffer, offset, row_stride, column_stride = matrix
    strides = (row_stride * buffer.itemsize, column_stride * buffer.itemsize)
    return as_strided(buffer[offset:], (rows, columns), strides)


def _contiguous_view(matrix: Contiguous, rows: int, columns: int) -> Buffer:
    buffer, offset = matrix
    return buffer[offset : offset + rows * columns].reshape(rows, columns)


def product(out: Strided, a: Strided, b: Strided, m: int, n: int, k: int) -> None:
    """Write a[m, k] @ b[k, n] to `out`. Each is (buffer, offset, row stride, column stride)."""
    with np.errstate(all="ignore"):
        _strided_view(out, m, n)[...] = _strided_view(a, m, k) @ _strided_view(b, k, n)


def serial_product(out: Strided, a: Strided, b: Strided, m: int, n: int, k: int) -> None:
    """Do what `product` does. Only the compiled twin keeps to the calling thread."""
    product(out, a, b, m, n, k)


def absorb_zeros(
    out: Contiguous, out_rows: int, a: Contiguous, a_rows: int, a_columns: int,
    b: Contiguous, b_rows: int, b_columns: int, m: int, n: int, k: int, side: int,
) -> None:  # fmt: skip
    """Compute a product again if it holds NaN, so that the zeros of one `side` give zero."""
    result = _strided_view((*out, out_rows, 1), m, n)
    if np.isnan(result).any():
        left = _strided_view((*a, a_rows, a_columns), m, k)
        right = _strided_view((*b, b_rows, b_columns), k, n)
        gradient, other, target = (right.T, left.T, result.T) if side else (left, right, result)
        is_bad = ~np.isfinite(other)
        mended = np.where(is_bad, 0, other)
        result[...] = mended.T @ right if side else left @ mended
        for p in np.flatnonzero(is_bad.any(1)):
            counts = (gradient[:, p, None] != 0) & is_bad[p]
            target += np.where(counts, gradient[:, p, None] * other[p], 0)


def lu_factor(a: Contiguous, pivots: Contiguous, n: int) -> bool:
    """Overwrite `a` with its LU factors, and return whether it is singular."""
    if n == 0:
        return False
    matrix = _contiguous_view(a, n, n)
    matrix[...], _contiguous_view(pivots, 1, n)[...], info = _lapack("getrf", matrix)(matrix)
    return bool(info > 0)


def lu_solve(a: Contiguous, pivots: Contiguous, b: Contiguous, n: int, k: int) -> None:
    """Replace each of the k rows of `b` with the x that solves a x = row, after `lu_factor`."""
    if n == 0 or k == 0:
        return
    factors, rows = _contiguous_view(a, n, n), _contiguous_view(b, k, n)
    solution, _ = _lapack("getrs", factors)(factors, _contiguous_view(pivots, 1, n)[0], rows.T)
    rows[...] = solution.T


def lu_logabsdet(a: Contiguous, n: int) -> Any:
    """Return log |det a| after `lu_factor`, which is -inf for a singular matrix."""
    diagonal = _contiguous_view(a, n, n).diagonal()
    if (diagonal == 0).any():
        return diagonal.dtype.type(-np.inf)
    return np.log(np.abs(diagonal)).sum()


def lu_sign(a: Contiguous, pivots: Contiguous, n: int) -> Any:
    """Return the sign of det a after `lu_factor`, which is 0 for a singular matrix."""
    diagonal = _contiguous_view(a, n, n).diagonal()
    if (diagonal == 0).any():
        return diagonal.dtype.type(0)
    flips = np.count_nonzero(_contiguous_view(pivots, 1, n)[0] != np.arange(n)) + np.count_nonzero(
        diagonal < 0
    )
    return diagonal.dtype.type(-1 if flips % 2 else 1)


def cholesky_factor(a: Contiguous, n: int) -> bool:
    """Overwrite `a` with its lower Cholesky factor, and return whether it has none."""
    matrix = _contiguous_view(a, n, n)
    try:
        matrix[...] = np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return True
    return False


def triangular_solve(a: Contiguous, b: Contiguous, n: int, k: int, lower: bool) -> bool:
    """Solve as `lu_solve` does with one triangle of `a`, and return whether that is singular."""
    matrix, rows = _contiguous_view(a, n, n), _contiguous_view(b, k, n)
    if (matrix.diagonal() == 0).any():
        return True
    if rows.size:
        solution, _ = _lapack("trtrs", matrix)(matrix, rows.T, lower=lower)
        rows[...] = solution.T
    return False
