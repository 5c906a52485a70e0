"""The backward rule of a Loop: one more Loop, which runs the other way."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from symtensor.backprop.adjoints import Adjoint, BackwardStep, Finish
from symtensor.backprop.derivations import derivations
from symtensor.backprop.masks import Gradient, total
from symtensor.backprop.overwritten import Readings
from symtensor.backprop.preparing import ready_to_reverse
from symtensor.backprop.saving import Outcomes, Recovery, saved_values
from symtensor.backprop.subgraph import Subgraph
from symtensor.backprop.sweep import (
    Backpropagation,
    active_nodes,
    carries_gradient,
    reverse_compound,
)
from symtensor.backprop.tapes import read
from symtensor.expr import size as sizes
from symtensor.expr.leaves import size_value
from symtensor.expr.node import Expr, Node
from symtensor.expr.primitives.shapes import Reshape, Slice, Transpose
from symtensor.expr.rewrite import size_of_scalar
from symtensor.expr.size import Shape
from symtensor.loop.accumulators import with_wide_sums
from symtensor.loop.loop import Carry, Feed, Loop, Step
from symtensor.loop.naming import name_step
from symtensor.loop.passes.checkpointing import in_chunks


@reverse_compound.register(Loop)
def reverse_loop(loop: Loop, deltas: Sequence[Gradient | None], bp: Backpropagation) -> None:
    """Differentiate the body once, then put saved values in place of its parameters."""
    subgraph = Subgraph()
    if (chunked := in_chunks(loop)) is not None:
        subgraph.push(bp, chunked, deltas)
        return
    loop, perishable = ready_to_reverse(loop, bp.perishable)
    name_step(loop)
    step = Step(f"d{loop.name}")
    step.index.name = loop.index.name
    parts = BackwardStep(loop, step)
    outer = [x for x in loop.free if bp.wants(x)]
    fed = [feed for feed in loop.feeds if bp.wants(feed.sequence)]
    sources = [*outer, *(feed.param for feed in fed)]
    live = _carries_with_gradients(loop, deltas, sources, bp)
    sources += [loop.carries[i].param for i in live]

    adjoints = [
        (carry, Adjoint(parts, carry, deltas[i], carry.param in perishable))
        for i, carry in enumerate(loop.carries)
        if i in live
    ]
    outputs = zip(loop.outputs, deltas[len(loop.carries) :], strict=True)
    seeds = [(y, parts.fed(y, delta)) for y, delta in outputs if delta is not None]
    while True:
        carried = [(carry.next, adjoint.seed) for carry, adjoint in adjoints]
        masked = any(adjoint.carries_mask for _, adjoint in adjoints)
        inner = bp.nested([*carried, *seeds], sources, loop.body.holds, perishable, masked)
        changes = [adjoint.learn(inner.gradient(carry.param)) for carry, adjoint in adjoints]
        if not any(changes):
            break

    targets: list[tuple[Expr, Finish]] = [
        (carry.init, adjoint.carried(inner.gradient(carry.param))) for carry, adjoint in adjoints
    ]
    for x, *repeats in _equal_picks([x for x in outer if inner.gradient(x)], bp):
        gradient = total(list(filter(None, map(inner.gradient, [x, *repeats]))))
        line = inner.last_lines.get(x, gradient.value.origin)
        targets.append((x, parts.summed(x, gradient, bp.needs_mask(x), line)))
    for param, sequence in fed:
        if (found := inner.gradient(param)) is not None:
            targets.append((sequence, parts.stacked(param, found, bp.needs_mask(sequence))))

    results = [*(c.next for c in parts.carries), *parts.outputs]
    results, saved, positions = _on_saved_values(loop, step, results, perishable, bp)
    carries = [carry._replace(next=new) for carry, new in zip(parts.carries, results, strict=False)]
    header = replace(
        loop.header, name=f"d{loop.name}", reverse=not loop.header.reverse, is_adjoint=True
    )
    header = replace(header, derivations=derivations(loop, inner))
    feeds, count = [*parts.feeds, *saved], len(carries)
    backward = Loop(header, step.index, carries + positions, feeds, results[count:])
    name_step(backward)
    sums = list(with_wide_sums(backward))
    del sums[count : count + len(positions)]
    for x, finish in targets:
        bp.push(x, finish(sums))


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


def _on_saved_values(
    loop: Loop, step: Step, results: list[Expr], perishable: set[Node], bp: Backpropagation
) -> tuple[list[Expr], list[Feed], list[Carry]]:
    """`results`, which use nodes of the forward body, in terms of what `step` is fed.

    The carries are the positions in the tapes, which are read from their ends.
    """
    stops = saved_values(loop, results) | set(loop.body.params)
    readings = Readings(loop, loop.body, perishable)
    # A loop that reads no sequence may be too long for one more history.
    outcomes = Outcomes(loop, loop.body) if loop.feeds else ()
    recovery = Recovery(loop.body, results, lambda x: x in stops or x in readings or x in outcomes)
    sequences = dict(loop.feeds)
    needed = [x for x in recovery.regular if x is not loop.index]
    saved = [x for x in needed if x not in sequences]
    if saved:
        # The optimiser merges this loop with the one that computes the value.
        recording = loop.variant(outputs=[*loop.outputs, *saved])
        sequences.update(zip(saved, recording.fors[len(loop.outputs) :], strict=True))
    names = {c.next: f"{c.param.name}_next" for c in loop.carries if c.param.name}
    feeds = [step.feed(sequences[x], x.name or names.get(x)) for x in needed]
    positions: dict[Expr, Carry] = {}
    ragged = recovery.ragged
    is_inner = not bp.perishable.isdisjoint(loop.deps)
    taped = dict(
        zip(ragged, bp.tapes.of_loop(loop, ragged, is_inner) if ragged else (), strict=True)
    )

    def from_tape(x: Expr, shape: Shape) -> Expr:
        tape, end = taped[x]
        if end not in positions:
            at = step.like(end, "taped")
            positions[end] = Carry(at, end, at - size_value(sizes.count(shape)))
        return read(tape, size_of_scalar(positions[end].next), shape)

    fed = {x: feed.param for x, feed in zip(needed, feeds, strict=True)}
    return (
        recovery.results({loop.index: step.index, **fed}, from_tape),
        feeds,
        [*positions.values()],
    )
