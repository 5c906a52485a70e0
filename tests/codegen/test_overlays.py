"""Stencils, however they are spelled, fuse their padding and gather their adjoints."""

import re

import numpy as np
import pytest

import symtensor as st
from symtensor import costs
from tests.helpers.cuda import running


def with_slices(u):
    inner = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
    return u.at[1:-1, 1:-1].set(inner)


def with_rolls(u):
    return sum(st.roll(u, shift, axis) for shift in (1, -2) for axis in (0, 1))


def with_padding(u):
    wide = st.pad(u, 1, constant_values=0.5)
    return wide[:-2, 1:-1] + wide[2:, 1:-1] + wide[1:-1, :-2] + wide[1:-1, 2:]


def with_edges(u):
    tall, wide = st.concatenate([u[:1], u, u[-1:]]), st.concatenate([u[:, :1], u, u[:, -1:]], 1)
    return tall[:-2] + tall[2:] + wide[:, :-2] - wide[:, 2:]


def turned(u):
    return st.pad(u.T[::-1], ((1, 0), (0, 2)))[:-1, 2:].T + st.pad(u[1:, 0], (0, 1))[:, None]


STENCILS = [with_slices, with_rolls, with_padding, with_edges, turned]


def waves(stencil, shape, dtype="float64"):
    speed, start = (st.tensor(name, shape, dtype) for name in ("speed", "start"))

    def step(state, _):
        now, before = state
        return (2 * now - before + speed * stencil(now), now), now[1]

    loss = st.sin(st.scan(step, (start, start), length=3)[1]).sum()
    return [speed, start], [loss, *st.grad(loss, [speed, start])]


def arguments(shape, dtype="float64"):
    return list(np.random.default_rng(0).uniform(0, 0.3, (2, *shape)).astype(dtype))


def compare(graph, backend, calls, tolerance=1e-12):
    f, reference = (st.function(*graph, backend=name) for name in (backend, "numpy"))
    for call in calls:
        for got, want in zip(f(*call), reference(*call), strict=True):
            np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * np.abs(want).max())


@pytest.mark.parametrize("stencil", STENCILS)
@pytest.mark.extended
def test_stencils_agree_with_the_reference(stencil):
    compare(waves(stencil, (19, 21)), "python", [arguments((19, 21))])
    compare(waves(stencil, ("n", "m")), "python", map(arguments, [(5, 19), (2, 1), (3, 2)]))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.extended
def test_compiled_lanes_stop_at_the_edges(dtype):
    graph = waves(lambda u: with_padding(u) + with_rolls(u), ("n", "m"), dtype)
    calls = (arguments(shape, dtype) for shape in [(5, 37), (2, 1), (3, 16)])
    compare(graph, "numba", calls, 1e-5 if dtype == "float32" else 1e-12)


@pytest.mark.cuda_host
def test_cuda_stops_at_the_edges(emulated):
    graph = waves(lambda u: with_padding(u) + with_edges(u), ("n", "m"))
    running.check(*graph, arguments((5, 19)), arguments((2, 1)))


@pytest.mark.parametrize(
    ("stencil", "passes"), [(with_slices, 1), (with_padding, 1), (with_rolls, 2), (with_edges, 4)]
)
def test_a_backward_step_makes_few_passes(stencil, passes):
    source = st.emit(*waves(stencil, (40, 48)))
    backward = re.search(r"# dscan: backward.*?\n\n    \S", source, re.DOTALL).group()
    assert len(re.findall(r"for i in range\((?:[34]\d|0, 1\d\d\d\b)", backward)) == passes


def test_a_grid_may_be_sized_by_an_argument():
    def spread(rate, n):
        u = np.ones(n)
        for _ in range(9):
            u[1:-1] += rate * (u[:-2] * u[2:] - 2 * u[1:-1])
        return np.sum(u * u)

    rate, n = st.scalar("rate"), st.scalar("n", "int64")
    f = st.function([rate, n], st.grad(st.jit(spread)(rate, n), rate), backend="python")
    assert "load_between" in f.source
    for size in (0, 2, 3, 21):
        slope = (spread(0.1 + 1e-6, size) - spread(0.1 - 1e-6, size)) / 2e-6
        np.testing.assert_allclose(f(0.1, size), slope, rtol=1e-7)


def test_the_adjoint_of_a_short_slice_touches_no_more_than_that():
    table, weights = st.vector("table", "n"), st.vector("weights", "k")

    def step(table, _):
        head = table[: weights.shape[0]]
        return table.at[: weights.shape[0]].add(st.sin(head)), None

    loss = st.scan(step, table, length=9)[0].sum()
    assert "load_between" not in st.emit([table, weights], st.grad(loss, table))


def test_a_long_history_is_prefetched_and_a_short_one_is_not(monkeypatch):
    shape = (40, 37)
    inputs, outputs = waves(with_rolls, shape)
    assert "_streamed(" not in st.function(inputs, outputs).source
    monkeypatch.setattr(costs, "STREAMED_BYTES", 3 * 40 * 37 * 8)
    f, reference = (st.function(inputs, outputs, backend=name) for name in ("numba", "numpy"))
    assert "load_streamed(" in f.source and "store_streamed(" in f.source
    for found, wanted in zip(f(*arguments(shape)), reference(*arguments(shape)), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-10)
