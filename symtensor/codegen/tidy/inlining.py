"""No dead statements, and no names for values that are used once within their own line."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Any

from symtensor.codegen.ir import (
    Assign,
    Buffer,
    Call,
    Fail,
    If,
    Index,
    Load,
    Local,
    Statement,
    Store,
    blocks_of,
    line_of,
    mentioned,
    reads,
    walk,
    writes,
)
from symtensor.codegen.tidy.editing import count_reads, count_writes, is_call
from symtensor.expr.origin import Origin

#: The most operations and operands that inlining puts on one line.
_LINE_WEIGHT = 24


def clean(block: list[Statement]) -> None:
    """Tidy a whole program in place."""
    uses, assignments = drop_dead(block), count_writes(block)
    _inline(block, {x for x, n in uses.items() if n == 1 and assignments[x] == 1})


def drop_dead(block: list[Statement]) -> Counter[Local | Buffer]:
    """Drop the assignments that nothing reads, and count the uses that remain."""
    uses = count_reads(block)
    while _drop_dead(block, uses):
        pass
    return uses


def _drop_dead(block: list[Statement], uses: Counter[Local | Buffer]) -> bool:
    kept = []
    changed = False
    for statement in reversed(block):
        for inner in blocks_of(statement):
            changed |= _drop_dead(inner, uses)
        if isinstance(statement, Assign) and not uses[statement.target]:
            uses.subtract(reads(statement))
            changed = True
        else:
            kept.append(statement)
    block[:] = reversed(kept)
    return changed


def _weight(item: Any) -> int:
    if isinstance(item, Call):
        return 1 + sum(map(_weight, item.arguments))
    if isinstance(item, tuple):
        return sum(map(_weight, item))
    if isinstance(item, Load):
        return 5 if item.shape else 2
    return int(isinstance(item, Local | Index) or hasattr(item, "value"))


def _inline(block: list[Statement], single: set[Local | Buffer]) -> None:
    """Fold each value that is used once, by a later statement of the same block, into its use."""
    defined: dict[Local, int] = {}
    last_write: dict[Local | Buffer, int] = {}
    dropped: set[int] = set()
    #: The line that each statement so far is shown under.
    lines: list[Origin | None] = []

    def folded(item: Any, room: list[int], is_whole: bool = False) -> Any:
        if isinstance(item, tuple):
            return tuple(folded(part, room) for part in item)
        if isinstance(item, Call):
            return replace(item, arguments=folded(item.arguments, room))
        if not isinstance(item, Local) or item not in defined:
            return item
        position = defined[item]
        definition = block[position]
        assert isinstance(definition, Assign)
        growth = _weight(definition.value) - 1
        is_current = all(last_write.get(x, -1) < position for x in mentioned(definition.value))
        own, line = lines[-1], line_of(definition) and lines[position]
        is_apart = own is not None and line is not None and (own, type(own)) != (line, type(line))
        is_apart &= not isinstance(statement, If)
        if not is_current or is_apart or (growth > room[0] and not is_whole):
            return item
        if is_call(definition.value, "updated") and not is_whole:
            return item
        if isinstance(statement, Assign | Store | If) and line_of(statement) is None:
            statement.moved_to = own
        room[0] -= growth
        dropped.add(position)
        return definition.value

    for position, statement in enumerate(block):
        lines.append(line_of(statement) or (lines[-1] if lines else None))
        if isinstance(statement, Assign | Store):
            room = [_LINE_WEIGHT - _weight(statement.value)]
            statement.value = folded(statement.value, room, is_whole=True)
        elif isinstance(statement, If):
            statement.condition = folded(statement.condition, [_LINE_WEIGHT // 2], is_whole=True)
        elif isinstance(statement, Fail):
            statement.details = folded(statement.details, [_LINE_WEIGHT])
        for inner in blocks_of(statement):
            _inline(inner, single)
        last_write.update((x, position) for s in walk([statement]) for x in writes(s))
        is_passing = isinstance(statement, Assign) and statement.target in single
        if is_passing and not statement.target.is_named and not statement.note:  # type: ignore[union-attr]
            defined[statement.target] = position  # type: ignore[union-attr]
    block[:] = [statement for i, statement in enumerate(block) if i not in dropped]
