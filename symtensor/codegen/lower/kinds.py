"""How each node of the graph is computed: in registers, as a view, in a kernel, or by itself."""

from __future__ import annotations

import contextlib
import enum
import math
from collections.abc import Iterator, Sequence
from contextvars import ContextVar

from symtensor import costs
from symtensor.codegen.lower.overlays import Overlay, Shifted
from symtensor.expr.dtypes import FLOAT64, DType
from symtensor.expr.graph import Compound, Result, toposort
from symtensor.expr.leaves import Constant, Iota, Placeholder, SizeValue
from symtensor.expr.node import Expr, Node
from symtensor.expr.primitives.checks import CheckedIndex, NonNegative
from symtensor.expr.primitives.elementwise import Elementwise, Where, is_call
from symtensor.expr.primitives.factorisations import Cholesky, DetSign, LogAbsDet, Solve
from symtensor.expr.primitives.gathering import Gather
from symtensor.expr.primitives.markers import Marker
from symtensor.expr.primitives.products import Matmul
from symtensor.expr.primitives.promotion import Cast, uniform_value
from symtensor.expr.primitives.reductions import Reduce
from symtensor.expr.primitives.shapes import (
    Broadcast,
    Concatenate,
    Reshape,
    Slice,
    SliceUpdate,
    Transpose,
    without_ones,
)
from symtensor.expr.primitives.windows import Windows
from symtensor.expr.size import Shape, Size

POINTWISE = Elementwise | Where | Cast
FACTORISATIONS = Solve | Cholesky | LogAbsDet | DetSign

_spares_registers = ContextVar("spares_registers", default=False)


class Kind(enum.Enum):
    GIVEN = enum.auto()  # an argument, a constant, or the result of a compound
    TILE = enum.auto()  # computed in registers from tiles
    VIEW = enum.auto()  # the elements of its input, at other positions
    POINTWISE = enum.auto()
    REDUCE = enum.auto()
    JOIN = enum.auto()
    STATEMENT = enum.auto()  # anything else


def is_tile(x: Expr) -> bool:
    """Whether `x` is small and fixed enough to live in registers."""
    return _fits_registers(x.shape, x.dtype)


def _fits_registers(shape: Shape, dtype: DType) -> bool:
    lengths = [dim for dim in shape if isinstance(dim, int) and dim != 1]
    if any(isinstance(dim, Size) or dim == 0 for dim in shape):
        return False
    if _spares_registers.get() and _is_long_vector(shape):
        return False
    size = math.prod(lengths)
    is_small = size <= costs.TILE_ELEMENTS or size * max(dtype.itemsize, 4) <= costs.TILE_BYTES
    return is_small and math.prod(lengths[:-1]) <= costs.TILE_ROWS


def _is_long_vector(shape: Shape) -> bool:
    lengths = without_ones(shape)
    return len(lengths) == 1 and lengths[0] > costs.SHORT_TILE  # type: ignore[operator]


def _is_long_formula(roots: Sequence[Expr]) -> bool:
    """Whether a graph has no bodies, and much pointwise work on long vectors in tiles."""
    nodes = toposort(roots)
    if any(isinstance(x, Compound) for x in nodes):
        return False
    values = [x for x in nodes if isinstance(x, Expr)]
    work = [x for x in values if isinstance(x.op, POINTWISE) and is_tile(x)]
    lengths = [tile_shape(x)[0] for x in work if _is_long_vector(x.shape)]
    breaks = sum(isinstance(x.op, Reduce | Matmul) for x in values)
    return sum(lengths) > costs.UNROLLED_ELEMENTS and len(lengths) > costs.LONG_FORMULA * breaks


@contextlib.contextmanager
def tiles_suited_to(roots: Sequence[Expr], target: str) -> Iterator[None]:
    """On the CPU, have a long formula run as a loop over its vectors, and not unrolled."""
    token = _spares_registers.set(target == "numba" and _is_long_formula(roots))
    try:
        yield
    finally:
        _spares_registers.reset(token)


def factorises_tile(x: Expr) -> bool:
    """Whether a factorisation, or each one of a stack, runs in registers."""
    fit = all(_fits_registers(y.shape[-2:], y.dtype) for y in x.inputs)
    return fit and x.inputs[0].shape[-1] <= costs.TILE_FACTORISATION  # type: ignore[return-value]


def tile_shape(x: Expr) -> tuple[int, ...]:
    """The shape of `x` as a tile. Tiles have no axes of size 1, so a single element is a scalar."""
    return without_ones(x.shape)  # type: ignore[return-value]


def small_exponent(x: Expr) -> float | None:
    """The exponent of a power of floats that takes a few products, if `x` is one."""
    if not is_call(x, "power") or x.dtype.kind != "f":
        return None
    known = uniform_value(x.inputs[1])
    return float(known) if known is not None and known in (3, 4, -2, -0.5) else None


def is_relabelling(x: Expr) -> bool:
    """Whether `x` is its input, element for element, up to axes of size 1."""
    if not isinstance(x.op, Marker | Reshape) or x.op.is_opaque:
        return False
    return without_ones(x.shape) == without_ones(x.inputs[0].shape)


def is_index_map(x: Expr) -> bool:
    """Whether a position in `x` gives a position in its input without division or data."""
    if isinstance(x.op, Reshape):
        return is_relabelling(x)
    is_view = isinstance(x.op, Broadcast | Transpose | Slice | Shifted | Windows | Marker)
    return is_view and not x.op.is_opaque


def repeats_elements(view: Expr) -> bool:
    """Whether a view may show one element of its input at several positions."""
    op = view.op
    return op.sliding.may_overlap(op.taps) if isinstance(op, Windows) else isinstance(op, Broadcast)


def kind_of(x: Node) -> Kind:
    if not isinstance(x, Expr) or x.op.is_opaque:
        return Kind.STATEMENT
    op = x.op
    if isinstance(op, Placeholder | Constant | Result):
        return Kind.GIVEN
    is_row = isinstance(op, Gather) and x.inputs[1].size == 1
    if is_row or is_index_map(x) or isinstance(op, Reshape):
        return Kind.VIEW
    if is_tile(x) and all(map(is_tile, x.inputs)) and _works_on_tiles(x):
        return Kind.TILE
    if isinstance(op, POINTWISE | Iota | Overlay):
        return Kind.POINTWISE
    if isinstance(op, Reduce):
        return Kind.REDUCE
    return Kind.JOIN if isinstance(op, Concatenate) else Kind.STATEMENT


def _works_on_tiles(x: Expr) -> bool:
    op = x.op
    if isinstance(op, FACTORISATIONS):
        return factorises_tile(x)
    if isinstance(op, CheckedIndex | NonNegative):
        return x.size == 1
    if isinstance(op, SliceUpdate):
        return not any(isinstance(start, Size) for start in op.starts)
    is_known = isinstance(op, POINTWISE | Reduce | Concatenate | Matmul | SizeValue)
    return is_known and not _tests_array(x)


def _tests_array(x: Expr) -> bool:
    """Whether `x` is a mask of floats in memory. It would fit registers, but suits their kernel."""

    def is_mask(y: Node) -> bool:
        return isinstance(y, Expr) and y.dtype.kind == "b" and isinstance(y.op, POINTWISE)

    if not is_mask(x) or _fits_registers(x.shape, FLOAT64):
        return False
    tested = (z for y in toposort([x], is_mask) if isinstance(y, Expr) for z in y.inputs)
    return not all(map(is_tile, tested))
