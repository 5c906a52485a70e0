"""`x.at[index]`: updated copies, in which repeated indices act as in NumPy's `ufunc.at`."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from symtensor.expr.dtypes import BOOL
from symtensor.expr.node import Expr
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.gathering import Gather, Scatter, last_of_equals, may_repeat
from symtensor.expr.primitives.indexing import Selection
from symtensor.expr.primitives.markers import StraightThrough, stop_gradient
from symtensor.expr.primitives.maths import greater, less, maximum, minimum, multiply
from symtensor.expr.primitives.promotion import cast
from symtensor.expr.primitives.shapes import filled, reshaped
from symtensor.loop.scan import scan

Combine = Callable[[Expr, Expr], Expr]


class At:
    """What `x.at` is: index it, then call a method."""

    def __init__(self, x: Expr, index: Any = ...) -> None:
        self._x, self._index = x, index

    def __getitem__(self, index: Any) -> At:
        return At(self._x, index)

    def set(self, value: Any) -> Expr:
        """A copy with `value` at the index. With a repeated index, the last value is kept."""
        return Selection(self._x, self._index).write(value, accumulate=False)

    def add(self, value: Any) -> Expr:
        """A copy with `value` added at the index. Repeated indices accumulate."""
        return Selection(self._x, self._index).write(value, accumulate=True)

    def multiply(self, value: Any) -> Expr:
        """A copy multiplied by `value` at the index, once for each time an index is repeated."""
        return self._combined(multiply, value, _in_turn)

    def min(self, value: Any) -> Expr:
        """A copy with no element at the index above its `value`. Ties share the gradient."""
        return self._combined(minimum, value, _extremes)

    def max(self, value: Any) -> Expr:
        """A copy with no element at the index below its `value`. Ties share the gradient."""
        return self._combined(maximum, value, _extremes)

    def _combined(self, combine: Combine, value: Any, with_repeats: Callable[..., Expr]) -> Expr:
        selection = Selection(self._x, self._index)
        if selection.indices and may_repeat(selection.indices):
            return selection.write(
                value, False, partial(_on_places, partial(with_repeats, combine))
            )
        return selection.write(combine(selection.read(), selection.fitted(value)), False)


def _on_places(update: Callable[..., Expr], x: Expr, values: Expr, *indices: Expr) -> Expr:
    """Make an `update`, which costs as much as its array, on just the places that are indexed."""
    slots, old = last_of_equals(x, indices), Gather()(x, *indices)
    new = update(reshaped(old, (slots.size, *old.shape[slots.ndim :])), values, slots)
    return Scatter(False)(x, Gather()(new, slots), *indices)


def _in_turn(combine: Combine, x: Expr, values: Expr, *indices: Expr) -> Expr:
    """Combine one value after another with what is in its place."""
    count = indices[0].size

    def step(table: Expr, item: list[Expr]) -> tuple[Expr, None]:
        value, *place = item
        return Scatter(False)(table, combine(Gather()(table, *place), value), *place), None

    items = [reshaped(y, (count, *y.shape[indices[0].ndim :])) for y in (values, *indices)]
    return scan(step, x, items, name="at")[0]


def _extremes(combine: Combine, x: Expr, values: Expr, *indices: Expr) -> Expr:
    """Taken in turn, the last of several ties would get as much gradient as all the others."""
    best = _in_turn(combine, stop_gradient(x), stop_gradient(values), *indices)
    if x.dtype.kind != "f":
        return best
    rivals, add = Gather()(best, *indices), Scatter(accumulate=True)
    loses = less if combine is maximum else greater
    # A NaN loses to nothing and equals nothing, so that all that meet it get a gradient of NaN.
    total = add(where(loses(x, best), 0, x), where(loses(values, rivals), 0, values), *indices)
    ties = add(cast(x == best, x.dtype), cast(values == rivals, x.dtype), *indices)
    is_met = add(filled(False, BOOL, x.shape), filled(True, BOOL, values.shape), *indices)
    return StraightThrough()(best, total / where(ties > 0, ties, where(is_met, math.nan, 1)))
