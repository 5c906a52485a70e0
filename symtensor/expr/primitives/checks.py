"""Primitives that check data. Everything that uses their results may trust them."""

from __future__ import annotations

from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from symtensor.expr.dtypes import INT64
from symtensor.expr.node import Expr
from symtensor.expr.op import Op, Type
from symtensor.expr.origin import located
from symtensor.expr.size import Dim, literal_text

#: Whether a branch is being traced. What only it needs must not be checked for the whole function.
in_branch = ContextVar("in_branch", default=False)


@dataclass(frozen=True)
class CheckedIndex(Op):
    """Integers as int64 positions on an axis of `size`, with negative ones counted from the end."""

    size: Dim
    axis: str = field(compare=False)
    can_fail = True
    size_fields = ("size",)

    @property
    def message(self) -> str:
        """A format string for the index and the size."""
        return f"index {{0}} is out of bounds for {literal_text(self.axis)} with size {{1}}"

    def infer(self, *inputs: Expr) -> Type:
        return Type(INT64, inputs[0].shape)

    def evaluate(self, node: Expr, *values: Any) -> Any:
        index = np.asarray(values[0])
        bad = (index < -self.size) | (index >= self.size)
        if bad.any():
            raise located(IndexError, self.message.format(index[bad][0], self.size), node.origin)
        index = index.astype(INT64)
        return np.where(index < 0, index + self.size, index)


@dataclass(frozen=True)
class NonNegative(Op):
    """Signed integers unchanged, or an `error` that gives `reason` and the negative value."""

    reason: str
    error: type[Exception] = ValueError
    can_fail = True

    @property
    def message(self) -> str:
        """A format string for the value."""
        return literal_text(self.reason) + " {0}"

    def infer(self, *inputs: Expr) -> Type:
        return inputs[0].type

    def evaluate(self, node: Expr, *values: Any) -> Any:
        value = np.asarray(values[0])
        if (value < 0).any():
            raise located(self.error, self.message.format(value[value < 0][0]), node.origin)
        return value


class Refusal(NonNegative):
    """An error that gives `reason` alone, if its operand is negative."""

    @property
    def message(self) -> str:
        return literal_text(self.reason)
