"""Following an array through the updates, loops and branches that could write it in place."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeGuard
from weakref import WeakKeyDictionary

from symtensor.expr.extents import is_small_part
from symtensor.expr.graph import Body, Compound, Result
from symtensor.expr.leaves import Constant
from symtensor.expr.node import Expr, Node
from symtensor.expr.primitives.gathering import Gather, Scatter
from symtensor.expr.primitives.markers import Marker
from symtensor.expr.primitives.shapes import Broadcast, Reshape, Slice, SliceUpdate
from symtensor.expr.primitives.windows import OverlapAdd
from symtensor.loop.control import Cond, While
from symtensor.loop.loop import Carry, Loop
from symtensor.loop.recording import Recording


class Handover(NamedTuple):
    """The results at `positions` are later versions of the arrays `sources`.

    There are several where arrays swap or rotate, and then any result may come from any source.
    """

    sources: tuple[Expr, ...]
    positions: tuple[int, ...]


def is_update(x: Node) -> TypeGuard[Expr]:
    """Whether `x` is a copy of its first input with some elements changed."""
    return isinstance(x, Expr) and isinstance(x.op, Scatter | SliceUpdate | OverlapAdd)


def base_of(x: Expr) -> Expr:
    """The array that `x` is, under whatever other names and shapes."""
    while isinstance(x.op, Marker | Reshape) and not x.op.is_opaque:
        if len(x.deps) > len(x.inputs):
            break
        x = x.inputs[0]
    return x


def results_of(node: Node) -> Sequence[Expr]:
    """The values that a node gives."""
    return node.results if isinstance(node, Compound) else [node]  # type: ignore[list-item]


def carries_of(loop: Loop | While) -> Sequence[Carry]:
    """The carries of either kind of loop, as its step sees them."""
    if isinstance(loop, Loop):
        return loop.carries
    return list(map(Carry, loop.step.params[1:], loop.inits, loop.step.results))


def partly_touched(body: Body) -> Iterator[Expr]:
    """The arrays of which a small part is read or written, in `body` or further in."""
    for x in body.nodes:
        if isinstance(x, Compound):
            yield from (array for inner in x.bodies for array in partly_touched(inner))
        elif isinstance(x, Expr) and (is_update(x) or isinstance(x.op, Gather | Slice)):
            part = x.inputs[1] if is_update(x) else x
            yield from x.inputs[:1] if is_small_part(part, x.inputs[0]) else ()


_known: WeakKeyDictionary[Compound, list[Handover]] = WeakKeyDictionary()


def handovers(node: Node) -> list[Handover]:
    """How the results of `node` could take over the memory of older arrays, the best way first."""
    if is_update(node):
        return [Handover((base_of(node.inputs[0]),), (0,))]
    # A Recording may run twice, so it must leave its first values as they are.
    if not isinstance(node, Cond | Loop | While) or isinstance(node, Recording):
        return []
    if node not in _known:
        _known[node] = _of_cond(node) if isinstance(node, Cond) else handovers_of_loop(node)
    return _known[node]


def replaced_carries(loop: Loop | While) -> list[Expr]:
    """The carried arrays of which a step passes on no later version, so that it may use them up."""
    step = loop.bodies[-1]
    kept = {x for result in step.results if result.shape for x in _origins(result, step)}
    return [c.param for c in carries_of(loop) if c.param.shape and c.param not in kept]


def _earlier_versions(x: Expr) -> list[Expr]:
    node, position = (x.op.source, x.op.index) if isinstance(x.op, Result) else (x, 0)
    ways = (way for way in handovers(node) if position in way.positions)
    return list({y: None for way in ways for y in way.sources})


def is_later_version(x: Expr) -> bool:
    """Whether `x` could take over the memory of an older array."""
    return bool(_earlier_versions(x))


def _origins(x: Expr, body: Body) -> list[Expr]:
    """The arrays of which `x` may be a later version, as far back as the start of `body`."""
    found, pending = [], [base_of(x)]
    seen = set(pending)
    for y in pending:
        earlier = _earlier_versions(y) if body.holds(y) else []
        found += [] if earlier else [y]
        pending += (z for z in earlier if z not in seen)
        seen.update(earlier)
    return found


def _connected(links: dict[int, list[Expr]]) -> list[Handover]:
    """The groups of positions that share sources, each with all of its sources."""
    groups: list[Handover] = []
    for position, sources in links.items():
        met = [group for group in groups if not set(sources).isdisjoint(group.sources)]
        if sources:
            groups = [group for group in groups if not any(group is other for other in met)]
            joined = dict.fromkeys([*(x for group in met for x in group.sources), *sources])
            positions = (*(i for group in met for i in group.positions), position)
            groups.append(Handover(tuple(joined), tuple(sorted(positions))))
    return groups


def _of_one_type(arrays: Iterable[Expr]) -> bool:
    return len({x.type for x in arrays}) == 1


def handovers_of_loop(loop: Loop | While) -> list[Handover]:
    """The carries that each step passes on to the next with some elements changed."""
    carries = carries_of(loop)
    # What is stacked for each step lives in its history.
    stacked = set(loop.outputs if isinstance(loop, Loop) else ())
    arrays = {c.param: i for i, c in enumerate(carries) if c.param.shape}
    links = {
        i: [x for x in _origins(carries[i].next, loop.bodies[-1]) if x in arrays]
        for i in arrays.values()
        if stacked.isdisjoint((carries[i].param, carries[i].next))
    }
    joined = {i: [carries[i].param, *sources] for i, sources in links.items() if sources}
    return [
        Handover(tuple(base_of(carries[i].init) for i in positions), positions)
        for params, positions in _connected(joined)
        if len(params) == len(positions) == len({x for i in positions for x in links[i]})
        if _of_one_type(params)
    ]


def _of_cond(node: Cond) -> list[Handover]:
    def given(body: Body, i: int) -> list[Expr]:
        outside = (x for x in _origins(body.results[i], body) if not body.holds(x))
        return [x for x in outside if not isinstance(x.op, Broadcast | Constant)]

    arrays = [i for i, result in enumerate(node.types) if result.shape]
    links = {i: [x for body in node.bodies for x in given(body, i)] for i in arrays}
    swaps = [
        group
        for group in _connected(links)
        if len(group.sources) == len(group.positions) > 1 and _of_one_type(group.sources)
    ]
    # An array that both branches pass on is the likeliest to have no other use.
    pairs = [(-count, i, x) for i in arrays for x, count in Counter(links[i]).items()]
    return [*swaps, *(Handover((x,), (i,)) for _, i, x in sorted(pairs, key=lambda p: p[:2]))]
