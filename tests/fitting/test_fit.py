"""st.fit against closed forms, SciPy and statsmodels, and on likelihoods that misbehave."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.stats
import statsmodels.api as sm
from numpy.testing import assert_allclose

import symtensor as st
from symtensor.constraints import between, ordered, positive, positive_definite, simplex, stationary
from symtensor.fitting import estimation
from symtensor.stats import norm
from tests.helpers import normal

pytestmark = pytest.mark.usefixtures("evaluated", "hessians")
Y = 3 + 2 * normal(0, 200)
X = np.column_stack([np.ones(200), normal(1, 200, 2)])
GAUSSIAN = {"mu": 0.0, "sigma": positive(1)}


@pytest.fixture(params=["exact", pytest.param("differences", marks=pytest.mark.slow)])
def hessians(request, monkeypatch):
    """Small models take the path of large ones too."""
    monkeypatch.setattr(estimation, "_SMALL_GRAPH", np.inf if request.param == "exact" else 0)


def gaussian(p, y):
    return norm.logpdf(y, p["mu"], p["sigma"])


def poisson(p, x, y):
    return st.stats.poisson.logpmf(y, st.exp(x @ p["beta"]))


def notes(fit):
    return fit.summary().to_frame()["note"].str.partition(":")[0].tolist()


@pytest.mark.parametrize(("shift", "unit"), [(0, 1), (0, 1e-9), (0, 1e9), (1e6, 1), (-Y.mean(), 1)])
def test_a_normal_sample_in_any_units(shift, unit):
    y = (Y + shift) * unit
    fit = st.fit(gaussian, GAUSSIAN, y)
    assert_allclose(list(fit.params.values()), [y.mean(), y.std()], 1e-9, 1e-9 * unit)
    assert_allclose(list(fit.se.values()), y.std() / np.sqrt([200, 400]), 1e-7)


@pytest.mark.parametrize("cov", ["hessian", "sandwich", "opg"])
def test_a_regression_on_a_frame_against_statsmodels(cov):
    x = pd.DataFrame({"one": 1, "x": pd.array(X[:, 1], "Float64"), "dummy": X[:, 2] > 0})
    y = pd.Series(np.random.default_rng(0).poisson(np.exp(X @ [1, 0.3, -0.2])))
    fit = st.fit(poisson, {"beta": [0, 0, 0]}, x, y, cov=cov)
    peer = sm.Poisson(y, x.astype(float))
    wanted = peer.fit(disp=False, cov_type="HC0" if cov == "sandwich" else "nonrobust")
    scores = peer.score_obs(wanted.params)
    assert_allclose(fit.params["beta"], wanted.params, 1e-9)
    assert_allclose(
        fit.cov, np.linalg.inv(scores.T @ scores) if cov == "opg" else wanted.cov_params(), 1e-8
    )
    assert_allclose(
        [fit.loglik, fit.aic, fit.bic, fit.nobs], [wanted.llf, wanted.aic, wanted.bic, 200]
    )
    if cov != "opg":
        table = fit.summary().to_frame()
        assert table.index.tolist() == ["beta[0]", "beta[1]", "beta[2]"]
        assert_allclose(table.iloc[:, :6], wanted.summary2().tables[1], 1e-6)


def test_columns_by_name_and_labels_that_disagree():
    frame = pd.DataFrame({"y": Y, "x": X[:, 1]})
    fit = st.fit(lambda p, d: gaussian(p, d["y"]).sum(), GAUSSIAN, dict(frame))
    assert_allclose([fit.params["mu"], fit.nobs], [Y.mean(), 200])
    with pytest.raises(IndexError, match=r"dict\(frame\)"):
        st.fit(lambda p, d: gaussian(p, d["y"]), GAUSSIAN, frame)
    with pytest.raises(ValueError, match=r"'x'.*'y'.*different positions"):
        st.fit(poisson, {"beta": [0, 0]}, frame, frame["y"][::-1])


def test_a_second_fit_sees_new_data_and_new_outside_values():
    shift = np.zeros(1)

    def shifted(p, y):
        return gaussian(p, y + shift)

    for shift[0], y in [(0, Y), (0, 2 * Y), (5, Y)]:
        assert_allclose(st.fit(shifted, GAUSSIAN, y).params["mu"], y.mean() + shift[0])


def test_series_of_several_lengths():
    for length in (20, 30, 45):
        fit = st.fit(gaussian, GAUSSIAN, Y[:length], cov="sandwich")
        assert_allclose([fit.nobs, fit.se["mu"]], [length, Y[:length].std() / length**0.5])


def test_a_likelihood_in_plain_python():
    def autoregression(p, y):
        terms = np.zeros(len(y) - 1)
        for t in range(1, len(y)):
            slope = p["up"] if y[t - 1] > 3 else p["down"]
            terms[t - 1] = norm.logpdf(y[t], slope * y[t - 1])
        return terms

    y = Y[:30]
    fit = st.fit(autoregression, {"up": 0, "down": 0}, y, cov="sandwich")
    wanted = sm.OLS(y[1:], np.column_stack([y > 3, y <= 3])[:-1] * y[:-1, None]).fit(cov_type="HC0")
    assert_allclose(list(fit.params.values()), wanted.params)
    assert_allclose(fit.cov, wanted.cov_params(), atol=1e-10)


def test_matrices_and_shares_have_their_textbook_errors():
    def loglik(p, x, counts):
        vectors = st.stats.multivariate_normal.logpdf(x, np.zeros(2), p["cov"])
        return vectors.sum() + st.stats.multinomial.logpmf(counts, 100, p["shares"])

    x, shares = X[:, 1:] @ [[1, 2], [0, 3]], np.array([0.2, 0.5, 0.3])
    start = {"cov": positive_definite(np.eye(2)), "shares": simplex(np.ones(3) / 3)}
    fit, cov = st.fit(loglik, start, x, 100 * shares), x.T @ x / 200
    assert_allclose(fit.params["cov"], cov, 1e-9)
    assert_allclose(fit.se["cov"] ** 2, (cov**2 + np.outer(cov.diagonal(), cov.diagonal())) / 200)
    assert_allclose(fit.se["shares"] ** 2, shares * (1 - shares) / 100)
    assert_allclose(fit.aic, 2 * 5 - 2 * fit.loglik)


EDGE = "on its boundary"
BOUNDARIES = {
    "positive": (positive(1), -1.0, 0, [EDGE]),
    "from close by": (positive(1e-14), -1.0, 0, [EDGE]),
    "away from a false one": (positive(1e-14), 2.0, 2, [""]),
    "close to one": (positive(1), 1e-3, 1e-3, [""]),
    "between": (between([0.5, 0.5, 0.5], 0, 1), [-1, 0.3, 7], [0, 0.3, 1], [EDGE, "", EDGE]),
    "simplex": (simplex(np.ones(3) / 3), [0.7, 0.5, -1], [0.6, 0.4, 0], ["", "", EDGE]),
    "corner": (simplex(np.ones(3) / 3), [-1, 3, -1], [0, 1, 0], [EDGE] * 3),
    "ordered": (ordered([0, 1, 2]), [2, 1, 5], [1.5, 1.5, 5], [EDGE, EDGE, ""]),
    "stationary": (stationary(0), 1.5, 1, [EDGE]),
    "singular": (
        positive_definite(np.eye(2)),
        [[1, 2], [2, 1]],
        np.full((2, 2), 1.5),
        ["", EDGE, EDGE, ""],
    ),
}


@pytest.mark.parametrize("name", BOUNDARIES)
def test_boundaries(name):
    start, target, wanted, reasons = BOUNDARIES[name]
    fit = st.fit(lambda p, y: norm.logpdf(y, p["x"], 0.1), {"x": start}, np.array(target, float))
    assert_allclose(fit.params["x"], wanted, 1e-7, 1e-8)
    assert notes(fit) == reasons
    assert np.isnan(fit.se["x"]).ravel().tolist() == list(map(bool, reasons))


def test_a_boundary_at_infinity_leaves_the_other_errors():
    y = np.random.default_rng(0).uniform(size=200)
    start = GAUSSIAN | {"df": between(5, 2, np.inf)}
    fit = st.fit(lambda p, y: st.stats.t.logpdf(y, p["df"], p["mu"], p["sigma"]), start, y)
    assert notes(fit) == ["", "", EDGE]
    assert_allclose([fit.se["mu"], fit.se["sigma"]], y.std() / np.sqrt([200, 400]), 1e-6)


def counts_by_scipys_parameters(p, y):
    return st.stats.nbinom.logpmf(y, p["n"], p["n"] / (p["n"] + p["mu"]))


def counts_by_hand(p, y):
    n, mu = p["n"], p["mu"]
    ways = st.gammaln(y + n) - st.gammaln(n) - st.gammaln(y + 1)
    return ways + n * st.log(n / (n + mu)) + y * st.log(mu / (n + mu))


@pytest.mark.parametrize("loglik", [counts_by_scipys_parameters, counts_by_hand])
@pytest.mark.parametrize("seed", range(3))
def test_a_formula_that_loses_its_digits_near_the_boundary(loglik, seed):
    """Counts that vary less than Poisson's send the n of a negative binomial to infinity."""
    y = np.clip(np.random.default_rng(seed).poisson(3, 400), 1.0, 5.0)
    fit = st.fit(loglik, {"n": positive(1), "mu": positive(1)}, y)
    assert np.isnan(fit.se["n"])
    assert_allclose([fit.params["mu"], fit.se["mu"]], [y.mean(), np.sqrt(y.mean() / 400)], 1e-4)
    assert_allclose(fit.loglik, scipy.stats.poisson.logpmf(y, y.mean()).sum(), atol=1e-3)


