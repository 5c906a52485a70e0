"""Euclidean lengths, whose gradients are unit vectors however small or large the squares are."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr
from symtensor.expr.op import Sweep, WithOwnGradient
from symtensor.expr.primitives.arranging import axes_of, squeeze
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.markers import stop_gradient
from symtensor.expr.primitives.maths import power, sqrt
from symtensor.expr.primitives.promotion import cast, stretch

#: By the size of a float, a factor that brings the squares of the smallest numbers into range.
_LIFTS = {4: 2.0**85, 8: 2.0**600}


@dataclass(frozen=True)
class Length(WithOwnGradient):
    """A Euclidean length, with a backward rule that neither overflows nor underflows.

    Its inputs are the value, `x` and `share`, where the value is sqrt(share * sum(abs(x) ** 2)).
    """

    #: Counted from the end, so that they hold for a batch too.
    axes: tuple[int, ...]

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        _, x, share = node.inputs
        if sweep.wants(share):
            sweep.push_gradient_to(share, sweep.times(delta, node / (2 * share)))
        rough, lift = stop_gradient(node), _LIFTS[node.dtype.itemsize]
        edge = float(np.finfo(node.dtype).max) ** 0.25
        factor = where(rough < 1 / edge, lift, where(rough > edge, 1 / lift, 1))
        scaled = x * cast(factor, node.dtype)
        radius = root_of_squares(squared_modulus(scaled).sum(self.axes, keepdims=True))
        slopes = scaled * (sqrt(share) / where(radius == 0, math.inf, radius))
        delta = cast(stretch(delta, x.shape, str), x.dtype)
        sweep.push_gradient_to(x, sweep.times(delta, slopes.conj()))


def length(x: Expr, axis: Any, keepdims: bool, count: Expr | None = None) -> Expr:
    """The root of the sum of squares over axes, that sum divided by `count`.

    At 0 its gradient is 0.
    """
    axes = axes_of(x, axis)
    total = squared_modulus(x).sum(axes, keepdims=True)
    divisor = stretch(cast(as_expr(1 if count is None else count), total.dtype), total.shape, str)
    op = Length(tuple(i - x.ndim for i in axes))
    root = op(sqrt(total / divisor), x, 1 / divisor)
    return root if keepdims else squeeze(root, axes)


def root_of_squares(total: Expr) -> Expr:
    """The square root of a sum of squares, with gradient 0 where that is 0."""
    return sqrt(where(total == 0, 0, total))


def squared_modulus(x: Expr) -> Expr:
    """`abs(x) ** 2`, which is smooth at 0."""
    return power(x.real, 2) + power(x.imag, 2) if x.dtype.kind == "c" else power(x, 2)
