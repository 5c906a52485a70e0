"""One variable for the successive values of one thing, so that `x = x + y` can be `x += y`."""

from __future__ import annotations

import bisect
from collections import Counter
from dataclasses import replace
from typing import Any

from symtensor.codegen import ir
from symtensor.codegen.tidy.editing import (
    Variable,
    all_blocks,
    count_reads,
    count_writes,
    is_call,
    is_derivative,
    operands_of,
    renamed,
)

#: In NumPy these give an array that shares the memory of their first operand.
_VIEWS = ("subscript", "transpose", "reshape", "broadcast_to", "rounded")
#: A value that is copied to `x`, and is called `x` with one of these endings, is that variable.
_VERSIONS = ("next", "new", "part")


def merge_variables(program: list[ir.Statement]) -> None:
    """Rewrite a scheduled program in place."""
    mentions = count_reads(program) + count_writes(program)
    for block in all_blocks(program):
        new = _Merger(block, mentions).merged()
        changed = renamed(block, new) if new else block
        block[:] = [s for s in changed if not (isinstance(s, ir.Assign) and s.value is s.target)]


class _Merger:
    """Finds the locals of a block that can live in the variable which a later statement assigns."""

    def __init__(self, block: list[ir.Statement], mentions: Counter[Variable]) -> None:
        self.block, self.mentions = block, mentions
        #: The positions of the statements that mention each variable, and of those that change it.
        self.touches: dict[Variable, list[int]] = {}
        self.changes: dict[Variable, list[int]] = {}
        self.inside: Counter[Variable] = Counter()
        self.exits = [i for i, s in enumerate(block) if ir.Break in map(type, ir.walk([s]))]
        for position, s in enumerate(block):
            written = count_writes([s])
            for x, count in (count_reads([s]) + written).items():
                self.touches.setdefault(x, []).append(position)
                self.inside[x] += count
            for x in written:
                self.changes.setdefault(x, []).append(position)

    def merged(self) -> dict[ir.Local, ir.Local]:
        new: dict[ir.Local, ir.Local] = {}
        for position, s in reversed(list(enumerate(self.block))):
            # Integers may be part of the size of a buffer, which is not rewritten.
            if not isinstance(s, ir.Assign) or s.target.dtype.kind not in "fb":
                continue
            y, used = new.get(s.target, s.target), list(ir.mentioned(s.value))
            if any(new.get(x, x) is y for x in used if isinstance(x, ir.Local)):
                continue
            others = (x for x in used if isinstance(x, ir.Local) and x not in new)
            x = next((x for x in others if self._may_merge(x, y, s, position)), None)
            if x is not None:
                new[x] = y
                self._absorb(x, y, s)
        return {x: _last_of(x, new) for x in new}

    def _may_merge(self, x: ir.Local, y: ir.Local, s: ir.Assign, position: int) -> bool:
        first, last = self.touches[x][0], self.touches[x][-1]
        definition, name = self.block[first], s.target.name
        is_own = isinstance(definition, ir.Assign) and definition.target is x
        if not is_own or self.inside[x] != self.mentions[x] or x in ir.reads(definition):
            return False
        is_copied = x is (operands_of(s.value, "updated") or (s.value,))[0]
        is_version = x.name in (name, *(f"{name}_{end}" for end in _VERSIONS if is_copied))
        is_passing = is_copied and not x.is_named and last == position
        if (x.dtype, x.shape) != (y.dtype, y.shape) or not (is_version or is_passing):
            return False
        # Until this statement nothing may need the old `y`, not even after a break.
        if any(_any_between(at, first, position) for at in (self.touches[y], self.exits)):
            return False
        # Afterwards neither may change while `x` is needed. An assignment reads before it writes.
        end = last + (not isinstance(self.block[last], ir.Assign))
        is_steady = self.changes[x][-1] < position and not _any_between(
            self.changes[y], position, end
        )
        return last == position or (s.value is x and is_steady)

    def _absorb(self, x: ir.Local, y: ir.Local, s: ir.Assign) -> None:
        last_change = self.block[self.changes[x][-1]]
        if s.value is x and isinstance(last_change, ir.Assign):
            last_change.note = last_change.note or s.note
        for counts in (self.mentions, self.inside):
            counts[y] += counts[x]
        for at in (self.touches, self.changes):
            at[y] = sorted({*at[x], *at[y]})


