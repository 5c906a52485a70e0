"""custom_gradient: a user's own backward rule for a function of expressions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symtensor.backprop.linear_parts import apply_rule
from symtensor.backprop.masks import Gradient
from symtensor.backprop.subgraph import Subgraph
from symtensor.backprop.sweep import Backpropagation
from symtensor.backprop.with_rule import WithRule
from symtensor.expr import tree
from symtensor.expr.dtypes import is_inexact
from symtensor.expr.leaves import Variable, as_expr
from symtensor.expr.node import Expr, describe, is_weak
from symtensor.expr.op import Sweep
from symtensor.expr.origin import located
from symtensor.expr.primitives.arranging import concatenate, ravel
from symtensor.expr.primitives.markers import resize, stop_gradient
from symtensor.expr.primitives.promotion import cast
from symtensor.expr.primitives.shapes import filled, reshaped, slice_axis
from symtensor.expr.rewrite import Rewriter
from symtensor.expr.size import Dim


def custom_gradient(fn: Callable[..., tuple[Any, Callable[[Any], Any]]]) -> Callable[..., Any]:
    """Decorate a function that returns `(value, backward)`, to give its value that backward rule.

        @st.custom_gradient
        def straight_through_round(x):
            return st.rint(x), lambda delta: delta

    `backward(delta)` gets the gradient of `value` and returns that of the argument, or a tuple
    with one for each positional argument; None stands for zero. Values and arguments may be
    containers. Keyword arguments are passed on as they are.

    `backward` is traced once, and may use the arguments, the value and anything between. Higher
    derivatives differentiate it, with the same rule for the value; forward mode transposes it,
    which for a rule that is not linear, such as a clip, gives its slope where `delta` is zero.
    Expressions that `fn` closes over, or gets by keyword, are not covered by the rule: they get
    the ordinary gradient of the value, as if the arguments were constants.
    """
    name = getattr(fn, "__name__", "the function")

    @functools.wraps(fn)
    def with_rule(*args: Any, **kwargs: Any) -> Any:
        given, structure = tree.flatten(args)
        subgraph = Subgraph()
        passed = [_held(x) for x in given]
        returned = fn(*structure.fill(passed), **kwargs)
        if not isinstance(returned, tuple) or len(returned) != 2 or not callable(returned[1]):
            raise located(TypeError, f"{name} must return a pair (value, backward function)")
        values, layout = tree.flatten(tree.map_leaves(as_expr, returned[0]))
        smooth = list(filter(_is_smooth, values))
        if not smooth:
            return layout.fill(values)
        packed = _packed(smooth)
        delta, result = Variable(packed.type)(), Variable(packed.type)()
        deltas = iter(_unpacked(delta, smooth))
        pulled = returned[1](layout.fill(next(deltas) if _is_smooth(y) else None for y in values))
        gradients = _gradients(name, pulled, structure, passed)
        held = dict.fromkeys(filter(_is_smooth, passed))
        # The rule sees the value with this same rule, unless it is only an argument handed back.
        own = zip(smooth, _unpacked(result, smooth), strict=True)
        seen = Rewriter({y: part for y, part in own if subgraph.holds(y) and y not in held})
        roots = seen.run(list(gradients.values()), subgraph.holds)
        given = [*gradients, *held]
        node = CustomGradient.around(packed, (delta, result), roots, given, subgraph)
        results = iter(_unpacked(node, smooth))
        return layout.fill(next(results) if _is_smooth(y) else y for y in values)

    return with_rule


def _is_smooth(x: Any) -> bool:
    return isinstance(x, Expr) and is_inexact(x.dtype)


def _held(argument: Any) -> Any:
    """An argument as the function sees it: the rule is the only way for a gradient to reach it."""
    is_number = isinstance(argument, Expr | np.ndarray | np.inexact | float | complex)
    if not is_number or not _is_smooth(as_expr(argument)):
        return argument
    x = stop_gradient(argument)
    x.weak = is_weak(argument)
    return x


def _packed(parts: Sequence[Expr]) -> Expr:
    """Several values as one, so that one node gets all their gradients. Simplifying undoes it."""
    if len(parts) == 1:
        return parts[0]
    dtype = np.result_type(*(x.dtype for x in parts))
    return concatenate([ravel(cast(x, dtype)) for x in parts])


def _unpacked(whole: Expr, like: Sequence[Expr]) -> list[Expr]:
    if len(like) == 1:
        return [whole]
    parts = []
    start: Dim = 0
    for x in like:
        parts.append(cast(reshaped(slice_axis(whole, 0, start, x.size), x.shape), x.dtype))
        start += x.size
    return parts


def _gradients(
    name: str, pulled: Any, structure: tree.Structure, passed: list[Any]
) -> dict[Expr, Expr]:
    """What `backward` returned, checked, for each held argument that has a gradient."""
    parts = structure.children
    by_argument = [pulled] if len(parts) == 1 else pulled
    if len(parts) == 1 and parts[0] == tree.LEAF and isinstance(pulled, tuple):
        by_argument = pulled
    wrong = f"the backward function of {name} returns {tree.flatten(pulled)[1]}"
    if not isinstance(by_argument, tuple | list) or len(by_argument) != len(parts):
        raise located(TypeError, f"{wrong}, not a gradient for each of {len(parts)} arguments")
    leaves: list[Any] = []
    for part, gradient in zip(parts, by_argument, strict=True):
        found = [None] * len(part.names("")) if gradient is None else part.leaves_of(gradient)
        if found is None:
            raise located(TypeError, f"{wrong}, but the arguments are {structure}")
        leaves += found
    return {
        x: _fitted(name, gradient, x)
        for x, gradient in zip(passed, leaves, strict=True)
        if gradient is not None and _is_smooth(x)
    }


def _fitted(name: str, gradient: Any, x: Expr) -> Expr:
    if is_weak(gradient) and not isinstance(gradient, Expr):
        return filled(gradient, x.dtype, x.shape)
    gradient = as_expr(gradient)
    context = (
        f"the backward function of {name} returns a gradient of type {gradient.type} "
        f"for {describe(x.inputs[0])}"
    )
    if gradient.ndim != x.ndim:
        raise located(ValueError, context)
    return cast(resize(gradient, x.shape, context), x.dtype)


class CustomGradient(WithRule):
    """Its gradient goes to its first input, and through the rule to the inputs after that.

    The rule takes the node's delta and the node, and gives gradients for the first of those inputs.
    """

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        assert isinstance(sweep, Backpropagation)
        value, *others = node.inputs
        incoming = Gradient(delta, sweep.mask)
        sweep.push(value, incoming)

        def pull(delta: Expr) -> list[Expr]:
            return self.over_rows(self.rule_on, [delta, node], others, range(len(others)))

        for x, gradient in zip(others, apply_rule(pull, incoming), strict=False):
            sweep.push(x, gradient)
