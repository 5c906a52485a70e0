"""The CPU back end: from a function's graph to its source, and from that to a callable."""

from __future__ import annotations

from typing import Any

from symtensor.codegen.cpu.module import write_module
from symtensor.expr.origin import building_for
from symtensor.runtime.graph import FunctionGraph
from symtensor.runtime.loading import Run, executed, on_complex
from symtensor.runtime.lowering import lower_graph


class CpuProgram:
    """The emitted module for a graph. Unless `compiled`, its kernels run as plain Python."""

    def __init__(self, graph: FunctionGraph, name: str, compiled: bool) -> None:
        self._graph = graph
        program, self.requirements = lower_graph(graph, "numba")
        with building_for(None):  # as in lowering
            self.module = write_module(program, name, compiled)
        self.source = self.module.source
        #: The module's globals, which fill up as it is loaded.
        self.namespace: dict[str, Any] = dict(self.module.namespace)

    def load(self) -> Run:
        """Run the module, and return its driver."""
        executed(self.source, self.namespace)
        return on_complex(self.namespace[self.module.entry], self._graph)
