"""Local rewrites. Each holds for NaN and infinities too, so `x * 0` and `x - x` are left alone."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from symtensor.expr.diagonals import as_scaling
from symtensor.expr.direct_access import direct
from symtensor.expr.dtypes import accumulating_dtype
from symtensor.expr.extents import is_small_part
from symtensor.expr.graph import toposort
from symtensor.expr.leaves import Constant, Iota, SizeValue, constant
from symtensor.expr.node import Expr
from symtensor.expr.origin import DerivativeOrigin, adding_for
from symtensor.expr.primitives import maths
from symtensor.expr.primitives.elementwise import Elementwise, Where, is_call
from symtensor.expr.primitives.gathering import Scatter, may_repeat
from symtensor.expr.primitives.markers import Pin, Resize, unpinned
from symtensor.expr.primitives.promotion import Cast, is_zero, uniform_value
from symtensor.expr.primitives.reductions import Reduce
from symtensor.expr.primitives.shapes import (
    Broadcast,
    Concatenate,
    Reshape,
    Slice,
    SliceUpdate,
    Transpose,
    filled,
    reshaped,
    slice_axis,
    spread,
    transposed,
    without_ones,
)
from symtensor.expr.size import Dim, Size, is_at_least

Rule = Callable[..., Expr | None]

#: Rules by the name of the op they apply to. They take the node and its inputs.
RULES: dict[str, list[Rule]] = {"matmul": [as_scaling]}

_LARGEST_FOLDED = 256
_LONGEST_CHAIN = 64


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        for name in names:
            RULES.setdefault(name, []).append(function)
        return function

    return register


def simpler(x: Expr) -> Expr | None:
    """A simpler equal of `x`, whose inputs are simplified, if one is known."""
    for function in (_folded, _on_less_data, *RULES.get(x.op.name, ())):
        found = function(x, *x.inputs)
        if found is not None:
            return found
    return None


def _folded(x: Expr, *inputs: Expr) -> Expr | None:
    op, size = x.op, x.size
    if not inputs and not isinstance(op, Iota | SizeValue):
        return None
    values = [operand.op.value for operand in inputs if isinstance(operand.op, Constant)]
    if len(values) < len(inputs):
        return None
    if isinstance(op, Broadcast) and not op.axes:
        return None
    if isinstance(size, Size) or size > _LARGEST_FOLDED or op.has_effect or op.is_opaque:
        return None
    if any(isinstance(dim, Size) for dim in op.sizes()):
        return None
    try:
        with np.errstate(all="ignore"):
            value = op.evaluate(x, *values)
    except (IndexError, ValueError, RuntimeError, ZeroDivisionError):
        return None  # It may sit in a branch that never runs.
    return constant(value, x.dtype)


def _on_less_data(x: Expr, *inputs: Expr) -> Expr | None:
    """Pointwise work on broadcast operands is done before they are broadcast."""
    if not isinstance(x.op, Elementwise | Where | Cast):
        return None
    ops = [operand.op for operand in inputs if isinstance(operand.op, Broadcast)]
    axes = sorted({axis for op in ops for axis in op.axes})
    if len(ops) < len(inputs) or len(axes) == x.ndim:
        return None
    shape = tuple(x.shape[axis] for axis in axes)
    smaller = (
        spread(operand.inputs[0], shape, map(axes.index, op.axes))
        for operand, op in zip(inputs, ops, strict=True)
    )
    return spread(x.op(*smaller), x.shape, axes)


@rule("stop_gradient")
def _after_differentiation(x: Expr, inner: Expr) -> Expr | None:
    return inner


@rule("checked")
def _checked_by_the_caller(x: Expr, inner: Expr) -> Expr | None:
    return None if len(x.deps) > 1 else inner


@rule("cast", "resize", "reshape")
def _same_type(x: Expr, inner: Expr) -> Expr | None:
    return inner if x.type == inner.type else None


@rule("resize")
def _resized_back(x: Expr, inner: Expr) -> Expr | None:
    if isinstance(inner.op, Resize) and len(x.deps) == len(inner.deps) == 1:
        return x.op(*inner.inputs)
    return None


@rule("pin")
def _pinned_twice(x: Expr, inner: Expr, token: Expr) -> Expr | None:
    return inner if isinstance(inner.op, Pin) and token.scope <= inner.scope else None


@rule("where")
def _known_choice(x: Expr, condition: Expr, if_true: Expr, if_false: Expr) -> Expr | None:
    known = uniform_value(condition)
    if known is not None:
        return if_true if known else if_false
    return if_true if if_true is if_false else None


@rule("negative")
def _double_negative(x: Expr, inner: Expr) -> Expr | None:
    return inner.inputs[0] if is_call(inner, "negative") else None


@rule("add")
def _add_negative(x: Expr, a: Expr, b: Expr) -> Expr | None:
    for one, other in ((a, b), (b, a)):
        if is_call(other, "negative"):
            return one - other.inputs[0]
        if x.dtype.kind in "iu" and is_zero(other):
            return one
    return None


@rule("subtract")
def _subtract_negative(x: Expr, a: Expr, b: Expr) -> Expr | None:
    if is_call(b, "negative"):
        return a + b.inputs[0]
    return a if x.dtype.kind in "iu" and is_zero(b) else None


@rule("multiply")
def _multiply_by_unit(x: Expr, a: Expr, b: Expr) -> Expr | None:
    if x.dtype.kind == "c":
        return None
    for one, other in ((a, b), (b, a)):
        known = uniform_value(other)
        if known is not None and known in (1, -1):
            return one if known == 1 else -one
    if is_call(a, "negative"):
        return -(a.inputs[0] * b)
    return -(a * b.inputs[0]) if is_call(b, "negative") else None


@rule("divide")
def _divide_by_power_of_two(x: Expr, a: Expr, b: Expr) -> Expr | None:
    known = uniform_value(b)
    if known is None or x.dtype.kind != "f" or not 2.0**-100 < abs(known) < 2.0**100:
        return None
    return a * (1 / known) if abs(math.frexp(known)[0]) == 0.5 else None


#: The powers that round once when they are spelled out. Lowering has formulas for a few more.
_POWERS: dict[Any, Callable[[Expr], Expr]] = {
    0: lambda x: filled(1, x.dtype, x.shape),
    1: lambda x: x,
    2: lambda x: x * x,
    0.5: maths.sqrt,
    -1: lambda x: 1 / x,
}
_INTEGER_POWERS = {n: _POWERS[n] for n in range(3)} | {
    3: lambda x: x * x * x,
    4: lambda x: (x * x) * (x * x),
}


@rule("power")
def _small_power(x: Expr, base: Expr, exponent: Expr) -> Expr | None:
    known, powers = uniform_value(exponent), _INTEGER_POWERS if x.dtype.kind in "iu" else _POWERS
    spelled = None if known is None else powers.get(known.item())
    return None if spelled is None else spelled(base)


@rule("broadcast")
def _broadcast_once(x: Expr, inner: Expr) -> Expr | None:
    assert isinstance(x.op, Broadcast)
    if isinstance(inner.op, Broadcast):
        return spread(inner.inputs[0], x.shape, (x.op.axes[axis] for axis in inner.op.axes))
    if x.op.axes and all(x.shape[axis] == 1 for axis in x.op.new_axes):
        return reshaped(inner, x.shape)
    return None


@rule("transpose")
def _transpose_once(x: Expr, inner: Expr) -> Expr | None:
    assert isinstance(x.op, Transpose)
    if isinstance(inner.op, Transpose):
        return transposed(inner.inputs[0], (inner.op.axes[axis] for axis in x.op.axes))
    moved = [axis for axis in x.op.axes if inner.shape[axis] != 1]
    if moved == sorted(moved):
        return reshaped(inner, x.shape)
    if isinstance(inner.op, Broadcast):
        landing = [x.op.axes.index(axis) for axis in inner.op.axes]
        order = sorted(range(len(landing)), key=landing.__getitem__)
        return spread(transposed(inner.inputs[0], order), x.shape, sorted(landing))
    return None


@rule("reshape")
def _reshape_once(x: Expr, inner: Expr) -> Expr | None:
    if isinstance(inner.op, Reshape):
        return reshaped(inner.inputs[0], x.shape)
    if not isinstance(inner.op, Broadcast):
        return None
    source = inner.inputs[0]
    if not source.shape:
        return spread(source, x.shape)
    if without_ones(inner.shape) != without_ones(x.shape):
        return None
    old, new = ([i for i, dim in enumerate(y.shape) if dim != 1] for y in (inner, x))
    axes = [new[old.index(axis)] for axis in inner.op.axes if axis in old]
    return spread(reshaped(source, without_ones(source.shape)), x.shape, axes)


@rule("slice")
def _slice_less(x: Expr, inner: Expr) -> Expr | None:
    op = x.op
    assert isinstance(op, Slice)
    if x.shape == inner.shape and set(op.starts) <= {0} and set(op.steps) <= {1}:
        return inner
    if isinstance(inner.op, Broadcast) and not inner.op.axes:
        return spread(inner.inputs[0], x.shape)
    if isinstance(inner.op, Slice):
        outer = zip(inner.op.starts, inner.op.steps, op.starts, op.steps, strict=True)
        starts, steps = zip(*((a + b * c, b * d) for a, b, c, d in outer), strict=True)
        return Slice(starts, steps, x.shape)(inner.inputs[0])
    if not isinstance(inner.op, Concatenate) or op.steps[inner.op.axis] != 1:
        return None
    axis, starts = inner.op.axis, list(op.starts)
    for piece in inner.inputs:
        room = piece.shape[axis] - starts[axis]
        if is_at_least(starts[axis], 0) and is_at_least(room, x.shape[axis]):
            return Slice(tuple(starts), op.steps, x.shape)(piece)
        starts[axis] = -room
    return None


@rule("gather", "slice")
def _pick_before_selecting(x: Expr, inner: Expr, *indices: Expr) -> Expr | None:
    """A step that reads a little of a gradient must not convert all of it, or select all of it."""
    whole = unpinned(inner)
    is_cheap = isinstance(whole.op, Where | Cast) or is_call(whole, "bitwise_and")
    if not (is_cheap and whole.scope and may_reorder(whole) and is_small_part(x, whole)):
        return None
    is_uniform = [isinstance(y.op, Broadcast) and not y.op.axes for y in whole.inputs]
    if is_uniform.count(False) > 1:
        return None

    def part(y: Expr) -> Expr:
        return x.op(y if inner is whole else Pin()(y, inner.inputs[1]), *indices)

    pairs = zip(whole.inputs, is_uniform, strict=True)
    return whole.op(*(spread(y.inputs[0], x.shape) if uniform else part(y) for y, uniform in pairs))


@rule("gather", "slice", "where")
def _direct_within_bodies(x: Expr, *inputs: Expr) -> Expr | None:
    return direct(x, lambda y: bool(y.scope))


@rule("concatenate")
def _single_piece(x: Expr, *pieces: Expr) -> Expr | None:
    assert isinstance(x.op, Concatenate)
    axis = x.op.axis
    # An empty piece stays if it can fail, as NumPy would raise before it came to the join.
    kept = [y for y in pieces if y.shape[axis] != 0 or any(n.can_fail for n in toposort([y]))]
    kept = kept or [pieces[0]]
    if len(kept) == 1:
        return kept[0]
    return x.op(*kept) if len(kept) < len(pieces) else None


@rule("sum", "prod", "max", "min")
def _reduce_less(x: Expr, inner: Expr) -> Expr | None:
    op = x.op
    assert isinstance(op, Reduce)
    if all(inner.shape[axis] == 1 for axis in op.axes):
        return reshaped(inner, x.shape)
    return filled(0, x.dtype, x.shape) if op.kind == "sum" and is_zero(inner) else None


def adds_into(x: Expr) -> bool:
    """Whether `x` is its first input with something added to some elements."""
    return isinstance(x.op, Scatter | SliceUpdate) and x.op.accumulate


def _chain_of_additions(x: Expr) -> tuple[list[Expr], Expr]:
    """The latest `.at[].add` updates that made `x`, last first, and what they were made to."""
    links: list[Expr] = []
    while adds_into(x) and len(links) < _LONGEST_CHAIN:
        links.append(x)
        x = x.inputs[0]
    return links, x


def may_reorder(x: Expr) -> bool:
    """The terms of a gradient have no order, but a user's sum of floats keeps the one it has."""
    return x.dtype.kind in "biu" or isinstance(x.origin, DerivativeOrigin)


