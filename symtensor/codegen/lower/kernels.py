"""Building fused kernels: expressions for one element, at a symbolic position."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from symtensor.codegen.ir import (
    Assign,
    For,
    Index,
    Kernel,
    Literal,
    Load,
    Local,
    Output,
    Statement,
    Value,
    View,
    mentioned,
)
from symtensor.codegen.lower import values, views
from symtensor.codegen.lower.fusion import Group, Plan
from symtensor.codegen.lower.hints import hint
from symtensor.codegen.lower.kinds import Kind, is_index_map, kind_of
from symtensor.codegen.lower.overlays import Overlay, Shifted, margins
from symtensor.codegen.lower.scope import Scope, as_dim, grid
from symtensor.expr.dtypes import INT64
from symtensor.expr.leaves import Iota
from symtensor.expr.node import Expr
from symtensor.expr.origin import building_for
from symtensor.expr.primitives.gathering import Scatter
from symtensor.expr.primitives.markers import Marker, is_unset
from symtensor.expr.primitives.promotion import is_zero
from symtensor.expr.primitives.reductions import Reduce
from symtensor.expr.primitives.shapes import (
    Broadcast,
    Concatenate,
    Slice,
    SliceUpdate,
    Transpose,
    without_ones,
)
from symtensor.expr.primitives.windows import OverlapAdd, Windows
from symtensor.expr.size import Dim, Shape


class _Builder:
    """One kernel in the making, over the elements of `shape`."""

    def __init__(self, scope: Scope, plan: Plan, shape: Shape) -> None:
        self.scope, self.plan = scope, plan
        self.axes, self.index = grid(scope.shape(shape))
        self.body: list[Statement] = []
        self.outputs: list[Output] = []
        #: The roots that this kernel computes.
        self.own: set[Expr] = set()
        self._known: dict[tuple[Any, ...], Value] = {}

    def index_for(self, shape: Shape) -> list[Dim]:
        """The position in a shape that is the kernel's, up to axes of size 1."""
        return _fitted([axis.dim for axis, _ in self.axes], self.scope.shape(shape))

    def element(self, x: Expr, index: Sequence[Dim], guards: Shape = ()) -> Value:
        """`x[index]`, computed here unless it is in a register or in memory.

        If any of the `guards` is negative, the index may be out of range, and any value will do.
        """
        labelled = x
        while is_index_map(x) and x.size != 1 and not self._is_given(x):
            if isinstance(x.op, Shifted):
                index, more = x.op.source(x.inputs[0], index, self.scope.dim)
                x, guards = x.inputs[0], (*guards, *more)
            else:
                x, index = x.inputs[0], self._source_index(x, index)
            labelled = labelled if labelled.name or labelled.note else x
        if x.size == 1:
            return self.scope.tile(x)
        unused = {axis for axis, _ in self.axes}.difference(mentioned(index)) if guards else set()
        guards = tuple(g for g in dict.fromkeys(guards) if unused.isdisjoint(mentioned(g)))
        key = (x.serial, *index, guards)
        if key not in self._known:
            self._known[key] = self._computed(x, index, guards, labelled)
        return self._known[key]

    def _is_given(self, x: Expr) -> bool:
        """Whether a view has been loaded already, from memory that may since have changed."""
        owner = self.scope.owner(x)
        return x in owner.copied or (x in owner.tiles and not isinstance(x.op, Broadcast))

    def _computed(self, x: Expr, index: Sequence[Dim], guards: Shape, labelled: Expr) -> Value:
        is_inline = x in self.own or (self.plan.is_virtual(x) and kind_of(x) is Kind.POINTWISE)
        if isinstance(x.op, Iota) and (is_inline or x not in self.scope.owner(x).views):
            return Index(index[0])
        if is_inline:
            operands = [self.element(y, index, guards) for y in x.inputs]
            with building_for(x.origin):
                if isinstance(x.op, Overlay):
                    inside = margins(x.op.starts, x.op.extents, x.shape, index, self.scope.dim)
                    value: Value = values.select(values.none_negative(inside), *operands)
                else:
                    value = values.pointwise(x, operands, self.scope.rounding)
                return self.assign(hint(labelled), value, bool(labelled.name), labelled.note)
        load = Load(views.indexed(self.scope.view(x), index), guards=guards)
        with building_for(self.scope.lines.get(x)):
            if labelled is x:
                is_named = bool(x.name) and not x.deps
                fixed = (
                    str(i)
                    for i, n in zip(index, x.shape, strict=True)
                    if isinstance(i, int) and n != 1
                )
                name = "_".join([hint(x).removesuffix("_history"), *fixed])
                return self.assign(name, load, is_named)
            return self.assign(hint(labelled), load, bool(labelled.name), labelled.note)

    def assign(
        self, name: str, value: Value, is_named: bool = False, note: str | None = None
    ) -> Local:
        local = Local(name, value.dtype, (), is_named or bool(note))
        self.body.append(Assign(local, value, note))
        return local

    def positions(self, indices: Sequence[Expr], index: Sequence[Dim]) -> list[Dim]:
        """Where checked index arrays point."""
        found = (self.element(x, index) for x in indices)
        return [as_dim(x) for x in found if isinstance(x, Local | Literal | Index)]

    def _source_index(self, x: Expr, index: Sequence[Dim]) -> Sequence[Dim]:
        op = x.op
        if isinstance(op, Broadcast):
            return [index[axis] for axis in op.axes]
        if isinstance(op, Transpose):
            return [index[op.axes.index(axis)] for axis in range(x.ndim)]
        if isinstance(op, Slice):
            parts = zip(self.scope.shape(op.starts), op.steps, index, strict=True)
            return [start + step * i for start, step, i in parts]
        if isinstance(op, Windows):
            return op.sliding.source(index)
        if isinstance(op, Marker):
            return index
        kept = [i for i, dim in zip(index, x.shape, strict=True) if dim != 1]
        return _fitted(kept, x.inputs[0].shape)

    def store(self, view: View, index: Sequence[Dim], value: Value, **settings: Any) -> None:
        self.outputs.append(Output(views.indexed(view, index), value, **settings))

    def finish(self, x: Expr, ordered: int = 0) -> None:
        names = dict.fromkeys(output.view.buffer.name for output in self.outputs)
        title = f"each element of {', '.join(names)}"
        kernel = Kernel(self.axes, self.body, self.outputs, title, x.origin, ordered)
        self.scope.block.append(kernel)


