"""Products in which the zeros of a gradient give zero even against NaN or infinity.

Such a product is first computed as any other. Only if that gives a NaN is it computed again here.
"""

from typing import Any

from ..jit.subroutines import after, inlined, subroutine
from ..tiles.elementwise import isnan, where
from ..tiles.memory import load_lanes, store_lanes
from ..tiles.reductions import reduce_max
from ..tiles.registers import LANES32
from ..tiles.shapes import full


@inlined
def _has_nan(out: Any, stride: int, m: int, n: int) -> bool:
    found = full((LANES32,), False)
    for i in range(m):
        for j in range(0, n, LANES32):
            found = found | isnan(load_lanes(out, i * stride + j, LANES32, n - j))
    return reduce_max(found, (0,))


@inlined
def _add_row(out: Any, x: Any, row: Any, stride: int, n: int, side: int) -> None:
    for j in range(0, n, LANES32):
        if stride == 1:
            y = load_lanes(row, j, LANES32, n - j)
        else:
            y = load_lanes(row, j * stride, LANES32, n - j, stride)
        factor = where((y == 0.0) & (side == 1), y, x)
        store_lanes(out, j, load_lanes(out, j, LANES32, n - j) + factor * y, n - j)


@subroutine
def absorb_zeros(
    out: Any, out_rows: int, a: Any, a_rows: int, a_columns: int,
    b: Any, b_rows: int, b_columns: int, m: int, n: int, k: int, side: int,
) -> None:  # fmt: skip
    """Mend the product a[m, k] @ b[k, n] in `out`, for the zeros of `a` (side 0) or `b` (1).

    Each matrix comes with the strides of its rows and columns. Those of `out` are contiguous.
    """
    if not _has_nan(out, out_rows, m, n):
        return
    for i in range(m):
        for j in range(n):
            out[i * out_rows + j] = 0
    for p in range(k):
        for i in range(m):
            x = a[i * a_rows + p * a_columns]
            if side or x != 0:
                _add_row(after(out, i * out_rows), x, after(b, p * b_rows), b_columns, n, side)
