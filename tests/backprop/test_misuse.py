import math

import numba
import numpy as np
import pytest

import symtensor as st
from tests.helpers import assert_close

x, values = st.vector("x", "n"), np.array([2.0, 0.5, 1.5])


@pytest.mark.parametrize(
    "function", [np.flip, np.sort, np.vectorize(math.erf), numba.vectorize(lambda a: max(a, 1.0))]
)
def test_library_functions_of_arrays_are_not_taken_for_formulas(function):
    assert_close(st.custom_op(function)(x).eval({x: values}), function(values))


def test_a_formula_may_reduce_arrays_of_its_own():
    series = st.custom_op(lambda a: (a ** np.arange(3)).sum())
    assert_close(series(x).eval({x: values}), 1 + values + values**2)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: st.custom_op(lambda a: a - np.mean(a))(x), "mixes the elements"),
        (lambda: st.custom_op(lambda a: math.erf(a) / 2)(x), 'kind="numpy"'),
        (lambda: st.custom_op(np.sin, derivatives=np.cos)(x), r"\(y, \*arguments\)"),
        (lambda: st.custom_op(np.sin, backward=lambda delta, a: delta)(x), "3 parameters"),
        (lambda: st.hessian(st.sin, x), "positions of arguments"),
        (lambda: st.check_grad(x.sum(), [x], [values]), "dict"),
    ],
)
def test_likely_mistakes_are_explained(mistake, message):
    with pytest.raises(TypeError, match=message):
        mistake()
