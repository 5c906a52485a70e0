"""Layers and losses at their extremes, and their errors."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symtensor as st
from tests.helpers import assert_close, assert_equal, normal, variable_like
from tests.helpers.pytorch import F, torch

nn = st.nn
X, LABELS, FOUR = normal(1, 3, 4), np.array([0, 3, 1]), np.ones(4)
KEY = st.random.key(0)
SLOW_NUMBA = pytest.param("numba", marks=pytest.mark.slow)


def compiled(build, *values, backend="numpy", named=False):
    variables = [variable_like(f"v{i}", value, named) for i, value in enumerate(values)]
    return st.function(variables, build(*variables), backend=backend)


def run(build, *values, **options):
    return compiled(build, *values, **options)(*values)


def with_slope(build):
    """`build`, and the gradient of its sum in its first argument."""
    return lambda x, *rest: (y := build(x, *rest), st.grad(y.sum(), x))


ACTIVATIONS = [
    *((name, {}) for name in ("relu", "relu6", "leaky_relu", "elu", "selu", "gelu", "silu")),
    *((name, {}) for name in ("mish", "hardtanh", "logsigmoid", "softsign", "tanhshrink")),
    ("gelu", {"approximate": "tanh"}),
    ("hardsigmoid", {}),
]


@pytest.mark.extended
@pytest.mark.parametrize("backend", ["numpy", SLOW_NUMBA])
def test_activations_of_huge_numbers_and_nan(backend):
    data = np.float32([-1e30, -1e4, -95, 95, 1e4, 1e30, np.nan])

    def build(x):
        ys = [getattr(nn, name)(x, **options) for name, options in ACTIVATIONS]
        return [(y, slope := st.grad(y.sum(), x), st.grad(slope.sum(), x)) for y in ys]

    results = run(build, data, backend=backend)
    for (name, options), (y, slope, curvature) in zip(ACTIVATIONS, results, strict=True):
        x = torch.tensor(data, dtype=torch.float64, requires_grad=True)
        wanted = getattr(F, name)(x, **options)
        wanted.sum().backward()
        assert_close(y, wanted.detach().float(), 1e-6, name)
        assert_close(slope[:-1], x.grad.float()[:-1], 1e-6, name)
        assert np.isfinite(curvature[:-1]).all(), name


def test_cross_entropy_of_huge_and_masked_logits():
    x = np.float32([[1e30, 0, -1e30], [1e8, 1e8, -np.inf], [np.nan, np.inf, 0], [-np.inf] * 3])
    labels = np.array([0, 1, -100, -100])
    loss, slope = run(with_slope(lambda x: nn.cross_entropy(x, labels, reduction="none")), x)
    assert_close(loss, np.float32([0, np.log(2), 0, 0]), 1e-6)
    assert_close(slope, np.float32([[0, 0, 0], [0.5, -0.5, 0], [0, 0, 0], [0, 0, 0]]), 1e-6)
    laws = nn.one_hot(labels[:2], 3)
    found = run(with_slope(lambda x: nn.cross_entropy(x, laws, reduction="none")), x[:2])
    assert_close(found[0], loss[:2], 1e-6)
    assert_close(found[1], slope[:2], 1e-6)


@pytest.mark.parametrize("weight", [None, FOUR])
def test_a_batch_that_is_all_ignored_has_no_mean_and_no_gradient(weight):
    loss, slope = run(with_slope(lambda x: nn.cross_entropy(x, np.full(3, -100), weight)), X)
    assert np.isnan(loss)
    assert_equal(slope, np.zeros_like(X))


@pytest.mark.parametrize("backend", ["numpy", "python"])
def test_binary_losses_at_certainty(backend):
    p, target = np.float32([0, 0, 1, 1, 1e-40, 1e-20]), np.array([0, 1, 0, 1, 0, 1])
    build = with_slope(lambda p: nn.binary_cross_entropy(p, target, reduction="none"))
    loss, slope = run(build, p, backend=backend)
    assert_close(loss, np.float32([0, 100, 100, 0, 0, 20 * np.log(10)]), 1e-6)
    assert_close(slope, np.float32([1, 0, 0, -1, 1, -1e20]), 1e-6)
    x = np.float32([-np.inf, -1e30, 1e30, np.inf, -30, 30])
    build = with_slope(lambda x: nn.binary_cross_entropy_with_logits(x, target, reduction="none"))
    loss, slope = run(build, x, backend=backend)
    assert_allclose(loss, [0, 1e30, 1e30, 0, np.exp(-30), np.exp(-30)], rtol=1e-6)
    assert_allclose(slope, [0, -1, 1, 0, np.exp(-30), -np.exp(-30)], rtol=1e-6)


@pytest.mark.parametrize("log_target", [False, True])
def test_kl_div_skips_impossible_events(log_target):
    log_q = np.array([-np.inf, -1.0, -2.0])
    p = np.array([-np.inf, -np.inf, 0.0]) if log_target else np.array([0.0, 0.0, 1.0])

    def build(log_q, p):
        loss = nn.kl_div(log_q, p, log_target=log_target, reduction="sum")
        return loss, *st.grad(loss, [log_q, p])

    loss, by_q, by_p = run(build, log_q, p)
    assert_close([loss, *by_q, *by_p], [2.0, 0, 0, -1, 0, 0, 3])


@pytest.mark.parametrize("backend", ["numpy", "numba"])
@pytest.mark.parametrize(("dtype", "mean"), [("float32", 1e5), ("float64", 1e13)])
def test_a_large_mean_costs_no_digits(dtype, mean, backend):
    data = (mean + normal(2, 300, 4)).astype(dtype)
    exact = data.astype("float64") - mean
    zeros = np.zeros(4, dtype)

    def build(x):
        y, _, variance = nn.batch_norm(x, zeros, zeros, training=True, momentum=1.0, eps=0)
        return y, variance, nn.layer_norm(x.T, 300, eps=0).T

    y, variance, rows = run(build, data, backend=backend)
    wanted, tolerance = (exact - exact.mean(0)) / exact.std(0), 20 * np.finfo(dtype).eps
    assert_close(y, wanted.astype(dtype), tolerance)
    assert_close(rows, wanted.astype(dtype), tolerance)
    assert_close(variance, exact.var(0, ddof=1).astype(dtype), tolerance)


def test_an_empty_batch_leaves_the_statistics():
    def build(x, weight):
        y, mean, variance = nn.batch_norm(x, FOUR, FOUR, weight, training=True)
        return (
            mean,
            variance,
            nn.mean_subtraction(x, FOUR, 2, training=True)[1],
            st.grad(y.sum(), weight),
        )

    found = compiled(build, X, FOUR, named=True, backend="python")(X[:0], FOUR)
    assert_equal(found, [FOUR, FOUR, FOUR, 0 * FOUR])


def test_wider_options_and_statistics_keep_float32():
    x, option = st.matrix("x", 3, 4, "float32"), st.scalar("option")
    y, mean, _ = nn.batch_norm(x, FOUR, FOUR, training=True, momentum=option, eps=option)
    results = [
        y,
        nn.batch_norm(x, FOUR, FOUR)[0],
        nn.elu(x, np.float64(2)),
        nn.hardtanh(x, -option, option),
        nn.huber_loss(x, LABELS[:, None], delta=option),
        nn.cross_entropy(x, LABELS, FOUR, label_smoothing=option),
        nn.dropout(KEY, x, option),
        nn.normalize(x, eps=option),
        nn.accuracy(x, LABELS),
        st.grad(nn.clip_grad_norm(x, option).sum(), x),
    ]
    assert {result.dtype.name for result in results} == {"float32"}
    assert mean.dtype == "float64"


@pytest.mark.parametrize("always", [False, True])
def test_clipping_gradients_of_any_size(always):
    delta = np.float32([[3e30, 4e30], [3e-30, 4e-30], [0, 0], [6, 8]])

    def build(x, delta):
        return st.vjp(nn.clip_grad_norm(x, 5.0, 1, always=always), x, delta)

    wanted = np.float32([[3, 4], [3, 4] if always else delta[1], [0, 0], [3, 4]])
    assert_allclose(run(build, np.zeros_like(delta), delta), wanted, rtol=1e-6, strict=True)


@pytest.mark.extended
@pytest.mark.parametrize("k", [0, 1, 8, 9, 12])
@pytest.mark.parametrize("largest", [False, True])
def test_topk_with_nan_and_infinities(k, largest):
    data = np.random.default_rng(0).choice([np.nan, np.inf, -np.inf, 0.0, 1.0], (20, 12))
    wanted = torch.tensor(data).sort(descending=largest, stable=True)
    values, indices = run(lambda x: nn.topk(x, k, largest=largest), data, backend="python")
    assert_equal(values, wanted.values[:, :k].numpy())
    assert_equal(indices, wanted.indices[:, :k].numpy())


def test_dropout_keeps_its_share():
    def build(x, p, seed):
        return with_slope(lambda x: nn.dropout(st.random.key(seed), x, p))(x)

    ones = np.ones((200, 200))
    f = compiled(build, ones, 0.3, 1)
    (y, slope), (other, _) = f(ones, 0.3, 1), f(ones, 0.3, 2)
    assert_close(np.unique(y), [0, 1 / 0.7])
    assert_equal(slope, y)
    assert abs((y == 0).mean() - 0.3) < 0.01
    assert abs(((y == 0) & (other == 0)).mean() - 0.09) < 0.01
    assert_equal(f(ones, 0.0, 1), [ones, ones])
    assert_equal(f(np.inf * ones, 1.0, 1), [0 * ones, 0 * ones])


LABELLED = {
    "cross_entropy": ("target", nn.cross_entropy),
    "its gradient": ("target", lambda x, y: st.grad(nn.cross_entropy(x, y), x)),
    "nll_loss": ("target", nn.nll_loss),
    "accuracy": ("target", nn.accuracy),
    "topk_error": ("target", nn.topk_error),
    "confusion_matrix": ("target", nn.confusion_matrix),
    "one_hot": ("labels", lambda x, y: nn.one_hot(y, x.shape[1])),
    "embedding": ("indices", lambda x, y: nn.embedding(y, x.T)),
}


@pytest.mark.parametrize("backend", ["numpy", "python", SLOW_NUMBA])
@pytest.mark.parametrize("name", LABELLED)
def test_a_label_out_of_range(name, backend):
    argument, build = LABELLED[name]
    f = compiled(build, X, LABELS.astype("int32"), named=True, backend=backend)
    for bad in (4, -1, -99):
        with pytest.raises(IndexError, match=rf"{argument} holds {bad}, .* range\(4\)"):
            f(X, [0, bad, 1])
        with pytest.raises(IndexError, match=rf"{argument} holds {bad}, .* range\(4\)"):
            build(st.constant(X), np.array([0, bad, 1]))


def test_a_compiled_training_step_refuses_a_bad_label():
    w = st.shared(FOUR)
    labels = st.vector("labels", 3, "int64")
    updates = st.optim.sgd(w, st.grad(nn.cross_entropy(X * w, labels), w), 0.1)
    with pytest.raises(IndexError, match="target holds -1"):
        st.function([labels], [], updates=updates)([0, -1, 1])
    assert_equal(w.value, FOUR)


def test_an_unsigned_label_does_not_wrap_to_the_ignored_one():
    f = compiled(nn.cross_entropy, X, LABELS.astype("uint8"))
    with pytest.raises(IndexError, match="target holds 156"):
        f(X, [0, 156, 1])


@pytest.mark.parametrize(
    ("kind", "argument", "build"),
    [
        (TypeError, "x", lambda x: nn.silu(1j * x)),
        (ValueError, "approximate", lambda x: nn.gelu(x, "fast")),
        (ValueError, "min_val", lambda x: nn.hardtanh(x, 1, -1)),
        (ValueError, "weight", lambda x: nn.prelu(x, np.ones(3))),
        (ValueError, "w", lambda x: nn.linear(x, np.ones((4, 3)))),
        (ValueError, "b", lambda x: nn.linear(x, np.ones((2, 4)), FOUR)),
        (TypeError, "indices", lambda x: nn.embedding(FOUR, x)),
        (ValueError, "num_classes", lambda x: nn.one_hot(LABELS, -1)),
        (ValueError, "k", lambda x: nn.topk(x, 5)),
        (ValueError, "k", lambda x: nn.topk_grad(x, 9)),
        (ValueError, "k", lambda x: nn.keep_topk(x, -1)),
        (ValueError, "k", lambda x: nn.topk_error(x, LABELS, 0)),
        (ValueError, "reduction", lambda x: nn.mse_loss(x, x, reduction="batchmean")),
        (ValueError, "reduction", lambda x: nn.cross_entropy(x, LABELS, reduction=None)),
        (ValueError, "target", lambda x: nn.mse_loss(x[:, :1], x[:, 0])),
        (ValueError, "target", lambda x: nn.l1_loss(x, x.T)),
        (ValueError, "delta", lambda x: nn.huber_loss(x, x, delta=0)),
        (ValueError, "epsilon", lambda x: nn.epsilon_insensitive_loss(x, x, -1)),
        (ValueError, "p", lambda x: nn.binary_cross_entropy(x, x)),
        (
            ValueError,
            "pos_weight",
            lambda x: nn.binary_cross_entropy_with_logits(x, x, pos_weight=X.T),
        ),
        (TypeError, "target", lambda x: nn.cross_entropy(x, 1.0 * LABELS)),
        (ValueError, "target", lambda x: nn.cross_entropy(x, LABELS[:2])),
        (ValueError, "target", lambda x: nn.cross_entropy(x, LABELS[:, None])),
        (ValueError, "weight", lambda x: nn.cross_entropy(x, LABELS, np.ones(3))),
        (ValueError, "label_smoothing", lambda x: nn.cross_entropy(x, LABELS, label_smoothing=2)),
        (ValueError, "axis", lambda x: nn.nll_loss(x, LABELS, axis=2)),
        (ValueError, "running_mean", lambda x: nn.batch_norm(x, None, None)),
        (ValueError, "running_var", lambda x: nn.batch_norm(x, FOUR, FOUR[:1], training=True)),
        (ValueError, "x", lambda x: nn.batch_norm(x[:1], FOUR, FOUR, training=True)),
        (ValueError, "momentum", lambda x: nn.batch_norm(x, FOUR, FOUR, momentum=1.1)),
        (ValueError, "bias", lambda x: nn.batch_norm(x, FOUR, FOUR, bias=np.ones(3))),
        (ValueError, "normalized_shape", lambda x: nn.layer_norm(x, 3)),
        (ValueError, "normalized_shape", lambda x: nn.layer_norm(x, -4)),
        (ValueError, "num_groups", lambda x: nn.group_norm(x, 3)),
        (ValueError, "axis", lambda x: nn.instance_norm(x, axis=0)),
        (ValueError, "eps", lambda x: nn.standardize(x, 0, eps=-1)),
        (ValueError, "g", lambda x: nn.weight_norm(x, FOUR)),
        (ValueError, "u", lambda x: nn.spectral_norm(x, FOUR)),
        (ValueError, "n_power_iterations", lambda x: nn.spectral_norm(x, x, n_power_iterations=0)),
        (ValueError, "running_mean", lambda x: nn.mean_subtraction(x, np.ones(3), 0)),
        (ValueError, "count", lambda x: nn.mean_subtraction(x, FOUR, -1, training=True)),
        (ValueError, "min", lambda x: nn.clip_grad_value(x, 1, 0)),
        (ValueError, "max_norm", lambda x: nn.clip_grad_norm(x, -1)),
        (ValueError, "p", lambda x: nn.dropout(KEY, x, 1.5)),
        (TypeError, "key", lambda x: nn.dropout(0, x)),
    ],
)
def test_impossible_arguments_are_named_at_once(kind, argument, build):
    with pytest.raises(kind, match=rf"\b{argument}\b"):
        build(st.constant(X))


@pytest.mark.parametrize("backend", ["numpy", "python"])
@pytest.mark.parametrize("differentiated", [False, True])
@pytest.mark.parametrize(
    ("argument", "build"),
    [
        ("k", lambda x, one: nn.topk(x, 5)[0]),
        ("k", lambda x, one: nn.keep_topk(x, 9)),
        ("k", lambda x, one: nn.topk_grad(x, 5)),
        ("num_groups", lambda x, one: nn.group_norm(x, 3)),
        ("normalized_shape", lambda x, one: nn.layer_norm(x, 3)),
        ("w", lambda x, one: nn.linear(x, np.ones((2, 3)))),
        ("x", lambda x, one: nn.batch_norm(x[2:], None, None, training=True)[0]),
        ("p", lambda x, one: nn.dropout(KEY, x, 2 * one)),
        ("p", lambda x, one: nn.binary_cross_entropy(x, one)),
        ("delta", lambda x, one: nn.huber_loss(x, 0, delta=-one)),
    ],
)
def test_impossible_arguments_are_named_in_the_call(argument, build, differentiated, backend):
    def output(x, one):
        return st.grad(build(x, one).sum(), x) if differentiated else build(x, one)

    f = compiled(output, X, 1.0, named=True, backend=backend)
    with pytest.raises(ValueError, match=rf"\b{argument}\b"):
        f(X, 1.0)


def test_an_empty_batch_runs():
    def build(x, labels):
        ys = [
            nn.cross_entropy(x, labels, FOUR, label_smoothing=0.1, reduction="none"),
            nn.linear(x, X),
            nn.embedding(labels, X),
            nn.layer_norm(x, 4),
            nn.group_norm(x, 2),
            nn.keep_topk(x, 2),
            nn.clip_grad_norm(x, 1.0),
            nn.dropout(KEY, x),
        ]
        return [*ys, st.grad(sum(y.sum() for y in ys), x)], nn.confusion_matrix(x, labels)

    ys, counts = compiled(build, X, LABELS, named=True, backend="python")(X[:0], LABELS[:0])
    assert [len(y) for y in ys] == [0] * 9
    assert_equal(counts, np.zeros((4, 4), "int64"))
