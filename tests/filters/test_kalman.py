"""The Kalman filter against statsmodels, and against the joint normal law of all the steps."""

import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose
from statsmodels.tsa.statespace.mlemodel import MLEModel
from statsmodels.tsa.statespace.sarimax import SARIMAX

import symtensor as st
from tests.helpers import Case, check_derivatives, evaluate, normal
from tests.helpers.cuda.running import check


def gram(root):
    return root @ root.mT + 0.3 * np.eye(root.shape[-1])


def model(steps, p, m, varying=False):
    lead = (steps,) if varying else ()
    ys = normal(0, steps, p)
    ys[[1, 6]] = ys[0, 1:2] = ys[4, 0] = np.nan
    transition = normal(1, *lead, m, m) * 0.5 / np.sqrt(m)
    return (
        ys,
        transition,
        normal(2, *lead, p, m),
        gram(normal(3, *lead, m, m)),
        gram(normal(4, *lead, p, p)),
    )


def peer(ys, transition, design, state_cov, obs_cov, start):
    found = MLEModel(ys, k_states=transition.shape[-1])
    names = ["transition", "design", "state_cov", "obs_cov", "selection"]
    for name, x in zip(
        names, [transition, design, state_cov, obs_cov, np.eye(found.k_states)], strict=True
    ):
        found[name] = np.moveaxis(x, 0, -1).copy() if x.ndim == 3 else x
    if isinstance(start, str):
        getattr(found.ssm, f"initialize_{start}")()
    else:
        found.ssm.initialize_known(*start)
    found.ssm.tolerance = 0
    return found.ssm.smooth()


@pytest.mark.parametrize(
    "start",
    ["stationary", "diffuse", (np.arange(3.0), gram(normal(5, 3, 3)))],
    ids=["stationary", "diffuse", "known"],
)
@pytest.mark.parametrize(
    ("p", "varying", "backend"), [(1, False, "python"), (2, True, "numpy"), (4, False, "numpy")]
)
@pytest.mark.extended
def test_against_statsmodels(start, p, varying, backend):
    ys, *matrices = model(12, p, 3, varying)
    if start == "diffuse":
        matrices[0], ys[0, 1:2] = matrices[0] + np.eye(3), 0.5
    y = st.matrix("y", "T", p)
    ours, theirs = st.filters.kalman(y, *matrices, start), peer(ys, *matrices, start)
    found = evaluate({y: ys}, [ours.loglik, *ours.filtered, *ours.smoothed], backend)
    wanted = [theirs.llf_obs, theirs.filtered_state, theirs.filtered_state_cov]
    wanted += [theirs.smoothed_state, theirs.smoothed_state_cov]
    if start == "diffuse" and varying:
        # While the state is diffuse, statsmodels' smoother is wrong for a transition that varies.
        found, wanted = found[:3], wanted[:3]
    for i, (a, b) in enumerate(zip(found, wanted, strict=True)):
        assert_allclose(a, np.moveaxis(b, -1, 0), 1e-8, 1e-9, err_msg=str(i))
    if not varying:
        ahead = theirs.predict(start=12, end=15)
        mean, cov = evaluate({y: ys}, ours.forecast(3), backend)
        assert_allclose(mean, ahead.forecasts.T, 1e-8)
        assert_allclose(cov, ahead.forecasts_error_cov.T, 1e-8)


def test_the_diffuse_smoother_is_generalised_least_squares():
    ys, transition, design, state_cov, obs_cov = model(8, 2, 3, varying=True)
    transition, picks = transition + np.eye(3), np.eye(24).reshape(8, 3, 24)
    precision, score = np.zeros((24, 24)), np.zeros(24)
    for t, is_seen in enumerate(~np.isnan(ys)):
        rows = design[t, is_seen] @ picks[t]
        weighted = np.linalg.solve(obs_cov[t][np.ix_(is_seen, is_seen)], rows).T
        precision, score = precision + weighted @ rows, score + weighted @ ys[t, is_seen]
    for t in range(7):
        shock = picks[t + 1] - transition[t] @ picks[t]
        precision += shock.T @ np.linalg.solve(state_cov[t], shock)
    cov = np.linalg.inv(precision)
    found = st.filters.kalman(ys, transition, design, state_cov, obs_cov, "diffuse").smoothed
    assert_allclose(found.mean.eval(), picks @ cov @ score, 1e-9)
    assert_allclose(found.cov.eval(), picks @ cov @ picks.mT, 1e-9)


