"""What to call a value in emitted source when the user has not named it."""

from __future__ import annotations

from symtensor.codegen.lower.kinds import Kind, kind_of
from symtensor.expr.graph import Result
from symtensor.expr.leaves import Constant
from symtensor.expr.node import Expr
from symtensor.expr.primitives.promotion import Cast
from symtensor.expr.primitives.shapes import Slice, Transpose
from symtensor.loop.loop import Loop

_NOUNS = {
    "add": "total",
    "subtract": "difference",
    "multiply": "term",
    "divide": "ratio",
    "negative": "negated",
    "matmul": "product",
    "where": "chosen",
    "overlay": "padded",
    "sum": "total",
    "prod": "product",
    "max": "peak",
    "min": "least",
    "solve": "solution",
    "cholesky": "factor",
    "checked_index": "position",
    "concatenate": "joined",
    "slice_update": "changed",
    "scatter": "changed",
    "overlap_add": "overlapped",
    "convolution": "convolved",
    "gather": "picked",
    "iota": "positions",
    "size_value": "size",
    "parameter": "item",
}
_MAX_DEPTH = 6


def hint(x: Expr, depth: int = 0) -> str:
    """The name of `x`, or one made from what it is."""
    if x.name:
        return x.name
    op = x.op
    if depth < _MAX_DEPTH and isinstance(op, Result) and isinstance(op.source, Loop):
        loop = op.source
        if op.index < len(loop.carries):
            return hint(loop.carries[op.index].param, depth + 1)
        y = loop.body.results[op.index]
        carried = (carry.param for carry in loop.carries if carry.next is y and not y.name)
        return hint(next(carried, y), depth + 1) + ("_history" if loop.carries else "_rows")
    if depth < _MAX_DEPTH and (isinstance(op, Cast) or kind_of(x) is Kind.VIEW):
        return hint(x.inputs[0], depth + 1) + _suffix(x)
    if isinstance(op, Constant):
        return "zeros" if not op.value.any() else "constant"
    if len(x.inputs) == 1 and x.inputs[0].name:
        return f"{_NOUNS.get(op.name, op.name)}_{x.inputs[0].name}"
    return _NOUNS.get(op.name, "result" if isinstance(op, Result) else f"{op.name}_value")


def _suffix(x: Expr) -> str:
    if isinstance(x.op, Slice) and x.size == 1:
        return "".join(f"_{start}" for start in x.op.starts if isinstance(start, int))
    return "_T" if isinstance(x.op, Transpose) else ""
