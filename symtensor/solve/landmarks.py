"""Where a smooth function turns, or does all of its changing.

The error control looks at a few points of each step, and the search for switches at a few more.
Both can miss a pulse, or the tip of a wave. So the solver also stops at the landmarks of the
functions that shape a switch or a pulse in time, between which each of them is monotone.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from symtensor.expr.graph import Compound
from symtensor.expr.node import Expr, Node
from symtensor.expr.primitives.elementwise import Elementwise, is_call
from symtensor.expr.primitives.promotion import Cast, uniform_value

#: For each wave, the rounding of `x / pi` that changes at its extremes or poles.
WAVES = {"sin": "rint", "cos": "floor", "tan": "rint"}
_EXPONENTIALS = {"exp": 36.0, "expm1": 36.0, "exp2": 52.0}
#: How far from zero each function is still within the digits of a float64.
_REACH = {**_EXPONENTIALS, "sigmoid": 36.0, "tanh": 18.0, "cosh": 18.0, "erf": 6.0, "erfc": 6.0}


def landmarks(node: Expr, smooth: set[Node]) -> tuple[float, ...]:
    """The values of its arguments at which `node`, other than a wave, has a landmark."""
    if not isinstance(node.op, Elementwise):
        return ()
    name, (x, *rest) = node.op.function, node.inputs
    if name in _EXPONENTIALS and _is_multiple(x, smooth):
        # Plain growth or decay is largest at one end of a step, where it is seen.
        return ()
    if name in _REACH:
        return (-_REACH[name], 0.0, _REACH[name])
    is_even = name == "power" and (uniform_value(rest[0]) or 1) % 2 == 0
    return (0.0,) if is_even or name == "hypot" or (name == "multiply" and rest[0] is x) else ()


def _is_multiple(x: Expr, smooth: set[Node]) -> bool:
    """Whether `x` is a constant times the time or the state."""
    while x.inputs:
        varying = [y for y in x.inputs if y in smooth]
        is_scaled = isinstance(x.op, Cast) or is_call(x, "multiply") or is_call(x, "negative")
        if len(varying) != 1 or not (is_scaled or (is_call(x, "divide") and x.inputs[0] in smooth)):
            return False
        (x,) = varying
    return True


def shaping(nodes: Sequence[Node], is_watched: Callable[[Expr], bool], found: set[Node]) -> None:
    """Add to `found` the watched nodes and all that they are computed from, inside bodies too."""
    for node in reversed(nodes):
        if not isinstance(node, Compound):
            if node in found or (isinstance(node, Expr) and is_watched(node)):
                found.update([node, *node.deps])
            continue
        for body in node.bodies:
            shaping(body.nodes, is_watched, found)
        if node in found or any(x in found for body in node.bodies for x in body.params):
            found.update(node.deps, *(body.results for body in node.bodies))
            for body in node.bodies:
                shaping(body.nodes, is_watched, found)
