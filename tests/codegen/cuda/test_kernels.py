"""What only a GPU's kernels can get wrong: sizes beyond a warp or a block, races and atomics."""

import subprocess
import sys

import numpy as np
import pytest

import symtensor as st
from symtensor.codegen.cuda import schedule
from tests.helpers import assert_equal, normal
from tests.helpers.cuda import strict_cupy
from tests.helpers.cuda.running import check, force_placement, on_host


def test_reductions_in_parts_and_with_ragged_warps(cupy, monkeypatch):
    # Few blocks, so that every loop over the grid goes round several times.
    monkeypatch.setattr(schedule, "_MOST_BLOCKS", 3)
    x = st.tensor("x", ("a", "b", "c"))
    small = (9 * x).astype("int8")
    outputs = [x.sum(), x.max(), x.sum(0), x.min(2), x.sum((0, 2)), st.exp(x), (x > 3).any(2)]
    outputs += [small.max((1, 2)), (1 + x / 1e3).prod(1)]
    shapes = [(1, 1, 1), (3, 5, 33), (1, 2, 1100), (70, 37, 1)]
    check([x], outputs, *([normal(0, *shape)] for shape in shapes))


@pytest.mark.parametrize("placement", ["driver", "block"])
def test_scatters_with_repeated_indices(cupy, monkeypatch, placement):
    force_placement(monkeypatch, placement)
    rng = np.random.default_rng(0)
    index, inputs, outputs, values = st.vector("index", "n", "int64"), [], [], []
    for dtype in ["bool", "int8", "uint16", "int32", "int64", "float64"]:
        x, update = st.matrix("x", "m", 3, dtype), st.matrix("update", "n", 3, dtype)
        inputs += [x, update]
        outputs += [x.at[index].add(update), x.at[index].set(update)]
        values += [rng.integers(-99, 99, (rows, 3)).astype(dtype) for rows in (7, 300)]
    check([index, *inputs], outputs, [rng.integers(-7, 6, 300), *values])


@pytest.mark.extended
@pytest.mark.parametrize("placement", ["thread", "block", "driver"])
def test_a_loop_whose_steps_mix_all_of_its_state(cupy, monkeypatch, placement):
    force_placement(monkeypatch, placement)
    w, xs, tokens = st.matrix("w", 70, 70), st.matrix("xs", "T", 70), st.vector("k", "T", "int64")

    def step(h, x):
        row, token = x
        h = st.tanh(h[::-1] + w[token] @ w + row - h.mean())
        h = st.cond(h[0] > 0, lambda: st.roll(h, 35), lambda: h.at[token].add(h[1]))
        return h, h.max()

    last, peaks = st.scan(step, w[0], (xs, tokens))
    loss = last.sum() + peaks.sum()
    arguments = [normal(1, 70, 70) / 8, normal(2, 4, 70), np.array([3, -1, 3, 40])]
    check([w, xs, tokens], [loss, *st.grad(loss, [w, xs])], arguments)


@pytest.mark.extended
@pytest.mark.parametrize(("placement", "size"), [("block", 37), ("thread", "n"), ("driver", "n")])
def test_factorisations_in_memory(cupy, monkeypatch, placement, size):
    force_placement(monkeypatch, placement)
    a, b = st.tensor("a", (2, size, size)), st.tensor("b", (2, size, 3))
    outputs = []
    for matrix, sides in ((a, b), (a[1], b[0])):
        factor = st.linalg.cholesky(matrix @ matrix.mT)
        outputs += [st.linalg.solve(matrix, sides), *st.linalg.slogdet(matrix), factor]
        outputs.append(st.linalg.solve_triangular(factor, sides, lower=True))
    regular = normal(1, 2, 37, 37) + 9 * np.eye(37)[::-1]
    singular = regular.copy()
    singular[1, 5] = 0
    calls = [[matrices, normal(2, 2, 37, 3)] for matrices in (regular, singular)]
    check([a, b], outputs, *calls, on_singular="nan")