def _adds_once(links: list[Expr]) -> bool:
    indices = links[0].inputs[2:]
    return len(links) == 1 and not (indices and may_repeat(indices))


@rule("cast")
def _widened_and_back(x: Expr, inner: Expr) -> Expr | None:
    if not isinstance(inner.op, Cast) or inner.dtype != accumulating_dtype(x.dtype):
        return None
    return inner.inputs[0] if inner.inputs[0].dtype == x.dtype else None


@rule("cast")
def _widen_before_adding(x: Expr, inner: Expr) -> Expr | None:
    """The gradient of an index can then be added in place to a wider sum."""
    links, base = _chain_of_additions(inner)
    is_widening = x.dtype == accumulating_dtype(inner.dtype)
    if not (links and is_zero(base) and is_widening and may_reorder(inner)):
        return None
    total = filled(0, x.dtype, x.shape)
    for link in reversed(links):
        total = link.op(total, x.op(link.inputs[1]), *link.inputs[2:])
    return total


@rule("add", "bitwise_or")
def _add_in_place(x: Expr, a: Expr, b: Expr) -> Expr | None:
    """The gradient of an index, or its mask, is added where it belongs and not through zeros."""
    if is_call(x, "bitwise_or") and x.dtype.kind != "b":
        return None
    for target, other in ((a, b), (b, a)):
        links, base = _chain_of_additions(other)
        if links and is_zero(base) and (may_reorder(x) or _adds_once(links)):
            for link in reversed(links):
                with adding_for(link.origin):
                    target = link.op(target, *link.inputs[1:])
            return target
    return None


