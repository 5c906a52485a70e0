"""Simplification keeps the results of arithmetic on NaN, infinities and negative numbers."""

import numpy as np

import symtensor as st
from tests.helpers import assert_close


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


def test_constants_divide_by_zero_without_raising(backend):
    x = st.constant(np.ones((1, 1, 1)))
    gaps = st.sqrt((x[..., None] - x[..., None, :]) ** 2)
    assert st.function([], 1 / gaps, backend=backend)() == np.inf


def test_a_blank_that_is_written_whole_is_not_cleared():
    x = st.vector("x", "n")
    blank = st.zeros_like(x)
    f = st.function([x], blank.at[:].set(st.sin(x)), backend="python")
    assert_close(f([1.0, 2.0]), np.sin([1.0, 2.0]))
    assert f.source.count("store_lanes(") == 1

    others = [blank.at[::-1].set(x), blank.at[1:].set(x[1:]), blank.at[:].add(x)]
    got = st.function([x], others, backend="python")([-0.0, 2.0])
    assert_close(got, [[2.0, 0], [0, 2], [0, 2]])
    assert not np.signbit(got[2][0])
