"""Which frequency each element of a transform stands for, and putting them in order."""

from __future__ import annotations

from typing import Any

from symtensor.arguments.options import as_size
from symtensor.arguments.shapes import requiring
from symtensor.expr.leaves import Iota, as_expr
from symtensor.expr.node import Expr
from symtensor.expr.primitives.arranging import axis_of
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.promotion import cast
from symtensor.expr.primitives.reductions import inexact
from symtensor.expr.size import Dim
from symtensor.numpy.assembling import roll


def _first_frequency(n: Dim, d: Any) -> Expr:
    spacing = requiring(inexact(d), n, 1, "n must be at least 1")
    return 1 / (spacing * n)


def fftfreq(n: Any, d: Any = 1.0) -> Expr:
    """The frequencies of an `fft` of `n` samples that are `d` apart, in cycles per unit of `d`."""
    length = as_size(n, "n")
    first, k = _first_frequency(length, d), Iota(length)()
    return cast(where(2 * k < length, k, k - length), first.dtype) * first


def rfftfreq(n: Any, d: Any = 1.0) -> Expr:
    """Like `fftfreq`, for the `n // 2 + 1` frequencies of an `rfft`."""
    length = as_size(n, "n")
    first = _first_frequency(length, d)
    return cast(Iota(length // 2 + 1)(), first.dtype) * first


def _shifted(a: Any, axes: Any, direction: int) -> Expr:
    x = as_expr(a)
    axes = range(x.ndim) if axes is None else axes
    for axis in axes if isinstance(axes, tuple | list | range) else [axes]:
        x = roll(x, direction * (x.shape[axis_of(x, axis)] // 2), axis)
    return x


def fftshift(x: Any, axes: Any = None) -> Expr:
    """A spectrum with its frequencies ascending along `axes`, by default all: 0 in the middle."""
    return _shifted(x, axes, 1)


def ifftshift(x: Any, axes: Any = None) -> Expr:
    """The inverse of `fftshift`."""
    return _shifted(x, axes, -1)
