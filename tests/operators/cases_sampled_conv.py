"""Deformable and adaptive convolutions, against their formulas one element at a time."""

import math
from functools import partial

import numpy as np

import symtensor as st
from tests.helpers import normal
from tests.operators.harness import Case


def bilinear(image, row, column):
    """Channels (C, H, W) at one point, with zeros outside."""
    total = np.zeros(len(image))
    for i in (math.floor(row), math.floor(row) + 1):
        for j in (math.floor(column), math.floor(column) + 1):
            if 0 <= i < image.shape[1] and 0 <= j < image.shape[2]:
                total += image[:, i, j] * (1 - abs(row - i)) * (1 - abs(column - j))
    return total


def deform_conv(x, offset, w, b=0, mask=None, stride=1, padding=0, dilation=1, groups=1):
    stride, padding, dilation = (np.broadcast_to(n, 2) for n in (stride, padding, dilation))
    out, inputs, kh, kw = w.shape
    blocks = offset.shape[1] // (2 * kh * kw)
    y = np.zeros((len(x), out, *offset.shape[2:]))
    for n, i, j, u, v in np.ndindex(len(x), *offset.shape[2:], kh, kw):
        read = []
        for g, block in enumerate(np.split(x[n], blocks)):
            k = (g * kh + u) * kw + v
            point = (
                (i, j) * stride - padding + (u, v) * dilation + offset[n, 2 * k : 2 * k + 2, i, j]
            )
            read += list(bilinear(block, *point) * (1 if mask is None else mask[n, k, i, j]))
        for o in range(out):
            first = o // (out // groups) * inputs
            y[n, o, i, j] += w[o, :, u, v] @ read[first : first + inputs]
    return y + np.reshape(b, (-1, 1, 1))


def adaptive_separable_conv(x, vertical, horizontal):
    y = np.zeros((*x.shape[:2], *vertical.shape[2:]))
    for n, c, i, j in np.ndindex(y.shape):
        patch = x[n, c, i : i + vertical.shape[1], j : j + horizontal.shape[1]]
        y[n, c, i, j] = vertical[n, :, i, j] @ patch @ horizontal[n, :, i, j]
    return y


def offsets(seed, *shape):
    """Some reach far outside, and none is near the kink at a whole number."""
    rng = np.random.default_rng(seed)
    return rng.integers(-3, 3, shape) + rng.uniform(0.1, 0.9, shape)


MOVED = {"stride": (2, 1), "padding": (1, 0), "dilation": (1, 2), "groups": 2}

CASES = [
    Case(
        "st.nn.deform_conv",
        st.nn.deform_conv,
        deform_conv,
        [normal(0, 2, 2, 4, 4), offsets(1, 2, 12, 3, 2), normal(2, 3, 2, 2, 3)],
        oracle_in="numpy",
    ),
    Case(
        "st.nn.deform_conv",
        lambda x, offset, w, b, mask: st.nn.deform_conv(x, offset, w, b, mask=mask, **MOVED),
        partial(deform_conv, **MOVED),
        [
            normal(3, 1, 6, 4, 5),
            offsets(4, 1, 24, 3, 3),
            normal(5, 4, 3, 2, 2),
            normal(6, 4),
            normal(7, 1, 12, 3, 3),
        ],
        "every-option",
        oracle_in="numpy",
    ),
    Case(
        "st.nn.adaptive_separable_conv",
        st.nn.adaptive_separable_conv,
        adaptive_separable_conv,
        [normal(8, 2, 3, 5, 6), normal(9, 2, 2, 4, 4), normal(10, 2, 3, 4, 4)],
        oracle_in="numpy",
    ),
]
