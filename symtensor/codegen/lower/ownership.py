"""Which updates, loops and branches of a region write over an array instead of copying it.

A node may do so if the region owns the array and nothing else reads it from then on. So whatever
else reads it is put first, and a small part of it that is needed later is copied out beforehand.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from symtensor.codegen.lower.kinds import Kind, is_tile, repeats_elements
from symtensor.expr.graph import Compound, Result
from symtensor.expr.node import Expr, Node
from symtensor.loop.control import Cond
from symtensor.loop.loop import Loop
from symtensor.loop.writes import Handover, base_of, handovers, results_of

if TYPE_CHECKING:
    from symtensor.codegen.lower.fusion import Plan


class Ownership:
    """The writes in place of one plan.

    The region owns what it computes, the `spare` arrays, and the sources of the `lent` handovers.
    Its results at the positions of those must then end up in the memory of their sources.
    """

    def __init__(self, plan: Plan, lent: Sequence[Handover], spare: Sequence[Expr]) -> None:
        self._plan, self._spare = plan, set(spare)
        #: For each array that is in lent memory, the number of that handover.
        self._loan = {x: i for i, handover in enumerate(lent) for x in handover.sources}
        #: The other names that outer regions have for each array.
        self._names: dict[Expr, list[Expr]] = {}
        for x in dict.fromkeys([*plan.users, *plan.results]):
            if isinstance(x, Expr) and x not in plan.kinds and base_of(x) is not x:
                self._names.setdefault(base_of(x), []).append(x)
        self._wishes = {
            node: [way for way in handovers(node) if all(map(self._is_owned, way.sources))]
            for node in plan.nodes
        }
        #: The handovers that take place.
        self.granted: dict[Node, list[Handover]] = {}
        #: For each result of those, the array that it is written over.
        self.overwritten: dict[Expr, Expr] = {}

    def _is_owned(self, x: Expr) -> bool:
        plan = self._plan
        if is_tile(x) or x in plan.claims or x.has_effect:
            return False
        if x in self._loan or x in self._spare:
            return True
        if x not in plan.kinds or plan.is_virtual(x):
            return False
        return not _shares_history(x) if isinstance(x.op, Result) else plan.kinds[x] != Kind.GIVEN

    def wanted_by(self, node: Node) -> list[Expr]:
        """The arrays that `node` would like to write over."""
        return list(dict.fromkeys(x for way in self._wishes[node] for x in way.sources))

    def readings(self, x: Expr) -> list[Expr]:
        """`x`, and the nodes whose users read the memory of `x`, as they have none of their own."""
        found = [x, *self._names.get(x, ())]
        seen: set[Node] = set(found)
        for y in found:
            users = [z for z in self._plan.users.get(y, ()) if z not in seen]
            found += (z for z in users if isinstance(z, Expr) and self._plan.is_virtual(z))
            seen.update(users)
        return found

    def in_order(self) -> Iterator[Node]:
        """The nodes in order, with each one that would write over an array as late as it helps."""
        nodes, users = self._plan.nodes, self._plan.users
        position = {node: i for i, node in enumerate(nodes)}
        missing = {node: sum(dep in position for dep in set(node.deps)) for node in nodes}
        ready = [i for i, node in enumerate(nodes) if not missing[node]]
        done: set[Node] = set()
        waiting: list[Node] = []

        def is_done(x: Node) -> bool:
            return x in done or x not in position

        def read_later(node: Node) -> list[tuple[Expr, Expr]]:
            """Each array that `node` wants, with the readings of it that are still to be used."""
            return [
                (x, y)
                for x in self.wanted_by(node)
                for y in filter(is_done, self.readings(x))
                if any(user is not node and user not in done for user in users.get(y, ()))
            ]

        def obstacles(node: Node) -> tuple[bool, bool]:
            later = read_later(node)
            return any(base_of(y) is x for x, y in later), bool(later)

        while ready or waiting:
            if ready:
                node = nodes[heapq.heappop(ready)]
                if read_later(node):
                    waiting.append(node)
                    continue
            else:
                node = waiting.pop(min(range(len(waiting)), key=lambda i: obstacles(waiting[i])))
            later, deps = read_later(node), set(node.deps)
            for x in self.wanted_by(node):
                parts = [y for array, y in later if array is x]
                parts += (y for y in self.readings(x) if y in deps and base_of(y) is not x)
                self._keep_apart(x, parts)
            done.add(node)
            yield node
            for user in users.get(node, ()):
                missing[user] -= 1
                if not missing[user]:
                    heapq.heappush(ready, position[user])

    def _keep_apart(self, array: Expr, readings: list[Expr]) -> None:
        """Give these readings of an array memory of their own, unless one is all of it."""
        kinds, kept = self._plan.kinds, []
        for smallest in readings:
            x = smallest
            while kinds.get(x) is Kind.VIEW and base_of(x) is not array:
                smallest = x.inputs[0] if repeats_elements(x) else smallest
                x = x.inputs[0]
            kept.append(smallest if base_of(x) is array else x)
        if all(base_of(x) is not array for x in kept):
            for x in kept:
                self._plan.store(x)

    def grant(self) -> None:
        """Once the plan has its steps, find the handovers that are safe."""
        for node, wishes in self._wishes.items():
            results = results_of(node)
            for way in wishes:
                is_free = not any(results[i] in self.overwritten for i in way.positions)
                if is_free and self._is_safe(node, way):
                    self.granted.setdefault(node, []).append(way)
                    for x, i in zip(way.sources, way.positions, strict=True):
                        self.overwritten[results[i]] = x
                        if x in self._loan:
                            self._loan[results[i]] = self._loan[x]

    def _is_safe(self, node: Node, way: Handover) -> bool:
        taken = [x for other in self.granted.get(node, ()) for x in other.sources]
        if len({*taken, *way.sources}) < len(taken) + len(way.sources):
            return False
        # Arrays can change places only within the one buffer that a loop around has given them.
        loans = {self._loan.get(x) for x in way.sources}
        if len(way.sources) > 1 and (len(loans) > 1 or None in loans):
            return False
        return all(self._is_last_reader(node, x) for x in way.sources)

    def _is_last_reader(self, node: Node, x: Expr) -> bool:
        readings = set(self.readings(x))
        uses = (*node.operands, *node.free) if isinstance(node, Compound) else node.inputs  # type: ignore[attr-defined]
        own = [y for y in uses if y in readings]
        # The plan of a branch sees for itself what else in the branch reads the array.
        if any(base_of(y) is not x for y in own) or (len(own) > 1 and not isinstance(node, Cond)):
            return False
        return self._plan.is_read_by(readings, node)

    def is_returned(self, lent: Sequence[Handover], number: int) -> bool:
        """Whether the results of a lent handover are all in its memory, each in its own part."""
        ends = [base_of(self._plan.results[i]) for i in lent[number].positions]
        return len(set(ends)) == len(ends) and all(self._loan.get(x) == number for x in ends)

    def first_version(self, x: Expr) -> Expr:
        """The array that was first in the memory of `x`."""
        while x in self.overwritten:
            x = self.overwritten[x]
        return x


def _shares_history(result: Expr) -> bool:
    """Whether a result of a loop may lie in a history together with others."""
    assert isinstance(result.op, Result)
    loop, index = result.op.source, result.op.index
    if not isinstance(loop, Loop):
        return False
    if index >= len(loop.carries):
        return loop.body.results[index] in {x for c in loop.carries for x in (c.param, c.next)}
    return not {loop.carries[index].param, loop.carries[index].next}.isdisjoint(loop.outputs)
