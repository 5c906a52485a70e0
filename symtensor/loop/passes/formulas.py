"""Many uses of one matrix formula become one stack, so that its long code is emitted once.

Each order of derivative of `expm` triples the number of exponentials, each hundreds of lines long.
"""

from __future__ import annotations

from collections.abc import Sequence

from symtensor import costs
from symtensor.expr.graph import all_nodes, region
from symtensor.expr.node import Binder, Expr, Node
from symtensor.expr.origin import building_for
from symtensor.expr.primitives.arranging import stack
from symtensor.expr.primitives.indexing import getitem
from symtensor.expr.primitives.routines import MatrixFormula
from symtensor.expr.rewrite import edit, in_every_region


def stack_formulas(roots: Sequence[Expr]) -> Sequence[Expr]:
    """Equal roots, in which independent uses of one formula are computed as one stack."""
    if sum(map(_is_formula, all_nodes(roots))) < costs.FEWEST_STACKED:
        return roots
    return in_every_region(roots, _in_region)


def _is_formula(x: Node) -> bool:
    return isinstance(x, Expr) and isinstance(x.op, MatrixFormula)


def _in_region(roots: Sequence[Expr], binder: Binder | None) -> Sequence[Expr]:
    # Two formulas at the same depth, counted in formulas, cannot depend on each other.
    depths: dict[Node, int] = {}
    groups: dict[tuple[object, ...], list[Expr]] = {}
    for x in region(roots, binder):
        depths[x] = max((depths.get(dep, 0) for dep in x.deps), default=0) + _is_formula(x)
        if isinstance(x, Expr) and _is_formula(x):
            groups.setdefault((x.op, x.type, len(x.inputs), depths[x]), []).append(x)
    edits: dict[Expr, Expr] = {}
    for group in groups.values():
        if len(group) >= costs.FEWEST_STACKED:
            with building_for(group[0].origin):
                together = group[0].op(*map(stack, zip(*(x.inputs for x in group), strict=True)))
                edits.update((x, getitem(together, i)) for i, x in enumerate(group))
    return edit(roots, edits, binder) if edits else roots
