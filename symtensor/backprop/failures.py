"""What can fail, and is needed only by a body that may not run, is differentiated inside it.

Its backward rule would otherwise run regardless, and raise where the value does not.
"""

from __future__ import annotations

from collections.abc import Sequence

from symtensor.backprop.detour import Detour
from symtensor.backprop.sweep import Backpropagation, Gradient, unconditional_nodes
from symtensor.expr.graph import Compound
from symtensor.expr.node import Expr, Node
from symtensor.loop.confine import risky_for, used_by_every_run, with_deferred
from symtensor.loop.loop import Loop


def reversed_with_failures_inside(
    node: Compound, deltas: Sequence[Gradient | None], bp: Backpropagation
) -> bool:
    """Push the gradients of `node` through a copy that holds such work, if there is any."""
    sure = unconditional_nodes(bp)
    risky = set() if sure is None else _risky(node, sure)
    if not any(bp.wants(x) for x in node.free if x in risky):
        return False
    detour = Detour()
    detour.push(bp, with_deferred(node, risky), deltas)
    bp.bypassed.update(x for x in risky if isinstance(x, Expr))
    return True


def _risky(node: Compound, sure: set[Node]) -> set[Node]:
    """What to move. A gradient computes it again, which is too dear at each step, or if nested."""
    always = used_by_every_run(node.body) if isinstance(node, Loop) else set(node.free)
    risky = risky_for(node, (x for x in node.free if x in always), sure)
    is_nested = any(isinstance(x, Compound) for x in risky)
    return set() if is_nested or not always >= risky.intersection(node.free) else risky
