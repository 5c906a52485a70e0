"""Loop, the node behind every scan, and For, its stacked results."""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from symtensor.expr import tree
from symtensor.expr.dtypes import INT64
from symtensor.expr.graph import Body, Compound, Evaluator, Mapper, Result, all_nodes
from symtensor.expr.leaves import Iota, as_expr, parameter
from symtensor.expr.node import Binder, Expr, Node, Tensor
from symtensor.expr.op import Type
from symtensor.expr.origin import Origin, building_for
from symtensor.expr.primitives.markers import Pin, unpinned
from symtensor.expr.primitives.shapes import Broadcast, repeat_leading, spread
from symtensor.expr.pruning import needed_in, prune
from symtensor.expr.rewrite import Rewriter, inherit
from symtensor.expr.size import Dim, computed_in


class Carry(NamedTuple):
    """A value that passes from step to step."""

    param: Expr
    init: Expr
    next: Expr


class Feed(NamedTuple):
    """A sequence, with time on axis 0, and the parameter that stands for its elements."""

    param: Expr
    sequence: Expr


class Derivation(NamedTuple):
    """A value of a step, by the name of its gradient, and the line that passes that gradient on."""

    name: str
    origin: Origin
    #: The name that the same gradient has already, if it arrived unchanged.
    same_as: str | None = None


class Counting(NamedTuple):
    """How the user's loop counts its steps, by ones, so that emitted source can do the same."""

    name: str
    lowest: int
    descends: bool = False


@dataclass(frozen=True)
class Header:
    """A loop's settings: everything about it except its operands and its body."""

    name: str
    length: Dim
    reverse: bool = False
    checkpoint: int | str | None = None
    #: Whether differentiation made it, so that its carries are gradients.
    is_adjoint: bool = False
    #: Whether its carries are checkpoints, which are saved whole however little a step changes.
    has_checkpoints: bool = False
    #: What a backward loop differentiates, for the comments of emitted source.
    derivations: tuple[Derivation, ...] = field(default=(), compare=False, repr=False)
    counting: Counting | None = field(default=None, compare=False, repr=False)


class Step:
    """Makes the parameters of one loop body. `index` is the position in the sequences."""

    def __init__(self, name: str) -> None:
        self.binder = Binder(f"the step function of {name!r}")
        self.index = parameter(self.binder, INT64, (), "t")

    @classmethod
    def of(cls, loop: Loop) -> Step:
        """A Step that adds parameters to the existing body of `loop`, for a variant of it."""
        step = object.__new__(cls)
        step.binder, step.index = loop.body.binder, loop.index
        return step

    def like(self, x: Expr, name: str | None = None) -> Expr:
        """A parameter of the type of `x`."""
        return parameter(self.binder, x.dtype, x.shape, name)

    def feed(self, sequence: Expr, name: str | None = None) -> Feed:
        """A parameter for the elements of `sequence`."""
        return Feed(parameter(self.binder, sequence.dtype, sequence.shape[1:], name), sequence)


class For(Tensor):
    """One output of a Loop's step, stacked over all steps."""

    __slots__ = ()

    @property
    def loop(self) -> Loop:
        """The Loop that computes it."""
        assert isinstance(self.op, Result) and isinstance(self.op.source, Loop)
        return self.op.source


