"""One Kernel as nested loops, with one axis in SIMD lanes."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import reduce
from typing import Any

from symtensor import costs
from symtensor.codegen.ir import (
    Assign,
    Call,
    Fail,
    For,
    If,
    Index,
    Kernel,
    Lanes,
    Load,
    Local,
    Output,
    Statement,
    Store,
    Value,
    View,
    mentioned,
    reads,
)
from symtensor.codegen.lower import values
from symtensor.codegen.op_counts import likely_cost
from symtensor.expr.dtypes import INT64
from symtensor.expr.primitives.reductions import identity
from symtensor.expr.size import (
    Computed,
    Dim,
    Size,
    Symbol,
    estimate,
    maximum,
    minimum,
    of_atom,
    substitute,
)

#: The widths that a machine's lanes divide, by the name of the support code's constant.
WIDEST = {"LANES32": 16, "LANES64": 8}
#: Lanes this far apart are loaded as whole vectors, and shuffled.
_CLOSE_STRIDES = (2, 3, 4)

Axis = tuple[Local, Dim]


def with_axis_at(dim: Dim, axis: Local, position: Dim) -> Dim:
    """`dim` with `position` in place of `axis`."""

    def value_of(leaf: Symbol | Computed) -> Dim:
        return position if leaf == axis.dim.atom else of_atom(leaf)

    return substitute(dim, value_of)


def _stride(dim: Dim, axis: Local) -> Dim:
    return with_axis_at(dim, axis, 1) - with_axis_at(dim, axis, 0)


def _map_parts(item: Any, change: Any) -> Any:
    """`item` with `change` applied to its operands, and to the calls that hold them."""
    if isinstance(item, tuple):
        return tuple(_map_parts(part, change) for part in item)
    if isinstance(item, Call):
        return change(replace(item, arguments=_map_parts(item.arguments, change)))
    return change(item) if isinstance(item, Load | Index | Local) else item


def map_positions(kernel: Kernel, change: Any) -> None:
    """Apply `change` to every offset, guard and index of a kernel."""
    axes = dict(kernel.axes)

    def part(item: Any) -> Any:
        assert not (isinstance(item, Local) and item in axes), "an axis is used outside an Index"
        if isinstance(item, Load):
            view = replace(item.view, offset=change(item.view.offset))
            return Load(view, guards=tuple(map(change, item.guards)))
        return Index(change(item.dim)) if isinstance(item, Index) else item

    for statement in [*kernel.body, *kernel.outputs]:
        if isinstance(statement, If):
            statement.condition = _map_parts(statement.condition, part)
            for failure in statement.body:
                assert isinstance(failure, Fail)
                failure.details = _map_parts(failure.details, part)
        elif isinstance(statement, Assign | Output):
            statement.value = _map_parts(statement.value, part)
        if isinstance(statement, Output):
            statement.view = replace(statement.view, offset=change(statement.view.offset))


def _positions(kernel: Kernel) -> list[Dim]:
    found: list[Dim] = []

    def record(dim: Dim) -> Dim:
        found.append(dim)
        return dim

    map_positions(kernel, record)
    return found


def _accesses(kernel: Kernel) -> list[Load | Index]:
    found: list[Any] = [Load(output.view) for output in kernel.outputs]

    def record(item: Any) -> Any:
        found.append(item)
        return item

    for statement in [*kernel.body, *kernel.outputs]:
        if isinstance(statement, Assign | Output):
            _map_parts(statement.value, record)
    return [item for item in found if isinstance(item, Load | Index)]


def _suits_lanes(load: Load, axis: Local) -> bool:
    """Whether the guards of a load leave one run of neighbouring elements along `axis`."""
    moves = {_stride(guard, axis) for guard in load.guards}
    stride = _stride(load.view.offset, axis)
    return not moves or (moves <= {-1, 0, 1} and stride == 1) or (moves == {0} and stride == 0)


def merge_axes(kernel: Kernel) -> None:
    """Walk neighbouring axes as one where everything is contiguous across them."""
    for at in reversed(range(kernel.ordered, len(kernel.axes) - 1)):
        (outer, rows), (inner, columns) = kernel.axes[at : at + 2]
        if any((outer in out.over) != (inner in out.over) for out in kernel.outputs):
            continue
        if all(_stride(p, outer) == _stride(p, inner) * columns for p in _positions(kernel)):
            map_positions(kernel, lambda dim, outer=outer: with_axis_at(dim, outer, 0))
            inner.name = outer.name
            kernel.axes[at : at + 2] = [(inner, rows * columns)]


class _Nest:
    def __init__(self, kernel: Kernel, in_loop: bool) -> None:
        self.kernel, self.in_loop = kernel, in_loop
        #: For each local of the kernel, the axes that it varies with.
        self.varies: dict[Any, set[Local]] = {axis: {axis} for axis, _ in kernel.axes}
        for statement in kernel.body:
            if isinstance(statement, Assign):
                self.varies[statement.target] = self._axes_in(statement.value)
        held = [s.value for s in [*kernel.body, *kernel.outputs] if isinstance(s, Assign | Output)]
        is_narrow = any(x.dtype.itemsize <= 4 and x.dtype.kind != "b" for x in held)
        # The cipher takes and gives 64 bits, but works on their halves.
        is_narrow |= any(isinstance(x, Call) and x.function == "threefry" for x in held)
        self.width = "LANES32" if is_narrow else "LANES64"
        self.lane = self._best_lane_axis()
        self.order = self._loop_order()
        extent = dict(kernel.axes).get(self.lane, 0)  # type: ignore[arg-type]
        is_even = isinstance(extent, int) and extent % WIDEST[self.width] == 0
        self.count = None if is_even or self.lane is None else extent - self.lane.dim

    def _axes_in(self, item: Any) -> set[Local]:
        return {axis for x in mentioned(item) for axis in self.varies.get(x, ())}

    def _best_lane_axis(self) -> Local | None:
        kernel, width = self.kernel, WIDEST[self.width]
        if any(isinstance(statement, If) for statement in kernel.body):
            return None
        accesses = _accesses(kernel)
        loads = [item for item in accesses if isinstance(item, Load)]
        # An overlay compares positions, which costs no more in lanes whichever way they run.
        is_guarded = any(load.guards for load in loads)
        positions = [load.view.offset for load in loads]
        positions += (item.dim for item in accesses if isinstance(item, Index) and not is_guarded)
        # An offset that is itself loaded must be the same in all lanes.
        loaded = [x for p in positions for x in mentioned(p) if x not in dict(kernel.axes)]
        barred = self._axes_in(loaded) | {axis for axis, _ in kernel.axes[: kernel.ordered]}
        work = likely_cost([*kernel.body, *kernel.outputs])
        best, least = None, float(work)
        for axis, extent in reversed(kernel.axes):
            apart = sum(_stride(position, axis) not in (0, 1) for position in positions)
            close = sum(_stride(position, axis) in _CLOSE_STRIDES for position in positions)
            close -= sum(_stride(out.view.offset, axis) in _CLOSE_STRIDES for out in kernel.outputs)
            size = max(estimate(extent), 1)
            each = (work + 2 + (apart - close) * width + 2 * close) * math.ceil(size / width) / size
            is_allowed = axis not in barred and all(_suits_lanes(load, axis) for load in loads)
            if is_allowed and each < least:
                best, least = axis, each
        return best

    def _loop_order(self) -> list[Axis]:
        axes = self.kernel.axes
        if self.kernel.ordered:
            return list(axes)
        reduced = {output.over for output in self.kernel.outputs}
        over = next(iter(reduced)) if len(reduced) == 1 else ()
        rows = math.prod(estimate(extent) for axis, extent in axes if axis in over)
        is_fixed = not any(isinstance(extent, Size) for axis, extent in axes if axis in over)
        if self.lane not in over and (is_fixed or self.in_loop) and rows <= costs.FEW_REDUCED_ROWS:
            return sorted(axes, key=lambda pair: pair[0] in over)
        return list(axes)

    def _lanes(self, offset: Dim) -> Lanes | None:
        stride = 0 if self.lane is None else _stride(offset, self.lane)
        return None if stride == 0 else Lanes(self.width, stride, self.count)

    def _lanes_in(self, view: View) -> Lanes | None:
        lanes, buffer = self._lanes(view.offset), view.buffer
        is_large = estimate(buffer.size) * buffer.dtype.itemsize >= costs.STREAMED_BYTES
        return lanes and replace(lanes, is_streamed=is_large and lanes.stride == 1)

    def _load_in_lanes(self, load: Load) -> Load:
        lanes = self._lanes_in(load.view)
        if lanes is None or self.lane is None or not load.guards:
            return replace(load, lanes=lanes)
        width = WIDEST[self.width]
        skips, counts = [], [] if lanes.count is None else [lanes.count]
        for guard in load.guards:
            move = _stride(guard, self.lane)
            skips += [-guard] if move == 1 else []
            counts += [] if move == 1 else [(guard + 1) * (width if move == 0 else 1)]
        count, skip = reduce(minimum, counts or [width]), reduce(maximum, skips or [0])
        return Load(load.view, Lanes(self.width, 1, count, skip))

    def _in_lanes(self, value: Value) -> Value:
        def part(item: Any) -> Any:
            if isinstance(item, Load):
                return self._load_in_lanes(item)
            if isinstance(item, Call):
                shapes = (getattr(argument, "shape", ()) for argument in item.arguments)
                return replace(item, shape=next(filter(None, shapes), ()))
            lanes = self._lanes(item.dim) if isinstance(item, Index) else None
            if lanes is None:
                return item
            steps: Value = Call("iota", (self.width,), INT64, (self.width,))
            if lanes.stride == -1:
                return values.elementwise("subtract", item, steps)
            if lanes.stride != 1:
                steps = values.elementwise("multiply", steps, Index(lanes.stride))
            return values.elementwise("add", steps, item)

        return _map_parts(value, part)

    def statements(self) -> list[Statement]:
        depth = {axis: level for level, (axis, _) in enumerate(self.order, 1)}
        # What comes before and after the next loop inward, at each level.
        before: list[list[Statement]] = [[] for _ in range(len(self.order) + 1)]
        after: list[list[Statement]] = [[] for _ in range(len(self.order) + 1)]
        for statement in self.kernel.body:
            level = len(self.order)
            if isinstance(statement, Assign):
                statement.value = self._in_lanes(statement.value)
                statement.target.shape = statement.value.shape
                level = max(
                    map(depth.__getitem__, self._axes_in(list(reads(statement)))), default=0
                )
            before[level].append(statement)
        setup: list[Statement] = []
        for output in self.kernel.outputs:
            setup += self._write(output, before, after)
        block = before[-1] + after[-1]
        for level in reversed(range(len(self.order))):
            axis, extent = self.order[level]
            loop = For(axis, extent, block, step=self.width if axis is self.lane else 1)
            if level == 0:
                loop.title, loop.origin = self.kernel.title, self.kernel.origin
            block = [*before[level], loop, *after[level]]
        return setup + block

    def _write(
        self, output: Output, before: list[list[Statement]], after: list[list[Statement]]
    ) -> list[Statement]:
        """Add an output to the loops, and return what must run ahead of them."""
        value, view = self._in_lanes(output.value), output.view
        if self.lane is not None:
            value = values.filled(value, (self.width,))
        lanes, level = self._lanes_in(view), len(self.order)
        if self.lane is not None and lanes is None and self.lane not in output.over:
            lanes = Lanes(self.width, 0, self.count)  # only in an empty array
        if output.combine is None:
            after[level].append(Store(view, value, lanes, output.note, origin=output.origin))
            return []
        start = values.literal(identity(output.combine, value.dtype), value.dtype)
        if self.lane in output.over and self.count is not None:
            value = Call("first_lanes", (value, Index(self.count), start), value.dtype, value.shape)
        while level and self.order[level - 1][0] in output.over:
            level -= 1
        if level < len(self.order):
            origin = None if level else self.kernel.origin
            total = Local(f"{view.buffer.name}_so_far", value.dtype, value.shape, is_named=True)
            before[level].append(Assign(total, values.filled(start, value.shape), origin=origin))
            before[-1].append(Assign(total, values.combined(output.combine, total, value)))
            value = total
        if self.lane in output.over:
            value = Call(f"reduce_{output.combine}", (value, (0,)), value.dtype)
        is_partial = any(axis in output.over for axis, _ in self.order[:level])
        if is_partial or not output.over:
            value = values.combined(output.combine, Load(view, lanes), value)
        after[level].append(Store(view, value, lanes, output.note, origin=output.origin))
        return self._fill(view, output.over, start) if is_partial else []

    def _fill(self, view: View, over: tuple[Local, ...], value: Value) -> list[Statement]:
        axes, offset = [], view.offset
        for axis, extent in self.kernel.axes:
            if axis not in over:
                axes.append((Local(axis.name, INT64), extent))
                offset = with_axis_at(offset, axis, axes[-1][0].dim)
        output = Output(View(view.buffer, offset), value)
        return loops_for(
            Kernel(axes, [], [output], f"clear {view.buffer.name}", self.kernel.origin)
        )


def loops_for(kernel: Kernel, in_loop: bool = False) -> list[Statement]:
    """The statements that run a kernel on one thread. In a loop, its data is likely in cache."""
    merge_axes(kernel)
    return _Nest(kernel, in_loop).statements()
