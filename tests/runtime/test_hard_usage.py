"""Compiled functions under real use: awkward arguments, threads, forks, Ctrl-C and no memory."""

import gc
import os
import subprocess
import sys
import textwrap
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import symtensor as st

_DATA = np.arange(-12.0, 12.0).reshape(6, 4)


def _unaligned(array):
    memory = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    memory[...] = array
    return memory


def _read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


_DISGUISES = {
    "Fortran order": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "read-only": _read_only,
    "unaligned": _unaligned,
    "big-endian": lambda x: x.astype(">f8"),
    "lists": lambda x: x.tolist(),
    "integers": lambda x: x.astype(int),
    "float32": lambda x: x.astype("float32"),
    "memoryview": memoryview,
    "field of a record": lambda x: np.rec.fromarrays([x > 0, x], names="sign,value")["value"],
}


def _smoothed(xs, ws):
    """What `smoother` computes."""
    state = np.zeros(xs.shape[1])
    for x, w in zip(xs, ws, strict=True):
        state = np.tanh(0.5 * state + 0.1 * x * w)
    return state, np.tanh(xs * ws)


@pytest.fixture(scope="module")
def smoother():
    xs, ws = st.matrix("xs", "T", "d"), st.matrix("ws", "T", "d")

    def step(state, pair):
        return st.tanh(0.5 * state + 0.1 * pair[0] * pair[1]), None

    last, _ = st.scan(step, st.zeros(xs.shape[1]), (xs, ws))
    return st.function([xs, ws], (last, st.tanh(xs * ws)))


@pytest.mark.parametrize("disguise", _DISGUISES)
def test_an_argument_in_any_form_gives_the_same_bits(smoother, disguise):
    given = _DISGUISES[disguise](_DATA)
    for got, clean in zip(smoother(given, given), smoother(_DATA, _DATA.copy()), strict=True):
        np.testing.assert_array_equal(got, clean, strict=True)
    np.testing.assert_array_equal(given, _DATA)


@pytest.mark.parametrize(
    "bad",
    [
        _DATA + 1j,
        np.full((6, 4), 2**53 + 1),
        np.ma.masked_less(_DATA, 0),
        _DATA.astype(object),
        _DATA.astype(str),
    ],
    ids=["complex", "large integers", "masked", "objects", "text"],
)
def test_an_argument_that_would_lose_something_is_refused_by_name(smoother, bad):
    with pytest.raises(TypeError, match="'ws'"):
        smoother(_DATA, bad)


def test_eight_threads_call_one_function(smoother):
    def call_often(seed):
        rng = np.random.default_rng(seed)
        for rows in (3, 200, 17, 50) * 3:
            xs, ws = rng.normal(size=(2, rows, 40 * (seed + 1) ** 2))
            for got, want in zip(smoother(xs, ws), _smoothed(xs, ws), strict=True):
                assert np.allclose(got, want, rtol=1e-12, atol=1e-14)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(call_often, range(8)))


@pytest.mark.extended
def test_calls_leak_nothing(smoother):
    def call(times):
        for rows in range(times):
            smoother(_DATA[: rows % 7], _DATA[: rows % 7])
            with pytest.raises(ValueError, match="axis 0"):
                smoother(_DATA, _DATA[1:])
        gc.collect()
        return tracemalloc.get_traced_memory()[0], sys.getrefcount(_DATA)

    tracemalloc.start()
    try:
        (before, references), (after, references_after) = call(100), call(3000)
    finally:
        tracemalloc.stop()
    assert after - before < 3000 * 8
    assert references_after == references


@pytest.mark.parametrize("kept", ["output", "history", "inner history"])
def test_a_failed_allocation_is_a_memory_error(kept):
    steps, x = st.scalar("steps", dtype="int64"), st.vector("x", 128)

    def powers(x, steps):
        return st.scan(lambda c, _: (c * x, c), x, length=steps)[1]

    def shrunk(c, i):
        return powers(c, steps + i)[::-1].max(0), None

    results = {
        "output": lambda: powers(x, steps),
        "history": lambda: st.grad(powers(x, steps).sum(), x),
        "inner history": lambda: st.scan(shrunk, x, st.arange(2))[0],
    }
    f = st.function([steps, x], results[kept]())
    before = f(2, np.full(128, 0.5))
    with pytest.raises(MemoryError, match=r"steps of '\w+' \(at test_hard_usage.py"):
        f(2**48, np.ones(128))
    np.testing.assert_array_equal(f(2, np.full(128, 0.5)), before)


def _run(script):
    """Run a script in a process of its own, which fails the test if it hangs."""
    source = "import os, signal, threading\nimport numpy as np\nimport symtensor as st\n"
    root = str(Path(st.__file__).parent.parent)
    environment = {**os.environ, "PYTHONPATH": root, "SYMTENSOR_THREADS": "2"}
    command = [sys.executable, "-c", source + textwrap.dedent(script)]
    subprocess.run(command, env=environment, check=True, timeout=120)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_calls_a_function_that_has_used_threads():
    _run("""
        x = st.vector("x", "n")
        f, data = st.function([x], st.tanh(x)), np.linspace(-1, 1, 1_000_000)
        assert np.allclose(f(data), np.tanh(data))
        if (child := os.fork()) == 0:
            os._exit(0 if np.allclose(f(2 * data), np.tanh(2 * data)) else 1)
        assert os.waitpid(child, 0)[1] == 0
        assert np.allclose(f(-data), np.tanh(-data))
    """)


@pytest.mark.extended
@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
def test_ctrl_c_stops_endless_loops_and_keeps_shared_state():
    _run("""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        steps, state = st.scalar("steps", dtype="int64"), st.shared(np.ones(2))

        def counted(start):
            return st.fori_loop(0, steps, lambda i, c: st.cos(c), start)

        def endless(start):
            return st.while_loop(lambda c: (c[0] > 0.8) | (steps > 5), st.cos, start)

        def in_rows(start):
            rows = st.scan(lambda _, k: (None, counted(start * k)), None, st.arange(8))[1]
            return rows.mean(0)

        for loop in (counted, endless, in_rows):
            f = st.function([steps], [], updates={state: loop(state)})
            state.value = np.ones(2)
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            try:
                f(2**50)
            except KeyboardInterrupt:
                assert (state.value == 1).all()
                f(1)
                assert (state.value < 1).all()
            else:
                raise AssertionError("the loop ended")
    """)
