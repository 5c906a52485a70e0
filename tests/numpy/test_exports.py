import numpy as np
import pytest

import symtensor as st
from tests.helpers import assert_close, check_derivatives, normal
from tests.helpers.formulas import ORACLE, case_of, check_values, formulas


def test_exports_are_documented_and_spelled_as_elsewhere():
    for module in (st, st.linalg):
        for name in module.__all__:
            exported = getattr(module, name)
            assert not callable(exported) or exported.__doc__, name
    assert set(st.linalg.__all__) - set(vars(ORACLE["linalg"])) == {"diag_embed"}


def test_aliases_are_numpys():
    for name in set(st.__all__) & set(vars(np)):
        if isinstance(ufunc := getattr(np, name), np.ufunc) and ufunc.__name__ in vars(st):
            assert getattr(st, name) is getattr(st, ufunc.__name__), name


def test_numpys_own_functions_take_expressions():
    def formula(x):
        return np.linalg.norm(np.einsum("ij,kj", np.square(x), np.clip(x, 0, 1))) + np.var(x)

    x, data = st.matrix("x"), normal(0, 3, 4)
    assert_close(formula(x).eval({x: data}), formula(data))


@pytest.mark.extended
def test_a_sample_of_derivatives_compiled():
    sample = """
    logaddexp(softplus(v), log_softmax(w)); m.cumprod(1).std(0); einsum("ii,ij->j", a, m)
    interp(v, cumsum(p) - 1, w); pad(roll(v, 1), 2, "reflect"); linalg.det(a)
    """
    # Compiling second derivatives takes several times as long; the uncompiled source has them.
    check_derivatives(list(map(case_of, formulas(sample))), "numba", order=1)


def test_a_sample_of_dtypes_compiled():
    sample = """
    cumsum(i8, 0, "int8"); einsum("ij->i", i8); square(u8); clip(u8, -1, 100); round(f32, 2)
    var(f32, 1); diff(b); vecdot(b, b); convolve(u8, u8); logaddexp(odd, odd[:, None])
    gammaln(f32); digamma(odd); erfinv(f32); log_ndtr(10 * f32); xlogy(odd, odd[:, None])
    """
    check_values(sample, "numba")
