"""Hamilton's Markov-switching AR(4) for US GNP, whose filter carries the law of four regimes.

The 135 quarterly growth rates are from Hamilton (1989), Econometrica 57. They and the published
values, which are EViews', come from the tests of statsmodels.
"""

import numpy as np
from scipy.optimize import minimize
from statsmodels.tsa.regime_switching.tests.test_markov_autoregression import rgnp

import symtensor as st

theta = st.vector("theta", 9)
growth = st.vector("growth", "T")
p00, p10, mu, sigma, phi = theta[0], theta[1], theta[2:4], theta[4], theta[5:]

# Axis k of a law is the regime k quarters ago; moves[i, j] is the chance of i after j.
moves = st.stack([st.stack([p00, p10]), st.stack([1 - p00, 1 - p10])])
law = st.stack([p10, 1 - p00]) / (1 - p00 + p10)
for _ in range(3):
    law = moves.reshape(2, 2, *[1] * (law.ndim - 1)) * law

# What each of the 32 histories of regimes predicts, beyond what past growth does.
means = [mu.reshape(2, *[1] * (4 - k)) for k in range(5)]
drift = means[0] - sum(phi[k] * means[k + 1] for k in range(4))
news = growth[4:] - sum(phi[k] * growth[3 - k : -1 - k] for k in range(4))


def step(law, news):
    density = st.exp(-0.5 * ((news - drift) / sigma) ** 2) / (sigma * np.sqrt(2 * np.pi))
    joint = moves[:, :, None, None, None] * law * density
    total = joint.sum()
    return joint.sum(-1) / total, -st.log(total)


loss = st.scan(step, law, news, name="hamilton")[1].sum()
objective = st.function([theta, growth], (loss, st.grad(loss, theta)))
hessian = st.function([theta, growth], st.hessian(loss, theta))

data = np.array(rgnp)
free, chance = (None, None), (0.001, 0.999)
bounds = [chance, chance, free, free, (0.1, None), free, free, free, free]
start = [0.7, 0.1, -0.5, 1, 0.8, 0, 0, 0, 0]
fit = minimize(objective, start, (data,), "L-BFGS-B", jac=True, bounds=bounds, tol=1e-15)
errors = np.sqrt(np.linalg.inv(hessian(fit.x, data)).diagonal())

published = {
    "p00": (0.754673, 0.0965189),
    "p10": (0.095915, 0.0377362),
    "mu0": (-0.358811, 0.2645396),
    "mu1": (1.163516, 0.0745187),
    "sigma": (0.769005, ""),
    "phi1": (0.013486, 0.1199942),
    "phi2": (-0.057521, 0.137663),
    "phi3": (-0.246983, 0.1069103),
    "phi4": (-0.212923, 0.1105311),
}
print(f"{'':22}{'fitted':>16}{'published':>16}")
for column, (row, values) in enumerate({"estimate": fit.x, "Hessian s.e.": errors}.items()):
    for name, fitted in zip(published, values, strict=True):
        print(f"{name + ' ' + row:22}{fitted:16.8f}{published[name][column]:>16}")
print(f"{'log-likelihood':22}{-fit.fun:16.6f}{-181.26339:16}")
