"""Checks of the arguments that image operators share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from symtensor.arguments.dtypes import as_float
from symtensor.arguments.shapes import laid_out, requiring
from symtensor.expr import size as sizes
from symtensor.expr.node import Expr, describe
from symtensor.expr.size import Dim


def images(value: Any, name: str = "x") -> Expr:
    """Real floats (N, C, H, W)."""
    return as_float(laid_out(value, name, "(N, C, H, W)", 4), name)


def with_pixels(x: Expr, axes: Sequence[int], needed: Dim) -> Expr:
    """`x`, provided that these axes are not empty, unless no elements are `needed`."""
    context = f"x, {describe(x)}, has no pixels to read"
    for axis in axes:
        x = requiring(x, x.shape[axis], sizes.minimum(needed, 1), context)
    return x
