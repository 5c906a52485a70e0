"""From a function's graph to the kernel IR: the part of compiling that all targets share."""

from __future__ import annotations

from collections.abc import Callable

from symtensor.codegen.ir import Program
from symtensor.codegen.lower.complex.split import split_complex
from symtensor.codegen.lower.kinds import tiles_suited_to
from symtensor.codegen.lower.program import lower
from symtensor.codegen.passes import Roots, run_passes
from symtensor.expr.graph import requirements_of
from symtensor.expr.origin import building_for
from symtensor.expr.size import Requirement
from symtensor.runtime.graph import FunctionGraph


def lower_graph(
    graph: FunctionGraph, target: str, watch: Callable[[str, Roots], None] = lambda *_: None
) -> tuple[Program, list[Requirement]]:
    """The program for "numba" or "cuda", and what it requires of its arguments' sizes.

    `watch` is called with the name of each pass and the roots after it.
    """
    inputs, real = split_complex([*graph.inputs, *graph.shared], graph.roots)
    watch("split_complex", real)
    with tiles_suited_to(real, target):
        for name, roots in run_passes(real, target, graph.has_short_loops, graph.likely_sizes):
            watch(name, roots)
        names = [root.name or root.alias for root in graph.roots]
        names[len(names) - len(graph.updated) :] = (f"new_{x.name}" for x in graph.updated)
        # A statement that serves no node cites no line, even if a later call asked for this code.
        with building_for(None):
            program = lower(inputs, roots, names)
    # A size that seemed to depend on data may have turned out not to.
    found = graph.checkable(requirements_of(roots))
    return program, list(dict.fromkeys([*graph.requirements, *found]))
