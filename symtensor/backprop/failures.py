"""Keeps a gradient from raising for work that only an untaken branch or an empty loop needs.

The backward rules of such work use its values, which would make it run. So what they compute is
marked as needed only if the work is, and `defer_failures` later acts on those marks.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

from symtensor.backprop.masks import Gradient, Mask
from symtensor.expr.node import Expr
from symtensor.expr.primitives.markers import NeededIf


def guarded(gradient: Gradient, guard: Expr) -> Gradient:
    """`gradient`, marked so that computing it cannot fail unless `guard` holds."""
    passed, shape = Mask.of(guard), gradient.value.shape
    mask = gradient.mask.split(passed.conditions.__contains__)[1]
    if mask:
        mask = Mask.of(NeededIf()(mask.array(shape, mask.axes), guard), mask.axes)
    return Gradient(NeededIf()(gradient.value, guard), passed & mask)


def any_reaches(gradients: Sequence[Gradient]) -> Expr | None:
    """Whether any element of `gradients` reaches the result, or None if one always does."""
    if not all(gradient.mask for gradient in gradients):
        return None
    tests = (mask.array(value.shape, mask.axes).any() for value, mask in gradients)
    return functools.reduce(operator.or_, tests)
