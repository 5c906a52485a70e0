"""NumPy's indexing, and `.at` updates, in terms of slices, gathers and scatters."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from symtensor.expr import size as sizes
from symtensor.expr.dtypes import INT64
from symtensor.expr.extents import is_large
from symtensor.expr.leaves import Constant, SizeValue, as_expr, constant
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.primitives.arranging import as_dim, steps_between
from symtensor.expr.primitives.checks import CheckedIndex
from symtensor.expr.primitives.gathering import Gather, Scatter, positions_in
from symtensor.expr.primitives.markers import resize
from symtensor.expr.primitives.promotion import as_operand, broadcast_together, stretch, to_dtype
from symtensor.expr.primitives.shapes import Slice, SliceUpdate, replaced, reshaped, transposed
from symtensor.expr.size import Dim, Size

#: Updates an array with values at indices, all given as a Scatter takes them.
Scattering = Callable[..., Expr]


def _bound(value: Any) -> Dim | None:
    if isinstance(value, Expr) and not isinstance(value.op, SizeValue):
        raise located(
            TypeError,
            f"the bound of a slice cannot depend on data such as {describe(value)}; for a window "
            "of fixed length k, write x[start + st.arange(k)]",
        )
    return None if value is None else as_dim(value)


def _range_of(item: slice, size: Dim) -> tuple[Dim, int, Dim]:
    """The start, step and length of a slice. The start means nothing if the length is 0."""
    start, stop, step = _bound(item.start), _bound(item.stop), _bound(item.step)
    step = 1 if step is None else step.__index__()
    if step == 0:
        raise located(ValueError, "the step of a slice cannot be zero")
    if step == 1 and start is None and stop is None:
        return 0, 1, size
    if step == 1 and stop is None and isinstance(start, int) and start < 0:
        length = sizes.minimum(-start, size)
        return size - length, 1, length
    if step == 1 and isinstance(start, int) and isinstance(stop, int) and 0 <= start < stop:
        return start, 1, sizes.minimum(stop - start, sizes.maximum(size - start, 0))
    if step > 0:
        first = 0 if start is None else sizes.maximum(sizes.wrap(start, size), 0)
        end = size if stop is None else sizes.minimum(sizes.wrap(stop, size), size)
    else:
        first = size - 1 if start is None else sizes.minimum(sizes.wrap(start, size), size - 1)
        end = -1 if stop is None else sizes.maximum(sizes.wrap(stop, size), -1)
    return first, step, steps_between(first, end, step)


class MaskError(TypeError, IndexError):
    """A mask is of the wrong type to be an index, and NumPy reports bad indices as IndexError."""


def _normalized(item: Any) -> Any:
    """None, Ellipsis, a slice, an int, a constant bool mask, or an integer expression."""
    if item is None or item is Ellipsis or isinstance(item, slice):
        return item
    if isinstance(item, list | tuple) and not item:
        item = np.zeros(0, INT64)
    try:
        index = as_expr(item)
    except TypeError:
        advice = "; a frame becomes a matrix, so pass dict(frame) to keep its columns by name"
        message = f"{item!r} is not a valid index{advice if isinstance(item, str) else ''}"
        raise located(IndexError, message) from None
    if index.dtype.kind == "b":
        if not isinstance(index.op, Constant) or not index.shape:
            raise located(
                MaskError,
                f"the mask {describe(index)} would give a size that depends on data; use "
                "st.compress(mask, x, size=...), or st.where(mask, x, 0) to keep the shape",
            )
        return index.op.value
    if index.dtype.kind not in "iu":
        raise located(IndexError, f"an index must hold integers, but is {describe(index)}")
    return int(index.op.value) if isinstance(index.op, Constant) and not index.shape else index


def _axes_used(item: Any) -> int:
    if isinstance(item, np.ndarray):
        return item.ndim
    return 0 if item is None or item is Ellipsis else 1


class Selection:
    """An index, taken apart into a slice of every axis followed by a gather on some."""

    def __init__(self, x: Expr, index: Any) -> None:
        self.x = self.subject = x
        items = [_normalized(item) for item in (index if isinstance(index, tuple) else (index,))]
        spare = x.ndim - sum(map(_axes_used, items))
        if spare < 0:
            raise located(IndexError, f"too many indices for {describe(x)}")
        ellipses = sum(item is Ellipsis for item in items)
        if ellipses > 1:
            raise located(IndexError, "an index can have only one ellipsis")
        self.ranges: list[tuple[Dim, int, Dim]] = []
        self.gathered: dict[int, Expr] = {}
        self.fixed: dict[int, int] = {}
        # The result's sizes, with None at each index that is not a slice.
        layout: list[Dim | None] = []
        picks: list[int] = []
        for position, item in enumerate(items if ellipses else [*items, Ellipsis]):
            if item is None:
                layout.append(1)
            elif item is Ellipsis or isinstance(item, slice):
                for part in [slice(None)] * spare if item is Ellipsis else [item]:
                    self.ranges.append(_range_of(part, x.shape[len(self.ranges)]))
                    layout.append(self.ranges[-1][2])
            else:
                self._pick(item)
                layout.append(None)
                picks.append(position)
        if self.gathered and is_large(self.x):
            self._merge_scalars()
        self._broadcast_indices()
        # As in NumPy, the indices' axes stand in their place if they are adjacent, or else first.
        adjacent = bool(picks) and picks[-1] - picks[0] == len(picks) - 1
        self.place = layout.index(None) if adjacent else 0
        self.others = tuple(dim for dim in layout if dim is not None)

    def _pick(self, item: Any) -> None:
        axis = len(self.ranges)
        if isinstance(item, np.ndarray):
            shape = self.x.shape[:axis] + item.shape + self.x.shape[axis + item.ndim :]
            context = f"a mask of shape {item.shape} does not match {describe(self.subject)}"
            try:
                self.x = resize(self.x, shape, context)
            except ValueError:
                raise located(IndexError, context) from None
            for positions in np.nonzero(item):
                self._pick(constant(positions))
            return
        size = self.x.shape[axis]
        if isinstance(item, int) and isinstance(size, int) and -size <= item < size:
            self.ranges.append((item % size, 1, 1))
            self.fixed[axis] = item % size
            return
        index = as_expr(item)
        check = CheckedIndex(size, f"axis {axis} of {describe(self.subject)}")
        checked = check(index)
        if isinstance(index.op, Constant) and not isinstance(size, Size):
            checked = constant(check.evaluate(checked, index.op.value))
        self.gathered[axis] = checked
        self.ranges.append((0, 1, size))

    def _merge_scalars(self) -> None:
        """Make one gather or one slice of single indices, so that an update is of one array."""
        if any(index.shape for index in self.gathered.values()):
            return
        picked = {axis: constant(i, INT64) for axis, i in self.fixed.items()} | self.gathered
        rest = [(0, 1, dim) for dim in self.x.shape[len(picked) :]]
        if max(picked) < len(picked) and self.ranges[len(picked) :] == rest:
            self.gathered = dict(sorted(picked.items()))
            self.ranges = [(0, 1, dim) for dim in self.x.shape]
            return
        for axis, index in self.gathered.items():
            self.ranges[axis] = (sizes.of_atom(sizes.Computed(index)), 1, 1)
        self.gathered = {}

    def _direct_indices(self) -> list[Expr] | None:
        """Indices into the whole array, for a loop that must not pay for a window on it."""
        is_in_body = any(x.scope for x in (self.x, *self.indices))
        is_direct = self.is_whole and self.gather_order == list(range(self.x.ndim))
        if not self.indices or is_direct or not (is_in_body and is_large(self.x)):
            return None
        cut = [a for a, dim in enumerate(self.x.shape) if self.ranges[a] != (0, 1, dim)]
        picked = dict(zip(self.gathered, self.indices, strict=True))
        return positions_in(self.ranges, picked, max([*cut, *picked]) + 1)

    def _broadcast_indices(self) -> None:
        try:
            self.indices = broadcast_together(list(self.gathered.values()))
        except ValueError as error:
            raise IndexError(f"the shapes of the indices do not match: {error}") from None
        self.index_shape = self.indices[0].shape if self.indices else ()

    @property
    def slice(self) -> Slice:
        starts, steps, shape = zip(*self.ranges, strict=True) if self.ranges else ((), (), ())
        return Slice(starts, steps, shape)

    @property
    def is_whole(self) -> bool:
        return self.ranges == [(0, 1, dim) for dim in self.x.shape]

    @property
    def gather_order(self) -> list[int]:
        return [*self.gathered, *(a for a in range(self.x.ndim) if a not in self.gathered)]

    @property
    def result_order(self) -> list[int]:
        rank = len(self.index_shape)
        others = list(range(rank, rank + len(self.others)))
        return [*others[: self.place], *range(rank), *others[self.place :]]

    def window(self) -> Expr:
        return self.x if self.is_whole else self.slice(self.x)

    def read(self) -> Expr:
        picked = self.window()
        if direct := self._direct_indices():
            picked = Gather()(self.x, *direct)
        elif self.indices:
            picked = Gather()(transposed(picked, self.gather_order), *self.indices)
        return transposed(reshaped(picked, self.index_shape + self.others), self.result_order)

    def write(self, value: Any, accumulate: bool, scatter: Scattering | None = None) -> Expr:
        """A copy with `value` written or added. `scatter` may stand in for the Scatter."""
        scatter = scatter or Scatter(accumulate)
        update = self.fitted(value)
        window = self.slice
        if not self.indices:
            update = reshaped(update, window.shape)
            if not self.x.shape:
                return self.x + update if accumulate else update
            return SliceUpdate(window.starts, window.steps, accumulate)(self.x, update)
        target = transposed(self.window(), self.gather_order)
        update = transposed(update, _inverse(self.result_order))
        update = reshaped(update, self.index_shape + target.shape[len(self.indices) :])
        if direct := self._direct_indices():
            return scatter(self.x, update, *direct)
        written = scatter(target, update, *self.indices)
        written = transposed(written, _inverse(self.gather_order))
        if self.is_whole:
            return written
        return SliceUpdate(window.starts, window.steps, accumulate=False)(self.x, written)

    def fitted(self, value: Any) -> Expr:
        """`value` in the dtype of the array, and the shape of what is selected."""
        operand = as_operand(value)
        source = as_expr(operand)
        ranks = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}
        if ranks[source.dtype.kind] > ranks[self.x.dtype.kind]:
            raise located(
                TypeError,
                f"cannot put {describe(source)} into {describe(self.subject)} without loss; "
                "convert one of them with .astype",
            )
        update = to_dtype(operand, self.x.dtype)
        shape = self.others[: self.place] + self.index_shape + self.others[self.place :]
        while update.ndim > len(shape) and update.shape[0] == 1:
            update = reshaped(update, update.shape[1:])
        return stretch(update, shape, lambda: f"cannot broadcast {describe(source)} to {shape}")


def _inverse(order: list[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


def getitem(x: Expr, index: Any) -> Expr:
    """`x[index]`."""
    return Selection(x, index).read()


def along_axis(ndim: int, axis: int, index: Any) -> tuple[Any, ...]:
    """The index that applies `index` to one axis and keeps the others whole."""
    return replaced((slice(None),) * ndim, axis, index)