def _last_of(x: ir.Local, new: dict[ir.Local, ir.Local]) -> ir.Local:
    while x in new:
        x = new[x]
    return x


def _any_between(positions: list[int], after: int, before: int) -> bool:
    at = bisect.bisect_right(positions, after)
    return at < len(positions) and positions[at] < before


def spare_users_names(program: list[ir.Statement]) -> None:
    """The index of a loop over elements gives way to the model's names: `i` becomes `ii`."""
    loops = [s for s in ir.walk(program) if isinstance(s, ir.For) and not s.is_step]
    indices = {loop.index: loop.index.name for loop in loops}
    taken = {x.name for x in ir.touched(program) if x not in indices}
    for index, name in indices.items():
        index.name = 2 * name if name in taken and len(name) == 1 else name


def finished(program: list[ir.Statement]) -> dict[ir.Statement, list[ir.Local]]:
    """For each loop of a function, the locals of its block that are not needed from there on.

    The loop may use their names. So the backward loop's `cov` is what the forward loop's was.
    """
    mentions, found = count_reads(program) + count_writes(program), {}
    for block in all_blocks(program):
        seen, fresh = Counter[Variable](), list[ir.Local]()
        for s in block:
            if isinstance(s, ir.For | ir.Peeled):
                found[s] = [x for x in fresh if seen[x] == mentions[x]]
            seen.update(count_reads([s]))
            if isinstance(s, ir.Assign) and s.target not in seen:
                fresh.append(s.target)
            seen.update(count_writes([s]))
    return found  # type: ignore[return-value]


def augmented(target: object, value: ir.Value) -> tuple[str, ir.Value] | None:
    """The operator and operand by which `target = value` can be spelled `target += operand`."""
    if value.dtype.kind != "f":
        return None
    for symbol, function in (("+", "add"), ("-", "subtract")):
        a, b = operands_of(value, function) or (None, None)
        if a is not None and _is_same(a, target):
            return _without_sign(symbol, b)
        if b is not None and symbol == "+" and _is_same(b, target):
            return _without_sign(symbol, a)
    return None


def _without_sign(symbol: str, operand: Any) -> tuple[str, ir.Value]:
    """`d_x += -y` is `d_x -= y`."""
    if is_call(operand, "negative") and is_derivative(operand):
        return "-" if symbol == "+" else "+", operand.arguments[0]
    return symbol, operand


def _is_same(value: Any, target: object) -> bool:
    if isinstance(value, ir.Load):
        return value.view == target and value.lanes is None and not value.guards
    return value is target


def with_copies(program: list[ir.Statement]) -> None:
    """Make tiles that are changed in place share no memory, so that they mean what NumPy's do."""
    for block in all_blocks(program):
        block[:] = [part for s in block for part in _in_place(s)]
    assignments = [s for s in ir.walk(program) if isinstance(s, ir.Assign) and s.target.shape]
    changed = {s.target for s in assignments if augmented(s.target, s.value) or is_update(s)}
    for s in assignments:
        source, is_stretched = s.value, False
        while operands := operands_of(source, *_VIEWS):
            source, is_stretched = operands[0], is_stretched or is_call(source, "broadcast_to")
        is_view = isinstance(source, ir.Local) or is_stretched
        if is_view and (s.target in changed or source in changed):
            s.value = ir.Call("copy", (s.value,), s.value.dtype, s.value.shape)


def is_update(s: ir.Assign) -> bool:
    """Whether a statement changes a part of its own target, as `x[1:3] = y` does."""
    return is_call(s.value, "updated") and s.value.arguments[0] is s.target  # type: ignore[union-attr]


def _in_place(s: ir.Statement) -> list[ir.Statement]:
    if not (
        isinstance(s, ir.Assign) and isinstance(s.value, ir.Call) and is_call(s.value, "updated")
    ):
        return [s]
    old, *rest = s.value.arguments
    if old is s.target or s.target in ir.mentioned(rest):
        return [s]
    rest = renamed(rest, {old: s.target}) if isinstance(old, ir.Local) else rest
    new = replace(s.value, arguments=(s.target, *rest))
    return [replace(s, value=old, note=None), replace(s, value=new)]
