"""Equal loops and branches, in which each array that is written in place has one line of versions.

Its gradient then has one line too. Where a line forks, two whole gradients would have to be added.
"""

from __future__ import annotations

from collections.abc import Sequence, Set

from symtensor.backprop.overwritten import perishable_in
from symtensor.expr.direct_access import direct
from symtensor.expr.extents import is_large
from symtensor.expr.graph import Body, Compound
from symtensor.expr.node import Expr, Node
from symtensor.expr.origin import building_for
from symtensor.expr.primitives.markers import Label, Pin
from symtensor.expr.rewrite import Rewriter
from symtensor.loop.control import Cond
from symtensor.loop.deferring import defer_failures
from symtensor.loop.loop import Loop
from symtensor.loop.passes.merging import merged_results


def ready_to_reverse(loop: Loop, outside: Set[Node]) -> tuple[Loop, set[Node]]:
    """An equal of `loop` and its perishable arrays, given those that are perishable `outside`."""
    carried = [] if loop.header.has_checkpoints else [carry.param for carry in loop.carries]
    # The outermost loop that has such arrays has seen to all within it.
    if outside:
        return loop, perishable_in(loop.body, carried, outside)
    loop = _with_results(loop, _Direct(loop.body).run(loop.body.results, loop.body.holds))
    if not (perishable := perishable_in(loop.body, carried, outside)):
        return loop, perishable
    results = merged_results(loop.body) if _has_variants(loop.body) else loop.body.results
    # A read that only a branch needs could fail if it were saved in every step.
    loop = _with_results(loop, defer_failures(results, loop.body.binder))
    return loop, perishable_in(loop.body, carried, outside)


def _has_variants(body: Body) -> bool:
    """Whether an earlier derivative has left several variants of a loop or branch in `body`."""
    inner = [node for node in body.nodes if isinstance(node, Compound)]
    arrays = ((node, x) for node in inner for x in node.deps if isinstance(x, Expr) and is_large(x))
    uses = [(type(node), node.origin, x.serial) for node, x in arrays]
    return len(set(uses)) < len(uses) or any(_has_variants(b) for x in inner for b in x.bodies)


def _with_results(loop: Loop, results: Sequence[Expr]) -> Loop:
    if loop.body.gives(results):
        return loop
    carries = [carry._replace(next=new) for carry, new in zip(loop.carries, results, strict=False)]
    return loop.variant(carries, outputs=results[len(carries) :])


class _Direct(Rewriter):
    """Makes accesses direct within a body, where no gradient of a view can be asked for."""

    def __init__(self, body: Body) -> None:
        super().__init__({})
        self._binder = body.binder

    def _direct(self, x: Node) -> Expr | None:
        return direct(x, lambda y: self._binder in y.scope) if isinstance(x, Expr) else None

    def expr(self, node: Expr) -> Expr:
        new = super().expr(node)
        while (found := self._direct(new)) is not None:
            new = found
        return new

    def reaches_into(self, node: Compound) -> bool:
        inside = (x for body in node.bodies for x in body.nodes)
        return any(
            self.reaches_into(x) if isinstance(x, Compound) else self._direct(x) is not None
            for x in inside
        )


def with_one_name_each(node: Cond, perishable: Set[Node]) -> Cond:
    """An equal of `node`, in which both branches know each perishable array by the same name."""
    first: dict[Expr, Expr] = {}
    others: dict[Expr, Expr] = {}
    for name in filter(perishable.__contains__, node.free):
        x = name
        while isinstance(x.op, Pin | Label):
            x = x.inputs[0]
        if first.setdefault(x, name) is not name:
            others[name] = first[x]
    if not others:
        return node
    bodies = (Body(b.params, Rewriter(others).run(b.results, b.holds)) for b in node.bodies)
    with building_for(node.origin):
        return Cond(node.predicate, *bodies)
