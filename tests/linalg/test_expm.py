"""Matrix exponentials in stacks."""

import numpy as np
import scipy.linalg
import scipy.special

import symtensor as st


def test_many_exponentials_share_their_code():
    stack = st.tensor("stack", (8, "n", "n"))
    few, many = ([st.linalg.expm(stack[i]) for i in range(count)] for count in (1, 8))
    assert len(st.emit([stack], many)) < 2 * len(st.emit([stack], few))
    data = np.random.default_rng(0).normal(size=(8, 3, 3))
    got = st.function([stack], many, backend="python")(data)
    np.testing.assert_allclose(got, scipy.linalg.expm(data), rtol=1e-11)


def test_a_third_derivative_of_expm_in_stacks():
    t, a = st.scalar("t"), np.random.default_rng(0).normal(size=(3, 3))
    y = st.linalg.expm(t * a).sum()
    third = st.grad(st.grad(st.grad(y, t), t), t)
    want = (a @ a @ a @ scipy.linalg.expm(0.7 * a)).sum()
    np.testing.assert_allclose(st.function([t], third, backend="python")(0.7), want, rtol=1e-10)
