"""The part of an array that one step of a loop reads or writes, and when two such parts meet.

A window is a Slice whose starts may move with the loop's counter, by a fixed amount a step.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from symtensor.expr import size as sizes
from symtensor.expr.inequalities import expanded, is_proved, may_hold, polynomial, resolved
from symtensor.expr.leaves import size_value
from symtensor.expr.node import Expr
from symtensor.expr.primitives.checks import CheckedIndex
from symtensor.expr.primitives.elementwise import is_call
from symtensor.expr.primitives.shapes import (
    Concatenate,
    Reshape,
    Slice,
    SliceUpdate,
    replaced,
    reshaped,
    transposed,
    without_ones,
)
from symtensor.expr.size import Computed, Derived, Dim, Size, computed_in, of_atom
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


def updated(x: Expr, window: Slice, value: Expr, adds: bool = False) -> Expr:
    """`x` with `value` in a window that does not move, or added there."""
    return SliceUpdate(window.starts, window.steps, adds)(x, reshaped(value, window.shape))


class Steps:
    """The steps of one loop, as windows see them. A window's value has no axes of size 1."""

    def __init__(self, loop: Loop) -> None:
        self.loop, self.counter = loop, of_atom(Computed(loop.index))
        self._earlier = sizes.own_size("earlier")

    def position_at(self, position: Dim, step: Dim) -> Dim:
        """What `position` is in another step."""
        own = self.counter.atom
        return sizes.substitute(position, lambda leaf: step if leaf == own else of_atom(leaf))

    def settled(self, window: Slice) -> Slice:
        """`window`, without the clamps of its starts that no step reaches."""
        starts = tuple(resolved(start, self.loop.index) for start in window.starts)
        return Slice(starts, window.steps, window.shape)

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
        axis = self._moving_axis(window)
        return axis if axis is not None and self.speed(window.starts[axis]) else None

    def _moving_axis(self, window: Slice) -> int | None:
        moving = [axis for axis, start in enumerate(window.starts) if self._varies([start])]
        is_one = len(moving) == 1 and window.shape[moving[0]] == 1
        return moving[0] if is_one and not self._varies(window.shape) else None

    def meet(self, a: Slice, b: Slice) -> bool:
        """Whether two windows may share an element in the same step."""
        return may_hold(list(_overlap(a, b)))

    def meets_later(self, a: Slice, b: Slice) -> bool:
        """Whether `a` in one step may share an element with `b` in a later one."""
        order = self.counter - 1 - self._earlier
        return may_hold([order, *_overlap(self.at(a, self._earlier), b)])

    def _swept(self, window: Slice) -> Slice:
        """All that a window visits, which moves by a fixed amount."""
        axis = self.axis_of(window)
        assert axis is not None
        speed = self.speed(window.starts[axis])
        assert speed is not None
        return narrowed(self.at(window, 0), axis, 0, speed, self.loop.length)

    def sequence(self, x: Expr, window: Slice) -> Expr | None:
        """What a window reads of `x` in all steps, if that is a slice or a join of two."""
        if (axis := self._moving_axis(window)) is None:
            return None
        if self.axis_of(window) is not None:
            runs = [self._swept(window)]
        else:
            runs = [
                Slice(
                    replaced(window.starts, axis, at), window.steps, replaced(window.shape, axis, n)
                )
                for at, n in self._runs(window.starts[axis])
            ]
        order, rest = _leading(axis, x.ndim), without_ones(window.shape)
        pieces = [reshaped(transposed(run(x), order), (run.shape[axis], *rest)) for run in runs]
        if len(pieces) < 2:
            return next(iter(pieces), None)
        # A loop around may respell the runs' lengths, so that their formulas no longer add up.
        return Reshape((self.loop.length, *rest))(Concatenate(0)(*pieces))

    def _runs(self, position: Dim) -> list[tuple[Dim, Dim]]:
        """The start and length of two runs of consecutive places that `position` takes, or none."""
        atom, length = position.atom if isinstance(position, Size) else None, self.loop.length
        if isinstance(atom, Computed) and is_call(atom.value, "remainder"):
            function, (moving, fixed) = "wrap", map(polynomial, atom.value.inputs)
        elif isinstance(atom, Derived):
            function, moving, fixed = atom.function, atom.left, atom.right
            if function != "wrap" and self._varies([fixed]):
                moving, fixed = fixed, moving
        else:
            return []
        if self.speed(moving) != 1 or self._varies([fixed]):
            return []
        first = self.position_at(moving, 0)
        if function == "wrap" and is_proved(fixed - 1, self.counter):
            start = first - sizes.floor_divide(first, fixed) * fixed
            start = sizes.minimum(sizes.maximum(start, 0), sizes.maximum(fixed, 0))
            count = sizes.minimum(length, sizes.maximum(fixed - start, 0))
            return [(start, count), (0, length - count)]
        count = sizes.minimum(length, sizes.maximum(fixed - first + (function == "min"), 0))
        # A run of one step would be read even if a loop around, on which proofs rely, had no steps.
        if any(x.scope for x in sizes.computed_in([length])):
            return []
        # The place at which it waits is a run only if that is for one step.
        if function == "min" and is_proved(1, length - count):
            return [(first, count), (fixed, length - count)]
        if function == "max" and is_proved(1, count):
            return [(fixed, count), (first + count, length - count)]
        return []

    def written(self, x: Expr, window: Slice, values: Expr, adds: bool) -> Expr:
        """`x` after a moving window has written or added one of `values` in each step."""
        axis = self.axis_of(window)
        assert axis is not None
        swept, order = self._swept(window), _leading(axis, x.ndim)
        values = reshaped(values, tuple(swept.shape[axis] for axis in order))
        return updated(x, swept, transposed(values, map(order.index, range(x.ndim))), adds)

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


def _leading(axis: int, ndim: int) -> list[int]:
    return [axis, *(other for other in range(ndim) if other != axis)]


def _overlap(a: Slice, b: Slice) -> Iterator[Dim]:
    """What is at least 0 if two windows share an element. Gaps within a window count as in it."""
    for axis in range(len(a.shape)):
        (low, high), (first, last) = _ends(a, axis), _ends(b, axis)
        yield from (high - first, last - low, a.shape[axis] - 1, b.shape[axis] - 1)


def _ends(window: Slice, axis: int) -> tuple[Dim, Dim]:
    start, step = window.starts[axis], window.steps[axis]
    end = start + step * (window.shape[axis] - 1)
    return (start, end) if step > 0 else (end, start)
