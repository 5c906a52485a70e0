"""What every primitive provides."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Protocol, Self

from symtensor.expr.node import Expr, Scalar, Tensor, Type as Type
from symtensor.expr.size import Dim, Requirement, Size


class Sweep(Protocol):
    """The part of a Backpropagation that backward rules use."""

    #: False in the sweep that forward mode transposes, which does not know what is read.
    keeps_masks: bool

    @property
    def is_masked(self) -> bool: ...

    @property
    def used(self) -> Expr: ...

    def wants(self, x: Expr) -> bool: ...

    def push_gradient_to(self, x: Expr, delta: Expr, only: Any = None) -> None: ...

    def push_chained(self, x: Expr, delta: Expr, partial: Any, only: Any = None) -> None: ...

    def times(self, delta: Expr, partial: Any) -> Expr: ...

    def zeroed_like(self, value: Expr, x: Expr, is_redundant: bool = False) -> Expr: ...


class Batch(Protocol):
    """The operands of a node that is being mapped over a new leading axis of `size`."""

    inputs: Sequence[Expr]
    batched: Sequence[bool]
    size: Dim

    def all_batched(self) -> list[Expr]:
        """The operands, with the new axis broadcast onto those that lack it."""


@functools.cache
def _snake_case(name: str) -> str:
    return "".join(f"_{c.lower()}" if c.isupper() else c for c in name).lstrip("_")


@dataclasses.dataclass(frozen=True)
class Op:
    """A primitive with its static parameters. Equal ops on the same inputs give equal values.

    A primitive takes operands of exactly the types that it needs. Promotion, broadcasting and
    assumed sizes are nodes of their own, which the NumPy-like functions insert. Calling an op on
    its inputs builds a node.
    """

    #: Whether evaluation can raise, so that it must not run for a loop or branch that does not.
    can_fail: ClassVar[bool] = False
    #: Whether evaluation is seen from outside, so that it must not be moved, merged or repeated.
    has_effect: ClassVar[bool] = False
    #: Whether it runs code that the compiler cannot see, and so is never evaluated early.
    is_opaque: ClassVar[bool] = False
    #: The fields that hold a size or a tuple of sizes.
    size_fields: ClassVar[tuple[str, ...]] = ()
    #: The fields that only its backward rule reads, and that so cannot change compiled code.
    gradient_fields: ClassVar[tuple[str, ...]] = ()

    @property
    def name(self) -> str:
        """The name of its backward rule in the registry, and in printed expressions."""
        return _snake_case(type(self).__name__)

    def infer(self, *inputs: Expr) -> Type:
        """The type of the result."""
        raise NotImplementedError(self.name)

    def evaluate(self, node: Expr, *values: Any) -> Any:
        """The result by NumPy. The op's sizes have been replaced by their values."""
        raise NotImplementedError(self.name)

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        """Push `delta`, the gradient of `node`, to its inputs."""
        raise NotImplementedError(self.name)

    def independent_axes(self, node: Expr) -> int:
        """The number of leading axes along which the work splits into independent parts."""
        return 0

    def batch(self, node: Expr, batch: Batch) -> Expr:
        """The result for operands with a new leading axis. This default suits pointwise ops."""
        return self(*batch.all_batched())

    def expand(self, *inputs: Expr) -> Expr | None:
        """The same value in other primitives, for an op that exists only for its derivative."""
        return None

    def requirements(self, node: Expr) -> Iterator[Requirement]:
        """The relations between sizes that `node` assumes."""
        return iter(())

    def sizes(self) -> Iterator[Dim]:
        """The sizes that occur among the op's static parameters."""
        for name in self.size_fields:
            value = getattr(self, name)
            yield from value if isinstance(value, tuple) else [value]

    def map_sizes(self, function: Callable[[Dim], Dim]) -> Self:
        """The same op with other sizes."""
        if not self.size_fields or not any(isinstance(size, Size) for size in self.sizes()):
            return self
        changes: dict[str, Any] = {}
        for name in self.size_fields:
            old = getattr(self, name)
            changes[name] = tuple(map(function, old)) if isinstance(old, tuple) else function(old)
        return dataclasses.replace(self, **changes)

    def __call__(self, *inputs: Expr) -> Expr:
        dtype, shape = self.infer(*inputs)
        return (Tensor if shape else Scalar)(self, inputs, dtype, shape)


@dataclasses.dataclass(frozen=True)
class Pointwise(Op):
    """An op whose result at each position needs its inputs at that position only."""

    def infer(self, *inputs: Expr) -> Type:
        return inputs[0].type

    def independent_axes(self, node: Expr) -> int:
        return node.ndim


@dataclasses.dataclass(frozen=True)
class WithOwnGradient(Pointwise):
    """The value of its first input. Its backward rule works from the other inputs instead."""

    def evaluate(self, node: Expr, *values: Any) -> Any:
        return values[0]

    def expand(self, *inputs: Expr) -> Expr:
        return inputs[0]
