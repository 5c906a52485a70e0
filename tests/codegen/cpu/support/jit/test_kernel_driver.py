"""Workspaces, the thread pool, forks and Ctrl-C."""

import gc
import math
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from symtensor.codegen.cpu.support.host import driver
from symtensor.codegen.cpu.support.host.driver import Workspaces
from tests.codegen.cpu.support.jit.kernel_cases import define, finish, start

FAILURES = [(ValueError, "negative at {0} of range {1} to {2}")]
SOURCE = """
@kernel
def add_rows(status: Write[int64], first: int, last: int, xs: Read[float64], out: Write[float64],
             starts: Write[int64], delay: int):
    for i in range(first, last):
        for _ in range(delay):
            if stop_requested(status):
                return STOPPED
        if xs[i] < 0.0:
            return fail(status, 1, i, first, last)
        out[i] += xs[i]
        starts[i] = first
    return 0
"""


@pytest.fixture(scope="module", params=["jit.kernel", "plain.kernels"])
def add_rows(request):
    return define(SOURCE, request.param)["add_rows"]


def run_rows(add_rows, xs, cost=math.inf, delay=0, workspaces=None):
    with (workspaces or Workspaces(FAILURES)).borrow() as work:
        out, starts = work.buffers((0, len(xs), np.float64), (1, len(xs), np.int64))
        out[:] = 0.0
        work.run_parts(add_rows, cost, len(xs), xs, out, starts, delay)
        np.testing.assert_array_equal(out, xs)
        return len(set(starts.tolist()))


def test_buffers_are_aligned_and_share_only_within_a_slot():
    with Workspaces().borrow() as work:
        a, b, c = work.buffers((0, 3, np.int8), (0, 100, np.float64), (1, 7, np.float32))
        d, empty = work.buffers((2, 9, np.bool_), (3, 0, np.float64))
        assert work.buffers() == ()
    assert [x.size for x in (a, b, c, d, empty)] == [3, 100, 7, 9, 0]
    assert [x.dtype for x in (a, b, c, d)] == [np.int8, np.float64, np.float32, np.bool_]
    assert all(x.ctypes.data % 64 == 0 for x in (a, b, c, d))
    assert np.shares_memory(a, b)
    assert not any(np.shares_memory(*pair) for pair in [(b, c), (b, d), (c, d)])


def test_memory_is_kept_between_calls_but_not_shared_by_calls_in_progress():
    workspaces = Workspaces()
    with workspaces.borrow() as work:
        (first,) = work.buffers((0, 100, np.float64))
    with workspaces.borrow() as work, workspaces.borrow() as other:
        assert np.shares_memory(first, work.buffers((0, 10, np.float32))[0])
        assert not np.shares_memory(first, other.buffers((0, 100, np.float64))[0])


def test_memory_goes_when_it_is_large_or_its_function_goes(monkeypatch):
    def memory_after_a_call(workspaces, count):
        with workspaces.borrow() as work:
            return weakref.ref(work.buffers((0, count, np.uint8))[0].base)

    monkeypatch.setattr(driver, "KEPT_BYTES", 1000)
    workspaces = Workspaces()
    gc.disable()
    try:
        assert memory_after_a_call(workspaces, 1001)() is None
        small = memory_after_a_call(workspaces, 1000)
        assert small() is not None
        del workspaces
        assert small() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("count", [2**55, np.int64(2**62), 2**80])
def test_a_failed_allocation_is_a_memory_error_and_does_no_harm(count):
    with Workspaces().borrow() as work:
        work.buffers((0, 4, np.float64))
        with pytest.raises(MemoryError):
            work.buffers((0, count, np.float64))
        assert work.buffers((0, 4, np.float64))[0].size == 4


@pytest.mark.parametrize("threads", [1, 2, 3, 8])
def test_ranges_cover_the_parts_once(add_rows, threads, monkeypatch):
    monkeypatch.setenv("SYMTENSOR_THREADS", str(threads))
    for parts in (0, 1, 2, 7, 100):
        for delay in (0, 100):
            assert run_rows(add_rows, np.arange(1.0, parts + 1), delay=delay) == min(threads, parts)
    assert run_rows(add_rows, np.ones(100), cost=100) == 1


def test_the_lowest_failure_is_raised(add_rows, monkeypatch):
    monkeypatch.setenv("SYMTENSOR_THREADS", "4")
    workspaces = Workspaces(FAILURES)
    slow = 200_000 if hasattr(add_rows, "entry") else 0
    for lowest in (0, 19, 25, 39):
        xs = np.ones(40)
        xs[lowest] = -1.0
        xs[(lowest // 10 + 1) * 10 :] = -1.0
        first = lowest // 10 * 10
        for delay in (0, slow):
            with pytest.raises(ValueError, match=f"at {lowest} of range {first} to {first + 10}$"):
                run_rows(add_rows, xs, delay=delay, workspaces=workspaces)
            run_rows(add_rows, np.ones(40), delay=delay, workspaces=workspaces)


def test_a_bad_thread_count_is_refused(add_rows, monkeypatch):
    for setting in ("0", "many"):
        monkeypatch.setenv("SYMTENSOR_THREADS", setting)
        with pytest.raises(ValueError, match="SYMTENSOR_THREADS"):
            run_rows(add_rows, np.ones(4))


def test_eight_threads_compile_and_call_at_once(monkeypatch):
    monkeypatch.setenv("SYMTENSOR_THREADS", "3")
    workspaces = Workspaces(FAILURES)
    together = threading.Barrier(8)

    def call(seed):
        together.wait()
        add_rows = define(SOURCE.replace("0.0", f"-{seed % 2}.5"))["add_rows"]
        for xs in np.random.default_rng(seed).random((150, 50)):
            run_rows(add_rows, xs, delay=500, workspaces=workspaces)

    with ThreadPoolExecutor(8) as callers:
        list(callers.map(call, range(8)))


SIGNALS = """
import _thread, math, os, signal, threading
from symtensor.codegen.cpu.support.jit.workers import _get  # a read that LLVM does not hoist
workspaces = Workspaces()

@kernel
def wait(status: Write[int64], first: int, last: int, endless: Write[int64]):
    while _get(endless, first):
        if stop_requested(status):
            return STOPPED
    return 0

def call(endless):
    with workspaces.borrow() as work:
        work.run_parts(wait, math.inf, len(endless), endless)

def interrupted(endless, send=lambda: os.kill(os.getpid(), signal.SIGINT)):
    threading.Timer(0.05, send).start()
    try:
        call(np.array(endless))
    except KeyboardInterrupt:
        call(np.zeros(len(endless), int64))
        return True

signal.signal(signal.SIGINT, signal.default_int_handler)
for endless in [1], [1, 1, 1], [0, 0, 1]:
    assert interrupted(endless)
assert interrupted([1], _thread.interrupt_main)

# A handler that does not raise runs during the kernel, may call kernels, and does not stop it.
def release(number, frame):
    call(np.zeros(2, int64))
    flags[:] = 0

flags = np.ones(2, int64)
signal.signal(signal.SIGALRM, release)
signal.setitimer(signal.ITIMER_REAL, 0.05)
call(flags)

if (child := os.fork()) == 0:
    stopped = interrupted([1, 1, 1])
    workers = [thread for thread in threading.enumerate() if "worker" in thread.name]
    os._exit(0 if stopped and len(workers) == 2 else 1)
print(os.waitpid(child, 0)[1])
"""


def test_signals_reach_endless_kernels_before_and_after_a_fork():
    assert finish(start(SIGNALS, SYMTENSOR_THREADS="3")) == "0"
