"""Which routine runs each StackedOp, with what settings and how much scratch memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from symtensor import costs
from symtensor.codegen.ir import Recipe, Scratch
from symtensor.codegen.stacked import decompositions, fourier
from symtensor.expr.dtypes import INT64, DType
from symtensor.expr.primitives.routines import Argsort, StackedOp
from symtensor.expr.size import Shape, estimate


def _for_argsort(op: Argsort, shape: Shape, dtype: DType) -> Recipe:
    (n,) = shape
    return Recipe(
        "argsort_rows",
        settings=(n,),
        cost=n * 4 * estimate(n).bit_length(),
        cpu_scratch=(Scratch("sort_work", INT64, 3 * n + 256),),
        cuda_scratch=(Scratch("sort_work", INT64, n),),
        suits_a_block=isinstance(n, int) and n <= costs.GPU_BLOCK_SORT,
    )


#: For each class of op: its recipe, from the op and the shape and dtype of one problem's operand.
RECIPES: dict[type, Callable[[Any, Shape, DType], Recipe]] = {
    Argsort: _for_argsort,
    **decompositions.RECIPES,
    **fourier.RECIPES,
}


def recipe_for(op: StackedOp, shape: Shape, dtype: DType) -> Recipe:
    """How to run an op on a stack of this shape and dtype."""
    return RECIPES[type(op)](op, shape[len(shape) - op.rank :], dtype)
