import itertools

import mpmath
import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose

import symtensor as st
from tests.helpers import Case, check_derivatives, evaluate, normal
from tests.helpers.cuda.running import on_host

POSITIVE, CHANCE = [np.nan, -1, 0, 0.5, 1, 2.5, 40], [np.nan, -0.1, 0, 0.3, 1, 1.1]
#: For each family, values of each shape. The one before the last is an ordinary one.
SHAPES = {
    **{name: [] for name in ("norm", "laplace", "logistic", "cauchy", "expon")},
    **{name: [POSITIVE] for name in ("lognorm", "gamma", "invgamma", "weibull_min", "poisson")},
    "t": [[np.inf, *POSITIVE]],
    "beta": [POSITIVE, POSITIVE],
    "genextreme": [[np.nan, -1, -0.25, 1e-9, 1, 2, 0, 0.25]],
    "bernoulli": [[*CHANCE, 0.6, 0.9]],
    "binom": [[-1, 0, 1, 2.5, 12, 40], [*CHANCE, 0.6, 0.9]],
    "nbinom": [POSITIVE, [*CHANCE, 0.6, 0.9]],
}
POINTS = [np.nan, -np.inf, -4, -1, 0, 0.25, 0.5, 1, 3, 4, 12, np.inf]


def is_discrete(name):
    return hasattr(getattr(scipy.stats, name), "pmf")


def methods(name):
    density = "pmf" if is_discrete(name) else "pdf"
    return [f"log{density}", "logcdf", "logsf", density, "cdf", "sf"]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.extended
def test_values_and_edge_values_are_scipys(name):
    scales = [] if is_discrete(name) else [[-1, 0, 1, 2]]
    grid = np.array(list(itertools.product(POINTS, *SHAPES[name], [0, 1], *scales))).T
    for method in methods(name):
        found = getattr(getattr(st.stats, name), method)(*grid).eval()
        wanted = getattr(getattr(scipy.stats, name), method)(*grid)
        is_same = np.isclose(found, wanted, rtol=1e-10, atol=1e-15, equal_nan=True)
        if method.startswith("log"):
            # SciPy takes the logs of some numbers that have underflowed.
            is_same |= (found < -700) & (wanted < -700)
        if method == "logcdf":
            # Of a count above the support it gives 0, even if the shapes are not allowed.
            is_same |= np.isnan(found) & np.isnan(getattr(scipy.stats, name).logsf(*grid))
        if method[-3:] in ("pdf", "pmf"):
            # It also has inf - inf for some densities at infinity.
            is_same |= np.isinf(grid[0]) & np.isnan(wanted) & np.isin(found, [0, -np.inf])
        assert is_same.all(), (method, np.c_[grid.T, found, wanted][~is_same][:8])


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.extended
def test_two_orders_of_derivatives(name):
    shapes = [float(values[-2]) for values in SHAPES[name]]
    if name == "binom":
        shapes[0] = 12
    points = np.array([0, 1, 7][: 2 if name == "bernoulli" else 3])
    values = (points, *shapes)
    if not is_discrete(name):
        values = (np.array([0.2, 0.6, 1.5]), *shapes, 0.1, 1.7)
    pairs = [
        (method, *(getattr(getattr(xp, name), method) for xp in (st.stats, scipy.stats)))
        for method in methods(name)[: 2 if name == "bernoulli" else 3]
    ]
    check_derivatives([Case(*pair, values) for pair in pairs], "numpy")


def upper_gamma(a, x):
    return mpmath.gammainc(a, x, mpmath.inf, regularized=True)


def lower_gamma(a, x):
    return mpmath.gammainc(a, 0, x, regularized=True)


def lower_beta(a, b, x):
    return mpmath.betainc(a, b, 0, x, regularized=True)


FAR_TAILS = [
    ("norm.logsf", (50,), lambda x: mpmath.ncdf(-x)),
    ("t.logcdf", (-1e200, 3), lambda x, n: lower_beta(n / 2, 0.5, n / (n + x * x)) / 2),
    ("t.logsf", (300, 900), lambda x, n: lower_beta(n / 2, 0.5, n / (n + x * x)) / 2),
    (
        "t.logpdf",
        (3, 1e12),
        lambda x, n: (1 + x * x / n) ** (-(n + 1) / 2) / mpmath.beta(n / 2, 0.5) / mpmath.sqrt(n),
    ),
    ("cauchy.logsf", (1e200,), lambda x: mpmath.atan(1 / x) / mpmath.pi),
    ("cauchy.logpdf", (1e200,), lambda x: 1 / (1 + x * x) / mpmath.pi),
    ("logistic.logpdf", (-900,), lambda x: mpmath.sech(x / 2) ** 2 / 4),
    ("gamma.logsf", (5000, 2.5), lambda x, a: upper_gamma(a, x)),
    ("gamma.logcdf", (1e-9, 70), lambda x, a: lower_gamma(a, x)),
    ("invgamma.logcdf", (1e-4, 2.5), lambda x, a: upper_gamma(a, 1 / x)),
    ("beta.logsf", (0.99, 2, 400), lambda x, a, b: lower_beta(b, a, 1 - x)),
    ("weibull_min.logcdf", (1e-100, 5), lambda x, c: -mpmath.expm1(-(x**c))),
    ("genextreme.logsf", (1e99, -0.1), lambda x, c: -mpmath.expm1(-((1 - c * x) ** (1 / c)))),
    ("poisson.logsf", (400, 2), lambda k, mu: lower_gamma(k + 1, mu)),
    ("binom.logcdf", (3, 5000, 0.4), lambda k, n, p: lower_beta(n - k, k + 1, 1 - p)),
    (
        "nbinom.logpmf",
        (4, 1e12, 1 - 2.0**-38),
        lambda k, n, p: mpmath.binomial(n + k - 1, k) * p**n * (1 - p) ** k,
    ),
]


