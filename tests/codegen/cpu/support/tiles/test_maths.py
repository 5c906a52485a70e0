"""The elementwise IR against NumPy, SciPy and mpmath."""

import ctypes
import itertools
import math
import os
import subprocess
import sys
from functools import cache, partial
from pathlib import Path

import mpmath
import numpy as np
import pytest
from llvmlite import binding, ir
from numba.core import cgutils, codegen
from numba.core.cpu_options import FastMathOptions
from numba.core.fastmathpass import rewrite_module
from scipy import special

from symtensor.codegen.cpu.support.plain import maths as plain_maths
from symtensor.codegen.cpu.support.tiles import instructions, maths
from symtensor.codegen.cpu.support.tiles.formula import llvm_type

FLOATS = [np.dtype(name) for name in ("f4", "f8")]
INTEGERS = [np.dtype(kind + size) for kind in "iu" for size in "1248"]
BOOL = np.dtype(bool)
DTYPES = [BOOL, *INTEGERS, *FLOATS]
SIZE = ir.IntType(64)
POINTER = ir.IntType(8).as_pointer()


class Maps:
    """Compiles many elementwise loops as one module, with the flags that kernels get."""

    def __init__(self):
        self.module = ir.Module()
        self.module.triple = binding.get_process_triple()

    def add(self, emit, dtype, result_dtype, arity, lanes):
        """Return a function of arrays, to be called after `compile`."""
        name = self.module.get_unique_name("map")
        signature = ir.FunctionType(ir.VoidType(), [SIZE] + [POINTER] * (arity + 1))
        function = ir.Function(self.module, signature, name)
        builder = ir.IRBuilder(function.append_basic_block())
        chunks, target, *sources = function.args

        def address(base, dtype, chunk):
            offset = builder.mul(chunk, SIZE(dtype.itemsize * (lanes or 1)))
            stored = llvm_type(np.dtype("u1") if dtype == BOOL else dtype, lanes)
            return builder.bitcast(builder.gep(base, [offset]), stored.as_pointer())

        with cgutils.for_range(builder, chunks) as loop:
            values = [builder.load(address(each, dtype, loop.index), align=1) for each in sources]
            if dtype == BOOL:
                values = [builder.trunc(value, llvm_type(BOOL, lanes)) for value in values]
            result = emit(builder, dtype, *values)
            if result_dtype == BOOL:
                result = builder.zext(result, llvm_type(np.dtype("u1"), lanes))
            place = address(target, result_dtype, loop.index)
            if lanes is None or lanes.bit_count() == 1:
                builder.store(result, place, align=1)
            else:
                # Like tiles, this stores no vector of an odd length, which can abort LLVM on ARM.
                first = builder.bitcast(place, result.type.element.as_pointer())
                for lane in map(SIZE, range(lanes)):
                    builder.store(builder.extract_element(result, lane), builder.gep(first, [lane]))
        builder.ret_void()

        def run(*arrays):
            count = -(-arrays[0].size // (lanes or 1))
            padded = [np.resize(array, count * (lanes or 1)) for array in arrays]
            out = np.empty(padded[0].size, result_dtype)
            prototype = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * (arity + 1))
            compiled = prototype(self.engine.get_function_address(name))
            compiled(count, out.ctypes.data, *(array.ctypes.data for array in padded))
            return out[: arrays[0].size]

        return run

    def compile(self):
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        features = codegen.get_host_cpu_features()
        if not instructions.has_avx512():
            features = features.replace("+avx512", "-avx512")
        if not instructions.has_fma():
            features = ""
        machine = binding.Target.from_default_triple().create_target_machine(
            features=features, jit=True
        )
        self.engine = binding.create_mcjit_compiler(self.optimised(machine), machine)
        self.engine.finalize_object()

    def optimised(self, machine):
        rewrite_module(self.module, FastMathOptions({"contract"}))
        parsed = binding.parse_assembly(str(self.module))
        parsed.verify()
        tuning = binding.create_pipeline_tuning_options(speed_level=2)
        tuning.loop_vectorization = tuning.loop_unrolling = False
        passes = binding.create_pass_builder(machine, tuning)
        passes.getModulePassManager().run(parsed, passes)
        return parsed


@pytest.fixture(params=["native", "portable", "unfused"])
def target(request, monkeypatch):
    """Run a test with AVX-512, where there is any, without, and without fused multiply-adds."""
    if request.param == "portable" and not instructions.has_avx512():
        pytest.skip("the native code is the portable code")
    if request.param != "native":
        monkeypatch.setattr(instructions, "has_avx512", lambda: False)
    if request.param == "unfused":
        monkeypatch.setattr(instructions, "has_fma", lambda: False)


