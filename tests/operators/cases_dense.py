"""Affine maps, embeddings, one-hot vectors, the top k, and dropout."""

import numpy as np

import symtensor as st
from tests.helpers import normal
from tests.helpers.pytorch import F, torch
from tests.operators.harness import Case

X, W, B = normal(1, 5, 3), normal(2, 4, 3), normal(3, 4)
CUBE = normal(4, 2, 5, 3)
LABELS = np.array([[3, 0, 3], [1, 3, 2]])
TIES = np.array([[1.0, -2.0, 2.0, 1.0, -2.0], [0.0, 0.0, 0.0, 0.0, 0.0]])


def top(x, k, axis=-1, largest=True, by_abs=False):
    keys = x.abs() if by_abs else x
    indices = keys.argsort(dim=axis, descending=largest, stable=True).narrow(axis, 0, k)
    return x.gather(axis, indices), indices


def kept(x, k, axis=-1, **options):
    values, indices = top(x, k, axis, **options)
    return torch.zeros_like(x).scatter(axis, indices, values)


def ranking(label, values, *args, **options):
    return [
        Case(
            f"st.nn.{ours.__name__}",
            lambda x, ours=ours: ours(x, *args, **options),
            lambda x, oracle=oracle: oracle(x, *args, **options),
            [values],
            label,
        )
        for ours, oracle in ((st.nn.topk, top), (st.nn.keep_topk, kept))
    ]


def dropped(x, p):
    """The formula, with the mask that the same key gives an array of ones."""
    keep = st.nn.dropout(st.random.key(7), np.ones(x.shape), 0.25).eval() != 0
    return x * torch.tensor(keep) / (1 - p)


CASES = [
    Case("st.nn.linear", st.nn.linear, F.linear, [X, W, B]),
    Case("st.nn.linear", st.nn.linear, F.linear, [CUBE, W], "stack"),
    Case("st.nn.linear", st.nn.linear, F.linear, [X[0], W, B], "vector"),
    Case("st.nn.embedding", st.nn.embedding, F.embedding, [LABELS, W], sample=True),
    Case("st.nn.embedding", st.nn.embedding, F.embedding, [np.array(2), W], "scalar"),
    Case("st.nn.one_hot", lambda y: st.nn.one_hot(y, 5), lambda y: F.one_hot(y, 5), [LABELS]),
    Case(
        "st.nn.one_hot",
        lambda y, w: st.nn.one_hot(y, w.shape[0], dtype=w.dtype) @ w,
        lambda y, w: F.one_hot(y.long(), 4).double() @ w,
        [LABELS.astype("uint8"), W],
        "dtype",
    ),
    Case("st.nn.topk", lambda x: st.nn.topk(x, 2), lambda x: tuple(torch.topk(x, 2)), [X]),
    *ranking("axis", CUBE, 3, 1),
    *ranking("smallest", CUBE, 2, 0, largest=False),
    *ranking("ties", TIES, 3),
    *ranking("ties by_abs", TIES, 2, by_abs=True),
    *ranking("ties smallest", TIES, 3, largest=False),
    *ranking("many", normal(5, 2, 40), 30),
    *ranking("integers", LABELS, 2),
    Case(
        "st.nn.dropout",
        lambda x: st.nn.dropout(st.random.key(7), x, 0.25),
        lambda x: dropped(x, 0.25),
        [CUBE],
    ),
    Case(
        "st.nn.dropout",
        lambda x: st.nn.dropout(None, x, training=False),
        lambda x: F.dropout(x, training=False),
        [X],
        "evaluating",
    ),
    Case(
        "st.nn.dropout",
        lambda x: st.nn.dropout(st.random.key(7), x, 1.0),
        lambda x: F.dropout(x, 1.0),
        [X],
        "all",
    ),
]
