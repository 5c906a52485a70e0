"""Complex products and factorisations in terms of real ones.

A complex matrix acts as the real one of twice its size in which x + iy is the block
[[x, -y], [y, x]]. The two have the same condition number.
"""

from __future__ import annotations

from symtensor.codegen.lower.complex.maths import Parts, multiply
from symtensor.expr.dtypes import BOOL
from symtensor.expr.leaves import Iota
from symtensor.expr.node import Expr
from symtensor.expr.primitives import maths
from symtensor.expr.primitives.arranging import eye, stack
from symtensor.expr.primitives.complex_parts import Imag, Real
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.factorisations import Cholesky, LogAbsDet, Solve
from symtensor.expr.primitives.products import Matmul
from symtensor.expr.primitives.promotion import is_zero
from symtensor.expr.primitives.reductions import Reduce
from symtensor.expr.primitives.shapes import filled, reshaped, slice_axis, transposed
from symtensor.expr.size import count
from symtensor.loop.scan import scan


def matmul(times: Matmul, a: Parts, b: Parts) -> Parts:
    """Four real products, or two if a factor is known to be real."""
    if is_zero(a.im):
        return Parts(times(a.re, b.re), times(a.re, b.im))
    if is_zero(b.im):
        return Parts(times(a.re, b.re), times(a.im, b.re))
    return Parts(times(a.re, b.re) - times(a.im, b.im), times(a.re, b.im) + times(a.im, b.re))


def _interleaved_rows(even: Expr, odd: Expr) -> Expr:
    *outer, rows, columns = even.shape
    return reshaped(stack([even, odd], -2), (*outer, 2 * rows, columns))


def _embedded(a: Parts) -> Expr:
    shape = (*a.re.shape[:-1], 2 * a.re.shape[-1])
    even, odd = stack([a.re, -a.im], -1), stack([a.im, a.re], -1)
    return _interleaved_rows(reshaped(even, shape), reshaped(odd, shape))


def _alternate_rows(x: Expr, like: Expr) -> Parts:
    return Parts(*(slice_axis(x, x.ndim - 2, start, like.shape[-2], 2) for start in (0, 1)))


def _on_diagonal(a: Parts) -> Expr:
    return eye(a.re.shape[-1], dtype=BOOL)


def _with_real_diagonal(a: Parts) -> Parts:
    return Parts(a.re, where(_on_diagonal(a), 0, a.im))


def solve(op: Solve, a: Parts, b: Parts) -> Parts:
    """The solution of `a @ x == b`."""
    if op.triangle is not None:
        # Only with a real diagonal is the embedding triangular too, so each row is rotated.
        re, im = (where(_on_diagonal(a), part, 0).sum(-1, keepdims=True) for part in a)
        radius = maths.hypot(re, im)
        radius = where(radius == 0, 1, radius)
        rotation = Parts(re / radius, -im / radius)
        a, b = _with_real_diagonal(multiply(a, rotation)), multiply(b, rotation)
    return _alternate_rows(op(_embedded(a), _interleaved_rows(*b)), b.re)


def cholesky(op: Cholesky, a: Parts) -> Parts:
    """The factor of the embedding is the embedding of the factor."""
    factor = op(_embedded(_with_real_diagonal(a)))
    return _alternate_rows(slice_axis(factor, factor.ndim - 1, 0, a.re.shape[-1], 2), a.re)


def log_abs_det(a: Parts) -> Expr:
    """The determinant of the embedding is the squared modulus of that of `a`."""
    return LogAbsDet()(_embedded(a)) / 2


def det_sign(a: Expr) -> Expr:
    """A loop of complex expressions for the determinant's phase, which the embedding loses.

    It eliminates with partial pivoting, but marks rows as used instead of swapping them.
    """
    n, last = a.shape[-1], (a.ndim - 2,)
    positions = Iota(n)()

    def eliminate(carry: tuple[Expr, Expr, Expr], k: Expr) -> tuple[tuple[Expr, ...], None]:
        rest, unused, phase = carry
        column = where(positions == k, rest, 0).sum(-1)
        size = where(unused, abs(Real()(column)) + abs(Imag()(column)), -1)
        is_largest = (size == Reduce("max", last)(size)[..., None]) | maths.isnan(size)
        first = Reduce("min", last)(where(is_largest, positions, n))[..., None]
        chosen = positions == first
        pivot = where(chosen, column, 0).sum(-1)
        pivot_row = where(chosen[..., None], rest, 0).sum(-2, keepdims=True)
        swaps = (unused & (positions < first)).sum(-1)
        phase = phase * maths.sign(where(swaps % 2 == 1, -pivot, pivot))
        unused = unused & ~chosen
        factors = where(unused, column / where(pivot == 0, 1, pivot)[..., None], 0)
        return (rest - factors[..., None] * pivot_row, unused, phase), None

    start = a, filled(True, BOOL, a.shape[:-1]), filled(1, a.dtype, a.shape[:-2])
    return scan(eliminate, start, positions, name="det_sign")[0][2]


def product(op: Reduce, z: Expr) -> Expr:
    """A loop of complex expressions for the product over axes."""
    kept = op.kept(z.ndim)
    shape = tuple(z.shape[axis] for axis in kept)
    length = count(z.shape[axis] for axis in op.axes)
    factors = reshaped(transposed(z, [*op.axes, *kept]), (length, *shape))
    ones = filled(1, z.dtype, shape)
    return scan(lambda so_far, factor: (so_far * factor, None), ones, factors, name="prod")[0]
