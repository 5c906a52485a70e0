"""Conditions on the values of arguments, checked as early as they are known."""

from __future__ import annotations

from typing import Any

from symtensor.expr.dtypes import INT64
from symtensor.expr.evaluate import evaluate
from symtensor.expr.graph import toposort
from symtensor.expr.leaves import Placeholder
from symtensor.expr.node import Expr, Node
from symtensor.expr.origin import located
from symtensor.expr.primitives.checks import Refusal
from symtensor.expr.primitives.elementwise import Where
from symtensor.expr.primitives.promotion import cast
from symtensor.expr.primitives.shapes import spread, zeros_of
from symtensor.expr.size import Size

#: A longer search for constants would make building a deep graph quadratic.
_MOST_SEARCHED = 64


def known_value(x: Expr) -> Any:
    """The value of a short formula in constants, or None."""
    pending: list[Node] = [x]
    seen: set[Node] = {x}
    while pending:
        node = pending.pop()
        if not isinstance(node, Expr) or len(seen) > _MOST_SEARCHED or _needs_a_call(node):
            return None
        fresh = set(node.deps) - seen
        seen |= fresh
        pending += fresh
    return evaluate(toposort([x]), [x], {}, {})[0]


def _needs_a_call(x: Expr) -> bool:
    op = x.op
    if isinstance(op, Placeholder) or op.has_effect or op.is_opaque or op.can_fail:
        return True
    return any(isinstance(size, Size) for size in op.sizes())


def unless(is_wrong: Expr, reason: str, x: Expr, error: type[Exception] = ValueError) -> Expr:
    """`x`, or an `error` if `is_wrong` holds anywhere: now for constants, else in each call."""
    verdict = is_wrong.any() if is_wrong.shape else is_wrong
    known = known_value(verdict)
    if known is not None:
        if known:
            raise located(error, reason)
        return x
    passed = Refusal(reason, error)(-cast(verdict, INT64)) == 0
    return Where()(spread(passed, x.shape), x, zeros_of(x))
