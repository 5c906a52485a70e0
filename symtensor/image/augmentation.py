"""A random change of geometry and of intensity, in one resampling."""

from __future__ import annotations

import itertools
from typing import Any

from symtensor.arguments.options import as_sizes, items_per_axis
from symtensor.arguments.settings import (
    NON_NEGATIVE,
    POSITIVE,
    is_fixed_at,
    range_option,
    real_option,
)
from symtensor.expr.dtypes import DType
from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr
from symtensor.expr.primitives import maths
from symtensor.expr.primitives.promotion import cast
from symtensor.expr.size import Dim, Shape, count
from symtensor.image.arguments import images, with_pixels
from symtensor.image.sampling import positions
from symtensor.image.warping import read_clamped
from symtensor.random.continuous import normal, uniform
from symtensor.random.keys import fold_in


class _Draws:
    """Independent draws from one key, by default one for each sample."""

    def __init__(self, key: Any, batch: Dim, dtype: DType) -> None:
        self._keys = (fold_in(key, number) for number in itertools.count())
        self._shape, self._dtype = (batch, 1, 1), dtype

    def unit(self, shape: Shape | None = None) -> Expr:
        return uniform(next(self._keys), size=shape or self._shape, dtype=self._dtype)

    def within(self, limit: Expr, shape: Shape | None = None) -> Expr:
        """Uniform between `-limit` and `limit`."""
        return limit * (2 * self.unit(shape) - 1)

    def factor(self, limit: Expr, shape: Shape | None = None) -> Expr:
        """Log-uniform between `1 / limit` and `limit`."""
        return maths.exp(self.within(maths.log(limit), shape))

    def sign(self, is_random: bool) -> Expr:
        return 1 - 2 * cast((self.unit() < 0.5) & bool(is_random), self._dtype)

    def normal(self, shape: Shape) -> Expr:
        return normal(next(self._keys), size=shape, dtype=self._dtype)


def _distorted(size: Shape, bulge: Expr | None, dtype: DType) -> list[Expr]:
    """The row and the column of each output pixel, measured from the centre, behind a lens."""
    halves = [cast(as_expr(extent), dtype) / 2 for extent in size]
    offsets = [cast(positions(size[k], k + 1, 3), dtype) - halves[k] for k in range(2)]
    if bulge is not None:
        squared_radius = (offsets[0] / halves[0]) ** 2 + (offsets[1] / halves[1]) ** 2
        gain = (1 + bulge * squared_radius) / (1 + bulge)
        offsets = [gain * offset for offset in offsets]
    return [offset + 0.5 for offset in offsets]


def _centre(share: Expr, zoom: Expr, given: Dim, margin: Expr, wanted: Dim) -> Expr:
    """Where the output's centre lies on one axis of the input, a `share` of its way along."""
    slack = (given + 2 * margin) * zoom - wanted
    return (share * slack + cast(as_expr(wanted - 1), zoom.dtype) / 2) / zoom - margin


def augment(
    key: Any,
    x: Any,
    size: Any = None,
    *,
    padding: Any = (0, 0),
    scale: Any = (1.0, 1.0),
    angle: Any = 0.0,
    aspect_ratio: Any = 1.0,
    distortion: Any = 0.0,
    flip_lr: bool = False,
    flip_ud: bool = False,
    brightness: Any = 0.0,
    brightness_each: bool = False,
    contrast: Any = 1.0,
    contrast_center: Any = 0.0,
    contrast_each: bool = False,
    noise: Any = 0.0,
) -> Expr:
    """Images (N, C, H, W), each randomly zoomed, turned, cropped to `size` and recoloured.

    The zoom is log-uniform over `scale`, and the ratio of its two directions within a factor of
    `aspect_ratio`. The turn is uniform within `angle` radians, and the logarithm of a radial
    distortion within `distortion`. Each flip has probability 1/2. The crop is uniform over the
    image with its `padding`, and reads bilinearly, repeating the edges.

    Then a number within `brightness` is added, and the distance from `contrast_center` changes
    within a factor of `contrast`; the `_each` flags draw these for each channel. Last comes normal
    noise, whose deviation is uniform up to `noise`.
    """
    x = images(x)
    (batch, channels, height, width), dtype = x.shape, x.dtype
    size = x.shape[2:] if size is None else as_sizes(items_per_axis(size, 2, "size"), "size")
    x = with_pixels(x, (2, 3), batch * count(size))
    above, beside = (
        real_option(n, "padding", dtype) for n in items_per_axis(padding, 2, "padding")
    )
    least, most = range_option(scale, "scale", dtype, POSITIVE)

    draw = _Draws(key, batch, dtype)
    zoom = least * maths.exp(draw.unit() * maths.log(most / least))
    stretch = draw.factor(real_option(aspect_ratio, "aspect_ratio", dtype, POSITIVE) ** 0.5)
    zoom_down, zoom_across = zoom / stretch, zoom * stretch
    turn = draw.within(real_option(angle, "angle", dtype))
    bulge = maths.expm1(draw.within(real_option(distortion, "distortion", dtype)))
    down, across = _distorted(size, None if is_fixed_at(distortion, 0) else bulge, dtype)
    down, across = down / zoom_down, across / zoom_across
    cos, sin = maths.cos(turn), maths.sin(turn)
    rows = _centre(draw.unit(), zoom_down, height, above, size[0])
    rows += draw.sign(flip_ud) * (across * sin + down * cos)
    columns = _centre(draw.unit(), zoom_across, width, beside, size[1])
    columns += draw.sign(flip_lr) * (across * cos - down * sin)
    y = read_clamped(x, rows, columns)

    each = {False: (batch, 1, 1, 1), True: (batch, channels, 1, 1)}
    y += draw.within(real_option(brightness, "brightness", dtype), each[bool(brightness_each)])
    gain = draw.factor(
        real_option(contrast, "contrast", dtype, POSITIVE), each[bool(contrast_each)]
    )
    pivot = real_option(contrast_center, "contrast_center", dtype)
    y = y * gain + pivot * (1 - gain)
    if is_fixed_at(noise, 0):
        return y
    deviation = real_option(noise, "noise", dtype, NON_NEGATIVE) * draw.unit(each[False])
    return y + deviation * draw.normal(y.shape)
