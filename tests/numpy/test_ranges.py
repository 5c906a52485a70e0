"""First and second derivatives at tiny, ordinary and huge arguments, against SymPy and mpmath."""

import functools
import itertools

import mpmath
import numpy as np
import pytest
import sympy as sp

import symtensor as st
from symtensor.expr.primitives.complex_parts import FromParts
from symtensor.expr.primitives.elementwise import TABLE
from tests.helpers import numba_extended

A, B = sp.symbols("a b", real=True)


class ncdf(sp.Function):
    """SymPy would turn erfc(-x) into 2 - erfc(x), which cancels."""

    def fdiff(self, argindex=1):
        return sp.exp(-(self.args[0] ** 2) / 2) / sp.sqrt(2 * sp.pi)


def positive(*point):
    return point[0] > 0


def inside(a):
    return abs(a) < 1


def anywhere(*point):
    return True


def moderate(a):
    return abs(a) < 1e3


#: For each function, its formula and the points at which it is real and smooth.
FUNCTIONS = {
    **{name: (getattr(sp, name)(A), anywhere) for name in ("sin", "cos", "tan")},
    **{name: (getattr(sp, name)(A), anywhere) for name in ("exp", "sinh", "cosh", "erf", "erfc")},
    "add": (A + B, anywhere),
    "subtract": (A - B, anywhere),
    "multiply": (A * B, anywhere),
    "divide": (A / B, anywhere),
    "negative": (-A, anywhere),
    "reciprocal": (1 / A, anywhere),
    "square": (A**2, anywhere),
    "power": (A**B, lambda a, b: a > 0 and 0.1 < abs(b) < 10),
    "sqrt": (sp.sqrt(A), positive),
    "cbrt": (sp.cbrt(A), positive),
    "hypot": (sp.sqrt(A**2 + B**2), anywhere),
    "exp2": (2**A, anywhere),
    "expm1": (sp.exp(A) - 1, anywhere),
    "log": (sp.log(A), positive),
    "log2": (sp.log(A, 2), positive),
    "log10": (sp.log(A, 10), positive),
    "log1p": (sp.log(1 + A), lambda a: a > -1),
    "tanh": (1 - 2 / (1 + sp.exp(2 * A)), anywhere),
    "sigmoid": (1 / (1 + sp.exp(-A)), anywhere),
    "arcsin": (sp.asin(A), inside),
    "arccos": (sp.acos(A), inside),
    "arctan": (sp.atan(A), anywhere),
    "arctan2": (sp.atan2(A, B), anywhere),
    "arcsinh": (sp.asinh(A), anywhere),
    "arccosh": (sp.acosh(A), lambda a: a > 1),
    "arctanh": (sp.atanh(A), inside),
    "softplus": (sp.log(1 + sp.exp(A)), anywhere),
    "logaddexp": (sp.log(sp.exp(A) + sp.exp(B)), lambda a, b: moderate(a) and moderate(b)),
    "logaddexp2": (sp.log(2**A + 2**B, 2), lambda a, b: moderate(a) and moderate(b)),
    "sinc": (sp.sin(sp.pi * A) / (sp.pi * A), lambda a: abs(a) < 5),
    "ndtr": (ncdf(A), anywhere),
    "log_ndtr": (sp.log(ncdf(A)), lambda a: abs(a) < 1e100),
    "erfinv": (sp.erfinv(A), inside),
    "logit": (sp.log(A / (1 - A)), lambda a: 0 < a < 1),
    "xlogy": (A * sp.log(B), lambda a, b: b > 0),
    "gammaln": (sp.loggamma(A), lambda a: a > -5),
    "tgamma": (sp.gamma(A), lambda a: -5 < a < 30),
    "digamma": (sp.digamma(A), lambda a: a > -5),
    "modulus": (sp.sqrt(A**2 + B**2), anywhere),
    "angle": (sp.atan2(B, A), anywhere),
}
COMPOSED = {
    "tgamma": st.special.gamma,
    "modulus": lambda a, b: abs(FromParts()(a, b)),
    "angle": lambda a, b: st.angle(FromParts()(a, b)),
}
#: Rows whose slopes are constant between their kinks, or are those of `multiply`.
PIECEWISE_LINEAR = {"absolute", "copysign", "nextafter", "maximum", "minimum", "remainder", "fmod"}


def arguments(dtype, count):
    top = np.log10(np.finfo(dtype).max)
    shares = (-0.98, -0.65, -0.4, -0.27, 0.27, 0.4, 0.65, 0.999)
    sizes = [10 ** (share * top) for share in shares] + [0.3, 2.3, 25.0]
    if count == 1:
        sizes += [1e-4, 0.99, 1.01, 8.7, 0.999 * np.log(np.finfo(dtype).max), 1e4]
        axis = [*sizes, *(-size for size in sizes)]
        return [(float(dtype(a)),) for a in axis]
    pairs = itertools.product([*sizes, -0.3, -sizes[1]], [*sizes, -2.3, -sizes[6]])
    return [(float(dtype(a)), float(dtype(0.7 * b))) for a, b in pairs]


