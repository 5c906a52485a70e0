"""A named size of a loop's state is compiled in, but never again and again."""

import pickle

import numpy as np
import pytest

import symtensor as st
from symtensor import costs
from symtensor.runtime import cpu, warm


@pytest.fixture
def compiled(monkeypatch):
    """The type of the first input, for each program that has been started."""
    shapes, start = [], warm.start

    def spy(graph, name):
        shapes.append(tuple(x if isinstance(x, int) else str(x) for x in graph.inputs[0].shape))
        return start(graph, name)

    monkeypatch.setattr(warm, "start", spy)
    return shapes


def decaying_sum(**options):
    xs = st.matrix("xs", "T", "n")
    last, _ = st.scan(lambda h, x: (0.5 * h + x, None), st.zeros(xs.shape[1]), xs)
    return st.function([xs], last, **options)


def check(f, steps, n):
    xs = np.random.default_rng(n).standard_normal((steps, n))
    np.testing.assert_allclose(f(xs), 0.5 ** np.arange(steps)[::-1] @ xs, atol=1e-12)


def test_any_number_of_sizes_compile_twice(compiled):
    f = decaying_sum()
    for steps in range(300):
        check(f, steps, 3)
    assert compiled == [("T", 3)]
    for n in range(300):
        check(f, 5, n)
    assert compiled == [("T", 3), ("T", "n")]


def test_a_size_is_compiled_in_once_it_has_run_long_enough(compiled, monkeypatch):
    monkeypatch.setattr(costs, "STEPS_BEFORE_FIXING", 100)
    monkeypatch.setattr(costs, "MOST_VARIANTS", 2)
    f = decaying_sum()
    for steps, n in [(1, 3), (50, 1), (50, 1), (100, 2)]:
        check(f, steps, n)
    assert compiled == [("T", 3), ("T", "n")]
    check(f, 1, 1)
    check(f, 1000, 2)
    assert compiled[2:] == [("T", 1)]


def test_a_large_state_stays_named(compiled):
    check(decaying_sum(), 2, costs.LARGEST_FIXED_STATE + 1)
    assert compiled == [("T", "n")]


def test_each_size_has_its_own_entry_in_the_cache(monkeypatch):
    monkeypatch.setattr(warm, "is_source_unchanged", lambda: True)
    for is_warm in (False, True):
        if is_warm:
            monkeypatch.delattr(cpu, "CpuProgram")
        for n in (2, 3):
            check(decaying_sum(), 4, n)


def test_a_copy_chooses_its_own_sizes(compiled):
    f = decaying_sum()
    check(f, 4, 3)
    check(pickle.loads(pickle.dumps(f)), 4, 2)
    assert compiled == [("T", 3), ("T", 2)]


def test_sizes_are_checked_as_they_are_named():
    h0, xs = st.vector("h0", "n"), st.matrix("xs", "T", "m")
    f = st.function([h0, xs], st.scan(lambda h, x: (h + x, None), h0, xs)[0])
    with pytest.raises(ValueError, match=r"test_variants\.py"):
        f(np.ones(2), np.ones((4, 1)))
    assert f(np.ones(2), np.ones((4, 2))).tolist() == [5, 5]


def test_an_index_beyond_the_size_raises_only_where_it_is_reached():
    h0, steps = st.vector("h0", "n"), st.scalar("steps", "int64")
    f = st.function([h0, steps], st.fori_loop(0, steps, lambda _, h: h * h[2], h0))
    assert f([1, 2], 0).tolist() == [1, 2]
    with pytest.raises(IndexError, match=r"test_variants\.py"):
        f([1, 2], 1)
    assert f([1, 2, 3], 1).tolist() == [3, 6, 9]


def test_a_program_for_some_sizes_cites_only_the_model():
    a, xs = st.vector("a", "n"), st.matrix("xs", "T", "n")
    loss = st.scan(lambda h, x: (st.tanh(a * h + x), (h * h).sum()), 0 * a, xs)[1].sum()
    outputs = [loss, st.grad(loss, a)]
    f = st.function([a, xs], outputs)
    f(np.ones(3), np.ones((5, 3)))
    assert "st.scan(" in f.source
    assert "st.function(" not in f.source and "f(np.ones" not in f.source
