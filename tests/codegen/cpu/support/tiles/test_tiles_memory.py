"""Loads and stores of tiles touch the elements they name and no others."""

import ctypes
import mmap
import sys

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from tests.codegen.cpu.support.tiles.tile_cases import FACADES, function_of, random

both = pytest.mark.parametrize("facade", FACADES)

# Shape, strides as written, and their values when `step` is -7.
WINDOWS = [
    ((3, 3), None, (3, 1)),
    ((2, 1, 19), None, (19, 19, 1)),
    ((3, 5), "(1, 3)", (1, 3)),
    ((4, 3), "(step, 1)", (-7, 1)),
    ((2, 5), "(20, -1)", (20, -1)),
    ((3, 2), "(2, step)", (2, -7)),
    ((3, 4), "(0, 1)", (0, 1)),
]


def window(buffer, shape, strides):
    return as_strided(buffer[30:], shape, [stride * buffer.itemsize for stride in strides])


@both
@pytest.mark.parametrize("dtype", [np.float64, np.bool_])
def test_strided_loads_and_stores(facade, dtype):
    lines = []
    for case, (shape, strides, _) in enumerate(WINDOWS):
        last = f", {strides}" if strides else ""
        lines.append(f"tile{case} = load(x, 30, {shape}{last})")
        lines.append(f"store(packed, {80 * case}, tile{case})")
        lines.append(f"store(spread, {80 * case + 30}, tile{case}{last})")
    run = function_of("def run(x, packed, spread, step):\n    " + "\n    ".join(lines), facade)
    x, before = random((80,), dtype), random((len(WINDOWS), 80), dtype)
    packed, spread = before.copy(), before.copy()
    run(x, packed.ravel(), spread.ravel(), -7)
    for case, (shape, _, strides) in enumerate(WINDOWS):
        tile = window(x, shape, strides)
        np.testing.assert_array_equal(packed[case], [*tile.flat, *before[case, tile.size :]])
        window(before[case], shape, strides)[...] = tile
        np.testing.assert_array_equal(spread[case], before[case])


def at_the_end_of_memory(array):
    """Copy an array to just before a page that faults when touched."""
    pages = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), np.uint8)
    if sys.platform != "win32":
        guard = ctypes.c_void_p(pages.ctypes.data + mmap.PAGESIZE)
        assert ctypes.CDLL(None).mprotect(guard, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    copy = pages[mmap.PAGESIZE - array.nbytes : mmap.PAGESIZE].view(array.dtype)
    copy[:] = array
    return copy


@both
@pytest.mark.parametrize(
    ("dtype", "lanes"),
    [(np.float64, "LANES32"), (np.float32, "LANES32"), (np.bool_, "LANES64"), (np.int16, "3")],
)
def test_loops_over_lanes(facade, dtype, lanes):
    source = f"""
def run(x, copy, backwards, padded, filled, step):
    n = len(x)
    for i in range(0, n, {lanes}):
        tile = load_lanes(x, i, {lanes}, n - i)
        store_lanes(copy, i, tile, n - i)
        store_lanes(padded, i, tile)
        store_lanes(filled, i, first_lanes(tile, n - i, x[0]), None, 2 + step)
        tile = load_lanes(x, n - 1 - i, {lanes}, n - i, step)
        store_lanes(backwards, 2 * i, tile, n - i, 2)
    return {lanes}
"""
    run = function_of(source, facade)
    for n in range(1, 35):
        x = at_the_end_of_memory(random((n,), dtype))
        copy = at_the_end_of_memory(np.zeros(n, dtype))
        backwards = at_the_end_of_memory(np.ones(2 * n - 1, dtype))
        padded, filled = np.ones((2, 48), dtype)
        spare = -n % run(x, copy, backwards, padded, filled, -1)
        np.testing.assert_array_equal(copy, x)
        np.testing.assert_array_equal(backwards[::2], x[::-1])
        np.testing.assert_array_equal(backwards[1::2], 1)
        np.testing.assert_array_equal(padded[: n + spare], [*x, *[0] * spare])
        np.testing.assert_array_equal(filled[: n + spare], [*x, *[x[0]] * spare])


@pytest.mark.parametrize("n", [1, 7, 13, 27, 63])
@pytest.mark.parametrize(
    ("dtype", "lanes"), [(np.float64, "LANES64"), (np.float32, "LANES32"), (np.bool_, "LANES64")]
)
def test_loops_over_lanes_of_a_fixed_length(dtype, lanes, n):
    source = f"""
def run(x, copy, backwards, padded, evens, step):
    for i in range(0, {n}, {lanes}):
        tile = load_lanes(x, i, {lanes}, {n} - i)
        store_lanes(copy, i, tile, {n} - i)
        store_lanes(padded, i, tile)
        tile = load_lanes(x, {n - 1} - i, {lanes}, {n} - i, step)
        store_lanes(backwards, 2 * i, tile, {n} - i, 2)
        store_lanes(evens, i, load_lanes(backwards, 2 * i, {lanes}, {n} - i, 2), {n} - i)
    return i + {lanes}
"""
    x = at_the_end_of_memory(random((n,), dtype))
    copy, evens = (at_the_end_of_memory(np.zeros(n, dtype)) for _ in range(2))
    backwards, padded = at_the_end_of_memory(np.ones(2 * n - 1, dtype)), np.ones(80, dtype)
    end = function_of(source, "compiled")(x, copy, backwards, padded, evens, -1)
    np.testing.assert_array_equal(copy, x)
    np.testing.assert_array_equal(evens, x[::-1])
    np.testing.assert_array_equal(backwards[1::2], 1)
    np.testing.assert_array_equal(padded, [*x, *[0] * (end - n), *[1] * (80 - end)])


@pytest.mark.parametrize(
    ("dtype", "lanes", "stride"),
    [(np.float32, "LANES32", 2), (np.float64, "LANES32", 3), (np.int32, "LANES32", 4)],
)
def test_close_lanes_read_nothing_past_the_last(dtype, lanes, stride):
    source = f"""
def run(x, picked, n):
    for i in range(0, n, {lanes}):
        store_lanes(picked, i, load_lanes(x, {stride} * i, {lanes}, n - i, {stride}))
    return {lanes}
"""
    run = function_of(source, "compiled")
    for n in range(1, 35):
        x, picked = at_the_end_of_memory(random((stride * (n - 1) + 1,), dtype)), np.ones(48, dtype)
        spare = -n % run(x, picked, n)
        np.testing.assert_array_equal(picked[: n + spare], [*x[::stride], *[0] * spare])


@pytest.mark.parametrize("offset", [-1, 2])
def test_the_plain_twin_checks_bounds(offset):
    with pytest.raises(IndexError, match="a buffer of 4"):
        FACADES["plain"].load(np.zeros(4), offset, (3,))
