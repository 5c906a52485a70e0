"""What a derivative is for, where the result was not built from that very node."""

import numpy as np
import pytest

import symtensor as st
from tests.helpers import assert_close, normal, slope

PICKS = {
    "element": lambda w: w[0, 1],
    "column": lambda w: w[:, 1],
    "transpose": lambda w: w.T,
    "twice": lambda w: w[1:][::-1, 0],
    "flat": lambda w: w.ravel()[2:5],
    "gathered": lambda w: w[[2, 0], [1, 1]],
    "diagonal": lambda w: w.diagonal(),
    "rolled": lambda w: np.roll(w, 1, axis=1)[:2],
    "stacked": lambda w: np.stack([w[0, 1], w[2, 2]]),
}


@pytest.mark.parametrize("rows", [3, "n"])
@pytest.mark.parametrize("pick", PICKS.values(), ids=PICKS)
def test_picked_elements_get_their_part_of_the_derivative(pick, rows):
    w, at = st.matrix("w", rows, 3), normal(0, 3, 3)

    def loss(xp, w):
        return xp.sin(w @ w.T).sum() + (pick(w) ** 3).sum()

    y, expected = loss(st, w), pick(slope(lambda w: loss(np, w), at))
    assert_close(st.grad(y, pick(w)).eval({w: at}), expected, 1e-6)
    assert_close(st.Backpropagation.backward(y)[pick(w)].eval({w: at}), expected, 1e-6)
    assert_close(st.jvp(y, pick(w), np.ones_like(expected)).eval({w: at}), expected.sum(), 1e-6)
    for mode in ("forward", "reverse"):
        assert_close(st.jacobian(y, pick(w), mode=mode).eval({w: at}), expected, 1e-6)
    st.check_grad(y, pick(w), {w: at})


def test_a_block_of_a_hessian():
    theta = st.vector("theta", 3)
    y = theta.prod() + theta[0] ** 2
    assert_close(st.hessian(y, theta[:2]).eval({theta: [1, 2, 3]}), [[2.0, 3], [3, 0]])


def test_a_node_that_the_result_was_built_from_keeps_its_own_derivative():
    theta = st.vector("theta", 2)
    first = theta[0]
    y = first * theta[0] + theta[0] ** 2
    assert st.grad(y, first).eval({theta: [3, 4]}) == 3
    assert st.hessian(y, first).eval({theta: [3, 4]}) == 0
    assert st.grad(y, theta[0]).eval({theta: [3, 4]}) == 12


def test_elements_of_an_intermediate_array_and_a_name_given_afterwards():
    x = st.vector("x", 2)
    squares = x**2
    found = st.grad(squares.prod(), [squares[0], squares.named("s")[1]])
    assert [g.eval({x: [2, 3]}) for g in found] == [9, 4]


def test_check_grad_moves_the_elements_that_were_picked():
    theta = st.vector("theta", 2)
    doubled = st.custom_gradient(lambda x: (x, lambda delta: 2 * delta))
    with pytest.raises(AssertionError, match="parts from finite differences"):
        st.check_grad(doubled(theta)[0] ** 2, theta[0], {theta: [1.0, 2.0]})


TWINS = {
    "function": lambda x: st.exp(x),
    "with a number": lambda x: 2 * x + 1,
    "elements of one": lambda x: st.exp(x)[0],
    "loop": lambda x: st.scan(lambda c, v: (c * v, None), 1.0, x)[0],
}


@pytest.mark.parametrize("twin", TWINS.values(), ids=TWINS)
def test_an_expression_that_was_built_again_is_refused(twin):
    x = st.vector("x", 2)
    inside = st.cond(x[0] > 0, lambda: twin(x).sum(), lambda: 0.0)
    for y in (st.sin(twin(x)).sum(), inside):
        for derivative in (st.grad, st.jacobian, st.hessian):
            with pytest.raises(ValueError, match=r"equal expression made at test_wrt\.py:\d+"):
                derivative(y, twin(x))


def test_anything_else_gets_zero():
    x, other = st.scalar("x"), st.vector("other", 2)
    y = st.exp(x)
    found = st.grad(y, [st.sin(x), other, other[0], st.copy(x)])
    assert not any(g.eval({x: 1.0, other: [1, 2]}).any() for g in found)
    _, gradient = st.value_and_grad(lambda unused: y)(x)
    assert gradient.eval({x: 1.0}) == 0
