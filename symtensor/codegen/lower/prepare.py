"""The last rewrites of the graph, which leave only what lowering handles."""

from __future__ import annotations

from collections.abc import Sequence

from symtensor.codegen.lower.kinds import FACTORISATIONS, POINTWISE, is_tile
from symtensor.codegen.lower.lu import LU_OPS, from_factors
from symtensor.codegen.lower.shared_decompositions import share_decompositions
from symtensor.expr.dtypes import FLOAT32, FLOAT64
from symtensor.expr.node import Expr
from symtensor.expr.primitives.elementwise import Where, where
from symtensor.expr.primitives.products import Matmul, term_factors
from symtensor.expr.primitives.promotion import cast, is_zero
from symtensor.expr.primitives.reductions import Reduce, is_long_sum
from symtensor.expr.primitives.routines import MatrixFormula
from symtensor.expr.primitives.shapes import Broadcast, reshaped
from symtensor.expr.simplify import simplify
from symtensor.expr.size import count
from symtensor.loop.loop import Header, Loop, Step
from symtensor.loop.passes.components import by_components


def prepare(roots: Sequence[Expr]) -> list[Expr]:
    """Equal expressions whose products and factorisations are of single float matrices."""
    return simplify(share_decompositions(roots), _expansion)


def _expansion(x: Expr) -> Expr | None:
    if isinstance(x.op, Matmul):
        if _is_better_as_sum(x):
            return _as_sum_of_terms(x)
        selected = _selected_afterwards(x)
        return one_matrix_at_a_time(x) if selected is None else selected
    if isinstance(x.op, FACTORISATIONS | LU_OPS | MatrixFormula):
        lowered = from_factors(x)
        return one_matrix_at_a_time(x) if lowered is None else lowered
    if isinstance(x.op, POINTWISE) and x.ndim == 1:
        return by_components(x)
    if isinstance(x.op, Reduce) and x.op.kind == "sum" and x.dtype == FLOAT32:
        terms = count(x.inputs[0].shape[axis] for axis in x.op.axes)
        if is_long_sum(terms):
            return cast(x.op(cast(x.inputs[0], FLOAT64)), FLOAT32)
    return None


def _is_better_as_sum(x: Expr) -> bool:
    a, b = x.inputs
    is_dot = x.shape[-2:] == (1, 1) and not (is_tile(a) and is_tile(b))
    return x.dtype.kind != "f" or a.shape[-1] == 1 or is_dot


def _selected_afterwards(x: Expr) -> Expr | None:
    """One test that zeroes both factors zeroes the product instead, which spares copying them."""
    a, b = x.inputs
    if is_tile(x) or not (isinstance(a.op, Where) and isinstance(b.op, Where)):
        return None
    tests = (y.inputs[0] for y in x.inputs)
    test, other = (y.inputs[0] if isinstance(y.op, Broadcast) else y for y in tests)
    for kept, zero in ((1, 2), (2, 1)):
        if test is other and not test.shape and all(is_zero(y.inputs[zero]) for y in x.inputs):
            product = x.op(a.inputs[kept], b.inputs[kept])
            return where(test, product, 0) if kept == 1 else where(test, 0, product)
    return None


def _as_sum_of_terms(x: Expr) -> Expr:
    assert isinstance(x.op, Matmul)
    factors = term_factors(*x.inputs)
    terms = factors[0] * factors[1]
    if x.op.absorbing is not None:
        terms = where(factors[x.op.absorbing] != 0, terms, 0)
    return Reduce("max" if x.dtype.kind == "b" else "sum", (x.ndim - 1,))(terms)


def one_matrix_at_a_time(x: Expr) -> Expr | None:
    """A node of stacks as a loop over their first axis, or None for one of single matrices."""
    first = x.inputs[0]
    if first.ndim == 2:
        return None
    if first.shape[0] == 1:
        return reshaped(x.op(*(reshaped(y, y.shape[1:]) for y in x.inputs)), x.shape)
    step = Step(x.op.name)
    step.index.name = "row"
    feeds = [step.feed(y, y.name) for y in x.inputs]
    one = x.op(*(feed.param for feed in feeds))
    return Loop(Header(x.op.name, first.shape[0]), step.index, [], feeds, [one]).fors[0]
