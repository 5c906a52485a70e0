"""One loop where differentiation, or the user, has made several that do the same work."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from symtensor.expr.graph import Compound, region
from symtensor.expr.node import Binder, Expr, Node
from symtensor.expr.numbering import Numbering
from symtensor.expr.rewrite import edit, in_every_region, instantiate
from symtensor.loop.loop import Carry, Feed, Loop, Step


def merge_loops(roots: Sequence[Expr]) -> list[Expr]:
    """Compute equal results of compounds once, and fuse independent variants of one loop."""
    return in_every_region(roots, _merge_region)


def _merge_region(roots: Sequence[Expr], binder: Binder | None) -> Sequence[Expr]:
    if sum(isinstance(node, Compound) for node in region(roots, binder)) < 2:
        return roots
    roots = _share_equal_results(roots, binder)
    # Loops with equally many loops before them cannot depend on each other.
    depth: dict[Node, int] = {}
    families: dict[Any, list[Loop]] = {}
    for node in region(roots, binder):
        depth[node] = max((depth.get(dep, 0) for dep in node.deps), default=0)
        if isinstance(node, Loop):
            depth[node] += 1
            families.setdefault((depth[node], node.header, node.origin), []).append(node)
    groups = [group for group in families.values() if len(group) > 1]
    edits = {old: new for group in groups for old, new in _fused(group).items()}
    return edit(roots, edits, binder) if edits else roots


def _share_equal_results(roots: Sequence[Expr], binder: Binder | None) -> Sequence[Expr]:
    nodes = region(roots, binder)
    numbers = Numbering()
    numbers.add(nodes)
    first: dict[int, Expr] = {}
    edits: dict[Expr, Expr] = {}
    for node in nodes:
        if isinstance(node, Compound):
            for result in node.results:
                kept = first.setdefault(numbers[result], result)
                if kept is not result and kept.shape == result.shape:
                    edits[result] = kept
    return edit(roots, edits, binder) if edits else roots


def _fused(group: list[Loop]) -> dict[Expr, Expr]:
    step = Step(group[0].name)
    step.index.name = group[0].index.name
    carries: list[Carry] = []
    feeds: dict[Expr, Feed] = {}
    outputs: list[Expr] = []
    for loop in group:
        states = [step.like(carry.param, carry.param.name) for carry in loop.carries]
        for state, carry in zip(states, loop.carries, strict=True):
            state.note = carry.param.note
        for param, sequence in loop.feeds:
            feeds.setdefault(sequence, step.feed(sequence, param.name))
        arguments = [step.index, *states, *(feeds[x].param for x in loop.sequences)]
        results = instantiate(loop.body, arguments, loop.body.results)
        carries += map(Carry, states, (carry.init for carry in loop.carries), results)
        outputs += results[len(states) :]
    fused = Loop(group[0].header, step.index, carries, list(feeds.values()), outputs)
    fused.origin = group[0].origin
    old = [*(x for loop in group for x in loop.finals), *(x for loop in group for x in loop.fors)]
    # Now, before inner loops are fused too, which would hide that the carries are equal.
    return dict(zip(old, share_carries(fused) or fused.results, strict=True))


def share_carries(loop: Loop) -> Sequence[Expr] | None:
    """The results of a loop without the carries that always equal another, if there are any."""
    same = _equal_carries(loop)
    if not same:
        return None
    kept = [carry for carry in loop.carries if carry.param not in same]
    smaller = loop.variant(kept, replacing=same)
    finals = {carry.param: final for carry, final in zip(kept, smaller.finals, strict=True)}
    return [*(finals[same.get(c.param, c.param)] for c in loop.carries), *smaller.fors]


def _equal_carries(loop: Loop) -> dict[Expr, Expr]:
    """Maps carries to earlier ones that start equal and, given that, stay equal."""
    classes: list[Any] = [carry.init.serial for carry in loop.carries]
    while True:
        numbers = Numbering()
        for carry, label in zip(loop.carries, classes, strict=True):
            numbers.assume(carry.param, ("carry", label))
        numbers.add(loop.body.nodes)
        refined = [(numbers[carry.param], numbers[carry.next]) for carry in loop.carries]
        if len(set(refined)) == len(set(classes)):
            break
        classes = refined
    first: dict[Any, Expr] = {}
    pairs = zip((carry.param for carry in loop.carries), classes, strict=True)
    return {p: first[label] for p, label in pairs if first.setdefault(label, p) is not p}
