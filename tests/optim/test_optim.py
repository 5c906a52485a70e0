"""Optimisers, step for step against PyTorch's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symtensor as st
from tests.helpers import normal
from tests.helpers.pytorch import torch
from tests.operators.harness import covers

THEIRS = {
    "sgd": torch.optim.SGD,
    "adagrad": torch.optim.Adagrad,
    "adadelta": torch.optim.Adadelta,
    "rmsprop": torch.optim.RMSprop,
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
}
OURS = {
    "sgd": st.optim.sgd,
    "adagrad": st.optim.adagrad,
    "adadelta": st.optim.adadelta,
    "rmsprop": st.optim.rmsprop,
    "adam": st.optim.adam,
    "adamw": st.optim.adamw,
}
COMMON = {"lr": 0.05, "weight_decay": 0.1, "maximize": True, "eps": 1e-3}
SETTINGS = [
    ("sgd", {"lr": 0.1}),
    ("sgd", {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.2}),
    ("sgd", {"lr": 0.1, "momentum": 0.8, "nesterov": True, "weight_decay": 0.2}),
    *((name, {}) for name in list(THEIRS)[1:]),
    ("adagrad", COMMON | {"lr_decay": 0.3, "initial_accumulator_value": 0.5}),
    ("adadelta", COMMON | {"rho": 0.6}),
    ("rmsprop", COMMON | {"alpha": 0.8, "momentum": 0.5, "centered": True}),
    ("adam", COMMON | {"betas": (0.7, 0.5), "amsgrad": True}),
    ("adam", COMMON | {"decoupled_weight_decay": True}),
    ("adamw", COMMON | {"betas": (0.0, 0.5), "amsgrad": True}),
]
STEPS = 6


def loss(xp, w, b, x):
    return (abs(x @ w + b - 1) ** 2).mean() + xp.cos(abs(w)).sum()


def starting_values(dtype):
    values = [normal(1, 3, 2), np.array(0.3)]
    if np.dtype(dtype).kind == "c":
        values = [value + 1j * normal(2, *value.shape) for value in values]
    return [np.asarray(value, dtype) for value in values]


def compare(name, options, dtype, backend="numpy", symbolic=False):
    tensors = [torch.tensor(value, requires_grad=True) for value in starting_values(dtype)]
    optimiser = THEIRS[name](tensors, **options)
    w, b = map(st.shared, starting_values(dtype))
    params, x = {"layer": [w], "b": b}, st.matrix("x", "N", 3, dtype)
    numbers = {key: value for key, value in options.items() if symbolic and type(value) is float}
    numbers.pop("initial_accumulator_value", None)
    scalars = {key: st.scalar(key) for key in numbers}
    updates = OURS[name](params, st.grad(loss(st, w, b, x), params), **options | scalars)
    step = st.function([x, *scalars.values()], [], updates=updates, backend=backend)
    tolerance = 50 * np.finfo(dtype).eps
    for t in range(STEPS):
        batch = normal(t, 4, 3).astype(dtype) / (1 + t)
        step(batch, *numbers.values())
        optimiser.zero_grad()
        loss(torch, *tensors, torch.tensor(batch)).backward()
        optimiser.step()
        for ours, theirs in zip((w, b), tensors, strict=True):
            wanted = theirs.detach().numpy()
            assert_allclose(np.asarray(ours.value), wanted, tolerance, tolerance, strict=True)


@pytest.mark.extended
@covers(*(f"st.optim.{name}" for name in THEIRS))
@pytest.mark.parametrize("dtype", ["float64", "float32", "complex128"])
@pytest.mark.parametrize(("name", "options"), SETTINGS)
def test_steps_are_pytorchs(name, options, dtype):
    compare(name, options, dtype)


@pytest.mark.extended
@pytest.mark.parametrize(("name", "options"), SETTINGS)
def test_float64_scalars_as_options_keep_float32(name, options):
    compare(name, options, "float32", symbolic=True)


@pytest.mark.extended
@pytest.mark.parametrize(("name", "options"), [("adam", {"lr": 0.01}), *dict(SETTINGS).items()])
def test_each_method_compiled(name, options):
    compare(name, options, "float32", "numba", symbolic=True)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["python", "numba"])
@pytest.mark.parametrize(("name", "options"), SETTINGS)
def test_steps_on_other_back_ends(name, options, backend):
    compare(name, options, "float32", backend)


@pytest.mark.parametrize("names", [("w", "b"), (None, None)])
def test_training_resumes_from_a_file(names, tmp_path):
    def build():
        params = list(map(st.shared, starting_values("float64"), names))
        updates = st.optim.adam(params, st.grad(loss(st, *params, normal(3, 4, 3)), params), 0.1)
        return st.function([], params, updates=updates, backend="numpy"), list(updates)

    (step, state), (resumed, fresh) = build(), build()
    step()
    st.save(tmp_path / "state.npz", state)
    saved = st.load(tmp_path / "state.npz", fresh)
    assert len(saved) == 7
    assert ("w.mean_square" in saved) == (names[0] is not None)
    for _ in range(2):
        assert_array_equal(resumed()[0], step()[0])


def test_none_freezes_a_parameter():
    a, b = st.shared(np.ones(2)), st.shared(np.ones(2))
    assert list(st.optim.sgd([a, b], [None, np.ones(2)], 0.1, weight_decay=1.0)) == [b]
    assert st.optim.adam([], []) == {}


W = st.shared(np.ones((2, 3)), "w")


@pytest.mark.parametrize(
    ("kind", "word", "build"),
    [
        (TypeError, "params", lambda: st.optim.sgd(st.vector("v", 2), np.ones(2), 0.1)),
        (TypeError, "params", lambda: st.optim.sgd(st.shared(np.arange(2)), np.ones(2), 0.1)),
        (ValueError, "params", lambda: st.optim.sgd([W, W], [W, W], 0.1)),
        (ValueError, "grads", lambda: st.optim.sgd([W], [W, W], 0.1)),
        (ValueError, "grads", lambda: st.optim.sgd({"w": W}, {"v": W}, 0.1)),
        (ValueError, "grads", lambda: st.optim.sgd(W, W[0], 0.1)),
        (ValueError, "grads", lambda: st.optim.sgd(W, W.T, 0.1)),
        (ValueError, "lr", lambda: st.optim.sgd(W, W, -0.1)),
        (ValueError, "lr", lambda: st.optim.adam(W, W, np.nan)),
        (TypeError, "lr", lambda: st.optim.adam(W, W, np.ones(3))),
        (TypeError, "lr", lambda: st.optim.adam(W, W, None)),
        (ValueError, "betas", lambda: st.optim.adam(W, W, betas=(0.9, 1.0))),
        (ValueError, "betas", lambda: st.optim.adam(W, W, betas=0.9)),
        (ValueError, "rho", lambda: st.optim.adadelta(W, W, rho=1.5)),
        (ValueError, "max_norm", lambda: st.optim.clip_by_global_norm(W, -1.0)),
    ],
)
def test_impossible_arguments_are_named(kind, word, build):
    with pytest.raises(kind, match=rf"\b{word}\b"):
        build()


def test_a_bad_rate_in_a_call_changes_nothing():
    w, lr = st.shared(np.ones(2)), st.scalar("rate")
    step = st.function([lr], [], updates=st.optim.sgd(w, w, lr), backend="python")
    with pytest.raises(ValueError, match="lr must be"):
        step(-1.0)
    assert_array_equal(w.value, [1, 1])


@pytest.mark.parametrize(
    ("scale", "limit", "factor"),
    [
        (1, 6.5, 0.5),
        (1, 13, 1),
        (1, np.inf, 1),
        (1, 0, 0),
        (0, 1, 0),
        (1e30, 13, 1),
        (1e-30, 1, 1e-30),
    ],
)
def test_clipping_by_the_global_norm(scale, limit, factor):
    parts = {"a": np.float32([3, -4]), "b": [np.float32([[12]]), np.zeros(0, "float32")]}
    scaled = {"a": parts["a"] * scale, "b": [x * scale for x in parts["b"]]}
    found = st.function([], st.optim.clip_by_global_norm(scaled, limit), backend="numpy")()
    for ours, given in zip([found["a"], *found["b"]], [parts["a"], *parts["b"]], strict=True):
        assert_allclose(ours, given * factor, rtol=1e-6, strict=True)
