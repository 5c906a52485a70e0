"""Reductions over axes."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from symtensor import costs
from symtensor.expr.dtypes import (
    BOOL,
    FLOAT64,
    INT64,
    UINT64,
    DType,
    accumulating_dtype,
    as_dtype,
    is_inexact,
)
from symtensor.expr.leaves import Iota, as_expr, size_value
from symtensor.expr.node import Expr, describe
from symtensor.expr.op import Batch, Op, Pointwise, Sweep, Type
from symtensor.expr.origin import current_origin, located
from symtensor.expr.primitives.arranging import axes_of, broadcast_to, ravel
from symtensor.expr.primitives.checks import NonNegative, in_branch
from symtensor.expr.primitives.elementwise import Elementwise, where
from symtensor.expr.primitives.markers import After, Checked, stop_gradient
from symtensor.expr.primitives.maths import exp, isfinite, log
from symtensor.expr.primitives.promotion import (
    as_operand,
    broadcast_together,
    cast,
    promoted,
    to_dtype,
)
from symtensor.expr.primitives.shapes import reshaped, shifted, spread
from symtensor.expr.size import Dim, Requirement, count

#: For each kind of reduction, the elementwise function that it folds.
COMBINERS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}


def is_long_sum(terms: Dim) -> bool:
    """Whether so many terms, or an unknown number, are too many to add in single precision."""
    return not isinstance(terms, int) or terms > costs.SHORT_SUM


def identity(kind: str, dtype: DType) -> Any:
    """The result of a reduction over no elements."""
    if kind in ("sum", "prod"):
        return dtype.type(kind == "prod")
    if dtype.kind == "b":
        return np.bool_(kind == "min")
    if dtype.kind in "iu":
        return dtype.type(np.iinfo(dtype).max if kind == "min" else np.iinfo(dtype).min)
    return dtype.type(math.inf if kind == "min" else -math.inf)


@dataclass(frozen=True)
class Reduce(Op):
    """Folds away sorted `axes`, keeping the dtype."""

    kind: str
    axes: tuple[int, ...]

    @property
    def name(self) -> str:
        return self.kind

    def kept(self, ndim: int) -> tuple[int, ...]:
        return tuple(axis for axis in range(ndim) if axis not in self.axes)

    def infer(self, *inputs: Expr) -> Type:
        (x,) = inputs
        return Type(x.dtype, tuple(x.shape[axis] for axis in self.kept(x.ndim)))

    def evaluate(self, node: Expr, *values: Any) -> Any:
        fold = getattr(np, COMBINERS[self.kind]).reduce
        wide = accumulating_dtype(node.dtype) if self.kind == "sum" else node.dtype
        result = fold(values[0], self.axes, wide, initial=identity(self.kind, node.dtype))
        return np.asarray(result, node.dtype)

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        (x,) = node.inputs

        def stretched(reduced: Expr) -> Expr:
            return spread(reduced, x.shape, self.kept(x.ndim))

        if self.kind == "sum":
            sweep.push_gradient_to(x, stretched(delta))
        elif self.kind == "prod":
            raise NotImplementedError("the registry holds this rule, as it needs a loop")
        else:
            winners = cast(x == stretched(node), x.dtype).sum(self.axes)
            share = stretched(sweep.times(delta, 1 / where(winners == 0, math.nan, winners)))
            # A NaN loses to nothing, so that its gradient is NaN too.
            loses = x < stretched(node) if self.kind == "max" else x > stretched(node)
            sweep.push_gradient_to(x, share, only=~loses)

    def batch(self, node: Expr, batch: Batch) -> Expr:
        return Reduce(self.kind, shifted(self.axes))(*batch.inputs)


def _reduce(kind: str, x: Expr, axis: Any, keepdims: bool) -> Expr:
    if x.dtype.kind == "c" and kind in ("max", "min"):
        raise located(TypeError, f"{kind} is not defined for the complex {describe(x)}")
    axes = tuple(sorted(axes_of(x, axis)))
    result = Reduce(kind, axes)(x) if axes else x
    return _with_kept_dims(result, x, axes) if keepdims else result


def _with_kept_dims(result: Expr, x: Expr, axes: tuple[int, ...]) -> Expr:
    return reshaped(result, tuple(1 if i in axes else dim for i, dim in enumerate(x.shape)))


def accumulator(a: Any, dtype: Any) -> Expr:
    """`a` in the dtype in which NumPy sums it."""
    x = as_expr(a)
    default = {"b": INT64, "i": INT64, "u": UINT64}.get(x.dtype.kind, x.dtype)
    return cast(x, default if dtype is None else as_dtype(dtype))


def inexact(a: Any) -> Expr:
    """`a`, as float64 if it holds integers or bools."""
    x = as_expr(a)
    return x if is_inexact(x.dtype) else cast(x, FLOAT64)


def _nonempty(a: Any, axis: Any, name: str) -> Expr:
    x = as_expr(a)
    for dim in (x.shape[i] for i in axes_of(x, axis)):
        if isinstance(dim, int) and dim:
            continue
        context = f"{name} over an empty axis of {describe(x)} has no value"
        if dim == 0:
            raise located(ValueError, context)
        if in_branch.get():
            x = After()(x, NonNegative(f"{context}; its last index is")(size_value(dim - 1)))
        else:
            x = Checked((Requirement(dim, ">=", 1, context, current_origin()),))(x)
    return x


def _mask(where: Any, x: Expr) -> Expr:
    return broadcast_to(cast(as_expr(where), BOOL), x.shape)


def _fold(kind: str, x: Expr, axis: Any, keepdims: bool, initial: Any, mask: Any) -> Expr:
    """A reduction with NumPy's `initial` and `where`."""
    if kind in ("max", "min") and initial is None:
        if mask is not True:
            raise located(ValueError, f"{kind} has no identity, so `where` needs an `initial`")
        x = _nonempty(x, axis, kind)
    if mask is not True:
        x = where(_mask(mask, x), x, identity(kind, x.dtype))
    result = _reduce(kind, x, axis, keepdims)
    if initial is None:
        return result
    start = broadcast_to(to_dtype(as_operand(initial), x.dtype), result.shape)
    return Elementwise(COMBINERS[kind])(result, start)


