"""Applies masks to the backward rules that users write, since those rules know of none."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from symtensor.backprop.masks import Gradient, Mask
from symtensor.backprop.reach import only_moves
from symtensor.backprop.sweep import Backpropagation
from symtensor.expr.graph import downstream, toposort
from symtensor.expr.node import Expr, Node
from symtensor.expr.primitives.complex_parts import Conj
from symtensor.expr.primitives.elementwise import Where, is_call
from symtensor.expr.primitives.markers import Label, Resize, labelled, stop_gradient
from symtensor.expr.primitives.products import Matmul
from symtensor.expr.primitives.promotion import Cast, is_zero
from symtensor.expr.primitives.shapes import zeros_of
from symtensor.expr.rewrite import Rewriter


def apply_rule(rule: Callable[[Expr], Sequence[Expr]], delta: Gradient) -> list[Gradient]:
    """`rule(delta)`, where the masked elements of `delta` add exactly zero to each result."""
    scalars, arrays = delta.mask.split(lambda condition: not condition.axes)
    scalars = scalars.marked(False)
    if not arrays:
        return [Gradient(x, scalars) for x in rule(delta.value)]
    given = labelled(delta.zeroed(arrays.conditions.__contains__).value)
    results = rule(given)
    nodes = toposort(results, lambda node: node.serial > given.serial)
    varying = downstream(nodes, [given])
    propagator = _MaskPropagator(given, arrays)
    propagator.run(results, lambda node: node in varying)
    return [propagator.result(x).within(scalars) for x in results]


class _MaskPropagator(Rewriter):
    """Carries a mask forward, through each step that is linear in the operands that have one."""

    def __init__(self, delta: Expr, mask: Mask) -> None:
        super().__init__({delta: delta})
        self._mask = mask
        self._gradients = {delta: Gradient(delta, mask.marked(True))}
        #: The nodes of which each element follows from just that element of delta.
        self._pointwise: set[Node] = {delta}

    def result(self, x: Expr) -> Gradient:
        """What the result `x` of the rule becomes."""
        found = self._gradients.get(x, Gradient(self.operand(x)))
        return found.within(self._mask.marked(False)) if x in self._pointwise else found

    def expr(self, node: Expr) -> Expr:
        varying = [x for x in node.inputs if x in self.done]
        is_pointwise = node.op.independent_axes(node) == node.ndim
        if is_pointwise and all(x in self._pointwise and x.shape == node.shape for x in varying):
            self._pointwise.add(node)
        linear = _linear_operands(node, self._gradients.__contains__)
        if not linear:
            return super().expr(node)
        # The step is linear, so sweeping its own backward rule gives the step again, with masks.
        inputs = [
            labelled(x) if i in linear else x for i, x in enumerate(map(self.operand, node.inputs))
        ]
        new, probe = node.op(*inputs), stop_gradient(zeros_of(node))
        held = [inputs[i] for i in linear]
        first = Backpropagation([(new, Gradient(probe))], held, {new}.__contains__, False)
        pulled = [(first.gradient(inputs[i]), self._gradients[node.inputs[i]]) for i in linear]
        seeds = [(gradient.value, tangent) for gradient, tangent in pulled if gradient]
        second = Backpropagation(seeds, [probe], lambda x: x.serial > probe.serial)
        found = second.gradient(probe)
        assert found is not None
        self._gradients[node] = found
        return found.exact


def _linear_operands(node: Expr, has_mask: Callable[[Expr], bool]) -> list[int]:
    """The positions of those operands with masks, in which `node` is linear."""
    op, masked = node.op, [i for i, x in enumerate(node.inputs) if has_mask(x)]
    if node.dtype.kind not in "fc":
        return []
    if isinstance(op, Matmul) or is_call(node, "multiply"):
        return masked[:1]
    if is_call(node, "divide"):
        return [i for i in masked if i == 0]
    is_sum = any(is_call(node, name) for name in ("add", "subtract", "negative"))
    if is_sum or only_moves(op) or isinstance(op, Where | Cast | Conj | Label | Resize):
        floats = (x for x in node.inputs if x.dtype.kind in "fc")
        return masked if all(has_mask(x) or is_zero(x) for x in floats) else []
    return []
