"""Small inputs of kinds that users of other compilers have reported wrong."""

import numpy as np
import pytest

import symtensor as st
from tests.helpers import assert_close, assert_equal, normal, slope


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


def test_where_hides_nan_to_second_order(backend):
    """where(x > 0, x*log(x), 0) has first and second derivative exactly 0 at x = -2 and x = 0."""
    x = st.vector("x", 3)
    first = st.grad(st.where(x > 0, x * st.log(x), 0.0).sum(), x)
    got = st.function([x], [first, st.grad(first.sum(), x)], backend=backend)(
        np.array([-2.0, 0.0, 4.0])
    )
    assert_close(got, [[0.0, 0.0, np.log(4.0) + 1], [0.0, 0.0, 0.25]])


def test_masked_pairwise_distances(backend):
    """The sum of 1/distance over pairs, with the zero diagonal dropped by where, has Coulomb's
    finite gradient.
    """
    p = st.matrix("p", 3, 2)
    distance = st.sqrt(((p[:, None] - p[None, :]) ** 2).sum(axis=-1))
    energy = st.where(np.eye(3, dtype=bool), 0.0, 1.0 / distance).sum()
    points = np.array([[0.0, 0.0], [3.0, 4.0], [-1.0, 2.0]])
    want = [
        sum(-2 * (a - b) / np.linalg.norm(a - b) ** 3 for j, b in enumerate(points) if j != i)
        for i, a in enumerate(points)
    ]
    assert_close(st.function([p], st.grad(energy, p), backend=backend)(points), want)


def test_polynomial_by_powers_at_zero(backend):
    """5 + 3x + 7x**2 + 2x**3, written with an integer array of exponents, has slope 3 and
    curvature 14 at 0.
    """
    x = st.scalar("x")
    y = (x ** np.arange(4) * np.array([5.0, 3.0, 7.0, 2.0])).sum()
    assert_close(
        st.function([x], [y, st.grad(y, x), st.hessian(y, x)], backend=backend)(0.0),
        [5.0, 3.0, 14.0],
    )


def test_products_with_zeros(backend):
    """cumprod's gradient and prod's Hessian at (2, 0, 3, 0) are the finite products of the other
    entries.
    """
    x = st.vector("x", 4)
    f = st.function(
        [x], [st.grad(st.cumprod(x).sum(), x), st.hessian(st.prod(x), x)], backend=backend
    )
    gradient, curvature = f(np.array([2.0, 0.0, 3.0, 0.0]))
    want = np.zeros((4, 4))
    want[1, 3] = want[3, 1] = 6.0
    assert_close(gradient, [1.0, 8.0, 0.0, 0.0])
    assert_close(curvature, want)


def test_set_with_repeated_index(backend):
    """When .at[].set writes one slot twice, only the value that was kept gets that slot's
    gradient.
    """
    x, v, index = st.vector("x", 4), st.vector("v", 3), st.vector("index", 3, dtype="int64")
    y = x.at[index].set(v)
    f = st.function(
        [x, v, index],
        [y, *st.grad((y * np.array([1.0, 2.0, 3.0, 4.0])).sum(), [x, v])],
        backend=backend,
    )
    got, d_x, d_v = f(np.zeros(4), np.array([10.0, 20.0, 30.0]), np.array([2, 0, 2]))
    assert_close(got, [20.0, 0.0, 30.0, 0.0])
    assert_close(d_v, [0.0, 1.0, 3.0])
    assert_close(d_x, [0.0, 2.0, 0.0, 4.0])


def test_named_size_of_one_does_not_broadcast(backend):
    """A named size that is 1 against one that is 3 is a ValueError, even if only the gradient is
    asked for.
    """
    a, b = st.vector("a", "n"), st.vector("b", "m")
    f = st.function([a, b], st.grad((a + b).sum(), a), backend=backend)
    assert_close(f(np.ones(3), np.ones(3)), np.ones(3))
    with pytest.raises(ValueError):
        f(np.ones(1), np.ones(3))


def test_column_minus_row_squared_error(backend):
    """The mean square of an (n, 1) column minus an (m,) row has gradients of the operands' own
    shapes, also when n equals m.
    """
    column, row = st.matrix("column", "n", 1), st.vector("row", "m")
    f = st.function(
        [column, row], st.grad(((column - row) ** 2).mean(), [column, row]), backend=backend
    )
    for n, m in ((3, 4), (3, 3), (1, 2)):
        c, r = normal(1, n, 1), normal(2, m)
        d_column, d_row = f(c, r)
        assert_close(d_column, 2 * (c - r.mean()) / n)
        assert_close(d_row, 2 * (r - c.mean()) / m)


def test_tempting_rewrites_keep_their_domain(backend):
    """sqrt(x**2) is |x|, while sqrt(x)**2 and exp(log(x)) are NaN for negative x."""
    x = st.vector("x", 3)
    got = st.function([x], [st.sqrt(x**2), st.sqrt(x) ** 2, st.exp(st.log(x))], backend=backend)(
        np.array([-3.0, 0.0, 4.0])
    )
    assert_close(got, [[3.0, 0.0, 4.0], [np.nan, 0.0, 4.0], [np.nan, 0.0, 4.0]])


