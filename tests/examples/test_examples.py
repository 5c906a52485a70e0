"""The examples reach what was published, and a hard regression NIST's certified values."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize

import symtensor as st

ROOT = Path(__file__).resolve().parents[2]
pytestmark = pytest.mark.extended


@pytest.fixture
def run(capsys, monkeypatch):
    """Runs an example, and gives what it printed and the fits that it made."""

    def run(name, *arguments):
        script, fits, fit = str(ROOT / "examples" / f"{name}.py"), [], st.fit
        monkeypatch.setattr(sys, "argv", [script, *arguments])
        monkeypatch.syspath_prepend(ROOT / "examples")
        monkeypatch.setattr(st, "fit", lambda *a, **k: fits.append(fit(*a, **k)) or fits[-1])
        runpy.run_path(script, run_name="__main__")
        return capsys.readouterr().out, fits

    return run


def test_nile(run, tmp_path):
    text, (fit,) = run("nile", str(tmp_path / "level.png"))
    assert_allclose([fit.params["H"], fit.params["Q"]], [15099, 1469.1], rtol=1e-4)
    assert_allclose(fit.loglik, -632.5456, rtol=1e-7)
    assert str(fit.summary()) in text
    assert (tmp_path / "level.png").read_bytes().startswith(b"\x89PNG")


def test_nile_with_missing_years(run, tmp_path):
    text, (fit,) = run("nile_missing", str(tmp_path / "level.png"))
    assert "statsmodels gives H = {H:.1f} and Q = {Q:.2f}.".format(**fit.params) in text


@pytest.mark.filterwarnings("ignore::pytest.PytestUnknownMarkWarning")
@pytest.mark.parametrize(
    ("name", "count", "tolerances"),
    [
        ("garch", 12, (2e-5, 1e-5, 1e-8)),
        ("hamilton", 17, (2e-4, 2e-5, 1e-7)),
        ("airline", 9, (1e-4, 1e-4, 2e-7)),
    ],
)
def test_published_estimates(run, name, count, tolerances):
    """The tolerances are for the estimates, their standard errors and the log-likelihood."""
    text, fits = run(name)
    heading, _, _, *rows = text[text.index("Published") :].splitlines()
    assert_allclose(fits[0].loglik, float(heading.split()[-1].rstrip(":")), rtol=tolerances[2])
    published = {label: list(map(float, numbers)) for label, *numbers in map(str.split, rows)}
    assert sum(map(len, published.values())) == count
    for label, (estimate, *errors) in published.items():
        found = [fit.summary().to_frame().loc[label] for fit in fits]
        assert_allclose(found[0]["estimate"], estimate, rtol=tolerances[0], err_msg=label)
        for row, error in zip(found, errors, strict=False):
            assert_allclose(row["std err"], error, rtol=tolerances[1], err_msg=label)


@pytest.mark.slow
def test_the_posterior_surrounds_the_estimates(run):
    pytest.importorskip("nutpie", reason="needs the sampling extra")
    rows = run("garch_posterior")[0].splitlines()[1:5]
    for row, estimate in zip(rows, [-0.00619, 0.01076, 0.15313, 0.80597], strict=True):
        mean, deviation = map(float, row.split()[1:3])
        assert abs(mean - estimate) < deviation


#: NIST's Statistical Reference Datasets, Thurber: each parameter and its standard error.
THURBER = [
    (1288.1396800, 4.6647963344),
    (1491.0792535, 39.571156086),
    (583.23836877, 28.698696102),
    (75.416644291, 5.5675370270),
    (0.96629502864, 0.031333340687),
    (0.39797285797, 0.014984928198),
    (0.049727297349, 0.0065842344623),
]


def test_thurber_to_nine_digits():
    path = ROOT.parent / "shared" / "jobs" / "data" / "thurber.csv"
    if not path.exists():
        pytest.skip("needs NIST's Thurber data, which no package ships")
    x, y = np.loadtxt(path, delimiter=",", skiprows=1, unpack=True)

    def residuals(b):
        powers = x[:, None] ** np.arange(4)
        return powers @ b[:4] / (1 + powers[:, 1:] @ b[4:]) - y

    start = {"b": [1000, 1000, 400, 40, 0.7, 0.3, 0.03]}
    fit = st.fit(lambda p: -(residuals(p["b"]) ** 2), start)
    assert_allclose(-fit.loglik, 5642.7082397, rtol=1e-10)

    # NIST's errors are those of the regression on the Jacobian, not those of the Hessian.
    b = st.vector("b", 7)
    jacobian = st.jacobian(residuals(b), b).eval({b: fit.params["b"]})
    noise, errors = np.sqrt(-fit.loglik / 30), residuals(fit.params["b"])
    linear = st.fit(lambda p: st.stats.norm.logpdf(errors, jacobian @ p["b"], noise), start)
    assert_allclose(np.column_stack([fit.params["b"], linear.se["b"]]), THURBER, rtol=1e-9)


@pytest.mark.extended
def test_cholera(capsys):
    example = runpy.run_path(str(ROOT / "examples" / "cholera.py"), run_name="__main__")
    # The same function in Python, by a method that needs no gradient.
    loss, options = example["loss"], {"xatol": 1e-6, "fatol": 1e-9}
    expected = minimize(loss, [0.1, 0.6, 0.2, 0.1], example["data"], "Nelder-Mead", options=options)
    fitted = [float(row.split()[-2]) for row in capsys.readouterr().out.splitlines()[1:5]]
    assert_allclose(fitted, expected.x, atol=1e-3)


def test_theophylline(run):
    rows = run("theophylline")[0].splitlines()[1:8]
    fitted, published = np.array([row[22:].split() for row in rows], float).T
    assert_allclose(fitted, published, rtol=0, atol=5.1e-5)
