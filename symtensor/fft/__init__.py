"""Discrete Fourier transforms, as in `numpy.fft`, and the short-time transform."""

from symtensor.fft.frequencies import (
    fftfreq as fftfreq,
    fftshift as fftshift,
    ifftshift as ifftshift,
    rfftfreq as rfftfreq,
)
from symtensor.fft.short_time import istft as istft, stft as stft
from symtensor.fft.transforms import (
    fft as fft,
    fft2 as fft2,
    fftn as fftn,
    ifft as ifft,
    ifft2 as ifft2,
    ifftn as ifftn,
    irfft as irfft,
    irfft2 as irfft2,
    irfftn as irfftn,
    rfft as rfft,
    rfft2 as rfft2,
    rfftn as rfftn,
)
from symtensor.namespace import publish

publish(globals())
