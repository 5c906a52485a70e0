"""Moving arrays by whole elements."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

from symtensor.arguments.dtypes import as_int64, in_dtype
from symtensor.arguments.options import listed, one_of
from symtensor.arguments.shapes import as_array
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.primitives.elementwise import where
from symtensor.image.sampling import picked, positions
from symtensor.numpy.padding import SOURCES


def integers_for_axes(value: Any, name: str, x: Expr, available: int) -> list[Expr]:
    """An int64 Scalar for each of the last few axes of `x`."""
    numbers = [as_int64(item, name) for item in listed(value)]
    if len(numbers) > available:
        raise located(ValueError, f"{name} has too many items for {describe(x)}: {len(numbers)}")
    for number in numbers:
        if number.shape:
            raise located(TypeError, f"{name} must hold integers, not {describe(number)}")
    return numbers


def displaced(x: Expr, distances: Sequence[Expr], mode: str, fill_value: Any) -> Expr:
    """`x` moved along its last axes, by integers that broadcast against it."""
    one_of(mode, "mode", ("constant", *SOURCES))
    if not distances:
        return x
    source = SOURCES["edge" if mode == "constant" else mode]
    wanted = {
        axis: positions(x.shape[axis], axis, x.ndim) - distance
        for axis, distance in enumerate(distances, x.ndim - len(distances))
    }
    found = {axis: source(position, x.shape[axis]) for axis, position in wanted.items()}
    if mode != "constant":
        return picked(x, found)
    fill = in_dtype(fill_value, "fill_value", x.dtype)
    if fill.shape:
        raise located(ValueError, f"fill_value must be a number, not {fill_value!r:.60}")
    is_inside = functools.reduce(operator.and_, (found[axis] == wanted[axis] for axis in found))
    return where(is_inside, picked(x, found), fill)


def shift(x: Any, shifts: Any, *, mode: str = "edge", fill_value: Any = 0) -> Expr:
    """`y[i] = x[i - shift]` along each of the last `len(shifts)` axes. Shifts may be Scalars.

    Beyond its ends, `x` goes on as in `pad` with that `mode`; "constant" gives `fill_value`.
    """
    x = as_array(x, "x")
    return displaced(x, integers_for_axes(shifts, "shifts", x, x.ndim), mode, fill_value)
