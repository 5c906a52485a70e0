"""Which lines of the model each line of emitted source came from, and where its loops are."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from symtensor.codegen import ir
from symtensor.codegen.naming import comment_text
from symtensor.expr.graph import Compound, all_nodes
from symtensor.expr.origin import DerivativeOrigin, Origin
from symtensor.review.model import Model

_LOOP_TITLE = re.compile(r"# (.*): (?:forward|backward) over ")


@dataclass(frozen=True)
class LoopPair:
    """The emitted lines of a loop and of its derivative. Either may be absent, or repeated."""

    name: str
    origin: Origin
    forward: list[range]
    backward: list[range]


class Listing:
    """Emitted `lines`, and for each the `origins` of what it computes. Lines count from 0."""

    def __init__(self, model: Model) -> None:
        self.lines = model.module.source.removesuffix("\n").split("\n")
        self.origins: list[list[Origin]] = [[] for _ in self.lines]
        nodes = list(all_nodes(model.roots))
        #: Every line of the model, by the way that comments spell it.
        self.cited = {comment_text(f"({node.origin})"): node.origin for node in nodes}
        self._derivatives = {
            (comment_text(node.name or ""), node.origin)
            for node in nodes
            if isinstance(node, Compound) and isinstance(node.origin, DerivativeOrigin)
        }
        self._loops: dict[tuple[str, Origin], list[range]] = {}
        self._place_statements(model.module.tables.printed)
        self._place_blocks(ast.parse(model.module.source), None)

    def _place_statements(self, printed: list[tuple[str, ir.Statement]]) -> None:
        stripped, position = [line.strip() for line in self.lines], -1
        for text, statement in printed:
            position = stripped.index(text.strip(), position + 1)
            if isinstance(statement, ir.Assign | ir.Store):
                self.origins[position] = sorted(set(_origins_in(statement.value)))

    def _place_blocks(self, parent: ast.AST, outer: Origin | None) -> None:
        """A line that has no origin of its own takes that of the nearest heading around it."""
        for node in ast.iter_child_nodes(parent):
            if not isinstance(node, ast.stmt):
                continue
            span = range(node.lineno - 1, node.end_lineno or node.lineno)
            heading = self.lines[span.start - 1].strip()
            origin = self._cited_by(heading)
            if origin is not None:
                span = range(span.start - 1, span.stop)
                self._note_loop(node, heading, origin, span)
            origin = origin or outer
            self._place_blocks(node, origin)
            is_simple = not hasattr(node, "body")
            own = self.origins[node.lineno - 1] if is_simple else []
            for line in span:
                if self.lines[line] and not self.origins[line]:
                    self.origins[line] = own or ([origin] if origin else [])

    def _cited_by(self, heading: str) -> Origin | None:
        if not heading.startswith("#"):
            return None
        endings = (heading[found.start() :] for found in re.finditer(r"\(", heading))
        return next((self.cited[ending] for ending in endings if ending in self.cited), None)

    def _note_loop(self, node: ast.stmt, heading: str, origin: Origin, span: range) -> None:
        if isinstance(node, ast.While):
            name = heading[2:].removesuffix(comment_text(f" ({origin})"))
        elif isinstance(node, ast.For) and (title := _LOOP_TITLE.match(heading)):
            name = title[1]
        else:
            return
        self._loops.setdefault((name, origin), []).append(span)

    def loop_pairs(self) -> list[LoopPair]:
        """Each loop beside its derivative, which is the loop of that line with a "d" in front."""
        keys: dict[tuple[str, Origin], None] = {}
        for name, origin in self._loops:
            has_parent = (name[1:], origin) in self._loops or (name, origin) in self._derivatives
            keys[name[1:] if name.startswith("d") and has_parent else name, origin] = None
        return [
            LoopPair(
                name, at, self._loops.get((name, at), []), self._loops.get((f"d{name}", at), [])
            )
            for name, at in keys
        ]


def _origins_in(item: Any) -> Iterator[Origin]:
    if isinstance(item, tuple):
        for part in item:
            yield from _origins_in(part)
    elif isinstance(item, ir.Call):
        yield from [item.origin] if item.origin else []
        yield from _origins_in(item.arguments)