@functools.cache
def exact(name, dtype):
    """Points, and at each the first derivatives and then the second ones."""
    formula, is_smooth = FUNCTIONS[name]
    symbols = [s for s in (A, B) if formula.has(s)]
    first = [formula.diff(s) for s in symbols]
    derivatives = sp.lambdify(
        symbols,
        first + [d.diff(s) for d in first for s in symbols],
        [{"ncdf": mpmath.ncdf}, "mpmath"],
    )
    points = [point for point in arguments(dtype, len(symbols)) if is_smooth(*point)]
    rows = []
    for point in points:
        # So many digits outlast the cancellation in SymPy's formulas.
        lost = 4 * sum(abs(np.log10(abs(x))) for x in point) + sum(min(abs(x), 800) for x in point)
        is_special = formula.has(sp.gamma, sp.loggamma, sp.polygamma, sp.erfinv)
        with mpmath.workdps(40 if is_special else 40 + int(min(lost, 900))):
            rows.append([float(mpmath.re(x)) for x in derivatives(*map(mpmath.mpf, point))])
    return np.array(points, dtype).T, np.array(rows).T


def derivatives_of(name, variables):
    y = (COMPOSED.get(name) or getattr(st, name))(*variables)
    first = st.grad(y.sum(), variables)
    return first + [x for d in first for x in st.grad(d.sum(), variables)]


def check(name, dtype, got):
    points, wanted = exact(name, dtype)
    limits = np.finfo(dtype)
    allowed = 1000 * limits.eps * np.abs(wanted) + 16 * float(limits.tiny)
    with np.errstate(invalid="ignore"):
        is_wrong = ~(np.abs(np.array(got) - wanted) <= allowed) & (np.abs(wanted) < limits.max / 16)
    found = [(i, *points[:, j], got[i][j], wanted[i, j]) for i, j in np.argwhere(is_wrong)]
    assert not found, "\n".join(
        " ".join(f"{x:.6g}" for x in row) for row in [[len(found)], *found[:8]]
    )


def test_every_row_of_the_table_is_swept():
    smooth = {name for name, row in TABLE.items() if row.partials and "multiply" not in name}
    assert smooth - PIECEWISE_LINEAR <= set(FUNCTIONS)


@pytest.mark.extended
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_representable_derivatives_are_accurate(name, dtype):
    points = exact(name, dtype)[0]
    variables = [st.vector(letter, "n", dtype=dtype) for letter in "ab"[: len(points)]]
    f = st.function(variables, derivatives_of(name, variables), backend="numpy")
    check(name, dtype, f(*points))


@pytest.mark.parametrize("backend", ["numba"])
@pytest.mark.parametrize("name", ["divide", "arctan2", "hypot", "tanh"])
def test_compiled_derivatives_are_accurate(backend, name):
    points = exact(name, np.float32)[0]
    variables = [st.vector(letter, "n", dtype="float32") for letter in "ab"[: len(points)]]
    f = st.function(variables, derivatives_of(name, variables), backend=backend)
    check(name, np.float32, f(*points))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@numba_extended
def test_norms_have_the_same_gradient_at_every_scale(backend, dtype):
    x, data = st.vector("x", "n", dtype=dtype), np.array([3.0, -4.0, 0.5])
    orders, centred = (2, 7, -3), data - data.mean()
    ys = [*(st.linalg.norm(x, p) for p in orders), x.std(), st.nanstd(x)]
    wanted = [np.sign(data) * (abs(data) / np.linalg.norm(data, p)) ** (p - 1) for p in orders]
    wanted += 2 * [centred / 3 / data.std()]
    unit = wanted[0]
    gradients = [st.grad(y, x) for y in ys]
    f = st.function([x], [gradients, st.grad(gradients[0][0], x)], backend=backend)
    for share in (-0.9, -0.6, -0.3, 0, 0.3, 0.6, 0.9):
        scale = float(np.finfo(dtype).max) ** share
        first, second = f((data * scale).astype(dtype))
        np.testing.assert_allclose(first, wanted, 2e-5)
        bend = (np.eye(3)[0] - unit[0] * unit) / np.linalg.norm(data)
        np.testing.assert_allclose(second * scale, bend, 2e-5)


def test_a_gradient_is_multiplied_in_before_a_slope_can_leave_the_range(backend):
    b, x = st.scalar("b"), st.scalar("x", "float32")
    ys = [st.sqrt(1 / b) * 1e100, st.log(1 / x), st.log(x**-1.5)]
    f = st.function(
        [b, x], [st.grad(y, v) for y, v in zip(ys, (b, x, x), strict=True)], backend=backend
    )
    np.testing.assert_allclose(f(1e200, 1e-25), [-5e-201, -1e25, -1.5e25], rtol=1e-5)