class Loop(Compound):
    """Runs a body `length` times. Its results are the last carries, then the stacked outputs."""

    name: str

    def __init__(
        self,
        header: Header,
        index: Expr,
        carries: Sequence[Carry],
        feeds: Sequence[Feed],
        outputs: Sequence[Expr],
    ) -> None:
        self.header, self.index = header, index
        self.carries, self.feeds, self.outputs = tuple(carries), tuple(feeds), tuple(outputs)
        assert all(c.param.type == c.init.type == c.next.type for c in carries)
        assert all(f.sequence.shape == (header.length, *f.param.shape) for f in feeds)
        params = [index, *(c.param for c in carries), *(f.param for f in feeds)]
        self.body = Body(params, [*(c.next for c in carries), *outputs])
        stacked = [Type(y.dtype, (header.length, *y.shape)) for y in outputs]
        super().__init__(
            [*(c.init for c in carries), *self.sequences],
            [self.body],
            [*(c.init.type for c in carries), *stacked],
            [header.length],
        )
        self.name = header.name

    @property
    def length(self) -> Dim:
        """The number of steps."""
        return self.header.length

    @property
    def sequences(self) -> tuple[Expr, ...]:
        """The arrays that it walks, with time on axis 0."""
        return tuple(feed.sequence for feed in self.feeds)

    @property
    def finals(self) -> tuple[Expr, ...]:
        """The carries after the last step."""
        return self.results[: len(self.carries)]

    @property
    def fors(self) -> tuple[Expr, ...]:
        """The stacked outputs."""
        return self.results[len(self.carries) :]

    def result_class(self, index: int) -> type[Expr]:
        return super().result_class(index) if index < len(self.carries) else For

    def variant(
        self,
        carries: Sequence[Carry] | None = None,
        feeds: Sequence[Feed] | None = None,
        outputs: Sequence[Expr] | None = None,
        replacing: dict[Expr, Expr] | None = None,
    ) -> Loop:
        """A loop over the same steps with other parts, and with some body nodes replaced."""
        carries = self.carries if carries is None else carries
        outputs = self.outputs if outputs is None else outputs
        if replacing:
            results = [*(c.next for c in carries), *outputs]
            results = Rewriter(replacing).run(results, self.body.holds)
            carries = [c._replace(next=new) for c, new in zip(carries, results, strict=False)]
            outputs = results[len(carries) :]
        with building_for(self.origin):
            return Loop(
                self.header, self.index, carries, self.feeds if feeds is None else feeds, outputs
            )

    def rebuild(self, mapper: Mapper) -> Sequence[Expr]:
        inits = [mapper.operand(carry.init) for carry in self.carries]
        sequences = [mapper.operand(sequence) for sequence in self.sequences]
        return self.rebuilt_on(mapper, inits, sequences).results

    def rebuilt_on(self, mapper: Mapper, inits: list[Expr], sequences: list[Expr]) -> Loop:
        """A copy with new parameters, typed by new operands."""
        step = Step(self.name)
        states = [step.like(init) for init in inits]
        feeds = [step.feed(sequence) for sequence in sequences]
        params = [step.index, *states, *(feed.param for feed in feeds)]
        for new, old in zip(params, self.body.params, strict=True):
            inherit(new, old)
        results = mapper.body(self.body, params)
        carries = list(map(Carry, states, inits, results))
        header = replace(self.header, length=mapper.size(self.length))
        return Loop(header, step.index, carries, feeds, results[len(carries) :])

    def needed_for(self, used: Set[int]) -> set[Node]:
        count = len(self.carries)
        ends = (self.carries[i].param if i < count else self.body.results[i] for i in used)
        needed = needed_in(self.body.binder, ends, {c.param: c.next for c in self.carries})
        given = [x for param, x, *_ in (*self.carries, *self.feeds) if param in needed]
        sizes = computed_in([self.length, *(dim for x in given for dim in x.shape)])
        return needed.union(given, sizes)

    def pruned(self, used: set[int]) -> dict[int, Expr] | None:
        needed = self.needed_for(used)
        kept = [i for i, carry in enumerate(self.carries) if carry.param in needed]
        positions = [*kept, *sorted(index for index in used if index >= len(self.carries))]
        feeds = [feed for feed in self.feeds if feed.param in needed]
        results = prune([self.body.results[i] for i in positions], self.body.binder)
        if self.body.gives(results) and len(feeds) == len(self.feeds):
            return None
        carries = [self.carries[i]._replace(next=x) for i, x in zip(kept, results, strict=False)]
        smaller = self.variant(carries, feeds, results[len(kept) :])
        return dict(zip(positions, smaller.results, strict=True))

    def simplified(self) -> Sequence[Expr] | None:
        known: dict[Expr, Expr] = {}
        feeds: dict[Expr, Feed] = {}
        for feed in self.feeds:
            element = self._plain_element(feed.sequence)
            if element is None:
                element = feeds.setdefault(feed.sequence, feed).param
            if element is not feed.param:
                known[feed.param] = element
        known.update((c.param, c.init) for c in self.carries if unpinned(c.next) is c.param)
        whole = {feed.param: feed.sequence for feed in self.feeds}
        whole.update((y, repeat_leading(y, self.length)) for y in self.outputs if self._outside(y))
        outputs = list(dict.fromkeys(y for y in self.outputs if y not in whole))
        if not known and len(outputs) == len(self.outputs):
            return None
        # An invariant that could fail must stay inside, in case there are no steps.
        if any(node.can_fail or node.has_effect for node in self.body.nodes):
            known = {old: self._held(new) for old, new in known.items()}
        carries = [carry for carry in self.carries if carry.param not in known]
        loop = self.variant(carries, list(feeds.values()), outputs, known)
        finals = {carry.param: x for carry, x in zip(carries, loop.finals, strict=True)}
        whole.update(zip(outputs, loop.fors, strict=True))
        stacked = [whole[y] for y in self.outputs]
        return [*(finals.get(carry.param, carry.init) for carry in self.carries), *stacked]

    def _outside(self, x: Expr) -> bool:
        return not self.body.holds(x)

    def _held(self, x: Expr) -> Expr:
        return Pin()(x, self.index) if self._outside(x) else x

    def _plain_element(self, sequence: Expr) -> Expr | None:
        """The element of a sequence that need not be read."""
        if isinstance(sequence.op, Iota):
            return self.index
        if isinstance(sequence.op, Broadcast) and 0 not in sequence.op.axes:
            axes = (axis - 1 for axis in sequence.op.axes)
            return spread(sequence.inputs[0], sequence.shape[1:], axes)
        return None

    def settings(self) -> tuple[Any, ...]:
        return (self.length, self.header.reverse, len(self.carries))

    def parts_of(self, index: int) -> list[Sequence[Expr]]:
        return [[*(carry.next for carry in self.carries), self.body.results[index]]]

    def role_of(self, index: int) -> int | None:
        return index if index < len(self.carries) else None

    def evaluate(self, evaluator: Evaluator) -> Sequence[Any]:
        state = [evaluator.value(carry.init) for carry in self.carries]
        sequences = [evaluator.value(sequence) for sequence in self.sequences]
        stacked = [np.empty(tuple(map(evaluator.size, y.shape)), y.dtype) for y in self.fors]
        steps = range(evaluator.size(self.length))
        for t in reversed(steps) if self.header.reverse else steps:
            results = evaluator.run(self.body, [np.int64(t), *state, *(x[t] for x in sequences)])
            state = results[: len(state)]
            for array, y in zip(stacked, results[len(state) :], strict=True):
                array[t] = y
        return [*state, *stacked]

    def __repr__(self) -> str:
        carries = ", ".join(f"{carry.param!r}: {carry.param.type}" for carry in self.carries)
        direction = "backward" if self.header.reverse else "forward"
        return f"<Loop {self.name!r} {direction} over {self.length}, carrying ({carries})>"


def loops(exprs: Any) -> list[Loop]:
    """The Loops that expressions use, those inside other loops included."""
    roots = [as_expr(leaf) for leaf in tree.flatten(exprs)[0]]
    return list({node: None for node in all_nodes(roots) if isinstance(node, Loop)})
