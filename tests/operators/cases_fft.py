"""Fourier transforms against PyTorch's, which have NumPy's meaning."""

import numpy as np

import symtensor as st
from tests.helpers import normal
from tests.helpers.pytorch import torch
from tests.operators.harness import Case


def waves(*shape):
    return normal(1, *shape) + 1j * normal(2, *shape)


def transform(name, value, *arguments, sample=False):
    return Case(
        f"st.fft.{name}",
        lambda a: getattr(st.fft, name)(a, *arguments),
        lambda a: getattr(torch.fft, name)(a, *arguments),
        (value,),
        label=" ".join(map(str, [value.dtype, *value.shape, *arguments])),
        sample=sample,
    )


def short_time(name, value, n_fft, *lengths, window=None, **options):
    theirs = {"return_complex": True} if name == "stft" else {}
    is_array = isinstance(window, np.ndarray)

    def ours(x, weights=window):
        return getattr(st.fft, name)(x, n_fft, *lengths, window=weights, **options)

    def oracle(x, weights=None):
        if weights is None:
            make = getattr(torch, f"{window}_window") if window else torch.ones
            weights = make(lengths[1] if lengths[1:] else n_fft, dtype=torch.float64)
        return getattr(torch, name)(x, n_fft, *lengths, window=weights, **options, **theirs)

    label = " ".join(map(str, [n_fft, *lengths, "array" if is_array else window, *options]))
    return Case(f"st.fft.{name}", ours, oracle, (value, window) if is_array else (value,), label)


WINDOW = np.array([0.3, 0.9, 1.0, 0.7, 0.4])

CASES = [
    transform("fft", waves(2, 6), sample=True),
    transform("fft", normal(0, 5, 2), 7, 0, "ortho"),
    transform("fft", waves(67), None, -1, "forward"),
    transform("ifft", waves(2, 5)),
    transform("ifft", waves(7, 2), 4, 0, "forward"),
    transform("rfft", normal(0, 2, 8)),
    transform("rfft", normal(0, 6, 2), 5, 0, "ortho"),
    transform("irfft", waves(2, 4), sample=True),
    transform("irfft", waves(3, 2), 7, 0, "forward"),
    transform("irfft", waves(5), 4, -1, "ortho"),
    transform("fftn", waves(2, 3, 2)),
    transform("fftn", normal(0, 2, 3, 4), (3, 2), (0, 2), "ortho"),
    transform("ifftn", waves(2, 3, 2), (4, 2)),
    transform("ifftn", waves(3, 4), None, (0,), "forward"),
    short_time("stft", normal(0, 2, 11), 4),
    short_time("stft", normal(0, 14), 8, 3, 5, window=WINDOW, pad_mode="constant"),
    short_time("stft", normal(0, 2, 12), 7, 2, 4, window="hann", center=False, normalized=True),
    short_time("stft", normal(0, 2, 7), 5, 2, window="hamming", pad_mode="replicate"),
    short_time("istft", waves(2, 3, 4), 4),
    short_time("istft", waves(5, 4), 8, 3, 5, window=WINDOW, length=10),
    short_time("istft", waves(4, 4), 7, 2, window="hann", normalized=True),
    short_time("istft", waves(2, 4, 3), 6, 3, window="hamming", center=False),
]
