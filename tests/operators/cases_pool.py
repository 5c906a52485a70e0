"""Pools and their gradients, against PyTorch."""

import math

import symtensor as st
from tests.helpers.pytorch import F
from tests.operators.cases_conv import differentiable, normal, torch_padded, torch_vjp
from tests.operators.harness import Case


def pool(name, label, shape, arguments, options, oracle=None, sample=False):
    """By default the oracle is PyTorch's function of that name, with the same arguments."""

    def namesake(x):
        return getattr(F, f"{name}{x.ndim - 2}d")(x, *arguments, **options)

    def ours(x):
        return getattr(st.nn, name)(x, *arguments, **options)

    return Case(f"st.nn.{name}", ours, oracle or namesake, normal(shape), label, sample=sample)


def gradient(call, ours, oracle, result_shape):
    def expected(x, delta):
        x = differentiable(x)
        return torch_vjp(oracle(x), x, delta)[0]

    return Case(
        f"st.vjp(st.nn.{call}, x, delta)",
        lambda x, delta: st.vjp(ours(x), x, delta),
        expected,
        normal((2, 3, 4, 6), result_shape),
    )


def on_last(function):
    return lambda x: function(x.movedim(-1, 1)).movedim(1, -1)


def sums(x, *arguments, **options):
    return F.avg_pool2d(x, *arguments, divisor_override=1, **options)


def repeated(x, rows=2, columns=3):
    return x.repeat_interleave(rows, -2).repeat_interleave(columns, -1)


IMAGES, LAST = (2, 3, 5, 6), {"channel_last": True}
UNEVEN, PARTIAL = ((1, 2), (0, 1)), {"padding": 1, "ceil_mode": True}
CASES = [
    pool("max_pool", "2d", IMAGES, [2], {}),
    pool("max_pool", "indices", IMAGES, [3, 2], {**PARTIAL, "return_indices": True}, sample=True),
    pool("max_pool", "1d", (2, 3, 9), [3, 1], {"dilation": 2, "padding": 1}),
    pool("max_pool", "3d", (2, 2, 4, 3, 5), [(2, 1, 3), (1, 2, 2)], {"return_indices": True}),
    pool("max_pool", "last axis", IMAGES, [(2,)], {}, lambda x: F.max_pool2d(x, (1, 2))),
    pool("max_pool", "channel_last", IMAGES, [2], LAST, on_last(lambda x: F.max_pool2d(x, 2))),
    pool(
        "max_pool",
        "pairs",
        IMAGES,
        [3, 2],
        {"padding": UNEVEN},
        lambda x: F.max_pool2d(torch_padded(x, UNEVEN, -math.inf), 3, 2),
    ),
    pool("avg_pool", "2d", IMAGES, [2], {}),
    pool("avg_pool", "partial", IMAGES, [3, 2], PARTIAL, sample=True),
    pool("avg_pool", "without padding", IMAGES, [3, 2], {**PARTIAL, "count_include_pad": False}),
    pool("avg_pool", "1d", (2, 3, 7), [3, 1], {"padding": 1}),
    pool("avg_pool", "3d", (2, 2, 4, 3, 5), [(2, 1, 3), (1, 2, 2)], {}),
    pool("avg_pool", "channel_last", IMAGES, [2], LAST, on_last(lambda x: F.avg_pool2d(x, 2))),
    pool("sum_pool", "partial", IMAGES, [3, 2], PARTIAL, lambda x: sums(x, 3, 2, **PARTIAL)),
    pool("sum_pool", "channel_last", IMAGES, [(2, 3)], LAST, on_last(lambda x: sums(x, (2, 3)))),
    pool("adaptive_avg_pool", "global", IMAGES, [1], {}),
    pool("adaptive_avg_pool", "even", IMAGES, [(5, 2)], {}),
    pool("adaptive_avg_pool", "uneven", IMAGES, [(3, 4)], {}),
    pool("adaptive_avg_pool", "larger", IMAGES, [(None, 8)], {}),
    pool("adaptive_avg_pool", "3d", (2, 2, 4, 3, 5), [2], {}),
    pool(
        "adaptive_avg_pool",
        "channel_last",
        IMAGES,
        [2],
        LAST,
        on_last(lambda x: F.adaptive_avg_pool2d(x, 2)),
    ),
    pool("unpool", "2d", (2, 3, 2, 4), [(2, 3)], {}, repeated),
    pool("unpool", "channel_last", (2, 3, 2, 4), [2], LAST, on_last(lambda x: repeated(x, 2, 2))),
    gradient(
        "max_pool(x, kernel_size)",
        lambda x: st.nn.max_pool(x, 2),
        lambda x: F.max_pool2d(x, 2),
        (2, 3, 2, 3),
    ),
    gradient(
        "avg_pool(x, kernel_size)",
        lambda x: st.nn.avg_pool(x, 2),
        lambda x: F.avg_pool2d(x, 2),
        (2, 3, 2, 3),
    ),
    gradient(
        "adaptive_avg_pool(x, 1)",
        lambda x: st.nn.adaptive_avg_pool(x, 1),
        lambda x: F.adaptive_avg_pool2d(x, 1),
        (2, 3, 1, 1),
    ),
    gradient(
        "sum_pool(x, kernel_size)",
        lambda x: st.nn.sum_pool(x, 3),
        lambda x: sums(x, 3),
        (2, 3, 1, 2),
    ),
    gradient("unpool(x, kernel_size)", lambda x: st.nn.unpool(x, (2, 3)), repeated, (2, 3, 8, 18)),
]
