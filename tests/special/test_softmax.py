"""softmax and logsumexp of huge and infinite logits."""

import numpy as np
import scipy.linalg
import scipy.special

import symtensor as st


def test_a_product_minus_its_own_maximum_is_zero_there(backend):
    x = st.vector("x", "n", dtype="float32")
    f = st.function([x], [st.softmax(x * 1e12), st.logsumexp(x * 1e12)], backend=backend)
    data = np.random.default_rng(0).normal(size=40).astype("float32")
    weights, total = f(data)
    np.testing.assert_array_equal(weights, scipy.special.softmax(data * 1e12))
    assert total == (data * 1e12).max()


def test_an_infinite_logit_makes_its_whole_row_nan(backend):
    x = st.matrix("x", 2, 3)
    f = st.function([x], [st.softmax(x), st.exp(st.log_softmax(x))], backend=backend)
    for weights in f([[1, np.inf, 2], [0, -np.inf, 0]]):
        np.testing.assert_allclose(weights, [[np.nan] * 3, [0.5, 0, 0.5]])
