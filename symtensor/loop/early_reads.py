"""A read that only a later branch needs still happens before its array is written.

Moved into that branch with its index check, it would keep the old array alive, and so have it
copied. Instead it reads at an index that is forced into range, and only the check moves.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence, Set

from symtensor.expr.dtypes import INT64
from symtensor.expr.extents import is_small_part
from symtensor.expr.graph import Body, Compound, downstream, toposort
from symtensor.expr.leaves import size_value
from symtensor.expr.node import Expr, Node
from symtensor.expr.origin import building_for
from symtensor.expr.primitives.checks import CheckedIndex
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.gathering import Gather
from symtensor.expr.primitives.markers import After
from symtensor.expr.primitives.maths import maximum, minimum
from symtensor.expr.primitives.promotion import cast
from symtensor.expr.primitives.shapes import Slice, zeros_of
from symtensor.expr.rewrite import Rewriter
from symtensor.expr.size import computed_in
from symtensor.loop.confine import confine
from symtensor.loop.control import Cond, While, branch_token
from symtensor.loop.writes import base_of, handovers


def early_reads(nodes: Sequence[Node], risky: Set[Node]) -> dict[Expr, Expr]:
    """Equals of those `risky` reads among the sorted `nodes` that would move past a write."""
    writers: dict[Expr, list[Node]] = {}
    for node in [node for node in nodes if node not in risky] if risky else ():
        for array in {x for way in handovers(node) for x in way.sources}:
            writers.setdefault(array, []).append(node)
    edits: dict[Expr, Expr] = {}
    for x in filter(risky.__contains__, nodes if writers else ()):
        if isinstance(x, Expr) and isinstance(x.op, Gather | Slice):
            array = base_of(x.inputs[0])
            is_apart = array in writers and array not in risky and is_small_part(x, array)
            if is_apart and _would_be_late(x, writers[array], nodes, risky):
                with building_for(x.origin):
                    edits |= _unchecked(x, risky)
    return edits


def _would_be_late(x: Expr, writers: list[Node], nodes: Sequence[Node], risky: Set[Node]) -> bool:
    moved = downstream((node for node in nodes if node in risky), [x])
    later = downstream(nodes, writers).difference(y for y in writers if not isinstance(y, While))
    return any(node not in risky and not moved.isdisjoint(node.deps) for node in later)


def _unchecked(x: Expr, risky: Set[Node]) -> dict[Expr, Expr]:
    """The edit that lets `x` run whether or not it is needed, if only indices can fail for it."""
    cone = toposort([x], risky.__contains__)
    checks = [y for y in cone if isinstance(y, Expr) and isinstance(y.op, CheckedIndex)]
    lengths = dict.fromkeys(dim for check in checks for dim in check.op.sizes())
    is_plain = not any(isinstance(y, Compound) or y.has_effect for y in cone)
    has_safe_sizes = risky.isdisjoint(computed_in([*x.shape, *lengths]))
    if not (is_plain and has_safe_sizes and len(checks) == sum(y.can_fail for y in cone)):
        return {}
    token, (value,) = branch_token(), _Clamping({}).run([x], risky.__contains__)
    # No index is in range on an empty axis.
    has_elements = functools.reduce(operator.and_, (size_value(dim) > 0 for dim in lengths))
    inside = confine([value], token, lambda y: y.serial > token.serial, everything=True)
    found = Cond(has_elements, Body([token], inside), Body([branch_token()], [zeros_of(x)]))
    return {x: functools.reduce(After(), checks, found.results[0])}


class _Clamping(Rewriter):
    def expr(self, node: Expr) -> Expr:
        if not isinstance(node.op, CheckedIndex):
            return self.copy(node)
        index, size = cast(self.operand(node.inputs[0]), INT64), size_value(node.op.size)
        return maximum(minimum(where(index < 0, index + size, index), size - 1), 0)
