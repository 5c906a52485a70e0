"""The kinds of primitive that solve a stack of problems, and the one that sorts."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from symtensor.expr.dtypes import INT64
from symtensor.expr.node import Expr
from symtensor.expr.op import Op, Type


@dataclass(frozen=True)
class StackedOp(Op):
    """A function of the last `rank` axes of one array, which each target runs as a routine."""

    @property
    def rank(self) -> int:
        raise NotImplementedError(self.name)

    def on_pairs(self) -> StackedOp:
        """The op that compiled code runs instead, if the operand or the result is complex.

        It has real arrays in their place, with the two parts on an extra last axis.
        """
        raise NotImplementedError(self.name)

    def independent_axes(self, node: Expr) -> int:
        return self.stack_rank(node.inputs[0])

    def stack_rank(self, x: Expr) -> int:
        """How many leading axes of the operand `x`, and of the result, make up the stack."""
        return x.ndim - self.rank


@dataclass(frozen=True)
class MatrixFormula(Op):
    """A function of square matrices of one type, which `expand` spells out for single ones.

    A stack stays one node until lowering, so that loops over a batch can be split by rows.
    """

    def infer(self, *inputs: Expr) -> Type:
        return inputs[0].type

    def independent_axes(self, node: Expr) -> int:
        return node.ndim - 2


@dataclass(frozen=True)
class Argsort(StackedOp):
    """The positions that sort the last axis of a real array: stable, ascending, NaN last."""

    @property
    def rank(self) -> int:
        return 1

    def infer(self, *inputs: Expr) -> Type:
        return Type(INT64, inputs[0].shape)

    def evaluate(self, node: Expr, *values: Any) -> Any:
        return np.argsort(values[0], axis=-1, kind="stable").astype(INT64)
