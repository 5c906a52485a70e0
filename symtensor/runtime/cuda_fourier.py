"""Fourier transforms of rows by cuFFT."""

from __future__ import annotations

from typing import Any


def fourier_rows(cupy: Any, out: Any, x: Any, n: int) -> None:
    """Transform each row of `x` into that of `out`."""
    raise NotImplementedError
