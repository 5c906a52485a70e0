"""Matrix products on one thread, which keep a tile of the result in registers.

`outer_product_kernel` serves any operands: it adds up columns of a times rows of b, a vector of
columns at a time. `inner_product_kernel` puts its vectors along k instead, which is better when
both operands are contiguous that way and the result is thin.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..jit.ir_builder import Code, Int, Matrix
from .product_vectors import Vectors, target_registers

_SUMS_IN_FLIGHT = 8  # two multiply-add units, each four cycles deep
_MAX_CHAINS = 4
_MAX_TILE_ROWS = 8  # each row of a may need a register for its address
_MAX_TILE_VECTORS = 8
_USUAL_TILE_ROWS = 6
_MAX_PANEL_DEPTH = 256
_PANEL_BYTES = 32 * 1024  # a panel of b stays in the level 1 cache, and fits any thread's stack
_BLOCK_BYTES = 256 * 1024  # a block of a stays in the level 2 cache
_WIDE_PANEL_BYTES = 256  # rows this long stream well from the level 2 cache where they are
_ROWS_TO_PACK_WIDE = 192
_ROWS_TO_PACK_NARROW = 16


def _ceil_divide(x: int, y: int) -> int:
    return -(-x // y)


def _power_of_two_from(x: int) -> int:
    return 1 << (x - 1).bit_length()


def fill_with_zeros(code: Code, out: Matrix, m: Int, n: Int) -> None:
    """Build the product of operands that have no elements."""
    for row in code.loop(0, m):
        for column in code.loop(0, n):
            code.builder.store(code.element(0), out.at(row, column))


def _sum_over_depth(
    vectors: Vectors, count: int, depth: Int, step: int, add: Callable[[Int, list[Any]], list[Any]]
) -> list[Any]:
    """Build `count` sums, to which `add(position, sums)` adds for every `step` of `depth`.

    A few sums would each wait for their last addition, so they are split into several chains.
    """
    code = vectors.code
    chains = max(1, min(_SUMS_IN_FLIGHT // count, _MAX_CHAINS))
    if depth.known is not None and depth.known < 4 * chains * step:
        chains = 1
    sums = [vectors.zero] * (count * chains)
    if chains == 1:
        for position in code.loop(0, depth, step, sums):
            sums[:] = add(position, sums)
        return sums
    whole = depth - depth % (chains * step)
    for position in code.loop(0, whole, chains * step, sums):
        for chain in range(chains):
            sums[chain::chains] = add(position + chain * step, sums[chain::chains])
    merged = sums[::chains]
    for chain in range(1, chains):
        merged = list(map(code.builder.fadd, merged, sums[chain::chains]))
    for position in code.loop(whole, depth, step, merged):
        merged[:] = add(position, merged)
    return merged


@dataclass(frozen=True)
class _Columns:
    """A run of panels, each `count` vectors wide. If `ragged`, the last vector may not be full."""

    start: Int
    stop: Int
    vectors: Vectors
    count: int
    ragged: bool

    @property
    def width(self) -> int:
        return self.count * self.vectors.lanes


def _plan_columns(code: Code, m: Int, n: Int) -> list[_Columns]:
    """Cover the columns with panels as wide as the registers allow, then with narrower ones."""
    registers = target_registers(code)
    lanes, rows = registers.lanes, min(m.known or _USUAL_TILE_ROWS, _USUAL_TILE_ROWS)
    count = max(2, min(registers.accumulators // rows, _MAX_TILE_VECTORS))
    count = _power_of_two_from(count + 1) // 2  # round down, since n is often a power of two
    whole = n - n % (count * lanes)
    plan = [_Columns(code.integer(0), whole, Vectors(code, lanes), count, ragged=False)]
    rest = (n - whole).known
    if rest is None:
        plan.append(_Columns(whole, n, Vectors(code, lanes), 1, ragged=True))
    elif rest:
        lanes = min(lanes, _power_of_two_from(rest))
        plan.append(_Columns(whole, n, Vectors(code, lanes), _ceil_divide(rest, lanes), True))
    return [columns for columns in plan if (columns.start < columns.stop).known is not False]


def _outer_tile(
    columns: _Columns,
    out: Matrix,
    a: Matrix,
    b: Matrix,
    rows: list[Int],
    width: Int,
    depth: Int,
    is_first: Int,
) -> None:
    """Compute some rows of one panel. They replace `out` if `is_first`, or else add to it."""
    vectors = columns.vectors
    code, builder = vectors.code, vectors.builder
    starts = range(0, columns.width, vectors.lanes)
    parts = [(start, width - start if start == starts[-1] else None) for start in starts]
    a_rows = [a.starting_at(row, 0) for row in rows]

    def add(position: Int, sums: list[Any]) -> list[Any]:
        b_row = b.starting_at(position, 0)
        loaded = [vectors.load(b_row.at(0, start), count) for start, count in parts]
        updated: list[Any] = []
        for a_row in a_rows:
            factor = vectors.splat(builder.load(a_row.at(0, position)))
            for vector in loaded:
                updated.append(vectors.multiply_add(factor, vector, sums[len(updated)]))
        return updated

    sums = _sum_over_depth(vectors, len(rows) * columns.count, depth, 1, add)
    out_rows = [out.starting_at(row, 0) for row in rows]
    places = [(row.at(0, start), count) for row in out_rows for start, count in parts]
    # This loop runs once or not at all. All loads come before any store, as rows may repeat.
    for _ in code.loop(is_first.choose(1, 0), 1, 1, sums):
        sums[:] = map(builder.fadd, sums, [vectors.load(*place) for place in places])
    for total, place in zip(sums, places, strict=True):
        vectors.store(total, *place)


def _over_rows(code: Code, m: Int, most: int, tile: Callable[[list[Int]], None]) -> None:
    """Cover m rows with tiles of at most two heights, since each height is more code."""
    if m.known is None:
        whole = m - m % most
        for first in code.loop(0, whole, most):
            tile([first + row for row in range(most)])
        for first in code.loop(whole, m, 2):
            tile([first, (first + 1).at_most(m - 1)])
        return
    height, taller = divmod(m.known, _ceil_divide(m.known, most))
    boundary = taller * (height + 1)
    for start, stop, rows in ((0, boundary, height + 1), (boundary, m.known, height)):
        for first in code.loop(start, stop, rows):
            tile([first + row for row in range(rows)])


def pack_transposed(code: Code, panel: Matrix, b: Matrix, depth: Int, width: Int) -> None:
    """Copy part of a matrix whose columns are contiguous into a panel whose rows are."""
    side = min(target_registers(code).lanes, 32 // code.itemsize)
    vectors = Vectors(code, side)

    def by_squares() -> None:
        for column in code.loop(0, width, side):
            for row in code.loop(0, depth, side):
                # The last square of each axis overlaps the one before it.
                corner = row.at_most(depth - side), column.at_most(width - side)
                source, target = b.starting_at(*corner), panel.starting_at(*corner)
                square = [vectors.load(source.at(0, i)) for i in range(side)]
                for i, vector in enumerate(vectors.transposed(square)):
                    vectors.store(vector, target.at(i, 0))

    def by_elements() -> None:
        for column in code.loop(0, width):
            for row in code.loop(0, depth):
                code.builder.store(code.builder.load(b.at(row, column)), panel.at(row, column))

    code.branch(b.row_stride.equals(1) & (depth >= side) & (width >= side), by_squares, by_elements)


def _pack(columns: _Columns, panel: Matrix, b: Matrix, depth: Int, width: Int) -> None:
    """Copy part of b into a panel that is aligned and contiguous."""
    vectors = columns.vectors
    code = vectors.code

    def copy_rows() -> None:
        starts = range(0, columns.width, vectors.lanes)
        for row in code.loop(0, depth):
            for start in starts:
                count = width - start if start == starts[-1] else None
                vectors.store(vectors.load(b.at(row, start), count), panel.at(row, start))

    code.branch(
        b.column_stride.equals(1),
        copy_rows,
        lambda: code.call(pack_transposed, panel, b, depth, width),
    )


@dataclass(frozen=True)
class _Scratch:
    """Room on the stack for one panel of b, and whether to use it."""

    pointer: Any
    is_used: Int

    def stage(self, columns: _Columns, b: Matrix, depth: Int, width: Int) -> Matrix:
        """Return the panel to multiply by: a packed copy of b, or b itself."""
        if self.is_used.known is False:
            return b
        code = columns.vectors.code
        packed = Matrix(self.pointer, code.integer(columns.width), code.integer(1))
        code.branch(self.is_used, lambda: _pack(columns, packed, b, depth, width))
        pointer = code.builder.select(self.is_used.value, packed.pointer, b.pointer)
        row_stride = self.is_used.choose(packed.row_stride, b.row_stride)
        return Matrix(pointer, row_stride, packed.column_stride)


def _needs_packing(code: Code, b: Matrix, m: Int, n: Int, widest: int) -> Int:
    """A transposed b must be packed. Scattered rows are, if enough rows of a will reuse them."""
    is_wide = widest * code.itemsize >= _WIDE_PANEL_BYTES
    pays = (m >= (_ROWS_TO_PACK_WIDE if is_wide else _ROWS_TO_PACK_NARROW)) & (n >= 2 * widest)
    return b.column_stride.equals(1).choose(pays, True)


def _outer_panels(
    columns: _Columns,
    scratch: _Scratch,
    out: Matrix,
    a: Matrix,
    b: Matrix,
    m: Int,
    depth: Int,
    is_first: Int,
) -> None:
    """Multiply a block of a by a run of panels of b."""
    code = columns.vectors.code
    most_rows = min(target_registers(code).accumulators // columns.count, _MAX_TILE_ROWS)

    def multiply(column: Int) -> None:
        width = code.integer(columns.width)
        if columns.ragged:
            width = (columns.stop - column).at_most(width)
        panel = scratch.stage(columns, b.starting_at(0, column), depth, width)
        target = out.starting_at(0, column)
        _over_rows(
            code,
            m,
            most_rows,
            lambda rows: _outer_tile(columns, target, a, panel, rows, width, depth, is_first),
        )

    for column in code.loop(columns.start, columns.stop, columns.width):
        multiply(column)


def _blocks(code: Code, size: Int, most: int) -> tuple[int, Callable[[Int], Int]]:
    """Split an axis evenly. Return the step, and the length of the block at a position."""
    step = most if size.known is None else _ceil_divide(size.known, _ceil_divide(size.known, most))
    if size.known is not None and size.known % step == 0:
        return step, lambda _: code.integer(step)
    return step, lambda start: (size - start).at_most(step)


def outer_product_kernel(
    code: Code, out: Matrix, a: Matrix, b: Matrix, m: Int, n: Int, k: Int
) -> None:
    """Build out = a @ b for sizes above 0. Only the rows of `out` need be contiguous."""
    plan = _plan_columns(code, m, n)
    widest = max(columns.width for columns in plan)
    most_depth = min(_PANEL_BYTES // (widest * code.itemsize), _MAX_PANEL_DEPTH)
    scratch = _Scratch(code.stack(most_depth * widest), _needs_packing(code, b, m, n, widest))
    depth_step, depth_at = _blocks(code, k, most_depth)
    row_step, rows_at = _blocks(code, m, _BLOCK_BYTES // (depth_step * code.itemsize))
    for row in code.loop(0, m, row_step):
        for position in code.loop(0, k, depth_step):
            blocks = (
                out.starting_at(row, 0),
                a.starting_at(row, position),
                b.starting_at(position, 0),
            )
            sizes = rows_at(row), depth_at(position)
            for columns in plan:
                _outer_panels(columns, scratch, *blocks, *sizes, position.equals(0))


def _inner_tile(
    vectors: Vectors, a_rows: list[Matrix], b_columns: list[Matrix], k: Int
) -> list[Any]:
    """Return the inner product of each of the rows with each of the columns."""

    def add(position: Int, sums: list[Any], count: Int | None = None) -> list[Any]:
        left = [vectors.load(row.at(0, position), count) for row in a_rows]
        right = [vectors.load(column.at(position, 0), count) for column in b_columns]
        pairs = [(x, y) for x in left for y in right]
        return [vectors.multiply_add(*pair, total) for pair, total in zip(pairs, sums, strict=True)]

    rest = k % vectors.lanes
    sums = _sum_over_depth(vectors, len(a_rows) * len(b_columns), k - rest, vectors.lanes, add)
    if rest.known != 0:
        sums = add(k - rest, sums, rest)
    return vectors.totals(sums)


def inner_product_kernel(
    code: Code, out: Matrix, a: Matrix, b: Matrix, m: Int, n: Int, k: Int
) -> None:
    """Build out = a @ b for a small, known m, where a's rows and b's columns are contiguous."""
    assert m.known
    registers = target_registers(code)
    vectors = Vectors(code, registers.lanes)
    width = min(4, max(1, 2 * registers.accumulators // (3 * m.known)))
    width = min(width, n.known or width)
    a_rows = [a.starting_at(row, 0) for row in range(m.known)]
    for first in code.loop(0, n, width):
        columns = [first + column for column in range(width)]
        if (n % width).known != 0:
            columns = [column.at_most(n - 1) for column in columns]
        totals = _inner_tile(vectors, a_rows, [b.starting_at(0, j) for j in columns], k)
        places = [out.at(row, column) for row in range(m.known) for column in columns]
        for total, place in zip(totals, places, strict=True):
            code.builder.store(total, place)
