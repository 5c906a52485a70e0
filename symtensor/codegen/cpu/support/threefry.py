"""The rounds of Threefry-2x32, for words of any type whose operators wrap at 32 bits."""

from typing import Any

_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_PARITY = 0x1BD11BDA
_ROUNDS = 20


def encrypt(key: tuple[Any, Any], counter: tuple[Any, Any]) -> tuple[Any, Any]:
    """Return the two words that a key of two words makes of a counter of two."""
    schedule = (*key, key[0] ^ key[1] ^ _PARITY)
    x, y = counter[0] + key[0], counter[1] + key[1]
    for done in range(_ROUNDS):
        distance = _ROTATIONS[done % 8]
        x = x + y
        y = (y << distance | y >> 32 - distance) ^ x
        if done % 4 == 3:
            group = done // 4 + 1
            x, y = x + schedule[group % 3], y + (schedule[(group + 1) % 3] + group)
    return x, y
