"""Which values must round as NumPy's do, so that their products may not fuse with additions.

A fused multiply-add changes the last bit of a result. That is harmless until the result meets an
edge, where the last bit decides: a comparison, a rounding, an index or the end of a domain.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from symtensor.codegen.lower.kinds import is_index_map, small_exponent
from symtensor.codegen.lower.overlays import Overlay
from symtensor.expr.graph import Compound, all_nodes, users_of
from symtensor.expr.node import Expr, Node
from symtensor.expr.origin import DerivativeOrigin
from symtensor.expr.primitives.convolution import Convolution
from symtensor.expr.primitives.elementwise import Elementwise, Where, is_call
from symtensor.expr.primitives.factorisations import Solve
from symtensor.expr.primitives.fourier import Fourier, FourierOfPairs
from symtensor.expr.primitives.gathering import Gather, Scatter
from symtensor.expr.primitives.products import Matmul
from symtensor.expr.primitives.promotion import Cast, uniform_value
from symtensor.expr.primitives.reductions import Reduce
from symtensor.expr.primitives.shapes import Concatenate, Reshape, SliceUpdate
from symtensor.expr.primitives.windows import OverlapAdd
from symtensor.loop.control import While
from symtensor.loop.loop import Loop

# Whatever is not listed here has an edge. That includes exp, which overflows: in `exp(y - max(y))`
# the last bit of a huge `y` is enough.
_SMOOTH_FUNCTIONS = {
    *("add", "subtract", "multiply", "negative", "absolute"),
    *("sin", "cos", "arctan", "tanh", "arcsinh", "sigmoid", "erf", "erfc"),
}
_SMOOTH_OPS = (
    *(Where, Cast, Reshape, Concatenate, SliceUpdate, Gather, Scatter, OverlapAdd),
    *(Matmul, Convolution, Fourier, FourierOfPairs, Overlay),
)
#: These do no addition, so a product that they use has nothing to fuse with.
_WITHOUT_ADDITION = {"multiply", "sqrt", "floor", "ceil", "trunc", "rint", "sign"}


class Rounding(NamedTuple):
    """The nodes of a graph that feed an edge, and the products among them that could fuse."""

    exact: set[Node]
    unfused: set[Node]


def rounding_of(roots: Sequence[Expr]) -> Rounding:
    """Follow every edge back to the values that it depends on, through loops and branches too."""
    nodes = list(all_nodes(roots))
    sources: dict[Node, list[Expr]] = {}
    for node in nodes:
        if isinstance(node, Compound):
            for target, source in _links(node):
                sources.setdefault(target, []).append(source)
    pending = [x for node in nodes if isinstance(node, Expr) for x in _at_edges(node)]
    exact: set[Node] = set()
    while pending:
        x = pending.pop()
        if x not in exact and x.dtype.kind == "f":
            exact.add(x)
            pending += [*x.inputs, *sources.get(x, ())]
    users, passed_on = users_of(nodes), {x for found in sources.values() for x in found}
    products = (x for x in exact if isinstance(x, Expr) and is_call(x, "multiply"))
    return Rounding(
        exact, {x for x in products if x in passed_on or any(map(_may_add, users.get(x, ())))}
    )


def _at_edges(x: Expr) -> Sequence[Expr]:
    """The inputs of `x` whose last bit can change its result by much more."""
    op = x.op
    if _is_mask(x):
        return ()
    if isinstance(op, Solve) and isinstance(x.origin, DerivativeOrigin):
        # It is linear in the gradient on its right.
        return x.inputs[:1]
    if is_call(x, "divide"):
        # Where a divisor is zero, the numerator decides between infinity and NaN.
        is_smooth = bool(uniform_value(x.inputs[1]))
    elif is_call(x, "power"):
        is_smooth = small_exponent(x) in (3, 4)
    elif isinstance(op, Elementwise):
        is_smooth = op.function in _SMOOTH_FUNCTIONS
    elif isinstance(op, Reduce):
        is_smooth = op.kind in ("sum", "prod")
    else:
        is_smooth = isinstance(op, _SMOOTH_OPS) or is_index_map(x)
    return () if is_smooth and x.dtype.kind == "f" else x.inputs


def _is_mask(x: Expr) -> bool:
    """Whether `x` finds a gradient's zeros or infinite arguments, which no rounding moves."""
    if not isinstance(x.origin, DerivativeOrigin) or not isinstance(x.op, Elementwise):
        return False
    is_limit = any(uniform_value(y) in (0, math.inf, -math.inf) for y in x.inputs)
    return x.op.function in ("isinf", "isnan", "isfinite") or (is_call(x, "not_equal") and is_limit)


def _links(node: Compound) -> Iterator[tuple[Expr, Expr]]:
    """Pairs of a parameter or result, and a value that it takes."""
    if isinstance(node, Loop):
        yield from node.feeds
        yield from zip(node.fors, node.outputs, strict=True)
        for (param, init, new), final in zip(node.carries, node.finals, strict=True):
            yield from ((final, param), (param, init), (param, new))
    elif isinstance(node, While):
        for i, init in enumerate(node.inits):
            for target in (node.results[i], *(body.params[i + 1] for body in node.bodies)):
                yield from ((target, init), (target, node.step.results[i]))
    else:
        for body in node.bodies:
            yield from zip(node.results, body.results, strict=True)


def _may_add(user: Node) -> bool:
    if not isinstance(user, Expr) or not isinstance(user.op, Elementwise):
        return True
    return user.op.function not in _WITHOUT_ADDITION and not user.op.row.is_predicate
