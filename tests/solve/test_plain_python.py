"""The solvers inside plain Python, and with plain Python as their equations."""

import math

import numpy as np
import pytest

import symtensor as st
from tests.helpers import assert_close, evaluate, slope
from tests.solve.forcings import AMOUNTS, STARTS, all_doses, by_table, pulse, repeated

pytestmark = pytest.mark.extended


def with_ifs(t, a):
    if t < 8:
        return 0.0
    return 1.0 if t < 8 + a else 0.0


def with_a_loop(t, a):
    total = 0.0
    for i in range(len(STARTS)):
        if STARTS[i] <= t < STARTS[i] + a:
            total += AMOUNTS[i]
    return total


def with_subtraction(t, a):
    while t > 10 * a:
        t -= 10 * a
    return 1.0 if t < a else 0.0


def with_doses_so_far(t, a):
    total = 0.0
    for k in range(int(t / (10 * a)) + 1):
        if t - 10 * a * k < a:
            total += 1.0
    return total


def with_a_slice(t, a):
    starts = 10 * a * np.arange(3.0)
    return np.sum(t - starts[: int(t / (10 * a)) + 1] < a)


def with_a_return(t, a):
    for i in range(3):
        if t < 10 * a * (i + 1):
            return AMOUNTS[i]
    return 0.0


def with_a_while(t, a):
    i = 0
    while i < 2 and t >= 10 * a * (i + 1):
        i += 1
    return AMOUNTS[i]


@pytest.mark.extended
@pytest.mark.parametrize(
    ("forcing", "exact"),
    [
        (with_ifs, pulse),
        (with_a_loop, all_doses),
        (with_a_return, by_table),
        (with_a_while, by_table),
        (with_subtraction, repeated),
        (with_doses_so_far, repeated),
        (with_a_slice, repeated),
    ],
)
def test_the_jumps_of_plain_equations_are_found(forcing, exact):
    a = st.scalar("a")

    def f(y, t):
        change = np.zeros(1)
        change[0] = forcing(t, a) - 0.1 * y[0]
        return change

    end = st.odeint(f, np.zeros(1), [0.0, 12.0])[-1, 0]
    value, gradient = evaluate({a: 0.5}, [end, st.grad(end, a)], "python")
    assert_close(value, exact(0.5), 2e-6)
    assert_close(gradient, slope(exact, 0.5), 1e-5)


def test_a_search_that_is_too_long_to_follow_is_an_error():
    ys = st.odeint(lambda y, t: with_doses_so_far(t, 0.5), 0.0, [1000.0, 1001.0])
    with pytest.raises(RuntimeError, match="cannot be followed"):
        evaluate({}, ys, "python")


def test_solvers_inside_a_plain_function():
    def solved(rate):
        def f(y, t):
            if y[0] < 0.5:
                return np.array([rate, 0.0])
            return np.array([3 * rate, 1.0])

        found = st.odeint(f, [0.0, 0.0], np.array([0.0, 2.0]))[0][-1]
        found += st.root(lambda x: math.exp(x) - rate, 0.0)
        found += st.fixed_point(lambda x: x / 2 + rate, 0.0)
        return found + st.odeint_event(f, [0.0, 0.0], 0.0, 9.0, lambda y, t: y[1] - 1)[0]

    def total(rates):
        found = 0.0
        for rate in rates:
            if rate > 0:
                found += solved(rate)
        return found

    rates = st.vector("rates", "n")
    y = st.jit(total)(rates)
    value, gradient = evaluate({rates: [1.0, -1.0]}, [y, st.grad(y, rates)], "python")
    assert_close(value, 5 + 0 + 2 + 1.5)
    assert_close(gradient, [6 + 1 + 2 - 0.5, 0])
