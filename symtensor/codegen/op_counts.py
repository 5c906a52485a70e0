"""Rough counts of operations, by which calls are spread over threads and made interruptible."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from symtensor import costs
from symtensor.codegen.ir import (
    Assign,
    Call,
    For,
    If,
    Kernel,
    Load,
    Output,
    Parallel,
    Product,
    Repeat,
    Routine,
    Stacked,
    Statement,
    Store,
)
from symtensor.expr.primitives.elementwise import TABLE
from symtensor.expr.size import Dim, Size, computed_in, count, estimate


def _of_value(item: Any) -> int:
    if isinstance(item, tuple):
        return sum(map(_of_value, item))
    if not isinstance(item, Call | Load):
        return 0
    size = math.prod(costs.LANES if isinstance(n, str) else n for n in item.shape)
    if isinstance(item, Load):
        return size
    if item.function == "rounded":
        return _of_value(item.arguments)
    each = TABLE[item.function].cost if item.function in TABLE else 4
    return size * each + _of_value(item.arguments)


def cost_of(block: Iterable[Statement | Output]) -> Dim | None:
    """The work in a block, or None if it depends on data."""
    total: Dim = 0
    for statement in block:
        part = _of_statement(statement)
        if part is None or computed_in([part]):
            return None
        total += part
    return total


def likely_cost(block: Iterable[Statement | Output]) -> int:
    """A guess at the work in a block, which is at least 1."""
    cost = cost_of(block)
    return 1 if cost is None else max(estimate(cost), 1)


def product_cost(multiplications: Dim) -> Dim:
    """The work in matrix products."""
    return _share(multiplications, costs.PRODUCT_SPEEDUP)


def _of_statement(statement: Statement | Output) -> Dim | None:
    if isinstance(statement, Assign | Store | Output):
        return 1 + _of_value(statement.value)
    if isinstance(statement, Product):
        return product_cost(count((*statement.a.shape, statement.b.shape[1])))
    if isinstance(statement, Routine):
        sizes = [x for x in statement.arguments if isinstance(x, int | Size)]
        return sizes[0] * sizes[0] * sizes[0]
    if isinstance(statement, Stacked):
        return statement.cost
    if isinstance(statement, If):
        return cost_of([*statement.body, *statement.otherwise])
    if isinstance(statement, Kernel):
        each = cost_of([*statement.body, *statement.outputs])
        return None if each is None else each * count(extent for _, extent in statement.axes)
    if isinstance(statement, For | Parallel) and statement.cost is not None:
        return statement.cost
    if isinstance(statement, For | Parallel):
        each = cost_of(statement.body)
        if each is None:
            return None
        if isinstance(statement, Parallel):
            return each * statement.stop
        steps = statement.stop - statement.start
        return _share(each, costs.LANES) * steps if statement.step != 1 else each * steps
    return None if isinstance(statement, Repeat) else 1


def _share(work: Dim, parts: int) -> Dim:
    """About `work / parts`, as a plain polynomial."""
    if isinstance(work, int):
        return -(-work // parts)
    return Size(tuple((atoms, -(-k // parts) or k) for atoms, k in work.terms))
