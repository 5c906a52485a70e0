"""Arguments, results, shared state, streams and the source of backend="cupy"."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import symtensor as st
from tests.helpers import assert_close, assert_equal, normal
from tests.helpers.cuda.running import check, counted, on_host


class Foreign:
    """Another library's array, which offers nothing but DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def centring():
    x = st.matrix("x", "m", "n")
    centred = st.exp(x) - st.exp(x).sum(0)
    return st.function([x], [centred, x, x.sum()], backend="cupy")


def test_what_goes_in_and_comes_out(cupy):
    f, data = centring(), np.arange(12.0).reshape(3, 4)
    on_device = cupy.asarray(data)
    strided = cupy.asarray(np.repeat(data, 2, axis=1))[:, ::2]
    narrow = cupy.asarray(data.astype("float32"))
    forms = [data, data.tolist(), np.asfortranarray(data), on_device, strided, narrow]
    results = [f(x) for x in (*forms, Foreign(data), Foreign(on_device))]
    for found in results:
        assert all(type(x) is cupy.ndarray for x in found)
        assert_close(on_host(found[0]), np.exp(data) - np.exp(data).sum(0))
        assert_equal(on_host(found[2]), data.sum())
    assert len({x[1].data.ptr for x in results} | {on_device.data.ptr}) == len(results) + 1
    with pytest.raises(TypeError, match="would change"):
        f(cupy.asarray(np.array([[2**60 + 1]])))
    with pytest.raises(ValueError, match="rank 1"):
        f(cupy.asarray(np.ones(3)))


def test_threads_and_streams_have_their_own_workspaces(cupy):
    f = centring()

    def errors(seed):
        data = normal(seed, 3 + seed, 40)
        with cupy.cuda.Stream(non_blocking=True):
            results = on_host([f(data)[0] for _ in range(3)])
        return np.abs(np.array(results) - (np.exp(data) - np.exp(data).sum(0))).max()

    with ThreadPoolExecutor(3) as pool:
        assert max(pool.map(errors, range(6))) < 1e-12


def test_shared_state_moves_between_back_ends(cupy):
    state, index = st.shared(np.ones(3, complex), "state"), st.scalar("index", "int64")
    updates = {state: state * 2j}
    f = st.function([index], state[index], updates=updates, backend="cupy")
    f(0)
    with cupy.cuda.Stream(non_blocking=True):
        assert on_host(f(0)) == 2j
    with pytest.raises(IndexError):
        f(3)
    assert_equal(state.value, np.full(3, -4 + 0j))
    assert_equal(state.eval({}), state.value)
    assert_equal(pickle.loads(pickle.dumps(state)).value, state.value)
    st.function([], [], updates=updates, backend="python")()
    assert on_host(f(1)) == -8j
    state.value = np.arange(3)
    assert on_host(f(2)) == 2


@pytest.mark.cuda_host
def test_what_a_call_costs(emulated):
    state, index = st.shared(np.ones(5000)), st.vector("index", "n", "int64")
    picked = state[index]
    f = st.function([index], picked - picked.sum(), updates={state: state + 1}, backend="cupy")
    events = counted(f, np.arange(9))
    assert (events["synchronisation"], events["upload"], events["allocation"]) == (1, 0, 2)
    assert_equal(state.value, np.full(5000, 3.0))

    x = st.vector("x", "n")
    f = st.function([x], st.exp(x), backend="cupy")
    assert counted(f, np.ones(3)) == {"launch": 1, "allocation": 1}
    assert counted(f, np.ones(0)) == {"allocation": 1}
    with emulated.cuda.Stream() as stream:
        f(np.ones(3))
    assert emulated.streams_used[-1] is stream


def test_names_and_comments_are_kept_but_inert(cupy):
    names = ["class", "float", "exp", "θ", "threadIdx", "Tile", "work", "lambda", "NULL", "j0"]
    names += ["cudaDeviceScheduleAuto", "2 b */"]
    inputs = [st.vector(name, "int") for name in names]
    total = sum(inputs[1:], inputs[0])
    for note in ["ends with \\", "*/ closes", "two\nlines", "naïve ∑", "trigraph ??/", "\\ "]:
        total = (total * 1.5).comment(note)
    last = st.scan(
        lambda c, x: ((c + x).named("level").comment("why"), None), 0.0, total, name="a\\"
    )
    f = check(inputs, [total, last[0]], [normal(i, 3) for i in range(len(names))], name="switch")
    assert f.source.isascii()
    assert all(text in f.source for text in ("theta", "level", "// why", "forward over", "closes"))
    assert "#include" not in f.source


def test_the_source_needs_no_cupy_and_the_error_says_what_to_install():
    code = """
import sys
sys.modules["cupy"] = None
import symtensor as st
x = st.vector("x")
assert "__global__" in st.emit([x], st.exp(x), target="cuda") and "numba" not in sys.modules
st.function([x], x, backend="cupy")
"""
    root = Path(st.__file__).parents[1]
    result = subprocess.run([sys.executable, "-c", code], cwd=root, capture_output=True, text=True)
    assert 'ImportError: backend="cupy" needs CuPy' in result.stderr
    assert "pip install" in result.stderr


@pytest.mark.cuda_host
def test_no_device(emulated, monkeypatch):
    monkeypatch.setattr(emulated.settings, "devices", 0)
    with pytest.raises(RuntimeError, match="install an NVIDIA driver"):
        centring()
