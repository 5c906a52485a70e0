"""cond, switch and while_loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from symtensor.expr import tree
from symtensor.expr.dtypes import BOOL, INT64
from symtensor.expr.graph import Body
from symtensor.expr.leaves import as_argument, as_expr
from symtensor.expr.node import Expr, describe, is_weak, learning_aliases
from symtensor.expr.origin import located
from symtensor.expr.primitives.checks import CheckedIndex, in_branch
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
        with learning_aliases():
            return branch(*arguments)
    finally:
        in_branch.reset(before)


def cond(
    pred: Any, if_true: Callable[..., Any], if_false: Callable[..., Any], *operands: Any
) -> Any:
    """`if_true(*operands)` if `pred` holds, else `if_false(*operands)`. Only one of them runs."""
    predicate = _predicate(pred, "the predicate of cond")
    arguments = tree.map_leaves(as_argument, operands)
    return _either(predicate, lambda: if_true(*arguments), lambda: if_false(*arguments), False)


def switch(index: Any, branches: Sequence[Callable[..., Any]], *operands: Any) -> Any:
    """`branches[index](*operands)`. Only that branch runs. A bad index is an IndexError."""
    x, functions = as_expr(index), list(branches)
    if x.shape or x.dtype.kind not in "biu":
        raise located(
            TypeError, f"the index of switch must be an integer Scalar, not {describe(x)}"
        )
    if not functions or not all(map(callable, functions)):
        raise located(TypeError, "switch needs a list of one or more functions")
    check = CheckedIndex(len(functions), "the branches of switch")
    position = check(cast(x, INT64) if x.dtype == BOOL else x)
    arguments = tree.map_leaves(as_argument, operands)

    def among(low: int, high: int) -> Any:
        if high - low == 1:
            return functions[low](*arguments)
        middle = (low + high) // 2
        halves = (lambda: among(low, middle)), (lambda: among(middle, high))
        return _either(position < middle, *halves, stays_weak=high - low < len(functions))

    if len(functions) == 1:
        # The index is then read only for its check.
        return _either(position == 0, lambda: among(0, 1), lambda: among(0, 1), False)
    return among(0, len(functions))


def _either(
    predicate: Expr, if_true: Callable[[], Any], if_false: Callable[[], Any], stays_weak: bool
) -> Any:
    """With `stays_weak`, a choice of Python numbers still takes the dtype of a later branch."""
    tokens = branch_token(), branch_token()
    first, structure = tree.flatten(_traced(if_true, ()))
    other = _traced(if_false, ())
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
    chosen = Cond(predicate, *bodies).results
    for result, a, b in zip(chosen, first, second, strict=True):
        result.weak = stays_weak and is_weak(a) and is_weak(b)
    return structure.fill(chosen)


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
