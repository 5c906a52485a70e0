"""Rebuilding a graph from the bottom up: the machinery under Patch and every pass."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

from symtensor.expr.graph import Body, Compound, Result, region, toposort
from symtensor.expr.leaves import Constant, SizeValue
from symtensor.expr.node import Binder, Expr, Node
from symtensor.expr.origin import building_for
from symtensor.expr.primitives.markers import Label, Pin
from symtensor.expr.size import Computed, Dim, Symbol, computed_in, of_atom, substitute


def size_of_scalar(x: Expr) -> Dim:
    """The size that an int64 Scalar gives."""
    while isinstance(x.op, Pin | Label):
        x = x.inputs[0]
    if isinstance(x.op, Constant):
        return int(x.op.value)
    return x.op.size if isinstance(x.op, SizeValue) else of_atom(Computed(x))


def inherit(new: Node, old: Node) -> None:
    """Give a node that a pass has just built the name and comment of the one it stands for."""
    new.name, new.note = old.name or new.name, old.note or new.note
    new.alias, new.hint = old.alias or new.alias, old.hint or new.hint


class Rewriter:
    """Rebuilds the nodes that depend on `replacements`, and shares the rest of the graph.

    The replacements themselves are not rewritten. A subclass overrides `expr` to change other
    nodes, and `reaches_into` to say which loops and branches hold any. `done` maps each old node to
    what it has become.
    """

    def __init__(self, replacements: Mapping[Expr, Expr]) -> None:
        self.replacements = replacements
        self.done: dict[Node, Any] = {old: new for old, new in replacements.items()}

    def run(self, roots: Sequence[Expr], enter: Callable[[Node], bool] | None = None) -> list[Expr]:
        """The rewritten roots. Nodes that `enter` rejects stay as they are."""
        done = self.done
        for node in toposort(roots, lambda n: n not in done and (enter is None or enter(n))):
            self.visit(node)
        return [self.operand(root) for root in roots]

    def visit(self, node: Node) -> None:
        with building_for(node.origin):
            if isinstance(node, Compound):
                self.done[node] = self.compound(node)
            elif isinstance(node, Expr):
                self.done[node] = self._expr(node)

    def _expr(self, node: Expr) -> Expr:
        if not isinstance(node.op, Result):
            return self.expr(node)
        new = self.done.get(node.op.source, node.op.source.results)[node.op.index]
        if isinstance(new.op, Result) and new.serial > node.serial:
            inherit(new, node)
        return new

    def changes(self, nodes: Iterable[Node]) -> bool:
        return any(self.done.get(node, node) is not node for node in nodes)

    def expr(self, node: Expr) -> Expr:
        """What `node` becomes, once its deps are done."""
        return self.copy(node) if self.changes(node.deps) else node

    def copy(self, node: Expr) -> Expr:
        new = node.op.map_sizes(self.size)(*map(self.operand, node.inputs))
        inherit(new, node)
        return new

    def compound(self, node: Compound) -> Sequence[Expr]:
        """What the results of `node` become, once its deps are done."""
        if self.changes(node.deps) or self.reaches_into(node):
            return node.rebuild(self)
        return node.results

    def reaches_into(self, node: Compound) -> bool:
        """Whether something inside the bodies changes even if nothing outside does."""
        return False

    def operand(self, x: Expr) -> Expr:
        return self.done.get(x, x)

    def size(self, dim: Dim) -> Dim:
        def value_of(leaf: Symbol | Computed) -> Dim:
            if isinstance(leaf, Symbol):
                return of_atom(leaf)
            return size_of_scalar(self.done.get(leaf.value, leaf.value))

        return substitute(dim, value_of) if computed_in([dim]) else dim

    def body(self, body: Body, params: Sequence[Expr]) -> list[Expr]:
        # Several compounds may share a body, so each rebuilding of it needs its own `done`.
        inner = self.fork()
        inner.done = {x: self.operand(x) for x in body.free}
        inner.done.update(zip(body.params, params, strict=True))
        return inner.run_body(body)

    def run_body(self, body: Body) -> list[Expr]:
        return self.run(body.results)

    def fork(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other


def instantiate(body: Body, arguments: Sequence[Expr], roots: Sequence[Expr]) -> list[Expr]:
    """`roots`, which are nodes of `body`, with `arguments` in place of its parameters."""
    return Rewriter(dict(zip(body.params, arguments, strict=True))).run(roots, body.holds)


def edit(roots: Sequence[Expr], edits: Mapping[Expr, Expr], binder: Binder | None) -> list[Expr]:
    """Replace nodes of one region by equal values. The edits apply within those values too."""
    rewriter = Rewriter({})
    done = rewriter.done
    stack: list[Node] = list(reversed(roots))
    while stack:
        node = stack[-1]
        if node in done or (binder is not None and binder not in node.scope):
            stack.pop()
            continue
        target = edits.get(node) if isinstance(node, Expr) else None
        target = None if target is node else target
        deps = node.deps if target is None else (target,)
        waiting = [d for d in deps if d not in done and (binder is None or binder in d.scope)]
        if waiting:
            stack.extend(reversed(waiting))
        elif target is None:
            rewriter.visit(node)
        else:
            done[node] = new = rewriter.operand(target)
            if new.serial > node.serial:
                inherit(new, node)
    return [rewriter.operand(root) for root in roots]


RegionPass = Callable[[Sequence[Expr], Binder | None], Sequence[Expr]]


def in_every_region(
    roots: Sequence[Expr], transform: RegionPass, binder: Binder | None = None
) -> list[Expr]:
    """Apply `transform` to the outermost region, then to each body within what it returns."""
    roots = transform(roots, binder)
    edits: dict[Expr, Expr] = {}
    for node in region(roots, binder):
        if isinstance(node, Compound):
            new = {b: in_every_region(b.results, transform, b.binder) for b in node.bodies}
            if any(any(map(operator.is_not, new[body], body.results)) for body in new):
                with building_for(node.origin):
                    edits.update(zip(node.results, node.rebuild(_WithResults(new)), strict=True))
    return edit(roots, edits, binder) if edits else list(roots)


class _WithResults(Rewriter):
    """Rebuilds a compound with other results for its bodies, written in their old parameters."""

    def __init__(self, results: Mapping[Body, Sequence[Expr]]) -> None:
        super().__init__({})
        self.results = results

    def body(self, body: Body, params: Sequence[Expr]) -> list[Expr]:
        return Rewriter({}).body(Body(body.params, self.results[body]), params)
