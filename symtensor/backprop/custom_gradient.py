"""custom_gradient: a user's own backward rule for a function of expressions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from symtensor.backprop.linear_parts import apply_rule
from symtensor.backprop.masks import Gradient
from symtensor.backprop.subgraph import Subgraph
from symtensor.backprop.sweep import Backpropagation
from symtensor.expr import tree
from symtensor.expr.dtypes import is_inexact
from symtensor.expr.graph import Compound, toposort
from symtensor.expr.leaves import Constant, Variable, as_expr
from symtensor.expr.node import Expr, Node, describe, is_weak
from symtensor.expr.op import Batch, Sweep
from symtensor.expr.origin import located
from symtensor.expr.primitives.arranging import concatenate, ravel
from symtensor.expr.primitives.markers import Marker, resize, stop_gradient
from symtensor.expr.primitives.promotion import cast
from symtensor.expr.primitives.shapes import filled, reshaped, slice_axis
from symtensor.expr.rewrite import Rewriter
from symtensor.expr.size import Computed, Dim, Symbol, computed_in, leaves_of, of_atom, substitute
from symtensor.loop.mapping import vmap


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
        node = _with_rule(packed, (delta, result), roots, [*gradients, *held], subgraph)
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


@dataclass(frozen=True, eq=False)
class _Rule:
    """Gradients as a closed graph, so that passes may rebuild the node that the rule belongs to.

    `params` stand for the node's delta, the node itself, then its inputs after the first. The
    gradients are for the first of those inputs. `symbols` are the named sizes in the graph.
    """

    params: tuple[Expr, ...]
    gradients: tuple[Expr, ...]
    symbols: tuple[Symbol, ...]


def _with_rule(
    value: Expr,
    params: tuple[Expr, Expr],
    gradients: list[Expr],
    held: list[Expr],
    subgraph: Subgraph,
) -> Expr:
    """`value` under a node whose other inputs are all that `gradients` need from outside."""
    sources = {x: x.inputs[0] for x in held}
    sources.update((x, x) for x in computed_in(dim for y in (value, *held) for dim in y.shape))

    def is_inside(node: Node) -> bool:
        is_constant = isinstance(node, Expr) and isinstance(node.op, Constant)
        return node not in sources and (subgraph.holds(node) or is_constant)

    inside = toposort(gradients, is_inside)
    for x in (*gradients, *(dep for node in inside for dep in node.deps)):
        if isinstance(x, Expr) and not is_inside(x):
            sources.setdefault(x, x)
    symbols = tuple(dict.fromkeys(_symbols([*inside, *_inner_nodes(inside)])))
    rule = _Rule((*params, *sources), tuple(gradients), symbols)
    return CustomGradient(rule, tuple(map(of_atom, symbols)))(value, *sources.values())


def _inner_nodes(nodes: Sequence[Node]) -> list[Node]:
    bodies = [body for node in nodes if isinstance(node, Compound) for body in node.bodies]
    found = [node for body in bodies for node in body.nodes]
    return [*found, *_inner_nodes(found)] if found else []


def _symbols(nodes: Sequence[Node]) -> list[Symbol]:
    dims = [dim for x in nodes if isinstance(x, Expr) for dim in (*x.shape, *x.op.sizes())]
    return [leaf for dim in dims for leaf in leaves_of(dim) if isinstance(leaf, Symbol)]


@dataclass(frozen=True)
class CustomGradient(Marker):
    """Its first input, whose gradient also goes through `rule` to the inputs after that.

    `dims` are what the rule's named sizes have become. Each of `mapped` says, for one vmap from
    the outermost in, which of the other inputs have its axis.
    """

    rule: _Rule
    dims: tuple[Dim, ...]
    mapped: tuple[tuple[bool, ...], ...] = ()
    size_fields = ("dims",)

    def expand(self, *inputs: Expr) -> Expr:
        return inputs[0]

    def batch(self, node: Expr, batch: Batch) -> Expr:
        op = replace(self, mapped=(tuple(batch.batched[1:]), *self.mapped))
        return op(batch.all_batched()[0], *batch.inputs[1:])

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        assert isinstance(sweep, Backpropagation)
        value, *others = node.inputs
        incoming = Gradient(delta, sweep.mask)
        sweep.push(value, incoming)
        gradients = apply_rule(lambda delta: self._pull([delta, node, *others], 0), incoming)
        for x, gradient in zip(others, gradients, strict=False):
            sweep.push(x, gradient)

    def _pull(self, arguments: list[Expr], depth: int) -> list[Expr]:
        if depth == len(self.mapped):
            return _Instance(self, arguments).run(self.rule.gradients)
        flags = self.mapped[depth]
        axes = [0 if flag else None for flag in (True, True, *flags)]
        rows = vmap(lambda row: self._pull(row, depth + 1), [axes])(arguments)
        return [x if flag else x.sum(0) for x, flag in zip(rows, flags, strict=False)]


class _Instance(Rewriter):
    """A rule's graph on a node's operands."""

    def __init__(self, op: CustomGradient, arguments: list[Expr]) -> None:
        super().__init__(dict(zip(op.rule.params, arguments, strict=True)))
        self.dims = dict(zip(op.rule.symbols, op.dims, strict=True))

    def size(self, dim: Dim) -> Dim:
        def value_of(leaf: Symbol | Computed) -> Dim:
            return self.dims.get(leaf, of_atom(leaf)) if isinstance(leaf, Symbol) else of_atom(leaf)

        return super().size(substitute(dim, value_of))

    def reaches_into(self, node: Compound) -> bool:
        return True

    def expr(self, node: Expr) -> Expr:
        return self.copy(node) if node.deps or node.op.size_fields else node
