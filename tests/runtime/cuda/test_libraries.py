"""Where CUDA and its libraries would part from the CPU, or are not there."""

import platform

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symtensor as st
from tests.helpers.cuda.running import check, on_host


class DynamicLibNotFoundError(RuntimeError):
    """What CuPy's search for a library raises."""


def test_missing_libraries_are_named_with_what_to_install(emulated, monkeypatch):
    def without_nvrtc():
        raise DynamicLibNotFoundError("Failure finding libnvrtc.so")

    def without_cublas():
        raise ImportError("Failure finding libcublas.so") from DynamicLibNotFoundError()

    a = st.matrix("a", "n", "n")
    monkeypatch.setattr(emulated.cuda.device, "get_cublas_handle", without_cublas)
    with pytest.raises(ImportError, match=r"cupy-cuda13x\[ctk\].*libcublas"):
        st.function([a], a @ a, backend="cupy")(np.eye(3))
    monkeypatch.setattr(emulated.cuda.nvrtc, "getVersion", without_nvrtc)
    with pytest.raises(ImportError, match=r"cupy-cuda13x\[ctk\].*libnvrtc"):
        st.function([a], a, backend="cupy")


def test_streams_do_not_share_fourier_plans(cupy):
    x, data = st.matrix("x", "m", "n"), np.random.default_rng(0).normal(size=(3, 34))
    f = st.function([x], st.fft.rfft(x), backend="cupy")
    for stream in 2 * [cupy.cuda.Stream(non_blocking=True) for _ in range(2)]:
        with stream:
            assert_allclose(on_host(f(data)), np.fft.rfft(data), atol=1e-12)


@pytest.mark.extended
def test_a_matrix_that_does_not_converge_is_reported(emulated, monkeypatch):
    monkeypatch.setattr(emulated.settings, "diverges", lambda a: (a == 13).any())
    a, data = st.tensor("a", ("k", "n", "n")), np.random.default_rng(0).normal(size=(3, 5, 5))
    data[1, 2, 1] = 13
    outputs = [st.linalg.eigh(a)[1], st.linalg.svd(a, compute_uv=False)]
    for output in outputs:
        with pytest.raises(np.linalg.LinAlgError, match="did not converge"):
            st.function([a], output, backend="cupy")(data)
    vectors, values = on_host(st.function([a], outputs, backend="cupy", on_singular="nan")(data))
    assert np.isnan(vectors[1]).all() and np.isnan(values[1]).all()
    assert_allclose(abs(vectors[::2]), abs(np.linalg.eigh(data[::2])[1]))
    assert_allclose(values[::2], np.linalg.svd(data[::2], compute_uv=False))


def test_nan_spreads_through_a_large_cholesky_factor_as_on_the_cpu(cupy):
    a = st.matrix("a", "n", "n")
    f, on_cpu = (st.function([a], st.linalg.cholesky(a), backend=x) for x in ("cupy", "numba"))
    for place in ((0, 0), (3, 1), (5, 5), (1, 3)):
        data = np.eye(6) + 0.5
        data[place] = np.nan
        assert_allclose(on_host(f(data)), on_cpu(data), 1e-13)
    for row, entry in ((1, np.nan), (4, -np.inf), (4, -1.0)):
        data = np.eye(6) + 0.5
        data[5, 0], data[row, row] = entry, -1 if row == 1 else entry
        for function in (f, on_cpu):
            with pytest.raises(np.linalg.LinAlgError, match="positive definite"):
                function(data)


def test_large_cholesky_factors_in_a_loop(cupy):
    stack = st.tensor("stack", ("T", "n", "n"))
    last, _ = st.scan(lambda c, a: (c + st.linalg.cholesky(a * c).sum(), None), 1.0, stack)
    check([stack], last, [np.stack([np.eye(4) + k for k in range(3)])])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_floats_that_do_not_fit_become_the_same_integers_as_on_the_cpu(cupy, dtype):
    sizes = [0.9, 200, 7e4, 2.0**31, 3e9, 2.0**32, 2.0**63, 1.5e19, 2.0**64, np.inf, np.nan]
    data = np.array([*sizes, *(-size for size in sizes)], dtype)
    x, targets = st.vector("x", dtype=dtype), [kind + size for kind in "iu" for size in "1248"]
    # Values that are known when compiling must not be folded into something else.
    forms = [x, x[:4] * 1e3, st.where(x == 0, x, np.nan)]
    outputs = [form.astype(target) for form in forms for target in targets]
    found = on_host(st.function([x], outputs, backend="cupy")(data))
    for on_device, on_cpu in zip(found, st.function([x], outputs)(data), strict=True):
        assert_array_equal(on_device, on_cpu, strict=True)
    if platform.machine() == "x86_64":
        with np.errstate(invalid="ignore"):
            for result, target in zip(found, targets, strict=False):
                assert_array_equal(result, [value.astype(target) for value in data], target)


def test_a_cholesky_factor_whose_order_depends_on_data(cupy):
    n = st.scalar("n", "int64")
    _, ys = st.scan(lambda c, _: (c + 1, c), 1.0, length=n * n % 7)
    check([n], st.linalg.cholesky(st.exp(-abs(ys[:, None] - ys))), [2], [3])
