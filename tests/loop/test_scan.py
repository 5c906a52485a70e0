"""scan and fori_loop against the same models run by Python loops."""

from typing import NamedTuple

import numpy as np
import pytest

import symtensor as st
from tests.helpers import (
    assert_close,
    assert_equal,
    case,
    check_derivatives,
    eager,
    evaluate,
    normal,
    slope,
    uncompiled,
)

ROWS, WEIGHTS, START = normal(1, 4, 3), 0.4 * normal(2, 3, 3), normal(3, 3)


class State(NamedTuple):
    level: object
    trend: object


def recurrent(xp, xs, w, h):
    def step(h, x):
        h = xp.tanh(x @ w.T + h @ w)
        return h, h

    return xp.scan(step, h, xs)[1]


def nested_carries(xp, xs, w):
    def step(carry, x):
        level, trend = carry["state"]
        state = State(level + xp.sin(trend) * x["row"], trend * x["rates"][0])
        return {"total": [carry["total"][0] + level @ trend], "state": state}, (None, {"y": level})

    init = {"state": State(w[0], w[1]), "total": [0.0]}
    last, (_, ys) = xp.scan(step, init, {"row": xs, "rates": (xs[:, 0], xs)})
    return ys["y"] * last["total"][0] + last["state"].trend


def time_last(xp, xs):
    last, ys = xp.scan(lambda c, x: (xp.sin(c) + x, c * x), xs[..., 0], xs, axis=-1, reverse=True)
    return ys * last


def integer_state(xp, table, tokens):
    def step(carry, token):
        position, total = carry
        position = (position + token) % 3
        return (position, xp.tanh(total + table[position])), position

    (_, total), positions = xp.scan(step, (0, table[0]), tokens)
    return total * positions.sum()


def captures(xp, xs, w, rate):
    hidden = xp.exp(w).sum(0)
    last, ys = xp.scan(lambda c, x: (c * rate + hidden @ x, hidden), rate, xs)
    return ys * last


def rotating(xp, h):
    last, ys = xp.scan(lambda c, _: ((c[1], c[2], c[0] * c[1]), c[2]), (h[0], h[1], h[2]), length=5)
    return ys * last[0]


def given_length(xp, h, steps):
    last, ys = xp.scan(lambda c, _: (xp.sin(c) * h, c), h, length=steps)
    return last + ys[-1] * ys.mean(0)


def nested(xp, xs, w):
    def outer(c, row):
        last, ys = xp.scan(lambda d, x: (xp.tanh(d * x + w[0, 0]), d * c), c, row, reverse=True)
        return last, ys

    return xp.scan(outer, w[1, 1], xs)[1]


def nested_with_given_length(xp, h, steps):
    def outer(c, x):
        return xp.scan(lambda d, _: (xp.sin(d) + x, d), c, length=steps)

    return xp.scan(outer, h[0], h)[1].sum(1)


def triangular(xp, xs):
    def outer(i, total):
        return xp.fori_loop(0, i, lambda j, t: xp.sin(t) + xs[i] * xs[j], total)

    return xp.fori_loop(1, xs.shape[0], outer, xs[0])


def varying_history(xp, h, counts):
    def outer(c, count):
        ys = xp.scan(lambda d, _: (xp.cos(d) * h, d), c, length=count)[1]
        return ys.mean(0), ys[-1]

    return xp.scan(outer, h, counts)[1]


def filling(xp, h):
    def body(i, out):
        value = xp.sin(out[i - 1]) * h[i]
        return out.at[i].set(value) if xp is st else eager.set_at(out, i, value)

    return xp.fori_loop(1, 3, body, h)


def chained(xp, xs, w, h):
    hidden = recurrent(xp, xs, w, h)
    return xp.scan(lambda c, x: (xp.tanh(c + x * hidden.mean(0)), c), hidden[-1], hidden[::-1])[1]


def kalman(xp, xs, w):
    def step(carry, y):
        mean, covariance = carry
        spread = covariance + xp.eye(3)
        gain = xp.linalg.solve(spread, covariance).T
        fit = xp.linalg.slogdet(spread)[1] + (y - mean) @ xp.linalg.solve(spread, y - mean)
        return (w @ (mean + gain @ (y - mean)), w @ (covariance - gain @ covariance) @ w.T), fit

    return xp.scan(step, (xp.zeros(3), xp.eye(3)), xs)[1]


MODELS = [
    case("recurrent", recurrent, ROWS, WEIGHTS, START),
    case("nested carries", nested_carries, ROWS, WEIGHTS),
    case("time last", time_last, normal(4, 2, 3, 4)),
    case("integer state", integer_state, WEIGHTS, np.array([1, 0, 2, 2, 1])),
    case("captures", captures, ROWS, WEIGHTS, 0.7),
    case("rotating", rotating, START / 2),
    case("given length", given_length, START, 3),
    case("nested", nested, ROWS, WEIGHTS),
    case("nested with given length", nested_with_given_length, START, 2),
    case("triangular", triangular, ROWS),
    case("varying history", varying_history, START, np.array([2, 1, 3])),
    case("filling", filling, START),
    case("chained", chained, ROWS, WEIGHTS, START),
    case("kalman", kalman, ROWS, WEIGHTS),
]


