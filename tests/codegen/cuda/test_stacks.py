"""Routines over stacks: inside kernels, in launches of their own, and by CuPy's libraries."""

import numpy as np
import pytest

import symtensor as st
from symtensor.codegen.cuda import schedule
from symtensor.codegen.cuda.steps import Team
from tests.helpers import normal
from tests.helpers.cuda import strict_cupy
from tests.helpers.cuda.running import check, counted, force_placement, on_host
from tests.helpers.matrices import check_decompositions, decompositions, hard_matrices

slow = pytest.mark.slow


def with_ties(seed, *shape):
    values = np.round(4 * normal(seed, *shape))
    values.flat[::7] = np.nan
    return values


@pytest.mark.parametrize(
    "placement", ["block", *(pytest.param(x, marks=slow) for x in ("thread", "driver"))]
)
def test_sorting(cupy, monkeypatch, placement):
    force_placement(monkeypatch, placement)
    short, long, named = st.matrix("short", "n", 5), st.vector("long", 1100), st.matrix("named")
    _, rows = st.scan(lambda h, x: (st.sort(h) + x, st.argsort(h)), st.zeros(5), short)
    outputs = [st.argsort(short), st.argsort(long.astype("float32")), st.argsort(named, 0), rows]
    calls = [(with_ties(0, n, 5), with_ties(1, 1100), with_ties(2, 9, n)) for n in (40, 0)]
    check([short, long, named], [*outputs, st.argsort(long > 0, descending=True)], *calls)


@pytest.mark.extended
@pytest.mark.parametrize(
    ("team", "m", "n", "dtype"),
    [
        (Team.BLOCK, 5, 3, "complex128"),
        pytest.param(Team.BLOCK, 4, 7, "float32", marks=slow),
        pytest.param(Team.THREAD, 3, 4, "complex64", marks=slow),
        pytest.param(Team.THREAD, 32, 32, "float32", marks=slow),
        pytest.param(Team.THREAD, 40, 9, "float64", marks=slow),
        pytest.param(Team.THREAD, 1, 1, "float64", marks=slow),
        pytest.param(Team.THREAD, 3, 0, "float64", marks=slow),
    ],
)
def test_decompositions_in_kernels(cupy, monkeypatch, team, m, n, dtype):
    monkeypatch.setattr(schedule, "team_for_problems", lambda _: team)
    a, stack = st.tensor("a", ("count", m, n), dtype), hard_matrices(m, n, dtype)
    f = st.function([a], decompositions(a), backend="cupy")
    assert f"svd_stack<{team.value}>" in f.source or not n
    for strict_cupy.settings.backward in (False, True):
        check_decompositions(stack, on_host(f(stack)))


@pytest.mark.extended
@pytest.mark.parametrize("dtype", ["float64", pytest.param("complex64", marks=slow)])
def test_decompositions_by_the_library(cupy, dtype):
    a = st.tensor("a", ("count", "m", "n"), dtype)
    f = st.function([a], decompositions(a), backend="cupy")
    for m, n, count in [(5, 3, None), (2, 4, None), (3, 3, 1), (3, 0, None)]:
        stack = hard_matrices(m, n, dtype)[:count]
        check_decompositions(stack, on_host(f(stack)))


@pytest.mark.parametrize("side", [pytest.param(3, marks=slow), "n"])
def test_matrices_that_are_not_finite(cupy, side):
    a, data = st.tensor("a", ("count", side, side)), normal(0, 3, 3, 3)
    data[1, 2, 0], data[2, 0, 2] = np.inf, np.nan
    outputs = [st.linalg.eigvalsh(a), st.linalg.svdvals(a), st.linalg.qr(a, "r")]
    check([a], outputs, [data], on_singular="nan")
    with pytest.raises(np.linalg.LinAlgError, match="did not converge"):
        st.function([a], outputs, backend="cupy")(data)


@slow
@pytest.mark.cuda_host
def test_a_loop_of_small_routines_is_one_kernel(emulated):
    xs = st.tensor("xs", (64, "T", 3, 3))

    def step(h, x):
        return st.linalg.expm(x) @ st.linalg.eigvalsh(x * h) / 9 + st.argsort(h), None

    last = st.vmap(lambda series: st.scan(step, st.ones(3), series)[0])(xs)
    f = check([xs], last, [normal(0, 64, 2, 3, 3)])
    short, long = (counted(f, normal(0, 64, steps, 3, 3)) for steps in (2, 5))
    assert short == long and not long["library"]
