import re
import threading

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symtensor as st
from tests.review.models import garch

RNG = np.random.default_rng(0)


def test_compiled_code_descends_a_gradient():
    f = st.function(*garch(), backend="numpy")
    loss = f.njit

    def descend(loss, theta, returns):
        for _ in range(3):
            value, gradient = loss(theta, returns)
            theta = theta - 1e-4 * gradient
        return value, theta

    arguments = np.array([0.1, 0.1, 0.8]), RNG.normal(size=200)
    value, theta = numba.njit(descend)(loss, *arguments)
    assert_allclose(value, descend(f, *arguments)[0])
    assert_allclose(theta, descend(f, *arguments)[1])
    assert f.njit is loss


@pytest.mark.extended
def test_layouts_conversions_and_errors():
    a, b, i = st.matrix("a", "N", "N"), st.vector("b", "M"), st.scalar("i", "int64")
    f = st.function([a, b, i], st.linalg.solve(a, b)[i], backend="numpy")
    matrix, vector = RNG.normal(size=(3, 3)), RNG.normal(size=3)
    kept = matrix.copy()
    assert_allclose(f.njit(matrix, vector, i=-1), np.linalg.solve(matrix, vector)[2])
    assert_allclose(f.njit(matrix.T, np.arange(3), 0), np.linalg.solve(matrix.T, [0, 1, 2])[0])
    assert_array_equal(matrix, kept)
    mistakes = [
        (np.ones((3, 2)), vector, 0),
        (matrix, np.ones(4), 0),
        (np.zeros((3, 3)), vector, 0),
        (matrix, vector, 3),
        (matrix.T, np.array([0, 1, 2**60 + 1]), 0),
        (vector, vector, 0),
    ]
    for arguments in mistakes:
        with pytest.raises((TypeError, ValueError, IndexError)) as expected:
            f(*arguments)
        with pytest.raises(expected.type, match=re.escape(str(expected.value).split(" (at ")[0])):
            f.njit(*arguments)

    solve = f.njit

    @numba.njit
    def or_zero(a, b, i):
        try:
            return solve(a, b, i)
        except Exception:
            return 0.0

    assert or_zero(np.zeros((3, 3)), vector, 0) == 0


@pytest.mark.extended
def test_state_structure_complex_numbers_and_sizes_from_data():
    total = st.shared(np.zeros(2), "total")
    z, n = st.vector("z", 2, "complex128"), st.scalar("n", "int64")
    _, powers = st.scan(lambda p, _: (2 * p, p), 1.0, length=n)
    outputs = {"turned": z * 1j, "rest": [powers, total.sum()]}
    f = st.function([z, n], outputs, updates={total: total + abs(z)}, backend="numpy")
    values = np.array([3 + 4j, 1j])
    first = f.njit(values, 4)
    total.value = total.value + 1
    second = f.njit(values, 0)
    assert_array_equal(first.turned, values * 1j)
    assert_array_equal(first.rest[0], [1, 2, 4, 8])
    assert (first.rest[1], second.rest[1], second.rest[0].size) == (0, 8, 0)
    assert_array_equal(total.value, [11, 3])


def test_parallel_kernels_and_products_stay_on_the_calling_thread():
    x, w = st.matrix("x", "N", 40, "float32"), RNG.normal(size=(40, 40)).astype("float32") / 8
    f = st.function([x], st.tanh(x @ w), backend="python")
    assert "run_parts" in f.source
    values, threads = RNG.normal(size=(9000, 40)).astype("float32"), threading.enumerate()
    assert_allclose(f.njit(values), np.tanh(values @ w), atol=1e-5)
    assert f.njit(values[:0]).shape == (0, 40)
    # The ticker of an earlier call may end meanwhile.
    assert set(threading.enumerate()) <= set(threads)


def test_host_calls_are_refused_by_name():
    x = st.scalar("x")
    with pytest.raises(ValueError, match=r"@njit.*debug_print 'seen'"):
        _ = st.function([x], st.debug_print("seen", x), backend="numpy").njit


def test_a_jitted_function_offers_its_latest_trace():
    square = st.jit(lambda x: x * x)
    square(np.float32(2))
    assert square.njit(np.float32(3)) == 9
