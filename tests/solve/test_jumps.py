"""Equations that jump, in time or in the state, against solutions in closed form."""

import numpy as np
import pytest

import symtensor as st
from tests.helpers import assert_close, evaluate, slope
from tests.solve.forcings import AMOUNTS, STARTS, all_doses, by_table, infused, pulse, repeated


def in_a_loop(t, a):
    def add(total, dose):
        start, amount = dose
        return total + st.cond((start <= t) & (t < start + a), lambda: amount, lambda: 0.0), None

    return st.scan(add, 0.0, (STARTS, AMOUNTS))[0]


def in_branches(t, a):
    return st.cond(t < 8, lambda: 0.0, lambda: st.cond(t < 8 + a, lambda: 1.0, lambda: 0.0))


def at_peaks(a):
    half = np.arccos(1 - a / 100)
    return sum(infused(peak - half, peak + half) for peak in (np.pi / 2, 5 * np.pi / 2))


#: A rate of infusion at `t`, and what is left of it at 12, both as functions of one number.
FORCINGS = {
    "comparisons": (lambda t, a: st.where((t > 8) & (t < 8 + a), 1.0, 0.0), pulse),
    "sign": (lambda t, a: (st.sign(t - 8) - st.sign(t - 8 - a)) / 2, pulse),
    "parabola": (lambda t, a: (t - 8 - a / 2) ** 2 < a * a / 4, pulse),
    "distance": (lambda t, a: abs(t - 8 - a / 2) < a / 2, pulse),
    "branches": (in_branches, pulse),
    "peaks": (lambda t, a: st.sin(t) > 1 - a / 100, at_peaks),
    "remainder": (lambda t, a: t % (10 * a) < a, repeated),
    "floor": (
        lambda t, a: st.floor(t / (10 * a)),
        lambda a: infused(10 * a, 12) + infused(20 * a, 12),
    ),
    "index": (lambda t, a: st.constant(AMOUNTS)[(t / (10 * a)).astype(int)], by_table),
    "search": (
        lambda t, a: st.constant(AMOUNTS)[st.searchsorted(a * np.array([10.0, 20.0]), t)],
        by_table,
    ),
    "argmax": (
        lambda t, a: st.constant(AMOUNTS)[st.argmax(st.stack([0.0, t - 10 * a, 2 * t - 30 * a]))],
        by_table,
    ),
    # One infusion ends just as the next begins.
    "back to back": (lambda t, a: (AMOUNTS * ((t >= STARTS) & (t < STARTS + a))).sum(), all_doses),
    "loop": (in_a_loop, all_doses),
}


@pytest.mark.extended
@pytest.mark.parametrize("name", FORCINGS)
def test_jumps_in_time_are_found_and_differentiated(name):
    forcing, exact = FORCINGS[name]
    a = st.scalar("a")
    end = st.odeint(lambda y, t: forcing(t, a) - 0.1 * y, 0.0, [0.0, 12.0])[-1]
    value, gradient = evaluate({a: 0.5}, [end, st.grad(end, a)], "python")
    assert_close(value, exact(0.5), 2e-6)
    assert_close(gradient, slope(exact, 0.5), 1e-5)


@pytest.mark.extended
def test_a_short_ramp_and_a_table_that_ends_with_the_solution():
    ramp = st.odeint(lambda y, t: st.maximum(0, 1 - 10 * abs(t - 8)), 0.0, [0.0, 12.0])
    table = st.odeint(lambda y, t: st.constant(AMOUNTS)[t.astype(int)], 0.0, [0.0, 1.0, 3.0, 0.5])
    got = evaluate({}, [ramp, table], "python")
    assert_close(got[0], [0, 0.1])
    assert_close(got[1], [0.0, 2, 10, 1])


