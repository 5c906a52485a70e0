"""Compiled arithmetic overflows, vanishes and crosses edges only where NumPy's does."""

from fractions import Fraction

import numpy as np
import pytest

import symtensor as st
from tests.helpers import numba_extended

#: A product of any of these with itself is inexact.
VALUES = np.abs(np.random.default_rng(0).standard_normal(200)) + 0.1


def edges(xp, x, y):
    """Each of these changes if a product fuses, given that x == y."""
    gaps = (x * k * x - y * k * y for k in 1 + np.arange(1, 20, dtype=x.dtype) / 32)
    return [
        xp.sqrt(next(gaps)),
        xp.log(abs(next(gaps))),
        xp.sign(next(gaps)),
        xp.floor(next(gaps)),
        xp.ceil(-next(gaps)),
        next(gaps) % 1,
        next(gaps) == 0,
        next(gaps).astype(bool),
        (next(gaps) * 1e30).astype("int64"),
        1 / next(gaps),
        next(gaps) / (x - y),
        xp.maximum(next(gaps), 0),
        xp.arccos(1 + 1e20 * next(gaps)),
        next(gaps) ** 1.5,
        xp.exp(1e30 * next(gaps)),
        xp.sqrt(xp.where(x > 0, x * x, y) - y * y),
        xp.sign(xp.tanh(next(gaps))),
        xp.sign(xp.stack([x, x * 3]).prod(0) - xp.stack([y, y * 3]).prod(0)),
    ]


SHAPES = [("float64", ()), ("float32", (5,)), ("float64", ("n",)), ("float32", ("n",))]


@pytest.mark.parametrize(("dtype", "shape"), SHAPES)
@numba_extended
def test_products_round_before_an_edge(backend, dtype, shape):
    x, y = st.tensor("x", shape, dtype), st.tensor("y", shape, dtype)
    f = st.function([x, y], edges(st, x, y), backend=backend)
    for values in VALUES[:20].astype(dtype).reshape(-1, *(5 for _ in shape)):
        with np.errstate(all="ignore"):
            np.testing.assert_equal(list(f(values, values)), edges(np, values, values))


def test_floor_sees_what_numpy_would(backend):
    x, tenths = st.vector("x", "n"), np.arange(100) / 10
    f = st.function([x], st.floor(x * 10 - 3), backend=backend)
    np.testing.assert_array_equal(f(tenths), np.floor(tenths * 10 - 3))


@numba_extended
def test_edges_are_seen_through_memory_loops_and_branches(backend):
    def gap(x, y, k):
        return x * (x + k) - y * (y + k)

    x, y = st.vector("x", "n"), st.vector("y", "n")
    z, w = x + 1j * x[::-1], y + 1j * y[::-1]
    carried = st.scan(lambda c, p: (gap(*p, 1), st.sign(c)), gap(x[0], y[0], 2), (x, y))
    history = st.scan(lambda c, p: (c + gap(*p, 3), c), 0.0, (x, y))
    fed = st.scan(lambda c, g: (c + (g != 0), None), 0, gap(x, y, 4))[0]
    repeated = st.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, gap(x, y, s[0] + 5)), (0, x))
    zeros = [
        carried[1],
        st.sign(history[1]),
        fed,
        st.sign(repeated[1]),
        st.sign(st.cond(x[0] > 0, lambda: gap(x, y, 8), lambda: x)),
        st.sign(st.concatenate([gap(x, y, 9)[::-1], gap(x, y, 10)])[st.argsort(x)]),
        st.sign(st.zeros_like(x).at[st.argsort(x)].add(gap(x, y, 11))),
        st.sign(gap(x, y, 12) @ x),
        st.argmax(gap(x, y, 13)),
        st.argsort(gap(x, y, 14)) - st.arange(x.shape[0]),
        st.sqrt(z * z - w * w),
        z * x - w * y != 0,
    ]
    for i, found in enumerate(st.function([x, y], zeros, backend=backend)(VALUES, VALUES)):
        assert not found.any(), i


