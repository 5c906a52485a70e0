"""Promotion and integer arithmetic against NumPy 2."""

import itertools
import operator

import numpy as np
import pytest

import symtensor as st
from symtensor.expr.primitives.elementwise import TABLE
from tests.helpers import assert_close, assert_equal, evaluate, uncompiled

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = ["bool", *INTEGERS, "float32", "float64"]
UFUNCS = [name for name in TABLE if isinstance(getattr(np, name, None), np.ufunc)]


def outcome(function, *operands):
    """The dtype of the result, with float32 for float16, or else the kind of error."""
    try:
        with np.errstate(all="ignore"):
            dtype = function(*operands).dtype
    except (TypeError, OverflowError) as error:
        return TypeError if isinstance(error, TypeError) else OverflowError
    return np.dtype("float32") if dtype == np.float16 else dtype


def extremes(dtype):
    if dtype == "bool":
        return np.array([False, True] * 4)
    if dtype.startswith("float"):
        return np.array([-7.5, -2, -1, 0, 1, 2, 7, 100.25], dtype)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.array([low, high, 0, 1, 2, 7, *([-1, -7] if low else [high - 1, 100])], dtype)


@pytest.mark.parametrize("name", UFUNCS)
def test_result_dtypes(name):
    ours, theirs = getattr(st, name), getattr(np, name)
    choices = [(st.vector("x", 1, dtype), np.ones(1, dtype)) for dtype in DTYPES]
    if theirs.nin == 2:
        choices += [(number, number) for number in (True, 2, -1, 300, 2.5, np.float32(2))]
    for pairs in itertools.product(choices, repeat=theirs.nin):
        symbols, arrays = zip(*pairs, strict=True)
        if any(isinstance(x, st.Tensor) for x in symbols) and not is_negative_power(name, arrays):
            assert outcome(ours, *symbols) == outcome(theirs, *arrays), arrays


def is_negative_power(name, arrays):
    return name == "power" and type(arrays[1]) is int and arrays[1] < 0


@pytest.mark.parametrize("dtype", DTYPES)
def test_dtypes_of_reductions_and_products(dtype):
    x, array = st.matrix("x", 2, 2, dtype), np.eye(2, dtype=dtype)
    for name in ("sum", "prod", "mean", "max", "min", "any", "all", "argmax", "argmin"):
        assert getattr(x, name)().dtype == getattr(array, name)().dtype, name
    assert st.linalg.inv(x).dtype == np.linalg.inv(array).dtype
    for other in DTYPES:
        y, second = st.matrix("y", 2, 2, other), np.eye(2, dtype=other)
        assert (x @ y).dtype == (array @ second).dtype
        assert st.concatenate([x, y]).dtype == np.concatenate([array, second]).dtype
        assert st.where(x > 0, x, y).dtype == np.where(array > 0, array, second).dtype
        assert st.linalg.solve(x, y).dtype == np.linalg.solve(array, second).dtype


def check_formulas(formulas, pairs, backend):
    values, outputs, expected = {}, {}, {}
    for left, right in pairs:
        a, b = st.vector("a", "n", left), st.vector("b", "n", right)
        values |= {a: extremes(left).repeat(8), b: np.tile(extremes(right), 8)}
        for label, formula in formulas.items():
            key = f"{label} of {left} and {right}"
            outputs[key] = formula(a, b)
            with np.errstate(all="ignore"):
                expected[key] = formula(values[a], values[b])
    for key, result in evaluate(values, outputs, backend).items():
        assert_equal(result, expected[key], key)


def test_integers_wrap_and_round_as_in_numpy(backend):
    formulas = {
        "mean": lambda a, b: (a + b) // 2,
        "wrapped": lambda a, b: a * b - b > a,
        "floor_divide": operator.floordiv,
        "remainder": operator.mod,
        "fmod": np.fmod,
        "power": lambda a, b: a ** (b & 7),
        "shifts": lambda a, b: (a << b) ^ (a >> b),
        "bits": lambda a, b: (~a | b) // 3,
        "signs": lambda a, b: np.maximum(-a, abs(b)) // 2 + np.sign(a),
    }
    dtypes = ["int8", "uint8", "int32", "int64", "uint64"] if backend == "numba" else INTEGERS
    check_formulas(formulas, [(dtype, dtype) for dtype in dtypes], backend)


