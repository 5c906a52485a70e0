"""Loads and stores of tiles, which touch no memory outside the elements named.

The exception is a load of lanes that lie close together, which reads the gaps between them too.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.np.numpy_support import as_dtype

from ..jit.intrinsics import constant_of
from .elementwise import common_dtype, converted
from .registers import (
    BOOL,
    INT64,
    SLOTS_PER_REGISTER,
    Layout,
    Shape,
    View,
    arranged,
    constant_view,
    gather,
    joined,
    lanes_of,
    layout_of,
    mapped,
    register_type,
    scalar_of,
    scalar_view,
    splat,
    width_of,
)
from .tile import Builtin, Plan, Tile, literal_int, literal_ints, require, type_of

# Known while compiling, or an int64 at run time.
Stride: TypeAlias = int | ir.Value

_I32 = ir.IntType(32)
_I64 = ir.IntType(64)
_BYTE = np.dtype(np.uint8)
#: Up to this stride, whole vectors and shuffles beat a load for each lane.
_CLOSE_STRIDE = 4


def buffer_dtype(buffer: types.Type, *integers: types.Type) -> np.dtype:
    """Check the types of a buffer and its offsets or strides, and return its dtype."""
    is_flat = isinstance(buffer, types.Array) and buffer.ndim == 1 and buffer.layout == "C"
    require(is_flat, f"expected a flat contiguous buffer, not {buffer}")
    for kind in integers:
        require(isinstance(kind, types.Integer), f"expected an integer, not {kind}")
    return as_dtype(buffer.dtype)


def index_of(builder: ir.IRBuilder, integer: View) -> ir.Value:
    """Return an integer scalar as an LLVM int64."""
    return scalar_of(builder, converted(builder, integer, INT64))


def stride_of(builder: ir.IRBuilder, kind: types.Type, integer: View) -> Stride:
    """Return a stride, as a Python int if it is a literal."""
    is_literal = isinstance(kind, types.IntegerLiteral)
    return kind.literal_value if is_literal else index_of(builder, integer)


def _stored_dtype(dtype: np.dtype) -> np.dtype:
    return _BYTE if dtype == BOOL else dtype


def _pieces(
    builder: ir.IRBuilder,
    start: ir.Value,
    dtype: np.dtype,
    shape: Shape,
    strides: Sequence[Stride] | None,
) -> Iterator[tuple[ir.Value, list[list[tuple[int, ...]]]]]:
    """Cover a tile with vectors that are contiguous in memory and a power of two long.

    Yields a pointer to each, with the indices of the elements that lie in each of its lanes.
    """
    if strides is None:
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    fixed = [(axis, stride) for axis, stride in enumerate(strides) if isinstance(stride, int)]
    varying = [axis for axis, stride in enumerate(strides) if not isinstance(stride, int)]
    groups: dict[Shape, dict[int, list[Shape]]] = {}
    for index in np.ndindex(shape):
        group = groups.setdefault(tuple(index[axis] for axis in varying), {})
        group.setdefault(sum(index[axis] * stride for axis, stride in fixed), []).append(index)

    for counts, group in groups.items():
        base = start
        for axis, count in zip(varying, counts, strict=True):
            if count:
                base = builder.gep(base, [builder.mul(strides[axis], _I64(count))])
        for offset in sorted(group):
            if offset not in group:
                continue
            width = lanes_of(dtype)
            while not all(offset + lane in group for lane in range(width)):
                width //= 2
            address = builder.gep(base, [_I64(offset)]) if offset else base
            pointer = builder.bitcast(address, register_type(dtype, width).as_pointer())
            yield pointer, [group.pop(offset + lane) for lane in range(width)]


def read(
    builder: ir.IRBuilder,
    start: ir.Value,
    dtype: np.dtype,
    shape: Shape,
    strides: Sequence[Stride] | None = None,
) -> View:
    """Load a tile whose first element is at `start`."""
    stored = _stored_dtype(dtype)
    registers: list[ir.Value] = []
    slots = np.empty(shape, np.int64)
    for pointer, lanes in _pieces(builder, start, stored, shape, strides):
        for lane, indices in enumerate(lanes):
            for index in indices:
                slots[index] = len(registers) * SLOTS_PER_REGISTER + lane
        registers.append(builder.load(pointer, align=stored.itemsize))
    return converted(builder, View(stored, registers, slots), dtype)


def write(
    builder: ir.IRBuilder, start: ir.Value, tile: View, strides: Sequence[Stride] | None = None
) -> None:
    """Store a tile with its first element at `start`."""
    tile = converted(builder, tile, _stored_dtype(tile.dtype))
    for pointer, lanes in _pieces(builder, start, tile.dtype, tile.shape, strides):
        slots = [int(tile.slots[indices[-1]]) for indices in lanes]
        builder.store(gather(builder, tile.registers, slots), pointer, align=tile.dtype.itemsize)


def _stride_types(strides: types.Type | None, rank: int) -> list[types.Type]:
    if strides is None:
        return []
    is_valid = isinstance(strides, types.BaseTuple) and len(strides) == rank
    require(is_valid, f"expected a tuple of {rank} strides, not {strides}")
    return list(strides)


def _strides(
    builder: ir.IRBuilder, kinds: list[types.Type], views: list[View] | None
) -> list[Stride] | None:
    if views is None:
        return None
    return [stride_of(builder, *pair) for pair in zip(kinds, views, strict=True)]


def _check_store(buffer: types.Type, tile: types.Type) -> None:
    is_valid = isinstance(tile, Tile) and tile.element == buffer_dtype(buffer)
    require(is_valid and buffer.mutable, f"cannot store {tile} in {buffer}")


@Builtin
def load(
    buffer: types.Type, offset: types.Type, shape: types.Type, strides: types.Type | None = None
) -> Plan:
    """Read a tile, which is contiguous unless `strides` is given."""
    sizes = literal_ints(shape)
    kinds = _stride_types(strides, len(sizes))
    dtype = buffer_dtype(buffer, offset, *kinds)

    def emit(builder: ir.IRBuilder, data: ir.Value, at: View, _: Any, steps: Any = None) -> View:
        start = builder.gep(data, [index_of(builder, at)])
        return read(builder, start, dtype, sizes, _strides(builder, kinds, steps))

    return type_of(dtype, sizes), emit


@Builtin
def store(
    buffer: types.Type, offset: types.Type, tile: types.Type, strides: types.Type | None = None
) -> Plan:
    """Write a tile, which is contiguous unless `strides` is given."""
    _check_store(buffer, tile)
    kinds = _stride_types(strides, len(tile.shape))
    buffer_dtype(buffer, offset, *kinds)

    def emit(builder: ir.IRBuilder, data: ir.Value, at: View, x: View, steps: Any = None) -> None:
        start = builder.gep(data, [index_of(builder, at)])
        write(builder, start, x, _strides(builder, kinds, steps))

    return types.none, emit


def _clamped(builder: ir.IRBuilder, count: ir.Value, limit: int) -> ir.Value:
    return builder.select(builder.icmp_signed("<", count, _I64(limit)), count, _I64(limit))


def _remainder(builder: ir.IRBuilder, count: ir.Value, lanes: int) -> ir.Value:
    """Return a count that is below `lanes`, in a form that is constant if a loop's end is."""
    if lanes.bit_count() != 1:
        return count
    is_some = builder.icmp_signed(">", count, _I64(0))
    return builder.select(is_some, builder.and_(count, _I64(lanes - 1)), _I64(0))


