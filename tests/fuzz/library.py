"""Ways to draw a statement from the library, and at the points where derivatives are delicate."""

import numpy as np

from tests.fuzz.builder import BOOL, INT64, require
from tests.fuzz.programs import ONE, Dim


def _axis_of(b, x, longest=300):
    axis = b.between(0, x.ndim - 1)
    require(0 < x.shape[axis].size <= longest)
    return axis


def _finite(b, x):
    """`x` without NaN or infinities, for operations that may spread them in more than one way."""
    return b.emit(f"xp.where(xp.isfinite({x}), {x}, 0)", x.shape, x.dtype)


def _without(shape, axis):
    return shape[:axis] + shape[axis + 1 :]


def polynomial(b):
    """Powers by an array of integers, whose derivatives at 0 are finite."""
    x = b.pick("f")
    powers = f"xp.sin({x})[..., None] ** xp.arange(4, dtype='int8')"
    b.emit(powers, (*x.shape, Dim(4)), x.dtype, True)


def norm(b):
    x = b.pick("f", 1)
    axis = _axis_of(b, x)
    b.emit(f"xp.linalg.norm({x}, {axis=})", _without(x.shape, axis), x.dtype, True)


def impossible_states(b):
    """A logsumexp over -inf, in some rows over nothing else."""
    x = b.pick("f", 1)
    axis, mask = _axis_of(b, x), b.broadcasting_to(x.shape, BOOL)
    total = f"xp.logsumexp(xp.sin({x}) + xp.where({mask}, 0, -xp.inf), {axis=}, keepdims=False)"
    b.emit(f"xp.exp({total}).astype('{x.dtype}')", _without(x.shape, axis), x.dtype, True)


def pairwise(b):
    """Inverse distances, whose infinite diagonal `where` drops."""
    x = b.pick("f", 1)
    require(x.shape[-1].size <= 20)
    gaps = f"xp.sqrt(({x}[..., None] - {x}[..., None, :]) ** 2)"
    b.emit(f"xp.where({gaps} < 0.3, 0, 1 / {gaps})", (*x.shape, x.shape[-1]), x.dtype, True)


def singular_determinant(b):
    side = b.one_of(*b.dims)
    require(0 < side.size <= 6)
    x, kept = _finite(b, b.exactly((side, side), b.real)), b.exactly((side, ONE), BOOL)
    b.emit(f"xp.linalg.det(xp.sin({x}) * {kept})", (), b.real, True)


def spectrum(b):
    """Functions of a spectrum that are smooth even where its values repeat."""
    x = b.pick("f", 2)
    require(0 < x.shape[-2].size <= 12 and 0 < x.shape[-1].size <= 12)
    t = b.emit(f"xp.sin({_finite(b, x)})", x.shape, x.dtype, True)
    square, batch = (*x.shape[:-1], x.shape[-2]), x.shape[:-2]
    gram = f"{t} @ xp.swapaxes({t}, -1, -2)"
    forms = [
        (f"xp.log(xp.linalg.eigh({gram})[0] + 1).sum(axis=-1)", batch),
        (f"(xp.linalg.svd({t}, full_matrices=False)[1] ** 2).sum(axis=-1)", batch),
        (f"xp.linalg.expm(-{gram} / 4)", square),
    ]
    b.emit(*b.one_of(*forms), x.dtype, True)


def sort(b):
    x = b.pick("biuf", 1)
    axis = b.between(0, x.ndim - 1)
    if b.chance(0.7):
        b.emit(f"xp.sort({x}, {axis=})", x.shape, x.dtype)
    else:
        b.emit(f"xp.argsort({x}, {axis=})", x.shape, INT64)


def fourier(b):
    x = b.pick("fc", 1)
    axis = _axis_of(b, x)
    x = _finite(b, x)
    name, dtype = b.one_of("fft", "ifft"), np.result_type(x.dtype, "complex64")
    b.emit(f"xp.fft.{name}({x}, {axis=}, norm='ortho')", x.shape, dtype, True)


def _images(b):
    """A value of shape (samples, channels, length), or with two axes after the channels."""
    x = b.pick("f", 1)
    require(all(dim.size for dim in x.shape))
    if x.ndim < 3 or (x.ndim == 3 and b.chance(0.3)):
        added = b.between(max(3 - x.ndim, 1), 4 - x.ndim)
        x = b.emit(f"{x}[{'None, ' * added}]", (ONE,) * added + x.shape, x.dtype)
    return x if b.is_spoilt else _finite(b, x)


def _window_counts(x, kernel, stride, padding, dilation):
    counts = []
    for dim, width in zip(x.shape[2:], kernel, strict=True):
        room = dim.size + 2 * padding - dilation * (width - 1) - 1
        # A named size that comes out as 1 may or may not be known to, so it is left alone.
        require(room >= (stride if dim.name else 0))
        name = dim.name and f"{dim.name}_w{width}s{stride}p{padding}d{dilation}"
        counts.append(Dim(room // stride + 1, name))
    return counts


def convolve(b):
    x = _images(b)
    channels, kernel = x.shape[1], [b.between(1, 3) for _ in x.shape[2:]]
    stride, padding, dilation = b.one_of(1, 1, 2, 3), b.between(0, 2), b.one_of(1, 1, 2)
    counts = _window_counts(x, kernel, stride, padding, dilation)
    divisors = [k for k in (2, 3, channels.size) if channels.size % k == 0 and not channels.name]
    groups = b.one_of(1, 1, *divisors)
    filters = Dim(groups * b.one_of(1, 2, 5))
    each = Dim(channels.size // groups, channels.name)
    w = _finite(b, b.exactly((filters, each, *map(Dim, kernel)), x.dtype))
    text = f"xp.nn.conv({x}, {w}, {stride=}, {padding=}, {dilation=}, {groups=})"
    b.emit(text, (x.shape[0], filters, *counts), x.dtype, True)


def pool(b):
    x = _images(b)
    kernel, stride = tuple(b.between(1, 3) for _ in x.shape[2:]), b.between(1, 3)
    padding, name = b.between(0, min(kernel) - 1), b.one_of("max_pool", "max_pool", "sum_pool")
    shape = (*x.shape[:2], *_window_counts(x, kernel, stride, padding, 1))
    b.emit(f"xp.nn.{name}({x}, {kernel}, {stride}, {padding=})", shape, x.dtype, name != "max_pool")


OPERATIONS = {
    polynomial: 1,
    norm: 1,
    impossible_states: 1,
    pairwise: 1,
    singular_determinant: 1,
    spectrum: 1,
    sort: 1,
    fourier: 1,
    convolve: 2,
    pool: 2,
}
