import pickle

import numpy as np
import pytest

import symtensor as st
from tests.helpers.pytorch import torch

pytestmark = pytest.mark.extended


def recurrence(weights, xs):
    def step(h, x):
        h = st.tanh(x + h @ weights["W"])
        return h, h

    last, states = st.scan(step, weights["h0"], xs)
    return {"last": last, "states": states, "best": last.argmax()}


def recurrence_in_torch(weights, xs):
    states = [weights["h0"]]
    for x in xs:
        states.append(torch.tanh(x + states[-1] @ weights["W"]))
    return {"last": states[-1], "states": torch.stack(states[1:]), "best": states[-1].argmax()}


def leaf(*shape, dtype=torch.float64):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, dtype=dtype, generator=generator).requires_grad_()


def test_a_loop_inside_a_torch_model():
    weights, raw = {"W": leaf(3, 3), "h0": leaf(3)}, leaf(3, 5)
    found = []
    for layer in (st.interop.torch_function(recurrence), recurrence_in_torch):
        out = layer(weights, xs=raw.T.sin())
        assert not out["best"].requires_grad
        loss = out["states"].square().sum() + out["last"].sum()
        found.append([out, torch.autograd.grad(loss, [*weights.values(), raw])])
    torch.testing.assert_close(*found, rtol=1e-12, atol=1e-12)


def test_second_derivatives_and_a_repeated_argument():
    f = st.interop.torch_function(lambda a, b, scale: scale * (st.sin(a) * b**2).sum())
    x = leaf(3)
    assert torch.autograd.gradcheck(lambda x: f(x, x, 2.0), [x])
    assert torch.autograd.gradgradcheck(lambda x: f(x, x, 2.0), [x])


def test_an_unused_result_brings_no_nan():
    x = torch.zeros(2, requires_grad=True)
    doubled, _ = st.interop.torch_function(lambda x: (2 * x, st.sqrt(x)))(x)
    doubled.sum().backward()
    torch.testing.assert_close(x.grad, torch.full((2,), 2.0))


def test_complex_gradients_follow_torch():
    z = leaf(3, dtype=torch.complex128)
    ours = st.interop.torch_function(lambda z: z * st.exp(z))
    found = [
        torch.autograd.grad(f(z.conj()).conj().imag.sum(), z) for f in (ours, lambda z: z * z.exp())
    ]
    torch.testing.assert_close(*found)


def test_misuse_is_an_error():
    f, x = pickle.loads(pickle.dumps(st.interop.torch_function(np.square))), leaf(2) * 1
    y = f(x).sum()
    x += 1
    with pytest.raises(RuntimeError, match="inplace"):
        y.backward()
    with pytest.raises(TypeError, match="CPU tensors"):
        f(torch.ones(2, device="meta"))
    v = st.vector("v")
    with pytest.raises(TypeError, match="Python function"):
        st.interop.torch_function(st.function([v], v, backend="numpy"))


def test_tensors_as_arguments():
    m, data = st.matrix("m"), torch.arange(6.0).reshape(2, 3).T
    np.testing.assert_array_equal(st.function([m], m.sum(0), backend="python")(data), [3, 12])
    assert st.jit(np.sum)(data).dtype == np.float32
    np.testing.assert_array_equal((data * m).eval({m: data}), data**2)
