"""Discrete Fourier transforms, as in `numpy.fft`, and the short-time transform."""

from symtensor.fft.frequencies import fftfreq, fftshift, ifftshift, rfftfreq
from symtensor.fft.short_time import istft, stft
from symtensor.fft.transforms import (
    fft,
    fft2,
    fftn,
    ifft,
    ifft2,
    ifftn,
    irfft,
    irfft2,
    irfftn,
    rfft,
    rfft2,
    rfftn,
)

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "irfft",
    "irfft2",
    "irfftn",
    "istft",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
    "stft",
]
