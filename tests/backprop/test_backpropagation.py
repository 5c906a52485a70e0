"""grad, the sweep behind it, and the registry of rules."""

import contextlib

import numpy as np
import pytest

import symtensor as st
from tests.helpers import assert_close, assert_equal, evaluate, normal, uncompiled


@contextlib.contextmanager
def rule_replaced(name, rule):
    previous = st.register_gradient(name, rule)
    try:
        yield
    finally:
        st.register_gradient(name, previous)


def test_grad_has_the_structure_of_wrt():
    a, b, unused = st.scalar("a"), st.vector("b", 2, "float32"), st.matrix("unused", "n", 2)
    gradients = st.grad(a * b.sum(), {"pair": (a, [b]), "unused": unused, "none": None})
    result = evaluate({a: 3.0, b: [1, 4], unused: np.ones((3, 2))}, gradients, "numpy")
    assert_equal(result["pair"][0], 5.0)
    assert_equal(result["pair"][1][0], np.array([3, 3], "float32"))
    assert_equal(result["unused"], np.zeros((3, 2)))
    assert result["none"] is None


def test_grad_refuses_what_has_no_gradient():
    x, i = st.vector("x", 2), st.scalar("i", "int64")
    with pytest.raises(TypeError, match=r"`i`.*no gradient"):
        st.grad(x[i], i)
    with pytest.raises(ValueError, match="needs a Scalar"):
        st.grad(x, x)


@pytest.mark.parametrize("start", [0.0, 1.0, 2.0])
def test_second_derivatives_with_respect_to_a_constant(start):
    c, x = st.constant(start), st.scalar("x")
    assert st.grad(st.grad(c * c * c, c), c).eval() == 6 * start
    assert st.grad(st.vjp(x * x, x, c), c).eval({x: 3.0}) == 6
    mixed = st.grad(st.grad(x**c, x), c).eval({x: 3.0})
    assert_close(mixed, 3 ** (start - 1) * (1 + start * np.log(3)))


@uncompiled
def test_an_intermediate_and_its_source_together(backend):
    x = st.scalar("x")
    square = x * x
    y = square * x + st.stop_gradient(square) * x
    assert evaluate({x: 2.0}, st.grad(y, [square, x]), backend) == [2, 16]


def test_the_sweep_holds_every_derivative():
    rate, x, bias = st.scalar("rate"), st.vector("x", 3), st.shared(np.ones(3))
    hidden = rate * x
    delta, data = normal(1, 3), normal(2, 3)
    bp = st.Backpropagation.backward(st.sin(hidden) + bias, delta)
    assert list(bp.scalar_derivatives) == [rate] and set(bp.tensor_derivatives) == {x, bias}
    outputs = [bp[hidden], bp.tensor_derivatives[x], bp[bias], bp.scalar_derivatives[rate]]
    results = evaluate({rate: 2.0, x: data}, outputs, "numpy")
    inner = delta * np.cos(2 * data)
    for result, expected in zip(results, [inner, 2 * inner, delta, inner @ data], strict=True):
        assert_close(result, expected)


@uncompiled
def test_a_registered_rule_holds_inside_loops_until_it_is_put_back(backend):
    xs = st.vector("xs", 2)
    total, _ = st.scan(lambda c, x: (c + 3 * st.floor(x), None), 0.0, xs)
    with rule_replaced("floor", lambda bp, y, delta: bp.push_gradient_to(y.inputs[0], delta)):
        straight_through = st.grad(total, xs)
    results = evaluate({xs: [0.5, 1.5]}, [straight_through, st.grad(total, xs)], backend)
    assert_equal(results, [[3.0, 3.0], [0.0, 0.0]])


@pytest.mark.parametrize("spoil", [lambda delta: delta.sum(), lambda delta: delta[1:]])
def test_a_delta_of_the_wrong_shape_names_the_rule(spoil):
    def rule(bp, y, delta):
        bp.push_gradient_to(y.inputs[0], spoil(delta))

    x = st.vector("x", 3)
    with rule_replaced("tanh", rule), pytest.raises(ValueError, match="the rule for 'tanh'"):
        st.grad(st.tanh(x).sum(), x)


def test_a_rule_that_returns_its_gradient_is_refused():
    x = st.scalar("x")
    with (
        rule_replaced("exp", lambda bp, y, delta: 7 * delta),
        pytest.raises(TypeError, match=r"'exp'.*push_gradient_to"),
    ):
        st.grad(st.exp(x), x)


def test_the_registry_lists_rules(capsys):
    def my_rule(bp, y, delta):
        raise NotImplementedError

    with rule_replaced("matmul", my_rule):
        st.show_registry()
    listed = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines())
    assert listed["matmul"] == "my_rule"
    assert {listed[name] for name in ("exp", "sum", "gather", "cholesky")} == {"built in"}
    with pytest.raises(ValueError, match="no primitive is called 'abs'; did you mean 'absolute'"):
        st.register_gradient("abs", my_rule)
