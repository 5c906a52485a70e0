"""Derivatives at zeros and repeated values, where a careless rule gives NaN."""

import numpy as np

import symtensor as st
from tests.helpers import assert_close, normal


def test_where_hides_nan_to_second_order(backend):
    """where(x > 0, x*log(x), 0) has first and second derivative exactly 0 at x = -2 and x = 0."""
    x = st.vector("x", 3)
    first = st.grad(st.where(x > 0, x * st.log(x), 0.0).sum(), x)
    got = st.function([x], [first, st.grad(first.sum(), x)], backend=backend)(
        np.array([-2.0, 0.0, 4.0])
    )
    assert_close(got, [[0.0, 0.0, np.log(4.0) + 1], [0.0, 0.0, 0.25]])


def test_masked_pairwise_distances(backend):
    """The sum of 1/distance over pairs, with the zero diagonal dropped by where, has Coulomb's
    finite gradient.
    """
    p = st.matrix("p", 3, 2)
    distance = st.sqrt(((p[:, None] - p[None, :]) ** 2).sum(axis=-1))
    energy = st.where(np.eye(3, dtype=bool), 0.0, 1.0 / distance).sum()
    points = np.array([[0.0, 0.0], [3.0, 4.0], [-1.0, 2.0]])
    want = [
        sum(-2 * (a - b) / np.linalg.norm(a - b) ** 3 for j, b in enumerate(points) if j != i)
        for i, a in enumerate(points)
    ]
    assert_close(st.function([p], st.grad(energy, p), backend=backend)(points), want)


def test_polynomial_by_powers_at_zero(backend):
    """5 + 3x + 7x**2 + 2x**3, written with an integer array of exponents, has slope 3 and
    curvature 14 at 0.
    """
    x = st.scalar("x")
    y = (x ** np.arange(4) * np.array([5.0, 3.0, 7.0, 2.0])).sum()
    assert_close(
        st.function([x], [y, st.grad(y, x), st.hessian(y, x)], backend=backend)(0.0),
        [5.0, 3.0, 14.0],
    )


def test_products_with_zeros(backend):
    """cumprod's gradient and prod's Hessian at (2, 0, 3, 0) are the finite products of the other
    entries.
    """
    x = st.vector("x", 4)
    f = st.function(
        [x], [st.grad(st.cumprod(x).sum(), x), st.hessian(st.prod(x), x)], backend=backend
    )
    gradient, curvature = f(np.array([2.0, 0.0, 3.0, 0.0]))
    want = np.zeros((4, 4))
    want[1, 3] = want[3, 1] = 6.0
    assert_close(gradient, [1.0, 8.0, 0.0, 0.0])
    assert_close(curvature, want)


def test_norm_of_a_zero_row(backend):
    """A row of zeros gets no gradient from its norm, and leaves those of other rows alone."""
    x = st.matrix("x", 3, 2)
    f = st.function([x], st.grad(st.linalg.norm(x, axis=1).sum(), x), backend=backend)
    assert_close(f([[5, 12], [0, 0], [0, -2]]), [[5 / 13, 12 / 13], [0, 0], [0, -1]])


def test_log_determinant_by_cholesky_with_a_repeated_eigenvalue(backend):
    """det(I + v v^T) is 1 + v @ v."""
    v = st.vector("v", 3)
    factor = st.linalg.cholesky(np.eye(3) + st.outer(v, v))
    f = st.function([v], st.grad(2 * st.log(st.diag(factor)).sum(), v), backend=backend)
    for data in (normal(0, 3), np.array([0.0, 3.0, 0.0])):
        assert_close(f(data), 2 * data / (1 + data @ data))
