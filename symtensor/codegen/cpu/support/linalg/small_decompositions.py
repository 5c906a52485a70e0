"""Decompositions of real matrices so small that LAPACK's set-up would dominate.

They work in float64 on the stack, on entries whose fourth powers are safe. A matrix is held as
its columns, one after another. Results are laid out as in `decompositions.py`.
"""

from typing import Any

from ..jit.subroutines import after, inlined, on_stack
from ..tiles.elementwise import absolute, copysign, sqrt

LONGEST_SIDE = 24
_ROOM = LONGEST_SIDE * LONGEST_SIDE
_EPSILON = 2.0**-52
_MOST_SWEEPS = 40
#: A sum of squares below this may have underflowed. It is nothing beside any entry.
_NEGLIGIBLE = 1e-280


@inlined
def _dot(x: Any, y: Any, n: int) -> float:
    total = 0.0
    for i in range(n):
        total += x[i] * y[i]
    return total


@inlined
def _set_identity(a: Any, n: int) -> None:
    for i in range(n):
        for j in range(n):
            a[i * n + j] = i == j


@inlined
def _rotation(difference: float, off: float) -> tuple[float, float]:
    """Return the cosine and tangent that make [[x, off], [off, x + difference]] diagonal."""
    root = sqrt(difference * difference + 4.0 * off * off)
    sum_ = absolute(difference) + root
    return sqrt(sum_ / (2.0 * root)), 2.0 * off / copysign(sum_, difference)


@inlined
def _rotate(a: Any, n: int, p: int, q: int, cosine: float, sine: float) -> None:
    for i in range(n):
        x, y = a[p * n + i], a[q * n + i]
        a[p * n + i], a[q * n + i] = cosine * x - sine * y, sine * x + cosine * y


@inlined
def _rank(values: Any, n: int, i: int) -> int:
    """Return the place of element i in ascending order."""
    rank = 0
    for j in range(n):
        rank += (values[j] < values[i]) | ((values[j] == values[i]) & (j < i))
    return rank


@inlined
def small_eigh(out: Any, x: Any, n: int, vectors: int) -> bool:
    """Use Jacobi's rotations, and return whether they converged."""
    a, v, w = on_stack(_ROOM), on_stack(_ROOM), on_stack(LONGEST_SIDE)
    for i in range(n):
        w[i] = x[i * n + i]
        for j in range(i + 1):
            a[i * n + j] = a[j * n + i] = x[i * n + j]
    floor, is_done = _dot(a, a, n * n) * _EPSILON * _EPSILON, False
    _set_identity(v, n * vectors)
    for _ in range(_MOST_SWEEPS):
        is_done = True
        for p in range(n):
            for q in range(p + 1, n):
                off = a[p * n + q]
                if off * off > _EPSILON * _EPSILON * (absolute(w[p] * w[q]) + floor):
                    is_done = False
                    cosine, tangent = _rotation(w[q] - w[p], off)
                    w[p] -= tangent * off
                    w[q] += tangent * off
                    _rotate(a, n, p, q, cosine, cosine * tangent)
                    a[p * n + q] = a[q * n + p] = 0.0
                    for i in range(n):
                        a[i * n + p], a[i * n + q] = a[p * n + i], a[q * n + i]
                    _rotate(v, n * vectors, p, q, cosine, cosine * tangent)
        if is_done:
            break
    for i in range(n):
        rank = _rank(w, n, i)
        out[rank] = w[i]
        for j in range(n * vectors):
            out[n + rank * n + j] = v[i * n + j]
    return is_done


@inlined
def _reflect_later_columns(a: Any, m: int, n: int, c: int, factor: float) -> None:
    """Apply the reflection whose vector is 1, followed by column c below its diagonal."""
    tail, length = after(a, c * m + c + 1), m - c - 1
    for j in range(c + 1, n):
        column = after(a, j * m + c)
        step = factor * (column[0] + _dot(tail, after(column, 1), length))
        column[0] -= step
        for i in range(length):
            column[i + 1] -= step * tail[i]


