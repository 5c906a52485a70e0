"""A gradient raises for an index or a factorisation only where its value does."""

import numpy as np
import pytest

import symtensor as st
from tests.helpers import assert_close, numba_extended, slope


@numba_extended
def test_an_index_built_outside_the_branch_that_uses_it(backend):
    x, i, wanted = st.vector("x"), st.scalar("i", "int64"), st.scalar("wanted", "bool")
    logged = st.log(x[i])
    y = st.cond(wanted, lambda: logged**2, lambda: x.sum())
    f = st.function([x, i, wanted], [y, st.grad(y, x), st.hessian(y, x)], backend=backend)
    for got, want in zip(f([1, 2], 5, False), [3, [1, 1], np.zeros((2, 2))], strict=True):
        np.testing.assert_array_equal(got, want)
    _, gradient, hessian = f([1, 2], 1, True)
    np.testing.assert_allclose(gradient, [0, np.log(2)])
    np.testing.assert_allclose(hessian, [[0, 0], [0, (1 - np.log(2)) / 2]])
    with pytest.raises(IndexError):
        f([1, 2], 5, True)


@numba_extended
def test_a_factorisation_built_outside_the_branch_that_uses_it_under_vmap(backend):
    def penalised(a):
        root = st.linalg.cholesky(a)
        return st.cond(a[0, 0] > 0, lambda: 2 * st.log(st.diag(root)).sum(), lambda: -a[0, 0])

    stack = st.tensor("stack", ("n", 2, 2))
    after = st.grad(st.vmap(penalised)(stack).sum(), stack)
    before = st.vmap(lambda a: st.grad(penalised(a), a))(stack)
    f = st.function([stack], [before, after], backend=backend)
    for got in f([np.diag([2.0, 4.0]), -np.eye(2)]):
        np.testing.assert_allclose(got, [np.diag([0.5, 0.25]), np.diag([-1, 0])])


@pytest.mark.parametrize("kind", ["scan", "checkpoint", "while"])
@numba_extended
def test_a_solve_that_only_a_loop_of_no_steps_uses(backend, kind):
    a, n = st.matrix("a", 2, 2), st.scalar("n", "int64")
    rate = st.linalg.solve(a, st.ones(2)).sum()
    if kind == "while":
        y = st.while_loop(lambda c: c[0] < n, lambda c: (c[0] + 1, c[1] * rate), (0, a[0, 0]))[1]
    else:
        checkpoint = 2 if kind == "checkpoint" else None
        y = st.scan(lambda c, _: (c * rate, None), a[0, 0], length=n, checkpoint=checkpoint)[0]
    f = st.function([a, n], [y, st.grad(y, a)], backend=backend)
    np.testing.assert_array_equal(f(np.ones((2, 2)), 0)[1], [[1, 0], [0, 0]])
    np.testing.assert_allclose(f(np.eye(2), 3)[1], [[8 - 12, -12], [-12, -12]])
    with pytest.raises(np.linalg.LinAlgError):
        f(np.ones((2, 2)), 1)


def test_an_index_that_only_a_loop_of_a_fixed_length_of_zero_uses(backend):
    x, i = st.vector("x", 2), st.scalar("i", "int64")
    picked = x[i]
    y = st.scan(lambda c, _: (c * picked, None), x[0], length=0)[0]
    assert st.function([x, i], st.grad(y, x), backend=backend)([1, 2], 5).tolist() == [1, 0]


def test_the_deferred_value_still_has_a_gradient_of_its_own():
    x, i = st.vector("x"), st.scalar("i", "int64")
    picked = x[i]
    y = st.cond(i < 2, lambda: picked**2, lambda: x.sum())
    at = {x: [1.0, 3.0], i: 1}
    d_picked, d_x = st.grad(y, [picked, x])
    assert d_picked.eval(at) == 6 and d_x.eval(at).tolist() == [0, 6]
    assert st.Backpropagation.backward(y)[picked].eval(at) == 6
    assert st.grad(y, picked).eval({x: [1.0, 3.0], i: 7}) == 0


