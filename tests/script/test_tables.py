"""Series and frames under jit give pandas' results, or a refusal where NumPy's would differ."""

import numpy as np
import pandas as pd
import pytest

import symtensor as st

NUMBERS = np.random.default_rng(0).normal(size=12)
SERIES, FRAME = pd.Series(NUMBERS), pd.DataFrame(NUMBERS.reshape(4, 3), columns=list("abc"))
GAPS = SERIES.mask(SERIES.index % 5 == 2)


def reductions(p, y):
    z = np.tanh(y - p)
    whole = [z.sum(), np.mean(z), z.max(), np.min(z), z.prod(), z.argmax(), z.std(ddof=1)]
    return sum(whole) + np.var(z) + z.cumsum().mean() + z[z < 9].mean() + (GAPS * p).mean()


def positions(p, y):
    if isinstance(y, pd.Series):
        p = p * y.iloc[3]
    return p * y.values[:2].std() + np.asarray(y)[:2].var() + y.to_numpy()[0] * y[1:].iloc[0]


def by_columns(p, frame):
    return (frame * p).mean(axis=0).std(ddof=1) + frame.sum(axis=1).max() + frame.iloc[1, 0]


@pytest.mark.parametrize(
    ("fn", "data"),
    [(reductions, GAPS), (positions, GAPS[::-1]), (by_columns, FRAME.mask(FRAME > 1))],
)
def test_as_in_pandas(fn, data):
    value, slope = st.value_and_grad(fn)(0.3, data)
    assert value == pytest.approx(fn(0.3, data), rel=1e-12)
    assert slope == pytest.approx((fn(0.3 + 1e-6, data) - fn(0.3 - 1e-6, data)) / 2e-6, rel=1e-6)


def after_a_loop(y):
    for _ in range(20):
        y = np.sin(y)
    return y.var()


def after_a_branch(y):
    return (y if y.iloc[0] > 0 else -y).std()


def by_index(y):
    return sum(t * y[t] for t in range(len(y)))


@pytest.mark.parametrize(
    ("fn", "data", "advice"),
    [
        (lambda y: y.std(), SERIES, "ddof=1"),
        (lambda y: abs(2 * y[1:]).clip(0, 1).var(), SERIES, "ddof=1"),
        (lambda y: np.log(y[y > 0]).std(), SERIES, "ddof=1"),
        (lambda p: (SERIES * p).std(), 2.0, "ddof=1"),
        (after_a_loop, SERIES, "ddof=1"),
        (after_a_branch, SERIES, "ddof=1"),
        (lambda frame: frame.T.sum(), FRAME, "axis=0"),
        (lambda frame: frame[1], pd.DataFrame(np.eye(3)), "iloc"),
        (lambda y: y[2:][3], SERIES, "iloc"),
        (by_index, SERIES.sort_values(), "iloc"),
        (lambda y: y.shift(1), SERIES, "before the call"),
    ],
)
def test_what_differs_from_numpy_is_refused(fn, data, advice):
    with pytest.raises(TypeError, match=rf"{advice}.*test_tables.py"):
        st.jit(fn)(data)


def test_an_array_and_a_series_do_not_share_a_trace():
    f = st.jit(lambda y: y.sum())
    assert np.isnan(f(GAPS.to_numpy()))
    assert f(GAPS) == pytest.approx(GAPS.sum())
    assert np.isnan(f(GAPS.to_numpy()))


def test_labels_that_are_no_positions_leave_one_meaning():
    f = st.jit(by_index)
    for labels in (range(12), range(1871, 1883), pd.date_range("2020", periods=12)):
        assert f(SERIES.set_axis(labels)) == pytest.approx(by_index(NUMBERS))


def test_fit_knows_its_data_for_a_series():
    with pytest.raises(TypeError, match="ddof=1"):
        st.fit(lambda p, y: -((y / y.std() - p["mu"]) ** 2), {"mu": 0.0}, SERIES)
