"""Shapes, reductions, elementwise functions and products of tiles, against NumPy."""

import subprocess
import sys

import numba
import numpy as np
import pytest
import scipy.special
from numba.core.errors import TypingError

from symtensor.codegen.cpu.support import compiled, plain
from tests.codegen.cpu.support.tiles.tile_cases import FACADES, Cases, function_of, random

both = pytest.mark.parametrize("facade", FACADES)


def test_the_facades_offer_the_same_names():
    assert compiled.__all__ == plain.__all__
    for module in (compiled, plain):
        assert 16 % module.LANES32 == 0
        assert 8 % module.LANES64 == 0


def test_the_plain_facade_does_not_import_numba():
    code = f"import sys, {plain.__name__}; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@both
def test_shapes(facade):
    cases = Cases()
    for shape, dtype in (((3, 5), np.float64), ((9, 2), np.float32), ((4, 19), np.bool_)):
        array = random(shape, dtype)
        x = cases.tile(array)
        for suffix in (".T", "[1]", "[-1, 1]", "[::-2, None, 1:]", "[:, 1]"):
            cases.expect(x + suffix, eval("array" + suffix))
        cases.expect(f"reshape({x}, {shape[::-1]})", array.reshape(shape[::-1]))
        cases.expect(f"concatenate(({x}, {x}[:, :1]), 1)", np.hstack([array, array[:, :1]]))
        cases.expect(f"stack(({x}[2], {x}[0]))", array[[2, 0]])
        changed = array.copy()
        changed[2::-2, 1] = array[0, :2]
        cases.expect(f"updated({x}, (2, 1), (-2, 1), {x}[:1, :2].T)", changed)
    array = random((2, 3, 4), np.int16)
    x, scalar = cases.tile(array), cases.tile(np.float32(1.5))
    cases.expect(f"transpose({x}, (2, 0, 1))", array.transpose(2, 0, 1))
    cases.expect(f"broadcast_to({x}[0, :, :1], (2, 3, 3))", np.tile(array[0, :, :1], (2, 1, 3)))
    cases.expect(f"reshape({x}[1:, 2:, 3], ())", array[1, 2, 3])
    cases.expect(f"broadcast_to({scalar}, (1, 1))", np.float32([[1.5]]))
    cases.expect(f"full((3, 3), {scalar})", np.full((3, 3), 1.5, np.float32))
    cases.expect(f"stack(({scalar}, 2.0, 3))", np.float32([1.5, 2, 3]))
    cases.expect("full((2,), True)", [True, True])
    cases.expect("full((2,), 7)", [7, 7])
    cases.expect("iota(11)", np.arange(11))
    cases.check(facade)


@both
def test_reductions(facade):
    cases = Cases()
    for shape, axes in (((7,), (0,)), ((5, 5), (0,)), ((8, 8), (1,)), ((2, 3, 6), (2, 0))):
        floats = random(shape, np.float64)
        floats.flat[-2] = np.nan if len(shape) > 1 else -np.inf
        small, bools = random(shape, np.int8), random(shape, np.float32) > 1
        x, i, b = cases.tile(floats), cases.tile(small), cases.tile(bools)
        cases.expect(f"reduce_sum({x}, {axes})", floats.sum(axes), ulps=8)
        cases.expect(f"reduce_max({x}, {axes})", floats.max(axes))
        cases.expect(f"reduce_min({x}, {axes})", floats.min(axes))
        cases.expect(f"reduce_sum({i}, {axes})", small.sum(axes, np.int8))
        cases.expect(f"reduce_prod({i} | 1, {axes})", (small | 1).prod(axes, np.int8))
        cases.expect(f"reduce_max({b}, {axes})", bools.any(axes))
        cases.expect(f"reduce_min(logical_not({b}), {axes})", (~bools).all(axes))
    cases.check(facade)


