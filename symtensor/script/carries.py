"""Tracing the step of a loop until it is known what passes from step to step, and in what types."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from symtensor.expr import size as sizes
from symtensor.expr.graph import Body
from symtensor.expr.inequalities import counting as in_range
from symtensor.expr.leaves import as_expr, parameter
from symtensor.expr.node import Expr
from symtensor.expr.origin import building_for
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.gathering import Scatter
from symtensor.expr.primitives.markers import copy
from symtensor.expr.primitives.shapes import filled, reshaped
from symtensor.expr.size import Computed, Dim, computed_in, of_atom
from symtensor.loop.confine import confine_traced
from symtensor.loop.control import While
from symtensor.loop.loop import Carry, Counting, Header, Loop, Step
from symtensor.loop.tracing import require_outside
from symtensor.script import counting, merging
from symtensor.script.arrays import Array, as_array
from symtensor.script.checks import Pending, require
from symtensor.script.errors import Lost, refusal
from symtensor.script.lists import Growing, Rows, agreeing, buffers_of, guard_for
from symtensor.script.memory import Buffer, root_of
from symtensor.script.merging import Fixed, Layout, Slot
from symtensor.script.scalars import as_python, is_python
from symtensor.script.state import IGNORED, UNSET, Contents, Place, Snapshot, is_unchanged, tracer

#: How many of its last items a list keeps in view while a loop appends to it.
_TAIL = 4


class Carried:
    """One loop. `run(position)` traces a step, which leaves in `going` whether another follows.

    `length` bounds the steps, unless it is None. Of the `assigned` variables, those in `before` may
    be read by the next step, and those in `after` once the loop has ended.
    """

    def __init__(self, name: str, length: Dim | None, going: Place, run: Callable[[Dim], None]):
        self.name, self.length, self.going, self.run = name, length, going, run
        self.assigned: Sequence[Place] = ()
        self.before: set[Place] = set()
        self.after: set[Place] = set()
        self.layouts: dict[Place, Layout] = {}
        #: For each list that grows, the place of its last items and how many a step appends.
        self.growing: dict[Place, tuple[Place, int]] = {}
        #: For each carried array, the older buffers and the other carried arrays that it may be.
        self.twins: dict[tuple[Place, int], set[Any]] = {}
        self.shared: set[Place] = set()
        self.since = 0

    def guess(self, written: Iterable[Place]) -> None:
        """Carry what the syntax suggests, which often saves tracing the step twice."""
        for place in self.assigned:
            slot = merging.slot_of(place.get())
            if place in self.before and slot is not None and not slot.shape:
                self.layouts[place] = slot
        for value in (place.get() for place in written):
            if type(value) is np.ndarray and value.ndim and tracer().born(root_of(value)):
                value = as_array(value)
            if isinstance(value, Array) and isinstance(value.buffer.value, Expr):
                self.layouts[value.buffer] = Slot(value.buffer.dtype, value.buffer.shape)

    def _entry(self, place: Place, value: Any) -> Any:
        """What the first step starts from, in a place that held `value`."""
        if place not in self.assigned:
            return value
        if place not in self.before:
            return IGNORED
        return Pending(IGNORED, False) if value is UNSET else value

    def trace(self) -> None:
        """Trace the step until its carries are settled."""
        guessed = set(self.layouts) - {self.going}
        while True:
            twins = tracer().twins
            count = len(twins)
            try:
                layouts = self._trace_once()
            finally:
                # The arrays of the step are gone.
                for older, newer in twins[count:]:
                    if older.born < self.since < newer.born:
                        older.twins.discard(newer)
            for place in guessed:
                if place not in self.ends:
                    del layouts[place]
            guessed = set()
            if layouts == self.layouts and not self.is_stale:
                return
            self.layouts = layouts

    def _trace_once(self) -> dict[Place, Layout]:
        active, self.step = tracer(), Step(self.name)
        index = as_python(self.step.index)
        active.counters.add(index)
        bounded = contextlib.nullcontext() if self.length is None else in_range(index, self.length)
        position = of_atom(Computed(index))
        entries = {place: self._entry(place, place.get()) for place in self.layouts}
        self.sources = self._leaves(entries)
        with active.region() as region, bounded:
            self.since, self.invariant_checks = region.start, region.invariant_checks
            region.counter = None if self.length is None else index
            for place in self.assigned:
                place.touch()
            starts = self._enter(entries)
            lists = {place: self._grow(place, position) for place in self.growing}
            self.run(position)
            changes = region.changes()
            self.ends = {
                place: place.get()
                for place in {*changes, *starts}.difference(lists)
                if place not in starts or not is_unchanged(starts[place], place.get())
                if place not in self.assigned or place in self.before or place in self.after
            }
            self.ends = dict(sorted(self.ends.items(), key=lambda pair: pair[0].order))
            entries |= {p: self._entry(p, region.old[p]) for p in self.ends if p not in entries}
            layouts, stacked = self._widened(entries)
            self.is_stale = bool(stacked) or any(
                len(x.appended) != self.growing[p][1] for p, x in lists.items()
            )
            if layouts == self.layouts and not self.is_stale:
                self._finish(starts, lists)
        for place in stacked:
            self._restart(place)
        for place, growing in lists.items():
            if len(growing.appended) != self.growing[place][1]:
                raise refusal("each step of a loop must append as many items to a list")
        return layouts

    def _leaves(self, values: dict[Place, Any]) -> dict[tuple[Place, int], Any]:
        return {
            (place, i): leaf
            for place, layout in self.layouts.items()
            for i, leaf in enumerate(merging.leaves_of(layout, values[place]))
        }

    def _slots(self) -> dict[tuple[Place, int], Slot]:
        layouts = self.layouts.items()
        return {(p, i): slot for p, x in layouts for i, slot in enumerate(merging.slots_in(x))}

    def _enter(self, entries: dict[Place, Any]) -> dict[Place, Any]:
        """Put parameters in the carried places, and return what each then holds."""
        slots = self._slots()
        self.inits = {k: merging.expression_for(slots[k], x) for k, x in self.sources.items()}
        self.params = {
            key: parameter(self.step.binder, slot.dtype, slot.shape, key[0].label.replace(" ", "_"))
            for key, slot in slots.items()
        }
        self.leaves = self._assign(self.params, lambda place: entries[place] is not IGNORED)
        return {place: place.get() for place in self.layouts}

    def _assign(self, values: dict[Any, Expr], is_kept: Callable[[Place], bool]) -> dict[Any, Any]:
        leaves = {key: merging.leaf_for(slot, values[key]) for key, slot in self._slots().items()}
        for key, twins in self.twins.items():
            if isinstance(leaves.get(key), Array):
                found = (x if isinstance(x, Buffer) else leaves.get(x) for x in twins)
                leaves[key].buffer.may_be(x.buffer for x in found if isinstance(x, Array | Buffer))
        for key, leaf in leaves.items():
            if isinstance(leaf, Array) and isinstance(self.sources[key], Array):
                leaf.buffer.is_expression = self.sources[key].buffer.is_expression
        remaining = iter(leaves.values())
        for place, layout in self.layouts.items():
            value = merging.assembled(layout, remaining, place in self.shared)
            place.set(value if is_kept(place) else IGNORED)
        return leaves

    def _widened(self, entries: dict[Place, Any]) -> tuple[dict[Place, Layout], list[Place]]:
        """The layouts that hold what the step has left, and the lists that need another form."""
        layouts = dict(self.layouts)
        stacked: list[Place] = []
        for place, end in self.ends.items():
            entry = entries[place]
            if isinstance(place, Contents) and self._needs_rows(place, entry, end):
                stacked.append(place)
                layouts.pop(place, None)
                continue
            end = self.ends[place] = agreeing(entry, end)[1]
            old = layouts.get(place, Fixed(entry))
            new = layouts[place] = merging.widened(old, end, place.label, self.since)
            sizes_inside = (y for x in merging.slots_in(new) for y in computed_in(x.shape))
            if any(self.step.binder in y.scope for y in sizes_inside):
                new = layouts[place] = Lost(
                    f"the shape of `{place.label}` varies from step to step of {{at}}"
                )
            elif isinstance(new, Lost) and not any(isinstance(x, Lost) for x in (old, entry, end)):
                # Unless it is a function or the like, a first step on its own may settle it.
                is_data = merging.slot_of(end) or merging.parts_of(end)
                if is_data or place not in self.assigned:
                    raise new.error()
            for value in (entry, end):
                for container in merging.older_containers(new, value, self.since):
                    tracer().merged[id(container)] = container
                    self.shared.add(place)
        return layouts, stacked

    def _needs_rows(self, place: Place, entry: Any, end: Any) -> bool:
        if type(place.owner) is not list or isinstance(end, Lost):
            return False
        before, after = (x.length if isinstance(x, Rows) else len(x) for x in (entry, end))
        if isinstance(count := after - before, int) and count > 0:
            self.growing[place] = Place("last"), count
            return True
        return isinstance(entry, Snapshot) and isinstance(end, Rows)

    def _restart(self, place: Place) -> None:
        value = place.get()
        if place not in self.growing:
            place.set(Rows.of(value))
            return
        if isinstance(value, Rows):
            count = next(k for k in range(_TAIL, -1, -1) if sizes.is_at_least(value.length, k))
            value = [value.row(value.length - count + i) for i in range(count)]
        self.growing[place] = Place("last", tuple(value[-_TAIL:])), self.growing[place][1]

    def _grow(self, place: Place, position: Dim) -> Growing:
        (tail, count), value = self.growing[place], place.get()
        length = value.length if isinstance(value, Rows) else len(value)
        place.set(growing := Growing(length + position * count, tail))
        return growing

    def _finish(self, starts: dict[Place, Any], lists: dict[Place, Growing]) -> None:
        """Read the step's results, and see whether its arrays are twins of any more."""
        ends, slots = self._leaves(starts | self.ends), self._slots()
        arrays = [key for key, slot in slots.items() if slot.is_array]
        keys = {self.leaves[key].buffer: key for key in arrays}
        for path in (self.sources, ends):
            buffers = {k: path[k].buffer for k in arrays if isinstance(path[k], Array)}
            for key, buffer in buffers.items():
                found: set[Any] = {
                    x for x in (buffer, *buffer.twins) if x.born < self.since and x not in keys
                }
                found |= {k for k, x in buffers.items() if k != key and x.overlaps(buffer)}
                known = self.twins.setdefault(key, set())
                # That makes no difference to a step that has written none of them.
                is_written = any(
                    x.written_at
                    for x in (
                        self.leaves[key].buffer,
                        *(y for y in found - known if isinstance(y, Buffer)),
                    )
                )
                self.is_stale |= is_written and not found <= known
                known |= found
        if not self.is_stale:
            self.nexts = {key: merging.expression_for(slots[key], x) for key, x in ends.items()}
            self.moves = {key: keys.get(ends[key].buffer) for key in arrays if _is_whole(ends[key])}
            self.appended = {place: self._appended(x, ends) for place, x in lists.items()}

    def _appended(self, growing: Growing, ends: dict[Any, Any]) -> tuple[Rows, list[Any]]:
        """What a step appends, and the carried arrays that it may be."""
        rows, buffers = Rows.of(growing.appended), buffers_of(growing.appended)
        keys = [
            key
            for key, end in ends.items()
            if isinstance(end, Array)
            and any(x.overlaps(y.buffer) for x in buffers for y in (end, self.leaves[key]))
        ]
        older = [y for x in buffers for y in (x, *x.twins) if y.born < self.since]
        if any(x in self.ends for x in older) or any(
            self.leaves[k].buffer.written_at for k in keys
        ):
            raise refusal("the list would hold one array, which changes; append a .copy() of it")
        return rows, keys

    def build(self, counter: Counting | None) -> Loop | While:
        """The node for the traced step."""
        keys = sorted(self.params, key=lambda key: key[0] is not tracer().effects)
        outputs = [rows.read() for rows, _ in self.appended.values()]
        if outputs and (self.length is None or self.going in self.layouts):
            raise refusal(
                "the size of a list that this loop appends to depends on data; make an array of "
                "the largest size with np.zeros, and count how much of it is filled"
            )
        require_outside(outputs, self.step.index, "the loop")
        params, inits, nexts = (
            [x[key] for key in keys] for x in (self.params, self.inits, self.nexts)
        )
        for rows in outputs:
            inits.append(filled(0, rows.dtype, (self.length, *rows.shape)))  # type: ignore[arg-type]
            params.append(self.step.like(inits[-1], "items"))
            nexts.append(Scatter(accumulate=False)(params[-1], rows, self.step.index))
        results, self.keys = confine_traced(nexts, self.step.index), keys
        if self.length is not None and self.going not in self.layouts:
            carries = list(map(Carry, params, inits, results))
            header = Header(self.name, self.length, counting=counter)
            return Loop(header, self.step.index, carries, [], [])
        test = Step(self.name)
        tested = {key: test.like(self.params[key], self.params[key].name) for key in keys}
        holds = tested.get((self.going, 0), as_expr(True))
        if self.length is not None:
            holds = holds & (test.index < counting.as_scalar(self.length))
        step = Body([self.step.index, *params], results)
        return While(self.name, inits, Body([test.index, *tested.values()], [holds]), step, None)

    def commit(self, results: Sequence[Expr]) -> None:
        """Give each place what it holds after the loop."""
        finals = {key: copy(x) for key, x in zip(self.keys, results, strict=False)}
        tracer().finals.update(finals.values())
        is_run = self.length is None and self.going.value is True
        is_run = is_run or (self.length is not None and counting.is_at_least(self.length, 1))
        leaves = self._assign(finals, lambda _: True)
        for holds, error, message, origin in self.invariant_checks:
            with building_for(origin):
                require(holds if is_run else holds | (as_expr(self.length) == 0), error, message)
        length = None if self.going in self.layouts else self.length
        self._follow_rotations(
            finals, results[-1] if length is None else counting.as_scalar(length)
        )
        for place in self.layouts if is_run else ():
            if (
                isinstance(place.get(), Pending)
                and place in self.ends
                and not isinstance(self.ends[place], Pending)
            ):
                place.set(place.get().value)
        for (place, (rows, keys)), stacked in zip(
            self.appended.items(), results[len(self.keys) :], strict=False
        ):
            flat = copy(
                reshaped(stacked, (stacked.shape[0] * stacked.shape[1], *stacked.shape[2:]))
            )
            twins = [
                *(rows.guard.twins if rows.guard else ()),
                *(leaves[key].buffer for key in keys),
            ]
            new = Rows(
                as_python(flat) if is_python(rows.stacked) else flat,
                rows.container,
                guard_for(flat, twins) if twins else None,
            )
            tracer().finals.add(flat)
            old = place.get()
            place.set(
                new
                if old == Snapshot()
                else (old if isinstance(old, Rows) else Rows.of(old)).followed_by(new)
            )

    def _follow_rotations(self, finals: dict[Any, Expr], steps: Expr) -> None:
        """Where each step passes the same arrays around, their number says where each ends up."""
        receivers = {source: key for key, source in self.moves.items()}
        for key in self.moves:
            cycle: list[Any] = [key]
            while (following := receivers.get(cycle[-1])) not in (None, *cycle):
                cycle.append(following)
            buffer = self.sources[key].buffer if _is_whole(self.sources[key]) else None
            if following != key or buffer is None or not isinstance(buffer.value, Lost):
                continue
            # Nothing outside the cycle may have written it.
            older = {self.sources[x].buffer for x in cycle if _is_whole(self.sources[x])}
            others = (
                x
                for x in self.twins
                if x not in cycle and not self.twins[x].isdisjoint([buffer, *cycle])
            )
            if len(older) == len(cycle) and older.isdisjoint(buffer.twins) and not any(others):
                value = finals[key]
                for k, holder in enumerate(cycle[1:], 1):
                    value = where(steps % len(cycle) == k, finals[holder], value)
                buffer.set(value)


def _is_whole(leaf: Any) -> bool:
    return isinstance(leaf, Array) and leaf.is_same_view(Array(leaf.buffer))