def test_a_column_that_meets_a_vector_is_refused():
    def regression(p, x, y):
        return norm.logpdf(y, x @ p["b"])

    with pytest.raises(ValueError, match=r"40000 terms for the 200 rows of 'y'.*test_fit\.py"):
        st.fit(regression, {"b": np.zeros(3)}, X, pd.DataFrame({"y": Y}))


def test_a_boundary_takes_away_the_effect_of_another_parameter():
    def loglik(p, x, y):
        return norm.logpdf(y, p["size"] * (2 + st.sin(x + p["phase"])), p["sigma"])

    fit = st.fit(loglik, {"size": positive(1), "phase": 0, "sigma": positive(1)}, X[:, 1], -Y)
    assert notes(fit) == [EDGE, "not identified", ""]


def test_two_parameters_that_go_to_their_boundaries_together():
    counts = np.random.default_rng(0).binomial(10, 0.5, 100)
    start = {"n": positive(3), "p": between(0.5, 0, 1)}
    fit = st.fit(lambda p, k: st.stats.nbinom.logpmf(k, p["n"], p["p"]), start, counts)
    assert np.isnan(list(fit.se.values())).all()
    assert_allclose(fit.loglik, scipy.stats.poisson.logpmf(counts, counts.mean()).sum(), 1e-7)


