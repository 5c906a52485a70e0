"""Finding the operation that made a NaN in a function's results.

Kernels fuse lines, move work out of loops and compute junk in spare lanes, so the search replays
the graph instead. Every NaN carries the number of the event that made it in its payload. Whatever
moves or selects elements therefore keeps track of it, and one that `where` drops is forgotten.
"""

from __future__ import annotations

import functools
import linecache
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from symtensor.expr.evaluate import Evaluation
from symtensor.expr.graph import Body, Compound, Result, toposort
from symtensor.expr.leaves import Constant, Shared
from symtensor.expr.node import Expr, Node
from symtensor.expr.origin import DerivativeOrigin
from symtensor.expr.primitives.elementwise import Elementwise, Where
from symtensor.expr.primitives.gathering import Gather, Scatter
from symtensor.expr.primitives.host import HostCall
from symtensor.expr.primitives.markers import Marker
from symtensor.expr.primitives.products import Matmul
from symtensor.expr.primitives.reductions import Reduce
from symtensor.expr.primitives.shapes import (
    Broadcast,
    Concatenate,
    Reshape,
    Slice,
    SliceUpdate,
    Transpose,
)
from symtensor.expr.primitives.windows import OverlapAdd, Windows
from symtensor.expr.size import Symbol
from symtensor.loop.control import Cond

#: The events that the payload of a float32 can number. Those from `_GIVEN` on are NaN that the
#: user supplied, so where the smallest number wins, a NaN that was computed takes the blame.
_NONE, _GIVEN = 2**22 - 1, 2**21
_VIEWS = (Broadcast, Reshape, Slice, Transpose, Windows)
_MOVES = (Marker, Result, Where, Gather, Concatenate, *_VIEWS)
_POINTWISE = ("cast", "real", "imag", "conj", "modulus", "from_parts", "log_sigmoid")


@dataclass
class _Provenance:
    """What the evaluations of one replay share."""

    events: dict[int, str] = field(default_factory=dict)
    made: int = 0
    given: int = _GIVEN
    #: The loops and branches being evaluated, from the outside in, each with its step.
    inside: list[tuple[Compound, Any]] = field(default_factory=list)

    def record_made(self, text: str) -> int:
        self.made = min(self.made + 1, _GIVEN - 1)
        self.events.setdefault(self.made, text)
        return self.made

    def as_given(self, x: Expr, value: Any) -> Any:
        if not has_nan(value):
            return value
        kind = "constant" if isinstance(x.op, Constant) else "input"
        kind = "shared variable" if isinstance(x, Shared) else kind
        name = f" {x.name!r}" if x.name else ""
        self.given = min(self.given + 1, _NONE - 1)
        first = _element(_first(np.isnan(value)), ", first at")
        self.events.setdefault(self.given, f"the {kind}{name} (from {x.origin}){first}")
        return _marked(value, self.given)


def has_nan(value: Any) -> bool:
    """Whether an array or a NumPy scalar holds a NaN."""
    return value.dtype.kind in "fc" and bool(np.isnan(value).any())


def _bits(part: np.ndarray) -> np.ndarray:
    return part.view(f"u{part.itemsize}")


def _parts(array: np.ndarray) -> list[np.ndarray]:
    return [array.real, array.imag] if array.dtype.kind == "c" else [array]


def _marked(value: Any, events: Any) -> np.ndarray:
    """A copy whose NaN keep their signs, and carry the numbers `events`."""
    array = np.array(value)
    for part in _parts(array):
        quiet = _bits(np.copysign(np.array(np.nan, part.dtype), part)[...])
        np.copyto(_bits(part), quiet | np.asarray(events, quiet.dtype), where=np.isnan(part))
    return array


def _events(value: Any) -> np.ndarray:
    """The number of the event behind each element."""
    array = np.asarray(value)
    events = np.full(array.shape, _NONE)
    for part in _parts(array) if array.dtype.kind in "fc" else ():
        payloads = (_bits(part) & _NONE).astype(events.dtype)
        events = np.minimum(events, np.where(np.isnan(part), payloads, _NONE))
    return events


def _first(mask: Any) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(np.argmax(mask), np.shape(mask))))


def _element(index: tuple[int, ...], words: str) -> str:
    return f"{words} {list(index)}" if index else ""


