"""Carries a short vector as separate scalars, if each step stacks it from scalars anyway.

That saves shuffling registers. In a batch of such vectors, it lets the rows fill the lanes.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

from symtensor import costs
from symtensor.expr.node import Expr
from symtensor.expr.primitives.arranging import stack
from symtensor.expr.primitives.elementwise import CHEAP, Elementwise
from symtensor.expr.primitives.promotion import is_zero
from symtensor.expr.primitives.reductions import Reduce
from symtensor.expr.primitives.shapes import Concatenate, SliceUpdate
from symtensor.expr.size import count, estimate
from symtensor.loop.loop import Carry, Feed, Loop, Step
from symtensor.loop.passes.motion import POINTWISE


def _width(x: Expr) -> int:
    """How many components `x` has along its last axis, or 0 if it is better left whole."""
    width = x.shape[-1] if x.shape else 0
    if not isinstance(width, int) or width < 2:
        return 0
    rows = estimate(count(x.shape[:-1]))
    if rows == 1:
        return width if width <= costs.COMPONENTS else 0
    fills_lanes = rows >= max(width, costs.NARROW_STEP)
    return width if width <= costs.COMPONENTS_IN_BATCH and fills_lanes else 0


def _is_assembled(x: Expr) -> bool:
    is_joined = isinstance(x.op, Concatenate) and x.op.axis == x.ndim - 1
    return is_joined and len(x.inputs) == _width(x) and all(y.shape[-1] == 1 for y in x.inputs)


def _components(x: Expr) -> list[Expr]:
    return [x[..., i] for i in range(_width(x))]


def _numbered(parts: list[Expr], whole: Expr) -> list[Expr]:
    for i, part in enumerate(parts):
        part.name = whole.name and f"{whole.name}_{i}"
        part.note = whole.note and f"{whole.note}[{i}]"
    return parts


def by_components(x: Expr) -> Expr | None:
    """A node of a body as separate work on each component, or None if that is not cheaper."""
    if not x.scope or not x.inputs:
        return None
    first = x.inputs[0]
    if isinstance(x.op, POINTWISE) and any(map(_is_assembled, x.inputs)):
        # A costly function is faster on one vector, in lanes, than on each of its components.
        if isinstance(x.op, Elementwise) and x.op.row.cost != CHEAP and x.size == x.shape[-1]:
            return None
        operands = zip(*map(_components, x.inputs), strict=True)
        return stack(_numbered([x.op(*each) for each in operands], x), -1)
    if x.op == Reduce("sum", (first.ndim - 1,)) and _is_assembled(first) and x.dtype.kind == "f":
        return functools.reduce(operator.add, _components(first))
    if isinstance(x.op, SliceUpdate) and _width(x) and (_is_assembled(first) or is_zero(first)):
        return _with_one_component_updated(x, *x.inputs)
    return None


def _with_one_component_updated(x: Expr, target: Expr, update: Expr) -> Expr | None:
    assert isinstance(x.op, SliceUpdate)
    *others, position = x.op.starts
    if update.shape != (*x.shape[:-1], 1) or not isinstance(position, int):
        return None
    if any(start != 0 for start in others) or set(x.op.steps[:-1]) - {1}:
        return None
    parts, new = _components(target), update[..., 0]
    parts[position] = parts[position] + new if x.op.accumulate else new
    return stack(parts, -1)


def split_components(loop: Loop) -> Sequence[Expr] | None:
    """The results of a loop with a carry, sequence or output for each component of such vectors."""
    if not any(map(_is_assembled, [*loop.body.results, *loop.sequences])):
        return None
    step = Step.of(loop)
    replacing: dict[Expr, Expr] = {}

    def parts(x: Expr) -> list[Expr]:
        return _components(x) if _is_assembled(x) else [x]

    def stand_ins(param: Expr) -> list[Expr]:
        params = _numbered(list(map(step.like, _components(param))), param)
        replacing[param] = stack(params, -1)
        return params

    carries: list[Carry] = []
    for carry in loop.carries:
        if _is_assembled(carry.next):
            carries += map(
                Carry, stand_ins(carry.param), _components(carry.init), parts(carry.next)
            )
        else:
            carries.append(carry)
    feeds: list[Feed] = []
    for feed in loop.feeds:
        if feed.param.shape and _is_assembled(feed.sequence) and _width(feed.param):
            feeds += map(Feed, stand_ins(feed.param), parts(feed.sequence))
        else:
            feeds.append(feed)
    outputs = [part for y in loop.outputs for part in parts(y)]
    if not replacing and len(outputs) == len(loop.outputs):
        return None
    results = iter(loop.variant(carries, feeds, outputs, replacing).results)
    return [
        stack([next(results) for _ in y.inputs], -1) if _is_assembled(y) else next(results)
        for y in loop.body.results
    ]
