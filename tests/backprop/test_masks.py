"""A value that does not reach the result adds exactly zero to a derivative of any order."""

import re

import numpy as np
import pytest
import scipy.linalg
import scipy.special

import symtensor as st
from tests.helpers import (
    assert_close,
    case,
    check_derivatives,
    normal,
    numba_extended,
    slope,
    uncompiled,
)

NAN, INF = np.nan, np.inf


def spoiled(array, *places, value=NAN):
    array = np.array(array, float)
    for place in places:
        array[place] = value
    return array


def present(xp, x):
    return xp.where(xp.isnan(x), 0, x)


def set_at(xp, x, index, value):
    return x.at[index].set(value) if xp is st else xp.set_at(x, index, value)


def special(xp, name):
    return getattr(st if xp is st else scipy.special, name)


ROWS = spoiled(normal(1, 5, 3), (2, 1))
STACK = spoiled(normal(2, 3, 4, 3), (0, 1, 2), (2, 3, 0))
WIDE = spoiled(normal(3, 20, 12), (2, 1), (7, 11))
SERIES = spoiled(normal(4, 6), 3)
BOUNDS = np.array([0.5, INF, -1.0, -INF])
W, V, K = normal(5, 3, 3), normal(6, 3), np.array(0.7)
#: Has an infinite slope in the parameter at its first element, where its value is 0.
KINK = np.array([0.0, 1.0, 2.0, 3.0])


def steep(xp, k):
    return xp.sqrt(k * KINK)


def lagged(xp, k):
    def step(lags, y):
        return xp.stack([k * y, xp.sin(lags[0]), lags[1] * k]), lags[2]

    return xp.scan(step, xp.zeros(3), spoiled(normal(7, 7), 4, 5, 6))[1]


def skipping(xp, w, ys):
    def step(m, y):
        return xp.cond(xp.isnan(y).any(), lambda: m, lambda: m + w @ (xp.tanh(y) - m)), None

    return xp.scan(step, np.ones(ys.shape[1:]), ys)[0]


def chain(xp, s):
    moves = xp.log(np.eye(3) * xp.sigmoid(s) + np.eye(3, k=1) * xp.sigmoid(-s))

    def step(a, b):
        return xp.logsumexp(a[:, None] + moves, 0) + b, None

    return xp.logsumexp(xp.scan(step, np.array([0, -INF, -INF]), normal(8, 4, 3))[0])


def recurrent(xp, w):
    xs = spoiled(normal(9, 4, 12), (1, 3), value=INF)
    return xp.scan(lambda h, x: (xp.tanh((h + x) @ w), None), np.zeros(12), xs)[0]


def ring(xp, k):
    def body(i, slots):
        return set_at(xp, slots, i % 3, k * xp.asarray(SERIES)[i + 1] ** 2 * k)

    return xp.fori_loop(0, 4, body, xp.sqrt(k * KINK[:3]))[:2]


def triangular(xp, w):
    solve = (st if xp is st else scipy).linalg.solve_triangular
    options = {} if xp is st else {"check_finite": False}
    b = spoiled(normal(10, 3), 2) * w[0, 0]
    return solve(w + 3 * np.eye(3), b, lower=True, **options)[:2]


def leading_block(xp, w):
    a = (w @ w.T + np.eye(3)) * spoiled(np.ones((3, 3)), (2, 1), (2, 2))
    factor = st.linalg.cholesky(a) if xp is st else np.pad(np.linalg.cholesky(a[:2, :2]), (0, 1))
    if xp is st:
        return st.linalg.solve_triangular(factor, V, lower=True)[:2]
    return np.linalg.solve(factor[:2, :2], V[:2])


def leading_column(xp, w):
    a = (w @ w.T + np.eye(3)) * spoiled(np.ones((3, 3)), (2, 1))
    return st.linalg.cholesky(a)[:, 0] if xp is st else a[:, 0] / np.sqrt(a[0, 0])


def half_known(xp, w):
    """Only the lower triangle is given, as in a table of distances."""
    return xp.exp(-spoiled(abs(W), np.triu_indices(3, 1)) * w**2) + 3 * np.eye(3)