def _lane_mask(builder: ir.IRBuilder, lanes: int, count: ir.Value, layout: Layout) -> View:
    """Mark the lanes below `count`. Here padding is marked too: it is always off."""
    limit = splat(builder, builder.trunc(_clamped(builder, count, lanes), _I32), layout.width)
    masks = []
    for first in range(0, lanes, layout.width):
        numbers = list(range(first, first + layout.width))
        constant = ir.Constant(limit.type, numbers if layout.width > 1 else first)
        masks.append(builder.icmp_signed("<", constant, limit))
    return View(BOOL, masks, layout.slots)


def _masked_pieces(
    builder: ir.IRBuilder,
    start: ir.Value,
    dtype: np.dtype,
    lanes: int,
    count: ir.Value,
    skip: ir.Value | None = None,
) -> Iterator[tuple[ir.Value, ir.Value]]:
    """Yield a pointer and a mask for each register of a contiguous rank-1 tile."""
    layout = layout_of((lanes,), lanes_of(dtype))
    kind = register_type(dtype, layout.width).as_pointer()
    if skip is None:
        masks = _lane_mask(builder, lanes, count, layout).registers
    else:
        # Masks compare 32 bits, which a very negative number would not fit.
        ends = (
            builder.select(builder.icmp_signed("<", x, _I64(0)), _I64(0), x) for x in (count, skip)
        )
        kept, skipped = (_lane_mask(builder, lanes, x, layout).registers for x in ends)
        masks = [builder.and_(a, builder.not_(b)) for a, b in zip(kept, skipped, strict=True)]
    for position, mask in enumerate(masks):
        yield builder.bitcast(builder.gep(start, [_I64(position * layout.width)]), kind), mask


