"""Backpropagation: one sweep over the graph in reverse topological order."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence, Set
from functools import cached_property, singledispatch
from typing import Any

from symtensor.backprop import reach
from symtensor.backprop.failures import any_reaches, guarded
from symtensor.backprop.masks import Gradient, Mask, total
from symtensor.backprop.registry import is_built_in, rule_for
from symtensor.backprop.sources import Source, sources_in
from symtensor.backprop.tapes import Tapes
from symtensor.backprop.zeroing import chained, is_regular, zeroed_by
from symtensor.expr import tree
from symtensor.expr.dtypes import BOOL, is_inexact
from symtensor.expr.graph import Compound, Result, requirements_of, toposort
from symtensor.expr.leaves import State, Variable, as_expr
from symtensor.expr.node import Expr, Node, describe, is_weak
from symtensor.expr.origin import DerivativeOrigin, Origin, building_for, inherited_origin, located
from symtensor.expr.primitives.arranging import broadcast_to
from symtensor.expr.primitives.elementwise import is_call
from symtensor.expr.primitives.markers import Checked, StopGradient, labelled, resize
from symtensor.expr.primitives.products import Matmul
from symtensor.expr.primitives.promotion import adopt_dtype, cast, uniform_value
from symtensor.expr.primitives.shapes import Reshape, Slice, filled, zeros_of
from symtensor.expr.recomputed_prints import with_prints_marked
from symtensor.expr.size import Requirement
from symtensor.loop.needs import Needs

Seeds = Sequence[tuple[Expr, Gradient]]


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
        seeds: Seeds,
        sources: Sequence[Expr],
        enter: Callable[[Node], bool] | None = None,
        keeps_masks: bool = True,
        perishable: Set[Node] = frozenset(),
        tapes: Tapes | None = None,
        carries_masks: bool = False,
    ) -> None:
        #: Whether a loop around carries masks, which it can drop if no rule reads them.
        self.carries_masks = carries_masks
        #: The arrays that a loop around writes over, so that no backward rule can read them.
        self.perishable = perishable
        self.tapes = tapes or Tapes()
        #: The nodes whose gradients were asked for. No rule may take a short cut past one.
        self.sources = frozenset(sources)
        #: The nodes that a short cut has passed, so that their gradients are incomplete.
        self.bypassed: set[Expr] = set()
        #: If not, zeros are put in place at once and then forgotten. That suits the sweep that
        #: forward mode transposes, which must not need anything that its backward loops compute.
        self.keeps_masks = keeps_masks
        #: The mask of the delta that the current rule was given.
        self.mask = Mask()
        self._seeds, self._enter = seeds, enter
        #: What has been pushed to each node, added up for each guard and mask.
        self._parts: dict[Expr, dict[tuple[Any, ...], tuple[Gradient, Expr | None]]] = {}
        #: The line that last added to the gradient of each node.
        self.last_lines: dict[Expr, Origin] = {}
        self._node: Node | None = None
        self._delta: Expr | None = None
        #: What must hold for anything that the current rule computes to run.
        self._guard: Expr | None = None
        #: The conditions that all that a compound pushes is under, and that its rule does not see.
        self._shared = Mask()
        nodes = toposort((y for y, _ in seeds), enter)
        self._active = active_nodes(nodes, sources)
        can_fail = any(node.can_fail for node in nodes)
        self._needs = Needs([y for y, _ in seeds], nodes if can_fail else [])
        for y, seed in seeds:
            self.push(y, seed)
        for node in reversed(nodes):
            if not self._active.isdisjoint(node.deps):
                with building_for(DerivativeOrigin(*node.origin)):
                    self._visit(node)
        self._node, self._guard, self._shared = None, None, Mask()

    def nested(
        self,
        seeds: Seeds,
        sources: Sequence[Expr],
        enter: Callable[[Node], bool],
        perishable: Set[Node] | None = None,
        carries_masks: bool = False,
    ) -> Backpropagation:
        """A sweep of the same kind over other nodes, such as those of a body."""
        keeps_masks = self.keeps_masks or not self._needs.risky.isdisjoint(sources)
        perishable = self.perishable if perishable is None else perishable
        carries_masks |= self.carries_masks
        return Backpropagation(
            seeds, sources, enter, keeps_masks, perishable, self.tapes, carries_masks
        )

    def _visit(self, node: Node) -> None:
        self._node, self._shared = node, Mask()
        if isinstance(node, Compound):
            self._visit_compound(node)
        elif isinstance(node, Expr) and node in self._parts and not isinstance(node.op, Result):
            (gradient,) = self._arrived(node, [node])
            assert gradient is not None
            rule = rule_for(node.op)
            # A user's rule may look at all of its delta.
            ready = reach.ready_for_rule(node, gradient) if is_built_in(rule) else gradient.zeroed()
            self._delta, self.mask = _named_after(ready.value, node), ready.mask
            _name_tests(gradient.mask, node)
            returned = rule(self, node, self._delta)
            if returned is not None and tree.flatten(returned)[0]:
                raise located(
                    TypeError,
                    f"the rule for {node.op.name!r} returned a value, which would be lost; "
                    "a rule calls bp.push_gradient_to(x, gradient) instead",
                )

    def _visit_compound(self, node: Compound) -> None:
        deltas = self._arrived(node, node.results)
        masks = [delta.mask for delta in deltas if delta is not None]
        if not masks:
            return
        # A Scalar condition on all the results need not be tested inside. Where arrays are written
        # in place, though, it would then have to be applied to the whole of their gradients.
        common = set() if self.perishable else set(masks[0]).intersection(*masks[1:])
        shared = masks[0].split(lambda condition: condition in common and not condition.axes)[0]
        self._shared, is_shared = shared.marked(False), shared.conditions.__contains__
        inner = [delta and delta._replace(mask=delta.mask.split(is_shared)[1]) for delta in deltas]
        reverse_compound(with_prints_marked(node), inner, self)

    def _arrived(self, node: Node, values: Sequence[Expr]) -> list[Gradient | None]:
        """The gradients of the `values` of `node`. This also settles the guard of its rule."""
        need = self._needs[node]
        guards = {guard for x in values for _, guard in self._parts.get(x, {}).values()}
        if need is None and len(guards) == 1:
            (need,) = guards
        self._guard = need if isinstance(need, Expr) else None
        gradients = [self._total(x, self._guard) for x in values]
        if need is None and any(gradients):
            self._guard = any_reaches(list(filter(None, gradients)))
        return gradients if self.keeps_masks else [x and Gradient(x.exact) for x in gradients]

    def _total(self, x: Expr, kept: Expr | None) -> Gradient | None:
        """What has been pushed to `x`, behind all its guards but `kept`."""
        if x not in self._parts:
            return None
        groups: dict[Expr | None, list[Gradient]] = {}
        for gradient, guard in self._parts[x].values():
            groups.setdefault(guard, []).append(gradient)
        left = kept if kept in groups else None
        sums = [
            total(parts) if guard is None or guard is kept else guarded(total(parts), guard)
            for guard, parts in groups.items()
        ]
        result = total(sums)
        self._parts[x] = {_key(result, left): (result, left)}
        return result

    def gradient(self, x: Expr) -> Gradient | None:
        """What has been pushed to `x`, if anything."""
        return self._total(x, None)

    def wants(self, x: Expr) -> bool:
        """Whether the gradient of `x` leads to anything that was asked for."""
        return x in self._active

    def needs_mask(self, x: Expr) -> bool:
        """Whether the mask of `x` may serve other rules, or tell if `x` is needed at all."""
        if x in self._needs.risky:
            return True
        return self.keeps_masks and (self._enter is not None or not self._active.isdisjoint(x.deps))

    def push(self, x: Expr, gradient: Gradient) -> None:
        """Add a gradient that has its own mask to that of `x`."""
        gradient = gradient._replace(value=self._fitted(x, gradient.value))
        if not self.wants(x):
            return
        gradient = gradient.within(self._shared)
        if self._enter is not None and not self._enter(x):
            gradient = _still_a_product(gradient)
        if not self.needs_mask(x):
            gradient = Gradient(gradient.exact)
        self.last_lines[x] = inherited_origin() or gradient.value.origin
        parts, key = self._parts.setdefault(x, {}), _key(gradient, self._guard)
        parts[key] = parts[key][0].plus(gradient) if key in parts else gradient, self._guard

    def push_gradient_to(self, x: Expr, delta: Any, only: Any = None) -> None:
        """Add `delta`, which has the shape of `x`, to the gradient of `x`.

        If `only` is given, just the elements where it holds reach the result. The others add
        exactly zero, whatever `delta` holds there.
        """
        delta, node = self._fitted(x, delta), self._node
        if not self.wants(x):
            return
        is_exact = all(condition.is_applied for condition in self.mask)
        if not isinstance(node, Expr) or not self.keeps_masks:
            gradient = Gradient(delta)
        elif not is_built_in(rule_for(node.op)):
            gradient = Gradient(delta, reach.from_other_rule(node, x, self.mask))
        elif reach.only_moves(node.op) and is_exact and not self.needs_mask(x):
            gradient = Gradient(delta)
        else:
            is_same = (delta.inputs[0] if is_call(delta, "negative") else delta) is self._delta
            gradient = reach.from_built_in_rule(node, x, delta, self.mask, is_same)
        self.push(x, gradient.within(_mask_of(only, x)))

    def push_chained(self, x: Expr, delta: Expr, partial: Any, only: Any = None) -> None:
        """Push `delta` times the `partial` derivative of a function of single elements."""
        node, product = self._node, self.times(delta, partial)
        is_own = self.keeps_masks and delta is self._delta and isinstance(partial, Expr | tuple)
        if is_own and isinstance(node, Expr) and is_regular(node):
            incoming = Gradient(delta, self.mask)
            own, scalars_too = _mask_of(only, x), self.carries_masks or bool(self.perishable)
            self.push(x, chained(node, incoming, partial, product, own, scalars_too))
        else:
            self.push_gradient_to(x, product, only)

    def _fitted(self, x: Expr, delta: Any) -> Expr:
        delta, node = as_expr(delta), self._node
        if delta.shape != x.shape:
            name = node.op.name if isinstance(node, Expr) else node and node.name
            sender = f"the rule for {name!r}" if name else "the caller"
            context = f"{sender} pushed a gradient of type {delta.type} to {describe(x)}"
            if delta.ndim != x.ndim:
                raise located(ValueError, context)
            delta = resize(delta, x.shape, context)
        return cast(delta, x.dtype) if is_inexact(x.dtype) else delta

    def times(self, delta: Expr, partial: Any) -> Expr:
        """`delta * partial` for the chain rule, which conjugates a complex `partial`."""
        if isinstance(partial, tuple):
            return functools.reduce(self.times, partial, delta)
        # A constant expression is not looked into: a later gradient may be with respect to it.
        if not isinstance(partial, Expr) and partial in (1, -1):
            return delta if partial == 1 else -delta
        if isinstance(partial, Expr) and partial.dtype.kind == "c":
            partial = partial.conj()
        return delta * partial

    @property
    def is_masked(self) -> bool:
        """Whether some elements of the current delta may reach the result and others not."""
        return bool(self.mask.axes)

    @property
    def used(self) -> Expr:
        """For each element of the current delta, whether it reaches the result."""
        assert isinstance(self._node, Expr)
        return self.mask.array(self._node.shape)

    def zeroed_like(self, value: Expr, x: Expr, is_redundant: bool = False) -> Expr:
        """`value`, with zeros at the elements of the input `x` that do not reach the result.

        If that `is_redundant`, as for the operand of an absorbing product, only derivatives see it.
        """
        assert isinstance(self._node, Expr)
        mask = reach.mask_of_input(self._node, x, self.mask) if self.is_masked else Mask()
        varying = mask.split(lambda condition: condition.axes)[0]
        if not varying:
            return value
        if is_redundant:
            return zeroed_by(None, value, varying).value
        return Gradient(value, varying.marked(False)).exact

    @classmethod
    def backward(cls, y: Any, delta: Any = None) -> Backpropagation:
        """Sweep back from `y`, whose own gradient is `delta` (by default, ones)."""
        y = as_expr(y)
        variables = [x for x in toposort([y]) if _is_variable(x) and isinstance(x, Expr)]
        return cls([(y, Gradient(seed_for(y, delta)))], variables)

    def __getitem__(self, x: Expr) -> Expr:
        (source,) = sources_in([y for y, _ in self._seeds], [x])
        return self.derivative(source)

    def derivative(self, source: Source) -> Expr:
        """The derivative for `source`, which takes another sweep if this one has passed it by."""
        x = source.array
        is_swept = self.wants(x) and x not in self.bypassed
        swept = (
            self if is_swept else Backpropagation(self._seeds, [x], self._enter, self.keeps_masks)
        )
        found = swept.gradient(x)
        value = source.part_of(zeros_of(x) if found is None else found.exact)
        if self._requirements:
            value = Checked(self._requirements)(value)
        if source.wanted.name and not value.scope:
            return _named_after(value, source.wanted)
        # Within a step it is a value like any other, which the user's variable may name.
        value = labelled(value)
        value.hint = adjoint_labels(source.wanted)[0] if source.wanted.name else None
        return value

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


def _mask_of(only: Any, x: Expr) -> Mask:
    return Mask() if only is None else Mask.of(broadcast_to(cast(as_expr(only), BOOL), x.shape))


def _key(gradient: Gradient, guard: Expr | None) -> tuple[Any, ...]:
    return None if guard is None else guard.serial, frozenset(gradient.mask)


def _still_a_product(gradient: Gradient) -> Gradient:
    """A product takes its zeros in its factors, so that a sum of these can leave its loop."""
    value, mask = gradient
    if not isinstance(value.op, Matmul) or not mask or mask.axes:
        return gradient
    return Gradient(value.op(*(Gradient(x, mask).exact for x in value.inputs)), mask.marked(True))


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
    return x.hint and f"d_{x.hint}", None


def _named_after(delta: Expr, x: Expr) -> Expr:
    if x.name:
        return labelled(delta, *adjoint_labels(x))
    if x.alias and uniform_value(delta) is None:
        delta = labelled(delta)
        delta.alias = adjoint_labels(x)[0]
    elif x.hint and delta.inputs and isinstance(delta.origin, DerivativeOrigin):
        # One reshaping of a value gets only a part of that value's gradient.
        is_part = len(x.inputs) == 1 and x.hint in (x.inputs[0].name, x.inputs[0].alias)
        delta.hint = delta.hint or f"d_{x.hint}{'_part' * is_part}"
    return delta


def _name_tests(mask: Mask, x: Expr) -> None:
    """Name the tests that a mask gained on the way back after the first value that they serve."""
    for condition in mask if x.name or x.alias else ():
        test = condition.test
        if condition.sign and isinstance(test.origin, DerivativeOrigin) and test.inputs:
            is_logic = is_call(test, "bitwise_or") or is_call(test, "bitwise_and")
            test.hint = test.hint or (f"{x.name or x.alias}_is_used" if is_logic else None)


def seed_for(y: Expr, delta: Any) -> Expr:
    """The gradient that a sweep from `y` starts with."""
    if delta is None or (is_weak(delta) and not isinstance(delta, Expr)):
        return filled(1 if delta is None else delta, y.dtype, y.shape)
    return adopt_dtype(delta, y.dtype) if is_weak(delta) else as_expr(delta)
