"""Sums that differentiation makes do not drift in float32. The user's own keep their order."""

import numpy as np
import pytest

import symtensor as st

TENTH, ZERO = np.float32(0.1), np.float32(0)


def scanned(c, xs, **options):
    return st.scan(lambda h, x: (h * 0 + c * x, h), st.zeros_like(c), xs, **options)[1].sum()


def carried(c, xs, **options):
    return st.scan(lambda c, x: (c, c * x), c, xs, **options)[1].sum()


def selected(c, xs):
    last, terms = st.scan(lambda c, x: (st.where(x < 1, c, x), c * x), c, xs)
    return terms.sum() + 0 * last


def nested(c, xs):
    rows = xs.reshape(-1, 4)
    return st.scan(lambda c, row: st.scan(lambda c, x: (c, c * x), c, row), c, rows)[1].sum()


def repeated(c, xs):
    def step(state):
        return state[0] + 1, state[1] + c * xs[state[0]]

    return st.while_loop(lambda s: s[0] < xs.shape[0], step, (0, st.zeros_like(c)))[1].sum()


def picked(c, xs):
    return st.scan(lambda _, x: (None, c[(x > 1).astype("int64")] * x), None, xs)[1].sum()


def weighted(c, xs):
    def step(h, x):
        return h * 0 + (st.ones(12, "float32") * x) @ c + h @ c * 0, h

    return st.scan(step, st.zeros(12, "float32"), xs)[1].sum()


def batched(c, xs):
    return st.vmap(lambda row: scanned(c, row))(st.stack([xs / 32] * 32)).sum()


def convolved(c, xs):
    channels = st.stack([xs] * c.shape[1], 1)[:, :, None]
    return st.nn.conv(channels, c).sum()


#: Each has the sum of `xs` as its gradient, apart from a last term or two, with the shape of `c`.
MODELS = {
    "scalar": (scanned, ()),
    "vector": (scanned, (70,)),
    "checkpointed": (lambda c, xs: scanned(c, xs, checkpoint=4), ()),
    "carried": (carried, (3,)),
    "carried and checkpointed": (lambda c, xs: carried(c, xs, checkpoint=4), ()),
    "selected": (selected, ()),
    "nested": (nested, ()),
    "while": (repeated, ()),
    "costly": (lambda c, xs: st.scan(lambda h, x: (h * 0 + x / (1 - c), h), ZERO, xs)[1].sum(), ()),
    "running": (lambda c, xs: st.scan(lambda h, x: (h + 0 * x, h * x), c, xs)[1].sum(), ()),
    "picked": (picked, (1,)),
    "weights": (weighted, (12, 12)),
    "batched": (batched, ()),
    "gathered": (lambda c, xs: (c[(xs > 1).astype("int64")] * xs).sum(), (1,)),
    "broadcast": (lambda c, xs: (c * xs[:, None]).sum(), (3,)),
    "product": (lambda c, xs: (st.stack([xs, xs * 1], 1) @ c).sum(), (2, 3)),
    "filter": (convolved, (2, 2, 1)),
    "depthwise filter": (convolved, (1, 1, 1)),
    "complex": (lambda c, xs: scanned(c * np.complex64(1 + 1j), xs).real, ()),
    "complex broadcast": (lambda c, xs: (c * np.complex64(1 + 1j) * xs[:, None]).real.sum(), (3,)),
}


def check_long_gradient(backend, name, steps):
    model, shape = MODELS[name]
    c, xs = st.tensor("c", shape, "float32"), st.vector("xs", "T", "float32")
    f = st.function([c, xs], st.grad(model(c, xs), c), backend=backend)
    # The last terms are zero, since some models leave them out.
    data = np.concatenate([np.full(steps, TENTH), np.zeros(4, "float32")])
    found = f(np.zeros(shape, "float32"), data)
    assert found.dtype == "float32"
    # One piece of a product is still summed in single precision, in the library's order.
    has_product = name in ("weights", "product", "filter", "depthwise filter")
    np.testing.assert_allclose(found, steps * float(TENTH), rtol=1e-5 if has_product else 1e-6)


@pytest.mark.extended
@pytest.mark.parametrize("name", MODELS)
def test_a_million_terms(name):
    check_long_gradient("numba", name, 100_000 if name in ("vector", "batched") else 1_000_000)


