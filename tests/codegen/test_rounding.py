"""Compiled arithmetic overflows, vanishes and crosses edges only where NumPy's does."""

import pytest

import symtensor as st


def test_huge_and_tiny_factors_that_cancel_leave_the_gradient_whole(backend):
    c, u, a = st.scalar("c"), st.vector("u", "T"), st.vector("a", "T")
    last, _ = st.scan(lambda c, x: (c * x[0] * x[0] * x[1] * x[1], None), c, (u, a))
    f = st.function([c, u, a], st.grad(st.log(last), c), backend=backend)
    assert f(1e-170, [1e170] * 3, [1e-170] * 3) == pytest.approx(1e170, rel=1e-9)
