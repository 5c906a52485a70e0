"""Decompositions and what is built on them, at the extremes that cases_linalg.py leaves out."""

import math
import operator
import runpy

import numba
import numpy as np
import pytest
import scipy.linalg

import symtensor as st
from symtensor import linalg
from tests.helpers import assert_close, assert_equal, evaluate, normal, uncompiled, variable_like
from tests.helpers.matrices import check_decompositions, decompositions, hard_matrices

slow = pytest.mark.slow
#: On both sides of each limit between the small routines and LAPACK.
SIDES = [
    (1, 1),
    (2, 2),
    (3, 3),
    (5, 2),
    (2, 5),
    (6, 6),
    (24, 6),
    (7, 9),
    (24, 24),
    (25, 3),
    (3, 70),
]
EMPTY = [(0, 0), (3, 0), (0, 3)]


@pytest.mark.extended
@pytest.mark.parametrize(
    ("backend", "dtype"),
    [
        ("numpy", "complex64"),
        ("numba", "float64"),
        *(pytest.param(b, t, marks=slow) for b in ("python", "numba") for t in ("f4", "c8", "c16")),
    ],
)
def test_hard_matrices(backend, dtype):
    a = st.tensor("a", ("count", "m", "n"), dtype)
    f = st.function([a], decompositions(a), backend=backend)
    for m, n in [(3, 2), (2, 3), *EMPTY] if backend == "python" else [*SIDES, (80, 70), *EMPTY]:
        stack = hard_matrices(m, n, dtype)
        check_decompositions(stack, f(stack))
    assert f(np.zeros((0, 3, 2), dtype))["svd"].U.shape == (0, 3, 3)


def test_matrices_that_are_not_finite(backend):
    a = st.tensor("a", ("count", 3, 3))
    good, bad = normal(0, 2, 3, 3), normal(0, 2, 3, 3)
    bad[1, 2, 0] = np.nan
    for function in (linalg.eigvalsh, linalg.svdvals):
        with pytest.raises(np.linalg.LinAlgError, match=r"converge.*test_decompositions\.py"):
            evaluate({a: bad}, function(a), backend)
    outputs = [*linalg.eigh(a), *linalg.svd(a), *linalg.qr(a), linalg.pinv(a), linalg.expm(a)]
    f = st.function([a], outputs, backend=backend, on_singular="nan")
    for bad[1, 2, 0] in (np.nan, np.inf):
        for found, usual in zip(f(bad), f(good), strict=True):
            assert_close(found[0], usual[0])
            assert np.isnan(found[1]).all()


@uncompiled
def test_a_failure_is_confined_to_where_it_is_needed(backend):
    a = st.tensor("a", (2, 2, 2))
    data = np.array([[[2.0, np.nan], [0.0, 1.0]], np.full((2, 2), np.nan)])

    def trace_or_zero(x):
        return st.cond(st.isnan(x[0, 0]), lambda: 0.0, lambda: linalg.eigvalsh(x).sum())

    assert_close(evaluate({a: data}, st.vmap(trace_or_zero)(a), backend), [3.0, 0.0])


@uncompiled
def test_three_routes_to_a_log_determinant(backend):
    b = st.matrix("b", 3, 1)
    a = b @ b.T + np.eye(3)
    routes = [st.log(x).sum() for x in (linalg.eigh(a)[0], linalg.svd(a)[1])]
    f = st.function([b], [st.grad(y, b) for y in [*routes, linalg.slogdet(a)[1]]], backend=backend)
    for data in (np.array([[1.0], [-2.0], [0.5]]), np.array([[2.0], [0.0], [0.0]])):
        for found in f(data):
            assert_close(found, 2 * data / (1 + (data**2).sum()))


@pytest.mark.extended
@uncompiled
@pytest.mark.parametrize("named", [False, True])
def test_unused_vectors_bring_in_no_nan(backend, named):
    """Only the first value is simple. The others repeat, and the singular ones are 0."""
    data, weights = np.eye(5, 3) * [2.0, 0.0, 0.0], normal(0, 5)
    a = variable_like("a", data, named)
    u, s, vh = linalg.svd(a)
    losses = [u[:, 0] @ weights + vh[0, 1] + s[0], linalg.eigh(a[:3])[1][:, -1] @ weights[:3]]
    f = st.function([a], [st.stack(losses), [st.grad(y, a) for y in losses]], backend=backend)
    step = 1e-6 * normal(1, 5, 3)
    slopes = (f(data + step)[0] - f(data - step)[0]) / 2
    assert_close([np.sum(g * step) for g in f(data)[1]], slopes, 1e-13)


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_derivatives_that_need_vectors_of_repeated_values_are_nan(mode):
    a = st.matrix("a", 2, 2)
    w, v = linalg.eigh(a)
    for y in (v * w @ v.T, st.grad(st.log(w).sum(), a)):
        assert np.isnan(st.jacobian(y, a, mode=mode).eval({a: np.eye(2)})).any()


