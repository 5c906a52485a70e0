"""Which batched loops are split into single rows, each for a thread or a block of its own."""

from __future__ import annotations

from symtensor import costs
from symtensor.codegen.cuda.steps import guess
from symtensor.codegen.stacked.recipes import recipe_for
from symtensor.expr.graph import Compound, all_nodes
from symtensor.expr.node import Expr
from symtensor.expr.primitives.factorisations import Factorisation
from symtensor.expr.primitives.products import Matmul
from symtensor.expr.primitives.routines import MatrixFormula, StackedOp
from symtensor.expr.size import Dim, computed_in
from symtensor.loop.loop import Loop


def rows_per_block(loop: Loop, rows: Dim) -> int | None:
    """One row, unless a step of one row is work enough for the whole device."""
    inner = [node for node in loop.body.nodes if isinstance(node, Compound)]
    results = [x for node in inner for body in node.bodies for x in body.results]
    outside = set(all_nodes([x for node in inner for x in node.deps]))
    in_steps = [x for x in all_nodes(results) if isinstance(x, Expr) and x not in outside]
    # Memory that is sized step by step needs the driver, which would then take one row at a time.
    if any(computed_in(x.shape) or x.op.is_opaque for x in in_steps):
        return None
    return 1 if all(map(_is_small, in_steps)) else None


def _is_small(x: Expr) -> bool:
    if isinstance(x.op, StackedOp):
        recipe = recipe_for(x.op, x.inputs[0].shape, x.inputs[0].dtype)
        return recipe.suits_a_block and guess(x.size) <= costs.GPU_BLOCK_ELEMENTS
    is_cubic = isinstance(x.op, Matmul | Factorisation | MatrixFormula)
    work = guess(x.size * x.inputs[0].shape[-1] if is_cubic else x.size)
    shares_a_matrix = isinstance(x.op, Matmul) and not all(y.scope for y in x.inputs)
    return work <= (costs.GPU_ROW_PRODUCT if shares_a_matrix else costs.GPU_BLOCK_ELEMENTS)
