"""Making tiles and moving their elements about.

Each function is NumPy's own, applied to a dummy array for the type and to slots for the value.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types
from numba.core.imputils import lower_builtin, lower_getattr
from numba.core.typing.templates import (
    AbstractTemplate,
    AttributeTemplate,
    infer,
    infer_getattr,
    signature,
)

from ..jit.assignments import assign_items_by, decoded
from .elementwise import common_dtype, converted
from .registers import INT64, Shape, Slots, View, constant_view, joined
from .tile import (
    Builtin,
    Plan,
    Tile,
    checked,
    dtype_of,
    literal_int,
    literal_ints,
    packed,
    require,
    shape_of,
    type_of,
    unpacked,
)


def _dummy(kind: types.Type) -> Slots:
    return np.zeros(shape_of(kind), np.int64)


def _rearrangement(x: types.Type, function: Callable[..., Any], *arguments: Any) -> Plan:
    result = type_of(dtype_of(x), checked(function, _dummy(x), *arguments).shape)
    return result, lambda builder, view, *_: view.rearranged(function, *arguments)


def _join(parts: types.Type, function: Callable[..., Any], *arguments: Any) -> Plan:
    require(isinstance(parts, types.BaseTuple) and len(parts), f"expected a tuple, not {parts}")
    dtype = common_dtype(list(parts))
    shape = checked(function, [_dummy(part) for part in parts], *arguments).shape

    def emit(builder: ir.IRBuilder, views: list[View], *_: View) -> View:
        return joined(function, [converted(builder, view, dtype) for view in views], *arguments)

    return type_of(dtype, shape), emit


@Builtin
def iota(n: types.Type) -> Plan:
    """Return the int64 tile 0, 1, ..., n - 1."""
    size = literal_int(n)
    return type_of(INT64, (size,)), lambda builder, _: constant_view(INT64, np.arange(size))


@Builtin
def eye(n: types.Type, dtype: types.Type = types.NumberClass(types.float64)) -> Plan:  # noqa: B008
    """Return the identity matrix."""
    require(isinstance(dtype, types.NumberClass), f"expected a scalar type, not {dtype}")
    matrix = np.eye(literal_int(n), dtype=dtype_of(dtype.instance_type))
    return type_of(matrix.dtype, matrix.shape), lambda *_: constant_view(matrix.dtype, matrix)


@Builtin
def copy(x: types.Type) -> Plan:
    """Return a tile that can be changed without changing `x`, as every tile in registers can."""
    return type_of(dtype_of(x), shape_of(x)), lambda builder, view: view


@Builtin
def full(shape: types.Type, scalar: types.Type) -> Plan:
    """Return a tile filled with a scalar, of the scalar's dtype."""
    result, emit = _rearrangement(scalar, np.broadcast_to, literal_ints(shape))
    return result, lambda builder, _, view: emit(builder, view)


@Builtin
def broadcast_to(x: types.Type, shape: types.Type) -> Plan:
    """Repeat a scalar or tile to a shape."""
    return _rearrangement(x, np.broadcast_to, literal_ints(shape))


@Builtin
def reshape(x: types.Type, shape: types.Type) -> Plan:
    """Give a scalar or tile another shape; `()` gives a scalar."""
    return _rearrangement(x, np.reshape, literal_ints(shape))


@Builtin
def transpose(x: types.Type, axes: types.Type) -> Plan:
    """Permute the axes of a tile."""
    return _rearrangement(x, np.transpose, literal_ints(axes))


@Builtin
def concatenate(parts: types.Type, axis: types.Type) -> Plan:
    """Join tiles along an existing axis."""
    return _join(parts, np.concatenate, literal_int(axis))


@Builtin
def stack(parts: types.Type) -> Plan:
    """Join scalars or tiles along a new first axis."""
    return _join(parts, np.stack)


def _overwritten(arrays: list[Slots], starts: Shape, steps: Shape) -> Slots:
    whole, part = arrays
    axes = zip(starts, steps, part.shape, strict=True)
    result = whole.copy()
    result[np.ix_(*(start + step * np.arange(size) for start, step, size in axes))] = part
    return result


@Builtin
def updated(x: types.Type, starts: types.Type, steps: types.Type, value: types.Type) -> Plan:
    """Return a copy of `x` with `value` written at start + step * i on each axis."""
    require(len(shape_of(x)) == len(shape_of(value)), f"{x} and {value} differ in rank")
    parts = types.Tuple((x, value))
    result, emit = _join(parts, _overwritten, literal_ints(starts), literal_ints(steps))
    return result, lambda builder, whole, _starts, _steps, part: emit(builder, [whole, part])


def _assigned(arrays: list[Slots], index: tuple[int | slice, ...]) -> Slots:
    result = arrays[0].copy()
    result[index] = arrays[1]
    return result


@Builtin
def _with_items(x: types.Type, index: types.Type, value: types.Type) -> Plan:
    """Return what `x[index] = value` makes of `x`. `jit/assignments.py` has encoded the index."""
    result, emit = _join(types.Tuple((x, value)), _assigned, decoded(literal_ints(index)))
    return result, lambda builder, whole, _, part: emit(builder, [whole, part])


assign_items_by(_with_items)


@infer
class _Indexing(AbstractTemplate):
    key = "static_getitem"

    def generic(self, arguments: Any, keywords: Any) -> Any:
        tile, index = arguments
        if isinstance(tile, Tile):
            return signature(_rearrangement(tile, operator.getitem, index)[0], *arguments)
        return None


@lower_builtin("static_getitem", Tile, types.Any)
def _lower_indexing(context: Any, builder: ir.IRBuilder, call: Any, values: Any) -> ir.Value:
    tile, index = values
    return packed(builder, call.return_type, unpacked(context, builder, call.args[0], tile)[index])


@infer_getattr
class _Attributes(AttributeTemplate):
    key = Tile

    def resolve_T(self, tile: Tile) -> Tile:
        return Tile(tile.element, tile.shape[::-1])


@lower_getattr(Tile, "T")
def _lower_transpose(context: Any, builder: ir.IRBuilder, tile: Tile, value: ir.Value) -> ir.Value:
    view = unpacked(context, builder, tile, value).rearranged(np.transpose)
    return packed(builder, Tile(tile.element, view.shape), view)
