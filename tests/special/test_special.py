import mpmath
import numpy as np
import pytest
import scipy.special

import symtensor as st
from tests.helpers import evaluate
from tests.helpers.formulas import check_gradients, check_values, derivatives, each_way, uncompiled

SMOOTH = """
gammaln(4 * p); gammaln(-1 - p); digamma(p + 1); erfinv(2 * p - 1); logit(p); xlogy(m, p)
ndtr(v); log_ndtr(3 * v); sinc(v); sinc(v / 10)
"""

VALUES = """
gammaln(i); gammaln(f32); digamma(f32 * f32); digamma(i); digamma(odd); erfinv(odd); erfinv(i)
erfinv(f32); logit(odd); logit(i + 1); logit(f32); xlogy(odd, odd[:, None]); xlogy(f32, -f32)
ndtr(odd); ndtr(f32); log_ndtr(odd); log_ndtr(10 * f32); sinc(odd); sinc(i); sinc(f32)
"""


@each_way
def test_derivatives(backend, named):
    check_gradients(SMOOTH, backend, named)


@uncompiled
def test_values_and_dtypes(backend):
    check_values(VALUES, backend)


def exactly(function, points):
    with mpmath.workdps(60):
        return [float(function(mpmath.mpf(float(x)))) for x in points]


@pytest.mark.parametrize("backend", ["python", "numba"])
def test_derivatives_of_gammaln_keep_their_digits(backend):
    near_root = 1.4616321449683622 + np.array([0, 1e-15, -1e-9, 1e-4])
    points = np.array([*np.geomspace(1e-20, 1e20, 21), *near_root, 0.5, 3, 9.5, -0.3, -2.5, -20.9])
    _, *found = derivatives(st.gammaln, points, 5, backend)
    for order, values in enumerate(found):
        expected = exactly(lambda x, n=order: mpmath.polygamma(n, x), points)
        np.testing.assert_allclose(values, expected, rtol=5e-15, err_msg=f"order {order}")


def test_erfinv_and_logit_keep_their_digits(backend):
    small = np.geomspace(1e-16, 0.4, 40)
    points = np.array([1e-300, *small, *(0.5 + small), *(0.5 - small), *(1 - small)])
    x = st.vector("x")
    found = evaluate({x: points}, [st.erfinv(x), -st.erfinv(-x), st.logit(x)], backend)
    expected = [scipy.special.erfinv(points)] * 2 + [scipy.special.logit(points)]
    np.testing.assert_allclose(found, expected, rtol=2e-15)


@uncompiled
def test_log_ndtr_and_its_derivatives_in_the_tails(backend):
    points = np.array([-1e9, -1e4, -40, -12.01, -11.99, -3, 0, 3, 12, 30])
    value, first, second = derivatives(st.log_ndtr, points, 2, backend)

    def hazard(x):
        return mpmath.npdf(x) / mpmath.ncdf(x)

    np.testing.assert_allclose(value, scipy.special.log_ndtr(points), rtol=3e-13)
    np.testing.assert_allclose(first, exactly(hazard, points), rtol=3e-13)
    curvature = exactly(lambda x: -hazard(x) * (x + hazard(x)), points)
    np.testing.assert_allclose(second, curvature, rtol=1e-11)


@uncompiled
def test_sinc_is_smooth_at_zero(backend):
    found = derivatives(st.sinc, [0.0, 1e-200], 4, backend)
    expected = np.array([1, 0, -(np.pi**2) / 3, 0, np.pi**4 / 5])
    np.testing.assert_allclose(np.transpose(found), [expected, expected], rtol=1e-14, atol=1e-150)


@uncompiled
def test_xlogy_where_x_is_zero(backend):
    x, y = st.vector("x", 2), st.vector("y", 2)
    d_x, d_y = st.grad(st.xlogy(x, y).sum(), [x, y])
    found = evaluate({x: [0, 0], y: [2, 0]}, [d_x, d_y, st.grad(d_y[0], x)], backend)
    np.testing.assert_allclose(found, [[np.log(2), 0], [0, 0], [0.5, 0]], rtol=1e-15)
