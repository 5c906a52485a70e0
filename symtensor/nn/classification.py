"""Losses and metrics of scores that have an axis of classes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from symtensor.arguments.dtypes import as_float, as_int64, floats
from symtensor.arguments.labels import labels_below
from symtensor.arguments.options import whole_number
from symtensor.arguments.settings import FRACTION, is_fixed_at, setting
from symtensor.arguments.shapes import as_array, other_axes, shaped, with_rank
from symtensor.expr.dtypes import INT64
from symtensor.expr.leaves import Iota, as_expr
from symtensor.expr.node import Expr
from symtensor.expr.primitives.arranging import axis_of, expand_dims
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.gathering import Gather, Scatter
from symtensor.expr.primitives.maths import exp
from symtensor.expr.primitives.promotion import cast
from symtensor.expr.primitives.reductions import LogOfTotal, finite_peak
from symtensor.expr.primitives.shapes import filled, reshaped, spread
from symtensor.nn.losses import weighted_log
from symtensor.nn.operands import paired, reduced
from symtensor.special.exponentials import log_softmax


class _Scores:
    """An array with a score for each class of each sample. A vector is one sample."""

    def __init__(self, x: Any, axis: int, name: str) -> None:
        self.x = as_float(with_rank(x, name, 1), name)
        self.axis = 0 if self.x.ndim == 1 and axis == 1 else axis_of(self.x, axis)
        self.classes = self.x.shape[self.axis]
        self.samples = tuple(self.x.shape[i] for i in other_axes(self.x, self.axis))

    def labels(self, target: Any) -> Expr:
        return labels_below(shaped(target, self.samples, "target"), self.classes, "target")

    def counted_labels(self, target: Any, ignore_index: Any) -> tuple[Expr, Expr]:
        """The labels, with 0 for the ignored ones, and which of them count."""
        given = shaped(as_int64(target, "target"), self.samples, "target")
        counts = given != shaped(as_int64(ignore_index, "ignore_index"), (), "ignore_index")
        return self.labels(where(counts, given, 0)), counts

    def class_weights(self, weight: Any) -> Expr | None:
        if weight is None:
            return None
        return cast(shaped(as_float(weight, "weight"), (self.classes,), "weight"), self.x.dtype)

    def weighted(self, shares: Any, weights: Expr | None) -> Any:
        return shares if weights is None else shares * spread(weights, self.x.shape, [self.axis])

    def at(self, labels: Expr) -> Expr:
        """The score that each sample gives to its label."""
        indices = [spread(Iota(n)(), self.samples, [i]) for i, n in enumerate(self.samples)]
        indices.insert(self.axis, labels)
        return Gather()(self.x, *indices)

    def for_each_class(self, of_samples: Expr) -> Expr:
        return expand_dims(of_samples, self.axis)


def _over_labels(
    losses: Callable[[Any], Expr], labels: Expr, counts: Expr, weights: Expr | None, reduction: str
) -> Expr:
    """Reduce `losses(weight of each label)`. A mean divides by the weight of those that count."""
    shares = 1.0 if weights is None else Gather()(weights, labels)
    kept = where(counts, losses(shares), 0)
    if reduction != "mean":
        return reduced(kept, reduction)
    total = counts.sum() if weights is None else where(counts, shares, 0).sum()
    return kept.sum() / cast(total, kept.dtype)


def nll_loss(
    log_p: Any,
    target: Any,
    weight: Any = None,
    *,
    axis: int = 1,
    ignore_index: Any = -100,
    reduction: str = "mean",
) -> Expr:
    """Minus the log probability of each label. The options are those of `cross_entropy`."""
    scores = _Scores(log_p, axis, "log_p")
    labels, counts = scores.counted_labels(target, ignore_index)
    picked, weights = where(counts, scores.at(labels), 0), scores.class_weights(weight)
    return _over_labels(lambda w: -weighted_log(w, picked), labels, counts, weights, reduction)


def cross_entropy(
    x: Any,
    target: Any,
    weight: Any = None,
    *,
    axis: int = 1,
    ignore_index: Any = -100,
    label_smoothing: Any = 0.0,
    reduction: str = "mean",
) -> Expr:
    """The cross-entropy of `softmax(x, axis)` with labels, or with probabilities of x's shape.

    `weight` has an element for each class. Labels equal to `ignore_index` do not count, and any
    other outside the classes is an IndexError. The mean over labels divides by their total weight.
    `label_smoothing` is the share of each target that is spread evenly over the classes.
    """
    smoothing = setting(label_smoothing, "label_smoothing", FRACTION)
    if as_array(target, "target").ndim == as_array(x, "x").ndim:
        x, target = floats(x=x, target=target)
        return reduced(
            _with_probabilities(_Scores(x, axis, "x"), target, weight, smoothing), reduction
        )
    scores = _Scores(x, axis, "x")
    labels, counts = scores.counted_labels(target, ignore_index)
    weights = scores.class_weights(weight)
    peak = finite_peak(scores.x, scores.axis)
    # An ignored sample may be padding, whose scores must not reach the gradient.
    shifted = where(scores.for_each_class(counts), scores.x - peak, 0)
    log_total = LogOfTotal()(exp(shifted).sum(scores.axis))
    picked = where(counts, scores.at(labels) - reshaped(peak, scores.samples), 0) - log_total

    def losses(shares: Any) -> Expr:
        if is_fixed_at(smoothing, 0):
            return -weighted_log(shares, picked)
        even = scores.weighted(smoothing / as_expr(scores.classes).astype(picked.dtype), weights)
        spread_part = weighted_log(even, shifted - scores.for_each_class(log_total))
        return -weighted_log((1 - smoothing) * shares, picked) - spread_part.sum(scores.axis)

    return _over_labels(losses, labels, counts, weights, reduction)


def _with_probabilities(scores: _Scores, target: Expr, weight: Any, smoothing: Any) -> Expr:
    shares = shaped(target, scores.x.shape, "target")
    if not is_fixed_at(smoothing, 0):
        shares = (1 - smoothing) * shares + smoothing / as_expr(scores.classes).astype(shares.dtype)
    shares = scores.weighted(shares, scores.class_weights(weight))
    return -weighted_log(shares, log_softmax(scores.x, scores.axis)).sum(scores.axis)


def accuracy(scores: Any, target: Any, *, axis: int = 1) -> Expr:
    """The share of samples whose first highest score is at their label. It has no gradient."""
    table = _Scores(scores, axis, "scores")
    return cast(table.x.argmax(table.axis) == table.labels(target), table.x.dtype).mean()


def topk_error(
    scores: Any, target: Any, k: int = 1, *, axis: int = 1, reduction: str = "mean"
) -> Expr:
    """1 where more than `k` classes score at least as much as the label, itself included, else 0.

    So ties count against the label. It has no gradient.
    """
    table = _Scores(scores, axis, "scores")
    rivals = (table.x >= table.for_each_class(table.at(table.labels(target)))).sum(table.axis)
    return reduced(cast(rivals > whole_number(k, "k", 1), table.x.dtype), reduction)


def binary_error(p: Any, target: Any, *, reduction: str = "mean") -> Expr:
    """1 where just one of `p` and `target` is at least 0.5, else 0. It has no gradient."""
    p, target = paired(p=p, target=target)
    return reduced(cast((p >= 0.5) != (target >= 0.5), p.dtype), reduction)


def confusion_matrix(scores: Any, target: Any, *, axis: int = 1) -> Expr:
    """An int64 matrix whose entry [i, j] counts the samples of label i that score highest at j."""
    table = _Scores(scores, axis, "scores")
    empty, ones = filled(0, INT64, (table.classes,) * 2), filled(1, INT64, table.samples)
    return Scatter(accumulate=True)(empty, ones, table.labels(target), table.x.argmax(table.axis))