def one_triangle(xp, w):
    a = half_known(xp, w) if xp is st else np.tril(half_known(xp, w))
    solved = st.linalg.solve_triangular(a, V, lower=True) if xp is st else np.linalg.solve(a, V)
    return xp.linalg.cholesky(a) * xp.linalg.eigvalsh(a) * solved


def solve(xp, a, b):
    return xp.linalg.solve(a + 3 * np.eye(3), b)


PRODUCTS = [
    case("rows", lambda xp, w: present(xp, (ROWS @ w) ** 2), W),
    case("columns", lambda xp, w: present(xp, (w @ ROWS.T) ** 2), W),
    case("vector", lambda xp, v: present(xp, xp.sin(ROWS @ v)), V),
    case("two layers", lambda xp, w: present(xp, xp.sin(xp.sin(ROWS @ w) @ w)), W),
    case("wide", lambda xp, w: present(xp, xp.sin(xp.sin(WIDE @ w) @ w)), normal(1, 12, 12) / 4),
    case("stack", lambda xp, w: present(xp, xp.sin(STACK @ w)), W),
    case("stacks", lambda xp, w: present(xp, xp.sin(STACK @ w)), normal(1, 3, 3, 2)),
    case("own transpose", lambda xp, w: present(xp, (ROWS @ w) @ (ROWS @ w).T), W),
    case("einsum", lambda xp, w: present(xp, xp.einsum("abi,ij->jba", STACK, w) ** 2), W),
    case("unread rows", lambda xp, w: xp.sin(ROWS @ w)[:2], W),
    case("outer", lambda xp, v: present(xp, xp.outer(SERIES, v) ** 2), V),
    case("right-hand sides", lambda xp, w: present(xp, solve(xp, w, ROWS.T)), W),
    case("systems", lambda xp, w: present(xp, solve(xp, w * STACK[:, :3], W)), W / 4),
    case("transform", lambda xp, w: present(xp, abs(xp.fft.fft(ROWS @ w)) ** 2), W),
]
FACTORISATIONS = [
    case("triangular", triangular, W),
    case("leading block", leading_block, W),
    case("leading column", leading_column, W),
    case("one triangle", one_triangle, W),
    case("least squares", lambda xp, w: xp.linalg.lstsq(w, (ROWS @ w).T)[0][:, :2], W + np.eye(3)),
]
SELECTIONS = [
    case("maximum", lambda xp, k: xp.maximum(steep(xp, k), 0.5), K),
    case("minimum", lambda xp, k: xp.minimum(k / KINK, 5.0), K),
    case("max", lambda xp, k: xp.log(k * KINK).max(), K),
    case("min", lambda xp, k: (k / KINK).min(), K),
    case("clip", lambda xp, k: xp.clip(k * BOUNDS, -2, 2), K),
    case("root of a floor", lambda xp, k: xp.sqrt(xp.maximum(k * (KINK - 1.5), 0)), K),
    case("slice", lambda xp, k: steep(xp, k)[1:], K),
    case("stride", lambda xp, k: steep(xp, k)[1::2], K),
    case("gather", lambda xp, k: steep(xp, k)[np.array([3, 1, 1])], K),
    case("overwritten", lambda xp, k: set_at(xp, steep(xp, k), 0, k), K),
    case("scattered", lambda xp, k: set_at(xp, steep(xp, k), np.array([0, 0]), k), K),
    case("repeated index", lambda xp, k: set_at(xp, k * V, np.array([1, 1]), k * SERIES[3:5]), K),
    case("reshaped", lambda xp, k: xp.sin(k * STACK).reshape(6, 6).T[:, 1:5], K),
    case("joined", lambda xp, k: xp.concatenate([steep(xp, k), k * SERIES])[1:7], K),
    case("diagonal", lambda xp, k: xp.trace(xp.sin(k * ROWS[:3])), K),
    case("running sum", lambda xp, k: xp.cumsum(xp.sin(k * SERIES))[:3], K),
    case("sorted", lambda xp, k: xp.sort(xp.sin(k * SERIES))[:5], K),
    case("indicator", lambda xp, k: steep(xp, k) * (xp.floor(k) < KINK), K),
    case("nansum", lambda xp, k: xp.nansum(xp.sin(k * ROWS), 0), K),
]
LEVELLING = [
    *(
        case(name, lambda xp, k, name=name: getattr(xp, name)((BOUNDS - k) / k), K)
        for name in ("tanh", "sigmoid", "erf", "erfc", "arctan")
    ),
    *(
        case(name, lambda xp, k, name=name: getattr(xp, name)(k * xp.log(KINK)), K)
        for name in ("exp", "exp2", "expm1")
    ),
    case("ndtr", lambda xp, k: special(xp, "ndtr")((BOUNDS - k) / k), K),
    case("log_ndtr", lambda xp, k: special(xp, "log_ndtr")((BOUNDS[:3] - k) / k), K),
    case("quotient", lambda xp, k: k / (k * k * BOUNDS), K),
    case("power", lambda xp, k: (k * abs(BOUNDS)) ** -k + k ** abs(BOUNDS), K),
    case("arctan2", lambda xp, k: xp.arctan2(k * BOUNDS, k * k), K),
    case("logaddexp", lambda xp, k: xp.logaddexp(xp.log(steep(xp, k)), k), K),
    case("logsumexp", lambda xp, k: xp.logsumexp(xp.log(steep(xp, k))), K),
    case("root of a limit", lambda xp, k: xp.sqrt(xp.exp(-k * abs(BOUNDS))), K),
    case("product", lambda xp, w: xp.tanh(spoiled(ROWS, (2, 1), value=INF) @ w), W),
]
LOOPS = [
    case("lags", lagged, K),
    case("skipped frames", lambda xp, w: skipping(xp, w, STACK.transpose(1, 2, 0)), W / 3),
    case(
        "skipped under vmap",
        lambda xp, w: xp.vmap(lambda ys: skipping(xp, w, ys))(STACK.reshape(2, 3, 3, 2)),
        W / 3,
    ),
    case("left to right", chain, K),
    case("infinite input", recurrent, normal(1, 12, 12) / 4),
    case("ring", ring, K),
    case(
        "unread outputs", lambda xp, k: xp.scan(lambda c, y: (c * k * y,) * 2, k, SERIES)[1][:3], K
    ),
    case(
        "unused operand",
        lambda xp, k: xp.cond(k > 0, lambda x: x[1:] * k, lambda x: x[:3], steep(xp, k)),
        K,
    ),
    case(
        "while",
        lambda xp, k: xp.while_loop(lambda x: x[1] < 9, lambda x: x * (1 + k), steep(xp, k))[1:],
        K,
    ),
]
GROUPS = {
    "products": PRODUCTS,
    "factorisations": FACTORISATIONS,
    "selections": SELECTIONS,
    "levelling": LEVELLING,
    "loops": LOOPS,
}


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.extended
@pytest.mark.parametrize("group", GROUPS)
def test_two_orders(backend, group):
    for model in GROUPS[group]:
        assert np.isfinite(model.plain(*model.values)).all(), model.label
    check_derivatives(GROUPS[group], backend, order=1 if backend in ("numba", "cupy") else 2)