@uncompiled
@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.label)
def test_two_orders(backend, model):
    check_derivatives([model], backend, named=True)


@pytest.mark.extended
def test_gradients_with_fixed_sizes(backend):
    check_derivatives(MODELS[1::2] if backend == "numba" else MODELS, backend, order=1)


@pytest.mark.extended
@pytest.mark.parametrize("label", ["recurrent", "given length"])
def test_two_orders_compiled(label):
    check_derivatives([model for model in MODELS if model.label == label], "numba", named=True)


@uncompiled
def test_weights_large_enough_to_leave_the_loop(backend):
    values = normal(1, 3, 17), 0.2 * normal(2, 17, 17), normal(3, 17)
    check_derivatives([case("recurrent", recurrent, *values)], backend)


def test_no_steps(backend):
    xs, w, h = st.matrix("xs", "T", 3), st.matrix("w", 3, 3), st.vector("h", 3)
    last, ys = st.scan(lambda c, x: (st.tanh(w @ c + x), c), h, xs)
    first = st.grad((last**3).sum() + ys.sum(), [xs, w, h])
    second = st.grad(first[2].sum(), [w, h])
    values = {xs: ROWS[:0], w: WEIGHTS, h: START}
    expected = [START, ROWS[:0], ROWS[:0], 0 * WEIGHTS, 3 * START**2, 0 * WEIGHTS, 6 * START]
    results = evaluate(values, [last, ys, *first, *second], backend)
    for result, wanted in zip(results, expected, strict=True):
        assert_close(result, wanted)


@uncompiled
@pytest.mark.parametrize("reverse", [False, True])
def test_truncation_counts_steps_in_the_order_they_run(backend, reverse):
    xs = st.vector("xs", "T")
    last, _ = st.scan(lambda c, x: (2 * c + x, None), 1.0, xs, truncate=3, reverse=reverse)
    first = st.grad(last**2 / 2, xs)
    outputs = [last, first, st.grad(first.sum(), xs)]
    value, gradient, curvature = evaluate({xs: np.ones(5)}, outputs, backend)
    reach = np.array([0.0, 0, 0, 2, 1])[:: -1 if reverse else 1]
    assert value == 63
    assert_equal(gradient, 63 * reach)
    assert_equal(curvature, 3 * reach)


@uncompiled
def test_python_numbers_in_init_take_the_dtype_of_the_step(backend):
    def model(xp, narrow, wide):
        def step(carry, x):
            count, _, early, precise = carry
            return (count + 1, early, early + x * count, precise + wide), precise * x

        return xp.scan(step, (0, 0, 0.0, 0.1), narrow)

    narrow, wide = st.vector("narrow", "T", "float32"), st.scalar("wide")
    values = {narrow: np.array([1, 2, 3], "float32"), wide: np.float64(1e-10)}
    last, ys = evaluate(values, model(st, narrow, wide), backend)
    expected = [np.int64(3), np.float32(2), np.float32(8), np.float64(0.1 + 3e-10)]
    for result, wanted in zip(last, expected, strict=True):
        assert_close(result, wanted, 1e-15)
    assert_close(ys, (0.1 + 1e-10 * np.arange(3)) * [1, 2, 3], 1e-15)


@uncompiled
def test_an_unused_carry_brings_in_no_nan(backend):
    xs = st.vector("xs", 3)
    (total, _), _ = st.scan(lambda c, x: ((c[0] + x, st.log(c[1] * x)), None), (0.0, 0.0), xs)
    assert_equal(evaluate({xs: -np.ones(3)}, st.grad(total, xs), backend), np.ones(3))


@uncompiled
def test_a_gradient_taken_inside_a_step(backend):
    def descend(xp, slope_of, x):
        return xp.fori_loop(0, 3, lambda _, y: y - 0.1 * slope_of(y, x), x)

    x = st.vector("x", 3)
    last = descend(st, lambda y, x: st.grad(st.sin(x * y).sum(), y), x)
    expected = slope(lambda x: descend(eager, lambda y, x: x * np.cos(x * y), x).sum(), START)
    assert_close(evaluate({x: START}, st.grad(last.sum(), x), backend), expected, 1e-7)


def test_loops_can_be_inspected():
    returns, beta = st.vector("returns", "T"), st.scalar("beta")
    _, (terms, squares) = st.scan(
        lambda v, r: (beta * v + r, (v, r * r)), 1.0, returns, name="garch"
    )
    assert isinstance(terms, st.For) and isinstance(terms.loop, st.Loop)
    loop = terms.loop
    assert squares.loop is loop and st.loops({"terms": terms}) == [loop]
    assert (loop.name, loop.length) == ("garch", returns.shape[0])
    assert loop.sequences[0] is returns and loop.fors[1] is squares
    assert {found.name for found in st.loops(st.grad(terms.sum(), beta))} == {"garch", "dgarch"}
    assert len(st.loops(nested(st, st.matrix("xs"), st.matrix("w")))) == 2
    assert st.loops(returns * 2) == []
