"""Affine maps, and the tables that turn integers into vectors."""

from __future__ import annotations

from typing import Any

from symtensor.arguments.labels import labels_below
from symtensor.arguments.options import as_size
from symtensor.arguments.shapes import as_array, with_rank
from symtensor.expr.dtypes import as_dtype
from symtensor.expr.leaves import Iota
from symtensor.expr.node import Expr, describe, is_weak
from symtensor.expr.primitives.gathering import Gather
from symtensor.expr.primitives.markers import resize
from symtensor.expr.primitives.promotion import cast, promoted
from symtensor.nn.operands import stretched_over


def linear(x: Any, w: Any, b: Any = None) -> Expr:
    """`x @ w.T + b`, for `x` of shape (..., in), `w` of shape (out, in) and `b` of shape (out,).

    `b` may have any other shape that broadcasts to the result's.
    """
    x, w = with_rank(x, "x", 1), with_rank(w, "w", 2, 2)
    context = f"w must have the shape (out, in) for {describe(x)}, unlike {describe(w)}"
    if isinstance(w.shape[1], int):
        x = resize(x, (*x.shape[:-1], w.shape[1]), context)
    y = x @ resize(w, (w.shape[0], x.shape[-1]), context).T
    if b is None:
        return y
    y, b = promoted(y, b if is_weak(b) else as_array(b, "b"))
    return y + stretched_over(b, y, "b")


def embedding(indices: Any, w: Any) -> Expr:
    """The rows of `w` at `indices`. A negative index is an IndexError, like one that is too large.

    In the gradient of `w`, the rows of repeated indices add up.
    """
    w = with_rank(w, "w", 1)
    return Gather()(w, labels_below(indices, w.shape[0], "indices"))


def one_hot(labels: Any, num_classes: Any, *, dtype: Any = "int64") -> Expr:
    """`labels` with a new last axis of size `num_classes`: 1 at each label, and 0 elsewhere."""
    classes = as_size(num_classes, "num_classes")
    is_label = labels_below(labels, classes, "labels")[..., None] == Iota(classes)()
    return cast(is_label, as_dtype(dtype))
