"""cond, while_loop, vmap and apply, composed with each other and with scans."""

import itertools

import numpy as np
import pytest

import symtensor as st
from tests.helpers import (
    assert_close,
    assert_equal,
    case,
    check_derivatives,
    eager,
    evaluate,
    normal,
    uncompiled,
)
from tests.helpers.passes import optimise

# Each of these wraps a function from Scalar to Scalar in one construct, and closes over `w`.


def in_scan(xp, f, w):
    def wrapped(x):
        last, ys = xp.scan(lambda c, v: (f(c) * v, c * w[0]), x, w, reverse=True)
        return last + xp.sin(ys).mean()

    return wrapped


def in_fori(xp, f, w):
    return lambda x: xp.fori_loop(0, xp.where(x > 0, 2, 1), lambda i, c: f(c) * w[i], x)


def in_cond(xp, f, w):
    return lambda x: xp.cond(x > 0, lambda y: f(y) * w[1], lambda y: xp.cos(f(w[0]) + y), x)


def in_while(xp, f, w):
    def wrapped(x):
        def step(carry):
            return carry[0] + 1.0, f(carry[1]) * w[1]

        return xp.while_loop(lambda c: c[0] < 1.3 + xp.sign(x) / 2, step, (0.0, x))[1]

    return wrapped


def in_vmap(xp, f, w):
    return lambda x: xp.vmap(lambda v: f(v * x) + x)(w) @ w


def in_apply(xp, f, w):
    return lambda x: xp.apply(lambda a, b: f(a * x) * b, w[:, None], w).mean()


WRAPPERS = [in_scan, in_fori, in_cond, in_while, in_vmap, in_apply]


def composed(*wrappers):
    def model(xp, x, w):
        def f(y):
            return xp.sin(y * w[0] + 0.2)

        for wrapper in reversed(wrappers):
            f = wrapper(xp, f, w)
        return f(x)

    label = " ".join(wrapper.__name__ for wrapper in wrappers)
    return case(label, model, 0.9, np.array([0.8, -1.1]))


@pytest.mark.extended
@pytest.mark.parametrize(("outer", "inner"), list(itertools.product(WRAPPERS, repeat=2)))
def test_every_pair(outer, inner):
    named = (WRAPPERS.index(outer) + WRAPPERS.index(inner)) % 2 == 1
    check_derivatives([composed(outer, inner)], "numpy", named)
    check_derivatives([composed(outer, inner)], "python", named, order=1)


@pytest.mark.extended
@pytest.mark.parametrize(
    ("backend", "outer", "inner"),
    [
        ("python", in_cond, in_while),
        ("python", in_vmap, in_fori),
        ("python", in_fori, in_scan),
        ("python", in_apply, in_cond),
        ("numba", in_scan, in_cond),
        ("numba", in_while, in_vmap),
    ],
)
def test_two_orders_of_pairs_in_kernels(backend, outer, inner):
    check_derivatives([composed(outer, inner)], backend)


@pytest.mark.parametrize("wrappers", list(itertools.permutations(WRAPPERS[:5], 3))[::11])
def test_optimising_keeps_values(wrappers):
    model = composed(*wrappers)
    x, w = st.scalar("x"), st.vector("w", "n")
    y = model.symbolic(x, w)
    outputs = [y, *st.grad(y, [x, w])]
    values = dict(zip([x, w], model.values, strict=True))
    before, after = evaluate(values, [outputs, optimise(outputs)], "numpy")
    assert_close(before[0], model.plain(*model.values))
    for result, expected in zip(after, before, strict=True):
        assert_close(result, expected)


@uncompiled
def test_axes_of_vmap(backend):
    a, b, data = st.matrix("a", 2, "n"), st.vector("b", 2), normal(1, 2, 3)

    def f(pair, scale):
        return {"mapped": pair["a"] * pair["b"] * scale, "fixed": pair["b"], "same": st.ones(2)}

    out_axes = {"mapped": -1, "fixed": None, "same": 0}
    outputs = st.vmap(f, ({"a": 1, "b": None}, None), out_axes)({"a": a, "b": b}, 2)
    result = evaluate({a: data, b: [3.0, 4.0]}, outputs, backend)
    assert_close(result["mapped"], data * [[6], [8]])
    assert_equal(result["fixed"], [3.0, 4.0])
    assert_equal(result["same"], np.ones((3, 2)))


@uncompiled
def test_vmap_of_gradients_through_a_loop(backend):
    xs, rate, data = st.matrix("xs", "B", "T"), st.scalar("rate"), normal(1, 2, 3)

    def slope_of(row):
        return st.grad(st.scan(lambda c, x: (c * rate + x, None), 0.0, row)[0], rate)

    result = evaluate({xs: data, rate: 0.5}, st.vmap(slope_of)(xs), backend)
    assert_close(result, data[:, 0] + data[:, 1])


@uncompiled
def test_vmap_over_histories_of_different_lengths(backend):
    def model(xp, starts, counts):
        def total(start, count):
            return xp.scan(lambda c, _: (xp.sin(c), c), start, length=count)[1].sum()

        return xp.vmap(total)(starts, counts)

    check_derivatives([case("ragged", model, normal(1, 3), np.array([2, 1, 3]))], backend)


def test_python_numbers_stay_weak_as_operands():
    x = st.vector("x", 2, "float32")
    assert st.apply(lambda a, b: a * b, x, 2.0).dtype == "float32"
    assert st.cond(x[0] > 0, lambda a: a * x, lambda a: x, 2.0).dtype == "float32"
    assert st.cond(x[0] > 0, lambda: 0, lambda: x[1]).dtype == "float32"
    assert st.fori_loop(0, 3, lambda i, c: c * i, x).dtype == "float32"