def far_tails():
    """Variables for the last arguments, and the logs with their derivatives for those."""
    last = [st.scalar("last") for _ in FAR_TAILS]
    logs = []
    for (path, arguments, _), x in zip(FAR_TAILS, last, strict=True):
        family, method = path.split(".")
        logs.append(getattr(getattr(st.stats, family), method)(*arguments[:-1], x))
    values = {x: float(row[1][-1]) for x, row in zip(last, FAR_TAILS, strict=True)}
    return values, [(y, st.grad(y, x)) for y, x in zip(logs, last, strict=True)]


def check_far_tails(results):
    with mpmath.workdps(60):
        for (path, arguments, exact), (value, slope) in zip(FAR_TAILS, results, strict=True):
            *fixed, x = map(mpmath.mpf, arguments)
            step = x * mpmath.mpf(10) ** -25
            here, ahead = (mpmath.log(exact(*fixed, point)) for point in (x, x + step))
            assert_allclose(value, float(here), rtol=1e-13, err_msg=path)
            wanted = float((ahead - here) / step)
            assert_allclose(slope, wanted, rtol=1e-10, atol=1e-14 / abs(float(x)), err_msg=path)


@pytest.mark.parametrize("backend", ["numpy", pytest.param("numba", marks=pytest.mark.extended)])
def test_far_tails_against_mpmath(backend):
    check_far_tails(evaluate(*far_tails(), backend))


@pytest.mark.extended
def test_far_tails_on_cuda(cupy):
    check_far_tails(on_host(evaluate(*far_tails(), "cupy")))


def test_distributions_of_vectors():
    root = normal(0, 3, 3)
    cov, mean, x = root @ root.T + np.eye(3), normal(1, 3), normal(2, 5, 3)
    shares, alpha = np.random.default_rng(0).dirichlet([1, 2, 3], 4).T, [0.5, 1, 4]
    counts = [[1, 0, 3], [2, 2, 0], [1, 1, 1], [-1, 2, 3]]
    calls = [
        *(("multivariate_normal", "logpdf", (y, mean, cov)) for y in (x, x[0], normal(3, 2, 4, 3))),
        ("multivariate_normal", "pdf", (x, mean, 2.0)),
        ("multivariate_normal", "logpdf", (x, mean, [1, 2, 3])),
        ("multivariate_normal", "logpdf", (x[:, 0], 0.5, 2.0)),
        *(("dirichlet", "logpdf", (y, alpha)) for y in (shares, shares[:2], shares[:, 0])),
        ("dirichlet", "pdf", ([0.5, 0, 0.5], alpha)),
        *(("multinomial", "logpmf", (counts, 4, p)) for p in ([0.2, 0.3, 0.5], [0.5, 0, 0.5])),
    ]
    for name, method, arguments in calls:
        ours, theirs = (getattr(getattr(xp, name), method) for xp in (st.stats, scipy.stats))
        assert_allclose(ours(*arguments).eval(), theirs(*arguments), rtol=1e-12, strict=True)
    covs = cov * np.arange(1, 6)[:, None, None]
    wanted = [scipy.stats.multivariate_normal.logpdf(x[i], mean, covs[i]) for i in range(5)]
    assert_allclose(st.stats.multivariate_normal.logpdf(x, mean, covs).eval(), wanted)
    assert np.isnan(st.stats.multinomial.logpmf([1, 3], 4, [0.5, 0.6]).eval())
    with pytest.raises(ValueError, match="first axis"):
        st.stats.dirichlet.logpdf(shares.T[:3], alpha).eval()


def test_arguments_are_scipys():
    assert_allclose(st.stats.t(4, scale=2).sf(1).eval(), scipy.stats.t(4, scale=2).sf(1))
    assert st.stats.gamma.logpdf(np.float32(2), a=3).dtype == np.float32
    with pytest.raises(TypeError, match=r"\(df, loc=0, scale=1\).*'df'.*test_stats.py"):
        st.stats.t.logpdf(1.0)


def test_a_missing_observation_that_is_dropped_adds_nothing_to_the_gradient():
    x, df = st.vector("x"), st.scalar("df")
    total = st.where(st.isnan(x), 0, st.stats.t.logsf(x, df) + st.stats.t.logpdf(x, df)).sum()
    slopes = [st.grad(total, df).eval({x: data, df: 3}) for data in ([1, np.nan], [1])]
    assert_allclose(*slopes, equal_nan=False)
