"""Building the IR's values. Scalars in kernels and tiles in registers share these."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from symtensor.codegen.ir import Call, Fail, If, Index, Literal, Statement, TileShape, Value
from symtensor.codegen.lower.kinds import small_exponent
from symtensor.codegen.lower.rounding import Rounding
from symtensor.expr.dtypes import BOOL, INT64, DType
from symtensor.expr.node import Expr
from symtensor.expr.primitives.checks import CheckedIndex, NonNegative
from symtensor.expr.primitives.elementwise import TABLE, Elementwise, Where
from symtensor.expr.primitives.promotion import Cast
from symtensor.expr.primitives.reductions import COMBINERS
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


def none_negative(dims: Iterable[Dim]) -> Value:
    """Whether some sizes, of which there is at least one, are all at least 0."""
    tests = (elementwise("greater_equal", Index(dim), Index(0)) for dim in dims)
    return functools.reduce(functools.partial(elementwise, "bitwise_and"), tests)


def converted(value: Value, dtype: DType) -> Value:
    return value if value.dtype == dtype else Call("astype", (value, dtype), dtype, value.shape)


def pointwise(x: Expr, operands: Sequence[Value], rounding: Rounding) -> Value:
    """What the pointwise node `x` makes of its operands."""
    if isinstance(x.op, Where):
        return select(*operands)
    if isinstance(x.op, Cast):
        return converted(operands[0], x.dtype)
    assert isinstance(x.op, Elementwise), x.op
    if (exponent := small_exponent(x)) is not None:
        return _small_power(operands[0], exponent, x in rounding.exact)
    value = elementwise(x.op.function, *operands)
    return _rounded(value) if x in rounding.unfused else value


def _rounded(product: Call) -> Call:
    """A product of floats that no target fuses with an addition."""
    return Call("rounded", (product,), product.dtype, product.shape)


def _small_power(base: Value, exponent: float, is_exact: bool) -> Call:
    """Plain products round several times, where NumPy's power rounds once."""
    if is_exact or exponent < 0:
        return Call("small_power", (base, literal(exponent, base.dtype)), base.dtype, base.shape)
    square = elementwise("multiply", base, base)
    return elementwise("multiply", square, base if exponent == 3 else square)


def combined(kind: str, total: Value, value: Value) -> Call:
    """One step of a reduction. The last factor of a product must not fuse with what follows."""
    step = elementwise(COMBINERS[kind], total, value)
    return _rounded(step) if kind == "prod" and step.dtype.kind == "f" else step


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
    assign: Callable[[Value], Value],
) -> tuple[Statement, Value]:
    """The test that a checking node makes of one integer, and its result if that passes."""
    wide = converted(value, INT64)
    is_negative = elementwise("less", wide, literal(0, INT64))
    if isinstance(x.op, NonNegative):
        return If(is_negative, [failure(x.op.error, x.op.message, [wide])]), value
    assert isinstance(x.op, CheckedIndex)
    size = size_of(x.op.size)
    # An unsigned index that turns negative as an int64 is far too large.
    index = select(is_negative, Index(size), wide) if value.dtype.kind == "u" else wide
    position = assign(Call("position_in", (index, Index(size)), INT64))
    error = failure(IndexError, x.op.message, [wide, Index(size)])
    return If(elementwise("equal", position, literal(-1, INT64)), [error]), position
