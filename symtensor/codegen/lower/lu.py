"""One LU factorisation for all the solves and determinants of a matrix, in both directions of time.

The factors of a matrix in memory become a node of their own. Equal nodes merge, and a forward loop
can save them for its backward loop like any other value.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from symtensor import costs
from symtensor.codegen.lower.hints import hint
from symtensor.codegen.lower.kinds import factorises_tile
from symtensor.expr.graph import all_nodes
from symtensor.expr.node import Expr, Node
from symtensor.expr.op import Op, Type
from symtensor.expr.primitives.factorisations import DetSign, Factorisation, LogAbsDet, Solve
from symtensor.expr.simplify import simplify
from symtensor.expr.size import estimate
from symtensor.loop.loop import Loop
from symtensor.loop.passes.reusing import reusing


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
    return reusing(simplify(roots, from_factors), _repeated_factors)


def _repeated_factors(_: Loop, later: Loop, twins: dict[Expr, Expr]) -> list[Expr]:
    room = costs.SAVED_GROWTH * sum(estimate(x.size) for x in later.body.params)
    return [x for x in twins if isinstance(x.op, LuFactors) and estimate(x.size) <= room]
