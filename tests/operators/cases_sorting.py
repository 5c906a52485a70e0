from functools import partial

import numpy as np

import symtensor as st
from tests.helpers import normal
from tests.helpers.pytorch import torch
from tests.operators.harness import Case

CUBE = normal(0, 2, 5, 3)
TIES = np.array([[2.0, -1.0, 2.0, 0.0, -0.0, -1.0], [0.5, 0.5, 0.5, 3.0, -2.0, 0.5]])
GAPS = np.array([1.0, np.nan, -np.inf, 1.0, np.inf, np.nan, -3.0])
COMPLEX = np.array([2, 1, 2, -1, 1]) + 1j * normal(1, 5)
EDGES = np.array([-1.0, 0.0, 0.0, 0.5, 2.0])


def sorting(label, x, axis=-1, descending=False, sample=False):
    def oracle(x):
        x, dim = (x.flatten(), 0) if axis is None else (x, axis)
        return torch.sort(x, dim=dim, descending=descending, stable=True)

    options = {"axis": axis, "descending": descending}
    return [
        Case(
            "st.sort",
            partial(st.sort, **options),
            lambda x: oracle(x)[0],
            [x],
            label,
            sample=sample,
        ),
        Case("st.argsort", partial(st.argsort, **options), lambda x: oracle(x)[1], [x], label),
    ]


def by_numpy(name, label, *values, **options):
    ours, oracle = (partial(getattr(xp, name), **options) for xp in (st, np))
    return Case(f"st.{name}", ours, oracle, values, label, "numpy", order=0)


CASES = [
    *sorting("last axis", CUBE),
    *sorting("middle axis", CUBE, 1, sample=True),
    *sorting("flattened", CUBE, None),
    *sorting("ties", TIES),
    *sorting("descending ties", TIES, descending=True),
    *sorting("descending int8", np.array([-128, 5, 127, 5, 0], "int8"), descending=True),
    *sorting("long", normal(2, 300), 0),
    *sorting("empty", np.zeros((2, 0))),
    by_numpy("sort", "NaN", GAPS, stable=True),
    by_numpy("argsort", "NaN", GAPS, kind="stable"),
    by_numpy("sort", "complex", COMPLEX),
    by_numpy("argsort", "bool", TIES > 0, kind="stable"),
    by_numpy("argsort", "uint64", np.array([2**63, 1, 2**64 - 1, 1], "uint64"), kind="stable"),
    by_numpy("searchsorted", "left", EDGES, TIES),
    by_numpy("searchsorted", "right", EDGES, TIES, side="right"),
    by_numpy("searchsorted", "NaN", EDGES, GAPS),
    by_numpy("searchsorted", "integers", np.arange(4), np.float64(1.5)),
    Case(
        "st.searchsorted",
        st.vmap(st.searchsorted),
        torch.searchsorted,
        [np.sort(TIES), normal(3, 2, 3)],
        "each row",
    ),
]