def corner_values(dtype):
    if dtype == BOOL:
        return np.array([False, True])
    if dtype.kind == "f":
        info = np.finfo(dtype)
        sizes = [0, info.smallest_subnormal, info.tiny, 1e-10, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 7, 1e10]
        positive = np.array([*sizes, info.max, np.inf, np.nan], dtype)
        return np.concatenate([positive, -positive])
    info = np.iinfo(dtype)
    small = np.array([0, 1, 2, 3, 7, 100, info.bits - 1, info.bits, info.bits + 1])
    extreme = np.array([info.min, info.min + 1, info.max - 1, info.max], dtype)
    return np.concatenate([small.astype(dtype), (-small).astype(dtype), extreme])


def all_pairs(dtype, arity):
    return [grid.ravel() for grid in np.meshgrid(*[corner_values(dtype)] * arity)]


def assert_same(actual, expected, label, *, ulps=0, signed_zeros=True):
    assert actual.dtype == expected.dtype, label
    if ulps:
        info = np.finfo(expected.dtype)
        bounds = {"rtol": ulps * info.eps, "atol": ulps * info.smallest_subnormal}
        np.testing.assert_allclose(actual, expected, **bounds, err_msg=label)
    else:
        np.testing.assert_array_equal(actual, expected, err_msg=label)
    if signed_zeros:
        zero = expected == 0
        signs = np.signbit(actual[zero]), np.signbit(expected[zero])
        np.testing.assert_array_equal(*signs, err_msg=label)


# For each exact function, its arity and the kinds of dtype that it takes.
EXACT = {
    **dict.fromkeys(["add", "multiply", "maximum", "minimum"], (2, "biuf")),
    **dict.fromkeys(["subtract", "floor_divide", "remainder", "fmod", "power"], (2, "iuf")),
    **dict.fromkeys(["left_shift", "right_shift"], (2, "iu")),
    "copysign": (2, "f"),
    **dict.fromkeys(["absolute", "floor", "ceil", "trunc", "rint"], (1, "biuf")),
    **dict.fromkeys(sorted(maths.PREDICATES), (1, "biuf")),
    **dict.fromkeys(["negative", "sign"], (1, "iuf")),
    "invert": (1, "biu"),
    "sqrt": (1, "f"),
}


def numpy_result(name, *operands):
    with np.errstate(all="ignore"):
        if name in ("floor", "ceil", "trunc", "rint") and operands[0].dtype.kind != "f":
            return operands[0]
        return getattr(np, name)(*operands)


def check_exact(names, dtypes, lanes):
    maps, cases = Maps(), []
    for name, dtype in itertools.product(names, dtypes):
        arity, kinds = EXACT[name]
        if dtype.kind in kinds:
            result_dtype = BOOL if name in maths.PREDICATES else dtype
            run = maps.add(maths.FUNCTIONS[name], dtype, result_dtype, arity, lanes)
            cases.append((name, dtype, run, all_pairs(dtype, arity)))
    maps.compile()
    for name, dtype, run, operands in cases:
        results = [run(*operands), getattr(plain_maths, name)(*operands)]
        if name == "power" and dtype.kind == "i":
            defined = operands[1] >= 0
            operands = [operand[defined] for operand in operands]
            results = [result[defined] for result in results]
        for result in results:
            assert_same(
                result,
                numpy_result(name, *operands),
                f"{name} {dtype}",
                ulps=2 if name == "power" and dtype.kind == "f" else 0,
                # Which of two zeros is the greater depends on the processor, in NumPy too.
                signed_zeros=name not in ("maximum", "minimum"),
            )


@pytest.mark.extended
@pytest.mark.parametrize("lanes", [None, 3])
def test_exact_functions_match_numpy(lanes):
    check_exact(EXACT, DTYPES, lanes)


@pytest.mark.parametrize("lanes", [1, 16, 128])
def test_extrema_propagate_nan(target, lanes):
    check_exact(["maximum", "minimum"], FLOATS, lanes)


def test_a_dtype_without_the_function_is_refused():
    with pytest.raises(TypeError, match="sqrt is not defined for int32"):
        Maps().add(maths.FUNCTIONS["sqrt"], np.dtype("i4"), np.dtype("i4"), 1, None)


