"""Operators as people call them: with PyTorch's habits, traced flags and forward mode."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symtensor as st
from tests.helpers.pytorch import torch

nn, functional = st.nn, torch.nn.functional
rng = np.random.default_rng(0)
X, IMAGES = rng.normal(size=(3, 4)), rng.normal(size=(2, 4, 3, 3))
KEY = st.random.key(0)


def value(outputs):
    return st.function([], outputs, backend="numpy")()


@pytest.mark.parametrize(
    ("shaped", "backward"),
    [
        (lambda x: nn.topk_grad(x, 1), [0, 0, 4, 0]),
        (lambda x: nn.clip_grad_norm(x, 10, always=True), [2, 4, 8, 4]),
        (lambda x: nn.clip_grad_norm(x, 2.5), [0.5, 1, 2, 1]),
        (lambda x: nn.clip_grad_value(x, None, 1.5), [1, 1.5, 1.5, 1.5]),
        (lambda x: nn.clip_grad_value(x, -1, None), [1, 2, 4, 2]),
    ],
)
def test_shaping_a_gradient_leaves_forward_mode_alone(shaped, backward):
    x, delta = st.constant(X[0]), np.array([1.0, 2, 4, 2])
    assert_allclose(value(st.vjp(shaped(x), x, delta)), backward)
    assert_array_equal(value(st.jvp(shaped(x), x, delta)), delta)
    assert_array_equal(value(st.jacobian(shaped(x), x)), np.eye(4))


@pytest.mark.parametrize("backend", ["numpy", "python"])
@pytest.mark.parametrize(
    "layer",
    [
        lambda x, training: (nn.dropout(KEY, x, 0.4, training=training),),
        lambda x, training: nn.batch_norm(x, X[0], X[1] ** 2, X[2], training=training),
        lambda x, training: nn.mean_subtraction(x, X[0], 2, training=training),
    ],
)
def test_training_may_be_a_scalar(layer, backend):
    x, flag = st.matrix("x", "N", "C", "float32"), st.scalar("flag", "bool")

    def outputs(training):
        results = layer(x, training)
        return [*results, st.grad((results[0] ** 3).sum(), x)]

    either, data = st.function([x, flag], outputs(flag), backend=backend), X.astype("float32")
    for training in (False, True):
        wanted = st.function([x], outputs(training), backend="numpy")(data)
        for got, expected in zip(either(data, training), wanted, strict=True):
            assert got.dtype == expected.dtype
            assert_allclose(got, expected, rtol=1e-5, atol=1e-6)


def test_one_sample_is_refused_only_while_a_scalar_says_training():
    flag = st.scalar("flag", "bool")
    y = nn.batch_norm(X[:1], np.zeros(4), np.ones(4), training=flag, eps=0)[0]
    f = st.function([flag], y, backend="python")
    assert_allclose(f(False), X[:1])
    with pytest.raises(ValueError, match="more than one value"):
        f(True)


@pytest.mark.extended
@pytest.mark.parametrize("shape", [(1,), (1, 2), (3, 2)])
def test_a_bias_broadcasts(shape):
    w, b = rng.normal(size=(2, 4)), rng.normal(size=shape)
    assert_allclose(value(nn.linear(X, w, b)), functional.linear(*map(torch.tensor, (X, w, b))))


@pytest.mark.extended
def test_the_number_of_groups_may_be_named():
    x = st.tensor("x", ("N", "C", 3, 3))
    f = st.function([x], nn.group_norm(x, x.shape[1] // 2), backend="python")
    assert_allclose(f(IMAGES), functional.group_norm(torch.tensor(IMAGES), 2))


@pytest.mark.extended
def test_weights_are_taken_as_pytorch_holds_them():
    layer = torch.nn.GRU(4, 2, bias=False, dtype=torch.float64).requires_grad_(False)
    weights = [[w.numpy() for w in group] for group in layer.all_weights]
    assert_allclose(value(nn.gru(X[:, None], None, weights)[0]), layer(torch.tensor(X[:, None]))[0])
    g = X[:, :1]
    assert_allclose(value(nn.weight_norm(X, g)), g * X / np.linalg.norm(X, axis=1, keepdims=True))


@pytest.mark.parametrize(
    ("short", "long"),
    [
        (
            lambda: st.image.random_erase(KEY, IMAGES, 1, fill=0),
            lambda: st.image.random_erase(KEY, IMAGES, 1, fill=(0, 0)),
        ),
        (lambda: st.random.integers(KEY, 1e6), lambda: st.random.integers(KEY, 10**6)),
        (lambda: st.random.binomial(KEY, 1e3, 0.5), lambda: st.random.binomial(KEY, 1000, 0.5)),
        (lambda: st.quant.fixed_point(X, bits=2000), lambda: st.quant.fixed_point(X, bits=32)),
    ],
)
def test_two_spellings_agree(short, long):
    assert_array_equal(value(short()), value(long()))


def test_integer_images_take_the_dtype_of_the_floats_beside_them():
    flow = np.zeros((2, 2, 3, 3), "float32")
    assert st.image.warp_by_flow(IMAGES.astype("int64"), flow).dtype == "float32"


@pytest.mark.parametrize(
    ("kind", "argument", "build"),
    [
        (ValueError, "target", lambda: nn.binary_cross_entropy([0.2, 0.7], [-1, 1])),
        (ValueError, "b", lambda: nn.linear(X, X, np.ones((2, 3, 3)))),
        (ValueError, "g", lambda: nn.weight_norm(X, X[:1])),
        (ValueError, "training", lambda: nn.dropout(KEY, X, training=st.constant(X > 0))),
        (
            ValueError,
            "fill_value",
            lambda: st.image.shift([1], 1, mode="constant", fill_value=np.nan),
        ),
        (
            ValueError,
            "padding_value",
            lambda: nn.pad_packed_sequence([1], [1], 1, padding_value=np.inf),
        ),
        (TypeError, "scale_factor", lambda: st.image.interpolate(IMAGES, scale_factor=[2, None])),
        (TypeError, "target", lambda: nn.mse_loss(X, None)),
        (TypeError, "target", lambda: nn.cross_entropy(X, None)),
        (TypeError, "weight", lambda: nn.prelu(X, None)),
        (TypeError, "w", lambda: nn.conv(IMAGES, None)),
        (TypeError, "loc", lambda: st.random.normal(KEY, "0")),
    ],
)
def test_impossible_arguments_are_named(kind, argument, build):
    with pytest.raises(kind, match=rf"^(cannot broadcast )?{argument}\b"):
        build()
