"""Rejection sampling of whole arrays."""

from __future__ import annotations

from collections.abc import Callable

from symtensor.expr.dtypes import INT64
from symtensor.expr.leaves import constant
from symtensor.expr.node import Expr
from symtensor.expr.primitives.elementwise import where
from symtensor.loop.branching import while_loop
from symtensor.random.keys import fold_in

_State = tuple[Expr, Expr, Expr]


def first_accepted(
    key: Expr, propose: Callable[[Expr], tuple[Expr, Expr]], draw: Expr, is_pending: Expr
) -> Expr:
    """`draw`, with each pending element replaced by its first proposal that is not rejected.

    `propose(key)` gives proposals and where they are rejected. An element's result depends on no
    other element, though all are proposed again until the last is accepted.
    """

    def retry(state: _State) -> _State:
        attempt, draw, is_pending = state
        proposal, is_rejected = propose(fold_in(key, attempt))
        return attempt + 1, where(is_pending, proposal, draw), is_pending & is_rejected

    start = constant(0, INT64), draw, is_pending
    return while_loop(lambda state: state[2].any(), retry, start)[1]
