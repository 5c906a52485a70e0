"""SciPy's functions in a jitted function."""

import numpy as np
import pytest
from scipy import linalg, special

import symtensor as st
from tests.helpers.plain import assert_same, has_slope, jit_on


def with_scipy(a):
    s, b = np.ascontiguousarray(a @ a.T) + np.eye(3), a[0]
    return [
        *(special.logsumexp(a), special.logsumexp(a, 0, s * s, True)),
        special.logsumexp(a=a, axis=1),
        *(special.softmax(a), special.log_softmax(a, axis=0), special.multigammaln(s[0, 0] + 1, 2)),
        *(special.polygamma(1, s[0, 0]), linalg.cholesky(s), linalg.cholesky(s, True)),
        linalg.cho_solve(linalg.cho_factor(s), b, check_finite=False),
        linalg.lu_solve(linalg.lu_factor(a), b, trans=1),
        *(linalg.companion(b), linalg.det(a), linalg.eigvalsh(s), linalg.expm(a), linalg.inv(a)),
        *(linalg.norm(a), linalg.norm(a, 1, 0), linalg.solve(a, b, overwrite_a=False)),
        *(linalg.solve_banded((1, 1), s, b), linalg.solve_triangular(a, b, lower=True)),
        *(linalg.solve_discrete_lyapunov(a / 9, s), linalg.svd(a, compute_uv=False)),
        *(linalg.svdvals(a), linalg.toeplitz(b, a[1])),
    ]


def test_they_keep_their_arguments_and_defaults():
    def total(a):
        return sum(np.sum(x**2) for x in with_scipy(a))

    rng = np.random.default_rng(0)
    a = rng.normal(size=(3, 3))
    with jit_on("numpy"):
        assert_same(st.jit(with_scipy)(a), with_scipy(a))
        assert has_slope(total, [a], 0, st.grad(total)(a), rng)


def test_an_option_that_has_no_counterpart_is_refused():
    with pytest.raises(TypeError, match=r"transposed=.*test_scipy_functions.py"):
        st.jit(lambda a: linalg.solve(a, a, transposed=True))(np.eye(2))
