"""Tapes: flat arrays that hold a value for each step, where its size differs from step to step.

A tape is an ordinary array, which a variant of the loop fills by updates and the backward loop
reads by slices, so it has derivatives like any other. Another variant first adds up its length.
In a nest, the innermost loop writes straight to the tape of the outermost.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, cast

from symtensor.expr import size as sizes
from symtensor.expr.dtypes import INT64, is_inexact
from symtensor.expr.graph import Body, Result
from symtensor.expr.leaves import constant, parameter, size_value
from symtensor.expr.node import Expr
from symtensor.expr.origin import building_for
from symtensor.expr.primitives.checks import NonNegative
from symtensor.expr.primitives.markers import Pin, unset
from symtensor.expr.primitives.shapes import Slice, SliceUpdate, reshaped
from symtensor.expr.rewrite import size_of_scalar
from symtensor.expr.size import Dim, Shape, computed_in
from symtensor.loop.control import Cond, While
from symtensor.loop.loop import Carry, For, Loop, Step
from symtensor.loop.writes import base_of

_OVERRUN = (
    "a loop took more steps than when they were counted for its gradient, as a test was within "
    "rounding error of its threshold; the room that is left is"
)


class Write(NamedTuple):
    """A `value` that goes on a `tape` from `start` on."""

    tape: Expr
    start: Dim
    value: Expr
    #: Whether the length of the tape follows from floats, which two loops might round differently.
    is_checked: bool = False

    def done(self) -> Expr:
        """The tape with the value on it."""
        tape, start, value, is_checked = self
        if is_checked:
            last = tape.size - value.size
            check = NonNegative(_OVERRUN, RuntimeError)
            start = last - size_of_scalar(check(size_value(last - start)))
        return SliceUpdate((start,), (1,), accumulate=False)(tape, reshaped(value, (value.size,)))


def read(tape: Expr, start: Dim, shape: Shape) -> Expr:
    """The value of `shape` that was written at `start`."""
    return reshaped(Slice((start,), (1,), (sizes.count(shape),))(tape), shape)


class Tapes:
    """Makes the tapes of one derivative."""

    def __init__(self) -> None:
        #: What each tape holds, so that it can be written to a longer one without being made.
        self._contents: dict[Expr, tuple[Loop | Cond, Body, Expr]] = {}

    def of_loop(
        self, loop: Loop, values: Sequence[Expr], is_inner: bool
    ) -> list[tuple[Expr, Expr]]:
        """For each of `values`, a tape of it in the order in which steps run, and its end.

        The tapes of a loop that `is_inner` will be written to those of the loop around it.
        """
        counters = {size: _counter(loop, 0, size) for size in {x.size: None for x in values}}
        totals = dict(zip(counters, _finals(loop, list(counters.values()), True), strict=True))
        is_checked = _follow_from_floats(list(totals.values()))
        writes = [Write(_blank(x, totals[x.size]), 0, x, is_checked) for x in values]
        found = self._by_steps(loop, writes, is_inner=False)
        for x, (tape, _) in zip(values, found, strict=True):
            self._contents[tape] = loop, loop.body, x
        # To start from where the tape's own loop ends shows that this loop is always needed.
        pairs = zip(values, found, strict=True)
        return [(tape, totals[x.size] if is_inner else end) for x, (tape, end) in pairs]

    def of_branch(self, node: Cond, body: Body, values: Sequence[Expr]) -> Sequence[Expr]:
        """For each of `values`, a tape that holds it if the branch `body` runs, or else nothing."""
        lengths = [size_value(x.size) for x in values]
        totals = from_branch(node, body, lengths, [constant(0, INT64)] * len(values))
        writes = [Write(_blank(x, total), 0, x) for x, total in zip(values, totals, strict=True)]
        tapes = self._by_branch(node, body, writes)
        self._contents.update(
            (tape, (node, body, x)) for tape, x in zip(tapes, values, strict=True)
        )
        return tapes

    def _by_steps(self, loop: Loop, writes: list[Write], is_inner: bool) -> list[tuple[Expr, Expr]]:
        keys = [(write.start, write.value.size) for write in writes]
        counters = {key: _counter(loop, *key) for key in dict.fromkeys(keys)}
        starts = [size_of_scalar(counters[key].param) for key in keys]
        carries = [*self._carried(loop, writes, starts), *counters.values()]
        finals = _finals(loop, carries, is_inner)
        ends = dict(zip(counters, finals[len(writes) :], strict=True))
        return [(tape, ends[key]) for tape, key in zip(finals, keys, strict=False)]

    def _by_rows(self, loop: Loop, writes: list[Write]) -> Sequence[Expr]:
        starts = [x.start + size_of_scalar(loop.index) * x.value.size for x in writes]
        return _finals(loop, self._carried(loop, writes, starts), is_inner=True)

    def _carried(self, loop: Loop, writes: list[Write], starts: list[Dim]) -> list[Carry]:
        params = [Step.of(loop).like(x.tape, _name(x.value)) for x in writes]
        inside = zip(writes, params, starts, strict=True)
        written = self._written([x._replace(tape=tape, start=at) for x, tape, at in inside])
        return list(map(Carry, params, (write.tape for write in writes), written))

    def _by_branch(self, node: Cond, body: Body, writes: list[Write]) -> Sequence[Expr]:
        inside = [write._replace(tape=Pin()(write.tape, body.params[0])) for write in writes]
        return from_branch(node, body, self._written(inside), [write.tape for write in writes])

    def _written(self, writes: list[Write]) -> list[Expr]:
        """The tapes after `writes`. What a loop or branch has collected, that writes itself."""
        done: dict[Expr, Expr] = {}
        inner: dict[tuple[Loop | Cond, Body | None], list[Write]] = {}
        for write in writes:
            tape, x = write.tape, base_of(write.value)
            if x in self._contents:
                node, body, part = self._contents[x]
                inner.setdefault((node, body), []).append(write._replace(value=part))
            elif isinstance(x, For) and isinstance(x.op, Result) and tape.scope <= x.scope:
                row = x.loop.body.results[x.op.index]
                inner.setdefault((x.loop, None), []).append(write._replace(value=row))
            else:
                done[tape] = write.done()
        for (node, where), group in inner.items():
            if isinstance(node, Cond):
                tapes = self._by_branch(node, cast(Body, where), group)
            elif where is None:
                tapes = self._by_rows(node, group)
            else:
                tapes = [tape for tape, _ in self._by_steps(node, group, is_inner=True)]
            done.update(zip((write.tape for write in group), tapes, strict=True))
        return [done[write.tape] for write in writes]


def _follow_from_floats(totals: list[Expr]) -> bool:
    """Whether some results of one loop need any float."""
    results = [x.op for x in totals if isinstance(x.op, Result)]
    needed = results[0].source.needed_for({result.index for result in results})
    return any(isinstance(x, Expr) and is_inexact(x.dtype) for x in needed)


def _counter(loop: Loop, start: Dim, size: Dim) -> Carry:
    param = Step.of(loop).like(first := size_value(start), "taped")
    return Carry(param, first, param + size_value(size))


def from_branch(
    node: Cond, body: Body, values: Sequence[Expr], otherwise: Sequence[Expr]
) -> Sequence[Expr]:
    """`values`, which are nodes of the branch `body`, if that runs."""
    bodies = (Body(b.params, values if b is body else otherwise) for b in node.bodies)
    with building_for(node.origin):
        return Cond(node.predicate, *bodies).results


def _name(x: Expr) -> str:
    name = (x.name or x.alias or "saved").removesuffix("_tape")
    return f"{name}_tape"


def _blank(x: Expr, total: Expr) -> Expr:
    return unset(x.dtype, (sizes.maximum(size_of_scalar(total), 0),))


def _finals(loop: Loop, more: list[Carry], is_inner: bool) -> Sequence[Expr]:
    """The last values of `more` carries, in a variant of `loop` that has them too.

    A variant that `is_inner` does not wait for a while loop to count its steps, but is one itself.
    Two loops in turn would each need their own copy of the arrays that they write.
    """
    counting = _counting_loop(loop) if is_inner else None
    if counting is None:
        return loop.variant([*loop.carries, *more]).finals[len(loop.carries) :]
    carries, test = [*loop.carries, *more], counting.test
    unused = (c.param for c in carries[len(counting.inits) :])
    params = [*test.params, *(parameter(test.binder, x.dtype, x.shape, x.name) for x in unused)]
    step = Body([loop.index, *(c.param for c in carries)], [c.next for c in carries])
    inits = [carry.init for carry in carries]
    with building_for(counting.origin):
        new = While(counting.name, inits, Body(params, test.results), step, counting.limit)
    return new.results[len(loop.carries) : -1]


def _counting_loop(loop: Loop) -> While | None:
    """The while loop whose steps `loop` repeats, if there is one."""
    for x in computed_in([loop.length]):
        source = x.op.source if isinstance(x.op, Result) else None
        if isinstance(source, While) and source.step.binder is loop.body.binder:
            return source
    return None
