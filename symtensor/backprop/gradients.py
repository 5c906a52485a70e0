"""grad and vjp."""

from __future__ import annotations

from typing import Any

# Importing these registers the rules of loops, branches and logs.
import symtensor.backprop.rules
import symtensor.backprop.stabilising  # noqa: F401
from symtensor.backprop.sweep import Backpropagation, Gradient, require_differentiable, seed_for
from symtensor.expr import tree
from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located


def differentiated(y: Any) -> Expr:
    """`y` as an expression, with advice for those who expect to differentiate a function."""
    if callable(y) and not isinstance(y, Expr):
        raise located(
            TypeError,
            "derivatives are taken of expressions, not of functions: write st.grad(f(x), x), "
            "or use st.value_and_grad(f)",
        )
    return as_expr(y)


def vjp(y: Any, wrt: Any, delta: Any) -> Any:
    """`delta` times the Jacobian of `y`, in the structure of `wrt`. `delta` is shaped like `y`."""
    outputs, layout = tree.flatten(y)
    deltas = layout.leaves_of(delta)
    if deltas is None:
        raise located(ValueError, f"delta is {tree.flatten(delta)[1]} but y is {layout}")
    sources, structure = tree.flatten(wrt)
    for x in sources:
        require_differentiable(x)
    pairs = zip(map(differentiated, outputs), deltas, strict=True)
    bp = Backpropagation([(y, Gradient(seed_for(y, seed))) for y, seed in pairs], sources)
    return structure.fill([bp[x] for x in sources])


def grad(y: Any, wrt: Any) -> Any:
    """The gradient of a Scalar, in the structure of `wrt`: an expression or a container of them.

    It is zero where `y` does not depend on `wrt`, and can itself be differentiated.
    """
    y = differentiated(y)
    if y.shape:
        raise located(
            NotAScalarError,
            f"grad needs a Scalar, not {describe(y)}; sum it, or use st.vjp or st.jacobian",
        )
    if y.dtype.kind == "c":
        raise located(TypeError, f"grad needs a real Scalar, not {describe(y)}")
    return vjp(y, wrt, None)


class NotAScalarError(TypeError, ValueError):
    """A rank is part of a type, and NumPy reports wrong ranks as ValueError."""
