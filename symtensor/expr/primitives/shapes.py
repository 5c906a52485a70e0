"""Primitives that move elements without computing: broadcast, transpose, reshape, slice, join."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symtensor.expr.dtypes import DType
from symtensor.expr.leaves import constant
from symtensor.expr.node import Expr
from symtensor.expr.op import Batch, Op, Sweep, Type
from symtensor.expr.origin import located
from symtensor.expr.size import Dim, Requirement, Shape, count


def shifted(axes: Iterable[int]) -> tuple[int, ...]:
    """The same axes, after a new leading one."""
    return tuple(axis + 1 for axis in axes)


@dataclass(frozen=True)
class Broadcast(Op):
    """Repeats along new axes. The input's axes land on `axes`, in order, with their sizes."""

    shape: Shape
    axes: tuple[int, ...]
    size_fields = ("shape",)

    @property
    def new_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis in range(len(self.shape)) if axis not in self.axes)

    def infer(self, *inputs: Expr) -> Type:
        assert inputs[0].shape == tuple(self.shape[axis] for axis in self.axes)
        return Type(inputs[0].dtype, self.shape)

    def evaluate(self, node: Expr, *values: Any) -> Any:
        shape = [int(dim) for dim in self.shape]
        return np.broadcast_to(np.expand_dims(values[0], self.new_axes), shape)

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        sweep.push_gradient_to(node.inputs[0], delta.sum(self.new_axes))

    def batch(self, node: Expr, batch: Batch) -> Expr:
        return Broadcast((batch.size, *self.shape), (0, *shifted(self.axes)))(*batch.inputs)

    def requirements(self, node: Expr) -> Iterator[Requirement]:
        for axis in self.new_axes:
            yield Requirement(self.shape[axis], ">=", 0, "a size cannot be negative", node.origin)


@dataclass(frozen=True)
class Transpose(Op):
    """Permutes axes."""

    axes: tuple[int, ...]

    def infer(self, *inputs: Expr) -> Type:
        return Type(inputs[0].dtype, tuple(inputs[0].shape[axis] for axis in self.axes))

    def evaluate(self, node: Expr, *values: Any) -> Any:
        return np.transpose(values[0], self.axes)

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        inverse = tuple(self.axes.index(axis) for axis in range(len(self.axes)))
        sweep.push_gradient_to(node.inputs[0], Transpose(inverse)(delta))

    def batch(self, node: Expr, batch: Batch) -> Expr:
        return Transpose((0, *shifted(self.axes)))(*batch.inputs)


@dataclass(frozen=True)
class Reshape(Op):
    """The same elements, in C order, in another shape."""

    shape: Shape
    size_fields = ("shape",)

    def infer(self, *inputs: Expr) -> Type:
        (x,) = inputs
        excess = x.size - count(self.shape)
        if isinstance(excess, int) and excess:
            raise located(ValueError, f"cannot reshape {x.type} into {self.shape}")
        return Type(x.dtype, self.shape)

    def evaluate(self, node: Expr, *values: Any) -> Any:
        return np.reshape(values[0], self.shape)

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        sweep.push_gradient_to(node.inputs[0], reshaped(delta, node.inputs[0].shape))

    def batch(self, node: Expr, batch: Batch) -> Expr:
        return Reshape((batch.size, *self.shape))(*batch.inputs)

    def requirements(self, node: Expr) -> Iterator[Requirement]:
        (x,) = node.inputs
        if without_ones(x.shape) != without_ones(self.shape):
            context = f"cannot reshape {x.type} into {self.shape}"
            yield Requirement(x.size, "==", count(self.shape), context, node.origin)
            for dim in self.shape:
                yield Requirement(dim, ">=", 0, context, node.origin)


def without_ones(shape: Shape) -> Shape:
    """The axes of a shape that do not broadcast."""
    return tuple(dim for dim in shape if dim != 1)


def _python_slices(starts: Any, steps: Any, shape: Any) -> tuple[slice, ...]:
    def one(start: int, step: int, size: int) -> slice:
        stop = start + step * size
        return slice(start, stop if stop >= 0 else None, step) if size else slice(0, 0)

    return tuple(map(one, starts, steps, shape))


