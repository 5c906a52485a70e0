"""Large products and factorisations, by cuBLAS and cuSOLVER.

CuPy's thin bindings take addresses, so nothing here allocates results or waits for the device,
and they run on the current stream. Both libraries read a matrix in C order as its transpose.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

#: A flat array and an offset in it.
Place = tuple[Any, int]
#: A Place, then the strides of rows, of columns and of successive matrices.
Matrix = tuple[Any, int, int, int, int]

#: The slot of cuSOLVER's own scratch memory. Those of a driver count from 0.
_SLOT = -1
_PREFIXES = {4: "s", 8: "d"}
_ZERO_AND_ONE = {size: np.array([0, 1], f"f{size}") for size in _PREFIXES}


def _address(place: Place | Matrix) -> int:
    return place[0].data.ptr + place[1] * place[0].itemsize


def _clear(place: Place, count: int) -> None:
    """Write the zeros that the libraries do not promise for an empty matrix."""
    place[0].reshape(-1)[place[1] : place[1] + count].fill(0)


def _zero_and_one(itemsize: int) -> tuple[int, int]:
    start = _ZERO_AND_ONE[itemsize].ctypes.data
    return start, start + itemsize


class Library:
    """The routines of the kernel IR. `info` is an int32 that ends up nonzero if one fails."""

    def __init__(self, cupy: Any, buffer: Callable[[int, int, str], Any]) -> None:
        self._cuda, self._buffer = cupy.cuda, buffer

    def _blas(self, name: str, like: Place | Matrix, *arguments: int) -> None:
        cublas, handle = self._cuda.cublas, self._cuda.device.get_cublas_handle()
        getattr(cublas, _PREFIXES[like[0].itemsize] + name)(handle, *arguments)

    def _solver(self, name: str, like: Place, *arguments: int) -> int:
        cusolver, handle = self._cuda.cusolver, self._cuda.device.get_cusolver_handle()
        return getattr(cusolver, _PREFIXES[like[0].itemsize] + name)(handle, *arguments)

    def _scratch(self, like: Place, count: int) -> int:
        return self._buffer(_SLOT, count, like[0].dtype.name).data.ptr

    def _transposed(self, matrix: Matrix, rows: int, columns: int) -> tuple[int, int]:
        """The operation and the leading dimension by which cuBLAS sees a matrix's transpose."""
        _, _, row_stride, column_stride, _ = matrix
        if column_stride == 1 and (rows == 1 or row_stride >= columns):
            return self._cuda.cublas.CUBLAS_OP_N, max(row_stride, columns)
        return self._cuda.cublas.CUBLAS_OP_T, max(column_stride, rows)

    def product(
        self, out: Matrix, a: Matrix, b: Matrix, m: int, n: int, k: int, count: int
    ) -> None:
        """`out = a @ b`, for `count` evenly spaced matrices."""
        if min(m, n, count) <= 0:
            return
        if k == 0:
            for at in range(count):
                _clear((out[0], out[1] + at * out[-1]), m * n)
            return
        zero, one = _zero_and_one(out[0].itemsize)
        (op_a, lda), (op_b, ldb) = self._transposed(a, m, k), self._transposed(b, k, n)
        head = (op_b, op_a, n, m, k, one)
        left, right, result = (_address(b), ldb), (_address(a), lda), (zero, _address(out), n)
        if count == 1:
            self._blas("gemm", out, *head, *left, *right, *result)
        else:
            arguments = (*left, b[-1], *right, a[-1], *result, out[-1], count)
            self._blas("gemmStridedBatched", out, *head, *arguments)

    def lu_factor(self, a: Place, pivots: Place, n: int, info: Place) -> None:
        """Factorise a matrix that is stored by columns."""
        if not n:
            _clear(info, 1)
            return
        matrix = (n, n, _address(a), n)
        scratch = self._scratch(a, self._solver("getrf_bufferSize", a, *matrix))
        self._solver("getrf", a, *matrix, scratch, _address(pivots), _address(info))

    def lu_solve(
        self, a: Place, b: Place, n: int, k: int, transposed: bool, pivots: Place, info: Place
    ) -> None:
        """Solve in place for the `k` rows of `b`."""
        if n and k:
            factors, sides = (_address(a), n, _address(pivots)), (_address(b), n)
            cublas = self._cuda.cublas
            mode = cublas.CUBLAS_OP_T if transposed else cublas.CUBLAS_OP_N
            self._solver("getrs", a, mode, n, k, *factors, *sides, _address(info))

    def cholesky_factor(self, a: Place, n: int, info: Place) -> None:
        """Overwrite the lower triangle with its factor."""
        if not n:
            _clear(info, 1)
            return
        matrix = (self._cuda.cublas.CUBLAS_FILL_MODE_UPPER, n, _address(a), n)
        size = self._solver("potrf_bufferSize", a, *matrix)
        self._solver("potrf", a, *matrix, self._scratch(a, size), size, _address(info))

    def triangular_solve(self, a: Place, b: Place, n: int, k: int, lower: bool) -> None:
        """Solve in place for the `k` rows of `b`, with one triangle of `a`."""
        if not (n and k):
            return
        cublas, (_, one) = self._cuda.cublas, _zero_and_one(a[0].itemsize)
        part = cublas.CUBLAS_FILL_MODE_UPPER if lower else cublas.CUBLAS_FILL_MODE_LOWER
        modes = (cublas.CUBLAS_SIDE_LEFT, part, cublas.CUBLAS_OP_T, cublas.CUBLAS_DIAG_NON_UNIT)
        self._blas("trsm", a, *modes, n, k, one, _address(a), n, _address(b), n)
