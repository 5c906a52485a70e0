"""The race's models, compiled, against the reference back end and against finite differences."""

import sys
from pathlib import Path

import numpy as np
import pytest

import symtensor as st
from tests.helpers import extended_except

sys.path.insert(0, str(Path(__file__).parents[2] / "benchmarks"))
import entrants
from workloads import WORKLOADS

NAMES = [name for name in WORKLOADS if name not in ("cnn", "garch_long")]
STEPS = 30


def shortened(name):
    loss, params, data = WORKLOADS[name][1](np.random.default_rng(0))
    arrays = [*params, *data]
    if name != "mlp":
        arrays[-1] = arrays[-1][:STEPS]
    return loss, arrays[: len(params)], arrays[len(params) :]


@pytest.mark.parametrize("name", extended_except(NAMES, "garch", "kalman", "elman"))
def test_value_and_gradient(name):
    loss, params, data = shortened(name)
    graph = entrants.symtensor_graph(loss, params, data, named_length=name != "mlp")
    got = st.function(*graph)(*params, *data)
    wanted = st.function(*graph, backend="numpy")(*params, *data)
    tolerance = 1e-11 if params[0].dtype == "float64" else 1e-4
    for a, b in zip(got, wanted, strict=True):
        np.testing.assert_allclose(a, b, rtol=0, atol=tolerance * np.abs(b).max(), strict=True)

    # The slope along one direction, from values alone, in float64.
    params, data = ([a.astype("float64") for a in arrays] for arrays in (params, data))
    inputs, outputs = entrants.symtensor_graph(loss, params, data)
    value = st.function(inputs, outputs[0], backend="numpy")
    moves = [np.sign(gradient) * 1e-7 for gradient in got[1:]]
    ahead, behind = (
        value(
            *(p + sign * move.astype("float64") for p, move in zip(params, moves, strict=True)),
            *data,
        )
        for sign in (1, -1)
    )
    predicted = sum(
        np.sum(g * move, dtype="float64") for g, move in zip(got[1:], moves, strict=True)
    )
    assert (ahead - behind) / 2 == pytest.approx(predicted, rel=1e-4)
