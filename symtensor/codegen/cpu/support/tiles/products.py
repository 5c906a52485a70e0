"""Matrix products of tiles, with each other and with a matrix in memory."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types

from .elementwise import common_dtype, computed, plus_product, rounded_product
from .memory import buffer_dtype, index_of, read, write
from .reductions import reduced
from .registers import View, arranged, joined, lanes_of, layout_of, register_type, scalar_of
from .tile import (
    Builtin,
    Plan,
    Tile,
    checked,
    define_operator,
    literal_int,
    literal_ints,
    require,
    shape_of,
    type_of,
)

# Independent sums that keep two multiply-add units of latency 4 busy.
_ACCUMULATORS = 8
_I64 = ir.IntType(64)


def _total(builder: ir.IRBuilder, terms: list[View]) -> View:
    """Add views as a tree."""
    if len(terms) == 1:
        return terms[0]
    half = len(terms) // 2
    return computed(builder, "add", _total(builder, terms[:half]), _total(builder, terms[half:]))


def _product(builder: ir.IRBuilder, a: View, b: View) -> View:
    """Multiply stacks of matrices."""
    (m, k), n = a.shape[-2:], b.shape[-1]
    if n == 1 and k > 2 * m:
        # Too few results to fill a register, so the lanes run along the summed axis.
        terms = rounded_product(builder, a, b.rearranged(np.swapaxes, -1, -2))
        return reduced(builder, "add", terms, len(terms.shape) - 1)[..., None]

    factors = [(a[..., :, i, None], b[..., None, i, :]) for i in range(k)]
    first = rounded_product(builder, *factors[0])
    chains = max(1, min(k // 2, _ACCUMULATORS // len(first.registers)))
    sums = [first, *(rounded_product(builder, *pair) for pair in factors[1:chains])]
    for i in range(chains, k):
        sums[i % chains] = plus_product(builder, sums[i % chains], *factors[i])
    return _total(builder, sums)


def _matmul(a: types.Type, b: types.Type) -> Plan:
    dtype = common_dtype((a, b))
    shape = checked(np.matmul, np.zeros(shape_of(a)), np.zeros(shape_of(b))).shape

    def emit(builder: ir.IRBuilder, left: View, right: View) -> View:
        left = left[None] if len(left.shape) == 1 else left
        right = right[:, None] if len(right.shape) == 1 else right
        return _product(builder, left, right).rearranged(np.reshape, shape)

    return type_of(dtype, shape), emit


define_operator(operator.matmul, 2, _matmul)


def _block_product(
    builder: ir.IRBuilder,
    dtype: np.dtype,
    x: ir.Value,
    matrix: ir.Value,
    row_stride: ir.Value,
    sizes: tuple[int, int, int],
) -> View:
    """Multiply m contiguous rows of length k by n columns of a matrix, with sums in registers."""
    m, k, n = sizes
    layout = layout_of((n,), lanes_of(dtype))
    chains = max(1, min(k // 2, _ACCUMULATORS // (m * len(layout.elements))))

    def factors(i: ir.Value) -> list[tuple[View, View]]:
        row = read(builder, builder.gep(matrix, [builder.mul(i, row_stride)]), dtype, (n,))
        row = View(dtype, arranged(builder, row, layout), layout.slots)
        column = read(builder, builder.gep(x, [i]), dtype, (m,), [k])
        return [(column[r], row) for r in range(m)]

    # The loop takes `chains` rows of the matrix at a time. The rows before it start the sums.
    peeled = chains + k % chains
    sums = [[rounded_product(builder, *pair) for pair in factors(_I64(i))] for i in range(chains)]
    for chain, i in enumerate(range(chains, peeled)):
        pairs = zip(sums[chain], factors(_I64(i)), strict=True)
        sums[chain] = [plus_product(builder, total, *pair) for total, pair in pairs]

    cells = [[_Cell(builder, total) for total in chain] for chain in sums]
    with cgutils.for_range(builder, _I64((k - peeled) // chains)) as loop:
        first = builder.mul(loop.index, _I64(chains))
        for chain, row_cells in enumerate(cells):
            i = builder.add(first, _I64(peeled + chain))
            for cell, pair in zip(row_cells, factors(i), strict=True):
                cell.set(plus_product(builder, cell.get(), *pair))
    rows = [_total(builder, [chain[r].get() for chain in cells]) for r in range(m)]
    return joined(np.stack, rows)


class _Cell:
    """A variable that holds views of one layout across the iterations of a loop."""

    def __init__(self, builder: ir.IRBuilder, initial: View) -> None:
        self.builder = builder
        self.initial = initial
        self.places = [cgutils.alloca_once_value(builder, value) for value in initial.registers]

    def get(self) -> View:
        registers = [self.builder.load(place) for place in self.places]
        return View(self.initial.dtype, registers, self.initial.slots)

    def set(self, view: View) -> None:
        for register, place in zip(view.registers, self.places, strict=True):
            self.builder.store(register, place)


def _spilled(builder: ir.IRBuilder, tile: View) -> ir.Value:
    """The address of a copy of a tile on the stack."""
    start = cgutils.alloca_once(builder, register_type(tile.dtype), size=tile.slots.size)
    start.align = 64
    write(builder, start, tile)
    return start


def _absorbed(
    builder: ir.IRBuilder,
    product: View,
    factors: tuple[View | ir.Value, View | ir.Value],
    row_stride: ir.Value,
    k: int,
    side: int,
) -> View:
    """If a product holds NaN, compute it again without the terms in which one `side` is zero."""
    (m, n), dtype = product.shape, product.dtype
    layout = layout_of((m, n), lanes_of(dtype))
    cell = _Cell(builder, View(dtype, arranged(builder, product, layout), layout.slots))
    flags = computed(builder, "isnan", product).rearranged(np.ravel)
    with builder.if_then(scalar_of(builder, reduced(builder, "maximum", flags, 0)), likely=False):
        starts = [_spilled(builder, x) if isinstance(x, View) else x for x in factors]
        out = cgutils.alloca_once(builder, register_type(dtype), size=m * n)
        out.align = 64
        zero = ir.Constant(register_type(dtype), None)
        with cgutils.loop_nest(builder, (_I64(m), _I64(n)), _I64) as (i, j):
            total = builder.gep(out, [builder.add(builder.mul(i, _I64(n)), j)])
            builder.store(zero, total)
            with cgutils.for_range(builder, _I64(k)) as loop:
                left = builder.add(builder.mul(i, _I64(k)), loop.index)
                right = builder.add(builder.mul(loop.index, row_stride), j)
                pairs = zip(starts, (left, right), strict=True)
                pair = [builder.load(builder.gep(start, [at])) for start, at in pairs]
                counts = builder.fcmp_unordered("!=", pair[side], zero)
                term = builder.select(counts, builder.fmul(*pair), zero)
                builder.store(builder.fadd(builder.load(total), term), total)
        mended = read(builder, out, dtype, (m, n))
        cell.set(View(dtype, arranged(builder, mended, layout), layout.slots))
    return cell.get()


@Builtin
def matmul_times(a: types.Type, b: types.Type, absorbing: types.Type) -> Plan:
    """`a @ b`, in which the zeros of `a`, if `absorbing` is 0, or else of `b`, give zero."""
    result, _ = _matmul(a, b)
    side = literal_int(absorbing)

    def emit(builder: ir.IRBuilder, left: View, right: View, _: Any) -> View:
        left = left[None] if len(left.shape) == 1 else left
        right = right[:, None] if len(right.shape) == 1 else right
        k, n = right.shape
        product = _product(builder, left, right)
        product = _absorbed(builder, product, (left, right), _I64(n), k, side)
        return product.rearranged(np.reshape, shape_of(result))

    return result, emit


@Builtin
def times_matrix(
    x: types.Type,
    buffer: types.Type,
    offset: types.Type,
    shape: types.Type,
    row_stride: types.Type,
    absorbing: types.Type | None = None,
) -> Plan:
    """Multiply a tile of rank 1 or 2 by a matrix in memory whose rows are contiguous.

    The zeros of the tile, if `absorbing` is 0, or of the matrix, if it is 1, give zero against NaN.
    """
    dtype = buffer_dtype(buffer, offset, row_stride)
    sizes = literal_ints(shape)
    is_valid = isinstance(x, Tile) and x.element == dtype and dtype.kind != "b"
    is_valid = is_valid and len(x.shape) <= 2 and len(sizes) == 2 and x.shape[-1] == sizes[0]
    require(is_valid, f"cannot multiply {x} by a {dtype} matrix of shape {sizes}")
    k, n = sizes
    m = x.shape[0] if len(x.shape) == 2 else 1
    result = type_of(dtype, (*x.shape[:-1], n))
    columns = min(n, _ACCUMULATORS * lanes_of(dtype))
    rows = _ACCUMULATORS // len(layout_of((columns,), lanes_of(dtype)).elements)

    def emit(
        builder: ir.IRBuilder, tile: View, data: ir.Value, at: View, _: Any, stride: View, *__: View
    ) -> View:
        # From memory, an element is broadcast by its load, and a loop can index it.
        spilled = _spilled(builder, tile)
        start = builder.gep(data, [index_of(builder, at)])
        step = index_of(builder, stride)
        bands = []
        for row in range(0, m, rows):
            left = builder.gep(spilled, [_I64(row * k)])
            blocks = []
            for column in range(0, n, columns):
                right = builder.gep(start, [_I64(column)])
                block = (min(rows, m - row), k, min(columns, n - column))
                blocks.append(_block_product(builder, dtype, left, right, step, block))
            bands.append(joined(np.concatenate, blocks, 1))
        product = joined(np.concatenate, bands)
        if absorbing is not None:
            product = _absorbed(builder, product, (spilled, start), step, k, literal_int(absorbing))
        return product.rearranged(np.reshape, result.shape)

    return result, emit
