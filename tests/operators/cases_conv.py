"""Convolutions, their gradients and patches, against PyTorch."""

import numpy as np

import symtensor as st
from tests.helpers.pytorch import F, torch
from tests.operators.harness import Case


def normal(*shapes):
    rng = np.random.default_rng(len(shapes))
    return [rng.standard_normal(shape) for shape in shapes]


def torch_padded(x, pairs, value=0.0):
    return F.pad(x, [width for pair in reversed(pairs) for width in pair], value=value)


def torch_conv(x, w, b=None, *, channel_last=False, pairs=None, transpose=False, **options):
    function = getattr(F, f"conv{'_transpose' if transpose else ''}{x.ndim - 2}d")
    x = x.movedim(-1, 1) if channel_last else x
    y = function(torch_padded(x, pairs) if pairs else x, w, b, **options)
    return y.movedim(1, -1) if channel_last else y


def conv(label, shapes, oracle=None, sample=False, **options):
    return Case(
        "st.nn.conv",
        lambda *arrays: st.nn.conv(*arrays, **options),
        lambda *arrays: torch_conv(*arrays, **(oracle or options)),
        normal(*shapes),
        label,
        sample=sample,
    )


def conv_transpose(label, shapes, oracle=None, **options):
    return Case(
        "st.nn.conv_transpose",
        lambda *arrays: st.nn.conv_transpose(*arrays, **options),
        oracle or (lambda *arrays: torch_conv(*arrays, transpose=True, **options)),
        normal(*shapes),
        label,
    )


def torch_vjp(y, sources, delta):
    return torch.autograd.grad(y, sources, delta, create_graph=True)


def differentiable(x):
    return x if x.requires_grad else x.clone().requires_grad_()


def transposed_gradients(x, w, delta):
    x, w = differentiable(x), differentiable(w)
    return torch_vjp(F.conv_transpose2d(x, w, stride=2), (x, w), delta)


UNEVEN = ((0, 2), (1, 0))
WINDOWS = {"dilation": (2, 1), "padding": (1, 2), "stride": (1, 2)}
CASES = [
    conv("2d", [(2, 3, 5, 6), (4, 3, 3, 2), (4,)], padding=1, sample=True),
    conv("1d", [(2, 2, 9), (3, 2, 3)], stride=2, dilation=2, padding="valid"),
    conv("3d", [(2, 2, 4, 3, 5), (3, 2, 2, 3, 2)], stride=(1, 1, 2), padding=(0, 1, 1)),
    conv("groups", [(2, 4, 6, 5), (6, 2, 2, 3), (6,)], stride=2, padding=1, dilation=2, groups=2),
    conv("depthwise", [(2, 3, 5, 5), (6, 1, 3, 2)], groups=3, stride=(2, 1), padding=1),
    conv("pointwise", [(2, 3, 4, 5), (2, 3, 1, 1)]),
    conv("channel_last", [(2, 5, 4, 3), (2, 3, 2, 2), (2,)], channel_last=True),
    conv("pairs", [(2, 2, 4, 4), (3, 2, 3, 3)], {"pairs": UNEVEN}, padding=UNEVEN),
    conv("same", [(2, 2, 4, 5), (3, 2, 2, 3)], {"pairs": ((0, 1), (1, 1))}, padding="same"),
    conv(
        "same strided",
        [(2, 2, 6, 7), (3, 2, 3, 3)],
        {"pairs": ((0, 1), (1, 1)), "stride": 2},
        padding="same",
        stride=2,
    ),
    Case(
        "st.nn.conv",
        st.nn.conv,
        F.conv1d,
        [x + 1j * x[::-1] for x in normal((2, 2, 5), (3, 2, 2))],
        "complex",
    ),
    conv_transpose("2d", [(2, 3, 3, 4), (3, 2, 3, 3), (2,)], stride=2, padding=1, output_padding=1),
    conv_transpose("1d", [(2, 2, 5), (2, 3, 3)], dilation=2, stride=3),
    conv_transpose("3d", [(2, 2, 2, 3, 2), (2, 3, 2, 2, 3)], stride=(2, 1, 1), padding=(0, 1, 1)),
    conv_transpose("groups", [(2, 4, 3, 3), (4, 3, 2, 2), (6,)], groups=2),
    conv_transpose("depthwise", [(2, 4, 3, 3), (4, 1, 3, 2)], groups=2, stride=2),
    conv_transpose("channel_last", [(2, 3, 4, 2), (2, 3, 2, 2), (3,)], channel_last=True),
    conv_transpose(
        "pairs",
        [(2, 2, 3, 3), (2, 3, 3, 3)],
        lambda x, w: F.conv_transpose2d(x, w)[:, :, :-2, 1:],
        padding=UNEVEN,
    ),
    conv_transpose(
        "same",
        [(2, 2, 4), (2, 3, 5)],
        lambda x, w: F.conv_transpose1d(x, w, stride=2)[:, :, 1:-2],
        padding="same",
        stride=2,
    ),
    Case(
        "st.nn.unfold",
        lambda x: st.nn.unfold(x, (2, 3), **WINDOWS),
        lambda x: F.unfold(x, (2, 3), **WINDOWS),
        normal((2, 3, 4, 5)),
    ),
    Case(
        "st.nn.fold",
        lambda x: st.nn.fold(x, (4, 5), (2, 3), **WINDOWS),
        lambda x: F.fold(x, (4, 5), (2, 3), **WINDOWS),
        normal((2, 12, 16)),
    ),
    Case(
        "st.vjp(st.nn.conv(x, w), x, delta)",
        lambda x, w, delta: st.vjp(st.nn.conv(x, w), x, delta),
        lambda x, w, delta: torch.nn.grad.conv2d_input(x.shape, w, delta),
        normal((2, 2, 4, 5), (3, 2, 2, 3), (2, 3, 3, 3)),
    ),
    Case(
        "st.vjp(st.nn.conv(x, w), w, delta)",
        lambda x, w, delta: st.vjp(st.nn.conv(x, w), w, delta),
        lambda x, w, delta: torch.nn.grad.conv2d_weight(x, w.shape, delta),
        normal((2, 2, 4, 5), (3, 2, 2, 3), (2, 3, 3, 3)),
    ),
    Case(
        "st.vjp(st.nn.conv_transpose(x, w), (x, w), delta)",
        lambda x, w, delta: st.vjp(st.nn.conv_transpose(x, w, stride=2), (x, w), delta),
        transposed_gradients,
        normal((2, 2, 2, 3), (2, 3, 3, 2), (2, 3, 5, 6)),
    ),
]
