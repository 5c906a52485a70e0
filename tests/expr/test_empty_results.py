"""An index for which NumPy raises is checked even if the result has no elements."""

import numpy as np
import pytest

import symtensor as st


def _last_of_a_history(x, i):
    return st.scan(lambda c, _: (st.cos(c), c), x, length=9 - i)[1][-1]


def _history_for_each_row(x, i):
    return st.scan(lambda c, _: (st.cos(c), c), x, length=4)[1][i]


def _read_in_a_step(x, i):
    return st.scan(lambda c, t: (c + st.sin(x[:, i + t, None]), None), x, st.arange(2))[0]


def _row_in_a_step(x, i):
    table = st.stack([x, st.cos(x), x * x])
    return st.scan(lambda c, t: (st.tanh(c + table[i + t]), None), x, st.arange(2))[0]


def _scalar_in_a_step(x, i):
    table = st.arange(3.0)
    return st.scan(lambda c, t: (st.tanh(c + table[i + t]), None), x, st.arange(2))[0]


_MODELS = {
    "a column": lambda x, i: x[:, i],
    "some columns": lambda x, i: x[:, i + st.arange(2)],
    "an update": lambda x, i: x.at[:, i].add(1.0),
    "an empty slice of a column": lambda x, i: x[:, i][:0],
    "an empty slice of a row": lambda x, i: st.ones((3, 4))[i, 2:2],
    "a factor": lambda x, i: x * st.arange(3.0)[i],
    "an empty piece of a join": lambda x, i: st.concatenate([x[:, i], st.ones(2)]),
    "a sum of nothing": lambda x, i: x[:, i].sum(),
    "the last row of no steps": _last_of_a_history,
    "a row of a history": _history_for_each_row,
    "a column in a step": _read_in_a_step,
    "a row in a step": _row_in_a_step,
    "a scalar in a step": _scalar_in_a_step,
}


@pytest.mark.parametrize("backend", ["numpy", "python"])
@pytest.mark.parametrize("shape", [("n", 31), (0, 31), ("n", "m")], ids=str)
@pytest.mark.parametrize("model", _MODELS)
def test_a_bad_index_raises(model, shape, backend):
    x, i = st.tensor("x", shape), st.scalar("i", "int64")
    f = st.function([x, i], _MODELS[model](x, i), backend=backend)
    f(np.zeros((0, 31)), 1)
    with pytest.raises(IndexError):
        f(np.zeros((0, 31)), 9 if model == "the last row of no steps" else 40)


def test_compiled_blocks_of_rows_check_the_index_that_they_share():
    x, i = st.matrix("x", "n", 31), st.scalar("i", "int64")
    f = st.function([x, i], _scalar_in_a_step(x, i))
    rows = np.random.default_rng(0).normal(size=(40, 31))
    np.testing.assert_allclose(f(rows, 1), np.tanh(np.tanh(rows + 1) + 2), rtol=1e-12)
    for count in (0, 40):
        with pytest.raises(IndexError, match="index 3 "):
            f(rows[:count], 2)


@pytest.mark.parametrize("backend", ["numpy", "python"])
def test_no_rows_raise_nothing_for_a_loop_of_no_steps_or_an_untaken_branch(backend):
    x, i = st.matrix("x", "n", 31), st.scalar("i", "int64")
    idle = st.fori_loop(0, 3 - i, lambda t, c: st.tanh(c + st.arange(3.0)[i + t]), x)
    untaken = st.cond(i < 2, lambda: _scalar_in_a_step(x, i), lambda: x)
    for result in st.function([x, i], [idle, untaken], backend=backend)(np.zeros((0, 31)), 40):
        assert result.shape == (0, 31)


def test_a_masked_gradient_passes_through_the_reshape_of_an_empty_array(backend):
    x, wanted = st.tensor("x", (0, 5)), st.tensor("wanted", (3,), "bool")
    y = st.where(wanted, st.log(x).reshape(0, 3, 5).sum((0, 2)), 1.0).sum()
    f = st.function([x, wanted], [y, st.grad(y, x)], backend=backend)
    value, gradient = f(np.ones((0, 5)), [True, False, False])
    assert (value, gradient.shape) == (2, (0, 5))
