"""Host calls that several processes make together, and the one order in which they all do.

The optimiser schedules by sizes, which differ between processes, and it drops what an empty array
makes needless. So before it runs, each collective is made to wait for the one before it, and a
result of the function for the last.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from symtensor.expr.graph import Compound, all_nodes, toposort
from symtensor.expr.node import Expr, Node
from symtensor.expr.op import Type
from symtensor.expr.origin import building_for, located
from symtensor.expr.primitives.host import HostCall
from symtensor.expr.rewrite import Rewriter
from symtensor.expr.size import estimate


@dataclass(frozen=True)
class Collective(HostCall):
    """Its result is a vector. Unless its `turn` is 0, its last input is only waited for."""

    #: When the user's call was made, and then each derivative that led to this one.
    lineage: tuple[int, ...] = field(repr=False)
    turn: int = field(default=0, kw_only=True, repr=False)
    turns: int = field(default=1, kw_only=True, repr=False)
    has_effect = True


@dataclass(frozen=True)
class After(HostCall):
    """Its first input, once the second has been computed."""

    label: str
    has_effect = True
    passes_through = True

    def infer(self, *inputs: Expr) -> Type:
        return inputs[0].type

    def call(self, *arrays: np.ndarray) -> None:
        pass

    def __str__(self) -> str:
        return self.label


def is_collective(node: Node) -> bool:
    """Whether other processes must compute `node` too."""
    return isinstance(node, Expr) and isinstance(node.op, Collective)


def in_turn(roots: Sequence[Expr]) -> list[Expr]:
    """`roots`, whose collectives each run once, in an order that no size or rewrite can change."""
    nodes = toposort(roots)
    for node in nodes:
        if isinstance(node, Compound) and node.has_effect:
            _refuse_collectives_inside(node)
    order = _order(nodes)
    if not order:
        return list(roots)
    rewriter = Rewriter({})
    awaited: list[Expr] = []
    for turn, x in enumerate(order):
        assert isinstance(x.op, Collective)
        inputs = rewriter.run(x.inputs)
        with building_for(x.origin):
            rewriter.done[x] = new = replace(x.op, turn=turn, turns=len(order))(*inputs, *awaited)
            awaited = [new[:1]]
    results = rewriter.run(roots)
    smallest = min(range(len(results)), key=lambda i: estimate(results[i].size))
    with building_for(order[-1].origin):
        results[smallest] = After(str(order[-1].op))(results[smallest], *awaited)
    return results


def _refuse_collectives_inside(node: Compound) -> None:
    for body in node.bodies:
        for x in filter(is_collective, all_nodes(body.results)):
            if x.scope:
                assert isinstance(x, Expr)
                message = (
                    f"{x.op} cannot run inside {body.binder.description}, since the ranks might "
                    "not take the same steps; call it before or after"
                )
                raise located(ValueError, message, x.origin)


def _order(nodes: Sequence[Node]) -> list[Expr]:
    """The collectives in the order that they were written, as far as their inputs allow."""
    waiting = [x for x in nodes if isinstance(x, Expr) and is_collective(x)]
    if not waiting:
        return []
    needs: dict[Node, frozenset[Node]] = {}
    for node in nodes:
        direct = frozenset(filter(is_collective, node.deps))
        needs[node] = direct.union(*(needs[dep] for dep in node.deps if dep not in direct))
    waiting.sort(key=_seniority)
    order: dict[Expr, None] = {}
    while waiting:
        ready = next(i for i, x in enumerate(waiting) if needs[x] <= order.keys())
        order[waiting.pop(ready)] = None
    return list(order)


def _seniority(x: Expr) -> tuple[int, ...]:
    assert isinstance(x.op, Collective)
    return len(x.op.lineage), *x.op.lineage, x.serial
