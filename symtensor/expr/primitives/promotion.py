"""Bringing operands to one dtype and one shape, by NumPy 2's rules."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symtensor.expr.dtypes import DType, as_dtype, is_inexact, without_half
from symtensor.expr.leaves import Constant, as_expr, constant
from symtensor.expr.node import Expr, describe, is_weak
from symtensor.expr.op import Pointwise, Sweep, Type
from symtensor.expr.origin import located
from symtensor.expr.primitives.markers import Label, resize
from symtensor.expr.primitives.shapes import Broadcast, reshaped, spread
from symtensor.expr.size import Dim, Shape, Size, is_at_most_one

_PYTHON_TYPES: dict[str, type] = {"i": int, "u": int, "f": float, "c": complex}


@dataclass(frozen=True)
class Cast(Pointwise):
    """Converts to another dtype, as `ndarray.astype` does."""

    dtype: DType

    def infer(self, *inputs: Expr) -> Type:
        return Type(self.dtype, inputs[0].shape)

    def evaluate(self, node: Expr, *values: Any) -> Any:
        value = values[0] if self.dtype.kind in "cb" else np.real(values[0])
        return np.asarray(value).astype(self.dtype)

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        (x,) = node.inputs
        if is_inexact(x.dtype):
            sweep.push_gradient_to(x, cast(delta, x.dtype))


def cast(x: Expr, dtype: DType) -> Expr:
    """`x` in a supported dtype."""
    return x if x.dtype == dtype else Cast(dtype)(x)


def astype(x: Any, dtype: Any, *, copy: bool = True) -> Expr:
    """`x` converted to `dtype`. Expressions never change, so `copy` makes no difference."""
    return Cast(as_dtype(dtype))(as_expr(x))


def as_operand(value: Any) -> Any:
    """An expression, unless `value` is a Python number, whose dtype is still open."""
    return value if is_weak(value) and not isinstance(value, Size) else as_expr(value)


def kind_of(operand: Any) -> Any:
    """The dtype of an operand, or its Python type if it is weak."""
    if not isinstance(operand, Expr):
        return type(operand)
    return _PYTHON_TYPES[operand.dtype.kind] if operand.weak else operand.dtype


def common_dtype(operands: Sequence[Any]) -> DType:
    """The dtype that operands promote to."""
    kinds = map(kind_of, operands)
    return without_half(np.result_type(*(k(0) if isinstance(k, type) else k for k in kinds)))


def to_dtype(operand: Any, dtype: DType) -> Expr:
    """An operand as an expression of `dtype`."""
    if isinstance(operand, Expr):
        return cast(operand, dtype)
    try:
        return constant(operand, dtype)
    except OverflowError:
        raise located(OverflowError, f"the Python number {operand} does not fit {dtype}") from None


def adopt_dtype(weak: Any, dtype: DType) -> Expr:
    """A weak value in `dtype` if it is of that kind or a lower one, and otherwise in its own."""
    operand = as_operand(weak)
    fits = np.result_type(kind_of(operand)(0), dtype) == dtype
    return to_dtype(operand, dtype) if fits else as_expr(operand)


def promoted(*values: Any) -> list[Expr]:
    """The values as expressions of their common dtype."""
    operands = [as_operand(value) for value in values]
    dtype = common_dtype(operands)
    return [to_dtype(operand, dtype) for operand in operands]


def common_dim(dims: Sequence[Dim]) -> Dim:
    """The spelling to keep of sizes that must be equal: a fixed one if there is any."""
    return next((dim for dim in dims if isinstance(dim, int)), dims[0])


def broadcast_shapes(shapes: Sequence[Shape]) -> Shape:
    """The shape that these broadcast to, if they do."""
    result: list[Dim] = []
    for axis in range(-max(map(len, shapes)), 0):
        dims = [shape[axis] for shape in shapes if len(shape) >= -axis and shape[axis] != 1]
        dims = [dim for dim in dims if not is_at_most_one(dim)] or dims
        result.append(common_dim(dims) if dims else 1)
    return tuple(result)


def stretch(x: Expr, shape: Shape, context: Callable[[], str]) -> Expr:
    """`x` broadcast to `shape`."""
    if x.shape == shape:
        return x
    offset = len(shape) - x.ndim
    if offset < 0:
        raise located(ValueError, f"{context()}: too many axes")
    exact = tuple(
        1 if dim == 1 or (dim != wanted and is_at_most_one(dim)) else wanted
        for dim, wanted in zip(x.shape, shape[offset:], strict=True)
    )
    axes = [axis for axis, dim in enumerate(exact, offset) if dim == shape[axis]]
    kept = reshaped(resize(x, exact, context), tuple(shape[axis] for axis in axes))
    return spread(kept, shape, axes)


def broadcast_together(operands: Sequence[Expr]) -> list[Expr]:
    """The operands in one shape."""
    if all(x.shape == operands[0].shape for x in operands):
        return list(operands)
    shape = broadcast_shapes([x.shape for x in operands])

    def context() -> str:
        return "cannot broadcast " + " with ".join(map(describe, operands))

    return [stretch(x, shape, context) for x in operands]


def uniform_value(x: Expr) -> Any:
    """The NumPy scalar that every element of `x` is known to be, or None."""
    while isinstance(x.op, Broadcast | Label):
        x = x.inputs[0]
    return x.op.value[()] if isinstance(x.op, Constant) and not x.shape else None


def is_zero(x: Expr) -> bool:
    """Whether every element is known to be zero."""
    value = uniform_value(x)
    return value is not None and bool(value == 0)
