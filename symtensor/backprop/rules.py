"""Backward rules that need loops or branches, and so cannot live beside their primitives."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from symtensor.backprop.masks import Gradient, Mask, exact_or_zeros, mask_array
from symtensor.backprop.overwritten import Readings, perishable_in
from symtensor.backprop.preparing import with_one_name_each
from symtensor.backprop.registry import register_gradient
from symtensor.backprop.reversal import reverse_loop
from symtensor.backprop.saving import Outcomes, Recovery
from symtensor.backprop.sweep import Backpropagation, reverse_compound
from symtensor.backprop.tapes import Tapes, from_branch, read
from symtensor.expr import size as sizes
from symtensor.expr.extents import is_large
from symtensor.expr.graph import Body
from symtensor.expr.node import Expr, Node
from symtensor.expr.primitives.markers import Pin
from symtensor.expr.primitives.reductions import Reduce
from symtensor.expr.primitives.shapes import filled, reshaped, spread, transposed, zeros_of
from symtensor.expr.rewrite import size_of_scalar
from symtensor.expr.size import Shape
from symtensor.loop.control import Cond, While
from symtensor.loop.loop import Carry, Header, Loop
from symtensor.loop.scan import scan


@reverse_compound.register(Cond)
def _reverse_cond(node: Cond, deltas: Sequence[Gradient | None], bp: Backpropagation) -> None:
    node = with_one_name_each(node, bp.perishable)
    sources = [x for x in node.free if bp.wants(x)]
    perishables = [perishable_in(body, [], bp.perishable) for body in node.bodies]
    sweeps = []
    for body, perishable in zip(node.bodies, perishables, strict=True):
        seeds = [
            (y, _held(delta, body.params[0], bool(perishable)))
            for y, delta in zip(body.results, deltas, strict=True)
            if delta is not None
        ]
        sweeps.append(bp.nested(seeds, sources, body.holds, perishable))
    found = {x: pair for x in sources if any(pair := [sweep.gradient(x) for sweep in sweeps])}
    results = [[exact_or_zeros(pair[side], x) for x, pair in found.items()] for side in (0, 1)]
    # Where a branch drops some elements itself, only that branch can tell which.
    inner = {
        x: tuple(sorted({axis for gradient in pair if gradient for axis in gradient.mask.axes}))
        for x, pair in found.items()
        if bp.needs_mask(x) and any(gradient and gradient.mask for gradient in pair)
    }
    written = [x for x in found if x in bp.perishable and bp.needs_mask(x)]
    inner |= {x: tuple(range(x.ndim)) for x in written if x in inner or not all(found[x])}
    for side, values in enumerate(results):
        values += (mask_array(found[x][side], x.shape, axes) for x, axes in inner.items())
    bodies = (
        Body(body.params, _on_saved_values(node, body, values, perishable, bp.tapes))
        for body, values, perishable in zip(node.bodies, results, perishables, strict=True)
    )
    merged = Cond(node.predicate, *bodies).results
    tests = dict(zip(inner, merged[len(found) :], strict=True))
    for (x, (if_true, if_false)), value in zip(found.items(), merged, strict=False):
        mask = Mask.of(tests[x], inner[x]) if x in inner else Mask()
        if not (if_true and if_false) and x not in bp.perishable:
            mask = Mask.of(node.predicate if if_true else ~node.predicate) & mask
        bp.push(x, Gradient(value, mask.marked(True)))


def _held(delta: Gradient, token: Expr, with_mask: bool) -> Gradient:
    """`delta`, such that the work on it stays in a branch."""
    conditions = (
        replace(c, test=Pin()(c.test, token)) if with_mask and c.axes else c for c in delta.mask
    )
    return Gradient(Pin()(delta.value, token), Mask(conditions))


def _on_saved_values(
    node: Cond, body: Body, results: list[Expr], perishable: set[Node], tapes: Tapes
) -> list[Expr]:
    """The `results` of a backward branch, which gets from the forward one what that has read."""
    readings, outcomes = Readings(node, body, perishable), Outcomes(node, body)
    recovery = Recovery(body, results, lambda x: x in readings or x in outcomes)
    if not (recovery.regular or recovery.ragged):
        return results
    token = body.params[0]

    # A branch that does not run must not pay for a large array.
    large = [*filter(is_large, recovery.regular), *recovery.ragged]
    taped = dict(zip(large, tapes.of_branch(node, body, large) if large else (), strict=True))

    def from_tape(x: Expr, shape: Shape) -> Expr:
        return read(Pin()(taped[x], token), 0, shape)

    known = {x: from_tape(x, x.shape) for x in recovery.regular if x in taped}
    if small := [x for x in recovery.regular if x not in known]:
        saved = from_branch(node, body, small, list(map(zeros_of, small)))
        known |= {x: Pin()(y, token) for x, y in zip(small, saved, strict=True)}
    return recovery.results(known, from_tape)


@reverse_compound.register(While)
def _reverse_while(node: While, deltas: Sequence[Gradient | None], bp: Backpropagation) -> None:
    """Once its steps are counted, a while loop is a scan of that length."""
    header = Header(node.name, sizes.maximum(size_of_scalar(node.results[-1]), 0))
    index, *params = node.step.params
    carries = list(map(Carry, params, node.inits, node.step.results))
    reverse_loop(Loop(header, index, carries, [], []), deltas[:-1], bp)


def _product_of_the_others(bp: Backpropagation, y: Expr, delta: Expr) -> None:
    """Dividing the product by each element would fail at zeros."""
    (x,) = y.inputs
    assert isinstance(y.op, Reduce)
    kept = y.op.kept(x.ndim)
    order = [*y.op.axes, *kept]
    moved = transposed(x, order)
    rows = reshaped(moved, (sizes.count(x.shape[axis] for axis in y.op.axes), *y.shape))
    ones = filled(1, x.dtype, y.shape)
    before, after = (
        scan(lambda so_far, row: (so_far * row, so_far), ones, rows, reverse=r, name="prod")[1]
        for r in (False, True)
    )
    others = transposed(reshaped(before * after, moved.shape), map(order.index, range(x.ndim)))
    bp.push_gradient_to(x, bp.times(spread(delta, x.shape, kept), others))


register_gradient("prod", _product_of_the_others)