@pytest.mark.extended
def test_the_times_have_the_inflow_at_each_end_as_their_gradient():
    ts = st.vector("ts", 2)
    level = st.odeint(lambda y, t: st.where(t < 1, 2.0, 0.0), 0.0, ts)[-1]
    f = st.function([ts], [level, st.grad(level, ts)], backend="python")
    for times, value, gradient in (([0, 3], 2.0, [-2.0, 0]), ([3, 0], -2.0, [0, 2.0])):
        assert_close(f(times)[0], value)
        assert_close(f(times)[1], gradient)


def grown(xp, p):
    """y' = rate * y from 1 until it reaches a level, and then three times as fast, until 2."""
    rate, level = p
    return level * xp.exp(3 * rate * (2 - xp.log(level) / rate))


@pytest.mark.extended
def test_a_switch_on_the_state_to_second_order_and_in_both_modes():
    p = st.vector("p", 2)

    def f(y, t):
        return st.where(y < p[1], p[0] * y, 3 * p[0] * y)

    def derivatives(y):
        return [y, st.grad(y, p), st.jacobian(y, p, mode="forward"), st.hessian(y, p)]

    end = st.odeint(f, 1.0, [0.0, 2.0], method="stiff", rtol=1e-8)[-1]
    got, exact = evaluate({p: [0.4, 1.3]}, [derivatives(end), derivatives(grown(st, p))], "python")
    for a, b in zip(got, exact, strict=True):
        assert_close(a, b, 1e-6)


@pytest.mark.extended
def test_switches_that_cross_together_each_move_with_their_own_level():
    rate, levels = st.scalar("rate"), st.vector("levels", 2)

    def f(y, t):
        return st.where(y < levels, rate, np.array([3.0, 5.0]) * rate)

    end = st.odeint(f, np.zeros(2), [0.0, 2.0])[-1].sum()
    got = evaluate({rate: 1.0, levels: [0.5, 0.5]}, [end, *st.grad(end, [rate, levels])], "numpy")
    assert_close(np.hstack(got), [13.0, 16, -2, -4])


@pytest.mark.extended
def test_a_kink_in_the_state_has_its_second_derivative():
    c = st.scalar("c")
    end = st.odeint(lambda y, t: st.maximum(y, c), 0.0, [0.0, 2.0])[-1] / c
    lagged = st.odeint(lambda y, t: st.maximum(y, 1), c, [0.0, 2.0])[-1]
    got = evaluate({c: 0.5}, [st.grad(end, c), st.hessian(lagged, c)], "python")
    assert_close(got, [0, np.exp(1.5)], 1e-5)


@pytest.mark.extended
def test_a_side_that_is_undefined_beyond_its_switch():
    k = st.scalar("k")
    drains = [
        lambda y, t: st.where(y > 0, -k * st.sqrt(y), 0.0),
        lambda y, t: -k * st.sign(y) * st.sqrt(abs(y)),
    ]
    for f in drains:
        ys = st.odeint(f, 1.0, [0.0, 1.0, 3.0], max_steps=2000)
        got = evaluate({k: 1.0}, [ys, st.grad(ys.sum(), k)], "python")
        assert_close(np.hstack(got), [1, 0.25, 0, -0.5], 1e-5)


@pytest.mark.extended
def test_rejected_steps_that_leave_the_domain_leave_no_nan():
    w = st.matrix("w", 2, 2)

    def f(y, t):
        return -st.where(t < 1, 0.01, 5.0) * (st.sqrt(y) @ w)

    end = st.odeint(f, np.ones((2, 2)), [0.0, 1.3])[-1]
    value, gradient = evaluate({w: np.eye(2)}, [end, st.grad(end.sum(), w)], "python")
    spent = 0.01 + 5 * 0.3
    assert_close(value, np.full((2, 2), (1 - spent / 2) ** 2), 1e-5)
    assert_close(gradient, np.full((2, 2), -2 * spent * (1 - spent / 2)), 1e-5)


