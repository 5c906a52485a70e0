"""How many rows of a batch a CPU thread takes at once."""

from __future__ import annotations

from symtensor import costs
from symtensor.codegen.lower.kinds import is_tile
from symtensor.expr.graph import all_nodes
from symtensor.expr.node import Expr
from symtensor.expr.primitives.convolution import Convolution
from symtensor.expr.primitives.markers import Resize
from symtensor.expr.primitives.products import Matmul
from symtensor.expr.primitives.shapes import Reshape, SliceUpdate, Transpose
from symtensor.expr.size import Dim, Size, computed_in, estimate, maximum, minimum
from symtensor.loop.loop import Carry, Loop


def rows_per_block(single_rows: Loop, rows: Dim) -> Dim | None:
    """The size of a block, which never depends on the machine, or None to leave loops whole."""
    inner = [node for node in single_rows.body.nodes if isinstance(node, Loop)]
    carries = [carry for loop in inner[:1] for carry in loop.carries]
    state = max((estimate(c.param.size) for c in carries if not _gathers_chunks(c)), default=0)
    inside = (x for x in all_nodes(single_rows.outputs) if isinstance(x, Expr) and x.scope)
    shares_matrix = any(map(_has_large_matrix, inside))
    if state * estimate(rows) <= costs.UNSPLIT_STATE and not shares_matrix:
        return None
    if any(_is_common(carry, inner[0], single_rows) for carry in carries):
        return None
    if any(map(_gathers_chunks, carries)):
        return _few_blocks(rows, state) if isinstance(rows, int) else _halved_while_even(rows)
    if shares_matrix:
        return _sharing_rows(rows) if isinstance(rows, int) else _halved_while_even(rows)
    if state >= costs.NARROW_STEP:
        return 1
    # Single narrow rows pay only if each reads its own series, not a column of a table.
    walked = (feed.sequence for feed in single_rows.feeds if feed.param.size != 1)
    has_own_series = any(map(_is_stored_by_rows, walked))
    if isinstance(rows, Size):
        return _halved_while_even(rows) if has_own_series else None
    sizes = [*costs.LANE_BLOCKS, *(costs.ODD_LANE_BLOCKS if has_own_series else ())]
    lone = 1 if has_own_series and rows > costs.FEW_NARROW_ROWS else None
    return next((size for size in sizes if rows % size == 0), lone)


def _gathers_chunks(carry: Carry) -> bool:
    """Whether this is an output of a checkpointed loop, which each chunk fills a part of."""
    return isinstance(carry.next.op, SliceUpdate) and bool(computed_in(carry.next.op.starts))


def _few_blocks(rows: int, state: int) -> int | None:
    """Checkpoints are there to save memory, and each block keeps its own share of a sum."""
    sizes = (rows // n for n in range(costs.MOST_CHECKPOINTED_BLOCKS, 1, -1) if rows % n == 0)
    return next((size for size in sizes if size * state >= min(costs.LANE_BLOCKS)), None)


def _is_common(carry: Carry, loop: Loop, blocks: Loop) -> bool:
    """Whether every block would repeat this recurrence, as with a filter's shared covariance."""
    position = next(i for i, other in enumerate(loop.carries) if other is carry)
    sources = loop.needs(frozenset([position]))
    return carry.param.dtype.kind == "f" and not any(map(blocks.body.holds, sources))


def _has_large_matrix(node: Expr) -> bool:
    if not isinstance(node.op, Matmul):
        return isinstance(node.op, Convolution)
    matrices = (x for x in (node, *node.inputs) if x.ndim == 2 and 1 not in x.shape)
    return not all(map(is_tile, matrices))


def _sharing_rows(rows: int) -> int | None:
    least = max(costs.FEWEST_SHARING_ROWS, -(-rows // costs.MOST_BLOCKS))
    counts = range(2, costs.MOST_BLOCKS + 1)
    sizes = [rows // n for n in counts if rows % n == 0 and rows // n >= least]
    return min(sizes, key=lambda size: abs(size - costs.BEST_SHARING_ROWS), default=None)


def _halved_while_even(rows: Size) -> Dim:
    """A named number of rows, halved up to three times while the halves are equal and large."""
    blocks: Dim = 1
    for more in (2, 4, 8):
        is_allowed = minimum(rows // (more * costs.BEST_SHARING_ROWS), maximum(1 - rows % more, 0))
        blocks += more // 2 * is_allowed
    return rows // blocks


def _is_stored_by_rows(x: Expr) -> bool:
    """Whether the first axis of a view is the first of the array under it."""
    axis = 0
    while isinstance(x.op, Transpose | Reshape | Resize):
        if isinstance(x.op, Transpose):
            axis = x.op.axes[axis]
        x = x.inputs[0]
    return axis == 0
