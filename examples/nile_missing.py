"""The model of nile.py with 40 years missing as NaN, beside statsmodels' fit of it.

The plot goes to the file named on the command line, or to nile_missing.png.
"""

import sys

import numpy as np
from nile import data, loglik, plot, start
from statsmodels.tsa.statespace.structural import UnobservedComponents

import symtensor as st

flows = data.copy()
flows.iloc[20:40] = flows.iloc[60:80] = np.nan

fit = st.fit(loglik, start, flows, nobs=flows.count() - 1)
print(fit.summary())

peer = UnobservedComponents(flows.to_numpy(), "local level", use_exact_diffuse=True)
peer_fit = peer.fit(method="nm", xtol=1e-8, ftol=1e-12, maxiter=1000, disp=False)
print("\nstatsmodels gives H = {:.1f} and Q = {:.2f}.".format(*peer_fit.params))
plot(fit.params, flows, sys.argv[1] if len(sys.argv) > 1 else "nile_missing.png")
