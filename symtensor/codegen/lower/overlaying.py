"""Joins and updates of nearly all of an array, as pointwise work that fuses with its neighbours.

A padded or rolled array is then never stored, and the adjoint of a stencil, which adds one shifted
array for each neighbour, gathers them all in one pass.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

from symtensor import costs
from symtensor.codegen.lower.kinds import POINTWISE, is_tile
from symtensor.codegen.lower.overlays import Overlay, Shifted, margins
from symtensor.expr.extents import covers
from symtensor.expr.graph import all_nodes, region, users_of
from symtensor.expr.inequalities import is_proved
from symtensor.expr.node import Binder, Expr, Node
from symtensor.expr.origin import DerivativeOrigin, building_for
from symtensor.expr.primitives.promotion import is_zero
from symtensor.expr.primitives.reductions import Reduce
from symtensor.expr.primitives.shapes import (
    Broadcast,
    Concatenate,
    Slice,
    SliceUpdate,
    filled,
    replaced,
    spread,
    zeros_of,
)
from symtensor.expr.rewrite import edit, in_every_region
from symtensor.expr.size import Shape, computed_in, estimate

#: How many joins or updates a slice looks through. Each may multiply the pieces that it reads.
_DEEPEST = 4


def with_overlays(roots: Sequence[Expr]) -> Sequence[Expr] | None:
    """Equal expressions, in which overlays stand for the joins and updates that gain by it."""
    return in_every_region(roots, _in_region) if any(map(_is_dense, all_nodes(roots))) else None


def _is_plain(x: Expr) -> bool:
    """Whether `x` is in memory, and made of whole runs of elements that no step moves."""
    steps = x.op.steps if isinstance(x.op, Slice | SliceUpdate) else ()
    sizes = computed_in([*x.op.sizes(), *(dim for y in (x, *x.inputs) for dim in y.shape)])
    return not is_tile(x) and set(steps) <= {1} and not any(size.scope for size in sizes)


def _is_pointwise(x: Node) -> bool:
    return isinstance(x, Expr) and isinstance(x.op, POINTWISE)


def _is_window(x: Node) -> bool:
    return isinstance(x, Expr) and isinstance(x.op, Slice) and _is_plain(x)


def _is_adjoint(x: Expr) -> bool:
    """The updates that a user writes stay: they are made in place, and keep the sign of a zero."""
    return isinstance(x.op, SliceUpdate) and isinstance(x.origin, DerivativeOrigin)


def _is_dense(x: Node) -> bool:
    if not isinstance(x, Expr) or not isinstance(x.op, Concatenate | SliceUpdate):
        return False
    if isinstance(x.op, Concatenate):
        pieces = x.inputs if len(x.inputs) <= costs.MOST_OVERLAID_PIECES else ()
    else:
        pieces = x.inputs[1:] if _is_adjoint(x) else ()
    least = max(costs.OVERLAID_SHARE * estimate(x.size), 1) if pieces else 0
    is_filled = any(estimate(y.size) >= least and covers(y.size, x.size) for y in pieces)
    return is_filled and _is_plain(x)


def _in_region(roots: Sequence[Expr], binder: Binder | None) -> Sequence[Expr]:
    nodes = region(roots, binder)
    users, results = users_of(nodes), set(roots)
    chosen: set[Node] = set()

    def needs_no_memory(x: Node) -> bool:
        return x not in results and all(map(fuses, users.get(x, ())))

    def fuses(user: Node) -> bool:
        if _is_window(user):
            return needs_no_memory(user)
        return user in chosen or (
            isinstance(user, Expr) and isinstance(user.op, POINTWISE | Reduce)
        )

    for x in filter(_is_dense, reversed(nodes)):
        if isinstance(x, Expr) and (isinstance(x.op, SliceUpdate) or needs_no_memory(x)):
            chosen.add(x)
    # A few updates of the edges of what is being computed would each cut its pass in two.
    edges = {x: 0 for x in nodes if x in chosen or (_is_pointwise(x) and x not in results)}
    for x in nodes:
        if isinstance(x, Expr) and x not in chosen and _is_adjoint(x) and _is_plain(x):
            base = x.inputs[0]
            is_edge = 1 in x.inputs[1].shape and len(users[base]) == 1
            if is_edge and edges.get(base, 2 * x.ndim) < 2 * x.ndim:
                edges[x] = edges[base] + 1
                chosen.add(x)

    def taken_apart(x: Expr) -> bool:
        if _is_window(x):
            return taken_apart(x.inputs[0])
        return x in chosen and (isinstance(x.op, Concatenate) or len(users.get(x, ())) == 1)

    edits = {}
    for x in nodes:
        if isinstance(x, Expr) and (x in chosen or taken_apart(x)):
            with building_for(x.origin):
                edits[x] = _Reader(x.shape, taken_apart).parts(x, (0,) * x.ndim, _DEEPEST)
    return edit(roots, edits, binder) if edits else roots


class _Reader:
    """Reads arrays at shifted positions, for one result of `shape`."""

    def __init__(self, shape: Shape, taken_apart: Callable[[Expr], bool]) -> None:
        self._shape, self._taken_apart = shape, taken_apart

    def whole(self, x: Expr, starts: Shape, depth: int) -> Expr:
        """`x` from `starts` on."""
        if x.shape == self._shape and set(starts) == {0}:
            return x
        if isinstance(x.op, Broadcast) and not x.op.axes:
            return spread(x.inputs[0], self._shape)
        if depth and self._taken_apart(x):
            return self.parts(x, starts, depth - 1)
        if self._is_within(x, starts):
            return Slice(starts, (1,) * x.ndim, self._shape)(x)
        return Shifted(starts, self._shape)(x)

    def parts(self, x: Expr, starts: Shape, depth: int) -> Expr:
        """The same, from what a slice, an update or a join is made of."""
        op, first = x.op, x.inputs[0]
        if isinstance(op, Slice):
            return self.whole(first, tuple(map(operator.add, starts, op.starts)), depth)
        if isinstance(op, SliceUpdate):
            under, within = self.whole(first, starts, depth), map(operator.sub, starts, op.starts)
            if not op.accumulate or is_zero(under):
                return self._over(under, x.inputs[1], tuple(within), depth)
            return under + self._over(zeros_of(under), x.inputs[1], tuple(within), depth)
        assert isinstance(op, Concatenate)
        placed = []
        for piece in x.inputs:
            placed += [(piece, starts)] if self._meets(piece, starts) else []
            starts = replaced(starts, op.axis, starts[op.axis] - piece.shape[op.axis])
        result = self.whole(*placed.pop(), depth) if placed else filled(0, x.dtype, self._shape)
        for piece, starts in placed:
            result = self._over(result, piece, starts, depth)
        return result

    def _is_within(self, x: Expr, starts: Shape) -> bool:
        return not list(margins(starts, x.shape, self._shape, starts, lambda dim: dim))

    def _meets(self, x: Expr, starts: Shape) -> bool:
        parts = zip(starts, x.shape, self._shape, strict=True)
        return not any(is_proved(at, end) or is_proved(0, at + size) for at, end, size in parts)

    def _over(self, under: Expr, piece: Expr, starts: Shape, depth: int) -> Expr:
        value = self.whole(piece, starts, depth)
        return (
            value if self._is_within(piece, starts) else Overlay(starts, piece.shape)(value, under)
        )