def test_values_of_mixed_dtypes(backend):
    formulas = {"add": operator.add, "less": operator.lt, "equal": operator.eq}
    pairs = list(itertools.combinations_with_replacement(DTYPES, 2))
    if backend == "numba":
        pairs = [("bool", "bool"), ("bool", "int8"), ("int8", "uint8"), ("int64", "uint64")]
        pairs += [("int16", "float32"), ("int32", "float32"), ("uint64", "float64")]
    check_formulas(formulas, pairs, backend)


def test_python_numbers_and_sizes_are_weak(backend):
    def formulas(x, small):
        n = x.shape[0]
        floats = [x * 0.1, 1 / (x + 3), x / n, x * n**-0.5, x + (n - 1) / 2, x * -n, x * n**2]
        return [*floats, small + n, small * 2, small > 300, small == -1, small / 2, x * np.sqrt(n)]

    x, small = st.vector("x", "n", "float32"), st.vector("small", "n", "uint8")
    values = {x: np.array([1, 2, 3], "float32"), small: np.array([0, 100, 255], "uint8")}
    results = evaluate(values, formulas(x, small), backend)
    for result, expected in zip(results, formulas(*values.values()), strict=True):
        assert_close(result, expected, 1e-6)


@uncompiled
def test_sizes_compare_by_value_inside_expressions(backend):
    x, y = st.vector("x", "n"), st.vector("y", "m")
    (n,), (m,) = x.shape, y.shape
    tests = [n == 2, n != 2, n == m, (n == 1) | (m == 2), n > m, np.int64(2) == n]
    f = st.function([x, y], [st.where(test, 1, 0) for test in tests], backend=backend)
    assert f(np.ones(2), np.ones(2)) == [1, 0, 1, 1, 0, 1]
    assert f(np.ones(3), np.ones(1)) == [0, 1, 0, 0, 1, 0]
    assert x.shape != y.shape
    assert st.zeros(np.int64(2) * n).shape == (2 * n,)


def test_casts_and_their_gradients(backend):
    x, y = st.vector("x", 3, "float32"), st.vector("y", 3)
    values = {x: np.array([-1.5, 0, 2.75], "float32"), y: np.array([0.5, 1e-50, 3.0])}
    casts = [x.astype("int16"), y.astype(bool), y.astype("float32")]
    slopes = st.grad((x * y).sum() + x.astype("int32").sum(), [x, y])
    results = evaluate(values, [*casts, *slopes], backend)
    a, b = values.values()
    expected = [a.astype("int16"), b.astype(bool), *[b.astype("float32")] * 2, a.astype("float64")]
    for result, wanted in zip(results, expected, strict=True):
        assert_equal(result, wanted)


def test_narrow_integers_wrap_at_each_step(backend):
    """int32 and uint8 intermediates wrap before the next operation reads them, and sums widen to
    64 bits.
    """
    i, u = st.vector("i", 2, dtype="int32"), st.vector("u", 3, dtype="uint8")
    f = st.function(
        [i, u], [(i + 1).astype("int64"), i + 1 > i, (u + u) // 2, u.sum()], backend=backend
    )
    got = f(np.array([2**31 - 1, 5], dtype="int32"), np.array([200, 100, 255], dtype="uint8"))
    assert_equal(got[0], np.array([-(2**31), 6], dtype="int64"))
    assert_equal(got[1], [False, True])
    assert_equal(got[2], np.array([72, 100, 127], dtype="uint8"))
    assert_equal(got[3], np.uint64(555))


def test_floor_division_of_negatives(backend):
    """// and % round toward minus infinity for every mix of signs, as integers and as floats."""
    top, bottom = [7, -7, 7, -7, -49, 1], [2, 2, -2, -2, 49, -5]
    for dtype in ("int64", "float64"):
        a, b = st.vector("a", 6, dtype=dtype), st.vector("b", 6, dtype=dtype)
        got = st.function([a, b], [a // b, a % b], backend=backend)(
            np.array(top, dtype=dtype), np.array(bottom, dtype=dtype)
        )
        assert_equal(got[0], np.array([3, -4, -4, 3, -1, -1], dtype=dtype))
        assert_equal(got[1], np.array([1, 1, -1, -1, 0, -4], dtype=dtype))