def _fitted(positions: Sequence[Dim], shape: Shape) -> list[Dim]:
    remaining = iter(positions)
    return [0 if dim == 1 else next(remaining) for dim in shape]


def lower_group(scope: Scope, plan: Plan, group: Group, result: Callable[[int], View]) -> None:
    """Emit one kernel. `result` gives the memory of a result of the region."""
    kernel = _Builder(scope, plan, group.tasks[0].source.shape)
    kernel.own = {task.source for task in group.tasks if task.node is task.source}
    for task in group.tasks:
        source, node = task.source, task.node
        index = kernel.index_for(source.shape)
        value = kernel.element(source, index)
        if node is None:
            kernel.store(result(task.piece), index, value)
        elif node is source:
            if node in plan.stored:
                kernel.store(scope.place(node), index, value)
        elif isinstance(node.op, Reduce):
            kept = [index[axis] for axis in node.op.kept(source.ndim)]
            over = tuple(axis for axis, _ in kernel.axes if axis.dim not in kept)
            combine = node.op.kind if over else None
            kernel.store(scope.place(node), kept, value, combine=combine, over=over, note=node.note)
        else:
            assert isinstance(node.op, Concatenate)
            axis = node.op.axis
            index[axis] += scope.dim(sum(x.shape[axis] for x in node.inputs[: task.piece]))
            kernel.store(scope.place(node), index, value, note=node.note)
    last = group.tasks[-1]
    kernel.finish(last.source if last.node is None else last.node)