def test_identities_fail_for_nan_and_infinity(backend):
    """x*0, x-x and x/x are NaN where x is NaN or infinite, and 0/0 is NaN rather than an error."""
    x = st.vector("x", 4)
    got = st.function([x], [x * 0, x - x, x / x], backend=backend)(
        np.array([np.nan, -np.inf, 0.0, 2.0])
    )
    assert_close(
        got, [[np.nan, np.nan, 0.0, 0.0], [np.nan, np.nan, 0.0, 0.0], [np.nan, np.nan, np.nan, 1.0]]
    )


@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_long_float32_sum(backend):
    """The sum and mean of two million float32 tenths stay float32 and are right to four digits."""
    x = st.vector("x", "n", dtype="float32")
    total, mean = st.function([x], [(x * 0.1).sum(), (x * 0.1).mean()], backend=backend)(
        np.ones(2_000_000, dtype="float32")
    )
    np.testing.assert_allclose(
        np.asarray(total), np.array(200_000, dtype="float32"), rtol=1e-4, strict=True
    )
    np.testing.assert_allclose(
        np.asarray(mean), np.array(0.1, dtype="float32"), rtol=1e-4, strict=True
    )


def test_narrow_integers_wrap_at_each_step(backend):
    """int32 and uint8 intermediates wrap before the next operation reads them, and sums widen to
    64 bits.
    """
    i, u = st.vector("i", 2, dtype="int32"), st.vector("u", 3, dtype="uint8")
    f = st.function(
        [i, u], [(i + 1).astype("int64"), i + 1 > i, (u + u) // 2, u.sum()], backend=backend
    )
    got = f(np.array([2**31 - 1, 5], dtype="int32"), np.array([200, 100, 255], dtype="uint8"))
    assert_equal(got[0], np.array([-(2**31), 6], dtype="int64"))
    assert_equal(got[1], [False, True])
    assert_equal(got[2], np.array([72, 100, 127], dtype="uint8"))
    assert_equal(got[3], np.uint64(555))


def test_floor_division_of_negatives(backend):
    """// and % round toward minus infinity for every mix of signs, as integers and as floats."""
    top, bottom = [7, -7, 7, -7, -49, 1], [2, 2, -2, -2, 49, -5]
    for dtype in ("int64", "float64"):
        a, b = st.vector("a", 6, dtype=dtype), st.vector("b", 6, dtype=dtype)
        got = st.function([a, b], [a // b, a % b], backend=backend)(
            np.array(top, dtype=dtype), np.array(bottom, dtype=dtype)
        )
        assert_equal(got[0], np.array([3, -4, -4, 3, -1, -1], dtype=dtype))
        assert_equal(got[1], np.array([1, 1, -1, -1, 0, -4], dtype=dtype))


def test_negative_index_on_middle_axis(backend):
    """On a middle axis of size 3, indices -1 and -3 count from the end, and 3 or -4 is an
    IndexError.
    """
    x, index = st.tensor("x", (2, "n", 4)), st.vector("index", "k", dtype="int64")
    f = st.function([x, index], x[:, index, :], backend=backend)
    data = np.arange(24.0).reshape(2, 3, 4)
    assert_equal(f(data, np.array([-1, 1, -3])), data[:, [2, 1, 0], :])
    for bad in (3, -4):
        with pytest.raises(IndexError):
            f(data, np.array([0, bad]))


def test_updates_swap_and_keep(backend):
    """Updates that keep one shared value and rotate two others happen together, and results are
    fresh copies of the old state.
    """
    keep, a, b = st.shared(np.array([9.0])), st.shared(np.array([0.0])), st.shared(np.array([1.0]))
    f = st.function([], [a, b, keep], updates={keep: keep, a: b, b: a + b}, backend=backend)
    results = [f() for _ in range(5)]
    assert_close([r[0] for r in results], [[0.0], [1.0], [1.0], [2.0], [3.0]])
    for array in results[-1]:
        array[0] = -1.0
    assert_close([keep.value, a.value, b.value], [[9.0], [5.0], [8.0]])


def test_norm_of_a_zero_row(backend):
    """A row of zeros gets no gradient from its norm, and leaves those of other rows alone."""
    x = st.matrix("x", 3, 2)
    f = st.function([x], st.grad(st.linalg.norm(x, axis=1).sum(), x), backend=backend)
    assert_close(f([[5, 12], [0, 0], [0, -2]]), [[5 / 13, 12 / 13], [0, 0], [0, -1]])


def test_log_determinant_by_cholesky_with_a_repeated_eigenvalue(backend):
    """det(I + v v^T) is 1 + v @ v."""
    v = st.vector("v", 3)
    factor = st.linalg.cholesky(np.eye(3) + st.outer(v, v))
    f = st.function([v], st.grad(2 * st.log(st.diag(factor)).sum(), v), backend=backend)
    for data in (normal(0, 3), np.array([0.0, 3.0, 0.0])):
        assert_close(f(data), 2 * data / (1 + data @ data))
