import numpy as np

import symtensor as st
from tests.helpers import assert_close, evaluate, normal


def test_a_maximum_is_found_again_in_the_backward_loop():
    """A fused multiply-add in only one of the loops must not leave a maximum without a winner."""
    a, xs = st.vector("a", 5), st.matrix("xs", "T", 5)

    def step(best, x):
        scores = (best * 0.3 + 0.1) * a + x * x
        chosen = st.where(scores >= scores.max(), scores, 0.0).sum()
        return scores.max(), chosen + (scores * a).min()

    last, ys = st.scan(step, 0.5, xs)
    gradients = st.grad(last + ys.sum(), [a, xs])
    (backward,) = (loop for loop in st.loops(gradients) if loop.header.reverse)
    (recording,) = {x.loop for x in backward.sequences if isinstance(x, st.For)}
    assert not any(y.op.name in ("max", "min") for y in recording.outputs)

    values = {a: normal(0, 5), xs: normal(1, 200, 5)}
    compiled, plain = (evaluate(values, gradients, backend) for backend in ("numba", "numpy"))
    assert np.isfinite(plain[0]).all()
    for pair in zip(compiled, plain, strict=True):
        assert_close(*pair)
