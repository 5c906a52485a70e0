import numpy as np
import pytest
import sympy

import symtensor as st
from tests.helpers import numba_extended
from tests.helpers.pytorch import torch


@pytest.mark.parametrize("checkpoint", [None, 2])
@pytest.mark.parametrize("reverse", [False, True])
@numba_extended
def test_an_unused_last_carry_brings_in_no_nan(backend, reverse, checkpoint):
    x, a = st.vector("x", "T"), st.scalar("a")
    options = {"reverse": reverse, "checkpoint": checkpoint}
    _, ys = st.scan(lambda c, v: (a * st.sqrt(v) + c, c), 1.0, x, **options)
    f = st.function([x, a], st.grad(ys.sum(), [x, a]), backend=backend)
    order = slice(None, None, -1 if reverse else 1)
    for last in (0.0, -1.0, np.nan):
        d_x, d_a = f(np.array([4.0, 1.0, last])[order], 3.0)
        np.testing.assert_array_equal(d_x[order], [1.5, 1.5, 0.0])
        assert d_a == 5.0


def test_a_last_input_that_only_the_unused_state_reads(backend):
    xs, w = st.matrix("xs", "T", 12), st.matrix("w", 12, 12)
    _, before = st.scan(lambda h, x: (st.tanh((h + x) @ w), h), st.ones(12), xs)
    f = st.function([xs, w], st.grad((before**2).sum(), w), backend=backend)
    rng = np.random.default_rng(0)
    data, weights = rng.normal(size=(4, 12)), rng.normal(size=(12, 12)) / 4
    wanted = f(data, weights)
    data[-1] = np.nan
    assert np.isfinite(wanted).all()
    np.testing.assert_array_equal(f(data, weights), wanted)


def test_a_while_loop_with_an_unused_carry():
    x = st.scalar("x")

    def step(c):
        return c[0] * c[1], c[1] * st.sqrt(x)

    y, _ = st.while_loop(lambda c: c[0] < 10, step, (x, x), max_steps=50)
    got = st.function([x], [y, st.grad(y, x), st.hessian(y, x)], backend="python")(2.0)
    np.testing.assert_allclose(got, [2**3.5, 3.5 * 2**2.5, 3.5 * 2.5 * 2**1.5], rtol=1e-13)


@pytest.mark.extended
@pytest.mark.parametrize("checkpoint", [None, 2])
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("lag", [1, 2, 3])
def test_carries_that_arrive_too_late_bring_no_nan_to_any_order(backend, lag, reverse, checkpoint):
    x, a = st.vector("x", "T"), st.scalar("a")

    def step(waiting, v):
        return (*waiting[1:], st.log(a * v) ** 2), a * waiting[0]

    _, ys = st.scan(step, (1.0,) * lag, x, reverse=reverse, checkpoint=checkpoint)
    orders = [ys.sum()]
    for _ in range(3):
        orders.append(st.grad(orders[-1], a))
    f = st.function([x, a], [*orders, st.grad(orders[1], x)], backend=backend)

    b = sympy.Symbol("b")
    total = b * (lag + sympy.log(4 * b) ** 2 + sympy.log(b) ** 2)
    wanted = [float(total.diff(b, n).subs(b, 3)) for n in range(4)]
    mixed = [(2 * np.log(3 * v) + 2) / v for v in (4, 1)] + [0] * lag
    order = slice(None, None, -1 if reverse else 1)
    for unread in (0.0, -1.0, np.nan):
        *got, got_mixed = f(np.array([4.0, 1.0] + [unread] * lag)[order], 3.0)
        np.testing.assert_allclose(got, wanted, rtol=1e-13)
        np.testing.assert_allclose(got_mixed[order], mixed, rtol=1e-13)
    np.testing.assert_array_equal(f([np.nan], 3.0)[:4], [3, 1, 0, 0])


@pytest.mark.extended
@pytest.mark.parametrize("mode", ["forward", "reverse"])
@pytest.mark.parametrize("batched", [False, True])
def test_a_hessian_ignores_the_input_that_only_the_last_state_reads(backend, mode, batched):
    xs, w = st.tensor("xs", (2, "T", 3)), st.matrix("w", 3, 3)

    def loss(series):
        return (st.scan(lambda h, x: (st.tanh((h + x) @ w), h), st.ones(3), series)[1] ** 2).sum()

    def gradient(series):
        return st.grad(loss(series), w)

    first = st.vmap(gradient)(xs).sum(0) if batched else gradient(xs[0]) + gradient(xs[1])
    f = st.function([xs, w], st.jacobian(first, w, mode=mode), backend=backend)
    rng = np.random.default_rng(0)
    data, weights = rng.normal(size=(2, 4, 3)), rng.normal(size=(3, 3)) / 2

    def by_torch(w):
        h, total = torch.ones(2, 3, dtype=torch.float64), 0
        for x in torch.tensor(data).unbind(1):
            h, total = torch.tanh((h + x) @ w), total + (h**2).sum()
        return total

    wanted = torch.autograd.functional.hessian(by_torch, torch.tensor(weights))
    data[:, -1] = np.nan
    np.testing.assert_allclose(f(data, weights), wanted, rtol=1e-11, atol=1e-13)


def test_a_long_line_of_lags():
    a, xs = st.scalar("a"), st.vector("xs", "T")
    _, ys = st.scan(lambda c, x: ((*c[1:], st.log(a * x)), c[0]), (0.0,) * 100, xs)
    f = st.function([a, xs], st.grad(ys.sum(), a), backend="python")
    assert f(2.0, [1.0] * 3 + [np.nan] * 100) == 1.5


@pytest.mark.parametrize("checkpoint", [None, 2])
@numba_extended
def test_a_carry_that_is_overwritten_unread_brings_in_no_nan(backend, checkpoint):
    a, xs = st.scalar("a"), st.vector("xs", "T")
    start = (1.0, 1.0)
    (y, _), _ = st.scan(
        lambda c, x: ((c[1], st.sqrt(a * x)), None), start, xs, checkpoint=checkpoint
    )
    f = st.function([a, xs], [y, st.grad(y, a), st.hessian(y, a)], backend=backend)
    np.testing.assert_allclose(f(4.0, [np.nan, -1, 0, 9, np.nan]), [6, 0.75, -3 / 32], rtol=1e-14)
