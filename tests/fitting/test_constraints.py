import pickle

import numpy as np
import pytest
import scipy.linalg
import scipy.stats
from numpy.testing import assert_allclose

import symtensor as st
from symtensor.constraints import between, ordered, positive, positive_definite, simplex, stationary
from tests.helpers import normal, slope

pytestmark = pytest.mark.usefixtures("evaluated")
ROOT = normal(0, 2, 3, 3)


def is_stationary(phi):
    return abs(scipy.linalg.eigvals(scipy.linalg.companion([1, *-np.atleast_1d(phi)]))).max() < 1


def everything(x):
    return x


#: A start, a test of the constraint, and the elements that determine the rest.
CASES = {
    "positive": (positive([2.0, 1e-9]), lambda x: x > 0, everything),
    "between": (between([0.1, 2], [0, -1], 3), lambda x: (x > [0, -1]) & (x < 3), everything),
    "above": (between(4, 2, np.inf), lambda x: x > 2, everything),
    "below": (between(-4, -np.inf, 2), lambda x: x < 2, everything),
    "simplex": (
        simplex([[0.2, 0.3, 0.5], [0.9, 0.05, 0.05]]),
        lambda x: np.allclose(x.sum(1), 1) & (x > 0),
        lambda x: x[:, :-1],
    ),
    "long simplex": (
        simplex(np.full(20, 0.05)),
        lambda x: np.isclose(x.sum(), 1),
        lambda x: x[:-1],
    ),
    "ordered": (ordered([-1, 0.5, 4]), lambda x: np.diff(x) > 0, everything),
    "positive_definite": (
        positive_definite(ROOT @ ROOT.mT),
        lambda x: np.linalg.eigvalsh(x) > 0,
        lambda x: x[:, np.tri(3, dtype=bool)],
    ),
    "stationary": (stationary([0.5, -0.3, 0.2, 0.1]), is_stationary, everything),
    "one lag": (stationary(0.5), is_stationary, everything),
}


@pytest.mark.parametrize("name", CASES)
def test_round_trip_range_and_jacobian(name):
    start, holds, independent = CASES[name]
    target = st.posterior(lambda p: 0 * p["x"].sum(), {"x": start})
    assert_allclose(target.params(target.start)["x"], start.value, 1e-12, strict=True)
    draws = normal(1, 2, 4, len(target.start))
    values = target.params(draws)["x"]
    assert values.shape == (2, 4, *start.value.shape)
    assert all(np.all(holds(value)) for value in values[0])

    z, steps = draws[0, 0], 1e-6 * np.eye(len(target.start))
    ahead, behind = (target.params(z + sign * steps)["x"] for sign in (1, -1))
    jacobian = [np.ravel(independent(change)) / 2e-6 for change in ahead - behind]
    log_jacobian, gradient = target(z)
    assert_allclose(log_jacobian, np.linalg.slogdet(jacobian)[1], atol=1e-5)
    assert_allclose(gradient, slope(lambda z: target(z)[0], z), atol=1e-6)


@pytest.mark.parametrize(
    "call",
    [
        lambda: positive([1, 0]),
        lambda: positive(np.nan),
        lambda: between(1, 0, 1),
        lambda: between(0.5, 1, 0),
        lambda: between([1, 1], 0, [2, np.inf]),
        lambda: simplex([0.5, 0.6]),
        lambda: simplex(1),
        lambda: ordered([1, 1]),
        lambda: positive_definite([[1, 2], [2, 1]]),
        lambda: positive_definite([[1, 0.5], [0, 1]]),
        lambda: positive_definite(np.ones((2, 3))),
        lambda: stationary([0.5, 0.6]),
    ],
)
def test_a_bad_start_cites_its_line(call):
    with pytest.raises(
        ValueError, match=f"needs.*test_constraints.py:{call.__code__.co_firstlineno}"
    ):
        call()


def test_a_posterior_is_a_density_of_the_free_coordinates():
    def logp(p, counts):
        return st.stats.poisson.logpmf(counts, p["rate"]).sum() + st.stats.gamma.logpdf(
            p["rate"], 2
        )

    target = st.posterior(logp, {"rate": positive(1)}, [3, 0, 4])
    grid = np.array([-1, 0.3, 1.5])
    exact = scipy.stats.gamma.logpdf(np.exp(grid), 9, scale=1 / 4) + grid
    assert_allclose(np.diff([target([z])[0] for z in grid]), np.diff(exact))
    assert target([np.nan])[0] == -np.inf
    with pytest.raises(ValueError, match=r"shape \(1,\)"):
        target([1, 2])


def standard(p):
    return st.stats.norm.logpdf(p["x"])


def test_a_posterior_can_be_sent_to_another_process():
    target = st.posterior(standard, {"x": positive(1)})
    assert pickle.loads(pickle.dumps(target))([0.3]) == target([0.3])
