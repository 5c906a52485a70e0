"""The part of an array that one step of a loop reads or writes, and when two such parts meet.

A window is a Slice whose starts may move with the loop's counter, by a fixed amount a step.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from symtensor.expr import size as sizes
from symtensor.expr.inequalities import expanded, is_proved, may_hold
from symtensor.expr.leaves import size_value
from symtensor.expr.node import Expr
from symtensor.expr.primitives.checks import CheckedIndex
from symtensor.expr.primitives.shapes import (
    Slice,
    SliceUpdate,
    replaced,
    reshaped,
    transposed,
    without_ones,
)
from symtensor.expr.size import Computed, Dim, computed_in, of_atom
from symtensor.loop.confine import only_if
from symtensor.loop.loop import Loop
from symtensor.loop.needs import has_steps


def whole(x: Expr) -> Slice:
    """The window that is all of `x`."""
    return Slice((0,) * x.ndim, (1,) * x.ndim, x.shape)


def narrowed(window: Slice, axis: int, start: Dim, step: int, count: Dim) -> Slice:
    """A part of `window` along one axis."""
    stride = window.steps[axis]
    return Slice(
        replaced(window.starts, axis, window.starts[axis] + stride * expanded(start)),
        replaced(window.steps, axis, 1 if count == 1 else stride * step),
        replaced(window.shape, axis, count),
    )


def updated(x: Expr, window: Slice, value: Expr) -> Expr:
    """`x` with `value` in a window that does not move."""
    return SliceUpdate(window.starts, window.steps, False)(x, reshaped(value, window.shape))


class Steps:
    """The steps of one loop, as windows see them. A window's value has no axes of size 1."""

    def __init__(self, loop: Loop) -> None:
        self.loop, self.counter = loop, of_atom(Computed(loop.index))
        self._earlier = sizes.own_size("earlier")

    def position_at(self, position: Dim, step: Dim) -> Dim:
        """What `position` is in another step."""
        own = self.counter.atom
        return sizes.substitute(position, lambda leaf: step if leaf == own else of_atom(leaf))

    def at(self, window: Slice, step: Dim) -> Slice:
        """Where `window` is in another step."""
        starts = tuple(self.position_at(start, step) for start in window.starts)
        return Slice(starts, window.steps, window.shape)

    def speed(self, position: Dim) -> int | None:
        """How far a position moves in each step, if that is fixed."""
        first = self.position_at(position, 0)
        speed = self.position_at(position, 1) - first
        if not isinstance(speed, int) or self._varies([first]):
            return None
        return speed if position == first + speed * self.counter else None

    def _varies(self, dims: Sequence[Dim]) -> bool:
        return any(map(self.loop.body.holds, computed_in(dims)))

    def is_still(self, window: Slice) -> bool:
        """Whether `window` is the same in all steps."""
        return not self._varies(list(window.sizes()))

    def axis_of(self, window: Slice) -> int | None:
        """The axis along which `window` visits one new position a step, if that is all it does."""
        moving = [axis for axis, start in enumerate(window.starts) if self._varies([start])]
        if len(moving) != 1 or self._varies(window.shape) or window.shape[moving[0]] != 1:
            return None
        return moving[0] if self.speed(window.starts[moving[0]]) else None

    def meet(self, a: Slice, b: Slice) -> bool:
        """Whether two windows may share an element in the same step."""
        return may_hold(list(_overlap(a, b)))

    def meets_later(self, a: Slice, b: Slice) -> bool:
        """Whether `a` in one step may share an element with `b` in a later one."""
        order = self.counter - 1 - self._earlier
        return may_hold([order, *_overlap(self.at(a, self._earlier), b)])

    def _swept(self, window: Slice) -> tuple[Slice, list[int]]:
        """All that a moving window visits, and the order of axes that puts the steps first."""
        axis = self.axis_of(window)
        assert axis is not None
        speed = self.speed(window.starts[axis])
        assert speed is not None
        swept = narrowed(self.at(window, 0), axis, 0, speed, self.loop.length)
        return swept, [axis, *(other for other in range(len(window.shape)) if other != axis)]

    def sequence(self, x: Expr, window: Slice) -> Expr:
        """What a moving window reads of `x` in all steps."""
        swept, order = self._swept(window)
        shape = (self.loop.length, *without_ones(window.shape))
        return reshaped(transposed(swept(x), order), shape)

    def written(self, x: Expr, window: Slice, values: Expr) -> Expr:
        """`x` after a moving window has written one of `values` in each step."""
        swept, order = self._swept(window)
        values = reshaped(values, tuple(swept.shape[axis] for axis in order))
        return updated(x, swept, transposed(values, map(order.index, range(x.ndim))))

    def doubtful_axes(self, x: Expr, window: Slice) -> list[int]:
        """Where a still window, which the steps use, may lie outside `x` if there are no steps."""
        if is_proved(self.loop.length, 1):
            return []
        parts = enumerate(zip(window.starts, window.shape, x.shape, strict=True))
        return [
            axis
            for axis, (start, count, size) in parts
            if count == 1 and not (is_proved(start, 0) and is_proved(size - 1, start))
        ]

    def read(self, x: Expr, window: Slice) -> Expr:
        """What a still window holds, if there are any steps."""
        starts, checks = list(window.starts), set[Expr]()
        for axis in self.doubtful_axes(x, window):
            # This check cannot fail, but it keeps the read from leaving its branch.
            position = CheckedIndex(x.shape[axis], f"axis {axis}")(size_value(starts[axis]))
            starts[axis] = of_atom(Computed(position))
            checks.add(position)
        picked = Slice(tuple(starts), window.steps, window.shape)(x)
        value = reshaped(picked, without_ones(window.shape))
        if not checks:
            return value
        return only_if(has_steps(self.loop), [value], {*checks, picked, value}.__contains__)[0]


def _overlap(a: Slice, b: Slice) -> Iterator[Dim]:
    """What is at least 0 if two windows share an element. Gaps within a window count as in it."""
    for axis in range(len(a.shape)):
        (low, high), (first, last) = _ends(a, axis), _ends(b, axis)
        yield from (high - first, last - low, a.shape[axis] - 1, b.shape[axis] - 1)


def _ends(window: Slice, axis: int) -> tuple[Dim, Dim]:
    start, step = window.starts[axis], window.steps[axis]
    end = start + step * (window.shape[axis] - 1)
    return (start, end) if step > 0 else (end, start)
