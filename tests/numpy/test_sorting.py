"""The compiled sort at every length and extreme of its keys."""

import os
import subprocess
import sys

import numpy as np
import pytest

import symtensor as st
from tests.helpers import assert_close, assert_equal, evaluate, normal

OTHER_DTYPES = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "uint64", "float32"]


def extremes(dtype):
    if np.dtype(dtype).kind == "f":
        limits = np.finfo(dtype)
        sizes = np.array([0, limits.smallest_subnormal, 1, limits.max, np.inf, np.nan], dtype)
        return np.concatenate([sizes, -sizes])
    return np.array(
        [np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1] if dtype != "bool" else [0, 1], dtype
    )


@pytest.mark.parametrize(
    "dtype", ["float64", "int64", *(pytest.param(t, marks=pytest.mark.slow) for t in OTHER_DTYPES)]
)
def test_every_length(dtype):
    x, rng = st.matrix("x", dtype=dtype), np.random.default_rng(0)
    f = st.function([x], st.argsort(x))
    for n in [*range(20), 63, 64, 65, 127, 128, 129, 5000]:
        pool = np.concatenate([extremes(dtype), (50 * abs(normal(n, 30))).astype(dtype)])
        rows = rng.choice(pool, (90, n))
        rows[0], rows[1], rows[2] = np.sort(rows[0]), np.sort(rows[1])[::-1], pool[-1]
        assert_equal(f(rows), np.argsort(rows, kind="stable"))
    assert f(np.zeros((0, 4), dtype)).shape == (0, 4)


@pytest.mark.slow
def test_a_cached_kernel_finds_its_routine_without_compiling(tmp_path):
    code = (
        "import sys, symtensor as st; x = st.vector('x');"
        "print(st.function([x], st.argsort(x))([3, 1, 2]), 'scipy.linalg' in sys.modules)"
    )
    settings, entries = os.environ | {"SYMTENSOR_CACHE_DIR": str(tmp_path)}, []
    for _ in range(2):
        output = subprocess.check_output([sys.executable, "-c", code], env=settings, text=True)
        assert output == "[1 2 0] False\n"
        entries.append({path for path in tmp_path.rglob("*") if path.is_file()})
    assert entries[0] == entries[1] != set()


def test_nan_is_last_in_either_direction():
    x = np.array([1.0, np.nan, 3.0, 1.0])
    assert_equal(st.argsort(x, descending=True).eval({}), [2, 0, 3, 1])
    z = np.array([complex(re, im) for re in (2, np.nan, 1) for im in (np.nan, 1, 0)])
    assert_equal(st.argsort(z).eval({}), np.argsort(z, kind="stable"))


def test_a_length_that_depends_on_data(backend):
    n = st.scalar("n", dtype="int64")

    def smallest(length):
        _, ys = st.scan(lambda t, _: (t + 1, st.sin(t)), 0.0, length=length)
        return st.sort(ys)[0]

    total = st.fori_loop(1, n, lambda i, total: total + smallest(i), smallest(n))
    wanted = np.minimum.accumulate(np.sin(np.arange(9.0))).sum()
    assert_close(evaluate({n: 9}, total, backend), wanted)


def test_impossible_arguments():
    for options in ({"axis": 2}, {"kind": "bogosort"}, {"order": "field"}):
        with pytest.raises(ValueError, match=next(iter(options))):
            st.sort(st.matrix("x"), **options)
    with pytest.raises(ValueError, match="sort needs rank 1"):
        st.sort(1.0)