@pytest.mark.parametrize("cov", ["hessian", "opg", "sandwich"])
@pytest.mark.parametrize(
    ("mean", "first"),
    [
        (np.add, 1.0),
        (np.multiply, 0.0),
        (np.multiply, positive(2)),
        (lambda a, b: 3.0, positive(2)),
    ],
    ids=["sum", "product from a saddle", "positive product", "unused"],
)
@pytest.mark.extended
def test_parameters_that_are_not_identified(mean, first, cov):
    def loglik(p, y):
        return norm.logpdf(y, mean(p["a"], p["b"]), p["sigma"])

    fit = st.fit(loglik, {"a": first, "b": 0.0, "sigma": positive(1)}, Y, cov=cov)
    assert notes(fit) == ["not identified", "not identified", ""]
    assert np.isnan(fit.cov[:2]).all()
    if isinstance(mean, np.ufunc):
        assert_allclose(fit.se["sigma"], st.fit(gaussian, GAUSSIAN, Y, cov=cov).se["sigma"], 1e-7)


@pytest.mark.slow
def test_a_maximum_at_a_kink():
    def laplace(p, x, y):
        return st.stats.laplace.logpdf(y, x @ p["beta"], p["scale"])

    start = {"beta": np.zeros(3), "scale": positive(1)}
    fit = st.fit(laplace, start, X, Y)
    dual = scipy.optimize.linprog(-Y, A_eq=X.T, b_eq=np.zeros(3), bounds=(-1, 1))
    assert_allclose(fit.params["beta"], -dual.eqlin.marginals, atol=1e-6)
    assert np.isnan(fit.se["beta"]).all()
    assert_allclose(fit.se["scale"], -dual.fun / 200**1.5, 1e-5)
    assert np.isfinite(st.fit(laplace, start, X, Y, cov="opg").cov).all()