class _Replay(Evaluation):
    def __init__(
        self,
        values: dict[Node, Any],
        symbols: Mapping[Symbol, int],
        trail: _Provenance,
        outer: Evaluation | None = None,
    ) -> None:
        super().__init__(values, symbols, outer)
        self.trail = trail

    def run(self, body: Body, arguments: Sequence[Any]) -> list[Any]:
        self.trail.inside[-1] = (self.trail.inside[-1][0], arguments[0])
        inner = _Replay({x: self.values[x] for x in body.free}, self.symbols, self.trail, self)
        inner.values.update(zip(body.params, arguments, strict=True))
        inner.compute(body.nodes)
        return [inner.values[result] for result in body.results]

    def compute(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if isinstance(node, Compound):
                self.trail.inside.append((node, None))
            super().compute([node])
            if isinstance(node, Compound):
                self.trail.inside.pop()

    def _expr(self, node: Expr) -> Any:
        op, operands = node.op, [self.values[x] for x in node.inputs]
        if isinstance(op, HostCall) and op.passes_through:
            return operands[0]  # the call itself has printed already
        value = super()._expr(node)
        if isinstance(op, Constant):
            return self.trail.as_given(node, value)
        if isinstance(op, _MOVES) or not has_nan(value):
            return value
        events = np.broadcast_to(self._inherited(node, operands, value), value.shape)
        is_new = np.isnan(value) & (events == _NONE)
        if is_new.any():
            event = self.trail.record_made(self._account(node, operands, _first(is_new)))
            events = np.where(is_new, event, events)
        return _marked(value, events)

    def _inherited(self, node: Expr, operands: list[Any], value: Any) -> Any:
        """For each element, the earliest event among the elements that it is computed from."""
        op, events = node.op, list(map(_events, operands))
        if isinstance(op, Reduce):
            return events[0].min(op.axes, initial=_NONE)
        if isinstance(op, Matmul):
            rows = events[0].min(-1, initial=_NONE, keepdims=True)
            return np.minimum(rows, events[1].min(-2, initial=_NONE, keepdims=True))
        if isinstance(op, Scatter | SliceUpdate | OverlapAdd):
            # Moves and additions keep a payload, and a NaN that an addition makes has none.
            return np.where(_events(value) == 0, _NONE, _events(value))
        if isinstance(op, Elementwise) or op.name in _POINTWISE:
            return functools.reduce(np.minimum, events)
        return min((x.min(initial=_NONE) for x in events), default=_NONE)

    def _account(self, node: Expr, operands: list[Any], index: tuple[int, ...]) -> str:
        op = node.op
        if isinstance(op, Elementwise):
            what = f"{op.name}({', '.join(str(np.asarray(x)[index]) for x in operands)})"
        else:
            what = str(op) if isinstance(op, HostCall) else op.name
        text = f"{what} gave NaN{_element(index, ' for element')}"
        for loop, step in reversed(self.trail.inside):
            text += "" if isinstance(loop, Cond) else f", in step {step} of {loop.name!r}"
        is_backward = isinstance(node.origin, DerivativeOrigin)
        direction = "backward, in the derivative of" if is_backward else "forward, at"
        return f"{text}, going {direction} {node.origin}{_quoted_line(node)}"


def _quoted_line(node: Node) -> str:
    line = linecache.getline(*node.origin).strip()
    return f":\n    {line}" if line else ""


def report_nan(
    roots: Sequence[Expr], leaves: Mapping[Expr, Any], symbols: Mapping[Symbol, int]
) -> None:
    """Explain why results hold NaN: raise if it was computed, and warn if it was passed in."""
    trail = _Provenance()
    replay = _Replay({x: trail.as_given(x, value) for x, value in leaves.items()}, symbols, trail)
    with np.errstate(all="ignore"):
        replay.compute(toposort(roots))
    event = min(int(_events(replay.values[x]).min(initial=_NONE)) for x in roots)
    if event not in trail.events:
        raise FloatingPointError(
            'the emitted source gave NaN where backend="numpy" gives none, so the NaN depends on '
            "the order of operations, as where a sum overflows; step through the call with pdb"
        )
    if event < _GIVEN:
        raise FloatingPointError(trail.events[event])
    message = f"the results hold NaN that was passed in with {trail.events[event]}"
    warnings.warn(message, RuntimeWarning, stacklevel=4)
