"""Loops that take no steps."""

import numpy as np
import pytest

import symtensor as st
from tests.helpers import assert_close


def test_last_row_of_no_steps(backend):
    """The last stacked row of a scan is right for length 2 and an IndexError for length 0."""
    start, n = st.vector("start", 2), st.scalar("n", dtype="int64")
    _, ys = st.scan(lambda c, _: (3 * c + 1, 3 * c + 1), start, length=n)
    f = st.function([start, n], ys[-1], backend=backend)
    assert_close(f(np.array([0.0, 1.0]), 2), [4.0, 13.0])
    with pytest.raises(IndexError):
        f(np.array([0.0, 1.0]), 0)


def test_empty_sequence_shapes_and_gradients(backend):
    """Over an empty sequence the carry is the start, ys keep their trailing shape and weights get
    zero gradient.
    """
    xs, h0, w = st.matrix("xs", "T", "d"), st.vector("h0", "d"), st.matrix("w", "d", "d")
    h, ys = st.scan(lambda h, x: (st.tanh(h @ w + x), st.outer(h, x)), h0, xs)
    loss = (h**2).sum() + ys.sum()
    start = np.array([1.0, -2.0, 0.5])
    out = st.function([xs, h0, w], [h, ys, *st.grad(loss, [xs, h0, w])], backend=backend)(
        np.zeros((0, 3)), start, np.eye(3)
    )
    expected = [start, np.zeros((0, 3, 3)), np.zeros((0, 3)), 2 * start, np.zeros((3, 3))]
    for got, want in zip(out, expected, strict=True):
        assert_close(got, want)


def test_fori_loop_empty_range(backend):
    """fori_loop with upper <= lower returns its start and never reads the array, even an empty
    one.
    """
    x = st.vector("x", "n")
    lo, hi = st.scalar("lo", dtype="int64"), st.scalar("hi", dtype="int64")
    f = st.function(
        [x, lo, hi], st.fori_loop(lo, hi, lambda i, acc: acc * x[i], st.ones(())), backend=backend
    )
    data = np.array([2.0, 3.0, 5.0, 7.0])
    assert_close(f(data, 1, 3), 15.0)
    assert_close(f(data, 9, 2), 1.0)
    assert_close(f(np.zeros(0), 0, 0), 1.0)


def test_loops_that_take_steps_only_from_a_negative_start_stay_apart(backend):
    x, k = st.scalar("x"), st.scalar("k", "int64")
    doubled = [st.fori_loop(k, stop, lambda _, c: 2 * c, x) for stop in (0, -1)]
    f = st.function([x, k], doubled, backend=backend)
    assert f(1.0, -3) == [8, 4]
    assert f(1.0, 3) == [1, 1]
