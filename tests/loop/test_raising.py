"""Loops over indices become scans and maps, and give what plain Python gives."""

import numpy as np
import pytest

import symtensor as st
from symtensor.expr.graph import all_nodes
from symtensor.expr.primitives.checks import CheckedIndex
from tests.fuzz import nests

x, y = st.vector("x", "n"), st.vector("y", "m")
grid, k = st.matrix("grid", "n", "m"), st.scalar("k", "int64")
n, m = grid.shape
BACKENDS = ["numpy", "python"]


def checks(expr):
    return sum(isinstance(getattr(node, "op", None), CheckedIndex) for node in all_nodes([expr]))


def carried_ranks(expr):
    return [[carry.param.ndim for carry in loop.carries] for loop in st.loops(expr)]


@pytest.mark.extended
@pytest.mark.parametrize("seed", range(16))
def test_random_nests_agree_with_python(seed):
    nests.check(seed, BACKENDS[seed % 2])


def test_a_stencil_with_a_branch_has_no_loops_and_no_checks():
    def cell(i, j, out):
        around = grid[i - 1, j] + grid[i + 1, j] + grid[i, j - 1] + grid[i, j + 1]
        return st.cond(around > 0, lambda: out.at[i, j].set(st.log(around)), lambda: out)

    def row(i, out):
        return st.fori_loop(1, m - 1, lambda j, out: cell(i, j, out), out)

    result = st.fori_loop(1, n - 1, row, -grid)
    assert not st.loops(result) and not checks(result)
    g = np.random.default_rng(0).normal(size=(6, 7))
    around, want = g[:-2, 1:-1] + g[2:, 1:-1] + g[1:-1, :-2] + g[1:-1, 2:], -g
    want[1:-1, 1:-1][around > 0] = np.log(around[around > 0])
    np.testing.assert_array_equal(result.eval({grid: g}), want)
    st.check_grad(result.sum(), grid, {grid: g})


@pytest.mark.parametrize("edge", ["wrap", "edge", "constant"])
def test_the_edges_of_a_stencil_need_no_loop_either(edge):
    def neighbour(i, j):
        if edge == "wrap":
            return grid[i - 1, (j + 1) % m]
        if edge == "edge":
            return grid[st.maximum(i - 1, 0), st.minimum(j + 1, m - 1)]
        return st.cond((i == 0) | (j == m - 1), lambda: 0.0, lambda: grid[i - 1, j + 1])

    def row(i, out):
        return st.fori_loop(0, m, lambda j, out: out.at[i, j].multiply(neighbour(i, j)), out)

    result = st.fori_loop(0, n, row, grid)
    assert not st.loops(result) and not checks(result)
    f = st.function([grid], result, backend="python")
    for shape in [(4, 11), (1, 1), (2, 1)]:
        g = np.random.default_rng(0).normal(size=shape)
        np.testing.assert_array_equal(f(g), g * np.pad(g, 1, edge)[:-2, 2:])
    assert f(np.ones((3, 0))).shape == (3, 0)


def test_a_recurrence_carries_only_what_it_reads_again():
    result = st.fori_loop(2, n, lambda t, a: a.at[t].add(a[t - 1] + a[t - 2]), x)
    assert carried_ranks(result) == [[0, 0]]
    assert result.eval({x: [1, 1, 0, 0, 0, 10]}).tolist() == [1, 1, 2, 3, 5, 18]
    assert result.eval({x: []}).tolist() == []


def test_a_sum_keeps_its_order():
    total = st.fori_loop(0, n, lambda i, total: total + x[i], 0.0)
    values = [1e16, *[1.0] * 30, -1e16]
    assert st.function([x], total, backend="python")(values) == 0


def test_a_long_loop_over_nothing_asks_for_no_memory():
    total = st.fori_loop(0, k, lambda i, total: total + st.sin(x.sum() * i), 0.0)
    assert "history" not in st.emit([x, k], [total, st.grad(total, x)])


