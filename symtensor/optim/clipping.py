"""Clipping gradients by their norm."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from symtensor.arguments.settings import setting
from symtensor.expr import tree
from symtensor.expr.node import Expr
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.markers import stop_gradient
from symtensor.expr.primitives.maths import maximum
from symtensor.expr.primitives.norms import root_of_squares, squared_modulus
from symtensor.expr.primitives.promotion import cast, to_dtype
from symtensor.expr.primitives.reductions import inexact


def clip_by_global_norm(grads: Any, max_norm: Any) -> Any:
    """A container of gradients, scaled down alike if their joint 2-norm is above `max_norm`."""
    leaves, structure = tree.flatten(grads)
    limit = setting(max_norm, "max_norm", "[0, inf]")
    return structure.fill(with_norm_limited(list(map(inexact, leaves)), limit) if leaves else [])


def with_norm_limited(
    parts: Sequence[Expr], limit: Any, axis: Any = None, always: bool = False
) -> list[Expr]:
    """`parts`, scaled so that their joint 2-norm over `axis` is at most `limit`, or `always` it.

    Zeros stay zeros. The parts are divided by their largest element first, so no square overflows.
    """
    keepdims = axis is not None
    peaks = [abs(stop_gradient(x)).max(axis, keepdims=keepdims, initial=0) for x in parts]
    peak = functools.reduce(maximum, peaks)
    limit = to_dtype(limit, peak.dtype)
    unit = maximum(peak, np.finfo(peak.dtype).tiny)
    squares = (squared_modulus(x / unit).sum(axis, keepdims=keepdims) for x in parts)
    norm = root_of_squares(functools.reduce(operator.add, squares))
    if always:
        factor = limit / where(norm == 0, math.inf, norm)
        return [cast(x / unit * factor, x.dtype) for x in parts]
    is_small = norm * unit <= limit
    factor = where(is_small, 1, where(is_small, 1, limit) / where(is_small, 1, norm) / unit)
    return [x * cast(factor, x.real.dtype) for x in parts]
