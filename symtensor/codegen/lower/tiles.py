"""Lowering small values of fixed shape to operations on registers."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from symtensor.codegen.ir import Call, Index, Load, Value
from symtensor.codegen.lower import values, views
from symtensor.codegen.lower.hints import hint
from symtensor.codegen.lower.kinds import (
    FACTORISATIONS,
    POINTWISE,
    is_relabelling,
    is_tile,
    tile_shape,
)
from symtensor.codegen.lower.scope import Scope
from symtensor.expr.dtypes import BOOL
from symtensor.expr.leaves import SizeValue
from symtensor.expr.node import Expr
from symtensor.expr.primitives.checks import CheckedIndex, NonNegative
from symtensor.expr.primitives.factorisations import (
    Cholesky,
    DetSign,
    LogAbsDet,
    MatrixCheck,
    Solve,
)
from symtensor.expr.primitives.gathering import Gather
from symtensor.expr.primitives.products import Matmul
from symtensor.expr.primitives.reductions import Reduce
from symtensor.expr.primitives.shapes import Broadcast, Concatenate, Slice, SliceUpdate, Transpose
from symtensor.expr.primitives.windows import Windows
from symtensor.expr.size import Size, literal_text


def lower_tile(scope: Scope, x: Expr) -> None:
    """Compute a node of kind TILE."""
    op = x.op
    value: Value
    if isinstance(op, POINTWISE):
        operands = [_operand(scope, y) for y in x.inputs]
        value = values.filled(values.pointwise(x, operands, scope.rounding), tile_shape(x))
    elif isinstance(op, SizeValue):
        value = Index(scope.dim(op.size))
    elif isinstance(op, CheckedIndex | NonNegative):
        failure = partial(scope.failure, origin=x.origin)
        assign = partial(scope.assign, hint(x))
        test, value = values.checked(x, scope.tile(x.inputs[0]), scope.dim, failure, assign)
        scope.block.append(test)
    elif isinstance(op, Reduce):
        axes = _tile_axes(x.inputs[0], op.axes)
        value = scope.tile(x.inputs[0])
        value = Call(f"reduce_{op.kind}", (value, axes), x.dtype, tile_shape(x)) if axes else value
    elif isinstance(op, Matmul):
        factors = tuple(map(scope.tile, x.inputs))
        if op.absorbing is None:
            value = Call("matmul", factors, x.dtype, tile_shape(x))
        else:
            value = Call("matmul_times", (*factors, op.absorbing), x.dtype, tile_shape(x))
    elif isinstance(op, Concatenate):
        value = _concatenate(scope, x, op)
    elif isinstance(op, SliceUpdate):
        value = _update(scope, x, op)
    else:
        assert isinstance(op, FACTORISATIONS), op
        value = _factorisation(scope, x)
    scope.define(x, value)


def lower_small_view(scope: Scope, x: Expr) -> None:
    """Compute a node of kind VIEW that is small enough for registers."""
    op, source = x.op, x.inputs[0]
    is_fixed = not any(isinstance(dim, Size) for dim in op.sizes())
    is_static = is_fixed and not isinstance(op, Gather | Windows)
    in_memory = source in scope.owner(source).views
    if not is_static or not is_tile(source) or (in_memory and isinstance(op, Slice)):
        view = scope.derived_view(x)
        # A larger array may be overwritten later, so only a small one lends its memory.
        if is_tile(source):
            scope.views[x] = view
        scope.define(x, Load(views.squeezed(view)))
        return
    if in_memory and is_relabelling(x):
        scope.views[x] = scope.derived_view(x)
    value, shape = scope.tile(source), tile_shape(x)
    if isinstance(op, Broadcast):
        value = values.filled(_operand(scope, x), shape)
    elif isinstance(op, Transpose):
        axes = _tile_axes(source, op.axes)
        if list(axes) != sorted(axes):
            value = Call("transpose", (value, axes), x.dtype, shape)
    elif isinstance(op, Slice):
        value = values.subscript(value, _tile_index(source, op.starts, op.steps, x), shape)
    else:
        value = values.reshaped(value, shape)
    scope.define(x, value)


def _tile_axes(x: Expr, axes: tuple[int, ...]) -> tuple[int, ...]:
    """Axes of `x` as axes of its tile."""
    kept = [axis for axis, dim in enumerate(x.shape) if dim != 1]
    return tuple(kept.index(axis) for axis in axes if axis in kept)


def _operand(scope: Scope, x: Expr) -> Value:
    """`x` for an operation that broadcasts as NumPy does."""
    if not isinstance(x.op, Broadcast) or (x.name and x in scope.owner(x).tiles):
        return scope.tile(x)
    value, shape, axes = scope.tile(x.inputs[0]), tile_shape(x), _tile_axes(x, x.op.axes)
    spanned = range(axes[0], len(shape)) if axes else ()
    index = [slice(None) if axis in axes else None for axis in spanned]
    return values.subscript(value, index, tuple(shape[a] if a in axes else 1 for a in spanned))


def _tile_index(whole: Expr, starts: Any, steps: Any, part: Expr) -> list[Any]:
    index: list[Any] = []
    for extent, start, step, size in zip(whole.shape, starts, steps, part.shape, strict=True):
        if extent == 1:
            continue
        stop = start + step * (size - 1) + int(np.sign(step))
        if size == 1:
            index.append(start)
        elif (size, step) == (extent, 1):
            index.append(slice(None))
        else:
            index.append(slice(start, stop if stop >= 0 else None, None if step == 1 else step))
    return index


def _as_part_of(scope: Scope, part: Expr, whole: Expr) -> Value:
    """The tile of `part`, with the rank of the tile of `whole`."""
    shape: Any = tuple(p for p, w in zip(part.shape, whole.shape, strict=True) if w != 1)
    return values.reshaped(scope.tile(part), shape)


def _concatenate(scope: Scope, x: Expr, op: Concatenate) -> Value:
    (axis,) = _tile_axes(x, (op.axis,))
    if axis == 0 and all(piece.shape[op.axis] == 1 for piece in x.inputs):
        return Call("stack", (tuple(map(scope.tile, x.inputs)),), x.dtype, tile_shape(x))
    pieces = tuple(_as_part_of(scope, piece, x) for piece in x.inputs)
    return Call("concatenate", (pieces, axis), x.dtype, tile_shape(x))


def _update(scope: Scope, x: Expr, op: SliceUpdate) -> Value:
    target, part = x.inputs
    old, new = scope.tile(target), scope.tile(part)
    if op.accumulate:
        index = _tile_index(x, op.starts, op.steps, part)
        new = values.elementwise("add", values.subscript(old, index, new.shape), new)
    if not old.shape or (part.shape == x.shape and set(op.steps) == {1}):
        return new
    kept = [axis for axis, dim in enumerate(x.shape) if dim != 1]
    starts, steps, shape = (tuple(p[a] for a in kept) for p in (op.starts, op.steps, part.shape))
    new = values.reshaped(new, shape)  # type: ignore[arg-type]
    return Call("updated", (old, starts, steps, new), x.dtype, old.shape)


def _factorisation(scope: Scope, x: Expr) -> Value:
    op, shape = x.op, tile_shape(x)
    if isinstance(op, MatrixCheck) and op.raises:
        sign = scope.tile(x.inputs[0])
        error = scope.failure(op.error, literal_text(op.failure), [], x.origin)
        scope.fail_if(values.elementwise("less", sign, values.literal(0, x.dtype)), error)
        return values.literal(1, x.dtype)
    operands = [values.reshaped(scope.tile(y), y.shape) for y in x.inputs]  # type: ignore[arg-type]
    a = operands[0]
    if isinstance(op, LogAbsDet | DetSign):
        return Call("logabsdet" if isinstance(op, LogAbsDet) else "det_sign", (a,), x.dtype)
    assert isinstance(op, Solve | Cholesky)
    arguments: tuple[Any, ...] = tuple(operands)
    if isinstance(op, Cholesky):
        function, failed = "cholesky", Call("is_indefinite", (a,), BOOL)
    elif op.triangle is None:
        function, failed = "solve", Call("is_singular", (a,), BOOL)
    else:
        function, failed = "solve_triangular", _has_zero_diagonal(a)
        arguments += (op.triangle == "lower",)
    result = values.reshaped(Call(function, arguments, x.dtype, operands[-1].shape), shape)
    if not op.raises:
        return values.select(failed, values.literal(np.nan, x.dtype), result)
    if (failed.function, x.inputs[0]) not in scope.tested:
        scope.tested.add((failed.function, x.inputs[0]))
        error = scope.failure(op.error, literal_text(op.failure), [], x.origin)
        scope.fail_if(failed, error)
    return result


def _has_zero_diagonal(a: Value) -> Call:
    n = int(a.shape[0])
    diagonal = values.subscript(values.reshaped(a, (n * n,)), [slice(0, n * n, n + 1)], (n,))
    is_zero = values.elementwise("equal", diagonal, values.literal(0, a.dtype))
    return Call("reduce_max", (is_zero, (0,)), BOOL)
