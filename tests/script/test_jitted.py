"""Plain programs under the rest of the package: derivatives, vmap, export, lengths and targets."""

import pickle
import runpy

import numpy as np
import pytest

import symtensor as st
from symtensor import costs
from tests.fuzz import scripts
from tests.helpers import assert_close, extended_except, normal, slope
from tests.helpers.plain import assert_same, in_python, jit_on

THETA, SIGNAL = np.array([0.3, 0.7]), normal(0, 12)


def echo(theta, signal, delay=3):
    assert theta[0] < 1, "unstable"
    line, level, error = np.zeros(delay), 0, 0
    for t, x in enumerate(signal):
        if np.isnan(x):
            continue
        level = theta[0] * line[t % delay] + np.sqrt(1 - theta[0]) * level
        while abs(level) > 0.2:
            level *= theta[1]
        line[t % delay] = np.tanh(x + theta[1] * level)
        error += (level - x) ** 2
    return error


@pytest.mark.extended
def test_derivatives_of_functions_nest():
    with jit_on("python"):
        gradient = st.grad(echo)
        assert_close(gradient(THETA, SIGNAL), slope(lambda at: echo(at, SIGNAL), THETA), 1e-6)
        rows = [slope(lambda at, i=i: gradient(at, SIGNAL)[i], THETA) for i in range(2)]
        for second in (st.hessian(echo), st.jacobian(gradient, argnums=0)):
            assert_close(second(THETA, SIGNAL), np.array(rows), 1e-6)
        assert_close(st.grad(st.grad(st.grad(lambda x: x**4 if x > 0 else 0)))(2.0), 48.0)
        assert_same(st.grad(lambda a, b: a * b["k"], (0, 1))(2.0, {"k": 3.0}), (3.0, {"k": 2.0}))
        assert_close(st.jit(lambda a: st.grad(lambda b: a * b * b)(3.0))(2.0), 12.0)
        assert_close(pickle.loads(pickle.dumps(gradient))(THETA, SIGNAL), gradient(THETA, SIGNAL))
    with pytest.raises(TypeError, match=r"write st.grad\(f, argnums=0\)"):
        st.grad(echo, st.scalar("x"))


def on_a_panel(backend, to_host=np.asarray):
    theta, panel = st.vector("theta", 2), st.matrix("panel", "rows", "T")
    total = st.vmap(st.jit(echo), (None, 0))(theta, panel).sum()
    f, data = (
        st.function([theta, panel], [total, st.grad(total, theta)], backend=backend),
        normal(1, 3, 9),
    )
    data[1, 4] = np.nan

    def expected(at):
        return sum(echo(at, row) for row in data)

    value, gradient = map(to_host, f(THETA, data))
    assert_close(value, expected(THETA))
    assert_close(gradient, slope(expected, THETA), 1e-6)
    with pytest.raises(AssertionError, match="unstable"):
        f([1.5, 0.5], data)


def test_vmap():
    on_a_panel("python")


@pytest.mark.extended
def test_cuda(cupy):
    on_a_panel("cupy", lambda array: array.get())


@pytest.mark.extended
def test_export(tmp_path):
    f = st.value_and_grad(echo)
    result = f(THETA, SIGNAL, 4)
    assert_close(result[0], echo(THETA, SIGNAL, 4))
    assert "level" in f.source and "test_jitted.py" in f.source
    f.export(tmp_path / "model.py")
    assert_same(runpy.run_path(tmp_path / "model.py")["echo"](THETA, SIGNAL, 4), result)


def test_debug_mode_finds_the_line():
    def f(x):
        total = 0
        for v in x:
            total += np.sqrt(v)
        return total

    line = f.__code__.co_firstlineno + 3
    with pytest.raises(FloatingPointError, match=f"test_jitted.py:{line}"):
        st.jit(f, debug=True)(np.array([1.0, 2, 3, 4, 5, -1]))