def test_third_derivatives():
    t, data = st.scalar("t"), normal(0, 2, 3, 3)
    a = data[0] + t * data[1]
    parts = [linalg.eigh(a)[1], linalg.svd(a).U, linalg.qr(a).Q, linalg.pinv(a), linalg.expm(a)]
    for part in parts:
        second = st.grad(st.grad((part * data[0]).sum(), t), t)
        f = st.function([t], [second, st.grad(second, t)], backend="numpy")
        assert_close(f(0.0)[1], (f(1e-6)[0] - f(-1e-6)[0]) / 2e-6, 1e-5)


def test_one_decomposition_serves_the_value_and_its_gradient():
    a, xs = st.matrix("a", 9, 9), st.tensor("xs", ("T", 9, 9))
    y = (linalg.eigvalsh(a) ** 3).sum()
    assert st.emit([a], [y, st.grad(y, a)]).count("eigh_stack((") == 1
    _, parts = st.scan(lambda _, x: (None, linalg.svd(x)), None, xs)
    assert st.emit([xs], parts).count("svd_stack((") == 1
    assert ", 9, 9, False, " in st.emit([a], linalg.svd(a).S)


def test_norms_of_singular_values_have_gradient_zero_at_zero():
    a = st.matrix("a")
    norms = [linalg.norm(a, order) for order in (2, "nuc")]
    f = st.function([a], [norms, [st.grad(y, a) for y in norms]], backend="numpy")
    for zeros in (np.zeros((3, 2)), np.zeros((3, 0))):
        assert_equal(f(zeros)[0], [0.0, 0.0])
        assert_equal(f(zeros)[1], [zeros, zeros])


@uncompiled
def test_least_squares_follows_numpy_for_every_shape(backend):
    a, b = st.matrix("a", "m", "n"), st.matrix("b", "m", "k")
    outputs = [*linalg.lstsq(a, b), linalg.pinv(a), linalg.matrix_rank(a)]
    f = st.function([a, b], outputs, backend=backend)
    for m, n in [(5, 2), (3, 3), (2, 4), (3, 0), (0, 2)]:
        x, y = normal(0, m, n), normal(1, m, 2)
        wanted = [*np.linalg.lstsq(x, y), np.linalg.pinv(x), np.int64(min(m, n))]
        for found, expected in zip(f(x, y), wanted, strict=True):
            assert_close(found, expected)


def test_least_squares_leaves_a_small_residual_when_ill_conditioned():
    a = np.vander(np.linspace(0, 1, 30), 14)
    b = a @ np.ones(14)
    assert np.abs(a @ linalg.lstsq(a, b)[0].eval({}) - b).max() < 1e-13


@pytest.mark.parametrize("scale", [1e-180, 1e180])
def test_least_squares_has_the_same_gradient_in_any_units(scale):
    data = st.matrix("data", 5, 3)
    gradient = st.grad(linalg.lstsq(data[:, :2], data[:, 2])[0].sum(), data)
    at = normal(0, 5, 3)
    assert_close(gradient.eval({data: at * scale}) * scale, gradient.eval({data: at}))


def test_rank_and_condition():
    stack = np.array([np.diag([4.0, 2.0, 1e-3]), np.diag([1.0, 1.0, 0.0]), np.zeros((3, 3))])
    shares = np.array([1e-2, 1e-9, 0.0])
    for options in ({}, {"tol": 1.5}, {"rtol": shares}, {"hermitian": True}):
        found = linalg.matrix_rank(stack, **options).eval({})
        assert_equal(found, np.linalg.matrix_rank(stack, **options))
    assert linalg.matrix_rank(np.arange(3)).eval({}) == 1
    assert_close(linalg.pinv(stack, shares).eval({}), np.linalg.pinv(stack, shares))
    for p in (None, -2, 1, "fro", np.inf):
        assert_close(linalg.cond(stack, p).eval({}), np.linalg.cond(stack, p))
    assert_close(linalg.cond(stack, "nuc").eval({}), [6.001 * 1000.75, np.inf, np.inf])
    deficient = np.outer([1, 2, 3], [1, 2, 4]).astype("float32")
    assert_close(linalg.pinv(deficient).eval({}), np.linalg.pinv(deficient), 1e-6)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-12), ("float32", 1e-4)])
