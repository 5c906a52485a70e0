"""Reading or writing k elements costs O(k), and a write in place loses nothing that is needed."""

import numpy as np
import pytest

import symtensor as st
from symtensor import costs
from tests.fuzz import writes
from tests.helpers import assert_close, case, check_derivatives, eager, normal, numba_extended
from tests.helpers.counting import cost_of_call


def put(xp, a, index, value):
    return a.at[index].set(value) if xp is st else eager.set_at(a, index, value)


def ring(xp, a, w, steps):
    return xp.fori_loop(
        0, steps, lambda t, a: put(xp, a, t % 5, xp.sin(a[t * 2 % 5] * w[t % 3])), a
    )


def ragged_nest(xp, a, w, steps):
    def row(t, a):
        def cell(j, a):
            return put(xp, a, (t + j) % 7, xp.sin(a[j * j % 7] * w[(t * j) % 7]))

        return xp.fori_loop(0, xp.where(a[t % 7] > 0, 3, t % 2), cell, a)

    return xp.fori_loop(0, steps, row, a)


def branches(xp, a, w, steps):
    def step(t, a):
        i = t * 3 % 7
        return xp.cond(a[i] > 0, lambda: put(xp, a, i, -a[(i + 1) % 7] * w[i] * a[i]), lambda: a)

    return xp.fori_loop(0, steps, step, a)


def insertion(xp, a, w, steps):
    def insert(t, a):
        key = a[1 + t % 6]

        def shift(state):
            j, a = state
            return j - 1, put(xp, a, j, a[j - 1] * w[j])

        j, a = xp.while_loop(lambda s: (s[0] > 0) & (s[1][s[0] - 1] > key), shift, (1 + t % 6, a))
        return put(xp, a, j, key)

    return xp.fori_loop(0, steps, insert, a)


def swaps(xp, a, w, steps):
    def step(t, state):
        old, new = state
        new = put(xp, new, t % 4, old[t % 3] * new[(t + 1) % 4])
        return xp.cond(t % 3 > 0, lambda: (new, old), lambda: (old, new))

    old, new = xp.fori_loop(0, steps, step, (a, w))
    return old - 2 * new


def gathers(xp, a, w, steps):
    table = xp.sqrt(1 + w * w)

    def row(t, total):
        return xp.fori_loop(0, t % 3, lambda j, s: xp.sin(s + table[t * j % 7] * a[j]), total)

    return xp.fori_loop(0, steps, row, 0.0)


def several_at_once(xp, a, w, steps):
    def step(t, a):
        return put(xp, a, xp.array([0, 2, 2]) + t % 3, xp.sin(a[1:4] * w[t % 5]))

    return xp.fori_loop(0, steps, step, a)


def rows(xp, a, w, steps):
    def step(t, m):
        i, j = t % 3, t * t % 5
        first = m[i, 1:]
        m = put(xp, m, (i, slice(1, None)), m[j, :3])
        return put(xp, m, (j, slice(3)), xp.sin(first * w[i]))

    return xp.fori_loop(0, steps, step, xp.stack([a, w, a * w, a + w], axis=1))


def seldom_whole(xp, a, w, steps):
    def step(t, a):
        a = put(xp, a, t % 5, xp.sin(a[t * 2 % 5]))
        return xp.cond(t == 1, lambda: a * w / xp.sum(a * a), lambda: a)

    return xp.fori_loop(0, steps, step, a)


def two_names(xp, a, w, steps):
    def step(t, a):
        b, i = a.copy(), t * 3 % 7
        return xp.cond(t % 2 == 0, lambda: put(xp, b, i, a[1] * w[i]), lambda: put(xp, a, i, b[2]))

    return xp.fori_loop(0, steps, step, a)


def selection(xp, a, w, steps):
    def step(t, a):
        return xp.where(a[t % 7] > 0, put(xp, a, t * 3 % 7, xp.sin(a[t % 5] * w[1])), a)

    return xp.fori_loop(0, steps, step, a)


def views(xp, a, w, steps):
    def step(t, m):
        return put(xp, m, (t % 3, t * t % 5), xp.sin(m[t * t % 4][t % 5] * m.T[t % 2, t % 3]))

    return xp.fori_loop(0, steps, step, a[:, None] * w)


