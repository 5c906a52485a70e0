"""Other processors, other builds of LAPACK, and machines that are shared."""

import ctypes
import os
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import symtensor as st
from symtensor.codegen.cpu.support.host import processors


def output_of(code, **settings):
    done = subprocess.run(
        [sys.executable, "-c", code],
        cwd=Path(st.__file__).parents[1],
        env=os.environ | settings,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


MATHS = """
import numpy as np, symtensor as st
x, data = st.vector("x"), np.linspace(0.1, 30, 1000)
def formula(m, x):
    rest = m.expm1(x) * m.log1p(x) + x @ m.cos(x) + m.floor(x**3) + m.floor(x**-0.5)
    return m.exp(x) * m.tanh(x) + m.log(x) * m.sin(x) + rest
np.testing.assert_allclose(st.function([x], formula(st, x))(data), formula(np, data), 1e-12)
"""


@pytest.mark.extended
@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 lacks the instruction")
def test_a_processor_without_fma_has_its_own_code_and_no_calls_for_it(tmp_path):
    def kernels(**settings):
        output_of(MATHS, SYMTENSOR_CACHE_DIR=str(tmp_path), **settings)
        return set(tmp_path.glob("*.kernel"))

    old = kernels(NUMBA_CPU_NAME="nehalem", NUMBA_CPU_FEATURES="")
    imports = {name for path in old for name in path.read_bytes().split(b"\0")}
    assert b"sin" in imports and b"fma" not in imports
    assert len(kernels()) == 2 * len(old)


ODD_LENGTHS = r"""
import re, numpy as np, symtensor as st
from llvmlite import binding
from symtensor.codegen.cpu.support.jit import machine_code

binding.initialize_all_targets()
binding.initialize_all_asmprinters()
arm = binding.Target.from_triple("aarch64-unknown-linux-gnu").create_target_machine()

def also_for_arm(module, name, optimise=machine_code.optimise):
    optimise(module, name)
    copy = module.clone()
    copy.triple, copy.data_layout = arm.triple, str(arm.target_data)
    arm.emit_object(copy)
    print(*set(re.findall(r"<(\d+) x ", str(module))))

def results(m, xs):
    narrowed = [[m.signbit(x), x < 0, m.isnan(x), x.astype("i1"), x.astype("i2")] for x in xs]
    return sum(narrowed, [])

machine_code.optimise = also_for_arm
shapes = [(3,), (5,), (6,), (7,), (2, 3), (3, 3)]
data = [np.resize([1, -2, -3, 4], shape).astype(dtype) for shape in shapes for dtype in "dqf"]
xs = [st.tensor("x", x.shape, x.dtype) for x in data]
np.testing.assert_equal(st.function(xs, results(st, xs))(*data), results(np, data))
"""


@pytest.mark.extended
def test_tiles_of_odd_lengths_compile_for_arm(tmp_path):
    settings = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    lengths = output_of(ODD_LENGTHS, SYMTENSOR_CACHE_DIR=str(tmp_path), **settings).split()
    assert {int(length).bit_count() for length in lengths} == {1}


LINEAR_ALGEBRA = """
import ctypes, os, numpy as np
from symtensor.codegen.cpu.support.jit import machine_code
if os.environ["WIDTH"] == "64":
    library = ctypes.CDLL(np._core._multiarray_umath.__file__)
    def address(symbol):
        if symbol.startswith(machine_code.SCIPY_PREFIX):
            print(name := symbol.rpartition("_")[2])
            return ctypes.cast(library[f"scipy_{name}_64_"], ctypes.c_void_p).value
    machine_code.provide_finder(address)
import symtensor as st

def results(m, a):
    square, b = a @ a.T + m.eye(a.shape[0]), a[:, :3]
    lower = m.linalg.cholesky(square)
    triangular = getattr(m.linalg, "solve_triangular", lambda a, b, lower: m.linalg.solve(a, b))
    return [
        *m.linalg.slogdet(a), m.linalg.solve(a, b), lower, triangular(lower, b, lower=True),
        abs(m.linalg.eigh(square)[1]), m.linalg.svd(a)[1], abs(m.linalg.qr(a)[0]),
    ]

a = st.matrix("a", "n", "n")
f = st.function([a], results(st, a))
for n in (3, 33, 34, 35, 36, 37, 38, 210):
    data = np.random.default_rng(n).normal(size=(n, n))
    for found, wanted in zip(f(data), results(np, data), strict=True):
        np.testing.assert_allclose(found, wanted, 1e-7, 1e-9)
"""


@pytest.mark.extended
def test_one_machine_code_suits_lapack_of_either_width(tmp_path):
    if not hasattr(ctypes.CDLL(np._core._multiarray_umath.__file__), "scipy_dgetrf_64_"):
        pytest.skip("NumPy was not built with the 64-bit OpenBLAS that stands in for SciPy's")
    called = output_of(LINEAR_ALGEBRA, WIDTH="64", SYMTENSOR_CACHE_DIR=str(tmp_path))
    assert {"dgemm", "dgetrf", "dsyevd", "dgesdd", "dorgqr"} <= set(called.split())
    entries = sorted(tmp_path.iterdir())
    output_of(LINEAR_ALGEBRA, WIDTH="32", SYMTENSOR_CACHE_DIR=str(tmp_path))
    assert sorted(tmp_path.iterdir()) == entries


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Sixteen CPUs. The fixture's function lays out cgroups and sets variables."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    monkeypatch.setattr(processors, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(processors, "_CGROUPS", tmp_path)
    for name in ("SYMTENSOR_THREADS", "NUMBA_NUM_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)

    def threads(files, **settings):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")
        with monkeypatch.context() as patch:
            for name, value in settings.items():
                patch.setenv(name, value)
            processors._quota.cache_clear()
            return processors.thread_count()

    yield threads
    processors._quota.cache_clear()


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("membership", "files", "wanted"),
    [
        ("", {}, 16),
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "5000 100000"}, 1),
        ("0::/", {"cpu.max": "6400000 100000"}, 16),
        ("0::/pod/job", {"pod/cpu.max": "100000 50000", "pod/job/cpu.max": "400000 100000"}, 2),
        ("0::/pod/job", {"other/cpu.max": "100000 100000"}, 16),
        ("4:cpu,cpuacct:/docker/1f\n0::/", version_1("cpu", "400000"), 4),
        ("3:cpuset:/b\n1:cpu:/a", version_1("cpu/a", "200000") | version_1("cpu/b", "1000"), 2),
        ("1:cpu:/", version_1("cpu", "-1"), 16),
    ],
)
def test_threads_keep_to_a_quota(machine, membership, files, wanted):
    assert machine({"membership": membership, **files}) == wanted


def test_threads_keep_to_the_share_that_other_libraries_are_given(machine):
    assert machine({}, OMP_NUM_THREADS="3") == machine({}, OMP_NUM_THREADS="3,2") == 3
    assert machine({}, NUMBA_NUM_THREADS="4", OMP_NUM_THREADS="1") == 4
    assert machine({}, NUMBA_NUM_THREADS="", OMP_NUM_THREADS="2") == 2
    assert {machine({}, OMP_NUM_THREADS=bad) for bad in ("0", "-1", "many", "64")} == {16}
    quota = {"membership": "0::/", "cpu.max": "200000 100000"}
    assert machine(quota, OMP_NUM_THREADS="8") == 2
    assert machine(quota, SYMTENSOR_THREADS="32", OMP_NUM_THREADS="1") == 32
