"""Lowering products and factorisations of matrices in memory."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from symtensor import costs
from symtensor.codegen.ir import (
    Address,
    Assign,
    Call,
    For,
    If,
    Index,
    Kernel,
    Load,
    Local,
    Output,
    Product,
    Routine,
    Statement,
    View,
)
from symtensor.codegen.lower import values, views
from symtensor.codegen.lower.hints import hint
from symtensor.codegen.lower.kinds import is_tile, tile_shape
from symtensor.codegen.lower.lu import LuDeterminant, LuFactors, LuSolve
from symtensor.codegen.lower.scope import Scope, filling, grid
from symtensor.codegen.op_counts import cost_of
from symtensor.expr.dtypes import BOOL, FLOAT64, INT64
from symtensor.expr.node import Expr
from symtensor.expr.primitives.factorisations import Cholesky, Factorisation, Solve
from symtensor.expr.primitives.products import Matmul, sums_gradients
from symtensor.expr.primitives.shapes import Reshape, Transpose
from symtensor.expr.size import Dim, Shape, floor_divide, is_at_least, literal_text, minimum


def _flipped(view: View) -> View:
    return views.permuted(view, (1, 0))


def _with_unit_stride(scope: Scope, x: Expr, view: View, by_rows: bool) -> View:
    """`view`, which shows `x`, in a layout that products take. An invariant is packed just once."""
    (rows, columns), (row_stride, column_stride) = view.shape, view.strides

    def is_spread(stride: Dim, extent: Dim) -> bool:
        return extent == 1 or (stride != 0 and is_at_least(stride, 0))

    if (columns == 1 or column_stride == 1) and is_spread(row_stride, rows):
        return View(view.buffer, view.offset, view.shape, (columns if rows == 1 else row_stride, 1))
    if not by_rows and (rows == 1 or row_stride == 1) and is_spread(column_stride, columns):
        return View(view.buffer, view.offset, view.shape, (1, column_stride))
    return scope.owner(x).packed(x, view)


def lower_product(scope: Scope, x: Expr) -> None:
    a, b = x.inputs
    # An invariant matrix times a vector runs as the vector times the packed transpose.
    swaps = x.shape[1] == 1 and scope.is_invariant(a)
    a, b = (b, a) if swaps else (a, b)
    right = _flipped(scope.view(b)) if swaps else scope.view(b)
    right = _with_unit_stride(scope, b, right, by_rows=scope.is_invariant(b))
    is_short = all(isinstance(d, int) and 1 < d <= costs.TILE_PRODUCT_SIDE for d in right.shape)
    assert isinstance(x.op, Matmul)
    absorbing = None if x.op.absorbing is None else x.op.absorbing ^ bool(swaps)
    if is_tile(a) and is_tile(x) and is_short and right.strides[1] == 1:
        arguments = (scope.tile(a), Address(right), right.shape, right.strides[0])
        side = () if absorbing is None else (absorbing,)
        scope.define(x, Call("times_matrix", (*arguments, *side), x.dtype, tile_shape(x)))
        return
    left = _flipped(scope.view(a)) if swaps else scope.view(a)
    left = _with_unit_stride(scope, a, left, by_rows=False)
    place = scope.place(x)
    out = views.dense(place.buffer, place.offset, (left.shape[0], right.shape[1]))
    formula = f"{hint(x)} = {' @ '.join(map(_factor, x.inputs))}"
    title = "; ".join(filter(None, [formula, x.note]))
    product = Product(out, left, right, title, x.origin, absorbing)
    if sums_gradients(x) and not is_at_least(costs.LONGEST_PRODUCT, left.shape[1]):
        _lower_long_product(scope, product, x.shape[::-1] if swaps else x.shape)
    else:
        scope.block.append(product)


def _factor(x: Expr) -> str:
    if x.name or not isinstance(x.op, Transpose | Reshape):
        return hint(x)
    return _factor(x.inputs[0]) + (".T" if isinstance(x.op, Transpose) else "")


def _lower_long_product(scope: Scope, whole: Product, shape: Shape) -> None:
    """A product in pieces along its summed axis. If there are several, they add up in float64."""
    out, depth, origin = whole.out, whole.a.shape[1], whole.origin
    total = scope.allocate(f"{out.buffer.name}_total", FLOAT64, shape)
    piece, inner = Local("piece", INT64), Scope(scope)
    start = costs.LONGEST_PRODUCT * piece.dim
    terms = minimum(depth - start, costs.LONGEST_PRODUCT)
    length = inner.assign("depth", Index(terms), is_named=True)
    a, b = views.rows(whole.a, start, length.dim, axis=1), views.rows(whole.b, start, length.dim)
    inner.block.append(replace(whole, a=a, b=b))

    axes, index = grid(out.shape)
    so_far, latest = views.indexed(total, index), views.indexed(out, index)
    new = Local(total.buffer.name, FLOAT64)
    term = values.converted(Load(latest), FLOAT64)
    add = Assign(new, values.elementwise("add", Load(so_far), term))
    outputs = [Output(so_far, new), Output(latest, values.converted(new, out.buffer.dtype))]
    inner.block.append(Kernel(axes, [add], outputs, total.buffer.name, origin))

    pieces = floor_divide(depth + costs.LONGEST_PRODUCT - 1, costs.LONGEST_PRODUCT)
    title = f"{out.buffer.name}: a long sum, in pieces"
    in_pieces: list[Statement] = [
        filling(total, values.literal(0, FLOAT64), origin),
        For(piece, pieces, inner.block, title=title, origin=origin, cost=cost_of([whole])),
    ]
    is_short = values.elementwise("less_equal", Index(depth), Index(costs.LONGEST_PRODUCT))
    scope.block += in_pieces if isinstance(depth, int) else [If(is_short, [whole], in_pieces)]


def _address(view: View) -> tuple[Address]:
    return (Address(view),)


def lower_factorisation(scope: Scope, x: Expr) -> None:
    op, matrix = x.op, x.inputs[0]
    n = scope.dim(matrix.shape[1])
    if isinstance(op, LuFactors):
        scope.put(matrix, views.rows(scope.place(x), 0, n))
        # LAPACK's integers may be twice as wide.
        room = scope.allocate(f"{hint(matrix)}_pivots", np.dtype("int32"), (2 * matrix.shape[0],))
        scope.block.append(Routine("lu_factor", (_address(scope.place(x)), _address(room), n)))
        return
    if isinstance(op, Cholesky):
        scope.put(matrix, scope.place(x))
        failed = Local(f"{hint(matrix)}_fails", BOOL)
        scope.block.append(Routine("cholesky_factor", (_address(scope.place(x)), n), failed))
        _handle_failure(scope, x, failed)
        return
    owner = scope.owner(matrix)
    factors = owner.packed(matrix, scope.view(matrix))
    if isinstance(op, LuDeterminant):
        function = "lu_sign" if op.is_sign else "lu_logabsdet"
        scope.define(x, Call(function, (_address(factors), n), x.dtype))
        return
    if matrix not in owner.is_singular:
        test = Call("has_zero_diagonal", (_address(factors), n), BOOL)
        name = f"{hint(matrix).removesuffix('_lu')}_is_singular"
        owner.is_singular[matrix] = owner.assign(name, test, is_named=True)
    # Solving with a singular matrix is harmless, so a GPU need not wait for that test.
    sides = scope.place(x)
    scope.put(x.inputs[1], sides)
    system = _address(factors), _address(sides), n, sides.shape[1]
    if isinstance(op, Solve):
        routine = Routine("triangular_solve", (*system, op.triangle == "lower"))
    else:
        assert isinstance(op, LuSolve)
        routine = Routine("lu_solve", (*system, op.transposed))
    routine.unchanged = None if factors.buffer is sides.buffer else factors.buffer
    scope.block.append(routine)
    _handle_failure(scope, x, owner.is_singular[matrix])


def _handle_failure(scope: Scope, x: Expr, failed: Local) -> None:
    assert isinstance(x.op, Factorisation)
    if not x.op.raises:
        nan = values.literal(np.nan, x.dtype)
        scope.block.append(If(failed, [filling(scope.place(x), nan, x.origin)]))
    elif ("fails", failed) not in scope.tested:
        scope.tested.add(("fails", failed))
        scope.fail_if(failed, scope.failure(x.op.error, literal_text(x.op.failure), [], x.origin))
