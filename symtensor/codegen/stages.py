"""Cutting a program into the functions that its driver calls, and planning their workspace."""

from __future__ import annotations

from dataclasses import dataclass, field

from symtensor import costs
from symtensor.codegen.ir import (
    Allocate,
    Assign,
    Buffer,
    Load,
    Local,
    Parallel,
    Repeat,
    Statement,
    Store,
    View,
    mentioned,
    reads,
    touched,
    walk,
    writes,
)
from symtensor.codegen.lower import views
from symtensor.expr.dtypes import DType
from symtensor.expr.size import computed_in, count, estimate


@dataclass(eq=False)
class Stage:
    """One compiled function, and the buffers that the driver allocates just before calling it.

    The sizes of those buffers depend on data that earlier stages have computed.
    """

    body: list[Statement] = field(default_factory=list)
    allocations: list[Buffer] = field(default_factory=list)
    #: Where the driver finds the locals that those sizes use.
    sizes: dict[Local, View] = field(default_factory=dict)
    #: One of those locals. The driver runs the stage again if it leaves this larger.
    room: Local | None = None

    @property
    def parallel(self) -> Parallel | None:
        return next((s for s in self.body if isinstance(s, Parallel)), None)


def cut_into_stages(block: list[Statement]) -> list[Stage]:
    """Each parallel loop is a stage, and a new one starts where the driver must allocate."""
    stages, length = [Stage()], 0
    last_use = {x: i for i, statement in enumerate(block) for x in touched([statement])}
    # A value in lanes has no fixed size, so no stage may end while one is still needed.
    lanes_live_until = -1
    for position, statement in enumerate(block):
        current = stages[-1]
        if isinstance(statement, Repeat) and statement.room is not None:
            stages += [_repeated(statement), Stage()]
            length = 0
            continue
        is_full = length > costs.LONGEST_STAGE and position > lanes_live_until
        starts_anew = isinstance(statement, Parallel) or is_full
        if isinstance(statement, Assign) and str in map(type, statement.target.shape):
            lanes_live_until = max(lanes_live_until, last_use[statement.target])
        if isinstance(statement, Allocate):
            assigned = {x for s in walk(current.body) for x in writes(s)}
            starts_anew = not assigned.isdisjoint(mentioned(statement.buffer.shape))
        if current.body and (starts_anew or isinstance(current.body[-1], Parallel)):
            stages.append(Stage())
            length = 0
        if isinstance(statement, Allocate):
            stages[-1].allocations.append(statement.buffer)
        else:
            stages[-1].body.append(statement)
            length += sum(1 for _ in walk([statement]))
    _hand_over_locals(stages)
    return stages


def _repeated(loop: Repeat) -> Stage:
    """The driver repeats it, since what a kernel allocates does not outlive that kernel."""
    *body, _, enlarging = loop.body
    assigned = {x for s in walk(body) for x in writes(s)}
    early = [s for s in body if isinstance(s, Allocate) and assigned.isdisjoint(reads(s))]
    work = [s for s in body if s not in early]
    return Stage([*work, enlarging], [s.buffer for s in early], room=loop.room)


def _hand_over_locals(stages: list[Stage]) -> None:
    """Keep the locals that outlive their stage in memory, in one buffer for each dtype."""
    kept: dict[DType, Buffer] = {}
    places: dict[Local, View] = {}
    writer: dict[Local | Buffer, Stage] = {}
    saves: dict[Stage, dict[Local, View]] = {stage: {} for stage in stages}

    def hand_over(local: Local) -> View:
        if local not in places:
            buffer = kept.setdefault(local.dtype, Buffer(f"kept_{local.dtype}", local.dtype, (0,)))
            places[local] = views.dense(buffer, buffer.size, local.shape)  # type: ignore[arg-type]
            buffer.shape = (buffer.size + count(local.shape),)  # type: ignore[arg-type]
        saves[writer[local]][local] = places[local]
        return places[local]

    for stage in stages:
        counts = [buffer.shape for buffer in stage.allocations]
        if stage.room is not None:
            counts.append((stage.room.dim,))
        if stage.parallel is not None:
            counts.append((stage.parallel.stop,))
        stage.sizes = {x: hand_over(x) for x in mentioned(counts) if isinstance(x, Local)}
        needed = [x for x in touched(stage.body) if isinstance(x, Local) and x in writer]
        loads: list[Statement] = [Assign(local, Load(hand_over(local))) for local in needed]
        writer.update((x, stage) for statement in walk(stage.body) for x in writes(statement))
        stage.body[:0] = loads
        if stage.room is not None:
            hand_over(stage.room)
    for stage, locals_ in saves.items():
        stage.body += [Store(view, local) for local, view in locals_.items()]


def assign_slots(stages: list[Stage]) -> dict[Buffer, int]:
    """A slot of workspace for each scratch buffer. Those whose lives do not overlap share one."""
    lives: dict[Buffer, list[int]] = {}
    # Workers run a parallel stage at their own pace, so all its buffers are live throughout it.
    moments = [
        m for s in stages for m in ([s.body] if s.parallel or s.room else [[x] for x in s.body])
    ]
    for time, statements in enumerate(moments):
        for x in touched(statements):
            if isinstance(x, Buffer) and x.role == "scratch":
                lives.setdefault(x, [time, time])[1] = time
    # The driver reads sizes between stages, when no statement does.
    for view in (view for stage in stages for view in stage.sizes.values()):
        lives[view.buffer][1] = len(moments)
    slots: dict[Buffer, int] = {}
    busy_until: list[float] = []
    sizes: list[int] = []
    for buffer, (first, last) in lives.items():
        size = estimate(buffer.size) * buffer.dtype.itemsize
        is_late = bool(computed_in(buffer.shape))
        free = [] if is_late else [i for i, end in enumerate(busy_until) if end < first]
        slot = min(free, key=lambda i: abs(sizes[i] - size), default=len(sizes))
        if slot == len(sizes):
            busy_until.append(0)
            sizes.append(0)
        slots[buffer] = slot
        busy_until[slot], sizes[slot] = float("inf") if is_late else last, max(sizes[slot], size)
    return slots
