"""A numba function gives under jit what numba gives, which is not always what Python would."""

import math

import numba
import numpy as np
import pytest
from numba import float64, int64, njit, prange
from numba.experimental import jitclass

import symtensor as st
from tests.helpers.plain import assert_same, jit_on


@njit(float64(float64, int64))
def typed(v, n):
    return v // 2 + n


@numba.vectorize([float64(float64, float64)])
def hinge(v, level):
    if v > level:
        return v - level
    return 0


@njit
def numbers(x, single, small, n):
    total, seed = 0.0, 1
    for i in prange(len(x)):
        total += single[i] * 0.1 + (small[i] + small[i]) + ((x[i] > 0) + (x[i] > -1))
        seed = seed * 6364136223846793005 + 1442695040888963407
    wide = np.zeros(2, numba.float32)
    wide[0] = float64(n) / 3
    nan = math.log(-x[0] * x[0])
    return (
        (total, seed, n**-n, typed(n, 2.9), math.floor(x[1]), round(x[2])),
        (single * 2.0, single * n, small + 100, wide, hinge(x, 0.1)),
        (nan, min(nan, 1.0), max(1.0, nan), math.log(0.0)),
    )


@pytest.mark.extended
def test_types_and_errors_are_numbas():
    x = np.linspace(-1.3, 2.5, 6)
    args = x, x.astype("f4"), np.arange(200, 206, dtype="u1"), 2
    with jit_on("numpy"):
        got, expected = st.jit(numbers)(*args), numbers(*args)
    assert_same(got, expected, rtol=1e-14)
    assert [x.dtype for x in got[1]] == [x.dtype for x in expected[1]]


@pytest.mark.extended
def test_values_that_numba_has_frozen():
    rate, table = 2.0, np.arange(3.0)

    @njit
    def f(i):
        return rate * table[i]

    with jit_on("numpy"):
        g = st.jit(f)
        assert g(1) == 2
        rate = 3.0
        assert g(1) == f(1) == 3
        rate = 4.0
        for jitted in (g, st.jit(f)):
            with pytest.raises(TypeError, match=r"`rate` has changed since numba compiled `f`"):
                jitted(1)
        f.recompile()
        table[1] = 5
        with pytest.raises(TypeError, match="`table` has changed"):
            g(1)
        f.recompile()
        assert g(1) == f(1) == 20


@pytest.mark.extended
def test_jitclass():
    @jitclass([("level", float64), ("steps", int64), ("past", float64[:])])
    class Store:
        def __init__(self, n):
            self.level, self.steps, self.past = 1, 0.5, np.zeros(n)

        def add(self, v):
            self.level = 0.5 * self.level + v
            self.past[self.steps] = self.level
            self.steps += 1

    @njit
    def f(x):
        store, kept = Store(len(x)), numba.typed.List()
        for v in x:
            store.add(v)
            kept.append(store.level)
        return np.sum(store.past * x) + store.steps + kept[-2]

    x = np.linspace(0, 1, 20)
    with jit_on("numpy"):
        assert_same(st.jit(f)(x), f(x))


def test_numbas_generator_is_refused():
    with pytest.raises(TypeError, match="numba's random numbers"):
        st.jit(njit(lambda x: x + np.random.normal()))(1.0)
