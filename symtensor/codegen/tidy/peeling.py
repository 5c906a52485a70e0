"""The step that needs a mask of its own is taken out of its loop.

Nothing uses the carries that a scan's last step computes, so their gradient must add exactly zero,
even against NaN. A backward loop therefore tests for that step. Here the step gets a copy of the
body, without the work that the test discards, and the other steps lose the test.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from symtensor import costs
from symtensor.codegen import ir
from symtensor.codegen.lower import values
from symtensor.codegen.lower.scope import as_dim
from symtensor.codegen.tidy.editing import (
    Variable,
    all_blocks,
    count_reads,
    count_writes,
    is_call,
    is_derivative,
    is_size,
    operands_of,
    renamed,
    rewrite_operands,
)
from symtensor.expr.dtypes import BOOL
from symtensor.expr.size import Dim

#: These give zero if all their operands are zero.
_LINEAR = {"negative", "multiply", "rounded", "matmul", "matmul_times"}
_LINEAR |= {"transpose", "subscript", "reshape", "reduce_sum"}


def peel(program: list[ir.Statement]) -> bool:
    """Peel each loop that tests for one of its ends, inner loops first. Tell if there was any."""
    room, is_changed = costs.PEELED_SHARE * _size(program), False
    for block in reversed(list(all_blocks(program))):
        for position in reversed(range(len(block))):
            if isinstance(loop := block[position], ir.For) and loop.step == 1:
                parts = _peeled(loop, _zeros(block, position), program, room)
                room -= _size(parts) - _size([loop])
                block[position : position + 1], is_changed = parts, is_changed or len(parts) > 1
    return is_changed


def _zeros(block: list[ir.Statement], end: int) -> dict[ir.Local, ir.Value]:
    """The locals that the assignments just ahead of position `end` leave at zero."""
    start = end
    while start and isinstance(block[start - 1], ir.Assign):
        start -= 1
    zeros: dict[ir.Local, ir.Value] = {}
    for s in block[start:end]:
        assert isinstance(s, ir.Assign)
        value = zeros.get(s.value, s.value)  # type: ignore[arg-type]
        zeros.pop(s.target, None)
        zeros.update({s.target: value} if _is_zero(value) else {})
    return zeros


def _is_zero(value: Any) -> bool:
    value = value.arguments[1] if is_call(value, "full") else value
    return isinstance(value, ir.Literal) and value.dtype.kind == "f" and value.value == 0


def _peeled(
    loop: ir.For, zeros: Mapping[ir.Local, ir.Value], program: list[ir.Statement], room: float
) -> list[ir.Statement]:
    ends = (end for end in (loop.stop - 1, loop.start) if _tests(loop.body, loop.index, end))
    if (end := next(ends, None)) is None:
        return [loop]
    assigned = count_writes([loop])
    outside = count_reads(program) + count_writes(program) - count_reads([loop]) - assigned
    own = [x for x in assigned if isinstance(x, ir.Local) and x not in outside]
    own += [x for s in ir.walk(loop.body) if isinstance(s, ir.Kernel) for x, _ in s.axes]
    shapes = [s.buffer.shape for s in ir.walk(loop.body) if isinstance(s, ir.Allocate)]
    if not assigned.keys().isdisjoint(ir.mentioned(shapes)):
        return [loop]
    new = {x: ir.Local(x.name, x.dtype, x.shape, x.is_named, x.note) for x in own}
    body, index = renamed(loop.body, new), new[loop.index]
    is_lowest = bool(end == loop.start)
    is_ahead = is_lowest != loop.reverse
    _settle(body, index, end, True, outside, zeros if is_ahead else {})
    _drop_unused(body, {*new.values(), *loop.private})
    if _size(body) > max(costs.PEELED_STATEMENTS, room):
        return [loop]
    _settle(loop.body, loop.index, end, False, outside, {})
    has_steps = values.elementwise("greater", ir.Index(loop.stop), ir.Index(loop.start))
    name, _, direction = (loop.title or "").rpartition(": ")
    is_last = is_ahead == direction.startswith("backward")
    title = f"{name}: the {'last' if is_last else 'first'} step"
    if is_ahead and is_last and zeros:
        title += " without the gradients that are still 0"
    index.is_named = True
    step = ir.Peeled(has_steps, [ir.Assign(index, ir.Index(end)), *body], [], title, loop.origin)
    step.derivations = loop.derivations
    rest = replace(loop, start=end + 1) if is_lowest else replace(loop, stop=end)
    return [step, rest] if is_ahead else [rest, step]


def _size(block: list[ir.Statement]) -> int:
    """Roughly what a block costs to compile, in statements."""
    loops = ir.Kernel | ir.For | ir.Repeat
    return sum(costs.STATEMENTS_PER_LOOP if isinstance(s, loops) else 1 for s in ir.walk(block))


def _tests(block: list[ir.Statement], index: ir.Local, end: Dim) -> list[ir.Assign]:
    """The statements in which a derivative asks whether `index` is at `end`."""
    found = []
    for s in ir.walk(block):
        if isinstance(s, ir.Assign) and is_derivative(s):
            sides = operands_of(s.value, "equal")
            if sides and all(map(is_size, sides)):
                gap = as_dim(sides[0]) - as_dim(sides[1])
                found += [s] if gap in (index.dim - end, end - index.dim) else []
    return found


def _settle(
    block: list[ir.Statement],
    index: ir.Local,
    end: Dim,
    holds: bool,
    outside: Counter[Variable],
    given: Mapping[ir.Local, ir.Value],
) -> None:
    """Give those tests their answer, and simplify what follows from it."""
    for test in _tests(block, index, end):
        test.value = values.literal(holds, BOOL)
    writes = count_writes(block)
    direct = Counter(s.target for s in block if isinstance(s, ir.Assign))
    # A sum reads better if it is added to, as in the other steps.
    sums = {
        operands[0]
        for s in block
        if (operands := operands_of(getattr(s, "value", 0), "add", "subtract"))
    }
    known = {x: value for x, value in given.items() if writes[x] == direct[x] and x not in sums}
    unchanged: set[ir.Statement] = set()

    def folded(value: Any) -> Any:
        return known.get(value, value) if isinstance(value, ir.Local) else _folded(value)

    for s in ir.walk(block):
        if not isinstance(s, ir.Kernel):
            rewrite_operands(s, folded)
        if isinstance(s, ir.Assign):
            is_answer = isinstance(s.value, ir.Literal) and s.target.dtype == BOOL
            is_constant = is_answer or _is_zero(s.value)
            if known.pop(s.target, None) is not None and _is_zero(s.value):
                unchanged.add(s)
            elif is_constant and writes[s.target] == 1 and s.target not in outside:
                known[s.target] = s.value
    for kernel in (s for s in ir.walk(block) if isinstance(s, ir.Kernel)):
        rewrite_operands(kernel, folded)
    block[:] = (s for s in block if s not in unchanged)


def _folded(value: Any) -> Any:
    if not isinstance(value, ir.Call):
        return value
    first, *others = value.arguments
    if value.function == "where" and isinstance(first, ir.Literal):
        return values.filled(others[0 if first.value else 1], value.shape)
    if is_derivative(value) and value.dtype.kind == "f":
        operands = [x for x in value.arguments if isinstance(x, ir.Value)]
        if value.function in _LINEAR and all(map(_is_zero, operands)):
            return values.filled(values.literal(0, value.dtype), value.shape)
        if value.function in ("add", "subtract") and _is_zero(others[0]):
            return values.filled(first, value.shape)
        if value.function in ("add", "subtract") and _is_zero(first):
            negated = replace(
                value, function="negative", arguments=(*others,), shape=others[0].shape
            )
            return values.filled(others[0] if value.function == "add" else negated, value.shape)
    if value.function == "invert" and isinstance(first, ir.Literal) and value.dtype == BOOL:
        return values.literal(not first.value, BOOL)
    if value.function in ("bitwise_and", "bitwise_or") and value.dtype == BOOL:
        for one, other in ((first, others[0]), (others[0], first)):
            if isinstance(one, ir.Literal):
                decides = bool(one.value) == (value.function == "bitwise_or")
                return values.filled(one if decides else other, value.shape)
    return value


def _drop_unused(block: list[ir.Statement], private: set[Variable]) -> None:
    """Drop the statements that only write `private` variables which nothing needs."""
    needed: set[Variable] = set()

    def matters(x: Variable) -> bool:
        return x in needed or x not in private

    def is_needed(s: ir.Statement) -> bool:
        if isinstance(s, ir.Fail | ir.Host | ir.Break | ir.Repeat):
            return True
        inner = (t for part in ir.blocks_of(s) for t in part)
        is_scoped = isinstance(s, ir.For | ir.Parallel)
        return (not is_scoped and any(map(matters, ir.writes(s)))) or any(map(is_needed, inner))

    def outputs(kernel: ir.Kernel) -> list[ir.Output]:
        """One that is kept only for its checks keeps all of them."""
        return [y for y in kernel.outputs if matters(y.view.buffer)] or kernel.outputs

    def inputs(s: ir.Statement) -> list[Variable]:
        if isinstance(s, ir.Kernel):
            return list(ir.mentioned([s.axes, outputs(s)]))
        return [*ir.reads(s), *ir.writes(s)] if isinstance(s, ir.Routine) else list(ir.reads(s))

    count = -1
    while count < (count := len(needed)):
        for s in reversed(list(ir.walk(block))):
            needed.update(inputs(s) if is_needed(s) else ())
    for part in all_blocks(block):
        part[:] = filter(is_needed, part)
        for s in part:
            if isinstance(s, ir.Kernel):
                s.outputs = outputs(s)