def batch(xp, a, w, steps):
    return xp.vmap(lambda row: branches(xp, row, w, steps))(xp.stack([a, w]))


def read_for_later(xp, a, w, steps):
    def step(t, a):
        old, a = a[t * t % 7], put(xp, a, t * 3 % 7, xp.sin(a[t % 5] * w[1]))
        return xp.cond(a[t % 4] > 0, lambda: put(xp, a, t % 6, old * old), lambda: a)

    return xp.fori_loop(0, steps, step, a)


def either_write(xp, a, w, steps):
    def step(t, a):
        x, i = a[t * t % 7] * a[t % 3], t * 3 % 7
        return xp.cond(x > 0, lambda: put(xp, a, i, x * w[i]), lambda: put(xp, a, 1, xp.sin(a[i])))

    return xp.fori_loop(0, steps, step, a)


MODELS = [ring, ragged_nest, branches, insertion, swaps, gathers, several_at_once, rows]
MODELS += [seldom_whole, two_names, selection, views, batch, read_for_later, either_write]


def results_at(order, model):
    a, w, steps = st.vector("a", "n"), st.vector("w", "n"), st.scalar("steps", "int64")
    y = st.sin(model(st, a, w, steps)).sum()
    if order == "slope":
        return [a, w, steps], st.jvp(y, [a, w], [w, a])
    for _ in range(order):
        d_a, d_w = st.grad(y, [a, w])
        y = y + (d_a * d_w).sum()
    return [a, w, steps], y


@pytest.mark.parametrize(
    "order", [0, 1, *(pytest.param(x, marks=pytest.mark.extended) for x in (2, "slope"))]
)
@pytest.mark.parametrize("model", MODELS)
def test_what_a_step_costs_does_not_depend_on_the_size_of_its_arrays(model, order):
    f = st.function(*results_at(order, model), backend="python")

    def cost_of_more_steps(size):
        a, w = (np.resize(normal(seed, 8), size) for seed in (0, 1))
        return np.subtract(cost_of_call(f, a, w, 9), cost_of_call(f, a, w, 3))

    small, large = cost_of_more_steps(16), cost_of_more_steps(160)
    assert small[0] > 0
    np.testing.assert_array_equal(large, small)


@pytest.mark.extended
def test_derivatives_agree_with_differences():
    def with_steps(model):
        return lambda xp, a, w: model(xp, a, w, 8)

    cases = [case(f.__name__, with_steps(f), normal(0, 9), normal(1, 9)) for f in MODELS]
    for one in cases:
        check_derivatives([one], "python", named=True, order=1)


def old_values(xp, a, steps):
    """Each step reads versions of an array that later ones have replaced."""

    def step(t, state):
        a, b, total = state
        window, backward = a[1:4], a[::-1]
        new = xp.fori_loop(0, 3, lambda j, x: put(xp, x, (t + j * j) % 5, x[j] + a[j + 1]), a)
        newer = xp.cond(t % 2 == 0, lambda: put(xp, new, 2, window[0] + b[t]), lambda: new)
        total = total + (window * newer[:3]).sum() + new[t * t % 5] * backward[-1 - t]
        return newer, put(xp, a, t, total), total

    a, b, total = xp.fori_loop(0, steps, step, (a, a, 0.0))
    return xp.concatenate([a, b]) * total


@numba_extended
def test_an_old_value_that_is_still_needed_is_not_written_over(backend):
    a, given = st.vector("a"), normal(0, 9)
    f = st.function([a], [old_values(st, a, 4), a], backend=backend)
    found, unchanged = f(given)
    assert_close(found, old_values(eager, given, 4))
    assert_close(unchanged, normal(0, 9))


