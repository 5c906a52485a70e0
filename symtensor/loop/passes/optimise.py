"""The order of the passes that turn a differentiated graph into the one that is lowered."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

from symtensor.expr.graph import Compound, all_nodes, region, toposort, users_of
from symtensor.expr.node import Binder, Expr, Node
from symtensor.expr.origin import building_for
from symtensor.expr.primitives.factorisations import Solve
from symtensor.expr.primitives.products import Matmul
from symtensor.expr.primitives.shapes import Reshape
from symtensor.expr.rewrite import edit, in_every_region
from symtensor.expr.simplify import prune, simplify
from symtensor.loop.deferring import defer_failures
from symtensor.loop.loop import Loop
from symtensor.loop.passes import hoisting, sinking
from symtensor.loop.passes.blocking import RowsPerBlock, split_rows
from symtensor.loop.passes.checkpointing import in_chunks
from symtensor.loop.passes.components import by_components, split_components
from symtensor.loop.passes.formulas import stack_formulas
from symtensor.loop.passes.merging import merge_loops, share_carries

Users = dict[Node, list[Node]]
LoopPass = Callable[[Loop, Users], Sequence[Expr] | None]


def optimise(roots: Sequence[Expr], rows_per_block: RowsPerBlock | None = None) -> list[Expr]:
    """Expressions of the same values that are cheaper to compute.

    `rows_per_block` is the target's choice of how to split batched loops.
    """
    roots = stack_formulas(roots)
    if not any(isinstance(node, Compound) for node in toposort(roots)):
        return _named_by_aliases(simplify(roots))
    result = _named_by_aliases(simplify(rewrite_loops(roots, _anywhere(in_chunks)) or roots))
    result = simplify(merge_loops(result))
    # Fusing one loop shows that the next one's carries start equal, and so on.
    while (shared := rewrite_loops(result, _anywhere(share_carries))) is not None:
        result = simplify(merge_loops(simplify(shared)))
    result = simplify(prune(result))
    result = _tidied(rewrite_loops(result, _anywhere(hoisting.hoist_invariants)), result)
    if rows_per_block is not None:
        result = _tidied(rewrite_loops(result, _anywhere(sinking.separate_sums)), result)
        result = _tidied(split_rows(_in_components(result), rows_per_block), result)
    for rewrite in (
        _anywhere(sinking.separate_sums),
        _except_over_rows(sinking.sink_sums),
        _except_over_rows(sinking.sink_outputs),
        hoisting.inline_sequences,
        _except_over_rows(hoisting.hoist_sequence_work),
    ):
        result = _tidied(rewrite_loops(result, rewrite), result)
    # What has left an inner loop may also have left an outer one, which might not run.
    return _tidied(defer_failures(result), result)


def _in_components(roots: list[Expr]) -> list[Expr]:
    roots = simplify(roots, by_components)
    # Splitting one loop's outputs shows that the next one's sequences are in components.
    while (split := rewrite_loops(roots, _anywhere(split_components))) is not None:
        roots = simplify(split, by_components)
    return roots


def _named_by_aliases(roots: list[Expr]) -> list[Expr]:
    """Simplified nodes are ours to name, apart from variables, which have names."""
    for node in all_nodes(roots):
        node.name = node.name or node.alias
        # The product under `v = a @ x` is what gets computed and saved, not its reshaping.
        if isinstance(node, Expr) and isinstance(node.op, Reshape) and node.name:
            (inner,) = node.inputs
            if isinstance(inner.op, Matmul | Solve) and not inner.name:
                inner.name = node.name
    return roots


def _tidied(changed: list[Expr] | None, before: list[Expr]) -> list[Expr]:
    if changed is None or all(map(operator.is_, changed, before)):
        return before
    return simplify(prune(simplify(changed)))


def _except_over_rows(rewrite: Callable[[Loop], Sequence[Expr] | None]) -> LoopPass:
    """A loop over rows that holds their loops is there to keep their work together."""

    def is_over_rows(loop: Loop) -> bool:
        return not loop.carries and any(isinstance(node, Compound) for node in loop.body.nodes)

    return lambda loop, _: None if is_over_rows(loop) else rewrite(loop)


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
