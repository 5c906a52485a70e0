"""Primitives that take matrices apart: into eigenvectors, singular vectors, or Q and R.

A primitive has one result, so the parts of each matrix lie one after another in a real vector.
The values come first, and unless `vectors` they are all.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from symtensor.expr.node import Expr
from symtensor.expr.op import Sweep, Type
from symtensor.expr.origin import located
from symtensor.expr.primitives import decomposition_gradients as gradients
from symtensor.expr.primitives.complex_parts import FromParts, is_complex, part_dtype
from symtensor.expr.primitives.factorisations import Factorisation
from symtensor.expr.primitives.promotion import cast
from symtensor.expr.primitives.routines import StackedOp
from symtensor.expr.primitives.shapes import reshaped, slice_axis
from symtensor.expr.size import Dim, Shape, count, minimum


class Part(NamedTuple):
    shape: Shape
    is_vectors: bool = False
    #: Whether it is real even for a complex matrix.
    is_real: bool = False


@dataclass(frozen=True, kw_only=True)
class Decomposition(StackedOp, Factorisation):
    """All parts are NaN for a matrix that it fails on."""

    vectors: bool = True
    paired: bool = False

    @property
    def rank(self) -> int:
        return 3 if self.paired else 2

    def on_pairs(self) -> Self:
        return replace(self, paired=True)

    def layout(self, m: Dim, n: Dim) -> tuple[Part, ...]:
        """The parts of an m by n matrix."""
        raise NotImplementedError(self.name)

    def decompose(self, a: np.ndarray) -> Sequence[np.ndarray]:
        """The parts of one matrix, by NumPy."""
        raise NotImplementedError(self.name)

    def _shapes(self, a: Expr) -> list[Shape]:
        """The shape of each part as real numbers."""
        m, n, *_ = a.shape[self.stack_rank(a) :]
        pair = (2,) if self.paired or is_complex(a) else ()
        wanted = (part for part in self.layout(m, n) if self.vectors or not part.is_vectors)
        return [part.shape if part.is_real else part.shape + pair for part in wanted]

    def infer(self, *inputs: Expr) -> Type:
        (a,) = inputs
        length = sum(map(count, self._shapes(a)))
        return Type(part_dtype(a.dtype), (*a.shape[: self.stack_rank(a)], length))

    def parts(self, a: Expr, joined: Expr | None = None) -> list[Expr]:
        """The parts of `a`; or those of `joined`, which has the type of its result."""
        joined = self(a) if joined is None else joined
        found: list[Expr] = []
        start: Dim = 0
        for shape, part in zip(self._shapes(a), self.layout(*a.shape[-2:]), strict=False):
            numbers = slice_axis(joined, joined.ndim - 1, start, count(shape))
            x = reshaped(numbers, a.shape[:-2] + shape)
            found.append(x if shape == part.shape else FromParts()(x[..., 0], x[..., 1]))
            start += count(shape)
        return found

    def evaluate(self, node: Expr, *values: Any) -> Any:
        (a,) = values
        if self.paired:
            a = np.ascontiguousarray(a).view(np.result_type(a.dtype, np.complex64))[..., 0]
        parts = [part for part in self.layout(*a.shape[-2:]) if self.vectors or not part.is_vectors]
        widths = [1 if part.is_real or a.dtype.kind == "f" else 2 for part in parts]
        length = sum(count(part.shape) * width for part, width in zip(parts, widths, strict=True))
        result = np.empty((*a.shape[:-2], int(length)), node.dtype)
        for at in np.ndindex(a.shape[:-2]) if result.size else ():
            try:
                flat = (np.ravel(part).view(node.dtype) for part in self.decompose(a[at]))
                result[at] = np.concatenate(list(flat))
            except np.linalg.LinAlgError:
                if self.raises:
                    raise located(np.linalg.LinAlgError, self.failure, node.origin) from None
                result[at] = np.nan
        return result

    def _push(self, rule: Callable[..., Expr], node: Expr, delta: Expr, sweep: Sweep) -> None:
        (a,) = node.inputs
        used = [x != 0 for x in self.parts(a, cast(sweep.used, node.dtype))]
        sweep.push_gradient_to(a, rule(a, self._all_parts(node), self.parts(a, delta), used))

    def _all_parts(self, node: Expr) -> list[Expr]:
        """The parts that a backward rule needs, whichever `node` has."""
        whole = node if self.vectors else None
        return replace(self, vectors=True).parts(node.inputs[0], whole)


def _finite(a: np.ndarray) -> np.ndarray:
    if not np.isfinite(a).all():
        raise np.linalg.LinAlgError
    return a


class Eigh(Decomposition):
    """Ascending eigenvalues and the adjoint of the eigenvectors, from the lower triangle."""

    failure = "the eigenvalues did not converge: the matrix must be finite"

    def layout(self, m: Dim, n: Dim) -> tuple[Part, ...]:
        return Part((n,), is_real=True), Part((n, n), is_vectors=True)

    def decompose(self, a: np.ndarray) -> Sequence[np.ndarray]:
        lower = _finite(np.tril(a))
        if not self.vectors:
            return [np.linalg.eigvalsh(lower)]
        w, v = np.linalg.eigh(lower)
        return w, v.conj().T

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        self._push(gradients.of_eigh, node, delta, sweep)


class Svd(Decomposition):
    """Descending singular values, and the thin U and Vh."""

    failure = "the SVD did not converge: the matrix must be finite"

    def layout(self, m: Dim, n: Dim) -> tuple[Part, ...]:
        k = minimum(m, n)
        return (
            Part((k,), is_real=True),
            Part((m, k), is_vectors=True),
            Part((k, n), is_vectors=True),
        )

    def decompose(self, a: np.ndarray) -> Sequence[np.ndarray]:
        if not self.vectors:
            return [np.linalg.svdvals(_finite(a))]
        u, s, vh = np.linalg.svd(_finite(a), full_matrices=False)
        return s, u, vh

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        self._push(gradients.of_svd, node, delta, sweep)


@dataclass(frozen=True, kw_only=True)
class Qr(Decomposition):
    """R, the factors of LAPACK's reflections, which have no gradient, and the thin Q transposed."""

    raises: bool = False

    def layout(self, m: Dim, n: Dim) -> tuple[Part, ...]:
        k = minimum(m, n)
        return Part((k, n)), Part((k,)), Part((k, m), is_vectors=True)

    def decompose(self, a: np.ndarray) -> Sequence[np.ndarray]:
        factored, factors = np.linalg.qr(_finite(a), "raw")
        r = np.triu(factored.T[: len(factors)])
        return (r, factors, np.linalg.qr(a).Q.T) if self.vectors else (r, factors)

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        (a,), (r, _, q_transposed) = node.inputs, self._all_parts(node)
        d_r, _, *d_q = self.parts(a, delta)
        sweep.push_gradient_to(a, gradients.of_qr(q_transposed.mT, r, d_r, *(x.mT for x in d_q)))
