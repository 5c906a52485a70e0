"""Brief events that long steps could pass over, and jumps that no comparison shows."""

import itertools

import numpy as np
import pytest
from scipy import integrate, special

import symtensor as st
from tests.helpers import assert_close, evaluate, slope
from tests.solve.forcings import infused

pytestmark = pytest.mark.extended


def drained(rate, *points):
    """What is left at 12 of a smooth infusion, by quadrature between the points."""
    pieces = itertools.pairwise(points)
    weighted = lambda t: rate(t) * np.exp(0.1 * (t - 12))  # noqa: E731
    return sum(integrate.quad(weighted, *piece, epsabs=0, epsrel=1e-12)[0] for piece in pieces)


def tips(a):
    half = np.arccos(0.99)
    peaks = np.pi / 2 + 2 * np.pi * np.arange(12)
    return sum(infused((x - half) / (11 * a), (x + half) / (11 * a)) for x in peaks)


def window(width):
    return lambda a: infused(7 * a - width, 7 * a + width)


def bell(xp, width):
    return lambda t, a: xp.exp(-(((t - 7 * a) / width) ** 2)) / width


def soft_box(sigmoid):
    return lambda t, a: sigmoid(900 * (t - 7 * a)) * sigmoid(900 * (7.01 * a - t))


def beats(xp):
    return lambda t, a: xp.exp(3000 * (xp.cos(t - 7 * a) - 1))


def saw(period):
    """An angle that rises at the rate `a`, and falls back after each period."""

    def exact(a):
        edges = np.clip((np.arange(-1, 4) + 0.5) * period / a, 0, 12)
        parts = itertools.pairwise(edges)
        return sum(drained(lambda t, i=i: a * t - i * period, *x) for i, x in enumerate(parts))

    return exact


def around(rate, *distances):
    offsets = np.array([*(-x for x in distances[::-1]), 0, *distances])
    return lambda a: drained(lambda t: rate(t, a), *(7 * a + offsets))


CASES = {
    "the tips of a wave": (lambda t, a: st.sin(11 * a * t) > 0.99, tips),
    "the top of a bell": (
        lambda t, a: st.exp(-900 * (t - 7 * a) ** 2) > 0.5,
        window(np.sqrt(np.log(2) / 900)),
    ),
    "a bell as a product": (
        lambda t, a: st.exp(-900 * (t - 7 * a) * (t - 7 * a)) > 0.5,
        window(np.sqrt(np.log(2) / 900)),
    ),
    "a bell": (bell(st, 0.01), around(bell(np, 0.01), 0.1)),
    "a needle": (
        lambda t, a: a * bell(st, 1e-6)(t, 0.5),
        lambda a: a * np.sqrt(np.pi) * np.exp(-0.85),
    ),
    "a soft box": (soft_box(st.sigmoid), around(soft_box(special.expit), 0.005, 0.1)),
    "beats": (
        beats(st),
        lambda a: drained(
            lambda t: beats(np)(t, a), *(7 * a + np.array([-0.5, 0, 0.5, 6, 2 * np.pi, 7]))
        ),
    ),
    "arctan2": (lambda t, a: st.arctan2(st.sin(a * t), st.cos(a * t)), saw(2 * np.pi)),
    "arctan of a quotient": (lambda t, a: st.arctan(st.sin(a * t) / st.cos(a * t)), saw(np.pi)),
    "arctan of a tangent": (lambda t, a: st.arctan(st.tan(a * t)), saw(np.pi)),
    "argsort": (
        lambda t, a: st.argsort(st.stack([t, 4 * a, 14 * a - t]))[0],
        lambda a: infused(4 * a, 10 * a) + 2 * infused(10 * a, 12),
    ),
}


@pytest.mark.parametrize(
    ("name", "method"), [*((x, "dopri5") for x in CASES), ("the top of a bell", "stiff")]
)
def test_what_happens_in_time(name, method):
    forcing, exact = CASES[name]
    a = st.scalar("a")
    tank = lambda y, t: forcing(t, a) - 0.1 * y  # noqa: E731
    end = st.odeint(tank, 0.0, [0.0, 12.0], method=method, rtol=1e-8, atol=1e-11)[-1]
    value, gradient = evaluate({a: 0.5}, [end, st.grad(end, a)], "python")
    np.testing.assert_allclose(value, exact(0.5), rtol=1e-6)
    np.testing.assert_allclose(gradient, slope(exact, 0.5), rtol=1e-5)


@pytest.mark.parametrize("name", ["the tips of a wave", "argsort"])
def test_what_happens_by_a_clock_in_the_state(name):
    forcing, exact = CASES[name]
    a = st.scalar("a")
    end = st.odeint(lambda y, t: (forcing(y[1], a) - 0.1 * y[0], 1.0), (0.0, 0.0), [0.0, 12.0])[0][
        -1
    ]
    value, gradient = evaluate({a: 0.5}, [end, st.grad(end, a)], "python")
    assert_close(value, exact(0.5), 1e-5)
    assert_close(gradient, slope(exact, 0.5), 1e-4)


def test_a_state_that_rests_on_a_landmark():
    a = st.scalar("a")

    def spiral(y, t):
        return st.where(st.sum(y**2) > 1, -a, -2 * a) * y

    end = st.odeint(spiral, np.array([np.e, 0.0]), [0.0, 3.0])[-1].sum()
    value, gradient = evaluate({a: 0.5}, [end, st.grad(end, a)], "python")
    assert_close(value, np.exp(-1.0), 1e-5)
    assert_close(gradient, -6 * np.exp(-1.0), 1e-5)
