"""Dropout."""

from __future__ import annotations

from typing import Any

from symtensor.arguments.settings import FRACTION, is_fixed_at, setting
from symtensor.arguments.shapes import as_array
from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.promotion import cast
from symtensor.expr.primitives.reductions import inexact
from symtensor.nn.operands import training_flag
from symtensor.random.discrete import bernoulli


def dropout(key: Any, x: Any, p: Any = 0.5, *, training: Any = True) -> Expr:
    """`x` with each element zeroed with probability `p`, and the others divided by `1 - p`.

    The mask depends only on `key` and the shape. Without `training`, which may be a Scalar, the
    result is `x`.
    """
    p = setting(p, "p", FRACTION)
    x, training = as_array(x, "x"), training_flag(training)
    if training is False or is_fixed_at(p, 0):
        return x
    if isinstance(training, Expr):
        p = where(training, p, 0)
    x, share = inexact(x), as_expr(1 - p)
    scale = cast(1 / where(share > 0, share, 1), x.real.dtype)
    return where(share > 0, x * where(bernoulli(key, share, x.shape), scale, 0), 0)
