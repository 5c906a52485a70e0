"""What a compiled loop can run over: ranges, arrays, and what `zip` and the like make of them."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from symtensor.expr import size as sizes
from symtensor.expr.axis_labels import is_table
from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.size import Dim, Size
from symtensor.script import counting
from symtensor.script.arrays import Array, as_array, current, held
from symtensor.script.checks import require
from symtensor.script.errors import refusal
from symtensor.script.lists import Growing, Rows
from symtensor.script.memory import Buffer
from symtensor.script.scalars import apply
from symtensor.script.selections import gathered
from symtensor.script.state import made, tracer
from symtensor.script.users import NOT_DEFINED, special

#: A list of more numbers than this is data, and a shorter one is a few Python objects.
_FEW = 16


class Steps:
    """`length` items, or endlessly many if that is None. `item` gives the one at a position."""

    def __init__(self, length: Dim | None, item: Callable[[Dim], Any]) -> None:
        self.length, self.item = length, item
        #: The start, stop and step, if this is a range.
        self.bounds: tuple[Dim, Dim, Dim] | None = None

    def __iter__(self) -> Iterator[Any]:
        if isinstance(self.length, Size):
            raise refusal("only a `for` loop can run over this, as its length is not known yet")
        return map(self.item, itertools.count() if self.length is None else range(self.length))

    def __reversed__(self) -> Steps:
        assert self.length is not None
        last = self.length - 1
        return Steps(self.length, lambda i: self.item(last - i))


def range_(*bounds: Any) -> Steps:
    """`range`, for bounds that may be symbolic."""
    start, stop, step = map(
        counting.as_size, (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    )
    if isinstance(step, int):
        require(step != 0, ValueError, "range() arg 3 must not be zero")
        length = counting.steps_between(start, stop, step)
    else:
        stride, gap = counting.as_scalar(step), counting.as_scalar(stop - start)
        require(stride != 0, ValueError, "range() arg 3 must not be zero")
        steps = -(-gap // where(stride == 0, 1, stride))
        length = sizes.maximum(counting.as_size(steps), 0)
    result = Steps(length, lambda i: counting.as_integer(start + i * step))
    result.bounds = start, stop, step
    return result


def steps_of(value: Any) -> Steps | None:
    """The steps of a loop over `value`, or None if it runs over Python objects."""
    original, value = value, gathered(current(value))
    if isinstance(value, Steps):
        return value
    if isinstance(value, range):
        return range_(value.start, value.stop, value.step)
    if is_table(value) and value.ndim == 1 and np.asarray(value).dtype.kind in "biuf":
        original = value = value.tolist()
    if type(value) is np.ndarray and value.ndim and value.dtype.kind in "biufc":
        return Steps(len(value), lambda i: _row(value, i))
    if isinstance(value, Expr):
        if not value.shape:
            raise located(TypeError, f"cannot loop over the number {describe(value)}")
        value = Array(Buffer(value, born=0))
    if isinstance(value, Array):
        return Steps(value.shape[0], value.row)
    is_data = type(value) in (list, tuple) and len(value) > _FEW
    if isinstance(value, Rows) or (
        is_data and {*map(type, value)} in ({int}, {float}, {np.float64})
    ):
        length = value.length if isinstance(value, Rows) else len(value)
        return Steps(length, lambda i: _listed(original, i, length))
    if isinstance(value, Growing):
        value.read()
    return None


def _row(array: np.ndarray, position: Dim) -> Any:
    if isinstance(position, int) and held(array) is array:
        return array[position]
    return as_array(array).row(position)


def _listed(items: Any, position: Dim, length: Dim) -> Any:
    present = current(items)
    if (present.length if isinstance(present, Rows | Growing) else len(present)) != length:
        raise refusal("a list cannot change its length while a loop runs over it")
    if not isinstance(present, Rows) and isinstance(position, int):
        return present[position]
    return (present if isinstance(present, Rows) else Rows.of(present)).row(position)


def iterate(value: Any) -> Any:
    """Something that Python can iterate over, with the present items of `value`."""
    if not isinstance(value, Iterator) and (found := special(value, "iter")) is not NOT_DEFINED:
        return found
    value = current(value)
    if isinstance(value, np.ndarray | Rows | Growing):
        return steps_of(value) or value
    require_fresh(value)
    return value


def require_fresh(value: Any) -> None:
    """An iterator remembers how far it has come, which a traced loop or branch cannot undo."""
    active = tracer()
    if isinstance(value, Iterator) and active.born(value) < max(
        active.traced_since, active.overrun
    ):
        raise refusal(
            "an iterator cannot advance for as long as a test on data holds; index an array"
        )


def combined(function: Any, *args: Any, **kwargs: Any) -> Steps | None:
    """`zip(...)` or the like as steps, if a compiled loop can run over it."""
    combiner = _COMBINERS.get(id(function))
    return combiner(*args, **kwargs) if combiner else None


def _zip(*args: Any, strict: bool = False) -> Steps | None:
    parts: list[Any] = list(map(steps_of, args))
    if not parts or None in parts:
        return None
    lengths = [x.length for x in parts if x.length is not None]
    for other in lengths[1:] if strict else ():
        is_equal = apply("eq", lengths[0], other)
        require(is_equal, ValueError, "the arguments of zip() differ in length")
    length = functools.reduce(counting.minimum, lengths) if lengths else None
    return Steps(length, lambda i: tuple(x.item(i) for x in parts))


def _count(start: Any = 0, step: Any = 1) -> Steps | None:
    if not all(as_expr(x).dtype.kind in "iu" for x in (start, step)):
        return None
    first, stride = counting.as_size(start), counting.as_size(step)
    return Steps(None, lambda i: counting.as_integer(first + i * stride))


def _enumerate(iterable: Any, start: Any = 0) -> Steps | None:
    return _zip(_count(start), iterable)


def _reversed(sequence: Any) -> Steps | None:
    steps = steps_of(sequence)
    return steps and steps.__reversed__()


def _product(*args: Any, repeat: int = 1) -> Steps | None:
    # It copies its arguments first, so only ranges are sure to stay as they were.
    if not args or not all(isinstance(x, range | Steps) for x in args):
        return None
    parts: list[Any] = list(map(steps_of, args)) * repeat
    lengths = [x.length for x in parts]

    def item(i: Dim) -> tuple[Any, ...]:
        strides = (sizes.count(lengths[k + 1 :]) for k in range(len(parts)))
        at = counting.as_integer(i)
        return tuple(
            x.item(
                counting.as_size(at // counting.as_integer(stride) % counting.as_integer(x.length))
            )
            for x, stride in zip(parts, strides, strict=True)
        )

    return Steps(sizes.count(lengths), item)


def _ndindex(*shape: Any) -> Steps | None:
    return _product(
        *map(range_, shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape)
    )


def _ndenumerate(array: Any) -> Steps | None:
    array = as_array(array) if isinstance(array, np.ndarray) else array
    indices = _ndindex(array.shape) if isinstance(array, Array) else None
    return indices and Steps(indices.length, lambda i: (at := indices.item(i), array.get(at)))


_COMBINERS: dict[int, Callable[..., Steps | None]] = {
    **{id(zip): _zip, id(enumerate): _enumerate, id(reversed): _reversed},
    **{id(itertools.count): _count, id(itertools.product): _product},
    **{id(np.ndindex): _ndindex, id(np.ndenumerate): _ndenumerate},
}


def unpacked(value: Any, pattern: Any) -> Any:
    """`value` as nested tuples for the targets of an assignment, which have `pattern`."""
    if not isinstance(pattern, tuple):
        return value
    value = gathered(current(value))
    steps = steps_of(value) if isinstance(value, Array | Expr | Rows) else None
    if steps is not None and isinstance(steps.length, Size) and "*" not in pattern:
        require(
            apply("eq", steps.length, len(pattern)),
            ValueError,
            f"expected {len(pattern)} values to unpack",
        )
        get = value.get if isinstance(value, Array | Rows) else value.__getitem__
        value = map(get, range(len(pattern)))
        made(value)
    items = tuple(iterate(value))
    if "*" in pattern or len(items) != len(pattern):
        return items
    return tuple(map(unpacked, items, pattern))
