"""Builds CUDA text with g++ and runs it on the host; also compiles it with NVRTC."""

import ctypes
import functools
import hashlib
import os
import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

HERE = Path(__file__).parent
#: Set, together with LD_PRELOAD, in a process that is to run kernels under the sanitizers.
SANITIZE = "SYMTENSOR_TEST_SANITIZE"

_folder = tempfile.TemporaryDirectory(prefix="symtensor-emulator-")
_KERNEL = re.compile(
    r'^extern "C" __global__ void __launch_bounds__\((\d+)\)\s+(\w+)\(([^)]*)\)', re.MULTILINE
)
_PARAMETER = re.compile(r"\s*(const )?(\w+)(\*?)(?: __restrict__)? (\w+)")
#: The least optimisation with which g++ fuses multiply-adds as NVRTC does, in tiles too.
_CONTRACTING = ["-O1", "-fpeel-loops", "-fexpensive-optimizations", "-ffp-contract=fast"]
_PROCESSOR = ["-march=native", "-mtune=generic"]
_VERDICTS = {1: "a shuffle that part of a warp missed", 2: "a barrier that part of a block missed"}


class Parameter(NamedTuple):
    name: str
    spelling: str
    is_pointer: bool

    @property
    def dtype(self):
        return np.dtype({"float": "float32"}.get(self.spelling, self.spelling))


class Kernel(NamedTuple):
    name: str
    most_threads: int
    parameters: list
    entry: object
    spoil_shared_memory: object

    def run(self, blocks, threads, words, backward):
        """`words` has 8 bytes for each parameter."""
        addresses = (ctypes.c_void_p * len(words))(*map(ctypes.addressof, words))
        self.spoil_shared_memory()
        verdict = _runtime().emulate(self.entry, addresses, blocks, threads, backward)
        if verdict:
            raise RuntimeError(f"{self.name} has {_VERDICTS[verdict]}")


def _build(text, *options):
    path = Path(_folder.name, hashlib.sha256(text.encode()).hexdigest()[:16] + ".so")
    if os.environ.get(SANITIZE):
        options += ("-fsanitize=address,undefined", "-fno-sanitize-recover=all")
    command = ["g++", "-std=c++17", "-shared", "-fPIC", "-pipe", *options, "-xc++", "-", "-o", path]
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    built = subprocess.run(command, input=text, text=True, capture_output=True, env=environment)
    if built.returncode:
        raise RuntimeError(f"g++ failed:\n{built.stderr[:3000]}")
    return str(path)


@functools.cache
def _runtime():
    # PyDLL keeps the GIL, so that concurrent launches take turns.
    return ctypes.PyDLL(_build((HERE / "emulator.cpp").read_text(), "-O1"), ctypes.RTLD_GLOBAL)


@functools.cache
def build(source):
    """The kernels of a CUDA file, by name."""
    found, entries = {}, []
    for threads, name, text in _KERNEL.findall(source):
        parts = (_PARAMETER.fullmatch(part).groups() for part in text.split(",") if part)
        parameters = [Parameter(label, kind, bool(star)) for _, kind, star, label in parts]
        values = (f"*({p.spelling}{'*' * p.is_pointer}*)a[{i}]" for i, p in enumerate(parameters))
        entries.append(f'extern "C" void enter_{name}(void** a) {{ {name}({", ".join(values)}); }}')
        found[name] = (int(threads), parameters)
    _runtime()
    options = ["-include", HERE / "emulator.h", "-nostdinc", "-fno-exceptions", "-Wl,-Bsymbolic"]
    if not os.environ.get(SANITIZE):
        options += [*_CONTRACTING, *_PROCESSOR]
    library = ctypes.PyDLL(_build("\n".join([source, *entries]), *options))
    return {
        name: Kernel(name, *found[name], library[f"enter_{name}"], library.spoil_shared_memory)
        for name in found
    }


class Compiled(NamedTuple):
    #: It reports any spills.
    log: str
    ptx: str


@functools.cache
def compile_with_nvrtc(source, architecture, options):
    """Compile to machine code as CuPy would."""
    from cuda.bindings import nvrtc

    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernels.cu", 0, [], [])
    flags = [*options, f"-arch={architecture}", "-ftz=true", "--ptxas-options=-v"]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [flag.encode() for flag in flags])
    log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
    nvrtc.nvrtcGetProgramLog(program, log)
    ptx = b" " * (nvrtc.nvrtcGetPTXSize(program)[1] or 0)
    nvrtc.nvrtcGetPTX(program, ptx)
    nvrtc.nvrtcDestroyProgram(program)
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise RuntimeError(f"NVRTC failed for {architecture}:\n{log.decode()[:3000]}")
    return Compiled(log.decode(), ptx.decode())
