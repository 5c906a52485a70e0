"""Arrays as NumPy has them: objects that share memory and can be written.

NumPy's own arrays stay as they are until a symbolic value is written to one, or indexes it. From
then on a buffer stands for its memory, and `current` gives an Array for each view of it.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from symtensor.expr.dtypes import BOOL, INT64, DType
from symtensor.expr.hooks import hooks
from symtensor.expr.leaves import Changing, Constant, as_expr, constant
from symtensor.expr.node import Expr, describe, is_weak
from symtensor.expr.origin import located
from symtensor.expr.primitives.arranging import ravel
from symtensor.expr.primitives.elementwise import is_call, where
from symtensor.expr.primitives.gathering import Gather
from symtensor.expr.primitives.maths import isfinite
from symtensor.expr.primitives.promotion import as_operand, stretch, to_dtype
from symtensor.expr.primitives.shapes import reshaped
from symtensor.expr.size import Dim, Shape, Size, count
from symtensor.script import counting
from symtensor.script.checks import Pending, require
from symtensor.script.errors import Lost, refusal
from symtensor.script.memory import Buffer, Rearranged, Store, constant_of, root_of
from symtensor.script.state import IGNORED, Snapshot, tracer
from symtensor.script.windows import Window, is_basic, window_of


class Array(Changing):
    """A window on a store. `symtensor.script.protocols` gives it NumPy's operators and methods."""

    def __init__(self, store: Store, window: Window | None = None) -> None:
        self.store, self.window = store, window or Window.whole(store.shape)
        self._last: tuple[Expr, Expr, Any] | None = None

    @property
    def buffer(self) -> Buffer:
        return self.store.buffer

    @property
    def dtype(self) -> DType:
        return self.store.dtype

    @property
    def shape(self) -> Shape:
        return self.window.shape

    @property
    def ndim(self) -> int:
        return len(self.window.axes)

    @property
    def size(self) -> Dim:
        return count(self.shape)

    @property
    def is_ordered(self) -> bool:
        """Whether what NumPy computes from it would surely be in C order."""
        sources = self.window.sources
        return len(sources) < 2 or (self.buffer.is_ordered and sources == sorted(sources))

    def read(self) -> Expr:
        """The present elements. Until they change, it is the same node each time."""
        whole, regions = self.buffer.load(), tracer().regions
        if self._last is None or self._last[0] is not whole or self._last[2] not in regions:
            self._last = whole, self.window.read(self.store.load()), regions and regions[-1]
        return self._last[1]

    def write(self, value: Any) -> None:
        """`self[...] = value`."""
        new, whole = fitted(value, self.dtype, self.shape), self.store.load()
        change = self._increment(new, whole)
        self.store.store(
            self.window.written(whole, new if change is None else change, change is not None)
        )

    def _increment(self, new: Expr, whole: Expr) -> Expr | None:
        """What `new` adds to these very elements. Its gradient need not know what they were."""
        is_sum = is_call(new, "add") and self.dtype != BOOL
        if not (is_sum or is_call(new, "subtract")) or new.inputs[0] is whole:
            return None
        old = new.inputs[0]
        if self._last is None or old is not self._last[1] or self._last[0] is not whole:
            if not (isinstance(old.op, Gather) and old.inputs[0] is whole and not self.window.axes):
                return None
            if tuple(map(counting.as_size, old.inputs[1:])) != self.window.starts:
                return None
        return new.inputs[1] if is_sum else -new.inputs[1]

    def part(self, index: Any) -> Array | None:
        """The view that an index selects, or None if it selects a copy."""
        items = index if isinstance(index, tuple) else (index,)
        if not all(map(is_basic, items)):
            return None
        return Array(self.store, self.window.indexed(items, self.buffer.label))

    def get(self, index: Any) -> Any:
        """`self[index]`."""
        part = self.part(index)
        if part is not None:
            return part if part.ndim else part.read()
        return wrapped(self.read()[_unmasked(plain_index(index), self.read())], is_ordered=False)

    def set(self, index: Any, value: Any) -> None:
        """`self[index] = value`."""
        part = self.part(index)
        if part is None:
            self.write(_with_elements(self.read(), plain_index(index), value))
        elif not (isinstance(value, Array) and part.is_same_view(value)):
            part.write(value)

    def row(self, position: Dim) -> Any:
        """`self[position]`, which is known to be in range."""
        (first, *rest), starts = self.window.axes, list(self.window.starts)
        if first.source is not None:
            starts[first.source] += position * first.step
        part = Array(self.store, Window(tuple(starts), tuple(rest)))
        return part if rest else part.read()

    def is_same_view(self, other: Array) -> bool:
        """Whether the two show the same memory in the same order."""
        return self.store is other.store and self.window == other.window

    def reshaped(self, shape: Shape) -> Array:
        """A view in another shape, or a copy where NumPy may make either."""
        if shape == self.shape:
            return Array(self.store, self.window)
        if self.is_contiguous or self.ndim == 1:
            self.buffer.is_reshaped |= len(self.window.sources) > 1
            return self.rearranged(shape)
        return self.perhaps_copied(reshaped(self.read(), shape))

    def rearranged(self, shape: Shape) -> Array:
        """A view of its elements, in C order, in another shape."""
        return Array(
            Rearranged(self, lambda x: reshaped(x, shape), lambda x, y: reshaped(y, x.shape))
        )

    def perhaps_copied(self, value: Expr) -> Array:
        """An array of `value` that may share memory with this one."""
        twin = Buffer(value, is_ordered=False)
        twin.may_be([self.buffer, *self.buffer.twins])
        return Array(twin)

    @property
    def is_contiguous(self) -> bool:
        """Whether its elements surely lie side by side in C order."""
        axes, shape = [x for x in self.window.axes if x.source is not None], self.store.shape
        is_trailing = [x.source for x in axes] == list(range(len(shape)))[len(shape) - len(axes) :]
        is_whole = all(x.size == shape[x.source or 0] for x in axes[1:])
        inner = self.store.inner.is_contiguous if isinstance(self.store, Rearranged) else None
        is_packed = self.buffer.is_ordered if inner is None else inner
        return is_packed and is_trailing and is_whole and all(x.step == 1 for x in axes)

    def __iter__(self) -> Iterator[Any]:
        return map(self.row, range(len(self)))

    def __len__(self) -> int:
        return self.shape[0].__index__()

    def __repr__(self) -> str:
        return f"<array `{self.buffer.label}` of {self.dtype}{list(self.shape)}>"


