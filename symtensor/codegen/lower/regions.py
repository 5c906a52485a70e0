"""Lowering the nodes of one region, in the order that its plan gives."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from symtensor.codegen.ir import Host, Index
from symtensor.codegen.lower import kernels, matrices, tiles, values
from symtensor.codegen.lower.conv import lowering as convolutions
from symtensor.codegen.lower.fusion import Group, Plan
from symtensor.codegen.lower.kinds import FACTORISATIONS, Kind, is_tile
from symtensor.codegen.lower.lu import LU_OPS
from symtensor.codegen.lower.scope import Destination, Scope
from symtensor.codegen.lower.stacked import lower_stacked
from symtensor.expr.graph import Compound, node_requirements
from symtensor.expr.node import Expr
from symtensor.expr.origin import building_for
from symtensor.expr.primitives.convolution import Convolution
from symtensor.expr.primitives.gathering import Gather
from symtensor.expr.primitives.host import HostCall
from symtensor.expr.primitives.products import Matmul
from symtensor.expr.primitives.routines import StackedOp
from symtensor.loop.writes import is_update

#: Lowers a loop or a branch, whose bodies are regions in turn.
CompoundLowering = Callable[[Scope, Plan, Compound], None]


def lower_region(
    scope: Scope, plan: Plan, places: Mapping[int, Destination], compound: CompoundLowering
) -> None:
    """Emit a region into `scope`, with the results at the positions in `places` written there."""
    scope.copied = plan.copied
    for x, position in plan.claims.items():
        scope.destinations[plan.ownership.first_version(x)] = places[position]
    for step in plan.steps:
        if isinstance(step, Group):
            kernels.lower_group(scope, plan, step, lambda position: places[position]())
        elif isinstance(step, Compound):
            compound(scope, plan, step)
        elif isinstance(step, Expr):
            _check_sizes(scope, step)
            with building_for(step.origin):
                _lower(scope, plan, step)
    for position, place in places.items():
        if is_tile(plan.results[position]):
            scope.put(plan.results[position], place())


def _check_sizes(scope: Scope, x: Expr) -> None:
    for need in node_requirements(x):
        if need.depends_on_data:
            sides = Index(scope.dim(need.left)), Index(scope.dim(need.right))
            is_broken = values.elementwise("not_equal" if need.relation == "==" else "less", *sides)
            scope.fail_if(is_broken, scope.failure(ValueError, need.message, sides, None))


def _lower(scope: Scope, plan: Plan, x: Expr) -> None:
    kind = plan.kinds[x]
    if kind is Kind.TILE:
        tiles.lower_tile(scope, x)
    elif kind is Kind.VIEW and is_tile(x):
        tiles.lower_small_view(scope, x)
    elif kind is not Kind.STATEMENT:
        return
    elif x in plan.copied:
        scope.copy(scope.derived_view(x), scope.place(x), x.origin)
    elif isinstance(x.op, HostCall):
        _lower_host_call(scope, x, x.op)
    elif is_update(x):
        kernels.lower_update(scope, plan, x)
    elif isinstance(x.op, Matmul):
        matrices.lower_product(scope, x)
    elif isinstance(x.op, Convolution):
        convolutions.lower_convolution(scope, x)
    elif isinstance(x.op, FACTORISATIONS | LU_OPS):
        matrices.lower_factorisation(scope, x)
    elif isinstance(x.op, StackedOp):
        lower_stacked(scope, x, x.op)
    elif isinstance(x.op, Gather):
        kernels.lower_gather(scope, plan, x)
    else:
        kernels.lower_check(scope, plan, x)


def _lower_host_call(scope: Scope, x: Expr, op: HostCall) -> None:
    arrays = [scope.packed(y, scope.view(y)) for y in x.inputs]
    if op.passes_through:
        scope.block.append(Host(op, tuple(arrays)))
        if is_tile(x):
            scope.define(x, scope.tile(x.inputs[0]))
        else:
            scope.copy(arrays[0], scope.place(x), x.origin)
    else:
        scope.block.append(Host(op, (*arrays, scope.place(x))))
