"""Walking the graph, and the nodes that hold bodies. Nothing here recurses along a chain."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

from symtensor.expr.node import Binder, Expr, Node, Scalar, Tensor
from symtensor.expr.op import Op, Type
from symtensor.expr.origin import DerivativeOrigin
from symtensor.expr.size import Dim, Requirement, computed_in


def toposort(roots: Iterable[Node], enter: Callable[[Node], bool] | None = None) -> list[Node]:
    """The nodes that `roots` need, each after its deps, leaving out those that `enter` rejects."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack: list[tuple[Node | None, Iterator[Node]]] = [(None, iter(roots))]
    while stack:
        node, pending = stack[-1]
        for dep in pending:
            if dep not in seen:
                seen.add(dep)
                if enter is None or enter(dep):
                    stack.append((dep, iter(dep.deps)))
                    break
        else:
            stack.pop()
            if node is not None:
                order.append(node)
    return order


def region(roots: Iterable[Node], binder: Binder | None) -> list[Node]:
    """The nodes of one body in order, or all outermost nodes if `binder` is None."""
    return toposort(roots, None if binder is None else lambda node: binder in node.scope)


def all_nodes(roots: Iterable[Node]) -> Iterator[Node]:
    """Every node that `roots` need, those inside bodies included."""
    pending = [toposort(roots)]
    while pending:
        for node in pending.pop():
            yield node
            if isinstance(node, Compound):
                pending.extend(body.nodes for body in node.bodies)


def users_of(nodes: Iterable[Node]) -> dict[Node, list[Node]]:
    """For each dep of `nodes`, those of them that use it."""
    users: dict[Node, list[Node]] = {}
    for node in nodes:
        for dep in dict.fromkeys(node.deps):
            users.setdefault(dep, []).append(node)
    return users


def downstream(nodes: Iterable[Node], sources: Iterable[Node]) -> set[Node]:
    """`sources`, and those of the sorted `nodes` that depend on them."""
    reached = set(sources)
    for node in nodes:
        if not reached.isdisjoint(node.deps):
            reached.add(node)
    return reached


def requirements_of(roots: Iterable[Node]) -> list[Requirement]:
    """What the graph assumes of sizes and cannot be sure of."""
    found = (need for node in all_nodes(roots) for need in node_requirements(node))
    # What a derivative assumes follows from what its value does, which makes the better error.
    return list(dict.fromkeys(sorted(found, key=lambda x: isinstance(x.origin, DerivativeOrigin))))


def node_requirements(node: Node) -> list[Requirement]:
    """What one node assumes of sizes and cannot be sure of."""
    if not isinstance(node, Expr):
        return []
    return [need for need in node.op.requirements(node) if not need.is_certain]


class Body:
    """Results as a function of parameters.

    A node belongs to the body if it depends on a parameter. Whatever else the body uses is `free`:
    it is computed outside, so invariants are hoisted by construction and closures need no care.
    """

    def __init__(self, params: Sequence[Expr], results: Sequence[Expr]) -> None:
        self.params, self.results = tuple(params), tuple(results)
        (self.binder,) = self.params[0].scope
        self.nodes = region(self.results, self.binder)
        used = [*(dep for node in self.nodes for dep in node.deps), *self.results]
        outside = (x for x in used if self.binder not in x.scope and isinstance(x, Expr))
        self.free = tuple(dict.fromkeys(outside))

    def holds(self, node: Node) -> bool:
        """Whether `node` is computed inside this body."""
        return self.binder in node.scope

    def gives(self, results: Sequence[Expr]) -> bool:
        """Whether these are its results."""
        return len(results) == len(self.results) and all(map(operator.is_, results, self.results))


class Mapper(Protocol):
    """How a pass changes what a Compound is made of."""

    def operand(self, x: Expr) -> Expr: ...

    def size(self, dim: Dim) -> Dim: ...

    def body(self, body: Body, params: Sequence[Expr]) -> list[Expr]: ...


class Evaluator(Protocol):
    """What a Compound needs to evaluate itself."""

    def value(self, x: Expr) -> Any: ...

    def size(self, dim: Dim) -> int: ...

    def run(self, body: Body, arguments: Sequence[Any]) -> list[Any]: ...


class Compound(Node):
    """A node with bodies and several results: a loop or a choice."""

    def __init__(
        self,
        operands: Sequence[Expr],
        bodies: Sequence[Body],
        types: Sequence[Type],
        sizes: Iterable[Dim] = (),
    ) -> None:
        self.operands, self.bodies, self.types = tuple(operands), tuple(bodies), tuple(types)
        self.free = tuple({x: None for body in bodies for x in body.free})
        #: What must be computed whether or not a body runs.
        self.strict = (*operands, *computed_in([*sizes, *(d for t in types for d in t.shape)]))
        self._needs: dict[frozenset[int], list[Node]] = {}
        super().__init__(dict.fromkeys([*self.strict, *self.free]))

    @cached_property
    def results(self) -> tuple[Expr, ...]:
        """One expression for each result."""
        made = []
        for index, (dtype, shape) in enumerate(self.types):
            result = self.result_class(index)(Result(self, index), (), dtype, shape)
            result.deps, result.scope, result.origin = (self,), self.scope, self.origin
            made.append(result)
        return tuple(made)

    def result_class(self, index: int) -> type[Expr]:
        return Tensor if self.types[index].shape else Scalar

    @cached_property
    def can_fail(self) -> bool:  # type: ignore[override]
        return any(node.can_fail for body in self.bodies for node in body.nodes)

    @cached_property
    def has_effect(self) -> bool:  # type: ignore[override]
        return any(node.has_effect for body in self.bodies for node in body.nodes)

    def rebuild(self, mapper: Mapper) -> Sequence[Expr]:
        """The results of a copy with new parameters, whose parts have gone through `mapper`."""
        raise NotImplementedError

    def needs(self, used: frozenset[int]) -> list[Node]:
        """Those of its deps that the `used` results need."""
        if used not in self._needs:
            shapes = (dim for index in used for dim in self.results[index].shape)
            found = {*self.needed_for(used), *computed_in(shapes)}
            self._needs[used] = [dep for dep in self.deps if dep in found]
        return self._needs[used]

    def needed_for(self, used: Set[int]) -> set[Node]:
        """The deps, and the nodes of its bodies, that the `used` results need."""
        raise NotImplementedError

    def pruned(self, used: set[int]) -> dict[int, Expr] | None:
        """The `used` results of a copy that computes no more than they need, if that is less."""
        raise NotImplementedError

    def simplified(self) -> Sequence[Expr] | None:
        """Simpler expressions for all the results, if there are any."""
        return None

    def settings(self) -> tuple[Any, ...]:
        """Whatever decides its results beside its operands and bodies."""
        return ()

    def parts_of(self, index: int) -> list[Sequence[Expr]]:
        """For each body, those of its results that decide result `index`."""
        return [body.results for body in self.bodies]

    def role_of(self, index: int) -> int | None:
        """What tells result `index` from others that have the same parts."""
        return index

    def evaluate(self, evaluator: Evaluator) -> Sequence[Any]:
        """The results by NumPy."""
        raise NotImplementedError


@dataclass(frozen=True)
class Result(Op):
    """One result of a Compound."""

    source: Compound
    index: int
