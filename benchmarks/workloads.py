"""The models of the race, each written once against a NumPy-like namespace `xp`.

A workload returns (loss, params, data). `loss(xp, *params, *data)` is a scalar; the race times
its value together with its gradient for every array in `params`. The group "other-shapes" has
further models and sizes, to show whether speed carries over from the rest.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Workload(NamedTuple):
    group: str
    build: Callable
    has_sequence: bool = True  # time runs along the first axis of the last array


WORKLOADS = {}


def workload(group, has_sequence=True):
    def register(build):
        WORKLOADS[build.__name__] = Workload(group, build, has_sequence)
        return build

    return register


def weights(rng, *shape):
    return (rng.standard_normal(shape) / np.sqrt(shape[0])).astype("float32")


@workload("small-state")
def garch(rng, steps=5000):
    """GARCH(1,1) likelihood, 5,000 steps of scalar state."""

    def loss(xp, theta, returns):
        mu, omega, alpha, beta = theta[0], theta[1], theta[2], theta[3]

        def step(var, r):
            e2 = (r - mu) ** 2
            return omega + alpha * e2 + beta * var, xp.log(var) + e2 / var

        _, terms = xp.scan(step, omega / (1 - alpha - beta), returns)
        return 0.5 * xp.sum(terms)

    return loss, [np.array([0.01, 0.1, 0.15, 0.75])], [rng.standard_normal(steps)]


@workload("small-state")
def kalman(rng, n=4, observed=2, steps=1000):
    """Kalman filter likelihood: 4 states, 2 observed, 1,000 steps."""

    def loss(xp, a, c, q, r, m0, p0, ys):
        def step(state, y):
            m, p = state
            m, p = a @ m, a @ p @ a.T + q
            v, s = y - c @ m, c @ p @ c.T + r
            gain = xp.solve(s, c @ p).T
            nll = xp.logdet(s) + xp.sum(v * xp.solve(s, v))
            return (m + gain @ v, p - gain @ s @ gain.T), nll

        _, terms = xp.scan(step, (m0, p0), ys)
        return 0.5 * xp.sum(terms)

    a = 0.8 * np.eye(n) + 0.05 * rng.standard_normal((n, n))
    params = [a, rng.standard_normal((observed, n)), 0.3 * np.eye(n), 0.5 * np.eye(observed)]
    return loss, params, [np.zeros(n), np.eye(n), rng.standard_normal((steps, observed))]


@workload("small-state")
def hmm(rng, n=8, steps=2000):
    """Forward algorithm in log space: 8 Gaussian states, 2,000 steps."""

    def loss(xp, logits, means, start, ys):
        trans = logits - xp.logsumexp(logits, 1)[:, None]

        def step(alpha, y):
            return xp.logsumexp(alpha[:, None] + trans, 0) - 0.5 * (y - means) ** 2, None

        alpha, _ = xp.scan(step, start, ys)
        return -xp.logsumexp(alpha, 0)

    params = [rng.standard_normal((n, n)), np.linspace(-2, 2, n)]
    return loss, params, [np.full(n, -np.log(n)), rng.standard_normal(steps)]


@workload("small-state")
def ode(rng):
    """Lotka-Volterra fitted through 2,000 Runge-Kutta steps."""

    def loss(xp, k, z0, observed):
        def f(z):
            return xp.stack([z[0] * (k[0] - k[1] * z[1]), z[1] * (k[3] * z[0] - k[2])])

        def step(z, y, h=0.01):
            k1 = f(z)
            k2 = f(z + h / 2 * k1)
            k3 = f(z + h / 2 * k2)
            z = z + h / 6 * (k1 + 2 * k2 + 2 * k3 + f(z + h * k3))
            return z, xp.sum((z - y) ** 2)

        _, errors = xp.scan(step, z0, observed)
        return xp.sum(errors)

    return loss, [np.array([1.1, 0.4, 0.9, 0.2]), np.array([5.0, 2.0])], [rng.random((2000, 2))]


@workload("small-state")
def elman(rng):
    """Elman network on one sequence: 32 units, 1,000 steps."""

    def loss(xp, wx, wh, b, h0, xs):
        def step(h, x):
            h = xp.tanh(x @ wx + h @ wh + b)
            return h, h

        _, hs = xp.scan(step, h0, xs)
        return xp.sum(hs**2)

    params = [weights(rng, 16, 32), 0.8 * weights(rng, 32, 32), weights(rng, 32)]
    return loss, params, [np.zeros(32, "float32"), rng.standard_normal((1000, 16), "float32")]


@workload("batched")
def lstm(rng):
    """LSTM: batch 32, 64 inputs, 128 units, 100 steps."""
    n = 128

    def loss(xp, wx, wh, b, h0, xs):
        def step(state, x):
            h, c = state
            z = x @ wx + h @ wh + b
            i, f, g, o = (z[:, k * n : (k + 1) * n] for k in range(4))
            c = xp.sigmoid(f) * c + xp.sigmoid(i) * xp.tanh(g)
            h = xp.sigmoid(o) * xp.tanh(c)
            return (h, c), h

        _, hs = xp.scan(step, (h0, h0), xs)
        return xp.sum(hs**2)

    params = [weights(rng, 64, 4 * n), weights(rng, n, 4 * n), weights(rng, 4 * n)]
    data = [np.zeros((32, n), "float32"), rng.standard_normal((100, 32, 64), "float32")]
    return loss, params, data


@workload("batched")
def crf(rng):
    """Linear-chain CRF partition function: batch 32, 24 tags, 60 steps."""

    def loss(xp, trans, scores):
        def step(alpha, score):
            return xp.logsumexp(alpha[:, :, None] + trans, 1) + score, None

        alpha, _ = xp.scan(step, scores[0], scores[1:])
        return xp.sum(xp.logsumexp(alpha, 1))

    return loss, [weights(rng, 24, 24), rng.standard_normal((60, 32, 24), "float32")], []


@workload("batched")
def spiking(rng):
    """Soft leaky integrate-and-fire layer, elementwise in time: batch 32, 256 units, 200 steps."""

    def loss(xp, leak, threshold, v0, currents):
        def step(v, current):
            v = xp.sigmoid(leak) * v + current
            spike = xp.sigmoid(4 * (v - threshold))
            return v * (1 - spike), spike

        _, spikes = xp.scan(step, v0, currents)
        return xp.sum(spikes**2)

    data = [np.zeros((32, 256), "float32"), rng.standard_normal((200, 32, 256), "float32")]
    return loss, [weights(rng, 256), 1 + weights(rng, 256)], data


@workload("mid-size")
def seasonal(rng):
    """Trend and monthly seasons: a Kalman filter with 13 states, 1 observed, 600 steps."""
    a = np.zeros((13, 13))
    a[0, :2] = a[1, 1] = 1
    a[2, 2:], a[3:, 2:-1] = -1, np.eye(10)
    z = np.eye(13)[0] + np.eye(13)[2]

    def loss(xp, q, h, a, z, eye, ys):
        def step(state, y):
            m, p = state
            pz = p @ z
            v, f = y - xp.sum(z * m), xp.sum(z * pz) + h[0]
            m, p = m + pz * (v / f), p - pz[:, None] * pz / f
            return (a @ m, a @ p @ a.T + eye * q), xp.log(f) + v * v / f

        _, terms = xp.scan(step, (0 * z, 10 * eye), ys)
        return 0.5 * xp.sum(terms)

    return (
        loss,
        [rng.uniform(0.01, 0.1, 13), np.ones(1)],
        [a, z, np.eye(13), rng.standard_normal(600)],
    )


@workload("mid-size")
def factors(rng):
    """A dynamic factor model: a Kalman filter with 40 states, 30 observed, 300 steps."""

    def loss(xp, a, c, q, r, m0, p0, ys):
        def step(state, y):
            m, p = state
            cp = c @ p
            v, s = y - c @ m, cp @ c.T + r
            gain = xp.solve(s, cp).T
            nll = xp.logdet(s) + xp.sum(v * xp.solve(s, v))
            p = a @ (p - gain @ cp) @ a.T + q
            return (a @ (m + gain @ v), 0.5 * (p + p.T)), nll

        _, terms = xp.scan(step, (m0, p0), ys)
        return 0.5 * xp.sum(terms)

    a = 0.6 * np.eye(40) + 0.03 * rng.standard_normal((40, 40))
    params = [a, 0.3 * rng.standard_normal((30, 40)), 0.3 * np.eye(40), 0.5 * np.eye(30)]
    return loss, params, [np.zeros(40), np.eye(40), rng.standard_normal((300, 30))]


@workload("mid-size")
def wave(rng):
    """Acoustic waves on a 128 x 128 grid, 500 steps, differentiated for the speed in each cell."""

    def loss(xp, speed, rest, place, pulse):
        def step(state, strength):
            u, before = state
            tall, wide = (
                xp.concatenate([rest[:1], u, rest[:1]]),
                xp.concatenate([rest[:, :1], u, rest[:, :1]], 1),
            )
            curve = tall[:-2] + tall[2:] + wide[:, :-2] + wide[:, 2:] - 4 * u
            after = 2 * u - before + speed**2 * curve + strength * place
            return (after, u), after[120]

        _, traces = xp.scan(step, (rest, rest), pulse)
        return xp.sum(traces**2)

    place, t = np.zeros((128, 128)), (np.arange(500) - 40) / 12
    place[4, 64] = 1
    return (
        loss,
        [rng.uniform(0.45, 0.5, (128, 128))],
        [0 * place, place, (1 - 2 * t * t) * np.exp(-t * t)],
    )


@workload("mid-size")
def neural_ode(rng):
    """A 2-32-32-2 network as a vector field: batch 32, 60 Runge-Kutta steps."""

    def loss(xp, w1, w2, w3, z0, observed):
        def f(z):
            return xp.tanh(xp.tanh(z @ w1) @ w2) @ w3

        def step(z, y, h=0.05):
            k1 = f(z)
            k2 = f(z + h / 2 * k1)
            k3 = f(z + h / 2 * k2)
            z = z + h / 6 * (k1 + 2 * k2 + 2 * k3 + f(z + h * k3))
            return z, xp.sum((z - y) ** 2)

        _, errors = xp.scan(step, z0, observed)
        return xp.sum(errors)

    params = [weights(rng, *shape).astype("float64") for shape in ((2, 32), (32, 32), (32, 2))]
    return loss, params, [rng.standard_normal((32, 2)), rng.standard_normal((60, 32, 2))]


@workload("dense", has_sequence=False)
def mlp(rng):
    """784-256-256-10 perceptron with layer normalisation, batch 128."""

    def loss(xp, w1, w2, w3, x, target):
        for w in (w1, w2):
            z = x @ w
            z = z - xp.sum(z, 1)[:, None] / 256
            z = z / xp.sqrt(xp.sum(z * z, 1)[:, None] / 256 + 1e-5)
            x = z * xp.sigmoid(z)
        z = x @ w3
        return xp.sum(xp.logsumexp(z, 1)) - xp.sum(z * target)

    params = [weights(rng, 784, 256), weights(rng, 256, 256), weights(rng, 256, 10)]
    target = np.eye(10, dtype="float32")[rng.integers(10, size=128)]
    return loss, params, [rng.standard_normal((128, 784), "float32"), target]


@workload("dense", has_sequence=False)
def cnn(rng):
    """Two 3x3 convolutions with pooling on 32x32 images, batch 32."""

    def loss(xp, k1, k2, w, x):
        for k in (k1, k2):
            x = xp.max_pool(xp.tanh(xp.conv(x, k)))
        return xp.sum(xp.logsumexp(x.reshape((32, 64 * 8 * 8)) @ w, 1))

    kernels = [weights(rng, 32, 3, 3, 3), 0.3 * weights(rng, 64, 32, 3, 3)]
    data = [rng.standard_normal((32, 3, 32, 32), "float32")]
    return loss, [*kernels, weights(rng, 4096, 10)], data


@workload("other-shapes")
def gru(rng):
    """GRU: batch 20, 40 inputs, 72 units, 150 steps."""
    n = 72

    def loss(xp, wx, wh, b, h0, xs):
        def step(h, x):
            from_x, from_h = x @ wx + b, h @ wh
            reset = xp.sigmoid(from_x[:, :n] + from_h[:, :n])
            keep = xp.sigmoid(from_x[:, n : 2 * n] + from_h[:, n : 2 * n])
            candidate = xp.tanh(from_x[:, 2 * n :] + reset * from_h[:, 2 * n :])
            h = keep * h + (1 - keep) * candidate
            return h, h

        _, hs = xp.scan(step, h0, xs)
        return xp.sum(hs**2)

    params = [weights(rng, 40, 3 * n), weights(rng, n, 3 * n), weights(rng, 3 * n)]
    data = [np.zeros((20, n), "float32"), rng.standard_normal((150, 20, 40), "float32")]
    return loss, params, data


@workload("other-shapes")
def volatility(rng):
    """Stochastic volatility, 3,000 steps: a Gaussian filter that takes one Newton step a return."""

    def loss(xp, theta, returns):
        level, persistence, noise = theta[0], theta[1], theta[2]

        def step(state, r):
            mean, var = state  # of the log variance of a return
            mean, var = level + persistence * (mean - level), persistence**2 * var + noise**2
            surprise = xp.exp(-mean) * r**2
            shrink, score = 1 + 0.5 * var * surprise, 0.5 * (surprise - 1)
            move = var / shrink * score
            return (mean + move, var / shrink), mean + surprise + xp.log(shrink) - move * score

        _, terms = xp.scan(step, (level, noise**2 / (1 - persistence**2)), returns)
        return 0.5 * xp.sum(terms)

    return loss, [np.array([-0.2, 0.95, 0.25])], [rng.standard_normal(3000)]


@workload("other-shapes")
def hmm_5(rng):
    """`hmm` with 5 states and 3,000 steps."""
    return hmm(rng, n=5, steps=3000)


@workload("other-shapes")
def kalman_3(rng):
    """`kalman` with 3 states, all 3 observed, and 700 steps."""
    return kalman(rng, n=3, observed=3, steps=700)


@workload("other-shapes")
def garch_long(rng):
    """`garch` with 50,000 steps."""
    return garch(rng, steps=50_000)