@pytest.mark.extended
@pytest.mark.parametrize("lengths", [range(1, 301), range(299, -1, -1)])
def test_many_lengths_compile_twice(lengths):
    def f(theta, x, y):
        out = np.empty(len(x))
        out[:] = theta[0] * x
        return (out * y).sum() + (theta[1] if x.shape == (17,) else 0)

    with jit_on("python") as built:
        both = st.value_and_grad(f)
        for n in lengths:
            assert_close(
                both(THETA, normal(0, n), normal(1, n))[0], f(THETA, normal(0, n), normal(1, n))
            )
        assert len(built) == 2
        assert_close(both(THETA, SIGNAL, np.ones(1))[0], f(THETA, SIGNAL, np.ones(1)))


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x * {2: 1, 3: 5}.get(len(x), 7),
        lambda x: np.array(list(x[::-1])),
        lambda x: x[:, None].squeeze() * np.ndim(np.squeeze(x)),
        lambda x: x * len(str(len(x) * 4)),
        st.vmap(lambda row: row if row.shape[0] == 3 else -row),
    ],
)
def test_functions_that_need_their_sizes(fn):
    f = st.jit(fn)
    with jit_on("numpy"):
        for n in (2, 4, 3, 1):
            x = np.ones((n, n)) if hasattr(fn, "__wrapped__") else np.arange(n) + 1.0
            assert_same(f(x), st.asarray(fn(x)).eval())


def test_a_short_axis_that_stays_gets_its_own_code():
    with jit_on("numpy") as built:
        f = st.jit(lambda x: x @ x)
        for n in (2, *[3] * (costs.CALLS_BEFORE_FIXING + 5)):
            assert f(np.ones(n)) == n
    assert len(built) == 3


def test_integers_that_must_be_known():
    def f(x, n):
        return np.roll(x, n)[: len([0] * n)]

    with jit_on("numpy"):
        g = st.jit(f)
        for n in (2, 3, 2):
            assert_same(g(SIGNAL, n), f(SIGNAL, n))


def test_loops_are_real():
    theta, signal = st.vector("theta", 2), st.vector("signal", 100_000)
    assert [loop.length for loop in st.loops(st.jit(echo)(theta, signal))] == [100_000]


def test_scan_inside_a_plain_function():
    def f(theta, signal):
        def step(level, x):
            state = np.zeros(2)
            state[0] = level
            if x > 0:
                state[1] = x
            return state @ theta, None

        total = 0
        for k in range(6):
            total += st.scan(step, 0.0, signal * k)[0]
        return total

    level = 0
    for x in SIGNAL:
        level = THETA @ [level, max(x, 0)]
    with jit_on("python"):
        assert_close(st.jit(f)(THETA, SIGNAL), 15 * level)


def test_objects_among_the_arguments_are_not_changed():
    class Store:
        def __init__(self):
            self.level, self.past = 1.0, np.zeros(3)

        def run(self, signal):
            self.past[0] = 1
            for t, x in enumerate(signal):
                self.level = 0.5 * self.level + x
                self.past[t % 3] += self.level
            return self.past

    store = Store()
    with jit_on("numpy"):
        for f in (st.jit(store.run), lambda x: st.jit(Store.run)(store, x)):
            assert_same(f(SIGNAL), in_python(Store.run, store, SIGNAL))
    assert store.level == 1 and not store.past.any()


def test_print_happens_in_each_call(capsys):
    def f(x):
        for i, v in enumerate(x):
            if v > 0:
                print(f"{i}: {v:.2f}", "and %5.1f" % v, "or {}".format(i), end=";")  # noqa: UP031, UP032
        return x.sum()

    f(SIGNAL)
    expected = capsys.readouterr().out
    with jit_on("python"):
        both = st.value_and_grad(f)
        for _ in range(2):
            both(SIGNAL)
            assert capsys.readouterr().out == expected


@pytest.mark.parametrize("seed", extended_except(range(16), 2, 5))
def test_random_programs(seed):
    assert scripts.check(seed, "numba" if seed == 1 else "python") == "right"


def test_a_rotated_read_inside_a_loop_whose_stride_is_data():
    def rotated(x, p):
        total = 0.0
        for i in range(p % 4, 5, p % 4 + 1):
            for j in range(5):
                total = 0.5 * total + x[(i + j) % len(x)]
        return total

    with jit_on("python"):
        for p in (0, 1, 2):
            assert_same(st.jit(rotated)(normal(0, 5), p), rotated(normal(0, 5), p))