@both
def test_operators(facade):
    cases = Cases()
    comparisons = ["<", "<=", ">", ">=", "==", "!="]
    for dtype, symbols in (
        (np.float64, ["+", "-", "*", "/", *comparisons]),
        (np.uint8, ["+", "-", "*", "&", "|", "^", "<"]),
        (np.int32, ["*", ">"]),
        (np.bool_, ["&", "|", "^", "<", "=="]),
    ):
        a, b = random((5, 1), dtype), random((3,), dtype)
        a[0] = b[0]
        if dtype == np.float64:
            a[1] = np.nan
        x, y = cases.tile(a), cases.tile(b)
        for symbol in symbols:
            cases.expect(f"{x} {symbol} {y}", eval(f"a {symbol} b"))
    a, b = random((3, 6), np.float32), random((6,), np.float64)
    x, y = cases.tile(a), cases.tile(b)
    cases.expect(f"0.1 * -{x}", np.float32(0.1) * -a)
    cases.expect(f"1 / {x}", 1 / a)
    cases.expect(f"where({x} > 0, {y}, 2)", np.where(a > 0, b, 2))
    cases.expect(f"where(({y} > 0) & ({x} < 1), {x}, 0.5)", np.where((b > 0) & (a < 1), a, 0.5))
    cases.expect(f"where({y} > 0, {x}[0, 0], 0.5)", np.where(b > 0, a[0, 0], 0.5))
    cases.expect(f"where({y}[0] > 0, {x}, -{x})", np.where(b[0] > 0, a, -a))
    cases.expect(f"where({y}[0] > 0, 1.0, 2.0)", np.where(b[0] > 0, 1.0, 2.0))
    cases.expect(f"astype({x}, float64)", a.astype(np.float64))
    cases.expect(f"astype({y} * 9, int8)", (b * 9).astype(np.int8))
    cases.expect(f"astype({y} > 0, float32)", (b > 0).astype(np.float32))
    cases.expect(f"astype({y}[0], bool_)", True)
    byte = cases.tile(np.uint8(200))
    cases.expect(f"floor_divide(add({byte}, {byte}), 2)", np.uint8(72))
    cases.check(facade)


@both
def test_functions(facade):
    cases = Cases()
    a = np.float32([[0.3, -1.5, 2.5], [np.nan, np.inf, 0.0]])
    b = np.float32([0.75, -2, 3])
    i, j = np.int16([[7, -9, 300], [0, -1, 5]]), np.int16([2, 0, 3])
    x, y, m, n = map(cases.tile, (a, b, i, j))
    with np.errstate(all="ignore"):
        exact = "negative absolute sign sqrt floor ceil trunc rint isnan isinf isfinite signbit"
        for name in exact.split():
            cases.expect(f"{name}({x})", getattr(np, name)(a))
        for name in ("exp", "log", "tanh", "log1p", "expm1", "sin", "cos"):
            cases.expect(f"{name}({x})", getattr(np, name)(a), ulps=4)
        for name in ("maximum", "minimum", "copysign", "remainder", "fmod", "floor_divide"):
            cases.expect(f"{name}({x}, {y})", getattr(np, name)(a, b))
        for name in ("subtract", "multiply", "power", "left_shift", "right_shift", "remainder"):
            cases.expect(f"{name}({m}, {n})", getattr(np, name)(i, j))
    cases.expect(f"invert({m})", ~i)
    cases.expect(f"sigmoid({x})", scipy.special.expit(a), ulps=4)
    cases.expect(f"erf({x})", scipy.special.erf(a), ulps=4)
    cases.expect(f"exp({y}[0])", np.exp(b[0]), ulps=4)
    cases.check(facade)


@both
def test_functions_of_the_c_library(facade):
    source = """
arctan2 = libm("atan2", 2)
def run(x, out):
    store(out, 0, arctan2(load(x, 0, (2, 1)), load(x, 2, (3,))))
    out[6] = arctan2(x[0], 2.0)
"""
    x, out = random((5,), np.float32), np.empty(7, np.float32)
    function_of(source, facade)(x, out)
    expected = [*np.arctan2(x[:2, None], x[2:]).flat, np.arctan2(x[0], 2.0)]
    np.testing.assert_allclose(out, expected, rtol=4 * np.finfo(np.float32).eps)


