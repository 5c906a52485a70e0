"""Compiling and calling kernels, and the agreement of their uncompiled twins."""

import ctypes
import gc
import math

import llvmlite.binding as llvm
import numba
import numpy as np
import pytest
from numba.core.errors import TypingError

from symtensor.codegen.cpu.support.jit import machine_code
from symtensor.codegen.cpu.support.status import FLAG, STOP, STOPPED, new_status
from tests.codegen.cpu.support.jit.kernel_cases import define, finish, start

SOURCE = """
    @kernel
    def smooth(status: Write[int64], xs: Read[float64], out: Write[float64], T: int):
        level, previous = 0.0, 1.0
        for t in range(T - 1, -1, -1):
            if stop_requested(status):
                return STOPPED
            if xs[t] < 0.0:
                return fail(status, 2, t, T, -1, 4, 5, 6)
            level, previous = 0.5 * previous + xs[t], level
            out[t] = level / xs[min(t + 1, max(T - 1, 0))]
        if len(out) > T:
            return fail(status, 1)
        return 0

    @kernel
    def convert(a: Read[bool_], b: Read[int8], c: Read[uint64], d: Write[float32], e: Write[bool_]):
        d[0] = float32(b[-1]) * float32(0.5)
        d[1] = c[0]
        e[0] = a[1] and not a[0]
        return 0

    @kernel
    def grow(spare: Write[float64], sizes: Read[int64], out: Write[float64]):
        new = spare
        old = reserve(spare, len(spare) + 1, 1)
        old[0] = 0.0
        for i in range(len(sizes)):
            new = reserve(new, sizes[i], 1)
            for j in range(sizes[i]):
                new[j] = old[0] + j + 1
            out[i] = old[0] + new[sizes[i] - 1]
            old, new = new, old
        return 0
"""


@pytest.fixture(scope="module", params=["jit.kernel", "plain.kernels"])
def kernels(request):
    return define(SOURCE, request.param)


@pytest.fixture(scope="module")
def compiled():
    return define(SOURCE)


def test_a_recurrence_matches_python_and_divides_by_zero_quietly(kernels):
    xs = np.array([1.0, 2.0, 0.0, 4.0])
    out = np.empty(4)
    assert kernels["smooth"](new_status(), xs, out, 4) == 0
    np.testing.assert_array_equal(out, [0.5, np.inf, 0.0, 4.5 / 4])


def test_fail_records_its_numbers(kernels):
    status = new_status()
    assert kernels["smooth"](status, np.array([1.0, -1.0, 1.0]), np.empty(3), 3) == 2
    assert status.tolist() == [0, 1, 3, -1, 4, 5, 6, 0]
    assert kernels["smooth"](status, np.ones(3), np.empty(4), np.int32(3)) == 1


def test_the_flag_stops_a_kernel(kernels):
    status = new_status()
    status[FLAG] = STOP
    assert kernels["smooth"](status, np.ones(3), np.empty(3), 3) == STOPPED


def test_elements_of_each_kind_are_read_and_written(kernels):
    floats, flags = np.zeros(2, np.float32), np.zeros(1, bool)
    largest = np.array([2**64 - 1], np.uint64)
    kernels["convert"](np.array([False, True]), np.array([1, -7], np.int8), largest, floats, flags)
    assert floats.tolist() == [-3.5, 2.0**64]
    assert flags.tolist() == [True]


def test_reserved_buffers_stay_apart_when_swapped(kernels):
    sizes = np.array([1, 5, 3, 1000, 2, 70_000, 4])
    out = np.empty(len(sizes))
    assert kernels["grow"](np.empty(2), sizes, out) == 0
    np.testing.assert_array_equal(out, 2 * np.arange(len(sizes)) + sizes)


@pytest.mark.parametrize("size", [2**55, 2**61, 2**63 - 1])
def test_reserving_too_much_is_a_memory_error(kernels, size):
    names = define(
        """
        @kernel
        def greedy(status: Write[int64], spare: Write[float64], n: int):
            larger = reserve(spare, n, 1)
            larger[0] = 1.0
            return len(larger)
        """,
        kernels["kernel"].__module__.partition("support.")[2],
    )
    with pytest.raises(MemoryError), names["Workspaces"]([(MemoryError, "")]).borrow() as work:
        work.run(names["greedy"], 0, np.empty(1), size)


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "out",
    [
        np.empty(3, np.float32),
        np.empty(3, np.int64),
        np.empty(3, np.dtype(float).newbyteorder()),
        np.empty(6)[::2],
        np.empty((3, 1)),
        np.empty(()),
        read_only(np.empty(3)),
        [0.0] * 3,
        None,
    ],
    ids=[
        "narrow",
        "integer",
        "swapped",
        "strided",
        "matrix",
        "scalar",
        "read-only",
        "list",
        "none",
    ],
)
def test_a_wrong_array_is_refused(compiled, out):
    with pytest.raises(TypeError, match=r"smooth: out must be a writable, flat.* float64"):
        compiled["smooth"](new_status(), np.ones(3), out, 3)


