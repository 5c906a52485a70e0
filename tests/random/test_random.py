"""st.random: the cipher, distributions at fixed seeds, gradients of gamma draws, and errors."""

import numpy as np
import pytest
from scipy import special, stats

import symtensor as st
from symtensor.expr.primitives.maths import threefry
from symtensor.random.gamma_slope import LogGammaDraw
from tests.helpers import assert_close, plain_random as plain
from tests.helpers.cuda.fixtures import cupy, emulated  # noqa: F401
from tests.helpers.cuda.running import on_host

R = st.random
KEY, MANY = R.key(2024), 40_000
#: A correct sampler fails one of the hundred tests below at one seed in a hundred.
LEVEL = 1e-4

#: Random123's known answers for Threefry-2x32-20: key, counter and block, with word 0 low.
KNOWN = np.array(
    [
        [0, 0, 0x99BA4EFE_6B200159],
        [2**64 - 1, 2**64 - 1, 0xBB002BE7_1CB996FC],
        [0x03707344_13198A2E, 0x85A308D3_243F6A88, 0x483DF7A0_C4923A9C],
    ],
    "uint64",
)


def value(x):
    return st.function([], x, backend="numpy")()


def assert_follows(draws, law):
    assert stats.kstest(np.ravel(draws).astype(float), law.cdf).pvalue > LEVEL


def assert_frequencies(draws, probabilities):
    """Rare values are pooled, and impossible ones must not occur."""
    counts = np.bincount(np.ravel(draws), minlength=len(probabilities))
    expected = np.asarray(probabilities) * counts.sum()
    assert not counts[expected == 0].any()
    is_rare = expected < 10
    pooled = [np.r_[x[~is_rare], x[is_rare].sum() + 10] for x in (counts, expected)]
    assert stats.chisquare(*pooled).pvalue > LEVEL


def check_streams(backend, to_host=lambda x: x):
    words, seed = st.matrix("words", "n", 3, "uint64"), st.scalar("seed", "int32")
    key = R.key(seed)
    exact = [
        *(R.split(key, 70), R.fold_in(key, seed), R.uniform(key), R.uniform(key, size=(3, 37))),
        *(R.uniform(key, size=70, dtype="float32"), R.integers(key, -(2**63), 2**62, size=70)),
        *(R.integers(key, 10, size=5), R.bernoulli(key, 0.3, 70)),
    ]
    rounded = [R.normal(key, size=70, dtype="float32"), R.exponential(key, size=70)]
    outputs = [threefry(words[:, 0], words[:, 1]), exact, rounded]
    found = to_host(st.function([words, seed], outputs, backend=backend)(KNOWN, -3))
    wanted = st.function([words, seed], outputs, backend="numpy")(KNOWN, -3)
    np.testing.assert_array_equal([found[0], wanted[0]], [KNOWN[:, 2]] * 2)
    for ours, reference in zip(found[1], wanted[1], strict=True):
        np.testing.assert_array_equal(ours, reference, strict=True)
    for ours, reference in zip(found[2], wanted[2], strict=True):
        assert_close(ours, reference, 10 * np.finfo(ours.dtype).eps)


@pytest.mark.parametrize("backend", ["python", "numba"])
def test_streams_on_the_cpu(backend):
    check_streams(backend)


@pytest.mark.extended
def test_streams_on_cuda(cupy):  # noqa: F811
    check_streams("cupy", on_host)


def test_the_oracle_knows_the_answers_too():
    assert [plain.threefry(*row[:2]) for row in KNOWN.tolist()] == KNOWN[:, 2].tolist()


def test_keys():
    seeds = [0, 1, -1, 2**32, 2**63, 2**64, 2**64 + 1, 2**200, -(2**70)]
    assert len({int(value(R.key(seed))) for seed in seeds}) == len(seeds)
    assert value(R.key(np.int8(-3))) == value(R.key(-3))
    assert value(R.fold_in(KEY, 3)) == value(R.split(KEY, 4))[3]
    assert value(R.split(KEY, 0)).shape == (0,)


def test_related_keys_give_unrelated_draws():
    keys = [KEY, *R.split(KEY), R.fold_in(KEY, -1), R.key(2025), R.split(R.split(KEY)[0])[0]]
    draws = np.array([value(R.uniform(key, size=MANY)) for key in keys])
    draws = np.vstack([draws, np.roll(draws[0], 1), value(R.split(KEY, MANY)) / 2**64])
    assert abs(np.corrcoef(draws) - np.eye(len(draws))).max() < 4.5 / np.sqrt(MANY)
    assert_follows(value(st.vmap(lambda s: R.normal(R.key(s)))(st.arange(MANY))), stats.norm)


