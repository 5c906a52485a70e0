"""Which axes of the data a graph pairs by position, so that their labels have to agree."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

from symtensor.expr.axis_labels import Labels, require_aligned
from symtensor.expr.graph import Compound, Result, all_nodes, toposort
from symtensor.expr.leaves import Constant, Shared
from symtensor.expr.node import Expr, Node
from symtensor.expr.primitives.checks import CheckedIndex
from symtensor.expr.primitives.factorisations import Solve
from symtensor.expr.primitives.gathering import Gather
from symtensor.expr.primitives.markers import Marker
from symtensor.expr.primitives.products import Matmul
from symtensor.expr.primitives.reductions import Reduce
from symtensor.expr.primitives.routines import Argsort
from symtensor.expr.primitives.shapes import (
    Broadcast,
    Concatenate,
    Reshape,
    Slice,
    SliceUpdate,
    Transpose,
)
from symtensor.loop.control import While
from symtensor.loop.loop import Loop

Axis = tuple[Expr, int]
Link = tuple[Axis, Axis]
_labels = operator.attrgetter("labels")


class Pairing:
    """Compares the labels of a graph's arguments, constants and shared variables."""

    def __init__(self, inputs: Sequence[Expr], roots: Sequence[Expr]) -> None:
        self._inputs, self._roots = inputs, roots
        leaves = [x for x in toposort(roots) if isinstance(x, Expr) and not x.deps]
        self.shared = [x for x in leaves if isinstance(x, Shared)]
        constants = ((x, x.op.labels) for x in leaves if isinstance(x.op, Constant))
        self._constants = {x: labels for x, labels in constants if labels}
        self._compare(self._constants)

    def has_labelled_state(self) -> bool:
        """Whether some shared variable was last given pandas data."""
        return any(map(_labels, self.shared))

    def check(self, arguments: Sequence[Labels]) -> None:
        """Raise if data whose labels disagree would be paired."""
        labels = {x: found for x, found in zip(self._inputs, arguments, strict=False) if found}
        labels.update((x, x.labels) for x in self.shared if x.labels)
        self._compare(labels | self._constants)

    def _compare(self, labels: dict[Expr, Labels]) -> None:
        if sum(map(len, labels.values())) < 2:
            return
        for group in self.groups:
            named = ((x, axis) for x, axis in group if axis < len(labels.get(x, ())))
            require_aligned([(_title(x), axis, labels[x][axis]) for x, axis in named])

    @functools.cached_property
    def groups(self) -> list[list[Axis]]:
        """The axes of the leaves, in groups that run over the same things."""
        parents: dict[tuple[int, int], tuple[int, int]] = {}

        def find(x: Expr, axis: int) -> tuple[int, int]:
            key = (x.serial, axis)
            while (parent := parents.get(key, key)) != key:
                parents[key] = parents.get(parent, parent)
                key = parents[key]
            return key

        for node in all_nodes(self._roots):
            for a, b in _links(node):
                parents[find(*a)] = find(*b)
        groups: dict[Any, list[Axis]] = {}
        for x in (*self._inputs, *self.shared, *self._constants):
            for axis in range(x.ndim):
                groups.setdefault(find(x, axis), []).append((x, axis))
        return [group for group in groups.values() if len(group) > 1]


def _title(x: Expr) -> str:
    name = x.name or x.alias
    return repr(name) if name else f"the constant from {x.origin}"


def _along(a: Expr, b: Expr, skipped: int = 0) -> Iterator[Link]:
    """The axes of `a` with those of `b` after its first `skipped`."""
    return (((a, axis), (b, axis + skipped)) for axis in range(a.ndim))


def _positions(index: Expr) -> Expr:
    while isinstance(index.op, CheckedIndex | Broadcast | Marker):
        index = index.inputs[0]
    return index


def _links(node: Node) -> Iterator[Link]:
    if isinstance(node, Compound):
        yield from _links_of_bodies(node)
    elif isinstance(node, Expr) and node.inputs and not isinstance(node.op, Result):
        yield from _links_of_operands(node)


