"""Quantiles, counts, positions and series, against NumPy's functions of the same names."""

import numpy as np
import pytest

import symtensor as st
from symtensor.numpy.quantiles import _METHODS
from tests.helpers import assert_close, assert_equal, formulas as checking, normal
from tests.helpers.formulas import check_errors, check_gradients, check_values

QUANTILES = """
median(long); median(t, (0, 2), keepdims=True); median(f32, 0); median(i8, -1); median(s)
median(gaps, 0); median(empty); median(odd[1:]); median(odd[2:3]); median(m[:0], 0)
quantile(m, p, 1); quantile(f32, 0.3); quantile(f32, [0.0, 1.0])
quantile(t, [[0.0], [1.0]], 1, keepdims=True)
percentile(long, [0, 12.5, 100]); percentile(u8, 40, method="lower"); percentile(gaps, 10, 1)
nanmedian(gaps, 1); nanmedian(gaps[:1], 0); nanmedian(i8); nanmedian(empty)
nanquantile(gaps, p, 0); nanpercentile(gaps, 70, keepdims=True, method="nearest")
partition(long, 5)[5]; sort(partition(m, (1, -2), 1)[:, :2]); argpartition(m, 2, 0)[2]
lexsort((v, i)); lexsort((m, i8 % 2, m > 0), 0); lexsort(array([i, b]))
"""
COUNTS = """
bincount(i + 1, minlength=6); bincount(i + 1, v, 4); bincount(b, f32[0], 2)
bincount(i[:0], None, 3)
histogram(t); histogram(f32, 3, (-1, 1)); histogram(i8, 4); histogram(s, 2); histogram(empty, 2)
histogram(odd, [-1.5, 0, 0, 2.5]); histogram(m, p, weights=f32); histogram(v, 3, None, True, p)
digitize(m, p); digitize(odd, [2.5, 0, -1.5]); digitize(odd, [2.5, 0, -1.5], True)
digitize(i, [0, 2], right=True); digitize(v, empty)
isin(i8, i); isin(odd, odd); isin(i, empty); isin(i8, arange(-3, 90), invert=True); isin(z, z[0])
isin(odd, tile(odd[:4], 9))
"""
POSITIONS = """
indices(m.shape); indices(t.shape, "float32", True); m[ix_(i, i[:2])]
unravel_index(i + 20, t.shape); unravel_index(argmax(m), m.shape, "F")
ravel_multi_index((i + 1, 2), q.shape); ravel_multi_index((i, i8), m.shape, ("wrap", "clip"), "F")
nanargmax(gaps); nanargmin(gaps, 1, keepdims=True); nanargmax(i8, 0)
"""
ARRANGEMENTS = """
sliding_window_view(long, 3); sliding_window_view(m, (2, 4))
sliding_window_view(t, (2, 2), (2, -1))
rot90(m); rot90(m, 2); rot90(t, -1, (2, 0)); rot90(m, 4)
hsplit(m, [1]); hsplit(v, [3]); vsplit(m, [1, 2]); dsplit(t, [2])
delete(m, -1, 1); delete(m, 5); delete(v, i[0])
insert(v, 0, 1); insert(v, 4, u); insert(m, -1, u, 1); insert(m, [1], v, 0); insert(v, -4, s)
insert(v, i, w); insert(m, [3, 0, 0], 7, 1); insert(i, 1, 2.7); insert(v, [], 1)
"""
SERIES = """
gradient(long); gradient(m, 0.5); gradient(f32, s, axis=1); gradient(i8[2]); gradient(gaps, axis=1)
gradient(m, 2, p, edge_order=2); gradient(t, cumsum(p), axis=-1); gradient(v[:2])
correlate(long, v); correlate(u, long, "full"); correlate(v, long, "same")
correlate(long, v, "same")
correlate(z[0], z[1], "same"); unwrap(9 * long); unwrap(5 * f32, 4, 0); unwrap(i * 2, period=4)
unwrap(i * 3, period=5); unwrap(empty); vander(v); vander(i, 3, True); vander(odd, 2)
logspace(s, 2, 4); logspace(v, 1, 3, False, 2, axis=1); logspace(0, 1, 2, base=p)
geomspace(s, 1000, 4); geomspace(-p, -3, 3, False, axis=-1); geomspace(s, 2, 1)
cov(m); cov(v); cov(v, w, bias=True); cov(m, f32, False); cov(z); cov(f32, dtype="float32")
cov(m, fweights=abs(i)); cov(m, ddof=2, fweights=abs(i) + 1, aweights=p)
corrcoef(m); corrcoef(v, w); corrcoef(n, rowvar=False); corrcoef(z); corrcoef(v)
"""
GROUPS = [QUANTILES, COUNTS, POSITIONS, ARRANGEMENTS, SERIES]
NAMES = ["quantiles", "counts", "positions", "arrangements", "series"]


