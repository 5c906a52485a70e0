"""Which axes of a node's inputs and result run together, in the manner of einsum's labels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from symtensor.expr.node import Expr
from symtensor.expr.primitives.checks import CheckedIndex, NonNegative
from symtensor.expr.primitives.convolution import Convolution, Factor
from symtensor.expr.primitives.elementwise import Elementwise, Where
from symtensor.expr.primitives.factorisations import Cholesky, DetSign, LogAbsDet, Solve
from symtensor.expr.primitives.gathering import Gather, Scatter
from symtensor.expr.primitives.markers import Marker
from symtensor.expr.primitives.products import Matmul
from symtensor.expr.primitives.promotion import Cast
from symtensor.expr.primitives.reductions import Reduce
from symtensor.expr.primitives.routines import MatrixFormula, StackedOp
from symtensor.expr.primitives.shapes import (
    Broadcast,
    Concatenate,
    Reshape,
    Slice,
    SliceUpdate,
    Transpose,
)
from symtensor.expr.primitives.windows import OverlapAdd, Windows
from symtensor.expr.size import count

Labels = Sequence[int | None]


class Axes(NamedTuple):
    """A label for each axis of a node's inputs and of its result, as in einsum.

    Cutting every axis that has one label into equal parts cuts the work into independent parts. If
    the result lacks that label, it is the sum of the parts' results. An axis labelled None cannot
    be cut.
    """

    result: Labels
    inputs: Sequence[Labels]


def axes_of(x: Expr) -> Axes | None:
    """The labels of a node, or None if none of its axes can be cut."""
    op, own = x.op, range(x.ndim)
    if not x.inputs or op.is_opaque:
        return None
    first = x.inputs[0]
    if isinstance(op, Elementwise | Where | Cast | CheckedIndex | NonNegative):
        return Axes(own, [own] * len(x.inputs))
    if isinstance(op, Broadcast):
        return Axes(own, [op.axes])
    if isinstance(op, Transpose):
        return Axes(op.axes, [own])
    if isinstance(op, Reduce):
        cuttable = [a if op.kind == "sum" or a not in op.axes else None for a in range(first.ndim)]
        return Axes(op.kept(first.ndim), [cuttable])
    if isinstance(op, Reshape):
        return _reshape_axes(first, x)
    if isinstance(op, Marker | Slice | SliceUpdate | Concatenate):
        whole = [axis if _is_left_whole(x, axis) else None for axis in own]
        return Axes(whole, [whole if y.shape else [] for y in x.inputs])
    if isinstance(op, Gather | Scatter):
        return _indexing_axes(x)
    if isinstance(op, Windows | OverlapAdd):
        whole = [None if axis in op.sliding.axes else axis for axis in range(first.ndim)]
        windows = whole + [None] * len(op.sliding.axes)
        return Axes(windows, [whole]) if isinstance(op, Windows) else Axes(whole, [whole, windows])
    if isinstance(op, Convolution):
        samples = [[None if f is Factor.FILTER else 0, *[None] * (x.ndim - 1)] for f in Factor]
        return Axes(samples[op.result], [samples[factor] for factor in op.given])
    if isinstance(op, StackedOp):
        kept = range(op.stack_rank(first))
        return Axes([*kept, *[None] * (x.ndim - len(kept))], [[*kept, *[None] * op.rank]])
    stack = range(first.ndim - 2)
    rows, inner, columns = range(len(stack), len(stack) + 3)
    if isinstance(op, Matmul):
        return Axes([*stack, rows, columns], [[*stack, rows, inner], [*stack, inner, columns]])
    square, sides = [*stack, None, None], [*stack, None, columns]
    if isinstance(op, MatrixFormula):
        return Axes(square, [square] * len(x.inputs))
    if isinstance(op, Solve):
        return Axes(sides, [square, sides])
    return (
        Axes(square[: x.ndim], [square]) if isinstance(op, Cholesky | LogAbsDet | DetSign) else None
    )


def _is_left_whole(x: Expr, axis: int) -> bool:
    op = x.op
    if isinstance(op, Slice | SliceUpdate) and (op.starts[axis], op.steps[axis]) != (0, 1):
        return False
    if isinstance(op, Concatenate) and axis == op.axis:
        return False
    return all(y.shape[axis] == x.shape[axis] for y in x.inputs if y.shape)


def _reshape_axes(old: Expr, new: Expr) -> Axes:
    """Axes match if equally many elements come before them."""

    def starts(x: Expr) -> list[object]:
        return [None if dim == 1 else count(x.shape[:axis]) for axis, dim in enumerate(x.shape)]

    shared = [start for start in starts(old) if start is not None and start in starts(new)]
    before, after = (
        [shared.index(start) if start in shared else None for start in starts(x)]
        for x in (old, new)
    )
    return Axes(after, [before]) if old.size != 0 else Axes([None] * new.ndim, [[None] * old.ndim])


def _indexing_axes(x: Expr) -> Axes:
    is_gather = isinstance(x.op, Gather)
    table, indices = x.inputs[0], x.inputs[1 if is_gather else 2 :]
    rank, trailing = indices[0].ndim, table.ndim - len(indices)
    picks: Labels = range(rank) if is_gather else [None] * rank
    rest = range(rank, rank + trailing)
    source, picked = [*[None] * len(indices), *rest], [*picks, *rest]
    if is_gather:
        return Axes(picked, [source, *[picks] * len(indices)])
    return Axes(source, [source, picked, *[picks] * len(indices)])
