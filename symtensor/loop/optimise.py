"""The order of the passes that turn a differentiated graph into the one that is lowered."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from symtensor.expr.graph import Compound, region, toposort, users_of
from symtensor.expr.node import Binder, Expr, Node
from symtensor.expr.origin import building_for
from symtensor.expr.rewrite import edit, in_every_region
from symtensor.expr.simplify import prune, simplify
from symtensor.loop import hoisting
from symtensor.loop.checkpointing import in_chunks
from symtensor.loop.loop import Loop
from symtensor.loop.merging import merge_loops, share_carries

Users = dict[Node, list[Node]]
LoopPass = Callable[[Loop, Users], Sequence[Expr] | None]


def optimise(roots: Sequence[Expr]) -> list[Expr]:
    """Expressions of the same values that are cheaper to compute."""
    if not any(isinstance(node, Compound) for node in toposort(roots)):
        return simplify(roots)
    result = simplify(rewrite_loops(roots, _anywhere(in_chunks)) or roots)
    result = simplify(merge_loops(result))
    # Fusing one loop shows that the next one's carries start equal, and so on.
    while (shared := rewrite_loops(result, _anywhere(share_carries))) is not None:
        result = simplify(merge_loops(simplify(shared)))
    result = simplify(prune(result))
    for rewrite in (
        _anywhere(hoisting.hoist_invariants),
        _anywhere(hoisting.sink_sums),
        _anywhere(hoisting.sink_outputs),
        hoisting.inline_sequences,
        _anywhere(hoisting.hoist_sequence_work),
    ):
        changed = rewrite_loops(result, rewrite)
        if changed is not None:
            result = simplify(prune(simplify(changed)))
    return result


def _anywhere(rewrite: Callable[[Loop], Sequence[Expr] | None]) -> LoopPass:
    return lambda loop, _: rewrite(loop)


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
