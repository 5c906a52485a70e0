"""`sum`, `min`, `max`, `any` and `all`, over anything that a loop can run over."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from symtensor.script.arrays import Array, current
from symtensor.script.branches import both, choose, either, truth
from symtensor.script.checks import Pending, require
from symtensor.script.lists import Rows
from symtensor.script.loops import each
from symtensor.script.methods import call_numpy
from symtensor.script.operators import binary
from symtensor.script.selections import Selection
from symtensor.script.state import IGNORED, Place

#: Runs loops, in which it hands its argument a function that computes each element.
Producer = Callable[[Callable[[Callable[[], Any]], None]], None]
_NO_DEFAULT = object()


def producer_of(iterable: Any) -> Producer:
    """The items of an iterable, one a step."""
    return lambda emit: each(iterable, None, lambda item: emit(lambda: item))


def _folded(produce: Producer, label: str, start: Any, combine: Callable[[Any, Any], Any]) -> Any:
    place = Place(label, start)
    produce(lambda element: place.set(combine(place.value, element)))
    return place.value


def _total(name: str, identity: int, produce: Producer, /, start: Any = None) -> Any:
    first = identity if start is None else start
    return _folded(produce, "total", first, lambda total, element: binary(name, total, element()))


def _extreme(
    name: str, produce: Producer, /, *, key: Any = None, default: Any = _NO_DEFAULT
) -> Any:
    """As in Python, the first of equal items wins, and a NaN only if it comes first."""

    def combine(best: Pending, element: Callable[[], Any]) -> Pending:
        item = element()
        new = item, item if key is None else key(item)
        is_better = choose(
            best.is_set, lambda: truth(binary(name, new[1], best.value[1])), lambda: True
        )
        return Pending(choose(is_better, lambda: new, lambda: best.value), True)

    found = _folded(produce, "best", Pending(IGNORED, False), combine)
    if default is not _NO_DEFAULT:
        return choose(found.is_set, lambda: found.value[0], lambda: default)
    require(found.is_set, ValueError, "an empty sequence has no extreme")
    return found.value[0]


FOLDS: dict[int, Callable[..., Any]] = {
    id(sum): functools.partial(_total, "add", 0),
    id(math.prod): functools.partial(_total, "mul", 1),
    id(min): functools.partial(_extreme, "lt"),
    id(max): functools.partial(_extreme, "gt"),
    id(any): lambda produce: _folded(
        produce, "found", False, lambda a, b: either(a, lambda: truth(b()))
    ),
    id(all): lambda produce: _folded(
        produce, "holds", True, lambda a, b: both(a, lambda: truth(b()))
    ),
}


def fold(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A call of one of `FOLDS`."""
    if len(args) > 1 and function in (min, max):
        if kwargs:
            return FOLDS[id(function)](producer_of(args), **kwargs)
        name = "lt" if function is min else "gt"
        return functools.reduce(
            lambda a, b: choose(truth(binary(name, b, a)), lambda: b, lambda: a), args
        )
    items = current(args[0])
    if function is sum and len(args) == 1 and not kwargs:
        if isinstance(items, Selection):
            return items.sum()
        if isinstance(items, Array | Rows) and items.read().dtype.kind == "f":
            return call_numpy(np.sum, (items, 0), {})
    return FOLDS[id(function)](producer_of(args[0]), *args[1:], **kwargs)
