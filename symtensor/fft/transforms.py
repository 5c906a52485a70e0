"""NumPy's transforms along one axis and along several."""

from __future__ import annotations

from typing import Any

import numpy as np

from symtensor.arguments.options import as_size, is_sequence, one_of
from symtensor.arguments.shapes import requiring
from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.primitives.arranging import axis_of, concatenate, moveaxis
from symtensor.expr.primitives.fourier import Fourier, Norm
from symtensor.expr.primitives.markers import resize
from symtensor.expr.primitives.promotion import cast
from symtensor.expr.primitives.reductions import inexact
from symtensor.expr.primitives.shapes import filled, replaced, slice_axis
from symtensor.expr.size import Dim, is_at_least, maximum, minimum


def with_length(x: Expr, length: Dim) -> Expr:
    """`x` with its last axis cut, or filled with zeros, to `length`."""
    axis, present = x.ndim - 1, x.shape[-1]
    if is_at_least(present, length):
        return x if present == length else slice_axis(x, axis, 0, length)
    kept = slice_axis(x, axis, 0, minimum(present, length))
    zeros = filled(0, x.dtype, replaced(x.shape, axis, maximum(length - present, 0)))
    return resize(concatenate([kept, zeros], axis), replaced(x.shape, axis, length), "padding")


def _as_norm(norm: Any) -> Norm:
    if norm is not None:
        one_of(norm, "norm", ("backward", "ortho", "forward"))
    return norm or "backward"


def _along(kind: str, a: Any, n: Any, axis: int, norm: Any, name: str = "n") -> Expr:
    """One transform along one axis. `name` is what the caller calls `n`."""
    x = inexact(a)
    if kind != "rfft":
        x = cast(x, np.result_type(x.dtype, np.complex64))
    elif x.dtype.kind == "c":
        raise located(TypeError, f"a must be real for rfft, not {describe(x)}")
    along = axis_of(x, axis)
    if n is None:
        least = 2 if kind == "irfft" else 1
        length = 2 * (x.shape[along] - 1) if kind == "irfft" else x.shape[along]
        context = f"without {name}, a needs {least} or more elements along axis {axis}"
        x = requiring(x, x.shape[along], least, context)
    else:
        length = as_size(n, name, 1)
        x = requiring(x, length, 1, f"{name} must be at least 1")
    lines = with_length(moveaxis(x, along, -1), length // 2 + 1 if kind == "irfft" else length)
    return moveaxis(Fourier(kind, length, _as_norm(norm))(lines), -1, along)


def fft(a: Any, n: Any = None, axis: int = -1, norm: str | None = None) -> Expr:
    """The discrete Fourier transform along an axis, which is first cut or zero-filled to `n`.

    `norm` says which direction divides by `n`: "backward" (the default) or "forward". With
    "ortho", both divide by its square root.
    """
    return _along("fft", a, n, axis, norm)


def ifft(a: Any, n: Any = None, axis: int = -1, norm: str | None = None) -> Expr:
    """The inverse of `fft`."""
    return _along("ifft", a, n, axis, norm)


def rfft(a: Any, n: Any = None, axis: int = -1, norm: str | None = None) -> Expr:
    """The first `n // 2 + 1` frequencies of the `fft` of a real array. The rest mirror them."""
    return _along("rfft", a, n, axis, norm)


def irfft(a: Any, n: Any = None, axis: int = -1, norm: str | None = None) -> Expr:
    """The inverse of `rfft`: `n` real numbers, by default `2 * (m - 1)` for `m` frequencies."""
    return _along("irfft", a, n, axis, norm)


def _listed(value: Any, name: str) -> list[Any]:
    if not is_sequence(value):
        raise located(TypeError, f"{name} must be a sequence, not {value!r:.60}")
    return list(value)


def _steps(x: Expr, s: Any, axes: Any) -> list[tuple[Any, int]]:
    """The length, or None for the default, and the axis of each transform."""
    lengths = None if s is None else _listed(s, "s")
    if axes is None and lengths is not None and len(lengths) > x.ndim:
        raise located(ValueError, f"s has {len(lengths)} sizes, too many for {describe(x)}")
    default = range(-(x.ndim if lengths is None else len(lengths)), 0)
    along = _listed(default if axes is None else axes, "axes")
    if lengths is None:
        return [(None, axis) for axis in along]
    if len(lengths) != len(along):
        raise located(ValueError, f"s and axes must be equally long, not {s} and {axes}")
    return [
        (x.shape[axis_of(x, axis)] if isinstance(n, int | np.integer) and n == -1 else n, axis)
        for n, axis in zip(lengths, along, strict=True)
    ]


def _along_each(kind: str, x: Expr, steps: list[tuple[Any, int]], norm: Any) -> Expr:
    for n, axis in steps:
        x = _along(kind, x, n, axis, norm, "s")
    return x


def fftn(a: Any, s: Any = None, axes: Any = None, norm: str | None = None) -> Expr:
    """`fft` along each of `axes`, with the lengths `s`. By default, the last `len(s)` or all."""
    x = as_expr(a)
    return _along_each("fft", x, _steps(x, s, axes)[::-1], _as_norm(norm))


def ifftn(a: Any, s: Any = None, axes: Any = None, norm: str | None = None) -> Expr:
    """The inverse of `fftn`."""
    x = as_expr(a)
    return _along_each("ifft", x, _steps(x, s, axes)[::-1], _as_norm(norm))


def _real_steps(x: Expr, s: Any, axes: Any) -> list[tuple[Any, int]]:
    steps = _steps(x, s, axes)
    if not steps:
        raise located(ValueError, f"axes must name at least one axis of {describe(x)}")
    return steps


def rfftn(a: Any, s: Any = None, axes: Any = None, norm: str | None = None) -> Expr:
    """`fftn` of a real array, with the last of `axes` halved as in `rfft`."""
    x = as_expr(a)
    *others, last = _real_steps(x, s, axes)
    return _along_each("fft", _along("rfft", x, *last, norm, "s"), others[::-1], norm)


def irfftn(a: Any, s: Any = None, axes: Any = None, norm: str | None = None) -> Expr:
    """The inverse of `rfftn`. `s` is the shape of the result along `axes`."""
    x = as_expr(a)
    *others, last = _real_steps(x, s, axes)
    return _along("irfft", _along_each("ifft", x, others, norm), *last, norm, "s")


def fft2(a: Any, s: Any = None, axes: Any = (-2, -1), norm: str | None = None) -> Expr:
    """`fftn`, by default along the last two axes."""
    return fftn(a, s, axes, norm)


def ifft2(a: Any, s: Any = None, axes: Any = (-2, -1), norm: str | None = None) -> Expr:
    """The inverse of `fft2`."""
    return ifftn(a, s, axes, norm)


def rfft2(a: Any, s: Any = None, axes: Any = (-2, -1), norm: str | None = None) -> Expr:
    """`rfftn`, by default along the last two axes."""
    return rfftn(a, s, axes, norm)


def irfft2(a: Any, s: Any = None, axes: Any = (-2, -1), norm: str | None = None) -> Expr:
    """The inverse of `rfft2`."""
    return irfftn(a, s, axes, norm)
