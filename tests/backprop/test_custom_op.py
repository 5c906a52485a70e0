"""Operators made from a user's formula, numba function or NumPy function."""

import numba
import numpy as np
import pytest
import scipy.special

import symtensor as st
from symtensor.backprop.custom_primitives import CustomCall
from tests.helpers import Case, assert_close, assert_equal, check_derivatives, normal


@st.custom_op(derivatives=lambda y, x: 1 / (1 + abs(x)) ** 2)
def softsign(x):
    return x / (1 + abs(x))


bessel = st.custom_op(
    scipy.special.jv,
    derivatives=[None, lambda y, order, x: (bessel(order - 1, x) - bessel(order + 1, x)) / 2],
)


@st.custom_op(kind="numba", derivatives=[lambda y, a, b: b * y, lambda y, a, b: a * y])
def exp_of_product(a, b):
    return np.exp(a * b)


@st.custom_op(backward=lambda delta, y, x: running_sum(delta[::-1])[::-1])
@numba.njit
def running_sum(x):
    totals, total = np.empty(len(x)), 0.0
    for i in range(len(x)):
        total += x[i]
        totals[i] = total
    return totals


times_vector = st.custom_op(
    np.matmul,
    like=lambda a, x: a[:, 0],
    backward=[lambda d, y, a, x: d[:, None] * x, lambda d, y, a, x: times_vector(a.T, d)],
)


def test_values_and_two_orders_of_derivatives(backend):
    def recurrence(sign, product, total, times):
        def step(h, x, a):
            return sign(times(a, total(h)) + product(x, h[0]))

        return step

    ours = recurrence(softsign, exp_of_product, running_sum, times_vector)
    theirs = recurrence(lambda x: x / (1 + abs(x)), lambda a, b: np.exp(a * b), np.cumsum, np.dot)

    def by_hand(h, xs, a):
        for x in xs:
            h = theirs(h, x, a)
        return h

    x, rows, a = normal(1, 3), normal(2, 4, 3), normal(3, 3, 3)
    cases = [
        Case("formula", softsign, lambda x: x / (1 + abs(x)), (rows,)),
        Case("ufunc", lambda x: bessel(1, x), scipy.special.j1, (rows,)),
        Case("mapped ufunc", st.vmap(lambda x: bessel(0, x)), scipy.special.j0, (rows,)),
        Case("broadcast", exp_of_product, lambda a, b: np.exp(a * b), (rows / 2, x)),
        Case("mapped numba", st.vmap(running_sum), lambda x: x.cumsum(1), (rows,)),
        Case("mapped", st.vmap(times_vector, (None, 0)), lambda a, x: x @ a.T, (a, rows)),
        Case(
            "loop",
            lambda h, xs, a: st.scan(lambda h, x: (ours(h, x, a), None), h, xs)[0],
            by_hand,
            (x, rows, a),
        ),
    ]
    if backend == "numba":
        check_derivatives(cases[-1:], backend, order=1)
    else:
        check_derivatives(cases, backend, named=True)


def test_a_formula_is_fused_and_its_own_derivative_is_not_used():
    rounded = st.custom_op(st.rint, derivatives=lambda y, x: 1)
    x = st.vector("x", "n", "float32")
    f = st.function([x], [rounded(x), st.grad((rounded(x) ** 2).sum(), x)], backend="python")
    assert_equal(f([0.4, 2.7]), np.float32([[0, 3], [0, 6]]))
    assert "call_host" not in f.source


def test_an_unselected_nan_stays_out_of_the_gradient():
    x = st.vector("x", 2)
    loss = st.where(st.isnan(x), 0, softsign(x)).sum()
    assert_equal(st.grad(loss, x).eval({x: [np.nan, 1]}), [0, 0.25])


def test_result_types_and_a_function_that_changes_its_argument(backend):
    def sort_in_place(x):
        x.sort()
        return x

    def numpy_op(function, **options):
        return st.custom_op(function, kind="numpy", **options)

    x, k = st.vector("x", "n", "float32"), st.scalar("k", "int64")
    outputs = [
        numpy_op(sort_in_place)(x) - x,
        numpy_op(np.argsort, like=lambda x: st.zeros(x.shape, "int32"))(x),
        numpy_op(np.roll)(x, k),
        numpy_op(np.sqrt)(k),
        numpy_op(lambda x: np.float64(x) / 3)(x),
        numpy_op(np.fft.fft, like=lambda x: x * 1j)(x) * 2,
        numpy_op(np.sort)(x * 1j + 1),
        numpy_op(np.tile, like=lambda x, _: st.concatenate([x, x]))(x, 2),
    ]
    f = st.function([x, k], outputs, backend=backend)
    v = np.float32([3, 1, 2])
    expected = [np.sort(v) - v, np.int32([1, 2, 0]), np.roll(v, 4), 2.0, v / 3]
    expected += [np.fft.fft(v) * 2, np.sort(v * 1j + 1), np.tile(v, 2)]
    for actual, wanted in zip(f(v, 4), expected, strict=True):
        assert_close(actual, wanted, 1e-6)
    assert_equal(v, np.float32([3, 1, 2]))


