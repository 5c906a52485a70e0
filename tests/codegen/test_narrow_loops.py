"""Loops whose state is a few Scalars: their components and saved stages."""

import random

import numpy as np
import pytest

import symtensor as st
from tests.helpers import code_of
from tests.helpers.pytorch import torch

_TERMS = [
    "k[{p}] * z[{i}]",
    "z[{i}] * (k[{p}] - k[{q}] * z[{j}])",
    "xp.sin(z[{i}] * y) * k[{p}]",
    "z[{i}] / (2 + z[{j}] ** 2)",
    "xp.where(y > 0, z[{i}] * k[{p}], -z[{j}])",
    "k[{p}]",
    "(z * z).sum()",
    "xp.tanh(z)[{i}]",
]


def random_model(seed):
    """An ODE with a random right-hand side, as a step for either library."""
    draw = random.Random(seed)
    width, stages = draw.choice([1, 2, 2, 3, 4, 6]), draw.choice([1, 2, 4])

    def term():
        i, j, p, q = *draw.choices(range(width), k=2), *draw.choices(range(3), k=2)
        return draw.choice(_TERMS).format(i=i, j=j, p=p, q=q)

    rates = ", ".join(" - ".join(term() for _ in range(draw.randint(1, 2))) for _ in range(width))
    rate = eval(f"lambda xp, k, z, y: xp.stack([{rates}])")
    output = draw.choice([lambda z, new: new, lambda z, new: z[0], lambda z, new: new[-1] * z[0]])

    def step(xp, k, z, y):
        stage, total = z, 0
        for _ in range(stages):
            slope = rate(xp, k, stage, y)
            stage, total = z + 0.02 * slope, total + slope
        new = z + 0.01 * total
        return new, output(z, new)

    rows = draw.choice([None, None, 5, 24, 37, 96])
    return step, width, rows, draw.choice(["n", rows]), draw.random() < 0.3, draw.random() < 0.3


def check_random_model(seed, backend):
    step, width, rows, declared_rows, reverse, second_order = random_model(seed)

    def loss(k, z, ys):
        outputs = st.scan(lambda z, y: step(st, k, z, y), z, ys, reverse=reverse)[1]
        return st.sin(outputs).sum()

    def loss_by_torch(k, z, ys):
        total = 0
        for y in ys.flip(0) if reverse else ys:
            z, output = step(torch, k, z, y)
            total = total + torch.sin(output).sum()
        return total

    rng, batch = np.random.default_rng(seed), (rows,) if rows else ()
    arrays = [rng.normal(size=shape) / 2 for shape in (3, (*batch, width), (*batch, 4))]
    declared = (declared_rows,) if rows else ()
    k, z, ys = (
        st.vector("k", 3),
        st.tensor("z", (*declared, width)),
        st.tensor("ys", (*declared, "T")),
    )
    tensors = [torch.tensor(x, requires_grad=True) for x in arrays]
    if rows:
        loss, loss_by_torch = st.vmap(loss, (None, 0, 0)), torch.vmap(loss_by_torch, (None, 0, 0))
    value, wanted = loss(k, z, ys).sum(), loss_by_torch(*tensors).sum()
    if second_order:
        value += (st.grad(value, z) ** 2).sum()
        wanted = wanted + (torch.autograd.grad(wanted, tensors[1], create_graph=True)[0] ** 2).sum()
    got = st.function([k, z, ys], [value, *st.grad(value, [k, z, ys])], backend=backend)(*arrays)
    gradients = torch.autograd.grad(wanted, tensors, materialize_grads=True)
    for ours, theirs in zip(got, [wanted.detach(), *gradients], strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-10, atol=1e-12)


@pytest.mark.extended
@pytest.mark.parametrize("seed", range(7))
def test_random_equations_against_torch(seed):
    check_random_model(seed, "numba" if seed % 4 == 0 else "python")


def predator_and_prey(k, start, seen):
    def rate(z):
        return st.stack([z[0] * (k[0] - k[1] * z[1]), z[1] * (k[1] * z[0] - k[2])])

    def step(z, y):
        z = z + 0.1 * rate(z + 0.05 * rate(z))
        return z, ((z - y) ** 2).sum()

    return st.scan(step, start, seen, name="model")[1].sum()


def test_a_vector_put_together_from_scalars_is_carried_as_scalars():
    k, start, seen = st.vector("k", 3), st.vector("start", 2), st.matrix("seen", "T", 2)
    source = st.emit([k, start, seen], st.grad(predator_and_prey(k, start, seen), k))
    loops = source[source.index("# model: forward") : source.rindex("# dL/dk[")]
    assert "stack(" not in code_of(loops)
    # Each element of k is picked more than once, and has one sum.
    assert [source.count(f"# dL/dk[{i}]") for i in range(3)] == [1, 1, 1]


def test_equal_picks_keep_gradients_of_their_own():
    k, xs = st.vector("k", 2), st.vector("xs")
    first, second = k[0], k[0]
    y = st.scan(lambda c, x: (first * c + second * x, None), 1.0, xs)[0]
    at = {k: [2.0, 0.0], xs: [3.0, 5.0]}
    sweep = st.Backpropagation.backward(y)
    for gradients in (st.grad(y, [first, second, k]), [sweep[x] for x in (first, second, k)]):
        assert [x.eval(at).tolist() for x in gradients] == [10, 11, [21, 0]]


def test_a_compensated_sum_keeps_its_order(backend):
    def step(carry, x):
        total, lost = carry
        corrected = x - lost
        new = total + corrected
        return (new, (new - total) - corrected), None

    xs = st.vector("xs")
    f = st.function([xs], st.scan(step, (1.0, 0.0), xs)[0][0], backend=backend)
    assert f(np.full(1024, 2.0**-60)) == 1 + 2.0**-50


def test_truncation_cuts_an_infinite_gradient_from_a_long_chain(backend):
    def step(c, x):
        return st.sin(st.sin(st.sin(st.sin(st.sin(c))))) * x, c

    start, xs, weights = st.scalar("start"), st.vector("xs", "T"), st.vector("weights", "T")
    y = st.scan(step, start, xs, truncate=2)[1] @ weights
    f = st.function([start, xs, weights], st.grad(y, start), backend=backend)
    assert f(0, [3, 1, 1, 1], [1, 2, np.inf, np.inf]) == 7


def test_gradients_of_two_carries_still_cancel_exactly(backend):
    def step(c, x):
        flow = (c[0] * x - c[1]) / (x + 1) * 30
        return ((c[0] - flow) * 0.9, (c[1] + flow) * 0.9), None

    start, xs = st.scalar("start"), st.vector("xs")
    total = sum(st.scan(step, (start, 1.0), xs)[0])
    f = st.function([start, xs], st.grad(total, start), backend=backend)
    assert f(1.0, np.linspace(0.3, 2, 20)) == pytest.approx(0.9**20, rel=1e-13)
