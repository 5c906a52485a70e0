"""How the eigenvectors and singular vectors of a matrix turn when it changes.

An eigenvector v of a simple eigenvalue w changes by pinv(w - A) @ dA @ v. That reduced resolvent
is smooth even if the other eigenvalues repeat, so it is a primitive, whose derivatives need v and
w alone. Singular vectors are the eigenvectors (u, v) / sqrt(2) of [[0, A], [A^H, 0]].
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from symtensor.expr.dtypes import BOOL
from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr
from symtensor.expr.op import Op, Sweep, Type
from symtensor.expr.primitives.arranging import concatenate, eye
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.factorisations import folded
from symtensor.expr.primitives.maths import maximum
from symtensor.expr.primitives.products import adjoint
from symtensor.expr.primitives.reductions import Reduce
from symtensor.expr.primitives.shapes import slice_axis

#: By the size of a float, the least gap between two values that leaves a derivative its leading
#: digits (about 7 of a float64 and 3 of a float32): as a share of the larger of the two, and of
#: the largest of all. Rounding errors are divided by the gap once for each order.
_LEAST_GAPS = {4: (2e-4, 3e-5), 8: (2e-8, 2e-10)}


class Spectrum(NamedTuple):
    """A matrix, its values as a row, and their vectors as columns."""

    matrix: Expr
    values: Expr
    vectors: Expr


def dots(a: Expr, b: Expr) -> Expr:
    """A row of the inner products of matching columns."""
    return (a.conj() * b).sum(-2, keepdims=True)


def _unless(is_undefined: Expr, is_needed: Any, gap: Expr) -> Expr:
    """1 / gap. Where that is undefined it is NaN, or 0 if nothing needs it."""
    missing = where(is_needed, math.nan, 0).astype(gap.dtype)
    return where(is_undefined, missing, 1 / where(is_undefined, 1, gap))


@dataclass(frozen=True)
class Resolvent(Op):
    """For each eigenvalue of a Hermitian matrix, its reduced resolvent times one column.

    The inputs are the result, a Spectrum, the columns, and which of their elements are needed.
    """

    #: The order of the derivative that it is part of.
    order: int = 1

    def of(self, spectrum: Spectrum, columns: Expr, needed: Expr) -> Expr:
        """The result. A needed column is NaN if its value is too close to another."""
        return self(self._solved(spectrum, columns, needed), *spectrum, columns, needed)

    def to_matrix(self, spectrum: Spectrum, left: Expr, right: Expr) -> Expr:
        """The matrix's gradient, if that of the Hermitian matrix is left @ right^H."""
        return folded(left @ adjoint(right))

    def infer(self, *inputs: Expr) -> Type:
        return inputs[0].type

    def evaluate(self, node: Expr, *values: Any) -> Any:
        return values[0]

    def expand(self, *inputs: Expr) -> Expr:
        return inputs[0]

    def independent_axes(self, node: Expr) -> int:
        return node.ndim - 2

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        _, matrix, values, vectors, columns, needed = node.inputs
        spectrum = Spectrum(matrix, values, vectors)
        is_used = needed.any(-2, keepdims=True) & sweep.used.any(-2, keepdims=True)
        needed, result = needed & is_used, where(is_used, node, 0)
        if sweep.wants(columns):
            sweep.push_gradient_to(columns, self.of(spectrum, delta, needed), only=is_used)
        if sweep.wants(matrix):
            z = replace(self, order=self.order + 1).of(spectrum, delta, needed)
            turned = -(z * dots(columns, vectors) + result * dots(delta, vectors))
            sweep.push_gradient_to(matrix, self.to_matrix(spectrum, z, result))
            sweep.push_gradient_to(values, -dots(z, result).real, only=is_used)
            sweep.push_gradient_to(vectors, turned, only=is_used)

    def _least_gaps(self, values: Expr) -> tuple[Expr, Expr]:
        """For each value, the least gap to another and the least gap to 0."""
        own, common = (share ** (1 / self.order) for share in _LEAST_GAPS[values.dtype.itemsize])
        floor = common * Reduce("max", (values.ndim - 1,))(abs(values))[..., None]
        return maximum(own * abs(values), floor), floor

    def _inverse_gaps(self, values: Expr, needed: Expr) -> Expr:
        """1 / (values[j] - values[i]), and 0 on the diagonal."""
        gaps, (least, _) = values - values.mT, self._least_gaps(values)
        is_needed = needed.any(-2, keepdims=True) & ~eye(gaps.shape[-1], dtype=BOOL)
        return _unless(abs(gaps) <= maximum(least, least.mT), is_needed, gaps)

    def _solved(self, spectrum: Spectrum, columns: Expr, needed: Expr) -> Expr:
        _, values, vectors = spectrum
        return vectors @ ((adjoint(vectors) @ columns) * self._inverse_gaps(values, needed))


class SingularResolvent(Resolvent):
    """The same for singular values. Each column is a left vector on top of a right one."""

    def to_matrix(self, spectrum: Spectrum, left: Expr, right: Expr) -> Expr:
        (top, bottom), (upper, lower) = _halves(spectrum, left), _halves(spectrum, right)
        return top @ adjoint(lower) + upper @ adjoint(bottom)

    def _solved(self, spectrum: Spectrum, columns: Expr, needed: Expr) -> Expr:
        # The other eigenvalues are -s, for (u, -v), and 0 for what the thin vectors do not span.
        s, k = spectrum.values, spectrum.values.shape[-1]
        bases, sides = _halves(spectrum, spectrum.vectors), _halves(spectrum, columns)
        p, q = parts = [adjoint(basis) @ side for basis, side in zip(bases, sides, strict=True)]
        _, floor = self._least_gaps(s)
        # A real pair has no phase to turn, so its first derivative does not divide by its value.
        divides = self.order > 1 or columns.dtype.kind == "c"
        opposite = _unless(s + s.mT <= 2 * floor, needed.any(-2, keepdims=True) & divides, s + s.mT)
        along, against = (p + q) * self._inverse_gaps(s, needed), (p - q) * opposite
        halves = [bases[0] @ (along + against), bases[1] @ (along - against)]
        for i, mask in enumerate(_halves(spectrum, needed)):
            spare = mask.shape[-2] - k
            if spare != 0:
                inverse = _unless(s <= floor, mask.any(-2, keepdims=True), s)
                inverse = where(as_expr(spare) > 0, inverse, 0)
                halves[i] += (sides[i] - 2 * (bases[i] @ parts[i])) * inverse
        return concatenate(halves, -2)


def _halves(spectrum: Spectrum, x: Expr) -> tuple[Expr, Expr]:
    m, n = spectrum.matrix.shape[-2:]
    return slice_axis(x, x.ndim - 2, 0, m), slice_axis(x, x.ndim - 2, m, n)