def test_wrong_integers_and_counts_are_refused(compiled):
    arrays = (new_status(), np.ones(3), np.empty(3))
    with pytest.raises(TypeError, match="integer"):
        compiled["smooth"](*arrays, 3.0)
    with pytest.raises(OverflowError):
        compiled["smooth"](*arrays, 2**63)
    with pytest.raises(TypeError, match="takes 4 arguments"):
        compiled["smooth"](*arrays)
    assert compiled["smooth"](*arrays, -1) == 1


def test_read_takes_read_only_arrays_and_subclasses(compiled):
    gc.collect()
    for xs in (read_only(np.ones(1)), np.ones(1).view(np.recarray)):
        out = np.empty(1)
        assert compiled["smooth"](new_status(), xs, out, 1) == 0
        assert out[0] == 1.5


def test_mistakes_in_a_kernel_are_reported_at_decoration():
    with pytest.raises(TypingError, match="setitem"):
        define("@kernel\ndef f(x: Read[float64]):\n x[0] = 1.0\n return 0")
    for parameter in ("x", "x: float", "x: Read[np.complex64]", "*x: int"):
        with pytest.raises(TypeError, match="parameter"):
            define(f"@kernel\ndef f({parameter}): return 0")


def test_a_kernel_may_use_the_rest_of_numba():
    names = define("@kernel\ndef f(x: Write[float64]):\n x[0] = np.hypot(x[1], x[2])\n return 0")
    x = np.array([0.0, 3.0, 4.0])
    names["f"](x)
    assert x[0] == 5.0
    assert numba.njit(lambda x: x[1:].sum() + min(x[0], x[1]))(x) == 10.0


def test_arithmetic_is_not_reassociated_and_keeps_nan():
    names = define(
        """
        @kernel
        def f(x: Write[float64]):
            x[0] = (x[0] + 1e16) - 1e16
            x[1] = x[1] * 0.0
            x[2] = x[2] + 0.0
            x[3] = x[3] ** 2 / 3.0
            return 0
        """
    )
    x = np.array([0.5, np.inf, -0.0, 5.0])
    names["f"](x)
    assert x[0] == 0.0 and math.isnan(x[1]) and not np.signbit(x[2]) and x[3] == 25.0 / 3.0


def test_an_unknown_c_function_is_an_error_until_it_is_provided(monkeypatch):
    source = """
        twice = libm("provided_late_for_a_test")
        @kernel
        def f(x: Write[float64]):
            x[0] = twice(x[0])
            return 0
    """
    with pytest.raises(NameError, match="provided_late_for_a_test"):
        define(source, "compiled")
    twice = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(lambda x: 2 * x)
    address = ctypes.cast(twice, ctypes.c_void_p).value
    monkeypatch.setattr(machine_code, "_finders", [{"provided_late_for_a_test": address}.get])
    x = np.array([21.0])
    define(source, "compiled")["f"](x)
    assert x[0] == 42.0


@pytest.mark.extended
def test_the_support_names_compile_without_the_rest_of_numba(tmp_path):
    source = """
        import sys
        from symtensor.codegen.cpu.support.jit import threads

        cbrt = libm("cbrt")

        @kernel
        def f(status: Write[int64], x: Write[float64], p: Write[int32], n: int):
            a = load(x, 0, (2, 2))
            b = solve(a @ a.T, a)[::-1, 0][:, None] * -a + float64(n) ** 2
            t = 0
            while t < min(n // 2, n % 5, abs(n)) and not stop_requested(status):
                b = where(b > 0.0, tanh(b), cbrt(b)) + astype(iota(2), float64)
                t += 1
            store(x, 4, b)
            store_lanes(x, 8, exp(load_lanes(x, 0, LANES64, n)), n)
            product((x, 12, 2, 1), (x, 0, 2, 1), (x, 0, 2, 1), 2, 2, n)
            lu_factor((x, 0), (p, 0), n)
            if is_singular(a):
                return fail(status, 1, t)
            x[0] = -reduce_sum(b, (0, 1)) / np.inf
            return 0

        @kernel
        def g(x: Write[float64], n: int):
            return len(reserve(x, n, 1))

        print(g(np.empty(1), 9), "numba.np.arraymath" in sys.modules)
    """
    assert finish(start(source, "compiled", SYMTENSOR_CACHE_DIR=str(tmp_path))) == "9 False"


@pytest.mark.skipif(not llvm.get_process_triple().startswith("x86_64"), reason="needs x86-64")
def test_512_bit_vectors_stay_whole_on_a_cpu_that_prefers_256(tmp_path):
    source = """
        from symtensor.codegen.cpu.support.jit import machine_code
        from symtensor.codegen.cpu.support.jit import pipeline
        from symtensor.codegen.cpu.support.jit.calling import Parameter

        def f(x):
            store(x, 0, load(x, 0, (8,)) * load(x, 8, (8,)) + load(x, 16, (8,)))
            return 0

        module = pipeline.build_module(f, [Parameter(np.dtype(float64), True)], False, "f")
        machine_code.optimise(module, "f")
        print(machine_code.target_machine().emit_assembly(module))
    """
    cpu = {"NUMBA_CPU_NAME": "skylake-avx512", "NUMBA_CPU_FEATURES": "+avx512f,+avx512vl,+fma"}
    assembly = finish(start(source, "compiled", SYMTENSOR_CACHE_DIR=str(tmp_path), **cpu))
    (fused,) = [line for line in assembly.splitlines() if "vfmadd" in line]
    assert "zmm" in fused