@pytest.mark.extended
@pytest.mark.parametrize(
    "model", [x for group in GROUPS.values() for x in group], ids=lambda x: x.label
)
def test_jacobians_and_hessians_in_both_modes(model):
    (at,) = model.values
    x = st.tensor("x", at.shape)
    y, direction = model.symbolic(x), normal(0, *at.shape)
    plain = [model.plain(at + step * direction) for step in (1e-6, -1e-6)]
    gradient = st.grad((y**2).sum(), x)
    pulled = [gradient.eval({x: at + step * direction}) for step in (1e-6, -1e-6)]
    for mode in ("forward", "reverse"):
        pairs = (
            (st.jacobian(y, x, mode=mode), plain),
            (st.hessian((y**2).sum(), x, mode=mode), pulled),
        )
        for matrix, (ahead, behind) in pairs:
            found = np.tensordot(matrix.eval({x: at}), direction, at.ndim)
            assert_close(found, (ahead - behind) / 2e-6, 1e-5, mode)


@pytest.mark.parametrize("model", FACTORISATIONS, ids=lambda x: x.label)
def test_derivatives_of_forward_mode(model):
    (at,), x, direction = model.values, st.matrix("x", 3, 3), normal(0, 3, 3)
    first = st.jvp((model.symbolic(x) ** 2).sum(), x, direction)
    expected = slope(lambda w: first.eval({x: w}), at)
    assert_close(st.grad(first, x).eval({x: at}), expected, 1e-5)
    assert_close(st.jvp(first, x, direction).eval({x: at}), (expected * direction).sum(), 1e-5)


