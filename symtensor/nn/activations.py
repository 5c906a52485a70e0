"""Elementwise nonlinearities. Each passes NaN on."""

from __future__ import annotations

import math
from typing import Any

from symtensor.arguments.dtypes import as_float, floats
from symtensor.arguments.options import one_of
from symtensor.arguments.preconditions import unless
from symtensor.arguments.settings import setting
from symtensor.arguments.shapes import as_array
from symtensor.backprop.stabilising import LogSigmoid
from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.primitives.arranging import axis_of, concatenate
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.maths import erf, expm1, sigmoid, tanh
from symtensor.expr.primitives.shapes import reshaped
from symtensor.nn.operands import laid_along
from symtensor.special.exponentials import softplus

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
#: Beyond this, the gate of the approximate gelu is exactly 0 or 1 in float64.
_GELU_SATURATION = 30.0


def clamped(x: Expr, low: Any, high: Any) -> Expr:
    """`x` limited to a range. Unlike `clip`, it passes no gradient at the bounds."""
    return where(x <= low, low, where(x >= high, high, x))


def relu(x: Any) -> Expr:
    """`x` where it is positive, else 0. The gradient at 0 is 0."""
    x = as_array(x, "x")
    if x.dtype.kind == "c":
        raise located(TypeError, f"x must be real, unlike {describe(x)}")
    return where(x <= 0, 0, x)


def relu6(x: Any) -> Expr:
    """`x` limited to the range from 0 to 6."""
    return clamped(as_float(x), 0, 6)


def leaky_relu(x: Any, negative_slope: Any = 0.01) -> Expr:
    """`x` where it is positive, else `negative_slope * x`."""
    x = as_float(x)
    return where(x > 0, x, setting(negative_slope, "negative_slope") * x)


def prelu(x: Any, weight: Any, *, axis: int = 1) -> Expr:
    """`leaky_relu` with learned slopes: one in all, or one for each position along `axis`."""
    x, weight = floats(x=x, weight=weight)
    if weight.shape in ((), (1,)):
        slopes = reshaped(weight, ())
    else:
        slopes = laid_along(weight, x, axis_of(x, axis), "weight")
    return where(x > 0, x, slopes * x)


def elu(x: Any, alpha: Any = 1.0) -> Expr:
    """`x` where it is positive, else `alpha * (exp(x) - 1)`."""
    x = as_float(x)
    is_positive = x > 0
    return where(is_positive, x, setting(alpha, "alpha") * expm1(where(is_positive, 0, x)))


def selu(x: Any) -> Expr:
    """The multiple of an `elu` that keeps the mean at 0 and the variance at 1."""
    return _SELU_SCALE * elu(x, _SELU_ALPHA)


def concat_relu(x: Any, axis: int = 1) -> Expr:
    """`relu(x)` and `relu(-x)`, joined along `axis`."""
    x = as_float(x)
    return concatenate([relu(x), relu(-x)], axis_of(x, axis))


def concat_elu(x: Any, alpha: Any = 1.0, axis: int = 1) -> Expr:
    """`elu(x, alpha)` and `elu(-x, alpha)`, joined along `axis`."""
    x = as_float(x)
    return concatenate([elu(x, alpha), elu(-x, alpha)], axis_of(x, axis))


def gelu(x: Any, approximate: str = "none") -> Expr:
    """`x` times the normal distribution function of `x`, or with "tanh" its usual approximation."""
    one_of(approximate, "approximate", ("none", "tanh"))
    x = as_float(x)
    if approximate == "none":
        return x * (0.5 + 0.5 * erf(x * math.sqrt(0.5)))
    # (1 + tanh(u)) / 2 is sigmoid(2u). The clamp keeps the cubic's slope from overflowing.
    near = clamped(x, -_GELU_SATURATION, _GELU_SATURATION)
    return x * sigmoid(math.sqrt(8 / math.pi) * near * (1 + 0.044715 * near * near))


def silu(x: Any) -> Expr:
    """`x * sigmoid(x)`, also called swish."""
    x = as_float(x)
    return x * sigmoid(x)


def mish(x: Any) -> Expr:
    """`x * tanh(softplus(x))`."""
    x = as_float(x)
    return x * tanh(softplus(x))


def hardsigmoid(x: Any, slope: Any = 1 / 6) -> Expr:
    """`clip(slope * x + 0.5, 0, 1)`. Like `clip`, it passes the gradient at the bounds."""
    line = setting(slope, "slope") * as_float(x) + 0.5
    return where(line < 0, 0, where(line > 1, 1, line))


def hardtanh(x: Any, min_val: Any = -1.0, max_val: Any = 1.0) -> Expr:
    """`x` limited to the range from `min_val` to `max_val`. The gradient at a bound is 0."""
    low, high = setting(min_val, "min_val"), setting(max_val, "max_val")
    x = unless(as_expr(low > high), "min_val cannot be greater than max_val", as_float(x))
    return clamped(x, low, high)


def logsigmoid(x: Any) -> Expr:
    """`log(sigmoid(x))`, also where the sigmoid underflows."""
    return LogSigmoid()(as_float(x))


def softsign(x: Any) -> Expr:
    """`x / (1 + abs(x))`."""
    x = as_float(x)
    return x / (1 + abs(x))


def tanhshrink(x: Any) -> Expr:
    """`x - tanh(x)`."""
    x = as_float(x)
    return x - tanh(x)
