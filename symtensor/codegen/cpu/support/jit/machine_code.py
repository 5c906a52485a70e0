"""Turns LLVM modules into machine code for this CPU, and loads it, from the cache if it can.

Loading needs only LLVM. numba takes longer to import than a warm start takes in all, so it waits
until something must be built.
"""

import contextlib
import ctypes
import functools
import gc
import hashlib
import importlib.util
import os
import platform
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm
import numpy as np

from . import cache

# A fork waits for a compilation to end, or its child would inherit locks that nobody releases.
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )

#: The symbols of BLAS and LAPACK go on with the library and the routine, as in "blas_dgemm".
SCIPY_PREFIX = "symtensor_scipy_"
_NUMBA_SETTINGS = ("CPU_NAME", "CPU_FEATURES", "ENABLE_AVX", "BOUNDSCHECK")
_YOUNG_OBJECTS = 50_000

_addresses: dict[str, int] = {}
_finders: list[Callable[[str], int | None]] = []


def provide_finder(find: Callable[[str], int | None]) -> None:
    """Have `find` asked for the address of each function that code calls and LLVM does not know.

    This lets a slow import, or a compilation, wait until some kernel, cached or new, needs it.
    """
    _finders.append(find)


def link(symbol: str) -> bool:
    """Make sure that LLVM knows the function `symbol`, if any finder does, and say whether."""
    for find in (*_finders, _scipy_routine, _kept_subroutine):
        if not llvm.address_of_symbol(symbol) and (address := find(symbol)):
            llvm.add_symbol(symbol, address)
    return bool(llvm.address_of_symbol(symbol))


def _scipy_routine(symbol: str) -> int | None:
    if not symbol.startswith(SCIPY_PREFIX):
        return None
    library, name = symbol.removeprefix(SCIPY_PREFIX).split("_")
    capsule = importlib.import_module(f"scipy.linalg.cython_{library}").__pyx_capi__[name]
    label = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    signature = label(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    return pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, signature)


def _kept_subroutine(symbol: str) -> int | None:
    """A subroutine's symbol is its description, so the cache can serve it without its module."""
    return load_kept(key_of(symbol))


def version() -> str:
    """Tell this copy of the package from others, which may live in the same process."""
    return hashlib.sha256(_SOURCE_DIGEST).hexdigest()[:16]


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """Hold the locks that any use of numba's compiler or of LLVM needs."""
    from numba.core.compiler_lock import global_compiler_lock

    with _lock, global_compiler_lock:
        yield


def load(description: str | None, build: Callable[[str], llvm.ModuleRef]) -> int:
    """Return the address of the function `name` in the module that `build(name)` makes.

    `description` must say all that the code depends on, other than this package, the libraries
    and the CPU. Code with the description None is built every time.
    """
    key = key_of(os.urandom(16).hex() if description is None else description)
    with _lock:
        # Building a kernel may be what registers the C functions that it calls.
        return load_kept(key) or _load_new(key, build, cacheable=description is not None)


def key_of(description: str) -> str:
    """Return the key in the cache of what `description` describes, for this machine."""
    return hashlib.sha256(_environment() + description.encode()).hexdigest()


def load_kept(key: str) -> int | None:
    """Return the address of code that was built before, if it and all that it calls are at hand."""
    with _lock:
        if key not in _addresses:
            entry = cache.read(key)
            if entry is None or _missing_symbols(entry):
                return None
            _add(key, entry)
        return _addresses[key]


def _load_new(key: str, build: Callable[[str], llvm.ModuleRef], cacheable: bool) -> int:
    name = f"symtensor_{key}"
    with compiling():
        with collecting_rarely():
            module = build(name)
        optimise(module, name)
        entry = " ".join(_imports(module)).encode() + b"\n" + target_machine().emit_object(module)
        if missing := _missing_symbols(entry):
            raise NameError(f"a kernel calls {', '.join(missing)}, which no library provides")
        if cacheable and not _holds_addresses(module):
            cache.write(key, entry)
        return _add(key, entry)


def _add(key: str, entry: bytes) -> int:
    engine = _engine()
    engine.add_object_file(llvm.ObjectFileRef.from_data(entry.partition(b"\n")[2]))
    engine.finalize_object()
    _addresses[key] = engine.get_function_address(f"symtensor_{key}")
    return _addresses[key]


