"""The border between expressions, which never change, and a function that writes its arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from symtensor.expr.dtypes import INT64
from symtensor.expr.leaves import constant
from symtensor.expr.node import Expr
from symtensor.expr.origin import located
from symtensor.expr.primitives.markers import Label
from symtensor.expr.size import Size
from symtensor.script.arrays import Array, held, is_symbolic, mapped, plain
from symtensor.script.checks import after
from symtensor.script.errors import Lost, Refused
from symtensor.script.lists import as_list
from symtensor.script.memory import Buffer, root_of
from symtensor.script.merging import parts_of
from symtensor.script.state import (
    Place,
    Region,
    Snapshot,
    is_unchanged,
    made,
    now,
    tracer,
    tracing,
)
from symtensor.script.tables import marked

_MOST_OBJECTS = 10_000


def isolated(
    function: Callable[..., Any], args: Any, kwargs: Any, owner: Any = None, is_body: bool = False
) -> Any:
    """What `function` returns, as expressions, when it works on copies of its arguments.

    `owner` is treated as one of those. A function that `is_body` is traced by symtensor once, just
    as it would be outside jit, so what it does to Python's objects stays done.
    """
    with tracing() as active:
        saved = active.effects, active.barrier, active.given, active.calls
        active.barrier = now()
        active.given = {} if is_body else _reached([args, kwargs, owner])
        active.calls = active.calls if is_body else []
        arrays: list[Array] = []
        try:
            with active.region(is_traced=False) as region:
                active.effects = Place("checks", constant(0, INT64))
                try:
                    args, kwargs = _with_arrays((args, kwargs), arrays, is_body)
                    result = _as_result(function(*args, **kwargs))
                    result = _checked(result, active.effects.value)
                finally:
                    kept = [] if is_body else _restore(region)
        finally:
            active.effects, active.barrier, active.given, active.calls = saved
        for place in kept:
            raise located(
                Refused,
                f"`{place.label}` belongs to something outside this function, which cannot change "
                "it once it is compiled; return the new value instead",
                region.lines[place],
            )
        for buffer in (x.buffer for x in arrays if x.buffer.written_at):
            source = buffer.first
            while isinstance(source.op, Label):
                source = source.inputs[0]
            active.written[source] = buffer.written_at, buffer.is_reshaped
        return result


def _reached(pending: list[Any]) -> dict[int, Any]:
    """The containers, objects and arrays that can be reached from some values, by their ids."""
    found: dict[int, Any] = {}
    while pending and len(found) < _MOST_OBJECTS:
        value = pending.pop()
        value = root_of(value) if isinstance(value, np.ndarray) else value
        if id(value) not in found and not isinstance(value, int | float | str | Expr):
            found[id(value)] = value
            parts = parts_of(value)
            pending += parts[1] if parts else []
            pending += (
                getattr(value, name, None) for name in getattr(type(value), "__slots__", ())
            )
    return found


def _with_arrays(value: Any, arrays: list[Array], is_body: bool) -> Any:
    if isinstance(value, Expr) and value.shape:
        arrays.append(marked(Array(Buffer(value)), tracer().tables.get(value)))
        arrays[-1].buffer.is_expression = is_body
        return arrays[-1]
    new = mapped(value, lambda item: _with_arrays(item, arrays, is_body))
    return new if new is value else made(new)


def _as_result(value: Any) -> Any:
    return plain(mapped(held(as_list(value)), _as_result))


def _checked(result: Any, effects: Expr) -> Any:
    if not effects.deps:
        return result
    if isinstance(result, Expr | Size | int | float | complex | np.ndarray | np.generic):
        return after(effects, result)
    return mapped(result, lambda item: _checked(item, effects))


def _restore(region: Region) -> list[Place]:
    """Undo what a function did to its arguments. Return the other places that hold symbols now."""
    given, kept = tracer().given, []
    for place, new in region.changes().items():
        old = region.old[place]
        is_log = (
            isinstance(new, Snapshot)
            and isinstance(place.owner, list)
            and is_unchanged(old, Snapshot(new[: len(old)]))
        )
        if id(place.owner) in given:
            place.put(old)
        elif isinstance(new, Lost) or (not is_log and is_symbolic(new)):
            place.put(old)
            kept.append(place)
    return kept
