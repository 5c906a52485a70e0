"""Products that pair and sum axes."""

from __future__ import annotations

from typing import Any

from symtensor.expr.arranging import axes_of, ravel
from symtensor.expr.leaves import as_expr
from symtensor.expr.markers import resize
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.promotion import common_dim
from symtensor.expr.shapes import reshaped, transposed
from symtensor.expr.size import count


def tensordot(a: Any, b: Any, axes: Any = 2) -> Expr:
    """Sums of products over the last `axes` axes of `a` and the first of `b`, or over two lists."""
    x, y = as_expr(a), as_expr(b)
    if not isinstance(axes, tuple | list):
        axes = (list(range(-axes, 0)), list(range(axes)))
    summed_x, summed_y = (axes_of(*pair) for pair in zip((x, y), axes, strict=True))

    def context() -> str:
        return f"cannot pair axes {summed_x} of {describe(x)} with {summed_y} of {describe(y)}"

    if len(summed_x) != len(summed_y):
        raise located(ValueError, context())
    pairs = zip(summed_x, summed_y, strict=True)
    shared = tuple(common_dim([x.shape[i], y.shape[j]]) for i, j in pairs)
    left = transposed(x, [*(i for i in range(x.ndim) if i not in summed_x), *summed_x])
    right = transposed(y, [*summed_y, *(j for j in range(y.ndim) if j not in summed_y)])
    rows, columns = left.shape[: left.ndim - len(shared)], right.shape[len(shared) :]
    left = reshaped(resize(left, rows + shared, context), (count(rows), count(shared)))
    right = reshaped(resize(right, shared + columns, context), (count(shared), count(columns)))
    return reshaped(left @ right if shared else left * right, rows + columns)


def dot(a: Any, b: Any) -> Expr:
    """Sums of products over the last axis of `a` and the last but one, or the only, of `b`."""
    x, y = as_expr(a), as_expr(b)
    if not x.shape or not y.shape:
        return x * y
    return x @ y if y.ndim <= 2 else tensordot(x, y, (-1, -2))


def outer(a: Any, b: Any) -> Expr:
    """The matrix of all products of an element of `a` and one of `b`."""
    return ravel(a)[:, None] * ravel(b)