def test_while_loop_raises_at_max_steps(backend):
    x = st.scalar("x")
    y = st.while_loop(lambda c: c < 8, lambda c: 2 * c, x, max_steps=3)
    f = st.function([x], [y, st.grad(y, x)], backend=backend)
    assert f(1.0) == [8, 8]
    assert f(9.0) == [9, 1]
    with pytest.raises(RuntimeError, match=r"max_steps=3.*test_control.py"):
        f(0.9)


# Each of these runs `f` once if `go` is 1, and not at all if it is 0.


def by_cond(xp, go, f):
    return xp.cond(go > 0, f, lambda: 0.0)


def by_fori(xp, go, f):
    return xp.fori_loop(0, go, lambda _, c: c + f(), 0.0)


def by_while(xp, go, f):
    return xp.while_loop(lambda c: c[0] < go, lambda c: (c[0] + 1, c[1] + f()), (0, 0.0))[1]


def by_cond_in_scan(xp, go, f):
    def step(c, position):
        return c + by_cond(xp, go * position, f), None

    return xp.scan(step, 0.0, np.arange(2))[0]


def by_fori_in_cond(xp, go, f):
    return xp.cond(go >= 0, lambda: by_fori(xp, go, f), lambda: 1.0)


GUARDS = [by_cond, by_fori, by_while, by_cond_in_scan, by_fori_in_cond]


def fragile(xp, a, i):
    return xp.sin(a[i, i]) * xp.linalg.cholesky(a)[0, 0] + xp.linalg.solve(a, a[0] + 1).sum()


GOOD, BAD = np.array([[2.0, 0.3], [0.3, 1.0]]), np.zeros((2, 2))


@pytest.mark.extended
@pytest.mark.parametrize("guard", GUARDS)
def test_what_does_not_run_does_not_fail(backend, guard):
    a, i, go = st.matrix("a", 2, 2), st.scalar("i", "int64"), st.scalar("go", "int64")
    y = guard(st, go, lambda: fragile(st, a, i))
    slope = st.grad(y, a)
    outputs = [y, slope] if backend == "numba" else [y, slope, st.grad((slope**2).sum(), a)]
    f = st.function([a, i, go], outputs, backend=backend)
    value, *derivatives = f(BAD, 5, 0)
    assert value == 0 and not np.any(derivatives)
    assert_close(f(GOOD, 1, 1)[0], fragile(eager, GOOD, 1))
    with pytest.raises(IndexError):
        f(GOOD, 5, 1)
    with pytest.raises(np.linalg.LinAlgError):
        f(BAD, 1, 1)


@pytest.mark.extended
@uncompiled
@pytest.mark.parametrize("guard", GUARDS)
def test_rows_that_do_not_run_do_not_fail(backend, guard):
    def model(xp, stack, indices, flags):
        def row(a, i, go):
            return guard(xp, go, lambda: fragile(xp, a, i))

        return xp.vmap(row)(stack, indices, flags)

    values = np.stack([BAD, GOOD]), np.array([5, 1]), np.array([0, 1])
    check_derivatives([case(guard.__name__, model, *values)], backend)


@uncompiled
@pytest.mark.parametrize("guard", GUARDS)
@pytest.mark.parametrize("under_vmap", [False, True])
def test_captured_values_do_not_fail_either(backend, guard, under_vmap):
    def model(a, i, go):
        captured = fragile(st, a, i)
        return guard(st, go, lambda: captured)

    a, i, go = st.matrix("a", 2, 2), st.scalar("i", "int64"), st.scalar("go", "int64")
    y = st.vmap(model)(a[None], i[None], go[None])[0] if under_vmap else model(a, i, go)
    f = st.function([a, i, go], y, backend=backend)
    assert f(BAD, 5, 0) == 0
    assert_close(f(GOOD, 1, 1), fragile(eager, GOOD, 1))
    with pytest.raises(IndexError):
        f(GOOD, 5, 1)


@uncompiled
def test_an_index_that_only_seems_to_vary_does_not_fail(backend):
    x, n = st.vector("x", 1), st.scalar("n", "int64")
    total = st.fori_loop(0, n, lambda i, c: c + x[st.stack([i, n - 2])[1]], 0.0)
    f = st.function([x, n], total, backend=backend)
    assert [f([3.0], 0), f([3.0], 2)] == [0, 6]


@uncompiled
def test_a_captured_history_keeps_its_length(backend):
    x, n = st.scalar("x"), st.scalar("n", "int64")
    _, powers = st.scan(lambda c, _: (c * x, c), x, length=n - 1)

    def body(_, total):
        return st.scan(lambda c, power: (c + power * total, None), total, powers)[0]

    f = st.function([x, n], st.fori_loop(0, n, body, 1.0), backend=backend)
    assert [f(2.0, 0), f(2.0, 3)] == [1, 7**3]


def test_an_invariant_that_can_fail_is_guarded_once():
    xs, a = st.vector("xs", "T"), st.matrix("a", 2, 2)
    factor = st.linalg.cholesky(a)
    last, _ = st.scan(lambda c, x: (st.sin(factor @ c + x), None), st.ones(2), xs)
    source = st.emit([xs, a], last)
    assert source.count("if T > 0") == 1
    assert source.index("cholesky(") < source.index("in range(T)")


@uncompiled
def test_a_step_may_read_the_sequence_that_is_empty(backend):
    xs = st.vector("xs", "T")
    last, _ = st.scan(lambda c, x: (c + x * xs[-1], None), 0.0, xs)
    f = st.function([xs], [last, st.grad(last, xs)], backend=backend)
    assert f([])[0] == 0
    assert_equal(f([1.0, 2.0])[1], [2.0, 5.0])
