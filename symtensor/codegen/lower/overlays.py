"""One array laid over part of another. These appear only after differentiation, for lowering."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from symtensor.expr.inequalities import is_proved
from symtensor.expr.node import Expr
from symtensor.expr.op import Op, Type
from symtensor.expr.size import Dim, Shape

#: Gives a size of the graph in the terms of the IR.
Lowered = Callable[[Dim], Dim]


@dataclass(frozen=True)
class Shifted(Op):
    """Elements start + i on each axis. Those outside the input are for an Overlay to hide."""

    starts: Shape
    shape: Shape
    size_fields = ("starts", "shape")

    def infer(self, *inputs: Expr) -> Type:
        return Type(inputs[0].dtype, self.shape)

    def source(self, x: Expr, index: Sequence[Dim], lowered: Lowered) -> tuple[list[Dim], Shape]:
        """Where `index` is in the input `x`, and what is at least 0 if that is in range."""
        places = zip(self.starts, index, x.shape, strict=True)
        shifted = [0 if extent == 1 else lowered(start) + i for start, i, extent in places]
        return shifted, tuple(margins(self.starts, x.shape, self.shape, index, lowered))


@dataclass(frozen=True)
class Overlay(Op):
    """Its first input where start + i is a position in `extents` on each axis, else its second."""

    starts: Shape
    extents: Shape
    size_fields = ("starts", "extents")

    def infer(self, *inputs: Expr) -> Type:
        return inputs[1].type


def margins(
    starts: Shape, extents: Shape, shape: Shape, index: Sequence[Dim], lowered: Lowered
) -> Iterator[Dim]:
    """What is at least 0 if start + `index` is within `extents`, but not for all of `shape`."""
    for start, extent, size, i in zip(starts, extents, shape, index, strict=True):
        if not is_proved(start, 0):
            yield lowered(start) + i
        if not is_proved(extent, start + size):
            yield lowered(extent - 1 - start) - i
