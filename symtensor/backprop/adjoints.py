"""The parts of a backward loop: each is a gradient and, where it may have one, its mask.

Masks that no other rule needs are pruned later, like any unused carry or output.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from symtensor.backprop.masks import Axes, Condition, Gradient, Mask, exact_or_zeros, mask_array
from symtensor.backprop.sweep import adjoint_labels
from symtensor.expr.leaves import size_value
from symtensor.expr.node import Expr
from symtensor.expr.origin import DerivativeOrigin, Origin, adding_for
from symtensor.expr.primitives.shapes import zeros_of
from symtensor.expr.size import is_at_least
from symtensor.loop.loop import Carry, Feed, Loop, Step
from symtensor.loop.naming import label_of
from symtensor.loop.needs import has_steps

#: Makes the gradient of an operand of the loop from the results of the backward loop's parts.
Finish = Callable[[Sequence[Expr]], Gradient]


@dataclass
class BackwardStep:
    """Collects the carries, sequences and outputs of the backward loop of `loop`."""

    loop: Loop
    step: Step
    carries: list[Carry] = field(default_factory=list)
    feeds: list[Feed] = field(default_factory=list)
    outputs: list[Expr] = field(default_factory=list)

    @functools.cached_property
    def is_not_last(self) -> Expr:
        """Whether `loop` took another step after this one."""
        last = 0 if self.loop.header.reverse else self.loop.length - 1
        return ~(self.step.index == size_value(last))

    @functools.cached_property
    def if_it_runs(self) -> Mask:
        """The mask of what only the steps use."""
        if is_at_least(self.loop.length, 1):
            return Mask()
        return Mask.of(has_steps(self.loop), is_applied=True)

    def adjoint(self, x: Expr) -> Expr:
        """A parameter for the gradient of `x`."""
        param = self.step.like(x)
        param.name, param.note = adjoint_labels(x)
        return param

    def carry(self, param: Expr, init: Expr, new: Expr) -> Callable[[Sequence[Expr]], Expr]:
        """Add a carry, and return what finds its last value among the backward loop's results."""
        self.carries.append(Carry(param, init, new))
        return operator.itemgetter(len(self.carries) - 1)

    def output(self, y: Expr, name: str | None) -> Callable[[Sequence[Expr]], Expr]:
        """Add an output, and return what finds its stack among those results."""
        position = len(self.outputs)
        if y.inputs and isinstance(y.origin, DerivativeOrigin):
            y.hint = y.hint or name
        self.outputs.append(y)
        return lambda results: results[len(self.carries) + position]

    def _varies(self, condition: Condition) -> bool:
        return self.loop.body.holds(condition.test) or self.step.binder in condition.test.scope

    def fed(self, y: Expr, delta: Gradient) -> Gradient:
        """One step's part of `delta`, the gradient of the stacked output `y`."""
        self.feeds.append(self.step.feed(delta.value, adjoint_labels(y)[0] or "d_y"))
        value = self.feeds[-1].param
        varying, mask = delta.mask.along([0])
        mask = mask.moved(lambda axis: axis - 1)
        if varying:
            axes = varying.axes
            self.feeds.append(self.step.feed(varying.array(delta.value.shape, axes), mask_name(y)))
            mask &= varying.derive(self.feeds[-1].param, (axis - 1 for axis in axes[1:]))
        return Gradient(value, mask)

    def summed(self, x: Expr, gradient: Gradient, needs_mask: bool, line: Origin) -> Finish:
        """Add up over the steps the `gradient` of `x`, which the body closes over at `line`."""
        param = self.adjoint(x)
        value, mask = gradient.zeroed(self._varies)
        with adding_for(line):
            new = param + value
        varying, fixed = mask.split(self._varies)
        total = self.carry(param, zeros_of(x), new)
        if not varying or not needs_mask:
            return lambda results: Gradient(total(results), fixed & self.if_it_runs)
        axes, test = varying.axes, varying.array(x.shape, varying.axes)
        so_far = self.step.like(test, mask_name(x))
        used = self.carry(so_far, zeros_of(test), so_far | test)
        return lambda results: Gradient(total(results), fixed & varying.derive(used(results), axes))

    def stacked(self, x: Expr, gradient: Gradient, needs_mask: bool) -> Finish:
        """Stack over the steps the `gradient` of `x`, an element of a sequence."""
        value, mask = gradient.zeroed(self._varies)
        varying, fixed = mask.split(self._varies)
        fixed, stack = fixed.moved(lambda axis: axis + 1), self.output(value, adjoint_labels(x)[0])
        if not varying or not needs_mask:
            return lambda results: Gradient(stack(results), fixed)
        used = self.output(varying.array(value.shape, varying.axes), mask_name(x))
        axes = [0, *(axis + 1 for axis in varying.axes)]
        return lambda results: Gradient(stack(results), fixed & varying.derive(used(results), axes))


