"""Routines over stacks: inside kernels, in launches of their own, and by CuPy's libraries."""

import numpy as np
import pytest
from cuda.running import check, counted, force_placement
from helpers import normal

import symtensor as st


def with_ties(seed, *shape):
    values = np.round(4 * normal(seed, *shape))
    values.flat[::7] = np.nan
    return values


@pytest.mark.parametrize("placement", ["thread", "block", "driver"])
def test_sorting(cupy, monkeypatch, placement):
    force_placement(monkeypatch, placement)
    short, long, named = st.matrix("short", "n", 5), st.vector("long", 1100), st.matrix("named")
    _, rows = st.scan(lambda h, x: (st.sort(h) + x, st.argsort(h)), st.zeros(5), short)
    outputs = [st.argsort(short), st.argsort(long.astype("float32")), st.argsort(named, 0), rows]
    calls = [(with_ties(0, n, 5), with_ties(1, 1100), with_ties(2, 9, n)) for n in (40, 0)]
    check([short, long, named], [*outputs, st.argsort(long > 0, descending=True)], *calls)
