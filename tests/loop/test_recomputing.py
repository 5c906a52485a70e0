"""A history that is too large is computed again in chunks, without being asked."""

import numpy as np
import pytest

import symtensor as st
from symtensor import costs
from tests.helpers import assert_close, evaluate
from tests.helpers.cuda import running

WIDTH = 3


@pytest.fixture(autouse=True)
def small_limit(monkeypatch):
    monkeypatch.setattr(costs, "LARGEST_HISTORY", 1000)


def plain(w, xs):
    h, total = np.zeros(WIDTH) * w, 0.0
    for x in xs:
        h = np.tanh(w * h + x)
        total = total + (h * h).sum()
    return total


def scanned(w, xs, reverse=False):
    def step(h, x):
        h = st.tanh(w * h + x)
        return h, (h * h).sum()

    return st.scan(step, st.zeros(WIDTH), xs, reverse=reverse)[1].sum()


def by_complex_steps(w, xs):
    return [plain(w, xs), *(plain(w + 1e-30j * unit, xs).imag * 1e30 for unit in np.eye(WIDTH))]


def arguments(steps):
    return np.linspace(0.3, 0.9, WIDTH), np.random.default_rng(steps).normal(size=steps)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("steps", [5, 99, 100, 101])
def test_a_fixed_length(steps, reverse):
    w, xs = st.vector("w", WIDTH), st.vector("xs", steps)
    loss = scanned(w, xs, reverse)
    f = st.function([w, xs], [loss, st.grad(loss, w)], backend="python")
    at, data = arguments(steps)
    assert_close(np.hstack(f(at, data)), by_complex_steps(at, data[::-1] if reverse else data))
    assert ("for chunk in" in f.source) == (steps > 5)


@pytest.mark.parametrize("kind", ["function", "jit"])
def test_a_named_length_has_checkpoints_only_in_long_calls(kind):
    w, xs = st.vector("w", WIDTH), st.vector("xs", "T")
    loss = scanned(w, xs)
    function = st.function([w, xs], [loss, st.grad(loss, w)])
    f = function if kind == "function" else st.jit(st.value_and_grad(plain))
    for steps in (4, 5, 6, 200, 7, 130):
        assert_close(np.hstack(f(*arguments(steps))), by_complex_steps(*arguments(steps)))
        assert ("for chunk in" in f.source) == (steps > 100)


def test_a_length_that_is_a_difference():
    w, xs, skipped = st.vector("w", WIDTH), st.vector("xs", "T"), st.vector("skipped", "K")
    loss = scanned(w, xs[skipped.shape[0] :])
    f = st.function([w, xs, skipped], [loss, st.grad(loss, w)])
    at, data = arguments(500)
    assert_close(np.hstack(f(at, data, np.zeros(300))), by_complex_steps(at, data[300:]))
    assert "for chunk in" in f.source


def test_long_calls_share_a_program_for_other_states():
    w, xs = st.vector("w", "n"), st.vector("xs", "T")
    last, _ = st.scan(lambda h, x: (w * h + x, None), 0 * w, xs)
    f, sources = st.function([w, xs], st.grad(last.sum(), w)), set()
    for n in (8, 9, 10, 11):
        assert_close(f(np.ones(n), np.ones(64)), np.full(n, 64 * 63 / 2))
        sources.add(f.source)
    assert len(sources) == 2 and all("for chunk in" in source for source in sources)


def test_second_derivatives():
    rate, start = st.vector("rate", 2), np.array([1.0, 2.0, 3.0])
    end = st.scan(lambda y, _: (y * rate[0] * rate[0], None), start, length=50)[0].sum()
    outputs = [st.grad(st.grad(end, rate)[0], rate)[0], st.hessian(end, rate)[0, 0]]
    f = st.function([rate], outputs, backend="python")
    assert_close(f([1.01, 0]), [600 * 99 * 1.01**98] * 2)
    assert "for chunk in" in f.source


def test_outputs_keep_the_sign_of_zero():
    a, xs = st.scalar("a"), st.vector("xs", 200)
    last, ys = st.scan(lambda h, x: (st.sin(a * h + 1), -h * x), 1.0, xs)
    ys, _ = evaluate({a: 0.5, xs: np.zeros(200)}, [ys, st.grad(last, a)], "python")
    assert np.signbit(ys).all()


def test_a_failure_cites_its_step():
    m, scales = st.matrix("m", 2, 2), st.vector("scales", 100)
    loss = st.scan(lambda h, x: (st.linalg.solve(m * x, h) + 1, None), st.ones(2), scales)[0].sum()
    with pytest.raises(np.linalg.LinAlgError, match=r"in step 57 of 'scan' \(at"):
        evaluate({m: np.eye(2), scales: np.arange(100.0) - 57}, [loss, st.grad(loss, m)], "python")


@pytest.mark.parametrize("has_value", [False, True])
def test_a_step_prints_once(capsys, has_value):
    a = st.scalar("a")
    last, _ = st.scan(lambda h, _: (st.sin(st.debug_print("h", a * h)), None), 1.0, length=200)
    f = st.function([a], [st.grad(last, a), *[last] * has_value], backend="python")
    h, slope = 1.0, 0.0
    for _ in range(200):
        h, slope = np.sin(1.5 * h), np.cos(1.5 * h) * (h + 1.5 * slope)
    assert_close(f(1.5)[0], slope)
    assert len(capsys.readouterr().out.splitlines()) == 200
    assert "for chunk in" in f.source


def test_on_cuda(cupy):
    w, xs = st.vector("w", WIDTH), st.vector("xs", 99)
    loss = scanned(w, xs)
    running.check([w, xs], [loss, st.grad(loss, w)], arguments(99))
