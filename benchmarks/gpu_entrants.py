"""The entrants and workloads of `race.py --gpu`.

Inputs are on the device before the timing starts, and each call waits for its results. A builder
fails, rather than fall back to the CPU, if its library finds no GPU.
"""

import entrants
import workloads
from workloads import Workload

SERIES = 4096


def symtensor(loss, params, data, named_length=False):
    import symtensor as st

    graph = entrants.symtensor_graph(loss, params, data, named_length)
    f = st.function(*graph, backend="cupy")

    import cupy

    arrays = [cupy.asarray(a) for a in (*params, *data)]
    stream = cupy.cuda.get_current_stream()

    def call():
        results = f(*arrays)
        stream.synchronize()
        return results

    return call


def symtensor_named(loss, params, data):
    return symtensor(loss, params, data, named_length=True)


def jax(loss, params, data, unroll=1):
    import jax

    jax.config.update("jax_platforms", "cuda")
    # The others multiply float32 matrices in full precision too.
    jax.config.update("jax_default_matmul_precision", "highest")
    return entrants.jax(loss, params, data, unroll)


def jax_unroll(loss, params, data):
    return jax(loss, params, data, unroll=4)


def _torch_on_gpu(build, *model):
    import torch

    torch.backends.cudnn.allow_tf32 = False
    torch.set_default_device("cuda")
    run = build(*model)

    def call():
        results = run()
        torch.cuda.synchronize()
        return results

    return call


def torch(loss, params, data):
    return _torch_on_gpu(entrants.torch, loss, params, data)


def torch_fused(loss, params, data):
    return _torch_on_gpu(entrants.torch_fused, loss, params, data)


def many_series(build, series=SERIES):
    """A workload with its loss summed over many series, along axis 1 of the last array."""

    def build_many(rng):
        loss, params, (*fixed, one) = build(rng)
        shape = (len(one), series, *one.shape[1:])

        def total(xp, *arrays):
            *others, batch = arrays
            return xp.sum(xp.vmap(lambda xs: loss(xp, *others, xs), 1)(batch))

        # Each series is the workload's own, with a little noise.
        return total, params, [*fixed, one[:, None] + 0.1 * rng.standard_normal(shape)]

    return build_many


ENTRANTS = {
    f.__name__: f for f in (symtensor, symtensor_named, jax, jax_unroll, torch, torch_fused)
}
WORKLOADS = {
    f"{name}_many": Workload("many-series", many_series(workloads.WORKLOADS[name].build))
    for name in ("garch", "kalman", "hmm", "ode")
} | workloads.WORKLOADS
