"""Values whose gradient is that of something else."""

from __future__ import annotations

from typing import Any

from symtensor.expr.dtypes import is_inexact
from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr, describe, is_weak
from symtensor.expr.origin import located
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.markers import StraightThrough, resize, stop_gradient
from symtensor.expr.primitives.promotion import cast
from symtensor.expr.primitives.reductions import inexact


def straight_through(x: Any, value: Any) -> Expr:
    """Exactly `value`, which has the shape of `x`. The gradient goes unchanged to `x` alone.

    A value of bools or integers takes the float dtype of `x`.
    """
    source, result = inexact(x), as_expr(value)
    context = f"value, {describe(result)}, must have the shape of x, {describe(source)}"
    if result.ndim != source.ndim:
        raise located(ValueError, context)
    if not is_inexact(result.dtype) or (is_weak(value) and result.dtype.kind == "f"):
        result = cast(result, source.dtype)
    return StraightThrough()(stop_gradient(resize(result, source.shape, context)), source)


def passing_where(passes: Expr, x: Expr, value: Expr) -> Expr:
    """`value`, whose gradient goes to `x` where `passes` holds."""
    return straight_through(where(passes, x, 0), value)
