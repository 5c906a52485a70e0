"""Tiles as NumPy arrays, for running emitted source uncompiled.

Emitted source copies a tile before it changes it in place, and a load copies too. Unlike their
compiled twins, these functions check that every element they touch lies inside its buffer.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
Ints = tuple[int, ...]

LANES32 = 8
LANES64 = 4


def _positions(buffer: Array, offset: int, shape: Ints, strides: Ints | None) -> Array:
    """Return where each element of a tile lies in the buffer."""
    if strides is None:
        steps = np.arange(np.prod(shape, dtype=np.int64)).reshape(shape)
    else:
        steps = np.zeros((), np.int64)
        for size, stride in zip(shape, strides, strict=True):
            steps = steps[..., None] + int(stride) * np.arange(size)
    positions = int(offset) + steps
    if positions.min() < 0 or positions.max() >= len(buffer):
        raise IndexError(
            f"elements {positions.min()} to {positions.max()} are not all inside "
            f"a buffer of {len(buffer)}"
        )
    return positions


def _check_dtype(buffer: Array, tile: Array) -> None:
    if tile.dtype != buffer.dtype:
        raise TypeError(f"cannot store a {tile.dtype} tile in a {buffer.dtype} buffer")


def _active_lanes(lanes: int, count: int | None) -> int:
    return lanes if count is None else min(lanes, int(count))


def load(buffer: Array, offset: int, shape: Ints, strides: Ints | None = None) -> Any:
    """Read a tile, which is contiguous unless `strides` is given."""
    return buffer[_positions(buffer, offset, shape, strides)]


def store(buffer: Array, offset: int, tile: Array, strides: Ints | None = None) -> None:
    """Write a tile, which is contiguous unless `strides` is given."""
    _check_dtype(buffer, tile)
    buffer[_positions(buffer, offset, tile.shape, strides)] = tile


def load_lanes(
    buffer: Array, offset: int, lanes: int, count: int | None = None, stride: int = 1
) -> Array:
    """Read the first `count` lanes of a rank-1 tile; the others are 0."""
    active = _active_lanes(lanes, count)
    tile = np.zeros(lanes, buffer.dtype)
    tile[:active] = load(buffer, offset, (active,), (stride,))
    return tile


def load_between(buffer: Array, offset: int, lanes: int, first: int, end: int) -> Array:
    """Read the lanes from `first` up to `end`, if there are any; the others are 0."""
    first, end = max(int(first), 0), min(int(end), lanes)
    tile = np.zeros(lanes, buffer.dtype)
    if first < end:
        tile[first:end] = load(buffer, offset + first, (end - first,))
    return tile


def store_lanes(
    buffer: Array, offset: int, tile: Array, count: int | None = None, stride: int = 1
) -> None:
    """Write the first `count` lanes of a rank-1 tile."""
    store(buffer, offset, tile[: _active_lanes(len(tile), count)], (stride,))


# Only compiled code prefetches.
load_streamed, store_streamed = load_lanes, store_lanes


def first_lanes(tile: Array, count: int, other: Any) -> Array:
    """Replace the lanes from `count` on with the scalar `other`."""
    return np.where(np.arange(len(tile)) < count, tile, astype(other, tile.dtype))


def iota(n: int) -> Array:
    """Return the int64 tile 0, 1, ..., n - 1."""
    return np.arange(n, dtype=np.int64)


def eye(n: int, dtype: DTypeLike = np.float64) -> Array:
    """Return the identity matrix."""
    return np.eye(n, dtype=dtype)


def copy(x: Array) -> Array:
    """Return a tile that can be changed without changing `x`."""
    return x.copy()


def full(shape: Ints, scalar: Any) -> Any:
    """Return a tile filled with a scalar, of the scalar's dtype."""
    return np.full(shape, scalar)[()]


def broadcast_to(x: Any, shape: Ints) -> Any:
    """Repeat a scalar or tile to a shape."""
    return np.broadcast_to(x, shape)[()]


def reshape(x: Any, shape: Ints) -> Any:
    """Give a scalar or tile another shape; `()` gives a scalar."""
    return np.reshape(x, shape)[()]


def transpose(x: Array, axes: Ints) -> Array:
    """Permute the axes of a tile."""
    return np.transpose(x, axes)


def concatenate(parts: Sequence[Array], axis: int) -> Array:
    """Join tiles along an existing axis."""
    return np.concatenate(parts, axis)


def stack(parts: Sequence[Any]) -> Array:
    """Join scalars or tiles along a new first axis."""
    return np.array(parts, np.result_type(*parts))


