"""The recipe of Fourier transforms."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from symtensor import costs
from symtensor.codegen.ir import Recipe, Scratch
from symtensor.expr.dtypes import FLOAT64, DType
from symtensor.expr.primitives.fourier import FourierOfPairs
from symtensor.expr.size import Shape, estimate


def _for_fourier(op: FourierOfPairs, shape: Shape, dtype: DType) -> Recipe:
    n, is_inverse = op.length, op.kind.startswith("i")
    divides = op.norm == ("backward" if is_inverse else "forward")
    has_small_factors = isinstance(n, int) and pow(2 * 3 * 5 * 7 * 11 * 13, 64, n) == 0
    fits_a_kernel = has_small_factors and estimate(n) <= costs.GPU_FOURIER_IN_KERNEL
    return Recipe(
        "fourier_rows",
        settings=(n, "rfft" in op.kind, is_inverse, 1 if op.norm == "ortho" else 2 * divides),
        cost=n * estimate(n).bit_length(),
        cpu_scratch=(
            Scratch("fft_work", dtype, (8 if has_small_factors else 33) * n),
            Scratch("fft_roots", FLOAT64, 1026),
        ),
        grain=costs.FEWEST_FOURIER_ROWS,
        cuda_scratch=(Scratch("fft_work", dtype, 6 * n),) if fits_a_kernel else None,
    )


RECIPES: dict[type, Callable[[Any, Shape, DType], Recipe]] = {FourierOfPairs: _for_fourier}
