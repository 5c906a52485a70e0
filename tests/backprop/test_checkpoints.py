import tracemalloc

import numpy as np
import pytest

import symtensor as st
from tests.helpers import assert_close, evaluate, normal, numba_extended, slope


def recurrence(w, h0, xs, **options):
    def step(carry, x):
        h, count = carry
        h = st.tanh(h @ w + x / (count + 1))
        return (h, count + 1), h * x

    (last, _), ys = st.scan(step, (h0, 0), xs, **options)
    return (last**2).sum() + st.sin(ys).sum()


def plain_recurrence(w, h, xs, reverse):
    total = 0.0
    for count, x in enumerate(xs[::-1] if reverse else xs):
        h = np.tanh(h @ w + x / (count + 1))
        total += np.sin(h * x).sum()
    return total + (h**2).sum()


@pytest.mark.parametrize(("checkpoint", "reverse"), [(3, False), ("sqrt", True)])
@numba_extended
def test_gradients_at_every_length(backend, checkpoint, reverse):
    inputs = [st.matrix("w", 2, 2), st.vector("h0", 2), st.matrix("xs", "T", 2)]
    loss = recurrence(*inputs, checkpoint=checkpoint, reverse=reverse)
    f = st.function(inputs, [loss, *st.grad(loss, inputs)], backend=backend)
    for length in (0, 1, 2, 6, 11):
        w, h0, xs = values = normal(0, 2, 2), normal(1, 2), normal(2, length, 2)
        value, *gradients = f(*values)
        assert_close(value, plain_recurrence(*values, reverse))
        for i, gradient in enumerate(gradients):

            def moved(x, i=i, values=(w, h0, xs)):
                return plain_recurrence(*values[:i], x, *values[i + 1 :], reverse)

            assert_close(gradient, slope(moved, values[i]), 1e-7)


@pytest.mark.extended
@pytest.mark.parametrize(
    ("backend", "options"), [("python", {}), ("numpy", {"reverse": True, "truncate": 3})]
)
def test_checkpoints_change_no_derivative(backend, options):
    w, h0, batch = st.matrix("w", 2, 2), st.vector("h0", 2), st.tensor("batch", (2, 7, 2))

    def derivatives(checkpoint):
        def loss_of(xs):
            return recurrence(w, h0, xs, checkpoint=checkpoint, **options)

        loss = loss_of(batch[0])
        return [
            st.hessian(loss, w),
            st.jvp(loss, h0, np.array([1.0, 2.0])),
            st.grad(st.vmap(loss_of)(batch).sum(), batch),
        ]

    values = {w: normal(0, 2, 2), h0: normal(1, 2), batch: normal(2, 2, 7, 2)}
    plain, *others = evaluate(values, list(map(derivatives, (None, 2, "sqrt"))), backend)
    for other in others:
        for pair in zip(other, plain, strict=True):
            assert_close(*pair)


def test_a_computed_length_and_an_index_that_no_step_needs(backend):
    x, n, at = st.vector("x", 2), st.scalar("n", "int64"), st.scalar("at", "int64")
    power, _ = st.scan(lambda c, _: (c * x[at], None), 1.0, length=n, checkpoint="sqrt")
    f = st.function([x, n, at], st.grad(power, x), backend=backend)
    assert_close(f([3.0, 1.1], 10, 1), [0.0, 10 * 1.1**9])
    assert_close(f([3.0, 1.1], 0, 5), [0.0, 0.0])
    with pytest.raises(IndexError):
        f([3.0, 1.1], 1, 5)


def test_checkpoints_bound_memory():
    steps, width = 2500, 256
    h0, n = st.vector("h0", width), st.scalar("n", "int64")

    def peak(checkpoint):
        h, _ = st.scan(lambda h, _: (st.sin(h), None), h0, length=n, checkpoint=checkpoint)
        f = st.function([h0, n], st.grad(h.sum(), h0), backend="numpy")
        tracemalloc.start()
        try:
            f(np.ones(width), steps)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    history = 8 * steps * width
    assert peak("sqrt") < history / 5 < history <= peak(None)


@pytest.mark.extended
def test_rows_that_never_mix_are_checkpointed_in_blocks(backend):
    weights, xs = st.vector("weights", 192), st.vector("xs", "T")

    def step(h, x):
        h = st.tanh(weights * h + x)
        return h, (h * h).sum()

    terms = st.scan(step, st.zeros(192), xs, checkpoint="sqrt")[1]
    f = st.function([weights, xs], [terms, st.grad(terms.sum(), weights)], backend=backend)
    rng = np.random.default_rng(0)
    w, data = rng.uniform(0.1, 0.9, 192), rng.normal(size=2003)
    h, tangent, d_w, wanted = np.zeros(192), np.zeros(192), np.zeros(192), []
    for x in data:
        new = np.tanh(w * h + x)
        h, tangent = new, (1 - new**2) * (h + w * tangent)
        d_w += 2 * h * tangent
        wanted.append(h @ h)
    for found, expected in zip(f(w, data), (wanted, d_w), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-11)
    assert backend == "numpy" or "scan_chunks_rows: each of 8" in f.source
