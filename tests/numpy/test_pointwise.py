import numpy as np
import pytest

import symtensor as st
from tests.helpers import assert_close, assert_equal, evaluate
from tests.helpers.formulas import (
    check_errors,
    check_gradients,
    check_values,
    derivatives,
    each_way,
    uncompiled,
)

SMOOTH = """
+v; square(v); reciprocal(p); fabs(v); float_power(p, v); fmax(m, v); fmin(m, v)
deg2rad(v); rad2deg(v) / 50; modf(3 * v)[0]; heaviside(0 * i, v); round(v, 1) * v
clip(m, -0.5, 0.5); clip(m, v, s); m.clip(min=w); nan_to_num(gaps) * s
softplus(3 * v); softplus(v, 2.5); softplus(v, s); logaddexp(m, v); logaddexp2(m, v)
softmax(m); softmax(t, (0, 2)); log_softmax(m, 0); log_softmax(m, None)
"""

VALUES = """
square(b); square(i8); square(z); square(2); reciprocal(i8 | 1); reciprocal(f32); +u8
fabs(i8); fabs(odd); float_power(f32, 2); float_power(i8, 2); deg2rad(i); degrees(f32)
fmax(odd, odd[:, None]); fmin(odd, odd[:, None]); fmax(i8, 3); fmin(b, u8)
heaviside(odd, 0.5); heaviside(f32, 1); modf(odd); modf(i); divmod(i8, 7); divmod(m, 0.3)
clip(odd, -1, 1); clip(v, nan, 1); clip(1.5, odd, 2); clip(v, 1, -1); clip(v, None, None)
clip(i8, -1000, 5); clip(u8, -1, 300); clip(i8, 0.5, 20); clip(f32, 0, 1); clip(f32, 0, s)
clip(v, a_min=0, a_max=1); clip(i8, u8, 50)
round(odd); round(100 * m, -1); round(f32, 2); round(i8); round(i8, -1); around(m, 3)
nan_to_num(odd); nan_to_num(odd, nan=1, posinf=2, neginf=3); nan_to_num(f32 / 0); nan_to_num(i)
nan_to_num(z * odd[0], nan=inf)
logical_and(odd, 1); logical_or(i8, b); logical_xor(i8, i); logical_not(odd)
isposinf(odd); isneginf(odd); isposinf(i); isclose(odd, odd[:, None]); isclose(u8, 1, atol=1)
isclose(odd, odd, equal_nan=True); isclose(v, v + 1e-6); array(allclose(v, w))
logaddexp(odd, odd[:, None]); logaddexp2(odd, odd[:, None]); logaddexp(f32, 1); logaddexp(i, 2)
softplus(odd); softplus(f32, 2.0); softmax(f32); log_softmax(f32); softmax(1000 * m); softmax(i)
"""


@each_way
def test_derivatives(backend, named):
    check_gradients(SMOOTH, backend, named)


@each_way
def test_values_and_dtypes(backend, named):
    check_values(VALUES, backend, named)


def test_errors():
    check_errors("+b; fabs(z); logaddexp(z, 1); heaviside(z, 1); round(v, 1.5); softmax(v, 1)")


@uncompiled
def test_clip_passes_the_gradient_at_its_bounds(backend):
    x, low, high = st.vector("x", 5), st.scalar("low"), st.scalar("high")
    gradients = st.grad(st.clip(x, low, high).sum(), [x, low, high])
    found = evaluate({x: [-2, -1, 0, 1, 2], low: -1, high: 1}, gradients, backend)
    assert [g.tolist() for g in found] == [[0, 1, 1, 1, 0], 1, 1]


@uncompiled
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_softplus_at_zero_and_far_out(backend, dtype):
    points = np.array([-np.inf, -1e30, -1000, 0, 1000, 1e30, np.inf], dtype)
    value, first, second = derivatives(st.softplus, points, 2, backend)
    assert_close(value, np.logaddexp(points, 0), 1e-7)
    assert first.tolist() == [0, 0, 0, 0.5, 1, 1, 1]
    assert second.tolist() == [0, 0, 0, 0.25, 0, 0, 0]


@uncompiled
def test_softplus_keeps_small_values(backend):
    for found in derivatives(st.softplus, [-50.0], 2, backend):
        np.testing.assert_allclose(found, np.exp(-50), rtol=1e-14)


@uncompiled
def test_logaddexp_at_ties_and_infinities(backend):
    a, b = st.vector("a", 7), st.vector("b", 7)
    d_a, d_b = st.grad(st.logaddexp(a, b).sum(), [a, b])
    values = {
        a: [0, 1e300, -1e300, -np.inf, -np.inf, 1000, np.inf],
        b: [0, 1e300, -1e300, 3, -np.inf, -1000, 0],
    }
    found = evaluate(values, [d_a, d_b, *st.grad(d_a.sum(), [a, b])], backend)
    curvature = np.array([0.25, 0.25, 0.25, 0, 0, 0, 0])
    first = [[0.5, 0.5, 0.5, 0, 0, 1, 1], [0.5, 0.5, 0.5, 1, 0, 0, 0]]
    assert_equal(found, [*first, curvature, -curvature])


@uncompiled
def test_softmax_with_ties_large_and_excluded_logits(backend):
    x = st.vector("x", 4)
    outputs = []
    for y in (st.softmax(x)[0], st.log_softmax(x)[0]):
        first = st.grad(y, x)
        outputs.append([first, st.grad(first[1], x)])
    plain, logs = evaluate({x: [1e10, 1e10, -np.inf, -1e10]}, outputs, backend)
    assert_close(plain, [[0.25, -0.25, 0, 0], [0, 0, 0, 0]])
    assert_close(logs, [[0.5, -0.5, 0, 0], [0.25, -0.25, 0, 0]])