def test_a_partly_diffuse_start_is_the_limit_of_wide_ones():
    ys, transition, *rest = model(10, 2, 3)
    mean, cov, is_diffuse = np.ones(3), np.diag([0.0, 2.0, 0.0]), [True, False, True]
    arguments = ys, transition + np.eye(3), *rest
    exact = st.filters.kalman(*arguments, (mean, cov, is_diffuse))
    wide = st.filters.kalman(*arguments, (mean, cov + 1e5 * np.diag(is_diffuse)))
    assert_allclose(exact.loglik.sum().eval(), wide.loglik.sum().eval() + np.log(1e5), atol=1e-3)
    for a, b in zip(exact.smoothed, wide.smoothed, strict=True):
        assert_allclose(a.eval(), b.eval(), 1e-3, 1e-3)
    assert exact.is_diffuse.eval().tolist() == [True, True] + [False] * 8


def test_a_diffuse_regression_on_years_is_least_squares():
    x = np.column_stack([np.ones(30), np.arange(1990.0, 2020), 1e4 * normal(0, 30)])
    y = x @ [3, 0.5, 1e-3] + normal(1, 30)
    found = st.filters.kalman(y, np.eye(3), x[:, None], np.zeros(3), 1.0, "diffuse")
    assert_allclose(found.filtered.mean[-1].eval(), np.linalg.lstsq(x, y)[0], 1e-7)


def test_a_forecast_of_what_is_unknown_has_infinite_variance():
    trend = st.filters.kalman([1.0], [[1, 1], [0, 1]], [1, 0], [1, 1], 1, "diffuse")
    assert trend.forecast(1).cov.eval() == np.inf


def arma(xp, theta, y, period=12):
    """The terms of (1 - a B) y = (1 + b B**period) e."""
    if xp is not st:
        return SARIMAX(
            y, order=(1, 0, 0), seasonal_order=(0, 0, 1, period), tolerance=0
        ).loglikeobs(theta)
    first, last = np.eye(period + 1)[[0, -1]]
    shock = first + theta[1] * last
    transition = np.eye(period + 1, k=1) + theta[0] * np.outer(first, first)
    return st.filters.kalman(y, transition, first, theta[2] * st.outer(shock, shock), 0).loglik


@pytest.mark.parametrize("missing", [[], [38, 39], [0, 20]], ids=["none", "at the end", "gaps"])
@pytest.mark.parametrize("a", [0.0, 0.7, 1 - 1e-7])
@pytest.mark.extended
def test_many_states_whichever_recursion_serves(a, missing):
    y, theta = normal(0, 40), np.array([a, -0.6, 1.3])
    y[missing] = np.nan
    assert_allclose(arma(st, theta, y).eval(), arma(np, theta, y), 1e-8)


@pytest.mark.extended
def test_two_orders_of_derivatives():
    y = normal(0, 16)
    ys, transition, design, state_cov, _ = model(8, 2, 2)

    def diffuse(xp, transition, design, root):
        arguments = ys, transition + np.eye(2), design, state_cov, root @ root.T, "diffuse"
        return st.filters.kalman(*arguments).loglik if xp is st else peer(*arguments).llf_obs

    cases = [
        Case(
            "arma",
            lambda x: arma(st, x, y, 9),
            lambda x: arma(np, x, y, 9),
            (np.array([0, 0.4, 1]),),
        ),
        Case(
            "diffuse",
            lambda *x: diffuse(st, *x),
            lambda *x: diffuse(np, *x),
            (transition, design, gram(design)),
        ),
    ]
    check_derivatives(cases, "numpy")


def test_observations_without_noise_of_their_own():
    ys, noise = normal(0, 1, 3), np.array([[0, 0, 0], [0, 1, 1], [0, 1, 1.0]])
    found = st.filters.kalman(ys, np.zeros((3, 3)), np.eye(3), np.ones(3), noise).loglik
    assert_allclose(found.eval(), scipy.stats.multivariate_normal.logpdf(ys, cov=noise + np.eye(3)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"transition": [[1.5, 0], [0, 0.5]]}, 'use start="diffuse"'),
        ({"transition": [[0, 1], [-1, 0]]}, "inside the unit circle"),
        ({"design": np.ones((2, 1))}, r"design must have the shape \(p, m\) = \(1, 2\)"),
        ({"obs_cov": np.ones((4, 1, 1))}, "time axis of 5"),
        ({"state_cov": [[1, 1], [0, 1]]}, "symmetric"),
        ({"start": "known"}, "start must be one of"),
        ({"start": (np.zeros(3), np.eye(2))}, "mean"),
    ],
)
def test_bad_models_cite_the_line(change, message):
    good = {"transition": np.eye(2) / 2, "design": [1, 0], "state_cov": [1, 1], "obs_cov": 1}
    with pytest.raises(ValueError, match=f"{message}.*test_kalman.py"):
        st.filters.kalman(np.ones(5), **good | change).loglik.eval()


@pytest.mark.extended
def test_on_cuda(cupy):
    ys, transition, *rest = model(8, 2, 2)
    a = st.matrix("a", 2, 2)
    found = st.filters.kalman(ys, a, *rest, "diffuse")
    check(
        [a],
        [st.grad(found.loglik.sum(), a), *found.smoothed],
        [transition + np.eye(2)],
        tolerance=1e-9,
    )