def sum(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Expr:
    """The sum over axes. Integers widen to 64 bits."""
    return _fold("sum", accumulator(a, dtype), axis, keepdims, initial, where)


def prod(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Expr:
    """The product over axes. Its gradient is exact where elements are zero."""
    return _fold("prod", accumulator(a, dtype), axis, keepdims, initial, where)


def max(
    a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Expr:
    """The largest element over axes. Ties share the gradient equally."""
    return _fold("max", as_expr(a), axis, keepdims, initial, where)


def min(
    a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Expr:
    """The smallest element over axes. Ties share the gradient equally."""
    return _fold("min", as_expr(a), axis, keepdims, initial, where)


def any(a: Any, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Expr:
    """Whether any element over axes is true."""
    x = cast(as_expr(a), BOOL)
    return _reduce("max", x if where is True else x & _mask(where, x), axis, keepdims)


def all(a: Any, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Expr:
    """Whether all elements over axes are true."""
    x = cast(as_expr(a), BOOL)
    return _reduce("min", x if where is True else x | ~_mask(where, x), axis, keepdims)


def mean(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True
) -> Expr:
    """The mean over axes."""
    x = inexact(a) if dtype is None else accumulator(a, dtype)
    total = _fold("sum", x, axis, keepdims, None, where)
    if where is True:
        return cast(total / count(x.shape[i] for i in axes_of(x, axis)), x.dtype)
    return cast(total / sum(_mask(where, x), axis, keepdims=keepdims), x.dtype)


def _position_of(kind: str, a: Any, axis: Any, keepdims: bool) -> Expr:
    whole = as_expr(a)
    x = _nonempty(ravel(whole) if axis is None else whole, axis, f"arg{kind}")
    (along,) = axes_of(x, 0 if axis is None else axis.__index__())
    found = x == _reduce(kind, x, along, keepdims=True)
    if is_inexact(x.dtype):
        found |= x != x
    positions = spread(Iota(x.shape[along])(), x.shape, [along])
    first = _reduce("min", where(found, positions, np.iinfo(INT64).max), along, keepdims=False)
    return _with_kept_dims(first, whole, axes_of(whole, axis)) if keepdims else first


def argmax(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Expr:
    """The position of the first largest element, or of the first NaN."""
    return _position_of("max", a, axis, keepdims)


def argmin(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Expr:
    """The position of the first smallest element, or of the first NaN."""
    return _position_of("min", a, axis, keepdims)


def finite_peak(x: Expr, axis: Any) -> Expr:
    """A shift that keeps exp from overflowing. Results do not depend on it, nor do gradients."""
    peak = _reduce("max", stop_gradient(x), axis, keepdims=True)
    return where(isfinite(peak), peak, 0)


def logsumexp(x: Any, axis: Any = None, keepdims: bool = False, *, b: Any = None) -> Expr:
    """log(sum(b * exp(x))) without overflow. Over only -inf it is -inf, with gradient 0.

    The weights `b` broadcast with `x`. An element of weight 0 is left out, whatever its value.
    """
    if b is None:
        x = inexact(x)
        peak = finite_peak(x, axis)
        terms = exp(x - peak)
    else:
        x, weights = broadcast_together([inexact(y) for y in promoted(x, b)])
        peak = finite_peak(where(weights == 0, -np.inf, x), axis)
        # A weight of 0 still has a derivative, unless that is too large to represent.
        is_left_out = (weights == 0) & ~(x - peak < float(np.log(np.finfo(x.dtype).max)) - 1)
        terms = where(is_left_out, 0, weights * exp(x - peak))
    total = _reduce("sum", terms, axis, keepdims)
    return LogOfTotal()(total) + reshaped(peak, total.shape)


@dataclass(frozen=True)
class LogOfTotal(Pointwise):
    """The log of a sum of shifted exponentials, which needs no more stabilising."""

    def evaluate(self, node: Expr, *values: Any) -> Any:
        return np.log(values[0])

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        (total,) = node.inputs
        sweep.push_chained(total, delta, 1 / total)

    def expand(self, *inputs: Expr) -> Expr:
        return log(*inputs)
