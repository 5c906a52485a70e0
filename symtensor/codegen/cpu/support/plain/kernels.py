"""Uncompiled twins of the names in jit/kernel.py, for running emitted source as ordinary Python."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..status import FIRST_DETAIL, FLAG, MAX_DETAILS, STOP, STOPPED, Status

__all__ = ["STOPPED", "Read", "Write", "fail", "kernel", "own_part", "reserve", "stop_requested"]

Read = NDArray
Write = NDArray
#: A buffer and an offset in it.
Place = tuple[NDArray[Any], int]


def shaped(place: Place, *shape: int) -> NDArray[Any]:
    """Return a view of the elements that start at a place."""
    buffer, offset = place
    return buffer[offset : offset + math.prod(shape)].reshape(shape)


def kernel(function: Callable[..., int]) -> Callable[..., int]:
    """Run `function` as it is, but as silent about floating-point faults as compiled code."""

    @functools.wraps(function)
    def quiet(*arguments: Any) -> int:
        with np.errstate(all="ignore"):
            return function(*arguments)

    return quiet


def fail(status: Status, site: int, *details: int) -> int:
    """Record the numbers that the message of failure `site` needs, and return `site`."""
    if len(details) > MAX_DETAILS:
        raise TypeError(f"fail records at most {MAX_DETAILS} numbers")
    for position, detail in enumerate(details, FIRST_DETAIL):
        status[position] = np.asarray(detail).astype(np.int64)
    return site


def position_in(index: int, size: int) -> np.int64:
    """Return `index`, counted from the end if it is negative, or -1 if it is out of bounds."""
    return np.int64(index % size if -size <= index < size else -1)


def stop_requested(status: Status) -> bool:
    """Say whether the kernel should return STOPPED now."""
    return bool(status[FLAG] == STOP)


def own_part(buffer: NDArray[Any], index: int, parts: int) -> NDArray[Any]:
    """Return part number `index` of a buffer that is cut into equal `parts`."""
    length = buffer.size // parts
    return buffer[index * length : (index + 1) * length]


def reserve(buffer: NDArray[Any], count: int, site: int) -> NDArray[Any]:
    """Return `buffer` if it has `count` elements, else a larger one with unspecified contents."""
    if count <= buffer.size:
        return buffer
    try:
        return np.empty(max(count, 2 * buffer.size), buffer.dtype)
    except ValueError:
        raise MemoryError(f"cannot allocate {count} elements of {buffer.dtype}") from None