@both
def test_products(facade):
    cases = Cases()
    for left, right, dtype in (
        ((4, 4), (4, 4), np.float64),
        ((3, 3), (3, 3), np.float32),
        ((5, 2), (2, 7), np.float64),
        ((2, 9), (9,), np.float64),
        ((5, 5), (5,), np.float32),
        ((7,), (7, 3), np.float64),
        ((19,), (19,), np.float32),
        ((1,), (1,), np.float64),
        ((2, 3, 2), (2, 2, 3), np.int8),
        ((2, 1, 5), (2, 5, 1), np.int64),
    ):
        a, b = random(left, dtype), random(right, dtype, seed=1)
        ulps = 16 if a.dtype.kind == "f" else 0
        cases.expect(f"{cases.tile(a)} @ {cases.tile(b)}", a @ b, ulps)
    cases.check(facade)


@both
def test_products_with_a_matrix_in_memory(facade):
    sizes = [((32,), 32), ((1,), 3), ((13,), 70), ((3, 7), 5), ((9, 5), 11), ((2, 3), 1)]
    lines = [
        f"store(out, {128 * case}, times_matrix(load(x, 0, {shape}), w, 2, {shape[-1], n}, stride))"
        for case, (shape, n) in enumerate(sizes)
    ]
    run = function_of("def run(x, w, stride, out):\n    " + "\n    ".join(lines), facade)
    x, w, out = random((45,), np.float64), random((32, 75), np.float64), np.zeros((len(sizes), 128))
    run(x, w.ravel(), 75, out.ravel())
    for (shape, n), actual in zip(sizes, out, strict=True):
        expected = x[: np.prod(shape)].reshape(shape) @ w[: shape[-1], 2 : 2 + n]
        np.testing.assert_allclose(actual[: expected.size], expected.ravel(), rtol=0, atol=1e-13)


@both
def test_tiles_are_carried_through_loops_and_branches(facade):
    source = """
def run(x, out, steps):
    a = load(x, 0, (3, 3))
    p = full((3, 3), 0.0)
    seen = full((3, 3), False)
    stride = 0
    for t in range(steps):
        p = a @ p @ a.T + load(x, t, (3,), (stride,))
        seen = seen | (p > 0.5)
        if t % 2:
            p = p.T
        stride = 1
    store(out, 0, where(seen, p, -p))
"""
    x, out = random((9,), np.float64) / 2, np.empty(9)
    function_of(source, facade)(x, out, 4)
    a, p, seen = x.reshape(3, 3), np.zeros((3, 3)), False
    for t in range(4):
        p = a @ p @ a.T + (x[t : t + 3] if t else x[0])
        seen = seen | (p > 0.5)
        p = p.T if t % 2 else p
    np.testing.assert_allclose(out, np.where(seen, p, -p).ravel(), rtol=1e-13)


def test_tiles_work_in_an_ordinary_numba_function():
    @numba.njit
    def squares(x):
        tile = compiled.load(x, 0, (2, 3))
        return compiled.reduce_sum(tile.T[:, ::-1] * tile.T[:, ::-1], (0, 1)) + x[0]

    assert squares(np.arange(1.0, 7.0)) == 92


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("load(x, 0, (n,))", "literal integer"),
        ("load(x, 0, (2,)) + load(x, 0, (3,))", "broadcast"),
        ("load(x, 0, (2,)) * iota(2)", "differ in dtype"),
        ("iota(2) * 0.5", "differ in dtype"),
        ("exp(iota(2))", "not defined for int64"),
        ("store(x, 0, iota(2))", "cannot store"),
        ("iota(2)[2]", "out of bounds"),
        ("iota(2)[2:]", "cannot have the shape"),
    ],
)
def test_mistakes_are_refused_when_compiling(expression, message):
    with pytest.raises(TypingError, match=message):
        function_of(f"def run(x, n):\n    {expression}", "compiled")(np.zeros(4), 2)
