"""`x[mask]`, whose length depends on data. It is kept in the shape of `x`, beside its mask."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from symtensor.expr.leaves import Changing
from symtensor.expr.node import Expr
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.gathering import Gather, Scatter
from symtensor.expr.primitives.maths import sqrt
from symtensor.script.arrays import Array, plain, spread_mask, true_positions
from symtensor.script.checks import require
from symtensor.script.memory import Buffer, Rearranged
from symtensor.script.scalars import as_python, is_number
from symtensor.script.tables import like


class Selection(Changing):
    """The elements of `values` where `mask` holds. The others may be anything."""

    ndim = 1

    def __init__(self, values: Expr, mask: Expr) -> None:
        self.whole, self.mask, self.dtype = Array(Buffer(values)), mask, values.dtype

    @property
    def values(self) -> Expr:
        return self.whole.read()

    def gathered(self) -> Array:
        """A view of the selected elements alone, for whatever needs them side by side."""
        at = true_positions(spread_mask(self.mask, self.values))
        return Array(
            Rearranged(
                self.whole, lambda x: Gather()(x, *at), lambda x, y: Scatter(False)(x, y, *at)
            )
        )

    def read(self) -> Expr:
        return self.gathered().read()

    @property
    def size(self) -> Expr:
        return as_python(self.mask.sum())

    @property
    def shape(self) -> tuple[Expr]:
        return (self.size,)

    def filled(self, value: Any) -> Expr:
        """The values, with `value` for those that are not selected."""
        return where(spread_mask(self.mask, self.values), self.values, value)

    def sum(self) -> Expr:
        return self.filled(self.dtype.type(0)).sum()

    def prod(self) -> Expr:
        return self.filled(self.dtype.type(1)).prod()

    def any(self) -> Expr:
        return self.filled(self.dtype.type(0)).any()

    def all(self) -> Expr:
        return self.filled(self.dtype.type(1)).all()

    def mean(self) -> Expr:
        return self.sum() / self.size

    def var(self, ddof: int = 0) -> Expr:
        return Selection(abs(self.values - self.mean()) ** 2, self.mask).sum() / (self.size - ddof)

    def std(self, ddof: int = 0) -> Expr:
        return sqrt(self.var(ddof))

    def max(self) -> Expr:
        return self._beside(-math.inf if self.dtype.kind == "f" else self.values.min()).max()

    def min(self) -> Expr:
        return self._beside(math.inf if self.dtype.kind == "f" else self.values.max()).min()

    def _beside(self, neutral: Any) -> Expr:
        require(self.mask.any(), ValueError, "a mask selects nothing, so there is no extreme")
        return self.filled(neutral)

    def copy(self) -> Selection:
        return Selection(self.values, self.mask)


_REDUCTIONS = ("sum", "prod", "any", "all", "mean", "var", "std", "max", "min", "copy")


def is_reduction(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Whether a selection has a method of its own for this call."""
    return name in _REDUCTIONS and not args and kwargs.keys() <= {"ddof"}


def gathered(value: Any) -> Any:
    """A selection as an array, and anything else as it is."""
    return like(value.gathered(), [value]) if isinstance(value, Selection) else value


def is_same_mask(a: Expr, b: Expr, depth: int = 8) -> bool:
    """Whether two masks are one formula, as `x > 0` written twice is."""
    if a is b or not depth or a.op != b.op:
        return a is b
    return all(is_same_mask(x, y, depth - 1) for x, y in zip(a.inputs, b.inputs, strict=True))


def are_aligned(operands: Sequence[Any]) -> bool:
    """Whether there are selections among these, all by one mask, and otherwise only numbers."""
    masks = [x.mask for x in operands if isinstance(x, Selection)]
    return (
        bool(masks)
        and all(is_same_mask(mask, masks[0]) for mask in masks)
        and all(isinstance(x, Selection) or is_number(x) for x in operands)
    )


def elementwise(function: Callable[..., Expr], operands: Sequence[Any]) -> Selection:
    """A function of operands that are aligned."""
    first = next(x for x in operands if isinstance(x, Selection))
    values = (x.values if isinstance(x, Selection) else plain(x) for x in operands)
    return like(Selection(function(*values), first.mask), operands)
