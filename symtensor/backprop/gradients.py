"""grad and vjp."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

# Importing these registers the rules of loops, branches and logs.
import symtensor.backprop.rules
import symtensor.backprop.stabilising  # noqa: F401
from symtensor.backprop.masks import Gradient
from symtensor.backprop.sources import Source, require_differentiable, sources_in
from symtensor.backprop.sweep import Backpropagation, seed_for
from symtensor.expr import tree
from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located


def differentiated(y: Any) -> Expr:
    """`y` as an expression, with advice for those who expect to differentiate a function."""
    if callable(y) and not isinstance(y, Expr):
        raise located(
            TypeError,
            "this derivative is taken of expressions, not of functions: call the function on "
            "expressions first",
        )
    return as_expr(y)


def vjp(y: Any, wrt: Any, delta: Any) -> Any:
    """`delta` times the Jacobian of `y`, in the structure of `wrt`. `delta` is shaped like `y`."""
    outputs, layout = tree.flatten(y)
    deltas = layout.leaves_of(delta)
    if deltas is None:
        raise located(ValueError, f"delta is {tree.flatten(delta)[1]} but y is {layout}")
    outputs = list(map(differentiated, outputs))
    for output in outputs:
        output.learn_alias()
    leaves, structure = tree.flatten(wrt)
    seeds = [Gradient(seed_for(y, seed)) for y, seed in zip(outputs, deltas, strict=True)]
    return structure.fill(pull_back(outputs, sources_in(outputs, leaves), seeds))


def pull_back(
    outputs: Sequence[Expr],
    sources: Sequence[Source],
    deltas: Sequence[Gradient],
    keeps_masks: bool = True,
) -> list[Expr]:
    """The gradient for each of `sources`, given those of the `outputs`."""
    seeds = list(zip(outputs, deltas, strict=True))
    bp = Backpropagation(seeds, [x.array for x in sources], keeps_masks=keeps_masks)
    return list(map(bp.derivative, sources))


def grad(y: Any, wrt: Any) -> Any:
    """The gradient of a Scalar, in the structure of `wrt`: an expression or a container of them.

    Elements picked from an array, such as `theta[0]`, get their part of its gradient. It is zero
    where `y` does not depend on `wrt`, and can itself be differentiated.
    """
    return vjp(real_scalar(y), wrt, None)


def gradients_for_own(y: Expr, nodes: Sequence[Expr]) -> list[Expr]:
    """The gradients for exactly these nodes, which are zero for one that `y` was not built from."""
    for x in nodes:
        require_differentiable(x)
    return pull_back([y], list(map(Source, nodes)), [Gradient(seed_for(y, None))])


def real_scalar(y: Any) -> Expr:
    """`y` as an expression that has a gradient."""
    y = differentiated(y)
    if y.shape:
        raise located(
            NotAScalarError,
            f"grad needs a Scalar, not {describe(y)}; sum it, or use st.vjp or st.jacobian",
        )
    if y.dtype.kind == "c":
        raise located(TypeError, f"grad needs a real Scalar, not {describe(y)}")
    return y


class NotAScalarError(TypeError, ValueError):
    """Both kinds of error: a rank is part of a type, but NumPy raises ValueError for one."""
