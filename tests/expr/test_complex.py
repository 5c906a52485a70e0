"""Complex values against NumPy, and their gradients against differences of both parts."""

import itertools

import mpmath
import numpy as np
import pytest
import scipy.linalg

import symtensor as st
from symtensor.codegen.lower.complex.maths import FORMULAS
from symtensor.codegen.lower.complex.split import as_complex, as_packed, split_complex
from symtensor.expr.graph import all_nodes
from symtensor.expr.primitives.complex_parts import COMPLEX_ROWS
from symtensor.expr.primitives.factorisations import Solve
from tests.helpers import assert_close, assert_equal, evaluate, normal, slope, variable_like

ANALYTIC = [
    *("sqrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p"),
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan"),
    *("sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh"),
]
BY_PARTS = ["real", "imag", "conj", "conjugate", "abs", "angle", "sign", "negative", "rint"]


def complex_normal(seed, *shape):
    return normal(seed, *shape) + 1j * normal(seed + 100, *shape)


def grid(values, dtype="complex128"):
    signed = [*values, *(-v for v in values)]
    return np.array([complex(x, y) for x, y in itertools.product(signed, signed)], dtype)


def split_function(inputs, outputs):
    """The split graph under the reference back end, which tests the formulas alone."""
    packed_inputs, roots = split_complex(inputs, outputs)
    assert not any(getattr(x, "dtype", None) in ("c8", "c16") for x in all_nodes(roots))
    f = st.function(packed_inputs, roots, backend="numpy")

    def call(*arrays):
        results = f(*(as_packed(a) if a.dtype.kind == "c" else a for a in map(np.array, arrays)))
        pairs = zip(results, outputs, strict=True)
        return [as_complex(y) if x.dtype.kind == "c" else y for y, x in pairs]

    return call


def assert_near(actual, expected, ulps, label):
    """Equal where not finite, and otherwise close compared with the modulus."""
    assert actual.dtype == expected.dtype, label
    finite = np.isfinite(expected)
    assert_equal(np.isfinite(actual), finite, label)
    limits = np.finfo(expected.dtype)
    allowed = ulps * limits.eps * abs(expected[finite]) + limits.tiny
    error = abs(actual[finite] - expected[finite])
    assert (error <= allowed).all(), (label, expected[finite][error > allowed])


def test_every_complex_row_has_a_formula():
    assert set(FORMULAS) == COMPLEX_ROWS


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_functions_on_both_sides_of_their_cuts_and_at_extremes(dtype):
    limits = np.finfo(dtype)
    values = grid([0.0, 1e-9, 0.3, 0.8, 1.0, 1.5, 4.0, 30.0], dtype)
    extremes = grid([0.0, limits.tiny, 1.0, limits.max / 2], dtype)
    z = st.vector("z", "n", dtype)
    # NumPy's log1p cancels near 0, so mpmath checks it below.
    names = [name for name in ANALYTIC + BY_PARTS if name != "log1p"]
    f = split_function([z], [getattr(st, name)(z) for name in names])
    with np.errstate(all="ignore"):
        for name, near, far in zip(names, f(values), f(extremes), strict=True):
            assert_near(near, getattr(np, name)(values), 24 if name == "exp2" else 8, name)
            if name.startswith(("sqrt", "log", "arc", "abs", "sign", "angle")):
                assert_near(far, getattr(np, name)(extremes), 8, name)


def test_small_results_keep_their_digits():
    points = np.array([1e-12 + 2e-9j, -3e-9 - 1e-13j, 0.6 + 0.8000001j, -0.9 + 0.2j, 5 - 3j])
    z = st.vector("z", "n", "complex128")
    names = ["log1p", "expm1", "log"]
    results = split_function([z], [getattr(st, name)(z) for name in names])(points)
    with mpmath.workdps(50):
        for name, actual in zip(names, results, strict=True):
            expected = np.array([complex(getattr(mpmath, name)(point)) for point in points])
            assert_near(actual, expected, 4, name)


def test_division_and_powers_at_extremes():
    a, b = (st.vector(name, "n", "complex128") for name in "ab")
    exponents = [0, 1, 2, 5, -3, 0.5, 1.7, 2 - 1j]
    f = split_function([a, b], [a / b, a**b, *(a**p for p in exponents)])
    with np.errstate(all="ignore"):
        x, y = (v.ravel() for v in np.meshgrid(*[grid([0.0, 1e-200, 3.0, 1e200])] * 2))
        assert_near(f(x, y)[0], x / y, 4, "divide")
        x, y = (v.ravel() for v in np.meshgrid(*[grid([0.0, 0.7, 2.0])] * 2))
        for actual, p in zip(f(x, y)[1:], [y, *exponents], strict=True):
            assert_near(actual, x**p, 32, f"power {p}")