@pytest.fixture(autouse=True)
def _windows_by_their_short_name(monkeypatch):
    windows = np.lib.stride_tricks.sliding_window_view
    monkeypatch.setitem(checking.ORACLE, "sliding_window_view", windows)


@pytest.mark.parametrize("text", GROUPS, ids=NAMES)
@pytest.mark.parametrize(
    ("backend", "named"),
    [
        ("numpy", False),
        ("numpy", True),
        pytest.param("python", True, marks=pytest.mark.slow),
        pytest.param("numba", False, marks=pytest.mark.slow),
    ],
)
def test_values(text, backend, named):
    check_values(text, backend, named)


def test_values_that_need_fixed_sizes():
    check_values("delete(m, [0, -1, 0], 1); delete(long, slice(1, None, 3)); hsplit(m, 2)")


@pytest.mark.parametrize("method", _METHODS)
def test_every_method_of_quantile(method):
    x, q = st.vector("x"), np.arange(41) / 40
    f = st.function([x], st.quantile(x, q, method=method), backend="numpy")
    for n in (1, 2, 5, 8):
        assert_close(f(normal(n, n)), np.quantile(normal(n, n), q, method=method))


def test_numpys_own_functions_take_expressions():
    def formula(x):
        return np.median(np.lib.stride_tricks.sliding_window_view(x, 3), axis=1)

    x = st.vector("x")
    assert_close(formula(x).eval({x: normal(0, 9)}), formula(normal(0, 9)))


def test_a_quantile_beside_an_infinity_is_not_nan():
    found = st.quantile([-np.inf, 1, np.inf], [0, 0.25, 0.5, 0.75, 1]).eval({})
    assert_equal(found, [-np.inf, -np.inf, 1, np.inf, np.inf])


def test_positions_of_a_given_size():
    x = np.array([[0, 3], [1, 0], [0, 2]])
    assert_equal(st.flatnonzero(x, size=4, fill_value=-1).eval({}), np.r_[np.flatnonzero(x), -1])
    assert_equal(st.argwhere(x, size=2).eval({}), np.argwhere(x)[:2])


def test_derivatives():
    check_gradients("""
    median(m, 1); quantile(long, p); bincount(array([2, 0, 2, 1]), v, 3); gradient(m, p, axis=1)
    sliding_window_view(v, 2); insert(v, 1, u); unwrap(9 * v); vander(v); geomspace(s, p, 3)
    cov(m, aweights=p); corrcoef(m)
    """)


def test_nan_adds_nothing_to_the_gradient_of_nanmedian():
    x = st.vector("x")
    gradient = st.grad(st.nanmedian(x), x)
    assert_equal(gradient.eval({x: [4, np.nan, 1]}), [0.5, 0, 0.5])
    assert_equal(gradient.eval({x: [4, np.nan]}), [1.0, 0])


def test_errors_are_numpys():
    check_errors("""
    quantile(v, 1.5); percentile(v, -1); quantile(v, 0.5, method="best"); quantile(z, 0.5)
    partition(v, 4); partition(v, 0.5); lexsort((u, v)); bincount(v); bincount(i + 1, u)
    histogram(v, 0); histogram(v, [1, 0]); histogram(v, 2, (1, 0)); digitize(v, [0, 2, 1])
    unravel_index(12, (3, 4)); ravel_multi_index((3, 0), (3, 4)); sliding_window_view(v, 5)
    sliding_window_view(m, 2); rot90(m, 1, (0, 0)); vsplit(v, 2); gradient(v[:2], edge_order=2)
    gradient(v, u); gradient(m, 1, 2, 3); cov(t); geomspace(0, 1)
    """)


@pytest.mark.parametrize(
    ("error", "message", "function", "value"),
    [
        (ValueError, "minlength", lambda x: st.bincount(x, minlength=3), [0, 3]),
        (ValueError, "minlength", lambda x: st.bincount(x, minlength=3), [-1]),
        (ValueError, "range", lambda x: st.histogram(x)[0], [0.0, np.nan]),
        (ValueError, "q must", lambda x: st.quantile(x, x), [0.5, 1.5]),
        (ValueError, "aweights", lambda x: st.cov(x, aweights=x), [1.0, -1.0, 2.0]),
        (ValueError, "all NaN", st.nanargmax, [np.nan]),
        (ValueError, "edge_order", st.gradient, [1.0]),
        (IndexError, "out of bounds", lambda x: st.delete(x, 2), [1, 2]),
        (IndexError, "out of bounds", lambda x: st.insert(x, 3, 0), [1, 2]),
        (IndexError, "out of bounds", lambda x: st.insert(x, -3, 0), [1, 2]),
    ],
)
def test_errors_in_a_call(error, message, function, value):
    x = st.vector("x", dtype=np.asarray(value).dtype)
    f = st.function([x], function(x), backend="python")
    with pytest.raises(error, match=message):
        f(value)
