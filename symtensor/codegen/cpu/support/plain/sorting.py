"""The uncompiled twin of `tiles/sorting.py`."""

import numpy as np

from .kernels import Place, shaped


def argsort_rows(order: Place, x: Place, work: Place, count: int, n: int) -> None:
    """Write the positions that sort each row, NaN last."""
    shaped(order, count, n)[...] = np.argsort(shaped(x, count, n), kind="stable")