def _call_masked(
    builder: ir.IRBuilder, action: str, dtype: np.dtype, width: int, arguments: list[ir.Value]
) -> ir.Value:
    element = f"{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}"
    result = register_type(dtype, width) if action == "load" else ir.VoidType()
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    name = f"llvm.masked.{action}.v{width}{element}.p0"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _clamped_addresses(
    builder: ir.IRBuilder, start: ir.Value, lanes: int, count: ir.Value, stride: Stride
) -> list[ir.Value]:
    """Address each lane, or the last active one in place of those from `count` on."""
    step = _I64(stride) if isinstance(stride, int) else stride
    last = builder.sub(count, _I64(1))
    positions = [builder.mul(_clamped(builder, last, lane), step) for lane in range(lanes)]
    return [builder.gep(start, [position]) for position in positions]


def _keep_first(builder: ir.IRBuilder, tile: View, count: ir.Value, other: View) -> View:
    mask = _lane_mask(builder, tile.shape[0], count, layout_of(tile.shape, lanes_of(tile.dtype)))
    return mapped(builder, builder.select, tile.dtype, mask, tile, other)


def _is_contiguous(stride: Stride) -> bool:
    return isinstance(stride, int) and stride == 1


def _is_close(stride: Stride, dtype: np.dtype, lanes: int) -> bool:
    is_short = isinstance(stride, int) and 1 < stride <= _CLOSE_STRIDE
    return is_short and dtype.itemsize >= 4 and lanes >= lanes_of(dtype)


