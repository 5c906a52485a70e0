"""Pools in every combination of options, with ties and extremes, and their errors."""

import itertools

import numpy as np
import pytest

import symtensor as st
from tests.helpers import assert_close, assert_equal, evaluate, normal, uncompiled, variable_like
from tests.helpers.pytorch import F, torch


def combinations(name, rank):
    last = {"dilation": [1, 2]} if name == "max_pool" else {"count_include_pad": [False, True]}
    choices = {"kernel_size": [2, 3], "stride": [1, 2, 4], "padding": [0, 1], **last}
    choices["ceil_mode"] = [False, True]
    for seed, picks in enumerate(itertools.product(*choices.values())):
        # Rounding makes ties.
        x = normal(seed, 2, 3, *(7, 5, 6)[:rank]).round()
        yield x, dict(zip(choices, picks, strict=True))


def check(name, x0, options, backend, named=False, channel_last=False):
    def moved(x):
        return np.moveaxis(x, 1, -1) if channel_last else x

    x, tensor = variable_like("x", moved(x0), named), torch.tensor(x0, requires_grad=True)
    options = options | ({"return_indices": True} if name == "max_pool" else {})
    ours = getattr(st.nn, name)(x, **options, channel_last=channel_last)
    theirs = getattr(F, f"{name}{x0.ndim - 2}d")(tensor, **options)
    ours, theirs = (list(y) if name == "max_pool" else [y] for y in (ours, theirs))
    ours.append(st.grad(((ours[0] + 1) ** 2).sum(), x))
    theirs += torch.autograd.grad(((theirs[0] + 1) ** 2).sum(), tensor)
    for a, b in zip(evaluate({x: moved(x0)}, ours, backend), theirs, strict=True):
        assert_close(a, moved(b.detach().numpy()), 1e-5, str(options))


@pytest.mark.extended
@pytest.mark.parametrize("name", ["max_pool", "avg_pool"])
@pytest.mark.parametrize(
    ("rank", "backend", "every"),
    [
        *((rank, "numpy", 1) for rank in (1, 2, 3)),
        (2, "python", 17),
        *(pytest.param(rank, "python", 2 * rank - 1, marks=pytest.mark.slow) for rank in (1, 2, 3)),
    ],
)
def test_every_combination(name, rank, backend, every):
    for i, (x, options) in enumerate(list(combinations(name, rank))[::every]):
        check(name, x, options, backend, named=i % 3 == 1, channel_last=i % 5 == 2)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["max_pool", "avg_pool"])
@pytest.mark.parametrize("stride", [2, 3, 4])
@pytest.mark.parametrize(("dtype", "named"), [("float32", False), ("float64", True)])
def test_compiled_at_size(name, stride, dtype, named):
    x = normal(0, 9, 7, 50, 77).round(1).astype(dtype)
    check(name, x, {"kernel_size": 3, "stride": stride, "padding": 1}, "numba", named)


@pytest.mark.extended
@uncompiled
@pytest.mark.parametrize("named", [False, True])
def test_adaptive_windows_of_every_width(backend, named):
    for extent in (1, 2, 6, 7):
        x0 = normal(extent, 2, 3, extent)
        x, numbers = variable_like("x", x0, named), (1, 2, 3, 5, 7, 9)
        found = evaluate({x: x0}, [st.nn.adaptive_avg_pool(x, n) for n in numbers], backend)
        for y, n in zip(found, numbers, strict=True):
            assert_close(y, F.adaptive_avg_pool1d(torch.tensor(x0), n).numpy())


@pytest.mark.parametrize("level", [-2.0, -np.inf])
def test_padding_never_wins_and_ties_go_to_the_first(backend, level):
    x = st.tensor("x", (1, 1, 3, 3))
    y, indices = st.nn.max_pool(x, 3, stride=2, padding=1, return_indices=True)
    outputs = [y, indices, st.grad(y.sum(), x)]
    y, indices, d_x = evaluate({x: np.full(x.shape, level)}, outputs, backend)
    assert_equal(y, np.full((1, 1, 2, 2), level))
    assert_equal(indices[0, 0], [[0, 1], [3, 4]])
    assert_equal(d_x[0, 0], [[1.0, 1.0, 0.0], [1.0, 1.0, 0.0], [0.0, 0.0, 0.0]])


