"""Dropping the results, carries and sequences of loops and branches that nothing needs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from symtensor.expr.graph import Compound, Result, region
from symtensor.expr.node import Binder, Expr, Node
from symtensor.expr.rewrite import edit


def needed_in(
    binder: Binder | None, roots: Iterable[Node], nexts: Mapping[Expr, Expr] | None = None
) -> set[Node]:
    """The nodes of one region that `roots` need, with those just outside it.

    A parameter in `nexts` needs its next value. Of a compound, only the results that are used
    count, so that an unused array is found even if it passes through a whole nest of loops.
    """
    needed: set[Node] = set()
    pending = list(roots)
    waiting: dict[Compound, set[int]] = {}
    while pending or waiting:
        if not pending:
            latest = max(waiting, key=lambda node: node.serial)
            pending += latest.needs(frozenset(waiting.pop(latest)))
            continue
        x = pending.pop()
        if x in needed:
            continue
        needed.add(x)
        if binder is not None and binder not in x.scope:
            continue
        if isinstance(x, Expr) and isinstance(x.op, Result):
            waiting.setdefault(x.op.source, set()).add(x.op.index)
        else:
            pending += [nexts[x]] if nexts and x in nexts else x.deps  # type: ignore[index]
    return needed


def prune(roots: Sequence[Expr], binder: Binder | None = None) -> list[Expr]:
    """`roots`, of the region of `binder`, without the parts of compounds that they do not need."""
    compounds = [node for node in region(roots, binder) if isinstance(node, Compound)]
    needed = needed_in(binder, roots) if compounds else set()
    edits: dict[Expr, Expr] = {}
    for node in compounds:
        used = {i for i, x in enumerate(node.results) if x in needed}
        if used and (smaller := node.pruned(used)):
            edits.update((node.results[index], new) for index, new in smaller.items())
    return edit(roots, edits, binder) if edits else list(roots)
