"""Integers as polynomials in sizes and counters, so that equal lengths are seen to be equal."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from symtensor.expr import size as sizes
from symtensor.expr.dtypes import INT64
from symtensor.expr.inequalities import is_proved, polynomial
from symtensor.expr.leaves import constant, size_value
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.primitives.promotion import cast
from symtensor.expr.size import Computed, Derived, Dim, Size, computed_in, of_atom, substitute
from symtensor.script.state import tracer


def as_size(value: Any) -> Dim:
    """An integer of any kind as a size."""
    if isinstance(value, Size):
        return value
    if not isinstance(value, Expr):
        return operator.index(value)
    if value.shape or value.dtype.kind not in "iub":
        raise located(TypeError, f"{describe(value)} cannot be interpreted as an integer")
    if value.dtype != INT64:
        value = remembered(("wide", value.serial), lambda: cast(value, INT64))
    return polynomial(value)


def remembered(key: Any, build: Any) -> Expr:
    """`build()`, unless this region or one around it has a node for `key`."""
    active = tracer()
    found = active.cached(key)
    if found is None:
        found = build()
        if active.regions:
            active.regions[-1].nodes[key] = found
    return found


def as_integer(size: Dim) -> Any:
    """A size as a user's code sees it. One that depends on data is a Scalar."""
    return as_scalar(size) if computed_in([size]) else size


def as_scalar(size: Dim) -> Expr:
    """A size as a Scalar, by ordinary arithmetic on the Scalars in it."""
    if isinstance(size, int):
        return constant(size, INT64)
    if isinstance(size.atom, Computed):
        return size.atom.value
    return remembered(size, lambda: _arithmetic(size))


def _arithmetic(size: Size) -> Expr:
    if not size.computed or isinstance(size.atom, Derived):
        return size_value(size)
    total, fixed = None, size
    for atoms, coefficient in sorted(size.terms, key=lambda term: term[1] < 0):
        factors = list(map(of_atom, atoms))
        if computed_in(factors):
            fixed = fixed - sizes.count(factors) * coefficient  # type: ignore[assignment]
            term = functools.reduce(operator.mul, map(as_scalar, factors))
            if total is None:
                total = term if coefficient == 1 else term * coefficient
            else:
                term = term if abs(coefficient) == 1 else term * abs(coefficient)
                total = total + term if coefficient > 0 else total - term
    assert total is not None
    if fixed != 0:
        total = total - -fixed if isinstance(fixed, int) and fixed < 0 else total + fixed
    total.weak = True
    return total


def is_at_least(a: Dim, b: Dim) -> bool:
    """Whether `a >= b` is certain, given the ranges of the counters in them."""
    gap = a - b
    return gap >= 0 if isinstance(gap, int) else sizes.is_at_least(gap, 0) or is_proved(gap, 0)


def maximum(a: Dim, b: Dim) -> Dim:
    """The larger of two sizes."""
    return a if is_at_least(a, b) else b if is_at_least(b, a) else sizes.maximum(a, b)


def minimum(a: Dim, b: Dim) -> Dim:
    """The smaller of two sizes."""
    return b if is_at_least(a, b) else a if is_at_least(b, a) else sizes.minimum(a, b)


def steps_between(start: Dim, stop: Dim, step: int) -> Dim:
    """The length of `range(start, stop, step)`."""
    # The formula keeps its clamp, by which later passes know that it is not negative.
    distance = sizes.maximum(stop - start if step > 0 else start - stop, 0)
    return sizes.floor_divide(distance + abs(step) - 1, abs(step))


def slice_range(item: slice, size: Dim) -> tuple[Dim, int, Dim]:
    """The start, step and length of a slice of an axis, by NumPy's rules."""
    step = 1 if item.step is None else operator.index(item.step)
    if step == 0:
        raise located(ValueError, "slice step cannot be zero")
    if isinstance(size, int) and all(map(_is_fixed, (item.start, item.stop))):
        positions = range(size)[item]
        return positions.start if positions else 0, step, len(positions)
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def bound(value: Any, default: Dim) -> Dim:
        if value is None:
            return default
        given = as_size(value)
        wrapped = given if is_at_least(given, 0) else sizes.wrap(given, size)
        return minimum(maximum(wrapped, low), high)

    first = bound(item.start, low if step > 0 else high)
    return first, step, steps_between(first, bound(item.stop, high if step > 0 else low), step)


def _is_fixed(value: Any) -> bool:
    return value is None or isinstance(value, int | np.integer)


def typical(size: Dim) -> int:
    """A guess at a size, for choosing between ways that are both right."""
    return substitute(size, lambda _: 30)
