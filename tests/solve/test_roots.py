"""root and fixed_point, against closed forms and SciPy."""

import pickle

import numpy as np
import pytest
from scipy import optimize

import symtensor as st
from tests.helpers import assert_close, evaluate, normal, numba_extended, slope

SQUARE_ROOTS = {
    "newton": lambda a, x0: st.root(lambda x: x * x - a, x0),
    "bracket": lambda a, x0: st.root(lambda x: x * x - a, x0, bracket=(0, a + 1)),
    "own": lambda a, x0: st.root(
        lambda x: x * x - a, x0, solver=lambda f, x: st.sqrt(x * x - f(x))
    ),
    "fixed point": lambda a, x0: st.fixed_point(lambda x: x + (a - x * x) / 8, x0),
}


@pytest.mark.parametrize("name", SQUARE_ROOTS)
def test_derivatives_are_those_of_the_root_whatever_the_start(name):
    a, x0 = st.scalar("a"), st.scalar("x0")
    orders = [SQUARE_ROOTS[name](a, x0)]
    for _ in range(3):
        orders.append(st.grad(orders[-1], a))
    forward = st.jvp(st.jvp(orders[0], a, 1.0), a, 1.0)
    f = st.function([a, x0], [*orders, forward, st.grad(orders[0], x0)], backend="python")
    for start in (2.0, 0.0, 3.7):
        assert_close(f(4.0, start), [2, 1 / 4, -1 / 32, 3 / 256, -1 / 32, 0], 1e-11)


@pytest.mark.extended
@pytest.mark.parametrize("name", SQUARE_ROOTS)
def test_under_vmap_and_inside_scan(name):
    xs, scale = st.vector("xs", "n"), st.scalar("scale")
    mapped = st.vmap(lambda x: SQUARE_ROOTS[name](scale * x, 1.0))(xs)
    scanned = st.scan(lambda last, x: (SQUARE_ROOTS[name](scale * x, last),) * 2, 1.0, xs)[1]
    outputs = [[y, *st.grad(y.sum(), [xs, scale])] for y in (mapped, scanned)]
    for got in evaluate({xs: [0.5, 2.0], scale: 2.0}, outputs, "python"):
        assert_close(np.hstack(got), [1, 2, 1, 0.5, 0.75], 1e-11)


@numba_extended
def test_a_system_in_a_container_against_scipy(backend):
    matrix, b = 0.1 * normal(0, 12, 12), st.vector("b", "n")

    def equations(xp, x, total, b):
        return x + xp.tanh(matrix @ x) * total - b, total**3 + total - (x * x).sum()

    def by_scipy(b):
        def f(z):
            return np.hstack(equations(np, z[:-1], z[-1], b))

        return optimize.root(f, np.zeros(13), tol=1e-14).x[-1]

    found = st.root(lambda z: equations(st, **z, b=b), {"x": 0 * b, "total": 0.0})["total"]
    value, gradient = evaluate({b: normal(1, 12)}, [found, st.grad(found, b)], backend)
    assert_close(value, by_scipy(normal(1, 12)), 1e-12)
    assert_close(gradient, slope(by_scipy, normal(1, 12)), 1e-7)


@pytest.mark.extended
def test_starts_from_which_plain_newton_fails():
    cases = [
        (lambda x: st.arctan(x - 1), 30.0, 1.0),
        (lambda x: st.exp(x) - 2, -50.0, np.log(2)),
        (lambda x: st.log(x) + 5, 10.0, np.exp(-5)),
        (lambda x: st.sqrt(x) - 3, 0.0, 9.0),
        (lambda x: x * x, 1.0, 0.0),
        (lambda x: st.exp(x) - 1, 1.0, 0.0),
        (lambda z: z * z + 4, 1 + 1j, 2j),
        (lambda x: x * x - 2, np.float32(1), np.float32(2**0.5)),
    ]
    found = evaluate({}, [st.root(f, x0) for f, x0, _ in cases], "python")
    for got, (_, _, exact) in zip(found, cases, strict=True):
        assert_close(got, exact, 1e-6 if got.dtype == np.float32 else 1e-12)
    scales = np.array([1e12, 1e-9])
    mixed = st.root(lambda x: x * x - 2 * scales**2, 30 * scales)
    assert_close(evaluate({}, mixed / scales, "python"), [2**0.5] * 2, 1e-12)