def test_triangles_flat_indices_and_rings_are_proved():
    flat = grid.ravel()

    def row(i, total):
        total = st.fori_loop(0, i, lambda j, total: total + x[i - j - 1] * x[j], total)
        return st.fori_loop(0, m, lambda j, total: total + flat[i * m + j] * x[(i + j) % n], total)

    assert checks(st.fori_loop(0, n, row, 0.0)) == 0


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_check_ahead_of_the_loop_raises_what_its_step_would(backend):
    result = st.fori_loop(0, n, lambda i, out: out.at[i].set(x[i] * y[2 * i + 1]), x)
    step = ", in step 2 of 'fori'" if backend == "python" else ""
    message = rf"index 5 is out of bounds for axis 0 of `y`.* size 4{step} \(at test_raising.py"
    for output in (result, st.grad(result.sum(), x), st.grad(result.sum(), y)):
        f = st.function([x, y], output, backend=backend)
        f([1, 2], [1, 2, 3, 4])
        f([], [])
        with pytest.raises(IndexError, match=message):
            f([1, 2, 3, 4], [1, 2, 3, 4])


@pytest.mark.parametrize("backend", BACKENDS)
def test_what_only_an_untaken_branch_or_no_step_needs_does_not_raise(backend):
    far = y[k]
    scaled = st.fori_loop(0, n, lambda i, out: out.at[i].set(far * x[i] + y[i]), x)
    chosen = st.cond(k < 9, lambda: scaled.sum(), lambda: x.sum())
    f = st.function([x, y, k], [chosen, st.grad(chosen, x)], backend=backend)
    assert f([], [], 5)[0] == 0
    assert f([1, 2], [], 9)[0] == 3

    def step(i, out):
        return st.cond(x[i] > 0, lambda: out.at[i].set(far), lambda: out)

    g = st.function([x, y, k], st.fori_loop(0, n, step, x), backend=backend)
    assert g([-1, -2], [], 0).tolist() == [-1, -2]
    with pytest.raises(IndexError):
        g([-1, 2], [], 0)


@pytest.mark.parametrize("checkpoint", [3, "sqrt"])
def test_checkpoints_give_the_same_gradient(checkpoint):
    def gradient(**options):
        last = st.fori_loop(0, n, lambda i, state: st.sin(state * x[i] + i), y, **options)
        return st.grad(last.sum(), [x, y])

    assert "fori_chunks" in {loop.name for loop in st.loops(gradient(checkpoint=checkpoint))}
    f = st.function([x, y], [gradient(), gradient(checkpoint=checkpoint)], backend="python")
    for plain, chunked in zip(*f(np.linspace(1, 2, 10), [0.3, 0.4]), strict=True):
        np.testing.assert_allclose(chunked, plain, rtol=1e-12)
    with pytest.raises(ValueError, match="checkpoint must be a positive int"):
        gradient(checkpoint=0)


def test_fluxes_that_pass_between_neighbours_are_maps():
    def step(i, change):
        flux = x[i] * x[i + 1]
        return change.at[i].add(-flux).at[i + 1].add(flux)

    result = st.fori_loop(0, n - 1, step, st.zeros(n))
    assert not st.loops(result)
    assert result.eval({x: [1, 2, 3, 5]}).tolist() == [-2, -4, -9, 15]
    assert result.eval({x: [1]}).tolist() == [0]


def test_the_adjoint_of_a_sum_needs_no_loop():
    scale = st.scalar("scale")
    total = st.fori_loop(1, n, lambda i, total: total - scale * x[i] * x[i - 1], 0.0)
    f = st.function([x, scale], st.grad(total, [x, scale]), backend="python")
    assert "backward over" not in f.source
    d_x, d_scale = f([1, 2, 4], 3)
    assert d_x.tolist() == [-6, -15, -6] and d_scale == -10


def test_a_while_loop_in_a_branch_of_a_loop_counts_its_steps_once():
    def root(a):
        return st.while_loop(lambda r: abs(r * r - a) > 1e-14, lambda r: (r + a / r) / 2, a)

    def step(i, total):
        return total + st.sin(st.cond(x[i] > 0, root, lambda a: a, x[i]))

    total = st.fori_loop(0, n, step, 0.0)
    f = st.function([x], [total, st.grad(total, x)], backend="python")
    assert f.source.count("while True") == 1
    np.testing.assert_allclose(f([4, -1, 9])[1], np.cos([2, -1, 3]) * [1 / 4, 1, 1 / 6])
