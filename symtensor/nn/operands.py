"""The arguments that layers and losses share: how they broadcast, modes and reductions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from symtensor.arguments.dtypes import floats, in_dtype
from symtensor.arguments.options import one_of
from symtensor.arguments.shapes import shaped
from symtensor.expr.dtypes import BOOL
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.primitives.promotion import broadcast_shapes, cast, stretch
from symtensor.expr.primitives.shapes import spread
from symtensor.loop.branching import cond

REDUCTIONS = ("mean", "sum", "none")


def stretched_over(value: Any, x: Expr, name: str) -> Expr:
    """The argument `name` in the dtype of `x`, broadcast to its shape."""
    operand = in_dtype(value, name, x.dtype)
    context = f"cannot broadcast {name}, which is {describe(operand)}, to {x.shape}"
    return stretch(operand, x.shape, lambda: context)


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


def training_flag(training: Any) -> bool | Expr:
    """The argument `training`: a bool, or a bool Scalar."""
    if not isinstance(training, Expr):
        return bool(training)
    return cast(shaped(training, (), "training"), BOOL)


def by_mode(training: bool | Expr, trained: Callable[[], Any], frozen: Callable[[], Any]) -> Any:
    """`trained()` in training, and else `frozen()`."""
    if isinstance(training, Expr):
        return cond(training, trained, frozen)
    return trained() if training else frozen()


def reduced(losses: Expr, reduction: str) -> Expr:
    """The mean of `losses`, their sum, or all of them."""
    one_of(reduction, "reduction", REDUCTIONS)
    if reduction == "none":
        return losses
    return losses.mean() if reduction == "mean" else losses.sum()
