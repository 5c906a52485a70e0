"""LU factors, eigenvalues and Lyapunov equations for stacks of general square matrices.

The conventions are those of `decompositions.py`. LAPACK's pivots go to a buffer of int32s, which
has room for the 64-bit ones of some builds.
"""

from typing import Any

from ..jit.subroutines import after, inlined, subroutine
from .decompositions import copy_transposed_if_finite, fill_with_nan
from .lapack import lapack

_NONE, _TRANSPOSED, _VECTORS = map(ord, "NTV")

_getrf, _complex_getrf = lapack("getrf"), lapack("getrf", is_complex=True)
_geev, _complex_geev = lapack("geev"), lapack("geev", is_complex=True)
_gesv, _gees, _trsyl = lapack("gesv"), lapack("gees"), lapack("trsyl")


@subroutine
def lu_stack(out: Any, x: Any, work: Any, pivots: Any, count: int, paired: int, n: int) -> None:
    """Write both factors in one matrix, the rows that were swapped, and the final order of rows."""
    width = 1 + paired
    size = n * n * width
    for at in range(count if n else 0):
        parts = after(out, at * (size + 2 * n))
        swaps, order = after(parts, size), after(parts, size + n)
        copy_transposed_if_finite(work, after(x, at * size), n, n, width)
        pivots[1] = 0
        if paired:
            _complex_getrf(n, n, work, n, pivots)
        else:
            _getrf(n, n, work, n, pivots)
        copy_transposed_if_finite(parts, work, n, n, width)
        # No pivot is 0, but the upper half of a 64-bit one is.
        stride = 2 if pivots[1] == 0 else 1
        for i in range(n):
            order[i] = i
        for i in range(n):
            other = pivots[i * stride] - 1
            swaps[i], order[i], order[other] = other, order[other], order[i]


@inlined
def _unpack_vectors(target: Any, packed: Any, imaginary: Any, n: int) -> None:
    """LAPACK keeps the vectors of a conjugate pair as a real part and then an imaginary one."""
    for i in range(n):
        first = i - 1 if imaginary[i] < 0 else i
        for j in range(n):
            target[2 * (i * n + j)] = packed[first * n + j]
            part = 0.0 if imaginary[i] == 0 else packed[(first + 1) * n + j]
            target[2 * (i * n + j) + 1] = -part if imaginary[i] < 0 else part


@inlined
def _lapack_eig(out: Any, x: Any, work: Any, n: int, vectors: int, width: int, room: int) -> bool:
    if not copy_transposed_if_finite(work, x, n, n, width):
        return False
    job, rest = _VECTORS if vectors else _NONE, after(work, 3 * n * n + 2 * n)
    right, left = after(out, 2 * n), after(out, 2 * n + 2 * n * n)
    if width == 2:
        reals = after(work, 2 * n * n)
        return _complex_geev(job, job, n, work, n, out, left, n, right, n, rest, room, reals)
    vl, vr, real = after(work, n * n), after(work, 2 * n * n), after(work, 3 * n * n)
    imaginary = after(real, n)
    if not _geev(job, job, n, work, n, real, imaginary, vl, n, vr, n, rest, room):
        return False
    for i in range(n):
        out[2 * i], out[2 * i + 1] = real[i], imaginary[i]
    if vectors:
        _unpack_vectors(right, vr, imaginary, n)
        _unpack_vectors(left, vl, imaginary, n)
    return True


@subroutine
def eig_stack(
    out: Any, x: Any, work: Any, count: int, paired: int, n: int, vectors: int, room: int
) -> None:
    """Write the eigenvalues, then the right and the left eigenvectors as rows, all as pairs."""
    length = 2 * n + 4 * n * n * vectors
    for at in range(count if n else 0):
        parts, a = after(out, at * length), after(x, at * n * n * (1 + paired))
        if not _lapack_eig(parts, a, work, n, vectors, 1 + paired, room):
            fill_with_nan(parts, length)


@subroutine
def _times_transposed(out: Any, a: Any, b: Any, n: int) -> None:
    """Write the transpose of a @ b. Two of these make a @ b @ a.T."""
    row = after(out, n * n)
    for i in range(n):
        for j in range(n):
            row[j] = 0
        for k in range(n):
            for j in range(n):
                row[j] += a[i * n + k] * b[k * n + j]
        for j in range(n):
            out[j * n + i] = row[j]


@inlined
def _by_schur(out: Any, a: Any, q: Any, work: Any, pivots: Any, n: int, room: int) -> bool:
    """With M = inv(A + I) and B = I - 2 M, the equation is B X + X B' = -2 M Q M'."""
    step = n * n + n
    m, b, v, c = work, after(work, step), after(work, 2 * step), after(work, 3 * step)
    spare, rest = after(work, 4 * step), after(work, 5 * step)
    if not copy_transposed_if_finite(spare, a, n, n, 1):
        return False
    for i in range(n * n):
        m[i] = 1 if i % (n + 1) == 0 else 0
        b[i] = a[i] + m[i]
    if not _gesv(n, n, b, n, pivots, m, n):
        return False
    for i in range(n * n):
        b[i] = (1 if i % (n + 1) == 0 else 0) - 2 * m[i]
    _times_transposed(spare, m, q, n)
    _times_transposed(c, m, spare, n)
    if not _gees(_VECTORS, _NONE, 0, n, b, n, pivots, spare, after(spare, n), v, n, rest, room, 0):
        return False
    _times_transposed(spare, v, c, n)
    _times_transposed(c, v, spare, n)
    if not _trsyl(_TRANSPOSED, _NONE, 1, n, n, b, n, b, n, c, n, rest):
        return False
    copy_transposed_if_finite(m, v, n, n, 1)
    _times_transposed(spare, m, c, n)
    _times_transposed(c, m, spare, n)
    for i in range(n * n):
        out[i] = -2 * c[i] / rest[0]
    return True


@subroutine
def lyapunov_stack(out: Any, x: Any, work: Any, pivots: Any, count: int, n: int, room: int) -> None:
    """Write the solution of A X A' - X + Q = 0 for each pair of real matrices A and Q."""
    for at in range(count if n else 0):
        solution, a = after(out, at * n * n), after(x, 2 * at * n * n)
        if not _by_schur(solution, a, after(a, n * n), work, pivots, n, room):
            fill_with_nan(solution, n * n)
