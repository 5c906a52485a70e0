"""The race's models at small sizes, and what a call of each costs."""

import functools
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import symtensor as st
from symtensor.runtime.cuda.backend import NVRTC_OPTIONS
from tests.helpers import extended_except
from tests.helpers.cuda import emulator
from tests.helpers.cuda.running import check, counted

sys.path.insert(0, str(Path(__file__).parents[3] / "benchmarks"))
import entrants
from gpu_entrants import many_series
from workloads import WORKLOADS

FILTERS = ["garch", "kalman", "hmm", "ode"]
STEPS = 5


@functools.cache
def model(name):
    """The graph with a named number of steps, and its arguments. Filters get 4,096 series."""
    build = WORKLOADS[name].build

    def shortened(rng):
        loss, params, data = build(rng)
        if WORKLOADS[name].has_sequence:
            (data or params)[-1] = (data or params)[-1][:STEPS]
        return loss, params, data

    loss, params, data = (many_series(shortened) if name in FILTERS else shortened)(
        np.random.default_rng(0)
    )
    graph = entrants.symtensor_graph(loss, params, data, WORKLOADS[name].has_sequence)
    return graph, [*params, *data]


def with_steps(arrays, steps):
    return [*arrays[:-1], arrays[-1][:steps]]


NAMES = [*FILTERS, "spiking", "volatility", "elman", "lstm", "crf", "mlp"]


@pytest.mark.parametrize("name", extended_except(NAMES, "garch", "spiking", "lstm"))
def test_value_and_gradient(cupy, name):
    graph, arrays = model(name)
    f = check(*graph, arrays, tolerance=1e-11 if arrays[0].dtype == "float64" else 1e-5)
    if name in (*FILTERS, "spiking", "elman") and hasattr(cupy, "events"):
        few, more = (counted(f, *with_steps(arrays, steps)) for steps in (1, 3))
        assert few == more
        # The weight gradient of elman comes from cuBLAS, and one more launch mends its NaNs.
        assert few["launch"] <= 6 + (name == "elman")
        assert few["synchronisation"] == (name == "kalman")


@pytest.mark.extended
@pytest.mark.cuda_host
@pytest.mark.parametrize("name", ["garch", "ode", "spiking"])
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_no_spills(emulated, name, architecture):
    source = st.emit(*model(name)[0], target="cuda")
    log = emulator.compile_with_nvrtc(source, architecture, NVRTC_OPTIONS).log
    found = re.findall(r"(\d+) bytes stack frame, (\d+) bytes spill stores", log)
    assert found == [("0", "0")] * source.count("__global__")
    assert "warning" not in log


@pytest.mark.cuda_host
def test_a_loop_that_is_launched_step_by_step_neither_allocates_nor_waits(emulated):
    graph, arrays = model("lstm")
    f = st.function(*graph, backend="cupy")
    few, more = (counted(f, *with_steps(arrays, steps)) for steps in (1, 2))
    assert more["launch"] > few["launch"]
    assert more["library"] == few["library"] + 2
    assert more["allocation"] == few["allocation"] == len(graph[1])
    assert more["synchronisation"] == more["upload"] == 0