def plain_index(index: Any) -> Any:
    items = index if isinstance(index, tuple) else (index,)
    return tuple(_sized(x) if isinstance(x, slice) else plain(x) for x in items)


def _sized(item: slice) -> slice:
    return slice(
        *(x if x is None else counting.as_size(x) for x in (item.start, item.stop, item.step))
    )


def _with_elements(x: Expr, index: tuple[Any, ...], value: Any) -> Expr:
    """`x` after `x[index] = value`, for an index that has arrays in it."""
    masks = [i for i, item in enumerate(index) if isinstance(item, Expr) and item.dtype == BOOL]
    if not masks:
        return x.at[index].set(converted(value, x.dtype))
    (at, *_), new = masks, converted(value, x.dtype)
    mask, rest = index[at], x.ndim - at - index[at].ndim
    is_alone = all(
        i == at or (isinstance(y, slice) and y == slice(None)) for i, y in enumerate(index)
    )
    if not is_alone or new.ndim > rest:
        return x.at[_unmasked(index, x)].set(new)
    return where(spread_mask(mask, x, at), new, x)


def true_positions(mask: Expr) -> tuple[Expr, ...]:
    """`np.nonzero(mask)`, whose length depends on data."""
    total = counting.remembered(("true", mask.serial), lambda: (mask != 0).sum())
    return hooks.call_function(np.nonzero, (mask,), {"size": counting.as_size(total)})