def updated(x: Array, starts: Ints, steps: Ints, value: Array) -> Array:
    """Return a copy of `x` with `value` written at start + step * i on each axis."""
    places = [
        start + step * np.arange(size)
        for start, step, size in zip(starts, steps, value.shape, strict=True)
    ]
    result = x.copy()
    result[np.ix_(*places)] = value
    return result


def reduce_sum(x: Array, axes: Ints) -> Any:
    """Add along axes, keeping the dtype."""
    return np.add.reduce(x, axes, dtype=x.dtype)


def reduce_prod(x: Array, axes: Ints) -> Any:
    """Multiply along axes, keeping the dtype."""
    return np.multiply.reduce(x, axes, dtype=x.dtype)


def reduce_max(x: Array, axes: Ints) -> Any:
    """Take the largest along axes, propagating NaN; `any` for bools."""
    return np.maximum.reduce(x, axes)


def reduce_min(x: Array, axes: Ints) -> Any:
    """Take the smallest along axes, propagating NaN; `all` for bools."""
    return np.minimum.reduce(x, axes)


def where(condition: Any, a: Any, b: Any) -> Any:
    """Choose `a` where the condition holds and `b` elsewhere."""
    return np.where(condition, a, b)[()]


def times(a: Any, b: Any) -> Any:
    """Multiply, but give exactly zero where `a` is zero."""
    product = a * b
    return where(a != 0, product, np.zeros_like(product))


def times_either(a: Any, b: Any) -> Any:
    """Multiply, but give exactly zero where either factor is zero."""
    product = a * b
    return where((a != 0) & (b != 0), product, np.zeros_like(product))


def astype(x: Any, dtype: DTypeLike) -> Any:
    """Cast a scalar or tile as NumPy does."""
    with np.errstate(all="ignore"):
        return np.asarray(x).astype(dtype)[()]


def matmul_times(a: Array, b: Array, absorbing: int) -> Any:
    """`a @ b`, in which the zeros of `a`, if `absorbing` is 0, or else of `b`, give zero."""
    product = a @ b
    if not np.isnan(product).any():
        return product
    factors = np.atleast_2d(a)[:, :, None], b.reshape(len(b), -1)
    terms = times(factors[absorbing], factors[1 - absorbing])
    return reshape(terms.sum(1), np.shape(product))


def times_matrix(
    x: Array, buffer: Array, offset: int, shape: Ints, row_stride: int, absorbing: int | None = None
) -> Any:
    """Multiply a tile by a matrix in memory. The zeros of an `absorbing` side give zero."""
    matrix = load(buffer, offset, shape, (row_stride, 1))
    return x @ matrix if absorbing is None else matmul_times(x, matrix, absorbing)


def solve(a: Array, b: Array) -> Array:
    """Solve a @ x = b; the result is unspecified if `a` is singular."""
    try:
        return np.linalg.solve(a, b)
    except np.linalg.LinAlgError:
        return np.full_like(b, np.nan)


def is_singular(a: Array) -> Any:
    """Tell whether LU with partial pivoting meets a pivot of exactly zero."""
    return det_sign(a) == 0


def logabsdet(a: Array) -> Any:
    """Return the logarithm of the determinant's magnitude, -inf if `a` is singular."""
    with np.errstate(all="ignore"):
        return np.linalg.slogdet(a)[1]


def det_sign(a: Array) -> Any:
    """Return the sign of the determinant, 0 if `a` is singular."""
    with np.errstate(all="ignore"):
        return np.linalg.slogdet(a)[0]


def cholesky(a: Array) -> Array:
    """Return the lower Cholesky factor; the result is unspecified if `a` is indefinite."""
    try:
        return np.linalg.cholesky(a)
    except np.linalg.LinAlgError:
        return np.full_like(a, np.nan)


def is_indefinite(a: Array) -> bool:
    """Tell whether the Cholesky factorisation fails."""
    try:
        np.linalg.cholesky(a)
    except np.linalg.LinAlgError:
        return True
    return False


def solve_triangular(a: Array, b: Array, lower: bool) -> Array:
    """Solve a @ x = b, reading only one triangle of `a`."""
    n = len(a)
    x = np.empty(b.shape, b.dtype)
    with np.errstate(all="ignore"):
        for row in range(n) if lower else reversed(range(n)):
            known = slice(0, row) if lower else slice(row + 1, n)
            x[row] = (b[row] - a[row, known] @ x[known]) / a[row, row]
    return x