@pytest.mark.parametrize("function", [st.sqrt, st.log])
def test_an_element_that_is_written_over_or_never_read_adds_no_nan(function):
    x, places = st.vector("x"), st.vector("places", "n", "int64")

    def step(t, a):
        return st.fori_loop(0, 1 + t % 2, lambda _, a: a.at[places[t]].set(function(x[t])), a)

    written = st.fori_loop(0, places.shape[0], step, st.ones_like(x))
    y = written[0] + written[1]
    gradient = st.grad(y, x)
    f = st.function([x, places], [gradient, st.grad(gradient.sum(), x)], backend="python")
    found = f([-1.0, 4.0, -1.0, 1.0], [0, 0, 3, 1])
    if function is st.sqrt:
        assert_close(found, [[0, 1 / 4, 0, 1 / 2], [0, -1 / 32, 0, -1 / 4]])
    else:
        assert_close(found, [[0, 1 / 4, 0, 1], [0, -1 / 16, 0, -1]])


def test_masks_that_cannot_matter_are_not_computed():
    a, w, steps = st.vector("a", "n"), st.vector("w", "n"), st.scalar("steps", "int64")
    y = ragged_nest(st, a, w, steps).sum()
    assert "is_used" not in st.emit([a, w, steps], st.grad(y, [a, w]))


def test_a_saved_read_does_not_fail_where_no_branch_needs_it():
    x, places = st.vector("x"), st.vector("places", "n", "int64")

    def step(t, a):
        value = a[places[t]]
        return st.cond(places[t] < 3, lambda: a.at[t % 2].set(value * value), lambda: a)

    y = st.fori_loop(0, places.shape[0], step, x).sum()
    f = st.function([x, places], st.grad(y, x), backend="python")
    assert_close(f([1.0, 2.0, 3.0], [2, 99]), [0.0, 1.0, 7.0])


def test_a_read_ahead_of_a_write_fails_only_if_a_later_branch_needs_it():
    x, place, is_needed = st.vector("x"), st.scalar("place", "int64"), st.scalar("needed", "bool")

    def step(t, a):
        old, a = a[place + t], a.at[t].set(5.0)
        return st.cond(is_needed & (a[0] > 0), lambda: a.at[1].set(old), lambda: a)

    y = st.fori_loop(0, 1, step, x)
    f = st.function([x, place, is_needed], [y, st.grad(y.sum(), x)], backend="python")
    assert_close(f([1.0, 2.0], -2, True), [[5.0, 1.0], [1.0, 0.0]])
    assert_close(f([1.0, 2.0], 99, False), [[5.0, 2.0], [0.0, 1.0]])
    with pytest.raises(IndexError, match="index 99 is out of bounds"):
        f([1.0, 2.0], 99, True)


def test_each_row_of_a_batch_writes_at_its_own_place():
    m, places = st.matrix("m", "n", 5), st.vector("places", 3, "int64")

    def change(xp, m, i):
        return xp.sin(put(xp, m, (slice(1, None), i), m[i, 0] * m[:-1, 2])).sum()

    y = st.vmap(lambda i: change(st, m, i))(places)
    given, chosen = normal(0, 6, 5), np.array([4, 0, -2])
    assert not st.loops(y)
    found = st.function([m, places], y, backend="python")(given, chosen)
    assert_close(found, [change(eager, given, i) for i in chosen])


@pytest.mark.extended
@pytest.mark.parametrize(
    ("seed", "backend"), [(5, "python"), (16, "python"), (6, "numba"), (22, "emulated")]
)
def test_random_programs(seed, backend):
    writes.check(seed, backend)


def test_a_row_that_two_writes_wait_for_is_copied_once(backend, monkeypatch):
    monkeypatch.setattr(costs, "MOST_VARIANTS", 0)
    x, shift, n = st.matrix("x", "n", "m"), st.scalar("shift"), st.scalar("k", "int64")

    def step(state, _):
        kept, _ = state
        same = st.scan(lambda c, _: (c, None), kept, length=n)[0]
        changed = same.at[2, :].add(same[2, :] + shift)
        return (kept, changed), changed

    loss = st.arctan(st.scan(step, (x, x), length=2, reverse=True)[1]).sum()
    f = st.function([x, shift, n], st.grad(loss, [x, shift]), backend=backend)
    values = np.linspace(-1, 1, 20).reshape(5, 4)
    wanted = 2 / (1 + values**2)
    wanted[2] = 4 / (1 + (2 * values[2] + 0.5) ** 2)
    by_x, by_shift = f(values, 0.5, 3)
    np.testing.assert_allclose(by_x, wanted)
    np.testing.assert_allclose(by_shift, wanted[2].sum() / 2)