def _unmasked(index: tuple[Any, ...], x: Expr) -> tuple[Any, ...]:
    """An index into `x` with positions in the place of each mask that depends on data."""

    def width(item: Any) -> int:
        if item is None or item is ...:
            return 0
        is_mask = not isinstance(item, slice) and as_expr(item).dtype == BOOL
        return as_expr(item).ndim if is_mask else 1

    items: list[Any] = []
    for i, item in enumerate(index):
        is_mask = isinstance(item, Expr) and item.dtype == BOOL and item.ndim
        if not is_mask or isinstance(item.op, Constant):
            items.append(item)
            continue
        is_from_end = any(y is ... for y in index[:i])
        axis = x.ndim - sum(map(width, index[i:])) if is_from_end else sum(map(width, index[:i]))
        sizes = x.shape[axis : axis + item.ndim]
        fits = len(sizes) == item.ndim and axis >= 0
        for a, b in zip(sizes, item.shape, strict=False):
            fits &= a == b or counting.as_scalar(a) == counting.as_scalar(b)
        require(fits, IndexError, f"the mask {describe(item)} does not match {describe(x)}")
        items += true_positions(item)
    return tuple(items)


def spread_mask(mask: Expr, x: Expr, axis: int = 0) -> Expr:
    """A mask on the axes of `x` from `axis` on, in the shape of `x`."""
    covered = x.shape[axis : axis + mask.ndim]
    if len(covered) < mask.ndim or any(
        isinstance(a - b, int) and a != b for a, b in zip(covered, mask.shape, strict=True)
    ):
        raise located(IndexError, f"the mask {describe(mask)} does not match {describe(x)}")
    wide = reshaped(mask, mask.shape + (1,) * (x.ndim - axis - mask.ndim))
    return stretch(wide, x.shape, lambda: f"the mask {describe(mask)} does not match {describe(x)}")


def converted(value: Any, dtype: DType) -> Expr:
    """A value as an assignment converts it, which cuts off fractions for an integer array."""
    operand = as_operand(plain(value))
    kind = operand.dtype.kind if isinstance(operand, Expr) else np.asarray(operand).dtype.kind
    if kind == "c" and dtype.kind != "c":
        raise located(TypeError, f"cannot put a complex value into an array of {dtype}")
    if (
        isinstance(operand, Expr)
        and not operand.shape
        and dtype.kind in "iu"
        and tracer().numba is None
    ):
        if kind == "f":
            require(isfinite(operand), ValueError, "cannot convert NaN or infinity to an integer")
        elif (
            kind in "iu"
            and not np.can_cast(operand.dtype, dtype)
            and (operand.weak or dtype.kind == "i")
        ):
            limits = np.iinfo(dtype)
            fits = (operand >= limits.min) & (operand <= limits.max)
            require(fits, OverflowError, f"an integer is out of bounds for {dtype}")
    return to_dtype(operand, dtype)


def fitted(value: Any, dtype: DType, shape: Shape) -> Expr:
    """A value as it is assigned to an array of this type."""
    new = source = converted(value, dtype)
    while new.ndim > len(shape) and new.shape[0] == 1:
        new = reshaped(new, new.shape[1:])
    return stretch(new, shape, lambda: f"cannot broadcast {describe(source)} to {shape}")


def as_array(array: np.ndarray) -> Array:
    """The Array for one of NumPy's, whose memory is a buffer from now on."""
    active, root = tracer(), root_of(array)
    if ("view", id(array)) in active.places:
        return active.places["view", id(array)][0]
    if (
        type(array) is not np.ndarray
        or array.dtype != root.dtype
        or not root.flags.forc
        or not array.size
    ):
        buffer = Buffer(constant(array), False, active.born(root))
        buffer.locked = (
            "this array cannot be written once it is compiled; write to a .copy()"
            if array.size
            else None
        )
        return Array(buffer)
    if id(root) not in active.places:
        buffer = Buffer(constant_of(root), root.flags.c_contiguous, active.born(root))
        buffer.owner, active.places[id(root)] = root, buffer
        buffer.label = active.labels.get(id(root), buffer.label)
    buffer = active.places[id(root)]
    window = Window.whole(root.shape) if array is root else window_of(array, root)
    found = Array(buffer, window) if window else _picked(Array(buffer), array, root)
    if not array.flags.writeable:
        found = Array(Rearranged(found, lambda x: x, _read_only))
    active.places["view", id(array)] = found, array
    return found


