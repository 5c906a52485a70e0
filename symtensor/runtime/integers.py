"""Python's integers under jit. They are traced as int64, which is right only while they fit."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symtensor.expr.graph import toposort
from symtensor.expr.leaves import Constant
from symtensor.expr.node import Expr
from symtensor.expr.primitives.elementwise import Elementwise
from symtensor.expr.primitives.markers import Marker
from symtensor.expr.primitives.promotion import Cast

_BITS = 64
#: Past these limits a result is replaced by one that fits no dtype, to keep its cost small.
_OPERATORS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "positive": operator.pos,
    "abs": abs,
    "absolute": abs,
    "invert": operator.invert,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "left_shift": lambda a, b: a << min(b, _BITS),
    "right_shift": operator.rshift,
    "power": lambda a, b: 2**_BITS if b < 0 or (b > _BITS and abs(a) > 1) else a**b,
}


def integer_test(
    inputs: Sequence[Expr], roots: Sequence[Expr]
) -> Callable[[Sequence[Any]], bool] | None:
    """A test that arguments keep all arithmetic on Python integers within its dtypes.

    It is None if the graph has no such arithmetic.
    """
    given = {x: i for i, x in enumerate(inputs) if x.weak and x.dtype.kind == "i"}
    known: dict[Expr, int] = dict.fromkeys(given, 0)
    steps = []
    for x in _in_order(roots) if given else ():
        if x.shape or x.dtype.kind not in "iu":
            continue
        if isinstance(x.op, Constant):
            known[x] = int(x.op.value)
        elif (found := _step(x)) and all(operand in known for operand in found[1]):
            limits = np.iinfo(x.dtype)
            known[x] = 0
            steps.append((x, *found, range(limits.min, limits.max + 1)))
    if all(isinstance(x.op, Marker) for x, *_ in steps):
        return None

    def all_in_range(arguments: Sequence[Any]) -> bool:
        values = known | {x: arguments[i] for x, i in given.items()}
        for x, function, operands, allowed in steps:
            try:
                values[x] = function(*map(values.__getitem__, operands))
            except (ZeroDivisionError, ValueError):
                return False
            if values[x] not in allowed:
                return False
        return True

    return all_in_range


def _in_order(roots: Sequence[Expr]) -> list[Expr]:
    # What depends on the arguments alone is computed outside all bodies.
    return [x for x in toposort(roots) if isinstance(x, Expr)]


def _step(x: Expr) -> tuple[Callable[..., Any], Sequence[Expr]] | None:
    """How Python computes `x`, if it does."""
    if isinstance(x.op, Elementwise):
        function = _OPERATORS.get(x.op.function)
        return (function, x.inputs) if function and x.weak else None
    is_same = isinstance(x.op, Marker) or x.op.name == "non_negative"
    if is_same or (isinstance(x.op, Cast) and x.inputs[0].weak):
        return int, x.inputs[:1]
    return None
