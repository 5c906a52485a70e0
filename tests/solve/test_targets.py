"""The solvers on each target, and with more steps than their records first have room for."""

import numpy as np
import pytest

import symtensor as st
from symtensor import costs
from tests.helpers import assert_close, code_of, evaluate
from tests.helpers.cuda.running import check


def dosed(rate, stop, **settings):
    def f(y, t):
        return st.where(t < stop, 1.0, 0.0) - rate * y

    return st.odeint(f, 0.0, [0.0, 3.0], **settings)[-1]


@pytest.mark.extended
@pytest.mark.parametrize("backend", ["python", "numba"])
def test_a_solution_that_outgrows_its_room_runs_again(backend, monkeypatch):
    monkeypatch.setattr(costs, "RECORDED_ELEMENTS", 1)
    monkeypatch.setattr(costs, "RECORDED_STEPS", 2)
    rates = st.vector("rates", "n")

    def decay(rate):
        return st.odeint(lambda y, t: -rate * y, 1.0, [0.0, 2.0])[-1]

    gradient = st.grad(st.vmap(decay)(rates).sum() + decay(rates[0]), rates)
    got = evaluate({rates: [1.0, 0.5]}, gradient, backend)
    assert_close(got, [-4 * np.exp(-2), -2 * np.exp(-1)], 1e-6)


@pytest.mark.extended
def test_on_cuda(cupy, monkeypatch):
    monkeypatch.setattr(costs, "RECORDED_ELEMENTS", 1)
    monkeypatch.setattr(costs, "RECORDED_STEPS", 8)
    rates, stop = st.vector("rates", "n"), st.scalar("stop")
    ends = st.vmap(lambda rate: dosed(rate, stop, method="stiff", rtol=1e-3))(rates)
    roots = st.root(lambda x: x**3 + x - ends, 0 * rates)
    total = st.fixed_point(lambda x: x / 9 + roots.sum(), 0.0)
    check([rates, stop], [total, st.grad(total, [rates, stop])], ([0.5, 2], 1.0), tolerance=1e-7)


def test_the_equations_are_traced_once_and_emitted_once_for_the_value():
    p, calls = st.vector("p", 3), []

    def lorenz(y, t):
        calls.append(t)
        return st.stack(
            [p[0] * (y[1] - y[0]), y[0] * (p[1] - y[2]) - y[1], y[0] * y[1] - p[2] * y[2]]
        )

    def wobble(y, t):
        return st.tanh(y)

    ys = st.odeint(lorenz, np.ones(3), np.arange(9.0))
    assert len(calls) == 1
    assert st.emit([p], [ys, st.grad((ys**2).sum(), p)]).count("\n") < 700
    for method in ("dopri5", "rk4"):
        source = st.emit([p], st.odeint(wobble, p, [0.0, 1.0], method=method))
        assert code_of(source).count("tanh(") == 1


@pytest.mark.extended
def test_an_event_on_cuda(cupy):
    gravity = st.scalar("gravity")
    t, _ = st.odeint_event(lambda y, t: (y[1], -gravity), (5.0, 0.0), 0.0, 9.0, lambda y, t: y[0])
    check([gravity], [t, st.grad(t, gravity)], (10.0,), tolerance=1e-7)
