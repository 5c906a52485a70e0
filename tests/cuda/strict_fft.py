"""`cupy.fft`, for the stand-in."""

from types import SimpleNamespace

import numpy as np


def namespace(like_numpy):
    names = ("fft", "ifft", "rfft", "irfft")
    return SimpleNamespace(**{name: like_numpy(getattr(np.fft, name), "library") for name in names})
