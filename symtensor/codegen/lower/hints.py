"""What emitted source calls a value. `loop/naming.py` has named all but the results of loops."""

from __future__ import annotations

from symtensor.expr.graph import Result
from symtensor.expr.node import Expr
from symtensor.loop.loop import Loop


def hint(x: Expr) -> str:
    """The name of `x`, or one made from what it serves."""
    op = x.op
    if x.name or not isinstance(op, Result) or not isinstance(op.source, Loop):
        return x.name or x.hint or "value"
    loop = op.source
    if op.index < len(loop.carries):
        return hint(loop.carries[op.index].param)
    return hint(loop.body.results[op.index]) + ("_history" if loop.carries else "_rows")
