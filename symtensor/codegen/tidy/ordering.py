"""Statements in the order of the model's lines: first to last, and their derivatives last to first.

A statement moves only as far as what it reads and writes allows. Loads, and the values that a
backward step computes again, have no place of their own: they come just before their first use.
"""

from __future__ import annotations

import heapq
from typing import Any

import numpy as np

from symtensor.codegen import ir
from symtensor.codegen.tidy.editing import Variable, is_call, is_derivative
from symtensor.expr.origin import Origin

_SIMPLE = ir.Assign | ir.Store
#: The ranks of statements that have no line, such as the store to a history and a carry's update.
_AT_ONCE, _AFTER_THE_LINE = (-1,), (0,)


def order_by_lines(block: list[ir.Statement], is_backward: bool, moves_arrays: bool) -> None:
    """Sort a block in place. Work on arrays in memory keeps its place, unless it `moves_arrays`."""
    run: list[ir.Statement] = []
    result: list[ir.Statement] = []
    for s, previous in zip(block, [None, *block], strict=False):
        is_free = moves_arrays or isinstance(s, _SIMPLE) or _is_check(s)
        if is_free and not _is_barrier(s, previous):
            run.append(s)
        else:
            result += [*_sorted(run, is_backward), s]
            run = []
    block[:] = [*result, *_sorted(run, is_backward)]


def _is_check(s: ir.Statement | None) -> bool:
    return isinstance(s, ir.If) and not s.otherwise and [*map(type, s.body)] == [ir.Fail]


def _is_barrier(s: ir.Statement, previous: ir.Statement | None) -> bool:
    """Whether nothing may move past `s`. The check of an index guards only the uses of that."""
    if isinstance(s, ir.If) and _is_check(s):
        is_of_index = isinstance(previous, ir.Assign) and is_call(previous.value, "position_in")
        if is_of_index and previous.target in ir.mentioned(s.condition):  # type: ignore[union-attr]
            return False
        return s.body[0].kind is not np.linalg.LinAlgError  # type: ignore[union-attr]
    return any(isinstance(t, ir.Break | ir.Host | ir.Allocate) for t in ir.walk([s]))


def _origin(s: ir.Statement) -> Origin | None:
    return getattr(s, "origin", None)


def _dependencies(run: list[ir.Statement]) -> list[set[int]]:
    """For each statement, the earlier ones that must stay ahead of it."""
    writer: dict[Variable | None, int] = {}
    readers: dict[Variable | None, list[int]] = {}
    found = []
    for i, s in enumerate(run):
        inside = list(ir.walk([s]))
        reads: set[Any] = {x for t in inside for x in ir.reads(t)}
        writes: set[Any] = {x for t in inside for x in ir.writes(t)}
        # Failures keep their order, as if they all wrote one variable.
        writes |= {None for t in inside if isinstance(t, ir.Fail)}
        if isinstance(s, ir.If) and _is_check(s):
            # An integer is not fit for use until its check has passed.
            writes |= {x for x in ir.mentioned(s.condition) if x.dtype.kind in "iu"}
        needs = {writer[x] for x in reads | writes if x in writer}
        needs.update(j for x in writes for j in readers.pop(x, ()))
        # The test of a matrix stays with the factorisation that follows it.
        is_tested = i and _is_check(run[i - 1]) and _origin(run[i - 1]) == _origin(s)
        found.append(needs | ({i - 1} if is_tested else set()))
        writer.update(dict.fromkeys(writes, i))
        for x in reads - writes:
            readers.setdefault(x, []).append(i)
    return found


def _rank(origin: Origin | None, s: ir.Statement) -> tuple[Any, ...]:
    """Forward lines come first. The file's name comes before its path, which differs by machine."""
    if origin is None:
        return (
            _AFTER_THE_LINE
            if isinstance(s, ir.Assign) and not isinstance(s.value, ir.Index)
            else _AT_ONCE
        )
    is_backward = is_derivative(s)
    file = str(origin).rpartition(":")[0]
    return 1 + is_backward, file, -origin.line if is_backward else origin.line


def _sorted(run: list[ir.Statement], is_backward: bool) -> list[ir.Statement]:
    needs = _dependencies(run)
    users: list[list[int]] = [[] for _ in run]
    for i, earlier in enumerate(needs):
        for j in earlier:
            users[j].append(i)

    def has_no_place(s: ir.Statement) -> bool:
        if isinstance(s, ir.Assign) and s.origin is None:
            return not isinstance(s.value, ir.Index)
        return is_backward and _origin(s) is not None and not is_derivative(s)

    floats = [bool(users[i]) and has_no_place(s) for i, s in enumerate(run)]
    ranks = [_rank(_origin(s), s) for s in run]
    waiting = list(map(len, needs))
    ready: dict[tuple[Any, ...], list[int]] = {}

    def release(indices: list[int]) -> None:
        while indices:
            i = indices.pop()
            if floats[i]:
                indices += done(i)
            else:
                heapq.heappush(ready.setdefault(ranks[i], []), i)

    def done(i: int) -> list[int]:
        for user in users[i]:
            waiting[user] -= 1
        return [user for user in users[i] if not waiting[user]]

    result: list[ir.Statement] = []
    placed: set[int] = set()
    release([i for i, count in enumerate(waiting) if not count])
    current: tuple[Any, ...] = ()
    while ready:
        rank = next((x for x in (_AT_ONCE, current) if x in ready), None) or min(ready)
        i = heapq.heappop(ready[rank])
        if not ready[rank]:
            del ready[rank]
        current = current if rank == _AT_ONCE else rank
        brought, pending = set(), [i]
        while pending:
            if (j := pending.pop()) not in placed and j not in brought:
                brought.add(j)
                pending += needs[j]
        for j in sorted(brought):
            if j != i and (isinstance(run[j], _SIMPLE | ir.Routine) or _is_check(run[j])):
                run[j].moved_to = _origin(run[i])  # type: ignore[union-attr]
            result.append(run[j])
        placed |= brought
        release(done(i))
    return result
