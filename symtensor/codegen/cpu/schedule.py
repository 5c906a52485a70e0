"""The CPU's schedule: kernels become loops over lanes, and large work is shared among threads."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from symtensor import costs
from symtensor.codegen.cpu.vectorise import loops_for, map_positions, merge_axes, with_axis_at
from symtensor.codegen.ir import (
    Assign,
    Buffer,
    For,
    If,
    Index,
    Kernel,
    Load,
    Local,
    Output,
    Parallel,
    Product,
    Repeat,
    Statement,
    View,
    blocks_of,
    walk,
)
from symtensor.codegen.lower import views
from symtensor.codegen.op_counts import cost_of, likely_cost
from symtensor.expr import size as sizes
from symtensor.expr.dtypes import INT64
from symtensor.expr.size import Computed, Dim, Size, Symbol, estimate


def schedule(block: list[Statement]) -> list[Statement]:
    """The outermost statements of a program, as the printer takes them."""
    lengths = [s.stop for s in walk(block) if isinstance(s, For | Parallel)]
    steps = {leaf for length in lengths for leaf in sizes.leaves_of(length)}

    def guess(leaf: Symbol | Computed) -> int:
        if leaf in steps:
            return costs.LIKELY_STEPS
        return costs.LIKELY_WIDTH if lengths else costs.LIKELY_LENGTH

    return _in_loops([part for statement in block for part in _on_threads(statement, guess)])


def _on_threads(statement: Statement, guess: Callable[[Symbol | Computed], int]) -> list[Statement]:
    cost = cost_of([statement])
    is_large = cost is None or sizes.substitute(cost, guess) >= costs.THREADED_COST
    if isinstance(statement, Parallel) and not is_large:
        return [as_serial(statement)]
    if isinstance(statement, Kernel) and is_large and cost is not None:
        return _kernel_in_chunks(statement)
    is_below_blas = isinstance(cost, int) and cost < costs.BLAS_COST
    if isinstance(statement, Product) and is_large and is_below_blas:
        return [_product_in_parts(statement)]
    return [statement]


def as_serial(loop: Parallel) -> For:
    return For(
        loop.index, loop.stop, loop.body, 0, 1, False, loop.title, loop.origin, True, is_step=True
    )


def _chunks(extent: Dim, size: int, index: Local) -> tuple[Dim, Dim]:
    """How many chunks of `size` cover `extent`, and the size of chunk number `index`."""
    if isinstance(extent, int) and extent % size == 0:
        return extent // size, size
    count = sizes.floor_divide(extent + size - 1, size)
    return count, sizes.minimum(size, extent - size * index.dim)


def _kernel_in_chunks(kernel: Kernel) -> list[Statement]:
    merge_axes(kernel)
    if not kernel.axes or kernel.ordered or any(isinstance(s, If) for s in kernel.body):
        return [kernel]
    axis, extent = kernel.axes[0]
    across = [output for output in kernel.outputs if axis in output.over]
    if not all(inner in output.over for output in across for inner, _ in kernel.axes):
        return [kernel]
    row_cost = likely_cost([replace(kernel, axes=kernel.axes[1:])])
    size = 1 << (costs.CHUNK_COST // row_cost).bit_length()
    chunk = Local("chunk", INT64)
    count, length = _chunks(extent, size, chunk)
    if count == 1:
        return [kernel]
    body: list[Statement] = []
    if isinstance(length, Size):
        body.append(Assign(local := Local("length", INT64, is_named=True), Index(length)))
        length = local.dim
    cost, name = cost_of([kernel]), kernel.outputs[0].view.buffer.name
    map_positions(kernel, lambda dim: with_axis_at(dim, axis, size * chunk.dim + axis.dim))
    kernel.axes[0] = (axis, length)
    totals = [_combined_later(output, chunk, count, kernel) for output in across]
    title = f"{kernel.title}: in chunks of {size}"
    return [Parallel(chunk, count, [*body, kernel], [], name, title, kernel.origin, cost), *totals]


def _combined_later(output: Output, chunk: Local, count: Dim, kernel: Kernel) -> Kernel:
    """Give each chunk a place for its own total, and return the kernel that combines those."""
    whole, i = output.view.buffer, Local("i", INT64)
    partials = Buffer(f"{whole.name}_chunks", whole.dtype, (count,))
    total = replace(output, value=Load(View(partials, i.dim)), over=(i,))
    output.view, output.note = View(partials, chunk.dim), None
    return Kernel([(i, count)], [], [total], whole.name, kernel.origin)


def _product_in_parts(product: Product) -> Statement:
    rows, columns = map(estimate, product.out.shape)
    # Each part packs the panels of `b` that it uses, so parts should not share them if they can.
    axis = 1 if columns >= 2 * costs.PART_COLUMNS else 0
    extent, least = (columns, costs.PART_COLUMNS) if axis else (rows, costs.PART_ROWS)
    parts = 2
    while parts < costs.MOST_PARTS and extent // (2 * parts) >= least:
        parts *= 2
    size = -(-extent // (parts * costs.PART_ROUNDING)) * costs.PART_ROUNDING
    if size >= extent:
        return product
    part = Local("part", INT64)
    count, length = _chunks(extent, size, part)
    one = replace(product, out=views.rows(product.out, size * part.dim, length, axis))
    if axis == 0:
        one.a = views.rows(product.a, size * part.dim, length)
    else:
        one.b = views.rows(product.b, size * part.dim, length, axis=1)
    title, name = f"{product.title}: in {count} parts", product.out.buffer.name
    return Parallel(part, count, [one], [], name, title, product.origin, cost_of([product]))


def _in_loops(
    block: list[Statement], on_worker: bool = False, in_loop: bool = False
) -> list[Statement]:
    result: list[Statement] = []
    for statement in block:
        if isinstance(statement, Kernel):
            result += loops_for(statement, in_loop)
            continue
        if isinstance(statement, Product):
            statement.serial = on_worker
        if isinstance(statement, For) and isinstance(cost := cost_of([statement]), int):
            statement.polls &= cost >= costs.BRIEF_COST
        for inner in blocks_of(statement):
            is_shared, repeats = (
                isinstance(statement, Parallel),
                isinstance(statement, For | Repeat),
            )
            inner[:] = _in_loops(inner, on_worker or is_shared, in_loop or repeats)
        result.append(statement)
    return result
