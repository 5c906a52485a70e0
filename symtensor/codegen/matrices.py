"""Lowering products and factorisations of matrices in memory."""

from __future__ import annotations

import numpy as np

from symtensor.codegen import values, views
from symtensor.codegen.hints import hint
from symtensor.codegen.ir import Address, Call, If, Local, Product, Routine, View
from symtensor.codegen.kinds import is_tile, tile_shape
from symtensor.codegen.scope import Scope, filling
from symtensor.expr.dtypes import BOOL
from symtensor.expr.factorisations import Cholesky, Factorisation, LogAbsDet, Solve
from symtensor.expr.node import Expr
from symtensor.expr.size import Dim, is_at_least, literal_text

#: A tile times a matrix stays in registers while no side of the matrix is longer than this.
_LONGEST_REGISTER_SIDE = 128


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
    is_short = all(isinstance(d, int) and 1 < d <= _LONGEST_REGISTER_SIDE for d in right.shape)
    if is_tile(a) and is_tile(x) and is_short and right.strides[1] == 1:
        arguments = (scope.tile(a), Address(right), right.shape, right.strides[0])
        scope.define(x, Call("times_matrix", arguments, x.dtype, tile_shape(x)))
        return
    left = _flipped(scope.view(a)) if swaps else scope.view(a)
    left = _with_unit_stride(scope, a, left, by_rows=False)
    place = scope.place(x)
    out = views.dense(place.buffer, place.offset, (left.shape[0], right.shape[1]))
    title = "; ".join(filter(None, [place.buffer.name, x.note]))
    scope.block.append(Product(out, left, right, title, x.origin))


def _address(view: View) -> tuple[Address]:
    return (Address(view),)


def _copy_of(scope: Scope, x: Expr, name: str, flip: bool = False) -> View:
    copy = scope.allocate(name, x.dtype, x.shape[::-1] if flip else x.shape)
    scope.copy(scope.view(x), _flipped(copy) if flip else copy, x.origin)
    return copy


def lower_factorisation(scope: Scope, x: Expr) -> None:
    op, matrix = x.op, x.inputs[0]
    n, failed = scope.dim(matrix.shape[0]), Local("failed", BOOL)
    if isinstance(op, Cholesky):
        scope.put(matrix, scope.place(x))
        scope.block.append(Routine("cholesky_factor", (_address(scope.place(x)), n), failed))
        _handle_failure(scope, x, failed, scope.place(x))
        return
    if isinstance(op, Solve):
        sides = _copy_of(scope, x.inputs[1], hint(x), flip=True)
        system = (_address(sides), n, sides.shape[0])
        if op.triangle is None:
            factors, pivots, failed = _lu(scope, matrix)
            solve = Routine("lu_solve", (_address(factors), _address(pivots), *system))
            scope.block.append(If(values.elementwise("invert", failed), [solve]))
        else:
            packed = scope.owner(matrix).packed(matrix, scope.view(matrix))
            arguments = (_address(packed), *system, op.triangle == "lower")
            scope.block.append(Routine("triangular_solve", arguments, failed))
        _handle_failure(scope, x, failed, sides)
        scope.copy(_flipped(sides), scope.place(x), x.origin)
        return
    factors, pivots, _ = _lu(scope, matrix)
    if isinstance(op, LogAbsDet):
        scope.define(x, Call("lu_logabsdet", (_address(factors), n), x.dtype))
    else:
        scope.define(x, Call("lu_sign", (_address(factors), _address(pivots), n), x.dtype))


def _lu(scope: Scope, matrix: Expr) -> tuple[View, View, Local]:
    """The factors of a matrix, made once, where the matrix is."""
    scope = scope.owner(matrix)
    if matrix not in scope.factors:
        factors = _copy_of(scope, matrix, f"{hint(matrix)}_lu")
        # LAPACK's integers may be twice as wide.
        pivots = scope.allocate("pivots", np.dtype("int32"), (2 * matrix.shape[0],))
        singular = Local("singular", BOOL)
        arguments = (_address(factors), _address(pivots), factors.shape[0])
        scope.block.append(Routine("lu_factor", arguments, singular))
        scope.factors[matrix] = factors, pivots, singular
    return scope.factors[matrix]


def _handle_failure(scope: Scope, x: Expr, failed: Local, result: View) -> None:
    assert isinstance(x.op, Factorisation)
    if x.op.raises:
        message = literal_text(x.op.failure)
        scope.fail_if(failed, scope.failure(np.linalg.LinAlgError, message, [], x.origin))
        return
    scope.block.append(If(failed, [filling(result, values.literal(np.nan, x.dtype), x.origin)]))
