"""Applying a rewrite of one loop to every loop of a graph, inner ones included."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from symtensor.expr.graph import Compound, region, users_of
from symtensor.expr.node import Binder, Expr, Node
from symtensor.expr.origin import building_for
from symtensor.expr.rewrite import edit, in_every_region
from symtensor.loop.loop import Loop

Users = dict[Node, list[Node]]
LoopPass = Callable[[Loop, Users], Sequence[Expr] | None]


def anywhere(rewrite: Callable[[Loop], Sequence[Expr] | None]) -> LoopPass:
    """The rewrite, for every loop."""
    return lambda loop, _: rewrite(loop)


def except_over_rows(rewrite: Callable[[Loop], Sequence[Expr] | None]) -> LoopPass:
    """The rewrite, sparing loops over blocks of rows, which are there to keep work together."""

    def is_over_rows(loop: Loop) -> bool:
        return not loop.carries and any(isinstance(node, Compound) for node in loop.body.nodes)

    return lambda loop, _: None if is_over_rows(loop) else rewrite(loop)


def rewrite_loops(roots: Sequence[Expr], rewrite: LoopPass) -> list[Expr] | None:
    """`roots` with `rewrite` applied to every loop, or None if it changed none."""
    changed = False

    def in_region(roots: Sequence[Expr], binder: Binder | None) -> Sequence[Expr]:
        nonlocal changed
        nodes = region(roots, binder)
        users = users_of(nodes)
        for root in roots:
            users.setdefault(root, []).append(root)
        edits: dict[Expr, Expr] = {}
        for node in nodes:
            if isinstance(node, Loop):
                with building_for(node.origin):
                    edits.update(zip(node.results, rewrite(node, users) or (), strict=False))
        changed |= bool(edits)
        return edit(roots, edits, binder) if edits else roots

    result = in_every_region(roots, in_region)
    return result if changed else None