@dataclass(frozen=True)
class Slice(Op):
    """Elements start + step * i on each axis. They are in range, unless there are none."""

    starts: Shape
    steps: tuple[int, ...]
    shape: Shape
    size_fields = ("starts", "shape")

    def infer(self, *inputs: Expr) -> Type:
        return Type(inputs[0].dtype, self.shape)

    def evaluate(self, node: Expr, *values: Any) -> Any:
        return values[0][_python_slices(self.starts, self.steps, self.shape)]

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        (x,) = node.inputs
        update = SliceUpdate(self.starts, self.steps, accumulate=True)
        sweep.push_gradient_to(x, update(zeros_of(x), delta))

    def batch(self, node: Expr, batch: Batch) -> Expr:
        return Slice((0, *self.starts), (1, *self.steps), (batch.size, *self.shape))(*batch.inputs)


@dataclass(frozen=True)
class SliceUpdate(Op):
    """A copy of the first input, with the second written or added where a Slice would read."""

    starts: Shape
    steps: tuple[int, ...]
    accumulate: bool
    size_fields = ("starts",)

    def infer(self, *inputs: Expr) -> Type:
        return inputs[0].type

    def evaluate(self, node: Expr, *values: Any) -> Any:
        result, update = np.array(values[0]), values[1]
        where = _python_slices(self.starts, self.steps, np.shape(update))
        result[where] = result[where] + update if self.accumulate else update
        return result

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        x, update = node.inputs
        sweep.push_gradient_to(x, delta if self.accumulate else self(delta, zeros_of(update)))
        sweep.push_gradient_to(update, Slice(self.starts, self.steps, update.shape)(delta))

    def batch(self, node: Expr, batch: Batch) -> Expr:
        update = SliceUpdate((0, *self.starts), (1, *self.steps), self.accumulate)
        return update(*batch.all_batched())


@dataclass(frozen=True)
class Concatenate(Op):
    """Joins along an axis."""

    axis: int

    def infer(self, *inputs: Expr) -> Type:
        total = sum(x.shape[self.axis] for x in inputs)
        return Type(inputs[0].dtype, replaced(inputs[0].shape, self.axis, total))

    def evaluate(self, node: Expr, *values: Any) -> Any:
        return np.concatenate(values, self.axis)

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        start: Dim = 0
        for x in node.inputs:
            if sweep.wants(x):
                sweep.push_gradient_to(x, slice_axis(delta, self.axis, start, x.shape[self.axis]))
            start += x.shape[self.axis]

    def batch(self, node: Expr, batch: Batch) -> Expr:
        return Concatenate(self.axis + 1)(*batch.all_batched())


def replaced(items: Sequence[Any], axis: int, item: Any) -> tuple[Any, ...]:
    """A tuple with one item changed."""
    return (*items[:axis], item, *items[axis + 1 :])


def reshaped(x: Expr, shape: Shape) -> Expr:
    """`x` in a shape that has no -1."""
    return x if x.shape == shape else Reshape(shape)(x)


def transposed(x: Expr, axes: Iterable[int]) -> Expr:
    """`x` with its axes permuted by non-negative `axes`."""
    axes = tuple(axes)
    return x if axes == tuple(range(x.ndim)) else Transpose(axes)(x)


def spread(x: Expr, shape: Shape, axes: Iterable[int] = ()) -> Expr:
    """`x`, whose axes land on `axes`, repeated along the other axes of `shape`."""
    return x if x.ndim == len(shape) else Broadcast(shape, tuple(axes))(x)


def repeat_leading(x: Expr, size: Dim) -> Expr:
    """`x` repeated along a new first axis."""
    return spread(x, (size, *x.shape), range(1, x.ndim + 1))


def slice_axis(x: Expr, axis: int, start: Dim, size: Dim, step: int = 1) -> Expr:
    """A slice of one axis, known to be in range."""
    starts, steps = replaced((0,) * x.ndim, axis, start), replaced((1,) * x.ndim, axis, step)
    return Slice(starts, steps, replaced(x.shape, axis, size))(x)


def filled(value: Any, dtype: DType, shape: Shape) -> Expr:
    """One number everywhere."""
    return spread(constant(value, dtype), shape)


def zeros_of(x: Expr) -> Expr:
    """Zeros of the type of `x`."""
    return filled(0, x.dtype, x.shape)
