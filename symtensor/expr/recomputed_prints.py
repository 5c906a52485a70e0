"""Printing a value once, although its gradient computes it again.

Differentiation works on a copy of a loop or branch whose prints are marked as recomputed. Which
of them to keep is known only when a function is made: a gradient may be compiled without its value.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from symtensor.expr.graph import Compound, Result, all_nodes, toposort
from symtensor.expr.node import Expr
from symtensor.expr.origin import building_for
from symtensor.expr.primitives.host import DebugPrint
from symtensor.expr.pruning import prune
from symtensor.expr.rewrite import Rewriter


def with_prints_marked(node: Compound) -> Compound:
    """`node` on the same operands, with the prints inside it marked as recomputed."""
    return _rebuilt(node, _PrintMarker({}))


def without_prints(node: Compound) -> Compound:
    """`node` on the same operands, with no prints inside it."""
    return _rebuilt(node, _PrintRemover({}))


def _rebuilt(node: Compound, rewriter: Rewriter) -> Compound:
    if not node.has_effect:
        return node
    with building_for(node.origin):
        result = node.rebuild(rewriter)[0]
    assert isinstance(result.op, Result)
    return result.op.source


class _PrintMarker(Rewriter):
    def reaches_into(self, node: Compound) -> bool:
        return node.has_effect

    def expr(self, node: Expr) -> Expr:
        if isinstance(node.op, DebugPrint):
            return replace(node.op, is_recomputed=True)(*map(self.operand, node.inputs))
        return super().expr(node)


class _PrintRemover(_PrintMarker):
    def expr(self, node: Expr) -> Expr:
        is_print = isinstance(node.op, DebugPrint)
        return self.operand(node.inputs[0]) if is_print else super().expr(node)


def without_repeated_prints(roots: Sequence[Expr]) -> list[Expr]:
    """`roots` without recomputed prints, except the first of any whose original is not there."""
    if not any(node.has_effect for node in toposort(roots)):
        return list(roots)
    # A print that no result needs is not computed, on any back end.
    roots = prune(roots)
    ops = (x.op for x in all_nodes(roots) if isinstance(x, Expr))
    printed = {op.site for op in ops if isinstance(op, DebugPrint) and not op.is_recomputed}
    return _RepeatRemover(printed).run(roots)


class _RepeatRemover(Rewriter):
    def __init__(self, printed: set[int]) -> None:
        super().__init__({})
        self.printed = printed

    def reaches_into(self, node: Compound) -> bool:
        return node.has_effect

    def expr(self, node: Expr) -> Expr:
        if isinstance(node.op, DebugPrint) and node.op.is_recomputed:
            if node.op.site in self.printed:
                return self.operand(node.inputs[0])
            self.printed.add(node.op.site)
        return super().expr(node)
