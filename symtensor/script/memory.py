"""The memory of arrays that can be written: one buffer holds the present expression of each."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, Protocol

import numpy as np

from symtensor.expr.dtypes import DType, without_half
from symtensor.expr.leaves import constant
from symtensor.expr.node import Expr
from symtensor.expr.origin import Origin, current_origin
from symtensor.expr.primitives.shapes import filled
from symtensor.expr.size import Shape
from symtensor.script.errors import Aliased, Lost, refusal
from symtensor.script.state import Place, tracer

_ALIASED = (
    "`{}` may or may not be the array that is written at {{at}}, depending on data or on the step "
    "of a loop; take a .copy() where the two names are joined, or copy values with `a[:] = b`"
)


class Store(Protocol):
    """What a view looks into."""

    dtype: DType
    shape: Shape

    @property
    def buffer(self) -> Buffer: ...

    def load(self) -> Expr: ...

    def store(self, value: Expr) -> None: ...


class Buffer(Place):
    """The elements of one array.

    Its `twins` are the buffers that may be the same memory, though only a call can tell. A write
    makes them unreadable, so a program that would see the difference is refused.
    """

    def __init__(self, value: Expr, is_ordered: bool = True, born: int | None = None) -> None:
        super().__init__(value.name or value.alias or "array", value, born)
        self.dtype, self.shape = value.dtype, value.shape
        self.first = value
        self.twins: set[Buffer] = set()
        #: Whether NumPy would surely keep it in C order, so that a reshape is a view.
        self.is_ordered = is_ordered or value.ndim < 2
        #: Whether a reshape has relied on that order.
        self.is_reshaped = False
        #: Whether a function of symtensor made it, so that `+=` may give it another type.
        self.is_expression = False
        #: Why it cannot be written, if it cannot, and the first line that has written it.
        self.locked: str | None = None
        self.written_at: Origin | None = None

    @property
    def buffer(self) -> Buffer:
        return self

    def load(self) -> Expr:
        if isinstance(self.value, Lost):
            raise self.value.error()
        return self.value

    def store(self, value: Expr) -> None:
        active = tracer()
        is_foreign = self.born < active.barrier and id(self.owner) not in active.given
        if self.locked is None and is_foreign:
            raise refusal(
                f"`{self.label}` comes from outside this function, which cannot change it once it "
                "is compiled; write to a .copy(), and return that"
            )
        if self.locked is not None:
            raise refusal(self.locked)
        self.load()
        if value.alias is None and value.deps and self.label != "array":
            value.alias = self.label
        self.set(value)
        for buffer in (self, *self.twins):
            buffer.written_at = buffer.written_at or current_origin()
        for twin in self.twins:
            if not isinstance(twin.value, Lost):
                twin.set(Lost(_ALIASED.format(twin.label), Aliased))

    def overlaps(self, other: Buffer) -> bool:
        """Whether the two may be the same memory."""
        return self is other or other in self.twins

    def may_be(self, others: Iterable[Buffer]) -> None:
        """Make twins of this buffer and each of `others`."""
        for other in list(others):
            if other is not self:
                tracer().twins += [(self, other), (other, self)]
                self.twins.add(other)
                other.twins.add(self)
                self.locked = self.locked or other.locked
                self.is_ordered &= other.is_ordered


class Rearranged:
    """An array seen through a pair of functions, such as a reshape and its inverse."""

    def __init__(
        self, inner: Any, forward: Callable[[Expr], Expr], backward: Callable[[Expr, Expr], Expr]
    ) -> None:
        self.inner, self.forward, self.backward = inner, forward, backward
        self.dtype, self.shape = self.load().type

    @property
    def buffer(self) -> Buffer:
        return self.inner.buffer

    def load(self) -> Expr:
        return self.forward(self.inner.read())

    def store(self, value: Expr) -> None:
        self.inner.write(self.backward(self.inner.read(), value))


def root_of(array: np.ndarray) -> np.ndarray:
    """The array that owns the memory of a NumPy view."""
    base: Any = array
    while (base := getattr(base, "base", None)) is not None:
        array = base if isinstance(base, np.ndarray) else array
    return array


def constant_of(array: np.ndarray) -> Expr:
    """An array as an expression. One that is all zeros, say, is not kept as data."""
    if type(array) is np.ndarray and array.size > 1 and array.dtype.kind in "biuf":
        first = array.flat[0]
        bits = array.view(f"u{array.itemsize}") if array.itemsize <= 8 else array
        if tracer().born(root_of(array)) and (bits == bits.flat[0]).all():
            return filled(first, without_half(array.dtype), array.shape)
    return constant(array)
