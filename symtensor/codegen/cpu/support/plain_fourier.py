"""The uncompiled twin of `fourier.py`."""

from .plain_kernel import Place


def fourier_rows(out: Place, x: Place, work: Place, count: int, n: int) -> None:
    """Transform `count` rows."""
    raise NotImplementedError
