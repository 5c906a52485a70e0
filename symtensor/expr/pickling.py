"""Pickling graphs of any depth.

A pickler recurses into whatever an object holds, and writes each object once. So a node first
hands it all the nodes it is built on, oldest first, after which none of them leads any deeper.
"""

from __future__ import annotations

import operator
import threading
import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np

from symtensor.expr.graph import Compound, Result
from symtensor.expr.hooks import hooks
from symtensor.expr.leaves import Shared
from symtensor.expr.node import Expr, Node

Reduced = tuple[Any, ...]

#: What a result of a Compound has of its own. The rest comes from the Compound.
_LABELS = ("alias", "hint", "name", "note", "origin", "weak")
_current = threading.local()


class _Visited:
    """The nodes that one pickler has been handed. Its memo keeps this alive, as nothing else does.

    This only saves work: the pickler's memo is what decides which nodes are the same.
    """

    def __init__(self) -> None:
        self.nodes: set[Node] = set()

    def __reduce__(self) -> Reduced:
        return _load_package, ()


def _load_package() -> None:
    # Some primitives and rules register themselves when their modules are imported.
    hooks.install()


class _Start:
    """There is one of these, so each pickler reduces it once: when it meets its first node."""

    def __reduce__(self) -> Reduced:
        visited = _Visited()
        _current.visited = weakref.ref(visited)
        return bool, (visited,)


_START = _Start()


class _Ancestors:
    """Pickles as the nodes under some roots that the pickler has not met, oldest first."""

    def __init__(self, roots: Iterable[Node]) -> None:
        self.roots = list(roots)

    def __reduce__(self) -> Reduced:
        visited = (_current.visited() or _Visited()).nodes
        found, pending = [], list(self.roots)
        while pending:
            node = pending.pop()
            if node not in visited:
                visited.add(node)
                found.append(node)
                pending += _parts(node)
        return len, (sorted(found, key=operator.attrgetter("serial")),)


def _parts(node: Node) -> list[Node]:
    bodies = node.bodies if isinstance(node, Compound) else ()
    return [*node.deps, *(x for body in bodies for x in (*body.params, *body.results))]


def reduce_node(node: Node) -> Reduced:
    """How to make a new node that is like `node`."""
    before = (_START, _Ancestors(_parts(node)))
    if isinstance(node, Expr) and isinstance(node.op, Result):
        labels = {name: getattr(node, name) for name in _LABELS}
        return _result, (before, node.op.source, node.op.index, labels)
    attributes, slots = object.__getstate__(node)  # type: ignore[misc]
    state = {**(attributes or {}), **slots}  # type: ignore[has-type]
    # Serials order the nodes of one process, and a Compound makes its own results.
    del state["serial"]
    state.pop("results", None)
    return _node, (before, type(node), state)


def reduce_holder(holder: object, roots: Iterable[Node]) -> Reduced:
    """How to copy an object that holds `roots`, so that all nodes keep their order of age.

    Simplification follows that order, so the copy compiles to the same source.
    """
    return _holder, ((_START, _Ancestors(roots)), type(holder)), vars(holder)


def _holder(_: object, kind: type[Any]) -> Any:
    return object.__new__(kind)


def _node(_: object, kind: type[Node], state: dict[str, Any]) -> Node:
    node = object.__new__(kind)
    Node.__init__(node, ())
    for name, value in state.items():
        setattr(node, name, value)
    if isinstance(node, Expr):
        # Calls are fastest when dtypes are NumPy's own objects, which unpickled ones are not.
        node.dtype = np.dtype(node.dtype.str)
    if isinstance(node, Shared):
        # The array may have come as a read-only view of a file or of another process's memory.
        node.array = np.array(node.array, node.dtype)
    return node


def _result(_: object, source: Compound, index: int, labels: dict[str, Any]) -> Expr:
    result = source.results[index]
    for name, value in labels.items():
        setattr(result, name, value)
    return result