def test_predicates_and_casts(backend):
    values = grid([0.0, 2.5, np.inf, np.nan])
    z, finite = st.vector("z", "n", "complex128"), np.isfinite(values)

    def results(xp, z):
        tests = [xp.isnan(z), xp.isinf(z), xp.isfinite(z), z == z[::-1], z != 2.5, z.astype(bool)]
        return [*tests, z.astype("complex64"), z.imag.astype("complex64"), xp.conj(z), abs(z)]

    outputs = [*results(st, z), z.astype("float32"), st.sign(z), z.astype("int8")]
    *same, narrowed, sign, whole = evaluate({z: values}, outputs, backend)
    for actual, expected in zip(same, results(np, values), strict=True):
        assert_close(actual, expected, 1e-15)
    assert_equal(narrowed, np.float32(values.real))
    assert_close(sign, np.sign(values), 1e-15)
    assert_equal(whole[finite], np.int8(values[finite].real))


def test_real_operands_have_no_imaginary_part():
    for values in (np.float32([-2, -0.0, 0, 3]), np.array([-1, 0, 4])):
        x = variable_like("x", values)
        for name in ("real", "imag", "conj", "angle"):
            assert_equal(getattr(st, name)(x).eval({x: values}), getattr(np, name)(values), name)
    assert st.angle(1j, deg=True).eval() == 90


def recurrence(xp, z, w):
    def step(h, x):
        h = xp.tanh(h * w[0] + x)
        return h, h.conj() * x

    def choose(h):
        if xp is st:
            return st.cond(h.real > 0, lambda: h * w[1], lambda: abs(h) + 1j)
        return h * w[1] if h.real > 0 else abs(h) + 1j

    if xp is st:
        h, ys = st.scan(step, 0j, z)
        grown = st.while_loop(lambda v: abs(v) < 9, lambda v: v * (w[2] + 3), h)
        return st.vmap(choose)(ys) + choose(h) * grown
    h, ys = 0j, []
    for x in z:
        h, y = step(h, x)
        ys.append(y)
    grown = h
    while abs(grown) < 9:
        grown = grown * (w[2] + 3)
    return np.array([choose(y) for y in ys]) + choose(h) * grown


def updated(xp, z, w):
    if xp is st:
        return z.at[[2, 0]].set(w[:2]).at[1:].add(w[1:])
    return np.array([w[1], z[1] + w[1], w[0] + w[2]])


def triangular(triangle):
    def solve(xp, a, b):
        if xp is st:
            return Solve(triangle)(a, b)
        return scipy.linalg.solve_triangular(a, b, lower=triangle == "lower")

    return solve


Z, W, X = complex_normal(1, 3), complex_normal(2, 3), normal(3, 3)
A, B = complex_normal(4, 3, 3), complex_normal(5, 3, 2)
STACK = complex_normal(6, 2, 4, 4)
# Only one triangle is read, and only the real part of the diagonal.
POSITIVE = A @ A.conj().T + np.eye(3) + 0.1 * np.triu(A) * 1j

ELEMENTWISE = {
    name: (lambda xp, z, name=name: getattr(xp, name)(z), Z) for name in ANALYTIC + BY_PARTS
}
STRUCTURED = {
    "arithmetic": (lambda xp, z, w: (z + w) * z / (w - 2j) - z**3, Z, W),
    "power": (lambda xp, z, w: z**w + 2**z, Z, W),
    "mixed": (lambda xp, z, x: xp.exp(1j * x) * z / x, Z, X),
    "where": (lambda xp, z, w: xp.where(z.real > 0.5, z, w * w), Z, W),
    "sums": (lambda xp, a: a.sum(0) * a.mean() + a.prod(1), A),
    "product with a zero": (lambda xp, z: z.prod(), Z * [1, 0, 1]),
    "shapes": (lambda xp, a, z: xp.concatenate([a.T[::-1], z[None]]).reshape(-1), A, Z),
    "indexing": (lambda xp, a: a[[2, 0, 2], 1:], A),
    "updates": (updated, Z, W),
    "matmul": (lambda xp, a, b, x: (x @ a) @ b + (a @ x)[:2], A, B, X),
    "solve": (lambda xp, a, b: xp.linalg.solve(a, b), A, B),
    "inv": (lambda xp, a: xp.linalg.inv(a), STACK),
    "lower": (triangular("lower"), A, B),
    "upper": (triangular("upper"), A, B),
    "cholesky": (lambda xp, a: xp.linalg.cholesky(a), POSITIVE),
    "upper cholesky": (lambda xp, a: xp.linalg.cholesky(a, upper=True), POSITIVE.T),
    "sign": (lambda xp, a: xp.linalg.slogdet(a)[0], STACK),
    "logabsdet": (lambda xp, a: xp.linalg.slogdet(a)[1], STACK),
    "loops": (recurrence, Z, W),
}


def loss_of(xp, y, weights):
    return xp.sum(xp.real(y * weights) + 0.1 * xp.real(y * xp.conj(y)))


def expected_gradient(case, position, weights):
    """dL/dx + i dL/dy, which is PyTorch's convention."""
    function, *values = case

    def loss(value):
        moved = [*values[:position], value, *values[position + 1 :]]
        return loss_of(np, function(np, *moved), weights)

    z = values[position]
    if z.dtype.kind == "f":
        return slope(loss, z)
    by_real = slope(lambda x: loss(x + 1j * z.imag), z.real)
    return by_real + 1j * slope(lambda y: loss(z.real + 1j * y), z.imag)


