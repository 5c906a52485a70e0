"""Products and factorisations in memory, compiled and plain, against NumPy and SciPy."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
import scipy.linalg
from numpy.lib.stride_tricks import as_strided

from symtensor.codegen.cpu.support.linalg import absorbing, factorisations, products
from symtensor.codegen.cpu.support.plain import products as plain_products

COMPILED = vars(products) | vars(factorisations) | vars(absorbing)
OFFSET = 3
UNTOUCHED = -77.0
DTYPES = [np.float32, np.float64]
LAYOUTS = ["".join(pair) for pair in itertools.product("NT", repeat=2)]


def define(source, compiled=True):
    """Return the function `f` of some source, which may call the support names."""
    scope = dict(COMPILED if compiled else vars(plain_products))
    exec(source, scope)
    return numba.njit(_nrt=False)(scope["f"]) if compiled else scope["f"]


class Stored:
    """A matrix with padded rows or columns in a buffer that holds `filler` everywhere else."""

    def __init__(self, values, order, filler, padding):
        rows, columns = values.shape
        strides = [columns + padding, 1] if order == "N" else [1, rows + padding]
        self.buffer = np.full((rows + padding) * (columns + padding) + 40, filler, values.dtype)
        in_bytes = [stride * values.itemsize for stride in strides]
        self.view = as_strided(self.buffer[OFFSET:], values.shape, in_bytes)
        self.view[...] = values
        self.strides = [-5 if n == 1 else s for n, s in zip(values.shape, strides, strict=True)]
        self.argument = (self.buffer, OFFSET, *self.strides)


class Case:
    """Operands of small whole numbers, whose product is exact in any order of summing."""

    def __init__(self, m, n, k, layout, dtype, padding=2):
        rng = np.random.default_rng([m, n, k])
        self.sizes, self.layout = (m, n, k), layout
        self.a = Stored(rng.integers(-4, 5, (m, k)).astype(dtype), layout[0], np.nan, padding)
        self.b = Stored(rng.integers(-4, 5, (k, n)).astype(dtype), layout[1], np.nan, padding)
        self.out = Stored(np.full((m, n), np.nan, dtype), "N", UNTOUCHED, padding)
        self.arguments = (self.out.argument, self.a.argument, self.b.argument, m, n, k)

    def check(self):
        label = f"{self.sizes} {self.layout}"
        expected = np.einsum("ik,kj->ij", self.a.view, self.b.view)
        np.testing.assert_array_equal(self.out.view, expected, label)
        self.out.view[...] = UNTOUCHED
        assert (self.out.buffer == UNTOUCHED).all(), label


@pytest.fixture(
    scope="module",
    params=[("product", True), ("serial_product", True), ("serial_product", False)],
    ids=["product", "serial", "plain"],
)
def multiply(request):
    name, compiled = request.param
    return define(f"def f(out, a, b, m, n, k): {name}(out, a, b, m, n, k)", compiled)


@pytest.mark.extended
@pytest.mark.parametrize("dtype", DTYPES)
def test_run_time_sizes(multiply, dtype):
    small = itertools.product([0, 1, 2, 7, 13], [0, 1, 5, 16, 83], [0, 1, 9, 261])
    large = [(1, 900, 700), (900, 1, 700), (1, 1, 600_000), (600_000, 1, 1), (1100, 70, 130)]
    large += [(200, 150, 290), (1, 3000, 1), (2, 1, 1500)]
    for sizes, layout in itertools.product([*small, *large], LAYOUTS):
        case = Case(*sizes, layout, dtype)
        multiply(*case.arguments)
        case.check()


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_narrow_width(multiply, dtype):
    for sizes in itertools.product([1, 2, 3, 4, 9], range(1, 67), [2, 16, 17]):
        for layout in ("TN", "NT"):
            case = Case(*sizes, layout, dtype)
            multiply(*case.arguments)
            case.check()


def test_run_time_sizes_of_one_with_contiguous_results(multiply):
    shapes = [(5, 1, 3), (40, 1, 1), (40, 1, 7), (9, 1, 70), (1, 1, 70), (0, 1, 3), (40, 1, 0)]
    for sizes, layout in itertools.product(shapes, LAYOUTS):
        case = Case(*sizes, layout, np.float64, padding=0)
        multiply(*case.arguments)
        case.check()


@pytest.mark.parametrize("sizes", [(5, 7, 9), (7, 21, 9), (1, 900, 700), (210, 210, 210)])
def test_nan_and_infinity_propagate_past_zeros(multiply, sizes):
    case = Case(*sizes, "NN", np.float64)
    case.a.view[0, :2] = 0
    case.b.view[0, 1], case.b.view[1, 2], case.b.view[-1, -1] = np.nan, np.inf, -np.inf
    multiply(*case.arguments)
    assert np.isnan(case.out.view[0, 1:3]).all()
    case.check()


def test_rounding_is_small_and_repeats(multiply):
    rng = np.random.default_rng(0)
    case = Case(9, 37, 20_000, "NT", np.float32)
    case.a.view[...], case.b.view[...] = rng.random((9, 20_000)), rng.random((20_000, 37))
    multiply(*case.arguments)
    first = case.out.view.copy()
    multiply(*case.arguments)
    np.testing.assert_array_equal(case.out.view, first)
    np.testing.assert_allclose(first, case.a.view.astype(float) @ case.b.view, rtol=2e-6)


def check_literal_cases(dtype, shapes):
    """Compile one call for each (m, n, k, layout, the sizes left to run time), and check it."""
    cases, lines = [], ["def f(buffers, sizes):"]
    for i, (*sizes, layout, unknown) in enumerate(shapes):
        case = Case(*sizes, layout, dtype, padding=0 if sizes[1] == 1 else 2)
        cases.append(case)
        arguments = [
            f"(buffers[{3 * i + j}], {OFFSET}, {matrix.strides[0]}, {matrix.strides[1]})"
            for j, matrix in enumerate((case.out, case.a, case.b))
        ]
        for j, name in enumerate("mnk"):
            arguments.append(f"sizes[{3 * i + j}]" if name in unknown else str(sizes[j]))
        lines.append(f"    product({', '.join(arguments)})")
    buffers = tuple(matrix.buffer for case in cases for matrix in (case.out, case.a, case.b))
    define("\n".join(lines))(buffers, tuple(size for case in cases for size in case.sizes))
    for case in cases:
        case.check()


LITERAL_SHAPES = [
    (14, 14, 14, "NN", ""),
    (3, 5, 101, "NN", ""),
    (32, 83, 300, "TN", ""),
    (13, 70, 131, "NT", ""),
    (1, 150, 33, "NN", ""),
    (3, 11, 37, "NT", ""),
    (9, 2, 70, "NT", "k"),
    (1, 1, 1003, "NN", ""),
    (45, 1, 19, "TN", ""),
    (45, 1, 19, "NN", "m"),
    (601, 35, 257, "NN", ""),
    (200, 131, 9, "NN", ""),
    (200, 131, 9, "TN", "m"),
    (50, 19, 300, "TT", "k"),
    (5, 40, 3, "NT", "n"),
    (1, 5, 3, "NT", "nk"),
    (1, 900, 700, "NN", "nk"),
    (45, 1, 19, "NN", "mk"),
    (900, 1, 700, "TN", "mk"),
    (3, 11, 37, "NT", "nk"),
    (1, 21, 37, "NT", "m"),
    (4, 3, 0, "NN", ""),
    (0, 3, 4, "NN", "k"),
    (210, 220, 230, "TN", ""),
    (1, 900, 700, "NT", ""),
]


@pytest.mark.extended
@pytest.mark.parametrize("dtype", DTYPES)
def test_literal_sizes(dtype):
    check_literal_cases(dtype, LITERAL_SHAPES)


@pytest.mark.extended
def test_baseline_processor():
    """Without wide vectors or masks the tiles have other shapes and other tails."""
    program = (
        "import runpy, sys; t = runpy.run_path(sys.argv[1]);"
        "t['check_literal_cases']('float32', t['LITERAL_SHAPES'][:7])"
    )
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    command = [sys.executable, "-c", program, __file__]
    subprocess.run(command, env=environment, cwd=Path(__file__).parents[5], check=True)


@pytest.mark.parametrize("strides", [(0, 1), (1, 0), (-1, 1), (1, 1)])
def test_strides_that_blas_cannot_take(multiply, strides):
    m, k = 900, 700
    buffer, x, out = np.arange(4000.0), np.arange(k) % 3.0, np.empty(m)
    multiply((out, 0, 1, 1), (buffer, 1000, *strides), (x, 0, 1, 1), m, 1, k)
    rows, columns = np.indices((m, k))
    np.testing.assert_array_equal(out, buffer[1000 + rows * strides[0] + columns * strides[1]] @ x)


def test_mixed_dtypes_are_refused():
    single, double = (np.ones(1, "float32"), 0, 1, 1), (np.ones(1), 0, 1, 1)
    with pytest.raises(numba.TypingError):
        define("def f(out, a): product(out, a, a, 1, 1, 1)")(single, double)


SOURCES = {
    "lu": """def f(a, pivots, b, n, k):
    lu_factor(a, (pivots, 0), n)
    lu_solve(a, b, n, k, False)
    return has_zero_diagonal(a, n), lu_sign(a, n), lu_logabsdet(a, n)""",
    "transposed": "def f(a, b, n, k): lu_solve(a, b, n, k, True)",
    "cholesky": "def f(a, n): return cholesky_factor(a, n)",
    "triangular": """def f(a, b, c, n, k):
    triangular_solve(a, b, n, k, True)
    triangular_solve(a, c, n, k, False)
    return has_zero_diagonal(a, n)""",
}
SYSTEMS = [(0, 0), (0, 2), (1, 1), (3, 0), (2, 70_000), (5, 1), (6, 3), (14, 19), (32, 9)]
SYSTEMS += [(33, 1), (40, 7), (31, 53), (70, 1), (165, 3)]


@pytest.fixture(scope="module", params=[True, False], ids=["compiled", "plain"])
def solvers(request):
    return {name: define(source, request.param) for name, source in SOURCES.items()}


@pytest.fixture(scope="module")
def compiled_lu():
    return define(SOURCES["lu"])


def placed(values):
    return np.concatenate([np.full(OFFSET, UNTOUCHED, values.dtype), values.ravel()]), OFFSET


def with_room(a):
    """A matrix with a row more, for its pivots."""
    return placed(np.vstack([a, np.zeros_like(a[:1])]))


def assert_holds(matrix, expected):
    buffer, offset = matrix
    assert (buffer[:offset] == UNTOUCHED).all()
    tolerance = 200 * np.finfo(buffer.dtype).eps * np.abs(expected).max(initial=0)
    np.testing.assert_allclose(buffer[offset:], expected.ravel(), rtol=0, atol=tolerance)


def system(n, k, dtype):
    rng = np.random.default_rng([n, k])
    dominant = rng.standard_normal((n, n)) + np.diag(rng.choice([-3.0, 3.0], n) * np.sqrt(n))
    return dominant.astype(dtype), rng.standard_normal((n, k)).astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("n", "k"), SYSTEMS)
def test_lu(solvers, n, k, dtype):
    a, b = system(n, k, dtype)
    a = np.roll(a, 1, axis=0)  # so that rows have to be exchanged
    factors, rows, others = with_room(a), placed(b), placed(b)
    singular, sign, logabsdet = solvers["lu"](factors, np.empty(2 * n, "int32"), rows, n, k)
    expected = np.linalg.slogdet(a.astype(float))
    assert not singular
    assert sign == expected.sign
    assert logabsdet == pytest.approx(expected.logabsdet, rel=50 * float(np.finfo(dtype).eps))
    assert_holds(rows, np.linalg.solve(a.astype(float), b))
    solvers["transposed"](factors, others, n, k)
    assert_holds(others, np.linalg.solve(a.astype(float).T, b))


def test_lu_of_singular_and_nan_matrices(solvers):
    def factor(rows):
        a, b = with_room(np.array(rows, float)), placed(np.ones(2))
        return solvers["lu"](a, np.empty(2, "int32"), b, 2, 1)

    assert factor([[1, 2], [2, 4]]) == (True, 0, -np.inf)
    assert factor([[0, 1], [0, np.inf]]) == (True, 0, -np.inf)
    singular, _, logabsdet = factor([[1, 2], [3, np.nan]])
    assert not singular
    assert np.isnan(logabsdet)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", [2, 3, 9, 32])
def test_a_repeated_row_gives_an_exactly_zero_pivot(n, dtype, compiled_lu):
    a, b = system(n, 1, dtype)
    a[-1] = 2 * a[0]
    assert compiled_lu(with_room(a), np.empty(2 * n, "int32"), placed(b), n, 1) == (
        True,
        0,
        -np.inf,
    )


def test_lu_is_not_fused(compiled_lu):
    a, b = with_room(np.array([[1.0, 3], [3, 9]])), placed(np.ones(2))
    assert compiled_lu(a, np.empty(2, "int32"), b, 2, 1)[0]


@pytest.mark.parametrize("n", [2, 7, 32])
def test_pivots_are_those_of_lapack(n, compiled_lu):
    a, pivots = np.random.default_rng(n).standard_normal((n, n)), np.empty(2 * n, "int32")
    a[:, 0] = np.sign(a[:, 0])  # a tie, which the first row wins
    factors = with_room(a)
    compiled_lu(factors, pivots, placed(np.ones(n)), n, 1)
    np.testing.assert_array_equal(factors[0][-n:] - 1, scipy.linalg.lu_factor(a)[1])


def test_small_cholesky_fails_on_zero_but_not_on_nan():
    factor, n = define(SOURCES["cholesky"]), 3
    a = np.eye(n)
    a[1, 1] = 0
    assert factor(placed(a), n)
    a[1, 1] = np.nan
    matrix = placed(a)
    assert not factor(matrix, n)
    assert np.isnan(matrix[0][-1])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", [0, 1, 5, 14, 32, 33, 70])
def test_cholesky_reads_the_lower_triangle(solvers, n, dtype):
    root, _ = system(n, 0, dtype)
    a = root @ root.T
    matrix = placed(np.where(np.tri(n, dtype=bool), a, np.nan))
    assert not solvers["cholesky"](matrix, n)
    assert_holds(matrix, np.linalg.cholesky(a.astype(float)))
    assert solvers["cholesky"](placed(-a), n) == (n > 0)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("n", "k"), SYSTEMS)
def test_triangular_solve(solvers, n, k, dtype):
    a, b = system(n, k, dtype)
    matrix, below, above = placed(a), placed(b), placed(b)
    assert not solvers["triangular"](matrix, below, above, n, k)
    np.testing.assert_array_equal(matrix[0][OFFSET:], a.ravel())
    assert_holds(below, scipy.linalg.solve_triangular(a.astype(float), b, lower=True))
    assert_holds(above, scipy.linalg.solve_triangular(a.astype(float), b, lower=False))
    if n:
        a[-1, -1] = 0
        assert solvers["triangular"](placed(a), below, above, n, k)


CACHED_PROGRAM = """
import numpy as np
from symtensor.codegen.cpu.support.jit import machine_code
from symtensor.codegen.cpu.support.compiled import Write, float64, kernel, product

built, optimise = [], machine_code.optimise
machine_code.optimise = lambda module, name: (built.append(name), optimise(module, name))

@kernel
def multiply(out: Write[float64], a: Write[float64], n: int):
    product((out, 0, n, 1), (a, 0, n, 1), (a, 0, n, 1), 1, n, n)
    return 0

out = np.empty(2)
multiply(out, np.array([1.0, 2, 3, 4]), 2)
assert out.tolist() == [7, 10]
print(len(built))
"""


@pytest.mark.extended
def test_shared_routines_are_cached_and_rebuilt_when_lost(tmp_path):
    def modules_built():
        environment = os.environ | {"SYMTENSOR_CACHE_DIR": str(tmp_path)}
        command, root = [sys.executable, "-c", CACHED_PROGRAM], Path(__file__).parents[5]
        return int(subprocess.check_output(command, env=environment, cwd=root))

    assert modules_built() > 1
    assert modules_built() == 0
    min(tmp_path.glob("*.kernel"), key=lambda path: path.stat().st_mtime_ns).unlink()
    assert modules_built() > 0