@pytest.mark.parametrize("lanes", [None, 5])
def test_convert_matches_numpy(lanes):
    def emit(result_dtype, builder, dtype, value):
        return maths.convert(builder, value, dtype, result_dtype)

    maps = Maps()
    runs = {
        (source, result): maps.add(partial(emit, result), source, result, 1, lanes)
        for source, result in itertools.product(DTYPES, DTYPES)
    }
    maps.compile()
    for (source, result), run in runs.items():
        x = corner_values(source)
        defined = np.ones(x.size, bool)
        if source.kind == "f" and result.kind in "iu":
            defined = (np.trunc(x) >= np.iinfo(result).min) & (x < np.iinfo(result).max)
        with np.errstate(all="ignore"):
            assert_same(run(x)[defined], x[defined].astype(result), f"{source} to {result}")


LIBM = {
    **dict.fromkeys(["tan", "sinh", "cosh", "asin", "acos", "atan", "asinh", "acosh"], 1),
    **dict.fromkeys(["atanh", "cbrt", "log2", "log10", "exp2", "erfc", "lgamma"], 1),
    **dict.fromkeys(["atan2", "hypot", "nextafter", "pow"], 2),
}


@pytest.mark.parametrize("lanes", [None, 3])
def test_libm_matches_its_twin(lanes):
    maps = Maps()
    runs = {
        (name, dtype): maps.add(partial(maths.call_libm, name), dtype, dtype, LIBM[name], lanes)
        for name, dtype in itertools.product(LIBM, FLOATS)
    }
    maps.compile()
    for (name, dtype), run in runs.items():
        operands = all_pairs(dtype, LIBM[name])
        twin = plain_maths.libm(name, LIBM[name])
        assert_same(run(*operands), twin(*operands), f"{name} {dtype}", ulps=8)


CACHED_MODULE = """
import numba
from numba.extending import intrinsic
from numba.np.numpy_support import as_dtype
from symtensor.codegen.cpu.support.tiles import maths

@intrinsic
def total(context, x):
    def generate(context, builder, signature, values):
        result = maths.FUNCTIONS["sin"](builder, as_dtype(x), *values)
        for name, arity in {names}.items():
            term = maths.call_libm(name, builder, as_dtype(x), *values * arity)
            result = builder.fadd(result, term)
        return result
    return x(x), generate

@numba.njit(cache=True)
def both(single, double):
    return total(single) + total(double)

print(repr(both(numba.float32(1), 1.0)), len(both.stats.cache_hits))
"""