@inlined
def _householder(a: Any, factors: Any, m: int, n: int) -> None:
    """Do what geqrf does."""
    for c in range(min(m, n)):
        head, tail, length = a[c * m + c], after(a, c * m + c + 1), m - c - 1
        squares, factors[c] = _dot(tail, tail, length), 0.0
        if squares > _NEGLIGIBLE:
            diagonal = -copysign(sqrt(head * head + squares), head)
            a[c * m + c], factors[c] = diagonal, (diagonal - head) / diagonal
            scale = 1.0 / (head - diagonal)
            for i in range(length):
                tail[i] *= scale
            _reflect_later_columns(a, m, n, c, factors[c])


@inlined
def _form_q(a: Any, factors: Any, m: int, k: int) -> None:
    """Do what orgqr does."""
    for c in range(k - 1, -1, -1):
        _reflect_later_columns(a, m, k, c, factors[c])
        for i in range(m):
            a[c * m + i] = -factors[c] * a[c * m + i] if i > c else 0.0
        a[c * m + c] = 1.0 - factors[c]


@inlined
def small_qr(out: Any, x: Any, m: int, n: int, vectors: int) -> None:
    """Use Householder's reflections."""
    a, factors, k = on_stack(_ROOM), on_stack(LONGEST_SIDE), min(m, n)
    for i in range(m):
        for j in range(n):
            a[j * m + i] = x[i * n + j]
    _householder(a, factors, m, n)
    for i in range(k):
        out[k * n + i] = factors[i]
        for j in range(n):
            out[i * n + j] = a[j * m + i] if i <= j else 0.0
    _form_q(a, factors, m, k * vectors)
    for i in range(k * m * vectors):
        out[k * n + k + i] = a[i]


@inlined
def _orthogonalise(a: Any, v: Any, m: int, k: int, vectors: int) -> bool:
    """Rotate pairs of columns, and those of `v` alike, and return whether that converged."""
    tolerance = m * _EPSILON * _EPSILON
    floor = _dot(a, a, m * k) * tolerance * tolerance
    for _ in range(_MOST_SWEEPS):
        is_done = True
        for p in range(k):
            for q in range(p + 1, k):
                first, second, off = 0.0, 0.0, 0.0
                for i in range(m):
                    x, y = a[p * m + i], a[q * m + i]
                    first, second, off = first + x * x, second + y * y, off + x * y
                if off * off > tolerance * first * second and first > floor and second > floor:
                    is_done = False
                    cosine, tangent = _rotation(second - first, off)
                    _rotate(a, m, p, q, cosine, cosine * tangent)
                    _rotate(v, k * vectors, p, q, cosine, cosine * tangent)
        if is_done:
            return True
    return False


@inlined
def small_svd(out: Any, x: Any, m: int, n: int, vectors: int) -> bool:
    """Use one-sided Jacobi rotations on the matrix or its transpose, whichever is tall."""
    a, v, q = on_stack(_ROOM), on_stack(_ROOM), on_stack(_ROOM)
    negated, signs = on_stack(LONGEST_SIDE), on_stack(LONGEST_SIDE)
    k, length = min(m, n), max(m, n)
    for i in range(m):
        for j in range(n):
            a[j * m + i if m >= n else i * n + j] = x[i * n + j]
    _set_identity(v, k * vectors)
    is_done = _orthogonalise(a, v, length, k, vectors)
    for c in range(k):
        negated[c] = -sqrt(_dot(after(a, c * length), after(a, c * length), length))
    for c in range(k):
        rank = _rank(negated, k, c)
        out[rank] = -negated[c]
        for i in range(length * vectors):
            q[rank * length + i] = a[c * length + i]
        for i in range(k * vectors):
            out[k + (m * k + rank * n + i if m >= n else i * k + rank)] = v[c * k + i]
    if vectors:
        # Dividing the columns by their lengths would leave no direction for those of length 0.
        factors = negated
        _householder(q, factors, length, k)
        for c in range(k):
            signs[c] = copysign(1.0, q[c * length + c])
        _form_q(q, factors, length, k)
        for c in range(k):
            for i in range(length):
                out[k + (i * k + c if m >= n else m * k + c * n + i)] = signs[c] * q[c * length + i]
    return is_done