def test_the_search_backs_off_from_where_the_model_raises():
    def loglik(p, x):
        return st.stats.multivariate_normal.logpdf(
            x, np.zeros(2), np.eye(2) + p["r"] * (1 - np.eye(2))
        )

    x = X[:, 1:] @ np.linalg.cholesky([[1, 0.98], [0.98, 1]]).T
    assert abs(st.fit(loglik, {"r": 0}, x).params["r"] - 0.98) < 0.01


def logistic(p, x):
    return st.special.log_expit(st.sign(x) * (p["a"] + p["b"] * x))


@pytest.mark.parametrize(
    ("loglik", "start", "data", "reason"),
    [
        (logistic, {"a": 0, "b": 0}, X[:, 1], "keeps rising as 'b' goes to infinity"),
        (gaussian, GAUSSIAN, np.ones(5), "unbounded"),
        (lambda p, y: p["a"] + 0 * y, {"a": 0}, Y, "'a'"),
        (lambda p, y: st.where(y < p["a"], -st.log(p["a"]), -np.inf), {"a": 20}, Y, "undefined"),
    ],
    ids=["separation", "no spread", "linear", "cliff"],
)
@pytest.mark.extended
def test_no_maximum(loglik, start, data, reason):
    with pytest.raises(st.ConvergenceError, match=f"{reason}.*test_fit.py") as caught:
        st.fit(loglik, start, data)
    assert list(pickle.loads(pickle.dumps(caught.value)).params) == list(start)


@pytest.mark.parametrize(
    ("loglik", "start", "data", "options", "message"),
    [
        (gaussian, GAUSSIAN, Y + 99, {"max_steps": 1}, "max_steps"),
        (gaussian, GAUSSIAN, [1, np.nan, 2], {}, r"1 of 3 terms from \[1\] on; 'y' has missing"),
        (gaussian, GAUSSIAN, np.zeros(0), {}, "no observations"),
        (gaussian, [0, 1], Y, {}, "must be a dict"),
        (gaussian, {"mu": np.nan}, Y, {}, r"start\['mu'\] must be finite"),
        (gaussian, GAUSSIAN, Y, {"cov": "robust"}, "must be one of"),
        (lambda p, y: gaussian(p, y).sum(), GAUSSIAN, Y, {"cov": "opg"}, "not their sum"),
        (lambda p, y: (y, y), GAUSSIAN, Y, {}, "must return one array"),
        (lambda p, y: st.sqrt(p["mu"]) * y, GAUSSIAN, Y, {}, "gradient for 'mu'"),
    ],
)
def test_errors_cite_the_line(loglik, start, data, options, message):
    with pytest.raises((ValueError, TypeError, RuntimeError), match=f"{message}.*test_fit.py"):
        st.fit(loglik, start, data, **options)


def test_names_stay_text_and_progress_is_shown(capsys):
    name = "<b>\n{}\x1b"
    fit = st.fit(lambda p, y: norm.logpdf(y, p[name]), {name: 0}, Y, progress=True)
    assert "evaluations, log-likelihood -" in capsys.readouterr().err
    fit = pickle.loads(pickle.dumps(fit))
    assert str(fit.summary()).splitlines()[-1].split()[:2] == [r"<b>\n{}\x1b", f"{Y.mean():.6g}"]
    assert "&lt;b&gt;" in fit.summary()._repr_html_() and "<b>" not in fit._repr_html_()
    assert fit.summary().to_frame().index[0] == name
