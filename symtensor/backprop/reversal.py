"""The backward rule of a Loop: one more Loop, which runs the other way."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from symtensor.backprop.detour import Detour
from symtensor.backprop.failures import reversed_with_failures_inside
from symtensor.backprop.idle_steps import NEVER, Idleness, StepSweep, Unread, idle_steps
from symtensor.backprop.saving import saved_values
from symtensor.backprop.sweep import (
    Backpropagation,
    Gradient,
    active_nodes,
    adjoint_labels,
    carries_gradient,
    reverse_compound,
)
from symtensor.expr.graph import toposort
from symtensor.expr.node import Expr, Node
from symtensor.expr.patch import Patch
from symtensor.expr.shapes import Reshape, Slice, Transpose, zeros_of
from symtensor.loop.accumulators import with_wide_sums
from symtensor.loop.checkpointing import in_chunks
from symtensor.loop.loop import Carry, Feed, Loop, Step


@reverse_compound.register(Loop)
def reverse_loop(loop: Loop, deltas: Sequence[Gradient | None], bp: Backpropagation) -> None:
    """Differentiate the body once, then put saved values in place of its parameters."""
    if reversed_with_failures_inside(loop, deltas, bp):
        return
    detour = Detour()
    if (chunked := in_chunks(loop)) is not None:
        detour.push(bp, chunked, deltas)
        return
    count = len(loop.carries)
    step = Step(f"d{loop.name}")
    step.index.name = loop.index.name
    outer = [x for x in loop.free if bp.wants(x)]
    fed = [feed for feed in loop.feeds if bp.wants(feed.sequence)]
    sources = [*outer, *(feed.param for feed in fed)]
    live = _carries_with_gradients(loop, deltas, sources, bp)
    sources += [loop.carries[i].param for i in live]

    adjoints = {i: _adjoint(step, loop.carries[i].param) for i in live}
    feeds, seeds = [], []
    for y, delta in zip(loop.outputs, deltas[count:], strict=True):
        if delta is not None:
            feeds.append(step.feed(delta.value, adjoint_labels(y)[0] or "d_y"))
            seeds.append((y, Gradient(feeds[-1].param, delta.masked)))
    masked = {i for i in live if (delta := deltas[i]) is not None and delta.masked}
    kept = {i for i in live if deltas[i] is not None}
    idleness = Idleness(loop, live, kept, [y for y, _ in seeds], step.index)
    fixed = {carry.param for carry in loop.carries if not bp.wants(carry.init)}
    while True:
        carried = [(loop.carries[i].next, Gradient(adjoints[i], i in masked)) for i in live]
        inner = StepSweep(idleness, [*carried, *seeds], sources, fixed)
        found = {i: inner.gradient(loop.carries[i].param) for i in live}
        # A carry that no step reads has a gradient of exactly zero before the last.
        now_masked = {i for i, gradient in found.items() if gradient is None or gradient.masked}
        if now_masked <= masked:
            break
        masked |= now_masked

    carries, targets = [], []
    for i in live:
        start, gradient, like = deltas[i], found[i], loop.carries[i].init
        new = gradient.value if gradient else zeros_of(like)
        carries.append(Carry(adjoints[i], start.value if start else zeros_of(like), new))
        targets.append((like, i in masked))
    for x, *repeats in _equal_picks([x for x in outer if inner.gradient(x)], bp):
        values, masks = zip(*filter(None, map(inner.gradient, [x, *repeats])), strict=True)
        total = _adjoint(step, x)
        carries.append(Carry(total, zeros_of(x), total + sum(values[1:], values[0])))
        targets.append((x, any(masks)))
    outputs = []
    for param, sequence in fed:
        if gradient := inner.gradient(param):
            outputs.append(gradient.value)
            targets.append((sequence, gradient.masked))

    results, saved = _on_saved_values(loop, step, [*(c.next for c in carries), *outputs])
    carries = [carry._replace(next=new) for carry, new in zip(carries, results, strict=False)]
    header = replace(
        loop.header, name=f"d{loop.name}", reverse=not loop.header.reverse, is_adjoint=True
    )
    backward = Loop(header, step.index, carries, [*feeds, *saved], results[len(carries) :])
    for (x, is_masked), result in zip(targets, with_wide_sums(backward), strict=True):
        bp.push_gradient_to(x, result, is_masked)


def _equal_picks(values: list[Expr], bp: Backpropagation) -> list[list[Expr]]:
    """Groups of the same elements of one array, as `k[0]` makes each time, which share a sum."""
    groups: dict[tuple[Any, ...], list[Expr]] = {}
    for x in values:
        picks = _picks_behind(x, bp)
        source = picks[-1].inputs[0] if picks else x
        groups.setdefault((source.serial, *(y.op for y in picks)), []).append(x)
    for group in groups.values():
        if len(group) > 1:
            bp.bypassed.update(y for x in group for y in _picks_behind(x, bp))
    return list(groups.values())


def _picks_behind(x: Expr, bp: Backpropagation) -> list[Expr]:
    picks = []
    while isinstance(x.op, Slice | Reshape | Transpose) and x not in bp.sources and not x.name:
        picks.append(x)
        (x,) = x.inputs
    return picks


def _adjoint(step: Step, x: Expr) -> Expr:
    param = step.like(x)
    param.name, param.note = adjoint_labels(x)
    return param


def _carries_with_gradients(
    loop: Loop, deltas: Sequence[Gradient | None], sources: list[Expr], bp: Backpropagation
) -> list[int]:
    """The carries between something whose gradient is wanted and something that has one."""
    varying = {carry.param for carry in loop.carries if bp.wants(carry.init)}
    while True:
        active = active_nodes(loop.body.nodes, [*sources, *varying])
        grown = varying | {carry.param for carry in loop.carries if carry.next in active}
        if len(grown) == len(varying):
            break
        varying = grown
    nexts = {carry.param: carry.next for carry in loop.carries}
    ends = [*nexts, *loop.outputs]
    pending: list[Node] = [x for x, delta in zip(ends, deltas, strict=True) if delta is not None]
    useful: set[Node] = set()
    while pending:
        node = pending.pop()
        if node not in useful and node in active and loop.body.holds(node):
            useful.add(node)
            if carries_gradient(node):
                pending.extend([nexts[node]] if node in nexts else node.deps)  # type: ignore[index]
    return [i for i, carry in enumerate(loop.carries) if carry.param in useful]


def _on_saved_values(loop: Loop, step: Step, results: list[Expr]) -> tuple[list[Expr], list[Feed]]:
    """`results`, which use nodes of the forward body, in terms of what `step` is fed."""
    stops = saved_values(loop, results) | set(loop.body.params)
    recomputed = toposort(results, lambda node: loop.body.holds(node) and node not in stops)
    used = dict.fromkeys([*(dep for node in recomputed for dep in node.deps), *results])
    sequences = dict(loop.feeds)
    needed = [x for x in used if x in stops and x is not loop.index and isinstance(x, Expr)]
    saved = [x for x in needed if x not in sequences]
    if saved:
        idle = idle_steps(((x, NEVER) for x in results), set(recomputed).__contains__)
        recorded = [Unread(idle[x])(x) if any(idle[x]) else x for x in saved]
        # The optimiser merges this loop with the one that computes the value.
        recording = loop.variant(outputs=[*loop.outputs, *recorded])
        sequences.update(zip(saved, recording.fors[len(loop.outputs) :], strict=True))
    names = {c.next: f"{c.param.name}_next" for c in loop.carries if c.param.name}
    feeds = [step.feed(sequences[x], x.name or names.get(x)) for x in needed]
    # The while loop that counts the steps has the same parameters, and must keep them.
    outside = {x: x for x in used if isinstance(x, Expr) and not loop.body.holds(x)}
    fed = {x: feed.param for x, feed in zip(needed, feeds, strict=True)}
    patch = Patch({**outside, loop.index: step.index, **fed})
    return patch.apply(results), feeds
