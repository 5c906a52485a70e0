"""Normalisations by a mean and a variance."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from symtensor.arguments.dtypes import as_float, floats
from symtensor.arguments.options import as_size, as_sizes
from symtensor.arguments.preconditions import unless
from symtensor.arguments.settings import FRACTION, NON_NEGATIVE, setting
from symtensor.arguments.shapes import other_axes, shaped, with_rank
from symtensor.expr import size as sizes
from symtensor.expr.leaves import as_expr, size_value
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.primitives.arranging import axes_of, axis_of
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.markers import resize, stop_gradient
from symtensor.expr.primitives.maths import maximum, sqrt
from symtensor.expr.primitives.promotion import cast
from symtensor.expr.primitives.shapes import reshaped, spread
from symtensor.nn.operands import by_mode, laid_along, training_flag

#: Turns a sum or a count over this batch into that over all the batches normalised together.
Pool = Callable[[Expr], Expr]


def _alone(total: Expr) -> Expr:
    return total


class _Moments(NamedTuple):
    """The deviations of an array from its mean over some axes, that mean, and the variance."""

    deviations: Expr
    mean: Expr
    variance: Expr


def _moments(x: Expr, axes: tuple[int, ...], count: Expr, pool: Pool = _alone) -> _Moments:
    """The mean is taken twice, the second time of what the rounding of the first has left.

    That keeps a large mean from costing digits. As no result depends on the first, it needs no
    gradient, and the backward pass reads the data twice rather than three times.
    """
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    divisor = cast(maximum(count, 1), x.dtype)

    def average(terms: Expr) -> Expr:
        return pool(terms.sum(axes)) / divisor

    rough = average(stop_gradient(x))
    shifted = x - spread(rough, x.shape, kept)
    rest = average(shifted)
    variance = average(shifted**2) - rest**2
    deviations = shifted - spread(rest, x.shape, kept)
    return _Moments(deviations, rough + rest, where(variance < 0, 0, variance))


def _in_one_dtype(x: Any, weight: Any, bias: Any) -> list[Any]:
    return floats(x=x, optional={"weight": weight, "bias": bias})


def _count(x: Expr, axes: tuple[int, ...]) -> sizes.Dim:
    return sizes.count(x.shape[axis] for axis in axes)


def _inverse_spread(variance: Expr, eps: Any) -> Expr:
    return 1 / sqrt(variance + setting(eps, "eps", NON_NEGATIVE))


def _for_channels(y: Expr, weight: Expr | None, bias: Expr | None, axis: int) -> Expr:
    y = y if weight is None else y * laid_along(weight, y, axis, "weight")
    return y if bias is None else y + laid_along(bias, y, axis, "bias")


def standardize(x: Any, axis: Any, *, eps: Any = 1e-5) -> Expr:
    """`(x - mean) / sqrt(var + eps)`, with the mean and the biased variance over `axis`."""
    x = as_float(x)
    axes = axes_of(x, axis)
    deviations, _, variance = _moments(x, axes, size_value(_count(x, axes)))
    kept = [i for i in range(x.ndim) if i not in axes]
    return deviations * spread(_inverse_spread(variance, eps), x.shape, kept)


def batch_norm(
    x: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    *,
    training: Any = False,
    momentum: Any = 0.1,
    eps: Any = 1e-5,
    axis: int = 1,
) -> tuple[Expr, Any, Any]:
    """Standardise each channel along `axis`, scale and shift it: `(y, running_mean, running_var)`.

    Training uses the batch's mean and biased variance, and moves the running statistics by the
    share `momentum` towards its mean and unbiased variance. The new ones have no gradient, and
    None stays None. Otherwise the running statistics are used, and returned as they came.
    `training` may be a Scalar.
    """
    statistics = running_mean, running_var
    return pooled_batch_norm(_alone, x, *statistics, weight, bias, training, momentum, eps, axis)


def pooled_batch_norm(
    pool: Pool,
    x: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any,
    bias: Any,
    training: Any,
    momentum: Any,
    eps: Any,
    axis: int,
) -> tuple[Expr, Any, Any]:
    """`batch_norm`, where in training the count and each sum over the batch go through `pool`."""
    x, weight, bias = _in_one_dtype(x, weight, bias)
    axis, momentum = axis_of(x, axis), setting(momentum, "momentum", FRACTION)
    channels, axes = (x.shape[axis],), other_axes(x, axis)
    training = training_flag(training)

    def statistic(value: Any, name: str) -> Expr:
        if value is None:
            raise located(ValueError, f"{name} can be None only with training=True")
        return shaped(as_float(value, name), channels, name)

    def moved(value: Any, name: str, goal: Expr, count: Expr) -> Expr | None:
        if value is None:
            return None
        old = statistic(value, name)
        new = (1 - momentum) * old + momentum * cast(goal, old.dtype)
        return stop_gradient(where(count > 0, new, old))

    def normalised(deviations: Expr, variance: Expr) -> Expr:
        scale = _inverse_spread(variance, eps)
        scale = scale if weight is None else scale * shaped(weight, channels, "weight")
        return _for_channels(deviations, scale, bias, axis)

    def trained() -> tuple[Expr, Any, Any]:
        count = _batch_count(x, axes, pool, training)
        deviations, mean, variance = _moments(x, axes, count, pool)
        unbiased = variance * (cast(count, x.dtype) / cast(count - 1, x.dtype))
        return (
            normalised(deviations, variance),
            moved(running_mean, "running_mean", mean, count),
            moved(running_var, "running_var", unbiased, count),
        )

    def frozen() -> tuple[Expr, Any, Any]:
        mean = cast(statistic(running_mean, "running_mean"), x.dtype)
        variance = cast(statistic(running_var, "running_var"), x.dtype)
        y = normalised(x - spread(mean, x.shape, [axis]), variance)
        return y, as_expr(running_mean), as_expr(running_var)

    return by_mode(training, trained, frozen)


def _batch_count(x: Expr, axes: tuple[int, ...], pool: Pool, training: bool | Expr) -> Expr:
    count = pool(size_value(_count(x, axes)))
    complaint = f"training needs more than one value for each channel of x, which is {describe(x)}"
    return unless((count == 1) & training, complaint, count)


def layer_norm(
    x: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, *, eps: Any = 1e-5
) -> Expr:
    """Standardise over the last axes, which have `normalized_shape`, as `weight` and `bias` do."""
    x, weight, bias = _in_one_dtype(x, weight, bias)
    shape = as_sizes(normalized_shape, "normalized_shape")
    first = x.ndim - len(shape)
    context = f"normalized_shape is {shape}, unlike the last axes of {describe(x)}"
    if first < 0 or not shape:
        raise located(ValueError, context)
    x = resize(x, x.shape[:first] + shape, context)
    y = standardize(x, tuple(range(first, x.ndim)), eps=eps)
    y = y if weight is None else y * shaped(weight, shape, "weight")
    return y if bias is None else y + shaped(bias, shape, "bias")


def _channel_axis(x: Expr, axis: int) -> int:
    along = axis_of(with_rank(x, "x", 2), axis)
    if along == 0:
        raise located(ValueError, f"axis cannot be {axis}, which is the batch of {describe(x)}")
    return along


def group_norm(
    x: Any, num_groups: Any, weight: Any = None, bias: Any = None, *, eps: Any = 1e-5, axis: int = 1
) -> Expr:
    """Standardise each sample within equal groups of consecutive channels, which lie on `axis`.

    `weight` and `bias` have an element for each channel.
    """
    x, weight, bias = _in_one_dtype(x, weight, bias)
    axis, groups = _channel_axis(x, axis), as_size(num_groups, "num_groups", 1)
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    members = sizes.floor_divide(x.shape[axis], groups)
    context = f"num_groups is {groups}, which does not divide the channels of {describe(x)}"
    divisible = resize(x, (*before, groups * members, *after), context)
    grouped = reshaped(divisible, (*before, groups, members, *after))
    y = standardize(grouped, other_axes(grouped, axis)[1:], eps=eps)
    y = resize(reshaped(y, divisible.shape), x.shape, context)
    return _for_channels(y, weight, bias, axis)


def instance_norm(
    x: Any, weight: Any = None, bias: Any = None, *, eps: Any = 1e-5, axis: int = 1
) -> Expr:
    """`group_norm` with one group for each channel."""
    x, weight, bias = _in_one_dtype(x, weight, bias)
    axis = _channel_axis(x, axis)
    return _for_channels(standardize(x, other_axes(x, axis)[1:], eps=eps), weight, bias, axis)


def mean_subtraction(
    x: Any, running_mean: Any, count: Any, *, training: Any = False
) -> tuple[Expr, Expr, Expr]:
    """Subtract the mean of all batches so far: `(x - m, m, count)`.

    `running_mean` has the shape of one sample, the last axes of `x`, and `count` batches have gone
    into it. Training adds this batch to both. The gradient of `x - m` includes that of the batch's
    share in `m`; the returned `m` has none.
    """
    x, old = as_float(x), as_float(running_mean, "running_mean")
    count = shaped(count, (), "count")
    first = max(x.ndim - old.ndim, 0)
    old = shaped(old, x.shape[first:], "running_mean")
    axes = tuple(range(first))

    def trained() -> tuple[Expr, Expr, Expr]:
        batches = unless(count < 0, "count cannot be negative", stop_gradient(count)) + 1
        divisor = cast(batches, x.dtype) * sizes.maximum(_count(x, axes), 1)
        mean = old + cast((x - cast(old, x.dtype)).sum(axes) / divisor, old.dtype)
        return x - cast(mean, x.dtype), stop_gradient(mean), batches

    return by_mode(training_flag(training), trained, lambda: (x - cast(old, x.dtype), old, count))