def test_a_bracket_serves_a_function_without_derivatives():
    cube = st.custom_op(lambda x: x**3)
    assert_close(st.root(lambda x: cube(x) - 8, 0.0, bracket=(5, -1)).eval(), 2.0, 1e-12)


@pytest.mark.parametrize(
    ("solve", "message"),
    [
        (lambda a: st.root(lambda x: x * x + a, 0.7), "not converged"),
        (lambda a: st.root(lambda x: st.exp(x) - a / 9, 50.0, max_steps=3), "max_steps=3"),
        (lambda a: st.root(lambda x: x * x + a, 0.7, bracket=(0, 1)), "opposite signs"),
        (lambda a: st.root(lambda x: a / (x - 0.3), 0.7, bracket=(0, 1)), "not converged"),
        (lambda a: st.root(lambda x: st.sign(x * x - 2 * a) + x / 9, 0.7, bracket=(0, 9)), "jump"),
        (lambda a: st.fixed_point(lambda x: x * x + a, 0.7), "not converged"),
        (lambda a: st.fixed_point(lambda x: a - x, 0.7, max_steps=99), "max_steps=99"),
    ],
)
def test_failing_to_converge_raises_or_gives_nan(solve, message):
    a = st.scalar("a")
    with pytest.raises(RuntimeError, match=f"{message}.*test_roots"):
        evaluate({a: 1.0}, solve(a), "python")
    assert np.isnan(evaluate({a: 1.0}, solve(a), "python", on_singular="nan"))


def test_a_row_without_a_root_that_is_dropped_adds_nothing():
    xs, scale = st.vector("xs", 2), st.scalar("scale")
    roots = st.vmap(lambda a: st.root(lambda x: scale * x * x - a, 1.0))(xs)
    gradients = st.grad(st.where(xs > 0, roots, 0).sum(), [xs, scale])
    got = evaluate({xs: [4.0, -1.0], scale: 1.0}, gradients, "python", on_singular="nan")
    assert_close(np.hstack(got), [0.25, 0, -1])


@pytest.mark.extended
def test_a_value_function_needs_no_history_and_no_jacobian():
    rewards, discount = st.vector("rewards", "n"), st.scalar("discount")
    value = st.fixed_point(lambda v: rewards + discount * st.roll(v, 1), 0 * rewards)
    inputs, outputs = pickle.loads(pickle.dumps(([rewards, discount], value)))
    f = st.function(inputs, [outputs, st.grad(outputs[0], inputs)], backend="python")
    inverse = np.linalg.inv(np.eye(5) - 0.9 * np.roll(np.eye(5), 1, 0))
    got, (by_rewards, by_discount) = f(normal(0, 5), 0.9)
    assert_close(got, inverse @ normal(0, 5), 1e-11)
    assert_close(by_rewards, inverse[0], 1e-11)
    assert_close(by_discount, inverse[0] @ np.roll(got, 1), 1e-11)
    assert "history" not in f.source and "n * n" not in f.source


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"f": lambda x: x[:2]}, "2 real numbers for 3"),
        ({"bracket": (0, 1)}, "Scalar"),
        ({"x0": 1.0, "bracket": (0, 1, 2)}, "pair"),
        ({"tol": -1}, "tol"),
        ({"max_steps": 0}, "max_steps"),
    ],
)
def test_wrong_arguments(changes, message):
    with pytest.raises(ValueError, match=message):
        st.root(**{"f": lambda x: x, "x0": np.ones(3), **changes})


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_a_jacobian_scales_rows_instead_of_multiplying_by_unit_vectors(mode):
    m, x = st.matrix("m", 20, 20), st.vector("x", 20)
    y = st.tanh(m @ x) if mode == "reverse" else m @ st.tanh(x)
    f = st.function([m, x], st.jacobian(y, x, mode=mode), backend="python")
    values = normal(0, 20, 20), normal(1, 20)
    values[0][3, 4] = np.inf
    assert_close(f(*values), st.jacobian(y, x, mode=mode).eval({m: values[0], x: values[1]}))
    assert "20, 20, 20)" not in f.source
