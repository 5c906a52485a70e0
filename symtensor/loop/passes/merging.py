"""One loop where differentiation, or the user, has made several that do the same work."""

from __future__ import annotations

import functools
import operator
from collections import Counter
from collections.abc import Sequence
from typing import Any

from symtensor.expr.graph import Body, Compound, Result, region
from symtensor.expr.node import Binder, Expr, Node
from symtensor.expr.numbering import Numbering
from symtensor.expr.origin import building_for
from symtensor.expr.primitives.markers import Label, Unset
from symtensor.expr.rewrite import Rewriter, edit, in_every_region, instantiate
from symtensor.expr.size import computed_in
from symtensor.loop.control import Cond, While, branch_token
from symtensor.loop.loop import Carry, Feed, Loop, Step
from symtensor.loop.recording import Recording
from symtensor.loop.writes import results_of


def merge_loops(roots: Sequence[Expr]) -> list[Expr]:
    """Compute equal results of compounds once, and fuse independent variants of one."""

    def where_several(roots: Sequence[Expr], binder: Binder | None) -> Sequence[Expr]:
        count = sum(isinstance(node, Compound) for node in region(roots, binder))
        return _merge_region(roots, binder) if count > 1 else roots

    return in_every_region(roots, where_several)


def merged_results(body: Body) -> list[Expr]:
    """The results of a body in which nothing is computed twice, without `simplify` to follow."""
    return in_every_region(body.results, _merge_region, body.binder)


def _merge_region(roots: Sequence[Expr], binder: Binder | None) -> Sequence[Expr]:
    # Fusing some shows that the operands of later ones are equal, so the earliest go first.
    while True:
        roots = _share_equal_results(roots, binder)
        for groups in _families(region(roots, binder), binder):
            if edits := {old: new for group in groups for old, new in _fused(group).items()}:
                roots = edit(roots, edits, binder)
                break
        else:
            return roots


def _families(nodes: list[Node], binder: Binder | None) -> list[list[list[Compound]]]:
    """Groups of variants of one compound, in batches of which none depends on another."""
    # A loop that measures a tape must run before the others, and then does little else.
    blanks = (x for x in nodes if isinstance(x, Expr) and isinstance(x.op, Unset))
    lengths = {y for x in blanks for y in computed_in(x.shape) if isinstance(y.op, Result)}
    measuring = {y.deps[0] for y in lengths if isinstance(y.deps[0], Loop)}
    # Compounds with equally many of their kind before them cannot depend on each other.
    depth: dict[Node, Counter[type]] = {}
    batches: dict[tuple[type, int], dict[Any, list[Compound]]] = {}
    for node in nodes:
        deps = node.deps[0].deps if node in lengths and node.deps[0] in measuring else node.deps
        depth[node] = functools.reduce(
            operator.or_, (depth[x] for x in deps if x in depth), Counter()
        )
        if isinstance(node, Compound):
            depth[node] = depth[node] + Counter([type(node)])
            may_fuse = node not in measuring and not isinstance(node, Recording)
            if may_fuse and (binder or not isinstance(node, Cond)):
                batch = batches.setdefault((type(node), depth[node][type(node)]), {})
                batch.setdefault((_identity(node), node.origin), []).append(node)
    found = [[group for group in batch.values() if len(group) > 1] for batch in batches.values()]
    return sorted(filter(None, found), key=lambda b: max(depth[x].total() for g in b for x in g))


def _identity(node: Compound) -> Any:
    if isinstance(node, Loop):
        return node.header
    return node.predicate.serial if isinstance(node, Cond) else node.name


def _share_equal_results(roots: Sequence[Expr], binder: Binder | None) -> Sequence[Expr]:
    nodes = region(roots, binder)
    numbers = Numbering()
    numbers.add(nodes)
    first: dict[tuple[Any, ...], Expr] = {}
    edits: dict[Expr, Expr] = {}
    for node in nodes:
        if isinstance(node, Compound) or (node.deps and not node.has_effect):
            for x in results_of(node):
                labels = (x.name, x.note) if isinstance(x.op, Label) else ()
                kept = first.setdefault((numbers[x], *labels), x)
                # The length of a record is another result of its loop, which is shared with it.
                if kept is not x and (kept.shape == x.shape or isinstance(node, Recording)):
                    edits[x] = kept
    return edit(roots, edits, binder) if edits else roots


