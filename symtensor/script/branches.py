"""Branches: `if`, conditional expressions, `and` and `or`, and what follows a jump."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from symtensor.expr.dtypes import BOOL
from symtensor.expr.graph import Body, toposort
from symtensor.expr.leaves import Changing, Constant, as_expr
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.primitives.elementwise import TRANSCENDENTAL, Elementwise, Where, is_call
from symtensor.expr.primitives.markers import copy
from symtensor.expr.primitives.promotion import cast
from symtensor.expr.primitives.shapes import reshaped
from symtensor.expr.size import Size, SizeComparison
from symtensor.loop.confine import confine_traced
from symtensor.loop.control import Cond, branch_token
from symtensor.script import merging
from symtensor.script.arrays import Array, current, held
from symtensor.script.checks import Optional, is_programs_own, raise_if
from symtensor.script.errors import Lost
from symtensor.script.lists import Growing, Rows, agreeing
from symtensor.script.memory import Buffer
from symtensor.script.merging import Fixed, Layout
from symtensor.script.scalars import as_python, is_python
from symtensor.script.state import IGNORED, Contents, Place, Variable, tracer
from symtensor.script.users import NOT_DEFINED, special

Block = Callable[[], Any] | None
#: Both sides of a branch are computed, and one is selected, if they have this few operations.
_MOST_SPECULATED = 24


class Scope(NamedTuple):
    """The variables that a statement assigns, and those of them that are live after it."""

    assigned: Collection[str] = ()
    after: Collection[str] = ()
    at_jump: Collection[str] = ()


def truth(value: Any) -> Any:
    """`bool(value)`: a bool, or a bool Scalar."""
    if isinstance(value, Optional):
        return both(value.is_set, lambda: truth(value.value))
    for name in ("bool", "len"):
        if (found := special(value, name)) is not NOT_DEFINED:
            return truth(found)
    value = current(value)
    if isinstance(value, Rows | Growing):
        value = value.length
    if isinstance(value, Changing | Size | SizeComparison):
        value = as_expr(value)
    if not isinstance(value, Expr):
        return bool(value)
    if value.size != 1:
        raise located(
            ValueError, f"the truth value of {describe(value)} is ambiguous; use .any() or .all()"
        )
    if isinstance(value.op, Constant):
        return bool(value.op.value)
    return (
        value
        if value.dtype == BOOL and not value.shape
        else as_python(cast(reshaped(value, ()), BOOL))
    )


def negated(test: Any) -> Any:
    """`not test`, for what `truth` gives."""
    return as_python(~test) if isinstance(test, Expr) else not test


class _Side:
    """One side of a branch, traced and undone."""

    def __init__(self, block: Block, scope: Scope) -> None:
        self.token, self.failure = branch_token(), None
        active = tracer()
        variables = active.frames[-1].variables if scope.assigned else {}
        with active.region() as region:
            self.start = region.start
            for name in scope.assigned:
                variables[name].touch()
            try:
                self.result = Place("this expression", block() if block else None)
            except Exception as error:
                if not is_programs_own(error):
                    raise
                self.failure = error
            self.values = region.changes()
            jumped = active.frames[-1].jumped.value if scope.assigned else False
        live = (() if jumped is True else scope.after), (() if jumped is False else scope.at_jump)
        #: The variables that nothing reads after this side.
        self.dead = {variables[name] for name in set(scope.assigned).difference(*live)}
        if self.failure is not None:
            self.values = {p: x for p, x in self.values.items() if p is active.effects}

    def value(self, place: Place) -> Any:
        return IGNORED if place in self.dead else self.values.get(place, place.get())

    def expressions(self, slots: list[merging.Slot], leaves: list[Any]) -> list[Any]:
        """The value of each leaf at the end of this side, or why it has none."""
        with tracer().region():
            for place, value in self.values.items():
                if isinstance(place, Buffer):
                    place.set(value)
            return [
                leaf.buffer.value
                if isinstance(leaf, Array) and isinstance(leaf.buffer.value, Lost)
                else merging.expression_for(slot, leaf)
                for slot, leaf in zip(slots, leaves, strict=True)
            ]


def branch(test: Any, if_true: Block, if_false: Block, scope: Scope = Scope()) -> Any:  # noqa: B008
    """Run the side that `test` chooses, and return what it does. Trace both if it is symbolic."""
    if not isinstance(test, Expr):
        block = if_true if test else if_false
        return block() if block else None
    sides = []
    for block, other, chosen in ((if_true, if_false, test), (if_false, if_true, None)):
        sides.append(side := _Side(block, scope))
        if side.failure is not None:
            chosen = ~test if chosen is None else chosen
            if side.values:
                side.result, side.dead = Place("", None), set()
                _merge(chosen, side, _Side(None, Scope()))
            # The call ends there, so what follows may take the other side for granted.
            raise_if(chosen, side.failure)
            return other() if other else None
    return _merge(test, *sides)


def _merge(test: Expr, first: _Side, second: _Side) -> Any:
    sides, result, since = (first, second), Place("this expression"), first.start
    for side in sides:
        side.values[result] = side.result.value
    places = [p for p in first.values | second.values if p not in first.dead & second.dead]
    layouts: dict[Place, Layout] = {}
    slots: list[merging.Slot] = []
    paths: tuple[list[Any], list[Any]] = [], []
    shared = set()
    for place in places:
        a, b = agreeing(first.value(place), second.value(place))
        a, b = (b, a) if (is_swapped := a is IGNORED) else (a, b)
        layout = (
            merging.layout_of(a, since)
            if b is IGNORED
            else merging.widened(Fixed(a), b, place.label, since, may_be_none=True)
        )
        if isinstance(layout, Lost) and isinstance(place, Contents):
            raise layout.error()
        layouts[place] = layout
        slots += merging.slots_in(layout)
        for path, value in zip(paths, (b, a) if is_swapped else (a, b), strict=True):
            path += merging.leaves_of(layout, value)
            for container in merging.older_containers(layout, value, since):
                tracer().merged[id(container)] = container
                shared.add(place)
    leaves = iter(_merged_leaves(test, sides, slots, paths))
    for place, layout in layouts.items():
        place.set(value := merging.assembled(layout, leaves, place in shared))
        if isinstance(place, Variable) and isinstance(value, Expr) and value.serial > since:
            value.learn_alias(place.label)
    return result.value


def _merged_leaves(
    test: Expr, sides: Sequence[_Side], slots: list[merging.Slot], paths: Sequence[list[Any]]
) -> list[Any]:
    pairs = list(
        zip(
            *(side.expressions(slots, path) for side, path in zip(sides, paths, strict=True)),
            strict=True,
        )
    )
    kept = [pair for pair in pairs if not any(isinstance(x, Lost) for x in pair)]
    results = iter(_selected(test, kept, [side.token for side in sides]))
    leaves: list[Any] = []
    arrays: dict[tuple[int, int], Any] = {}
    for slot, pair, *sources in zip(slots, pairs, *paths, strict=True):
        lost = next((x for x in pair if isinstance(x, Lost)), None)
        leaf = lost or merging.leaf_for(slot, next(results))
        # Names that hold one array on both sides still do.
        leaves.append(
            arrays.setdefault((id(sources[0]), id(sources[1])), leaf) if slot.is_array else leaf
        )
    merging.link(leaves, paths)
    return leaves


def _selected(test: Expr, pairs: list[tuple[Expr, Expr]], tokens: list[Expr]) -> list[Expr]:
    """One of each pair. Only what is cheap and cannot fail is computed on both sides."""
    found = {i: x for i, pair in enumerate(pairs) if (x := _as_logic(test, *pair)) is not None}
    rest = {i: pair for i, pair in enumerate(pairs) if i not in found}
    values = [x for pair in rest.values() for x in pair]
    nodes = toposort(values, lambda node: node.serial > tokens[0].serial)
    if not any(x.shape for x in values) and _are_cheap(nodes):
        found.update((i, Where()(test, *pair)) for i, pair in rest.items())
    else:
        bodies = (
            Body([token], confine_traced([pair[side] for pair in rest.values()], token, True))
            for side, token in enumerate(tokens)
        )
        found.update(zip(rest, Cond(test, *bodies).results, strict=True))
    return [found[i] for i in range(len(pairs))]


def _as_logic(test: Expr, a: Expr, b: Expr) -> Expr | None:
    """A flag that is constant on each side needs no branch."""
    if (
        a.dtype != BOOL
        or a.shape
        or not (isinstance(a.op, Constant) and isinstance(b.op, Constant))
    ):
        return None
    return copy(a if a.op.value == b.op.value else test if a.op.value else ~test)


def _are_cheap(nodes: Sequence[Any]) -> bool:
    operations = [x for x in nodes if x.deps]
    return len(operations) <= _MOST_SPECULATED and not any(
        not isinstance(x, Expr)
        or x.can_fail
        or x.op.is_opaque
        or (x.shape and x.size != 1)
        or (isinstance(x.op, Elementwise) and _is_costly(x))
        for x in operations
    )


def _is_costly(x: Expr) -> bool:
    assert isinstance(x.op, Elementwise)
    exponent = x.inputs[-1].op
    is_product = (
        is_call(x, "power") and isinstance(exponent, Constant) and np.isin(exponent.value, (2, 3))
    )
    return x.op.row.cost >= TRANSCENDENTAL and not is_product


def choose(test: Any, if_true: Block, if_false: Block) -> Any:
    """`if_true() if test else if_false()`."""
    result = branch(test, if_true, if_false)
    return result if isinstance(result, Optional) else held(result)


def both(first: Any, second: Block) -> Any:
    """`first and second()`."""
    return choose(truth(first), second, lambda: _known_truth(first, False))


def either(first: Any, second: Block) -> Any:
    """`first or second()`."""
    return choose(truth(first), lambda: _known_truth(first, True), second)


def _known_truth(value: Any, known: bool) -> Any:
    if not isinstance(value, Expr) or value.dtype != BOOL or value.shape:
        return value
    return known if is_python(value) else np.bool_(known)


def if_(test: Any, if_true: Block, if_false: Block, scope: Any) -> None:
    """An `if` statement."""
    branch(test, if_true, if_false, Scope(*scope))


def unless_jumped(rest: Block, scope: Any) -> None:
    """Run what follows a statement that may have jumped."""
    frame = tracer().frames[-1]

    def run() -> None:
        frame.clear()
        if rest is not None:
            rest()

    branch(frame.jumped.value, lambda: frame.jumped.set(True), run, Scope(*scope))


def continue_() -> None:
    """A `continue` statement."""
    tracer().frames[-1].jumped.set(True)


def break_() -> None:
    """A `break` statement."""
    continue_()
    tracer().frames[-1].stopped.set(True)


def return_(value: Any) -> None:
    """A `return` statement."""
    break_()
    frame = tracer().frames[-1]
    frame.returned.set(True)
    frame.result.set(value)
