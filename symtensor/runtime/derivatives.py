"""Derivatives of functions. `grad`, `jacobian` and `hessian` take expressions as well."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from symtensor.backprop import gradients, jacobians
from symtensor.expr import tree
from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr
from symtensor.expr.origin import located
from symtensor.expr.primitives.markers import copy
from symtensor.runtime.function import Function
from symtensor.runtime.jit import Jitted
from symtensor.script.entry import traced

Positions = int | Sequence[int]


def value_and_grad(fn: Callable[..., Any], argnums: Positions = 0, debug: bool = False) -> Jitted:
    """A compiled function that gives `fn`'s value and its gradient for the arguments `argnums`.

    It suits `scipy.optimize.minimize(..., jac=True)`. `debug` is as for `function`.
    """
    return _of_function(fn, argnums, _value_and_gradient, debug)


def grad(y: Any, wrt: Any = None, *, argnums: Positions | None = None) -> Any:
    """The gradient of a Scalar, in the structure of `wrt`: an expression or a container of them.

    Elements picked from an array, such as `theta[0]`, get their part of its gradient. It is zero
    where `y` does not depend on `wrt`, and can itself be differentiated.

    `grad(fn, argnums=0)` is a compiled function for the gradient of a Python function.
    """
    if _is_function(y, wrt, argnums):
        return _of_function(y, _positions(wrt, argnums), _gradient)
    return gradients.grad(y, wrt)


def jacobian(
    y: Any, x: Any = None, *, mode: str | None = None, argnums: Positions | None = None
) -> Any:
    """The derivative of each element of `y` by each element of `x`, shaped `y.shape + x.shape`.

    "forward" `mode` works in proportion to the size of `x`, and "reverse" to that of `y`. The
    default is the smaller, where a named size counts as larger than any fixed one. For containers,
    the result is in the structure of `y`, with the structure of `x` at each leaf.

    `jacobian(fn, argnums=0)` is a compiled function for the Jacobian of a Python function.
    """
    if _is_function(y, x, argnums):
        return _of_function(
            y, _positions(x, argnums), functools.partial(jacobians.jacobian, mode=mode)
        )
    return jacobians.jacobian(y, x, mode=mode)


def hessian(
    y: Any, x: Any = None, *, mode: str | None = None, argnums: Positions | None = None
) -> Any:
    """The second derivatives of `y`, shaped `y.shape + x.shape + x.shape`.

    This is the Jacobian, in `mode`, of the gradient. For a container `x`, the result has the
    structure of `x` at each leaf of that structure.

    `hessian(fn, argnums=0)` is a compiled function for the Hessian of a Python function.
    """
    if _is_function(y, x, argnums):
        return _of_function(
            y, _positions(x, argnums), functools.partial(jacobians.hessian, mode=mode)
        )
    return jacobians.hessian(y, x, mode=mode)


def _is_function(y: Any, wrt: Any, argnums: Any) -> bool:
    if not callable(y) and (wrt is None or argnums is not None):
        raise located(
            TypeError, "an expression is differentiated for expressions: write st.grad(y, x)"
        )
    return callable(y)


def _positions(by_position: Any, by_name: Any) -> Any:
    if by_position is not None and by_name is not None:
        raise located(TypeError, "argnums is given twice")
    return next((x for x in (by_position, by_name) if x is not None), 0)


def _gradient(y: Any, wrt: Any) -> Any:
    leaves, structure = tree.flatten(wrt)
    return structure.fill(gradients.gradients_for_own(gradients.real_scalar(y), leaves))


def _value_and_gradient(y: Any, wrt: Any) -> tuple[Expr, Any]:
    y = gradients.real_scalar(y)
    return y, _gradient(y, wrt)


def _of_function(
    fn: Callable[..., Any], argnums: Any, derivative: Callable[[Any, Any], Any], debug: bool = False
) -> Jitted:
    positions = tuple(argnums) if isinstance(argnums, tuple | list | range) else (argnums,)
    if not all(isinstance(i, int) for i in positions):
        raise located(
            TypeError,
            f"a function's derivative is for the positions of arguments, not {argnums!r:.60}; "
            "write st.grad(f, argnums=0), or st.grad(f(x), x)",
        )
    if isinstance(fn, Function):
        raise located(
            TypeError, "a compiled Function has no derivative; differentiate its expressions"
        )

    @functools.wraps(fn, updated=())
    def derived(*args: Any, **kwargs: Any) -> Any:
        arguments = list(args)
        for i in positions:
            if not -len(args) <= i < len(args):
                raise located(TypeError, f"argnums has {i}, but there are {len(args)} arguments")
            # A node of its own, in case the same expression is passed twice or closed over.
            arguments[i] = tree.map_leaves(_own_node, args[i])
        wrt = tuple(arguments[i] for i in positions)
        return derivative(
            traced(fn, *arguments, **kwargs), wrt[0] if isinstance(argnums, int) else wrt
        )

    return Jitted(derived, (_of_function, fn, argnums, derivative, debug), debug)


def _own_node(leaf: Any) -> Expr:
    x = as_expr(leaf)
    node = copy(x)
    node.name, node.weak = x.name, x.weak
    return node
