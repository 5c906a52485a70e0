"""Triangles' indices, running folds, and matrices that a vector determines."""

import numpy as np
import pytest

import symtensor as st
from tests.helpers import assert_close
from tests.helpers.formulas import VALUES, check_errors, check_gradients, check_values, each_way


@each_way
def test_values(backend, named):
    text = """
    tril_indices(4); triu_indices(3, 1, 5); diag_indices(v.shape[0], 3); nancumsum(gaps, 1)
    nancumprod(gaps); linalg.toeplitz(v); linalg.toeplitz(i, u); linalg.toeplitz(z[0])
    linalg.toeplitz(m, u); linalg.companion(v); linalg.companion(i); linalg.companion(m)
    """
    check_values(text, backend, named)


def test_derivatives_and_errors():
    check_gradients("linalg.toeplitz(v, u); linalg.companion(v); nancumsum(v)")
    check_errors("linalg.companion(v[:1]); linalg.companion([0, 1])")


@pytest.mark.parametrize("ufunc", [np.maximum, np.fmin, np.logaddexp, np.subtract, np.logical_or])
def test_accumulate(ufunc):
    for name, axis in [("gaps", 1), ("m", 0), ("i", 0), ("empty", 0)]:
        with np.errstate(invalid="ignore"):
            wanted = ufunc.accumulate(VALUES[name], axis)
        assert_close(ufunc.accumulate(st.constant(VALUES[name]), axis).eval(), wanted)


def test_the_gradient_of_a_running_maximum():
    x = st.vector("x")
    slopes = st.grad(np.maximum.accumulate(x).sum(), x).eval({x: [1, 3, 2, 5]})
    assert slopes.tolist() == [1, 2, 0, 1]
