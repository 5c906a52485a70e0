"""Clipping a whole set of gradients."""

from __future__ import annotations

from typing import Any

from symtensor.arguments.settings import setting
from symtensor.expr import tree
from symtensor.expr.primitives.reductions import inexact
from symtensor.numpy.clipping import with_norm_limited


def clip_by_global_norm(grads: Any, max_norm: Any) -> Any:
    """A container of gradients, scaled down alike if their joint 2-norm is above `max_norm`."""
    leaves, structure = tree.flatten(grads)
    limit = setting(max_norm, "max_norm", "[0, inf]")
    return structure.fill(with_norm_limited(list(map(inexact, leaves)), limit) if leaves else [])
