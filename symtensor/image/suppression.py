"""Non-maximum suppression, in O(n) memory and one pass over the boxes for each that suppresses."""

from __future__ import annotations

import math
from typing import Any

from symtensor.arguments.dtypes import as_float
from symtensor.arguments.settings import real_option
from symtensor.arguments.shapes import laid_out, requiring, shaped
from symtensor.expr.dtypes import BOOL
from symtensor.expr.leaves import Iota
from symtensor.expr.node import Expr, describe
from symtensor.expr.primitives.arranging import concatenate, moveaxis, ravel
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.gathering import Gather
from symtensor.expr.primitives.markers import stop_gradient
from symtensor.expr.primitives.maths import isnan, maximum, minimum
from symtensor.expr.primitives.shapes import filled, slice_axis
from symtensor.loop.branching import while_loop
from symtensor.loop.scan import scan

#: The columns of a detection that come before its class probabilities.
_BOX, _BOX_AND_OBJECTNESS = 4, 5


def _overlaps(corners: list[Expr], index: Expr) -> Expr:
    """The intersection over union of one box with all."""
    left, top, right, bottom = corners
    x1, y1, x2, y2 = (Gather()(corner, index) for corner in corners)
    width = maximum(minimum(right, x2) - maximum(left, x1), 0)
    height = maximum(minimum(bottom, y2) - maximum(top, y1), 0)
    union = (right - left) * (bottom - top) + (x2 - x1) * (y2 - y1) - width * height
    # Rounding must not let equal boxes exceed a threshold of 1.
    return minimum(width * height / union, 1)


def _dropped(
    corners: list[Expr], scores: Expr, candidates: Expr, threshold: Expr, greedy: bool
) -> Expr:
    """Which of the `candidates` are suppressed. Finding each best in turn needs no sort."""
    n = scores.size
    number = Iota(n)()

    def best_of(waiting: Expr) -> Expr:
        """The box whose turn it is, or `n` if there is none. NaN comes last."""
        is_ranked = waiting & ~isnan(scores)
        highest = where(is_ranked, scores, -math.inf).max(initial=-math.inf)
        turn = where(is_ranked & (scores == highest), number, where(waiting, number + n, 2 * n))
        first = turn.min(initial=2 * n)
        return where(first < n, first, first - n)

    def visit(state: tuple[Expr, Expr, Expr]) -> tuple[Expr, Expr, Expr]:
        best, waiting, dropped = state
        waiting = waiting & (number != best)
        # Under vmap, a row that has finished still takes the steps of the others.
        beaten = waiting & (_overlaps(corners, minimum(best, n - 1)) > threshold)
        waiting = waiting & ~beaten if greedy else waiting
        return best_of(waiting), waiting, dropped | beaten

    start = best_of(candidates), candidates, filled(False, BOOL, (n,))
    return while_loop(lambda state: state[0] < n, visit, start)[2]


def nms(boxes: Any, scores: Any, iou_threshold: Any, *, greedy: bool = True) -> Expr:
    """A mask of the `boxes` (n, 4), each (x1, y1, x2, y2), that non-maximum suppression keeps.

    By falling score, and lower index first, a box is dropped if its intersection over union with
    an earlier kept box exceeds `iou_threshold`; without `greedy`, with any earlier box.
    """
    boxes = stop_gradient(as_float(shaped(boxes, (None, 4), "boxes", "(n, 4)"), "boxes"))
    n = boxes.shape[0]
    scores = stop_gradient(as_float(shaped(scores, (n,), "scores"), "scores"))
    threshold = stop_gradient(real_option(iou_threshold, "iou_threshold", boxes.dtype))
    # Flattening copies each coordinate out, so that the passes over it read in order.
    flat = ravel(boxes.T)
    corners = [slice_axis(flat, 0, k * n, n) for k in range(_BOX)]
    return ~_dropped(corners, scores, filled(True, BOOL, (n,)), threshold, greedy)


def _dropped_detections(corners: list[Expr], scores: Expr, threshold: Expr, greedy: bool) -> Expr:
    # Most scores are 0 already, and such a box can only suppress a negative one or NaN.
    candidates = (scores != 0) | ~(scores >= 0).all()
    return _dropped(corners, scores, candidates, threshold, greedy)


def nms_detections(
    x: Any, score_threshold: Any = 0.5, iou_threshold: Any = 0.45, *, per_class: bool = True
) -> Expr:
    """Detections (N, n, 5 + classes), with weak and suppressed scores set to 0. No gradient.

    A row is centre x, centre y, width, height, objectness and class probabilities, which become
    scores: objectness times probability. Scores below `score_threshold` go. Then `nms` runs on
    each class's scores or, without `per_class`, on objectness with `greedy=False`.
    """
    x = stop_gradient(as_float(laid_out(x, "x", "(N, n, 5 + classes)", 3), "x"))
    x = requiring(
        x, x.shape[2], _BOX_AND_OBJECTNESS, f"x must be (N, n, 5 + classes), not {describe(x)}"
    )
    least = stop_gradient(real_option(score_threshold, "score_threshold", x.dtype))
    threshold = stop_gradient(real_option(iou_threshold, "iou_threshold", x.dtype))
    boxes, objectness = slice_axis(x, 2, 0, _BOX), slice_axis(x, 2, _BOX, 1)
    objectness = where(objectness < least, 0, objectness)
    scores = objectness * slice_axis(x, 2, _BOX_AND_OBJECTNESS, x.shape[2] - _BOX_AND_OBJECTNESS)
    scores = where(scores < least, 0, scores)
    centres, halves = boxes[..., :2], boxes[..., 2:] / 2
    columns = centres - halves, centres + halves, scores if per_class else objectness
    tables = concatenate([moveaxis(part, 2, 1) for part in columns], 1)

    # Loops, unlike vmap, let each image and class stop after its own few boxes.
    def in_image(_: None, table: Expr) -> tuple[None, Expr]:
        corners = [table[k] for k in range(_BOX)]

        def in_class(_: None, ranked: Expr) -> tuple[None, Expr]:
            return None, _dropped_detections(corners, ranked, threshold, greedy=per_class)

        return scan(in_class, None, slice_axis(table, 0, _BOX, columns[2].shape[2]), name="classes")

    dropped = moveaxis(scan(in_image, None, tables, name="images")[1], 1, 2)
    objectness = objectness if per_class else where(dropped, 0, objectness)
    return concatenate([boxes, objectness, where(dropped, 0, scores)], 2)
