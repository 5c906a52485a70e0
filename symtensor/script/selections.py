"""`x[mask]`, whose length depends on data. It is kept in the shape of `x`, beside its mask."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symtensor.expr.leaves import Changing
from symtensor.expr.node import Expr
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.maths import sqrt
from symtensor.script.arrays import plain, spread_mask
from symtensor.script.checks import require
from symtensor.script.errors import refusal
from symtensor.script.scalars import as_python, is_number
from symtensor.script.state import Place


class Selection(Changing):
    """The elements of `values` where `mask` holds. The others may be anything."""

    ndim = 1

    def __init__(self, values: Expr, mask: Expr) -> None:
        self.place, self.mask, self.dtype = Place("selection", values), mask, values.dtype

    @property
    def values(self) -> Expr:
        return self.place.value

    def read(self) -> Expr:
        raise refusal(
            "the number of elements that a mask selects depends on data, so they can only be "
            "computed with, reduced or assigned back; write np.where(mask, x, 0) to keep the shape"
        )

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

    def dot(self, other: Any) -> Expr:
        return elementwise(np.multiply, [self, other]).sum()

    def copy(self) -> Selection:
        return Selection(self.values, self.mask)


REDUCTIONS = ("sum", "prod", "any", "all", "mean", "var", "std", "max", "min", "dot", "copy")


def is_same_mask(a: Expr, b: Expr, depth: int = 8) -> bool:
    """Whether two masks are one formula, as `x > 0` written twice is."""
    if a is b or not depth or a.op != b.op:
        return a is b
    return all(is_same_mask(x, y, depth - 1) for x, y in zip(a.inputs, b.inputs, strict=True))


def elementwise(function: Callable[..., Expr], operands: Sequence[Any]) -> Selection:
    """A function of numbers, and of selections by one mask."""
    first = next(x for x in operands if isinstance(x, Selection))
    for x in operands:
        if not (is_number(x) or (isinstance(x, Selection) and is_same_mask(x.mask, first.mask))):
            first.read()
    values = (x.values if isinstance(x, Selection) else plain(x) for x in operands)
    return Selection(function(*values), first.mask)