class Adjoint:
    """The gradient of a carry, which starts as `last`, that of its last value.

    Most carries are read whole by every step, so that only `last` can have a mask. That is assumed
    until `learn` shows otherwise. Then the mask is carried too. That of an array which `is_sparse`,
    as steps touch only a little of it, has an element for each of the array's.
    """

    def __init__(
        self, backward: BackwardStep, carry: Carry, last: Gradient | None, is_sparse: bool
    ) -> None:
        self._backward, self._carry, self._last = backward, carry, last
        self._param = backward.adjoint(carry.param)
        self._axes: Axes = last.mask.axes if last else ()
        self._mask: Expr | None = None
        self._least_axes = range(carry.param.ndim if is_sparse else 0)
        if is_sparse and (last is None or last.mask):
            self.learn(None)

    @property
    def carries_mask(self) -> bool:
        """Whether the mask passes from step to step, beside the gradient."""
        return self._mask is not None

    def _first_mask(self) -> Expr:
        return mask_array(self._last, self._param.shape, self._axes)

    def _unless(self, is_other: Expr) -> Mask:
        """The mask of `last`, except that it holds everywhere if `is_other` does."""
        if self._last is None:
            return Mask.of(is_other, is_applied=True)
        if not self._last.mask:
            return Mask()
        return Mask.of(self._first_mask() | is_other, self._axes, is_applied=True)

    @property
    def seed(self) -> Gradient:
        """The gradient of the carry's next value, within a step."""
        if self._mask is None:
            return Gradient(self._param, self._unless(self._backward.is_not_last))
        return Gradient(self._param, Mask.of(self._mask, self._axes, is_applied=True))

    def learn(self, found: Gradient | None) -> bool:
        """Whether the gradient `found` for the carry's old value calls for another `seed`."""
        axes = tuple(sorted({*self._axes, *self._least_axes, *(found.mask.axes if found else ())}))
        is_whole = found is not None and not found.mask
        if is_whole if self._mask is None else axes == self._axes:
            return False
        self._axes = axes
        self._mask = self._backward.step.like(self._first_mask(), mask_name(self._carry.param))
        return True

    def carried(self, found: Gradient | None) -> Finish:
        """Carry `found` to the step before."""
        param, backward = self._param, self._backward
        first = backward.carry(param, *(exact_or_zeros(x, param) for x in (self._last, found)))
        if self._mask is None:
            runs = backward.if_it_runs
            mask = self._unless(runs.array(())) if runs else Mask()
            return lambda results: Gradient(first(results), mask)
        new = mask_array(found, param.shape, self._axes)
        used = backward.carry(self._mask, self._first_mask(), new)
        return lambda results: Gradient(
            first(results), Mask.of(used(results), self._axes, is_applied=True)
        )


def mask_name(x: Expr) -> str:
    """What emitted source calls the mask of `x`."""
    return f"{label_of(x) or 'value'}_is_used"
