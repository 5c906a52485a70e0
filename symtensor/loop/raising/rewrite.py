"""From a loop that indexes arrays to a scan over their elements, and from that to maps."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from symtensor.expr.graph import Result, toposort
from symtensor.expr.inequalities import counting, expanded, is_proved
from symtensor.expr.leaves import Parameter
from symtensor.expr.node import Expr, Node
from symtensor.expr.primitives.markers import After, NeededIf, labelled
from symtensor.expr.rewrite import Rewriter
from symtensor.expr.size import computed_in
from symtensor.loop.confine import confine
from symtensor.loop.loop import Carry, Feed, Loop
from symtensor.loop.needs import has_steps
from symtensor.loop.passes.hoisting import hoist_invariants
from symtensor.loop.passes.maps import with_maps_apart
from symtensor.loop.raising.accesses import Accesses
from symtensor.loop.raising.arrays import Array, Dependent, Parts
from symtensor.loop.raising.bounds import checked_ahead, without_proved_checks
from symtensor.loop.raising.windows import Steps


def raised(loop: Loop) -> Sequence[Expr]:
    """The last carries of a loop without outputs. The loops around it should be `counting`."""
    if loop.header.reverse or loop.has_effect or loop.length == 0:
        return loop.finals
    tidy = loop = without_proved_checks(loop)
    if hoisted := hoist_invariants(loop, before_derivatives=True):
        assert isinstance(hoisted[0].op, Result) and isinstance(hoisted[0].op.source, Loop)
        tidy = hoisted[0].op.source
    may_idle = not is_proved(loop.length, 1) and any(x.can_fail for x in toposort(loop.free))

    def if_it_runs(x: Expr) -> Expr:
        return NeededIf()(x, has_steps(loop)) if may_idle else x

    for variant, check in filter(None, [checked_ahead(tidy), (tidy, None)]):
        if (finals := _raised(variant, check, if_it_runs)) is not None:
            return finals
    return loop.finals


def _raised(
    loop: Loop, check: Expr | None, if_it_runs: Callable[[Expr], Expr]
) -> list[Expr] | None:
    """The last carries, which wait for `check`, or None if raising would gain nothing."""
    with counting(loop.index, loop.length):
        carries, feeds, arrays = _taken_apart(loop)
    # An array that had to wait for the check could not be updated in place by the loop around.
    if check is not None and loop.scope and any(carry.param.shape for carry in carries):
        return None
    lengths = computed_in([expanded(loop.length)])
    # Sequences whose length varies with data would need memory that indexing does without.
    is_bounded = all(isinstance(x.op, Parameter) or not x.scope for x in lengths)
    if not (arrays or check is not None or (feeds and is_bounded)):
        return None
    feeds = [*loop.feeds, *(Feed(param, if_it_runs(x)) for param, x in feeds)]
    outputs: list[Expr] = []
    invariants: dict[Expr, Expr] = {}
    for parts in arrays.values():
        carries += parts.carries
        feeds += parts.feeds
        outputs += parts.outputs
        invariants |= parts.invariants
    scan = _scan(loop, carries, feeds, outputs, invariants)
    results = with_maps_apart(scan) or scan.results
    results = [*results[: len(carries)], *map(if_it_runs, results[len(carries) :])]
    if check is not None:
        results = [After()(x, check) for x in results]
    finals = dict(zip((carry.param for carry in carries), results, strict=False))
    stacks = dict(zip(outputs, results[len(carries) :], strict=True))
    finals |= {param: parts.finish(stacks, finals) for param, parts in arrays.items()}
    for param in arrays:
        finals[param].hint = finals[param].hint or param.name
    return [labelled(x) if finals[param] is x else finals[param] for param, x, _ in loop.carries]


def _taken_apart(loop: Loop) -> tuple[list[Carry], list[Feed], dict[Expr, Parts]]:
    """The carries that stay, new feeds, and the parts of each array that need not be carried."""
    steps, params = Steps(loop), {carry.param for carry in loop.carries if carry.param.shape}
    while True:
        arrays = {c.param: Array(c, steps) for c in loop.carries if c.param in params}
        accesses = Accesses(steps, list(arrays.values()))
        try:
            accesses.follow(loop.body.results)
            staying = (carry for carry in loop.carries if carry.param not in params)
            carries = [carry._replace(next=accesses.value(carry.next)) for carry in staying]
            parts = {
                param: arrays[param].parts(accesses.writes_of(arrays[param], new))
                for param, _, new in loop.carries
                if param in params
            }
            return carries, list(accesses.feeds.values()), parts
        except Dependent as found:
            params.remove(found.args[0])


def _scan(
    loop: Loop,
    carries: list[Carry],
    feeds: list[Feed],
    outputs: list[Expr],
    invariants: dict[Expr, Expr],
) -> Loop:
    """A loop of these parts. What can fail stays inside it, though it may now be invariant."""
    outside = set(toposort(invariants.values(), lambda x: x.serial > loop.serial))

    def is_from_body(x: Node) -> bool:
        return x.serial > loop.serial and x not in outside

    results = Rewriter(invariants).run([*(c.next for c in carries), *outputs], loop.body.holds)
    results = confine(results, loop.index, is_from_body, everything=False)
    carries = [carry._replace(next=new) for carry, new in zip(carries, results, strict=False)]
    return loop.variant(carries, feeds, results[len(carries) :])
