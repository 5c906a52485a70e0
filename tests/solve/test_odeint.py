import numpy as np
import pytest
from scipy.integrate import solve_ivp

import symtensor as st
from tests.helpers import assert_close, evaluate, slope


def predators(xp, y, t, rates):
    meetings = y[0] * y[1]
    return rates[0] * y[0] - meetings + 0.1 * xp.sin(t), meetings - rates[1] * y[1]


def by_scipy(rates, y0, ts):
    def f(t, y):
        return predators(np, y, t, rates)

    return solve_ivp(f, ts[[0, -1]], y0, "DOP853", ts, rtol=1e-13, atol=1e-13).y.T


@pytest.mark.extended
@pytest.mark.parametrize(
    ("backend", "options"), [("python", {"rtol": 1e-9}), ("numba", {"method": "rk4", "steps": 50})]
)
def test_solutions_and_gradients_against_scipy(backend, options):
    inputs = rates, y0, ts = st.vector("rates", 2), st.vector("y0", 2), st.vector("ts", "T")

    def f(y, t):
        return dict(zip(y, predators(st, list(y.values()), t, rates), strict=True))

    solution = st.odeint(f, {"prey": y0[0], "predators": y0[1]}, ts, **options)
    ys = st.stack(list(solution.values()), 1)
    solve = st.function(inputs, [ys, st.grad((ys**2).sum(), inputs)], backend=backend)
    for times in ([0.0, 0.3, 1.5], [1.0, 0.2]):
        values = [np.array([1.1, 0.8]), np.array([2.0, 0.5]), np.array(times)]
        got, gradients = solve(*values)
        assert_close(got, by_scipy(*values), 1e-7)
        for i, gradient in enumerate(gradients):

            def loss(x, i=i, values=values):
                return (by_scipy(*values[:i], x, *values[i + 1 :]) ** 2).sum()

            assert_close(gradient, slope(loss, values[i], 1e-5), 1e-6)
    assert_close(solve([1.0, 1.0], [2.0, 0.5], [3.0])[0], [[2.0, 0.5]])
    assert_close(solve([1.0, 1.0], [2.0, 0.5], [3.0, 3.0])[0], [[2.0, 0.5]] * 2)


@pytest.mark.extended
def test_second_order_forward_mode_and_vmap():
    k, ks, ts = st.scalar("k"), st.vector("ks", "n"), np.array([0.0, 0.5, 1.0])

    def decay(k):
        return st.odeint(lambda y, t: -k * y, 1, ts, rtol=1e-8)

    ys = decay(k)
    outputs = [st.jacobian(ys, k), st.hessian(ys[-1], k), st.grad(st.vmap(decay)(ks).sum(), ks)]
    rates = np.array([0.1, 3.0])
    first, second, each = evaluate({k: 2.0, ks: rates}, outputs, "python")
    assert_close(first, -ts * np.exp(-2 * ts), 1e-7)
    assert_close(second, np.exp(-2.0), 1e-7)
    assert_close(each, -np.exp(-np.outer(rates, ts)) @ ts, 1e-7)


@pytest.mark.extended
def test_gradients_where_the_state_has_no_error():
    inputs = y0, push, k = st.scalar("y0"), st.scalar("push"), st.scalar("k")
    y = st.odeint(lambda y, t: push * st.sin(4 * t) - k * y, y0, [0.0, 5.0])[-1]
    value = st.function(inputs, y, backend="python")
    both = st.function(inputs, [y, st.grad(y, [y0, push])], backend="python")
    for at in ((0, 0, 2), (1e-12, 0, 2), (0, 0, 0), (1, 1e-12, 0.1), (1e4, 0, 0.1)):
        rate = at[2]
        faded = np.exp(-5 * rate)
        forced = (rate * np.sin(20) - 4 * np.cos(20) + 4 * faded) / (rate**2 + 16)
        got, gradients = both(*at)
        np.testing.assert_allclose(gradients, [faded, forced], rtol=2e-5)
        assert got == value(*at)


