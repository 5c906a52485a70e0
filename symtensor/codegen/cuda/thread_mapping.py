"""Maps the points of one Kernel to threads: a single one, a block or the whole grid."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from symtensor import costs
from symtensor.codegen.cpu.vectorise import merge_axes
from symtensor.codegen.cuda.steps import LANE, WARP, Products, Strided, Team, guess
from symtensor.codegen.ir import (
    Address,
    Assign,
    Buffer,
    Call,
    For,
    If,
    Index,
    Kernel,
    Literal,
    Load,
    Local,
    Output,
    Product,
    Routine,
    Statement,
    Store,
    Value,
    View,
    touched,
)
from symtensor.codegen.lower import values, views
from symtensor.expr import size as sizes
from symtensor.expr.dtypes import INT64, DType
from symtensor.expr.primitives.reductions import identity
from symtensor.expr.size import Dim, count

#: Below this, sums of a few offsets still fit an int.
_NARROW_LIMIT = 2**29

Axes = list[tuple[Local, Dim]]


@dataclass
class Phase:
    """Statements that keep `threads` threads busy, and that end before the next phase starts."""

    body: list[Statement]
    threads: Dim
    position: Local | None = None
    new_buffers: list[Buffer] = field(default_factory=list)


def phases_for(kernel: Kernel, team: Team) -> list[Phase]:
    """The work of a kernel. One that can fail is not shared within a block."""
    merge_axes(kernel)
    if team is Team.BLOCK and any(isinstance(s, If) for s in kernel.body):
        team = Team.THREAD
    return _Splitter(kernel, team).phases()


def as_kernel(product: Product) -> Kernel:
    """A product as a sum of terms, in an order that reads `b` contiguously."""
    (m, k), n = product.a.shape, product.b.shape[1]
    i, j, inner = (Local(name, INT64) for name in "ijk")
    out = views.indexed(product.out, [i.dim, j.dim])
    output = Output(out, _term(product, i, j, inner), "sum", (inner,))
    by_rows = product.b.strides[1] == 1 and n != 1
    axes = [(inner, k), (i, m), (j, n)] if by_rows else [(i, m), (j, n), (inner, k)]
    return Kernel(axes, [], [output], product.title, product.origin)


def _term(product: Product, i: Local, j: Local, inner: Local) -> Value:
    factors = [
        Load(views.indexed(view, [row.dim, column.dim]))
        for view, row, column in ((product.a, i, inner), (product.b, inner, j))
    ]
    term = values.elementwise("multiply", *factors)
    if product.absorbing is None:
        return term
    zero = values.literal(0, term.dtype)
    is_zero = values.elementwise("equal", factors[product.absorbing], zero)
    return values.select(is_zero, zero, term)


def absorbing_phase(products: Products) -> Phase:
    """cuBLAS lets no zero absorb NaN, so the grid computes each NaN of its results again."""
    first = products.first
    (m, k), n = first.a.shape, first.b.shape[1]
    which, i, j, inner = (Local(name, INT64) for name in ("which", *"ijk"))
    out, a, b = (
        replace(view, offset=view.offset + stride * which.dim)
        for view, stride in zip((first.out, first.a, first.b), products.strides, strict=True)
    )
    place, total = views.indexed(out, [i.dim, j.dim]), Local("total", out.buffer.dtype)
    term = _term(replace(first, a=a, b=b), i, j, inner)
    again: list[Statement] = [
        Assign(total, values.literal(0, total.dtype)),
        For(inner, k, [Assign(total, values.elementwise("add", total, term))]),
        Store(place, total),
    ]
    axes = [*([] if products.count == 1 else [(which, products.count)]), (i, m), (j, n)]
    body: list[Statement] = [If(values.elementwise("isnan", Load(place)), again)]
    (only,) = _Splitter(Kernel(axes, body, [], first.title, first.origin), Team.GRID).phases()
    return only


def _points(axes: Axes) -> Dim:
    return count(extent for _, extent in axes)


def _index_dtype(kernel: Kernel) -> DType:
    buffers = [x for x in touched([kernel]) if isinstance(x, Buffer)]
    extents = [_points(kernel.axes), *(buffer.size for buffer in buffers)]
    is_narrow = all(isinstance(n, int) and n < _NARROW_LIMIT for n in extents)
    return np.dtype("int32") if is_narrow else INT64


def _only_if_equal(a: Dim | Load, b: Dim, body: list[Statement]) -> If:
    return If(values.elementwise("equal", a if isinstance(a, Load) else Index(a), Index(b)), body)


class _Splitter:
    def __init__(self, kernel: Kernel, team: Team) -> None:
        self.kernel, self.team = kernel, team
        self.index_dtype = _index_dtype(kernel)
        for axis, _ in kernel.axes:
            axis.dtype = self.index_dtype

    def phases(self) -> list[Phase]:
        kernel = self.kernel
        if kernel.ordered and self.team is not Team.THREAD:
            return self._scatter(*kernel.outputs)
        plain = [output for output in kernel.outputs if not output.over]
        groups: dict[tuple[Local, ...], list[Output]] = {}
        for output in kernel.outputs:
            if output.over:
                groups.setdefault(output.over, []).append(output)
        if not groups:
            return [self._everywhere(kernel.axes, [*self._body(), *map(_written, plain)])]
        # Stores come last, as they may overwrite inputs. If there is a maximum, they share its
        # phase, so that it equals one of the stored values exactly.
        *others, last = sorted(groups.values(), key=lambda g: any(o.combine != "sum" for o in g))
        phases = [one for group in others for one in self.reduction(group, [])]
        return [*phases, *self.reduction(last, plain)]

    def _body(self) -> list[Statement]:
        return [replace(statement) for statement in self.kernel.body]

    def _counter(self, axes: Axes, name: str) -> tuple[Local, list[Statement]]:
        """A local that counts through some axes, and what sets the axes from it."""
        if len(axes) == 1:
            return axes[0][0], []
        counter = Local(name, self.index_dtype)
        return counter, self._coordinates(counter, axes)

    def _coordinates(self, counter: Local, axes: Axes) -> list[Statement]:
        found: list[Statement] = []
        for at, (axis, extent) in enumerate(axes):
            arguments = (counter.dim, _points(axes[at + 1 :]), extent if at else None)
            found.append(Assign(axis, Call("coordinate", arguments, axis.dtype)))
        return found

    def _everywhere(self, axes: Axes, body: list[Statement]) -> Phase:
        if self.team is Team.THREAD:
            return Phase(_nest(axes, body), 1)
        point, coordinates = self._counter(axes, "point")
        team, points = self.team, _points(axes)
        loop = Strided(point, points, [*coordinates, *body], team.rank, stride=team.size)
        return Phase([loop] if points != 0 else [], points, point)

    def _scatter(self, output: Output) -> list[Phase]:
        axes, ordered = self.kernel.axes, self.kernel.ordered
        if self.team is Team.BLOCK:
            in_order = _nest(axes[:ordered], [*self._body(), _written(output)])
            return [self._everywhere(axes[ordered:], in_order)]
        if output.combine:
            add = Routine("atomic_add", (Address(output.view), output.value))
            return [self._everywhere(axes, [*self._body(), add])]
        # Of the points that write to one place, the last in C order wins.
        target = output.view.buffer
        writers = Buffer(f"{target.name}_writer", INT64, target.shape)
        writer = View(writers, output.view.offset)
        rank = sum(axis.dim * _points(axes[at + 1 :]) for at, (axis, _) in enumerate(axes))
        actions: list[Statement] = [
            Store(writer, Index(0)),
            Routine("atomic_max", (Address(writer), rank)),
            _only_if_equal(Load(writer), rank, [_written(output)]),
        ]
        phases = [self._everywhere(axes, [*self._body(), action]) for action in actions]
        phases[0].new_buffers.append(writers)
        return phases

    def reduction(
        self, outputs: list[Output], plain: list[Output], cut: bool = True
    ) -> list[Phase]:
        """Reductions over the same axes, with a warp or a thread for each part of each result."""
        team, over = self.team, outputs[0].over
        kept = [pair for pair in self.kernel.axes if pair[0] not in over]
        folded = [pair for pair in self.kernel.axes if pair[0] in over]
        results, terms = _points(kept), _points(folded)
        totals = [Local(_total_name(output), output.value.dtype) for output in outputs]
        start: list[Statement] = []
        step = [*self._body(), *map(_written, plain)]
        for total, output in zip(totals, outputs, strict=True):
            assert output.combine is not None
            start.append(Assign(total, Literal(identity(output.combine, total.dtype))))
            combined = values.combined(output.combine, total, output.value)
            step.append(Assign(total, combined))
        if team is Team.THREAD or results == 0:
            body = [*start, *_nest(folded, step), *_stored(outputs, totals)]
            return [Phase(_nest(kept, body) if results != 0 else [], min(guess(results), 1))]

        is_contiguous = self.kernel.axes[-1][0] in over
        is_few = team is Team.BLOCK and guess(results) < WARP
        is_short = isinstance(terms, int) and terms < WARP // 2
        lanes = WARP if (is_contiguous or is_few) and not is_short else 1
        parts = _parts(results, terms, lanes) if cut and team is Team.GRID else 1
        prologue: list[Statement] = []
        width, part, workers = parts, Local("part", self.index_dtype), kept
        if parts != 1:
            prologue.append(Assign(known := Local("parts", INT64, is_named=True), Index(parts)))
            width, workers = known.dim, [(part, known.dim), *kept]
        term, coordinates = self._counter(folded, "term")
        first = (lanes * part.dim if parts != 1 else 0) + (LANE if lanes > 1 else 0)
        loop = Strided(term, terms, [*coordinates, *step], first, stride=lanes * width)
        body = [*start, *([loop] if terms != 0 else [])]
        finish, later = _stored(outputs, totals), []
        partials = [Buffer(f"{x.name}_parts", x.dtype, (results, parts)) for x in totals]
        if parts != 1:
            row = sum(axis.dim * _points(kept[at + 1 :]) for at, (axis, _) in enumerate(kept))
            pairs = zip(partials, totals, strict=True)
            finish = [Store(View(buffer, row * width + part.dim), x) for buffer, x in pairs]
            later = self._combine(outputs, partials, [*kept, (part, parts)], row * parts + part.dim)
        if lanes > 1:
            for total, output in zip(totals, outputs, strict=True):
                body.append(Assign(total, Call(f"warp_{output.combine}", (total,), total.dtype)))
            finish = [_only_if_equal(LANE, 0, finish)]
        job, coordinates = self._counter(workers, "job")
        rank, size = (team.warp, team.warps) if lanes > 1 else (team.rank, team.size)
        jobs = Strided(job, results * width, [*coordinates, *body, *finish], rank, stride=size)
        new_buffers = partials if later else []
        return [Phase([*prologue, jobs], lanes * results * parts, None, new_buffers), *later]

    def _combine(
        self, outputs: list[Output], partials: list[Buffer], axes: Axes, offset: Dim
    ) -> list[Phase]:
        """The phase that folds the parts of each result, always in the same order."""
        folds = [
            replace(output, value=Load(View(buffer, offset)), over=(axes[-1][0],))
            for output, buffer in zip(outputs, partials, strict=True)
        ]
        second = _Splitter(replace(self.kernel, axes=[], body=[], outputs=folds), self.team)
        second.kernel.axes, second.index_dtype = axes, self.index_dtype
        return second.reduction(folds, [], cut=False)


def _parts(results: Dim, terms: Dim, lanes: int) -> Dim:
    """Into how many parts to cut each reduction, so as to fill the device."""
    if isinstance(terms, int) and terms <= 4 * lanes * costs.GPU_TERMS_PER_THREAD:
        return 1
    if isinstance(results, int) and 2 * results * lanes > costs.GPU_FULL_DEVICE:
        return 1
    filling = sizes.floor_divide(costs.GPU_FULL_DEVICE // lanes, results)
    wanted = sizes.minimum(filling, costs.GPU_MOST_PARTS)
    allowed = sizes.floor_divide(terms, lanes * costs.GPU_TERMS_PER_THREAD)
    return sizes.maximum(sizes.minimum(wanted, allowed), 1)


def _total_name(output: Output) -> str:
    return f"{output.view.buffer.name}_{output.combine}"


def _nest(axes: Axes, body: list[Statement]) -> list[Statement]:
    for axis, extent in reversed(axes):
        body = [For(axis, extent, body)]
    return body


def _stored(outputs: list[Output], totals: list[Local]) -> list[Statement]:
    return [Store(o.view, total, note=o.note) for o, total in zip(outputs, totals, strict=True)]


def _written(output: Output) -> Store:
    value = output.value
    if output.combine:
        value = values.combined(output.combine, Load(output.view), value)
    return Store(output.view, value, note=output.note)
