"""Losses against PyTorch, and metrics against plain loops."""

import numpy as np
from scipy.special import expit, log_softmax, softmax

import symtensor as st
from tests.helpers import normal
from tests.helpers.pytorch import F, torch
from tests.operators.harness import Case

X, Y = 2 * normal(1, 5, 4), normal(2, 5, 4)
P, Q = expit(X), expit(Y)
LAW = softmax(Y, 1)
WEIGHT = np.array([0.5, 2.0, 1.0, 0.25])
LABELS, IGNORED = np.array([3, 0, 1, 3, 2]), np.array([3, -100, 1, 3, -100])
IMAGES, PIXELS = normal(3, 2, 4, 3), np.array([[0, 3, 1], [2, 2, -100]])
TIES = np.array([[1.0, 1.0, 0, 1], [2, 0, 0, 1], [0, 3, 3, 1], [0, 1, 2, 3], [5, 4, 1, 1]])


def like_torch(name, label, values, *, fixed=None, sample=False, **options):
    """`fixed` are arguments in which PyTorch has no derivative."""
    ours, theirs, fixed = getattr(st.nn, name), getattr(F, name), fixed or {}
    return Case(
        f"st.nn.{name}",
        lambda *xs: ours(*xs, **fixed, **options),
        lambda *xs: theirs(*xs, **{k: torch.tensor(v) for k, v in fixed.items()}, **options),
        values,
        label,
        sample=sample,
    )


def each_reduction(name, label, values, **options):
    return [
        like_torch(name, f"{label} {reduction}".strip(), values, reduction=reduction, **options)
        for reduction in ("mean", "sum", "none")
    ]


def plain_binary(p, target, weight):
    return -weight * (target * p.log() + (1 - target) * (1 - p).log())


def plain_topk_error(scores, target, k):
    return np.array(
        [float((row >= row[y]).sum() > k) for row, y in zip(scores, target, strict=True)]
    )


def plain_confusion(scores, target):
    counts = np.zeros((scores.shape[1],) * 2, "int64")
    for row, y in zip(scores, target, strict=True):
        counts[y, row.argmax()] += 1
    return counts


def metric(name, ours, oracle, values, label=""):
    return Case(f"st.nn.{name}", ours, oracle, values, label, "numpy", order=0)


WEIGHTED = {"fixed": {"weight": WEIGHT}}

CASES = [
    *each_reduction("mse_loss", "", [X, Y]),
    like_torch("l1_loss", "", [X, Y]),
    like_torch("l1_loss", "none", [X, Y], reduction="none"),
    like_torch("huber_loss", "", [X, Y]),
    like_torch("huber_loss", "delta", [X, Y], delta=2.5, reduction="none"),
    Case("st.nn.mse_loss", st.nn.mse_loss, lambda x, y: ((x - y) ** 2).mean(), [X, Y[0]], "row"),
    Case(
        "st.nn.epsilon_insensitive_loss",
        lambda x, y, epsilon: st.nn.epsilon_insensitive_loss(x, y, epsilon, reduction="none"),
        lambda x, y, epsilon: F.relu((x - y).abs() - epsilon),
        [X, Y, np.array(0.8)],
    ),
    Case(
        "st.nn.binary_cross_entropy",
        lambda p: st.nn.binary_cross_entropy(p, Q.astype(p.dtype)),
        lambda p: F.binary_cross_entropy(p, torch.tensor(Q)),
        [P],
    ),
    Case(
        "st.nn.binary_cross_entropy",
        lambda *xs: st.nn.binary_cross_entropy(*xs, reduction="none"),
        plain_binary,
        [P, Q, WEIGHT],
        "weight",
    ),
    like_torch("binary_cross_entropy_with_logits", "", [X, Q]),
    like_torch(
        "binary_cross_entropy_with_logits",
        "weights",
        [X, Q],
        fixed={"weight": LAW, "pos_weight": WEIGHT},
        reduction="none",
    ),
    *each_reduction("cross_entropy", "labels", [X, IGNORED]),
    *each_reduction("cross_entropy", "smoothed", [X, IGNORED], label_smoothing=0.2, **WEIGHTED),
    *each_reduction("cross_entropy", "laws", [X, LAW], label_smoothing=0.1, **WEIGHTED),
    like_torch("cross_entropy", "weighted", [X, IGNORED], sample=True, **WEIGHTED),
    like_torch("cross_entropy", "laws", [IMAGES, softmax(normal(4, 2, 4, 3), 1)]),
    like_torch("cross_entropy", "images", [IMAGES, PIXELS], label_smoothing=0.3),
    like_torch("cross_entropy", "ignoring a class", [X, LABELS], ignore_index=3),
    like_torch("cross_entropy", "one sample", [X[0], np.array(2)]),
    Case(
        "st.nn.cross_entropy",
        lambda x, y: st.nn.cross_entropy(x, y, axis=-1, reduction="none"),
        lambda x, y: F.cross_entropy(x.mT, y, reduction="none"),
        [IMAGES.transpose(0, 2, 1), PIXELS],
        "axis",
    ),
    *each_reduction("nll_loss", "", [log_softmax(X, 1), IGNORED], **WEIGHTED),
    like_torch("nll_loss", "images", [IMAGES, PIXELS]),
    Case(
        "st.nn.nll_loss",
        lambda x, y: st.nn.nll_loss(x, y, axis=0, ignore_index=0),
        lambda x, y: F.nll_loss(x.T, y, ignore_index=0),
        [X.T, LABELS],
        "axis",
    ),
    Case(
        "st.nn.kl_div", st.nn.kl_div, lambda q, p: F.kl_div(q, p, reduction="none").mean(), [X, P]
    ),
    like_torch("kl_div", "batchmean", [X, LAW], reduction="batchmean"),
    like_torch("kl_div", "log_target", [X, Y], log_target=True, reduction="none"),
    metric("accuracy", st.nn.accuracy, lambda x, y: (x.argmax(1) == y).mean(), [TIES, LABELS]),
    metric(
        "accuracy",
        lambda x, y: st.nn.accuracy(x, y, axis=0),
        lambda x, y: (x.argmax(0) == y).mean(),
        [X.T, LABELS],
        "axis",
    ),
    metric(
        "topk_error", st.nn.topk_error, lambda x, y: plain_topk_error(x, y, 1).mean(), [X, LABELS]
    ),
    metric(
        "topk_error",
        lambda x, y: st.nn.topk_error(x, y, 2, axis=0, reduction="none"),
        lambda x, y: plain_topk_error(x.T, y, 2),
        [TIES.T, LABELS],
        "ties",
    ),
    metric(
        "binary_error",
        lambda p, q: (st.nn.binary_error(p, q), st.nn.binary_error(p, q, reduction="none")),
        lambda p, q: (wrong := 1.0 * ((p >= 0.5) != (q >= 0.5)), wrong.mean())[::-1],
        [np.array([0.5, 0.49, 0.9, 0.5, 0.1]), np.array([0.0, 0.5, 1.0, 0.5, 0.2])],
    ),
    metric("confusion_matrix", st.nn.confusion_matrix, plain_confusion, [TIES, LABELS]),
    metric(
        "confusion_matrix",
        lambda x, y: st.nn.confusion_matrix(x, y, axis=-1),
        lambda x, y: plain_confusion(x.reshape(-1, 3), y.ravel()),
        [IMAGES, np.array([[0, 2, 1, 1], [2, 2, 0, 1]])],
        "axis",
    ),
]
