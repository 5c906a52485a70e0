"""The arguments that say where the windows of a convolution or a pool lie."""

from __future__ import annotations

from typing import Any, NamedTuple

from symtensor.arguments.options import is_sequence, items_per_axis, per_axis
from symtensor.arguments.shapes import requiring
from symtensor.expr.node import Expr
from symtensor.expr.origin import located
from symtensor.expr.primitives.shapes import Slice, SliceUpdate, filled
from symtensor.expr.primitives.windows import Sliding, Windows, span, window_count
from symtensor.expr.size import Dim, Shape, floor_divide, is_at_least, maximum

Pads = tuple[tuple[Dim, Dim], ...]


def pairs_per_axis(padding: Any, rank: int) -> Pads:
    """(before, after) for each axis, from any `padding` but "same"."""
    if isinstance(padding, str):
        if padding != "valid":
            choices = 'ints or "valid"' if is_same(padding) else 'ints, "valid" or "same"'
            raise located(ValueError, f"padding takes {choices}, not {padding!r}")
        padding = 0
    if rank == 1 and is_sequence(padding) and len(padding) == 2:
        padding = [padding]
    pairs = []
    for item in items_per_axis(padding, rank, "padding"):
        if is_sequence(item) and len(item) != 2:
            raise located(ValueError, f"padding needs pairs (before, after), not {item!r}")
        before, after = per_axis(item, 2, "padding", least=0)
        pairs.append((before, after))
    return tuple(pairs)


def is_same(padding: Any) -> bool:
    return isinstance(padding, str) and padding == "same"


def halves(total: Dim) -> tuple[Dim, Dim]:
    """Padding for both ends, with an odd element at the far one."""
    return floor_divide(total, 2), total - floor_divide(total, 2)


def _same_padding(extent: Dim, size: Dim, step: int, dilation: int) -> tuple[Dim, Dim]:
    width = span(size, dilation)
    total = floor_divide(extent - 1, step) * step + width - extent
    return halves(total if step == 1 or is_at_least(width, step) else maximum(total, 0))


class Geometry(NamedTuple):
    """Windows of shape `kernel` over axes of sizes `extents`."""

    extents: Shape
    kernel: Shape
    steps: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: Pads

    @classmethod
    def of(
        cls, extents: Shape, kernel: Shape, stride: Any, padding: Any, dilation: Any
    ) -> Geometry:
        """From the arguments as users give them."""
        rank = len(kernel)
        steps, dilations = per_axis(stride, rank, "stride"), per_axis(dilation, rank, "dilation")
        if is_same(padding):
            pads = tuple(map(_same_padding, extents, kernel, steps, dilations))
        else:
            pads = pairs_per_axis(padding, rank)
        return cls(extents, kernel, steps, dilations, pads)

    @property
    def spans(self) -> Shape:
        return tuple(map(span, self.kernel, self.dilations))

    @property
    def padded_extents(self) -> Shape:
        return tuple(n + sum(pair) for n, pair in zip(self.extents, self.pads, strict=True))

    @property
    def counts(self) -> Shape:
        """How many windows there are along each axis."""
        parts = self.padded_extents, self.kernel, self.steps, self.dilations
        return tuple(map(window_count, *parts))

    def sliding(self, first: int) -> Sliding:
        return Sliding(first, self.steps, self.dilations)

    def checked(self, x: Expr, kernel: str = "the kernel of w", within: str = "x") -> Expr:
        """`x`, provided that a window fits. Errors use the two names."""
        dilated = f" with dilation {self.dilations}" if max(self.dilations) > 1 else ""
        padded = f" with padding {self.pads}" if self.padded_extents != self.extents else ""
        context = f"{kernel} {self.kernel}{dilated} is larger than {within} {self.extents}{padded}"
        for size, width, room in zip(self.kernel, self.spans, self.padded_extents, strict=True):
            x = requiring(x, size, 1, f"{kernel} {self.kernel} is empty")
            x = requiring(x, room, width, context)
        return x

    def padded(self, x: Expr, first: int, fill: Any = 0) -> Expr:
        """`x`, whose axes from `first` on have the extents, with the padding around it."""
        shape = self.sliding(first).with_extents(x.shape, self.padded_extents)
        if shape == x.shape:
            return x
        update = SliceUpdate(self._corner(x, first), (1,) * x.ndim, accumulate=False)
        return update(filled(fill, x.dtype, shape), x)

    def cropped(self, x: Expr, first: int) -> Expr:
        """The adjoint of `padded`."""
        shape = self.sliding(first).with_extents(x.shape, self.extents)
        return x if shape == x.shape else Slice(self._corner(x, first), (1,) * x.ndim, shape)(x)

    def _corner(self, x: Expr, first: int) -> Shape:
        return self.sliding(first).with_extents((0,) * x.ndim, [pair[0] for pair in self.pads])

    def windows(self, x: Expr, first: int, fill: Any = 0) -> Expr:
        """The windows of the padded `x`, with their taps on new last axes."""
        return Windows(self.sliding(first), self.counts, self.kernel)(self.padded(x, first, fill))


def per_group(x: Expr, channels: Dim, groups: Dim, what: str) -> tuple[Expr, Dim]:
    """`x`, provided that `groups` divides `channels`, and their quotient."""
    each = floor_divide(channels, groups)
    context = f"groups={groups} does not divide the {channels} {what}"
    return requiring(x, each * groups, channels, context), each
