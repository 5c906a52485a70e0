"""A test that takes `cupy` runs on the emulator (`cuda_host`) and on a GPU (`gpu`)."""

import os
import subprocess
import sys

import pytest

from symtensor.runtime.cuda.backend import load_cupy
from tests.helpers.cuda import emulator, strict_cupy
from tests.helpers.programs import find_program, missing


@pytest.fixture
def emulated(monkeypatch, request):
    """The stand-in as `cupy`. Whatever it loads must also compile with NVRTC."""
    find_program("g++")
    if sys.platform != "linux":
        pytest.skip("NVRTC is installed on Linux only")
    monkeypatch.setitem(sys.modules, "cupy", strict_cupy)
    monkeypatch.setitem(sys.modules, "cupyx", strict_cupy.cupyx)
    # Tests take turns, as NVRTC is the slowest part of them.
    architecture = ("sm_80", "sm_90")[len(request.node.name) % 2]
    wanted = () if emulator.SANITIZE in os.environ else (architecture,)
    monkeypatch.setattr(strict_cupy.settings, "architectures", wanted)
    monkeypatch.setattr(strict_cupy.settings, "backward", False)
    return strict_cupy


@pytest.fixture
def sanitized(emulated):
    """The environment of a process whose kernels run under AddressSanitizer and UBSan."""
    library = subprocess.check_output(["g++", "-print-file-name=libasan.so"], text=True).strip()
    if not os.path.isabs(library):
        missing("a g++ that has AddressSanitizer")
    settings = {emulator.SANITIZE: "1", "LD_PRELOAD": library, "ASAN_OPTIONS": "detect_leaks=0"}
    return os.environ | settings


@pytest.fixture(
    params=[
        pytest.param("emulated", marks=pytest.mark.cuda_host),
        pytest.param("device", marks=pytest.mark.gpu),
    ]
)
def cupy(request):
    if request.param == "emulated":
        return request.getfixturevalue("emulated")
    try:
        return load_cupy()
    except (ImportError, RuntimeError) as error:
        pytest.skip(str(error).partition(":")[0])
