"""sqrtm and logm against SciPy, with derivatives from the corners of block matrices."""

import math

import numpy as np
import pytest
import scipy.linalg

import symtensor as st
from symtensor import linalg
from tests.helpers import assert_close, normal, uncompiled
from tests.linalg.test_ties import hermitian, random, with_values

both = pytest.mark.parametrize("name", ["sqrtm", "logm"])
SPECTRA = [[1, 1, 1], [0.1, 0.1, 3], [2, 2 + 1e-9, 2 + 1e-5], [1e-2, 1, 50]]


def derivative(name, a, direction, order):
    a, n = a.astype(np.result_type(a, "float64")), len(a)
    steps = np.kron(np.eye(order + 1), a) + np.kron(np.eye(order + 1, k=1), direction)
    return math.factorial(order) * getattr(scipy.linalg, name)(steps)[:n, -n:]


@both
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
def test_three_orders_at_repeated_eigenvalues(name, dtype):
    a, t = st.matrix("a", "n", "n", dtype), st.scalar("t", np.finfo(dtype).dtype)
    direction, weights = random(1, 3, 3, dtype) / 10, random(2, 3, 3, dtype)
    forward = [getattr(linalg, name)(a + t * direction)]
    reverse = [(forward[0] * weights).sum().real]
    for _ in range(3):
        forward.append(st.jvp(forward[-1], t, 1.0))
        reverse.append(st.grad(reverse[-1], t))
    f = st.function([a, t], [forward, reverse], backend="numpy")
    tolerance = 3e-3 if dtype == "float32" else 1e-9
    for values in SPECTRA:
        x = hermitian(with_values(0, values, dtype))
        for order, (matrix, number) in enumerate(zip(*f(x, 0), strict=True)):
            wanted = derivative(name, x, direction, order)
            allowed = tolerance * max(np.abs(wanted).max(), 1e-3)
            assert matrix.dtype == dtype and np.abs(matrix - wanted).max() < allowed
            assert abs(number - (wanted * weights).sum().real) < 10 * allowed


@pytest.mark.extended
@pytest.mark.parametrize(("backend", "name"), [("python", "sqrtm"), ("numba", "logm")])
def test_in_stacks_maps_and_scans(backend, name):
    a, function, weights = st.tensor("a", ("T", 3, 3)), getattr(linalg, name), normal(0, 3, 3)
    routes = [
        function(a),
        st.vmap(function)(a),
        st.scan(lambda _, x: (None, function(x)), None, a)[1],
    ]
    outputs = [(y, st.grad((y * weights).sum(), a)) for y in routes]
    stack = np.array([with_values(0, values) for values in SPECTRA])
    for value, gradient in st.function([a], outputs, backend=backend)(stack):
        assert_close(value, [derivative(name, x, weights, 0) for x in stack])
        assert_close(gradient, [derivative(name, x, weights, 1) for x in stack], 1e-8)


@uncompiled
def test_hessians_through_a_recurrence(backend):
    t, direction = st.scalar("t"), hermitian(normal(0, 2, 2))
    root = st.scan(lambda x, _: (linalg.sqrtm(x), None), 2 * np.eye(2) + t * direction, length=2)[0]
    y = linalg.logm(root)[0, 1]
    found = st.function([t], [st.grad(y, t), st.hessian(y, t)], backend=backend)(0.0)
    assert_close(found, [derivative("logm", 2 * np.eye(2), direction, k)[0, 1] / 4 for k in (1, 2)])


@pytest.mark.extended
@both
def test_matrices_that_have_no_hermitian_answer(backend, name):
    a, good = st.tensor("a", (2, 2, 2)), np.diag([4.0, 9.0])
    y = getattr(linalg, name)(a)
    strict = st.function([a], st.grad(y.sum(), a), backend=backend)
    lenient = st.function([a], [y, st.grad(y.sum(), a)], backend=backend, on_singular="nan")
    for bad, reason in [
        ([[1, 1e-6], [0, 1]], "symmetric"),
        ([[1, 2], [2, 1]], "positive"),
        ([[1, np.nan], [0, 1]], "finite"),
    ]:
        with pytest.raises(np.linalg.LinAlgError, match=rf"{reason}.*test_sqrtm_logm\.py"):
            strict([good, bad])
        for found in lenient([good, bad]):
            assert np.isfinite(found[0]).all() and np.isnan(found[1]).all()


@pytest.mark.extended
@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_singular_and_badly_scaled_matrices(backend):
    a = st.matrix("a", "n", "n")
    root = linalg.sqrtm(a)
    outputs = [root, st.grad(root.sum(), a), linalg.logm(a)]
    f = st.function([a], outputs, backend=backend, on_singular="nan")
    for seed in range(40):
        n = (2, 3, 5, 30)[seed % 4]
        u, s, _ = np.linalg.svd(factor := normal(seed, n, n // 2), full_matrices=False)
        value, gradient, logarithm = f(factor @ factor.T)
        assert_close(value, (u * s) @ u.T)
        assert np.isnan(gradient).any() and np.isnan(logarithm).all()
    values = np.array([1e-20, 1.0, 1e20])
    value, gradient, logarithm = f(np.diag(values))
    assert_close(value / np.sqrt(values), np.eye(3))
    assert_close(gradient * np.add.outer(np.sqrt(values), np.sqrt(values)), np.ones((3, 3)))
    assert_close(logarithm, np.diag(np.log(values)))
    assert f(np.zeros((0, 0)))[0].shape == (0, 0) and not f(np.zeros((2, 2)))[0].any()
