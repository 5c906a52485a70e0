"""function, jit and value_and_grad: what goes in, what comes out, and shared state."""

import itertools

import numpy as np
import pytest
import scipy.optimize

import symtensor as st
from tests.helpers import assert_close, assert_equal, normal, uncompiled
from tests.operators.harness import covers


@uncompiled
def test_outputs_keep_their_structure(backend):
    x = st.vector("x", 2)
    outputs = {"total": x.sum(), "parts": (x, [None, 3]), "det": st.linalg.slogdet(st.eye(2))}
    result = st.function([x], outputs, backend=backend)([1, 2])
    assert type(result["total"]) is np.float64 and result["total"] == 3
    assert type(result["parts"]) is tuple and result["parts"][1] == [None, 3]
    assert result["det"].sign == 1


@uncompiled
def test_keyword_calls(backend):
    a, b = st.scalar("a"), st.scalar("b")
    f = st.function([a, b], a - b, backend=backend)
    assert f(b=1, a=3) == f(3, b=1) == 2


def test_outputs_are_fresh_and_inputs_unchanged(backend):
    x, state = st.vector("x", "n"), st.shared(np.arange(3.0))
    doubled = 2 * x
    filled = st.fori_loop(0, 2, lambda i, c: c.at[i].add(1.0), x)
    outputs = [x, x[::-1], x[None], doubled, doubled, x.at[0].set(9.0), filled, state]
    outputs.append(st.constant(np.ones(3)))
    f = st.function([x], outputs, updates={state: doubled}, backend=backend)
    data = np.array([1.0, 2.0, 3.0])
    first, second = f(data), f(data)
    for a, b in itertools.combinations([data, state.array, *first, *second], 2):
        assert not np.shares_memory(a, b)
    for result in first:
        result[...] = -1
    assert_equal(data, [1.0, 2.0, 3.0])
    for result, expected in zip(f(data), second, strict=True):
        assert_equal(result, expected)


def test_inputs_in_any_layout(backend):
    x = st.matrix("x", "n", 3)
    f = st.function([x], x * np.arange(3.0), backend=backend)
    data = np.arange(6.0).reshape(2, 3)
    frozen = data.copy()
    frozen.flags.writeable = False
    unaligned = np.frombuffer(b"\0" + data.tobytes(), offset=1).reshape(2, 3)
    strided = np.repeat(data, 2, axis=1)[:, ::2]
    layouts = [np.asfortranarray(data), strided, data[::-1].copy()[::-1], frozen, unaligned]
    for same in [*layouts, data.astype(">f8"), data.astype("int8"), data.tolist()]:
        assert_equal(f(same), data * np.arange(3.0))
    assert_equal(f(np.broadcast_to(2.0, (1, 3))), [[0.0, 2.0, 4.0]])


@uncompiled
def test_updates_happen_together(backend):
    a, b, count = st.shared(np.array([1.0, 2.0])), st.shared(np.zeros(2)), st.shared(0)
    step = st.scalar("step")
    f = st.function([step], a, updates={a: b + step, b: a, count: count + 1}, backend=backend)
    assert_equal(f(5.0), [1.0, 2.0])
    assert_equal([a.value, b.value], [[5.0, 5.0], [1.0, 2.0]])
    a.value = [7, 8]
    assert_equal(f(0.0), [7.0, 8.0])
    assert_equal(count.value, np.int64(2))


def test_shared_values_are_copied_and_checked():
    array = np.ones(2)
    state = st.shared(array, name="state")
    array[0] = 5
    assert_equal(state.value, np.ones(2))
    with pytest.raises(ValueError, match="'state' has shape"):
        state.value = np.ones(3)
    with pytest.raises(TypeError, match="'state' needs float64"):
        state.value = [1j, 0]


