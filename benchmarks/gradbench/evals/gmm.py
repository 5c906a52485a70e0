"""The log posterior of a Gaussian mixture, with a Wishart prior on its precisions."""

import numpy as np
from scipy.special import gammaln, logsumexp

import symtensor as st


def arguments(given):
    params = {name: np.array(given[name]) for name in ("alpha", "mu", "q", "l")}
    return params, np.array(given["x"]), given["m"], given["gamma"]


def objective(params, x, m, gamma):
    alpha, mu, q = params["alpha"], params["mu"], params["q"]
    (n, d), k = x.shape, len(alpha)
    # The transposes of the lower triangular factors of the precisions.
    factors = np.exp(q)[:, None] * np.eye(d)
    rows, columns = np.triu_indices(d, 1)
    factors[:, rows, columns] = params["l"]

    whitened = (x - mu[:, None]) @ factors
    beta = (alpha + q.sum(axis=1))[:, None] - (whitened**2).sum(axis=2) / 2
    likelihood = logsumexp(beta, axis=0).sum() - n * (d / 2 * np.log(2 * np.pi) + logsumexp(alpha))

    freedom = d + m + 1
    log_gamma = d * (d - 1) / 4 * np.log(np.pi) + gammaln((freedom - np.arange(d)) / 2).sum()
    constant = k * (freedom * d * np.log(gamma / np.sqrt(2)) - log_gamma)
    return likelihood + constant - gamma**2 / 2 * (factors**2).sum() + m * q.sum()


jacobian = st.grad(objective)
