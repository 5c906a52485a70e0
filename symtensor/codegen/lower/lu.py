"""One LU factorisation for all the solves and determinants of a matrix, in both directions of time.

The factors of a matrix in memory become a node of their own. Equal nodes merge, and a forward loop
can save them for its backward loop like any other value.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from symtensor import costs
from symtensor.codegen.lower.hints import hint
from symtensor.codegen.lower.kinds import factorises_tile
from symtensor.expr.graph import all_nodes, region
from symtensor.expr.node import Binder, Expr, Node
from symtensor.expr.op import Op, Type
from symtensor.expr.origin import building_for
from symtensor.expr.primitives.factorisations import DetSign, Factorisation, LogAbsDet, Solve
from symtensor.expr.pruning import prune
from symtensor.expr.rewrite import edit, in_every_region
from symtensor.expr.simplify import simplify
from symtensor.expr.size import estimate
from symtensor.loop.loop import For, Loop, Step
from symtensor.loop.passes.motion import has_outer_shape


@dataclass(frozen=True)
class LuFactors(Op):
    """The factors of a matrix by columns, and then a row of its pivots, counted from 1."""

    is_opaque = True

    def infer(self, *inputs: Expr) -> Type:
        *stack, n, _ = inputs[0].shape
        return Type(inputs[0].dtype, (*stack, n + 1, n))


@dataclass(frozen=True)
class LuSolve(Factorisation):
    """A Solve, from the factors of its matrix."""

    transposed: bool
    failure = Solve.failure
    is_opaque = True

    def infer(self, *inputs: Expr) -> Type:
        return inputs[1].type


@dataclass(frozen=True)
class LuDeterminant(Op):
    """The sign of a determinant or the log of its absolute value, from the factors."""

    is_sign: bool
    is_opaque = True

    def infer(self, *inputs: Expr) -> Type:
        return Type(inputs[0].dtype, inputs[0].shape[:-2])


LU_OPS = LuFactors | LuSolve | LuDeterminant


def _needs_factors(x: Node) -> bool:
    if not isinstance(x, Expr):
        return False
    is_general = isinstance(x.op, Solve) and x.op.triangle is None
    return (is_general or isinstance(x.op, LogAbsDet | DetSign)) and not factorises_tile(x)


def from_factors(x: Expr) -> Expr | None:
    """A solve or a determinant in the form that is lowered, or None for any other node."""
    op = x.op
    if not _needs_factors(x):
        if isinstance(op, Solve) and op.adjoint:
            return replace(op, adjoint=False)(x.inputs[0].mT, x.inputs[1])
        return None
    factors = LuFactors()(x.inputs[0])
    factors.hint = f"{hint(x.inputs[0])}_lu"
    if isinstance(op, Solve):
        return LuSolve(op.adjoint, raises=op.raises, error=op.error)(factors, x.inputs[1])
    return LuDeterminant(isinstance(op, DetSign))(factors)


def share_factors(roots: Sequence[Expr]) -> Sequence[Expr] | None:
    """Equal expressions that factorise no matrix twice."""
    if not any(map(_needs_factors, all_nodes(roots))):
        return None
    return prune(in_every_region(simplify(roots, from_factors), _with_saved_factors))


def _factors_in(loop: Loop) -> list[Expr]:
    return [x for x in loop.body.nodes if isinstance(x, Expr) and isinstance(x.op, LuFactors)]


def _with_saved_factors(roots: Sequence[Expr], binder: Binder | None) -> Sequence[Expr]:
    """Where a loop reads the histories of another, it takes that one's factors too."""
    while True:
        loops = [node for node in region(roots, binder) if isinstance(node, Loop)]
        pairs = (
            (earlier, later)
            for later in loops
            if _factors_in(later)
            for earlier in dict.fromkeys(x.loop for x in later.sequences if isinstance(x, For))
            if earlier in loops
        )
        edits = next(filter(None, (_saving(*pair) for pair in pairs)), None)
        if edits is None:
            return roots
        roots = edit(roots, edits, binder)


def _saving(earlier: Loop, later: Loop) -> dict[Expr, Expr]:
    """New results for both loops, if the later one repeats factorisations of the earlier."""
    twins = _twins(earlier, later)
    room = costs.SAVED_GROWTH * sum(estimate(x.size) for x in later.body.params)
    repeated = [
        x
        for x in _factors_in(later)
        if x in twins and has_outer_shape(x, later) and estimate(x.size) <= room
    ]
    if not repeated:
        return {}
    recording = earlier.variant(outputs=[*earlier.outputs, *(twins[x] for x in repeated)])
    histories = recording.fors[len(earlier.outputs) :]
    with building_for(later.origin):
        feeds = [Step.of(later).feed(x, hint(y)) for x, y in zip(histories, repeated, strict=True)]
    fed = {x: feed.param for x, feed in zip(repeated, feeds, strict=True)}
    reading = later.variant(feeds=[*later.feeds, *feeds], replacing=fed)
    edits = dict(zip(earlier.results, recording.results, strict=False))
    return edits | dict(zip(later.results, reading.results, strict=True))


def _twins(earlier: Loop, later: Loop) -> dict[Expr, Expr]:
    """The nodes of the later loop's step that the earlier one computes in the same step."""
    elements = {sequence: param for param, sequence in earlier.feeds}
    elements.update(zip(earlier.fors, earlier.outputs, strict=True))
    twins = {param: elements[x] for param, x in later.feeds if x in elements}
    twins[later.index] = earlier.index
    known: dict[tuple[Any, ...], Expr] = {}
    for x in earlier.body.nodes:
        if isinstance(x, Expr) and x.inputs and not x.op.has_effect:
            known[x.op, *(y.serial for y in x.inputs)] = x
    for x in later.body.nodes:
        if isinstance(x, Expr) and x.inputs:
            twin = known.get((x.op, *(twins.get(y, y).serial for y in x.inputs)))
            twins.update({} if twin is None else {x: twin})
    return twins
