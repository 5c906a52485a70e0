"""What a backward loop tells its reader about the lines of the step that it differentiates."""

from __future__ import annotations

from symtensor.backprop.sweep import Backpropagation, adjoint_labels
from symtensor.expr.node import Expr
from symtensor.expr.origin import DerivativeOrigin
from symtensor.expr.primitives.markers import Label, Pin
from symtensor.loop.loop import Derivation, Loop


def derivations(loop: Loop, sweep: Backpropagation) -> tuple[Derivation, ...]:
    """The values of the step, last first, after a `sweep` over it. Of one name, the last counts."""
    # What a carry's gradient holds as a step starts is that of its next value.
    carried = [
        Derivation(name, DerivativeOrigin(*carry.next.origin))
        for carry in loop.carries
        if (name := adjoint_labels(carry.param)[0]) and carry.next.deps
    ]
    found = []
    names: dict[Expr, str] = {}
    for x in reversed(loop.body.nodes):
        if not isinstance(x, Expr) or not x.deps or isinstance(x.op, Pin):
            continue
        name, same_as = adjoint_labels(x)[0] or "", None
        if (x.name or x.alias) and (gradient := sweep.gradient(x)) is not None:
            value = gradient.value
            while isinstance(value.op, Label):
                value = value.inputs[0]
            same_as = names.setdefault(value, (not value.deps and value.name) or name)
        origin = DerivativeOrigin(*x.origin)
        found.append(Derivation(name, origin, None if same_as == name else same_as))
    return (*found, *carried)
