"""The matrix exponential, by scaling, a Padé approximant and squaring.

Its derivative is the same algorithm on pairs of a matrix and its change. So the squarings, whose
number depends on the data, are never reversed and keep no history.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from symtensor.expr.dtypes import INT64, DType
from symtensor.expr.evaluate import evaluate
from symtensor.expr.graph import toposort
from symtensor.expr.leaves import tensor
from symtensor.expr.node import Expr
from symtensor.expr.op import Sweep
from symtensor.expr.primitives import maths
from symtensor.expr.primitives.arranging import concatenate
from symtensor.expr.primitives.complex_parts import part_dtype
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.factorisations import Solve, identity_like
from symtensor.expr.primitives.markers import stop_gradient
from symtensor.expr.primitives.products import adjoint
from symtensor.expr.primitives.promotion import cast
from symtensor.expr.primitives.reductions import Reduce, inexact
from symtensor.expr.primitives.routines import MatrixFormula
from symtensor.expr.primitives.shapes import reshaped, slice_axis, zeros_of
from symtensor.expr.size import Symbol
from symtensor.linalg.solving import square_matrices
from symtensor.loop.deferring import defer_failures
from symtensor.loop.scan import fori_loop

#: By the size of a float: the approximant's degree, and the norm up to which it and its
#: derivative are exact to rounding.
_APPROXIMANTS = {4: (7, 3.0), 8: (13, 4.25)}

#: A matrix, and perhaps its derivative in one direction.
Jet = tuple[Expr, ...]


def expm(A: Any) -> Expr:
    """The matrix exponential. It is all NaN for a matrix that is not finite."""
    x = inexact(A)
    return Expm()(square_matrices(reshaped(x, (1, 1)) if x.ndim < 2 and x.size == 1 else x, "expm"))


class Expm(MatrixFormula):
    """The exponential of matrices; with a second input, its derivative in that direction."""

    def evaluate(self, node: Expr, *values: Any) -> Any:
        result, one = np.empty(values[0].shape, node.dtype), _reference(node.dtype, len(values))
        for at in np.ndindex(result.shape[:-2]) if result.size else ():
            result[at] = one(*(value[at] for value in values))
        return result

    def expand(self, *inputs: Expr) -> Expr | None:
        return _exponential(inputs)[-1] if inputs[0].ndim == 2 else None

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        a, *change = node.inputs
        sweep.push_gradient_to(node.inputs[-1], self(adjoint(a), delta))
        if change and sweep.wants(a):
            sweep.push_gradient_to(a, second_derivative(adjoint(a), adjoint(change[0]), delta))


@functools.cache
def _reference(dtype: DType, operands: int) -> Callable[..., Any]:
    """The expansion, uncompiled. SciPy's derivative loses all digits far from normal matrices."""
    jet = tuple(tensor(name, ("n", "n"), dtype) for name in ("a", "change")[:operands])
    roots = defer_failures([_exponential(jet)[-1]])
    order = toposort(roots)

    def run(*arrays: Any) -> Any:
        leaves = dict(zip(jet, arrays, strict=True))
        return evaluate(order, roots, leaves, {Symbol("n"): len(arrays[0])})[0]

    return run


def second_derivative(a: Expr, first: Expr, second: Expr) -> Expr:
    """The exponential of [[a, first], [0, a]] has the first derivative in its upper right."""
    n, zeros = a.shape[-1], zeros_of(a)
    # A large direction would call for needless squarings.
    size = abs(stop_gradient(first)).sum((-2, -1), keepdims=True)
    size = where(size > 1, size, 1)

    def blocks(diagonal: Expr, corner: Expr) -> Expr:
        rows = [diagonal, corner], [zeros, diagonal]
        return concatenate([concatenate(row, -1) for row in rows], -2)

    whole = Expm()(blocks(a, first / size), blocks(second, zeros))
    return size * slice_axis(slice_axis(whole, a.ndim - 2, 0, n), a.ndim - 1, n, n)


def _times(a: Jet, b: Jet) -> Jet:
    return (a[0] @ b[0], *(a[0] @ y + x @ b[0] for x, y in zip(a[1:], b[1:], strict=True)))


def _each(linear: Callable[..., Expr], *jets: Jet) -> Jet:
    """A linear function of jets."""
    return tuple(map(linear, *jets))


def _squarings(a: Expr, reach: float) -> Expr:
    """How often to halve `a`.

    Its high powers are what must be small. For a matrix far from normal they grow much more slowly
    than its norm says, and each needless squaring doubles the error.
    """
    sizes = abs(a)
    norm = Reduce("max", (0,))(sizes.sum(0))
    shares = sizes / norm
    fourth = shares.sum(0) @ shares @ shares @ shares
    growth = Reduce("max", (0,))(fourth) + float(np.finfo(norm.dtype).tiny)
    needed = maths.ceil(maths.log2(norm / reach) + maths.log2(growth) / 4)
    return where(maths.isfinite(needed) & (needed > 0), needed, 0)


def _solved(a: Expr, b: Expr) -> Expr:
    """A solution, refined once.

    Pivoting leaves rounding errors where a triangular result has zeros, and squaring multiplies
    them by the large entries opposite.
    """
    solve = Solve(raises=False)
    rough = solve(a, b)
    return rough + solve(a, b - a @ rough)


def _pade(a: Jet, degree: int) -> Jet:
    weights = [math.comb(degree, j) / math.perm(2 * degree, j) for j in range(degree + 1)]
    square = _times(a, a)
    fourth = _times(square, square)
    sixth = _times(fourth, square)

    def three_terms(low: float, middle: float, high: float) -> Jet:
        return _each(lambda x, y, z: high * z + middle * y + low * x, square, fourth, sixth)

    def in_even_powers(constant: float, *others: float) -> Jet:
        total = three_terms(*others[:3])
        if others[3:]:
            total = _each(maths.add, total, _times(sixth, three_terms(*others[3:])))
        return (total[0] + constant * identity_like(a[0]), *total[1:])

    even, odd = in_even_powers(*weights[::2]), _times(a, in_even_powers(*weights[1::2]))
    below = _each(maths.subtract, even, odd)
    # (even + odd) / (even - odd) is 1 + 2 * ratio, which loses nothing of a small matrix.
    ratio = _solved(below[0], odd[0])
    changes = (_solved(below[0], x - y @ ratio) for x, y in zip(odd[1:], below[1:], strict=True))
    return (2 * ratio + identity_like(ratio), *(2 * x for x in changes))


def _exponential(a: Jet) -> Jet:
    degree, reach = _APPROXIMANTS[part_dtype(a[0].dtype).itemsize]
    squarings = _squarings(a[0], reach)
    scale = where(maths.isfinite(a[0]).all(), maths.exp2(-squarings), math.nan)
    start = _pade(_each(lambda x: x * scale, a), degree)
    return fori_loop(0, cast(squarings, INT64), lambda _, power: _times(power, power), start)
