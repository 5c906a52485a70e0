"""Elementwise functions. Each is one row of a table: NumPy's version, derivative and spelling."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symtensor.expr.dtypes import BOOL, FLOAT64, INT64, UINT64, DType, as_dtype, without_half
from symtensor.expr.hooks import hooks
from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr, describe, is_weak
from symtensor.expr.op import Pointwise, Sweep, Type
from symtensor.expr.origin import located
from symtensor.expr.primitives.checks import NonNegative
from symtensor.expr.primitives.promotion import (
    adopt_dtype,
    as_operand,
    broadcast_together,
    cast,
    kind_of,
    promoted,
    to_dtype,
    uniform_value,
)

#: Given the result and the operands, one partial derivative. Where that may overflow although its
#: product with a gradient does not, it is a tuple of factors, which the gradient takes in order.
Partial = Callable[..., Any]

#: Given the result and the operands, the elements of one operand that reach the result, or None.
Reach = Callable[..., Expr | None]

CHEAP, SLOW, TRANSCENDENTAL = 1, 4, 20


@dataclass(frozen=True)
class Row:
    """Everything about one elementwise function.

    Targets spell it by `symbol` if it has one, by the C maths function `libm` if it has one,
    and otherwise by its name in their support code.
    """

    name: str
    reference: Callable[..., Any]
    typed_like: np.ufunc
    partials: tuple[Partial | None, ...]
    reaches: tuple[Reach | None, ...]
    cost: int
    symbol: str | None
    libm: str | None
    is_predicate: bool


TABLE: dict[str, Row] = {}


@dataclass(frozen=True)
class Elementwise(Pointwise):
    """A row of the table, applied to operands of one type."""

    function: str

    @property
    def name(self) -> str:
        return self.function

    @property
    def row(self) -> Row:
        return TABLE[self.function]

    def infer(self, *inputs: Expr) -> Type:
        dtype, shape = inputs[0].dtype, inputs[0].shape
        assert all(x.dtype == dtype and x.shape == shape for x in inputs[1:])
        return Type(BOOL if self.row.is_predicate else dtype, shape)

    def evaluate(self, node: Expr, *values: Any) -> Any:
        return self.row.reference(*values)

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        push_partials(node, node.inputs, delta, sweep, self.row.partials, self.row.reaches)


def push_partials(
    y: Expr,
    operands: Sequence[Expr],
    delta: Expr,
    sweep: Sweep,
    partials: Sequence[Partial | None],
    reaches: Sequence[Reach | None] = (),
) -> None:
    """The chain rule for a function of single elements."""
    for x, partial, reach in itertools.zip_longest(operands, partials, reaches):
        if partial is not None and sweep.wants(x):
            sweep.push_chained(x, delta, partial(y, *operands), reach and reach(y, *operands))


@dataclass(frozen=True)
class Where(Pointwise):
    """Selects between two operands. The one not selected gets a gradient of exactly zero."""

    def infer(self, *inputs: Expr) -> Type:
        return inputs[1].type

    def evaluate(self, node: Expr, *values: Any) -> Any:
        return np.where(*values)

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        condition, if_true, if_false = node.inputs
        if sweep.wants(if_true):
            sweep.push_gradient_to(if_true, delta, only=condition)
        if sweep.wants(if_false):
            sweep.push_gradient_to(if_false, delta, only=~condition)


def where(condition: Any, x: Any, y: Any) -> Expr:
    """`x` where `condition` holds, else `y`. What is not selected adds no NaN to a gradient."""
    return Where()(*broadcast_together([cast(as_expr(condition), BOOL), *promoted(x, y)]))


def is_call(x: Expr, function: str) -> bool:
    """Whether `x` is the named elementwise function of something."""
    return isinstance(x.op, Elementwise) and x.op.function == function


def _is_integer(operand: Any) -> bool:
    return isinstance(operand, int) or (isinstance(operand, Expr) and operand.dtype.kind in "iu")


def _compare_integers(row: Row, a: Any, b: Any) -> Expr:
    """Integers compare by value, even where no dtype holds both."""
    pair = [a, b]
    for side in (0, 1):
        number, other = pair[side], pair[1 - side]
        if isinstance(number, int) and isinstance(other, Expr):
            limits = np.iinfo(other.dtype)
            if limits.min <= number <= limits.max:
                pair[side] = to_dtype(number, other.dtype)
            else:
                pair[side] = to_dtype(math.inf if number > 0 else -math.inf, FLOAT64)
    a, b = broadcast_together([as_expr(x) for x in pair])
    op, dtype = Elementwise(row.name), np.result_type(a.dtype, b.dtype)
    if dtype.kind != "f" or "f" in (a.dtype.kind, b.dtype.kind):
        return op(cast(a, dtype), cast(b, dtype))
    signed, if_negative = (
        (a, row.reference(-1, 0)) if b.dtype == UINT64 else (b, row.reference(0, -1))
    )
    return where(cast(signed, INT64) < 0, if_negative, op(cast(a, UINT64), cast(b, UINT64)))


def _operand_dtype(row: Row, operands: list[Any]) -> DType:
    kinds = [kind_of(operand) for operand in operands]
    if all(isinstance(kind, type) for kind in kinds):
        kinds = [np.dtype(kind) for kind in kinds]
    try:
        return without_half(row.typed_like.resolve_dtypes((*kinds, None))[0])
    except TypeError:
        shown = " and ".join(describe(as_expr(operand)) for operand in operands)
        raise located(TypeError, f"{row.name} is not defined for the dtype of {shown}") from None


def _same_kind(operand: Any, dtype: DType) -> Expr:
    x = adopt_dtype(operand, dtype) if is_weak(operand) else operand
    if not np.can_cast(x.dtype, dtype, "same_kind"):
        raise located(TypeError, f"cannot compute with {describe(x)} in {dtype}")
    return cast(x, dtype)


def _apply(row: Row, values: tuple[Any, ...], wanted: Any) -> Expr:
    operands = [as_operand(value) for value in values]
    if wanted is not None and not row.is_predicate:
        operands = [_same_kind(x, as_dtype(wanted)) for x in operands]
    if row.is_predicate and len(operands) == 2 and all(map(_is_integer, operands)):
        return _compare_integers(row, *operands)
    dtype = _operand_dtype(row, operands)
    inputs = [to_dtype(operand, dtype) for operand in operands]
    if row.name == "power" and dtype.kind == "i":
        exponent = uniform_value(inputs[1])
        if exponent is None or exponent < 0:
            message = "integers cannot be raised to the negative integer power"
            inputs[1] = NonNegative(message)(inputs[1])
    if dtype.kind == "c":
        return hooks.complex_elementwise(row.name, *broadcast_together(inputs))
    return Elementwise(row.name)(*broadcast_together(inputs))


def define(
    name: str,
    *partials: Partial | None,
    reaches: tuple[Reach | None, ...] = (),
    reference: Callable[..., Any] | None = None,
    like: np.ufunc | None = None,
    cost: int = CHEAP,
    symbol: str | None = None,
    libm: str | None = None,
    is_predicate: bool = False,
    doc: str | None = None,
) -> Callable[..., Expr]:
    """Add a row to the table and return its function. NumPy's namesake is the default meaning."""
    reference = reference or getattr(np, name)
    cost = TRANSCENDENTAL if libm else cost
    like = like or getattr(np, name)
    row = Row(name, reference, like, partials, reaches, cost, symbol, libm, is_predicate)
    TABLE[name] = row

    def unary(x: Any, *, dtype: Any = None) -> Expr:
        return _apply(row, (x,), dtype)

    def binary(x1: Any, x2: Any, *, dtype: Any = None) -> Expr:
        return _apply(row, (x1, x2), dtype)

    function: Callable[..., Expr] = unary if like.nin == 1 else binary
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc or f"`numpy.{name}` of expressions."
    return function
