"""Changes to a lowered program that let more of it run inside kernels, or on more threads."""

from __future__ import annotations

from typing import Any

from symtensor.codegen import ir
from symtensor.codegen.cuda.steps import written_in
from symtensor.codegen.lower import views


def with_early_allocations(block: list[ir.Statement]) -> list[ir.Statement]:
    """Memory whose size a loop does not change is allocated before it, as kernels cannot."""
    result: list[ir.Statement] = []
    for statement in block:
        for inner in ir.blocks_of(statement):
            inner[:] = with_early_allocations(inner)
        if isinstance(statement, ir.For | ir.Parallel | ir.Repeat):
            allocations = [s for s in statement.body if isinstance(s, ir.Allocate)]
            varying = written_in([statement]) if allocations else set()
            early = [s for s in allocations if varying.isdisjoint(ir.reads(s))]
            statement.body = [s for s in statement.body if s not in early]
            result += early
        result.append(statement)
    return result


def with_products_in_memory(
    block: list[ir.Statement], private: list[ir.Buffer], origin: Any = None
) -> list[ir.Statement]:
    """A tile times a larger matrix becomes a Product, which threads can share.

    Unrolled in one thread, it would spill and take many seconds to compile. The new buffers are
    added to `private`.
    """
    result: list[ir.Statement] = []
    for s in block:
        for inner in ir.blocks_of(s):
            own = s.private if isinstance(s, ir.Parallel) else private
            inner[:] = with_products_in_memory(inner, own, getattr(s, "origin", None) or origin)
        if isinstance(s, ir.Assign) and getattr(s.value, "function", None) == "times_matrix":
            tile, matrix, (inner_size, columns), _, *side = s.value.arguments  # type: ignore[union-attr]
            rows = tile.shape[0] if len(tile.shape) == 2 else 1
            left = ir.Buffer(f"{s.target.name}_operand", tile.dtype, (rows, inner_size))
            out = ir.Buffer(f"{s.target.name}_array", tile.dtype, (rows, columns))
            private += [left, out]
            result.append(ir.Store(views.squeezed(views.whole(left)), tile, origin=s.origin))
            matrices = views.whole(out), views.whole(left), matrix.view
            result.append(ir.Product(*matrices, s.target.name, s.origin or origin, *side))
            s.value = ir.Load(views.squeezed(views.whole(out)))
        result.append(s)
    return result
