"""The Nile with 40 years missing as NaN: the fit, beside statsmodels', and a plot of the level.

`where` skips the missing years, and what it does not select adds nothing to the gradient, not even
a NaN. The plot goes to the file named on the command line, or to nile_missing.png. The flows are
from Cobb (1978), Biometrika 65, by way of statsmodels.
"""

import sys

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import minimize
from statsmodels.datasets import nile
from statsmodels.tsa.statespace.structural import UnobservedComponents

import symtensor as st

log_variances = st.vector("log_variances", 2)
flows = st.vector("flows", "T")
H, Q = st.exp(log_variances)


def step(belief, flow):
    level, P = belief[0], belief[1] + Q
    surprise, F = flow - level, P + H
    is_missing = st.isnan(flow)
    updated = (
        st.where(is_missing, level, level + P * surprise / F),
        st.where(is_missing, P, P * H / F),
    )
    term = st.where(is_missing, 0.0, 0.5 * (st.log(2 * np.pi * F) + surprise**2 / F))
    return updated, (term, updated)


_, (terms, filtered) = st.scan(step, (flows[0], H), flows[1:], name="kalman")
loss = terms.sum()
objective = st.function([log_variances, flows], (loss, st.grad(loss, log_variances)))

years, volume = nile.load_pandas().data[["year", "volume"]].to_numpy(float, copy=True).T
volume[20:40] = volume[60:80] = np.nan
fit = minimize(objective, np.log([10000, 1000]), args=(volume,), jac=True)
level, variance = st.function([log_variances, flows], filtered)(fit.x, volume)

peer = UnobservedComponents(volume, "local level", use_exact_diffuse=True)
peer_fit = peer.fit(method="nm", xtol=1e-8, ftol=1e-12, maxiter=1000, disp=False)
rows = {
    "H": (np.exp(fit.x[0]), peer_fit.params[0]),
    "Q": (np.exp(fit.x[1]), peer_fit.params[1]),
    "level in 1910": (level[38], peer_fit.filtered_state[0, 39]),
    "level in 1970": (level[-1], peer_fit.filtered_state[0, -1]),
    "log-likelihood": (-fit.fun, peer_fit.llf_obs[1:].sum()),
}
print(f"{'':22}{'fitted':>16}{'statsmodels':>16}")
for name, (ours, theirs) in rows.items():
    print(f"{name:22}{ours:16.5f}{theirs:16.5f}")

figure = Figure(figsize=(8, 4), layout="constrained")
axes = figure.subplots()
band = 2 * np.sqrt(variance)
axes.fill_between(years[1:], level - band, level + band, alpha=0.2, label="two standard deviations")
axes.plot(years[1:], level, label="filtered level")
axes.plot(years, volume, "k.", label="observed flow")
axes.set(title="The Nile at Aswan", xlabel="year", ylabel="flow ($10^8$ m$^3$)")
axes.legend()
path = sys.argv[1] if len(sys.argv) > 1 else "nile_missing.png"
figure.savefig(path, dpi=120)
print(f"\nThe plot is in {path}")