@pytest.mark.extended
def test_libm_resolves_from_the_disk_cache(tmp_path):
    script = tmp_path / "cached.py"
    script.write_text(CACHED_MODULE.format(names=LIBM))
    root = Path(maths.__file__).parents[5]
    environment = {**os.environ, "PYTHONPATH": str(root), "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, script]
    first, second = (subprocess.check_output(command, env=environment).split() for _ in range(2))
    assert (first[1], second[1]) == (b"0", b"1")
    assert first[0] == second[0]


def test_twins_keep_dtypes():
    assert set(vars(plain_maths)) >= {*maths.FUNCTIONS, "libm"}
    assert repr(plain_maths.add(np.int8(100), 100)) == repr(np.int8(-56))
    assert type(plain_maths.sigmoid(np.float32(1))) is np.float32
    assert plain_maths.maximum(np.ones(2, np.float32), np.float64(2)).dtype == np.float32
    with pytest.raises(ValueError, match="no twin of C's atan2"):
        plain_maths.libm("atan2")


TRANSCENDENTAL = ["exp", "expm1", "tanh", "sigmoid", "erf", "log", "log1p", "sin", "cos"]
ULP_BOUND = 3


def samples(dtype, count):
    """Every magnitude, the ranges that models use, and the places where formulas change."""
    random, info = np.random.default_rng(0), np.finfo(dtype)
    unsigned = np.dtype(f"u{dtype.itemsize}")
    any_bits = random.integers(0, np.iinfo(unsigned).max, count, unsigned).view(dtype)
    ordinary = [random.uniform(-width, width, count) for width in (0.5, 2, 8, 50, 800, 1e5)]
    small = 2.0 ** random.uniform(-60, 0, count) * random.choice([-1, 1], count)
    limits = np.log(np.array([info.max, info.tiny, info.smallest_subnormal], float))
    edges = [edge + random.uniform(-1, 1, count // 8) for edge in limits]
    turns = np.rint(2 ** random.uniform(0, 40, count)) * (math.pi / 2)
    parts = [any_bits[np.isfinite(any_bits)], *ordinary, small, small + 1, small - 1, *edges, turns]
    return np.concatenate([*parts, corner_values(dtype)], dtype=dtype)


def precise(name, x):
    """Return the function's values with at least 11 bits to spare."""
    wide = x.astype(np.longdouble if x.dtype.itemsize == 8 else float)
    if name == "sigmoid":
        return 1 / (1 + np.exp(-wide))
    if name != "erf":
        return getattr(np, name)(wide)
    if x.dtype.itemsize == 4:
        return special.erf(wide)
    values = special.erf(x).astype(np.longdouble)
    inside = (x != 0) & (abs(x) < 7)
    with mpmath.workdps(25):
        values[inside] = [np.longdouble(str(mpmath.erf(each))) for each in x[inside].tolist()]
    return values


@cache
def reference(name, dtype):
    x = samples(dtype, 2_000 if (name, dtype.itemsize) == ("erf", 8) else 20_000)
    with np.errstate(all="ignore"):
        return x, precise(name, x)


def ulp_errors(actual, expected, label):
    """Check NaN, infinities and the signs of zeros, and return the errors of other results."""
    with np.errstate(all="ignore"):
        rounded = expected.astype(actual.dtype)
    special_case = ~np.isfinite(rounded) | (expected == 0)
    assert_same(actual[special_case], rounded[special_case], label)
    ordinary = ~special_case
    ulp = np.spacing(np.nextafter(abs(rounded[ordinary]), 0))
    return abs(actual[ordinary] - expected[ordinary]) / ulp


def compile_transcendentals(lanes):
    maps = Maps()
    runs = {
        (name, dtype): maps.add(maths.FUNCTIONS[name], dtype, dtype, 1, lanes)
        for name, dtype in itertools.product(TRANSCENDENTAL, FLOATS)
    }
    maps.compile()
    return runs


@pytest.mark.extended
@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="needs a wide long double")
@pytest.mark.parametrize("lanes", [None, 1, 3, 8, 37])
def test_transcendentals_are_accurate(target, lanes):
    for (name, dtype), run in compile_transcendentals(lanes).items():
        x, expected = reference(name, dtype)
        label = f"{name} {dtype}"
        assert ulp_errors(run(x), expected, label).max() <= ULP_BOUND, label


def test_transcendentals_keep_their_ranges_and_ignore_other_lanes(target):
    lowest = {"tanh": -1, "erf": -1, "sin": -1, "cos": -1, "sigmoid": 0}
    at_zero = {"exp": 1, "cos": 1, "sigmoid": 0.5}
    for (name, dtype), run in compile_transcendentals(4).items():
        x = samples(dtype, 20_000)
        result = run(x)
        order = np.random.default_rng(1).permutation(x.size)
        assert_same(run(x[order]), result[order], name)
        if name in lowest:
            assert (np.nanmin(result), np.nanmax(result)) == (lowest[name], 1), name
        if name in at_zero:
            assert run(np.zeros(1, dtype))[0] == at_zero[name], name


def assembly_for_arm(lanes):
    """Compile every function and conversion of every dtype, whatever the machine."""
    instructions.has_avx512 = lambda: False
    instructions.is_arm = instructions.has_fma = lambda: True
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    maps, others = Maps(), dict.fromkeys(TRANSCENDENTAL, (1, "f"))
    others |= {"rounded": (1, "biuf"), "small_power": (2, "f")}
    maps.module.triple = "aarch64-unknown-linux-gnu"
    maps.add(maths.FUNCTIONS["threefry"], np.dtype("u8"), np.dtype("u8"), 2, lanes)
    for (name, (arity, kinds)), dtype in itertools.product((EXACT | others).items(), DTYPES):
        if dtype.kind in kinds:
            result = BOOL if name in maths.PREDICATES else dtype
            maps.add(maths.FUNCTIONS[name], dtype, result, arity, lanes)
    for source, result in itertools.product(DTYPES, DTYPES):
        maps.add(lambda b, s, x, r=result: maths.convert(b, x, s, r), source, result, 1, lanes)
    machine = binding.Target.from_triple(maps.module.triple).create_target_machine()
    return machine.emit_assembly(maps.optimised(machine))


# Tiles have registers of these lengths, and LLVM is given no others.
@pytest.mark.extended
@pytest.mark.parametrize(
    "lanes", [4, *(pytest.param(n, marks=pytest.mark.slow) for n in (None, 2, 8))]
)
def test_every_function_compiles_for_arm(lanes):
    # LLVM aborts the process when it fails.
    code = f"import runpy; print(runpy.run_path({__file__!r})['assembly_for_arm']({lanes}))"
    root = Path(maths.__file__).parents[5]
    assert "fsqrt" in subprocess.check_output([sys.executable, "-c", code], cwd=root, text=True)


@pytest.mark.parametrize("name", TRANSCENDENTAL)
@pytest.mark.parametrize("dtype", FLOATS)
def test_transcendental_twins_are_accurate(name, dtype):
    x, expected = reference(name, dtype)
    assert ulp_errors(getattr(plain_maths, name)(x), expected, name).max() <= 4