@contextlib.contextmanager
def collecting_rarely() -> Iterator[None]:
    """Compiling makes many objects that stay alive, which the collector would visit in vain.

    This is for work in Python. While LLVM works, only other threads would gather garbage.
    """
    with _lock:  # so that neither a fork nor another compilation keeps the change
        young, *older = gc.get_threshold()
        try:
            gc.set_threshold(young and max(young, _YOUNG_OBJECTS), *older)
            yield
        finally:
            gc.set_threshold(young, *older)


def optimise(module: llvm.ModuleRef, name: str) -> None:
    """Optimise `module`, of which only the function `name` is used from outside."""
    for value in [*module.functions, *module.global_variables]:
        if not value.is_declaration and value.name != name and not value.name.startswith("llvm."):
            value.linkage = "internal"
    module.verify()
    # Kernels spell out their SIMD, so the vectorisers would only cost time.
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = False
    options.slp_vectorization = False
    builder = llvm.create_pass_builder(target_machine(), options)
    builder.getModulePassManager().run(module, builder)


def _imports(module: llvm.ModuleRef) -> list[str]:
    values = [*module.functions, *module.global_variables]
    declared = [value.name for value in values if value.is_declaration]
    return [name for name in declared if not name.startswith("llvm.")]


def _missing_symbols(entry: bytes) -> Sequence[str]:
    """List the imports that cannot be found. LLVM would abort the process over one of them."""
    _engine()  # shows LLVM the symbols of this process
    # LLVM's own intrinsics may call the C maths library too, for which `pow` stands.
    names = ["pow", *entry.partition(b"\n")[0].decode().split()]
    return [name for name in names if not link(name)]


def _holds_addresses(module: llvm.ModuleRef) -> bool:
    """Say whether numba wrote an address into the code, which another process cannot use."""
    return any(value.name.startswith("numba.dynamic.globals") for value in module.global_variables)


@functools.cache
def _settings() -> tuple[str, str, str, object]:
    """Return the triple, name and features of the CPU, and whether to check bounds.

    numba's settings decide these, but it need not be asked unless the user has made some.
    """
    is_set = any(f"NUMBA_{name}" in os.environ for name in _NUMBA_SETTINGS)
    if not is_set and not os.path.exists(".numba_config.yaml"):
        with contextlib.suppress(RuntimeError):  # some systems do not tell the features
            features = llvm.get_host_cpu_features().flatten()
            return llvm.get_process_triple(), llvm.get_host_cpu_name(), features, None
    from numba.core import config
    from numba.core.registry import cpu_target

    return *cpu_target.target_context.codegen().magic_tuple(), config.BOUNDSCHECK


def cpu() -> tuple[str, str, str]:
    """Return the triple, name and features of the CPU that code is made for."""
    return _settings()[:3]


def _new_target_machine() -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple, name, features = cpu()
    target = llvm.Target.from_triple(triple)
    relocation = "static" if target.name.startswith("x86") else "default"
    return target.create_target_machine(
        cpu=name, features=features, opt=2, reloc=relocation, codemodel="jitdefault", jit=True
    )


target_machine = functools.cache(_new_target_machine)


@functools.cache
def _engine() -> llvm.ExecutionEngine:
    machine = _new_target_machine()  # the engine takes it over
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)


def _source_digest() -> bytes:
    digest = hashlib.sha256()
    paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    for path in paths:
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    # Without the source, as in a frozen application, nothing shows which version wrote an entry.
    return digest.digest() if paths else os.urandom(16)


# Read on import, so that it describes the code that runs even if the files change later.
_SOURCE_DIGEST = _source_digest()


@functools.cache
def version_of(package: str, file: str) -> str:
    """Return the text of the file that holds a package's version, or else import it and ask."""
    spec = importlib.util.find_spec(package)
    if spec is not None and spec.origin is not None:
        with contextlib.suppress(OSError):
            return Path(spec.origin).with_name(file).read_text(encoding="utf-8")
    return str(importlib.import_module(package).__version__)


@functools.cache
def _environment() -> bytes:
    versions = (
        sys.version,
        version_of("numba", "_version.py"),
        llvmlite.__version__,
        np.__version__,
    )
    settings = (platform.machine(), _settings(), object.__basicsize__)
    return _SOURCE_DIGEST + repr((versions, settings)).encode()
