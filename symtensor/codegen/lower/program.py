"""From a graph to a Program of the kernel IR."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from symtensor.codegen.ir import Buffer, Program, View
from symtensor.codegen.lower import views
from symtensor.codegen.lower.control import lower_compound
from symtensor.codegen.lower.fusion import Plan
from symtensor.codegen.lower.hints import hint
from symtensor.codegen.lower.regions import lower_region
from symtensor.codegen.lower.rounding import rounding_of
from symtensor.codegen.lower.scope import Scope
from symtensor.expr.node import Expr
from symtensor.loop.naming import name_graph


def lower(inputs: Sequence[Expr], roots: Sequence[Expr], names: Sequence[str | None]) -> Program:
    """The program that computes prepared `roots`, each into an array of its own."""
    labels = [
        name or x.name or ("result" if len(roots) == 1 else f"result_{position}")
        for position, (x, name) in enumerate(zip(roots, names, strict=True))
    ]
    name_graph(roots, labels)
    scope = Scope(rounding=rounding_of(roots))
    arguments = [Buffer(hint(x), x.dtype, x.shape, "input") for x in inputs]
    scope.views.update(zip(inputs, map(views.whole, arguments), strict=True))

    @functools.cache
    def output(position: int) -> View:
        x = roots[position]
        return views.whole(scope.buffer(labels[position], x.dtype, scope.shape(x.shape), "output"))

    positions = range(len(roots))
    places = {position: functools.partial(output, position) for position in positions}
    lower_region(scope, Plan(roots, None, positions, {}), places, lower_compound)
    return Program(arguments, [output(position).buffer for position in positions], scope.block)
