"""The arguments that layers and losses share: dtypes, shapes that must match, and reductions."""

from __future__ import annotations

from typing import Any

from symtensor.expr.dtypes import FLOAT64, is_inexact
from symtensor.expr.leaves import as_expr
from symtensor.expr.markers import resize
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.promotion import (
    as_operand,
    broadcast_shapes,
    common_dtype,
    stretch,
    to_dtype,
)
from symtensor.expr.shapes import spread
from symtensor.expr.size import Dim, Shape
from symtensor.library.options import one_of
from symtensor.random.arguments import as_size

REDUCTIONS = ("mean", "sum", "none")


def floats(**arguments: Any) -> list[Any]:
    """Real arguments in the common dtype of the floating ones, or in float64. None stays None."""
    operands = {name: as_operand(x) for name, x in arguments.items() if x is not None}
    arrays = {name: x for name, x in operands.items() if isinstance(x, Expr)}
    for name, x in operands.items():
        if as_expr(x).dtype.kind == "c":
            raise located(TypeError, f"{name} must be real, unlike {describe(as_expr(x))}")
    floating = [x for x in arrays.values() if is_inexact(x.dtype)]
    dtype = common_dtype(floating) if floating else FLOAT64
    return [to_dtype(operands[name], dtype) if name in operands else None for name in arguments]


def as_float(x: Any, name: str = "x") -> Expr:
    """A real argument, in float64 unless it is floating already."""
    return floats(**{name: as_expr(x)})[0]


def shaped(value: Any, shape: Shape, name: str) -> Expr:
    """The argument `name`, which must have exactly `shape`."""
    x = as_expr(value)
    context = f"{name} must have the shape {shape}, unlike {describe(x)}"
    if x.ndim != len(shape):
        raise located(ValueError, context)
    return resize(x, shape, context)


def stretched_over(value: Any, x: Expr, name: str) -> Expr:
    """The argument `name` in the dtype of `x`, broadcast to its shape."""
    operand = as_expr(value)
    if operand.dtype.kind == "c" and x.dtype.kind != "c":
        raise located(TypeError, f"{name} must be real, unlike {describe(operand)}")
    context = f"cannot broadcast {name}, which is {describe(operand)}, to {x.shape}"
    return stretch(to_dtype(as_operand(value), x.dtype), x.shape, lambda: context)


def laid_along(value: Any, x: Expr, axis: int, name: str) -> Expr:
    """A vector with an element for each position on an axis of `x`, repeated over the others."""
    return spread(shaped(value, (x.shape[axis],), name), x.shape, [axis])


def paired(**arguments: Any) -> tuple[Expr, Expr]:
    """A prediction and its target as floats of one shape, which one of them has already.

    A column against a row is a common slip, and would compare every sample with every other.
    """
    a, b = floats(**arguments)
    context = "cannot broadcast " + " with ".join(
        f"{name}, which is {describe(x)}," for name, x in zip(arguments, (a, b), strict=True)
    )
    shape = broadcast_shapes([a.shape, b.shape])
    if tuple(bool(dim == 1) for dim in shape) not in (a.broadcastable, b.broadcastable):
        raise located(ValueError, f"{context} as both would grow")
    return stretch(a, shape, lambda: context[:-1]), stretch(b, shape, lambda: context[:-1])


def other_axes(x: Expr, axis: int) -> tuple[int, ...]:
    """All axes of `x` but one."""
    return tuple(i for i in range(x.ndim) if i != axis)


def reduced(losses: Expr, reduction: str) -> Expr:
    """The mean of `losses`, their sum, or all of them."""
    one_of(reduction, "reduction", REDUCTIONS)
    if reduction == "none":
        return losses
    return losses.mean() if reduction == "mean" else losses.sum()


def named_size(value: Any, name: str) -> Dim:
    """The argument `name`, which must be a size."""
    return as_size([value], name)[0]
