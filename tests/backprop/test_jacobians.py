import numpy as np
import pytest

import symtensor as st
from symtensor import costs
from symtensor.expr.graph import all_nodes
from symtensor.expr.node import Expr
from tests.helpers import assert_close, evaluate, normal, numba_extended

MODES = ("forward", "reverse")


def differences(fn, x, step=1e-6):
    """The Jacobian of a NumPy function, shaped result + argument."""
    bumps = step * np.eye(x.size).reshape(x.size, *x.shape)
    columns = [(fn(x + bump) - fn(x - bump)) / (2 * step) for bump in bumps]
    return np.stack(columns, -1).reshape(np.shape(fn(x)) + x.shape)


def garch_terms(theta, returns):
    def step(var, r):
        return theta[0] + theta[1] * r**2 + theta[2] * var, st.log(var) + r**2 / var

    return st.scan(step, 1.0, returns, name="garch")[1]


def plain_garch_terms(theta, returns):
    var, terms = 1.0, []
    for r in returns:
        terms.append(np.log(var) + r**2 / var)
        var = theta[0] + theta[1] * r**2 + theta[2] * var
    return np.array(terms)


@numba_extended
def test_derivatives_of_a_loop_at_every_length(backend):
    theta, returns = st.vector("theta", 3), st.vector("returns", "T")
    terms, direction = garch_terms(theta, returns), np.array([1.0, -2.0, 0.5])
    outputs = {
        "gradient": st.grad(terms.sum(), theta),
        "jvp": st.jvp(terms, theta, direction),
        "jacobians": [st.jacobian(terms, theta, mode=mode) for mode in MODES],
        "hessians": [st.hessian(terms.sum(), theta, mode=mode) for mode in MODES],
    }
    f = st.function([theta, returns], outputs, backend=backend)
    point = np.array([0.2, 0.1, 0.7])
    for length in (7, 1, 0):
        data = normal(length, length)
        got = f(point, data)
        want = differences(lambda v, data=data: plain_garch_terms(v, data), point)
        curvature = differences(lambda v, data=data: f(v, data)["gradient"], point)
        assert_close(got["jvp"], want @ direction, 1e-7)
        for jacobian, hessian in zip(got["jacobians"], got["hessians"], strict=True):
            assert_close(jacobian, want, 1e-7)
            assert_close(hessian, curvature, 1e-6)


def test_the_jacobian_of_all_terms_runs_only_forward_in_time():
    theta, returns = st.vector("theta", 3), st.vector("returns", "T")
    terms = garch_terms(theta, returns)
    assert not any(loop.header.reverse for loop in st.loops(st.jacobian(terms, theta)))
    assert any(loop.header.reverse for loop in st.loops(st.jacobian(terms[-1], returns)))


@pytest.mark.extended
def test_hessian_of_a_small_network_one_direction_at_a_time(backend):
    w, xs = st.matrix("w", 3, 3), st.matrix("xs", "T", 3)
    _, hs = st.scan(lambda h, x: (st.tanh(h @ w + x),) * 2, st.zeros(3), xs)
    loss = (hs**2).sum()
    hessians = [st.hessian(loss, w, mode=mode) for mode in MODES]
    assert all("directions" in {loop.name for loop in st.loops(h)} for h in hessians)
    f = st.function([w, xs], [st.grad(loss, w), *hessians], backend=backend)
    point, data = normal(0, 3, 3), normal(1, 4, 3)
    for hessian in f(point, data)[1:]:
        assert_close(hessian, differences(lambda v: f(v, data)[0], point), 1e-7)


