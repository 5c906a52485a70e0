"""Eigenvalues, singular values and QR for stacks of matrices, which are in C order.

The parts of each matrix follow one another in `out`, the vectors last and only if `vectors`. If
`paired`, entries are complex, as two reals each. A matrix that is not finite gives NaN. `work`
holds one matrix, and then `room` entries for LAPACK, which sees every matrix transposed.
"""

from typing import Any

from ..jit.subroutines import after, inlined, subroutine
from ..tiles.elementwise import absolute, isfinite
from .lapack import lapack
from .small_decompositions import LONGEST_SIDE, small_eigh, small_qr, small_svd

# About where LAPACK catches up with Jacobi's method.
_LARGEST_JACOBI = 6
_NAN = float("nan")
_NONE, _SOME, _UPPER, _VECTORS = map(ord, "NSUV")

_syevd, _heevd = lapack("syevd"), lapack("heevd", is_complex=True)
_gesdd, _complex_gesdd = lapack("gesdd"), lapack("gesdd", is_complex=True)
_geqrf, _complex_geqrf = lapack("geqrf"), lapack("geqrf", is_complex=True)
_orgqr, _ungqr = lapack("orgqr"), lapack("ungqr", is_complex=True)


@inlined
def _is_moderate(x: Any, count: int) -> bool:
    """Say whether every entry is 0, or far from overflow and underflow."""
    found = True
    for i in range(count):
        size = absolute(x[i])
        found &= (size == 0) | ((size > 1e-30) & (size < 1e30))
    return found


@inlined
def _copy_if_finite(target: Any, x: Any, count: int) -> bool:
    is_finite = True
    for i in range(count):
        target[i] = x[i]
        is_finite &= isfinite(x[i])
    return is_finite


@inlined
def copy_transposed_if_finite(target: Any, x: Any, m: int, n: int, width: int) -> bool:
    """Copy an m by n matrix into LAPACK's order, and say whether it is finite."""
    is_finite = True
    for i in range(m):
        for j in range(n):
            entry = after(x, (i * n + j) * width)
            is_finite &= _copy_if_finite(after(target, (j * m + i) * width), entry, width)
    return is_finite


@inlined
def fill_with_nan(out: Any, count: int) -> None:
    """Mark the result of a problem that has none."""
    for i in range(count):
        out[i] = _NAN


@inlined
def _lapack_eigh(
    out: Any, x: Any, work: Any, integers: Any, n: int, vectors: int, width: int, room: int
) -> bool:
    a, rest = after(out, n) if vectors else work, after(work, n * n * width)
    for i in range(n):
        if not _copy_if_finite(after(a, i * n * width), after(x, i * n * width), (i + 1) * width):
            return False
    job, counted = _VECTORS if vectors else _NONE, 5 * n + 3
    if width == 1:
        return _syevd(job, _UPPER, n, a, n, out, rest, room, integers, counted)
    reals = after(rest, 2 * room)
    return _heevd(job, _UPPER, n, a, n, out, rest, room, reals, room, integers, counted)


@subroutine
def eigh_stack(
    out: Any,
    x: Any,
    work: Any,
    integers: Any,
    count: int,
    paired: int,
    n: int,
    vectors: int,
    room: int,
) -> None:
    """Write ascending eigenvalues and the adjoint of the eigenvectors, from lower triangles."""
    size = n * n * (1 + paired)
    length = n + size * vectors
    for at in range(count if n else 0):
        parts, a = after(out, at * length), after(x, at * size)
        is_small = not paired and n <= _LARGEST_JACOBI and _is_moderate(a, size)
        if is_small and small_eigh(parts, a, n, vectors):
            continue
        if not _lapack_eigh(parts, a, work, integers, n, vectors, 1 + paired, room):
            fill_with_nan(parts, length)


@inlined
def _lapack_svd(
    out: Any, x: Any, work: Any, integers: Any, m: int, n: int, vectors: int, width: int, room: int
) -> bool:
    if not _copy_if_finite(work, x, m * n * width):
        return False
    k, job, rest = min(m, n), _SOME if vectors else _NONE, after(work, m * n * width)
    u, vh = after(out, k), after(out, k + m * k * width)
    if width == 1:
        return _gesdd(job, n, m, work, n, out, vh, n, u, k, rest, room, integers)
    reals = after(rest, 2 * room)
    return _complex_gesdd(job, n, m, work, n, out, vh, n, u, k, rest, room, reals, integers)


@subroutine
def svd_stack(
    out: Any,
    x: Any,
    work: Any,
    integers: Any,
    count: int,
    paired: int,
    m: int,
    n: int,
    vectors: int,
    room: int,
) -> None:
    """Write descending singular values, the thin U and the thin Vh."""
    k, width = min(m, n), 1 + paired
    length = k + (m + n) * k * width * vectors
    may_be_small = not paired and k <= _LARGEST_JACOBI and max(m, n) <= LONGEST_SIDE
    for at in range(count if k else 0):
        parts, a = after(out, at * length), after(x, at * m * n * width)
        if may_be_small and _is_moderate(a, m * n) and small_svd(parts, a, m, n, vectors):
            continue
        if not _lapack_svd(parts, a, work, integers, m, n, vectors, width, room):
            fill_with_nan(parts, length)


@inlined
def _lapack_qr(
    out: Any, x: Any, work: Any, m: int, n: int, vectors: int, width: int, room: int
) -> bool:
    k, is_finite = min(m, n), copy_transposed_if_finite(work, x, m, n, width)
    factors, rest = after(out, k * n * width), after(work, m * n * width)
    if not is_finite:
        return False
    if width == 1:
        is_done = _geqrf(m, n, work, m, factors, rest, room)
    else:
        is_done = _complex_geqrf(m, n, work, m, factors, rest, room)
    for i in range(k):
        for j in range(n):
            for part in range(width):
                out[(i * n + j) * width + part] = work[(j * m + i) * width + part] if i <= j else 0
    if not is_done or not vectors:
        return is_done
    q = after(factors, k * width)
    _copy_if_finite(q, work, k * m * width)
    if width == 1:
        return _orgqr(m, k, k, q, m, factors, rest, room)
    return _ungqr(m, k, k, q, m, factors, rest, room)


@subroutine
def qr_stack(
    out: Any, x: Any, work: Any, count: int, paired: int, m: int, n: int, vectors: int, room: int
) -> None:
    """Write R, the factors of the reflections, and the transpose of the thin Q."""
    k, width = min(m, n), 1 + paired
    length = k * (n + 1 + m * vectors) * width
    for at in range(count if k else 0):
        parts, a = after(out, at * length), after(x, at * m * n * width)
        if not paired and max(m, n) <= LONGEST_SIDE and _is_moderate(a, m * n):
            small_qr(parts, a, m, n, vectors)
        elif not _lapack_qr(parts, a, work, m, n, vectors, width, room):
            fill_with_nan(parts, length)
