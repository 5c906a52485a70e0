"""Picking and shuffling at random."""

from __future__ import annotations

from typing import Any

import numpy as np

from symtensor.arguments.dtypes import in_dtype
from symtensor.arguments.options import as_size, as_sizes
from symtensor.arguments.preconditions import known_value, unless
from symtensor.arguments.shapes import requiring
from symtensor.expr.dtypes import FLOAT32, FLOAT64, INT64, UINT64
from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.primitives.arranging import as_dim, axis_of, moveaxis
from symtensor.expr.primitives.markers import resize, stop_gradient
from symtensor.expr.primitives.maths import isfinite, log
from symtensor.expr.primitives.promotion import cast
from symtensor.expr.primitives.reductions import argmax
from symtensor.expr.primitives.shapes import reshaped, slice_axis
from symtensor.expr.size import Dim, Shape, count, minimum
from symtensor.numpy.running import cumsum
from symtensor.numpy.selecting import take
from symtensor.numpy.signals import searchsorted
from symtensor.numpy.sorting import stable_order
from symtensor.random.arguments import as_key, with_stack
from symtensor.random.continuous import standard_exponential
from symtensor.random.discrete import below
from symtensor.random.keys import bits, unit


def categorical(key: Any, logits: Any, axis: int = -1, size: Any = None) -> Expr:
    """An int64 index along `axis`, drawn with the probabilities `softmax(logits, axis)`.

    A logit of -inf is never drawn. The largest on each line must be finite. `size` is the shape of
    the result, to which the other axes of `logits` broadcast.
    """
    x = as_expr(logits)
    x = stop_gradient(in_dtype(x, "logits", FLOAT32 if x.dtype == FLOAT32 else FLOAT64))
    if not x.shape:
        raise located(ValueError, f"logits needs an axis of classes, unlike {describe(x)}")
    along = axis_of(x, axis)
    x = requiring(x, x.shape[along], 1, "logits needs at least one class")
    peak = x.max(along, keepdims=True)
    peak = unless(~isfinite(peak), "logits must have a finite maximum on each line", peak)
    x = x - peak
    if size is not None:
        x, along = with_stack(size, moveaxis(x, along, -1), "logits"), -1
    # Each class waits for an exponential time at its own rate, and the first to arrive is drawn.
    return argmax(x - log(standard_exponential(as_key(key), x.shape, x.dtype)), along)


def _population(a: Any, name: str, axis: int) -> tuple[Expr | None, Dim]:
    """The array to pick from, or None if it is a size that stands for a range, and its length."""
    x = as_expr(as_dim(a) if isinstance(a, str) else a)
    if x.shape:
        return x, x.shape[axis_of(x, axis)]
    fixed = known_value(x)
    return None, as_size(x if fixed is None else fixed.item(), name)


def _shuffled_range(key: Expr, length: Dim) -> Expr:
    return stable_order(bits(key, (length,)))


def permutation(key: Any, x: Any, axis: int = 0) -> Expr:
    """`x` shuffled along `axis`. A size stands for `arange(x)`."""
    items, length = _population(x, "x", axis)
    order = _shuffled_range(as_key(key), length)
    return order if items is None else take(items, order, axis)


def _probabilities(p: Any, length: Dim) -> Expr:
    given = as_expr(p)
    if given.ndim != 1:
        raise located(ValueError, f"p must be a vector, not {describe(given)}")
    x = stop_gradient(in_dtype(given, "p", FLOAT64))
    x = resize(x, (length,), "p must have one probability for each element of a")
    slack = float(np.finfo(FLOAT32 if given.dtype == FLOAT32 else FLOAT64).eps) ** 0.5
    is_wrong = ~(abs(x.sum() - 1) <= slack) | (x < 0).any()
    return unless(is_wrong, "p must hold probabilities that sum to 1", x)


def _with_replacement(key: Expr, length: Dim, shape: Shape, p: Expr | None) -> Expr:
    if p is None:
        return cast(below(key, cast(as_expr(length), UINT64), shape), INT64)
    totals = cumsum(p)
    levels = unit(bits(key, shape), FLOAT64)
    # The last quotient is exactly 1, which is above every level.
    return searchsorted(totals / totals[-1], levels, "right")


def _without_replacement(key: Expr, length: Dim, shape: Shape, p: Expr | None) -> Expr:
    wanted = count(shape)
    if p is None:
        order = _shuffled_range(key, length)
    else:
        p = unless((p > 0).sum() < wanted, "p has fewer non-zero entries than size asks for", p)
        # The order of arrival, as in `categorical`.
        order = stable_order(log(standard_exponential(key, p.shape, FLOAT64)) - log(p))
    order = requiring(order, length, wanted, "with replace=False, size cannot be larger than a")
    return reshaped(slice_axis(order, 0, 0, wanted), shape)


def choice(
    key: Any, a: Any, size: Any = None, replace: bool = True, p: Any = None, axis: int = 0
) -> Expr:
    """Elements of `a` along `axis`, with probabilities `p`. A size stands for `arange(a)`.

    The chosen elements get the gradient, and `p` gets none.
    """
    items, length = _population(a, "a", axis)
    shape = () if size is None else as_sizes(size)
    source = requiring(as_key(key), length, minimum(count(shape), 1), "a cannot be empty")
    draw = _with_replacement if replace else _without_replacement
    picks = draw(source, length, shape, None if p is None else _probabilities(p, length))
    return picks if items is None else take(items, picks, axis)
