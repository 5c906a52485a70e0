"""Planning one region: what is stored, which work shares a kernel, and what is updated in place.

Pointwise nodes are computed wherever they are used, unless they are *roots*. Work runs in phases:
kernels in odd ones and everything else in even ones, each as early as it can. Tasks of one phase
and shape form one kernel, so kernels never depend on each other in a cycle.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from symtensor import costs
from symtensor.codegen.lower.kinds import (
    Kind,
    is_index_map,
    is_relabelling,
    is_tile,
    kind_of,
    repeats_elements,
    small_exponent,
)
from symtensor.codegen.lower.ownership import Ownership
from symtensor.expr.graph import Result, region, users_of
from symtensor.expr.node import Binder, Expr, Node
from symtensor.expr.primitives.checks import CheckedIndex, NonNegative
from symtensor.expr.primitives.elementwise import CHEAP, SLOW, Elementwise
from symtensor.expr.primitives.gathering import Gather
from symtensor.expr.primitives.shapes import without_ones
from symtensor.expr.size import computed_in
from symtensor.loop.writes import Handover, base_of, is_update

_ONCE, _SEVERAL, _REPEATEDLY, _IN_MEMORY = range(4)


@dataclass(eq=False)
class Task:
    """One output of a kernel, which walks the elements of `source`.

    It computes `node` (a root, a reduction or, with a `piece`, part of a join), or else it copies
    `source` to result number `piece` of the region.
    """

    source: Expr
    node: Expr | None
    piece: int = 0


@dataclass(eq=False)
class Group:
    """The tasks of one kernel."""

    tasks: list[Task] = field(default_factory=list)


def _cost(x: Expr) -> int:
    if (exponent := small_exponent(x)) is not None:
        return SLOW if exponent < 0 else 2 * CHEAP
    return x.op.row.cost if isinstance(x.op, Elementwise) else CHEAP


class Plan:
    """The order in which a region's nodes are emitted.

    `placed` are the positions of the results that must end up in memory which the caller has
    chosen. `carries` maps parameters to the results that may be written over them. `lent`
    is memory that the region may write, and in which it is to leave some more of its results.
    It may also write over the `spare` parameters.
    """

    def __init__(
        self,
        results: Sequence[Expr],
        binder: Binder | None,
        placed: Sequence[int],
        carries: Mapping[Expr, int],
        lent: Sequence[Handover] = (),
        spare: Sequence[Expr] = (),
    ) -> None:
        self.results = results
        self.nodes = region(results, binder)
        self.kinds = {node: kind_of(node) for node in self.nodes}
        self.users = users_of(self.nodes)
        self._result_positions: dict[Node, list[int]] = {}
        for i, result in enumerate(results):
            self._result_positions.setdefault(result, []).append(i)
        #: Nodes that are computed straight into the place of a result.
        self.claims: dict[Expr, int] = {}
        self._returned = {base_of(results[i]) for way in lent for i in way.positions}
        copies = [i for i in placed if not is_tile(results[i]) and not self._claim(i)]
        self._demand = self._demands(copies)
        self.roots = self._choose_roots()
        #: Views that are copied, as their array is written before they are used.
        self.copied: set[Expr] = set()
        self.ownership = Ownership(self, lent, [x for x in spare if x in carries])
        self.steps: list[Node | Group] = []
        self._group_of: dict[Any, list[Group]] = {}
        self._schedule(copies)
        self._position = {step: i for i, step in enumerate(self.steps)}
        #: Roots that something outside their own kernel reads.
        self.stored = {x for x in self.roots if self._is_read_later(x)}
        self.ownership.grant()
        self.in_place = {param for param, i in carries.items() if self._stays_in_place(param, i)}

    def _claim(self, position: int) -> bool:
        x = self.results[position]
        while self.kinds.get(x) is Kind.VIEW and _keeps_layout(x):
            x = x.inputs[0]
        kind = self.kinds.get(x)
        is_made_here = kind not in (None, Kind.GIVEN, Kind.VIEW) or (
            kind is Kind.GIVEN and isinstance(x.op, Result)
        )
        if not is_made_here or x in self.claims or is_tile(x) or x.has_effect:
            return False
        if x in self._returned:
            return False
        self.claims[x] = position
        return True

    def _demands(self, copies: Sequence[int]) -> dict[Node, int]:
        """How each node is needed, seen through the views of it."""
        demand: dict[Node, int] = dict.fromkeys([*self.claims, *self._returned], _IN_MEMORY)

        def need(x: Node, how: int) -> None:
            demand[x] = max(how, demand[x], _SEVERAL) if x in demand else how

        for i in copies:
            need(self.results[i], _ONCE)
        for node in reversed(self.nodes):
            kind = self.kinds[node]
            if isinstance(node, Expr) and is_tile(node) and kind is Kind.POINTWISE:
                need(node, _REPEATEDLY if node.inputs else _IN_MEMORY)  # so it is a root
            for position, dep in enumerate(node.deps):
                need(dep, self._how_used(node, position, demand.get(node, _ONCE)))
        return demand

    def _how_used(self, node: Node, position: int, own: int) -> int:
        kind = self.kinds[node]
        if not isinstance(node, Expr) or position >= len(node.inputs):
            return _IN_MEMORY
        if kind is Kind.VIEW and is_index_map(node) and not is_tile(node):
            return max(own, _REPEATEDLY) if repeats_elements(node) else own
        if kind in (Kind.POINTWISE, Kind.REDUCE, Kind.JOIN) or is_update(node):
            return _ONCE
        is_index = isinstance(node.op, Gather) and position > 0
        return _ONCE if is_index or isinstance(node.op, CheckedIndex | NonNegative) else _IN_MEMORY

    def _choose_roots(self) -> set[Node]:
        roots: set[Node] = set()
        cost: dict[Node, int] = {}
        for node in self.nodes:
            kind = self.kinds[node]
            if not isinstance(node, Expr) or kind not in (Kind.POINTWISE, Kind.VIEW):
                continue
            total = sum(cost.get(x, 0) for x in dict.fromkeys(node.inputs))
            if kind is Kind.POINTWISE:
                total += _cost(node)
                limits = {_ONCE: costs.FUSED_COST, _SEVERAL: costs.REDO_COST}
                demand = self._demand[node]
                if total > limits.get(demand, 0) and (node.inputs or demand == _IN_MEMORY):
                    roots.add(node)
                    continue
            if not is_tile(node) and (kind is Kind.POINTWISE or is_index_map(node)):
                cost[node] = total
        return roots

    def store(self, x: Expr) -> None:
        """Give memory of its own to a node that had none."""
        self._demand[x] = _IN_MEMORY
        if self.kinds[x] is Kind.VIEW:
            self.kinds[x] = Kind.STATEMENT
            self.copied.add(x)
        elif x not in self.copied:
            self.roots.add(x)

    def is_virtual(self, x: Node) -> bool:
        """Whether the users of `x` read what `x` reads, as it has no memory or register itself."""
        return isinstance(x, Expr) and self._is_inlinable(x) and x not in self.roots

    def _is_inlinable(self, x: Expr) -> bool:
        return self.kinds.get(x) in (Kind.POINTWISE, Kind.VIEW) and not is_tile(x)

    def _keeps_positions(self, x: Expr) -> bool:
        return self.kinds[x] is Kind.POINTWISE or is_relabelling(x)

    def _schedule(self, copies: Sequence[int]) -> None:
        # For each node: the phase of the last kernel it needs element for element, and the
        # first phase in which everything else it needs is complete.
        needs: dict[Node, tuple[int, int]] = {}
        order: list[tuple[int, Node | Group]] = []
        groups: dict[tuple[Any, ...], Group] = {}

        def joined(deps: Sequence[Node]) -> tuple[int, int]:
            pairs = [(-1, 0), *(needs[dep] for dep in deps if dep in needs)]
            return max(pair[0] for pair in pairs), max(pair[1] for pair in pairs)

        def add(task: Task, deps: Sequence[Node], key: Any) -> int:
            phase = max(joined(deps)) | 1
            shape = without_ones(task.source.shape)
            if (phase, shape) not in groups:
                groups[phase, shape] = Group()
                order.append((phase, groups[phase, shape]))
            groups[phase, shape].tasks.append(task)
            self._group_of.setdefault(key, []).append(groups[phase, shape])
            return phase

        def after_readers(x: Expr) -> int:
            """The first phase in which all that is ready to read `x` has done so."""
            readings = [y for y in self.ownership.readings(x) if y in needs or y not in self.kinds]
            positions = (i for y in readings for i in self._result_positions.get(y, ()))
            phases = [copy(i) for i in positions if i in copies]
            fusable, complete = joined([z for y in readings for z in self.users.get(y, ())])
            return max(complete, 1 + max([fusable, *phases]))

        @functools.cache
        def copy(i: int) -> int:
            return add(Task(self.results[i], None, i), [self.results[i]], i)

        # The order decides which more nodes are stored, and so must be complete first.
        for node in list(self.ownership.in_order()):
            kind, (fusable, complete) = self.kinds[node], joined(node.deps)
            if isinstance(node, Expr) and node in self.roots:
                needs[node] = (add(Task(node, node), node.deps, node), 0)
            elif isinstance(node, Expr) and kind in (Kind.REDUCE, Kind.JOIN):
                tasks = [Task(x, node, i) for i, x in enumerate(node.inputs)]
                # Every piece needs the size of the whole.
                sizes = computed_in(node.shape)
                needs[node] = (-1, 1 + max(add(t, [t.source, *sizes], node) for t in tasks))
            elif isinstance(node, Expr) and self.is_virtual(node):
                if not self._keeps_positions(node):
                    fusable, complete = -1, max(fusable + 1, complete)
                needs[node] = (fusable, complete)
                order.append((complete, node))
            else:
                wanted = self.ownership.wanted_by(node)
                phase = max(fusable + 1, complete, *map(after_readers, wanted))
                needs[node] = (-1, phase)
                order.append((phase, node))
        for i in copies:
            copy(i)
        self.steps = [step for _, step in sorted(order, key=lambda pair: pair[0])]

    def _readers(self, x: Node) -> Iterator[tuple[Node | Group | None, bool]]:
        """The steps that read `x`, and whether element for element. None is the region's end."""
        pending, seen = [(x, True)], set()
        while pending:
            node, aligned = pending.pop()
            for i in self._result_positions.get(node, ()):
                yield from ((group, aligned) for group in self._group_of.get(i, [None]))
            for user in self.users.get(node, ()):
                if not self.is_virtual(user):
                    yield from ((step, aligned) for step in self._group_of.get(user, [user]))
                    continue
                assert isinstance(user, Expr)
                if (item := (user, aligned and self._keeps_positions(user))) not in seen:
                    seen.add(item)
                    pending.append(item)

    def _is_read_later(self, root: Node) -> bool:
        (own,) = self._group_of[root]
        is_read = any(step is not own for step, _ in self._readers(root))
        return is_read or self._demand[root] == _IN_MEMORY

    def _is_done_with(self, x: Node, step: Node | Group) -> bool:
        """Whether `step` may write over `x`: a kernel may still read it element for element."""
        for reader, aligned in self._readers(x):
            if reader is None or self._position[reader] > self._position[step]:
                return False
            if reader is step and not aligned:
                return False
        return True

    def is_read_by(self, arrays: Iterable[Expr], step: Node) -> bool:
        """Whether nothing reads `arrays` after `step`."""
        readers = (reader for x in arrays for reader, _ in self._readers(x))
        return all(x is not None and self._position[x] <= self._position[step] for x in readers)

    def _stays_in_place(self, param: Expr, position: int) -> bool:
        x = next((x for x, claimed in self.claims.items() if claimed == position), None)
        if x is None or param not in self.kinds:
            return False
        x = self.ownership.first_version(x)
        if self.kinds[x] is Kind.GIVEN:
            return False
        writer = min(self._group_of.get(x, [x]), key=self._position.__getitem__)
        is_aligned = x in self.roots and without_ones(x.shape) == without_ones(param.shape)
        later = (y for y in self.ownership.overwritten if self.ownership.first_version(y) is param)
        versions = [param, *later]
        reads_itself = any(reader is writer for y in versions for reader, _ in self._readers(y))
        is_done = all(self._is_done_with(y, writer) for y in versions)
        return is_done and (is_aligned or not reads_itself)


def _keeps_layout(x: Expr) -> bool:
    return len(x.deps) == 1 and (is_relabelling(x) or x.op.name == "reshape")
