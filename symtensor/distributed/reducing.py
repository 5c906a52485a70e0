"""Sums and means over the ranks, as expressions."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from symtensor.arguments.options import one_of
from symtensor.distributed.ranks import agree, communicator
from symtensor.expr import tree
from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr, describe
from symtensor.expr.op import Batch, Sweep, Type
from symtensor.expr.origin import Origin, current_origin, located
from symtensor.expr.primitives.arranging import concatenate
from symtensor.expr.primitives.collectives import Collective
from symtensor.expr.primitives.reductions import inexact
from symtensor.expr.primitives.shapes import reshaped, slice_axis
from symtensor.expr.size import Shape, count

_T = TypeVar("_T")
_clock = itertools.count()


def all_reduce(x: Any, op: str = "sum", *, comm: Any = None) -> Expr:
    """The "sum" or the "mean" of `x` over the ranks of `comm` (default: all), on every rank.

    The gradient is the same reduction of the result's gradient, and so that of the sum of all
    ranks' losses. With one process this is `x`, except that a mean of integers is a float.
    """
    one_of(op, "op", ("sum", "mean"))
    x = as_expr(x)
    if op == "sum" and x.dtype.kind == "b":
        raise located(TypeError, f"x must hold numbers to be summed, but is {describe(x)}")
    return (summed if op == "sum" else _averaged)([x], f"all_reduce(op={op!r})", comm)[0]


def average_gradients(grads: Any, *, comm: Any = None) -> Any:
    """The mean over the ranks of each array in a nested container, in the same structure.

    The arrays of one dtype travel as one message.
    """
    leaves, structure = tree.flatten(grads)
    # Equal shapes would hide that two ranks hold a dict in different orders.
    label = f"average_gradients({structure})"
    return structure.fill(_averaged(list(map(as_expr, leaves)), label, comm))


def _averaged(xs: Sequence[Expr], label: str, comm: Any) -> list[Expr]:
    comm, xs = communicator(comm), list(map(inexact, xs))
    return xs if comm is None else [total / comm.Get_size() for total in summed(xs, label, comm)]


def summed(xs: Sequence[Expr], label: str, comm: Any) -> list[Expr]:
    """The sum of each of `xs` over the ranks. `label` names the call in errors."""
    comm, totals = communicator(comm), list(xs)
    if comm is None:
        return totals
    for dtype in dict.fromkeys(x.dtype for x in xs):
        group = {i: x for i, x in enumerate(xs) if x.dtype == dtype}
        op = AllReduce((next(_clock),), label, current_origin(), comm, comm.Get_size())
        pieces = _pieces(op(*group.values()), [x.shape for x in group.values()])
        for i, piece in zip(group, pieces, strict=True):
            totals[i] = piece
    return totals


def _pieces(flat: Expr, shapes: Sequence[Shape]) -> list[Expr]:
    starts = itertools.accumulate(map(count, shapes), initial=0)
    pairs = zip(starts, shapes, strict=False)
    return [reshaped(slice_axis(flat, 0, start, count(shape)), shape) for start, shape in pairs]


@dataclass(frozen=True)
class AllReduce(Collective):
    """The elements of all its operands in a row, each summed over the ranks."""

    label: str
    origin: Origin = field(repr=False)
    comm: Any = field(repr=False, compare=False)
    ranks: int = field(repr=False)

    def _operands(self, inputs: Sequence[_T]) -> Sequence[_T]:
        return inputs[:-1] if self.turn else inputs

    def infer(self, *inputs: Expr) -> Type:
        return Type(inputs[0].dtype, (sum(x.size for x in self._operands(inputs)),))

    def call(self, *arrays: np.ndarray) -> np.ndarray:
        operands = self._operands(arrays)
        shapes = ", ".join(str(x.shape) for x in operands)
        action = f"{self} of {operands[0].dtype} {shapes}, step {self.turn + 1} of {self.turns}"
        try:
            # A function that was pickled may have moved to another job.
            if self.comm.Get_size() != self.ranks:
                raise ValueError(f"{self} was built for {self.ranks} ranks")
            agree(self.comm, action)
        except ValueError as error:
            raise located(ValueError, str(error), self.origin) from None
        flat = np.concatenate(operands, axis=None) if len(operands) > 1 else operands[0].ravel()
        total = np.empty_like(flat)
        self.comm.Allreduce(flat, total)
        return total

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        total = replace(self, lineage=(*self.lineage, next(_clock)))(delta)
        shapes = [x.shape for x in node.inputs]
        for x, piece in zip(node.inputs, _pieces(total, shapes), strict=True):
            sweep.push_gradient_to(x, piece)

    def batch(self, node: Expr, batch: Batch) -> Expr:
        shapes = [(batch.size, x.size) for x in node.inputs]
        return concatenate(_pieces(self(*batch.all_batched()), shapes), axis=1)

    def __str__(self) -> str:
        return "the gradient of " * (len(self.lineage) - 1) + f"st.distributed.{self.label}"
