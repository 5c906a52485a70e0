"""cuBLAS and cuSOLVER as CuPy binds them: column-major matrices at raw addresses.

Every address is checked against the live allocations, and every leading dimension against the
libraries' rules. Empty matrices are refused.
"""

import weakref
from functools import partial
from types import SimpleNamespace

import numpy as np
import scipy.linalg

CUBLAS_HANDLE, CUSOLVER_HANDLE = 101, 102
REAL_DTYPES = {"s": np.float32, "d": np.float64}
CONSTANTS = {
    "CUBLAS_OP_N": 0,
    "CUBLAS_OP_T": 1,
    "CUBLAS_FILL_MODE_LOWER": 0,
    "CUBLAS_FILL_MODE_UPPER": 1,
    "CUBLAS_SIDE_LEFT": 0,
    "CUBLAS_DIAG_NON_UNIT": 0,
}

_allocations = weakref.WeakValueDictionary()


def register(memory):
    _allocations[memory.ctypes.data] = memory


def _matrix(dtype, address, rows, columns, leading):
    if min(rows, columns) < 1 or leading < rows:
        raise ValueError(f"a {rows} by {columns} matrix with leading dimension {leading}")
    size = np.dtype(dtype).itemsize
    for start, memory in list(_allocations.items()):
        if start <= address < start + memory.size:
            # NumPy refuses a view that runs past the end of the allocation.
            strides = (size, size * leading)
            return np.ndarray((rows, columns), dtype, memory, address - start, strides)
    raise ValueError("an address that is not in device memory")


def _integers(address, count):
    return _matrix(np.int32, address, count, 1, count)[:, 0]


def _host_scalar(dtype, address):
    return np.ctypeslib.as_ctypes_type(dtype).from_address(address).value


def _operand(dtype, transposed, address, rows, columns, leading):
    if transposed:
        return _matrix(dtype, address, columns, rows, leading).T
    return _matrix(dtype, address, rows, columns, leading)


def gemm(dtype, transa, transb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc):
    assert _host_scalar(dtype, beta) == 0
    left, right = _operand(dtype, transa, a, m, k, lda), _operand(dtype, transb, b, k, n, ldb)
    out = _matrix(dtype, c, m, n, ldc)
    assert not np.shares_memory(out, left) and not np.shares_memory(out, right)
    # How the BLAS of the host rounds depends on its processor, and says nothing of cuBLAS.
    out[...] = _host_scalar(dtype, alpha) * np.matmul(left, right, dtype="float64")


def gemmStridedBatched(
    dtype,
    transa,
    transb,
    m,
    n,
    k,
    alpha,
    a,
    lda,
    a_step,
    b,
    ldb,
    b_step,
    beta,
    c,
    ldc,
    c_step,
    count,
):
    for at in range(0, count * np.dtype(dtype).itemsize, np.dtype(dtype).itemsize):
        operands = (a + at * a_step, lda, b + at * b_step, ldb)
        gemm(dtype, transa, transb, m, n, k, alpha, *operands, beta, c + at * c_step, ldc)


def trsm(dtype, side, uplo, trans, diag, m, n, alpha, a, lda, b, ldb):
    assert side == diag == 0
    (solve,) = scipy.linalg.get_blas_funcs(["trsm"], dtype=dtype)
    matrix, sides = _matrix(dtype, a, m, m, lda), _matrix(dtype, b, m, n, ldb)
    sides[...] = solve(_host_scalar(dtype, alpha), matrix, sides, lower=not uplo, trans_a=trans)


def _lapack(name, dtype):
    return scipy.linalg.get_lapack_funcs([name], dtype=dtype)[0]


def getrf_bufferSize(dtype, m, n, a, lda):
    return 3 * m + 1


