import numpy as np
import pytest

import symtensor as st
from tests.helpers import normal


def test_right_gradients_pass_quietly():
    w, xs, tiny = st.matrix("w", 2, 2), st.matrix("xs", "T", 2), st.scalar("tiny")
    scaled = xs * 2
    _, hs = st.scan(lambda h, x: (st.tanh(h @ w + x),) * 2, st.zeros(2), scaled)
    values = {w: normal(0, 2, 2), xs: normal(1, 3, 2)}
    assert st.check_grad(hs, {"w": w, "intermediate": scaled}, values) is None
    for point in (1e-30, 1e-7, 1.0, 1e9):
        st.check_grad(st.log(tiny), tiny, {tiny: point})
    st.check_grad(1e6 + st.cos(tiny), tiny, {tiny: 0.0})
    st.check_grad(st.sin(300 * tiny), tiny, {tiny: 20.0})
    z = st.vector("z", 2, "complex128")
    st.check_grad(st.exp(z) * z.conj(), z, {z: [1 + 2j, -0.5j]})
    state = st.shared(np.float32([0.5, 2.0]))
    st.check_grad(st.exp(state).sum(), state, {})


@pytest.mark.parametrize(("dtype", "error"), [("float64", 1e-4), ("float32", 0.1)])
@pytest.mark.parametrize("scale", [1e-9, 1.0, 1e9])
def test_a_wrong_element_is_named(dtype, error, scale):
    x, right = st.matrix("x", 2, 3, dtype), st.scalar("right", dtype)
    hidden = error * st.stop_gradient(st.sin(x[1, 2]))
    y = scale * (st.sin(x).sum() + hidden + right**2)
    with pytest.raises(AssertionError, match=r"1 of 6 elements:\n  x\[1, 2\]") as caught:
        st.check_grad(y, [right, x], {x: normal(0, 2, 3).astype(dtype), right: 0.5})
    assert "right" not in str(caught.value)


def test_a_gradient_that_is_not_finite_fails():
    x = st.scalar("x")
    with pytest.raises(AssertionError, match="x: the gradient is nan"):
        st.check_grad(st.sqrt(x**4), x, {x: 0.0})
