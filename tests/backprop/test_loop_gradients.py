"""Gradients through loops, against closed forms and plain Python."""

import numpy as np

import symtensor as st
from tests.helpers import assert_close, assert_equal, normal, numba_extended, slope


@numba_extended
def test_fourth_derivative_through_scan(backend):
    """Three steps of c -> c*c*x from c = x make x**15, whose first four derivatives follow the
    power rule.
    """
    x = st.scalar("x")
    y, _ = st.scan(lambda c, _: (c * c * x, None), x, length=3)
    orders = [y]
    for _ in range(4):
        orders.append(st.grad(orders[-1], x))
    want = [k * 0.9 ** (15 - i) for i, k in enumerate([1, 15, 210, 2730, 32760])]
    assert_close(st.function([x], orders, backend=backend)(0.9), want)


def test_while_loop_gradient_stops_early(backend):
    """A while loop that sums squares until they pass 10 has gradient 2x on the items it read and 0
    on the rest.
    """
    x = st.vector("x", "n")
    count, total = st.while_loop(
        lambda c: c[1] < 10.0,
        lambda c: (c[0] + 1, c[1] + x[c[0]] ** 2),
        (st.zeros((), dtype="int64"), st.zeros(())),
    )
    f = st.function([x], [count, st.grad(total, x)], backend=backend)
    steps, gradient = f(np.array([1.0, -2.0, 3.0, 4.0, 5.0, 6.0]))
    assert_equal(steps, np.int64(3))
    assert_close(gradient, [2.0, -4.0, 6.0, 0.0, 0.0, 0.0])
    assert_close(f(np.array([4.0, 1.0]))[1], [8.0, 0.0])


def test_truncated_gradient_of_linear_recurrence(backend):
    """With truncate=3 over 7 steps, weight gradients are those of blocks of 3, 3 and 1 with frozen
    starts.
    """
    xs, u, w = st.matrix("xs", "T", 2), st.matrix("u", 2, 3), st.matrix("w", 3, 3)
    _, hs = st.scan(lambda h, x: (x + h @ w, x + h @ w), st.ones(3), xs @ u, truncate=3)
    data, u0, w0 = normal(1, 7, 2), normal(2, 2, 3), 0.4 * normal(3, 3, 3)
    d_u, d_w = st.function([xs, u, w], st.grad(hs.sum(), [u, w]), backend=backend)(data, u0, w0)
    before = [np.ones(3)]
    for x in data:
        before.append(x @ u0 + before[-1] @ w0)

    def loss(u, w):
        total = 0.0
        for t, x in enumerate(data):
            if t % 3 == 0:
                h = before[t]
            h = x @ u + h @ w
            total += h.sum()
        return total

    assert_close(d_u, slope(lambda v: loss(v, w0), u0), 1e-6)
    assert_close(d_w, slope(lambda v: loss(u0, v), w0), 1e-6)


def test_reverse_scan_along_axis_one(backend):
    """Discounted returns by a reverse scan on axis 1 equal a triangular matrix product, and so
    does the gradient.
    """
    rewards = st.matrix("rewards", 2, "T")
    last, ys = st.scan(
        lambda g, r: (r + 0.5 * g, r + 0.5 * g), st.zeros(2), rewards, axis=1, reverse=True
    )
    weights = st.matrix("weights", "T", 2)
    f = st.function(
        [rewards, weights], [last, ys, st.grad((ys * weights).sum(), rewards)], backend=backend
    )
    for length in (5, 2):
        data, w = normal(1, 2, length), normal(2, length, 2)
        t = np.arange(length)
        discount = np.triu(0.5 ** (t[None, :] - t[:, None]))
        got_last, got_ys, gradient = f(data, w)
        assert_close(got_ys, discount @ data.T)
        assert_close(got_last, data @ discount[0])
        assert_close(gradient, w.T @ discount)


def test_gradient_of_captured_intermediate(backend):
    """Rows gathered outside a scan and captured by its step get their gradient, and pass it on to
    the table.
    """
    table, xs = st.matrix("table", 4, 2), st.matrix("xs", "T", 2)
    rows = table[np.array([3, 1, 3])]
    _, ys = st.scan(lambda c, x: (None, rows @ x), None, xs)
    tab, data = normal(1, 4, 2), normal(2, 5, 2)
    d_rows, d_table = st.function(
        [table, xs], st.grad((ys**2).sum(), [rows, table]), backend=backend
    )(tab, data)
    want = 2 * tab[[3, 1, 3]] @ data.T @ data
    assert_close(d_rows, want)
    assert_close(d_table, [np.zeros(2), want[1], np.zeros(2), want[0] + want[2]])


def test_hmm_with_unreachable_states(backend):
    """The log-space forward pass of a left-to-right HMM meets logsumexp of all -inf, yet has the
    finite gradient of the plain product form.
    """
    moves = np.diag([0.6, 0.7, 0.5, 1.0]) + np.diag([0.4, 0.3, 0.5], 1)
    with np.errstate(divide="ignore"):
        log_moves, log_start = np.log(moves), np.log([1.0, 0.0, 0.0, 0.0])
    scores = st.matrix("scores", "T", 4)
    alpha, _ = st.scan(
        lambda a, s: (st.logsumexp(a[:, None] + log_moves, axis=0) + s, None),
        st.constant(log_start),
        scores,
    )
    total = st.logsumexp(alpha)

    def plain(data):
        p = np.array([1.0, 0.0, 0.0, 0.0])
        for s in data:
            p = (p @ moves) * np.exp(s)
        return np.log(p.sum())

    data = normal(1, 5, 4)
    value, gradient = st.function([scores], [total, st.grad(total, scores)], backend=backend)(data)
    assert_close(value, plain(data))
    assert_close(gradient, slope(plain, data), 1e-6)
