"""Convolutions for the CPU, piece by piece: each is a copy of some patches and a matrix product.

Patches are never kept, so memory does not grow with the batch. Pieces depend on shapes alone, and
a filter's gradient adds them up in a fixed order, whatever the number of threads.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from symtensor import costs
from symtensor.codegen.ir import For, Kernel, Load, Local, Output, Parallel, Product, Value, View
from symtensor.codegen.lower import values, views
from symtensor.codegen.lower.conv.im2col import Piece, Pieces, coordinates, named
from symtensor.codegen.lower.scope import Scope, filling, grid
from symtensor.codegen.op_counts import product_cost
from symtensor.expr.dtypes import FLOAT64, INT64
from symtensor.expr.graph import Compound, all_nodes
from symtensor.expr.node import Expr, Node
from symtensor.expr.primitives.convolution import LEADING, Convolution, Factor, Sizes
from symtensor.expr.primitives.reductions import is_long_sum
from symtensor.expr.primitives.shapes import without_ones
from symtensor.expr.rewrite import Rewriter, inherit
from symtensor.expr.size import (
    Dim,
    Shape,
    computed_in,
    count,
    estimate,
    floor_divide,
    is_at_least,
    maximum,
    minimum,
)


def keep_convolutions(roots: Sequence[Expr]) -> Sequence[Expr]:
    """Marks the convolutions that `lower_convolution` does better than their expansion."""
    return _Keeper({}).run(roots) if any(map(_is_worth_keeping, all_nodes(roots))) else roots


def _is_worth_keeping(x: Node) -> bool:
    if not isinstance(x, Expr) or not isinstance(x.op, Convolution) or x.dtype.kind != "f":
        return False
    is_depthwise = x.op.sizes_for(*(y.shape for y in x.inputs)).is_depthwise
    is_empty = any(y.size == 0 for y in (x, *x.inputs))
    return not is_empty and not (is_depthwise and x.op.result is Factor.OUTPUT)


class _Keeper(Rewriter):
    def expr(self, node: Expr) -> Expr:
        new = super().expr(node)
        if isinstance(new.op, Convolution) and _is_worth_keeping(new):
            new = replace(new.op, is_kept=True)(*new.inputs)
            inherit(new, node)
        return new

    def reaches_into(self, node: Compound) -> bool:
        return any(_is_worth_keeping(x) for body in node.bodies for x in all_nodes(body.results))


def lower_convolution(scope: Scope, x: Expr) -> None:
    assert isinstance(x.op, Convolution)
    lowering = _Lowering(scope, x, x.op)
    if x.op.result is Factor.OUTPUT:
        lowering.output()
    elif x.op.result is Factor.DATA:
        (lowering.depthwise_data if lowering.sizes.is_depthwise else lowering.data)()
    else:
        (lowering.depthwise_filter if lowering.sizes.is_depthwise else lowering.filter)()


def _flipped(matrix: View) -> View:
    return views.permuted(matrix, (1, 0))


def _element(view: View, index: Sequence[Dim]) -> Load:
    return Load(views.indexed(view, index))


class _Lowering:
    def __init__(self, scope: Scope, node: Expr, op: Convolution) -> None:
        self.scope, self.origin, self.dtype = scope, node.origin, node.dtype
        arrays = [scope.owner(y).packed(y, scope.view(y)) for y in node.inputs]
        self.sizes = sizes = op.map_sizes(scope.dim).sizes_for(*(y.shape for y in arrays))
        arrays.insert(op.result, scope.place(node))
        self.x, self.w, self.y = arrays
        self.op = op
        self.name = scope.place(node).buffer.name
        self.title = "; ".join(filter(None, [self.name, node.note]))
        shape = (*self.x.shape[:LEADING], *sizes.counts, *sizes.taps)
        self.windows, self.rank = views.windows(self.x, op.sliding, shape), len(sizes.taps)
        self.pieces = Pieces(sizes, node.dtype.itemsize)
        #: Whether a piece of the output is a matrix where it is, and whether one of the data is.
        self.has_direct_output = self.pieces.samples.size == 1
        is_pointwise = count(sizes.taps) == 1 and sizes.counts == sizes.extents
        self.has_direct_data = self.has_direct_output and is_pointwise

    def output(self) -> None:
        pieces = self.pieces
        jobs = {
            "block": pieces.samples.parts,
            "group": self.sizes.groups,
            "band": pieces.rows.parts,
        }
        with self._jobs(**jobs) as (scope, position):
            piece = pieces.piece(scope, *position)
            patches, target = self._patches(scope, piece), piece.of(self.y)
            out = target if self.has_direct_output else pieces.staging(scope, "outputs", target)
            self._multiply(scope, pieces.matrix(out), self._weights(piece.group), patches)
            if out is not target:
                scope.copy(out, target, self.origin)

    def data(self) -> None:
        """Neighbouring bands of rows overlap in the data, so one job takes all of them."""
        pieces, sizes = self.pieces, self.sizes
        grid = {"block": pieces.samples.parts, "group": sizes.groups}
        shares = _channel_shares(sizes, count(grid.values()))
        with self._jobs(**grid, share=shares) as (job, (block, group, share)):
            channels = sizes.inputs // shares * share, sizes.inputs // shares
            weights = views.rows(
                _flipped(self._weights(group)), *(n * count(sizes.taps) for n in channels)
            )
            if not self.has_direct_data:
                samples = views.rows(self.x, *pieces.samples.part(job, block))
                self._clear(job, views.rows(views.rows(samples, group, 1, 1), *channels, 2))
            with _serial(job, "band", 0, pieces.rows.parts) as (scope, band):
                piece = pieces.piece(scope, block, group, band)
                target = views.rows(piece.of(self.windows, self.rank), *channels)
                out = target if self.has_direct_data else pieces.staging(scope, "patches", target)
                self._multiply(scope, pieces.matrix(out), weights, self._outputs(scope, piece))
                if out is not target:
                    self._add(scope, target, [out], overlapping=1 + self.rank)

    def filter(self) -> None:
        """Summed as its transpose, since a product transposes the outputs faster than patches."""
        pieces, sizes = self.pieces, self.sizes
        shape = self._weights(0).shape[::-1]
        total = pieces.samples.parts * pieces.rows.parts
        room = costs.FILTER_PARTS_ELEMENTS // max(estimate(count(shape)), 1)
        most = min(max(room, costs.FEWEST_FILTER_PARTS), costs.MOST_FILTER_PARTS)
        parts = minimum(maximum(floor_divide(most, sizes.groups), 1), total)
        dtype = FLOAT64 if is_long_sum(floor_divide(total, parts)) else self.dtype
        buffer = self.scope.buffer(f"{self.name}_parts", dtype, (parts, sizes.groups, *shape))
        with self._jobs(part=parts, group=sizes.groups) as (job, (part, group)):
            partial = views.indexed(views.whole(buffer), [part, group])
            self._clear(job, partial)
            ends = {"first_piece": part * total, "last_piece": (part + 1) * total}
            start, stop = (named(job, name, floor_divide(n, parts)) for name, n in ends.items())
            with _serial(job, "piece", start, stop) as (scope, number):
                grid = {"block": pieces.samples.parts, "band": pieces.rows.parts}
                block, band = coordinates(scope, number, **grid)
                piece = pieces.piece(scope, block, group, band)
                patches, outputs = self._patches(scope, piece), self._outputs(scope, piece)
                term = views.whole(scope.buffer("term", self.dtype, shape))
                self._multiply(scope, term, patches, _flipped(outputs))
                self._add(scope, partial, [term])
        summed = views.whole(self.scope.buffer(f"{self.name}_T", self.dtype, buffer.shape[1:]))
        self._sum_parts(views.whole(buffer), summed)
        result = views.permuted(summed, (0, 2, 1))
        self.scope.copy(result, self._filter_as(result.shape), self.origin)

    def depthwise_data(self) -> None:
        sizes = self.sizes
        shape = (sizes.outputs, *sizes.taps, *sizes.counts)
        taps, positions = range(1, 1 + self.rank), range(1 + self.rank, len(shape))
        with self._jobs(sample=sizes.samples, group=sizes.groups) as (scope, (sample, group)):
            self._clear(scope, views.indexed(self.x, [sample, group]))
            windows = views.indexed(self.windows, [sample, group, 0])
            windows = views.permuted(windows, [*range(self.rank, 2 * self.rank), *range(self.rank)])
            weights = views.indexed(
                views.permuted(self.w, [0, 2, 1, *range(3, 3 + self.rank)]), [group, 0]
            )
            factors = [
                views.stretched(weights, shape, [0, *taps]),
                views.stretched(views.indexed(self.y, [sample, group]), shape, [0, *positions]),
            ]
            target = views.stretched(windows, shape, [*taps, *positions])
            self._add(scope, target, factors, overlapping=1 + self.rank)

    def depthwise_filter(self) -> None:
        """Each sample's sums. Those for the last taps run side by side, and share their loads."""
        sizes, apart = self.sizes, 0
        while not isinstance(n := count(sizes.taps[apart:]), int) or n > costs.REGISTER_SUMS:
            apart += 1
        shape = (sizes.samples, sizes.groups, sizes.outputs, *sizes.taps)
        is_short = is_at_least(costs.SHORT_FILTER_SUM, count(sizes.counts))
        dtype = self.dtype if is_short and not is_long_sum(sizes.samples) else FLOAT64
        partials = views.whole(self.scope.buffer(f"{self.name}_parts", dtype, shape))
        axes, index = grid((*shape[: LEADING + apart], *sizes.counts))
        own, taps, position = index[:LEADING], index[LEADING : -self.rank], index[-self.rank :]
        over = tuple(axis for axis, _ in axes if axis.dim in position)
        delta, outputs = _element(self.y, [*own, *position]), []
        for last in np.ndindex(*sizes.taps[apart:]):  # type: ignore[arg-type]
            seen = _element(self.windows, [*own[:2], 0, *position, *taps, *last])
            term = values.converted(_product([seen, delta]), dtype)
            place = views.indexed(partials, [*own, *taps, *last])
            outputs.append(Output(place, term, "sum" if over else None, over))
        self.scope.block.append(Kernel(axes, [], outputs, self.title, self.origin))
        self._sum_parts(partials, self._filter_as(shape[1:]))

    @contextmanager
    def _jobs(self, **extents: Dim) -> Iterator[tuple[Scope, list[Dim]]]:
        """Independent jobs at the points of a grid, which are for threads unless in a loop."""
        scope, sizes, jobs = self.scope, self.sizes, count(extents.values())
        if scope.outer is not None or jobs == 1:
            with _serial(scope, "job", 0, jobs) as (inner, job):
                yield inner, coordinates(inner, job, **extents)
            return
        inner, index = Scope(scope), Local("job", INT64)
        yield inner, coordinates(inner, index.dim, **extents)
        patches = count(self.windows.shape)
        cost = patches + product_cost(patches * sizes.outputs)
        title = f"{self.title}: a convolution, in pieces"
        loop = Parallel(index, jobs, inner.block, inner.scratch, self.name, title, self.origin)
        loop.cost = None if computed_in([cost]) else cost
        scope.block.append(loop)

    def _weights(self, group: Dim) -> View:
        shape = self.sizes.outputs, self.sizes.inputs * count(self.sizes.taps)
        return views.dense(self.w.buffer, views.indexed(self.w, [group]).offset, shape)

    def _patches(self, scope: Scope, piece: Piece) -> View:
        windows = piece.of(self.windows, self.rank)
        return self._as_matrix(scope, "patches", windows, self.has_direct_data)

    def _outputs(self, scope: Scope, piece: Piece) -> View:
        return self._as_matrix(scope, "outputs", piece.of(self.y), self.has_direct_output)

    def _as_matrix(self, scope: Scope, name: str, view: View, is_direct: bool) -> View:
        if not is_direct:
            view, source = self.pieces.staging(scope, name, view), view
            scope.copy(source, view, self.origin)
        return self.pieces.matrix(view)

    def _multiply(self, scope: Scope, out: View, a: View, b: View) -> None:
        """The filter is on the left if it is given, and otherwise the data is."""
        left = Factor.DATA if self.op.result is Factor.FILTER else Factor.FILTER
        side = None if self.op.absorbing is None else int(self.op.absorbing is not left)
        scope.block.append(Product(out, a, b, out.buffer.name, self.origin, side))

    def _clear(self, scope: Scope, view: View) -> None:
        scope.block.append(filling(view, values.literal(0, view.buffer.dtype), self.origin))

    def _add(self, scope: Scope, target: View, factors: list[View], overlapping: int = 0) -> None:
        """Add a product of views to `target`, whose places may repeat along some first axes."""
        axes, index = grid(target.shape)
        term = _product([_element(factor, index) for factor in factors])
        term = values.converted(term, target.buffer.dtype)
        output, title = Output(views.indexed(target, index), term, "sum"), target.buffer.name
        ordered = len(without_ones(target.shape[:overlapping]))
        scope.block.append(Kernel(axes, [], [output], f"add to {title}", self.origin, ordered))

    def _sum_parts(self, partials: View, target: View) -> None:
        dtype, total = partials.buffer.dtype, target
        if dtype != self.dtype:
            total = views.whole(self.scope.buffer(f"{self.name}_total", dtype, target.shape))
        axes, index = grid(target.shape)
        part = Local("part", INT64)
        term = _element(partials, [part.dim, *index])
        output = Output(views.indexed(total, index), term, "sum", (part,))
        axes.append((part, partials.shape[0]))
        self.scope.block.append(Kernel(axes, [], [output], self.title, self.origin))
        if total is not target:
            axes, index = grid(target.shape)
            narrowed = values.converted(_element(total, index), self.dtype)
            output = Output(views.indexed(target, index), narrowed)
            self.scope.block.append(Kernel(axes, [], [output], self.title, self.origin))

    def _filter_as(self, shape: Shape) -> View:
        return views.dense(self.w.buffer, self.w.offset, shape)


def _channel_shares(sizes: Sizes, jobs: Dim) -> int:
    """Into how many equal shares to cut the data's channels, if there are too few jobs."""
    channels, taps = sizes.inputs, estimate(count(sizes.taps))
    if not isinstance(jobs, int) or not isinstance(channels, int):
        return 1
    most = min(costs.ENOUGH_JOBS // jobs, channels * taps // costs.FEWEST_JOB_ROWS)
    return max((n for n in range(1, most + 1) if channels % n == 0), default=1)


def _product(factors: Sequence[Value]) -> Value:
    return factors[0] if len(factors) == 1 else values.elementwise("multiply", *factors)


@contextmanager
def _serial(scope: Scope, name: str, start: Dim, stop: Dim) -> Iterator[tuple[Scope, Dim]]:
    """A loop around what is put in the scope that this gives, unless it has a single step."""
    if stop - start == 1:
        yield scope, start
        return
    inner, index = Scope(scope), Local(name, INT64)
    yield inner, index.dim
    scope.block.append(For(index, stop, inner.block, start, polls=True))
