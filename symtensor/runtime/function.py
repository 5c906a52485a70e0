"""Function: a graph, compiled for a back end and callable on arrays."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from symtensor.expr import state, tree
from symtensor.expr.evaluate import evaluate
from symtensor.expr.graph import toposort
from symtensor.expr.origin import located
from symtensor.runtime.arguments import Signature
from symtensor.runtime.graph import FunctionGraph
from symtensor.runtime.limits import refuse_if_too_large
from symtensor.runtime.pairing import Pairing
from symtensor.runtime.progress import compiling
from symtensor.runtime.reviewing import Reviewable, reporting_nans
from symtensor.runtime.variants import variants_of


class Function(Reviewable):
    """A compiled function of arrays. `symtensor.function` makes them."""

    def __init__(
        self,
        graph: FunctionGraph,
        backend: str,
        name: str,
        debug: bool = False,
        fixes_sizes: bool = True,
    ) -> None:
        if backend not in ("numba", "cupy", "numpy", "python"):
            known = '"numba", "cupy", "numpy" or "python"'
            raise located(ValueError, f"backend is {known}, not {backend!r}")
        backend = "python" if debug else backend
        if backend in ("numba", "cupy"):
            refuse_if_too_large(graph.roots)
        self._graph, self._backend, self.name, self._debug = graph, backend, name, debug
        self._fixes_sizes = fixes_sizes
        self._signature = Signature(name, graph.inputs, graph.sizes, graph.requirements)
        self._shared, self._updated = graph.shared, graph.updated
        self._access = frozenset(graph.shared), frozenset(graph.updated)
        self._count = len(graph.roots) - len(graph.updated)
        self._pack = _packer(graph.structure)
        self._scalars = [i for i, x in enumerate(graph.roots[: self._count]) if not x.shape]
        self._run: Callable[..., Sequence[np.ndarray]]
        if backend == "numpy":
            self._order = toposort(graph.roots)
            self._run = self._evaluate
        elif backend == "cupy":
            from symtensor.runtime.cuda.backend import CudaProgram

            with compiling(name, lambda: "for the GPU"):
                self._program: Any = CudaProgram(graph, name)
                self._signature, self._run = self._program.signature(), self._program.load()
        elif backend == "numba" and (variants := variants_of(graph, name, fixes_sizes)):
            self._program = self._run = variants
        elif backend == "numba":
            from symtensor.runtime.warm import start

            self._program, self._run = start(graph, name)
            self._signature.requirements = self._program.requirements
        else:
            from symtensor.runtime.cpu import CpuProgram

            self._program = CpuProgram(graph, name, compiled=False)
            self._signature.requirements = self._program.requirements
            self._run = self._program.load()
        self._signature.pairing = Pairing(graph.inputs, graph.roots)
        if debug:
            self._run = reporting_nans(self._run, graph, self._signature.bind)

    @property
    def source(self) -> str:
        """The text that runs. If that depends on a named size, it is what the latest call ran."""
        if self._backend == "numpy":
            raise AttributeError('backend="numpy" evaluates the graph, so it has no source')
        return self._program.source

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        arrays = self._signature.arrays(args, kwargs)
        if self._updated:
            with state.Turn(*self._access):
                results = list(self._run(*arrays, *self._shared_values()))
                state.commit(self._updated, results[self._count :])
            del results[self._count :]
        elif self._shared:
            results = list(self._run(*arrays, *self._shared_values()))
        else:
            results = list(self._run(*arrays))
        for i in self._scalars:
            results[i] = results[i][()]
        return self._pack(results)

    def _caller_for(self, args: Sequence[Any]) -> Callable[..., Any]:
        """The cheapest way to call this on arguments of the same types and shapes, in C order."""
        is_clean = all(map(operator.is_, self._signature.arrays(args, {}), args))
        return self._unchecked if is_clean and not (self._shared or self._updated) else self

    def _unchecked(self, *arrays: np.ndarray) -> Any:
        results = list(self._run(*arrays))
        for i in self._scalars:
            results[i] = results[i][()]
        return self._pack(results)

    def _shared_values(self) -> Iterable[Any]:
        values = state.read(self._shared)
        return values if self._backend == "cupy" else map(np.asarray, values)

    def _evaluate(self, *arrays: np.ndarray) -> list[np.ndarray]:
        graph = self._graph
        leaves = dict(zip([*graph.inputs, *graph.shared], arrays, strict=True))
        return evaluate(self._order, graph.roots, leaves, self._signature.bind(arrays))

    def __reduce__(self) -> tuple[Any, ...]:
        return Function, (self._graph, self._backend, self.name, self._debug, self._fixes_sizes)

    def __repr__(self) -> str:
        outputs = self._graph.structure.fill(_Shown(x.type) for x in self._graph.roots)
        return f"<Function {self._signature} -> {outputs!r}>"


class _Shown(str):
    __slots__ = ()

    def __repr__(self) -> str:
        return str.__str__(self)


def _packer(structure: tree.Structure) -> Callable[[list[Any]], Any]:
    is_flat = all(child == tree.LEAF for child in structure.children) and not structure.keys
    return structure.kind if is_flat and structure.kind in (list, tuple) else structure.fill


def function(
    inputs: Any,
    outputs: Any,
    *,
    updates: Any = None,
    givens: Any = None,
    backend: str = "numba",
    name: str | None = None,
    on_singular: str = "raise",
    debug: bool = False,
) -> Function:
    """Compile `outputs`, an expression or a nested container of them, as a function of `inputs`.

    `updates` maps shared variables to new values, which are all assigned once a call has
    succeeded. `givens` replaces expressions first, as a Patch does. `backend` is "numba", "cupy"
    (a GPU), "numpy" (the reference evaluator) or "python" (the emitted source, uncompiled). With
    `on_singular="nan"`, a failed factorisation gives NaN instead of raising. With `debug`, the
    back end is "python", and a NaN in the results raises a FloatingPointError that says which
    line made it, and in which step of which loop.
    """
    graph = FunctionGraph(inputs, outputs, updates, givens, on_singular)
    return Function(graph, backend, _name(name), debug)


def emit(inputs: Any, outputs: Any, target: str = "numba", *, name: str | None = None) -> str:
    """The source that `function` would compile, without compiling it."""
    return source_for(FunctionGraph(inputs, outputs), _name(name), target)


def source_for(graph: FunctionGraph, name: str, target: str) -> str:
    """The source of a graph for "numba" or "cuda"."""
    if target == "cuda":
        from symtensor.runtime.cuda.backend import CudaProgram

        return CudaProgram(graph, name).source
    if target != "numba":
        raise located(ValueError, f'target is "numba" or "cuda", not {target!r}')
    from symtensor.runtime.cpu import CpuProgram

    return CpuProgram(graph, name, compiled=True).source


def _name(name: Any) -> str:
    if name is not None and not isinstance(name, str):
        raise located(TypeError, f"a function's name must be a string, not {name!r}")
    return name or "main"
