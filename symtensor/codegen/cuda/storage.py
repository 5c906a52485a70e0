"""Finishing launches: where locals wait between them, shared memory, barriers and guards."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from symtensor.codegen import ir
from symtensor.codegen.cuda.steps import Builtin, Fetch, Launch, Section, Step, Team
from symtensor.codegen.lower import values, views
from symtensor.codegen.tidy.inlining import clean
from symtensor.codegen.tidy.variables import merge_variables
from symtensor.expr.dtypes import DType
from symtensor.expr.size import count

_SHARED_BYTES = 32 * 1024

Locals = dict[ir.Local, None]


def launches_in(steps: list[Step]) -> list[Launch]:
    """Every launch of a driver, in order."""
    return [step for step in ir.walk(steps) if isinstance(step, Launch)]


def finish(steps: list[Step], known: set[ir.Local]) -> None:
    """Make each launch a complete kernel. The driver passes it the `known` locals."""
    launches = launches_in(steps)
    _hand_over_locals(steps, known)
    for launch in launches:
        clean(launch.body)
        merge_variables(launch.body)
    _choose_shared_memory(steps)
    for launch in launches:
        if launch.is_cooperative:
            launch.body = _Hazards().with_barriers(launch.body)
    _guard(steps, may_have_failed=False)


def flow(block: Iterable[ir.Statement]) -> tuple[Locals, set[ir.Local]]:
    """The locals that a block may read before it assigns them, and those it is sure to assign."""
    needed: Locals = {}
    assigned: set[ir.Local] = set()
    for s in block:
        wanted = [x for x in ir.reads(s) if isinstance(x, ir.Local) and not isinstance(x, Builtin)]
        own = {x for x in ir.writes(s) if isinstance(x, ir.Local)}
        inner = [flow(part) for part in ir.blocks_of(s)]
        wanted += [x for found, _ in inner for x in found if x not in own]
        needed.update((x, None) for x in wanted if x not in assigned)
        if isinstance(s, ir.If):
            assigned |= inner[0][1] & inner[1][1]
        elif not inner:
            assigned |= own
    return needed, assigned


def _hand_over_locals(steps: list[Step], known: set[ir.Local]) -> None:
    """Keep the locals that outlive their launch in memory, in one buffer for each dtype."""
    flows = {launch: flow(launch.body) for launch in launches_in(steps)}
    fetches = [step for step in ir.walk(steps) if isinstance(step, Fetch)]
    wanted = [x for needed, _ in flows.values() for x in needed if x not in known]
    kept: dict[DType, ir.Buffer] = {}
    places: dict[ir.Local, ir.View] = {}
    for local in dict.fromkeys([*wanted, *(fetch.local for fetch in fetches)]):
        buffer = kept.setdefault(local.dtype, ir.Buffer(f"kept_{local.dtype}", local.dtype, (0,)))
        places[local] = views.dense(buffer, buffer.size, local.shape)  # type: ignore[arg-type]
        buffer.shape = (buffer.size + count(local.shape),)  # type: ignore[arg-type]
    for fetch in fetches:
        fetch.view = places[fetch.local]
    for launch, (needed, assigned) in flows.items():
        written = dict.fromkeys(x for s in ir.walk(launch.body) for x in ir.writes(s))
        saved = [x for x in written if isinstance(x, ir.Local) and x in places]
        loaded = dict.fromkeys([*needed, *(x for x in saved if x not in assigned)])
        launch.body[:0] = [ir.Assign(x, ir.Load(places[x])) for x in loaded if x in places]
        launch.body += [ir.Store(places[x], x) for x in saved]


def _choose_shared_memory(steps: list[Step]) -> None:
    """Small buffers that only one block ever sees go to shared memory."""
    users = Counter(x for step in ir.walk(steps) for x in buffers_of(step))
    for launch in launches_in(steps):
        if not launch.is_cooperative:
            continue
        # State that outlives one run of a launch was initialised by another.
        own = [x for x in buffers_of(launch) if users[x] == 1 and x.role == "scratch"]
        room = _SHARED_BYTES
        for buffer in list(launch.pools) if launch.position else own:
            size = buffer.size
            if isinstance(size, int) and 0 < size * buffer.dtype.itemsize <= room:
                room -= size * buffer.dtype.itemsize + 8
                launch.shared.append(buffer)
                launch.pools.pop(buffer, None)


def buffers_of(step: Step) -> list[ir.Buffer]:
    """The memory that the driver passes to one step, apart from the steps inside it."""
    if isinstance(step, Launch):
        used = (x for x in ir.touched(step.body) if isinstance(x, ir.Buffer))
        return [step.pools.get(x, x) for x in used if x not in step.shared]
    found = ir.mentioned(list(vars(getattr(step, "first", step)).values()))
    return [] if isinstance(step, ir.Allocate) else [x for x in found if isinstance(x, ir.Buffer)]


def can_fail(launch: Launch) -> bool:
    """Whether a kernel may record a failure."""
    return any(isinstance(s, ir.Fail) for s in ir.walk(launch.body))


def _guard(steps: list[Step], may_have_failed: bool) -> None:
    """Make launches do nothing after a failure, which the driver learns of only at the end."""
    for step in steps:
        fails = any(map(can_fail, launches_in([step])))
        if isinstance(step, Launch):
            step.is_guarded = may_have_failed
        for inner in ir.blocks_of(step):
            _guard(inner, may_have_failed or fails)
        may_have_failed |= fails


class _Hazards:
    """The buffers that the threads of a block have read and written since their last barrier."""

    def __init__(self) -> None:
        self.read: set[ir.Buffer] = set()
        self.written: set[ir.Buffer] = set()

    @staticmethod
    def of(statements: Iterable[ir.Statement]) -> _Hazards:
        found = _Hazards()
        for s in statements:
            found.read.update(x for x in ir.reads(s) if isinstance(x, ir.Buffer))
            found.written.update(x for x in ir.writes(s) if isinstance(x, ir.Buffer))
        return found

    def include(self, other: _Hazards) -> None:
        self.read |= other.read
        self.written |= other.written

    def barrier_before(self, other: _Hazards) -> list[ir.Statement]:
        if not (self.written & (other.read | other.written) or self.read & other.written):
            return []
        self.read, self.written = set(), set()
        return [ir.Routine("__syncthreads", ())]

    def with_barriers(self, block: list[ir.Statement]) -> list[ir.Statement]:
        """The block, with barriers wherever they are needed, and one thread making each store."""
        result: list[ir.Statement] = []
        for s in block:
            whole = _Hazards.of(ir.walk([s]))
            result += self.barrier_before(whole)
            if isinstance(s, ir.Store):
                is_first = values.elementwise("equal", ir.Index(Team.BLOCK.rank), ir.Index(0))
                s = ir.If(is_first, [s])
            elif not isinstance(s, Section):
                for inner in ir.blocks_of(s):
                    # The statement itself may have read memory, for a condition.
                    pending = _Hazards.of([s])
                    inner[:] = pending.with_barriers(inner)
                    inner += [] if isinstance(s, ir.If) else pending.barrier_before(whole)
            self.include(whole)
            result.append(s)
        return result
