"""From an emitted module's text to its driver, as a callable."""

from __future__ import annotations

import hashlib
import linecache
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symtensor.runtime.graph import FunctionGraph

Run = Callable[..., Sequence[np.ndarray]]


def file_for(source: str) -> str:
    """The name of a file in which tracebacks and debuggers find `source`."""
    filename = f"<symtensor {hashlib.blake2b(source.encode(), digest_size=6).hexdigest()}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(True), filename)
    return filename


def executed(source: str, namespace: dict[str, Any]) -> dict[str, Any]:
    """Run a module in `namespace`. That compiles its kernels, or finds them on disk."""
    namespace["__name__"] = "symtensor_kernels"
    exec(compile(source, file_for(source), "exec"), namespace)
    return namespace


def on_complex(driver: Run, graph: FunctionGraph) -> Run:
    """`driver`, which knows complex numbers as pairs of real ones, for the graph's own dtypes."""
    complex_inputs = [x.dtype.kind == "c" for x in (*graph.inputs, *graph.shared)]
    complex_outputs = [x.dtype.kind == "c" for x in graph.roots]
    if not any(complex_inputs + complex_outputs):
        return driver
    from symtensor.codegen.lower.complex.split import as_complex, as_packed

    def on_pairs(*arrays: np.ndarray) -> list[np.ndarray]:
        inputs = zip(arrays, complex_inputs, strict=True)
        results = driver(*(as_packed(x) if is_complex else x for x, is_complex in inputs))
        outputs = zip(results, complex_outputs, strict=True)
        return [as_complex(x) if is_complex else x for x, is_complex in outputs]

    return on_pairs
