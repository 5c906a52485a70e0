"""Derivatives at repeated eigenvalues and singular values are right or NaN."""

import numpy as np
import pytest
import scipy.linalg

import symtensor as st
from symtensor import linalg
from tests.helpers import assert_close, normal, uncompiled, variable_like


def random(seed, m, n, dtype="float64"):
    x = normal(seed, m, n)
    return (x + 1j * normal(seed + 1000, m, n) if np.dtype(dtype).kind == "c" else x).astype(dtype)


def with_values(seed, values, dtype="float64", m=None, n=None):
    """A Hermitian matrix with these eigenvalues, or an m by n one with these singular values."""
    k, wide = len(values), np.result_type(dtype, "float64")
    u = np.linalg.qr(random(seed, m or k, k, wide)).Q
    v = np.linalg.qr(random(seed + 1, n, k, wide)).Q if n else u
    return ((u * values) @ v.conj().T).astype(dtype)


def hermitian(x):
    return (x + x.conj().mT) / 2


def right_or_nan(found, wanted, tolerance):
    is_nan = np.isnan(found)
    assert (np.abs(found - wanted)[~is_nan] <= tolerance * np.abs(wanted).max()).all()
    return not is_nan.any()


def test_an_inverse_through_the_eigenvectors_of_a_factor_model(backend):
    m, weights = st.matrix("m", 5, 5), hermitian(normal(1, 5, 5))
    w, v = linalg.eigh(hermitian(m))
    f = st.function([m], st.grad((((v / w) @ v.T) * weights).sum(), m), backend=backend)
    for seed in range(20):
        a = normal(seed, 5, 3) @ normal(seed, 5, 3).T + 0.1 * np.eye(5)
        assert np.isnan(f(a)).any()
        a += np.diag(np.arange(5.0))
        assert_close(f(a), -np.linalg.inv(a) @ weights @ np.linalg.inv(a))


@pytest.mark.extended
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
@pytest.mark.parametrize("by_svd", [False, True])
def test_every_gap_in_both_modes_and_two_orders(dtype, by_svd):
    a, e = st.matrix("a", 4, 4, dtype), hermitian(random(7, 4, 4, dtype))
    if by_svd:
        u, s, vh = linalg.svd(hermitian(a))
    else:
        s, u = linalg.eigh(hermitian(a))
        vh = u.conj().T
    y = (u * st.exp(s)) @ vh
    forward = st.jvp(y, a, e)
    f = st.function([a], [forward, st.vjp(y, a, e), st.jvp(forward, a, e)], backend="numpy")
    tolerance, wide_enough = (1e-2, 1e-3) if dtype == "float32" else (2e-6, 1e-7)
    for seed, gap in enumerate(
        [0, *10.0 ** -np.array([1, 2, 3, 3.5, 4, 5, 7, 7.5, 8, 9, 9.5, 11, 15])]
    ):
        for low in (1.0, 1e-3):
            x = with_values(seed, [low, low + gap, 1.7, 2.5], dtype)
            steps = np.kron(np.eye(3), x) + np.kron(np.eye(3, k=1), e)
            _, first, half_second = np.hsplit(scipy.linalg.expm(steps)[:4], 3)
            wanted = first, first, 2 * half_second
            given = [right_or_nan(*pair, tolerance) for pair in zip(f(x), wanted, strict=True)]
            assert gap < wide_enough or given[:2] == [True, True]


def test_a_gradient_that_only_happens_to_be_zero_counts():
    a = st.matrix("a", 3, 3)
    (w, v), (u, s, vh) = linalg.eigh(a), linalg.svd(a)
    for y in ((v * st.log(w)) @ v.T, (u * (s - 1)) @ vh):
        assert np.isnan(st.grad(y[1, 0], a).eval({a: np.eye(3)})).any()


def along_a_line(build, data, direction, backend="numpy"):
    """Check three orders of derivative against differences of the order before."""
    t = st.scalar("t")
    orders = [build(data + t * direction)]
    for mode in (st.grad, lambda y, t: st.jvp(y, t, 1.0), st.grad):
        orders.append(mode(orders[-1], t))
    f = st.function([t], [st.stack(orders), st.jvp(orders[0], t, 1.0)], backend=backend)
    slopes = (f(1e-5)[0] - f(-1e-5)[0]) / 2e-5
    assert_close(f(0.0)[0][1:], slopes[:-1], 1e-5)
    assert_close(f(0.0)[1], slopes[0], 1e-5)