def test_faults_of_the_function_surface_with_its_name(backend):
    class Refusal(Exception):
        pass

    @st.custom_op(kind="numpy")
    def moody(x):
        if x[0] == 1:
            raise Refusal("not this one")
        return {2: x[:1], 3: x * 1j, 4: None}.get(x[0], x)

    xs = st.matrix("xs", "T", 2)

    def step(total, x):
        return total + st.cond(x[1] > 0, moody, lambda x: x, x), None

    f = st.function([xs], st.scan(step, st.zeros(2), xs)[0], backend=backend)
    faults = [(Refusal, "not this"), (ValueError, r"\(1,\)"), (TypeError, "complex")]
    for code, (kind, detail) in enumerate([*faults, (TypeError, "object")], 1):
        with pytest.raises(kind, match=detail) as caught:
            f([[0, 1], [code, 1], [0, 1]])
        assert caught.match(r"'moody' from test_custom_op.py:\d+")
        assert_equal(f([[0, 1], [code, -1]]), [float(code), 0.0])


def test_a_numba_function_runs_without_python_until_it_fails(monkeypatch):
    @st.custom_op(kind="numba")
    def trimmed(x):
        if x[0] < 0:
            raise ArithmeticError("negative")
        return x[int(x[0]) :]

    calls = []
    call = CustomCall.call
    monkeypatch.setattr(CustomCall, "call", lambda *args: calls.append(1) or call(*args))
    xs = st.matrix("xs", "T", "n")
    f = st.function([xs], st.vmap(trimmed)(xs))
    rows = np.random.default_rng(0).uniform(size=(50, 3))
    assert_equal(f(rows), rows)
    assert not calls
    with pytest.raises(ArithmeticError, match=r"negative\n.*'trimmed'"):
        f([[0, 1], [-1, 1]])
    with pytest.raises(ValueError, match=r"'trimmed'.*\(1,\).*\(2,\)"):
        f([[0, 1], [1, 1]])


def test_a_function_that_numba_cannot_compile_is_named():
    x = st.scalar("x")
    opaque = st.custom_op(lambda x: object(), kind="numba", name="opaque")
    with pytest.raises(numba.core.errors.TypingError, match="custom op 'opaque'"):
        st.function([x], opaque(x))(1.0)


@pytest.mark.parametrize("kind", ["formula", "numba", "numpy"])
def test_differentiating_without_a_derivative_names_the_op(kind):
    double = st.custom_op(lambda x: 2 * x, kind=kind, name="double")
    x, w = st.vector("x", 3), st.scalar("w")
    looped = st.scan(lambda h, v: (double(h) + v, None), 0.0, x)[0]
    for loss in (double(x).sum(), looped, st.vmap(double)(x).sum()):
        with pytest.raises(TypeError, match=r"'double'.* no derivative"):
            st.grad(loss, x)
    assert st.grad((double(x) * w).sum(), w).eval({x: [1, 2, 3], w: 0}) == 12


def test_mistakes_in_a_definition():
    x, w = st.vector("x", 3), st.scalar("w")
    with pytest.raises(TypeError, match=r"'jv'.* argument 1"):
        st.grad(bessel(w, x).sum(), w)
    with pytest.raises(TypeError, match="closes over"):
        st.grad(st.custom_op(lambda v: v * w, derivatives=lambda y, v: w)(x).sum(), w)
    with pytest.raises(ValueError, match=r"backward rule of the custom op 'exp'.*float64\[2\]"):
        st.grad(st.custom_op(np.exp, backward=lambda d, y, v: d[1:])(x).sum(), x)
    with pytest.raises(TypeError, match="rules for 2 arguments"):
        bessel(x)
    with pytest.raises(TypeError, match="one Scalar"):
        st.custom_op(lambda v: (v, v))(x)
    with pytest.raises(ValueError, match="kind"):
        st.custom_op(np.exp, kind="c")
    with pytest.raises(TypeError, match="not both"):
        st.custom_op(np.exp, derivatives=st.exp, backward=st.exp)


def test_a_custom_formula_has_second_derivatives_in_a_loop():
    """Its value is saved, after which it seems to depend on all that the loop does."""
    x = st.vector("x")
    sine = st.custom_op(lambda v: st.sin(v), derivatives=lambda y, v: st.cos(v))
    found, wanted = (
        st.hessian(st.scan(lambda c, v, f=f: (c * f(c + v), None), 1.0, x)[0], x)
        for f in (sine, st.sin)
    )
    assert_close(*st.function([x], [found, wanted], backend="numpy")(normal(0, 3)))


def test_a_custom_formula_that_closes_over_a_variable_in_a_loop_is_still_refused():
    x, w = st.vector("x"), st.scalar("w")
    scaled = st.custom_op(lambda v: st.fori_loop(0, 2, lambda _, c: c * w, v), derivatives=[None])
    with pytest.raises(TypeError, match="closes over"):
        st.grad(scaled(x).sum(), w)


def test_a_function_without_derivatives_has_no_gradient():
    x = st.vector("x")
    with pytest.raises(TypeError, match=r"'sin'.* no derivative"):
        st.grad(st.custom_op(np.sin)(x).sum(), x)
