"""The short-time Fourier transform and its inverse, with PyTorch's conventions."""

from __future__ import annotations

import math
from typing import Any

from symtensor.arguments.dtypes import as_float
from symtensor.arguments.options import as_size, one_of, whole_number
from symtensor.arguments.preconditions import unless
from symtensor.arguments.shapes import requiring
from symtensor.expr.dtypes import DType
from symtensor.expr.leaves import Iota, as_expr
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.primitives.arranging import broadcast_to, moveaxis
from symtensor.expr.primitives.complex_parts import part_dtype
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.markers import resize
from symtensor.expr.primitives.maths import cos
from symtensor.expr.primitives.promotion import cast
from symtensor.expr.primitives.reductions import inexact
from symtensor.expr.primitives.shapes import filled, replaced, slice_axis
from symtensor.expr.primitives.windows import overlap_add, windows
from symtensor.expr.size import Dim, minimum
from symtensor.fft.transforms import irfft, rfft, with_length
from symtensor.numpy.padding import pad

#: The mean of each named window, which is a raised cosine that peaks at 1.
_MEANS = {"hann": 0.5, "hamming": 0.54}
#: PyTorch's names and NumPy's, as modes of `pad`.
_PAD_MODES = {mode: mode for mode in ("reflect", "constant", "edge", "wrap", "symmetric")}
_PAD_MODES |= {"replicate": "edge", "circular": "wrap"}
#: A sample with less weight than this in all frames together cannot be recovered.
_LEAST_WEIGHT = 1e-11


def _frame_and_hop(n_fft: Any, hop_length: Any) -> tuple[Dim, int]:
    size = as_size(n_fft, "n_fft", 1)
    hop = size // 4 if hop_length is None else as_size(hop_length, "hop_length", 1)
    return size, whole_number(hop, "hop_length", 1)


def _window(window: Any, win_length: Any, n_fft: Dim, dtype: DType) -> Expr:
    """The weights of the `n_fft` samples of a frame."""
    given = None if window is None or isinstance(window, str) else as_float(window, "window")
    if given is not None and given.ndim != 1:
        raise located(ValueError, f"window must be a vector, not {describe(given)}")
    default = n_fft if given is None else given.shape[0]
    length = default if win_length is None else as_size(win_length, "win_length")
    name = "window's length" if given is not None and win_length is None else "win_length"
    context = f"{name} must be from 1 to n_fft"
    one = requiring(requiring(filled(1, dtype, ()), length, 1, context), n_fft, length, context)
    if given is not None:
        weights = resize(cast(given, dtype), (length,), "window must have win_length elements")
    elif window is None:
        weights = broadcast_to(one, length)
    else:
        mean = _MEANS[one_of(window, "window", _MEANS)]
        turns = cast(Iota(length)(), dtype) / length
        weights = where(as_expr(length) == 1, 1, mean - (1 - mean) * cos(2 * math.pi * turns))
    before = (n_fft - length) // 2
    return resize(pad(weights * one, (before, n_fft - length - before)), (n_fft,), context)


def stft(
    x: Any,
    n_fft: Any,
    hop_length: int | None = None,
    win_length: Any = None,
    window: Any = None,
    *,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
) -> Expr:
    """The `rfft` of windowed frames: real (..., samples) to (..., n_fft // 2 + 1, frames).

    Frames start `hop_length` apart, by default `n_fft // 4`. `window` is an array, None for ones,
    or "hann" or "hamming" (periodic); it has `win_length` elements and is centred in the frame.
    `center` first adds `n_fft // 2` samples at each end. `normalized` divides by `sqrt(n_fft)`.
    """
    signal, (size, hop) = as_float(x), _frame_and_hop(n_fft, hop_length)
    if not signal.shape:
        raise located(ValueError, f"x needs an axis of samples, unlike {describe(signal)}")
    weights = _window(window, win_length, size, signal.dtype)
    mode = _PAD_MODES[one_of(pad_mode, "pad_mode", _PAD_MODES)]
    if center:
        if mode == "reflect":
            context = "x must be longer than n_fft // 2 to be reflected"
            signal = requiring(signal, signal.shape[-1], size // 2 + 1, context)
        signal = pad(signal, {-1: size // 2}, mode)
    signal = requiring(signal, signal.shape[-1], size, "n_fft cannot be longer than x")
    frames = windows(signal, signal.ndim - 1, [size], [hop])
    return moveaxis(rfft(frames * weights, norm="ortho" if normalized else None), -1, -2)


def istft(
    z: Any,
    n_fft: Any,
    hop_length: int | None = None,
    win_length: Any = None,
    window: Any = None,
    *,
    center: bool = True,
    normalized: bool = False,
    length: Any = None,
) -> Expr:
    """The signal whose `stft` is nearest to `z`, cut or filled with zeros to `length`.

    The windowed inverse transforms are added where they overlap, and divided by the sum of the
    squared windows. It is an error if that sum is 0 at any sample.
    """
    spectra, (size, hop) = inexact(z), _frame_and_hop(n_fft, hop_length)
    if spectra.ndim < 2:
        raise located(ValueError, f"z needs axes of frequencies and frames: {describe(spectra)}")
    weights = _window(window, win_length, size, part_dtype(spectra.dtype))
    shape = replaced(spectra.shape, spectra.ndim - 2, size // 2 + 1)
    spectra = resize(spectra, shape, "z must have n_fft // 2 + 1 frequencies")
    spectra = requiring(spectra, shape[-1], 1, "z needs at least one frame")
    frames = irfft(moveaxis(spectra, -1, -2), size, norm="ortho" if normalized else None)

    covered = size + hop * (shape[-1] - 1)
    start = size // 2 if center else 0
    wanted = covered - 2 * start if length is None else as_size(length, "length")
    frames = requiring(frames, wanted, 0, "length cannot be negative")

    def added(pieces: Expr) -> Expr:
        total = overlap_add(pieces, pieces.ndim - 2, [covered], [hop])
        kept = wanted if length is None else minimum(wanted, covered - start)
        return slice_axis(total, total.ndim - 1, start, kept)

    weight = added(broadcast_to(weights * weights, frames.shape[-2:]))
    reason = "window and hop_length leave samples that no frame gives any weight"
    weight = unless(weight < _LEAST_WEIGHT, reason, weight)
    return with_length(added(frames * weights) / weight, wanted)
