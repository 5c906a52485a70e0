"""cond and while_loop."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from symtensor.expr import tree
from symtensor.expr.dtypes import BOOL, INT64
from symtensor.expr.graph import Body
from symtensor.expr.leaves import as_argument, as_expr
from symtensor.expr.node import Expr, describe, is_weak
from symtensor.expr.origin import located
from symtensor.expr.primitives.checks import in_branch
from symtensor.expr.primitives.promotion import cast, promoted
from symtensor.loop.confine import confine_traced
from symtensor.loop.control import Cond, While, branch_token
from symtensor.loop.loop import Step
from symtensor.loop.tracing import argument_names, require_outside, trace_carries, with_type_of


def _predicate(value: Any, what: str) -> Expr:
    x = as_expr(value)
    if x.shape or x.dtype.kind not in "biu":
        raise located(TypeError, f"{what} must be a bool Scalar, not {describe(x)}")
    return cast(x, BOOL)


def _same_type(a: Any, b: Any) -> tuple[Expr, Expr]:
    a, b = promoted(a, b) if is_weak(a) or is_weak(b) else (as_expr(a), as_expr(b))

    def context() -> str:
        return f"the branches of cond return different types, {a.type} and {b.type}"

    return a, with_type_of(a, b, context)


def _traced(branch: Callable[..., Any], arguments: Any) -> Any:
    before = in_branch.set(True)
    try:
        return branch(*arguments)
    finally:
        in_branch.reset(before)


def cond(
    pred: Any, if_true: Callable[..., Any], if_false: Callable[..., Any], *operands: Any
) -> Any:
    """`if_true(*operands)` if `pred` holds, else `if_false(*operands)`. Only one of them runs."""
    predicate = _predicate(pred, "the predicate of cond")
    arguments = tree.map_leaves(as_argument, operands)
    tokens = branch_token(), branch_token()
    first, structure = tree.flatten(_traced(if_true, arguments))
    other = _traced(if_false, arguments)
    second = structure.leaves_of(other)
    if second is None or len(tree.flatten(other)[0]) != len(first):
        raise located(
            TypeError, f"the branches of cond return {structure} and {tree.flatten(other)[1]}"
        )
    pairs = list(map(_same_type, first, second))
    bodies = []
    for side, token in enumerate(tokens):
        results = confine_traced([pair[side] for pair in pairs], token, everything=True)
        require_outside(results, token, "a branch of cond")
        bodies.append(Body([token], results))
    return structure.fill(Cond(predicate, *bodies).results)


def while_loop(
    cond: Callable[[Any], Any], body: Callable[[Any], Any], init: Any, max_steps: Any = None
) -> Any:
    """Run `carry = body(carry)` while `cond(carry)` holds. Gradients need no bound on the steps.

    If the condition still holds after `max_steps` steps, the call raises RuntimeError.
    """
    limit = None if max_steps is None else as_expr(max_steps)
    if limit is not None and (limit.shape or limit.dtype.kind not in "iu"):
        raise located(TypeError, f"max_steps must be an integer, not {describe(limit)}")
    (root,) = argument_names(body, ["carry"])
    step, carries, structure, _ = trace_carries(
        "while", init, root, lambda _, carry: (body(carry), None)
    )
    nexts = confine_traced([carry.next for carry in carries], step.index)
    test = Step("while")
    params = [test.like(carry.init, carry.param.name) for carry in carries]
    holds = _predicate(cond(structure.fill(params)), "the condition of while_loop")
    loop = While(
        "while",
        [carry.init for carry in carries],
        Body([test.index, *params], confine_traced([holds], test.index)),
        Body([step.index, *(carry.param for carry in carries)], nexts),
        None if limit is None else cast(limit, INT64),
    )
    return structure.fill(loop.results)
