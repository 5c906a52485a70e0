"""The emulator and the stand-in catch the faults that they are there to catch."""

import subprocess
import sys

import numpy as np
import pytest

from tests.helpers import processes

pytestmark = pytest.mark.cuda_host

SOURCE = """
using int64 = long long;
extern "C" __global__ void __launch_bounds__(64) pass_on(double* out, int64 waiting) {
    __shared__ double value;
    if (threadIdx.x == 0) value = out[0];
    if (threadIdx.x < waiting) __syncthreads();
    out[threadIdx.x] = value;
}
extern "C" __global__ void __launch_bounds__(64) swap(double* out, int64 taking_part) {
    if (threadIdx.x < taking_part)
        out[threadIdx.x] = __shfl_xor_sync(0xffffffffu, double(threadIdx.x), 1);
}
"""


def test_a_missing_barrier_shows_in_one_order_of_warps(emulated):
    kernel = emulated.RawModule(code=SOURCE).get_function("pass_on")
    outcomes = []
    for start, (waiting, emulated.settings.backward) in enumerate([(64, 1), (0, 0), (0, 1)], 1):
        out = emulated.asarray(np.full(64, float(start)))
        kernel((1,), (64,), (out, waiting))
        outcomes.append((out.get() == start).all())
    assert outcomes == [True, True, False]
    with pytest.raises(RuntimeError, match="barrier"):
        kernel((1,), (64,), (out, 40))


def test_shared_memory_does_not_outlive_a_launch(emulated):
    kernel = emulated.RawModule(code=SOURCE).get_function("pass_on")
    kernel((1,), (64,), (emulated.asarray(np.ones(64)), 64))
    emulated.settings.backward, out = True, emulated.asarray(np.ones(64))
    kernel((1,), (64,), (out, 0))
    assert np.isnan(out.get()[-1])


def test_shuffles_need_a_whole_warp(emulated):
    kernel, out = emulated.RawModule(code=SOURCE).get_function("swap"), emulated.empty(64)
    with pytest.raises(RuntimeError, match="shuffle"):
        kernel((1,), (64,), (out, 40))
    kernel((1,), (64,), (out, 64))
    assert (out.get() == np.arange(64) ^ 1).all()


def test_the_stand_in_rejects_what_cupy_lets_through(emulated):
    kernel, out = emulated.RawModule(code=SOURCE).get_function("swap"), emulated.empty(128)
    wrong = [(out,), (out, 1, 1), (out, 1.0), (out, np.int32(1)), (out, out), (np.zeros(64), 0)]
    for arguments in [*wrong, (emulated.empty(64, "float32"), 0)]:
        with pytest.raises(TypeError):
            kernel((1,), (64,), arguments)
    for blocks, threads, array in [(0, 64, out), (1, 128, out), (1, 64, out[::2])]:
        with pytest.raises(ValueError, match=r"cannot run|strided"):
            kernel((blocks,), (threads,), (array, 0))
    with pytest.raises(TypeError):
        np.asarray(out)


def test_the_sanitizer_finds_an_overrun(sanitized):
    code = f"""
from tests.helpers.cuda import strict_cupy as cupy
cupy.RawModule(code={SOURCE!r}).get_function("swap")((1,), (64,), (cupy.empty(63), 64))
"""
    result = subprocess.run(
        [sys.executable, "-c", code],
        cwd=processes.ROOT,
        env=sanitized,
        capture_output=True,
        text=True,
    )
    assert "heap-buffer-overflow" in result.stderr
