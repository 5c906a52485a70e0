"""Stable sorting of integer keys: by counting ranks for short rows, and by radix for long ones."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ..jit.intrinsics import WORD
from ..jit.subroutines import after, inlined, subroutine
from .elementwise import subtract, where
from .memory import load_lanes
from .reductions import reduce_sum
from .registers import LANES64
from .shapes import full

_LARGEST_KEY = 2**63 - 1
_LONGEST_RANKED = 128
_DIGIT_BITS = 8
_DIGITS = 2**_DIGIT_BITS


@intrinsic
def _key(typing_context: Any, kind: types.Type) -> Any:
    """Return an int64 that sorts as a number does. Both zeros have one key, and NaN the last."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (x,) = arguments
        if kind == types.uint64:
            return builder.xor(x, WORD(-(2**63)))
        if not isinstance(kind, types.Float):
            return context.cast(builder, x, kind, types.int64)
        word = ir.IntType(kind.bitwidth)
        bits, largest = builder.bitcast(x, word), word(2 ** (kind.bitwidth - 1) - 1)
        magnitude = builder.and_(bits, largest)
        is_negative = builder.icmp_signed("<", bits, word(0))
        key = builder.select(is_negative, builder.neg(magnitude), magnitude)
        return builder.sext(builder.select(builder.fcmp_unordered("uno", x, x), largest, key), WORD)

    return types.int64(kind), build


@inlined
def _by_ranks(order: Any, keys: Any, taken: Any, n: int) -> None:
    """Put each element after the smaller ones, and after the equal ones that came before it."""
    for i in range(n, n + LANES64):
        keys[i] = _LARGEST_KEY
    for i in range(n):
        taken[i] = 0
    for i in range(n):
        smaller = full((LANES64,), 0)
        for j in range(0, n, LANES64):
            smaller = smaller + where(load_lanes(keys, j, LANES64) < keys[i], 1, 0)
        rank = reduce_sum(smaller, (0,))
        order[rank + taken[rank]] = i
        taken[rank] += 1


@inlined
def _by_digit(order: Any, keys: Any, old: Any, old_keys: Any, ends: Any, n: int, at: int) -> None:
    for digit in range(_DIGITS):
        ends[digit] = 0
    for i in range(n):
        ends[(old_keys[i] >> at) & (_DIGITS - 1)] += 1
    start = 0
    for digit in range(_DIGITS):
        ends[digit], start = start, start + ends[digit]
    for i in range(n):
        key = old_keys[i]
        digit = (key >> at) & (_DIGITS - 1)
        place = ends[digit]
        ends[digit] = place + 1
        order[place], keys[place] = old[i], key


@inlined
def _by_radix(order: Any, keys: Any, spare: Any, n: int) -> None:
    least, is_sorted = keys[0], True
    for i in range(1, n):
        least = min(least, keys[i])
        is_sorted &= keys[i - 1] <= keys[i]
    varying = 0
    for i in range(n):
        order[i], keys[i] = i, subtract(keys[i], least)
        varying |= keys[i]
    if is_sorted:
        return
    new, new_keys, ends, old = spare, after(spare, n), after(spare, 2 * n), order
    for at in range(0, 64, _DIGIT_BITS):
        if (varying >> at) & (_DIGITS - 1):
            _by_digit(new, new_keys, old, keys, ends, n, at)
            new, new_keys, old, keys = old, keys, new, new_keys
    for i in range(n):
        order[i] = old[i]


@subroutine
def argsort_rows(order: Any, x: Any, work: Any, count: int, n: int) -> None:
    """Write the positions that sort each row, NaN last. `work` holds 3 n + 256 int64s."""
    for row in range(count):
        for i in range(n):
            work[i] = _key(x[row * n + i])
        if n <= _LONGEST_RANKED:
            _by_ranks(after(order, row * n), work, after(work, n + LANES64), n)
        else:
            _by_radix(after(order, row * n), work, after(work, n), n)