def test_forward_mode_keeps_the_nans_of_a_factorisation():
    k, a = st.scalar("k"), spoiled(W @ W.T + np.eye(3), (2, 1))
    solved = st.linalg.solve_triangular(k * np.eye(3), spoiled(V, 1), lower=True)
    for y in (st.linalg.cholesky(a + k * np.eye(3)), solved):
        assert (st.isnan(st.jvp(y, k, 1.0)) == st.isnan(y)).all().eval({k: 1})


@uncompiled
def test_a_zero_that_merely_happens_does_not_absorb(backend):
    x = st.vector("x", 2)
    squared = st.sqrt(x) ** 2
    results = [
        squared.sum(),
        squared[0],
        st.where(x < 5, squared, 0).sum(),
        st.maximum(squared, -1).sum(),
        st.exp(squared).sum(),
        st.tanh(st.sqrt(x) + 800).sum(),
        st.where(x < 5, np.eye(2) @ squared, 0).sum(),
        st.scan(lambda c, y: (c + st.sqrt(y) ** 2, None), 0.0, x)[0],
    ]
    derivatives = [[st.grad(y, x)[0], st.jvp(y, x, np.ones(2))] for y in results]
    assert np.isnan(st.function([x], derivatives, backend=backend)([0.0, 1.0])).all()


@uncompiled
def test_a_nan_that_reaches_the_result_reaches_its_gradient(backend):
    w = st.matrix("w", 12, 12)
    kept = (WIDE @ w)[:5]
    gradients = [st.grad(y, w) for y in (kept.sum(), kept.max())]
    of_sum, of_max = st.function([w], gradients, backend=backend)(np.ones((12, 12)))
    assert np.isnan(of_sum[1]).all() and np.isnan(of_max[1]).all()


@uncompiled
@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_one_row_of_a_jacobian_does_not_spoil_the_others(backend, mode):
    x, v = st.vector("x", 3), st.vector("v", 3)
    both = [st.jacobian(st.sqrt(x), x, mode=mode), st.jacobian((ROWS @ v) ** 2, v, mode=mode)]
    roots, squares = st.function([x, v], both, backend=backend)([0, 1, 4], V)
    assert_close(roots, np.diag([INF, 0.5, 0.25]))
    assert_close(squares, 2 * (ROWS @ V)[:, None] * ROWS)


@uncompiled
def test_one_series_does_not_spoil_the_others_under_vmap(backend):
    w, panel = st.matrix("w", 3, 3), st.tensor("panel", (2, 5, 3))
    gradients = st.vmap(lambda rows: st.grad(st.sin(rows @ w)[:3].sum(), w))(panel)
    data = np.stack([ROWS, np.roll(ROWS, 1, 0)])
    spoilt, found = st.function([w, panel], gradients, backend=backend)(W, data)
    assert np.isnan(spoilt).all()
    assert_close(found, slope(lambda w: np.sin(data[1, :3] @ w).sum(), W), 1e-6)


@uncompiled
def test_what_only_a_loop_of_no_steps_uses(backend):
    k, xs = st.scalar("k"), st.vector("xs", "T")
    last, ys = st.scan(lambda c, x: (c + x * st.sqrt(k), c), st.sqrt(k), xs)
    unread = st.grad(ys.sum() + k, k)
    read = st.grad(st.scan(lambda c, x: (c + x * st.sqrt(k), c), k, xs)[0], k)
    f = st.function([k, xs], [unread, read, st.grad(last, k)], backend=backend)
    assert_close(f(0.0, []), [1.0, 1.0, INF])


@numba_extended
def test_convolutions_and_pools(backend):
    images, kernel = spoiled(normal(1, 2, 2, 7, 7), (0, 1, 6, 6)), st.tensor("kernel", (2, 2, 3, 3))

    def loss(data, kept):
        y = st.nn.conv_transpose(st.nn.avg_pool(st.sin(st.nn.conv(data, kernel)), (1, 1)), kernel)
        return (st.where(kept(y), y, 0) ** 2).sum() if kept else y

    at = {kernel: normal(2, 2, 2, 3, 3) / 3}
    is_present = ~np.isnan(loss(images, None).eval(at))
    first = st.grad(loss(images, lambda y: ~st.isnan(y)), kernel)
    clean = st.grad(loss(np.nan_to_num(images), lambda _: is_present), kernel)
    found, second = st.function([kernel], [first, st.grad(first.sum(), kernel)], backend=backend)(
        at[kernel]
    )
    assert_close(found, clean.eval(at))
    assert_close(second, st.grad(clean.sum(), kernel).eval(at))


