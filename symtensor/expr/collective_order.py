"""The one order in which all processes make their collective calls.

The optimiser schedules by sizes, which differ between processes, and it drops what an empty array
makes needless. So before it runs, each collective is made to wait for the one before it, and a
result of the function for the last.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from symtensor.expr.graph import Compound, all_nodes, toposort
from symtensor.expr.node import Expr, Node
from symtensor.expr.origin import building_for, located
from symtensor.expr.primitives.collectives import After, Collective, is_collective
from symtensor.expr.rewrite import Rewriter
from symtensor.expr.size import estimate


def order_collectives(roots: Sequence[Expr]) -> list[Expr]:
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
    waiting.sort(key=_written_order)
    order: dict[Expr, None] = {}
    while waiting:
        ready = next(i for i, x in enumerate(waiting) if needs[x] <= order.keys())
        order[waiting.pop(ready)] = None
    return list(order)


def _written_order(x: Expr) -> tuple[int, ...]:
    assert isinstance(x.op, Collective)
    return len(x.op.lineage), *x.op.lineage, x.serial
