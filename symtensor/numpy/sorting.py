"""Sorting. Every sort is stable."""

from __future__ import annotations

from typing import Any

from symtensor.arguments.shapes import with_axis, with_rank
from symtensor.expr.leaves import Iota
from symtensor.expr.node import Expr
from symtensor.expr.origin import located
from symtensor.expr.primitives import maths
from symtensor.expr.primitives.arranging import moveaxis
from symtensor.expr.primitives.gathering import Gather
from symtensor.expr.primitives.routines import Argsort
from symtensor.expr.primitives.shapes import spread

_KINDS = (None, "quicksort", "mergesort", "heapsort", "stable")


def reordered(x: Expr, order: Expr) -> Expr:
    """`x` at the positions `order` of its last axis, which are trusted to be in range."""
    stack = [spread(Iota(dim)(), order.shape, [axis]) for axis, dim in enumerate(x.shape[:-1])]
    return Gather()(x, *stack, order)


def stable_order(x: Expr, descending: bool = False) -> Expr:
    """The positions that sort the last axis. Either way, ties keep their order and NaN is last."""
    if descending:
        x = -x if x.dtype.kind in "fc" else ~x
    if x.dtype.kind != "c":
        return Argsort()(x)
    order = Argsort()(x.imag)
    for key in (x.real, maths.isnan(x)):
        order = reordered(order, Argsort()(reordered(key, order)))
    return order


def _lines(a: Any, axis: int | None, kind: str | None, order: None) -> tuple[Expr, int]:
    """The array with the axis to sort moved last, and where that axis came from."""
    if kind not in _KINDS:
        raise located(ValueError, f"kind must be one of {_KINDS}, not {kind!r}")
    if order is not None:
        raise located(ValueError, "order must be None, as expressions have no fields")
    x, along = with_axis(a, axis)
    return moveaxis(x, along, -1), along


def argsort(
    a: Any,
    axis: int | None = -1,
    kind: str | None = None,
    order: None = None,
    *,
    stable: bool | None = None,
    descending: bool = False,
) -> Expr:
    """The positions that sort along an axis. Ties keep their order, and NaN comes last."""
    x, along = _lines(a, axis, kind, order)
    return moveaxis(stable_order(x, descending), -1, along)


def sort(
    a: Any,
    axis: int | None = -1,
    kind: str | None = None,
    order: None = None,
    *,
    stable: bool | None = None,
    descending: bool = False,
) -> Expr:
    """A copy sorted along an axis, NaN last. Each element gets the gradient of its new place."""
    x, along = _lines(a if axis is None else with_rank(a, "sort", 1), axis, kind, order)
    return moveaxis(reordered(x, stable_order(x, descending)), -1, along)
