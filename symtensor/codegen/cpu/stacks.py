"""Routines over stacks on the CPU: their scratch memory, and their shares for threads."""

from __future__ import annotations

from symtensor import costs
from symtensor.codegen import ir
from symtensor.codegen.lower.stacked import part_of, with_scratch
from symtensor.expr import size as sizes
from symtensor.expr.dtypes import INT64


def with_stacks_prepared(block: list[ir.Statement]) -> list[ir.Statement]:
    """The outermost statements of a program, with each long stack in chunks."""
    shared = [_in_chunks(s) if isinstance(s, ir.Stacked) else s for s in block]
    return with_scratch(shared, lambda recipe: recipe.cpu_scratch)


def _in_chunks(s: ir.Stacked) -> ir.Statement:
    recipe, problems = s.recipe, s.out.shape[0]
    if sizes.computed_in([*s.out.shape, *s.source.shape]):
        return s
    grains = sizes.floor_divide(costs.STACK_CHUNK_COST, recipe.grain * recipe.cost + 1) + 1
    size = recipe.grain * grains
    if sizes.is_at_least(size, problems) or problems == 1:
        return s
    chunk = ir.Local("chunk", INT64)
    one = part_of(s, size * chunk.dim, sizes.minimum(size, problems - size * chunk.dim))
    chunks, title = sizes.floor_divide(problems + size - 1, size), f"{recipe.function}: in chunks"
    cost = problems * recipe.cost
    return ir.Parallel(chunk, chunks, [one], [], recipe.function, title, s.origin, cost)
