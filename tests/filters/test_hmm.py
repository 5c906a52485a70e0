"""The hidden Markov filter against hmmlearn, and against a sum over every path."""

import itertools

import numpy as np
import pytest
import scipy.special
import scipy.stats
from hmmlearn.hmm import GaussianHMM
from numpy.testing import assert_allclose, assert_array_equal

import symtensor as st
from tests.helpers import Case, check_derivatives, evaluate, normal, uncompiled
from tests.helpers.cuda.running import check

MOVES = np.array([[0.8, 0.15, 0.05], [0.1, 0.7, 0.2], [0.3, 0.3, 0.4]])
ONE_WAY = np.array([[0.9, 0.1, 0], [0, 0.8, 0.2], [0, 0, 1]])


def by_every_path(emissions, moves, start):
    """The log-likelihood, the smoothed probabilities and the likeliest path."""
    steps, k = emissions.shape
    paths, t = np.array(list(itertools.product(range(k), repeat=steps))), np.arange(steps)
    chances = np.broadcast_to(moves, (steps, k, k))[t[:-1], paths[:, :-1], paths[:, 1:]]
    with np.errstate(divide="ignore"):
        logs = np.log(start[paths[:, 0]]) + np.log(chances).sum(1) + emissions[t, paths].sum(1)
    smoothed = np.einsum("p,ptk->tk", scipy.special.softmax(logs), np.eye(k)[paths])
    return scipy.special.logsumexp(logs), smoothed, paths[logs.argmax()]


@uncompiled
@pytest.mark.parametrize("scale", [1, 900], ids=["mild", "underflowing"])
@pytest.mark.parametrize(
    "moves",
    [MOVES, ONE_WAY, scipy.special.softmax(normal(1, 6, 3, 3), -1)],
    ids=["mixing", "one way", "varying"],
)
@pytest.mark.extended
def test_against_every_path(moves, scale, backend):
    emissions, start, e = scale * normal(3, 6, 3), np.array([0.6, 0.4, 0]), st.matrix("e", "T", 3)
    found = st.filters.hmm(e, moves, start)
    outputs = [
        found.loglik,
        found.filtered,
        found.smoothed,
        found.path,
        st.grad(found.loglik.sum(), e),
    ]
    terms, filtered, smoothed, path, slopes = evaluate({e: emissions}, outputs, backend)
    for t in range(6):
        wanted = by_every_path(
            emissions[: t + 1], moves[: t + 1] if moves.ndim == 3 else moves, start
        )
        assert_allclose(terms[: t + 1].sum(), wanted[0], 1e-12)
        assert_allclose(filtered[t], wanted[1][-1], atol=1e-11)
    assert_allclose([smoothed, slopes], [wanted[1]] * 2, atol=1e-11)
    assert_array_equal(path, wanted[2])


@pytest.mark.parametrize("moves", [MOVES, ONE_WAY], ids=["mixing", "one way"])
@pytest.mark.extended
def test_against_hmmlearn(moves):
    peer = GaussianHMM(3)
    peer.startprob_, peer.transmat_ = np.array([0.5, 0.3, 0.2]), moves
    peer.means_, peer.covars_ = np.array([[-3.0], [0], [4]]), np.ones((3, 1))
    y = 3 * normal(0, 300, 1)
    found = st.filters.hmm(st.stats.norm.logpdf(y, peer.means_.T), moves, peer.startprob_)
    assert_allclose(found.loglik.sum().eval(), peer.score(y), 1e-12)
    assert_allclose(found.smoothed.eval(), peer.predict_proba(y), 1e-8, 1e-200)
    assert_array_equal(found.path.eval(), peer.predict(y))


def test_the_stationary_start_and_two_orders_of_derivatives():
    def ours(emissions, logits):
        return st.filters.hmm(emissions, st.softmax(logits)).loglik.sum()

    def plain(emissions, logits):
        moves = scipy.special.softmax(logits, -1)
        return by_every_path(emissions, moves, np.linalg.matrix_power(moves, 256)[0])[0]

    check_derivatives([Case("hmm", ours, plain, (normal(0, 4, 3), normal(1, 3, 3)))], "numpy")
    sticky = st.filters.hmm(np.zeros((1, 2)), [[1, 1e-18], [3e-18, 1]])
    assert_allclose(sticky.filtered.eval(), [[0.75, 0.25]])


def test_an_impossible_observation_has_no_likelihood():
    emissions = np.array([[0, 0, 0], [-np.inf] * 3, [0, 0, 0]])
    assert st.filters.hmm(emissions, MOVES).loglik.sum().eval() == -np.inf


def test_bad_models_cite_the_line():
    with pytest.raises(ValueError, match=r"sum to 1 along each row.*test_hmm.py"):
        st.filters.hmm(np.zeros((4, 3)), MOVES.T).loglik.eval()
    with pytest.raises(ValueError, match=r"\(K, K\) = \(4, 4\).*test_hmm.py"):
        st.filters.hmm(np.zeros((3, 4)), MOVES)


@pytest.mark.extended
def test_on_cuda(cupy):
    e = st.matrix("e", "T", 3)
    found = st.filters.hmm(e, ONE_WAY, [1, 0, 0])
    check([e], [st.grad(found.loglik.sum(), e), found.smoothed, found.path], [normal(0, 9, 3)])
