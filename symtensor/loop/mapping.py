"""vmap and apply."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from symtensor.expr import tree
from symtensor.expr.leaves import as_argument, as_expr, parameter
from symtensor.expr.node import Binder, Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.primitives.arranging import axis_of, moveaxis
from symtensor.expr.primitives.markers import resize
from symtensor.expr.primitives.promotion import broadcast_together, common_dim
from symtensor.loop.batching import batched
from symtensor.loop.deferring import defer_failures
from symtensor.loop.tracing import argument_names, require_outside


def _axes_for(axes: Any, values: Any, what: str) -> list[int | None]:
    """One axis for each leaf of `values`. An int or None in `axes` stands for all below it."""
    if axes is None or not isinstance(axes, tuple | list | dict):
        return [axes] * len(tree.flatten(values)[0])
    if isinstance(axes, dict) and isinstance(values, dict) and set(axes) == set(values):
        pairs = [(axes[key], value) for key, value in values.items()]
    elif isinstance(values, tuple | list) and len(axes) == len(values):
        pairs = list(zip(axes, values, strict=True))
    else:
        raise located(ValueError, f"{what}={axes!r} does not match {tree.flatten(values)[1]}")
    return [axis for part, value in pairs for axis in _axes_for(part, value, what)]


def vmap(fn: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """`fn` mapped over an axis of its arguments, loops included.

    `in_axes` is an int, or has an int or None (not mapped) for each argument or part of one.
    `out_axes` says likewise where the mapped axis goes in the results.
    """

    @functools.wraps(fn)
    def mapped(*arguments: Any) -> Any:
        leaves, structure = tree.flatten(arguments)
        roots = argument_names(fn, [f"row_{i}" for i in range(len(arguments))])
        names = [
            n for part, r in zip(structure.children, roots, strict=True) for n in part.names(r)
        ]
        binder = Binder("a function under vmap or apply")
        rows: dict[Expr, Expr] = {}
        for i, axis in enumerate(_axes_for(in_axes, arguments, "in_axes")):
            if axis is not None:
                x = as_expr(leaves[i])
                x = moveaxis(x, axis_of(x, axis), 0)
                leaves[i] = parameter(binder, x.dtype, x.shape[1:], names[i])
                rows[leaves[i]] = x
        if not rows:
            raise located(ValueError, "vmap needs at least one argument to map over")
        size = common_dim([x.shape[0] for x in rows.values()])
        context = "vmap needs as many rows in " + " and ".join(map(describe, rows.values()))
        rows = {row: resize(x, (size, *row.shape), context) for row, x in rows.items()}
        returned = fn(*structure.fill(leaves))
        results, layout = tree.flatten(tree.map_leaves(as_expr, returned))
        require_outside(results, next(iter(rows)), binder.description)
        stacked = batched(defer_failures(results, binder), rows, size)
        for i, axis in enumerate(_axes_for(out_axes, returned, "out_axes")):
            if axis is None and binder in results[i].scope:
                raise located(
                    ValueError, f"{describe(results[i])} varies, but its out_axes is None"
                )
            stacked[i] = results[i] if axis is None else moveaxis(stacked[i], 0, axis)
        return layout.fill(stacked)

    return mapped


def apply(fn: Callable[..., Any], *args: Any) -> Any:
    """A function of Scalars at each position of the broadcast arguments.

    It may close over other expressions, which get their gradients.
    """
    if not args:
        raise located(TypeError, "apply needs at least one argument to map over")
    operands = [as_argument(arg) for arg in args]
    in_axes = [0 if x.shape else None for x in operands]
    stretched = iter(broadcast_together([x for x in operands if x.shape]))
    operands = [next(stretched) if x.shape else x for x in operands]
    for _ in range(max(x.ndim for x in operands)):
        fn = vmap(fn, in_axes)
    return tree.map_leaves(as_expr, fn(*operands))
