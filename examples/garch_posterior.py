"""The posterior of the GARCH model in garch.py, sampled by nutpie's NUTS."""

import numpy as np
import nutpie
import pandas as pd
from garch import data, loglik, start
from nutpie.compiled_pyfunc import from_pyfunc

import symtensor as st


def logp(p, returns):
    # The priors of alpha and beta are uniform, so their constraints say it all.
    prior = st.stats.norm.logpdf(p["mu"]) + st.stats.expon.logpdf(p["omega"])
    return loglik(p, returns).sum() + prior


target = st.posterior(logp, start, data)
size = len(target.start)
model = from_pyfunc(
    size,
    make_logp_fn=lambda: target,
    make_expand_fn=lambda *seeds: lambda x: {"x": np.array(x)},
    expanded_dtypes=[np.dtype("float64")],
    expanded_shapes=[(size,)],
    expanded_names=["x"],
    make_initial_point_fn=lambda seed: target.start.copy(),
)
trace = nutpie.sample(model, draws=1000, chains=4, seed=1, progress_bar=False)

draws = target.params(trace.posterior["x"].to_numpy())
table = pd.DataFrame({name: values.ravel() for name, values in draws.items()})
print(table.describe(percentiles=[0.025, 0.975]).T[["mean", "std", "2.5%", "97.5%"]])
print(f"\n{int(trace.sample_stats['diverging'].sum())} divergences")
