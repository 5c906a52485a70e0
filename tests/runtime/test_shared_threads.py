"""Shared variables under threads: no update is lost, and no reader sees half of one."""

import os
import pickle
import runpy
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import symtensor as st

DATA = np.ones(2000)


@pytest.fixture(autouse=True)
def frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def together(*tasks, times=200):
    with ThreadPoolExecutor(len(tasks)) as pool:
        running = [pool.submit(lambda task=task: [task() for _ in range(times)]) for task in tasks]
        return [future.result(60) for future in running]


def counter(backend, *variables):
    x = st.vector("x", "n")
    updates = {v: v + 1 for v in variables}
    f = st.function([x], st.sin(x).sum(), updates=updates, backend=backend)
    return lambda: f(DATA if backend == "numba" else DATA[:8])


def paused(updates, *reads):
    """A function that stops in its call, with the events that say it has and that let it go on."""
    inside, resume = threading.Event(), threading.Event()

    def wait(x):
        inside.set()
        assert resume.wait(60)
        return x

    y = st.custom_op(wait, kind="numpy")(sum(reads, st.constant(0.0)))
    return st.function([], y, updates=updates, backend="python"), inside, resume


def test_no_update_is_lost(backend, times=200, fetch=float):
    a, b = st.shared(0.0), st.shared(0.0)
    first, second = counter(backend, a, b), counter(backend, b, a)
    gap = st.function([], a - b, backend=backend)
    *_, gaps = together(first, first, second, lambda: fetch(gap()), times=times)
    assert a.value == b.value == 3 * times and not any(gaps)


def test_functions_that_read_what_the_other_updates():
    a, b = st.shared(0), st.shared(0)
    pairs = ((a, b), (b, a))
    steps = [
        st.function([], [], updates={x: st.maximum(x, y) + 1}, backend="python") for x, y in pairs
    ]
    together(*steps)
    assert max(a.value, b.value) == 400


def test_an_optimiser():
    def trained(threads):
        w = st.shared(np.ones(3))
        step = st.function([], [], updates=st.optim.adam([w], [2 * w]), backend="python")
        together(*[step] * threads, times=120 // threads)
        return w.value.tolist()

    assert trained(3) == trained(1)


@pytest.mark.parametrize("door", ["value", "load"])
def test_an_assignment_waits_for_a_running_update_and_other_calls_do_not(door, tmp_path):
    a, other = st.shared(7.0, "a"), st.shared(0.0)
    st.save(tmp_path / "a.npz", a)
    a.value = 0
    f, inside, resume = paused({a: a + 1}, a)
    with ThreadPoolExecutor(2) as pool:
        call = pool.submit(f)
        assert inside.wait(60)
        arguments = (
            (setattr, a, "value", 7) if door == "value" else (st.load, tmp_path / "a.npz", a)
        )
        assignment = pool.submit(*arguments)
        counter("python", other)()
        seen = (a + other).eval(), pickle.loads(pickle.dumps(a)).value, assignment.done()
        resume.set()
        call.result(60), assignment.result(60)
    assert seen == (1, 0, False) and a.value == 7


def test_a_failed_call_gives_up_its_turn():
    a, i = st.shared(np.zeros(2)), st.scalar("i", "int64")
    f = st.function([i], [], updates={a: a + a[i] + 1}, backend="python")
    with pytest.raises(IndexError):
        f(5)
    together(lambda: f(0), times=1)
    assert a.value.tolist() == [1, 1]


def test_an_operator_may_assign_other_variables_but_not_those_being_updated():
    a, b = st.shared(0.0), st.shared(0.0)
    op = st.custom_op(lambda x: setattr(target, "value", 5) or x, kind="numpy")
    f = st.function([], op(b), updates={a: a + 1}, backend="python")
    target = b
    f()
    target = a
    with pytest.raises(RuntimeError, match="during a call that updates it"):
        f()
    assert (a.value, b.value) == (1, 5)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_during_an_update_can_update():
    import signal

    a = st.shared(0.0)
    step = counter("python", a)
    f, inside, resume = paused({a: a + 10}, a)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(f)
        assert inside.wait(60)
        if (child := os.fork()) == 0:
            try:
                signal.alarm(30)
                step()
            finally:
                os._exit(int(a.value))
        resume.set()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1 and a.value == 10


def test_njit_and_exported_modules(tmp_path):
    a, x = st.shared(0.0, "a"), st.vector("x", "n")
    f = st.function([x], st.sin(x).sum(), updates={a: a + 1})
    f.export(tmp_path / "model.py")
    module, compiled = runpy.run_path(str(tmp_path / "model.py")), f.njit
    tasks = [lambda g=g: g(DATA) for g in (f, compiled, compiled, module["main"], module["main"])]
    compiled(DATA)
    together(*tasks)
    assert a.value == 601 and module["shared"]["a"] == 400