@rule("slice_update")
def _fills_a_blank(x: Expr, target: Expr, update: Expr) -> Expr | None:
    """A new array that is written whole, as a loop may fill one, is neither cleared nor copied."""
    assert isinstance(x.op, SliceUpdate)
    is_whole = update.shape == x.shape and set(x.op.starts) <= {0} and set(x.op.steps) <= {1}
    return update if is_whole and not x.op.accumulate and is_zero(target) else None


@rule("slice_update")
def _pieces_that_fill(x: Expr, target: Expr, update: Expr) -> Expr | None:
    """Additions to slices that together fill an axis, as gradients of a split are, are a join."""
    assert isinstance(x.op, SliceUpdate)
    cut = [axis for axis in range(x.ndim) if update.shape[axis] != x.shape[axis]]
    if len(cut) != 1 or not isinstance(x.shape[cut[0]], int):
        return None
    (axis,) = cut
    pieces: dict[Any, Expr] = {}
    for link in _chain_of_additions(x)[0]:
        piece = link.inputs[1]
        if not isinstance(link.op, SliceUpdate) or not isinstance(piece.shape[axis], int):
            return None
        start = link.op.starts[axis]
        if link.op != _update_at(x, axis, start, piece) or piece.shape[axis] == 0:
            return None
        if start in pieces and (pieces[start].shape != piece.shape or not may_reorder(x)):
            return None
        pieces[start] = piece + pieces[start] if start in pieces else piece
        joined = _joined(pieces, axis, x)
        if joined is not None:
            return joined if is_zero(link.inputs[0]) else link.inputs[0] + joined
    return None


def _update_at(x: Expr, axis: int, start: Any, piece: Expr) -> SliceUpdate | None:
    window = slice_axis(x, axis, start, piece.shape[axis]).op
    assert isinstance(window, Slice)
    return SliceUpdate(window.starts, window.steps, True) if window.shape == piece.shape else None


def _joined(pieces: dict[Any, Expr], axis: int, whole: Expr) -> Expr | None:
    ordered = []
    end: Dim = 0
    while end in pieces:
        ordered.append(pieces[end])
        end += pieces[end].shape[axis]
    fills = end == whole.shape[axis] and len(ordered) == len(pieces)
    return Concatenate(axis)(*ordered) if fills else None
