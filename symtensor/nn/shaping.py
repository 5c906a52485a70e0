"""Operators that change a gradient on its way back. Forward mode sees the identity."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from symtensor.arguments.dtypes import as_float
from symtensor.arguments.options import as_size
from symtensor.arguments.preconditions import unless
from symtensor.arguments.settings import setting
from symtensor.arguments.shapes import other_axes, with_rank
from symtensor.backprop.custom_gradient import custom_gradient
from symtensor.expr.node import Expr
from symtensor.expr.primitives.arranging import axes_of
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.markers import stop_gradient
from symtensor.expr.primitives.maths import greater, sqrt
from symtensor.nn.operands import stretched_over
from symtensor.nn.ranking import keep_topk, with_room_for
from symtensor.optim.clipping import with_norm_limited


def _with_backward(x: Expr, rule: Callable[[Expr], Expr]) -> Expr:
    return custom_gradient(lambda x: (x, rule))(x)


def _unless_zero(rule: Callable[[Expr], Expr]) -> Callable[[Expr], Expr]:
    """A rule that keeps zero, given the identity's slope there, which forward mode reads."""
    return lambda dy: where((dy == 0).all(), dy, rule(dy))


def clip_grad_value(x: Any, min: Any, max: Any) -> Expr:
    """`x`, whose gradient is clipped to bounds that broadcast against it and get no gradient.

    None is no bound.
    """
    x = as_float(x)
    min, max = -math.inf if min is None else min, math.inf if max is None else max
    low = stop_gradient(stretched_over(min, x, "min"))
    high = stop_gradient(stretched_over(max, x, "max"))
    low = unless(greater(min, max), "min cannot be greater than max", low)
    return _with_backward(x, lambda dy: where(dy < low, low, where(dy > high, high, dy)))


def clip_grad_norm(x: Any, max_norm: Any, axis: Any = None, *, always: bool = False) -> Expr:
    """`x`, whose gradient is scaled down where its 2-norm over `axis` is above `max_norm`.

    With `always`, a smaller gradient is scaled up to that norm too, unless it is zero.
    """
    x, limit = as_float(x), stop_gradient(setting(max_norm, "max_norm", "[0, inf]"))
    axes = axes_of(x, axis)

    def limited(dy: Expr) -> Expr:
        return with_norm_limited([dy], limit, axes, always)[0]

    return _with_backward(x, _unless_zero(limited) if always else limited)


def topk_grad(x: Any, k: Any, axis: int = -1, *, by_abs: bool = False) -> Expr:
    """`x`, whose gradient keeps only its `k` largest elements along `axis`, as `keep_topk` does."""
    x = with_room_for(as_size(k, "k"), as_float(x), axis)
    return _with_backward(x, _unless_zero(lambda dy: keep_topk(dy, k, axis, by_abs=by_abs)))


def vat_noise(x: Any, eps: Any = 1.0) -> Expr:
    """Each sample of `x`, along axis 0, scaled to the length `eps`. `x` gets no gradient.

    It is the perturbation of virtual adversarial training: `eps * x / sqrt(sum(x**2) + 1e-8)`.
    """
    x = stop_gradient(as_float(with_rank(x, "x", 1)))
    return x * (setting(eps, "eps") / sqrt((x**2).sum(other_axes(x, 0), keepdims=True) + 1e-8))
