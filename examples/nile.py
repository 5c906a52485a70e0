"""Fit a Kalman filter to the flow of the Nile, by differentiating through its loop.

The flow in a year is a hidden level plus noise of variance H, and the level takes a random step of
variance Q each year. The 100 flows at Aswan, 1871-1970, are from Cobb (1978), Biometrika 65, by
way of statsmodels; they are in the public domain.
"""

import itertools

import numpy as np
from scipy.optimize import minimize
from statsmodels.datasets import nile

import symtensor as st

log_variances = st.vector("log_variances", 2)
flows = st.vector("flows", "T")
H = st.exp(log_variances[0]).named("H")
Q = st.exp(log_variances[1]).named("Q")


def step(belief, flow):
    level, P = belief["level"], belief["P"]
    surprise = (flow - level).named("surprise")
    F = (P + H).named("F")
    updated = {"level": level + P * surprise / F, "P": P * H / F + Q}
    return updated, 0.5 * (st.log(2 * np.pi * F) + surprise**2 / F)


# Nothing is known before the first year, so that year only sets the level.
_, terms = st.scan(step, {"level": flows[0], "P": H + Q}, flows[1:], name="kalman")
loss = terms.sum()
objective = st.function([log_variances, flows], (loss, st.grad(loss, log_variances)))

iterations = itertools.count(1)


def show_progress(intermediate_result):
    h, q = np.exp(intermediate_result.x)
    print(f"{next(iterations):4} {-intermediate_result.fun:15.6f} {h:10.2f} {q:9.2f}")


print(f"{'step':4} {'log-likelihood':>15} {'H':>10} {'Q':>9}")
volume = nile.load_pandas().data["volume"].to_numpy()
fit = minimize(objective, np.log([10000, 1000]), args=(volume,), jac=True, callback=show_progress)

print("\nThe backward loop, as symtensor wrote it (objective.source has the rest):\n")
lines = objective.source.splitlines()
first = next(i for i, line in enumerate(lines) if "# dkalman" in line)
print("\n".join(lines[first : first + 14]), "\n    ...")

h, q = np.exp(fit.x)
print(f"\n{'':15}{'fitted':>10}  Durbin and Koopman (2012)")
print(f"{'H':15}{h:10.2f}  15099")
print(f"{'Q':15}{q:10.2f}  1469.1")
print(f"{'log-likelihood':15}{-fit.fun:10.4f}")
