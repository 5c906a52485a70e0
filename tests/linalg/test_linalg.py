import itertools

import numpy as np
import pytest

import symtensor as st
from tests.helpers import assert_close, assert_equal, evaluate, normal, variable_like
from tests.helpers.formulas import check_errors, check_gradients, check_values, each_way, uncompiled

SMOOTH = """
linalg.det(a); linalg.det(stack3) / 10; linalg.det(n.T @ n) / 10; linalg.slogdet(q)[1]
linalg.solve(a, m); linalg.inv(stack3); linalg.cholesky(a @ a.T, upper=True)
linalg.solve_triangular(a + 3, u); linalg.solve_triangular(a + 3, m, "T", True)
linalg.solve_triangular(q, v, unit_diagonal=True); linalg.cho_solve((a + 3, True), m)
linalg.cho_solve((a + 3, False), u); linalg.solve_discrete_lyapunov(a / 9, a @ a.T)
linalg.norm(t); linalg.norm(v, 3); linalg.norm(m, inf); linalg.norm(m, -1.5, 1)
linalg.vector_norm(t, axis=(0, 2), ord=1); linalg.matrix_norm(t, ord=-1)
linalg.matrix_power(a / 3, 5); linalg.matrix_power(stack3 + 3 * eye(3), -2)
linalg.block_diag(m, s, v); linalg.multi_dot([u, m, q, n])
"""

VALUES = """
linalg.det(i8[:, :3] % 5); linalg.det(f32 @ f32.T); linalg.det(z); linalg.det(s * ones((1, 1)))
linalg.det(diag(empty)); linalg.slogdet(stack3); linalg.solve(stack3, u)
linalg.solve_triangular(z, u, 2); linalg.solve_triangular(z, m, 1, lower=True)
linalg.cho_solve((z, True), u); linalg.solve_discrete_lyapunov(z / 5, a)
linalg.norm(f32); linalg.norm(i8, 1); linalg.norm(z); linalg.norm(z, inf, 0); linalg.norm(s)
linalg.norm(i, 0); linalg.norm(i, -1); linalg.norm(i, 0.5); linalg.norm(v, -inf); linalg.norm(empty)
linalg.norm(t, "fro", (2, 0), True); linalg.norm(t, -inf, (2, 1)); linalg.norm(m, 1, keepdims=True)
linalg.norm(gaps, 3, 1); linalg.vector_norm(f32, ord=3, keepdims=True); linalg.matrix_norm(t)
linalg.matrix_power(stack3, 0); linalg.matrix_power(i8.T @ i8, 3); linalg.matrix_power(a, 1)
linalg.block_diag(i8, f32, empty); linalg.block_diag(b); linalg.block_diag()
linalg.diagonal(t, offset=1); linalg.trace(t, offset=-1); linalg.outer(v, u); linalg.cross(a, u)
linalg.matmul(m, n); linalg.matrix_transpose(t); linalg.vecdot(m, v); linalg.tensordot(t, m)
linalg.multi_dot([m, n]); linalg.multi_dot([v, q, w])
"""

ERRORS = """
linalg.det(m); linalg.inv(v); linalg.solve(a, v); linalg.solve_triangular(m, u)
linalg.solve_triangular(a, v); linalg.cho_solve((m, True), u); linalg.norm(t, 1); linalg.norm(m, 3)
linalg.norm(v, "fro"); linalg.norm(m, axis=2); linalg.matrix_power(m, 2); linalg.outer(m, v)
linalg.matrix_power(a, 0.5); linalg.multi_dot([m]); linalg.multi_dot([m, v, n])
linalg.solve_discrete_lyapunov(a, q)
"""


@each_way
def test_derivatives(backend, named):
    check_gradients(SMOOTH, backend, named)


@each_way
def test_values_and_dtypes(backend, named):
    check_values(VALUES, backend, named)


def test_errors():
    check_errors(ERRORS)


@uncompiled
def test_norms_have_gradient_zero_at_zero(backend):
    x = st.vector("x", 3)
    gradients = [st.grad(st.linalg.norm(x, p), x) for p in (2, 1, 0, 3, 0.5, -1, np.inf, -np.inf)]
    second = st.grad(gradients[0].sum(), x)
    assert_equal(evaluate({x: np.zeros(3)}, [*gradients, second], backend), np.zeros((9, 3)))


def test_solvers_take_stacks():
    factors, b = np.tril(normal(0, 3, 3, 3)) + 3 * np.eye(3), normal(1, 3)
    assert_close(
        st.linalg.cho_solve((factors, True), b).eval(), np.linalg.solve(factors @ factors.mT, b)
    )
    a = factors / 9
    x = st.linalg.solve_discrete_lyapunov(a, np.eye(3)).eval()
    assert_close(a @ x @ a.mT + np.eye(3), x)
    blocks = st.linalg.block_diag(factors, 2).eval()
    assert_close(np.linalg.det(blocks), 2 * np.linalg.det(factors))


def cofactors(a):
    result = np.empty_like(a)
    for i, j in itertools.product(range(len(a)), repeat=2):
        result[i, j] = (-1) ** (i + j) * np.linalg.det(np.delete(np.delete(a, i, 0), j, 1))
    return result


@uncompiled
@pytest.mark.parametrize("named", [False, True])
def test_det_has_two_derivatives_at_every_rank(backend, named):
    direction = normal(0, 4, 4)
    a = variable_like("a", direction, named)
    first = st.grad(st.linalg.det(a), a)
    f = st.function([a], [first, st.grad((first * direction).sum(), a)], backend=backend)
    rounded = [normal(1, 4, rank) @ normal(2, rank, 4) for rank in range(5)]
    exact = [np.ones((4, 4)), np.eye(4, k=1), np.eye(4, k=-2), np.eye(4)[[2, 0, 3, 1]]]
    for data in rounded + exact:
        # Cofactors are cubic, so these differences have no error of truncation.
        near, far = (
            cofactors(data + h * direction) - cofactors(data - h * direction) for h in (1, 2)
        )
        assert_close(f(data), [cofactors(data), (8 * near - far) / 12], 1e-12)


@uncompiled
def test_cofactors_do_not_overflow_on_the_way(backend):
    a, scales = st.matrix("a"), np.array([1e200, 1e200, 1e-200, 1e-200])
    found = evaluate({a: np.diag(scales)}, st.grad(st.linalg.det(a), a), backend)
    np.testing.assert_allclose(found, np.diag(1 / scales), rtol=1e-12)


def test_det_of_complex_matrices():
    data, direction = normal(0, 3, 3) + 1j * normal(1, 3, 3), normal(2, 3, 3) + 1j * normal(3, 3, 3)
    a = variable_like("a", data)
    first = st.grad(st.linalg.det(a).real, a)
    second = st.grad((first * direction.conj()).real.sum(), a)
    change = (cofactors(data + direction) - cofactors(data - direction)) / 2
    assert_close(evaluate({a: data}, [first, second], "numpy"), np.conj([cofactors(data), change]))
