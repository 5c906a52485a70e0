"""Fourier transforms of rows by cuFFT."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

_NORMS = ("backward", "ortho", "forward")
_KEPT_PLANS = 16


def fourier_for_one_stream() -> Callable[..., None]:
    """The routine `fourier_rows`, with plans of its own.

    A plan holds scratch memory, and CuPy's cache would hand one plan to several streams at once.
    """
    return functools.partial(_fourier_rows, functools.lru_cache(_KEPT_PLANS)(_new_plan))


def _new_plan(cupy: Any, n: int, kind: str, rows: int) -> Any:
    cufft = cupy.cuda.cufft
    return cufft.Plan1d(n, getattr(cufft, f"CUFFT_{kind}"), rows)


def _fourier_rows(
    plan: Callable[..., Any],
    cupy: Any,
    out: Any,
    x: Any,
    n: int,
    is_real: bool,
    is_inverse: bool,
    half_powers: int,
) -> None:
    """Transform each row of `x` into that of `out`, and divide by n**(half_powers / 2)."""
    pairs = np.result_type(x.dtype, np.complex64)
    norm = _NORMS[2 - half_powers if is_inverse else half_powers]
    real, paired = ("R", "C") if x.dtype == np.float32 else ("D", "Z")
    signal = real if is_real else paired
    with plan(cupy, n, f"{paired}2{signal}" if is_inverse else f"{signal}2{paired}", x.shape[0]):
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
