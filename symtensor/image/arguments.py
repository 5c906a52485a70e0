"""Checks of the arguments that image operators share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symtensor.expr import size as sizes
from symtensor.expr.arranging import as_dim
from symtensor.expr.leaves import as_expr
from symtensor.expr.markers import resize
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.promotion import promoted
from symtensor.expr.size import Dim, Shape
from symtensor.library.arguments import requiring
from symtensor.library.options import real_floats


def laid_out(value: Any, name: str, layout: str, *ranks: int) -> Expr:
    """The argument `name`, which has one of some ranks."""
    x = as_expr(value)
    if x.ndim not in ranks:
        raise located(ValueError, f"{name} must be {layout}, not {describe(x)}")
    return x


def images(value: Any, name: str = "x") -> Expr:
    """Real floats (N, C, H, W)."""
    return real_floats(laid_out(value, name, "(N, C, H, W)", 4), name)


def shaped(value: Any, name: str, shape: Sequence[Dim | None], layout: str) -> Expr:
    """The argument `name` with the sizes of `shape`, where None stands for any."""
    x = laid_out(value, name, layout, len(shape))
    wanted = tuple(own if dim is None else dim for own, dim in zip(x.shape, shape, strict=True))
    return resize(x, wanted, f"{name} must be {layout}, unlike {describe(x)}")


def common_floats(**arrays: Expr) -> list[Expr]:
    """Arguments in their common dtype, as real floats."""
    for name, x in arrays.items():
        real_floats(x, name)
    return promoted(*arrays.values(), 1.0)[:-1]


def items_of(value: Any) -> list[Any] | None:
    """The items of a sequence or a vector, or None for a single value."""
    is_vector = isinstance(value, np.ndarray | Expr) and value.ndim > 0
    return list(value) if is_vector or isinstance(value, tuple | list) else None


def extents(items: Sequence[Any], name: str) -> Shape:
    """Sizes, fixed or not, that the argument `name` gives."""
    try:
        dims = tuple(map(as_dim, items))
    except TypeError:
        raise located(TypeError, f"{name} must hold ints or sizes, not {items!r:.60}") from None
    if any(isinstance(dim, int) and dim < 0 for dim in dims):
        raise located(ValueError, f"{name} cannot be negative, but is {dims}")
    return dims


def with_pixels(x: Expr, axes: Sequence[int], needed: Dim) -> Expr:
    """`x`, provided that these axes are not empty, unless no elements are `needed`."""
    context = f"x, {describe(x)}, has no pixels to read"
    for axis in axes:
        x = requiring(x, x.shape[axis], sizes.minimum(needed, 1), context)
    return x