def _fused(group: list[Any]) -> dict[Expr, Expr]:
    with building_for(group[0].origin):
        if isinstance(group[0], Loop):
            return _fused_loops(group)
        return _fused_branches(group) if isinstance(group[0], Cond) else _fused_whiles(group)


def _fused_branches(group: list[Cond]) -> dict[Expr, Expr]:
    bodies = []
    for sides in zip(*(node.bodies for node in group), strict=True):
        token = [branch_token()]
        bodies.append(Body(token, [x for b in sides for x in instantiate(b, token, b.results)]))
    old = [x for node in group for x in node.results]
    return dict(zip(old, Cond(group[0].predicate, *bodies).results, strict=True))


def _fused_whiles(group: list[While]) -> dict[Expr, Expr]:
    """One loop for those that are sure to stop when the first does."""
    first, step, tests = group[0], Step(group[0].name), []
    carries: list[Carry] = []
    for loop in group:
        states = [step.like(x, x.name) for x in loop.step.params[1:]]
        tests += instantiate(loop.test, [step.index, *states], loop.test.results)
        nexts = instantiate(loop.step, [step.index, *states], loop.step.results)
        carries += map(Carry, states, loop.inits, nexts)
    same = _equal_carries(carries, step.binder)
    tests = Rewriter(same).run(tests, lambda x: step.binder in x.scope)
    numbers = Numbering()
    numbers.add(region(tests, step.binder))
    pairs = zip(group, tests, strict=True)
    alike = [
        x for x, test in pairs if numbers[test] == numbers[tests[0]] and x.limit is first.limit
    ]
    if len(alike) < len(group):
        others = [x for x in group if x not in alike]
        return {k: v for g in (alike, others) if len(g) > 1 for k, v in _fused_whiles(g).items()}
    kept = [carry for carry in carries if carry.param not in same]
    params = [step.index, *(carry.param for carry in kept)]
    nexts = Rewriter(same).run([carry.next for carry in kept], lambda x: step.binder in x.scope)
    inits = [carry.init for carry in kept]
    # Rebuilding gives the test parameters of its own.
    shared = While(first.name, inits, Body(params, tests[:1]), Body(params, nexts), first.limit)
    *finals, steps = shared.rebuild(Rewriter({}))
    final_of = dict(zip(params[1:], finals, strict=True))
    old = (x for loop in group for x in loop.results[:-1])
    edits = {x: final_of[same.get(c.param, c.param)] for x, c in zip(old, carries, strict=True)}
    return edits | {loop.results[-1]: steps for loop in group}


def _fused_loops(group: list[Loop]) -> dict[Expr, Expr]:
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
    old = [*(x for loop in group for x in loop.finals), *(x for loop in group for x in loop.fors)]
    # Now, before inner loops are fused too, which would hide that the carries are equal.
    return dict(zip(old, share_carries(fused) or fused.results, strict=True))


def share_carries(loop: Loop) -> Sequence[Expr] | None:
    """The results of a loop without the carries that always equal another, if there are any."""
    same = _equal_carries(loop.carries, loop.body.binder)
    if not same:
        return None
    kept = [carry for carry in loop.carries if carry.param not in same]
    smaller = loop.variant(kept, replacing=same)
    finals = {carry.param: final for carry, final in zip(kept, smaller.finals, strict=True)}
    return [*(finals[same.get(c.param, c.param)] for c in loop.carries), *smaller.fors]


def _equal_carries(carries: Sequence[Carry], binder: Binder) -> dict[Expr, Expr]:
    """Maps carries to earlier ones that start equal and, given that, stay equal."""
    classes: list[Any] = [carry.init.serial for carry in carries]
    nodes = region([carry.next for carry in carries], binder)
    while True:
        numbers = Numbering()
        for carry, label in zip(carries, classes, strict=True):
            numbers.assume(carry.param, ("carry", label))
        numbers.add(nodes)
        refined = [(numbers[carry.param], numbers[carry.next]) for carry in carries]
        if len(set(refined)) == len(set(classes)):
            break
        classes = refined
    first: dict[Any, Expr] = {}
    pairs = zip((carry.param for carry in carries), classes, strict=True)
    return {p: first[label] for p, label in pairs if first.setdefault(label, p) is not p}
