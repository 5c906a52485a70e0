"""NumPy's elementwise functions that are short formulas in the primitive ones."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from symtensor.expr.dtypes import BOOL, FLOAT64, is_inexact
from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr
from symtensor.expr.primitives import maths
from symtensor.expr.primitives.complex_parts import FromParts
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.markers import labelled
from symtensor.expr.primitives.promotion import (
    as_operand,
    cast,
    common_dtype,
    promoted,
    uniform_value,
)
from symtensor.numpy.composite import operands_like, real_operands


def positive(x: Any) -> Expr:
    """The same value: `+x`."""
    (operand,) = operands_like(np.positive, "positive", x)
    return labelled(operand)


def square(x: Any) -> Expr:
    """`x * x`."""
    (operand,) = operands_like(np.square, "square", x)
    return maths.power(operand, 2)


def reciprocal(x: Any) -> Expr:
    """`1 / x`. For integers it is rounded towards zero, as in NumPy."""
    (operand,) = operands_like(np.reciprocal, "reciprocal", x)
    if is_inexact(operand.dtype):
        return maths.divide(1, operand)
    return where(abs(operand) == 1, operand, 0)


def fabs(x: Any) -> Expr:
    """The absolute value of real numbers, as floats."""
    return maths.absolute(*real_operands("fabs", x))


def float_power(x1: Any, x2: Any) -> Expr:
    """`x1 ** x2`, in double precision whatever the operands."""
    return maths.power(*operands_like(np.float_power, "float_power", x1, x2))


def fmax(x1: Any, x2: Any) -> Expr:
    """The larger of two values, or the one that is not NaN."""
    a, b = promoted(x1, x2)
    return where(b != b, a, where(a != a, b, maths.maximum(a, b)))


def fmin(x1: Any, x2: Any) -> Expr:
    """The smaller of two values, or the one that is not NaN."""
    a, b = promoted(x1, x2)
    return where(b != b, a, where(a != a, b, maths.minimum(a, b)))


def heaviside(x1: Any, x2: Any) -> Expr:
    """0 where `x1` is negative, 1 where it is positive, and `x2` where it is 0."""
    x, at_zero = real_operands("heaviside", x1, x2)
    return where(x == 0, at_zero, maths.maximum(maths.sign(x), 0))


def deg2rad(x: Any) -> Expr:
    """Degrees as radians."""
    return real_operands("deg2rad", x)[0] * (math.pi / 180)


def rad2deg(x: Any) -> Expr:
    """Radians as degrees."""
    return real_operands("rad2deg", x)[0] * (180 / math.pi)


def divmod(x1: Any, x2: Any) -> tuple[Expr, Expr]:
    """`x1 // x2` and `x1 % x2`."""
    return maths.floor_divide(x1, x2), maths.remainder(x1, x2)


def modf(x: Any) -> tuple[Expr, Expr]:
    """The fractional part, and the whole part rounded towards zero."""
    (operand,) = real_operands("modf", x)
    whole = maths.trunc(operand)
    return where(maths.isinf(operand), 0, operand - whole), whole


def _can_bind(bound: Any, x: Expr, is_lower: bool) -> bool:
    """As in NumPy, a Python int beyond the range of integers `x` is no bound and no error."""
    if type(bound) is not int or x.dtype.kind not in "iu":
        return bound is not None
    limits = np.iinfo(x.dtype)
    return bound > limits.min if is_lower else bound < limits.max


def _replaced_by_bound(x: Expr, bound: Expr, is_outside: Expr) -> Expr:
    known = uniform_value(bound)
    if is_inexact(bound.dtype) and (known is None or np.isnan(known)):
        is_outside = is_outside | maths.isnan(bound)
    return where(is_outside, bound, x)


def clip(a: Any, min: Any = None, max: Any = None, *, a_min: Any = None, a_max: Any = None) -> Expr:
    """`a` limited to the range from `min` to `max`. At a bound, the gradient goes to `a`."""
    x = as_expr(a)
    lower, upper = a_min if min is None else min, a_max if max is None else max
    lower = as_operand(lower) if _can_bind(lower, x, is_lower=True) else None
    upper = as_operand(upper) if _can_bind(upper, x, is_lower=False) else None
    x = cast(x, common_dtype([item for item in (x, lower, upper) if item is not None]))
    for bound, beyond in ((lower, maths.less), (upper, maths.greater)):
        if bound is not None:
            x, limit = promoted(x, bound)
            x = _replaced_by_bound(x, limit, beyond(x, limit))
    return x


def round(a: Any, decimals: int = 0) -> Expr:
    """`a` rounded to a number of decimals, with halves going to the even neighbour."""
    x, decimals = as_expr(a), operator.index(decimals)
    scale = 10.0 ** abs(decimals)
    if x.dtype.kind in "iu":
        return x if decimals >= 0 else cast(round(cast(x, FLOAT64), decimals), x.dtype)
    if decimals == 0:
        return maths.rint(x)
    return maths.rint(x * scale) / scale if decimals > 0 else maths.rint(x / scale) * scale


def nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Expr:
    """NaN and infinities replaced, the latter by default with the largest finite numbers."""
    operand = as_expr(x)
    if not is_inexact(operand.dtype):
        return operand
    if operand.dtype.kind == "c":
        real, imag = (
            nan_to_num(part, nan=nan, posinf=posinf, neginf=neginf)
            for part in (operand.real, operand.imag)
        )
        return FromParts()(real, imag)
    largest = np.finfo(operand.dtype).max
    result = operand
    for found, value in (
        (maths.isnan(operand), nan),
        (operand == math.inf, largest if posinf is None else posinf),
        (operand == -math.inf, -largest if neginf is None else neginf),
    ):
        result = where(found, cast(as_expr(value), operand.dtype), result)
    return result


def _truth(x: Any) -> Expr:
    return cast(as_expr(x), BOOL)


def logical_and(x1: Any, x2: Any) -> Expr:
    """Whether both are non-zero."""
    return _truth(x1) & _truth(x2)


def logical_or(x1: Any, x2: Any) -> Expr:
    """Whether either is non-zero."""
    return _truth(x1) | _truth(x2)


def logical_xor(x1: Any, x2: Any) -> Expr:
    """Whether exactly one is non-zero."""
    return _truth(x1) ^ _truth(x2)


def logical_not(x: Any) -> Expr:
    """Whether `x` is zero."""
    return ~_truth(x)


def isposinf(x: Any) -> Expr:
    """Whether `x` is +inf."""
    return real_operands("isposinf", x)[0] == math.inf


def isneginf(x: Any) -> Expr:
    """Whether `x` is -inf."""
    return real_operands("isneginf", x)[0] == -math.inf


def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Expr:
    """Whether `abs(a - b) <= atol + rtol * abs(b)`. An infinity is close only to itself."""
    x, y, _ = promoted(a, b, 1.0)
    close = ((abs(x - y) <= atol + rtol * abs(y)) & maths.isfinite(y)) | (x == y)
    return close | (maths.isnan(x) & maths.isnan(y)) if equal_nan else close


def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Expr:
    """Whether `isclose` holds everywhere, as a bool Scalar."""
    return isclose(a, b, rtol, atol, equal_nan).all()
