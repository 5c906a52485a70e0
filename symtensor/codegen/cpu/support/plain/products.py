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


def lu_factor(a: Contiguous, room: Contiguous, n: int) -> None:
    """Overwrite `a` with its LU factors, and the n elements after it with the pivots."""
    if n:
        matrix = _contiguous_view(a, n + 1, n)
        factors, pivots, _ = _lapack("getrf", matrix)(matrix[:n])
        matrix[:n], matrix[n] = factors.T, pivots + 1


def _pivots(a: Contiguous, n: int) -> Buffer:
    return _contiguous_view(a, n + 1, n)[n].astype(np.int32) - 1


def has_zero_diagonal(a: Contiguous, n: int) -> bool:
    """Return whether a triangular matrix, or one that `lu_factor` has factored, is singular."""
    return bool((_contiguous_view(a, n, n).diagonal() == 0).any())


def lu_solve(a: Contiguous, b: Contiguous, n: int, k: int, transposed: bool) -> None:
    """Replace b[n, k] with the x that solves a x = b, or a.T x = b, after `lu_factor`."""
    factors, sides = _contiguous_view(a, n, n).T, _contiguous_view(b, n, k)
    if sides.size:
        sides[...], _ = _lapack("getrs", factors)(factors, _pivots(a, n), sides, int(transposed))


def lu_logabsdet(a: Contiguous, n: int) -> Any:
    """Return log |det a| after `lu_factor`, which is -inf for a singular matrix."""
    diagonal = _contiguous_view(a, n, n).diagonal()
    if (diagonal == 0).any():
        return diagonal.dtype.type(-np.inf)
    return np.log(np.abs(diagonal)).sum()


def lu_sign(a: Contiguous, n: int) -> Any:
    """Return the sign of det a after `lu_factor`, which is 0 for a singular matrix."""
    diagonal = _contiguous_view(a, n, n).diagonal()
    if (diagonal == 0).any():
        return diagonal.dtype.type(0)
    flips = np.count_nonzero(_pivots(a, n) != np.arange(n)) + np.count_nonzero(diagonal < 0)
    return diagonal.dtype.type(-1 if flips % 2 else 1)


def cholesky_factor(a: Contiguous, n: int) -> bool:
    """Overwrite `a` with its lower Cholesky factor, and return whether it has none."""
    matrix = _contiguous_view(a, n, n)
    try:
        matrix[...] = np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return True
    return False


def triangular_solve(a: Contiguous, b: Contiguous, n: int, k: int, lower: bool) -> None:
    """Solve as `lu_solve` does with one triangle of `a`."""
    matrix, sides = _contiguous_view(a, n, n), _contiguous_view(b, n, k)
    if sides.size:
        sides[...], _ = _lapack("trtrs", matrix)(matrix, sides, lower=lower)
