"""Faults that random programs have found, each cut down to its cause."""

import numpy as np
import scipy.linalg
import scipy.special

import symtensor as st
from symtensor import costs


def test_long_code_is_not_cut_in_the_middle_of_a_reduction(backend, monkeypatch):
    monkeypatch.setattr(costs, "LONGEST_STAGE", 0)
    x = st.vector("x", "n")
    f = st.function([x], (x - x.max()).sum(), backend=backend)
    assert f(np.arange(5.0)) == -10


def test_a_product_minus_its_own_maximum_is_zero_there(backend):
    x = st.vector("x", "n", dtype="float32")
    f = st.function([x], [st.softmax(x * 1e12), st.logsumexp(x * 1e12)], backend=backend)
    data = np.random.default_rng(0).normal(size=40).astype("float32")
    weights, total = f(data)
    np.testing.assert_array_equal(weights, scipy.special.softmax(data * 1e12))
    assert total == (data * 1e12).max()


def test_history_of_computed_length_is_used_only_by_a_loop_that_may_not_run(backend):
    steps, table = st.scalar("steps", dtype="int64"), st.matrix("table", "rows", 3)
    _, powers = st.scan(lambda c, _: (2 * c, c), 1.0, length=steps)

    def smoothed(_, row):
        last, _ = st.scan(lambda c, v: (0.5 * c + powers * v, None), powers, row)
        return None, last.sum()

    f = st.function([steps, table], st.scan(smoothed, None, table)[1], backend=backend)
    np.testing.assert_allclose(f(3, np.ones((2, 3))), [7 * 1.875] * 2)


def test_a_local_of_a_loop_does_not_overwrite_a_size_that_is_used_after_it(backend):
    x, counts = st.vector("x", "n"), st.vector("counts", 2, dtype="int64")

    def step(c, count):
        size = (count + 1).named("size_1")
        return c * size + size, None

    last, _ = st.scan(step, x, counts)
    f = st.function([x, counts], last[1:], backend=backend)
    np.testing.assert_array_equal(f(np.arange(6.0), [0, 1]), [6, 8, 10, 12, 14])


def test_an_infinite_logit_makes_its_whole_row_nan(backend):
    x = st.matrix("x", 2, 3)
    f = st.function([x], [st.softmax(x), st.exp(st.log_softmax(x))], backend=backend)
    for weights in f([[1, np.inf, 2], [0, -np.inf, 0]]):
        np.testing.assert_allclose(weights, [[np.nan] * 3, [0.5, 0, 0.5]])


def test_constants_divide_by_zero_without_raising(backend):
    x = st.constant(np.ones((1, 1, 1)))
    gaps = st.sqrt((x[..., None] - x[..., None, :]) ** 2)
    assert st.function([], 1 / gaps, backend=backend)() == np.inf


def test_many_exponentials_share_their_code():
    stack = st.tensor("stack", (8, "n", "n"))
    few, many = ([st.linalg.expm(stack[i]) for i in range(count)] for count in (1, 8))
    assert len(st.emit([stack], many)) < 2 * len(st.emit([stack], few))
    data = np.random.default_rng(0).normal(size=(8, 3, 3))
    got = st.function([stack], many, backend="python")(data)
    np.testing.assert_allclose(got, scipy.linalg.expm(data), rtol=1e-11)


def test_a_third_derivative_of_expm_in_stacks():
    t, a = st.scalar("t"), np.random.default_rng(0).normal(size=(3, 3))
    y = st.linalg.expm(t * a).sum()
    third = st.grad(st.grad(st.grad(y, t), t), t)
    want = (a @ a @ a @ scipy.linalg.expm(0.7 * a)).sum()
    np.testing.assert_allclose(st.function([t], third, backend="python")(0.7), want, rtol=1e-10)
