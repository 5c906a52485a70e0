"""The uncompiled twin of `fft/transforms.py`."""

from typing import Final

import numpy as np

from .kernels import Place, shaped

_NORMS: Final = ("backward", "ortho", "forward")


def fourier_rows(
    out: Place,
    x: Place,
    work: Place,
    exact: Place,
    count: int,
    n: int,
    is_real: bool,
    is_inverse: bool,
    half_powers: int,
) -> None:
    """Transform signals of length n, or their spectra, and divide by n**(half_powers / 2)."""
    pairs = np.result_type(x[0].dtype, np.complex64)
    signal, spectrum = (out, x) if is_inverse else (x, out)
    signals = shaped(signal, count, n) if is_real else shaped(signal, count, 2 * n).view(pairs)
    spectra = shaped(spectrum, count, 2 * (n // 2 + 1 if is_real else n)).view(pairs)
    if is_inverse:
        inverse = np.fft.irfft if is_real else np.fft.ifft
        signals[...] = inverse(spectra, n, norm=_NORMS[2 - half_powers])
    else:
        forward = np.fft.rfft if is_real else np.fft.fft
        spectra[...] = forward(signals, n, norm=_NORMS[half_powers])
