"""Draws against their formulas in plain Python. test_random.py checks their distributions."""

import itertools

import numpy as np
from scipy import special, stats

import symtensor as st
from tests.helpers import plain_random as plain
from tests.helpers.pytorch import torch
from tests.operators.harness import Case

R = st.random
SEED = np.int64(7)
ROW, COLUMN = np.array([0.3, -1.2, 2.0]), np.array([[2.5], [4.0]])
SHAPES, OTHER_SHAPES = np.array([0.4, 1.3, 2.5, 9.0, 40.0]), np.array([3.0, 0.7, 1.6, 5.0, 25.0])
TABLE = np.arange(10.0).reshape(2, 5) ** 1.5
P = np.array([1, 5, 0, 7, 3]) / 16
LOGITS = np.array([[0.5, -np.inf, 1.0, 0.0], [2.0, 1.0, -1.0, 1.5], [0.1, 0.2, 0.3, -np.inf]])


def drawn(draw, seed, shape, *parameters):
    return plain.array(draw, plain.key(seed), shape, *parameters)


def noise(draw, seed, shape):
    return torch.from_numpy(drawn(draw, seed, shape))


def at_the_same_quantile(key, shape):
    """Gamma draws as a parabola in `shape`, through SciPy's quantiles for nearby shapes."""
    start = shape.detach().numpy()
    z, step = plain.array(plain.gamma, key, start.shape, start), 3e-3 * start
    near = [special.gammaincinv(start + i * step, special.gammainc(start, z)) for i in range(-3, 4)]
    slope = np.array([-1, 9, -45, 0, 45, -9, 1]) @ near / (60 * step)
    curve = np.array([2, -27, 270, -490, 270, -27, 2]) @ near / (180 * step**2)
    z, slope, curve, change = *map(torch.from_numpy, (z, slope, curve)), shape - shape.detach()
    return z + slope * change + curve * change * change / 2


def plain_beta(seed, a, b):
    p = at_the_same_quantile(plain.child(plain.key(seed), 0), a)
    return p / (p + at_the_same_quantile(plain.child(plain.key(seed), 1), b))


def plain_binomial(key, i, n, p):
    """Inversion for a small mean, and otherwise Hörmann's hat over SciPy's probabilities."""
    if p > 0.5:
        return n - plain_binomial(key, i, n, 1 - p)
    law = stats.binom(n, p)
    if n * p < 10:
        return int(law.ppf(plain.uniform(key, i)))
    b = 1.15 + 2.53 * law.std()
    a = -0.0873 + 0.0248 * b + 0.01 * p
    for attempt in itertools.count():
        u, v = (plain.positive_uniform(plain.child(key, attempt), i, j) for j in (0, 1))
        margin = 0.5 - abs(u - 0.5)
        k = int(np.floor((2 * a / margin + b) * (u - 0.5) + n * p + 0.5))
        hat = (2.83 + 5.1 / b) * law.std() / (a / margin**2 + b) * law.pmf(int((n + 1) * p))
        if v * hat <= law.pmf(k):
            return k


def shuffled(seed, n):
    return sorted(range(n), key=lambda i: plain.block(plain.key(seed), i))


def by_arrival(seed, rates):
    with np.errstate(divide="ignore"):
        return drawn(plain.exponential, seed, rates.shape) / rates


def exact(spelling, ours, oracle, values=(SEED,), **options):
    return Case(spelling, ours, oracle, values, oracle_in="numpy", order=0, **options)


CASES = [
    exact("st.random.key", R.key, lambda s: np.uint64(plain.key(s))),
    exact(
        "st.random.split",
        lambda s, x: (R.split(R.key(s), x.shape[0]), *R.split(R.key(s))),
        lambda s, x: (
            keys := np.array([plain.child(plain.key(s), i) for i in range(len(x))], "uint64"),
            *keys[:2],
        ),
        (SEED, np.arange(5)),
    ),
    Case(
        "st.random.uniform",
        lambda s, low, high: R.uniform(R.key(s), low, high, dtype=low.dtype),
        lambda s, low, high: low + (high - low) * noise(plain.uniform, s, (2, 3)),
        (SEED, ROW, COLUMN),
        named=(True, True, False),
    ),
    Case(
        "st.random.normal",
        lambda s, loc, scale: R.normal(R.key(s), loc, scale, size=(2, *loc.shape)),
        lambda s, loc, scale: loc + scale * noise(plain.normal, s, (2, 3)),
        (SEED, ROW, np.float64(1.5)),
        single=False,
        sample=True,
    ),
    exact(
        "st.random.integers",
        lambda s, low, high: R.integers(R.key(s), low, high),
        lambda s, low, high: drawn(plain.integer, s, (4,), low, high),
        (SEED, np.array([-5, -(2**63), 0, -(2**40)]), np.array([3, 2**63 - 1, 2**32 - 1, 2**50])),
    ),
    exact(
        "st.random.integers",
        lambda s: R.integers(R.key(s), 200, size=(2, 3), dtype="uint8"),
        lambda s: drawn(plain.integer, s, (2, 3), 0, 200).astype("uint8"),
        label="narrow",
    ),
    exact(
        "st.random.binomial",
        lambda s, n, p: R.binomial(R.key(s), n, p),
        lambda s, n, p: drawn(plain_binomial, s, (6,), n, p),
        (SEED, np.array([5, 30, 21, 1000, 10**6, 0]), np.array([0.25, 0.875, 0.5, 0.75, 0.5, 0.5])),
        single=False,
    ),
    Case(
        "st.random.gamma",
        lambda s, shape, scale: R.gamma(R.key(s), shape, scale, dtype=scale.dtype),
        lambda s, shape, scale: scale * at_the_same_quantile(plain.key(s), shape),
        (SEED, SHAPES, np.float64(1.5)),
        tolerance=1e-8,
    ),
    Case(
        "st.random.beta",
        lambda s, a, b: R.beta(R.key(s), a, b, dtype=a.dtype),
        plain_beta,
        (SEED, SHAPES, OTHER_SHAPES),
        tolerance=1e-8,
    ),
    Case(
        "st.random.choice",
        lambda s, a: R.choice(R.key(s), a, (2, 4), axis=1),
        lambda s, a: a[:, drawn(plain.integer, s, (2, 4), 0, 5)],
        (SEED, TABLE),
    ),
    Case(
        "st.random.choice",
        lambda s, a: R.choice(R.key(s), a, 6, p=P, axis=-1),
        lambda s, a: a[:, np.searchsorted(np.cumsum(P), drawn(plain.uniform, s, (6,)), "right")],
        (SEED, TABLE),
        label="weighted",
    ),
    Case(
        "st.random.choice",
        lambda s, a: R.choice(R.key(s), a, 3, replace=False),
        lambda s, a: a[shuffled(s, 5)[:3]],
        (SEED, TABLE.T),
        label="distinct",
    ),
    exact(
        "st.random.choice",
        lambda s, p: R.choice(R.key(s), p.shape[0], (2, 2), replace=False, p=p),
        lambda s, p: np.argsort(by_arrival(s, p))[:4].reshape(2, 2),
        (SEED, P),
        label="distinct and weighted",
    ),
    exact(
        "st.random.categorical",
        lambda s, logits: tuple(R.categorical(R.key(s), logits, axis) for axis in (-1, 0)),
        lambda s, logits: tuple(by_arrival(s, np.exp(logits)).argmin(axis) for axis in (-1, 0)),
        (SEED, LOGITS),
    ),
]