@uncompiled
def test_givens_and_intermediate_inputs(backend):
    x, start = st.matrix("x", "batch", 2), st.scalar("start", "int64")
    data, total = st.shared(normal(1, 5, 2)), st.shared(0.0)
    hidden = st.tanh(x)
    loss = hidden.mean()
    givens = {x: data[start + st.arange(2)]}
    f = st.function([start], loss, updates={total: total + loss}, givens=givens, backend=backend)
    assert_close([f(3), total.value], [np.tanh(data.value[3:]).mean()] * 2)
    assert st.function([hidden], loss, backend=backend)([[1.0, 3.0]]) == 2


def test_on_singular(backend):
    stack = st.tensor("stack", ("n", 2, 2))
    _, factors = st.scan(lambda _, a: (None, st.linalg.cholesky(a)), None, stack)
    outputs = [factors, st.linalg.inv(stack), st.grad(factors.sum(), stack)]
    f = st.function([stack], outputs, backend=backend, on_singular="nan")
    factor, inverse, gradient = f([4 * np.eye(2), np.zeros((2, 2))])
    assert_close([factor[0], inverse[0]], [2 * np.eye(2), np.eye(2) / 4])
    assert np.isfinite(gradient[0]).all()
    assert np.isnan([factor[1, 1, 1], inverse[1, 0, 0], gradient[1, 0, 0]]).all()


def test_jit_traces_once_for_each_type():
    traced = []

    @st.jit
    def scaled(params, x, how="twice"):
        traced.append(x.dtype)
        return {"y": params["scale"] * x * (2 if how == "twice" else 1)}

    x = np.ones(2, "float32")
    assert_equal(scaled({"scale": 3.0}, x)["y"], 6 * x)
    assert_equal(scaled({"scale": 4.0}, x)["y"], 8 * x)
    assert len(traced) == 1 and "scale" in scaled.source
    assert_equal(scaled({"scale": 4.0}, [1.0, 2.0], how="once")["y"], [4.0, 8.0])
    assert isinstance(scaled({"scale": 4.0}, st.vector("x"))["y"], st.Tensor)


def test_value_and_grad_suits_scipy():
    def rosenbrock(x, steepness):
        return st.sum(steepness * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    objective, start = st.value_and_grad(rosenbrock), normal(1, 4)
    value, gradient = objective(start, 100.0)
    assert_close(value, scipy.optimize.rosen(start))
    assert_close(gradient, scipy.optimize.rosen_der(start))
    fit = scipy.optimize.minimize(objective, np.zeros(4), args=(100.0,), jac=True)
    assert_close(fit.x, np.ones(4), 1e-4)


def test_value_and_grad_tells_its_arguments_apart():
    both = st.value_and_grad(lambda a, b: a * b["b"] ** 2, argnums=(0, 1))
    assert both(2.0, {"b": 3.0}) == (18, (9, {"b": 12}))
    x = st.scalar("x")
    assert both(x, {"b": x})[1][0].eval({x: 3.0}) == 9
    with pytest.raises(TypeError, match="no gradient"):
        both(2, {"b": 3.0})


def test_updates_swap_and_keep(backend):
    """Updates that keep one shared value and rotate two others happen together, and results are
    fresh copies of the old state.
    """
    keep, a, b = st.shared(np.array([9.0])), st.shared(np.array([0.0])), st.shared(np.array([1.0]))
    f = st.function([], [a, b, keep], updates={keep: keep, a: b, b: a + b}, backend=backend)
    results = [f() for _ in range(5)]
    assert_close([r[0] for r in results], [[0.0], [1.0], [1.0], [2.0], [3.0]])
    for array in results[-1]:
        array[0] = -1.0
    assert_close([keep.value, a.value, b.value], [[9.0], [5.0], [8.0]])


@covers("st.function(inputs, outputs, updates={dst: src})")
def test_updates_wait_for_the_call_to_succeed(backend):
    x, n = st.vector("x"), st.scalar("n", "int64")
    dst = st.shared(np.float64(1))
    src = dst + x[n]
    f = st.function([x, n], [dst, src], updates={dst: src}, backend=backend)
    assert_equal(f([2.0, 5.0], 1), [1.0, 6.0])
    with pytest.raises(IndexError):
        f([2.0, 5.0], 2)
    assert dst.value == 6
