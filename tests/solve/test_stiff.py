"""The implicit method, against SciPy's Radau."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import symtensor as st
from symtensor.solve.tableaus import METHODS
from tests.helpers import assert_close


def robertson(xp, y, p):
    slow, fast = p[0] * y[0] - p[2] * y[1] * y[2], p[1] * y[1] ** 2
    return xp.stack([-slow, slow - fast, fast])


def hires(xp, y, p):
    binding = p[1] * y[5] * y[7]
    rates = [
        -p[0] * y[0] + 0.43 * y[1] + 8.32 * y[2] + 0.0007,
        p[0] * y[0] - 8.75 * y[1],
        -10.03 * y[2] + 0.43 * y[3] + 0.035 * y[4],
        8.32 * y[1] + p[0] * y[2] - 1.12 * y[3],
        -1.745 * y[4] + 0.43 * y[5] + 0.43 * y[6],
        -binding + 0.69 * y[3] + p[0] * y[4] - 0.43 * y[5] + 0.69 * y[6],
        binding - 1.81 * y[6],
    ]
    return xp.stack([*rates, -rates[-1]])


def van_der_pol(xp, y, p):
    return xp.stack([y[1], p[0] * (1 - y[0] ** 2) * y[1] - y[0]])


PROBLEMS = {
    "robertson": (robertson, [1.0, 0, 0], [0.04, 3e7, 1e4], 1e5),
    "hires": (hires, [1.0, 0, 0, 0, 0, 0, 0, 0.0057], [1.71, 280.0], 321.8122),
    "van der pol": (van_der_pol, [2.0, 0], [1000.0], 1000.0),
}


def by_radau(f, y0, p, end):
    """The last state, and its derivative as all the parameters grow in proportion."""
    n = len(y0)

    def with_sensitivity(t, both):
        moved = f(np, both[:n] + 1e-30j * both[n:], p + 1e-30j * p)
        return np.concatenate([moved.real, 1e30 * moved.imag])

    start = np.concatenate([y0, np.zeros(n)])
    last = solve_ivp(with_sensitivity, (0, end), start, "Radau", rtol=1e-8, atol=1e-13).y[:, -1]
    return last[:n], last[n:]


@pytest.mark.extended
@pytest.mark.parametrize("name", PROBLEMS)
def test_values_and_gradients_agree_with_radau(name):
    f, y0, values, end = PROBLEMS[name]
    p, rtol = st.vector("p", len(values)), st.scalar("rtol")
    settings = {"method": "stiff", "rtol": rtol, "atol": rtol * 1e-4, "max_steps": 20_000}
    y = st.odeint(lambda y, t: f(st, y, p), np.array(y0), [0.0, end], **settings)[-1]
    solve = st.function([p, rtol], [y, st.grad(y[0], p) @ p])
    exact, sensitivity = by_radau(f, y0, np.array(values), end)
    for tolerance in (1e-3, 1e-5):
        value, gradient = solve(values, tolerance)
        np.testing.assert_allclose(value, exact, tolerance, tolerance * 1e-4)
        np.testing.assert_allclose(gradient, sensitivity[0], 3 * tolerance)


def test_an_explicit_method_that_runs_out_of_steps_names_the_implicit_one():
    f, y0, p, end = PROBLEMS["robertson"]
    ys = st.odeint(lambda y, t: f(st, y, p), np.array(y0), [0.0, end], max_steps=50)
    with pytest.raises(RuntimeError, match=r'max_steps=50.*use method="stiff"'):
        st.function([], ys, backend="python")()


@pytest.mark.parametrize("name", METHODS)
def test_each_tableau_has_its_order(name):
    method = METHODS[name]
    a, c, b = method.matrix, method.nodes, method.matrix[-1]
    trees = [c**0, c, c**2, a @ c, c**3, c * (a @ c), a @ c**2, a @ a @ c]
    assert_close(trees @ b, 1 / np.array([1, 2, 3, 6, 4, 8, 12, 24]), 1e-14)
    assert_close(np.array(trees[:4]) @ method.errors, np.zeros(4), 1e-14)
    if method.diagonal:
        growth = np.linalg.solve(np.eye(method.stages) + 1e9 * a, np.ones(method.stages))[-1]
        assert abs(growth) < 1e-7
