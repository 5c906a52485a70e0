"""st.quant where rounding, overflow or a bad option could change the answer."""

from fractions import Fraction

import numpy as np
import pytest

import symtensor as st
from symtensor.quant.rounding import power_of_two_below
from tests.helpers import assert_equal, evaluate, variable_like

quant = st.quant
INF, NAN = np.inf, np.nan
DTYPES = ["float32", "float64"]


def run(function, value, backend="numpy"):
    x = variable_like("x", value, named=True)
    return evaluate({x: value}, function(x), backend)


def with_neighbours(values):
    with np.errstate(over="ignore"):
        return np.concatenate([np.nextafter(values, 0 * values), values, np.nextafter(values, INF)])


def every_power(dtype):
    limits = np.finfo(dtype)
    return np.ldexp(np.ones((), dtype), np.arange(limits.minexp - limits.nmant, limits.maxexp))


@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_straight_through_is_exact(backend):
    x, v = st.vector("x", 5), st.vector("v", 5)
    given = {x: [INF, 1e30, NAN, 0.1, 1.0], v: [1.0, 1e-30, 2.0, -INF, -0.0]}
    y = quant.straight_through(x, v)
    value, (dx, dv) = evaluate(given, [y, st.vjp(y, [x, v], np.arange(5.0))], backend)
    assert value.tobytes() == np.array(given[v]).tobytes()
    assert_equal(dx, np.arange(5.0))
    assert_equal(dv, np.zeros(5))


def test_straight_through_in_forward_mode_and_of_bools():
    x = st.vector("x", 2, "float32")
    y = quant.straight_through(3 * x, x > 0)
    value, tangent = evaluate({x: [-1, 2]}, [y, st.jvp(y, x, x)], "numpy")
    assert_equal(value, np.float32([0, 1]))
    assert_equal(tangent, np.float32([-3, 6]))


