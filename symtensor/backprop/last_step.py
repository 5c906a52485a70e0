"""The last step computes carries that may never be used. Their NaNs must not reach a gradient."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from symtensor.backprop.sweep import Backpropagation, Gradient
from symtensor.expr.elementwise import Where
from symtensor.expr.graph import Result, region
from symtensor.expr.node import Expr, Node
from symtensor.expr.products import Matmul
from symtensor.expr.shapes import spread, zeros_of
from symtensor.loop.loop import Loop


class StepSweep(Backpropagation):
    """The sweep over a loop's body, of whose results the last step needs only `needed`.

    The gradient of the rest is zero there, and is set to zero again where it joins what is needed.
    That costs a few selections, where masking the carries' gradients would slow every product.
    """

    def __init__(
        self,
        loop: Loop,
        is_last: Expr,
        needed: Sequence[Expr],
        seeds: Sequence[tuple[Expr, Gradient]],
        sources: Sequence[Expr],
    ) -> None:
        self._body = body = loop.body
        self._is_last = is_last
        self._unneeded = set(body.nodes) - {*region(needed, body.binder), *body.params}
        self._sender: Node | None = None
        super().__init__(seeds, sources, body.holds)

    def _visit(self, node: Node) -> None:
        self._sender = node
        super()._visit(node)

    def push_gradient_to(self, x: Expr, delta: Any, masked: bool = False) -> None:
        if self._sender in self._unneeded and x not in self._unneeded and self.wants(x):
            delta = self._unless_last(self._fitted(x, delta))
        # Where only some results of an inner loop are needed, the two join inside it.
        masked = masked or (x in self._unneeded and self._is_part_of_needed(x))
        super().push_gradient_to(x, delta, masked)

    def _is_part_of_needed(self, x: Expr) -> bool:
        return isinstance(x.op, Result) and self._unneeded.isdisjoint(x.deps)

    def _unless_last(self, delta: Expr) -> Expr:
        if not self._body.holds(delta):
            return delta
        if isinstance(delta.op, Matmul):
            # It stays a product, so that a sum of these can still leave the loop.
            return delta.op(*map(self._unless_last, delta.inputs))
        return Where(masks=False)(spread(self._is_last, delta.shape), zeros_of(delta), delta)
