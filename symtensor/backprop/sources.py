"""Finding what to differentiate for, when `wrt` is not itself in the graph of the result.

`theta[0]` builds a new node each time it is written. Its derivative is taken from `theta`'s.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from symtensor.expr.dtypes import is_inexact
from symtensor.expr.graph import toposort
from symtensor.expr.leaves import Placeholder
from symtensor.expr.node import Expr, Node, describe
from symtensor.expr.numbering import Numbering
from symtensor.expr.origin import located
from symtensor.expr.primitives.elementwise import Elementwise
from symtensor.expr.primitives.gathering import Gather
from symtensor.expr.primitives.markers import Checked, Label, Pin, Resize
from symtensor.expr.primitives.shapes import Concatenate, Reshape, Slice, Transpose
from symtensor.expr.simplify import COMMUTATIVE
from symtensor.loop.control import Cond


class Source(NamedTuple):
    """The elements that the last of the sorted `picks` takes from `array`, or else all of it."""

    array: Expr
    picks: tuple[Expr, ...] = ()

    @property
    def wanted(self) -> Expr:
        """The expression that the derivative is for."""
        return self.picks[-1] if self.picks else self.array

    def part_of(self, whole: Expr) -> Expr:
        """The same elements of another array of the type of `array`."""
        parts = {self.array: whole}
        for pick in self.picks:
            moved = _picked_from(pick)
            parts[pick] = pick.op(*(parts[x] for x in moved), *pick.inputs[len(moved) :])
        return parts[self.wanted]


def require_differentiable(x: object) -> None:
    """Only floating-point expressions have gradients."""
    if not isinstance(x, Expr):
        raise located(
            TypeError, f"a gradient is taken with respect to an expression, not {x!r:.60}"
        )
    if not is_inexact(x.dtype):
        raise located(TypeError, f"{describe(x)} holds no floats, so it has no gradient")


def sources_in(outputs: Sequence[Expr], wrt: Sequence[Expr]) -> list[Source]:
    """Where in the graph of `outputs` the derivative for each of `wrt` comes from."""
    for x in wrt:
        require_differentiable(x)
    if all(isinstance(x.op, Placeholder) for x in wrt):
        return list(map(Source, wrt))
    nodes = toposort(outputs)
    built_from = set(nodes)
    sources = [_source_of(x, built_from) for x in wrt]
    absent = [x for x, _ in sources if x not in built_from and not isinstance(x.op, Placeholder)]
    if absent:
        _refuse_twins(absent, nodes)
    return sources


def _source_of(x: Expr, built_from: set[Node]) -> Source:
    picks = []
    while x not in built_from and _is_pick(x):
        picks.append(x)
        x = x.inputs[0]
    found = Source(x) if x in built_from or not isinstance(x.op, Concatenate) else _joined(x)
    return Source(found.array, (*found.picks, *reversed(picks)))


def _joined(x: Expr) -> Source:
    """Pieces that were all picked from one array, as by `roll`, are a pick from it too."""
    seen, pending = {x}, [x]
    for y in pending:
        pending += (new := set(_picked_from(y)) - seen)
        seen |= new
    arrays = [y for y in pending if not _picked_from(y)]
    if len(arrays) > 1:
        return Source(x)
    return Source(arrays[0], tuple(sorted(seen - {arrays[0]}, key=lambda y: y.serial)))


def _picked_from(x: Expr) -> Sequence[Expr]:
    return x.inputs if isinstance(x.op, Concatenate) else x.inputs[:1] if _is_pick(x) else ()


def _is_pick(x: Expr) -> bool:
    # A label without a name or a comment is a copy, which is there to be a node of its own.
    is_label = isinstance(x.op, Label) and bool(x.name or x.note)
    return is_label or isinstance(x.op, Slice | Reshape | Transpose | Gather | Resize | Checked)


def _refuse_twins(absent: Sequence[Expr], nodes: Sequence[Node]) -> None:
    numbering = _Twins()
    numbering.add(nodes)
    twins = dict(numbering.first)
    known = set(nodes)
    numbering.add(toposort(absent, lambda node: node not in known))
    for x in absent:
        if (twin := twins.get(numbering[x])) is not None:
            raise located(
                ValueError,
                f"the result was not built from {describe(x)}, but from an equal expression made "
                f"at {twin.origin}; keep that one in a variable, and differentiate for it",
            )


class _Twins(Numbering):
    """Numbers the nodes as their formulas read, in bodies too."""

    def __init__(self) -> None:
        super().__init__()
        #: The first node that got each number.
        self.first: dict[int, Node] = {}

    def add(self, nodes: Iterable[Node], depth: int = 0) -> None:
        for x in nodes:
            if not isinstance(x, Expr):
                # A branch has no parameters to tell apart, so a loop in it counts as one outside.
                super().add([x], depth - isinstance(x, Cond))
            elif isinstance(x.op, Pin) or (isinstance(x.op, Label) and _is_pick(x)):
                self.equate(x, x.inputs[0])
            elif isinstance(x.op, Elementwise) and x.op.function in COMMUTATIVE:
                self.assume(x, (x.op, *sorted(self[y] for y in x.inputs)))
            elif not x.deps and not isinstance(x.op, Placeholder):
                self.assume(x, x.op)
            elif not isinstance(x.op, Label):
                super().add([x], depth)
            self.first.setdefault(self[x], x)
