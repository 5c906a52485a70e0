"""Calling a user's step function on symbolic carries, and checking what it gives back."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from symtensor.expr import tree
from symtensor.expr.graph import toposort
from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr, describe, is_weak, learning_aliases
from symtensor.expr.origin import ShapeTypeError, located
from symtensor.expr.primitives.markers import resize
from symtensor.expr.primitives.promotion import Cast, adopt_dtype
from symtensor.expr.size import computed_in
from symtensor.loop.loop import Carry, Step

_Extra = TypeVar("_Extra")


def argument_names(function: Callable[..., Any], defaults: Sequence[str]) -> list[str]:
    """The names of a function's first arguments, so that emitted source can use them."""
    try:
        params = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        params = []
    names = [p.name for p in params if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    names += [""] * len(defaults)
    return [
        name if name.strip("_") else usual for name, usual in zip(names, defaults, strict=False)
    ]


def require_outside(results: Sequence[Expr], token: Expr, what: str) -> None:
    """Raise if a result's shape depends on values that exist only inside its body."""
    for x in results:
        if any(token.scope <= size.scope for size in computed_in(x.shape)):
            raise located(
                ValueError, f"the shape of {describe(x)} is computed inside {what}, so it may vary"
            )


def trace_carries(
    name: str,
    init: Any,
    root: str,
    call: Callable[[Step, Any], tuple[Any, _Extra]],
    outputs_of: Callable[[_Extra], Sequence[Expr]] = lambda _: (),
) -> tuple[Step, list[Carry], tree.Structure, _Extra]:
    """Trace `call(step, carry) -> (next carry, extra)` until the carries' dtypes are settled.

    A Python number in `init` is weakly typed at first, and takes the dtype that comes back. One
    that meets only other Python numbers, such as a counter, stays weak.
    """
    leaves, structure = tree.flatten(init)
    names = structure.names(root)
    inits = [as_expr(leaf) for leaf in leaves]
    undecided = {i for i, leaf in enumerate(leaves) if is_weak(leaf)}
    while True:
        step = Step(name)
        params = [step.like(x, label) for x, label in zip(inits, names, strict=True)]
        for i in undecided:
            params[i].weak = True
        with learning_aliases():
            returned, extra = call(step, structure.fill(params))
        nexts = structure.leaves_of(returned)
        if nexts is None or any(isinstance(x, tuple | list | dict | None) for x in nexts):
            raise located(
                TypeError,
                f"the carry of {name!r} starts as {structure} "
                f"but the step returns {tree.flatten(returned)[1]}",
            )
        decided = {i for i in undecided if not is_weak(nexts[i])}
        nexts = [
            adopt_dtype(x, param.dtype) if is_weak(x) else as_expr(x)
            for x, param in zip(nexts, params, strict=True)
        ]
        changed = {i for i in undecided if nexts[i].dtype != inits[i].dtype}
        for i in changed:
            inits[i] = adopt_dtype(leaves[i], nexts[i].dtype)
        if any(inits[i].dtype != nexts[i].dtype for i in changed):
            break
        if changed:
            undecided -= changed & decided
        elif decided and _was_narrowed([*nexts, *outputs_of(extra)], step):
            undecided -= decided
        else:
            break
    carries = [_checked(name, *parts) for parts in zip(params, inits, nexts, strict=True)]
    return step, carries, structure, extra


def _was_narrowed(results: Sequence[Expr], step: Step) -> bool:
    """Whether a carry's being weakly typed made a difference."""
    nodes = toposort(results, lambda node: step.binder in node.scope)
    return any(isinstance(x, Expr) and isinstance(x.op, Cast) and x.inputs[0].weak for x in nodes)


def _checked(name: str, param: Expr, init: Expr, new: Expr) -> Carry:
    def context() -> str:
        return (
            f"the carry {param.name!r} of {name!r} changes type: it starts as {init.type} "
            f"but the step returns {new.type}"
        )

    return Carry(param, init, with_type_of(init, new, context))


def with_type_of(model: Expr, x: Expr, context: Callable[[], str]) -> Expr:
    """`x`, which must have the type of `model`, with its sizes spelled the same way."""
    if x.dtype != model.dtype:
        raise located(TypeError, context())
    gaps = (a - b for a, b in zip(model.shape, x.shape, strict=False))
    if x.ndim != model.ndim or any(isinstance(gap, int) and gap for gap in gaps):
        raise located(ShapeTypeError, context())
    return resize(x, model.shape, context)
