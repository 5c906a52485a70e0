"""`cupy.fft`, for the stand-in."""

from types import SimpleNamespace

import numpy as np


def _irfft(a, n, norm):
    if a.imag[..., 0].any() or (n % 2 == 0 and a.imag[..., -1].any()):
        raise ValueError("cuFFT's result is undefined unless the spectrum is that of a real signal")
    return np.fft.irfft(a, n, norm=norm)


def namespace(like_numpy):
    functions = {"fft": np.fft.fft, "ifft": np.fft.ifft, "rfft": np.fft.rfft, "irfft": _irfft}
    return SimpleNamespace(**{name: like_numpy(f, "library") for name, f in functions.items()})