@pytest.mark.extended
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_a_simple_value_and_its_vectors_beside_tied_ones(dtype):
    weights = random(3, 1, 5, dtype)[0]

    def leading_component(a):
        w, v = linalg.eigh(a)
        return st.sin((v[:, -1] @ weights).real) * w[-1]

    def leading_pair(a):
        u, s, vh = linalg.svd(a, full_matrices=dtype == "float64")
        return (u[:, 0] @ weights * vh[0, 1]).real * s[0]

    along_a_line(leading_component, with_values(0, [1, 1, 1, 1, 3], dtype), random(1, 5, 5, dtype))
    along_a_line(leading_pair, with_values(0, [3, 0, 0], dtype, 5, 3), random(1, 5, 3, dtype))


@uncompiled
def test_components_that_are_picked_in_other_ways(backend):
    stack = np.array([with_values(seed, [0.1, 0.1, 2, 3]) for seed in range(2)])
    a, step = variable_like("a", stack, True), 1e-6 * normal(0, 2, 4, 4)
    w, v = linalg.eigh(a)
    picks = [
        st.take_along_axis(v, w.argmax(-1)[:, None, None], -1),
        st.where(w[:, None] > 1, v, 0),
        v * (w[:, None] > 1),
        st.vmap(lambda x: linalg.eigh(x)[1][:, ::-1][:, :2])(a),
        st.scan(lambda _, x: (None, linalg.eigh(x)[1][:, -1]), None, a)[1],
    ]
    losses = [st.sin(x).sum() for x in picks]
    f = st.function([a], [st.stack(losses), [st.grad(y, a) for y in losses]], backend=backend)
    slopes = (f(stack + step)[0] - f(stack - step)[0]) / 2
    assert_close([np.sum(g * step) for g in f(stack)[1]], slopes, 1e-13)


@pytest.mark.parametrize("rows", [3, 5])
def test_a_singular_value_of_zero(rows):
    data, step = with_values(0, [2, 1, 0], m=rows, n=3), 1e-6 * normal(0, rows, 3)
    a = variable_like("a", data, True)
    u, _, vh = linalg.svd(a, full_matrices=False)
    y = vh[-1, 0] * vh[-1, 1]
    outputs = [y, st.grad(y, a), st.jvp(y, a, step), st.grad(u[0, -1] ** 2, a)]
    f = st.function([a], outputs, backend="numpy")
    _, gradient, change, of_left = f(data)
    assert_close(
        [np.sum(gradient * step), change], [(f(data + step)[0] - f(data - step)[0]) / 2] * 2, 1e-13
    )
    assert np.isnan(of_left).any() == (rows > 3)


@pytest.mark.parametrize("scale", [1e-150, 1.0, 1e150])
def test_scale_does_not_decide_what_is_tied(scale):
    a, weights = st.matrix("a", 3, 3), normal(0, 3, 3)
    u, s, vh = linalg.svd(a)
    f = st.function([a], st.grad(((u * s) @ vh * weights).sum(), a), backend="numpy")
    assert_close(f(scale * with_values(0, [1e6, 2, 1], n=3)), weights, 1e-8)
    for values in ([1e9, 1, 1], [3, 3, 1], [1, 1e-18, 0]):
        assert np.isnan(f(scale * with_values(0, values, n=3))).any()


def test_what_is_built_on_the_values_alone():
    data, direction = with_values(0, [2, 2, 2], m=5, n=3), random(1, 5, 3)
    along_a_line(lambda a: st.sin(linalg.pinv(a, 1e-8)).sum(), data, direction)
    along_a_line(lambda a: linalg.lstsq(a, normal(0, 5))[0].prod(), data, direction)
    data = with_values(0, [4, 2, 2, 1], n=4)
    along_a_line(lambda a: linalg.cond(a) + linalg.norm(a, 2), data, random(1, 4, 4))
