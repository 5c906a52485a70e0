import numpy as np

import symtensor as st
from tests.helpers import assert_close, assert_equal, evaluate
from tests.helpers.formulas import check_errors, check_gradients, check_values, each_way, uncompiled

SMOOTH = """
m.var(); var(t, (0, 2), ddof=1); m.std(0); std(m, 1, correction=1, keepdims=True); ptp(m, 1)
average(m, 1, p); average(m, weights=m * m); cumsum(m); m.cumsum(1); t.cumprod(1)
cumulative_sum(v, include_initial=True); cumulative_prod(m, axis=0, include_initial=True)
diff(m); diff(t, 2, 1); diff(v, prepend=s, append=w); trapezoid(m, v); trapezoid(m, dx=s, axis=0)
nansum(gaps * s, 0) / 10; nanmean(gaps * v); nanprod(gaps / 3, 1); nanvar(gaps, 1); nanstd(gaps, 0)
nanmax(gaps, 0); nanmin(gaps); trace(m); t.trace(1, 2, 1)
"""

VALUES = """
var(f32); var(i8, 0); var(b); var(z, 1); std(f32, ddof=0.5); var(v, ddof=4); var(v, ddof=5)
var(f32, dtype="float64"); var(empty); std(gaps, 0); ptp(u8); average(i8); average(f32, 0, u)
average(t, (2, 0), n); average(q, (1, 0), q); average(i8, -1, i, keepdims=True)
count_nonzero(i8, 0); count_nonzero(odd, keepdims=True); trace(i8); trace(m, dtype="float32")
cumsum(i8, 0); cumsum(u8); cumsum(b); cumsum(i8, 0, "int8"); cumsum(f32, -1); cumsum(s)
cumsum(empty); cumprod(i8, 1); cumprod(b); cumprod(z, 0); signbit(cumsum(-0.0 * p))
cumulative_sum(empty, include_initial=True); cumulative_prod(u8, include_initial=True)
diff(b); diff(u8); diff(v, 0); diff(v, 5); diff(empty); diff(i8, axis=0, prepend=0.5)
trapezoid(f32); trapezoid(i8, m, axis=0); trapezoid(empty)
nansum(i8); nansum(f32, 1); nanmean(i8, 0); nanmean(f32); nanmean(odd[:, None], 1)
nanvar(gaps, 0, ddof=2); nanstd(f32); nanmax(odd[:, None], 1); nanmin(i8, 1); amax(m, 0); amin(m)
"""

ERRORS = """
var(m, 2); var(m, ddof=1, correction=1); cumsum(m, 2); cumulative_sum(m); diff(s); diff(v, -1)
average(m, weights=v); average(m, 0, v); trace(v); nanmax(empty); ptp(empty)
"""


@each_way
def test_derivatives(backend, named):
    check_gradients(SMOOTH, backend, named)


@each_way
def test_values_and_dtypes(backend, named):
    check_values(VALUES, backend, named)


def test_errors():
    check_errors(ERRORS)


@uncompiled
def test_cumprod_has_its_exact_gradient_at_zeros(backend):
    x = st.matrix("x", 2, 4)
    gradient = st.grad(x.cumprod(1).sum(), x)
    found = evaluate({x: [[2, 0, 3, 4], [2, 0, 3, 0]]}, gradient, backend)
    assert_equal(found, [[1.0, 2 + 6 + 24, 0, 0], [1, 2 + 6, 0, 0]])


@uncompiled
def test_std_of_equal_values_has_gradient_zero(backend):
    x = st.vector("x")
    assert_equal(evaluate({x: [2, 2, 2]}, st.grad(x.std(), x), backend), np.zeros(3))


@uncompiled
def test_var_survives_a_large_mean(backend):
    x = st.vector("x")
    assert_close(evaluate({x: 1e9 + np.arange(3.0)}, x.var(ddof=1), backend), 1.0)
