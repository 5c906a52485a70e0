"""Our functions handed straight to SciPy's solvers, and other libraries' arrays as arguments."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, optimize, sparse, special, stats

import symtensor as st


def test_minimize_takes_a_gradient_and_a_hessian():
    x = st.vector("x", 4)
    loss = np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)
    both = st.function([x], (loss, st.grad(loss, x)))
    hessian = st.function([x], st.hessian(loss, x))
    start = [0.5, 0.8, 1.3, 1.1]
    np.testing.assert_allclose(hessian(start), optimize.rosen_hess(start), rtol=1e-12)
    for method in ("trust-exact", "Newton-CG"):
        fit = optimize.minimize(both, start, jac=True, hess=hessian, method=method, tol=1e-10)
        np.testing.assert_allclose(fit.x, 1, atol=1e-6)
    fit = optimize.minimize(both, start, jac=True, method="L-BFGS-B", bounds=[(0, 0.9)] * 4)
    assert fit.success and fit.x[0] == pytest.approx(0.9, abs=0.2) and fit.x.max() <= 0.9


def test_least_squares_takes_a_jacobian_and_columns():
    theta, t, y = st.vector("theta", 2), st.vector("t", "n"), st.vector("y", "n")
    residuals = theta[0] * st.exp(-theta[1] * t) - y
    table = pd.DataFrame({"t": np.arange(20)}, index=np.arange(20)[::-1])
    table["y"] = 3 * np.exp(-0.2 * table["t"])
    fit = optimize.least_squares(
        st.function([theta, t, y], residuals),
        [1, 1],
        st.function([theta, t, y], st.jacobian(residuals, theta)),
        args=(table["t"], table["y"]),
    )
    np.testing.assert_allclose(fit.x, [3, 0.2], rtol=1e-7)


def test_solve_ivp_takes_a_slope_and_its_jacobian():
    t, y = st.scalar("t"), st.vector("y", 2)
    slope = np.stack([y[1], -y[0]])
    f, jacobian = st.function([t, y], slope), st.function([t, y], st.jacobian(slope, y))
    jitted = st.jit(lambda t, y, k: np.stack([y[1], -k * y[0]]))
    exact = [np.cos(2), -np.sin(2)]
    stiff = integrate.solve_ivp(f, (0, 2), [1, 0], "Radau", jac=jacobian, rtol=1e-9, atol=1e-12)
    plain = integrate.solve_ivp(jitted, (0, 2), [1, 0], args=(1.0,), rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose([stiff.y[:, -1], plain.y[:, -1]], [exact, exact], rtol=1e-7)


def test_pandas_as_arguments_and_operands():
    table = pd.DataFrame({"a": [1.0, 2.0, 4.0], "b": [3, 5, 7]})
    m, v = st.matrix("m"), st.vector("v")
    f = st.function([m, v], v @ m, backend="python")
    np.testing.assert_array_equal(f(table, table["b"]), [41, 83])
    np.testing.assert_array_equal(f(table, table["a"].astype("Float64")), [21, 41])
    assert st.jit(lambda frame, column: (column @ frame).sum())(table, table["b"]) == 124
    for product in (table["a"] * v, v * table["a"], np.multiply(table["a"], v)):
        np.testing.assert_array_equal(product.eval({v: [1, 2, 3]}), [1, 4, 12])
    with pytest.raises(TypeError, match="'v'"):
        f(table, pd.Series(["1", "2", "3"]))


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda x: stats.norm.logpdf(x), "write st.stats.norm.logpdf"),
        (lambda x: stats.t(x[0]).sf(1), "write st.stats.t.sf"),
        (lambda x: stats.multivariate_normal.pdf([0, 0], x), "st.stats.multivariate_normal.pdf"),
        (lambda x: special.logsumexp(x), "write st.special.logsumexp"),
        (lambda x: pd.DataFrame(np.eye(2)) @ x, r"frame.to_numpy\(\) @ x"),
        (lambda x: sparse.csr_matrix(np.eye(2)) @ x, "tocoo"),
        (lambda x: x @ sparse.csr_array(np.eye(2)), "tocoo"),
    ],
)
def test_a_library_that_needs_numbers_cites_the_users_line(call, advice):
    line = call.__code__.co_firstlineno
    with pytest.raises(TypeError, match=rf"{advice}.*at test_scipy_and_pandas.py:{line}\)"):
        call(st.vector("x", 2))


def test_the_advice_for_a_sparse_product_works():
    a, x = sparse.csr_matrix([[0, 2.0], [0, 0], [1, 3]]), st.vector("x", 2)
    c = a.tocoo()
    product = st.zeros(a.shape[0]).at[c.row].add(c.data * x[c.col])
    np.testing.assert_array_equal(product.eval({x: [5, 7]}), a @ [5, 7])


def test_scipys_distributions_work_in_a_jitted_function():
    fixed, table = stats.gamma(2, scale=3), pd.DataFrame([[1.0, 2], [3, 4]])

    def densities(x):
        total = stats.norm.logpdf(x, scale=x[0]) + stats.t(x[1]).pdf(table.to_numpy() @ x)
        return total + fixed.logpdf(x) + stats.multivariate_normal.logpdf([1, 2], x)

    x, values = st.vector("x", 2), np.array([0.5, 3])
    np.testing.assert_allclose(st.jit(densities)(x).eval({x: values}), densities(values))
