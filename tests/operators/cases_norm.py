"""Normalisations, against PyTorch or their formulas."""

import numpy as np

import symtensor as st
from tests.helpers import normal
from tests.helpers.pytorch import F, torch
from tests.operators.harness import Case

X = 2 + 3 * normal(1, 3, 4, 2, 3)
ROWS = normal(2, 5, 4)
WEIGHT, BIAS, MEAN = normal(3, 4), normal(4, 4), normal(5, 4)
VARIANCE = 0.5 + normal(6, 4) ** 2


def trained(x, mean, variance, *affine, axis=1, **options):
    mean, variance = mean.detach().clone(), variance.detach().clone()
    y = F.batch_norm(x.movedim(axis, 1), mean, variance, *affine, training=True, **options)
    return y.movedim(1, axis), mean, variance


def training(label, values, sample=False, **options):
    def ours(*xs):
        return st.nn.batch_norm(*xs, training=True, **options)

    return Case(
        "st.nn.batch_norm", ours, lambda *xs: trained(*xs, **options), values, label, sample=sample
    )


def evaluated(x, mean, variance, weight, bias):
    y = (x.movedim(1, -1) - mean) / (variance + 1e-5).sqrt() * weight + bias
    return y.movedim(-1, 1), mean, variance


def standardized(x, axes, eps=1e-5):
    variance, mean = torch.var_mean(x, axes, correction=0, keepdim=True)
    return (x - mean) / (variance + eps).sqrt()


def spectral(w, u, axis=0, n_power_iterations=1, eps=1e-12):
    def unit(a):
        return (a / ((a**2).sum() + eps).sqrt()).detach()

    matrix = w.movedim(axis, 0).flatten(1)
    for _ in range(n_power_iterations):
        v = unit(matrix.T @ u)
        u = unit(matrix @ v)
    return w / (u @ matrix @ v), u


def subtracted(x, running_mean, count):
    samples = x.reshape(-1, *running_mean.shape)
    mean = running_mean + (samples.mean(0) - running_mean) / (count + 1)
    return x - mean, mean.detach(), count + 1


def fused(x, w, b, weight, bias, z):
    mean, variance = np.zeros(4, x.dtype), np.ones(4, x.dtype)
    y = st.nn.batch_norm(st.nn.conv(x, w, b), mean, variance, weight, bias, training=True)[0]
    return st.nn.relu(y + z)


def with_options(name, oracle, values, label="", *args, named=True, **options):
    return Case(
        f"st.nn.{name}",
        lambda *xs: getattr(st.nn, name)(*xs, *args, **options),
        lambda *xs: oracle(*xs, *args, **options),
        values,
        label,
        named=named,
    )


CASES = [
    training("training", [X, MEAN, VARIANCE, WEIGHT, BIAS], sample=True),
    training("rows", [ROWS, MEAN, VARIANCE], momentum=0.3, eps=0.1),
    training("axis", [np.moveaxis(X, 1, -1), MEAN, VARIANCE, WEIGHT], axis=-1),
    Case(
        "st.nn.batch_norm",
        lambda x, bias: st.nn.batch_norm(x, None, None, bias=bias, training=True),
        lambda x, bias: F.batch_norm(x, None, None, training=True) + bias,
        [ROWS, BIAS],
        "no statistics",
    ),
    Case("st.nn.batch_norm", st.nn.batch_norm, evaluated, [X, MEAN, VARIANCE, WEIGHT, BIAS]),
    Case(
        "st.nn.relu(st.nn.batch_norm(st.nn.conv(x, w, b), running_mean, running_var, weight, bias, "
        "training=True)[0] + z)",
        fused,
        lambda x, w, b, weight, bias, z: F.relu(
            F.batch_norm(F.conv2d(x, w, b), None, None, weight, bias, training=True) + z
        ),
        [normal(7, 2, 2, 4, 4), normal(8, 4, 2, 3, 2), MEAN, WEIGHT, BIAS, normal(9, 2, 4, 2, 3)],
        named=(True, False, True, True, True, True),
    ),
    with_options("layer_norm", F.layer_norm, [X], "", (2, 3), eps=0.1),
    Case(
        "st.nn.layer_norm",
        lambda x, *affine: st.nn.layer_norm(x, x.shape[1], *affine),
        lambda x, *affine: F.layer_norm(x, (4,), *affine),
        [ROWS, WEIGHT, BIAS],
        "affine",
    ),
    Case(
        "st.nn.group_norm",
        lambda x, *affine: st.nn.group_norm(x, 2, *affine),
        lambda x, *affine: F.group_norm(x, 2, *affine),
        [X, WEIGHT, BIAS],
    ),
    Case(
        "st.nn.group_norm",
        lambda x: st.nn.group_norm(x, 2, eps=0.1, axis=-1),
        lambda x: F.group_norm(x.movedim(-1, 1).contiguous(), 2, eps=0.1).movedim(1, -1),
        [np.moveaxis(X, 1, -1)],
        "axis",
    ),
    Case(
        "st.nn.instance_norm",
        st.nn.instance_norm,
        lambda x, weight, bias: F.instance_norm(x, weight=weight, bias=bias),
        [X, WEIGHT, BIAS],
    ),
    Case(
        "st.nn.instance_norm",
        lambda x: st.nn.instance_norm(x, eps=0.1, axis=2),
        lambda x: standardized(x, (1, 3), 0.1),
        [X],
        "axis",
    ),
    with_options("standardize", standardized, [X], "", (0, 2)),
    with_options("standardize", standardized, [ROWS], "eps", -1, eps=0.5),
    with_options("normalize", F.normalize, [X]),
    with_options("normalize", F.normalize, [X], "1", 1.0, (0, 2)),
    with_options("normalize", F.normalize, [ROWS], "3", 3.0, None),
    with_options("normalize", F.normalize, [ROWS], "inf", np.inf, 0),
    with_options("normalize", F.normalize, [ROWS], "eps", eps=1.8),
    with_options(
        "weight_norm", lambda v, g: g[:, None] * v / v.norm(dim=1, keepdim=True), [ROWS.T, WEIGHT]
    ),
    Case(
        "st.nn.weight_norm",
        lambda v, g: st.nn.weight_norm(v, g, 1, eps=0.5),
        lambda v, g: g[:, None, None] * v / ((v**2).sum((0, 2, 3), keepdim=True) + 0.5).sqrt(),
        [X, WEIGHT],
        "axis",
    ),
    with_options("spectral_norm", spectral, [ROWS.T, WEIGHT]),
    with_options(
        "spectral_norm", spectral, [X, WEIGHT], "3", axis=1, n_power_iterations=3, eps=0.1
    ),
    Case(
        "st.nn.mean_subtraction",
        lambda *xs: st.nn.mean_subtraction(*xs, training=True),
        subtracted,
        [X, normal(7, 2, 3), np.array(3)],
        "training",
    ),
    Case(
        "st.nn.mean_subtraction",
        st.nn.mean_subtraction,
        lambda x, mean, count: (x - mean, mean, count),
        [ROWS, MEAN, np.array(3)],
    ),
]
