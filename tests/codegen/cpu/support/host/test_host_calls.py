"""call_host, uncompiled and compiled, on the caller's thread and on workers."""

import functools
import threading

import numba
import numpy as np
import pytest

from symtensor.codegen.cpu.support.host.driver import Workspaces
from tests.codegen.cpu.support.jit.kernel_cases import define

SOURCE = """
@kernel
def rows(status: Write[int64], first: int, last: int, xs: Read[float64], ks: Read[int8],
         out: Write[float64], n: int):
    for i in range(first, last):
        if call_host(status, 1, (xs, 2 * n * i, (2, n)), (ks, i, ()), (out, n * i, (n,))):
            return STOPPED
    return 0
"""
XS = np.arange(24.0).reshape(4, 2, 3)


@functools.cache
def rows_kernel(module):
    return define(SOURCE, module)["rows"]


def run(module, host, ks, xs=XS):
    out = np.empty((len(xs), xs.shape[2]))
    with Workspaces([], [None, host]).borrow() as work:
        arguments = xs.ravel(), np.int8(ks), out.ravel(), xs.shape[2]
        work.run_parts(rows_kernel(module), 1e6, len(xs), *arguments)
    return out


def pick(x, k):
    if k > 1:
        raise KeyError(k)
    return x[k]


@pytest.fixture(autouse=True)
def two_threads(monkeypatch):
    monkeypatch.setenv("SYMTENSOR_THREADS", "2")


@pytest.mark.parametrize("module", ["plain", "compiled"])
def test_arrays_arrive_and_results_return(module):
    kept = []
    out = run(module, lambda x, k: kept.append(x) or pick(x, k), [0, 1, 1, 0])
    np.testing.assert_array_equal(out, XS[range(4), [0, 1, 1, 0]])
    assert not any(np.shares_memory(x, XS) for x in kept)
    assert run(module, pick, [0] * 4, XS[..., :0]).shape == (4, 0)
    with pytest.raises(ValueError, match=r"returned shape \(2, 3\), but must return \(3,\)"):
        run(module, lambda x, k: x, [0] * 4)


@pytest.mark.parametrize("module", ["plain", "compiled"])
def test_any_exception_passes(module):
    def interrupted(x, k):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(module, interrupted, [0] * 4)


@pytest.mark.parametrize(("ks", "raised"), [([0, 0, 7, 0], "7"), ([0, 5, 7, 0], "5")])
def test_the_exception_of_the_lowest_range_is_raised_even_from_a_worker(ks, raised):
    worker_failed = threading.Event()

    def host(x, k):
        if k == 7:
            worker_failed.set()
        else:
            assert worker_failed.wait(30)
        return pick(x, k)

    with pytest.raises(KeyError, match=raised):
        run("compiled", host, ks)


def test_python_is_asked_only_if_the_native_function_gives_up():
    class Picker:
        native = staticmethod(numba.njit(pick))
        calls = 0

        def call(self, x, k):
            self.calls += 1
            return pick(x, k)

    picker = Picker()
    np.testing.assert_array_equal(run("compiled", picker.call, [1] * 4), XS[:, 1])
    assert picker.calls == 0
    with pytest.raises(KeyError):
        run("compiled", picker.call, [1, 1, 1, 2])
    assert picker.calls == 1
