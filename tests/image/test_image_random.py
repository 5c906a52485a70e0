"""What the random image operators choose, read from images of positions, and how often."""

import numpy as np
import pytest
from scipy import stats

import symtensor as st
from tests.helpers import assert_close, assert_equal, normal
from tests.operators.cases_image import shift

image = st.image
KEY, SAMPLES = st.random.key(3), 4000
#: Keys are fixed, so a test that passes once always does.
UNLIKELY = 1e-4


def copies(x, n=SAMPLES):
    return np.broadcast_to(x, (n, *x.shape))


def assert_frequencies(choices, probabilities):
    counts = np.bincount(choices.ravel(), minlength=len(probabilities))
    assert stats.chisquare(counts, np.asarray(probabilities) * choices.size).pvalue > UNLIKELY


def assert_uniform(values, low, high):
    assert low - 1e-6 <= values.min() <= values.max() <= high + 1e-6
    assert stats.kstest(values.ravel(), stats.uniform(low, high - low).cdf).pvalue > UNLIKELY


def assert_uncorrelated(*draws):
    assert abs(np.corrcoef(draws) - np.eye(len(draws))).max() < 4.5 / len(draws[0]) ** 0.5


def which(results, candidates):
    """For each result, the one candidate that it equals."""
    matches = np.array([(results == x).reshape(len(results), -1).all(1) for x in candidates])
    assert (matches.sum(0) == 1).all()
    return matches.argmax(0)


def test_every_crop_is_equally_likely():
    x = np.arange(40, dtype="uint8").reshape(2, 4, 5)
    y = image.random_crop(KEY, copies(x), (2, 2)).eval({})
    assert y.dtype == x.dtype
    windows = [x[:, i : i + 2, j : j + 2] for i, j in np.ndindex(3, 4)]
    assert_frequencies(which(y, windows), [1 / 12] * 12)


def test_axes_flip_independently():
    x = np.arange(12).reshape(2, 2, 3)
    y = image.random_flip(KEY, copies(x), (2, -1), p=0.2).eval({})
    flips = [np.flip(x, axes) for axes in [(), 1, 2, (1, 2)]]
    assert_frequencies(which(y, flips), [0.64, 0.16, 0.16, 0.04])


@pytest.mark.parametrize("options", [{}, {"mode": "constant", "fill_value": -1}, {"mode": "wrap"}])
def test_every_shift_is_equally_likely(options):
    x = np.arange(40).reshape(2, 4, 5)
    y = image.random_shift(KEY, copies(x), (1, 2), **options).eval({})
    shifted = [shift(x, (i - 1, j - 2), **options) for i, j in np.ndindex(3, 5)]
    assert_frequencies(which(y, shifted), [1 / 15] * 15)


def erased(shape, **options):
    return image.random_erase(KEY, np.zeros(shape), fill=(2, 5), **options).eval({})


def test_an_erased_rectangle_lies_anywhere_and_holds_noise():
    y = erased((SAMPLES, 2, 5, 4), p=0.75, area=(0.35, 0.35), ratio=(1.5, 1.5))
    masks = [np.pad(np.ones((3, 2)), [(i, 2 - i), (j, 2 - j)]) for i, j in np.ndindex(3, 3)]
    assert_frequencies(which(y > 0, [*masks, 0]), [0.75 / 9] * 9 + [0.25])
    assert_uniform(y[y > 0], 2, 5)
    assert np.unique(y).size == np.count_nonzero(y) + 1


