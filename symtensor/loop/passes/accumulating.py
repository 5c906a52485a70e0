"""Gradients of reads are added where they belong, and not through arrays of zeros.

Differentiation gives each read, inner loop and branch a sum of its own, which starts from zeros.
Within a loop that would cost a whole array for each step. Here they add to one array in turn.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from symtensor.expr.extents import is_large
from symtensor.expr.graph import Body, Compound, Result, all_nodes, region, toposort
from symtensor.expr.identities import adds_into, may_reorder
from symtensor.expr.node import Binder, Expr, Node
from symtensor.expr.origin import building_for
from symtensor.expr.primitives.elementwise import Where, is_call
from symtensor.expr.primitives.markers import Label, Pin, Resize, resize
from symtensor.expr.primitives.promotion import Cast, cast, is_zero
from symtensor.expr.primitives.shapes import Broadcast, Reshape, reshaped, spread, zeros_of
from symtensor.expr.rewrite import Rewriter, edit, inherit
from symtensor.expr.size import Shape, count
from symtensor.loop.control import Cond
from symtensor.loop.loop import Carry, Loop, Step
from symtensor.loop.writes import is_later_version


class Term(NamedTuple):
    """Something that is added if all `guards` hold.

    With `parts` it is what an update adds, or what a loop or a branch adds in each of its bodies.
    Without, it is all of `node`.
    """

    node: Expr
    guards: tuple[Expr, ...] = ()
    parts: Sequence[Sequence[Term]] | None = None

    @property
    def maker(self) -> Node:
        op = self.node.op
        return op.source if self.parts and isinstance(op, Result) else self.node


def accumulate_in_place(roots: Sequence[Expr]) -> list[Expr] | None:
    """`roots` without the sums of large arrays, within bodies, that change few elements."""
    if not any(node.scope and _is_large_sum(node) for node in all_nodes(roots)):
        return None
    return _InnermostFirst({}).run(roots)


class _InnermostFirst(Rewriter):
    def reaches_into(self, node: Compound) -> bool:
        inside = (x for body in node.bodies for x in body.nodes)
        return any(
            self.reaches_into(x) if isinstance(x, Compound) else _is_large_sum(x) for x in inside
        )

    def run_body(self, body: Body) -> list[Expr]:
        results = super().run_body(body)
        (binder,) = self.operand(body.params[0]).scope
        while edits := next(filter(None, map(_in_place, _sums(results, binder))), None):
            results = edit(results, edits, binder)
        return results


def _is_sum(x: Node) -> bool:
    if not isinstance(x, Expr):
        return False
    return may_reorder(x) and is_call(x, "bitwise_or" if x.dtype.kind == "b" else "add")


def _is_large_sum(x: Node) -> bool:
    return isinstance(x, Expr) and _is_sum(x) and is_large(x)


def _sums(results: Sequence[Expr], binder: Binder) -> list[Expr]:
    return [
        x for x in reversed(region(results, binder)) if _is_large_sum(x) and isinstance(x, Expr)
    ]


def _in_place(total: Expr) -> dict[Expr, Expr] | None:
    """The edits by which a sum makes its sparse terms add to the others, if it has any."""
    whole: list[Expr] = []
    sparse: list[Term] = []
    pending = [total]
    while pending:
        x = pending.pop()
        if _is_sum(x) and x.scope == total.scope:
            pending += reversed(x.inputs)
            continue
        terms = _terms(x, total.scope)
        if all(term.parts is not None for term in terms):
            sparse += terms
        else:
            whole.append(x)
    # A loop cannot start from what needs its own results.
    makers = {term.maker for term in sparse if term.parts}
    needed = [*whole, *(guard for term in sparse for guard in term.guards)]
    if not sparse or not makers.isdisjoint(toposort(needed, lambda x: total.scope <= x.scope)):
        return None
    edits: dict[Expr, Expr] = {}
    with building_for(total.origin):
        start = whole[0] if whole else zeros_of(total)
        for x in whole[1:]:
            start = total.op(start, x)
        edits[total] = _added(start, sparse, edits)
    return edits


def _terms(x: Expr, scope: frozenset[Binder]) -> list[Term]:
    """`x` as a sum. Only the loops and branches of the region with this `scope` are looked into."""
    found, pending = [], [Term(x)]
    while pending:
        node, guards, _ = term = pending.pop()
        op = node.op
        if is_zero(node):
            continue
        if _is_sum(node):
            pending += (Term(y, guards) for y in node.inputs)
        elif adds_into(node):
            found.append(Term(node, guards, ()))
            pending.append(Term(node.inputs[0], guards))
        elif _passes_on(node):
            pending.append(Term(node.inputs[0], guards))
        elif (selected := _selected(node)) is not None:
            pending.append(Term(selected.node, (*guards, *selected.guards)))
        elif isinstance(op, Result) and scope <= node.scope and (split := _split(op)):
            found.append(Term(node, guards, split[0]))
            pending += (Term(y, guards) for y in split[1])
        else:
            found.append(term)
    return found


def _passes_on(x: Expr) -> bool:
    if isinstance(x.op, Cast):
        return x.dtype.kind == x.inputs[0].dtype.kind == "f"
    is_reshaped = isinstance(x.op, Reshape) and x.size == x.inputs[0].size
    return is_reshaped or isinstance(x.op, Pin | Label | Resize)


def _selected(x: Expr) -> Term | None:
    """The array that `x` is if one bool holds, where `x` is zero otherwise."""
    choices = []
    if isinstance(x.op, Where):
        test, if_true, if_false = x.inputs
        choices = [(test, True, if_true)] if is_zero(if_false) else []
        choices += [(test, False, if_false)] if is_zero(if_true) else []
    elif is_call(x, "bitwise_and") and x.dtype.kind == "b":
        choices = [(a, True, b) for a, b in (x.inputs, x.inputs[::-1])]
    for test, sign, value in choices:
        if isinstance(test.op, Broadcast) and not test.op.axes:
            return Term(value, (test.inputs[0] if sign else ~test.inputs[0],))
    return None


def _split(result: Result) -> tuple[list[list[Term]], list[Expr]] | None:
    """What each body adds to make a result, and the array that this is added to, if any."""
    node, index = result.source, result.index
    if not isinstance(node, Cond | Loop) or (isinstance(node, Loop) and index >= len(node.carries)):
        return None
    sides = [_terms(body.results[index], body.params[0].scope) for body in node.bodies]
    wholes = [[x.node for x in terms if x.parts is None and not x.guards] for terms in sides]
    if isinstance(node, Loop):
        param, init, _ = node.carries[index]
        parts = [term for term in sides[0] if term.parts is not None]
        is_sum = len(parts) == len(sides[0]) - 1 and any(x is param for x in wholes[0])
        return ([parts], [init]) if is_sum else None
    # What one branch alone adds is added only if that runs, so there a whole array is no loss.
    common = Counter(wholes[0]) & Counter(wholes[1])
    own = [_without(terms, Counter(common)) for terms in sides]
    # But an array that a branch writes in place must stay the one that is added to.
    for body, terms in zip(node.bodies, own, strict=True):
        if any(x.parts is None and body.holds(x.node) and is_later_version(x.node) for x in terms):
            return None
    return own, list(common.elements())


def _without(terms: list[Term], wholes: Counter[Expr]) -> list[Term]:
    kept = []
    for term in terms:
        if term.parts is None and not term.guards and wholes[term.node]:
            wholes[term.node] -= 1
        else:
            kept.append(term)
    return kept


def _added(total: Expr, terms: Sequence[Term], edits: dict[Expr, Expr]) -> Expr:
    """`total` plus `terms`. The loops and branches that get one more result are put in `edits`."""
    groups: dict[Node, list[Term]] = {}
    for term in terms:
        groups.setdefault(term.maker, []).append(term)
    shape = total.shape
    for maker in sorted(groups, key=lambda node: node.serial):
        if isinstance(maker, Compound):
            total = _added_by(maker, total, groups[maker], edits)
            continue
        for node, guards, parts in groups[maker]:
            value = cast(node if parts is None else node.inputs[1], total.dtype)
            for guard in guards:
                value = Where()(spread(guard, value.shape), value, zeros_of(value))
            target = _in_shape(total, node.shape)
            with building_for(node.origin):
                if parts is None:
                    total = target | value if total.dtype.kind == "b" else target + value
                else:
                    total = node.op(target, value, *node.inputs[2:])
            total = _in_shape(total, shape)
    return total


def _in_shape(x: Expr, shape: Shape) -> Expr:
    """`x` in a shape of as many elements, though its sizes may be spelled differently."""
    if x.size != count(shape):
        x = resize(reshaped(x, (x.size,)), (count(shape),), "a sum")
    return reshaped(x, shape)


def _added_by(node: Compound, total: Expr, terms: list[Term], edits: dict[Expr, Expr]) -> Expr:
    def results_with(side: int, start: Expr) -> list[Expr]:
        body, inner = node.bodies[side], dict[Expr, Expr]()
        parts = [
            part._replace(guards=(*term.guards, *part.guards))
            for term in terms
            for part in (term.parts or ())[side]
        ]
        return edit([*body.results, _added(start, parts, inner)], inner, body.binder)

    with building_for(node.origin):
        if isinstance(node, Cond):
            bodies = (
                Body(body.params, results_with(side, Pin()(total, body.params[0])))
                for side, body in enumerate(node.bodies)
            )
            *results, new = Cond(node.predicate, *bodies).results
        else:
            first = terms[0].node.op
            assert isinstance(node, Loop) and isinstance(first, Result)
            inherit(param := Step.of(node).like(total), node.carries[first.index].param)
            *others, last = results_with(0, param)
            carries = [c._replace(next=x) for c, x in zip(node.carries, others, strict=False)]
            loop = node.variant([*carries, Carry(param, total, last)], None, others[len(carries) :])
            results, new = [*loop.finals[:-1], *loop.fors], loop.finals[-1]
    edits.update(zip(node.results, results, strict=True))
    return new
