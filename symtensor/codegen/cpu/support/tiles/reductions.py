"""Reductions of tiles, as trees so that their latency is short."""

from __future__ import annotations

import numpy as np
from llvmlite import ir
from numba.core import types

from .elementwise import computed
from .registers import View
from .tile import Builtin, Plan, checked, dtype_of, literal_ints, shape_of, type_of


def reduced(builder: ir.IRBuilder, name: str, x: View, axis: int) -> View:
    """Remove an axis by combining its halves with the maths function `name`."""

    def part(index: int | slice) -> View:
        return x[(slice(None),) * axis + (index,)]

    size = x.shape[axis]
    if size == 1:
        return part(0)
    # A power of two splits at the edges of registers; what is beyond it joins at the end.
    whole = 1 << (size.bit_length() - 1)
    if whole < size:
        head = reduced(builder, name, part(slice(whole)), axis)
        tail = reduced(builder, name, part(slice(whole, size)), axis)
        return _combined(builder, name, head, tail)
    halves = _combined(builder, name, part(slice(size // 2)), part(slice(size // 2, size)))
    return reduced(builder, name, halves, axis)


def _combined(builder: ir.IRBuilder, name: str, a: View, b: View) -> View:
    """The last factor of a product must not fuse with an addition that follows."""
    result = computed(builder, name, a, b)
    return computed(builder, "rounded", result) if name == "multiply" else result


def _reduction(name: str, x: types.Type, axes: types.Type) -> Plan:
    shape = checked(np.sum, np.zeros(shape_of(x)), literal_ints(axes)).shape
    ascending = sorted(axis % len(shape_of(x)) for axis in literal_ints(axes))

    def emit(builder: ir.IRBuilder, view: View, _: list[View]) -> View:
        # Leading axes go first, since they need few shuffles or none.
        for removed, axis in enumerate(ascending):
            view = reduced(builder, name, view, axis - removed)
        return view

    return type_of(dtype_of(x), shape), emit


@Builtin
def reduce_sum(x: types.Type, axes: types.Type) -> Plan:
    """Add along axes, keeping the dtype. Unlike NumPy's, a sum of only -0.0 is -0.0."""
    return _reduction("add", x, axes)


@Builtin
def reduce_prod(x: types.Type, axes: types.Type) -> Plan:
    """Multiply along axes, keeping the dtype."""
    return _reduction("multiply", x, axes)


@Builtin
def reduce_max(x: types.Type, axes: types.Type) -> Plan:
    """Take the largest along axes, propagating NaN; `any` for bools."""
    return _reduction("maximum", x, axes)


@Builtin
def reduce_min(x: types.Type, axes: types.Type) -> Plan:
    """Take the smallest along axes, propagating NaN; `all` for bools."""
    return _reduction("minimum", x, axes)
