"""Nested tuples, lists, dicts and named tuples of values. None is an empty container."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Structure:
    """A container without its leaves. `kind` is None for a leaf."""

    kind: type | None
    keys: tuple[Any, ...] = ()
    children: tuple[Structure, ...] = ()

    def fill(self, leaves: Iterable[Any]) -> Any:
        """The container, holding `leaves` in order."""
        return self._fill(iter(leaves))

    def _fill(self, leaves: Iterator[Any]) -> Any:
        if self.kind is None:
            return next(leaves)
        if self.kind is type(None):
            return None
        items = [child._fill(leaves) for child in self.children]
        if self.kind is dict:
            return dict(zip(self.keys, items, strict=True))
        return self.kind(*items) if self.keys else self.kind(items)

    def leaves_of(self, tree: Any) -> list[Any] | None:
        """The parts of `tree` at this structure's leaves, or None if it is shaped otherwise.

        Dicts match by key in any order, and tuples and lists stand in for each other.
        """
        if self.kind is None:
            return [tree]
        if self.kind is type(None):
            return [] if tree is None else None
        if self.kind is dict:
            if not isinstance(tree, dict) or set(tree) != set(self.keys):
                return None
            tree = [tree[key] for key in self.keys]
        if not isinstance(tree, tuple | list) or len(tree) != len(self.children):
            return None
        leaves = []
        for child, item in zip(self.children, tree, strict=True):
            found = child.leaves_of(item)
            if found is None:
                return None
            leaves += found
        return leaves

    def names(self, root: str) -> list[str]:
        """A name for each leaf: its key or field, or else its position after its parent's name."""
        if self.kind is None:
            return [root]
        labels = [k if isinstance(k, str) else f"{root}_{k}" for k in self.keys]
        labels = labels or [f"{root}_{i}" for i in range(len(self.children))]
        pairs = zip(self.children, labels, strict=True)
        return [name for child, label in pairs for name in child.names(label)]

    def __str__(self) -> str:
        return repr(self.fill(iter(lambda: ..., None))).replace("Ellipsis", "*")


LEAF = Structure(None)


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    """The leaves of a nested container, and its structure."""
    leaves: list[Any] = []

    def walk(item: Any) -> Structure:
        if item is None:
            return Structure(type(None))
        if isinstance(item, dict):
            return Structure(dict, tuple(item), tuple(map(walk, item.values())))
        if isinstance(item, tuple | list):
            fields = getattr(item, "_fields", ())
            kind = type(item) if fields else tuple if isinstance(item, tuple) else list
            return Structure(kind, fields, tuple(map(walk, item)))
        leaves.append(item)
        return LEAF

    structure = walk(tree)
    return leaves, structure


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same container, with `function` applied to each leaf."""
    leaves, structure = flatten(tree)
    return structure.fill([function(leaf) for leaf in leaves])
