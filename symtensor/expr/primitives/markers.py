"""Primitives that pass a value through unchanged, and tell the compiler something about it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from symtensor.expr.dtypes import DType
from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr
from symtensor.expr.op import Batch, Pointwise, Sweep, Type
from symtensor.expr.origin import located
from symtensor.expr.primitives.shapes import filled
from symtensor.expr.size import Dim, Requirement, Shape


@dataclass(frozen=True)
class Marker(Pointwise):
    """The value of the first input."""

    def evaluate(self, node: Expr, *values: Any) -> Any:
        return values[0]

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        sweep.push_gradient_to(node.inputs[0], delta)


class Label(Marker):
    """Gives a value a name or a comment. Without either, it is a copy: a separate node."""


class StopGradient(Marker):
    """Passes no gradient."""

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        pass


class StraightThrough(Marker):
    """Its first input, whose gradient goes to the second instead.

    `x + stop_gradient(value - x)` would round, and turn infinities into NaN.
    """

    def expand(self, *inputs: Expr) -> Expr:
        return inputs[0]

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        sweep.push_gradient_to(node.inputs[1], delta)


class Pin(Marker):
    """Keeps the users of its first input inside a body, as its second is that body's parameter."""

    def batch(self, node: Expr, batch: Batch) -> Expr:
        return self(batch.all_batched()[0], batch.inputs[1])


class After(Marker):
    """Its first input, once its second, a check that may fail, has passed. So is its gradient."""

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        sweep.push_gradient_to(node.inputs[0], self(delta, node.inputs[1]))

    def batch(self, node: Expr, batch: Batch) -> Expr:
        return self(batch.all_batched()[0], batch.inputs[1])


def unpinned(x: Expr) -> Expr:
    """`x` without the pins around it."""
    while isinstance(x.op, Pin):
        x = x.inputs[0]
    return x


class NeededIf(Marker):
    """Its first input matters only if its second, a bool Scalar, holds. Else it must not fail.

    Unlike a branch it costs nothing where no failure turns out to be at stake.
    """

    def expand(self, *inputs: Expr) -> Expr:
        return inputs[0]

    def batch(self, node: Expr, batch: Batch) -> Expr:
        return self(batch.all_batched()[0], batch.inputs[1].any())


class Unset(Marker):
    """Zeros of which none is read before it is written over, so that they need not be stored."""


def unset(dtype: DType, shape: Shape) -> Expr:
    """An array to be filled by updates."""
    return Unset()(filled(0, dtype, shape))


def is_unset(x: Expr) -> bool:
    """Whether it does not matter what `x` holds."""
    return isinstance(unpinned(x).op, Unset)


@dataclass(frozen=True)
class Checked(Marker):
    """Keeps the requirements of an expression alive in another, such as its gradient."""

    kept: tuple[Requirement, ...]
    size_fields = ("kept",)

    def requirements(self, node: Expr) -> Iterator[Requirement]:
        return iter(self.kept)

    def sizes(self) -> Iterator[Dim]:
        return (side for need in self.kept for side in (need.left, need.right))

    def map_sizes(self, function: Callable[[Dim], Dim]) -> Checked:
        return Checked(
            tuple(replace(n, left=function(n.left), right=function(n.right)) for n in self.kept)
        )


@dataclass(frozen=True)
class Resize(Marker):
    """Gives a value a shape that is written differently, and requires the two to be equal."""

    shape: Shape
    context: str = field(compare=False)
    size_fields = ("shape",)

    def infer(self, *inputs: Expr) -> Type:
        for old, new in zip(inputs[0].shape, self.shape, strict=True):
            if isinstance(old - new, int) and old != new:
                raise located(ValueError, f"{self.context}: sizes {new} and {old} differ")
        return Type(inputs[0].dtype, self.shape)

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        (x,) = node.inputs
        sweep.push_gradient_to(x, Resize(x.shape, self.context)(delta))

    def batch(self, node: Expr, batch: Batch) -> Expr:
        return Resize((batch.size, *self.shape), self.context)(*batch.inputs)

    def requirements(self, node: Expr) -> Iterator[Requirement]:
        for old, new in zip(node.inputs[0].shape, self.shape, strict=True):
            yield Requirement(new, "==", old, self.context, node.origin)


def resize(x: Expr, shape: Shape, context: Any) -> Expr:
    """`x` with `shape`, which has its rank. `context` is text for errors, or a function for it."""
    if x.shape == shape:
        return x
    return Resize(shape, context() if callable(context) else context)(x)


def labelled(x: Expr, name: str | None = None, note: str | None = None) -> Expr:
    """`x` under a name or with a comment."""
    for text in (name, note):
        if text is not None and not isinstance(text, str):
            raise located(TypeError, f"a name or comment must be a string, not {text!r}")
    node = Label()(x)
    node.name, node.note, node.weak = name, note, x.weak
    return node


def copy(a: Any) -> Expr:
    """The same value, as a node of its own."""
    return Label()(as_expr(a))


def stop_gradient(x: Any) -> Expr:
    """The same value, with gradient 0."""
    return StopGradient()(as_expr(x))


class Known(Marker):
    """Its first input, which is known to equal the second, and has the derivatives of that."""

    def expand(self, *inputs: Expr) -> Expr:
        return inputs[0]

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        sweep.push_gradient_to(node.inputs[1], delta)


def known(value: Expr, formula: Expr) -> Expr:
    """`formula`, which is never computed, as it has this `value`."""
    return Known()(stop_gradient(value), formula)
