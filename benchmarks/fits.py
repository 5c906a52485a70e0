"""Time whole fits with standard errors, against statsmodels and arch.

    pip install -e ".[examples]" arch
    python benchmarks/fits.py [JOB ...]

The cold time is the first fit in a new process with an empty cache, after the imports. The others
are the least of several, taken by turns, in processor time. Each peer runs with its own defaults.
The exit status is 1 if a job misses its target, or ends on a lower likelihood than its peer.
"""

import argparse
import json
import os
import runpy
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import symtensor as st
from symtensor.constraints import positive, stationary

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
#: arch fixes the first variance before the fit, which moves its log-likelihood by about 0.001.
_SLACK = 0.002


class Job(NamedTuple):
    """`peer` fits the same model to `data`, and gives its log-likelihood and standard errors."""

    loglik: Callable[..., Any]
    start: dict[str, Any]
    data: np.ndarray
    peer: Callable[[np.ndarray], tuple[float, Any]]
    target: float = 10


def example(name: str, peer: Callable[[np.ndarray], tuple[float, Any]]) -> Job:
    found = runpy.run_path(str(EXAMPLES / f"{name}.py"))
    return Job(found["loglik"], found["start"], np.array(found["data"], float), peer)


def garch() -> Job:
    from arch import arch_model

    def peer(y: np.ndarray) -> tuple[float, Any]:
        fit = arch_model(y).fit(disp="off", cov_type="classic", backcast=y.var())
        return fit.loglikelihood, fit.std_err

    return example("garch", peer)


def nile() -> Job:
    from statsmodels.tsa.statespace.structural import UnobservedComponents

    def peer(y: np.ndarray) -> tuple[float, Any]:
        fit = UnobservedComponents(y, "local level", use_exact_diffuse=True).fit(disp=False)
        return fit.llf_obs[1:].sum(), fit.bse

    return example("nile", peer)


def sarimax(order: tuple[int, ...], seasonal: tuple[int, ...]) -> Callable[..., Any]:
    from statsmodels.tsa.statespace.sarimax import SARIMAX

    def peer(y: np.ndarray) -> tuple[float, Any]:
        fit = SARIMAX(y, order=order, seasonal_order=seasonal).fit(disp=False)
        return fit.llf, fit.bse

    return peer


def airline() -> Job:
    return example("airline", sarimax((0, 0, 1), (0, 0, 1, 12)))


def hamilton() -> Job:
    from statsmodels.tsa.regime_switching.markov_autoregression import MarkovAutoregression

    def peer(y: np.ndarray) -> tuple[float, Any]:
        fit = MarkovAutoregression(y, k_regimes=2, order=4, switching_ar=False).fit()
        return fit.llf, fit.bse

    return example("hamilton", peer)


def weekly(gaps: bool = False) -> Job:
    """Ten years of a simulated ARMA(1,1)(1,1) of period 52."""
    from scipy.signal import lfilter

    lag = np.eye(54)

    def polynomial(short: Any, seasonal: Any) -> Any:
        return lag[0] + short * lag[1] + seasonal * (lag[52] + short * lag[53])

    def loglik(p: Any, y: Any) -> Any:
        ar = st.append(-polynomial(-p["ar"], -p["ar52"])[1:], 0)
        shock = p["sigma"] * polynomial(-p["ma"], -p["ma52"])
        transition = np.eye(54, k=1) + st.outer(ar, lag[0])
        return st.filters.kalman(y, transition, lag[0], st.outer(shock, shock), 0).loglik

    random = np.random.default_rng(0)
    y = lfilter(polynomial(0.3, -0.3), polynomial(-0.5, -0.7), random.normal(size=2000))[-520:]
    if gaps:
        y[random.choice(520, 10, replace=False)] = np.nan
    start = dict.fromkeys(["ar", "ma", "ar52", "ma52"], stationary(0)) | {"sigma": positive(1)}
    return Job(loglik, start, y, sarimax((1, 0, 1), (1, 0, 1, 52)), 0 if gaps else 3)


JOBS = {job.__name__: job for job in (garch, nile, airline, hamilton, weekly)}
JOBS["weekly_gaps"] = lambda: weekly(gaps=True)


def timed(function: Callable[[], Any]) -> tuple[float, Any]:
    began = time.process_time()
    result = function()
    return time.process_time() - began, result


def measure(job: Job) -> dict[str, float]:
    warnings.simplefilter("ignore")
    entrants = [
        lambda: st.fit(job.loglik, job.start, job.data, progress=False).loglik,
        lambda: job.peer(job.data)[0],
    ]
    (cold, ours), (first, theirs) = map(timed, entrants)
    repeats = int(np.clip(0.5 / first, 1, 20))
    turns = [[min(timed(f)[0] for _ in range(repeats)) for f in entrants] for _ in range(3)]
    warm, peer = np.min(turns, 0)
    return {"cold": cold, "warm": warm, "peer": peer, "lead": ours - theirs, "target": job.target}


def in_new_process(name: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as cache:
        threads = dict.fromkeys(["SYMTENSOR_THREADS", "OPENBLAS_NUM_THREADS"], "1")
        environment = os.environ | threads | {"SYMTENSOR_CACHE_DIR": cache}
        command = [sys.executable, __file__, "--measure", name]
        return json.loads(subprocess.check_output(command, env=environment))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(JOBS))
    parser.add_argument("--measure", choices=JOBS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(measure(JOBS[options.measure]())))
        return 0
    if unknown := set(options.jobs) - set(JOBS):
        parser.error(f"there is no job {unknown.pop()!r}")
    print("| job | cold | compiled | peer | ratio | target | log-likelihood less the peer's |")
    print("| --- |" + " ---: |" * 6)
    has_missed = False
    for name in options.jobs or JOBS:
        cold, warm, peer, lead, target = in_new_process(name).values()
        has_missed |= peer / warm < target or lead < -_SLACK
        times = f"{cold:.1f} s | {warm * 1e3:.2f} ms | {peer * 1e3:.1f} ms | {peer / warm:.1f}x"
        print(f"| {name} | {times} | {f'{target}x' if target else ''} | {lead:.1e} |", flush=True)
    return int(has_missed)


if __name__ == "__main__":
    sys.exit(main())
