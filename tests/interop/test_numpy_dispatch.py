"""NumPy's and SciPy's own functions, called on expressions."""

import numpy as np
import pytest
import scipy.special

import symtensor as st

RNG = np.random.default_rng(0)
MATRIX = RNG.uniform(0.2, 0.9, (3, 3)) + 2 * np.eye(3)
WEIGHTS = RNG.normal(size=(2, 3))

FORMULAS = """
np.exp(a); np.sum(a); np.sum(a, axis=0, keepdims=True); np.mean(a, 1, out=None); np.max(a, axis=1)
w @ a; a @ w.T; w[0] * a; np.float64(2) ** a; w[0] < a; np.dot(w, a); np.matmul(w, a)
np.where(a > 1, a, 0); np.clip(a, 0.5, 2); np.abs(-a); np.round(a, 1); np.divmod(a, 0.3)[1]
np.concatenate([w, a]); np.stack([a[0], w[0]], axis=1); np.hstack([a[0, 0], 1.0]); np.diag(a)
np.reshape(a, (9,)); np.transpose(a); np.cumsum(a, axis=1); np.einsum("ij,kj->ik", a, w)
np.zeros_like(a); np.full_like(a, 2); np.copy(a); np.std(a, ddof=1); np.argmax(a, axis=0)
np.outer(a[0], w[0]); np.take(a, [2, 0], axis=1); np.real(a); np.vecdot(a, w[0]); np.trace(a)
np.linalg.solve(a, w.T); np.linalg.inv(a); np.linalg.det(a); np.linalg.slogdet(a)[1]
np.linalg.cholesky(a @ a.T); np.linalg.norm(a, axis=0); np.linalg.matrix_power(a, 3)
np.add.reduce(a); np.add.reduce(a, axis=None); np.add.reduce(a, 1, keepdims=True, initial=2)
np.multiply.reduce(a, axis=1); np.maximum.reduce(a, initial=2.5); np.minimum.reduce(a, (0, 1))
np.logical_and.reduce(a > 0.4); np.logical_or.reduce(a > 2.5, 1); np.logaddexp.reduce(a, axis=1)
np.add.reduce(a > 1); np.add.reduce(a > 1, dtype="int8"); np.add.reduce(a > 1, initial=3)
np.add.accumulate(a); np.multiply.accumulate(a, axis=1); np.subtract.outer(a, w[0])
np.multiply.outer(w, a[0]); np.exp(a, dtype="float32"); np.add(a > 1, 2, dtype="int16")
special.expit(a); special.gammaln(a); special.digamma(a); special.erf(a); special.xlogy(a, a)
"""


def test_formulas_give_what_numpy_gives():
    a = st.matrix("a", 3, 3)
    for formula in FORMULAS.strip().replace("\n", "; ").split("; "):
        names = {"np": np, "special": scipy.special, "w": WEIGHTS}
        built, expected = eval(formula, names | {"a": a}), eval(formula, names | {"a": MATRIX})
        assert isinstance(built, st.Scalar | st.Tensor), formula
        assert (built.dtype, built.shape) == (expected.dtype, expected.shape), formula
        np.testing.assert_allclose(built.eval({a: MATRIX}), expected, 1e-12, err_msg=formula)


def test_questions_about_types_are_answered():
    x = st.matrix("x", 2, "n", "float32")
    assert (np.ndim(x), np.shape(x)) == (2, x.shape)
    assert np.result_type(x, 1.0) == np.float32
    assert np.result_type(x, np.int64) == np.float64
    assert np.iscomplexobj(x * 1j) and np.isrealobj(x)
    assert np.empty_like(x).type == x.type


def plain_model(params, x, y):
    hidden = np.tanh(x @ params["W"] + np.ones(3))
    residual = y - np.dot(hidden, params["v"])
    return np.mean(np.square(residual)) + 0.1 * np.linalg.norm(params["W"]) + np.log(len(y))


def test_a_plain_numpy_model_traces():
    params = {"W": RNG.normal(size=(4, 3)), "v": RNG.normal(size=3)}
    x, y = RNG.normal(size=(7, 4)), RNG.normal(size=7)
    value, gradient = st.value_and_grad(plain_model)(params, x, y)
    assert value == pytest.approx(plain_model(params, x, y), rel=1e-12)
    for i, unit in enumerate(np.eye(3)):
        ahead, behind = (
            plain_model(params | {"v": params["v"] + h * unit}, x, y) for h in (1e-6, -1e-6)
        )
        assert gradient["v"][i] == pytest.approx((ahead - behind) / 2e-6, rel=1e-6)


def add_in_place(x):
    total = np.zeros(3)
    total += x


@pytest.mark.parametrize(
    ("message", "build"),
    [
        ("in place", add_in_place),
        ("in place", lambda x: np.sum(x, out=np.zeros(()))),
        ("in place", lambda x: np.add.at(x, [0], 1)),
        ("no version of numpy.unique", np.unique),
        ("no version of numpy.save", lambda x: np.save("unwritten", x)),
        ("no version of spacing", np.spacing),
        ("no version of subtract.reduce", np.subtract.reduce),
        ("no version of exp with where=", lambda x: np.exp(x, where=x > 0)),
        ("no version of add.reduce with where=", lambda x: np.add.reduce(x, where=x > 0)),
        ("np.stack", lambda x: np.array([x[0], x[1]])),
        ("st.asarray", lambda x: WEIGHTS[x.argmax()]),
    ],
)
def test_what_cannot_work_says_why(message, build):
    with pytest.raises(TypeError, match=message) as caught:
        build(st.vector("x", 3))
    assert "test_numpy_dispatch.py" in str(caught.value)


def test_a_strangers_ufunc_is_not_taken_for_its_namesake():
    class Impostor:
        __name__ = "exp"

    x = st.vector("x")
    with pytest.raises(TypeError, match="no version of exp"):
        x.__array_ufunc__(Impostor(), "__call__", x)
