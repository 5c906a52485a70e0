"""Which elements of an array reach the result. The gradient of the others is exactly zero.

Every gradient carries a mask that says so. Arithmetic on an element outside the mask may give NaN,
which is harmless: a `where` sets the element to zero before it is added to any other. That happens
as late as it can, so a long formula behind a `where` pays for one selection.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from symtensor.expr.dtypes import BOOL
from symtensor.expr.evaluate import evaluate
from symtensor.expr.graph import toposort
from symtensor.expr.leaves import Constant, Iota, constant
from symtensor.expr.node import Expr, Node
from symtensor.expr.origin import adding_for
from symtensor.expr.primitives.elementwise import Where, is_call
from symtensor.expr.primitives.shapes import (
    Broadcast,
    filled,
    reshaped,
    spread,
    without_ones,
    zeros_of,
)
from symtensor.expr.size import Shape

Axes = tuple[int, ...]

#: A mask of more conditions than this joins them, so that a deep graph costs linear time.
_MOST_CONDITIONS = 6
#: A test of up to so many elements, in so many nodes, is evaluated if it needs no data.
_LARGEST_KNOWN, _DEEPEST_KNOWN = 2**20, 24


@dataclass(frozen=True)
class Condition:
    """Holds at the elements where `test` equals `sign`. `test` lies along `axes` of the array."""

    test: Expr = field(compare=False)
    axes: Axes
    sign: bool = True
    #: Whether the gradient is zero already where the condition does not hold.
    is_applied: bool = field(default=False, compare=False)
    #: The value of `test`, if it is known before the call.
    known: np.ndarray | None = field(default=None, compare=False)
    serial: int = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "serial", self.test.serial)

    def over(self, axes: Axes, shape: Shape) -> Expr:
        """`test`, repeated along more `axes` of an array of `shape`."""
        return spread(self.test, tuple(shape[a] for a in axes), map(axes.index, self.axes))


class Mask:
    """The elements for which all conditions hold. With no conditions, that is every element."""

    __slots__ = ("conditions",)

    def __init__(self, conditions: Iterable[Condition] = ()) -> None:
        self.conditions = tuple(dict.fromkeys(conditions))

    @classmethod
    def of(
        cls,
        test: Expr,
        axes: Iterable[int] | None = None,
        *,
        is_applied: bool = False,
        made_from: Iterable[Condition] = (),
    ) -> Mask:
        """The mask of one bool array, which lies along `axes`: by default, all of them."""
        axes, sign = tuple(range(test.ndim) if axes is None else axes), True
        while isinstance(test.op, Broadcast) or is_call(test, "invert"):
            if isinstance(test.op, Broadcast):
                axes = tuple(axes[axis] for axis in test.op.axes)
            else:
                sign = not sign
            (test,) = test.inputs
        axes = tuple(axis for axis, dim in zip(axes, test.shape, strict=True) if dim != 1)
        test = reshaped(test, without_ones(test.shape))
        known = _known_value(test, made_from)
        if known is not None and (known == sign).all():
            return cls()
        return cls([Condition(test, axes, sign, is_applied, known)])

    def __iter__(self) -> Iterator[Condition]:
        return iter(self.conditions)

    def __len__(self) -> int:
        return len(self.conditions)

    def __and__(self, other: Mask) -> Mask:
        return Mask([*self, *other])

    @property
    def axes(self) -> Axes:
        """The axes along which it varies."""
        return tuple(sorted({axis for condition in self for axis in condition.axes}))

    def split(self, is_chosen: Callable[[Condition], object]) -> tuple[Mask, Mask]:
        """The chosen conditions, and the others."""
        return Mask(filter(is_chosen, self)), Mask(c for c in self if not is_chosen(c))

    def along(self, axes: Iterable[int]) -> tuple[Mask, Mask]:
        """The conditions that vary along any of `axes`, and the others."""
        wanted = set(axes)
        return self.split(lambda condition: wanted.intersection(condition.axes))

    def marked(self, is_applied: bool) -> Mask:
        """The same mask, for a gradient that is or is not zero outside it."""
        return Mask(replace(condition, is_applied=is_applied) for condition in self)

    def moved(self, new_axis: Callable[[int], int]) -> Mask:
        """The mask of an array whose axes are numbered differently, but in the same order."""
        return Mask(replace(c, axes=tuple(map(new_axis, c.axes))) for c in self)

    def array(self, shape: Shape, axes: Iterable[int] | None = None) -> Expr:
        """The mask as bools along `axes` of an array of `shape`: by default, all of them."""
        axes = tuple(range(len(shape)) if axes is None else axes)
        own = self.axes
        tests = [c.over(own, shape) if c.sign else ~c.over(own, shape) for c in self]
        test = functools.reduce(operator.and_, tests) if tests else constant(True, BOOL)
        return spread(test, tuple(shape[axis] for axis in axes), map(axes.index, own))

    def derive(self, test: Expr, axes: Iterable[int]) -> Mask:
        """The mask of a `test` that was computed from this mask, and is applied if this one is."""
        return Mask.of(test, axes, is_applied=all(c.is_applied for c in self), made_from=self)

    def joined(self, shape: Shape) -> Mask:
        """The same mask as one condition."""
        return self.derive(self.array(shape, self.axes), self.axes) if len(self) > 1 else self

    def any(self, axes: Iterable[int], shape: Shape) -> Mask:
        """The mask that holds all along `axes` wherever this one holds somewhere along them."""
        reduced = set(axes)
        varying, others = self.along(reduced)
        if not varying:
            return self
        own = varying.axes
        test = varying.array(shape, own).any(tuple(i for i, a in enumerate(own) if a in reduced))
        return others & varying.derive(test, (axis for axis in own if axis not in reduced))

    def union(self, other: Mask, shape: Shape) -> Mask:
        """The elements that either mask holds."""
        shared = {c: c.is_applied for c in other}
        common, left = self.split(shared.__contains__)
        common = Mask(replace(c, is_applied=c.is_applied and shared[c]) for c in common)
        right = other.split(self.conditions.__contains__)[1]
        if not left or not right or _are_opposite(left, right):
            return common
        both = Mask([*left, *right])
        test = left.array(shape, both.axes) | right.array(shape, both.axes)
        return common & both.derive(test, both.axes)


def _are_opposite(a: Mask, b: Mask) -> bool:
    return len(a) == 1 and b.conditions == tuple(replace(c, sign=not c.sign) for c in a)


def _known_value(test: Expr, made_from: Iterable[Condition]) -> np.ndarray | None:
    """Slices of fixed sizes often cover an array together, and then it needs no mask."""
    known = {c.test: c.known for c in made_from if c.known is not None}
    pending: list[Node] = [test]
    for node in pending:
        if node in known:
            continue
        if not isinstance(node, Expr) or len(pending) > _DEEPEST_KNOWN:
            return None
        is_given = not node.inputs and not isinstance(node.op, Constant | Iota)
        if is_given or node.can_fail or node.op.is_opaque:
            return None
        if not all(isinstance(dim, int) for dim in (*node.shape, *node.op.sizes())):
            return None
        if int(node.size) > _LARGEST_KNOWN:
            return None
        pending += node.deps
    return evaluate(toposort([test], lambda node: node not in known), [test], known, {})[0]


class Gradient(NamedTuple):
    """A derivative, which counts as zero outside its mask whatever `value` holds there."""

    value: Expr
    mask: Mask = Mask()

    @property
    def exact(self) -> Expr:
        """The derivative with its zeros in place."""
        return self.zeroed().value

    def zeroed(self, is_chosen: Callable[[Condition], object] = lambda _: True) -> Gradient:
        """The same gradient, with zeros in place for the chosen conditions."""
        due, others = self.mask.split(lambda c: not c.is_applied and is_chosen(c))
        if not due:
            return self
        with adding_for(self.value.origin):
            value = _selected(due, self.value, zeros_of(self.value))
        return Gradient(value, others & due.marked(True))

    def within(self, mask: Mask) -> Gradient:
        """The gradient of only those elements that `mask` holds too."""
        both = self.mask & mask
        if len(both) <= _MOST_CONDITIONS:
            return Gradient(self.value, both)
        arrays, scalars = both.split(lambda condition: condition.axes)
        shape = self.value.shape
        return Gradient(self.value, scalars.joined(shape) & arrays.joined(shape))

    def plus(self, other: Gradient) -> Gradient:
        """The sum of two gradients."""
        shared = set(self.mask).intersection(other.mask)
        left, right = (x.mask.split(shared.__contains__)[1] for x in (self, other))
        if _are_opposite(left, right) and not any(c.is_applied for c in left & right):
            value = _selected(left, self.value, other.value)
            return Gradient(value, self.mask.union(other.mask, value.shape))
        a, b = (x.zeroed(lambda condition: condition not in shared) for x in (self, other))
        # What a loop carries or is fed belongs to no line.
        with adding_for((other if other.value.inputs else self).value.origin):
            return Gradient(a.value + b.value, a.mask.union(b.mask, a.value.shape))


def _selected(mask: Mask, inside: Expr, outside: Expr) -> Expr:
    if len(mask) == 1 and not mask.conditions[0].sign:
        return _selected(Mask(replace(c, sign=True) for c in mask), outside, inside)
    return Where()(mask.array(inside.shape), inside, outside)


def total(gradients: Sequence[Gradient]) -> Gradient:
    """The sum of at least one gradient."""
    # Once a gradient without a mask is in the sum, no union of masks has to be computed.
    return functools.reduce(Gradient.plus, sorted(gradients, key=lambda x: bool(x.mask)))


def exact_or_zeros(gradient: Gradient | None, like: Expr) -> Expr:
    """The value of a gradient of `like`, where None is one that nothing was pushed to."""
    return zeros_of(like) if gradient is None else gradient.exact


def mask_array(gradient: Gradient | None, shape: Shape, axes: Axes) -> Expr:
    """The mask of such a gradient as bools along `axes`."""
    if gradient is None:
        return filled(False, BOOL, tuple(shape[axis] for axis in axes))
    return gradient.mask.array(shape, axes)
