"""The examples print what was published, and a hard regression reaches NIST's certified values."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import least_squares

import symtensor as st

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture
def run(capsys, monkeypatch):
    def run(name, *arguments):
        script = str(ROOT / "examples" / f"{name}.py")
        monkeypatch.setattr(sys, "argv", [script, *arguments])
        runpy.run_path(script, run_name="__main__")
        return capsys.readouterr().out

    return run


def table(text):
    """The numbers in each row of a printed table, by the row's label."""
    rows = text.split("\n\n")[0].splitlines()[1:]
    return {row[:22].strip(): [float(number) for number in row[22:].split()] for row in rows}


def test_nile(run):
    text = run("nile")
    fitted = {row.split()[0]: float(row.split()[1]) for row in text.splitlines()[-3:]}
    assert_allclose([fitted["H"], fitted["Q"]], [15099, 1469.1], rtol=1e-4)
    assert_allclose(fitted["log-likelihood"], -632.5456, rtol=1e-7)
    assert "# dkalman" in text


@pytest.mark.extended
@pytest.mark.filterwarnings("ignore::pytest.PytestUnknownMarkWarning")
@pytest.mark.parametrize(
    ("name", "count", "tolerances"),
    [
        ("garch", 13, {"estimate": 2e-5, "s.e.": 1e-5, "log-likelihood": 1e-8}),
        ("hamilton", 18, {"estimate": 2e-4, "s.e.": 2e-5, "log-likelihood": 1e-7}),
        ("airline", 10, {"estimate": 1e-4, "s.e.": 1e-4, "log-likelihood": 2e-7}),
    ],
)
def test_published_estimates(run, name, count, tolerances):
    pairs = {label: numbers for label, numbers in table(run(name)).items() if len(numbers) == 2}
    assert len(pairs) == count
    for label, (fitted, published) in pairs.items():
        assert_allclose(fitted, published, rtol=tolerances[label.split()[-1]], err_msg=label)


@pytest.mark.extended
def test_nile_with_missing_years(run, tmp_path):
    plot = tmp_path / "level.png"
    rows = table(run("nile_missing", str(plot)))
    assert_allclose(*rows.pop("log-likelihood"), rtol=1e-7)
    assert len(rows) == 4
    for label, (ours, theirs) in rows.items():
        assert_allclose(ours, theirs, rtol=1e-4, err_msg=label)
    assert plot.read_bytes().startswith(b"\x89PNG")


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
    data = np.loadtxt(path, delimiter=",", skiprows=1, unpack=True)
    b, x, y = st.vector("b", 7), st.vector("x", "n"), st.vector("y", "n")
    powers = x[:, None] ** np.arange(4)
    residuals = powers @ b[:4] / (1 + powers[:, 1:] @ b[4:]) - y
    rss = (residuals**2).sum()
    outputs = [residuals, st.jacobian(residuals, b), st.grad(rss, b), st.hessian(rss, b), rss]
    f = st.function([b, x, y], outputs)

    start = [1000, 1000, 400, 40, 0.7, 0.3, 0.03]
    point = least_squares(lambda b: f(b, *data)[0], start, lambda b: f(b, *data)[1], method="lm").x
    for _ in range(3):
        _, _, gradient, hessian, _ = f(point, *data)
        point = point - np.linalg.solve(hessian, gradient)
    _, jacobian, _, _, least = f(point, *data)
    errors = np.sqrt(least / 30 * (np.linalg.pinv(jacobian) ** 2).sum(1))
    assert_allclose(np.column_stack([point, errors]), THURBER, rtol=1e-9)
    assert_allclose(least, 5642.7082397, rtol=1e-10)