def test_the_sides_of_an_erased_rectangle():
    mask = erased((SAMPLES, 1, 10, 16), p=1)[:, 0] > 0
    heights, widths = mask.any(2).sum(1), mask.any(1).sum(1)
    assert_equal(mask.sum((1, 2)), heights * widths)
    rng = np.random.default_rng(0)
    a, r = 160 * rng.uniform(0.02, 0.4, 10**5), rng.uniform(0.3, 3.3333, 10**5)
    h, w = np.minimum(np.sqrt(a * r) // 1, 10), np.sqrt(a / r) // 1
    for found, wanted in ((heights, h * (w > 0)), (widths, w * (h > 0)), (heights * widths, h * w)):
        assert stats.ks_2samp(found, wanted).pvalue > UNLIKELY


def test_each_channel_has_count_chances():
    options = {"area": (4, 4), "ratio": (1, 1), "count": 2, "per_channel": True}
    is_erased = erased((SAMPLES, 2, 2, 2), **options).all((2, 3))
    assert_frequencies(is_erased @ [1, 2], np.array([1, 3, 3, 9]) / 16)


SIDE, OUT, PADDING = 41, (6, 8), (-15, -14)


def read_positions(**options):
    """Rows and columns (N, OH, OW). The negative padding keeps them from being clamped."""
    ramps = copies(np.indices((SIDE, SIDE)), 500)
    y = image.augment(KEY, ramps, OUT, padding=PADDING, **options).eval({})
    assert 0 < y.min() < y.max() < SIDE - 1
    return y[:, 0], y[:, 1]


def test_augment_follows_its_formula_with_independent_draws():
    rows, columns = read_positions(
        scale=(1.2, 3), angle=0.7, aspect_ratio=1.5, distortion=0.3, flip_lr=True, flip_ud=True
    )
    (oh, ow), (i, j) = OUT, np.indices(OUT)
    p, q = 2 * j / ow - 1, 2 * i / oh - 1
    # By the formula, each coordinate is a linear combination of these five.
    across, down, squared = p * ow / 2, q * oh / 2, p * p + q * q
    basis = np.stack([across, down, across * squared, down * squared, 1 + 0 * p]).reshape(5, -1).T
    row, column = (np.linalg.lstsq(basis, c.reshape(len(c), -1).T)[0] for c in (rows, columns))
    d, t = column[2] / column[0], np.arctan(np.sqrt(-row[0] * column[1] / (row[1] * column[0])))
    fx, fy = np.sign(column[0]), np.sign(row[1])
    t *= np.sign(fy * row[0])
    sx, sy = np.cos(t) / (1 + d) / abs(column[0]), np.cos(t) / (1 + d) / abs(row[1])

    d_, t_, fx_, fy_, sx_, sy_ = (v[:, None, None] for v in (d, t, fx, fy, sx, sy))
    cx, cy, k = (ow - 1) / 2, (oh - 1) / 2, (1 + d_ * squared) / (1 + d_)
    u, v = ((1 + k * p) * ow / 2 - cx) / sx_, ((1 + k * q) * oh / 2 - cy) / sy_
    ox = (columns - fx_ * (u * np.cos(t_) - v * np.sin(t_)) + PADDING[1]) * sx_ - cx
    oy = (rows - fy_ * (u * np.sin(t_) + v * np.cos(t_)) + PADDING[0]) * sy_ - cy
    assert max(np.ptp(ox, (1, 2)).max(), np.ptp(oy, (1, 2)).max()) < 1e-6

    share_x = ox[:, 0, 0] / ((SIDE + 2 * PADDING[1]) * sx - ow)
    share_y = oy[:, 0, 0] / ((SIDE + 2 * PADDING[0]) * sy - oh)
    zoom, aspect = np.log(sx * sy) / 2, np.log(sx / sy)
    assert_uniform(zoom, np.log(1.2), np.log(3))
    assert_uniform(aspect, -np.log(1.5), np.log(1.5))
    assert_uniform(t, -0.7, 0.7)
    assert_uniform(np.log1p(d), -0.3, 0.3)
    assert_uniform(np.r_[share_x, share_y], 0, 1)
    assert_frequencies((fx > 0) + 2 * (fy > 0), [0.25] * 4)
    assert_uncorrelated(zoom, aspect, t, d, fx, fy, share_x, share_y)


@pytest.mark.parametrize(("flag", "axis"), [("flip_lr", -1), ("flip_ud", -2)])
def test_augment_flips_only_what_it_is_asked_to(flag, axis):
    x = normal(0, 2, 3, 5).astype("float32")
    y = image.augment(KEY, copies(x, 400), **{flag: True}).eval({})
    assert_frequencies(which(y, [x, np.flip(x, axis)]), [0.5, 0.5])


@pytest.mark.parametrize("each", ["brightness_each", "contrast_each"])
def test_augment_draws_brightness_and_contrast(each):
    x = copies(np.array([[[0.25, 1.25]]] * 2))
    options = {"brightness": 0.5, "contrast": 3.0, "contrast_center": 0.25, each: True}
    y = image.augment(KEY, x, **options).eval({})[:, :, 0]
    c = y[..., 1] - y[..., 0]
    b, log_c = (y[..., 0] - 0.25) / c, np.log(c)
    assert_uniform(b[:, 0], -0.5, 0.5)
    assert_uniform(log_c[:, 0], -np.log(3), np.log(3))
    own, shared = (b, log_c) if each == "brightness_each" else (log_c, b)
    assert_close(shared[:, 0], shared[:, 1])
    assert_uncorrelated(own[:, 0], own[:, 1], shared[:, 0])


def test_augment_adds_normal_noise_of_a_uniform_deviation():
    y = image.augment(KEY, np.zeros((200, 2, 32, 32), "float32"), noise=0.5).eval({})
    assert y.dtype == "float32"
    y = y.reshape(200, -1)
    deviation = y.std(1)
    assert deviation.max() < 0.54
    assert stats.kstest(deviation, stats.uniform(0, 0.5).cdf).pvalue > UNLIKELY
    assert stats.kstest((y / deviation[:, None]).ravel(), "norm").pvalue > UNLIKELY


def test_options_may_be_scalars():
    x, v = normal(0, 3, 2, 4, 4), st.scalar("v")

    def changed(v):
        options = {"angle": v, "distortion": v, "noise": v, "contrast": v, "scale": (v, 1)}
        y = image.random_erase(KEY, image.augment(KEY, x, **options), v, area=(v, v))
        return image.random_flip(KEY, y, p=v)

    assert_close(changed(v).eval({v: 0.5}), changed(0.5).eval({}))
