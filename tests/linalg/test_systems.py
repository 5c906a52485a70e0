"""LU and Cholesky factors, banded systems, eigenvalues and Lyapunov equations, against SciPy."""

import numpy as np
import pytest
import scipy.linalg

import symtensor as st
from tests.helpers import assert_close, evaluate, normal, slope, variable_like
from tests.helpers.cuda.running import check

pytestmark = pytest.mark.extended

BAND = normal(3, 4, 7)
BAND[0, 0] = BAND[2, -1] = BAND[3, -2:] = np.nan
COMPLEX = normal(1, 5, 5) + 1j * normal(2, 5, 5)


def banded(la, ab, b, widths):
    return la.solve_banded(widths, ab, b, check_finite=False)


def radii(la, a):
    return abs(la.eigvals(a)) ** 3


#: A function of SciPy's or our `linalg` and of arrays, and those arrays.
CASES = {
    "lu": (lambda la, a: la.lu_factor(a)[0], normal(0, 5, 5)),
    "lu_solve": (lambda la, a, b: la.lu_solve(la.lu_factor(a), b), normal(0, 5, 5), normal(1, 5)),
    "adjoint": (lambda la, a, b: la.lu_solve(la.lu_factor(a + COMPLEX), b, 2), *normal(0, 2, 5, 5)),
    "cho": (lambda la, a, b: la.cho_solve(la.cho_factor(a @ a.T), b), np.eye(3) + 1, normal(1, 3)),
    "banded": (lambda la, ab, b: banded(la, ab, b, (2, 1)), BAND, normal(1, 7, 2)),
    "upper band": (lambda la, ab, b: banded(la, ab + 3, b, (0, 1)), normal(0, 2, 4), normal(1, 4)),
    "eigvals": (radii, normal(0, 5, 5)),
    "complex eigvals": (lambda la, a: radii(la, a + COMPLEX), normal(0, 5, 5)),
    "stable": (lambda la, a, q: la.solve_discrete_lyapunov(a / 4, q), *normal(0, 2, 6, 6)),
    "unstable": (lambda la, a, q: la.solve_discrete_lyapunov(a, q), *normal(1, 2, 6, 6)),
    "complex": (lambda la, q: la.solve_discrete_lyapunov(COMPLEX, q), normal(0, 5, 5)),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_two_derivatives(name, backend):
    f, *values = CASES[name]
    inputs = [variable_like(f"x{i}", x, named=backend == "python") for i, x in enumerate(values)]
    expected, direction = f(scipy.linalg, *values), normal(5, *values[0].shape)
    weights = normal(4, *expected.shape)

    def loss(y):
        return (weights * abs(y + 1) ** 2).sum()

    y = f(st.linalg, *inputs)
    first = st.grad(loss(y), inputs)
    second = st.jvp(first[0], inputs[0], direction) if backend != "numba" else None
    compiled = st.function(inputs, [y, first, second], backend=backend)
    got, gradients, change = compiled(*values)
    assert_close(got, expected)
    for i, gradient in enumerate(gradients):
        wanted = slope(
            lambda x, i=i: loss(f(scipy.linalg, *values[:i], x, *values[i + 1 :])), values[i]
        )
        assert_close(gradient / abs(wanted).max(), wanted / abs(wanted).max(), 1e-6)
    if change is not None:
        ahead, behind = (
            compiled(values[0] + h * direction, *values[1:])[1][0] for h in (1e-6, -1e-6)
        )
        assert_close(change / abs(change).max(), (ahead - behind) / 2e-6 / abs(change).max(), 1e-6)


def test_stacks_and_single_precision(backend):
    a, b = normal(0, 2, 5, 5).astype("float32"), normal(1, 5).astype("float32")
    x = variable_like("x", a)
    factors = st.linalg.lu_factor(x)
    solved = st.linalg.lu_solve(factors, b, 1)
    outputs = [factors[1], solved, st.linalg.eigvals(x), st.linalg.solve_discrete_lyapunov(x, x)]
    swaps, solution, values, spread, gradient = evaluate(
        {x: a}, [*outputs, st.grad(solved.sum(), x)], backend
    )
    assert_close(swaps[1], scipy.linalg.lu_factor(a[1])[1])
    assert_close(solution, np.linalg.solve(a.mT, b), 1e-4)
    assert_close(gradient, st.grad(st.linalg.solve(x.mT, b).sum(), x).eval({x: a}), 1e-3)
    assert_close(values, np.linalg.eigvals(a), 1e-4)
    assert_close(a @ spread @ a.mT + a, spread, 1e-3)


def test_singular_systems_raise_or_give_nan(backend):
    a = st.matrix("a", 5, 5)
    for y in (
        st.linalg.solve_discrete_lyapunov(a, a),
        st.linalg.lu_solve(st.linalg.lu_factor(a - np.eye(5)), a),
        st.linalg.solve_banded((1, 1), a[:3], a),
    ):
        with pytest.raises(np.linalg.LinAlgError, match=r"singular.*test_systems"):
            evaluate({a: np.eye(5)}, y, backend)
        if backend != "numba":
            assert np.isnan(evaluate({a: np.eye(5)}, y, backend, on_singular="nan")).all()


def test_a_defective_eigenvalue_spoils_only_its_own_derivative():
    a = st.matrix("a", 4, 4)
    values = st.linalg.eigvals(a)
    f = st.function(
        [a], [st.grad(y, a) for y in (abs(values).max(), values.real.sum())], backend="numpy"
    )
    companion = np.eye(4, k=-1) + np.diag([0.8, 0, 0, 0])
    radius, trace = f(companion)
    assert_close(radius, slope(lambda x: abs(np.linalg.eigvals(x)).max(), companion), 1e-7)
    assert np.isnan(trace).any()
    basis = normal(0, 4, 4)
    assert_close(f(basis @ np.diag([1.0, 1, 1, 2]) @ np.linalg.inv(basis))[1], np.eye(4))


def test_on_cuda(cupy):
    a = st.matrix("a", 5, 5)
    results = [
        st.linalg.lu_solve(st.linalg.lu_factor(a), a[0]),
        st.linalg.solve_banded((1, 1), a[:3], a[0]),
        st.linalg.solve_discrete_lyapunov(a, a),
        abs(st.linalg.eigvals(a)),
    ]
    check([a], results, [normal(0, 5, 5)], [normal(0, 5, 5) / 9], tolerance=1e-9)


@pytest.mark.parametrize(
    "call",
    [
        lambda a: st.linalg.solve_banded((1, 2), a, a[0]),
        lambda a: st.linalg.solve_banded((1, -1), a, a[0]),
        lambda a: st.linalg.lu_factor(a[1:]),
        lambda a: st.linalg.lu_solve(st.linalg.lu_factor(a), a[1:]),
        lambda a: st.linalg.lu_solve((a, a[0]), a),
        lambda a: st.linalg.eigvals(a[1:]),
    ],
)
def test_wrong_arguments(call):
    with pytest.raises(ValueError, match="test_systems"):
        call(st.matrix("a", 3, 3))
