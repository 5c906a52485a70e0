"""The sums over steps that a backward loop makes, kept in double precision where they are long."""

from __future__ import annotations

from collections.abc import Sequence

from symtensor.expr.dtypes import BOOL, DType, accumulating_dtype
from symtensor.expr.graph import downstream, region
from symtensor.expr.leaves import parameter
from symtensor.expr.node import Expr
from symtensor.expr.primitives.elementwise import Where, is_call
from symtensor.expr.primitives.markers import Label
from symtensor.expr.primitives.promotion import Cast, cast, is_zero
from symtensor.expr.primitives.reductions import is_long_sum
from symtensor.expr.primitives.shapes import zeros_of
from symtensor.expr.rewrite import inherit
from symtensor.loop.loop import Carry, Loop


def with_wide_sums(loop: Loop) -> Sequence[Expr]:
    """The results of `loop`, with its long float32 running sums carried in float64."""
    carries, narrowed, starts = list(loop.carries), {}, {}
    wide_terms = _wide_terms(loop)
    for i, carry in enumerate(loop.carries):
        param, init, _ = carry
        wide = accumulating_dtype(param.dtype)
        if wide == param.dtype or not (path := _summing_path(carry, loop)):
            continue
        # Starting from zero and adding the start afterwards shows an outer loop that it has a sum
        # too.
        if init.scope and not is_zero(init) and _only_adds(path, param) and _is_private(i, loop):
            starts[i], init = init, zeros_of(init)
        has_wide_terms = any(y in wide_terms for x in path for y in x.inputs)
        if not has_wide_terms and not is_long_sum(loop.length):
            carries[i] = carry._replace(init=init)
            continue
        narrowed[param] = total = parameter(loop.body.binder, wide, param.shape)
        inherit(total, param)
        carries[i] = Carry(
            total, cast(init, wide), _widened(path, {**wide_terms, param: total}, wide)
        )
    if not narrowed and not starts:
        return loop.results
    replacing = {param: cast(total, param.dtype) for param, total in narrowed.items()}
    new = loop.variant(carries, replacing=replacing)
    results = [cast(x, old.dtype) for x, old in zip(new.results, loop.results, strict=True)]
    return [starts[i] + x if i in starts else x for i, x in enumerate(results)]


def _summing_path(carry: Carry, loop: Loop) -> list[Expr]:
    """The nodes from a carry to its next value, if they only add to it and select from it."""
    nodes = region([carry.next], loop.body.binder)
    reached = downstream(nodes, [carry.param])
    path = [x for x in nodes if x in reached and x is not carry.param and isinstance(x, Expr)]
    is_sum = all(_is_addition(x) or isinstance(x.op, Where) for x in path)
    return path if is_sum and any(is_call(x, "add") for x in path) else []


def _only_adds(path: list[Expr], param: Expr) -> bool:
    """Whether the carry is added into its next value exactly once, whatever the data."""
    inner = {param, *path}
    is_chain = all(sum(y in inner for y in x.inputs) == 1 for x in path)
    return is_chain and not any(isinstance(x.op, Where) for x in path)


def _wide_terms(loop: Loop) -> dict[Expr, Expr]:
    """Maps each term that the step computes in float64 and then narrows to its float64 value.

    The gradient of a gather is such a term. It can be added in place only if no cast intervenes.
    """
    found: dict[Expr, Expr] = {}
    for x in (node for node in loop.body.nodes if isinstance(node, Expr)):
        if _is_narrowing(x):
            found[x] = x.inputs[0]
        elif _is_addition(x) and any(y in found for y in x.inputs):
            _widened([x], found, accumulating_dtype(x.dtype))
    return found


def _widened(nodes: list[Expr], done: dict[Expr, Expr], dtype: DType) -> Expr:
    """The last of `nodes`, computed in `dtype`. Each is added to `done`."""
    for x in nodes:
        operands = (done.get(y, y) for y in x.inputs)
        done[x] = x.op(*(y if y.dtype == BOOL else cast(y, dtype) for y in operands))
        inherit(done[x], x)
    return done[nodes[-1]]


def _is_addition(x: Expr) -> bool:
    return is_call(x, "add") or isinstance(x.op, Label)


def _is_private(position: int, loop: Loop) -> bool:
    """Whether no other carry and no output reads this carry."""
    readers = downstream(loop.body.nodes, [loop.carries[position].param])
    return readers.isdisjoint(x for i, x in enumerate(loop.body.results) if i != position)


def _is_narrowing(x: Expr) -> bool:
    return isinstance(x.op, Cast) and x.inputs[0].dtype == accumulating_dtype(x.dtype)
