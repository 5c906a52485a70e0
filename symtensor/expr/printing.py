"""Expressions as readable formulas."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from symtensor.expr.graph import Result
from symtensor.expr.leaves import Constant, Iota, SizeValue
from symtensor.expr.node import Expr
from symtensor.expr.primitives.elementwise import Elementwise
from symtensor.expr.primitives.gathering import Gather, Scatter
from symtensor.expr.primitives.markers import Marker, StopGradient
from symtensor.expr.primitives.products import Matmul
from symtensor.expr.primitives.promotion import Cast
from symtensor.expr.primitives.reductions import LogOfTotal, Reduce
from symtensor.expr.primitives.shapes import Broadcast, Reshape, Slice, Transpose, without_ones

_COMPARISON, _UNARY, _POWER, ATOM = 1, 8, 9, 10
#: How tightly Python's binary operators bind.
PRECEDENCE = {"|": 2, "^": 3, "&": 4, "+": 6, "-": 6, "**": _POWER}
PRECEDENCE |= dict.fromkeys(["*", "/", "//", "%", "@"], 7)
PRECEDENCE |= dict.fromkeys(["<", "<=", ">", ">=", "==", "!="], _COMPARISON)
_SYMBOLS = {"power": "**", "floor_divide": "//", "remainder": "%"}

#: Source text, and how tightly its outermost operator binds.
Text = tuple[str, int]


def enclosed(text: Text, precedence: int) -> str:
    """The text, in parentheses if it binds less tightly than `precedence`."""
    return f"({text[0]})" if text[1] < precedence else text[0]


def infix(symbol: str, left: Text, right: Text) -> Text:
    """A binary operation, with the parentheses that keep its order of evaluation."""
    level = PRECEDENCE[symbol]
    chains = level not in (_COMPARISON, _POWER)
    return f"{enclosed(left, level + (not chains))} {symbol} {enclosed(right, level + 1)}", level


def negated(operand: Text) -> Text:
    """Unary minus."""
    return "-" + enclosed(operand, _UNARY + 1), _UNARY


def number(text: str) -> Text:
    """A literal, which may have a sign."""
    return text, _UNARY if text.startswith("-") else ATOM


def formula(x: Expr, budget: int = 40) -> str:
    """`x` as Python-like text, with `...` for what lies beyond `budget` operations."""
    if isinstance(x.op, Broadcast) and budget > 10:
        return f"broadcast({Formula(budget).text(x.inputs[0])[0]}, {x.shape})"
    return Formula(budget).text(x, expand=budget > 10)[0]


class Formula:
    """Writes expressions as text, until it has written `budget` operations."""

    def __init__(self, budget: int) -> None:
        self.budget = budget

    def text(self, x: Expr, expand: bool = False) -> Text:
        while _is_implicit(x) and (expand or not x.name):
            x, expand = x.inputs[0], False
        if x.name and not (expand and x.inputs):
            return x.name, ATOM
        if isinstance(x.op, Constant):
            if x.op.value.size > 6:
                return f"constant({x.type})", ATOM
            return number(str(x.op.value[()]) if not x.shape else str(x.op.value.tolist()))
        if self.budget <= 0:
            return "...", ATOM
        self.budget -= 1
        return self.operation(x)

    def operation(self, x: Expr) -> Text:
        op = x.op
        if isinstance(op, Result):
            return f"{op.source.name}[{op.index}]", ATOM
        if isinstance(op, SizeValue):
            return str(op.size), ATOM if str(op.size).isidentifier() else 0
        if isinstance(op, Iota):
            return f"arange({op.size})", ATOM
        if isinstance(op, Reshape) and _only_unit_axes(x):
            return self.unit_reshape(x)
        if isinstance(op, Matmul):
            return infix("@", *(self.text(_vector_of(factor)) for factor in x.inputs))
        operands = [self.text(operand) for operand in x.inputs]
        symbol = isinstance(op, Elementwise) and (op.row.symbol or _SYMBOLS.get(op.name))
        if symbol:
            return infix(symbol, *operands) if len(operands) == 2 else negated(*operands)
        if isinstance(op, Transpose) and op.axes == (1, 0):
            return enclosed(operands[0], ATOM) + ".T", ATOM
        if isinstance(op, Slice):
            return self.subscript(x, operands[0], x.shape)
        texts = [text for text, _ in operands]
        if isinstance(op, Gather):
            return f"{enclosed(operands[0], ATOM)}[{', '.join(texts[1:])}]", ATOM
        if isinstance(op, Scatter):
            target = f"{enclosed(operands[0], ATOM)}.at[{', '.join(texts[2:])}]"
            return f"{target}.{'add' if op.accumulate else 'set'}({texts[1]})", ATOM
        if op.name == "zeroed":
            return f"where({texts[1]}, {texts[0]}, 0.0)", ATOM
        name = "log" if isinstance(op, LogOfTotal) else op.name
        return f"{name}({', '.join([*texts, *_settings(x)])})", ATOM

    def unit_reshape(self, x: Expr) -> Text:
        (inner,) = x.inputs
        if isinstance(inner.op, Slice) and not inner.name and x.ndim < inner.ndim:
            return self.subscript(inner, self.text(inner.inputs[0]), x.shape)
        if isinstance(inner.op, Matmul) or x.ndim <= inner.ndim:
            return self.text(inner)
        axes = ", ".join("None" if dim == 1 else ":" for dim in x.shape)
        return f"{enclosed(self.text(inner), ATOM)}[{axes}]", ATOM

    def subscript(self, x: Expr, source: Text, shape: tuple[Any, ...]) -> Text:
        assert isinstance(x.op, Slice)
        parts, dropped = [], x.ndim - len(shape)
        for start, step, size, whole in zip(
            x.op.starts, x.op.steps, x.shape, x.inputs[0].shape, strict=True
        ):
            if size == 1 and dropped:
                parts.append(str(start))
                dropped -= 1
            else:
                parts.append(slice_text(start, step, size, whole))
        return f"{enclosed(source, ATOM)}[{', '.join(parts)}]", ATOM


def slice_text(start: Any, step: int, size: Any, whole: Any) -> str:
    """The Python slice that takes `size` elements of an axis of size `whole`."""
    if (start, step, size) == (0, 1, whole):
        return ":"
    stop = start + step * (size - 1) + int(np.sign(step))
    return f"{start}:{'' if stop == -1 else stop}" + ("" if step == 1 else f":{step}")


def _only_unit_axes(x: Expr) -> bool:
    return without_ones(x.shape) == without_ones(x.inputs[0].shape)


def _vector_of(x: Expr) -> Expr:
    return x.inputs[0] if isinstance(x.op, Reshape) and _only_unit_axes(x) else x


def _is_implicit(x: Expr) -> bool:
    """Whether the user would not have written this node."""
    if isinstance(x.op, Marker):
        return not isinstance(x.op, StopGradient)
    return isinstance(x.op, Broadcast) or x.op.name in ("checked_index", "slope")


def _settings(x: Expr) -> list[str]:
    op = x.op
    if isinstance(op, Reduce):
        return [f"axis={op.axes[0] if len(op.axes) == 1 else op.axes}"] if x.shape else []
    if isinstance(op, Cast):
        return [str(op.dtype)]
    if isinstance(op, Elementwise) or not x.inputs:
        return []
    shown = (f for f in dataclasses.fields(op) if f.compare and f.repr)
    return [f"{f.name}={getattr(op, f.name)}" for f in shown if getattr(op, f.name) != f.default]
