"""Operators that change gradients, and the gradients of layers as expressions of their own."""

import numpy as np

import symtensor as st
from tests.helpers import normal
from tests.helpers.pytorch import F, torch
from tests.operators.cases_dense import kept
from tests.operators.harness import Case

X, DELTA, W = normal(1, 5, 4), normal(2, 5, 4), normal(3, 4, 4)
LOW, HIGH = -np.abs(normal(4, 4)), np.array(0.4)
INDICES = np.array([3, 0, 3, 3, 1])


def with_backward(x, rule):
    class Identity(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, dy):
            return rule(dy)

    return Identity.apply(x)


def rescaled(dy, max_norm, axis=None, always=False):
    factor = max_norm / torch.linalg.vector_norm(dy, dim=axis, keepdim=True)
    return dy * (factor if always else factor.clamp(max=1))


def shaping(name, rule, label, *args, **options):
    return Case(
        f"st.nn.{name}",
        lambda x: getattr(st.nn, name)(x, *args, **options),
        lambda x: with_backward(x, lambda dy: rule(dy, *args, **options)),
        [X],
        label,
    )


def pulled_back(spelling, ours, oracle, values):
    """The last value is the gradient of the result; the other floating ones are differentiated."""
    wrt = [i for i, value in enumerate(values[:-1]) if value.dtype.kind == "f"]
    return Case(
        spelling,
        lambda *xs: st.vjp(ours(*xs[:-1]), [xs[i] for i in wrt], xs[-1]),
        lambda *xs: torch.autograd.grad(
            oracle(*xs[:-1]), [xs[i] for i in wrt], xs[-1], create_graph=True
        ),
        values,
    )


CASES = [
    shaping("clip_grad_value", torch.clamp, "", -0.5, 0.3),
    Case(
        "st.nn.clip_grad_value",
        st.nn.clip_grad_value,
        lambda x, low, high: with_backward(x, lambda dy: dy.clamp(low.detach(), high.detach())),
        [X, LOW, HIGH],
        "arrays",
    ),
    shaping("clip_grad_norm", rescaled, "", 1.5),
    shaping("clip_grad_norm", rescaled, "rows", 1.8, 1),
    shaping("clip_grad_norm", rescaled, "always", 3.0, (0,), always=True),
    shaping("topk_grad", kept, "", 2),
    shaping("topk_grad", kept, "by_abs", 3, 0, by_abs=True),
    Case(
        "st.nn.vat_noise",
        lambda x, eps: st.nn.vat_noise(x, eps),
        lambda x, eps: eps * (x / ((x**2).sum((1, 2), keepdim=True) + 1e-8).sqrt()).detach(),
        [normal(5, 3, 2, 2), HIGH],
    ),
    pulled_back("st.vjp(st.nn.linear(x, w), (x, w), delta)", st.nn.linear, F.linear, [X, W, DELTA]),
    pulled_back(
        "st.vjp(st.nn.embedding(indices, w), w, delta)",
        st.nn.embedding,
        F.embedding,
        [INDICES, W, DELTA],
    ),
    pulled_back("st.vjp(st.nn.relu(x), x, delta)", st.nn.relu, F.relu, [X * (X > -1), DELTA]),
    pulled_back(
        "st.vjp(st.nn.batch_norm(x, None, None, weight, bias, training=True)[0], "
        "(x, weight, bias), delta)",
        lambda x, *affine: st.nn.batch_norm(x, None, None, *affine, training=True)[0],
        # The formula, since this case's second derivative is the layer's third.
        lambda x, weight, bias: (x - x.mean(0)) / (x.var(0, False) + 1e-5).sqrt() * weight + bias,
        [X, W[0], W[1], DELTA],
    ),
]
