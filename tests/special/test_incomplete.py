"""The functions that only `st.special` has, against SciPy at edge values and mpmath elsewhere."""

import itertools

import mpmath
import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import symtensor as st
from tests.helpers import evaluate, uncompiled
from tests.helpers.cuda.running import check

EDGES = [np.nan, -np.inf, -1.5, 0.0, 0.25, 1.0, 2.0, 30.0, np.inf]
ARITY = {"gamma": 1, "ndtri": 1, "erfcx": 1, "i0e": 1, "i1e": 1, "log_expit": 1, "xlog1py": 2}
ARITY |= {"betaln": 2, "gammainc": 2, "gammaincc": 2, "stdtr": 2, "betainc": 3}


def lower_beta(a, b, x):
    """By a series of positive terms, as mpmath's own cancels for large shapes."""
    if x > (a + 1) / (a + b + 2):
        return 1 - lower_beta(b, a, 1 - x)
    series = mpmath.hyp2f1(a + b, 1, a + 1, x, maxterms=10**6)
    return x**a * (1 - x) ** b * series / (a * mpmath.beta(a, b))


def student(df, t):
    if abs(t) < 1e-3:
        series = mpmath.hyp2f1(0.5, (df + 1) / 2, 1.5, -t * t / df)
        return 0.5 + t * series / (mpmath.sqrt(df) * mpmath.beta(df / 2, 0.5))
    tail = lower_beta(df / 2, mpmath.mpf(0.5), df / (df + t * t)) / 2
    return tail if t < 0 else 1 - tail


#: For each function, mpmath's and some points.
EXACT = {
    "gamma": (mpmath.gamma, [0.01, 1.0, 4.5, 100.0, -2.5]),
    "ndtri": (lambda p: mpmath.sqrt(2) * mpmath.erfinv(2 * p - 1), [1e-9, 0.09, 0.11, 0.6, 0.999]),
    "erfcx": (lambda x: mpmath.exp(x * x) * mpmath.erfc(x), [-20, -1, 0, 3, 8.4, 8.5, 1e3]),
    "i0e": (lambda x: mpmath.besseli(0, x) * mpmath.exp(-abs(x)), [0.01, -3, 19.9, 20.1]),
    "i1e": (lambda x: mpmath.besseli(1, x) * mpmath.exp(-abs(x)), [0.01, -3, 19.9, -20.1]),
    "xlog1py": (lambda x, y: x * mpmath.log1p(y), [(2, 1e-9), (0, 3), (-1, -0.5)]),
    "betaln": (
        lambda a, b: mpmath.log(mpmath.beta(a, b)),
        [(0.1, 3), (2, 2), (40, 40), (0.5, 1e9), (1e5, 7)],
    ),
    "gammainc": (
        lambda a, x: mpmath.gammainc(a, 0, x, regularized=True),
        [(0.01, 0.5), (1, 1e-9), (3, 3.9), (3, 4.1), (50, 1), (2000, 2010), (2, 40)],
    ),
    "gammaincc": (
        lambda a, x: mpmath.gammainc(a, x, mpmath.inf, regularized=True),
        [(0.02, 1e-5), (0.01, 1.02), (1.5, 600), (7.5, 0.1), (300.5, 280)],
    ),
    "betainc": (
        lower_beta,
        [
            (0.1, 0.2, 0.3),
            (2, 3, 0.9),
            (1, 1, 0.4),
            (40, 2, 0.01),
            (300, 500, 0.38),
            (3, 0.01, 0.9),
        ],
    ),
    "stdtr": (
        student,
        [(3, 0), (3, 0.03), (3, 0.05), (0.5, -1e9), (4, 2), (30, -25), (1e6, -1.5), (1e4, -9)],
    ),
}


def two_orders(name, count):
    """Variables, and a function's value, first derivatives and second derivatives."""
    xs = [st.vector(f"x{i}", "n") for i in range(count)]
    y = getattr(st.special, name)(*xs)
    first = st.grad(y.sum(), xs)
    return xs, [y, *first, *(d for i, g in enumerate(first) for d in st.grad(g.sum(), xs[i:]))]


def columns(points):
    return np.array(points, float).reshape(len(points), -1).T


@uncompiled
@pytest.mark.parametrize("name", ARITY)
@pytest.mark.extended
def test_edge_values_are_scipys(name, backend):
    grid = columns(list(itertools.product(EDGES, repeat=ARITY[name])))
    xs = [st.vector(f"x{i}", "n") for i in range(len(grid))]
    # SciPy's own function finds ours.
    found = evaluate(dict(zip(xs, grid, strict=True)), getattr(scipy.special, name)(*xs), backend)
    wanted = getattr(scipy.special, name)(*grid)
    is_same = np.isclose(found, wanted, rtol=1e-13, atol=0, equal_nan=True)
    if name == "betaln":
        is_same |= (grid <= 0).any(0) & ~np.isfinite(wanted) & ~np.isfinite(found)
    assert is_same.all(), np.c_[grid.T, found, wanted][~is_same]


