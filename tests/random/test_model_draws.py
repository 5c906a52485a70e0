"""The draws that simulate from a fitted model, against SciPy's distributions."""

import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

import symtensor as st
from tests.helpers import evaluate
from tests.helpers.cuda.running import check

KEY, COUNT = st.random.key(3), 40_000


@pytest.mark.parametrize("mean", [0.2, 9.9, 10, 47.3, 1e5, 1e13])
def test_poisson(mean):
    draws, law = st.random.poisson(KEY, mean, COUNT).eval(), scipy.stats.poisson(mean)
    edges = np.unique(np.floor(mean + np.sqrt(mean) * np.linspace(-3, 3, 25)).clip(0))
    expected = COUNT * np.diff([0, *law.cdf(edges), 1])
    counts = np.bincount(np.searchsorted(edges, draws), minlength=len(expected))
    assert scipy.stats.chisquare(counts, expected).pvalue > 1e-3


@pytest.mark.parametrize("df", [0.3, 4, np.inf])
def test_t(df):
    assert (
        scipy.stats.kstest(st.random.t(KEY, df, COUNT).eval(), scipy.stats.t(df).cdf).pvalue > 1e-3
    )


@pytest.mark.extended
def test_dirichlet_and_its_gradient():
    alpha = st.vector("alpha", 3)
    draws = st.random.dirichlet(KEY, alpha, COUNT)
    shares, slope = evaluate(
        {alpha: [0.5, 2, 1.5]}, [draws, st.grad(draws[:, 0].mean(), alpha)], "numpy"
    )
    assert_allclose(shares.sum(1), 1)
    assert scipy.stats.kstest(shares[:, 0], scipy.stats.beta(0.5, 3.5).cdf).pvalue > 1e-3
    assert_allclose(slope, np.array([3.5, -0.5, -0.5]) / 16, rtol=0.03)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_multivariate_normal(rank):
    root = np.array([[1, 0.3, 0], [-0.7, 1, 0.2], [0.1, 0.6, 1]])[:, :rank]
    draws = st.random.multivariate_normal(KEY, [1, 2, 3], root @ root.T, COUNT).eval()
    assert_allclose(draws.mean(0), [1, 2, 3], atol=0.03)
    assert_allclose(np.cov(draws.T), root @ root.T, atol=0.04)


def test_categorical_with_a_size():
    chances = np.array([[0.1, 0.5], [0.9, 0.5]])
    draws = st.random.categorical(KEY, np.log(chances), 0, size=(COUNT, 2)).eval()
    assert_allclose(draws.mean(0), chances[1], atol=0.01)


def every_draw():
    x = st.vector("x", "n")
    return x, [
        st.random.poisson(KEY, x),
        st.random.standard_t(KEY, x + 1),
        st.random.dirichlet(KEY, x + 1, 2),
        st.random.multivariate_normal(KEY, x, st.diag(x), (2, 2)),
    ]


@pytest.mark.parametrize("backend", ["python", pytest.param("numba", marks=pytest.mark.slow)])
def test_the_emitted_source_draws_the_same(backend):
    x, draws = every_draw()
    found, wanted = (evaluate({x: [0, 3, 50]}, draws, each) for each in (backend, "numpy"))
    assert_array_equal(found[0], wanted[0], strict=True)
    for a, b in zip(found, wanted, strict=True):
        assert_allclose(a, b)


@pytest.mark.slow
def test_on_cuda(cupy):
    x, draws = every_draw()
    check([x], draws, [np.array([0.0, 3, 50])])


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("poisson", (-1,)),
        ("poisson", (np.nan,)),
        ("t", (0,)),
        ("dirichlet", ([1, 0],)),
        ("multivariate_normal", ([0, 0], [[1, 2], [2, 1]])),
        ("multivariate_normal", ([0, 0], [[1, 0.5], [0, 1]])),
        ("multivariate_normal", ([0, 0], np.eye(3))),
    ],
)
def test_bad_parameters(name, arguments):
    with pytest.raises(ValueError, match=r"must.*test_model_draws.py"):
        getattr(st.random, name)(KEY, *arguments).eval()
