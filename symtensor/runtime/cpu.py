"""The CPU back end: from a function's graph to its source, and from that to a callable."""

from __future__ import annotations

import hashlib
import linecache
from collections.abc import Callable, Sequence

import numpy as np

from symtensor.codegen.cpu.module import write_module
from symtensor.codegen.lower.complex.split import as_complex, as_packed
from symtensor.runtime.graph import FunctionGraph
from symtensor.runtime.lowering import lower_graph


class CpuProgram:
    """The emitted module for a graph. Unless `compiled`, its kernels run as plain Python."""

    def __init__(self, graph: FunctionGraph, name: str, compiled: bool) -> None:
        arguments = [*graph.inputs, *graph.shared]
        self._complex = [[x.dtype.kind == "c" for x in xs] for xs in (arguments, graph.roots)]
        program, self.requirements = lower_graph(graph, "numba")
        self.module = write_module(program, name, compiled)
        self.source = self.module.source

    def load(self) -> Callable[..., Sequence[np.ndarray]]:
        """Run the module, which compiles its kernels or finds them on disk; return its driver."""
        filename = f"<symtensor {hashlib.blake2b(self.source.encode(), digest_size=6).hexdigest()}>"
        # Tracebacks and debuggers find the text here.
        linecache.cache[filename] = (len(self.source), None, self.source.splitlines(True), filename)
        namespace = {"__name__": "symtensor_kernels", **self.module.namespace}
        exec(compile(self.source, filename, "exec"), namespace)
        driver = namespace[self.module.entry]
        complex_inputs, complex_outputs = self._complex
        if not any(complex_inputs + complex_outputs):
            return driver

        def on_pairs(*arrays: np.ndarray) -> list[np.ndarray]:
            inputs = zip(arrays, complex_inputs, strict=True)
            results = driver(*(as_packed(x) if is_complex else x for x, is_complex in inputs))
            outputs = zip(results, complex_outputs, strict=True)
            return [as_complex(x) if is_complex else x for x, is_complex in outputs]

        return on_pairs
