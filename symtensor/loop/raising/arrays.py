"""What one step does to a carried array, and what that comes to over all steps.

A read is a sequence if no earlier step wrote there, and a carry if it is what one write left a
fixed number of steps ago. A write is an output if it moves, and a carry if it stays in place.
"""

from __future__ import annotations

import graphlib
from collections.abc import Callable, Mapping
from typing import NamedTuple

from symtensor import costs
from symtensor.expr.leaves import parameter
from symtensor.expr.node import Expr
from symtensor.expr.origin import building_for
from symtensor.expr.primitives.elementwise import is_call
from symtensor.expr.primitives.shapes import Slice, without_ones
from symtensor.loop.loop import Carry, Feed
from symtensor.loop.raising.windows import Steps, updated


class Dependent(Exception):
    """A carried array, given by its parameter, has to stay one."""


class Write(NamedTuple):
    window: Slice
    value: Expr


Writes = tuple[Write, ...]


class Parts(NamedTuple):
    """What takes the place of a carried array in its loop."""

    carries: list[Carry]
    feeds: list[Feed]
    outputs: list[Expr]
    #: Values from outside the loop for the parameters that are neither carried nor fed.
    invariants: dict[Expr, Expr]
    #: Makes the array's last value from the stack of each output and the last of each carry.
    finish: Callable[[Mapping[Expr, Expr], Mapping[Expr, Expr]], Expr]


class Array:
    """A carried array, while a step's reads and writes of it are followed."""

    def __init__(self, carry: Carry, steps: Steps) -> None:
        self.param, self.init, self._steps = carry.param, carry.init, steps
        #: A parameter for each window that is read as the step found it.
        self._found: dict[Slice, Expr] = {}

    def require(self, condition: object) -> None:
        """Give this array up unless `condition` holds."""
        if not condition:
            raise Dependent(self.param)

    def _regular(self, window: Slice) -> Slice:
        window = self._steps.settled(window)
        self.require(self._steps.is_still(window) or self._steps.axis_of(window) is not None)
        return window

    def read(self, writes: Writes, window: Slice) -> Expr:
        """What `window` holds after the `writes` of this step."""
        window = self._regular(window)
        for write in reversed(writes):
            if write.window == window:
                return write.value
            self.require(not self._steps.meet(write.window, window))
        if window not in self._found:
            self.require(len(self._found) < costs.MOST_RAISED_READS)
            binder, shape = self._steps.loop.body.binder, without_ones(window.shape)
            self._found[window] = parameter(binder, self.param.dtype, shape, self.param.name)
        return self._found[window]

    def write(self, writes: Writes, window: Slice, value: Expr) -> Writes:
        """`writes`, and one more."""
        window = self._regular(window)
        self.require(len(writes) < costs.MOST_RAISED_WRITES)
        return (*writes, Write(window, value))

    def parts(self, writes: Writes) -> Parts:
        """The loop's parts for an array that each step leaves with these `writes`."""
        steps = self._steps
        last = {write.window: write for write in writes}
        writes = self._in_order([write for write in writes if last[write.window] is write])
        delays = {write.window: int(steps.is_still(write.window)) for write in writes}
        feeds, invariants = [], {}
        for window, param in self._found.items():
            sources = [write.window for write in writes if steps.meets_later(write.window, window)]
            if sources:
                self.require(len(sources) == 1)
                delays[sources[0]] = max(delays[sources[0]], self._delay(sources[0], window))
            elif steps.is_still(window):
                invariants[param] = steps.read(self.init, window)
            else:
                sequence = steps.sequence(self.init, window)
                assert sequence is not None
                feeds.append(Feed(param, sequence))
        lines = {write.window: self._delay_line(write, delays[write.window]) for write in writes}
        carries = [carry for line in lines.values() for carry in line]
        # With few steps, a read may be fed although it lies on the line of a longer delay.
        carried = {carry.param for carry in carries}
        feeds = [feed for feed in feeds if feed.param not in carried]
        invariants = {param: x for param, x in invariants.items() if param not in carried}

        fed = {feed.param for feed in feeds}
        terms = {
            write.window: term
            for i, write in enumerate(writes)
            if (term := self._term(write, fed)) is not None
            if not any(steps.meet(earlier.window, write.window) for earlier in writes[:i])
        }

        def finish(stacks: Mapping[Expr, Expr], finals: Mapping[Expr, Expr]) -> Expr:
            x = self.init
            for window, value in writes:
                if steps.is_still(window):
                    x = updated(x, window, finals[lines[window][0].param])
                else:
                    x = steps.written(x, window, stacks[terms.get(window, value)], window in terms)
            return x

        outputs = [terms.get(w, value) for w, value in writes if not steps.is_still(w)]
        return Parts(carries, feeds, outputs, invariants, finish)

    def _in_order(self, writes: list[Write]) -> Writes:
        """The writes of a step, such that each can be made for all steps before the next one is."""
        steps, windows = self._steps, [write.window for write in writes]
        earlier = {
            j: [
                i
                for i, a in enumerate(windows)
                if i != j and (steps.meets_later(a, b) or (i < j and steps.meet(a, b)))
            ]
            for j, b in enumerate(windows)
        }
        try:
            return tuple(writes[i] for i in graphlib.TopologicalSorter(earlier).static_order())
        except graphlib.CycleError:
            raise Dependent(self.param) from None

    def _term(self, write: Write, fed: set[Expr]) -> Expr | None:
        """What a write adds to the elements that it was `fed`, if it does no more than that.

        The gradient of the array then passes such an update unchanged.
        """
        old, new = self._found.get(write.window), write.value
        is_sum = is_call(new, "add") or is_call(new, "subtract")
        if not is_sum or old not in fed or new.inputs[0] is not old:
            return None
        with building_for(new.origin):
            term = new.inputs[1] if is_call(new, "add") else -new.inputs[1]
        term.hint = term.hint or (self.param.name and f"{self.param.name}_change")
        return term

    def _delay(self, written: Slice, read: Slice) -> int:
        """How many steps ago `written` was where `read` is."""
        steps = self._steps
        delays = range(1, costs.LONGEST_DELAY + 1)
        delay = next((d for d in delays if steps.at(written, steps.counter - d) == read), 0)
        self.require(delay)
        return delay

    def _delay_line(self, write: Write, length: int) -> list[Carry]:
        """Carries for what `write` wrote one step ago, two steps ago, and so on."""
        steps, (window, value), line = self._steps, write, []
        # A write in place is made even if there are no steps.
        self.require(not steps.is_still(window) or not steps.doubtful_axes(self.init, window))
        for delay in range(1, length + 1):
            param = self.read((), steps.at(window, steps.counter - delay))
            line.append(Carry(param, steps.read(self.init, steps.at(window, -delay)), value))
            value = param
        return line
