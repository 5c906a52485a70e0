"""Arithmetic on the positions of elements stays right in lanes, in chunks and on merged axes."""

import numpy as np
import pytest

import symtensor as st
from symtensor import costs
from tests.helpers import assert_equal, plain_random
from tests.helpers.cuda import running


def grids(xp, n):
    """Sums that cancel to a bare position, or to that of one axis among several."""
    rows = xp.arange(n)[:, None]
    return [
        rows[:, None] + xp.arange(1),
        (rows + xp.arange(1)) * 0.5,
        rows + xp.arange(3) - xp.arange(3),
        rows + xp.arange(3) - rows,
        xp.arange(n) - xp.arange(n)[::-1] + xp.arange(n)[::-1],
    ]


@pytest.mark.parametrize("named", [False, True])
def test_sums_of_positions(backend, named, monkeypatch):
    monkeypatch.setattr(costs, "MOST_VARIANTS", 0)
    monkeypatch.setattr(costs, "CHUNK_COST", 100)
    x = st.tensor("x", ("n" if named else 300,))
    for y, wanted in zip(grids(st, x.shape[0]), grids(np, 300), strict=True):
        assert_equal(st.function([x], y, backend=backend)(np.zeros(300)), wanted)


def test_sums_of_positions_on_cuda(cupy):
    x = st.tensor("x", ("n",))
    running.check([x], grids(st, x.shape[0]), [np.zeros(300)])


def test_a_column_of_draws_has_a_draw_for_each_row(backend):
    x = st.tensor("x", ("n",))
    draws = st.random.uniform(st.random.key(1), size=(x.shape[0], 1))
    wanted = [[plain_random.uniform(plain_random.key(1), i)] for i in range(5000)]
    assert_equal(st.function([x], draws, backend=backend)(np.zeros(5000)), np.array(wanted))


def test_a_peeled_step_and_its_loop_may_be_in_different_stages(backend, monkeypatch):
    monkeypatch.setattr(costs, "MOST_VARIANTS", 0)
    monkeypatch.setattr(costs, "LONGEST_STAGE", 5)
    x, rate, i = st.vector("x", "n"), st.vector("rate", "n"), st.scalar("i", "int64")

    def step(state, _):
        a, _ = state
        return (a * st.cos(rate), a.at[i].add(a[i])), None

    total = st.scan(step, (x, x), x)[0][1].sum()
    f = st.function([x, rate, i], st.jvp(total, rate, st.ones_like(rate)), backend=backend)
    values = np.linspace(0.1, 0.9, 9)
    slopes = -8 * values * np.cos(values) ** 7 * np.sin(values)
    np.testing.assert_allclose(f(values, values, 2), slopes.sum() + slopes[2])
