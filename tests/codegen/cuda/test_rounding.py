"""Multiply-adds fuse on the emulator as under NVRTC, except where an edge follows.

Long sums of gradients do not drift there either.
"""

import re
from fractions import Fraction

import numpy as np
import pytest

import symtensor as st
from symtensor.runtime.cuda.backend import NVRTC_OPTIONS
from symtensor.runtime.function import Function
from tests.codegen import test_long_sums, test_rounding
from tests.helpers.cuda import emulator
from tests.helpers.cuda.running import counted, force_placement, on_host

CASES = [
    (test_rounding.test_products_round_before_an_edge, "chosen", "float32", (5,)),
    (test_rounding.test_products_round_before_an_edge, "driver", "float64", ("n",)),
    (test_rounding.test_edges_are_seen_through_memory_loops_and_branches, "chosen"),
    (test_rounding.test_a_backward_loop_takes_the_branch_of_the_forward_one, "chosen"),
    (test_rounding.test_small_powers_round_once_before_an_edge, "chosen", "float64"),
    (test_rounding.test_exactly_singular_matrices_are_refused, "chosen", 3, "float64"),
    (test_rounding.test_exactly_singular_matrices_are_refused, "block", 10, "float64"),
    (test_rounding.test_cholesky_refuses_a_pivot_that_cancels, "chosen", 3),
    *(
        (test_long_sums.check_long_gradient, placement, name, 20_000)
        for placement, name in [
            ("chosen", "carried and checkpointed"),
            ("block", "product"),
            ("driver", "product"),
            ("driver", "gathered"),
        ]
    ),
]


@pytest.mark.extended
@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0].__name__.removeprefix("test_"))
def test_as_on_the_cpu(cupy, monkeypatch, case):
    test, placement, *parameters = case
    call = Function.__call__
    monkeypatch.setattr(Function, "__call__", lambda *arguments: on_host(call(*arguments)))
    force_placement(monkeypatch, placement)
    test("cupy", *parameters)


@pytest.mark.cuda_host
def test_cublas_sums_a_long_gradient_in_pieces(emulated, monkeypatch):
    force_placement(monkeypatch, "driver")
    model, shape = test_long_sums.MODELS["product"]
    c, xs = st.tensor("c", shape, "float32"), st.vector("xs", "T", "float32")
    f = st.function([c, xs], st.grad(model(c, xs), c), backend="cupy")
    for steps, pieces in [(8192, 1), (20_000, 3)]:
        assert (
            counted(f, np.zeros(shape, "float32"), np.ones(steps, "float32"))["library"] == pieces
        )


@pytest.mark.parametrize("shape", [(), (4,), ("n",)])
def test_products_that_meet_no_edge_fuse(cupy, shape):
    x, y = st.tensor("x", shape), st.tensor("y", shape)
    f = st.function([x, y], x * x - y, backend="cupy")
    values = np.full((4,) * len(shape), 0.1)
    assert (f(values, values * values).get() == Fraction(0.1) ** 2 - Fraction(0.1 * 0.1)).all()


@pytest.mark.cuda_host
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_nvrtc_cannot_fuse_before_an_edge(emulated, dtype):
    """The assembler may fuse a `mul` too, unless that names its rounding."""
    x, a = st.vector("x", "n", dtype), st.matrix("a", 3, 3, dtype)

    def products(result):
        source = st.emit([x, a], result, target="cuda")
        ptx = emulator.compile_with_nvrtc(source, "sm_80", NVRTC_OPTIONS).ptx
        return set(re.findall(r"\b(fma|mul\.rn|mul)(?:\.rn)?(?:\.ftz)?\.f\d\d", ptx))

    assert products(x * 10 - 3) == {"fma"}
    guarded = [st.floor(x * 10 - 3), st.sqrt(a * a - a.T * a.T), st.linalg.cholesky(a)]
    assert products(guarded) == {"mul.rn"}
    assert "fma" not in products(st.linalg.slogdet(a)[0])
