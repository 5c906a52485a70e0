"""Which elements of an expression are zero by construction, and so stay zero when its inputs move.

A zero that merely happens, such as log(1), has a derivative. These have none to any order.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from symtensor.expr.complex_parts import Conj, FromParts, Imag, Real
from symtensor.expr.dtypes import BOOL, INT64
from symtensor.expr.elementwise import Elementwise, Where, where
from symtensor.expr.factorisations import Solve
from symtensor.expr.gathering import Gather, Scatter
from symtensor.expr.graph import toposort
from symtensor.expr.leaves import Constant, constant
from symtensor.expr.markers import Checked, Label, Pin, Resize
from symtensor.expr.node import Expr, Node
from symtensor.expr.op import Op
from symtensor.expr.products import Matmul
from symtensor.expr.promotion import Cast, cast, stretch
from symtensor.expr.reductions import Reduce
from symtensor.expr.shapes import (
    Broadcast,
    Concatenate,
    Reshape,
    Slice,
    SliceUpdate,
    Transpose,
    filled,
)

#: For each element, whether it may be other than zero. None stands for all of them.
Support = Expr | None

_MOVES = Broadcast | Transpose | Reshape | Slice | Gather | Resize | Pin
_SAME = Label | Checked | Cast | Conj | Real | Imag
_SUMS = Concatenate | SliceUpdate | Scatter | FromParts | Reduce
_KNOWN = _MOVES | _SAME | _SUMS | Constant | Elementwise | Where | Matmul | Solve


class ByColumns(Op):
    """An op whose columns are zero wherever those of its last input, a mask, are false."""


def support(x: Expr) -> Expr:
    """For each element of `x`, whether it may be other than zero."""
    found: dict[Node, Support] = {}
    for node in toposort([x], _is_understood):
        assert isinstance(node, Expr)
        found[node] = _of_node(node, [found.get(operand) for operand in node.inputs])
    return _spelled(found.get(x), x)


def _is_understood(x: Node) -> bool:
    return isinstance(x, Expr) and x.dtype.kind in "fc" and isinstance(x.op, _KNOWN | ByColumns)


def _spelled(mask: Support, x: Expr) -> Expr:
    return filled(True, BOOL, x.shape) if mask is None else mask


def _both(masks: Sequence[Support]) -> Support:
    known = [mask for mask in masks if mask is not None]
    return reduce(operator.and_, known) if known else None


def _either(a: Support, b: Support) -> Support:
    return None if a is None or b is None else a | b


def _lines(mask: Support, axis: int, like: Expr) -> Support:
    """Whether anything lies in the same row (axis -1) or column (axis -2)."""
    return None if mask is None else stretch(mask.any(axis, keepdims=True), like.shape, str)


def _of_node(x: Expr, masks: list[Support]) -> Support:
    op, inputs = x.op, x.inputs
    if isinstance(op, Constant):
        return None if op.value.all() else constant(op.value != 0)
    if isinstance(op, Cast) and inputs[0].dtype.kind not in "fc":
        return cast(inputs[0], BOOL)
    if isinstance(op, ByColumns):
        return _lines(inputs[-1], -2, x)
    if all(mask is None for mask in masks):
        return None
    first = masks[0]
    if isinstance(op, _SAME):
        return first
    if isinstance(op, _MOVES):
        return None if first is None else op(first, *inputs[1:])
    if isinstance(op, Elementwise):
        return _of_arithmetic(op.function, masks)
    if isinstance(op, FromParts):
        return _either(*masks)
    if isinstance(op, Matmul):
        return _both([_lines(first, -1, x), _lines(masks[1], -2, x)])
    if isinstance(op, Solve):
        return _lines(masks[1], -2, x)
    spelled = list(map(_spelled, masks, inputs))
    if isinstance(op, Reduce):
        return replace(op, kind="max")(*spelled) if op.kind == "sum" else None
    if isinstance(op, Where):
        return where(inputs[0], *spelled[1:])
    if isinstance(op, Concatenate):
        return op(*spelled)
    return op(*(cast(mask, INT64) for mask in spelled[:2]), *inputs[2:]) != 0


def _of_arithmetic(function: str, masks: list[Support]) -> Support:
    if function in ("add", "subtract"):
        return _either(*masks)
    if function in ("multiply", "absorbing_multiply"):
        return _both(masks)
    return masks[0] if function in ("negative", "divide") else None
