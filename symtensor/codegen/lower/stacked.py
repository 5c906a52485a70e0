"""From a StackedOp to a statement, and from that to a target's call with its scratch memory."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from symtensor.codegen import ir
from symtensor.codegen.lower import values, views
from symtensor.codegen.lower.scope import Scope
from symtensor.codegen.stacked.recipes import recipe_for
from symtensor.expr import size as sizes
from symtensor.expr.dtypes import BOOL, INT64
from symtensor.expr.node import Expr
from symtensor.expr.primitives.factorisations import Factorisation
from symtensor.expr.primitives.routines import StackedOp
from symtensor.expr.size import Dim, count


def lower_stacked(scope: Scope, x: Expr, op: StackedOp) -> None:
    (operand,), rank = x.inputs, op.stack_rank(x.inputs[0])
    source = scope.owner(operand).packed(operand, scope.view(operand))
    recipe = recipe_for(op.map_sizes(scope.dim), source.shape, operand.dtype)
    out, source = (_as_rows(view, rank) for view in (scope.place(x), source))
    scope.block.append(ir.Stacked(recipe, out, source, x.origin))
    if isinstance(op, Factorisation) and op.raises:
        _fail_on_nan(scope, out, op.failure, x)


def _as_rows(view: ir.View, rank: int) -> ir.View:
    shape = (count(view.shape[:rank]), count(view.shape[rank:]))
    return views.dense(view.buffer, view.offset, shape)


def _fail_on_nan(scope: Scope, out: ir.View, message: str, x: Expr) -> None:
    """A routine fills the result of a problem that it cannot solve with NaN."""
    row, rows = ir.Local("row", INT64), out.shape[0] * sizes.minimum(out.shape[1], 1)
    if rows == 0:
        return
    first = ir.Load(views.indexed(out, [0 if rows == 1 else row.dim, 0]))
    failed: ir.Value = values.elementwise("isnan", first)
    if rows != 1:
        flag = scope.allocate("failed", BOOL, ())
        any_row = ir.Output(flag, failed, "max", (row,))
        scope.block.append(ir.Kernel([(row, rows)], [], [any_row], "failed", x.origin))
        failed = ir.Load(flag)
    text = sizes.literal_text(message)
    scope.fail_if(failed, scope.failure(np.linalg.LinAlgError, text, [], x.origin))


def with_scratch(
    block: list[ir.Statement],
    wanted: Callable[[ir.Recipe], tuple[ir.Scratch, ...]],
    private: list[ir.Buffer] | None = None,
) -> list[ir.Statement]:
    """Give each Stacked its scratch buffers, which join the `private` ones of a parallel loop."""
    private = [] if private is None else private
    result: list[ir.Statement] = []
    for s in block:
        for inner in ir.blocks_of(s):
            own = s.private if isinstance(s, ir.Parallel) else private
            inner[:] = with_scratch(inner, wanted, own)
        if isinstance(s, ir.Stacked):
            s.scratch = [ir.Buffer(name, dtype, (n,)) for name, dtype, n in wanted(s.recipe)]
            private += s.scratch
            result += [ir.Allocate(x) for x in s.scratch if sizes.computed_in(x.shape)]
        result.append(s)
    return result


def part_of(s: ir.Stacked, first: Dim, problems: Dim) -> ir.Stacked:
    """The same routine for some of the problems."""
    out, source = (views.rows(view, first, problems) for view in (s.out, s.source))
    return replace(s, out=out, source=source)


def places_of(s: ir.Stacked) -> list[tuple[ir.Address]]:
    """The first arguments of a call: the result, the operand and the scratch buffers."""
    return [(ir.Address(view),) for view in (s.out, s.source, *map(views.whole, s.scratch))]
