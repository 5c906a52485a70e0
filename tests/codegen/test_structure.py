"""What the optimiser promises of the emitted code, read from the code itself."""

import ast
import re

import numpy as np
import pytest

import symtensor as st
from symtensor.expr.graph import all_nodes
from symtensor.expr.primitives.products import Matmul
from tests.helpers import code_of
from tests.helpers.passes import optimise


def garch():
    theta, returns = st.vector("theta", 3), st.vector("returns", "T")
    omega, alpha, beta = theta

    def step(var, r):
        return omega + alpha * r**2 + beta * var, st.log(var) + r**2 / var

    _, terms = st.scan(step, st.mean(returns**2), returns, name="garch")
    nll = 0.5 * terms.sum()
    return [theta, returns], [nll, st.grad(nll, theta)]


def rnn(*batch):
    xs, u, w = st.tensor("xs", ("T", *batch, 48)), st.matrix("u", 48, 200), st.matrix("w", 200, 200)

    def step(h, x):
        h = st.tanh(x @ u + h @ w)
        return h, h

    _, hs = st.scan(step, st.zeros((*batch, 200)), xs, name="rnn")
    loss = (hs**2).sum()
    return [xs, u, w], [loss, *st.grad(loss, [xs, u, w])]


def loops_over_time(source, counter="t"):
    loops = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.For))
    return [ast.unparse(loop) for loop in loops if loop.target.id == counter]


def test_one_forward_and_one_backward_loop_in_one_kernel():
    source = st.emit(*garch())
    forward, backward = loops_over_time(source)
    assert source.count("@kernel") == 1
    assert "# garch: forward over T" in source
    assert "# dgarch: backward over T" in source
    assert "var = omega + rounded(alpha * (r * r)) + rounded(beta * var)" in forward
    assert "d_beta += d_var * var_history[t]  # dL/dbeta" in source
    for loop in (forward, backward):
        assert "log" not in loop
        assert "/" not in loop
    assert "log(" in source
    assert "load_lanes(var_history" in source


def test_kernels_allocate_nothing_and_call_no_numpy():
    for model in (garch(), rnn(), rnn(32)):
        functions = [f for f in ast.parse(st.emit(*model)).body if isinstance(f, ast.FunctionDef)]
        kernels = [ast.unparse(f) for f in functions if f.decorator_list]
        assert kernels
        assert not any("np." in text or "reserve" in text for text in kernels)


def test_a_recurrent_network_has_one_product_in_each_loop_and_one_history():
    roots = optimise(rnn()[1])

    def products(nodes):
        return sum(isinstance(getattr(node, "op", None), Matmul) for node in nodes)

    assert [products(loop.body.nodes) for loop in st.loops(roots)] == [1, 1]
    assert products(all_nodes(roots)) == 2 + 4
    assert len(re.findall(r",  # \w+_history\n", st.emit(*rnn()))) == 2  # of h, and of its gradient


def test_separate_gradients_share_their_loops():
    a, b, xs = st.scalar("a"), st.scalar("b"), st.vector("xs", "T")
    last, _ = st.scan(lambda c, x: (st.sin(a * c + b * x), None), 0.0, xs)
    assert len(st.loops(optimise([last, st.grad(last, a), st.grad(last, b)]))) == 2


def test_elementwise_work_and_its_reductions_are_one_pass():
    x, y = st.matrix("x", "n", "m"), st.vector("y", "m")
    z = st.exp(x - y) * 2 + 1
    source = st.emit([x, y], [z.sum(1), (z * z).max(1)])
    assert source.count("load_lanes(x") == 1
    assert code_of(source).count("exp(") == 1


def test_an_update_in_a_loop_is_made_in_place():
    x = st.vector("x", "n")
    result = st.fori_loop(1, x.shape[0], lambda i, y: y.at[i].add(y[i - 1]), x)
    (loop,) = loops_over_time(st.emit([x], result), "i")
    assert loop.count("for ") == 1
    data = np.arange(1000.0)
    np.testing.assert_array_equal(st.function([x], result)(data), np.cumsum(data))


@pytest.mark.extended
@pytest.mark.parametrize("batch", [32, "B"])
def test_a_batch_runs_in_blocks_with_the_same_result_on_any_number_of_threads(batch, monkeypatch):
    inputs, outputs = rnn(batch)
    (blocks, *inner) = st.loops(optimise(outputs))
    assert [loop.name for loop in (blocks, *inner)] == ["rnn_rows", "rnn", "drnn"]
    rng = np.random.default_rng(0)
    f, reference = (st.function(inputs, outputs, backend=b) for b in ("numba", "numpy"))
    for rows in [32] if batch == 32 else [0, 1, 33, 64, 128]:
        data = rng.normal(size=(4, rows, 48)), *(0.1 * rng.normal(size=x.shape) for x in inputs[1:])
        results = []
        for threads in ("1", "2", "5"):
            monkeypatch.setenv("SYMTENSOR_THREADS", threads)
            results.append(f(*data))
        for one, two, five, wanted in zip(*results, reference(*data), strict=True):
            np.testing.assert_array_equal(one, two)
            np.testing.assert_array_equal(one, five)
            np.testing.assert_allclose(one, wanted, rtol=1e-9, atol=1e-11)


