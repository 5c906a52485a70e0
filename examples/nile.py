"""Fit a Kalman filter to the flow of the Nile, print the estimates, and plot the level.

The flow in a year is a hidden level plus noise of variance H, and the level takes a random step of
variance Q each year. The 100 flows at Aswan, 1871-1970, are from Cobb (1978), Biometrika 65, by
way of statsmodels; they are in the public domain. The plot goes to the file named on the command
line, or to nile.png.
"""

import sys

import numpy as np
from matplotlib.figure import Figure
from statsmodels.datasets import nile

import symtensor as st
from symtensor.constraints import positive

data = nile.load_pandas().data.set_index("year")["volume"]
start = {"H": positive(10000), "Q": positive(1000)}


def local_level(p, flows):
    return st.filters.kalman(flows, 1, 1, state_cov=p["Q"], obs_cov=p["H"], start="diffuse")


def loglik(p, flows):
    # Nothing is known before the first year, so that year only sets the level.
    return local_level(p, flows).loglik[1:]


def plot(params, flows, path, horizon=15):
    model = local_level(params, flows)
    future = flows.index[-1] + np.arange(1, horizon + 1)
    curves = {
        "smoothed level": (flows.index, model.smoothed),
        "forecast of the flow": (future, model.forecast(horizon)),
    }
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(flows, "k.", label="observed flow")
    for label, (years, law) in curves.items():
        mean, margin = law.mean[:, 0].eval(), 1.96 * np.sqrt(law.cov[:, 0, 0].eval())
        axes.plot(years, mean, label=f"{label}, with its 95% band")
        axes.fill_between(years, mean - margin, mean + margin, alpha=0.2)
    axes.set(title="The Nile at Aswan", xlabel="year", ylabel="flow ($10^8$ m$^3$)")
    figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize="small")
    figure.savefig(path, dpi=120)
    print(f"\nThe plot is in {path}")


if __name__ == "__main__":
    fit = st.fit(loglik, start, data)
    print(fit.summary())
    print("\nDurbin and Koopman (2012) give H = 15099 and Q = 1469.1.")
    plot(fit.params, data, sys.argv[1] if len(sys.argv) > 1 else "nile.png")
