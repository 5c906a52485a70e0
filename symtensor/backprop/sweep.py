"""Backpropagation: one sweep over the graph in reverse topological order."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, singledispatch
from typing import Any, NamedTuple

from symtensor.backprop.registry import rule_for
from symtensor.expr import tree
from symtensor.expr.dtypes import is_inexact
from symtensor.expr.echoes import echoed
from symtensor.expr.graph import Compound, Result, requirements_of, toposort
from symtensor.expr.leaves import State, Variable, as_expr
from symtensor.expr.markers import Checked, StopGradient, labelled, resize
from symtensor.expr.maths import absorbing_multiply
from symtensor.expr.node import Expr, Node, describe, is_weak
from symtensor.expr.origin import DerivativeOrigin, building_for, located
from symtensor.expr.promotion import adopt_dtype, cast, uniform_value
from symtensor.expr.shapes import Reshape, Slice, filled, zeros_of
from symtensor.expr.size import Requirement
from symtensor.loop.confine import surely_needed


class Gradient(NamedTuple):
    """A derivative, and whether it has passed a `where`, so that its zeros are exact."""

    value: Expr
    masked: bool = False


def carries_gradient(node: Node) -> bool:
    """Whether a gradient can pass through `node`."""
    if not isinstance(node, Expr):
        return True
    return is_inexact(node.dtype) and not isinstance(node.op, StopGradient)


def active_nodes(nodes: Iterable[Node], sources: Iterable[Expr]) -> set[Node]:
    """`sources`, and those of the sorted `nodes` that vary smoothly with them."""
    active: set[Node] = set(sources)
    for node in nodes:
        if carries_gradient(node) and not active.isdisjoint(node.deps):
            active.add(node)
    return active


@singledispatch
def reverse_compound(node: Compound, deltas: Sequence[Gradient | None], bp: Any) -> None:
    """Push the gradients of a compound's results to its operands and free nodes."""
    raise NotImplementedError(type(node).__name__)


class Backpropagation:
    """The derivatives of an expression with respect to what it is computed from.

    `bp[x]` is the derivative for any expression `x`. `scalar_derivatives` and `tensor_derivatives`
    map the variables, shared ones included, to theirs.
    """

    def __init__(
        self,
        seeds: Sequence[tuple[Expr, Gradient]],
        sources: Sequence[Expr],
        enter: Callable[[Node], bool] | None = None,
    ) -> None:
        #: Whether the delta that the current rule was given has passed a `where`.
        self.masked = False
        #: The nodes whose gradients were asked for. No rule may take a short cut past one.
        self.sources = frozenset(sources)
        #: The nodes that a short cut has passed, so that their gradients are incomplete.
        self.bypassed: set[Expr] = set()
        self._seeds, self._enter = seeds, enter
        self._gradients: dict[Expr, Gradient] = {}
        self._rule: str | None = None
        self._compound: Compound | None = None
        self._nodes = nodes = toposort((y for y, _ in seeds), enter)
        self._active = active_nodes(nodes, sources)
        for y, seed in seeds:
            self.push_gradient_to(y, *seed)
        for node in reversed(nodes):
            if not self._active.isdisjoint(node.deps):
                with building_for(DerivativeOrigin(*node.origin)):
                    self._visit(node)

    @classmethod
    def backward(cls, y: Any, delta: Any = None) -> Backpropagation:
        """Sweep back from `y`, whose own gradient is `delta` (by default, ones)."""
        y = as_expr(y)
        variables = [x for x in toposort([y]) if _is_variable(x) and isinstance(x, Expr)]
        return cls([(y, Gradient(seed_for(y, delta)))], variables)

    def _visit(self, node: Node) -> None:
        if isinstance(node, Compound):
            deltas = [self._gradients.get(result) for result in node.results]
            if any(deltas):
                self.masked, self._rule, self._compound = False, node.name, node
                reverse_compound(echoed(node), deltas, self)
        elif isinstance(node, Expr) and node in self._gradients and not isinstance(node.op, Result):
            delta, self.masked = self._gradients[node]
            self._rule = node.op.name
            returned = rule_for(node.op)(self, node, _named_after(delta, node))
            if returned is not None and tree.flatten(returned)[0]:
                raise located(
                    TypeError,
                    f"the rule for {self._rule!r} returned a value, which would be lost; "
                    "a rule calls bp.push_gradient_to(x, gradient) instead",
                )

    @cached_property
    def _unconditional(self) -> set[Node] | None:
        """The nodes that are needed whatever the data, or None if no node can fail."""
        if not any(node.can_fail for node in self._nodes):
            return None
        ends = [*(y for y, _ in self._seeds), *self.sources]
        outside = {dep for node in self._nodes for dep in node.deps}.difference(self._nodes)
        return surely_needed(ends, self._nodes) | outside

    def wants(self, x: Expr) -> bool:
        """Whether the gradient of `x` leads to anything that was asked for."""
        return x in self._active

    def push_gradient_to(self, x: Expr, delta: Any, masked: bool = False) -> None:
        """Add `delta`, which has the shape of `x`, to the gradient of `x`."""
        delta = self._fitted(x, delta)
        if not self.wants(x):
            return
        masked = masked or self.masked
        if x in self._gradients:
            total, was_masked = self._gradients[x]
            delta, masked = total + delta, masked or was_masked
        self._gradients[x] = Gradient(delta, masked)

    def _fitted(self, x: Expr, delta: Any) -> Expr:
        delta = as_expr(delta)
        if delta.shape != x.shape:
            sender = f"the rule for {self._rule!r}" if self._rule else "the caller"
            context = f"{sender} pushed a gradient of type {delta.type} to {describe(x)}"
            if delta.ndim != x.ndim:
                raise located(ValueError, context)
            delta = resize(delta, x.shape, context)
        return cast(delta, x.dtype) if is_inexact(x.dtype) else delta

    def times(self, delta: Expr, partial: Any) -> Expr:
        """`delta * partial` for the chain rule, keeping the exact zeros that `where` made."""
        # A constant expression is not looked into: a later gradient may be with respect to it.
        if not isinstance(partial, Expr) and partial in (1, -1):
            return delta if partial == 1 else -delta
        if isinstance(partial, Expr) and partial.dtype.kind == "c":
            partial = partial.conj()
        return absorbing_multiply(delta, partial) if self.masked else delta * partial

    def gradient(self, x: Expr) -> Gradient | None:
        """What has been pushed to `x`, if anything."""
        return self._gradients.get(x)

    def __getitem__(self, x: Expr) -> Expr:
        require_differentiable(x)
        is_swept = self.wants(x) and x not in self.bypassed
        swept = self if is_swept else Backpropagation(self._seeds, [x], self._enter)
        found = swept.gradient(x)
        value = zeros_of(x) if found is None else found.value
        if self._requirements:
            value = Checked(self._requirements)(value)
        return _named_after(value, x) if x.name else labelled(value)

    @cached_property
    def _requirements(self) -> tuple[Requirement, ...]:
        """A gradient is only valid where the sizes that its value assumes are right."""
        needs = requirements_of([x for y, seed in self._seeds for x in (y, seed.value)])
        return tuple(need for need in needs if not need.depends_on_data)

    @cached_property
    def _variables(self) -> list[Expr]:
        nodes = toposort(y for y, _ in self._seeds)
        return [x for x in nodes if isinstance(x, Expr) and _is_variable(x)]

    @cached_property
    def scalar_derivatives(self) -> dict[Expr, Expr]:
        """The derivative for each variable of rank 0."""
        return {x: self[x] for x in self._variables if not x.shape}

    @cached_property
    def tensor_derivatives(self) -> dict[Expr, Expr]:
        """The derivative for each variable of higher rank."""
        return {x: self[x] for x in self._variables if x.shape}


