"""A matrix is factorised once, for its solves, its determinant and all their adjoints."""

import numpy as np
import pytest

import symtensor as st
from tests.helpers.cuda import running


def filtered(xp, scan, a, ys):
    def step(p, y):
        s = a + 0.5 * p.T
        x = xp.linalg.solve(s, p)
        term = xp.linalg.slogdet(s)[1] + (y * xp.linalg.solve(s, y)).sum()
        return 0.5 * p + 0.3 * x, abs(term + xp.linalg.inv(s)[0, 1] + 50) ** 2

    return scan(step, 0.3 * a[::-1], ys)[1].sum()


def eager_scan(step, state, xs):
    outputs = []
    for x in xs:
        state, y = step(state, x)
        outputs.append(y)
    return state, np.array(outputs)


def arguments(n, dtype="float64"):
    real, imaginary = np.random.default_rng(n).standard_normal((2, n + 3, n))
    x = real + 1j * imaginary if dtype == "complex128" else real
    return x[:n] + np.roll(np.eye(n), 2, 0) * n, x[n:]


def check_gradient(n, size, backend, dtype="float64"):
    a, ys = st.matrix("a", size, size, dtype), st.matrix("ys", "T", size, dtype)
    loss = filtered(st, st.scan, a, ys)
    f = st.function([a, ys], [loss, st.grad(loss, a)], backend=backend)
    (at, data), direction = arguments(n, dtype), 1e-5 * arguments(n + 1, dtype)[0][1:, :n]
    value, gradient = f(at, data)
    here, up, down = (filtered(np, eager_scan, at + k * direction, data) for k in (0, 1, -1))
    np.testing.assert_allclose(value, here, rtol=1e-11)
    np.testing.assert_allclose(np.vdot(gradient, direction).real, (up - down) / 2, rtol=1e-6)
    return f


@pytest.mark.parametrize(
    ("n", "size", "backend", "dtype"),
    [(9, 9, "numba", "float64"), (5, "n", "python", "float64"), (6, 6, "python", "complex128")],
)
def test_a_loop_and_its_adjoint_factorise_once(n, size, backend, dtype):
    assert check_gradient(n, size, backend, dtype).source.count("lu_factor(") == 1


@pytest.mark.parametrize(
    ("size", "placement"), [pytest.param(9, "block", marks=pytest.mark.extended), ("n", "driver")]
)
def test_on_cuda(cupy, monkeypatch, size, placement):
    running.force_placement(monkeypatch, placement)
    a, ys = st.matrix("a", size, size), st.matrix("ys", "T", size)
    loss = filtered(st, st.scan, a, ys)
    running.check([a, ys], [loss, st.grad(loss, a)], arguments(9))


def test_second_derivatives_of_a_stack():
    a, ys = st.tensor("a", (2, 9, 9)), st.matrix("ys", 3, 9)
    gradient = st.grad(st.vmap(lambda one: filtered(st, st.scan, one, ys))(a).sum(), a)
    at, data = arguments(9)
    at, direction = np.stack([at, at.T]), np.random.default_rng(0).standard_normal((2, 9, 9))
    f = st.function([a, ys], [gradient, st.grad((gradient * direction).sum(), a)], backend="python")
    change = (f(at + 1e-5 * direction, data)[0] - f(at - 1e-5 * direction, data)[0]) / 2e-5
    np.testing.assert_allclose(f(at, data)[1], change, rtol=1e-5, atol=1e-7)


def test_a_singular_step_raises_or_gives_nan():
    a, scales = st.matrix("a", 9, 9), st.vector("scales", "T")

    def step(x, scale):
        return st.linalg.solve(scale * a, x), x.sum()

    last, sums = st.scan(step, a[0], scales)
    outputs, at = [sums, st.grad(last.sum(), a)], arguments(9)[0]
    with pytest.raises(np.linalg.LinAlgError, match=r"singular, in step 1.*test_shared_factors"):
        st.function([a, scales], outputs, backend="python")(at, [1, 0, 1])
    sums, gradient = st.function([a, scales], outputs, backend="python", on_singular="nan")(
        at, [1, 0, 1]
    )
    assert np.isnan(sums).tolist() == [False, False, True]
    assert np.isnan(gradient).all()


def test_one_equation_with_several_sides(backend):
    a, b = st.matrix("a", 1, 1), st.vector("b", 2)
    f = st.function([a, b], st.linalg.solve(a, b[None]), backend=backend)
    np.testing.assert_array_equal(f([[2]], [4, 6]), [[2, 3]])
