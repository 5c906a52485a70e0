"""Infinite complex arguments and weights that sum to 0 do what they do in NumPy."""

import itertools

import numpy as np
import pytest

import symtensor as st
from tests.expr.test_complex import ANALYTIC

PARTS = [0.0, -0.0, 1.0, -2.5, np.inf, -np.inf, np.nan]
POINTS = np.array([complex(x, y) for x, y in itertools.product(PARTS, PARTS)])


def assert_parts(found, wanted, label, only_numbers=False):
    for ours, theirs in ((found.real, wanted.real), (found.imag, wanted.imag)):
        kept = ~np.isnan(theirs) if only_numbers else ...
        np.testing.assert_allclose(ours[kept], theirs[kept], 1e-5, 1e-6, err_msg=label)


@pytest.mark.extended
@pytest.mark.parametrize(("backend", "dtype"), [("python", "complex64"), ("numba", "complex128")])
def test_complex_functions_at_infinities(backend, dtype):
    z, w = st.vector("z", "n", dtype), st.vector("w", "n", dtype)
    names = [*ANALYTIC, "sign", "divide", "power"]
    operands = {name: getattr(np, name).nin for name in names}
    outputs = {name: getattr(st, name)(*[z, w][:count]) for name, count in operands.items()}
    points = [x.ravel().astype(dtype) for x in np.meshgrid(POINTS, POINTS)]
    for name, found in st.function([z, w], outputs, backend=backend)(*points).items():
        with np.errstate(all="ignore"):
            wanted = getattr(np, name)(*points[: operands[name]])
        # For these two, NumPy's own formulas give NaN at some points that have a limit.
        assert_parts(found, wanted, name, only_numbers=name in ("expm1", "power"))


def test_weights_that_sum_to_zero(backend):
    x, w = st.matrix("x", "n", 2), st.matrix("w", "n", 2)
    mean, data = st.average(x, 1, w), [[1.0, 3.0], [2.0, 4.0]]
    for y in (mean, st.grad(mean.sum(), x)):
        with pytest.raises(ZeroDivisionError, match=r"sum to 0.*test_edges\.py"):
            st.function([x, w], y, backend=backend)(data, [[1, 1], [1, -1]])
    with pytest.raises(ZeroDivisionError):
        st.average(x, 1, [0, 0]).eval({x: data})

    def guarded(row, weights):
        return st.cond(weights.sum() != 0, lambda: st.average(row, weights=weights), lambda: 0.0)

    f = st.function([x, w], st.vmap(guarded)(x, w), backend=backend)
    assert f(data, [[1, 1], [0, 0]]).tolist() == [2, 0]
