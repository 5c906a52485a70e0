"""Emitted code computes each value before it is read, and keeps it until then."""

import numpy as np

import symtensor as st
from symtensor import costs


def test_long_code_is_not_cut_in_the_middle_of_a_reduction(backend, monkeypatch):
    monkeypatch.setattr(costs, "LONGEST_STAGE", 0)
    x = st.vector("x", "n")
    f = st.function([x], (x - x.max()).sum(), backend=backend)
    assert f(np.arange(5.0)) == -10


def test_history_of_computed_length_is_used_only_by_a_loop_that_may_not_run(backend):
    steps, table = st.scalar("steps", dtype="int64"), st.matrix("table", "rows", 3)
    _, powers = st.scan(lambda c, _: (2 * c, c), 1.0, length=steps)

    def smoothed(_, row):
        last, _ = st.scan(lambda c, v: (0.5 * c + powers * v, None), powers, row)
        return None, last.sum()

    f = st.function([steps, table], st.scan(smoothed, None, table)[1], backend=backend)
    np.testing.assert_allclose(f(3, np.ones((2, 3))), [7 * 1.875] * 2)


def test_a_local_of_a_loop_does_not_overwrite_a_size_that_is_used_after_it(backend):
    x, counts = st.vector("x", "n"), st.vector("counts", 2, dtype="int64")

    def step(c, count):
        size = (count + 1).named("size_1")
        return c * size + size, None

    last, _ = st.scan(step, x, counts)
    f = st.function([x, counts], last[1:], backend=backend)
    np.testing.assert_array_equal(f(np.arange(6.0), [0, 1]), [6, 8, 10, 12, 14])
