"""Routines over stacks that the GPU's driver runs with CuPy's own functions.

Each takes CuPy, the result and the operand with a row for each problem, and its recipe's settings.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from symtensor.runtime.cuda import unsymmetric
from symtensor.runtime.cuda.decompositions import eigh_stack, qr_stack, svd_stack
from symtensor.runtime.cuda.fourier import fourier_for_one_stream


def _argsort_rows(cupy: Any, order: Any, x: Any, n: int) -> None:
    order[...] = cupy.argsort(x, axis=-1)


def routines_for_one_stream() -> dict[str, Callable[..., None]]:
    """The routines by name."""
    return {
        "argsort_rows": _argsort_rows,
        "eigh_stack": eigh_stack,
        "fourier_rows": fourier_for_one_stream(),
        "qr_stack": qr_stack,
        "svd_stack": svd_stack,
        **unsymmetric.ROUTINES,
    }
