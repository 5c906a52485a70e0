import numpy as np
import pytest

import symtensor as st


@pytest.mark.parametrize("checkpoint", [None, 2])
@pytest.mark.parametrize("reverse", [False, True])
def test_an_unused_last_carry_brings_in_no_nan(backend, reverse, checkpoint):
    x, a = st.vector("x", "T"), st.scalar("a")
    options = {"reverse": reverse, "checkpoint": checkpoint}
    _, ys = st.scan(lambda c, v: (a * st.sqrt(v) + c, c), 1.0, x, **options)
    f = st.function([x, a], st.grad(ys.sum(), [x, a]), backend=backend)
    order = slice(None, None, -1 if reverse else 1)
    for last in (0.0, -1.0, np.nan):
        d_x, d_a = f(np.array([4.0, 1.0, last])[order], 3.0)
        np.testing.assert_array_equal(d_x[order], [1.5, 1.5, 0.0])
        assert d_a == 5.0


def test_a_last_input_that_only_the_unused_state_reads(backend):
    xs, w = st.matrix("xs", "T", 12), st.matrix("w", 12, 12)
    _, before = st.scan(lambda h, x: (st.tanh((h + x) @ w), h), st.ones(12), xs)
    f = st.function([xs, w], st.grad((before**2).sum(), w), backend=backend)
    rng = np.random.default_rng(0)
    data, weights = rng.normal(size=(4, 12)), rng.normal(size=(12, 12)) / 4
    wanted = f(data, weights)
    data[-1] = np.nan
    assert np.isfinite(wanted).all()
    np.testing.assert_array_equal(f(data, weights), wanted)


def test_a_while_loop_with_an_unused_carry():
    x = st.scalar("x")

    def step(c):
        return c[0] * c[1], c[1] * st.sqrt(x)

    y, _ = st.while_loop(lambda c: c[0] < 10, step, (x, x), max_steps=50)
    got = st.function([x], [y, st.grad(y, x), st.hessian(y, x)], backend="python")(2.0)
    np.testing.assert_allclose(got, [2**3.5, 3.5 * 2**2.5, 3.5 * 2.5 * 2**1.5], rtol=1e-13)
