"""Fourier transforms of rows by cuFFT."""

from __future__ import annotations

from typing import Any

import numpy as np

_NORMS = ("backward", "ortho", "forward")


def fourier_rows(
    cupy: Any, out: Any, x: Any, n: int, is_real: bool, is_inverse: bool, half_powers: int
) -> None:
    """Transform each row of `x` into that of `out`, and divide by n**(half_powers / 2)."""
    pairs = np.result_type(x.dtype, np.complex64)
    norm = _NORMS[2 - half_powers if is_inverse else half_powers]
    if not is_real:
        transform = cupy.fft.ifft if is_inverse else cupy.fft.fft
        out.view(pairs)[...] = transform(x.view(pairs), norm=norm)
    elif not is_inverse:
        out.view(pairs)[...] = cupy.fft.rfft(x, norm=norm)
    else:
        # NumPy ignores the imaginary parts that a real signal cannot have. cuFFT needs zeros.
        spectra = x.copy()
        for column in [1] if n % 2 else [1, n + 1]:
            spectra[:, column] = 0
        out[...] = cupy.fft.irfft(spectra.view(pairs), n, norm=norm)
