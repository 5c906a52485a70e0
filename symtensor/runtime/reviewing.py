"""The methods of a compiled function that serve its reader, rather than its caller."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from symtensor.expr.graph import toposort
from symtensor.expr.origin import located
from symtensor.expr.primitives.collectives import is_collective
from symtensor.expr.size import Symbol
from symtensor.runtime.graph import FunctionGraph
from symtensor.runtime.pairing import Pairing

if TYPE_CHECKING:
    from symtensor.review.files import Destination
    from symtensor.review.model import Model

Run = Callable[..., Sequence[Any]]


class Reviewable:
    """Works on the numba source of a graph, whichever back end runs that graph."""

    name: str
    _graph: FunctionGraph

    def export(self, path: Destination) -> None:
        """Write a module that runs without symtensor, and defines a function called `self.name`.

        It holds copies of the constants and of the shared values as they are now.
        """
        from symtensor.review.export import export

        export(self._model(), path)

    def report(self, path: Destination, sizes: Mapping[str, int] | None = None) -> None:
        """Write one HTML page of the model beside its kernels, their loops and their memory.

        `sizes` gives the named sizes for which the page first shows memory. Others start at 100.
        """
        from symtensor.review.report import report

        report(self._model(), path, sizes or {})

    @functools.cached_property
    def njit(self) -> Any:
        """The same function on one thread, as a numba function that `@njit` code can call.

        Among its outputs a list becomes a tuple, and a dict a named tuple.
        """
        from symtensor.review.njit import as_dispatcher

        return as_dispatcher(self._model())

    def _model(self) -> Model:
        from symtensor.review.model import Model
        from symtensor.runtime.cpu import CpuProgram

        graph = self._graph
        program = CpuProgram(graph, self.name, compiled=True)
        return Model(
            name=self.name,
            inputs=graph.inputs,
            shared=graph.shared,
            updated=graph.updated,
            roots=graph.roots,
            structure=graph.structure,
            sizes=graph.sizes,
            requirements=program.requirements,
            paired=Pairing(graph.inputs, graph.roots).groups,
            module=program.module,
        )


def reporting_nans(
    run: Run, graph: FunctionGraph, bind: Callable[[Sequence[Any]], dict[Symbol, int]]
) -> Run:
    """`run`, followed by a search for the cause of any NaN in its results."""
    from symtensor.review.nans import has_nan, report_nan

    if any(map(is_collective, toposort(graph.roots))):
        reason = "it repeats the call, which one rank cannot do alone; debug with one process"
        raise located(ValueError, f"debug=True cannot be used with st.distributed: {reason}")

    def checked(*arrays: np.ndarray) -> Sequence[Any]:
        results = run(*arrays)
        if any(map(has_nan, results)):
            leaves = dict(zip([*graph.inputs, *graph.shared], arrays, strict=True))
            report_nan(graph.roots, leaves, bind(arrays))
        return results

    return checked
