"""Losses that compare a prediction with a target element by element."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from symtensor.arguments.options import one_of
from symtensor.arguments.preconditions import unless
from symtensor.arguments.settings import setting
from symtensor.backprop.stabilising import LogSigmoid
from symtensor.expr.node import Expr
from symtensor.expr.primitives.elementwise import Partial, Reach, where
from symtensor.expr.primitives.maths import exp, log, log1p, maximum
from symtensor.nn.activations import clamped, relu
from symtensor.nn.operands import REDUCTIONS, paired, reduced, stretched_over
from symtensor.numpy.composite import Composite
from symtensor.special.exponentials import Softplus

_LOWEST_LOG = -100.0


class FlooredLog(Composite):
    """A logarithm of at least -100. Its slope stays finite where `1 / x` would overflow."""

    def evaluate(self, node: Expr, *values: Any) -> Any:
        return np.maximum(np.log(values[0]), _LOWEST_LOG)

    def expand(self, *inputs: Expr) -> Expr:
        return maximum(log(*inputs), _LOWEST_LOG)

    def partials(self) -> tuple[Partial, ...]:
        return (lambda y, x: 1 / maximum(x, np.finfo(x.dtype).tiny),)

    def reaches(self) -> tuple[Reach, ...]:
        return (lambda y, x: ~(y <= _LOWEST_LOG),)


def weighted_log(weight: Any, logarithm: Expr) -> Expr:
    """`weight * logarithm`, where an impossible event of weight 0 counts as 0."""
    return weight * where((logarithm == -math.inf) & (weight == 0), 0, logarithm)


def _difference(x: Any, target: Any) -> Expr:
    x, target = paired(x=x, target=target)
    return x - target


def _weighted(losses: Expr, weight: Any) -> Expr:
    return losses if weight is None else losses * stretched_over(weight, losses, "weight")


def mse_loss(x: Any, target: Any, *, reduction: str = "mean") -> Expr:
    """`(x - target) ** 2`. In every loss, `reduction` is "mean", "sum" or "none"."""
    return reduced(_difference(x, target) ** 2, reduction)


def l1_loss(x: Any, target: Any, *, reduction: str = "mean") -> Expr:
    """`abs(x - target)`."""
    return reduced(abs(_difference(x, target)), reduction)


def huber_loss(x: Any, target: Any, *, delta: Any = 1.0, reduction: str = "mean") -> Expr:
    """Half the squared error while the error is below `delta`, and growing linearly beyond."""
    error, delta = _difference(x, target), setting(delta, "delta", "(0, inf]")
    slope = clamped(error, -delta, delta)
    return reduced(slope * (error - 0.5 * slope), reduction)


def epsilon_insensitive_loss(x: Any, target: Any, epsilon: Any, *, reduction: str = "mean") -> Expr:
    """By how much `abs(x - target)` exceeds `epsilon`, or 0."""
    margin = setting(epsilon, "epsilon", "[0, inf]")
    return reduced(relu(abs(_difference(x, target)) - margin), reduction)


def _probabilities(x: Expr, name: str) -> Expr:
    return unless((x < 0) | (x > 1), f"{name} must hold probabilities, from 0 to 1", x)


def binary_cross_entropy(
    p: Any, target: Any, weight: Any = None, *, reduction: str = "mean"
) -> Expr:
    """`-weight * (target * log(p) + (1 - target) * log(1 - p))`, each log being at least -100."""
    p, target = paired(p=p, target=target)
    p, target = _probabilities(p, "p"), _probabilities(target, "target")
    is_certain = p == 1
    log_of_rest = where(is_certain, _LOWEST_LOG, log1p(-where(is_certain, 0, p)))
    losses = (target - 1) * log_of_rest - target * FlooredLog()(p)
    return reduced(_weighted(losses, weight), reduction)


def binary_cross_entropy_with_logits(
    x: Any, target: Any, weight: Any = None, *, pos_weight: Any = None, reduction: str = "mean"
) -> Expr:
    """`binary_cross_entropy` of `sigmoid(x)`, accurate for any `x` and with no floor on the logs.

    `pos_weight` multiplies the term of the positive class.
    """
    x, target = paired(x=x, target=target)
    share = target if pos_weight is None else target * stretched_over(pos_weight, x, "pos_weight")
    # Spelled so, the two logs share their exponential.
    log_likelihood = weighted_log(share, LogSigmoid()(x)) + weighted_log(1 - target, -Softplus()(x))
    return reduced(_weighted(-log_likelihood, weight), reduction)


def kl_div(log_q: Any, p: Any, *, log_target: bool = False, reduction: str = "mean") -> Expr:
    """`p * (log(p) - log_q)`, and 0 where `p` is 0. With `log_target`, `p` is given as its log.

    `reduction` may also be "batchmean": the sum, divided by the size of the first axis.
    """
    one_of(reduction, "reduction", (*REDUCTIONS, "batchmean"))
    log_q, p = paired(log_q=log_q, p=p)
    is_zero = p == (-math.inf if log_target else 0)
    p, log_p = (exp(p), p) if log_target else (p, log(where(is_zero, 1, p)))
    losses = p * where(is_zero, 0, log_p - log_q)
    if reduction == "batchmean":
        return losses.sum() / (losses.shape[0] if losses.shape else 1)
    return reduced(losses, reduction)