@numba_extended
def test_shapes_containers_and_intermediates(backend):
    a, b, s = st.matrix("a", 2, "n"), st.vector("b", "n"), st.scalar("s")
    hidden = st.tanh(a * b)
    ys = {"matrix": hidden * s, "scalar": (hidden**2).sum() * s}
    values = {a: normal(0, 2, 3), b: normal(1, 3), s: np.array(1.5)}
    outputs = [st.jacobian(ys, (a, b, s), mode=mode) for mode in MODES]
    outputs += [st.jacobian(ys["scalar"], hidden), st.hessian(ys["scalar"], [b, s])]
    *both, by_hidden, blocks = evaluate(values, outputs, backend)

    def plain(key, i, x):
        a, b, s = (x if i == j else value for j, value in enumerate(values.values()))
        return np.tanh(a * b) * s if key == "matrix" else (np.tanh(a * b) ** 2).sum() * s

    for got in both:
        for key, i in ((key, i) for key in ys for i in range(3)):
            point = list(values.values())[i]
            assert_close(
                got[key][i], differences(lambda x, k=key, i=i: plain(k, i, x), point), 1e-7
            )
    assert_close(by_hidden, 3 * np.tanh(values[a] * values[b]))
    assert_close(blocks[0][1], both[0]["scalar"][1] / 1.5)
    assert_close(blocks[1][0], blocks[0][1])
    assert_close(blocks[1][1], 0.0)


@numba_extended
def test_forward_mode_through_branches_while_loops_and_missing_values(backend):
    x, data = st.vector("x", 2), st.vector("data", "T")

    def observe(level, y):
        moved = level + x[0] * (y - level) ** 2
        return st.where(st.isnan(y), level, moved), None

    def model(x_0, x_1):
        _, power = st.while_loop(lambda c: c[0] < 3, lambda c: (c[0] + 1, c[1] * x_0), (0, x_1))
        return power, st.cond(x_0 > 0, lambda: st.sqrt(x_0) * x_1, lambda: st.log(-x_0))

    y = st.stack([st.scan(observe, x[1], data)[0], *model(*x)])

    def plain(v):
        level = v[1]
        for seen in (0.5, -0.3):
            level += v[0] * (seen - level) ** 2
        return np.array([level, v[0] ** 3 * v[1], np.sqrt(v[0]) * v[1]])

    point = np.array([0.4, 1.2])
    outputs = [(st.jacobian(y, x, mode=mode), st.hessian(y, x, mode=mode)) for mode in MODES]
    for first, second in evaluate({x: point, data: [0.5, np.nan, -0.3]}, outputs, backend):
        assert_close(first, differences(plain, point), 1e-7)
        assert_close(second, differences(lambda v: differences(plain, v, 1e-4), point, 1e-4), 1e-5)


@numba_extended
def test_extended_kalman_filter_with_a_jacobian_in_its_step(backend):
    gravity, angles = st.scalar("gravity"), st.vector("angles", "T")

    def swing(xp, state, gravity):
        return xp.stack([state[0] + 0.1 * state[1], state[1] - 0.1 * gravity * xp.sin(state[0])])

    def update(xp, state, P, A, angle):
        P = A @ P @ A.T + 0.01 * np.eye(2)
        F, v = P[0, 0] + 0.1, angle - state[0]
        return (state + P[0] * v / F, P - P[0][:, None] * P[0] / F), xp.log(F) + v * v / F

    def step(carry, angle):
        predicted = swing(st, carry[0], gravity)
        return update(st, predicted, carry[1], st.jacobian(predicted, carry[0]), angle)

    def plain(gravity):
        state, P, total = np.array([1.0, 0.0]), np.eye(2), 0.0
        for angle in data:
            A = np.array([[1, 0.1], [-0.1 * gravity * np.cos(state[0]), 1]])
            (state, P), term = update(np, swing(np, state, gravity), P, A, angle)
            total += term
        return total

    data, point = normal(0, 6), np.array(9.8)
    loss = st.scan(step, (np.array([1.0, 0.0]), np.eye(2)), angles)[1].sum()
    got = evaluate({gravity: point, angles: data}, [loss, st.grad(loss, gravity)], backend)
    assert_close(got, [plain(point), differences(plain, point)], 1e-7)