def test_a_print_behind_a_factorisation_is_not_repeated(capsys):
    a, xs = st.matrix("a", 2, 2), st.vector("xs", "T")
    rate = st.linalg.cholesky(a).sum()
    z = st.scan(lambda c, x: (st.debug_print("z", c * rate + x), None), 1.0, xs)[0]
    y = sum(st.scan(lambda c, _: (c * z * rate, None), start, xs)[0] for start in (1.0, 2.0))
    for outputs in (y, [y, st.grad(y, a)]):
        st.function([a, xs], outputs, backend="python")(np.eye(2), [1.0, 2.0])
        assert len(capsys.readouterr().out.splitlines()) == 2


def test_the_gradient_of_a_chain_of_branches_grows_in_proportion():
    def lines(count):
        matrix, p = st.matrix("matrix", 2, 2), st.scalar("p")
        a = b = st.linalg.cholesky(matrix).sum()
        for j in range(count):
            a, b = st.cond(p > j, lambda a, b: st.sin(a * b), lambda a, b: p, a, b), a
        return st.emit([matrix, p], [a, st.grad(a, matrix)]).count("\n")

    assert lines(10) < 2 * lines(5)


STEPS = {
    "two before": lambda p, j, a, b: st.cond(p > j, lambda: st.sin(a * b), lambda: p),
    "nested": lambda p, j, a, b: st.cond(
        p > j, lambda: st.cond(p < 99, lambda: st.tanh(a * b), lambda: p), lambda: p
    ),
    "one before": lambda p, j, a, b: st.cond(p <= j, lambda: p, lambda: st.exp(-a)),
    "loops": lambda p, j, a, b: st.fori_loop(0, (p > j) * 2, lambda _, h: st.sin(h + a * b), p),
}


def chained(step, count):
    xs, p = st.vector("xs"), st.scalar("p")
    a = b = xs[3] * p
    for j in range(count):
        a, b = step(p, j, a, b), a
    return [xs, p], [a, st.grad(a, xs)]


@pytest.mark.extended
@pytest.mark.parametrize("kind", STEPS)
def test_a_chain_raises_only_if_it_reaches_the_index(kind):
    short, long = (st.emit(*chained(STEPS[kind], count)).count("\n") for count in (8, 16))
    assert long < 2.3 * short
    f = st.function(*chained(STEPS[kind], 8), backend="python")
    value, gradient = f([1.0], 0.5)
    assert value == 0.5 and gradient.tolist() == [0]
    with pytest.raises(IndexError):
        f([1.0], 9.0)
    data = np.array([0.1, 0.2, 0.3, 0.04])
    assert_close(f(data, 9.0)[1], slope(lambda xs: f(xs, 9.0)[0], data), 1e-7)


def test_a_chain_whose_tests_need_its_own_values_does_not_double_with_each_link():
    def step(p, j, a, b):
        return st.cond(st.cond(p > j, lambda: st.cos(a), lambda: p) > 0, lambda: a * a, lambda: p)

    assert st.function(*chained(step, 3), backend="python")([1.0], -1.0)[0] == -1
    assert st.emit(*chained(step, 30)).count("\n") < 2000


@pytest.mark.parametrize("between", ["scan", "while", "cond", "wrt"])
@numba_extended
def test_a_loop_or_branch_between_an_index_and_the_branch_that_needs_it(backend, between):
    k, ys, i = st.scalar("k"), st.vector("ys", "T"), st.scalar("i", "int64")
    picked = ys[i] * k
    grown = {
        "scan": lambda: st.scan(lambda c, _: (c * k, None), picked, length=2)[0],
        "while": lambda: st.while_loop(lambda c: c < 10, lambda c: c * k, picked),
        "cond": lambda: st.cond(picked > 0, lambda: picked * k * k, lambda: k),
        "wrt": lambda: picked * k * k,
    }[between]()
    y = st.cond(i < ys.shape[0], lambda: grown, lambda: k)
    outputs = [y, st.grad(y, [k, picked])[0], st.jvp(y, k, 1.0), st.hessian(y, k)]
    f = st.function([ys, i, k], outputs, backend=backend)
    assert f([1.0, 2.0], 9, 2.0) == f([], 9, 2.0) == [2, 1, 1, 0]
    assert f([1.0, 2.0], 1, 2.0) == [16, 24, 24, 24]
    with pytest.raises(IndexError):
        f([1.0, 2.0], -9, 2.0)