@uncompiled
def test_rules_that_users_write(backend):
    @st.custom_gradient
    def layer(x, w):
        y = st.sin(x @ w)
        return y, lambda d: ((d * st.cos(x @ w)) @ w.T, x.T @ (d * st.cos(x @ w)))

    cube = st.custom_op(lambda x: x**3, backward=lambda d, y, x: 3 * d * x**2)
    level = st.custom_op(np.tanh, derivatives=lambda y, x: 1 - y * y)
    w = st.matrix("w", 3, 3)
    inner = st.nn.clip_grad_norm(st.nn.clip_grad_value(st.sin(ROWS @ w), -1e3, 1e3), 1e3)
    y = present(st, cube(layer(inner, w))).sum() + level(w[0, 0] * BOUNDS).sum()

    def plain(w):
        return np.nansum(np.sin(np.sin(ROWS @ w) @ w) ** 3) + np.tanh(w[0, 0] * BOUNDS).sum()

    assert_close(st.function([w], st.grad(y, w), backend=backend)(W), slope(plain, W), 1e-6)


def test_slices_that_cover_an_array_need_no_mask():
    u = st.vector("u", 500)

    def step(u, _):
        inner = u[1:-1] + 0.1 * st.sin(u[2:] - 2 * u[1:-1] + u[:-2])
        return st.concatenate([u[:1], inner, u[-1:]]), None

    gradient = st.grad((st.scan(step, st.sin(u), length=5)[0] ** 2).sum(), u)
    # What is left chooses by position, at the ends of a shifted slice.
    source = st.emit([u], gradient).split("def ", 1)[1]
    assert all("iota(" in test for test in re.findall(r"where\(([^,]*)", source))


@pytest.mark.parametrize("backend", ["python", "numba", "cupy"])
def test_products_of_small_matrices_drop_their_masked_terms(backend, request):
    if backend == "cupy":
        request.getfixturevalue("emulated")
    w, used = st.matrix("w", 3, 4), st.vector("used", 3, "bool")
    h, hs = st.vector("h", 4), st.matrix("hs", 2, 4)
    results = (w @ h, h @ w.T, hs @ w.T, (w @ hs.T).T)
    losses = [st.where(used, y, 0.0).sum() for y in results]
    gradients = [st.grad(loss, x) for loss, x in zip(losses, (h, h, hs, hs), strict=True)]
    f = st.function([w, h, hs, used], gradients, backend=backend)
    assert "matmul_times" in f.source
    weights, mask = np.random.default_rng(0).normal(size=(3, 4)), np.array([True, False, True])
    for place, value in (((0, 0), 1.0), (1, np.nan), ((2, 1), np.inf), ((0, 3), np.nan)):
        weights[place] = value
        for found in f(weights, np.ones(4), np.ones((2, 4)), mask):
            found = found.get() if backend == "cupy" else found
            np.testing.assert_allclose(found, np.broadcast_to(weights[mask].sum(0), found.shape))


@pytest.mark.parametrize("backend", ["python", "numba"])
def test_a_small_gradient_times_a_larger_matrix_drops_its_masked_terms(backend):
    w, h, used = st.matrix("w", 24, 20), st.vector("h", 20), st.vector("used", 24, "bool")
    f = st.function([w, h, used], st.grad(st.where(used, h @ w.T, 0.0).sum(), h), backend=backend)
    weights, mask = np.random.default_rng(0).normal(size=(24, 20)), np.arange(24) % 3 > 0
    weights[~mask] = np.nan
    assert "times_matrix(" in f.source
    np.testing.assert_allclose(f(weights, np.ones(20), mask), weights[mask].sum(0))
    weights[1, 2] = np.nan
    np.testing.assert_allclose(f(weights, np.ones(20), mask), weights[mask].sum(0))