def _links_of_operands(y: Expr) -> Iterator[Link]:
    op, x = y.op, y.inputs[0]
    if isinstance(op, Broadcast):
        yield from (((x, i), (y, axis)) for i, axis in enumerate(op.axes))
    elif isinstance(op, Transpose):
        yield from (((x, axis), (y, i)) for i, axis in enumerate(op.axes))
    elif isinstance(op, Reduce):
        kept = (axis for axis in range(x.ndim) if axis not in op.axes)
        yield from (((x, axis), (y, i)) for i, axis in enumerate(kept))
    elif isinstance(op, Reshape):
        old, new = ([i for i, dim in enumerate(z.shape) if dim != 1] for z in (x, y))
        pairs = zip(old, new, strict=False)
        same = list(itertools.takewhile(lambda p: x.shape[p[0]] == y.shape[p[1]], pairs))
        mixed = itertools.product(old[len(same) :], new[len(same) :])
        yield from (((x, i), (y, j)) for i, j in (*same, *mixed))
    elif isinstance(op, Solve):
        yield from (link for link in _along(y.inputs[1], y) if link[0][1] != y.ndim - 2)
        yield from (((x, i), (y.inputs[1], i)) for i in range(y.ndim - 2))
        yield (x, y.ndim - 2 + op.adjoint), (y.inputs[1], y.ndim - 2)
        yield (x, y.ndim - 1 - op.adjoint), (y, y.ndim - 2)
    elif isinstance(op, Matmul):
        other, last = y.inputs[1], y.ndim - 1
        yield from (((z, i), (y, i)) for z in y.inputs for i in range(last - 1))
        yield from [((x, last - 1), (y, last - 1)), ((other, last), (y, last))]
        yield (x, last), (other, last - 1)
    elif isinstance(op, Gather):
        indices = y.inputs[1:]
        yield from (link for index in indices for link in _along(index, y))
        # Axes that are read at the same positions are paired, as `x[t]` and `y[t]` are.
        yield from (((x, axis), (_positions(index), -1)) for axis, index in enumerate(indices))
        rest = range(len(indices), x.ndim)
        yield from (((x, axis), (y, axis + y.ndim - x.ndim)) for axis in rest)
    elif isinstance(op, Argsort):
        # The sorted order owes nothing to the labels, but its elements are positions on that axis.
        yield from itertools.islice(_along(x, y), x.ndim - 1)
        yield (x, x.ndim - 1), (y, -1)
    elif isinstance(op, Concatenate):
        yield from (link for z in y.inputs for link in _along(z, y) if link[0][1] != op.axis)
    elif isinstance(op, Marker | Slice):
        yield from _along(x, y)
    elif isinstance(op, SliceUpdate) or all(z.shape == y.shape for z in y.inputs):
        yield from (link for z in y.inputs for link in _along(z, y))
    elif all(z.ndim == y.ndim for z in y.inputs):
        links = (link for z in y.inputs for link in _along(z, y))
        yield from (((z, i), b) for (z, i), b in links if z.shape[i] == y.shape[i])
    else:
        # Of any other operation, assume that it pairs the axes that are equally long.
        axes = [(z, axis) for z in (y, *y.inputs) for axis in range(z.ndim)]
        for (a, i), (b, j) in itertools.combinations(axes, 2):
            if a is not b and a.shape[i] == b.shape[j]:
                yield (a, i), (b, j)


def _links_of_bodies(node: Compound) -> Iterator[Link]:
    if isinstance(node, Loop):
        for carry, final in zip(node.carries, node.finals, strict=True):
            yield from (link for x in carry for link in _along(x, final))
        steps = [*node.feeds, *zip(node.outputs, node.fors, strict=True)]
        yield from (link for row, stacked in steps for link in _along(row, stacked, 1))
        yield from itertools.pairwise((stacked, 0) for _, stacked in steps)
    elif isinstance(node, While):
        parts = (node.inits, node.step.params[1:], node.test.params[1:], node.step.results)
        for result, *others in zip(node.results, *parts, strict=False):
            yield from (link for x in others for link in _along(x, result))
    else:
        for result, *others in zip(node.results, *(b.results for b in node.bodies), strict=False):
            yield from (link for x in others for link in _along(x, result))