@pytest.mark.parametrize("name", EXACT)
@pytest.mark.extended
def test_two_orders_against_mpmath(name):
    exact, points = EXACT[name]
    grid = columns(points)
    xs, outputs = two_orders(name, len(grid))
    found = np.array(evaluate(dict(zip(xs, grid, strict=True)), outputs, "python"))
    units = np.eye(len(grid), dtype=int)
    orders = [*units, *(a + b for a, b in itertools.combinations_with_replacement(units, 2))]
    with mpmath.workdps(40):
        for point, ours in zip(grid.T, found.T, strict=True):
            at = list(map(mpmath.mpf, point))
            assert_allclose(ours[0], float(exact(*at)), rtol=2e-13, err_msg=str(point))
            wanted = [float(mpmath.diff(exact, at, tuple(map(int, n)))) for n in orders]
            slack = 1e-13 * np.abs(wanted).max()
            assert_allclose(ours[1:], wanted, rtol=1e-10, atol=slack, err_msg=str(point))


@pytest.mark.slow
def test_compiled_values_over_wide_ranges():
    random = np.random.default_rng(0)
    a, b = np.exp(random.uniform(-5, 12, (2, 2000)))
    spread = random.normal(size=2000) * 3
    gammas = a * np.exp(spread / np.sqrt(a + 0.5))
    shares = scipy.special.expit(np.log(a / b) + spread * np.sqrt(1 / (a + 0.5) + 1 / (b + 0.5)))
    small = np.geomspace(5e-324, 0.5, 999)
    arguments = {
        "gammainc": (a, gammas),
        "gammaincc": (a, gammas),
        "betainc": (a, b, shares),
        "stdtr": (a, spread),
        "ndtri": (np.r_[small, 0.5 + 1e-16, 1 - small[small > 1e-16]],),
        "erfcx": (spread * abs(spread) / 4,),
        "i0e": (spread**3,),
        "i1e": (spread**3,),
        "gamma": (spread * 5,),
    }
    f = st.jit(lambda given: {name: getattr(st.special, name)(*x) for name, x in given.items()})
    found = f(arguments)
    for name, values in arguments.items():
        tolerance = 1e-13 if len(values) == 1 else 2e-11
        wanted = getattr(scipy.special, name)(*values)
        assert_allclose(found[name], wanted, tolerance, 1e-300, err_msg=name)


def test_tiny_shapes_keep_six_digits():
    a, b, x = columns(list(itertools.product(10.0 ** -np.arange(3, 40, 2), [1e-9, 4], [1e-9, 0.1])))
    found = st.stats.gamma.sf(x, a).eval(), st.stats.beta.sf(x, a, b).eval()
    wanted = scipy.special.gammaincc(a, x), scipy.special.betaincc(a, b, x)
    assert_allclose(found, wanted, rtol=1e-6)


@pytest.mark.extended
def test_on_cuda(cupy):
    inputs, outputs, values = [], [], []
    for name in EXACT:
        grid = columns(EXACT[name][1])
        xs = [st.vector(f"{name}{i}", name) for i in range(len(grid))]
        y = getattr(st.special, name)(*xs)
        inputs += xs
        outputs += [y, st.grad(y.sum(), xs[0])]
        values += list(grid)
    check(inputs, outputs, values)


@uncompiled
def test_derivatives_at_the_ends_and_in_loops(backend):
    a, x = st.scalar("a"), st.vector("x", 3)
    y = st.special.gammainc(a, x).sum()
    looped = st.scan(lambda total, point: (total + st.special.gammainc(a, point), None), 0.0, x)[0]
    outputs = [st.grad(total, [a, x]) for total in (y, looped)]
    wanted = float(mpmath.diff(lambda a: mpmath.gammainc(a, 0, 2, regularized=True), 1))
    for d_a, d_x in evaluate({a: 1.0, x: [0, 2, np.inf]}, outputs, backend):
        assert_allclose([d_a, *d_x], [wanted, 1, np.exp(-2), 0], rtol=1e-13)


def test_orders_dimensions_and_weights():
    x = np.array([2.25, 3.0, 80.0])
    assert_allclose(st.special.polygamma(2, x).eval(), scipy.special.polygamma(2, x))
    assert_allclose(st.special.multigammaln(x, 4).eval(), scipy.special.multigammaln(x, 4))
    with pytest.raises(ValueError, match=r"a > \(d - 1\) / 2"):
        st.special.multigammaln(x, 6)
    assert st.special.betainc(2, 3.0, np.float32(0.5)).dtype == np.float32

    logs, b = np.array([[1.0, 2.0, 3.0], [-1.0, 1000.0, 0.0]]), st.vector("b", 3)
    weights, y = np.array([-0.5, 0.0, 2.0]), st.logsumexp(logs, 1, b=b)
    assert_allclose(y.eval({b: weights}), scipy.special.logsumexp(logs, 1, b=weights))
    slopes = np.exp(logs[0]) / (weights @ np.exp(logs[0]))
    assert_allclose(st.grad(y[0], b).eval({b: weights}), slopes)
