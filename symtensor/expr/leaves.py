"""Nodes without inputs: variables, shared state, constants, sizes and parameters of bodies."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from symtensor.expr import state
from symtensor.expr.axis_labels import Labels, labels_of
from symtensor.expr.conversion import as_numbers, refuse_matrix, to_array
from symtensor.expr.dtypes import INT64, DType, as_dtype, without_half
from symtensor.expr.hooks import hooks
from symtensor.expr.node import Binder, Expr, Scalar, Tensor, is_weak
from symtensor.expr.op import Op, Sweep, Type
from symtensor.expr.origin import located
from symtensor.expr.size import (
    Dim,
    Requirement,
    Shape,
    Size,
    SizeComparison,
    Symbol,
    of_atom,
    own_size,
)


@dataclass(frozen=True)
class Leaf(Op):
    """An op without inputs, where gradients stop."""

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        pass


@dataclass(frozen=True, eq=False)
class Placeholder(Leaf):
    """A leaf whose value comes from outside the graph. No two are equal."""

    type: Type
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def infer(self, *inputs: Expr) -> Type:
        return self.type


class Variable(Placeholder):
    """An argument of a function."""


class Parameter(Placeholder):
    """An argument of a body: a carry, an element of a sequence, the number of the step."""


class State(Placeholder):
    """The current value of a shared variable."""


@dataclass(frozen=True)
class Constant(Leaf):
    """A fixed array. The fingerprint tells 1 from 1.0 and True, and 0.0 from -0.0."""

    value: np.ndarray = field(compare=False)
    fingerprint: tuple[Any, ...]
    labels: Labels = field(default=(), compare=False)

    def infer(self, *inputs: Expr) -> Type:
        return Type(self.value.dtype, self.value.shape)

    def evaluate(self, node: Expr, *values: Any) -> Any:
        return self.value


@dataclass(frozen=True)
class SizeValue(Leaf):
    """A size as an int64 Scalar."""

    size: Dim
    size_fields = ("size",)

    def infer(self, *inputs: Expr) -> Type:
        return Type(INT64, ())

    def evaluate(self, node: Expr, *values: Any) -> Any:
        return np.int64(self.size)


@dataclass(frozen=True)
class Iota(Leaf):
    """0, 1, ..., size - 1."""

    size: Dim
    size_fields = ("size",)

    def infer(self, *inputs: Expr) -> Type:
        return Type(INT64, (self.size,))

    def evaluate(self, node: Expr, *values: Any) -> Any:
        return np.arange(int(self.size), dtype=INT64)

    def requirements(self, node: Expr) -> Iterator[Requirement]:
        yield Requirement(self.size, ">=", 0, "a size cannot be negative", node.origin)


def _axis(spec: Any, label: str) -> Dim:
    if spec is None:
        return own_size(label)
    if isinstance(spec, str):
        return of_atom(Symbol(spec))
    if isinstance(spec, Size):
        return spec
    if isinstance(spec, bool) or not isinstance(spec, int | np.integer):
        raise located(TypeError, f"an axis is an int, a name or None, not {spec!r}")
    if spec < 0:
        raise located(ValueError, f"an axis cannot have the negative size {spec}")
    return int(spec)


def tensor(name: str, shape: Any, dtype: Any = "float64") -> Expr:
    """A new variable. Each axis is an int (fixed), a string (a named size) or None (its own)."""
    if not isinstance(name, str):
        raise located(TypeError, f"a variable's name must be a string, not {name!r}")
    specs = shape if isinstance(shape, tuple | list) else (shape,)
    dims = tuple(_axis(spec, f"{name}.shape[{axis}]") for axis, spec in enumerate(specs))
    variable = Variable(Type(as_dtype(dtype), dims))()
    variable.name = name
    return variable


def scalar(name: str, dtype: Any = "float64") -> Expr:
    """A new variable of rank 0."""
    return tensor(name, (), dtype)


def vector(name: str, n: Any = None, dtype: Any = "float64") -> Expr:
    """A new variable of rank 1."""
    return tensor(name, (n,), dtype)


def matrix(name: str, rows: Any = None, columns: Any = None, dtype: Any = "float64") -> Expr:
    """A new variable of rank 2."""
    return tensor(name, (rows, columns), dtype)


def parameter(binder: Binder, dtype: DType, shape: Shape, name: str | None = None) -> Expr:
    """A new argument of the body that `binder` stands for."""
    node = Parameter(Type(dtype, shape))()
    node.scope, node.name = frozenset([binder]), name
    return node


def _numeric_array(value: Any, what: str) -> np.ndarray:
    refuse_matrix(value, what)
    array = np.asarray(value) if is_weak(value) else as_numbers(value, what)
    if array.dtype.kind not in "biufc":
        if isinstance(value, int):
            raise located(OverflowError, f"{what} is a Python integer that does not fit 64 bits")
        raise located(TypeError, f"{what} must hold numbers, but is {value!r:.60}")
    return np.array(array, without_half(array.dtype), order="C")


def constant(value: Any, dtype: Any = None) -> Expr:
    """A fixed value. An array is copied, so later changes to it have no effect."""
    labels = labels_of(value)
    if dtype is not None:
        if not isinstance(value, int | float | complex):
            refuse_matrix(value, "a constant")
            # NumPy gets plain lists as they are, to refuse a Python integer that does not fit.
            numbers = as_numbers(value, "a constant")
            value = numbers if labels else value
        with np.errstate(over="ignore"):
            value = np.asarray(value, as_dtype(dtype))
    array = _numeric_array(value, "a constant")
    array.flags.writeable = False
    data = array.tobytes() if array.size < 16 else hashlib.blake2b(array.data).digest()
    return Constant(array, (array.dtype, array.shape, data), labels)()


def size_value(size: Dim) -> Expr:
    """A size as a Scalar that is weakly typed, like the Python int it is in NumPy."""
    node = SizeValue(size)() if isinstance(size, Size) else constant(size, INT64)
    node.weak = True
    return node


class Shared(Expr):
    """A variable whose value outlives calls."""

    __slots__ = ("array", "labels")
    array: np.ndarray
    labels: Labels

    @property
    def value(self) -> Any:
        """A copy of the current value. Assigning needs the same shape and no loss."""
        return state.read([self])[0].copy()[()]

    @value.setter
    def value(self, value: Any) -> None:
        what = f"the shared variable {self.name!r}"
        array = to_array(value, self.dtype, what).copy()
        if array.shape != self.shape:
            raise located(ValueError, f"{what} has shape {self.shape}, not {array.shape}")
        state.assign([self], [array])
        self.labels = labels_of(value)


class SharedScalar(Shared, Scalar):
    __slots__ = ()


class SharedTensor(Shared, Tensor):
    __slots__ = ()


def shared(array: Any, name: str | None = None) -> Shared:
    """State that outlives a call: read and assign `.value`, or pass `updates=` to `function`."""
    array, labels = _numeric_array(array, "a shared variable"), labels_of(array)
    kind = SharedTensor if array.ndim else SharedScalar
    node = kind(State(Type(array.dtype, array.shape)), (), array.dtype, array.shape)
    node.array, node.labels, node.name = array, labels, name or "shared"
    return node


class Changing:
    """An array that a function writes in place while it is traced."""

    def read(self) -> Expr:
        """The expression for its present elements."""
        raise NotImplementedError


def as_expr(value: Any) -> Expr:
    """An expression for an expression, size, number, array or nested list of them."""
    if isinstance(value, Expr):
        return value
    if isinstance(value, Changing):
        return value.read()
    if isinstance(value, Size):
        return size_value(value)
    if isinstance(value, SizeComparison):
        return value.as_scalar()
    if isinstance(value, list | tuple) and _holds_symbols(value):
        return hooks.stack(value)
    return constant(value)


def as_argument(value: Any) -> Expr:
    """`as_expr` for what a user's function is given, where a Python number stays weakly typed."""
    x = as_expr(value)
    x.weak = is_weak(value)
    return x


def _holds_symbols(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_holds_symbols, value))
    return isinstance(value, Expr | Size | SizeComparison | Changing)
