"""Elementwise functions that compile as a formula, but have a derivative of their own."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from symtensor.expr.dtypes import without_half
from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr, describe
from symtensor.expr.op import Pointwise, Sweep
from symtensor.expr.origin import located
from symtensor.expr.primitives.elementwise import Partial, Reach, push_partials
from symtensor.expr.primitives.promotion import (
    as_operand,
    broadcast_together,
    kind_of,
    promoted,
    to_dtype,
)


def operands_like(ufunc: np.ufunc, name: str, *values: Any) -> list[Expr]:
    """The operands of the function `name`, in the dtype in which `ufunc` would compute."""
    operands = [as_operand(value) for value in values]
    kinds = [kind_of(operand) for operand in operands]
    if all(isinstance(kind, type) for kind in kinds):
        kinds = [np.dtype(kind) for kind in kinds]
    try:
        dtype = without_half(ufunc.resolve_dtypes((*kinds, None))[0])
    except TypeError:
        shown = " and ".join(describe(as_expr(operand)) for operand in operands)
        raise located(TypeError, f"{name} is not defined for the dtype of {shown}") from None
    return [to_dtype(operand, dtype) for operand in operands]


def real_operands(name: str, *values: Any) -> list[Expr]:
    """Operands in a floating dtype and one shape. Complex ones are an error."""
    if len(values) > 2:
        values = tuple(promoted(*values))
        return broadcast_together([operands_like(np.fabs, name, x)[0] for x in values])
    return broadcast_together(operands_like(np.hypot if values[1:] else np.fabs, name, *values))


@dataclass(frozen=True)
class Composite(Pointwise):
    """A function of operands of one type, whose formula would differentiate badly.

    Subclasses give `evaluate`, `expand` and `partials`.
    """

    def partials(self) -> tuple[Partial, ...]:
        """For each operand, its partial derivative from the result and all operands."""
        raise NotImplementedError(self.name)

    def reaches(self) -> tuple[Reach | None, ...]:
        """For each operand, the elements that reach the result, if not all do."""
        return ()

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        push_partials(node, node.inputs, delta, sweep, self.partials(), self.reaches())


def horner(coefficients: Iterable[float], x: Expr) -> Expr:
    """The polynomial of degree 1 or more with fixed coefficients, lowest power first."""
    constant_term, *middle, leading = map(float, coefficients)
    result = leading * x
    for coefficient in reversed(middle):
        result = (result + coefficient if coefficient else result) * x
    return result + constant_term if constant_term else result
