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
from symtensor.runtime.arguments import Signature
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
    _backend: str
    _run: Run
    _signature: Signature

    def export(self, path: Destination, example: Sequence[Any] | None = None) -> None:
        """Write a module that runs without symtensor, and defines a function called `self.name`.

        It holds copies of the constants and of the shared values as they are now. Run as a script,
        it checks itself against values recorded now, and its gradients against finite differences.
        It does so on `example`, a tuple of arguments which it then holds too, or on made-up ones.
        """
        from symtensor.review.export import export
        from symtensor.runtime.cpu import CpuProgram

        if not isinstance(example, tuple | list | None):
            raise located(
                TypeError, f"example is a tuple of arguments, not {type(example).__name__}"
            )
        count, own = len(self._graph.inputs), self._run
        if self._backend == "cupy":
            own = CpuProgram(self._graph, self.name, compiled=True).load()

        def run(arrays: list[np.ndarray]) -> list[np.ndarray]:
            checked = self._signature.arrays(arrays[:count], {})
            return [np.asarray(x) for x in own(*checked, *arrays[count:])]

        arguments = None if example is None else self._signature.arrays(example, {})
        export(self._model(), path, run, arguments)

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
