"""Primitives that take complex numbers apart and put them together.

Gradients follow PyTorch: that of a real loss for z = x + iy is dL/dx + i dL/dy.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from symtensor.expr.dtypes import DType
from symtensor.expr.node import Expr, describe
from symtensor.expr.op import Pointwise, Sweep, Type
from symtensor.expr.origin import located
from symtensor.expr.primitives import maths
from symtensor.expr.primitives.elementwise import Elementwise, Where
from symtensor.expr.primitives.markers import Label
from symtensor.expr.primitives.promotion import is_zero
from symtensor.expr.primitives.shapes import Broadcast, Reshape, zeros_of

#: The rows of the elementwise table that take complex operands as they are.
COMPLEX_ROWS = frozenset(
    {"add", "subtract", "multiply", "divide", "negative", "power", "sqrt"}
    | {"exp", "exp2", "expm1", "log", "log2", "log10", "log1p"}
    | {"sin", "cos", "tan", "arcsin", "arccos", "arctan"}
    | {"sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh"}
    | {"equal", "not_equal", "isnan", "isinf", "isfinite"}
)


def is_complex(x: Expr) -> bool:
    """Whether `x` has a complex dtype."""
    return x.dtype.kind == "c"


def part_dtype(dtype: DType) -> DType:
    """The dtype of the real and imaginary parts of a complex one."""
    return np.finfo(dtype).dtype


@dataclass(frozen=True)
class Real(Pointwise):
    """The real part of a complex operand."""

    def infer(self, *inputs: Expr) -> Type:
        return Type(part_dtype(inputs[0].dtype), inputs[0].shape)

    def evaluate(self, node: Expr, *values: Any) -> Any:
        return np.real(values[0])

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        sweep.push_gradient_to(node.inputs[0], FromParts()(delta, zeros_of(delta)))


@dataclass(frozen=True)
class Imag(Pointwise):
    """The imaginary part of a complex operand."""

    def infer(self, *inputs: Expr) -> Type:
        return Type(part_dtype(inputs[0].dtype), inputs[0].shape)

    def evaluate(self, node: Expr, *values: Any) -> Any:
        return np.imag(values[0])

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        sweep.push_gradient_to(node.inputs[0], FromParts()(zeros_of(delta), delta))


@dataclass(frozen=True)
class FromParts(Pointwise):
    """x + iy for floats of one type. Unlike that sum, it keeps infinities and signed zeros."""

    def infer(self, *inputs: Expr) -> Type:
        x, y = inputs
        assert x.type == y.type and x.dtype.kind == "f"
        return Type(np.result_type(x.dtype, np.complex64), x.shape)

    def evaluate(self, node: Expr, *values: Any) -> Any:
        result = np.empty(np.shape(values[0]), node.dtype)
        result.real, result.imag = values
        return result

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        for position, part in enumerate((Real(), Imag())):
            if not _is_unused_part(delta, position):
                sweep.push_gradient_to(node.inputs[position], part(delta))


def _is_unused_part(delta: Expr, position: int) -> bool:
    """Whether `delta` comes from the other part alone. A mask cannot tell the two apart."""
    while isinstance(delta.op, Label | Where | Broadcast | Reshape):
        parts = [x for x in delta.inputs if is_complex(x) and not is_zero(x)]
        if len(parts) != 1:
            return False
        (delta,) = parts
    return isinstance(delta.op, FromParts) and is_zero(delta.inputs[position])


@dataclass(frozen=True)
class Conj(Pointwise):
    """The conjugate of a complex operand."""

    def evaluate(self, node: Expr, *values: Any) -> Any:
        return np.conj(values[0])

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        sweep.push_gradient_to(node.inputs[0], self(delta))


@dataclass(frozen=True)
class Modulus(Pointwise):
    """The absolute value of a complex operand. Its gradient at 0 is 0."""

    def infer(self, *inputs: Expr) -> Type:
        return Type(part_dtype(inputs[0].dtype), inputs[0].shape)

    def evaluate(self, node: Expr, *values: Any) -> Any:
        return np.abs(values[0])

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        (z,) = node.inputs
        parts = (sweep.times(delta, part(_direction(z))) for part in (Real(), Imag()))
        sweep.push_gradient_to(z, FromParts()(*parts))


def _direction(z: Expr) -> Expr:
    """z / |z|, which is 0 at 0 and lies along the axis of an infinite part."""
    x, y = Real()(z), Imag()(z)
    return FromParts()(maths.direction(x, y), maths.direction(y, x))


#: The rows whose derivatives in the table are wrong for complex operands.
_NOT_ANALYTIC: dict[str, Callable[[Expr], Expr]] = {
    "absolute": Modulus(),
    "sign": _direction,
    "rint": lambda z: FromParts()(maths.rint(Real()(z)), maths.rint(Imag()(z))),
}


def complex_elementwise(function: str, *operands: Expr) -> Expr:
    """A row of the elementwise table, applied to complex operands of one type."""
    if function in COMPLEX_ROWS:
        return Elementwise(function)(*operands)
    if function in _NOT_ANALYTIC:
        return _NOT_ANALYTIC[function](*operands)
    shown = " and ".join(map(describe, operands))
    raise located(TypeError, f"{function} is not defined for the complex {shown}")