@pytest.mark.extended
def test_sensitivities_of_an_epidemic_that_has_not_begun():
    y0, rates, ts = st.vector("y0", 2), st.vector("rates", 2), np.array([0.0, 4.0, 10.0])

    def f(y, t):
        infections = rates[0] * y[0] * y[1] + rates[1] * st.cos(t) ** 2 * y[0]
        return st.stack([-infections, infections - 0.5 * y[1]])

    def sensitivities(t, s):
        forcing = np.outer([-1, 1], [0, 0, 0, np.cos(t) ** 2])
        return (np.array([[0, -0.9], [0, 0.4]]) @ s.reshape(2, 4) + forcing).ravel()

    exact = solve_ivp(sensitivities, (0, 10), np.eye(2, 4).ravel(), "DOP853", ts, rtol=1e-12)
    blocks = st.jacobian(st.odeint(f, y0, ts), [y0, rates])
    got = evaluate({y0: [1.0, 0.0], rates: [0.9, 0.0]}, blocks, "numpy")
    np.testing.assert_allclose(np.concatenate(got, -1), exact.y.T.reshape(3, 2, 4), rtol=1e-5)


@pytest.mark.extended
def test_slopes_without_derivatives_are_still_solved():
    k = st.scalar("k")
    opaque = st.custom_op(np.negative)
    slopes = [
        lambda y, t: k * opaque(y),
        lambda y, t: opaque(k) * y,
        lambda y, t: -k * st.sqrt(st.maximum(y, 0)),
        lambda y, t: -k * st.sign(y) * st.sqrt(abs(y)),
    ]
    ends = [st.odeint(f, 1.0, [0.0, 2.001], max_steps=2000)[-1] for f in slopes]
    got = evaluate({k: 1.0}, ends, "python")
    np.testing.assert_allclose(got, [np.exp(-2.001)] * 2 + [0, 0], atol=1e-6)


@pytest.mark.extended
def test_failures_raise_and_rejected_steps_leave_no_nan(backend):
    y0, power, end = st.scalar("y0"), st.scalar("power"), st.scalar("end")
    y = st.odeint(lambda y, t: -(y**power), y0, st.stack([0.0, end]))[-1]
    f = st.function([y0, power, end], [y, st.grad(y, y0)], backend=backend)
    # Close to the end of y = (1 - t / 2)**2, trial steps overshoot to negative numbers.
    assert_close(f(1.0, 0.5, 1.99), [0.005**2, 0.005], 1e-5)
    for arguments in ((-1.0, 2.0, 2.0), (np.nan, 1.0, 1.0), (1.0, 1.0, np.nan)):
        with pytest.raises(ValueError, match=r"step size has underflowed.*test_odeint"):
            f(*arguments)


def test_other_dtypes_and_the_limit_on_steps():
    ts = np.float32([0, 1])
    got = st.odeint(lambda y, t: -y, np.ones(2, "float32"), ts).eval()
    assert_close(got, np.exp(-ts)[:, None] * np.ones(2, "float32"), 1e-5)
    assert_close(st.odeint(lambda y, t: 2, np.zeros(1), [0, 3], method="rk4").eval(), [[0.0], [6]])
    assert_close(st.odeint(lambda y, t: 1j * y, 1 + 0j, [0, np.pi]).eval(), [1, -1 + 0j], 1e-5)
    with pytest.raises(RuntimeError, match="max_steps=20"):
        st.odeint(lambda y, t: -1e6 * y, 1.0, ts, max_steps=20).eval()


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"method": "euler"}, ValueError, "dopri5"),
        ({"steps": 3}, ValueError, "only"),
        ({"method": "rk4", "steps": 0}, ValueError, "positive"),
        ({"rtol": -1.0}, ValueError, "rtol"),
        ({"ts": 1.0}, ValueError, "vector"),
        ({"f": lambda y, t: y[0], "y0": (1.0, 2.0)}, TypeError, "f returns"),
        ({"f": lambda y, t: y[:2]}, ValueError, "slope"),
    ],
)
def test_wrong_arguments(changes, error, message):
    with pytest.raises(error, match=message):
        st.odeint(**{"f": lambda y, t: y, "y0": np.ones(3), "ts": [0.0, 1.0], **changes})