def test_a_factorisation_built_outside_a_vmap_for_a_branch_that_no_row_takes(backend):
    a, xs = st.matrix("a", 2, 2), st.vector("xs")
    scale = st.linalg.cholesky(a)[1, 1]
    y = st.vmap(lambda x: st.cond(x > 0, lambda: x * scale, lambda: x * a[0, 0]))(xs).sum()
    f = st.function([a, xs], [y, st.grad(y, a)], backend=backend)
    value, gradient = f(-np.eye(2), [-1.0, -2.0])
    assert value == 3 and gradient.tolist() == [[-3, 0], [0, 0]]
    assert_close(f(4 * np.eye(2), [-1.0, 2.0])[1], np.diag([-1, 0.5]))
    with pytest.raises(np.linalg.LinAlgError):
        f(-np.eye(2), [-1.0, 2.0])


def test_a_step_does_not_save_what_only_an_untaken_branch_needs(backend):
    x, positions = st.vector("x", 2), st.vector("positions", "T", "int64")

    def step(c, i):
        costly = st.exp(c[i])
        return st.cond(i < 2, lambda: c * costly, lambda: c), None

    f = st.function([x, positions], st.grad(st.scan(step, x, positions)[0][0], x), backend=backend)
    assert_close(f([2.0, 0.0], [7, 1, 7]), [1.0, 2.0])


def test_an_index_that_only_an_inner_while_loop_of_no_steps_needs():
    x, positions = st.vector("x", 2), st.vector("positions", "T", "int64")

    def step(c, i):
        rate = st.scan(lambda h, _: (st.sin(h), None), x[i], length=2)[0]
        return st.while_loop(lambda s: s[0] < (i < 2), lambda s: (s[0] + 1, s[1] * rate), (0, c))[
            1
        ], None

    y = st.scan(step, x[0] ** 2, positions)[0]
    outputs = [st.grad(y, x), st.jvp(y, x, np.ones(2)), st.hessian(y, x)]
    gradient, change, hessian = st.function([x, positions], outputs, backend="python")(
        [3, 1], [7, 7]
    )
    assert gradient.tolist() == [6, 0] and change == 6 and hessian.tolist() == [[2, 0], [0, 0]]


def test_the_extreme_of_an_empty_array_in_an_untaken_branch(backend):
    xs, flags = st.vector("xs", "n"), st.vector("flags", 2, dtype="bool")

    def peak(flag):
        return st.cond(flag, lambda: (xs**2).max() + xs.argmin(), lambda: -1.0)

    y = peak(flags[0]) + st.vmap(peak)(flags).sum()
    f = st.function([xs, flags], [y, st.grad(y, xs)], backend=backend)
    assert f([], [False, False])[0] == -3
    value, gradient = f([3.0, 1.0], [True, False])
    assert value == 19 and gradient.tolist() == [12, 0]
    with pytest.raises(ValueError, match="over an empty axis"):
        f([], [False, True])


def test_a_mapped_branch_over_rows_whose_length_was_looked_up(backend):
    x, lengths, i = st.tensor("x", (3, 4)), st.tensor("lengths", (2,), "int64"), st.scalar("i", int)
    _, rows = st.scan(lambda c, _: (2 * c, c), x, length=lengths[i])

    def mean_if_positive(row):
        return st.cond(row.sum() > 0, lambda: (row / row.shape[0]).sum(), lambda: 0.0)

    f = st.function([x, lengths, i], st.vmap(mean_if_positive, 1)(rows), backend=backend)
    start = np.arange(12.0).reshape(3, 4) - 4
    wanted = np.maximum(start.sum(axis=1), 0) * (1 + 2 + 4) / 3
    np.testing.assert_allclose(f(start, [5, 3], 1), wanted)
