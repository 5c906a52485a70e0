"""Hamilton's Markov-switching AR(4) for US GNP, as a hidden chain of the last five regimes.

The 135 quarterly growth rates are from Hamilton (1989), Econometrica 57. They and the published
values, which are EViews', come from the tests of statsmodels.
"""

import numpy as np
from statsmodels.tsa.regime_switching.tests.test_markov_autoregression import rgnp

import symtensor as st
from symtensor.constraints import between, ordered, positive

data = np.array(rgnp)
start = {
    "p00": between(0.7, 0, 1),
    "p10": between(0.1, 0, 1),
    "mu": ordered([-0.5, 1]),
    "sigma": positive(0.8),
    "phi": np.zeros(4),
}

PUBLISHED = """Published, with the log-likelihood -181.26339:

         estimate    std err
p00      0.754673  0.0965189
p10      0.095915  0.0377362
mu[0]   -0.358811  0.2645396
mu[1]    1.163516  0.0745187
sigma    0.769005
phi[0]   0.013486  0.1199942
phi[1]  -0.057521   0.137663
phi[2]  -0.246983  0.1069103
phi[3]  -0.212923  0.1105311"""

# Column k is the regime k quarters ago, in each of the 32 histories.
regimes = np.array(list(np.ndindex(2, 2, 2, 2, 2)))
can_follow = (regimes[:, None, :-1] == regimes[:, 1:]).all(-1)


def loglik(p, growth):
    to_recession = st.where(regimes[:, :1] == 0, p["p00"], p["p10"])
    transition = can_follow * st.where(regimes[:, 0] == 0, to_recession, 1 - to_recession)
    lag_polynomial = st.concatenate([[1], -p["phi"]])
    news = st.sliding_window_view(growth, 5) @ lag_polynomial[::-1]
    drifts = p["mu"][regimes] @ lag_polynomial
    densities = st.stats.norm.logpdf(news[:, None], drifts, p["sigma"])
    return st.filters.hmm(densities, transition).loglik


if __name__ == "__main__":
    print(st.fit(loglik, start, data).summary(), PUBLISHED, sep="\n\n")