def test_a_backward_loop_takes_the_branch_of_the_forward_one(backend):
    def step(total, pair):
        gap = pair[0] * pair[0] - pair[1] * pair[1]
        return st.cond(gap == 0, lambda: total + k, lambda: total - k), None

    k, x, y = st.scalar("k"), st.vector("x", "n"), st.vector("y", "n")
    total = st.scan(step, 0.0, (x, y), checkpoint=16)[0]
    f = st.function([k, x, y], [total, st.grad(total, k)], backend=backend)
    assert list(f(1.0, VALUES, VALUES)) == [200, 200]


def test_products_that_meet_no_edge_may_fuse():
    x, y = st.vector("x", "n"), st.vector("y", "n")
    source = st.emit([x, y], [st.tanh(x * 3 + y).sum(), st.sqrt(x * y - 1), st.sqrt(y * y)])
    assert source.count("rounded(") == 1
    assert "rounded(x * y) - 1.0" in source


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_small_powers_round_once_before_an_edge(backend, dtype):
    x, exponents = st.vector("x", "n", dtype), (3, 4, -2, -0.5)
    f = st.function([x], [st.maximum(x**p, -np.inf) for p in exponents], backend=backend)
    limits = np.finfo(dtype)
    special = np.array([0, np.inf, np.nan, 1, 4, limits.max], dtype)
    special = np.concatenate([special, -special])
    with np.errstate(all="ignore"):
        for found, p in zip(f(special), exponents, strict=True):
            np.testing.assert_allclose(found, special**p, rtol=float(limits.eps))
    if backend in ("numba", "cupy"):
        values = VALUES.astype(dtype)
        for found, p in zip(f(values), exponents[:3], strict=False):
            exact = [float(Fraction(float(value)) ** p) for value in values]
            np.testing.assert_array_equal(found, np.array(exact, dtype))
        np.testing.assert_array_equal(f(values)[3], (np.longdouble(values) ** -0.5).astype(dtype))


def fails(function, *arguments):
    try:
        function(*arguments)
    except np.linalg.LinAlgError:
        return True
    return False


@pytest.mark.parametrize("backend", ["numba"])
@pytest.mark.parametrize(
    ("n", "dtype"), [(2, "float64"), (3, "float64"), (4, "float32"), (10, "float64")]
)
def test_exactly_singular_matrices_are_refused(backend, n, dtype):
    a, rng = st.matrix("a", n, n, dtype), np.random.default_rng(n)
    solve = st.function([a], st.linalg.solve(a, a[0]), backend=backend)
    sign = st.function([a], st.linalg.slogdet(a)[0], backend=backend)
    assert n == 2 or fails(solve, np.arange(1, n * n + 1).reshape(n, n))
    for _ in range(40):
        scales = 2.0 ** rng.integers(-30, 30, n)
        matrix = rng.integers(-9, 10, (n, n - 1)) @ rng.integers(-3, 4, (n - 1, n)) * scales
        assert fails(solve, matrix)
        assert sign(matrix) == 0
    # One that is nearly singular still has its solution.
    nearly = np.ones((n, n)) + np.diag(np.arange(n) * 4 * np.finfo(dtype).eps)
    assert not fails(solve, nearly)
    assert sign(nearly) == 1


@pytest.mark.parametrize("size", [3, "n"])
def test_cholesky_refuses_a_pivot_that_cancels(backend, size):
    a = st.matrix("a", size, size)
    cholesky = st.function([a], st.linalg.cholesky(a), backend=backend)
    for x in VALUES[:20]:
        assert fails(cholesky, [[1, x, 0], [x, x * x, 0], [0, 0, 1]])


def test_the_square_of_a_1_by_1_matrix_is_its_product(backend):
    x = st.tensor("x", (1, 1))
    f = st.function([x], x**2, backend=backend)
    assert [f([[value]]).item() for value in VALUES] == list(VALUES * VALUES)
