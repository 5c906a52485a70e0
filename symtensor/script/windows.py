"""Windows: which elements of an array a view shows. A view of a view is again one window."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from symtensor.expr.dtypes import INT64
from symtensor.expr.node import Expr
from symtensor.expr.origin import located
from symtensor.expr.primitives.checks import CheckedIndex
from symtensor.expr.primitives.gathering import Gather, Scatter
from symtensor.expr.primitives.shapes import Slice, SliceUpdate, reshaped, transposed
from symtensor.expr.size import Computed, Dim, Shape, Size, computed_in, of_atom
from symtensor.script import counting
from symtensor.script.state import tracer


class Axis(NamedTuple):
    """An axis of a view. It runs along the axis `source` of the array, or is a new one if None."""

    source: int | None
    step: int
    size: Dim


class Window(NamedTuple):
    """`starts` is the position of the first element, on each axis of the array."""

    starts: tuple[Dim, ...]
    axes: tuple[Axis, ...]

    @classmethod
    def whole(cls, shape: Shape) -> Window:
        """All of an array."""
        return cls((0,) * len(shape), tuple(Axis(i, 1, size) for i, size in enumerate(shape)))

    @property
    def shape(self) -> Shape:
        return tuple(axis.size for axis in self.axes)

    @property
    def sources(self) -> list[int]:
        """The axes of the array that it runs along, in its own order."""
        return [axis.source for axis in self.axes if axis.source is not None]

    def permuted(self, order: Sequence[int]) -> Window:
        """With its axes in another order."""
        return self._replace(axes=tuple(self.axes[i] for i in order))

    def indexed(self, items: Sequence[Any], label: str) -> Window:
        """The part that integers, slices, None and an ellipsis select. `label` names the array."""
        spare = len(self.axes) - sum(x is not None and x is not Ellipsis for x in items)
        ellipses = [i for i, x in enumerate(items) if x is Ellipsis]
        if spare < 0:
            raise located(IndexError, f"too many indices for `{label}` of rank {len(self.axes)}")
        if len(ellipses) > 1:
            raise located(IndexError, "an index can have only one ellipsis")
        at = ellipses[0] if ellipses else len(items)
        starts, axes, old = list(self.starts), [], iter(enumerate(self.axes))
        for item in (*items[:at], *[slice(None)] * spare, *items[at + 1 :]):
            if item is None:
                axes.append(Axis(None, 1, 1))
                continue
            number, axis = next(old)
            if isinstance(item, slice):
                first, step, size = counting.slice_range(item, axis.size)
                if axis.source is None and size != 1:
                    raise located(IndexError, "a slice of a new axis must keep its one element")
                axes.append(Axis(axis.source, axis.step * step, size))
            else:
                first = position(item, axis.size, f"axis {number} of `{label}`")
            if axis.source is not None:
                starts[axis.source] += first * axis.step
        return Window(tuple(starts), tuple(axes))

    def read(self, x: Expr) -> Expr:
        """The elements of `x` that it shows."""
        if indices := self._leading_indices(x):
            part = Gather()(x, *indices)
        else:
            block = self._block(x)
            part = x if block == _everything(x) else block(x)
        return reshaped(transposed(reshaped(part, self._sorted_shape), self._order), self.shape)

    def written(self, x: Expr, value: Expr, accumulate: bool) -> Expr:
        """`x` with `value`, which has this window's shape, written or added in it."""
        value = reshaped(value, tuple(axis.size for axis in self.axes if axis.source is not None))
        value = transposed(value, map(self._order.index, range(value.ndim)))
        if indices := self._leading_indices(x):
            return Scatter(accumulate)(x, value, *indices)
        block = self._block(x)
        if block == _everything(x):
            return x + reshaped(value, x.shape) if accumulate else reshaped(value, x.shape)
        return SliceUpdate(block.starts, block.steps, accumulate)(x, reshaped(value, block.shape))

    @property
    def _order(self) -> list[int]:
        return list(map(sorted(self.sources).index, self.sources))

    @property
    def _sorted_shape(self) -> Shape:
        sizes = {axis.source: axis.size for axis in self.axes}
        return tuple(sizes[source] for source in sorted(self.sources))

    def _block(self, x: Expr) -> Slice:
        along = {axis.source: axis for axis in self.axes}
        axes = [along.get(i, Axis(i, 1, 1)) for i in range(x.ndim)]
        return Slice(self.starts, tuple(a.step for a in axes), tuple(a.size for a in axes))

    def _leading_indices(self, x: Expr) -> list[Expr]:
        """The position of an element or a whole row, if it shows one and that is computed."""
        count, block = x.ndim - len(self.sources), self._block(x)
        if min(self.sources, default=count) < count or not computed_in(self.starts):
            return []
        rest = Slice(block.starts[count:], block.steps[count:], block.shape[count:])
        if rest != _everything(x, count):
            return []
        return list(map(counting.as_scalar, self.starts[:count]))


def _everything(x: Expr, skipped: int = 0) -> Slice:
    rank = x.ndim - skipped
    return Slice((0,) * rank, (1,) * rank, x.shape[skipped:])


def is_basic(item: Any) -> bool:
    """Whether a part of an index gives a view."""
    if isinstance(item, Expr):
        return not item.shape and item.dtype.kind in "iu"
    is_integer = isinstance(item, int | np.integer | Size) and not isinstance(item, bool)
    return is_integer or item is None or item is Ellipsis or isinstance(item, slice)


def position(index: Any, size: Dim, what: str) -> Dim:
    """An index that is checked against `size`, and counted from the start."""
    given = counting.as_size(index)
    # A read at a fixed position would leave the loop whose counter proves it safe.
    may_be_proved = computed_in([given]) or not computed_in([size])
    if may_be_proved and counting.is_at_least(given, 0) and counting.is_at_least(size - 1, given):
        return given
    if isinstance(given, int) and isinstance(size, int):
        if given >= size or given < -size:
            raise located(IndexError, f"index {given} is out of bounds for {what} with size {size}")
        return given + size
    tracer().index_checks += 1
    value = index if isinstance(index, Expr) and index.dtype != INT64 else counting.as_scalar(given)
    checked = counting.remembered((given, size), lambda: CheckedIndex(size, what)(value))
    return of_atom(Computed(checked))


def window_of(view: np.ndarray, root: np.ndarray) -> Window | None:
    """The window that NumPy's view is of the array that owns its memory, if it is one."""
    offset = view.ctypes.data - root.ctypes.data
    order = sorted(range(root.ndim), key=lambda i: -root.strides[i])
    order = [i for i in order if root.shape[i] > 1]
    starts, axes = [0] * root.ndim, []
    for i in order:
        starts[i], offset = divmod(offset, root.strides[i])
    for stride, size in zip(view.strides, view.shape, strict=True):
        if size == 1:
            axes.append(Axis(None, 1, 1))
            continue
        source = next((i for i in order if stride and stride % root.strides[i] == 0), None)
        if source is None or any(axis.source == source for axis in axes):
            return None
        step = stride // root.strides[source]
        if not 0 <= starts[source] + step * (size - 1) < root.shape[source]:
            return None
        axes.append(Axis(source, step, size))
    return Window(tuple(starts), tuple(axes))
