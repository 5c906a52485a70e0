"""Building the IR's values. Scalars in kernels and tiles in registers share these."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symtensor.codegen.ir import Call, Fail, If, Index, Literal, Statement, TileShape, Value
from symtensor.expr.checks import CheckedIndex, NonNegative
from symtensor.expr.dtypes import BOOL, INT64, DType
from symtensor.expr.elementwise import TABLE, Elementwise, Where
from symtensor.expr.node import Expr
from symtensor.expr.promotion import Cast
from symtensor.expr.size import Dim


def literal(value: Any, dtype: DType) -> Literal:
    return Literal(dtype.type(value))


def joint_shape(operands: Sequence[Value]) -> TileShape:
    """The shape that operands broadcast to."""
    shapes = {operand.shape for operand in operands} - {()}
    return np.broadcast_shapes(*shapes) if len(shapes) > 1 else next(iter(shapes), ())  # type: ignore[arg-type]


def elementwise(function: str, *operands: Value) -> Call:
    """A row of the elementwise table."""
    dtype = BOOL if TABLE[function].is_predicate else operands[0].dtype
    return Call(function, operands, dtype, joint_shape(operands))


def select(condition: Value, if_true: Value, if_false: Value) -> Call:
    operands = (condition, if_true, if_false)
    return Call("where", operands, if_true.dtype, joint_shape(operands))


def converted(value: Value, dtype: DType) -> Value:
    return value if value.dtype == dtype else Call("astype", (value, dtype), dtype, value.shape)


def pointwise(x: Expr, operands: Sequence[Value]) -> Value:
    """What the pointwise node `x` makes of its operands."""
    if isinstance(x.op, Where):
        return select(*operands)
    if isinstance(x.op, Cast):
        return converted(operands[0], x.dtype)
    assert isinstance(x.op, Elementwise), x.op
    return elementwise(x.op.function, *operands)


def filled(value: Value, shape: TileShape) -> Value:
    """`value` broadcast to a tile of `shape`."""
    if value.shape == shape:
        return value
    if not value.shape:
        return Call("full", (shape, value), value.dtype, shape)
    return Call("broadcast_to", (value, shape), value.dtype, shape)


def reshaped(value: Value, shape: TileShape) -> Value:
    return value if value.shape == shape else Call("reshape", (value, shape), value.dtype, shape)


def subscript(value: Value, index: Sequence[Any], shape: TileShape) -> Value:
    """`value[index]`, for an index of ints, slices and None."""
    if all(item == slice(None) for item in index):
        return value
    return Call("subscript", (value, tuple(index)), value.dtype, shape)


def checked(
    x: Expr,
    value: Value,
    size_of: Callable[[Dim], Dim],
    failure: Callable[[type[Exception], str, Sequence[Value]], Fail],
) -> tuple[Statement, Value]:
    """The test that a checking node makes of one integer, and its result if that passes."""
    wide = converted(value, INT64)
    is_negative = elementwise("less", wide, literal(0, INT64))
    if isinstance(x.op, NonNegative):
        return If(is_negative, [failure(ValueError, x.op.message, [wide])]), value
    assert isinstance(x.op, CheckedIndex)
    size = size_of(x.op.size)
    # An unsigned index that turns negative as an int64 is far too large.
    lowest = Index(0 if value.dtype.kind == "u" else -size)
    too_low, too_high = (
        elementwise("less", wide, lowest),
        elementwise("greater_equal", wide, Index(size)),
    )
    error = failure(IndexError, x.op.message, [wide, Index(size)])
    wrapped = select(is_negative, elementwise("add", wide, Index(size)), wide)
    return If(elementwise("bitwise_or", too_low, too_high), [error]), wrapped
