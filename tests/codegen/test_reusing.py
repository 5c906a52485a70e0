"""A backward loop reads the forward loop's exponentials, where their history is small."""

import numpy as np
import pytest
from scipy.special import logsumexp

import symtensor as st
from symtensor import costs

RNG = np.random.default_rng(0)


def forward_algorithm(n, steps):
    trans, scores = st.matrix("trans", n, n), st.matrix("scores", steps, n)

    def step(alpha, score):
        return st.logsumexp(alpha[:, None] + trans, 0) + score, None

    value = st.scan(step, st.zeros(trans.shape[0]), scores)[0].sum()
    return [trans, scores], [value, st.grad(value, trans)]


def plain(trans, scores):
    alpha = np.zeros(len(trans))
    for score in scores:
        alpha = logsumexp(alpha[:, None] + trans, 0) + score
    return alpha.sum()


@pytest.mark.parametrize(
    ("n", "steps", "is_kept"), [(9, 5, True), (9, "T", False), ("n", "T", True)]
)
def test_the_gradient_is_that_of_finite_differences(n, steps, is_kept):
    size = 9 if n == 9 else 6
    trans, direction = RNG.standard_normal((2, size, size))
    scores = RNG.standard_normal((5, size))
    f = st.function(*forward_algorithm(n, steps), backend="python" if n == 9 else "numba")
    value, gradient = f(trans, scores)
    above, below = (plain(trans + h * direction, scores) for h in (1e-6, -1e-6))
    np.testing.assert_allclose(value, plain(trans, scores))
    np.testing.assert_allclose(np.sum(gradient * direction), (above - below) / 2e-6, rtol=1e-6)
    assert f.source.count(" exp(") == (1 if is_kept else 2)


def test_a_long_history_is_not_kept():
    steps = costs.REUSED_BYTES // (8 * 9 * 9) + 1
    assert st.emit(*forward_algorithm(9, steps)).count(" exp(") == 2


def test_a_named_length_keeps_a_history_only_in_short_calls(monkeypatch):
    monkeypatch.setattr(costs, "REUSED_BYTES", 8 * 9 * 9 * 5)
    f, trans = st.function(*forward_algorithm(9, "T")), RNG.standard_normal((9, 9))
    reference = st.function(*forward_algorithm(9, "T"), backend="numpy")
    for steps in (2, 6, 5):
        scores = RNG.standard_normal((steps, 9))
        np.testing.assert_allclose(f(trans, scores)[1], reference(trans, scores)[1])
        assert f.source.count(" exp(") == (1 if steps <= 5 else 2)


def test_an_unused_step_adds_nothing_to_the_gradient_of_a_large_product(backend):
    w, xs = st.matrix("w", 9, 9), st.tensor("xs", ("T", 9, 9))
    value = st.scan(lambda p, x: (w @ (p + x), p.sum()), st.zeros((9, 9)), xs)[1].sum()
    f = st.function([w, xs], st.grad(value, w), backend=backend)
    first = RNG.standard_normal((9, 9))
    found = f(np.eye(9), [first, np.full((9, 9), np.nan)])
    np.testing.assert_allclose(found, np.ones((9, 9)) @ first.T)
