"""Small arrays spread over LLVM vectors, and the shuffles that rearrange them.

LLVM passes vectors of odd lengths between blocks one element at a time, and splits long shuffles
poorly. So a tile is a list of vectors no wider than a machine register, with each row padded to a
power of two or to whole registers. Padding holds defined values, never poison, because a maths
function may branch on all the lanes of a vector. No result depends on it.
Loads and stores come in powers of two as well: on ARM, LLVM aborts on a store of three bytes that
were narrowed from 64-bit lanes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from .instructions import has_avx512

Shape = tuple[int, ...]
Slots = NDArray[np.int64]

# Machines with 128-bit registers take them in pairs.
LANES32 = 16 if has_avx512() else 8
LANES64 = LANES32 // 2

BOOL = np.dtype(np.bool_)
INT64 = np.dtype(np.int64)
# A slot names a lane of a register: register * SLOTS_PER_REGISTER + lane.
SLOTS_PER_REGISTER = 32
_I32 = ir.IntType(32)


def lanes_of(dtype: np.dtype) -> int:
    """Return the most elements of a dtype that one register takes."""
    return LANES64 if dtype.itemsize == 8 else LANES32


def register_type(dtype: np.dtype, width: int = 1) -> ir.Type:
    """Return the LLVM type of `width` elements, which is a scalar for one."""
    if dtype.kind == "f":
        element = ir.DoubleType() if dtype.itemsize == 8 else ir.FloatType()
    else:
        element = ir.IntType(1 if dtype.kind == "b" else 8 * dtype.itemsize)
    return element if width == 1 else ir.VectorType(element, width)


def width_of(register: ir.Value) -> int:
    """Return how many lanes an LLVM scalar or vector has."""
    return register.type.count if isinstance(register.type, ir.VectorType) else 1


@dataclass(frozen=True)
class Layout:
    """Where the elements of a shape lie in registers of one width."""

    width: int
    slots: Slots
    # For each register and lane, the element's row-major index, or -1 for padding.
    elements: list[list[int]]


def _power_of_two_from(n: int) -> int:
    return 1 << (n - 1).bit_length()


@cache
def layout_of(shape: Shape, lanes: int) -> Layout:
    """Lay a shape out in registers of at most `lanes` elements."""
    size = math.prod(shape)
    row = next((extent for extent in reversed(shape) if extent > 1), 1)
    padded_row = _power_of_two_from(row) if row <= lanes else -(-row // lanes) * lanes
    index = np.arange(size)
    places = index // row * padded_row + index % row
    used = int(places[-1]) + 1
    width = min(lanes, _power_of_two_from(used))
    elements = np.full(-(-used // width) * width, -1)
    elements[places] = index
    slots = places // width * SLOTS_PER_REGISTER + places % width
    return Layout(width, slots.reshape(shape), elements.reshape(-1, width).tolist())


@dataclass(frozen=True)
class View:
    """A scalar or tile while IR is built: registers, and the slot of each element in them.

    Slicing, transposing and broadcasting only change `slots`. Shuffles are emitted when an
    operation needs the elements in a particular layout.
    """

    dtype: np.dtype
    registers: Sequence[ir.Value]
    slots: Slots

    @property
    def shape(self) -> Shape:
        """The shape, which is `()` for a scalar."""
        return self.slots.shape

    def rearranged(self, function: Callable[..., Any], *arguments: Any) -> View:
        """Apply a NumPy function that only moves elements about."""
        return View(self.dtype, self.registers, np.asarray(function(self.slots, *arguments)))

    def __getitem__(self, index: Any) -> View:
        return View(self.dtype, self.registers, np.asarray(self.slots[index]))


def scalar_view(dtype: np.dtype, value: ir.Value) -> View:
    """View an LLVM scalar."""
    return View(dtype, [value], np.zeros((), np.int64))


def constant_view(dtype: np.dtype, values: Any) -> View:
    """View a Python number or an array of them."""
    array = np.asarray(values, dtype)
    layout = layout_of(array.shape, lanes_of(dtype))
    numbers = array.ravel()[layout.elements].tolist()
    kind = register_type(dtype, layout.width)
    registers = [ir.Constant(kind, row if layout.width > 1 else row[0]) for row in numbers]
    return View(dtype, registers, layout.slots)


def joined(function: Callable[..., Any], parts: Sequence[View], *arguments: Any) -> View:
    """Apply a NumPy function, such as `stack`, that moves the elements of several arrays."""
    registers: list[ir.Value] = []
    slots = []
    for part in parts:
        slots.append(part.slots + len(registers) * SLOTS_PER_REGISTER)
        registers += part.registers
    return View(parts[0].dtype, registers, function(slots, *arguments))


@cache
def _shuffle_mask(lanes: tuple[int, ...]) -> ir.Constant:
    return ir.Constant(ir.VectorType(_I32, len(lanes)), list(lanes))


def _shuffle(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, lanes: Sequence[int]) -> ir.Value:
    return builder.shuffle_vector(a, b, _shuffle_mask(tuple(lanes)))


def splat(builder: ir.IRBuilder, scalar: ir.Value, width: int) -> ir.Value:
    """Repeat an LLVM scalar over `width` lanes."""
    if width == 1:
        return scalar
    empty = ir.Constant(ir.VectorType(scalar.type, width), None)
    return _shuffle(builder, builder.insert_element(empty, scalar, _I32(0)), empty, [0] * width)


# A vector and, for each lane of the register being built that it supplies, its own lane.
_Source = tuple[ir.Value, dict[int, int]]


def _moved(builder: ir.IRBuilder, source: _Source, width: int) -> _Source:
    """Put a source's lanes in their places in a vector of `width` lanes."""
    value, lanes = source
    if width_of(value) == 1:
        value = splat(builder, value, width)
    else:
        spare = next(iter(lanes.values()))
        value = _shuffle(builder, value, value, [lanes.get(i, spare) for i in range(width)])
    return value, {i: i for i in lanes}


