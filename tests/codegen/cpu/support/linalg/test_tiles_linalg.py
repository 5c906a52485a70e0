"""Factorisations and solves of tiles, against LAPACK."""

import itertools

import numpy as np
import pytest
import scipy.linalg

from tests.codegen.cpu.support.tiles.tile_cases import FACADES, function_of, random

SOURCE = """
def run(a_in, b_in, solutions, factor, numbers):
    a = load(a_in, 0, ({n}, {n}))
    b = load(b_in, 0, ({n}, {k}))
    store(solutions, 0, solve(a, b))
    store(solutions, {n} * {k}, solve_triangular(a, b, True))
    store(solutions, 2 * {n} * {k}, solve_triangular(a, b, False))
    store(factor, 0, cholesky(a))
    numbers[0] = det_sign(a)
    numbers[1] = logabsdet(a)
    numbers[2] = is_singular(a)
    numbers[3] = is_indefinite(a)
"""
SIZES = [(1, 1, "float64"), (2, 4, "float64"), (3, 1, "float32"), (5, 3, "float64")]
SIZES.append((8, 2, "float32"))


class Outcome:
    def __init__(self, run, a, b):
        solutions = np.empty((3, *b.shape), b.dtype)
        self.factor = np.empty(a.shape, b.dtype)
        numbers = np.empty(4, b.dtype)
        buffers = (a.astype(b.dtype), b, solutions, self.factor, numbers)
        run(*(buffer.ravel() for buffer in buffers))
        self.general, self.lower, self.upper = solutions
        self.sign, self.logabsdet, self.singular, self.indefinite = numbers


@pytest.fixture(
    scope="module", params=itertools.product(FACADES, SIZES), ids=lambda p: f"{p[0]}-{p[1][0]}"
)
def system(request):
    """Give a function from a matrix to everything computed of it, and the right-hand side."""
    facade, (n, k, dtype) = request.param
    run = function_of(SOURCE.format(n=n, k=k), facade)
    b = random((n, k), dtype)
    return (lambda a: Outcome(run, a, b)), b


def assert_solves(a, x, b):
    """Require the backward error of a stable method."""
    a, x = a.astype(np.float64), x.astype(np.float64)
    bound = 2 * len(a) * np.finfo(b.dtype).eps * np.linalg.norm(a) * np.linalg.norm(x)
    assert np.linalg.norm(a @ x - b) <= bound


def test_general_matrices(system):
    outcome_of, b = system
    for seed in range(20):
        a = random((len(b), len(b)), b.dtype, seed)
        # Without pivoting this entry would ruin the solution.
        a[0, 0] *= 1e-12 if seed % 2 else 1
        outcome = outcome_of(a)
        assert not outcome.singular
        assert_solves(a, outcome.general, b)
        assert_solves(np.tril(a), outcome.lower, b)
        assert_solves(np.triu(a), outcome.upper, b)
        sign, logabsdet = np.linalg.slogdet(a.astype(np.float64))
        assert outcome.sign == sign
        error = 4 * np.finfo(b.dtype).eps * (np.linalg.cond(a) + abs(logabsdet))
        assert outcome.logabsdet == pytest.approx(logabsdet, abs=error)


def test_singular_matrices(system):
    outcome_of, b = system
    for column in range(len(b)):
        a = random((len(b), len(b)), b.dtype)
        a[:, column] = 0
        outcome = outcome_of(a)
        assert outcome.singular
        assert (outcome.sign, outcome.logabsdet) == (0, -np.inf)


def test_proportional_rows_of_integers_cancel_exactly():
    run = function_of(SOURCE.format(n=2, k=1), "compiled")
    for u, v in itertools.product([(1, 3), (5, 2), (7, 3)], [(1, 3), (2, -5), (1, 7)]):
        assert Outcome(run, np.outer(u, v), np.ones((2, 1))).singular


def test_nan_is_not_singular(system):
    outcome_of, b = system
    outcome = outcome_of(np.full((len(b), len(b)), np.nan))
    assert not outcome.singular
    assert np.isnan(outcome.general).all()
    assert np.isnan(outcome.logabsdet)


def test_cholesky_reads_the_lower_triangle(system):
    outcome_of, b = system
    root = random((len(b), len(b)), np.float64)
    a = root @ root.T + len(b) * np.eye(len(b))
    outcome = outcome_of(np.where(np.tri(len(b)), a, np.nan))
    assert not outcome.indefinite
    expected = scipy.linalg.cholesky(a, lower=True)
    atol = 8 * np.finfo(b.dtype).eps * expected.max()
    np.testing.assert_allclose(outcome.factor, expected, rtol=0, atol=atol)
    for row, value in itertools.product(range(len(b)), (0, -1)):
        indefinite = a.copy()
        indefinite[row, row] = value
        assert outcome_of(indefinite).indefinite
