"""The reference for Threefry-2x32 with 20 rounds, the block cipher behind random numbers."""

from typing import Any

import numpy as np

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA


def _words(x: Any) -> tuple[Any, Any]:
    return x.astype(np.uint32), (x >> 32).astype(np.uint32)


def encrypt(key: Any, counter: Any) -> Any:
    """The block that `key` makes of `counter`. Each is a uint64 whose low half is word 0."""
    (first, second), (x, y) = _words(key), _words(counter)
    schedule = (first, second, first ^ second ^ _PARITY)
    x, y = x + first, y + second
    for group in range(1, 6):
        for distance in _ROTATIONS[(group - 1) % 2]:
            x = x + y
            y = (y << distance | y >> 32 - distance) ^ x
        x, y = x + schedule[group % 3], y + schedule[(group + 1) % 3] + group
    return y.astype(np.uint64) << 32 | x.astype(np.uint64)
