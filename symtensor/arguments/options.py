"""Options that are fixed when a graph is built: choices, counts, sizes and lists of them."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from symtensor.expr.node import Expr
from symtensor.expr.origin import located
from symtensor.expr.primitives.arranging import as_dim
from symtensor.expr.size import Dim, Shape


def one_of(value: Any, name: str, choices: Collection[str]) -> str:
    """The option `name`, which is one of some strings."""
    if not isinstance(value, str) or value not in choices:
        raise located(ValueError, f"{name} must be one of {list(choices)}, not {value!r}")
    return value


def whole_number(value: Any, name: str, least: int) -> int:
    """An argument that must be an int of at least `least`."""
    if not isinstance(value, int | np.integer) or isinstance(value, bool):
        raise located(TypeError, f"{name} takes fixed ints, not {value!r}")
    if value < least:
        raise located(ValueError, f"{name} must be at least {least}, not {value}")
    return int(value)


def as_size(value: Any, name: str, least: int = 0) -> Dim:
    """An argument that is a size: named, or fixed and at least `least`."""
    try:
        size = value if isinstance(value, bool) else as_dim(value)
    except TypeError as error:
        raise TypeError(f"{name}: {error}") from None
    return whole_number(size, name, least) if isinstance(size, int) else size


def is_sequence(value: Any) -> bool:
    """Whether an argument holds a fixed number of items."""
    if isinstance(value, np.ndarray | Expr):
        return value.ndim > 0 and isinstance(value.shape[0], int)
    return isinstance(value, tuple | list | range)


def listed(value: Any) -> list[Any]:
    """The items of an argument, which may be a single one."""
    return list(value) if is_sequence(value) else [value]


def as_sizes(value: Any, name: str = "size") -> Shape:
    """An argument that is a size or a sequence of them."""
    return tuple(as_size(item, name) for item in listed(value))


def two_of(value: Any, name: str) -> tuple[Any, Any]:
    """The option `name`, which is a pair."""
    if not is_sequence(value) or len(value) != 2:
        raise located(ValueError, f"{name} must be a pair, not {value!r:.60}")
    return value[0], value[1]


def items_per_axis(value: Any, rank: int, name: str) -> list[Any]:
    """An argument that is one item for all axes, or one for each."""
    items = list(value) if is_sequence(value) else [value] * rank
    if len(items) != rank:
        message = f"{name} needs one value, or one for each of {rank} axes, not {value!r}"
        raise located(ValueError, message)
    return items


def per_axis(value: Any, rank: int, name: str, least: int = 1) -> tuple[int, ...]:
    """An argument that is one int for all axes, or one for each."""
    return tuple(whole_number(item, name, least) for item in items_per_axis(value, rank, name))
