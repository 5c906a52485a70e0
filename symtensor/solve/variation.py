"""What varies smoothly with the time or the state, and which nodes may jump as it does."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from symtensor.expr.graph import Compound, toposort
from symtensor.expr.node import Expr, Node
from symtensor.expr.primitives.elementwise import Elementwise, Where, is_call
from symtensor.expr.primitives.gathering import Gather
from symtensor.expr.primitives.markers import Marker
from symtensor.expr.primitives.promotion import Cast, uniform_value
from symtensor.expr.primitives.reductions import Reduce
from symtensor.expr.primitives.routines import Argsort
from symtensor.expr.primitives.shapes import Broadcast, Reshape
from symtensor.loop.control import Cond
from symtensor.loop.loop import Loop

#: For each comparison, the sign of `a - b` where it holds.
COMPARISONS = {"less": -1, "less_equal": -1, "greater": 1, "greater_equal": 1}
ROUNDINGS = ("floor", "ceil", "trunc", "rint")
KINKS = ("absolute", "maximum", "minimum")
_PIECEWISE_CONSTANT = (*ROUNDINGS, "sign", "floor_divide")
JUMPS = (*COMPARISONS, *_PIECEWISE_CONSTANT, "remainder", "fmod")


def smooth_in(nodes: Iterable[Node], found: set[Node]) -> set[Node]:
    """Add to `found` what varies with it between the switches, inside bodies too."""
    for node in nodes:
        if isinstance(node, Compound):
            _smooth_in_bodies(node, found)
        elif isinstance(node, Expr) and node.dtype.kind in "fc":
            is_constant = any(is_call(node, name) for name in _PIECEWISE_CONSTANT)
            if not is_constant and not found.isdisjoint(node.inputs):
                found.add(node)
    return found


def _smooth_in_bodies(node: Compound, found: set[Node]) -> None:
    links = [pair for body in node.bodies for pair in zip(node.results, body.results, strict=False)]
    if not isinstance(node, Cond):
        for body in node.bodies:
            links += zip(body.params[1:], node.operands, strict=False)
        count = len(node.carries) if isinstance(node, Loop) else len(node.types) - 1
        step = node.bodies[-1]
        links += zip(step.params[1:], step.results[:count], strict=False)
        links += zip(node.results, node.operands[:count], strict=False)
    size = None
    while size != len(found):
        size = len(found)
        found.update([x for x, source in links if source in found and x.dtype.kind in "fc"])
        for body in node.bodies:
            smooth_in(body.nodes, found)


def may_switch(node: Expr, users: Iterable[Node], smooth: set[Node]) -> bool:
    """Whether `node`, which reads what varies smoothly, has jumps or kinks of its own."""
    name, x = node.op.name, node.inputs[0]
    if isinstance(node.op, Cast):
        return node.dtype.kind in "iu"
    if isinstance(node.op, Argsort):
        # The sorted values themselves do not jump.
        return not all(_is_gathered(y, x) for y in users)
    if name == "arctan":
        return is_call(x, "tan") or (is_call(x, "divide") and x.inputs[1] in smooth)
    if name in ("arctan2", "copysign"):
        return node.inputs[name == "copysign"] in smooth
    return name in (*JUMPS, *KINKS, "signbit") or extreme_tested(node) is not None


def _is_gathered(node: Node, x: Expr) -> bool:
    return isinstance(node, Expr) and isinstance(node.op, Gather) and node.inputs[0] is x


def extreme_tested(node: Expr) -> Reduce | None:
    """The reduction, if `node` tests the elements of an array for being its largest or least."""
    if not is_call(node, "equal"):
        return None
    x, source = node.inputs
    while isinstance(source.op, Broadcast | Reshape):
        (source,) = source.inputs
    op = source.op
    if isinstance(op, Reduce) and op.kind in ("max", "min") and source.inputs[0] is x:
        return op
    return None


def is_kink(node: Expr, users: Iterable[Node]) -> bool:
    """Whether the equations are seen not to jump at this switch."""
    if node.op.name not in COMPARISONS:
        return node.op.name in KINKS
    x, edge = node.inputs[0], uniform_value(node.inputs[1])

    def is_continuous(user: Node) -> bool:
        if not isinstance(user, Expr) or not isinstance(user.op, Where):
            return False
        sides = [_value_at(side, x, edge) for side in user.inputs[1:]]
        return sides[0] is not None and sides[0] == sides[1]

    return edge is not None and all(map(is_continuous, users))


def _value_at(result: Expr, x: Expr, edge: float) -> object:
    """The number that every element of `result` is where `x` is `edge`, if that can be seen."""
    values: dict[Node, object] = {x: x.dtype.type(edge)}
    for node in toposort([result], lambda node: node.serial > x.serial):
        if not isinstance(node, Expr):
            continue
        inputs = [values.get(y, uniform_value(y)) for y in node.inputs]
        if isinstance(node.op, Where) and inputs[0] is not None:
            values[node] = inputs[1] if inputs[0] else inputs[2]
        elif is_call(node, "multiply") and 0 in inputs:
            values[node] = 0
        elif isinstance(node.op, Elementwise) and None not in inputs:
            with np.errstate(all="ignore"):
                values[node] = node.op.row.reference(*inputs)
        elif isinstance(node.op, Marker):
            values[node] = inputs[0]
    return values.get(result, uniform_value(result))
