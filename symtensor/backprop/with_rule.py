"""A value that carries a graph of its own, which its backward rule applies."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from symtensor.backprop.subgraph import Subgraph
from symtensor.expr.graph import Compound, toposort
from symtensor.expr.leaves import Constant
from symtensor.expr.node import Expr, Node
from symtensor.expr.op import Batch
from symtensor.expr.primitives.markers import Marker
from symtensor.expr.rewrite import Rewriter
from symtensor.expr.size import Computed, Dim, Symbol, computed_in, leaves_of, of_atom, substitute
from symtensor.loop.mapping import vmap


@dataclass(frozen=True, eq=False)
class _Rule:
    """A closed graph, so that passes may rebuild the node that it belongs to.

    `params` are the rule's own, and then stand for the node's inputs after the first. `symbols`
    are the named sizes in the graph.
    """

    params: tuple[Expr, ...]
    results: tuple[Expr, ...]
    symbols: tuple[Symbol, ...]


@dataclass(frozen=True)
class WithRule(Marker):
    """Its first input. The others are all that `rule` needs from outside.

    `dims` are what the rule's named sizes have become. Each of `mapped` says, for one vmap from
    the outermost in, which of the other inputs have its axis.
    """

    rule: _Rule
    dims: tuple[Dim, ...]
    mapped: tuple[tuple[bool, ...], ...] = ()
    size_fields = ("dims",)
    gradient_fields: ClassVar[tuple[str, ...]] = ("rule",)

    @classmethod
    def around(
        cls,
        value: Expr,
        params: Sequence[Expr],
        results: Sequence[Expr],
        held: Sequence[Expr],
        subgraph: Subgraph,
        **settings: Any,
    ) -> Expr:
        """`value` under a node whose rule is `results`, which `subgraph` has built from `params`.

        Each of `held` is a marker that stands in the rule for its own input. These come first.
        """
        sources = {x: x.inputs[0] for x in held}
        sources.update((x, x) for x in computed_in(d for y in (value, *held) for d in y.shape))

        def is_inside(node: Node) -> bool:
            is_constant = isinstance(node, Expr) and isinstance(node.op, Constant)
            return node not in sources and (subgraph.holds(node) or is_constant)

        inside = toposort(results, is_inside)
        for x in (*results, *(dep for node in inside for dep in node.deps)):
            if isinstance(x, Expr) and not is_inside(x):
                sources.setdefault(x, x)
        symbols = tuple(dict.fromkeys(_symbols([*inside, *_inner_nodes(inside)])))
        rule = _Rule((*params, *sources), tuple(results), symbols)
        return cls(rule, tuple(map(of_atom, symbols)), **settings)(value, *sources.values())

    def expand(self, *inputs: Expr) -> Expr:
        return inputs[0]

    def batch(self, node: Expr, batch: Batch) -> Expr:
        op = replace(self, mapped=(tuple(batch.batched[1:]), *self.mapped))
        return op(batch.all_batched()[0], *batch.inputs[1:])

    def rule_on(self, own: Sequence[Expr], others: Sequence[Expr]) -> list[Expr]:
        """The rule's results for one row."""
        return _Instance(self, [*own, *others]).run(self.rule.results)

    def over_rows(
        self,
        pull: Callable[[Sequence[Expr], Sequence[Expr]], list[Expr]],
        own: Sequence[Expr],
        others: Sequence[Expr],
        targets: Sequence[int],
        depth: int = 0,
    ) -> list[Expr]:
        """The gradients for the `targets` among `others`, which `pull` gives for one row."""
        if depth == len(self.mapped):
            return pull(own, others)
        flags = self.mapped[depth]

        def one_row(own: Sequence[Expr], others: Sequence[Expr]) -> list[Expr]:
            return self.over_rows(pull, own, others, targets, depth + 1)

        rows = vmap(one_row, [0, [0 if flag else None for flag in flags]])(own, others)
        return [x if flags[i] else x.sum(0) for x, i in zip(rows, targets, strict=False)]


def _inner_nodes(nodes: Sequence[Node]) -> list[Node]:
    bodies = [body for node in nodes if isinstance(node, Compound) for body in node.bodies]
    found = [node for body in bodies for node in body.nodes]
    return [*found, *_inner_nodes(found)] if found else []


def _symbols(nodes: Sequence[Node]) -> list[Symbol]:
    dims = [dim for x in nodes if isinstance(x, Expr) for dim in (*x.shape, *x.op.sizes())]
    return [leaf for dim in dims for leaf in leaves_of(dim) if isinstance(leaf, Symbol)]


class _Instance(Rewriter):
    """A rule's graph on a node's operands."""

    def __init__(self, op: WithRule, arguments: list[Expr]) -> None:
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
