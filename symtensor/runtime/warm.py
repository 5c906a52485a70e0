"""The cache of programs, by which a warm start imports and runs neither the compiler nor numba.

An entry holds a module's source, its driver as bytecode, and the keys of its kernels' machine code.
If some of that code has gone, the source is run, which compiles it again.
"""

from __future__ import annotations

import ast
import io
import marshal
import pickle
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from symtensor.codegen.cpu.support.host.driver import Workspaces, empty_for
from symtensor.codegen.cpu.support.host.processors import thread_count
from symtensor.codegen.cpu.support.jit import cache, machine_code
from symtensor.codegen.cpu.support.jit.calling import Kernel, Labelled, as_kernel
from symtensor.expr.leaves import Constant
from symtensor.expr.node import Expr, Node
from symtensor.expr.size import Requirement, Symbol
from symtensor.runtime.graph import FunctionGraph
from symtensor.runtime.graph_key import GraphKey, is_source_unchanged
from symtensor.runtime.loading import Run, executed, file_for, on_complex
from symtensor.runtime.progress import compiling

if TYPE_CHECKING:
    from symtensor.runtime.cpu import CpuProgram

#: An entry may hold constants that the passes have computed, and must not crowd out the others.
_LARGEST_ENTRY = cache.MAX_BYTES // 16
_LABELS = ("name", "note", "alias", "hint")
#: What a driver may take from the support code.
_FOR_DRIVERS = {
    **{x.__name__: x for x in (Workspaces, empty_for, thread_count)},
    **{name: getattr(np, name) for name in (np.dtype(x).name for x in "bhiqBHIQfd")},
    "bool_": np.bool_,
}


class KeptProgram(NamedTuple):
    """What compiling a graph has given."""

    source: str
    entry: str
    requirements: list[Requirement]
    constants: list[np.ndarray]
    #: The module without its kernels, marshalled, and the names that it needs from `_FOR_DRIVERS`.
    driver: tuple[bytes, list[str]] | None
    kernels: dict[str, tuple[str, Labelled]]
    #: Compiling names some nodes, which shows in the key of the next function that has them.
    labels: dict[int, list[str | None]]

    def namespace(self) -> dict[str, Any]:
        """The module's globals."""
        given: dict[str, Any] = {"constants": self.constants, "hosts": []}
        entries = [machine_code.load_kept(key) for key, _ in self.kernels.values()]
        if self.driver is None or None in entries:
            return executed(self.source, given)
        file_for(self.source)
        code, needs = self.driver
        given |= {name: _FOR_DRIVERS[name] for name in needs} | {"__name__": "symtensor_kernels"}
        for (name, (_, parameters)), entry in zip(self.kernels.items(), entries, strict=True):
            given[name] = as_kernel(name, entry or 0, parameters)
        exec(marshal.loads(code), given)
        return given


def start(graph: FunctionGraph, name: str) -> tuple[KeptProgram | CpuProgram, Run]:
    """The compiled program for a graph, from the cache if it is there, and its driver."""
    key = GraphKey(graph, name)
    kept = None if key.text is None else _read(key, graph)
    if kept is not None:
        for position, labels in kept.labels.items():
            for attribute, label in zip(_LABELS, labels, strict=True):
                setattr(key.nodes[position], attribute, label)
        return kept, on_complex(kept.namespace()[kept.entry], graph)

    before = list(map(_labels_of, key.nodes))
    program, run = _compiled(graph, name)
    after = enumerate(map(_labels_of, key.nodes))
    renamed = {position: labels for position, labels in after if labels != before[position]}
    if key.text is not None and not program.module.namespace["hosts"] and is_source_unchanged():
        _write(key, graph, _kept(program, renamed))
    return program, run


def _compiled(graph: FunctionGraph, name: str) -> tuple[CpuProgram, Run]:
    from symtensor.runtime.cpu import CpuProgram

    program: CpuProgram | None = None

    def stage() -> str:
        if program is None:
            return "writing its source"
        done = sum(isinstance(x, Kernel) for x in list(program.namespace.values()))
        total = program.source.splitlines().count("@kernel")
        return f"kernel {min(done + 1, total)} of {total}"

    with compiling(name, stage):
        with machine_code.collecting_rarely():
            program = CpuProgram(graph, name, compiled=True)
            import symtensor.codegen.cpu.support.compiled  # noqa: F401  (numba is many objects)
        return program, program.load()


def _labels_of(node: Node) -> list[str | None]:
    return [getattr(node, attribute) for attribute in _LABELS]


def _kept(program: CpuProgram, labels: dict[int, list[str | None]]) -> KeptProgram:
    module = program.module
    found = {name: x for name, x in program.namespace.items() if isinstance(x, Kernel)}
    kernels = {name: (x.key, x.parameters) for name, x in found.items() if x.key}
    driver = _driver_of(module.source, set(kernels))
    constants = module.namespace["constants"]
    return KeptProgram(
        module.source, module.entry, program.requirements, constants, driver, kernels, labels
    )


def _driver_of(source: str, kernels: set[str]) -> tuple[bytes, list[str]] | None:
    """The module without its kernels and what only they use, unless it needs numba even so."""
    imported: set[str] = set()
    used: set[str] = set()
    body = []
    for s in ast.parse(source).body:
        if isinstance(s, ast.ImportFrom):
            imported.update(alias.name for alias in s.names)
        elif getattr(s, "name", None) not in kernels:
            names = {x.id for x in ast.walk(s) if isinstance(x, ast.Name)}
            if isinstance(s, ast.Assign) and "libm" in names & imported:
                imported |= names
            else:
                body.append(s)
                used |= names
    needs = sorted(used & imported)
    if not all(name in _FOR_DRIVERS for name in needs):
        return None
    return marshal.dumps(compile(ast.Module(body, []), file_for(source), "exec")), needs


def _held(key: GraphKey, graph: FunctionGraph) -> list[Any]:
    """What an entry refers to by its position here, since the graph has it."""
    ops = (node.op for node in key.nodes if isinstance(node, Expr))
    arrays = (op.value for op in ops if isinstance(op, Constant) and op.value.flags.c_contiguous)
    return [*graph.sizes, *(array.ravel() for array in arrays)]


def _identity(value: Symbol | np.ndarray) -> Hashable:
    if isinstance(value, Symbol):
        return value
    return value.ctypes.data, value.dtype, value.shape, value.strides


def _write(key: GraphKey, graph: FunctionGraph, kept: KeptProgram) -> None:
    positions = {_identity(x): i for i, x in enumerate(_held(key, graph))}
    if sum(x.nbytes for x in kept.constants if _identity(x) not in positions) > _LARGEST_ENTRY:
        return

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            is_held = isinstance(value, Symbol | np.ndarray)
            return positions.get(_identity(value)) if is_held else None

    file = io.BytesIO()
    # Under later protocols an array would be a view of the entry, whose bytes are not aligned.
    Pickler(file, protocol=4).dump(kept)
    cache.write(_place(key), file.getvalue())


def _read(key: GraphKey, graph: FunctionGraph) -> KeptProgram | None:
    """The cache has checked that the entry is intact, and that only this user could write it."""
    content = cache.read(_place(key))
    if content is None:
        return None
    held = _held(key, graph)

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, position: int) -> Any:
            return held[position]

    return Unpickler(io.BytesIO(content)).load()


def _place(key: GraphKey) -> str:
    # SciPy computes some of the constants that the passes fold.
    scipy = machine_code.version_of("scipy", "version.py")
    return machine_code.key_of(f"the program {key.text} {scipy}")