def lower_gather(scope: Scope, plan: Plan, x: Expr) -> None:
    table, *indices = x.inputs
    kernel = _Builder(scope, plan, x.shape)
    outer, inner = kernel.index[: indices[0].ndim], kernel.index[indices[0].ndim :]
    place = views.indexed(scope.view(table), [*kernel.positions(indices, outer), *inner])
    kernel.store(scope.place(x), kernel.index, Load(place), note=x.note)
    kernel.finish(x)


def lower_check(scope: Scope, plan: Plan, x: Expr) -> None:
    kernel = _Builder(scope, plan, x.shape)
    failure = partial(scope.failure, origin=x.origin)
    index, assign = kernel.element(x.inputs[0], kernel.index), partial(kernel.assign, hint(x))
    test, value = values.checked(x, index, scope.dim, failure, assign)
    kernel.body.append(test)
    kernel.store(scope.place(x), kernel.index, value, note=x.note)
    kernel.finish(x)


def lower_update(scope: Scope, plan: Plan, x: Expr) -> None:
    """Copy an array unless it may be overwritten, then change some of its elements."""
    op, (_, update, *indices) = x.op, x.inputs
    if isinstance(op, OverlapAdd):
        _lower_overlap_add(scope, plan, x, op)
        return
    assert isinstance(op, Scatter | SliceUpdate)
    _start_update(scope, plan, x)
    kernel = _Builder(scope, plan, update.shape)
    view, index = scope.views[x], kernel.index
    if isinstance(op, SliceUpdate):
        view = views.sliced(view, scope.shape(op.starts), op.steps, scope.shape(update.shape))
    else:
        rank = indices[0].ndim
        index = [*kernel.positions(indices, index[:rank]), *index[rank:]]
    value = kernel.element(update, kernel.index)
    kernel.store(view, index, value, combine="sum" if op.accumulate else None, note=x.note)
    kernel.finish(x, ordered=len(without_ones(indices[0].shape)) if indices else 0)


def _start_update(scope: Scope, plan: Plan, x: Expr) -> None:
    if x in plan.ownership.overwritten:
        scope.take_over(x, scope.view(plan.ownership.overwritten[x]))
    elif is_unset(x.inputs[0]):
        scope.place(x)
    else:
        copy = _Builder(scope, plan, x.shape)
        copy.store(scope.place(x), copy.index, copy.element(x.inputs[0], copy.index))
        copy.finish(x)


def _lower_overlap_add(scope: Scope, plan: Plan, x: Expr, op: OverlapAdd) -> None:
    """Serial loops over runs of taps, around a kernel in which no two points meet."""
    (target, added), sliding = x.inputs, op.sliding
    taps = sliding.taps(added.shape)
    runs = tuple(map(_largest_divisor, taps, sliding.periods()))
    covers_once = runs == taps and added.size == x.size
    only_stores = covers_once and is_zero(target) and x not in plan.ownership.overwritten
    if not only_stores:
        _start_update(scope, plan, x)
    kernel = _Builder(scope, plan, (*added.shape[: x.ndim], *runs))
    index, loops = list(kernel.index), []
    for axis, (size, run) in enumerate(zip(taps, runs, strict=True), x.ndim):
        if size != run:
            loops.append((phase := Local("phase", INT64), scope.dim(size // run)))
            index[axis] += run * phase.dim
    value, combine = kernel.element(added, index), None if only_stores else "sum"
    kernel.store(scope.place(x), sliding.source(index), value, combine=combine, note=x.note)
    kernel.finish(x)
    for phase, phases in reversed(loops):
        scope.block.append(For(phase, phases, [scope.block.pop()], origin=x.origin))


def _largest_divisor(size: Dim, limit: int) -> int:
    """The largest number up to `limit` that is known to divide `size`."""
    return max(n for n in range(1, limit + 1) if size % n == 0) if isinstance(size, int) else 1
