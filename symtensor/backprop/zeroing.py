"""Putting a masked gradient's zeros in place without computing its mask.

The mask of an array costs a loop extra carries and histories. But once a gradient is zero outside
its mask, most rules can test `delta != 0` instead of the mask. A mask that nothing reads any more
is then pruned.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from symtensor.backprop.masks import Gradient, Mask
from symtensor.expr.dtypes import BOOL
from symtensor.expr.node import Expr
from symtensor.expr.op import Batch, Pointwise, Sweep
from symtensor.expr.origin import DerivativeOrigin
from symtensor.expr.primitives.elementwise import Elementwise, Where, is_call
from symtensor.expr.primitives.promotion import uniform_value
from symtensor.expr.primitives.reductions import LogOfTotal
from symtensor.expr.primitives.shapes import filled, zeros_of

#: The functions whose slopes are finite wherever their values are. A square root's at 0 is not.
_REGULAR = {
    *("multiply", "divide", "maximum", "minimum", "absolute", "sin", "cos", "sinh", "cosh"),
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p"),
    *("tanh", "sigmoid", "erf", "erfc", "arctan"),
}


@dataclass(frozen=True)
class Zeroed(Pointwise):
    """Its first input where the second holds, and otherwise zero.

    Derivatives follow that definition. Compiled code tests the third input in place of the second.
    """

    def evaluate(self, node: Expr, *values: Any) -> Any:
        return np.where(values[1], values[0], node.dtype.type(0))

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        sweep.push_gradient_to(node.inputs[0], delta, only=node.inputs[1])

    def batch(self, node: Expr, batch: Batch) -> Expr:
        value, mask, test = batch.inputs
        if batch.batched[0] or batch.batched[2]:
            return super().batch(node, batch)
        # Only the mask varies by row. The rows keep sharing the value, under the union of their
        # masks.
        return self(value, mask.any(0), test)

    def expand(self, *inputs: Expr) -> Expr:
        value, _, test = inputs
        return Where()(test, value, zeros_of(value))


def zeroed_by(test: Expr | None, value: Expr, mask: Mask) -> Gradient:
    """`value` with zeros outside `mask`.

    Compiled code uses the cheaper `test` in place of the mask. A `test` of None means that `value`
    holds its zeros already.
    """
    test = filled(True, BOOL, value.shape) if test is None else test
    return Gradient(Zeroed()(value, mask.array(value.shape), test), mask.marked(True))


def is_regular(node: Expr) -> bool:
    """Whether the rule of `node` may take every zero in its delta for a masked one.

    A zero that merely happens then absorbs only if a value that reaches the result is not finite.
    A derivative's own products do not count, as forward mode never computes their values.
    """
    if isinstance(node.origin, DerivativeOrigin) or node.dtype.kind != "f":
        return False
    if is_call(node, "power"):
        return (uniform_value(node.inputs[1]) or 0) >= 1
    op = node.op
    return isinstance(op, LogOfTotal) or (isinstance(op, Elementwise) and op.function in _REGULAR)


def chained(
    node: Expr, delta: Gradient, partial: Any, product: Expr, own: Mask, scalars_too: bool
) -> Gradient:
    """The `product` of `delta` and a `partial` of the regular `node`, within its `own` mask.

    Scalar conditions are cheap to test, unless a loop has to carry them: `scalars_too`.
    """
    held, rest = delta.mask.split(lambda c: c.is_applied and (c.axes or scalars_too))
    known = uniform_value(partial) if isinstance(partial, Expr) else None
    tests = [delta.value != 0] if held and (known is None or not np.isfinite(known)) else []
    if own.axes and len(node.inputs) == 1:
        # A function of one operand that has levelled off has a slope of exactly zero.
        held, own = held & own, Mask()
        tests.append(partial != 0)
    if not held:
        return Gradient(product, rest.marked(False)).within(own)
    test = tests[0] & tests[1] if len(tests) == 2 else next(iter(tests), None)
    return zeroed_by(test, product, held).within(rest.marked(False) & own)
