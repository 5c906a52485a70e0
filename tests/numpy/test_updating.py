"""`.at[].multiply`, `.min` and `.max`, against NumPy's `ufunc.at`."""

import numpy as np
import pytest

import symtensor as st
from tests.helpers.cuda import running

UFUNCS = {"multiply": np.multiply, "min": np.minimum, "max": np.maximum}
ROWS, COLUMNS = np.array([2, 0, -2, 2, 1]), np.array([1, 1, 1, 1, -1])
INDICES = [
    lambda i, j: i,
    lambda i, j: (i, j),
    lambda i, j: (slice(1, None), j),
    lambda i, j: (i[:, None], j[:2]),
    lambda i, j: (i[0], slice(None, None, -1)),
    lambda i, j: ([3, 0], 1),
    lambda i, j: ([3, 3], 1),
    lambda i, j: (i[:0], j[:0]),
]


def cases(dtype, shape=("n", 3), methods=UFUNCS):
    """Inputs, an update by each method at each kind of index, arguments and NumPy's results."""
    rng = np.random.default_rng(0)

    def drawn(shape):
        real, imag = 3 * rng.normal(size=(2, *shape))
        return (real + 1j * imag if dtype == "complex128" else real).astype(dtype)

    x, i, j = st.tensor("x", shape, dtype), st.vector("i", 5, "int64"), st.vector("j", 5, "int64")
    inputs, arguments, outputs, wanted = [x, i, j], [drawn((4, 3)), ROWS, COLUMNS], [], []
    for index in INDICES:
        arguments.append(drawn(arguments[0][index(ROWS, COLUMNS)].shape))
        inputs.append(st.tensor("v", arguments[-1].shape, dtype))
        for method in methods:
            outputs.append(getattr(x.at[index(i, j)], method)(inputs[-1]))
            wanted.append(arguments[0].copy())
            UFUNCS[method].at(wanted[-1], index(ROWS, COLUMNS), arguments[-1])
    return inputs, outputs, arguments, wanted


@pytest.mark.parametrize(
    ("dtype", "backend"),
    [("float64", "numba"), ("float32", "numpy"), ("int16", "python"), ("complex128", "python")],
)
@pytest.mark.extended
def test_values(dtype, backend):
    methods = ["multiply"] if dtype == "complex128" else UFUNCS
    inputs, outputs, arguments, wanted = cases(dtype, methods=methods)
    got = st.function(inputs, outputs, backend=backend)(*arguments)
    for a, b in zip(got, wanted, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-14, strict=True)


@pytest.mark.parametrize("method", UFUNCS)
@pytest.mark.extended
def test_first_and_second_derivatives(method):
    inputs, outputs, arguments, _ = cases("float64", (4, 3), [method])
    arguments[3][0] = 0
    y, moved = sum(st.sin(0.1 * out).sum() for out in outputs[:5]), [0, 3, 4, 5, 6, 7]
    wrt = [inputs[i] for i in moved]
    moves = [np.random.default_rng(1).normal(size=a.shape) for a in arguments]

    def slope(y):
        return sum((g * moves[i]).sum() for i, g in zip(moved, st.grad(y, wrt), strict=True))

    f = st.function(inputs, [y, slope(y), slope(slope(y))], backend="numpy")
    ahead, behind = (
        np.array(f(*(a + h * moves[i] if i in moved else a for i, a in enumerate(arguments))))
        for h in (1e-6, -1e-6)
    )
    np.testing.assert_allclose(f(*arguments)[1:], (ahead - behind)[:2] / 2e-6, rtol=1e-6)


@pytest.mark.parametrize(("method", "sign"), [("max", 1), ("min", -1)])
def test_ties_share_equally_and_losers_get_zero(method, sign):
    x, v, i = st.vector("x"), st.vector("v", "k"), st.vector("i", "k", "int64")
    result = getattr((sign * x).at[i], method)(sign * st.sqrt(v))
    f = st.function([x, v, i], st.grad(sign * result.sum(), [x, v]), backend="python")
    d_x, d_v = f([1, 0, np.nan, 7, 3], [1, 1, 0, 4, np.nan], [0, 0, 0, 1, 4])
    np.testing.assert_allclose(d_x, [1 / 3, 0, 1, 1, np.nan])
    np.testing.assert_allclose(d_v, [1 / 6, 1 / 6, 0, 1 / 4, np.nan])


def test_under_vmap_and_with_a_bad_index():
    x, i = st.matrix("x", 2, 3), st.matrix("i", 2, 2, "int64")
    rows = st.vmap(lambda row, at: row.at[at].multiply(2).at[at].max(3))(x, i)
    f = st.function([x, i], rows, backend="python")
    assert f(np.ones((2, 3)), [[0, 0], [1, 2]]).tolist() == [[4, 1, 1], [1, 3, 3]]
    with pytest.raises(IndexError, match="index 3 is out of bounds"):
        f(np.ones((2, 3)), [[0, 0], [1, 3]])


@pytest.mark.cuda_host
def test_on_cuda(emulated):
    inputs, outputs, arguments, _ = cases("float64")
    y = sum(st.sin(0.1 * out).sum() for out in outputs[:6])
    running.check(inputs, [*outputs[:6], *st.grad(y, [inputs[0], *inputs[3:5]])], arguments)