def _merged(builder: ir.IRBuilder, first: _Source, second: _Source, width: int) -> _Source:
    """Put the lanes of two sources in their places in one vector."""
    if width_of(first[0]) != width_of(second[0]) or width_of(first[0]) == 1:
        first, second = _moved(builder, first, width), _moved(builder, second, width)
    shift = width_of(first[0])
    lanes = first[1] | {i: lane + shift for i, lane in second[1].items()}
    mask = [lanes.get(i, i % shift) for i in range(width)]
    return _shuffle(builder, first[0], second[0], mask), {i: i for i in lanes}


def _with_padding(registers: Sequence[ir.Value], slots: Sequence[int]) -> list[int]:
    """Choose slots for the lanes marked -1, so that runs and repeats stay cheap shuffles."""
    filled: list[int] = []
    for slot in slots:
        if slot < 0:
            slot = filled[-1]
            register, lane = divmod(slot, SLOTS_PER_REGISTER)
            in_a_run = len(filled) > 1 and filled[-2] + 1 == slot
            if in_a_run and lane + 1 < width_of(registers[register]):
                slot += 1
        filled.append(slot)
    return filled


def gather(builder: ir.IRBuilder, registers: Sequence[ir.Value], slots: Sequence[int]) -> ir.Value:
    """Build one register from slots of others; -1 marks padding, which never comes first."""
    width = len(slots)
    index, lane = divmod(slots[0], SLOTS_PER_REGISTER)
    first = registers[index]
    if width_of(first) == width and all(slot in (-1, slots[0] + i) for i, slot in enumerate(slots)):
        if lane == 0:
            return first
    elif width == 1:
        return builder.extract_element(first, _I32(lane))

    supplied: dict[int, dict[int, int]] = {}
    for i, slot in enumerate(_with_padding(registers, slots)):
        index, lane = divmod(slot, SLOTS_PER_REGISTER)
        supplied.setdefault(index, {})[i] = lane
    sources = [(registers[index], lanes) for index, lanes in supplied.items()]
    if len(sources) == 1:
        return _moved(builder, sources[0], width)[0]
    while len(sources) > 1:
        pairs = zip(sources[::2], sources[1::2], strict=False)
        unpaired = sources[len(sources) // 2 * 2 :]
        sources = [_merged(builder, a, b, width) for a, b in pairs] + unpaired
    return sources[0][0]


def arranged(builder: ir.IRBuilder, view: View, layout: Layout) -> list[ir.Value]:
    """Return the registers of a view, broadcast to a layout."""
    slots = [*np.broadcast_to(view.slots, layout.slots.shape).ravel().tolist(), -1]
    wanted = [tuple(slots[element] for element in register) for register in layout.elements]
    built = {lanes: gather(builder, view.registers, lanes) for lanes in dict.fromkeys(wanted)}
    return [built[lanes] for lanes in wanted]


def scalar_of(builder: ir.IRBuilder, view: View) -> ir.Value:
    """Return the LLVM scalar of a view with one element."""
    return gather(builder, view.registers, [view.slots.item()])


def _working_lanes(dtype: np.dtype, operands: Sequence[View]) -> int:
    lanes = min(lanes_of(dtype), *(lanes_of(operand.dtype) for operand in operands))
    # Masks from comparing 64-bit values keep their width, since shuffling them is slow.
    for operand in operands:
        if operand.dtype == BOOL and len(operand.registers) > 1:
            lanes = min(lanes, max(LANES64, width_of(operand.registers[0])))
    return lanes


def mapped(
    builder: ir.IRBuilder, function: Callable[..., ir.Value], dtype: np.dtype, *operands: View
) -> View:
    """Broadcast operands and call `function` on each set of registers, giving a `dtype` view."""
    shape = np.broadcast_shapes(*(operand.shape for operand in operands))
    layout = layout_of(shape, _working_lanes(dtype, operands))
    columns = [arranged(builder, operand, layout) for operand in operands]
    return View(dtype, [function(*values) for values in zip(*columns, strict=True)], layout.slots)
