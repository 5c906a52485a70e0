import mpmath
import numpy as np
import pytest
from scipy import special

import symtensor as st
from symtensor.backprop.stabilising import stabilise
from tests.helpers import assert_close, evaluate, numba_extended


def sigmoid(xp, x):
    return st.sigmoid(x) if xp is st else 1 / (1 + xp.exp(-x))


TINY, WIDE = [-1e-20, 0.0, 1e-12, 0.3], [-800.0, -40.0, 0.0, 40.0, 800.0]
FORMULAS = [
    (lambda xp, x: xp.log(1 + x), TINY),
    (lambda xp, x: xp.log(x + 1.0), TINY),
    (lambda xp, x: xp.log(1 - x), TINY),
    (lambda xp, x: xp.exp(x) - 1, TINY),
    (lambda xp, x: -1 + xp.exp(x), TINY),
    (lambda xp, x: 1 - xp.exp(x), TINY),
    (lambda xp, x: xp.log(sigmoid(xp, x)), WIDE),
    (lambda xp, x: xp.log(1 - sigmoid(xp, x)), WIDE),
    (lambda xp, x: xp.log1p(-sigmoid(xp, x)), WIDE),
    (lambda xp, x: xp.log(1 + xp.exp(x)), WIDE),
    (lambda xp, x: xp.log1p(xp.exp(x)), WIDE),
    (lambda xp, x: xp.log(1 / (1 + xp.exp(-x))), WIDE),
    (lambda xp, x: xp.log(1 - 1 / (1 + xp.exp(-x))), WIDE),
    (lambda xp, x: xp.log(xp.exp(x) + xp.exp(2 * x) + xp.exp(-x)), WIDE),
]


def exact(formula, points, order):
    with mpmath.workdps(500):
        return [float(mpmath.diff(lambda x: formula(mpmath, x), p, order)) for p in points]


@pytest.mark.extended
def test_values_and_derivatives_where_the_formulas_fail(backend):
    values, outputs = {}, []
    for formula, points in FORMULAS:
        x = st.vector("x", len(points))
        y = formula(st, x)
        first = st.grad(y.sum(), x)
        values[x] = points
        outputs.append([y, first, st.grad(first.sum(), x)])
    for (formula, points), got in zip(FORMULAS, evaluate(values, outputs, backend), strict=True):
        np.testing.assert_allclose(got[0], exact(formula, points, 0), 1e-13)
        np.testing.assert_allclose(got[1], exact(formula, points, 1), 1e-13)
        assert_close(got[2], exact(formula, points, 2), 1e-13)


@numba_extended
def test_sums_of_exponentials(backend):
    x, labels = st.matrix("x", "n", 3), np.array([1, 0])
    weights = st.exp(x)
    by_hand = weights / weights.sum(1, keepdims=True)
    ys = [
        st.log(weights.sum(1)),
        st.log(st.exp(x).mean(1)) + np.log(3),
        x[:, 0] - st.log(st.softmax(x))[:, 0],
        x[np.arange(2), labels] - st.log(st.softmax(x).named("p")[np.arange(2), labels]),
        x[:, 1] - st.log(by_hand[:, 1]),
    ]
    data = np.array([[1000.0, 0.0, 999.0], [-2000.0, -1000.0, -1001.0]])
    for value, gradient in evaluate({x: data}, [(y, st.grad(y.sum(), x)) for y in ys], backend):
        assert_close(value, special.logsumexp(data, 1), 1e-12)
        assert_close(gradient, special.softmax(data, 1), 1e-12)


def test_inside_loops_and_branches(backend):
    w, xs = st.scalar("w"), st.vector("xs", "T")

    def step(total, x):
        term = st.cond(x > 0, lambda: -st.log(1 + st.exp(w * x)), lambda: w * x)
        return total + term + st.log(st.sigmoid(-w * x)), None

    total, _ = st.scan(step, 0.0, xs)
    got = evaluate({w: 1000.0, xs: [1.0, 2.0, -1.0]}, [total, st.grad(total, w)], backend)
    assert_close(got, [-7000.0, -7.0])


def test_no_rewrite_crosses_a_wrt_or_a_key():
    x, q = st.scalar("x"), st.scalar("q")
    p = st.sigmoid(x)
    y = st.log(p)
    square = y**2
    bp, want = st.Backpropagation.backward(y), special.expit(0.5)
    outputs = [
        *st.grad(y, [p, x]),
        bp[p],
        bp[x],
        st.grad(st.grad(square, x), y),
        st.Patch({p: q}).apply(y),
    ]
    got = evaluate({x: 0.5, q: 2.0}, outputs, "numpy")
    assert_close(got, [1 / want, 1 - want, 1 / want, 1 - want, 2 * (1 - want), np.log(2)])
    assert_close(bp[x].eval({x: -800.0}), 1.0)
    assert_close(evaluate({q: 2.0}, y, "numpy", givens={p: q}), np.log(2))
    assert_close(y.eval({p: 2.0}), np.log(2))
    assert stabilise([y], protected=[p])[0] is y
    assert stabilise([y])[0] is not y


def test_no_rewrite_skips_a_registered_rule():
    def straight_through(bp, y, delta):
        bp.push_gradient_to(y.inputs[0], delta)

    x = st.scalar("x")
    previous = st.register_gradient("sigmoid", straight_through)
    try:
        gradient = st.grad(st.log(st.sigmoid(x)), x)
    finally:
        st.register_gradient("sigmoid", previous)
    assert_close(gradient.eval({x: 0.0}), 2.0)
