"""Derivatives as operators in their own right. Those of st.nn and st.image are with each family."""

import numpy as np

import symtensor as st
from tests.helpers import normal, variable_like
from tests.helpers.pytorch import torch
from tests.operators.harness import Case

M, N, T = normal(0, 3, 4), normal(1, 2, 4), normal(2, 2, 3, 4)
INDEX = np.array([2, 0, 2, -1, 1])


def pullback(spelling, ours, oracle, xs, label=""):
    """The vjp of a function of `xs`, as a function of them and of delta."""
    delta = normal(9, *ours(*(variable_like("x", x) for x in xs)).shape)

    def our_vjp(delta, *xs):
        return st.vjp(ours(*xs), xs, delta)

    def their_vjp(delta, *xs):
        return torch.autograd.grad(oracle(*xs), xs, delta, create_graph=True)

    return Case(spelling, our_vjp, their_vjp, [delta, *xs], label)


def padding(mode):
    def oracle(x):
        if mode == "constant":
            return torch.nn.functional.pad(x, (5, 2, 1, 0))
        return x.ravel()[np.pad(np.arange(x.numel()).reshape(x.shape), width, mode)]

    width = ((1, 0), (5, 2))
    spelling = "st.vjp(st.pad(x, pad_width, mode), x, delta)"
    return pullback(spelling, lambda x: st.pad(x, width, mode), oracle, [M], mode)


def swept(x, w, delta=None):
    y = st.tanh(x) * w.sum()
    bp = st.Backpropagation.backward(y if delta is not None else y.sum(), delta)
    return bp[x], bp[w]


def swept_by_torch(x, w, delta=None):
    y = torch.tanh(x) * w.sum()
    return torch.autograd.grad(
        y if delta is not None else y.sum(), (x, w), delta, create_graph=True
    )


def outputs(xp, x, w):
    return xp.sin(x), x @ w.T, w.sum() ** 2


def summed_by_torch(x, w):
    ys = outputs(torch, x, w)
    return torch.autograd.grad(ys, (x, w), list(map(torch.ones_like, ys)), create_graph=True)


def custom(kind):
    """A product with a sine, whose rules are written out."""
    function = {"formula": lambda a, b: st.sin(a) * b, "numpy": lambda a, b: np.sin(a) * b}[kind]
    rules = [lambda y, a, b: st.cos(a) * b, lambda y, a, b: st.sin(a)]

    def ours(a, b):
        return st.custom_op(function, kind=kind, derivatives=rules)(a, b)

    return Case("st.custom_op", ours, lambda a, b: torch.sin(a) * b, [M, N[0]], kind)


def running_total(x):
    def rule(delta, y, x):
        return st.flip(st.cumsum(st.flip(delta)))

    return st.custom_op(np.cumsum, elementwise=False, backward=rule)(x)


CASES = [
    Case("st.stop_gradient", lambda x: x * st.stop_gradient(x), lambda x: x * x.detach(), [M]),
    Case("st.Backpropagation.backward", swept, swept_by_torch, [M, N], "scalar"),
    Case("st.Backpropagation.backward", swept, swept_by_torch, [M, N, T[0]], "tensor"),
    custom("formula"),
    custom("numpy"),
    Case("st.custom_op", running_total, lambda x: x.cumsum(0), [M[0]], "backward"),
    Case(
        "st.grad(sum(y.sum() for y in ys), wrt)",
        lambda x, w: st.grad(sum(y.sum() for y in outputs(st, x, w)), (x, w)),
        summed_by_torch,
        [M, N],
    ),
    pullback(
        "st.vjp(st.concatenate(xs, axis), xs, delta)",
        lambda *xs: st.concatenate(xs, 0),
        lambda *xs: torch.cat(xs, 0),
        [M, N],
    ),
    *(
        pullback("st.vjp(x[index], x, delta)", picking, picking, [T], label)
        for label, picking in [
            ("slices", lambda x: x[1, :, 1::2]),
            ("array", lambda x: x[:, INDEX]),
        ]
    ),
    *map(padding, ["constant", "edge", "reflect", "symmetric", "wrap"]),
    pullback(
        "st.vjp(st.transpose(x, axes), x, delta)",
        lambda x: st.transpose(x, (1, 2, 0)),
        lambda x: x.permute(1, 2, 0),
        [T],
    ),
    pullback(
        "st.vjp(st.reshape(x, shape), x, delta)",
        lambda x: st.reshape(x, (x.shape[0], -1)),
        lambda x: x.flatten(1),
        [T],
    ),
    Case(
        "st.vjp(st.broadcast_to(x, delta.shape), x, delta)",
        lambda x, delta: st.vjp(st.broadcast_to(x, delta.shape), x, delta),
        lambda x, delta: delta.sum_to_size(x.shape),
        [M[:, :1], T],
    ),
    pullback(
        "st.vjp(st.softmax(x, axis), x, delta)",
        lambda x: st.softmax(x, 1),
        lambda x: torch.softmax(x, 1),
        [T],
    ),
]