def unconditional_nodes(bp: Backpropagation) -> set[Node] | None:
    """The nodes that the body being reversed may not take over, or None if it may take none.

    One that is itself needed only by another body takes none, as copies would multiply.
    """
    nodes = bp._unconditional
    return nodes if nodes is not None and bp._compound in nodes else None


def _is_variable(x: Node) -> bool:
    return isinstance(x, Expr) and isinstance(x.op, Variable | State) and is_inexact(x.dtype)


def adjoint_labels(x: Expr) -> tuple[str | None, str | None]:
    """The name and comment that the gradient of `x` has in emitted source."""
    name = x.name or x.alias
    if name:
        return f"d_{name}", f"dL/d{name}"
    if isinstance(x.op, Reshape) and not x.shape and isinstance(pick := x.inputs[0].op, Slice):
        array = x.inputs[0].inputs[0].name
        if array and all(isinstance(start, int) for start in pick.starts):
            index = list(map(str, pick.starts))
            return "_".join(["d", array, *index]), f"dL/d{array}[{', '.join(index)}]"
    return None, None


def _named_after(delta: Expr, x: Expr) -> Expr:
    if x.name:
        return labelled(delta, *adjoint_labels(x))
    if x.alias and uniform_value(delta) is None:
        delta = labelled(delta)
        delta.alias = adjoint_labels(x)[0]
    return delta


def require_differentiable(x: Any) -> None:
    """Only floating-point expressions have gradients."""
    if not isinstance(x, Expr):
        raise located(
            TypeError, f"a gradient is taken with respect to an expression, not {x!r:.60}"
        )
    if not is_inexact(x.dtype):
        raise located(TypeError, f"{describe(x)} holds no floats, so it has no gradient")


def seed_for(y: Expr, delta: Any) -> Expr:
    """The gradient that a sweep from `y` starts with."""
    if delta is None or (is_weak(delta) and not isinstance(delta, Expr)):
        return filled(1 if delta is None else delta, y.dtype, y.shape)
    return adopt_dtype(delta, y.dtype) if is_weak(delta) else as_expr(delta)