def test_rows_that_mix_are_left_whole():
    xs = st.tensor("xs", ("T", 32, 20))
    last, _ = st.scan(lambda h, x: (st.tanh(h - h.mean(0) + x), None), st.zeros((32, 20)), xs)
    assert [loop.name for loop in st.loops(optimise([last]))] == ["scan"]


def test_a_float32_sum_of_a_hundred_million_ones():
    one = st.scalar("one", "float32")
    f = st.function([one], st.broadcast_to(one, (10**8,)).sum())
    assert f(1) == np.float32(10**8)


def test_names_and_comments_reach_the_source():
    x = st.vector("x", "n")
    hidden = st.tanh(x).named("hidden").comment("squashed to (-1, 1)")
    source = st.emit([x], st.grad((hidden * hidden).sum(), x))
    assert "hidden = tanh(" in source
    assert "# squashed to (-1, 1)" in source
    assert "# dL/dhidden" in source
    assert "# dL/dx" in source


def test_what_leaves_an_inner_loop_still_waits_for_the_outer_one(backend):
    table, picks = st.vector("table", "n"), st.vector("picks", 3, "int64")
    i, xs = st.scalar("i", "int64"), st.vector("xs", "T")

    def outer(total, x):
        def inner(c, pick):
            return c * table[i] + x * st.exp(table[pick]), None

        return st.scan(inner, total, picks)[0], None

    f = st.function([table, picks, i, xs], st.scan(outer, 1.0, xs)[0], backend=backend)
    assert f([0.0], [7, 7, 7], 9, []) == 1.0
    assert f([0.0, 2.0], [0, 0, 0], 1, [1.0]) == 15.0
    for bad in (([7, 0, 0], 0), ([0, 0, 0], 9)):
        with pytest.raises(IndexError):
            f([0.0], *bad, [1.0])


def test_a_loop_without_sequences_needs_no_memory_for_its_steps():
    n = st.scalar("n", "int64")
    source = st.emit([n], st.fori_loop(1, n, lambda i, total: total + st.log(i), 0.0))
    assert "work.buffers" not in source


def test_an_unrolled_loop_too_large_to_compile_is_refused(monkeypatch):
    x = y = st.scalar("x")
    for _ in range(30):
        y = st.sin(y) + x
    monkeypatch.setenv("SYMTENSOR_MAX_OPERATIONS", "50")
    with pytest.raises(ValueError, match=r"60 operations.*st\.scan.*test_structure\.py"):
        st.function([x], y)
    monkeypatch.setenv("SYMTENSOR_MAX_OPERATIONS", "60")
    assert st.function([x], y)(0.0) == 0.0


def test_the_limit_counts_a_reduction_of_a_long_array_as_many_operations(monkeypatch):
    def compiled(length):
        x = st.vector("x", length)
        return st.function([x], x / x.sum())

    monkeypatch.setenv("SYMTENSOR_MAX_OPERATIONS", "20")
    np.testing.assert_allclose(compiled(2)([1, 3]), [0.25, 0.75])
    for length in (1000, "n"):
        with pytest.raises(ValueError, match="31 operations"):
            compiled(length)


@pytest.mark.parametrize("shape", [64, pytest.param((8, 8), marks=pytest.mark.extended)])
def test_a_long_formula_of_vectors_is_a_loop_and_one_of_matrices_is_unrolled(shape):
    x = y = st.tensor("x", shape)
    for _ in range(12):
        y = st.tanh(y * x + 0.5)
    outputs = [y, st.grad(y.sum(), x)]
    f, reference = (st.function([x], outputs, backend=b) for b in ("numba", "numpy"))
    data = np.random.default_rng(0).normal(size=shape)
    np.testing.assert_allclose(f(data), reference(data), rtol=1e-9)
    assert ("load_lanes" in f.source) == (shape == 64)


def test_an_absurd_inner_length_is_a_memory_error():
    x, lengths = st.vector("x", 32), st.vector("lengths", "n", "int64")

    def outer(c, n):
        return st.scan(lambda h, _: (st.sin(h), None), c, length=n)[0], None

    _, firsts = st.scan(lambda c, n: (c, st.grad(outer(c, n)[0].sum(), c)), x, lengths)
    with pytest.raises(MemoryError):
        st.function([x, lengths], firsts)(np.ones(32), [2**62])


def test_a_name_reaches_the_source():
    x = st.vector("x")
    assert "hidden_state" in st.emit([x], (st.exp(x[0]).named("hidden_state") + x).sum())