def _read_only(*_: Expr) -> Expr:
    raise located(ValueError, "assignment destination is read-only")


def read_only(array: Array, function: Any) -> Array:
    """A view that NumPy does not let anybody write, such as a diagonal."""
    return Array(Rearranged(array, function, _read_only))


def _picked(whole: Array, view: np.ndarray, root: np.ndarray) -> Array:
    """Any view, by the position in memory of each of its elements."""
    whole = (
        whole
        if root.flags.c_contiguous
        else Array(whole.store, whole.window.permuted(range(root.ndim)[::-1]))
    )
    first = (view.ctypes.data - root.ctypes.data) // root.itemsize
    if view.flags.c_contiguous and root.flags.c_contiguous:
        return (
            whole.reshaped((root.size,)).get(slice(first, first + view.size)).reshaped(view.shape)
        )
    steps = np.array(view.strides, INT64) // root.itemsize
    positions = first + np.tensordot(steps, np.indices(view.shape), 1)
    return Array(
        Rearranged(
            whole,
            lambda x: ravel(x)[positions],
            lambda x, y: reshaped(ravel(x).at[positions].set(y), x.shape),
        )
    )


def held(value: Any) -> Any:
    """What the user's code gets when it reads a value from a variable or a container."""
    if isinstance(value, np.ndarray):
        buffer = tracer().places.get(id(root_of(value)))
        return value if buffer is None or is_pristine(buffer) else as_array(value)
    if isinstance(value, Pending):
        return held(value.checked())
    if isinstance(value, Lost):
        raise value.error()
    if value is IGNORED:
        raise refusal("this variable has no value here")
    return value


def current(value: Any) -> Any:
    """What an operation works on. For a list that a loop has filled, that is a stand-in."""
    if type(value) is not list:
        return held(value)
    place = tracer().places.get(id(value))
    return value if place is None or isinstance(place.value, Snapshot) else held(place.value)


def is_pristine(buffer: Buffer) -> bool:
    """Whether NumPy's memory still holds the elements of its buffer."""
    return buffer.value is buffer.first


def wrapped(value: Any, is_ordered: bool = True) -> Any:
    """A result with each Tensor in it as a new Array."""
    if isinstance(value, Expr):
        return Array(Buffer(value, is_ordered)) if value.shape else value
    return mapped(value, lambda item: wrapped(item, is_ordered))


def plain(value: Any) -> Any:
    """A value with each Array in it as its present expression."""
    value = current(value)
    return value.read() if isinstance(value, Changing) else mapped(value, plain)


def mapped(value: Any, function: Any) -> Any:
    """A tuple, list or dict with `function` applied to its items. It is new only if they are."""
    if not isinstance(value, tuple | list | dict):
        return value
    old = list(value.values() if isinstance(value, dict) else value)
    if all(type(x) in (int, float) for x in old):
        return value
    new = list(map(function, old))
    if all(a is b for a, b in zip(old, new, strict=True)):
        return value
    if isinstance(value, dict):
        return dict(zip(value, new, strict=True))
    if hasattr(value, "_fields"):
        return tuple.__new__(type(value), new)  # type: ignore[type-var]
    return tuple(new) if isinstance(value, tuple) else new


def is_symbolic(value: Any) -> bool:
    """Whether a value, or anything in it, is known only in a call."""
    value = current(value)
    if isinstance(value, slice):
        value = value.start, value.stop, value.step
    if isinstance(value, tuple | list | dict):
        items = value.values() if isinstance(value, dict) else value
        return any(type(x) not in (int, float) and is_symbolic(x) for x in items)
    return isinstance(value, Expr | Size | Changing)


def operand_of(value: Any) -> Any:
    """What symtensor's functions take for a value. A Python number stays one."""
    value = plain(value)
    if isinstance(value, np.ndarray) and value.ndim:
        return constant_of(value)
    return as_expr(value) if isinstance(value, Size) and is_weak(value) else value
