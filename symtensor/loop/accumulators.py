"""The sums over steps that a backward loop makes, kept in double precision where they are long."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

from symtensor.expr.dtypes import accumulating_dtype
from symtensor.expr.elementwise import is_call
from symtensor.expr.graph import downstream, region
from symtensor.expr.leaves import parameter
from symtensor.expr.markers import Label
from symtensor.expr.node import Expr
from symtensor.expr.promotion import Cast, cast, is_zero
from symtensor.expr.reductions import is_long_sum
from symtensor.expr.rewrite import inherit
from symtensor.expr.shapes import zeros_of
from symtensor.loop.loop import Carry, Loop

#: Bounds the search through additions, which may share their operands.
_MOST_TERMS = 1000


def with_wide_sums(loop: Loop) -> Sequence[Expr]:
    """The results of `loop`, whose running sums of single precision do not drift."""
    carries, narrowed, starts = list(loop.carries), {}, {}
    for i, carry in enumerate(loop.carries):
        param, init, _ = carry
        wide = accumulating_dtype(param.dtype)
        if wide == param.dtype or not (terms := _added(carry, loop)):
            continue
        # An outer loop can then see that this one only adds to what it was given.
        if init.scope and not is_zero(init) and _is_private(i, loop):
            starts[i], init = init, zeros_of(init)
        widened = [x.inputs[0] for x in terms if _is_narrowing(x)]
        if not widened and not is_long_sum(loop.length):
            carries[i] = carry._replace(init=init)
            continue
        if narrow := [x for x in terms if not _is_narrowing(x)]:
            widened.append(cast(functools.reduce(operator.add, narrow), wide))
        total = parameter(loop.body.binder, wide, param.shape)
        inherit(total, param)
        carries[i], narrowed[param] = Carry(total, cast(init, wide), sum(widened, total)), total
    if not narrowed and not starts:
        return loop.results
    replacing = {param: cast(total, param.dtype) for param, total in narrowed.items()}
    new = loop.variant(carries, replacing=replacing)
    results = [cast(x, old.dtype) for x, old in zip(new.results, loop.results, strict=True)]
    return [starts[i] + x if i in starts else x for i, x in enumerate(results)]


def _added(carry: Carry, loop: Loop) -> list[Expr]:
    """What a step adds to a carry, if it does just that and the terms do not depend on it."""
    terms: list[Expr] = []
    pending = [carry.next]
    while pending:
        x = pending.pop()
        is_sum = is_call(x, "add") or isinstance(x.op, Label)
        if is_sum and loop.body.holds(x) and len(terms) < _MOST_TERMS:
            pending += reversed(x.inputs)
        else:
            terms.append(x)
    others = [x for x in terms if x is not carry.param]
    is_running = len(others) == len(terms) - 1
    return others if is_running and carry.param not in set(region(others, loop.body.binder)) else []


def _is_private(position: int, loop: Loop) -> bool:
    """Whether no other carry and no output reads this carry."""
    readers = downstream(loop.body.nodes, [loop.carries[position].param])
    return readers.isdisjoint(x for i, x in enumerate(loop.body.results) if i != position)


def _is_narrowing(x: Expr) -> bool:
    return isinstance(x.op, Cast) and x.inputs[0].dtype == accumulating_dtype(x.dtype)
