"""The ranks and shapes of array arguments, checked with errors that name them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import current_origin, located
from symtensor.expr.primitives.arranging import axis_of, ravel
from symtensor.expr.primitives.markers import Checked, resize
from symtensor.expr.size import Dim, Requirement


def as_array(value: Any, name: str) -> Expr:
    """`as_expr` for the argument `name`."""
    try:
        return as_expr(value)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name}: {error}") from None


def with_rank(a: Any, name: str, lowest: int, highest: int | None = None) -> Expr:
    """The argument `a` of the function `name`, which takes only a range of ranks."""
    x = as_array(a, name)
    if x.ndim < lowest or (highest is not None and x.ndim > highest):
        limit = " or more" if highest is None else f" to {highest}" if highest > lowest else ""
        raise located(ValueError, f"{name} needs rank {lowest}{limit}, not {describe(x)}")
    return x


def laid_out(value: Any, name: str, layout: str, *ranks: int) -> Expr:
    """The argument `name`, which has one of some ranks. The error spells out its `layout`."""
    x = as_array(value, name)
    if x.ndim not in ranks:
        raise located(ValueError, f"{name} must be {layout}, not {describe(x)}")
    return x


def shaped(value: Any, shape: Sequence[Dim | None], name: str, layout: str = "") -> Expr:
    """The argument `name` with the sizes of `shape`, where None stands for any."""
    x = as_array(value, name)
    context = f"{name} must have the shape {layout or shape}, unlike {describe(x)}"
    if x.ndim != len(shape):
        raise located(ValueError, context)
    wanted = tuple(own if dim is None else dim for own, dim in zip(x.shape, shape, strict=True))
    return resize(x, wanted, context)


def with_axis(a: Any, axis: int | None) -> tuple[Expr, int]:
    """An array and one of its axes, where None stands for all elements in order."""
    x = as_expr(a)
    x = ravel(x) if axis is None or not x.shape else x
    return x, axis_of(x, 0 if axis is None else axis)


def other_axes(x: Expr, axis: int) -> tuple[int, ...]:
    """All axes of `x` but one."""
    return tuple(i for i in range(x.ndim) if i != axis)


def requiring(x: Expr, larger: Dim, smaller: Dim, context: str) -> Expr:
    """`x`, provided that `larger >= smaller`. Named sizes are checked in each call."""
    need = Requirement(larger, ">=", smaller, context, current_origin())
    if need.is_certain:
        return x
    if isinstance(larger - smaller, int):
        raise located(ValueError, context)
    return Checked((need,))(x)
