"""Checks and conversions of arguments that many functions share."""

from __future__ import annotations

from typing import Any

from symtensor.expr.arranging import axis_of, ravel
from symtensor.expr.leaves import as_expr
from symtensor.expr.markers import Checked
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import current_origin, located
from symtensor.expr.size import Dim, Requirement


def with_rank(a: Any, name: str, lowest: int, highest: int | None = None) -> Expr:
    """The argument `a` of the function `name`, which takes only a range of ranks."""
    x = as_expr(a)
    if x.ndim < lowest or (highest is not None and x.ndim > highest):
        limit = " or more" if highest is None else f" to {highest}" if highest > lowest else ""
        raise located(ValueError, f"{name} needs rank {lowest}{limit}, not {describe(x)}")
    return x


def with_axis(a: Any, axis: int | None) -> tuple[Expr, int]:
    """An array and one of its axes, where None stands for all elements in order."""
    x = as_expr(a)
    x = ravel(x) if axis is None or not x.shape else x
    return x, axis_of(x, 0 if axis is None else axis)


def requiring(x: Expr, larger: Dim, smaller: Dim, context: str) -> Expr:
    """`x`, provided that `larger >= smaller`. Named sizes are checked in each call."""
    need = Requirement(larger, ">=", smaller, context, current_origin())
    if need.is_certain:
        return x
    if isinstance(larger - smaller, int):
        raise located(ValueError, context)
    return Checked((need,))(x)
