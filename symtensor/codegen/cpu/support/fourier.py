"""Discrete Fourier transforms of rows."""

from typing import Any

from .subroutines import subroutine


@subroutine
def fourier_rows(out: Any, x: Any, work: Any, count: int, n: int) -> None:
    """Transform `count` rows."""
