"""Sums and ratios of exponentials, without overflow in their values or their derivatives."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from symtensor.expr.node import Expr
from symtensor.expr.primitives.elementwise import Partial, Reach, where
from symtensor.expr.primitives.markers import stop_gradient
from symtensor.expr.primitives.maths import (
    absolute,
    exp,
    exp2,
    expm1,
    isinf,
    log,
    log1p,
    maximum,
    sigmoid,
)
from symtensor.expr.primitives.reductions import inexact
from symtensor.numpy.composite import Composite, real_operands

_LOG_2 = math.log(2)


class Softplus(Composite):
    """log(1 + exp(x))."""

    def evaluate(self, node: Expr, *values: Any) -> Any:
        return np.logaddexp(values[0], 0)

    def expand(self, *inputs: Expr) -> Expr:
        (x,) = inputs
        return maximum(x, 0) + log1p(exp(-absolute(x)))

    def partials(self) -> tuple[Partial, ...]:
        return (lambda y, x: sigmoid(x),)

    def reaches(self) -> tuple[Reach, ...]:
        return (lambda y, x: x != -math.inf,)


def _distance(a: Expr, b: Expr) -> Expr:
    return where(a == b, 0, absolute(a - b))


def _lead(a: Expr, b: Expr) -> Expr:
    """`a - b`, such that two +inf share the gradient and two -inf get none."""
    return where((a == b) & isinf(a), where(a > 0, 0, a), a - b)


class Logaddexp(Composite):
    """log(exp(a) + exp(b))."""

    def evaluate(self, node: Expr, *values: Any) -> Any:
        return np.logaddexp(*values)

    def expand(self, *inputs: Expr) -> Expr:
        return maximum(*inputs) + log1p(exp(-_distance(*inputs)))

    def partials(self) -> tuple[Partial, ...]:
        return lambda y, a, b: sigmoid(_lead(a, b)), lambda y, a, b: sigmoid(_lead(b, a))

    def reaches(self) -> tuple[Reach, ...]:
        return lambda y, a, b: a != -math.inf, lambda y, a, b: b != -math.inf


class Logaddexp2(Logaddexp):
    """log2(2**a + 2**b)."""

    def evaluate(self, node: Expr, *values: Any) -> Any:
        return np.logaddexp2(*values)

    def expand(self, *inputs: Expr) -> Expr:
        return maximum(*inputs) + log1p(exp2(-_distance(*inputs))) / _LOG_2

    def partials(self) -> tuple[Partial, ...]:
        return (
            lambda y, a, b: sigmoid(_lead(a, b) * _LOG_2),
            lambda y, a, b: sigmoid(_lead(b, a) * _LOG_2),
        )


def softplus(x: Any, beta: Any = 1.0) -> Expr:
    """log(1 + exp(beta * x)) / beta, without overflow."""
    (operand,) = real_operands("softplus", x)
    if type(beta) in (int, float) and beta == 1:
        return Softplus()(operand)
    return Softplus()(*real_operands("softplus", beta * operand)) / beta


def logaddexp(x1: Any, x2: Any) -> Expr:
    """log(exp(x1) + exp(x2)) without overflow. Of two -inf it is -inf, with gradient 0."""
    return Logaddexp()(*real_operands("logaddexp", x1, x2))


def logaddexp2(x1: Any, x2: Any) -> Expr:
    """log2(2**x1 + 2**x2) without overflow. Of two -inf it is -inf, with gradient 0."""
    return Logaddexp2()(*real_operands("logaddexp2", x1, x2))


def log_expit(x: Any) -> Expr:
    """The log of `sigmoid(x)`, also where that underflows."""
    return -softplus(-real_operands("log_expit", x)[0])


def log1mexp(x: Expr) -> Expr:
    """log(1 - exp(x)), the log of the complement of a probability that is given as its log."""
    return where(x > -_LOG_2, log(-expm1(x)), log1p(-exp(x)))


def _shifted(x: Any, axis: Any) -> Expr:
    logits = inexact(x)
    return logits - stop_gradient(logits).max(axis, keepdims=True)


def softmax(x: Any, axis: Any = -1) -> Expr:
    """exp(x), scaled to sum to 1 over `axis`, without overflow. Of only -inf it is NaN."""
    weights = exp(_shifted(x, axis))
    return weights / weights.sum(axis, keepdims=True)


def log_softmax(x: Any, axis: Any = -1) -> Expr:
    """The log of `softmax(x, axis)`, also where that underflows."""
    shifted = _shifted(x, axis)
    return shifted - log(exp(shifted).sum(axis, keepdims=True))