def getrf(dtype, m, n, a, lda, work, pivots, info):
    _matrix(dtype, work, 1, getrf_bufferSize(dtype, m, n, a, lda), 1)[...] = np.nan
    matrix = _matrix(dtype, a, m, n, lda)
    matrix[...], rows, status = _lapack("getrf", dtype)(matrix)
    _integers(pivots, n)[...] = rows + 1
    _integers(info, 1)[0] = status


def getrs(dtype, trans, n, nrhs, a, lda, pivots, b, ldb, info):
    rows, sides = _integers(pivots, n) - 1, _matrix(dtype, b, n, nrhs, ldb)
    assert ((rows >= 0) & (rows < n)).all()
    factors = _matrix(dtype, a, n, n, lda)
    sides[...], _integers(info, 1)[0] = _lapack("getrs", dtype)(factors, rows, sides, trans=trans)


def potrf_bufferSize(dtype, uplo, n, a, lda):
    return 2 * n + 1


def potrf(dtype, uplo, n, a, lda, work, lwork, info):
    assert lwork >= potrf_bufferSize(dtype, uplo, n, a, lda)
    _matrix(dtype, work, 1, lwork, 1)[...] = np.nan
    matrix = _matrix(dtype, a, n, n, lda)
    matrix[...], status = _lapack("potrf", dtype)(matrix, lower=not uplo, clean=False)
    # OpenBLAS carries on past a pivot that is NaN, where reference LAPACK stops.
    for row in np.flatnonzero(np.isnan(matrix.diagonal()[: status or n]))[:1]:
        status, matrix[row:, row:] = row + 1, 7
    _integers(info, 1)[0] = status


def geqrf_bufferSize(dtype, m, n, a, lda):
    return m + 2 * n


def geqrf(dtype, m, n, a, lda, tau, work, lwork, info):
    assert lwork >= geqrf_bufferSize(dtype, m, n, a, lda)
    _matrix(dtype, work, 1, lwork, 1)[...] = np.nan
    matrix, factors = _matrix(dtype, a, m, n, lda), _matrix(dtype, tau, 1, min(m, n), 1)
    matrix[...], factors[...], _, _integers(info, 1)[0] = _lapack("geqrf", dtype)(matrix)


def orgqr_bufferSize(dtype, m, n, k, a, lda, tau):
    return m + 3 * k


def orgqr(dtype, m, n, k, a, lda, tau, work, lwork, info):
    assert m >= n >= k and lwork >= orgqr_bufferSize(dtype, m, n, k, a, lda, tau)
    _matrix(dtype, work, 1, lwork, 1)[...] = np.nan
    matrix, factors = _matrix(dtype, a, m, n, lda), _matrix(dtype, tau, 1, k, 1)[0]
    matrix[...], _, _integers(info, 1)[0] = _lapack("orgqr", dtype)(matrix, factors)


def _bound(events, own_handle, function, dtype, handle, *arguments):
    if handle != own_handle or any(type(x) is not int for x in arguments):
        raise TypeError(f"{function.__name__} takes its library's handle, then Python ints")
    events["library"] += 1
    with np.errstate(all="ignore"):
        return function(dtype, *arguments)


def _namespace(events, handle, functions, dtypes=REAL_DTYPES):
    return {
        prefix + function.__name__: partial(_bound, events, handle, function, dtype)
        for function in functions
        for prefix, dtype in dtypes.items()
    }


def cublas(events):
    functions = _namespace(events, CUBLAS_HANDLE, [gemm, gemmStridedBatched, trsm])
    return SimpleNamespace(**functions, **CONSTANTS)


def cusolver(events):
    functions = [getrf_bufferSize, getrf, getrs, potrf_bufferSize, potrf]
    for_qr = [geqrf_bufferSize, geqrf, orgqr_bufferSize, orgqr]
    real = _namespace(events, CUSOLVER_HANDLE, functions + for_qr)
    paired = _namespace(events, CUSOLVER_HANDLE, for_qr, {"c": np.complex64, "z": np.complex128})
    return SimpleNamespace(**real, **{k.replace("orgqr", "ungqr"): v for k, v in paired.items()})