@numba_extended
def test_derivatives_at_zeros_and_under_vmap(backend):
    x, z, rows = st.vector("x", 4), st.scalar("z"), st.matrix("rows", "n", 2)
    polynomial = (z ** np.arange(4) * np.array([5.0, 3.0, 7.0, 2.0])).sum()
    outputs = [
        [st.hessian(st.prod(x), x, mode=mode) for mode in MODES],
        [st.hessian(polynomial, z, mode=mode) for mode in MODES],
        st.vmap(lambda row: st.hessian(row[0] ** 2 * row[1], row))(rows),
    ]
    values = {x: [2.0, 0.0, 3.0, 0.0], z: 0.0, rows: [[1.0, 2.0], [3.0, 4.0]]}
    products, curvatures, each = evaluate(values, outputs, backend)
    want = np.zeros((4, 4))
    want[1, 3] = want[3, 1] = 6.0
    assert_close(products, [want, want])
    assert_close(curvatures, [14.0, 14.0])
    assert_close(each, [[[4.0, 2.0], [2.0, 0.0]], [[8.0, 6.0], [6.0, 0.0]]])


def test_jvp_keeps_dtypes_and_gives_zero_for_what_does_not_move():
    x, other = st.vector("x", 2, "float32"), st.scalar("other")
    tangents = st.jvp([x * x, x.astype("float64"), x.argmax(), other * 2, x], x, 1.0)
    got = evaluate({x: np.float32([1, 2]), other: 1.0}, tangents, "numpy")
    want = [np.float32([2, 4]), np.ones(2), np.int64(0), 0.0, np.float32([1, 1])]
    for pair in zip(got, want, strict=True):
        assert_close(*pair)


def test_jvp_of_complex_values():
    z = st.scalar("z", "complex128")
    got = evaluate({z: 1 + 2j}, st.jvp([z**2, z.conj()], z, 3 - 1j), "numpy")
    assert_close(got, [2 * (1 + 2j) * (3 - 1j), 3 + 1j])
    with pytest.raises(TypeError, match="real and imaginary"):
        st.jacobian(z**2, z)


def test_errors():
    x, n = st.vector("x", 3), st.scalar("n", "int64")
    with pytest.raises(ValueError, match="forward"):
        st.jacobian(x, x, mode="sideways")
    with pytest.raises(TypeError, match="no gradient"):
        st.jacobian(x * n, n)
    with pytest.raises(ValueError, match=r"tangent of `x`.*test_jacobians"):
        st.jvp(x * x, x, np.ones(2))
    with pytest.raises(ValueError, match="tangent is"):
        st.jvp(x * x, [x], (x, x))


@pytest.mark.parametrize("mode", ["forward", "reverse"])
@pytest.mark.parametrize("size", [11, "n"])
def test_directions_in_chunks_with_a_ragged_last_one(monkeypatch, mode, size):
    monkeypatch.setattr(costs, "JACOBIAN_BYTES", 1)
    x, k = st.vector("x", size), st.scalar("k")
    y = st.scan(lambda c, v: (k * c + v * v,) * 2, 0.0, x)[1]
    by_x, by_k = st.jacobian(y, [x, k], mode=mode)
    assert "directions" in [loop.name for loop in st.loops(by_x)]
    data, lags = normal(0, 11), np.subtract.outer(np.arange(11), np.arange(11))
    found = st.function([x, k], [by_x, by_k], backend="python")(data, 0.5)
    assert_close(found[0], np.tril(0.5**lags) * 2 * data)
    assert_close(found[1], np.tril(lags * 0.5 ** (lags - 1)) @ data**2)


def test_the_memory_of_a_hessian_does_not_grow_with_the_parameters():
    def largest_array(parameters):
        w, xs = st.vector("w", parameters), st.matrix("xs", 5000, 200)
        last, _ = st.scan(lambda h, x: (st.tanh(h * w.sum() + x), None), st.zeros(200), xs)
        nodes = all_nodes([st.hessian(last.sum(), w)])
        return max(x.size for x in nodes if isinstance(x, Expr))

    assert largest_array(400) == largest_array(40)
