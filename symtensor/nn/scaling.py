"""Normalisations by a norm."""

from __future__ import annotations

from typing import Any

from symtensor.arguments.dtypes import as_float, floats
from symtensor.arguments.options import whole_number
from symtensor.arguments.settings import NON_NEGATIVE, fixed_setting, setting
from symtensor.arguments.shapes import as_array, other_axes, shaped
from symtensor.expr.node import Expr
from symtensor.expr.primitives.arranging import axis_of, moveaxis, ravel
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.markers import stop_gradient
from symtensor.expr.primitives.maths import sqrt
from symtensor.expr.primitives.promotion import cast
from symtensor.expr.primitives.shapes import replaced, reshaped, spread
from symtensor.expr.size import count
from symtensor.linalg.norms import vector_norm
from symtensor.loop.scan import scan


def normalize(x: Any, p: float = 2.0, axis: Any = 1, *, eps: Any = 1e-12) -> Expr:
    """`x` divided by its p-norm over `axis` (None for all), or by `eps` if that is larger."""
    order, eps = fixed_setting(p, "p"), setting(eps, "eps", NON_NEGATIVE)
    x = as_array(x, "x")
    norm = vector_norm(x, axis=axis, keepdims=True, ord=order)
    return x / where(norm < eps, eps, norm)


def weight_norm(v: Any, g: Any, axis: int = 0, *, eps: Any = 1e-12) -> Expr:
    """The slices of `v` along `axis`, at the lengths `g`: `g * v / sqrt(sum(v**2) + eps)`.

    `g` is a vector, or has the rank of `v` and size 1 on the other axes.
    """
    v, g = floats(v=v, g=g)
    axis = axis_of(v, axis)
    if g.ndim == v.ndim:
        g = ravel(shaped(g, replaced((1,) * v.ndim, axis, v.shape[axis]), "g"))
    lengths = sqrt((v**2).sum(other_axes(v, axis)) + setting(eps, "eps", NON_NEGATIVE))
    return v * spread(shaped(g, lengths.shape, "g") / lengths, v.shape, [axis])


def spectral_norm(
    w: Any, u: Any, *, axis: int = 0, n_power_iterations: int = 1, eps: Any = 1e-12
) -> tuple[Expr, Expr]:
    """`w` divided by an estimate of its largest singular value, and the improved `u`.

    `w` is read as a matrix with a row for each position along `axis`. Power iteration starts from
    `u`, a guess at the first left singular vector. The gradient holds the singular vectors fixed.
    """
    w, u, eps = as_float(w, "w"), as_float(u, "u"), setting(eps, "eps", NON_NEGATIVE)
    iterations = whole_number(n_power_iterations, "n_power_iterations", 1)
    rows = moveaxis(w, axis_of(w, axis), 0)
    matrix = reshaped(rows, (rows.shape[0], count(rows.shape[1:])))
    held = stop_gradient(matrix)

    def unit(a: Expr) -> Expr:
        return a / sqrt((a**2).sum() + eps)

    def improved(left: Expr) -> tuple[Expr, Expr]:
        right = unit(left @ held)
        return unit(held @ right), right

    left = cast(stop_gradient(shaped(u, matrix.shape[:1], "u")), w.dtype)
    if iterations > 1:
        left, _ = scan(
            lambda left, _: (improved(left)[0], None), left, length=iterations - 1, name="power"
        )
    left, right = map(stop_gradient, improved(left))
    return w / (left @ (matrix @ right)), cast(left, u.dtype)
