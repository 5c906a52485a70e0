"""Products with a diagonal matrix, which is how the unit vectors of a Jacobian start out."""

from __future__ import annotations

import numpy as np

from symtensor import costs
from symtensor.expr.leaves import Constant, Iota
from symtensor.expr.node import Expr
from symtensor.expr.primitives.elementwise import Where, is_call
from symtensor.expr.primitives.gathering import Gather
from symtensor.expr.primitives.markers import Label
from symtensor.expr.primitives.products import Matmul
from symtensor.expr.primitives.promotion import Cast, is_zero, uniform_value
from symtensor.expr.primitives.shapes import Broadcast, Transpose, spread, zeros_of
from symtensor.expr.size import estimate

_DEEPEST = 12


def as_scaling(x: Expr, *factors: Expr) -> Expr | None:
    """A product whose absorbing factor is diagonal, as a scaling of the other's rows or columns."""
    assert isinstance(x.op, Matmul)
    side = x.op.absorbing
    if side is None or x.ndim != 2 or x.dtype.kind != "f":
        return None
    matrix, other = factors[side], factors[1 - side]
    # A few numbers are multiplied in registers faster than their diagonal is picked out.
    if estimate(matrix.size) <= costs.REGISTER_STATE:
        return None
    if matrix.shape[0] != matrix.shape[1] or not _is_diagonal(matrix, _DEEPEST):
        return None
    positions = Iota(matrix.shape[0])()
    scales = spread(Gather()(matrix, positions, positions), x.shape, [side])
    return Where()(scales == 0, zeros_of(x), scales * other)


def _is_diagonal(x: Expr, depth: int) -> bool:
    """Whether every element of a square matrix off its diagonal is seen to be zero or False."""

    def holds(y: Expr) -> bool:
        return depth > 0 and _is_diagonal(y, depth - 1)

    if isinstance(x.op, Cast | Label | Transpose) or is_call(x, "negative"):
        return holds(x.inputs[0])
    if isinstance(x.op, Where):
        test, chosen, other = x.inputs
        return is_zero(other) and (holds(test) or holds(chosen))
    if is_call(x, "bitwise_and"):
        return any(map(holds, x.inputs))
    if is_call(x, "not_equal"):
        return is_zero(x.inputs[1]) and holds(x.inputs[0])
    if is_call(x, "multiply"):
        known = uniform_value(x.inputs[1])
        return known is not None and bool(np.isfinite(known)) and holds(x.inputs[0])
    return is_call(x, "equal") and {_counted_axis(y) for y in x.inputs} == {(0,), (1,)}


def _counted_axis(x: Expr) -> tuple[int, ...] | None:
    """The axis along which a matrix is 0, 1, 2, ..., if it is."""
    if not isinstance(x.op, Broadcast):
        return None
    op = x.inputs[0].op
    is_range = isinstance(op, Constant) and np.array_equal(op.value, np.arange(op.value.size))
    return x.op.axes if is_range or isinstance(op, Iota) else None