def test_expm_at_large_norms(backend, dtype, tolerance):
    turn, e = 60.0, np.e
    known = [
        ([[0, turn], [-turn, 0]], [[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]]),
        ([[1, 1e8], [0, -1]], [[e, 1e8 * np.sinh(1)], [0, 1 / e]]),
        ([[-300, 300], [100, -100]], [[0.25, 0.75], [0.25, 0.75]]),
        ([[-1e20, 0], [0, -1e20]], np.zeros((2, 2))),
        ([[0, 1e-20], [0, 0]], [[1, 1e-20], [0, 1]]),
    ]
    data, wanted = np.array(known, dtype).swapaxes(0, 1)
    a = st.tensor("a", ("count", 2, 2), dtype)
    found = evaluate({a: data}, linalg.expm(a), backend)
    np.testing.assert_allclose(found, wanted, tolerance, strict=True)


def test_expm_of_triangles_with_large_entries(backend):
    """For x I + N with N nilpotent, the series is a finite sum."""
    nilpotent, a = np.triu(normal(0, 4, 4), 1) * 1e6, st.matrix("a", 4, 4)
    terms = (np.linalg.matrix_power(nilpotent, k) / math.factorial(k) for k in range(4))
    data, wanted = nilpotent + 0.7 * np.eye(4), np.exp(0.7) * sum(terms)
    y = linalg.expm(a)
    f = st.function([a], [y, st.grad(st.trace(y), a)], backend=backend)
    for x, expected in ((data, wanted), (data.T, wanted.T)):
        for found in (f(x)[0], f(x)[1].T):
            np.testing.assert_allclose(found, expected, 0, 1e-10 * np.abs(wanted).max())


@pytest.mark.extended
def test_expm_in_a_scan_keeps_no_history_of_its_squarings():
    rates, gaps = st.matrix("rates", 3, 3), st.vector("gaps", "T")
    last, _ = st.scan(lambda p, gap: (p @ linalg.expm(gap * rates), None), st.ones(3), gaps)
    f = st.function([rates, gaps], [last[0], st.grad(last[0], rates)])
    assert "reserve" not in f.source
    data, times = normal(0, 3, 3) - normal(0, 3, 3).T, np.array([0.01, 7.0, 0.5])
    corner = np.outer(np.ones(3), np.eye(3)[0])
    value, gradient = f(data, times)
    assert_close(value, scipy.linalg.expm(times.sum() * data)[:, 0].sum())
    assert_close(gradient, times.sum() * scipy.linalg.expm_frechet(times.sum() * data.T, corner)[1])


@pytest.mark.extended
@pytest.mark.parametrize("name", ["sort", pytest.param("linalg.svdvals", marks=slow)])
def test_routines_are_exported_and_called_from_njit(tmp_path, name):
    a, data = st.matrix("a"), normal(0, 4, 3)
    f = st.function([a], operator.attrgetter(name)(st)(a))
    inner, wanted = f.njit, operator.attrgetter(name)(np)(data)
    assert_close(numba.njit(lambda x: inner(x))(data), wanted)
    f.export(tmp_path / "model.py")
    assert_close(runpy.run_path(str(tmp_path / "model.py"))["main"](data), wanted)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: linalg.eigh(np.ones((2, 3))), np.linalg.LinAlgError, "eigh needs square"),
        (lambda: linalg.eigh(np.eye(2), "X"), ValueError, "UPLO"),
        (lambda: linalg.svd(np.ones(3)), np.linalg.LinAlgError, "svd needs matrices"),
        (lambda: linalg.qr(np.eye(2), "economic"), ValueError, "mode"),
        (lambda: linalg.expm(np.ones((2, 3))), ValueError, "expm needs square"),
        (lambda: linalg.pinv(np.eye(2), 0.1, rtol=0.1), ValueError, "rcond or rtol"),
        (lambda: linalg.pinv(np.eye(2), np.ones(3)), ValueError, "rcond"),
        (lambda: linalg.lstsq(np.eye(2), np.ones(3)), np.linalg.LinAlgError, "cannot fit b"),
        (lambda: linalg.matrix_rank(np.eye(2), 0.1, rtol=0.1), ValueError, "tol or rtol"),
        (lambda: linalg.cond(np.ones((0, 0))), np.linalg.LinAlgError, "empty"),
    ],
)
def test_impossible_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
