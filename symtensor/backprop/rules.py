"""Backward rules that need loops or branches, and so cannot live beside their primitives."""

from __future__ import annotations

from collections.abc import Sequence

from symtensor.backprop.failures import reversed_with_failures_inside
from symtensor.backprop.registry import register_gradient
from symtensor.backprop.reversal import reverse_loop
from symtensor.backprop.sweep import Backpropagation, Gradient, reverse_compound
from symtensor.expr import size as sizes
from symtensor.expr.graph import Body
from symtensor.expr.markers import Pin
from symtensor.expr.node import Expr
from symtensor.expr.reductions import Reduce
from symtensor.expr.rewrite import size_of_scalar
from symtensor.expr.shapes import filled, reshaped, spread, transposed, zeros_of
from symtensor.loop.control import Cond, While
from symtensor.loop.loop import Carry, Header, Loop
from symtensor.loop.scan import scan


@reverse_compound.register(Cond)
def _reverse_cond(node: Cond, deltas: Sequence[Gradient | None], bp: Backpropagation) -> None:
    if reversed_with_failures_inside(node, deltas, bp):
        return
    sources = [x for x in node.free if bp.wants(x)]
    sweeps = []
    for body in node.bodies:
        seeds = [
            (y, Gradient(Pin()(delta.value, body.params[0]), delta.masked))
            for y, delta in zip(body.results, deltas, strict=True)
            if delta is not None
        ]
        sweeps.append(Backpropagation(seeds, sources, body.holds))
    targets = [x for x in sources if any(sweep.gradient(x) for sweep in sweeps)]
    bodies = [
        Body(body.params, [g.value if (g := sweep.gradient(x)) else zeros_of(x) for x in targets])
        for body, sweep in zip(node.bodies, sweeps, strict=True)
    ]
    for x, gradient in zip(targets, Cond(node.predicate, *bodies).results, strict=True):
        # As with `where`, what only the other branch uses gets a zero that must stay one.
        bp.push_gradient_to(x, gradient, masked=True)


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