@pytest.mark.extended
def test_a_factorisation_that_fails_in_a_trial_step_only_rejects_it():
    k = st.scalar("k")

    def square_root(y):
        return st.linalg.cholesky(y * np.eye(2))[0, 0]

    end = st.odeint(lambda y, t: -k * square_root(y), 1.0, [0.0, 1.999], rtol=1e-2)[-1]
    found = st.root(lambda x: square_root(x) - k, 100.0)
    assert_close(evaluate({k: 1.0}, [end, st.grad(end, k), found], "python"), [0, -1e-3, 1], 1e-3)


@pytest.mark.extended
@pytest.mark.parametrize("method", ["dopri5", "stiff"])
def test_chattering_is_an_error(method):
    push = st.scalar("push")
    end = st.odeint(lambda v, t: push - st.sign(v), 1.0, [0.0, 5.0], method=method)[-1]
    f = st.function([push], end, backend="python")
    assert_close(f(-2.0), -(5 - 1 / 3), 1e-7)
    with pytest.raises(RuntimeError, match=r"chatters.*test_jumps"):
        f(0.5)
    assert np.isnan(evaluate({push: 0.5}, end, "python", on_singular="nan"))


@pytest.mark.extended
def test_the_kinks_of_a_wide_layer_are_not_stops():
    w = st.matrix("w", 2, 40)
    for activation, has_stops in ((st.nn.relu, False), (st.nn.elu, False), (st.sign, True)):
        ys = st.odeint(lambda y, t, g=activation: w @ g(y @ w), np.ones(2), [0.0, 1.0])
        assert ("chatters" in st.emit([w], ys)) == has_stops


@pytest.mark.extended
def test_a_bouncing_ball():
    height, gravity = st.scalar("height"), 9.81

    def bounce(start, _):
        t, (h, v) = st.odeint_event(lambda y, t: (y[1], -gravity), *start, 10.0, lambda y, t: y[0])
        return ((h, -0.8 * v), t), t

    _, times = st.scan(bounce, ((height, 0.0), 0.0), length=3)
    outputs = [times, st.grad(times[-1], height)]
    f = st.function([height], outputs, backend="python")
    exact = np.sqrt(2 * 3 / gravity) * np.cumsum([1, 1.6, 1.28])
    assert_close(np.hstack(f(3.0)), [*exact, exact[-1] / 6], 1e-7)
    assert_close(np.hstack(f(1000.0)), [10.0, 10, 10, 0])


@pytest.mark.extended
def test_events_under_vmap():
    rates, end = st.vector("rates", "n"), st.scalar("end")

    def half_life(k):
        return st.odeint_event(lambda y, t: -k * y, 1.0, 0.0, end, lambda y, t: y - 0.5)

    t, y = st.vmap(half_life)(rates)
    outputs = [t, y, *st.grad(t.sum(), [rates, end])]
    got = evaluate({rates: [1.0, 0.1], end: 2.0}, outputs, "python")
    assert_close(np.hstack(got), [np.log(2), 2, 0.5, np.exp(-0.2), -np.log(2), 0, 1], 2e-6)


@pytest.mark.extended
def test_second_derivatives_follow_the_kinks_of_a_large_state():
    starts = np.linspace(0.5, 1, 33)

    def exact(a):
        """Each element falls at the rate `a` to 0, and then decays towards `-a`."""
        return (a * np.expm1(starts / a - 2)).sum()

    def total(a):
        return st.odeint(lambda y, t: st.maximum(-y, 0) - a, starts, [0.0, 2.0], rtol=1e-8)[
            -1
        ].sum()

    rates, at = st.vector("rates", 2), np.array([0.8, 1.1])
    ends = st.vmap(total)(rates)
    gradient = st.grad(ends.sum(), rates)
    got = evaluate({rates: at}, [ends, gradient, st.grad(gradient.sum(), rates)], "numba")
    assert_close(got[0], [exact(a) for a in at], 1e-6)
    assert_close(got[1], [slope(exact, a) for a in at], 1e-5)
    assert_close(got[2], [(starts**2 / a**3 * np.exp(starts / a - 2)).sum() for a in at], 1e-5)