def test_products_in_every_layout(cupy):
    a, b = st.tensor("a", ("s", "m", "k"), "float32"), st.tensor("b", ("s", "k", "n"), "float32")
    outputs = [a @ b, b.mT @ a.mT, a.sum(0) @ b.sum(0), b.sum(0).T @ a.sum(0)[::2].T]
    sizes = [(3, 5, 4, 6), (2, 1, 7, 1), (1, 4, 1, 3), (2, 3, 0, 2), (0, 2, 2, 2), (2, 0, 2, 3)]
    calls = ([normal(1, s, m, k), normal(2, s, k, n)] for s, m, k, n in sizes)
    check([a, b], outputs, *([x.astype("float32") for x in call] for call in calls), tolerance=1e-6)


def test_more_rows_than_workers(cupy, monkeypatch):
    monkeypatch.setattr(schedule, "_MOST_WORKERS", dict.fromkeys(schedule._MOST_WORKERS, 32))
    rate, xs = st.vector("rate", "n"), st.matrix("xs", "T", "n")
    loss = st.scan(lambda h, x: (st.tanh(rate * h + x), None), rate, xs)[0].sum()
    calls = ([normal(1, n), normal(2, 6, n)] for n in (0, 5, 77))
    check([rate, xs], [loss, st.grad(loss, rate)], *calls)


def test_positions_beyond_32_bits(cupy):
    x = st.matrix("x", 0, "n")
    f = st.function([x], st.arange(x.shape[1])[:: 2**20] + 1, backend="cupy")
    assert_equal(on_host(f(np.zeros((0, 2**33)))), np.arange(1, 2**33, 2**20))
    for size, counter in ((2**20, "int32"), (2**32, "int64"), ("n", "int64")):
        y = st.vector("y", size, "int8")
        assert f"for ({counter} i = Grid::rank()" in st.emit([y], -y, target="cuda")


@pytest.mark.parametrize("placement", ["block", "driver"])
def test_the_first_bad_index_is_reported_and_never_used(cupy, monkeypatch, placement):
    force_placement(monkeypatch, placement)
    x, index = st.vector("x", "m"), st.vector("index", "n", "int64")
    outputs = [x[index], x.at[index].add(1.0)]
    indices = np.zeros(700, int)
    f = check([x, index], outputs, [np.ones(3), indices])
    indices[[300, 301, 650]] = 10**12, -(10**9), 4
    with pytest.raises(IndexError) as expected:
        st.function([x, index], outputs, backend="python")(np.ones(3), indices)
    for strict_cupy.settings.backward in (False, True):
        with pytest.raises(IndexError) as found:
            f(np.ones(3), indices)
        assert str(found.value) == str(expected.value)
    assert_equal(on_host(f(np.ones(3), [2])[0]), [1.0])


@pytest.mark.extended
@pytest.mark.parametrize("size", [2, 20, "n"])
def test_a_failed_factorisation_names_its_step(cupy, size):
    matrices = st.tensor("matrices", ("T", size, size))

    def step(total, a):
        return total + st.linalg.inv(a + total).sum() * 0.0 + st.linalg.cholesky(a)[0, 0] - 1, None

    total = st.scan(step, 0.0, matrices, name="filter")[0]
    on_cpu, f = (st.function([matrices], total, backend=name) for name in ("python", "cupy"))
    for spoiled in (0.0, -1.0):
        values = np.tile(np.eye(20 if size == "n" else size), (4, 1, 1))
        values[2:, 1, 1] = spoiled
        with pytest.raises(np.linalg.LinAlgError, match="step 2 of 'filter'") as expected:
            on_cpu(values)
        with pytest.raises(np.linalg.LinAlgError) as found:
            f(values)
        assert str(found.value) == str(expected.value)


@pytest.mark.extended
@pytest.mark.cuda_host
def test_under_the_sanitizers(sanitized):
    chosen = "(scatters and driver) or more_rows or (bad_index and driver) or (memory and block)"
    command = [
        sys.executable,
        "-m",
        "pytest",
        __file__,
        "-q",
        "-s",
        "-m",
        "cuda_host",
        "-k",
        chosen,
    ]
    result = subprocess.run(command, env=sanitized, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "4 passed" in result.stdout
