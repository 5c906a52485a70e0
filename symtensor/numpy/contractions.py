"""Products that pair and sum axes."""

from __future__ import annotations

from typing import Any

from symtensor.arguments.shapes import with_rank
from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.primitives.arranging import axes_of, expand_dims, moveaxis, ravel, stack
from symtensor.expr.primitives.markers import resize
from symtensor.expr.primitives.promotion import common_dim
from symtensor.expr.primitives.shapes import reshaped, transposed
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


def inner(a: Any, b: Any) -> Expr:
    """Sums of products over the last axes."""
    x, y = as_expr(a), as_expr(b)
    return tensordot(x, y, (-1, -1)) if x.shape and y.shape else x * y


def _conjugate(x: Expr) -> Expr:
    return x.conj() if x.dtype.kind == "c" else x


def vdot(a: Any, b: Any) -> Expr:
    """The sum of products of all elements, with those of `a` conjugated."""
    return _conjugate(ravel(a)) @ ravel(b)


def total_of(terms: Expr, axis: Any) -> Expr:
    """A sum that keeps the dtype, as those inside products do."""
    return terms.any(axis) if terms.dtype.kind == "b" else terms.sum(axis, terms.dtype)


def vecdot(x1: Any, x2: Any, *, axis: int = -1) -> Expr:
    """Dot products along an axis, with `x1` conjugated. The other axes broadcast."""
    a, b = (moveaxis(with_rank(x, "vecdot", 1), axis, -1) for x in (x1, x2))
    length = common_dim([a.shape[-1], b.shape[-1]])
    context = f"cannot pair the vectors of {describe(a)} and {describe(b)}"
    a, b = (resize(x, (*x.shape[:-1], length), context) for x in (a, b))
    return total_of(_conjugate(a) * b, -1)


def matvec(x1: Any, x2: Any) -> Expr:
    """Matrices times vectors. Leading axes broadcast."""
    return (with_rank(x1, "matvec", 2) @ with_rank(x2, "matvec", 1)[..., None])[..., 0]


def vecmat(x1: Any, x2: Any) -> Expr:
    """Conjugated vectors times matrices. Leading axes broadcast."""
    rows = _conjugate(with_rank(x1, "vecmat", 1))[..., None, :]
    return (rows @ with_rank(x2, "vecmat", 2))[..., 0, :]


def kron(a: Any, b: Any) -> Expr:
    """The Kronecker product: blocks of `b`, each scaled by an element of `a`."""
    x, y = as_expr(a), as_expr(b)
    rank = max(x.ndim, y.ndim)
    x, y = (reshaped(z, (1,) * (rank - z.ndim) + z.shape) for z in (x, y))
    scales = expand_dims(x, list(range(1, 2 * rank, 2)))
    block = expand_dims(y, list(range(0, 2 * rank, 2)))
    return reshaped(scales * block, tuple(i * j for i, j in zip(x.shape, y.shape, strict=True)))


def _components(a: Any, axis: int) -> Expr:
    x = moveaxis(with_rank(a, "cross", 1), axis, 0)
    return resize(x, (3, *x.shape[1:]), lambda: f"cross needs 3 components in {describe(x)}")


def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Expr:
    """Cross products of vectors of three components. The other axes broadcast."""
    if axis is not None:
        axisa = axisb = axisc = axis
    u, v = _components(a, axisa), _components(b, axisb)
    return stack([u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))], axisc)
