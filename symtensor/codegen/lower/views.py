"""Arithmetic on strided views."""

from __future__ import annotations

from collections.abc import Sequence

from symtensor.codegen.ir import Buffer, View
from symtensor.expr.primitives.shapes import without_ones
from symtensor.expr.primitives.windows import Sliding
from symtensor.expr.size import Dim, Shape, count


def contiguous_strides(shape: Shape) -> Shape:
    """The strides of C order."""
    return tuple(count(shape[axis + 1 :]) for axis in range(len(shape)))


def whole(buffer: Buffer) -> View:
    """All of a buffer, in its own shape."""
    return dense(buffer, 0, buffer.shape)


def dense(buffer: Buffer, offset: Dim, shape: Shape) -> View:
    """Consecutive elements in C order."""
    return View(buffer, offset, shape, contiguous_strides(shape))


def squeezed(view: View) -> View:
    """Without axes of size 1."""
    strides = tuple(s for s, dim in zip(view.strides, view.shape, strict=True) if dim != 1)
    return View(view.buffer, view.offset, without_ones(view.shape), strides)


def is_contiguous(view: View) -> bool:
    """Whether the elements are known to be consecutive, in C order."""
    view = squeezed(view)
    return view.strides == contiguous_strides(view.shape)


def indexed(view: View, index: Sequence[Dim]) -> View:
    """`view[i, j, ...]`, for positions on the leading axes."""
    offset = view.offset + sum(i * stride for i, stride in zip(index, view.strides, strict=False))
    return View(view.buffer, offset, view.shape[len(index) :], view.strides[len(index) :])


def sliced(view: View, starts: Sequence[Dim], steps: Sequence[int], shape: Shape) -> View:
    """Elements start + step * i on each axis."""
    strides = tuple(stride * step for stride, step in zip(view.strides, steps, strict=True))
    return View(view.buffer, indexed(view, starts).offset, shape, strides)


def windows(view: View, sliding: Sliding, shape: Shape) -> View:
    """Sliding windows, whose elements may repeat."""
    return View(view.buffer, view.offset, shape, sliding.strides(view.strides))


def rows(view: View, start: Dim, size: Dim, axis: int = 0) -> View:
    """A range of one axis."""
    shape = (*view.shape[:axis], size, *view.shape[axis + 1 :])
    return View(view.buffer, view.offset + start * view.strides[axis], shape, view.strides)


def permuted(view: View, axes: Sequence[int]) -> View:
    """With its axes in another order."""
    shape, strides = (tuple(part[axis] for axis in axes) for part in (view.shape, view.strides))
    return View(view.buffer, view.offset, shape, strides)


def stretched(view: View, shape: Shape, axes: Sequence[int]) -> View:
    """The view broadcast to `shape`, with its own axes placed at `axes`."""
    strides = dict(zip(axes, view.strides, strict=True))
    return View(
        view.buffer, view.offset, shape, tuple(strides.get(i, 0) for i in range(len(shape)))
    )


def reshaped(view: View, shape: Shape) -> View | None:
    """The same elements in another shape, if strides can express that."""
    if is_contiguous(view):
        return dense(view.buffer, view.offset, shape)
    view = squeezed(view)
    # Runs of axes that could be one axis, last first, as (size, stride).
    runs: list[tuple[Dim, Dim]] = []
    for dim, stride in zip(reversed(view.shape), reversed(view.strides), strict=True):
        if runs and stride == runs[-1][0] * runs[-1][1]:
            runs[-1] = (runs[-1][0] * dim, runs[-1][1])
        else:
            runs.append((dim, stride))
    strides: list[Dim] = []
    covered: Dim = 1
    for dim in reversed(shape):
        if dim != 1 and not runs:
            return None
        strides.append(covered * runs[0][1] if dim != 1 else 0)
        covered *= dim
        if runs and covered == runs[0][0]:
            covered, runs = 1, runs[1:]
    return None if runs else View(view.buffer, view.offset, shape, tuple(reversed(strides)))