@pytest.mark.parametrize("name", ["scalar", "while", "carried and checkpointed", "complex"])
def test_long_loops_of_the_reference(name):
    check_long_gradient("numpy", name, 2_000)


@pytest.mark.parametrize("name", ["gathered", "product", "filter", "complex broadcast"])
def test_long_arrays_of_the_reference(name):
    check_long_gradient("numpy", name, 1_000_000)


def test_gathers_in_a_step_add_to_the_total_in_place():
    def step(h, i):
        h = st.tanh(h.sum() + table[i].sum(0)) + table[i - 1].sum(0) + table[i[0]]
        return h, h

    table, ids = st.matrix("table", 999, 8, "float32"), st.matrix("ids", "T", "k", "int64")
    total = st.scan(step, st.zeros(8, "float32"), ids)[1].sum()
    source = st.emit([table, ids], st.grad(total, table))
    # The total is cleared before the backward loop, and narrowed after it.
    assert source.count(f"in range(0, {999 * 8},") == 2


@pytest.mark.parametrize("length", [0, 5, 8192, 8193])
def test_pieces_of_a_product_cover_any_length(length):
    w, x = st.matrix("w", 2, 3, "float32"), st.matrix("x", "n", 2, "float32")
    data = np.arange(2 * length, dtype="float32").reshape(length, 2) % 7
    found = st.function([w, x], st.grad((x @ w).sum(), w), backend="python")(np.ones((2, 3)), data)
    np.testing.assert_array_equal(found, data.sum(0)[:, None] * np.ones(3))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_users_sum_of_costly_terms_keeps_its_order(backend, dtype):
    def step(state, x):
        return (state[0] * 0.5 + 1, state[1] + x / state[0] - x), None

    xs, state = st.vector("xs", "T", dtype), tuple(np.array([2, 0], dtype))
    f = st.function([xs], st.scan(step, state, xs)[0][1], backend=backend)
    data = np.full(1000, 0.1, dtype)
    for x in data:
        state = step(state, x)[0]
    assert f(data) == state[1]


def test_a_users_sum_over_a_batch_keeps_its_order():
    def step(state, x):
        h = st.tanh(state[0] @ w) + x
        return (h, state[1] + h.sum()), None

    w, xs = st.matrix("w", 32, 32, "float32"), st.tensor("xs", ("T", 64, 32), "float32")
    f = st.function([w, xs], st.scan(step, (st.zeros((64, 32), "float32"), ZERO), xs)[0][1])
    data = np.zeros((2000, 64, 32), "float32")
    data[0, 0, 0], data[1:, -1, 0] = 2**24, 1
    assert f(np.zeros((32, 32)), data) == 2**24
    assert "run_parts" in f.source


def test_a_users_scatter_is_summed_before_it_is_added(backend):
    x, v = st.vector("x", 2), st.vector("v", "n")
    y = x + st.zeros(2).at[(v > 5).astype("int64")].add(v)
    assert st.function([x, v], y, backend=backend)([2.0**53, 0], [1, 1])[0] == 2**53 + 2


@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_long_float32_sum(backend):
    """The sum and mean of two million float32 tenths stay float32 and are right to four digits."""
    x = st.vector("x", "n", dtype="float32")
    total, mean = st.function([x], [(x * 0.1).sum(), (x * 0.1).mean()], backend=backend)(
        np.ones(2_000_000, dtype="float32")
    )
    np.testing.assert_allclose(
        np.asarray(total), np.array(200_000, dtype="float32"), rtol=1e-4, strict=True
    )
    np.testing.assert_allclose(
        np.asarray(mean), np.array(0.1, dtype="float32"), rtol=1e-4, strict=True
    )


def test_a_product_of_unknown_depth_whose_shape_varies_by_step():
    w, x = st.vector("w", 3, "float32"), st.matrix("x", 3, "n", "float32")

    def step(i, total):
        _, powers = st.scan(lambda h, _: (h * w, h * w), st.ones(3, "float32"), length=i)
        return total + (powers @ x).sum()

    f = st.function([w, x], st.grad(st.fori_loop(1, 4, step, np.float32(0)), w), backend="python")
    assert f(np.ones(3, "float32"), np.ones((3, 5), "float32")).tolist() == [50, 50, 50]
