"""Cutting a convolution into pieces whose patches, its windows as a matrix, stay in cache."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from symtensor import costs
from symtensor.codegen.ir import Index, View
from symtensor.codegen.lower import views
from symtensor.codegen.lower.scope import Scope
from symtensor.expr.primitives.convolution import Sizes
from symtensor.expr.size import (
    Dim,
    Shape,
    count,
    estimate,
    floor_divide,
    leaves_of,
    maximum,
    minimum,
)


@dataclass(frozen=True)
class Cut:
    """An axis of `extent` in parts of `size`, of which the last may be shorter."""

    extent: Dim
    size: Dim

    @classmethod
    def near(cls, extent: Dim, columns: int, columns_each: Dim) -> Cut:
        """Parts of about so many columns. Equal ones are best, as kernels are shaped for them."""
        if not isinstance(columns_each, int):
            return cls(extent, maximum(minimum(floor_divide(columns, columns_each), extent), 1))
        wanted = max(round(columns / max(columns_each, 1)), 1)
        if not isinstance(extent, int):
            return cls(extent, wanted)

        def badness(size: int) -> float:
            waste = -size * columns_each % costs.PATCH_ROUNDING / (size * max(columns_each, 1))
            return bool(extent % size) + 10 * waste + abs(size - wanted) / wanted

        sizes = range(-(-wanted // 2), min(2 * wanted, extent) + 1)
        return cls(extent, min(sizes, key=badness, default=max(extent, 1)))

    @property
    def parts(self) -> Dim:
        return floor_divide(self.extent + self.size - 1, self.size)

    def part(self, scope: Scope, number: Dim) -> tuple[Dim, Dim]:
        """Where a part starts, and its length."""
        start = self.size * number
        if self.parts * self.size == self.extent:
            return start, self.size
        return start, named(scope, "length", minimum(self.size, self.extent - start))


def named(scope: Scope, name: str, value: Dim) -> Dim:
    """A size in a local of its own, unless it is simple."""
    is_simple = isinstance(value, int) or value.atom in set(leaves_of(value))
    return value if is_simple else scope.assign(name, Index(value), is_named=True).dim


def coordinates(scope: Scope, number: Dim, **extents: Dim) -> list[Dim]:
    """The position of element `number` in a grid, whose axes have the names of the keywords."""
    found: list[Dim] = []
    shape = list(extents.values())
    for axis, name in enumerate(extents):
        inner = count(shape[axis + 1 :])
        found.append(0 if shape[axis] == 1 else named(scope, name, floor_divide(number, inner)))
        number -= found[-1] * inner
    return found


class Piece(NamedTuple):
    """The start and length of some samples, a group, and those of some rows of the output."""

    samples: tuple[Dim, Dim]
    group: Dim
    rows: tuple[Dim, Dim]

    def of(self, view: View, taps: int = 0) -> View:
        """This piece of the output, or of the windows, as (channel, *taps, sample, *position)."""
        view = views.rows(views.rows(view, *self.samples), *self.rows, axis=3)
        rank = len(view.shape) - taps
        order = [1, 2, *range(rank, rank + taps), 0, *range(3, rank)]
        return views.indexed(views.permuted(view, order), [self.group])


class Pieces:
    """Several whole samples if they are small, or else some rows of one, make a piece."""

    def __init__(self, sizes: Sizes, itemsize: int) -> None:
        depth = max(estimate(sizes.inputs * count(sizes.taps)), 1)
        columns = min(
            max(costs.PATCH_BYTES // (depth * itemsize), costs.FEWEST_PATCH_COLUMNS),
            costs.MOST_PATCH_COLUMNS,
        )
        (rows, *others), positions = sizes.counts, count(sizes.counts)
        if isinstance(positions, int) and 2 * positions <= costs.FEWEST_PATCH_COLUMNS:
            self.samples = Cut.near(sizes.samples, costs.FEWEST_PATCH_COLUMNS, positions)
            self.rows = Cut(rows, rows)
        else:
            self.samples = Cut(sizes.samples, 1)
            self.rows = Cut.near(rows, columns, count(others))
        #: The shape of the columns of the largest piece.
        self.columns: Shape = (self.samples.size, self.rows.size, *others)

    def piece(self, scope: Scope, block: Dim, group: Dim, band: Dim) -> Piece:
        return Piece(self.samples.part(scope, block), group, self.rows.part(scope, band))

    def staging(self, scope: Scope, name: str, like: View) -> View:
        """New memory for what `Piece.of` gave, laid out so that it is also a matrix."""
        rows, width = like.shape[: -len(self.columns)], count(self.columns)
        if isinstance(width, int) and width % 256 == 0:
            # Such rows would compete for the same few places in the cache.
            width += costs.PATCH_ROUNDING
        buffer = scope.buffer(name, like.buffer.dtype, (*rows, width))
        strides = *views.whole(buffer).strides[:-1], *views.contiguous_strides(self.columns)
        return View(buffer, 0, like.shape, strides)

    def matrix(self, view: View) -> View:
        """What `Piece.of` or `staging` gave, if its columns are contiguous, as a matrix."""
        split = len(view.shape) - len(self.columns)
        rows: Sequence[Dim] = view.shape[:split]
        stride = next((view.strides[i] for i in reversed(range(split)) if rows[i] != 1), None)
        shape = count(rows), count(view.shape[split:])
        return View(view.buffer, view.offset, shape, (shape[1] if stride is None else stride, 1))