@uncompiled
def test_nan_wins_its_own_window_only(backend):
    x = st.vector("x", 6)
    y, indices = st.nn.max_pool(x, (2,), return_indices=True)
    values = {x: [np.inf, np.nan, 1, np.inf, 3, 2]}
    y, indices, d_x = evaluate(
        values, [y, indices, st.vjp(y, x, np.array([1, np.inf, 3]))], backend
    )
    assert_equal(y, [np.nan, np.inf, 3])
    assert_equal(indices, [1, 3, 4])
    assert_equal(d_x, [0, 1, 0, np.inf, 3, 0])


@uncompiled
def test_a_dilated_window_that_misses_the_data(backend):
    x = st.vector("x", 2)
    y, indices = st.nn.max_pool(x, (2,), padding=1, dilation=3, return_indices=True)
    found = evaluate({x: [1, 2]}, [y, indices, st.grad(y.sum(), x)], backend)
    for a, b in zip(found, [[-np.inf], [-1], [0.0, 0.0]], strict=True):
        assert_equal(a, b)


@uncompiled
def test_integers_and_wide_padding(backend):
    x, wide = st.vector("x", 3, "int8"), {"padding": ((2, 2),), "stride": 1}
    pools = [pool(x, (3,), **wide) for pool in (st.nn.max_pool, st.nn.sum_pool, st.nn.avg_pool)]
    peaks, sums, means = evaluate({x: np.int8([-128, -100, -110])}, pools, backend)
    assert_equal(peaks, np.int8([-128, -100, -100, -100, -110]))
    assert_equal(sums, [-128, -228, -338, -210, -110])
    assert_close(means, sums / 3)


@uncompiled
@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("name", ["max_pool", "avg_pool", "adaptive_avg_pool", "unpool"])
def test_no_samples(backend, named, name):
    x0 = np.ones((0, 2, 5, 4))
    x = variable_like("x", x0, named)
    y = getattr(st.nn, name)(x, 2)
    y, d_x = evaluate({x: x0}, [y, st.grad(y.sum(), x)], backend)
    assert y.shape == ((0, 2, 10, 8) if name == "unpool" else (0, 2, 2, 2))
    assert d_x.shape == x0.shape


@uncompiled
@pytest.mark.parametrize("name", ["max_pool", "avg_pool", "sum_pool"])
def test_a_kernel_larger_than_its_input(backend, name):
    pool, x = getattr(st.nn, name), st.tensor("x", ("N", 2, "H", "W"))
    with pytest.raises(ValueError, match=r"kernel_size \(3, 3\) is larger than x"):
        pool(np.ones((1, 2, 2, 5)), 3)
    with pytest.raises(ValueError, match=r"kernel_size \(3, 3\) is larger than x"):
        evaluate({x: np.ones((1, 2, 2, 5))}, pool(x, 3), backend)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("max_pool", {"kernel_size": 0}, "kernel_size"),
        ("max_pool", {"kernel_size": (1, 1, 1, 1)}, "kernel_size"),
        ("max_pool", {"kernel_size": 2, "padding": 2}, "padding"),
        ("max_pool", {"kernel_size": 2, "dilation": 0}, "dilation"),
        ("avg_pool", {"kernel_size": 2, "stride": (1, 1, 1)}, "stride"),
        ("sum_pool", {"kernel_size": 2, "padding": ((0, 2), 0)}, "padding"),
        ("adaptive_avg_pool", {"output_size": -1}, "output_size"),
        ("adaptive_avg_pool", {"output_size": 1.5}, "output_size"),
        ("unpool", {"kernel_size": 1.5}, "kernel_size"),
    ],
)
def test_impossible_options(name, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        getattr(st.nn, name)(np.ones((1, 2, 4, 4)), **options)