def test_a_key_can_be_carried_and_kept():
    state = st.shared(value(KEY))

    def step(key, _):
        key, own = R.split(key)
        return key, R.normal(own)

    last, draws = st.scan(step, state, length=3)
    f = st.function([], draws, updates={state: last}, backend="python")
    assert_close(np.r_[f(), f()], value(st.scan(step, KEY, length=6)[1]))


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(
    ("name", "parameters", "law"),
    [
        ("uniform", (-1, 3), stats.uniform(-1, 4)),
        ("normal", (2, 3), stats.norm(2, 3)),
        ("exponential", (2,), stats.expon(0, 2)),
        *(("gamma", (a, 2), stats.gamma(a, 0, 2)) for a in (0.1, 0.9, 1, 3.5, 1e4)),
        *(("beta", pair, stats.beta(*pair)) for pair in [(0.5, 0.5), (2, 7), (0.2, 300)]),
    ],
)
def test_continuous_distributions(name, parameters, law, dtype):
    draws = value(getattr(R, name)(KEY, *parameters, size=(MANY // 4, 4), dtype=dtype))
    assert draws.dtype == dtype
    assert_follows(draws, law)


def test_float32_draws_do_no_float64_work():
    key = st.scalar("key", "uint64")
    draws = [draw(key, size=100, dtype="float32") for draw in (R.uniform, R.normal, R.exponential)]
    source = st.emit([key], [*draws, R.categorical(key, draws[0])])
    assert "float64" not in source


def test_extreme_gamma_shapes():
    assert_follows((value(R.gamma(KEY, 1e20, size=MANY)) - 1e20) / 1e10, stats.norm)
    tiny, law = value(R.gamma(KEY, 1e-3, size=MANY)), stats.gamma(1e-3)
    edges = [1e-300, 1e-100, 1e-10, 0.1]
    assert_frequencies(np.searchsorted(edges, tiny), np.diff(np.r_[0, law.cdf(edges), 1]))
    limits = value(R.gamma(KEY, [0, 1e-300, 1e300, np.inf, np.nan]))
    np.testing.assert_allclose(limits, [0, 0, 1e300, np.inf, np.nan], 1e-12)
    assert_frequencies(value(R.beta(KEY, 1e-200, 3e-200, MANY)).astype(int), [0.75, 0.25])


def gamma_slopes(a, z):
    shape = st.vector("shape")
    first = st.grad(st.exp(LogGammaDraw()(shape, st.log(z))).sum(), shape)
    return st.function([shape], [first, st.grad(first.sum(), shape)], backend="numpy")(a)


@pytest.mark.parametrize("a", [0.05, 0.5, 1.0, 2.7, 3.3, 10.0, 80.0, 3e3])
def test_a_gamma_draw_moves_with_its_quantile(a):
    tails, step = np.array([1e-12, 1e-4, 0.03, 0.3, 0.5]), 2e-3 * a

    def quantiles(a):
        return np.r_[special.gammaincinv(a, tails), special.gammainccinv(a, tails)]

    z, logs = quantiles(a), np.log([quantiles(a + i * step) for i in range(-3, 4)])
    slope = np.array([-1, 9, -45, 0, 45, -9, 1]) @ logs / (60 * step)
    curve = np.array([2, -27, 270, -490, 270, -27, 2]) @ logs / (180 * step**2)
    first, second = gamma_slopes(np.full(10, a), z)
    np.testing.assert_allclose(first, z * slope, 1e-9)
    np.testing.assert_allclose(second / z, slope**2 + curve, 1e-6, 1e-7 / a**2)


@pytest.mark.parametrize("a", [9e5, 2e6, 1e12])
def test_gamma_slopes_at_huge_shapes(a):
    w = np.array([-3.0, -0.5, 1.0, 4.0])
    cubic = (w**3 - 7 * w) / 36
    first, second = gamma_slopes(np.full(4, a), a + w * a**0.5 + (w * w - 1) / 3 + cubic / a**0.5)
    np.testing.assert_allclose(first, 1 + w / 2 / a**0.5 - cubic / 2 / a**1.5, 1e-10)
    np.testing.assert_allclose(second, -w / 4 / a**1.5, 1e-4)


def test_gradients_are_finite_where_draws_underflow():
    a = st.vector("a")
    first = [st.grad(x.sum(), a) for x in (R.gamma(KEY, a), R.beta(KEY, a + 1e-300, 1))]
    second = [st.grad(x.sum(), a) for x in first]
    found = st.function([a], first + second, backend="numpy")([0, 1e-200, 1e-30, 1e-8])
    np.testing.assert_array_equal(found, 0)


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [
        (-3, 4, "int8"),
        (0, 2, "bool"),
        (0, 3 * 2**30, "uint32"),
        (-(2**63), 2**63, "int64"),
        (-(2**63), 2**62, "int64"),
        (2**62, 2**64, "uint64"),
    ],
)
def test_integers_are_uniform_in_their_high_and_low_digits(low, high, dtype):
    draws = value(R.integers(KEY, low, high, MANY, dtype=dtype))
    assert draws.dtype == dtype
    offsets, span = np.array([x - low for x in draws.tolist()], object), high - low
    bins = min(span, 12)
    for digits in (offsets * bins // span, offsets % bins):
        assert_frequencies(digits.astype(int), np.full(bins, 1 / bins))


@pytest.mark.parametrize(
    ("n", "p"),
    [(1, 0.3), (19, 0.5), (20, 0.5), (40, 0.9), (300, 0.96), (5000, 0.3), (10**15, 4e-15)],
)
def test_binomial_frequencies(n, p):
    expected = stats.binom(n, p).pmf(np.arange(min(n, 5000) + 1))
    assert_frequencies(value(R.binomial(KEY, n, p, MANY)), expected)


def test_extreme_binomials():
    draws = value(R.binomial(KEY, 2**62, 0.25, MANY))
    assert_follows((draws - 2**60) / np.sqrt(2**62 * 3 / 16), stats.norm)
    assert_frequencies(draws % 4, [0.25] * 4)
    largest = 2**63 - 1
    certain = R.binomial(KEY, [0, 7, 7, largest, largest], [0.5, 0, 1, 0, 1])
    assert value(certain).tolist() == [0, 0, 7, 0, largest]


def test_bernoulli():
    assert_frequencies(value(R.bernoulli(KEY, 0.2, MANY)).astype(int), [0.8, 0.2])
    assert (value(R.bernoulli(KEY, [0, 1], (1000, 2))) == [False, True]).all()


P = np.array([0.5, 0.0, 0.3, 0.2, 0.0])


def for_many_keys(draw):
    return value(st.vmap(draw)(R.split(KEY, MANY)))


def test_choice_with_replacement():
    assert_frequencies(value(R.choice(KEY, 5, MANY)), [0.2] * 5)
    assert_frequencies(value(R.choice(KEY, 5, MANY, p=P.astype("float32"))), P)
    assert value(R.choice(KEY, [4.5])) == 4.5
    assert value(R.choice(KEY, np.zeros((0, 2)), 0)).shape == (0, 2)


@pytest.mark.parametrize("p", [None, P])
def test_choice_without_replacement_draws_in_turn(p):
    pairs = for_many_keys(lambda key: R.choice(key, 5, 2, replace=False, p=p))
    first = np.full(5, 0.2) if p is None else p
    assert_frequencies(
        pairs @ [5, 1], (np.outer(first / (1 - first), first) * (1 - np.eye(5))).ravel()
    )


def test_permutations_are_equally_likely():
    codes = for_many_keys(lambda key: R.permutation(key, 3)) @ [9, 3, 1]
    assert_frequencies(codes, np.isin(np.arange(27), [5, 7, 11, 15, 19, 21]) / 6)
    shuffled = value(R.permutation(KEY, np.arange(12).reshape(2, 6), axis=1))
    assert sorted(shuffled[0]) == list(range(6)) and (shuffled[1] == shuffled[0] + 6).all()


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_categorical(dtype):
    logits = np.log(P, out=np.full(5, -np.inf), where=P > 0).astype(dtype)
    assert_frequencies(value(R.categorical(KEY, np.tile(logits, (MANY, 1)))), P)
    huge = np.array([1e30, -1e30, 1e30], dtype)
    assert_frequencies(for_many_keys(lambda key: R.categorical(key, huge)), [0.5, 0, 0.5])


@pytest.mark.parametrize("backend", ["numpy", "python"])
def test_empty_draws(backend):
    x = st.vector("x", "n")
    draws = [R.normal(KEY, x), R.gamma(KEY, x), R.binomial(KEY, 3, x), R.permutation(KEY, x)]
    draws += [R.choice(KEY, x, x.shape, replace) for replace in (True, False)]
    assert {y.shape for y in st.function([x], draws, backend=backend)(np.zeros(0))} == {(0,)}


#: Each draw, a value of its parameter that it must refuse, and the name in the error.
REFUSED = [
    (lambda x: R.uniform(KEY, 1, x), 0.5, "high"),
    (lambda x: R.uniform(KEY, 1, x), np.inf, "high"),
    (lambda x: R.normal(KEY, 0, x), [1, -1.0], "scale"),
    (lambda x: R.exponential(KEY, x), -1.0, "scale"),
    (lambda x: R.gamma(KEY, x), -1.0, "shape"),
    (lambda x: R.gamma(KEY, 1, x), -1.0, "scale"),
    (lambda x: R.beta(KEY, x, 1), 0.0, "a must"),
    (lambda x: R.beta(KEY, 1, x), -1.0, "b must"),
    (lambda x: R.integers(KEY, x, 3), 3, "low must be below high"),
    (lambda x: R.integers(KEY, x), 0, "low"),
    (lambda x: R.integers(KEY, 0, x, dtype="uint8"), 257, "high"),
    (lambda x: R.integers(KEY, x, 5, dtype="uint8"), -1, "low"),
    (lambda x: R.binomial(KEY, x, 0.5), -1, "n must"),
    (lambda x: R.binomial(KEY, 3, x), np.nan, "p must"),
    (lambda x: R.bernoulli(KEY, x), 1.5, "p must"),
    (lambda x: R.choice(KEY, 2, p=x), [0.5, 0.6], "p must"),
    (lambda x: R.choice(KEY, 2, p=x), [1.5, -0.5], "p must"),
    (lambda x: R.choice(KEY, 3, p=x), [0.5, 0.5], "p must"),
    (lambda x: R.choice(KEY, 2, 2, False, x), [1.0, 0.0], "p has fewer"),
    (lambda x: R.choice(KEY, x, 3, False), [1.0, 2.0], "size"),
    (lambda x: R.choice(KEY, x), [], "a cannot"),
    (lambda x: R.categorical(KEY, x), [-np.inf, -np.inf], "logits"),
    (lambda x: R.categorical(KEY, x), [0, np.nan], "logits"),
    (lambda x: R.categorical(KEY, x), [], "logits"),
    (lambda x: R.normal(KEY, x, size=3), [1.0, 2.0], "loc"),
]


@pytest.mark.parametrize(("draw", "wrong", "name"), REFUSED)
def test_bad_parameters(draw, wrong, name):
    with pytest.raises(ValueError, match=name):
        draw(wrong)
    x = st.tensor("x", ("n",) * np.ndim(wrong), np.asarray(wrong).dtype)
    for backend in ("numpy", "python"):
        with pytest.raises(ValueError, match=name):
            st.function([x], draw(x), backend=backend)(wrong)


@pytest.mark.parametrize(
    ("build", "name"),
    [
        (lambda: R.normal(0), "key"),
        (lambda: R.normal(np.random.default_rng(0)), "key"),
        (lambda: R.normal(st.scalar("seed", "int64")), "key"),
        (lambda: R.normal(R.split(KEY)), "key"),
        (lambda: R.key(1.5), "seed"),
        (lambda: R.key(None), "seed"),
        (lambda: R.key([1, 2]), "seed"),
        (lambda: R.fold_in(KEY, 0.5), "data"),
        (lambda: R.split(KEY, 2.5), "num"),
        (lambda: R.normal(KEY, size=st.scalar("n", "int64")), "size"),
        (lambda: R.normal(KEY, 1j), "loc"),
        (lambda: R.normal(KEY, dtype="int64"), "dtype"),
        (lambda: R.integers(KEY, 5, dtype="float64"), "dtype"),
        (lambda: R.integers(KEY, 0, 2.5), "high"),
        (lambda: R.binomial(KEY, 2.5, 0.5), "n must"),
        (lambda: R.choice(KEY, 2.5), "a: "),
    ],
)
def test_wrong_types(build, name):
    with pytest.raises(TypeError, match=name):
        build()