def _read_all(
    builder: ir.IRBuilder, start: ir.Value, dtype: np.dtype, lanes: int, stride: Stride
) -> View:
    if not _is_close(stride, dtype, lanes):
        return read(builder, start, dtype, (lanes,), [stride])
    width, reach = lanes_of(dtype), (lanes - 1) * stride + 1
    # The last vector overlaps the one before, so that it ends with the last lane.
    firsts = [min(first, reach - width) for first in range(0, reach, width)]
    parts = [read(builder, builder.gep(start, [_I64(at)]), dtype, (width,)) for at in firsts]
    picks = [at + at // width * width - firsts[at // width] for at in range(0, reach, stride)]
    return joined(np.concatenate, parts)[picks]


def _read_some(
    builder: ir.IRBuilder,
    start: ir.Value,
    dtype: np.dtype,
    lanes: int,
    count: ir.Value,
    stride: Stride,
    skip: ir.Value | None = None,
) -> View:
    if _is_close(stride, dtype, lanes):
        reach = builder.sub(builder.mul(count, _I64(stride)), _I64(stride - 1))
        return _read_some(builder, start, dtype, lanes * stride, reach, 1)[::stride]
    if not _is_contiguous(stride):
        addresses = _clamped_addresses(builder, start, lanes, count, stride)
        tile = joined(np.stack, [scalar_view(dtype, builder.load(at)) for at in addresses])
        return _keep_first(builder, tile, count, constant_view(dtype, 0))
    registers = []
    for pointer, mask in _masked_pieces(builder, start, dtype, lanes, count, skip):
        zeros = ir.Constant(register_type(dtype, width_of(mask)), None)
        arguments = [pointer, _I32(dtype.itemsize), mask, zeros]
        registers.append(_call_masked(builder, "load", dtype, width_of(mask), arguments))
    return View(dtype, registers, layout_of((lanes,), lanes_of(dtype)).slots)


def _read_run(
    builder: ir.IRBuilder,
    start: ir.Value,
    dtype: np.dtype,
    lanes: int,
    count: ir.Value,
    stride: Stride,
    skip: ir.Value | None = None,
) -> View:
    """Read the lanes below `count`. Only of contiguous ones can the first `skip` be left out."""
    layout = layout_of((lanes,), lanes_of(dtype))
    # Even with AVX-512 a branch beats a mask, which keeps a store from forwarding to a load.
    is_full = builder.icmp_signed(">=", count, _I64(lanes))
    if skip is not None:
        is_full = builder.and_(is_full, builder.icmp_signed("<=", skip, _I64(0)))
    with builder.if_else(is_full, likely=True) as (when_full, otherwise):
        with when_full:
            whole = arranged(builder, _read_all(builder, start, dtype, lanes, stride), layout)
            whole_block = builder.block
        with otherwise:
            rest = _remainder(builder, count, lanes) if skip is None else count
            tile = _read_some(builder, start, dtype, lanes, rest, stride, skip)
            some = arranged(builder, tile, layout)
            some_block = builder.block
    registers = [builder.phi(register.type) for register in whole]
    for phi, from_whole, from_some in zip(registers, whole, some, strict=True):
        phi.add_incoming(from_whole, whole_block)
        phi.add_incoming(from_some, some_block)
    return View(dtype, registers, layout.slots)


def _write_some(
    builder: ir.IRBuilder, start: ir.Value, tile: View, count: ir.Value, stride: Stride
) -> None:
    dtype, (lanes,) = tile.dtype, tile.shape
    if not _is_contiguous(stride):
        addresses = _clamped_addresses(builder, start, lanes, count, stride)
        # Backwards, so that the last active lane overwrites what the idle ones put in its place.
        for lane in reversed(range(lanes)):
            builder.store(scalar_of(builder, tile[lane]), addresses[lane])
        return
    registers = arranged(builder, tile, layout_of((lanes,), lanes_of(dtype)))
    pieces = _masked_pieces(builder, start, dtype, lanes, count)
    for register, (pointer, mask) in zip(registers, pieces, strict=True):
        arguments = [register, pointer, _I32(dtype.itemsize), mask]
        _call_masked(builder, "store", dtype, width_of(mask), arguments)


def _lanes_dtype(
    buffer: types.Type, offset: types.Type, count: types.Type, stride: types.Type
) -> np.dtype:
    return buffer_dtype(buffer, offset, stride, *([] if count == types.none else [count]))


def _known_count(builder: ir.IRBuilder, count: View | None, lanes: int) -> int | None:
    """Return how many lanes take part, if that is known now and is above 0."""
    if count is None or lanes == 1:
        return lanes
    known = constant_of(index_of(builder, count))
    return min(known, lanes) if known and known > 0 else None


_UNIT = types.literal(1)
#: Bytes. Much less does not hide the wait for memory, and much more is evicted before its use.
_AHEAD = 2048


@Builtin
def load_lanes(
    buffer: types.Type,
    offset: types.Type,
    lanes: types.Type,
    count: types.Type = types.none,
    stride: types.Type = _UNIT,
) -> Plan:
    """Read the first `count` lanes of a rank-1 tile; the others are 0."""
    dtype = _lanes_dtype(buffer, offset, count, stride)
    size = literal_int(lanes)
    stored = _stored_dtype(dtype)

    def emit(
        builder: ir.IRBuilder, data: ir.Value, at: View, _: View, n: Any = None, by: Any = None
    ) -> View:
        start = builder.gep(data, [index_of(builder, at)])
        step = stride_of(builder, stride, by)
        known = _known_count(builder, n, size)
        if known == size:
            return _read_all(builder, start, dtype, size, step)
        if known and not _is_close(step, dtype, size):
            zeros = joined(np.stack, [constant_view(dtype, 0)] * (size - known))
            return joined(np.concatenate, [read(builder, start, dtype, (known,), [step]), zeros])
        tile = _read_run(builder, start, stored, size, index_of(builder, n), step)
        return converted(builder, tile, dtype)

    return type_of(dtype, (size,)), emit


@Builtin
def load_between(
    buffer: types.Type, offset: types.Type, lanes: types.Type, first: types.Type, end: types.Type
) -> Plan:
    """Read the lanes from `first` up to `end`, if there are any; the others are 0."""
    dtype, size = buffer_dtype(buffer, offset, first, end), literal_int(lanes)
    stored = _stored_dtype(dtype)

    def emit(builder: ir.IRBuilder, data: ir.Value, at: View, _: View, *ends: View) -> View:
        start = builder.gep(data, [index_of(builder, at)])
        skip, count = (index_of(builder, x) for x in ends)
        return converted(builder, _read_run(builder, start, stored, size, count, 1, skip), dtype)

    return type_of(dtype, (size,)), emit


@Builtin
def store_lanes(
    buffer: types.Type,
    offset: types.Type,
    tile: types.Type,
    count: types.Type = types.none,
    stride: types.Type = _UNIT,
) -> Plan:
    """Write the first `count` lanes of a rank-1 tile."""
    stored = _stored_dtype(_lanes_dtype(buffer, offset, count, stride))
    _check_store(buffer, tile)
    require(len(tile.shape) == 1, f"expected a tile of rank 1, not {tile}")
    (size,) = tile.shape

    def emit(
        builder: ir.IRBuilder, data: ir.Value, at: View, x: View, n: Any = None, by: Any = None
    ) -> None:
        start = builder.gep(data, [index_of(builder, at)])
        step = stride_of(builder, stride, by)
        x = converted(builder, x, stored)
        if known := _known_count(builder, n, size):
            write(builder, start, x[:known], [step])
            return
        active = index_of(builder, n)
        is_full = builder.icmp_signed(">=", active, _I64(size))
        with builder.if_else(is_full, likely=True) as (when_full, otherwise):
            with when_full:
                write(builder, start, x, [step])
            with otherwise:
                _write_some(builder, start, x, _remainder(builder, active, size), step)

    return types.none, emit


def _prefetching(plan: Plan) -> Plan:
    """The same access, which also prefetches. That never faults, even past the buffer's end."""
    result, access = plan

    def emit(builder: ir.IRBuilder, data: ir.Value, at: View, *rest: Any) -> Any:
        word, byte = ir.IntType(32), ir.IntType(8).as_pointer()
        kind = ir.FunctionType(ir.VoidType(), [byte, word, word, word])
        prefetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        start = builder.bitcast(builder.gep(data, [index_of(builder, at)]), byte)
        # For reading, into every level of the cache, as data.
        builder.call(prefetch, [builder.gep(start, [_I64(_AHEAD)]), word(0), word(3), word(1)])
        return access(builder, data, at, *rest)

    return result, emit


@Builtin
def load_streamed(
    buffer: types.Type, offset: types.Type, lanes: types.Type, count: types.Type = types.none
) -> Plan:
    """`load_lanes`, in a buffer that is walked upward and is too large for the cache."""
    return _prefetching(load_lanes.rule(buffer, offset, lanes, count))


@Builtin
def store_streamed(
    buffer: types.Type, offset: types.Type, tile: types.Type, count: types.Type = types.none
) -> Plan:
    """`store_lanes`, in such a buffer."""
    return _prefetching(store_lanes.rule(buffer, offset, tile, count))


@Builtin
def first_lanes(tile: types.Type, count: types.Type, other: types.Type) -> Plan:
    """Replace the lanes from `count` on with the scalar `other`."""
    is_vector = isinstance(tile, Tile) and len(tile.shape) == 1
    require(is_vector, f"expected a tile of rank 1, not {tile}")
    require(isinstance(count, types.Integer), f"expected an integer, not {count}")
    require(not isinstance(other, Tile), f"expected a scalar, not {other}")
    dtype = common_dtype((tile, other))

    def emit(builder: ir.IRBuilder, x: View, n: View, filler: View) -> View:
        return _keep_first(builder, x, index_of(builder, n), converted(builder, filler, dtype))

    return tile, emit