def check(cases, backend, named):
    arguments, outputs, expected = {}, {}, {}
    for label, (function, *values) in cases.items():
        variables = [variable_like(f"z{i}", value, named) for i, value in enumerate(values)]
        arguments.update(zip(variables, values, strict=True))
        y, plain = function(st, *variables), function(np, *values)
        weights = complex_normal(7, *np.shape(plain))
        outputs[label] = y, st.grad(loss_of(st, y, weights), variables)
        slopes = [expected_gradient(cases[label], i, weights) for i in range(len(values))]
        expected[label] = plain, slopes
    for label, (y, gradients) in evaluate(arguments, outputs, backend).items():
        assert_close(y, expected[label][0], 1e-12, label)
        for gradient, wanted in zip(gradients, expected[label][1], strict=True):
            assert_close(gradient, wanted, 1e-6, label)


@pytest.mark.parametrize("cases", [ELEMENTWISE, STRUCTURED], ids=["elementwise", "structured"])
@pytest.mark.parametrize(("backend", "named"), [("numpy", False), ("python", True)])
def test_values_and_gradients(cases, backend, named):
    check(cases, backend, named)


def test_compiled_values_and_gradients():
    check({label: STRUCTURED[label] for label in ("mixed", "solve")}, "numba", named=False)


def test_the_gradient_points_uphill_and_is_zero_at_kinks():
    z = st.vector("z", 2, "complex64")
    losses = [abs(z) ** 2, z.imag, abs(z), st.angle(z), st.sign(z).real]
    gradients = evaluate({z: [3 + 4j, 0]}, [st.grad(y.sum(), z) for y in losses], "numpy")
    expected = [[6 + 8j, 0], [1j, 1j], [0.6 + 0.8j, 0], [-0.16 + 0.12j, 0], [0.128 - 0.096j, 0]]
    assert_close(gradients, np.complex64(expected), 1e-6)


def test_second_order_and_forward_mode():
    z = st.vector("z", 3, "complex128")
    first = st.grad(abs(st.sin(z) * z[0]).sum(), z)
    f = split_function([z], [first, st.jvp(first, z, W), st.jvp(st.exp(z), z, W)])
    assert_close(f(Z)[1], (f(Z + 1e-6 * W)[0] - f(Z - 1e-6 * W)[0]) / 2e-6, 1e-6)
    assert_close(f(Z)[2], np.exp(Z) * W)


def test_an_unselected_nan_stays_out_of_the_gradient():
    z = st.vector("z", 2, "complex128")
    loss = st.where(st.isnan(z), 0, z * z).real.sum()
    assert_equal(split_function([z], [st.grad(loss, z)])([np.nan, 1 + 2j])[0], [0, 2 - 4j])


@pytest.mark.parametrize("backend", ["numpy", "python"])
def test_singular_and_empty_matrices(backend):
    a = st.matrix("a", "n", "n", "complex128")
    slogdet = st.function([a], tuple(st.linalg.slogdet(a)), backend=backend)
    assert slogdet([[1j, 2j], [2, 4]]) == (0, -np.inf)
    assert slogdet([[0, 1j], [1, 0]]) == (-1j, 0)
    assert slogdet(np.zeros((0, 0))) == (1, 0)
    for factorise in (st.linalg.inv, st.linalg.cholesky):
        with pytest.raises(np.linalg.LinAlgError):
            st.function([a], factorise(a), backend=backend)([[1, -1j], [1j, 1]])


def test_shared_state_scalars_and_any_layout(backend):
    state = st.shared(np.complex64([1, 1j]))
    turn, a = st.scalar("turn", "complex64"), st.matrix("a", dtype="complex128")
    updates = {state: state * turn}
    f = st.function([turn, a], [state.sum(), a], updates=updates, backend=backend)
    for array, expected in [(B.T[:, ::-1], 1 + 1j), (B[:0], -1 + 1j)]:
        total, same = f(1j, array)
        assert isinstance(total, np.complex64) and total == expected
        assert_equal(same, array)
    assert_equal(state.value, np.complex64([-1, -1j]))


def test_what_has_no_complex_meaning_is_refused_when_built():
    z = st.vector("z", 3, "complex128")
    unary = [st.floor, st.ceil, st.cbrt, st.sigmoid, st.erf, st.signbit, st.invert]
    for function in [*unary, st.max, st.min, st.argmax, st.logsumexp]:
        with pytest.raises(TypeError, match="z"):
            function(z)
    for function in (st.less, st.greater_equal, st.maximum, st.remainder, st.arctan2, st.hypot):
        with pytest.raises(TypeError, match="z"):
            function(z, 1.0)
    with pytest.raises(TypeError, match="real Scalar"):
        st.grad(z.sum(), z)


def test_a_real_graph_is_left_untouched():
    x = st.vector("x", 3)
    inputs, roots = [x], [st.scan(lambda h, v: (h + v, None), 0.0, x)[0]]
    new_inputs, new_roots = split_complex(inputs, roots)
    assert new_inputs is inputs and new_roots is roots