@pytest.mark.parametrize("backend", ["numpy", "numba"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_roundings_are_exact(dtype, backend):
    whole = 2.0 ** np.finfo(dtype).nmant
    x = with_neighbours(np.array([0.5, 1.5, 2.5, whole - 0.5, whole + 1, 1e30], dtype))
    away = np.array([int(Fraction(float(v)) + Fraction(1, 2)) for v in x], dtype)
    powers = every_power(dtype)
    a = np.concatenate([with_neighbours(powers), powers * 1.5, [np.finfo(dtype).max]])
    below = np.where(a == 0, a, np.ldexp(np.ones_like(a), np.frexp(a)[1] - 1))

    def results(x, a):
        return quant.quantize_linear(x, 1, levels=(-INF, INF)), power_of_two_below(a)

    given = {st.vector("x", None, dtype): np.r_[x, -x], st.vector("a", None, dtype): a}
    rounded, floored = evaluate(given, results(*given), backend)
    assert_equal(rounded, np.r_[away, -away])
    assert_equal(floored, below)


@pytest.mark.parametrize("dtype", DTYPES)
def test_powers_change_exactly_at_their_boundaries(dtype):
    powers = 2 ** np.array([-60, -7, 0, 1, 33, 90], dtype)
    low, x = np.tile(powers, 3), with_neighbours(powers * np.sqrt(np.array(2, dtype)))
    is_above = [Fraction(float(ratio)) ** 2 > 2 for ratio in x / low]
    found = run(lambda x: quant.pow2(x, bits=12, max_exponent=100), x)
    assert_equal(found, np.where(is_above, 2 * low, low))
    found = run(lambda w: quant.inq(w, True, bits=12), with_neighbours(1.5 * powers))
    assert_equal(found, np.r_[powers, 2 * powers, 2 * powers])


def test_inq_drops_what_is_below_half_its_lowest_power():
    w = np.array([1.0, 0.25, np.nextafter(0.25, 0), -0.25])
    assert_equal(run(lambda w: quant.inq(w, True, bits=3), w), [1.0, 0.5, 0.0, -0.5])
    w = np.float32([2.0**127, 2.0**-129, 2.0**-130])
    assert_equal(run(lambda w: quant.inq(w, True, bits=10), w), np.float32([w[0], 2.0**-128, 0]))


@pytest.mark.parametrize(
    ("function", "wanted", "slopes"),
    [
        (quant.binary_tanh, [1, -1, -1, -1], [0, 0, 0, 1]),
        (quant.binarize, [1, -1, NAN, 1], [1, 1, 1, 1]),
        (quant.fixed_point, [127 / 16, -127 / 16, NAN, 0], [0, 0, 0, 1]),
        (quant.pow2, [2, -2, NAN, 0], [0, 0, 1, 1]),
        (lambda x: quant.min_max(x, -1, 2, levels=(0, 3)), [2, -1, NAN, 0], [0, 0, 0, 1]),
        (lambda x: quant.quantize_linear(x, 0.5), [127, -128, NAN, 0], [2, 2, 2, 2]),
        (lambda x: quant.prune(x, 0.5), [INF, -INF, NAN, 0], [1, 1, 1, 1]),
    ],
)
def test_infinities_nan_and_empty_arrays(function, wanted, slopes):
    def both(x):
        return function(x), st.grad(function(x).sum(), x)

    value, gradient = run(both, np.float32([INF, -INF, NAN, 0]))
    assert_equal(value, np.float32(wanted))
    assert_equal(gradient, np.float32(slopes))
    assert_equal(run(both, np.zeros(0)), np.zeros((2, 0)))


def test_min_max_keeps_zero_exact_when_compiled():
    x, lo = st.vector("x", "n"), st.vector("lo", "n")
    given = {x: np.zeros(100), lo: -np.random.default_rng(0).random(100)}
    assert not evaluate(given, quant.min_max(x, lo, 0.7), "numba").any()


def test_inq_select_with_a_key_fixes_its_fraction():
    w, fixed = np.linspace(0, 1, 40_000), np.arange(40_000) % 2 == 0
    mask = quant.inq_select(w, fixed, 0.3, key=st.random.key(1)).eval({})
    assert mask[fixed].all()
    # Four deviations, for small and for large weights.
    np.testing.assert_allclose(mask[~fixed].reshape(2, -1).mean(1), 0.3, atol=0.019)


def test_empty_weights():
    w, fixed = np.zeros((0, 3)), np.zeros((0, 3), bool)
    assert_equal(quant.inq(w, fixed).eval({}), w)
    assert_equal(quant.inq_select(w, fixed).eval({}), fixed)


def test_dequantize_takes_the_dtype_of_its_scale():
    q = np.uint8([0, 255])
    assert_equal(quant.dequantize_linear(q, np.float32(2), q[1]).eval({}), np.float32([-510, 0]))
    assert quant.dequantize_linear(q, 0.5).dtype == "float64"
    assert quant.dequantize_linear(q.astype("float32"), 0.5).dtype == "float32"


@pytest.mark.parametrize(
    ("name", "build"),
    [
        ("value", lambda x: quant.straight_through(x, x[0])),
        ("value", lambda x: quant.straight_through(x, x.T)),
        ("x", lambda x: quant.binary_tanh(1j * x)),
        ("scale_axis", lambda x: quant.binarize(x, scale_axis=2)),
        ("fixed", lambda x: quant.inq(x, x)),
        ("fixed", lambda x: quant.inq_select(x, x.T > 0)),
        ("bits", lambda x: quant.inq(x, x > 0, bits=1)),
        ("bits", lambda x: quant.pow2(x, bits=2)),
        ("bits", lambda x: quant.fixed_point(x, bits=2.5)),
        ("max_exponent", lambda x: quant.pow2(x, max_exponent=0.5)),
        ("fraction", lambda x: quant.inq_select(x, x > 0, 1.5)),
        ("step", lambda x: quant.fixed_point(x, step=0)),
        ("levels", lambda x: quant.min_max(x, 0, 1, levels=(3, 3))),
        ("lo", lambda x: quant.min_max(x, np.zeros(2), 1)),
        ("rate", lambda x: quant.prune(x, -0.1)),
        ("rounding", lambda x: quant.quantize_linear(x, 1, rounding="up")),
        ("scale", lambda x: quant.quantize_linear(x, 0)),
    ],
)
def test_errors_name_the_argument(name, build):
    with pytest.raises((ValueError, TypeError), match=rf"\b{name}\b"):
        build(st.matrix("a", 2, 3))


@pytest.mark.parametrize("backend", ["numpy", "python"])
def test_a_scalar_rate_is_checked_in_each_call(backend):
    x, rate = st.vector("x"), st.scalar("share")
    f = st.function([x, rate], quant.prune(x, rate), backend=backend)
    assert_equal(f([3.0, -1.0, 2.0], 0.5), [3.0, 0.0, 2.0])
    for bad in (-1.0, 7.0, NAN):
        with pytest.raises(ValueError, match="rate must be from 0 to 1"):
            f([3.0, -1.0, 2.0], bad)
