"""Lowering loops and branches. Small carries live in registers and the others in workspace."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from symtensor import costs
from symtensor.codegen.ir import (
    Assign,
    Break,
    For,
    If,
    Index,
    Local,
    Parallel,
    Repeat,
    View,
)
from symtensor.codegen.lower import values, views
from symtensor.codegen.lower.fusion import Plan
from symtensor.codegen.lower.hints import hint
from symtensor.codegen.lower.kinds import is_tile, tile_shape
from symtensor.codegen.lower.regions import lower_region
from symtensor.codegen.lower.scope import Destination, Scope
from symtensor.expr.dtypes import INT64
from symtensor.expr.graph import Body, Compound, region
from symtensor.expr.node import Expr
from symtensor.expr.origin import DerivativeOrigin
from symtensor.expr.primitives.markers import is_unset
from symtensor.expr.size import Dim, computed_in, floor_divide, maximum, minimum
from symtensor.loop.control import Cond, While
from symtensor.loop.loop import Counting, Loop
from symtensor.loop.recording import Recording
from symtensor.loop.writes import Handover, base_of, carries_of, handovers_of_loop, replaced_carries

#: The emitted source need not say what a buffer of fewer elements is for.
_SURE_TO_FIT = 2**20
#: A counter that starts further from 0 might overflow in an offset.
_FARTHEST_COUNTER = 2**16


def lower_compound(scope: Scope, plan: Plan, node: Compound) -> None:
    """Emit a loop or a branch of the region that `plan` is for."""
    granted = plan.ownership.granted.get(node, [])
    if isinstance(node, Loop):
        _lower_loop(scope, node, granted)
    elif isinstance(node, Recording):
        _lower_recording(scope, node)
    elif isinstance(node, While):
        _lower_while(scope, node, granted, {})
    else:
        assert isinstance(node, Cond)
        _lower_cond(scope, node, granted)


def _plan_with_loans(
    lent: Sequence[Handover], plan_for: Callable[[Sequence[Handover]], Plan]
) -> tuple[Plan, Sequence[Handover]]:
    """The plan of a body, and those of the `lent` handovers that it can return in place."""
    while True:
        plan = plan_for(lent)
        returned = [way for i, way in enumerate(lent) if plan.ownership.is_returned(lent, i)]
        if len(returned) == len(lent):
            return plan, lent
        lent = returned


def _positions(ways: Sequence[Handover]) -> set[int]:
    return {i for way in ways for i in way.positions}


def _loans(loop: Loop | While) -> list[Handover]:
    """The carries that steps may write in place."""
    params = [carry.param for carry in carries_of(loop)]
    ways = (
        way.positions for way in handovers_of_loop(loop) if not is_tile(params[way.positions[0]])
    )
    return [Handover(tuple(params[i] for i in positions), positions) for positions in ways]


def _fixed(view: View) -> Destination:
    return lambda: view


def _deliver(scope: Scope, result: Expr, view: View) -> None:
    """A result is in `view`. If the region has another place for it, it is copied there."""
    if result in scope.destinations:
        if view != scope.place(result):
            scope.copy(view, scope.place(result), result.origin)
    else:
        scope.views[result] = view


class _State:
    """The carries of one loop: where each is now, and where the step puts the next one."""

    def __init__(self, scope: Scope, loop: Loop | While, granted: Sequence[Handover]) -> None:
        self.scope, self.carries = scope, carries_of(loop)
        self.finals = loop.results[: len(self.carries)]
        #: The memory of first values that the loop may write, and must leave its results in.
        self.given = _memory_of(scope, granted)
        #: Where in their buffer the arrays are that change places.
        self.offsets: dict[int, Local] = {}
        self.registers: dict[Expr, Local] = {}
        self.now: dict[Expr, View] = {}
        self.places: dict[int, Destination] = {}
        self.halves: list[tuple[Local, Dim]] = []

    def start(self, position: int, in_place: bool) -> None:
        """Give a carry its registers or workspace, and its first value."""
        scope, (param, init, _) = self.scope, self.carries[position]
        if is_tile(param):
            self.registers[param] = scope.assign(_name(param), scope.tile(init), is_named=True)
            return
        memory = scope.allocate(_name(param), param.dtype, (1 if in_place else 2, *param.shape))
        scope.put(init, views.indexed(memory, [0]))
        half: Dim = 0
        if not in_place:
            local = scope.assign(f"{_name(param)}_half", Index(0), is_named=True)
            self.halves.append((local, half := local.dim))
        self.now[param] = views.indexed(memory, [half])
        self.places[position] = _fixed(views.indexed(memory, [0 if in_place else 1 - half]))

    def lend(self, positions: Sequence[int]) -> None:
        """Give memory and first values to carries that the steps write in place."""
        scope, (first, *others) = self.scope, positions
        param = self.carries[first].param
        if first in self.given:
            memory = [self.given.pop(i) for i in positions]
        else:
            if not others and self.finals[first] in scope.destinations:
                memory = [scope.place(self.finals[first])]
            else:
                whole = scope.allocate(_name(param), param.dtype, (len(positions), *param.shape))
                memory = [views.indexed(whole, [i]) for i in range(len(positions))]
            for i, view in zip(positions, memory, strict=True):
                scope.put(self.carries[i].init, view)
        for i, view in zip(positions, memory, strict=True):
            param, offset = self.carries[i].param, view.offset
            if others:
                self.offsets[i] = scope.assign(f"{_name(param)}_at", Index(offset), is_named=True)
                offset = self.offsets[i].dim
            self.now[param] = views.dense(view.buffer, offset, scope.shape(param.shape))

    def enter(self, inner: Scope, params: Sequence[Expr]) -> None:
        """Let `params` stand for the carries in a body."""
        for param, carry in zip(params, self.carries, strict=True):
            if carry.param in self.registers:
                inner.tiles[param] = self.registers[carry.param]
            else:
                inner.views[param] = self.now[carry.param]

    def advance(self, inner: Scope) -> None:
        """End a step. All new values are read before any is assigned, so carries may swap."""
        held = [carry for carry in self.carries if carry.param in self.registers]
        nexts = {c.param: inner.assign(f"{_name(c.param)}_new", inner.tile(c.next)) for c in held}
        # What no other carry reads goes first, which lets most of the copies be inlined.
        readers = dict.fromkeys(nexts, 0)
        for carry in held[:32]:
            for node in region([carry.next], inner.binder):
                if node in readers:
                    readers[node] += 1  # type: ignore[index]
        for param in sorted(nexts, key=readers.__getitem__):
            inner.block.append(Assign(self.registers[param], nexts[param], param.note))
        inner.block += [Assign(local, Index(1 - half)) for local, half in self.halves]
        moved = {
            local: inner.assign(f"{local.name}_next", _offset(inner, self.carries[i].next))
            for i, local in self.offsets.items()
        }
        inner.block += [Assign(local, new) for local, new in moved.items()]

    def finish(self) -> None:
        for i, (carry, final) in enumerate(zip(self.carries, self.finals, strict=True)):
            if carry.param in self.registers:
                self.scope.define(final, self.registers[carry.param])
            elif i in self.given:
                self.scope.take_over(final, self.given[i])
                self.scope.copy(self.now[carry.param], self.scope.view(final), final.origin)
            else:
                _deliver(self.scope, final, self.now[carry.param])


def _memory_of(scope: Scope, granted: Sequence[Handover]) -> dict[int, View]:
    pairs = (pair for way in granted for pair in zip(way.positions, way.sources, strict=True))
    return {i: scope.view(x) for i, x in pairs}


def _offset(scope: Scope, x: Expr) -> Index:
    return Index(scope.view(base_of(x)).offset)


def _name(param: Expr) -> str:
    return hint(param)


def _spelled(length: Dim) -> str:
    return "a computed number of steps" if computed_in([length]) else str(length)


def _counting(loop: Loop, is_parallel: bool) -> Counting:
    """How the emitted loop counts. Threads share out steps that are numbered from 0."""
    own = loop.header.counting
    if own is None:
        return Counting(loop.index.name or "t", 0)
    is_shifted = own.lowest or own.descends
    if (is_parallel and is_shifted) or abs(own.lowest) > _FARTHEST_COUNTER:
        return Counting(f"{own.name}_step", 0)
    return own


def _lower_loop(scope: Scope, loop: Loop, granted: Sequence[Handover]) -> None:
    count, length = len(loop.carries), scope.dim(loop.length)
    scope.next_loop = f"{loop.name!r} (at {loop.origin})"
    is_parallel = not loop.carries and not loop.has_effect and scope.outer is None
    counting = _counting(loop, is_parallel)
    index = Local(counting.name, INT64)
    # The loop counts as the user's does, and `at` is the position in its sequences.
    at = index.dim - counting.lowest
    at = length - 1 - at if counting.descends else at
    step = index if at == index.dim else Index(at)
    inner = Scope(scope, loop.body.binder, (loop.name, step))
    inner.tiles[loop.index], inner.counter = step, (loop.index, loop.length)
    for param, sequence in loop.feeds:
        inner.views[param] = views.indexed(scope.view(sequence), [at])
        if isinstance(sequence.origin, DerivativeOrigin) and sequence.inputs:
            inner.lines[param] = sequence.origin
    stacked = dict(zip(loop.outputs, loop.fors, strict=True))
    recorded = _recorded_carries(scope, loop, stacked)
    shared = {y for i in recorded for y in (loop.carries[i].param, loop.carries[i].next)}
    outputs = [i for i, y in enumerate(loop.outputs, count) if y not in shared]
    in_memory = [i for i, c in enumerate(loop.carries) if not is_tile(c.param) or i in recorded]
    results = [*loop.body.results[:count], *(loop.body.results[i] for i in outputs)]

    def plan_for(lent: Sequence[Handover]) -> Plan:
        placed = [i for i in in_memory if i not in _positions(lent)]
        overwritable = {loop.carries[i].param: i for i in placed if i not in recorded}
        placed += range(count, len(results))
        return Plan(results, loop.body.binder, placed, overwritable, lent, replaced_carries(loop))

    plan, lent = _plan_with_loans(_loans(loop), plan_for)
    state, histories = _State(scope, loop, granted), {}
    for way in lent:
        state.lend(way.positions)
    before, after = (1, 0) if loop.header.reverse else (0, 1)
    for i, (param, init, _) in enumerate(loop.carries):
        if param not in state.now and (i not in recorded or is_tile(param)):
            state.start(i, param in plan.in_place)
        if i in recorded:
            shape = (loop.length + 1, *param.shape)
            histories[i] = history = scope.allocate(f"{_name(param)}_history", param.dtype, shape)
            scope.put(init, views.indexed(history, [before * length]))
            state.now[param] = views.indexed(history, [at + before])
            state.places[i] = _fixed(views.indexed(history, [at + after]))
    for position, i in enumerate(outputs, count):
        state.places[position] = _fixed(views.indexed(scope.place(loop.results[i]), [at]))
    tapes = (state.now[c.param] for c in loop.carries if is_unset(c.init) and c.param in state.now)
    for view in [*histories.values(), *(scope.place(loop.results[i]) for i in outputs), *tapes]:
        if not isinstance(size := view.buffer.size, int) or size >= _SURE_TO_FIT:
            view.buffer.keeper = view.buffer.keeper or f"the steps of {scope.next_loop}"
    state.enter(inner, [carry.param for carry in loop.carries])
    lower_region(inner, plan, state.places, lower_compound)
    scope.next_loop = "a loop"
    state.advance(inner)

    if is_parallel:
        title = f"{loop.name}: each of {_spelled(length)}"
        parallel = Parallel(
            index, length, inner.block, inner.scratch, loop.name, title, loop.origin
        )
        scope.block.append(parallel)
    else:
        reverse = loop.header.reverse
        title = f"{loop.name}: {'backward' if reverse else 'forward'} over {_spelled(length)}"
        start, descends = counting.lowest, reverse != counting.descends
        steps = For(index, start + length, inner.block, start, 1, descends, title, loop.origin)
        steps.polls = steps.is_step = True
        steps.private, steps.derivations = inner.scratch, loop.header.derivations
        scope.block.append(steps)
    for i, history in histories.items():
        param, _, new = loop.carries[i]
        state.now[param] = views.indexed(history, [after * length])
        for y, first in ((param, before), (new, after)):
            if y in stacked:
                _deliver(scope, stacked[y], views.rows(history, first, length))
    state.finish()


def _recorded_carries(scope: Scope, loop: Loop, stacked: dict[Expr, Expr]) -> set[int]:
    """Carries with one history, a row longer than the loop, for both their old and new values."""
    recorded: set[int] = set()
    taken: set[Expr] = set()
    for i, (param, _, new) in enumerate(loop.carries):
        kept = [y for y in (param, new) if y in stacked and stacked[y] not in scope.destinations]
        saves_work = len(kept) == 2 or (kept and not is_tile(param))
        if saves_work and taken.isdisjoint((param, new)) and param is not new:
            recorded.add(i)
            taken.update((param, new))
    return recorded


def _lower_recording(scope: Scope, loop: Recording) -> None:
    """The records get room by a guess. If there turn out to be more, the loop runs again."""
    shapes = [scope.shape(x.shape) for x in loop.records]
    width = maximum(scope.dim(sum(x.size for x in loop.records)), 1)
    guess = maximum(floor_divide(costs.RECORDED_ELEMENTS, width), costs.RECORDED_STEPS)
    room = scope.assign("room", Index(guess), is_named=True)
    start, count = len(scope.block), len(loop.inits)
    # The records that find no room all go to one spare row.
    stacks = [
        views.whole(scope.buffer(f"{hint(x)}_record", x.dtype, (room.dim + 1, *shape)))
        for x, shape in zip(loop.records, shapes, strict=True)
    ]
    rows, row = scope.assign("rows", Index(0), is_named=True), Local("row", INT64, is_named=True)
    scope.block.append(Assign(row, Index(0)))

    def end_step(step: Scope) -> None:
        more = [Assign(rows, Index(rows.dim + 1)), Assign(row, Index(minimum(rows.dim, room.dim)))]
        step.block.append(If(step.tile(loop.is_kept), [*more]))

    places = (_fixed(views.indexed(stack, [row.dim])) for stack in stacks)
    _lower_while(scope, loop, [], dict(enumerate(places, count + 1)), end_step)
    fits = If(values.elementwise("less_equal", rows, room), [Break()])
    attempt = [*scope.block[start:], fits, Assign(room, rows)]
    scope.block[start:] = [Repeat(attempt, "until the records fit", loop.origin, room)]
    scope.define(loop.results[count + 1], rows)
    for result, stack in zip(loop.results[count + 2 :], stacks, strict=True):
        _deliver(scope, result, views.rows(stack, 0, rows.dim))


def _lower_while(
    scope: Scope,
    loop: While,
    granted: Sequence[Handover],
    records: dict[int, Destination],
    end_step: Callable[[Scope], None] = lambda _: None,
) -> None:
    state = _State(scope, loop, granted)

    def plan_for(lent: Sequence[Handover]) -> Plan:
        others = (item for item in enumerate(state.carries) if item[0] not in _positions(lent))
        placed = {carry.param: i for i, carry in others if not is_tile(carry.param)}
        return Plan(loop.step.results, loop.step.binder, [*placed.values(), *records], placed, lent)

    plan, lent = _plan_with_loans(_loans(loop), plan_for)
    for way in lent:
        state.lend(way.positions)
    for i, carry in enumerate(state.carries):
        if carry.param not in state.now:
            state.start(i, carry.param in plan.in_place)
    steps = scope.assign("steps", Index(0), is_named=True)

    def enter(body: Body) -> Scope:
        inner = Scope(scope, body.binder, (loop.name, steps))
        inner.tiles[body.params[0]] = steps
        state.enter(inner, body.params[1:])
        return inner

    test = enter(loop.test)
    lower_region(test, Plan(loop.test.results, loop.test.binder, [], {}), {}, lower_compound)
    test.block.append(If(values.elementwise("invert", test.tile(loop.test.results[0])), [Break()]))
    if loop.limit is not None:
        is_spent = values.elementwise("greater_equal", steps, scope.tile(loop.limit))
        test.fail_if(is_spent, scope.failure(RuntimeError, loop.failure, [steps], loop.origin))
    step = enter(loop.step)
    lower_region(step, plan, state.places | records, lower_compound)
    end_step(step)
    state.advance(step)
    step.block.append(Assign(steps, Index(steps.dim + 1)))
    scope.block.append(Repeat([*test.block, *step.block], loop.name, loop.origin))
    state.finish()
    scope.define(loop.results[len(loop.inits)], steps)


def _lower_cond(scope: Scope, node: Cond, granted: Sequence[Handover]) -> None:
    given = _memory_of(scope, granted)
    swapped = _positions([way for way in granted if len(way.positions) > 1])
    registers: dict[int, Local] = {}
    offsets: dict[int, Local] = {}
    places: dict[int, Destination] = {}
    for i, result in enumerate(node.results):
        if is_tile(result):
            registers[i] = Local(hint(result), result.dtype, tile_shape(result), is_named=True)
        elif i in swapped:
            offsets[i] = Local(f"{hint(result)}_at", INT64, is_named=True)
            scope.take_over(result, View(given[i].buffer, offsets[i].dim))
        elif i in given:
            scope.take_over(result, given[i])
        else:
            places[i] = _fixed(scope.place(result))
    blocks = []
    for body in node.bodies:
        inner = Scope(scope, body.binder)
        ends = _lower_branch(inner, body, places, granted)
        inner.block += [Assign(local, ends[i]) for i, local in offsets.items()]
        for i, local in registers.items():
            inner.block.append(Assign(local, inner.tile(body.results[i]), node.results[i].note))
        blocks.append(inner.block)
    scope.block.append(If(scope.tile(node.predicate), blocks[0], blocks[1], "cond", node.origin))
    scope.tiles.update((node.results[i], local) for i, local in registers.items())


def _lower_branch(
    scope: Scope, body: Body, places: dict[int, Destination], granted: Sequence[Handover]
) -> dict[int, Index]:
    """Emit a branch, and return where the results of the `granted` handovers are in their memory.

    Those that it cannot write in place are computed aside, and copied there at its end.
    """
    given = _memory_of(scope, granted)

    def plan_for(lent: Sequence[Handover]) -> Plan:
        placed = [*places, *(i for i in given if i not in _positions(lent))]
        return Plan(body.results, body.binder, placed, {}, lent)

    plan, lent = _plan_with_loans(granted, plan_for)
    aside = {
        i: scope.allocate(hint(x), x.dtype, x.shape)
        for i, x in enumerate(body.results)
        if i in given and i not in _positions(lent)
    }
    lower_region(scope, plan, places | {i: _fixed(x) for i, x in aside.items()}, lower_compound)
    for i, view in aside.items():
        target = views.dense(given[i].buffer, given[i].offset, view.shape)
        scope.copy(view, target, body.results[i].origin)
    return {
        i: Index(given[i].offset) if i in aside else _offset(scope, body.results[i]) for i in given
    }
