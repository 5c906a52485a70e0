"""Which lines of the model each line of emitted source came from, and where its loops are."""

from __future__ import annotations

import ast
import bisect
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from symtensor.codegen.naming import comment_text
from symtensor.expr.graph import Compound, all_nodes
from symtensor.expr.origin import DerivativeOrigin, Origin
from symtensor.review.model import Model

_STEP_TITLE = re.compile(r"# (.*): (?:forward over|backward over|the first step|the last step) ")


@dataclass(frozen=True)
class LoopPair:
    """The emitted lines of a loop and of its derivative. Either may be absent, or repeated."""

    name: str
    origin: Origin
    forward: list[range]
    backward: list[range]


class Groups(NamedTuple):
    """The emitted lines under the quotes of one statement of the model."""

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
        #: For each statement of the model, the emitted lines that compute it and its derivative.
        self.groups: dict[Origin, Groups] = {}
        self.quotes = model.module.tables.quotes
        self._ends: set[int] = set()
        for node in ast.walk(ast.parse(model.module.source)):
            self._note_block(node)
        self._place_groups(model.module.tables.quoted)

    def _note_block(self, node: ast.AST) -> None:
        """No group goes on past the start or the end of a function or of a titled step."""
        if not isinstance(node, ast.FunctionDef | ast.For | ast.While | ast.If):
            return
        span = range(node.lineno - 2, node.end_lineno or node.lineno)
        heading = self.lines[span.start].strip()
        if isinstance(node, ast.FunctionDef):
            self._ends.add(span.stop - 1)
        elif _STEP_TITLE.match(heading) or isinstance(node, ast.While):
            if (origin := self._cited_by(heading)) is None:
                return
            self._ends.update((span.start, span.stop))
            self.origins[span.start] = self.origins[span.start + 1] = [origin]
            title = _STEP_TITLE.match(heading)
            name = title[1] if title else heading[2:].removesuffix(comment_text(f" ({origin})"))
            self._loops.setdefault((name, origin), []).append(span)

    def _place_groups(self, quoted: Sequence[tuple[str, Origin]]) -> None:
        stripped, position = [line.strip() for line in self.lines], -1
        headings: dict[int, Origin] = {}
        for text, origin in quoted:
            position = stripped.index(text, position + 1)
            headings[position] = origin
        ends = sorted({*headings, *self._ends, len(self.lines)})
        for start, origin in headings.items():
            stop = ends[bisect.bisect_right(ends, start)]
            span = range(start, stop if stripped[stop - 1] else stop - 1)
            sides = self.groups.setdefault(Origin(*origin), Groups([], []))
            (sides.backward if isinstance(origin, DerivativeOrigin) else sides.forward).append(span)
            for line in span:
                self.origins[line] = [origin]

    def _cited_by(self, heading: str) -> Origin | None:
        if not heading.startswith("#"):
            return None
        endings = (heading[found.start() :] for found in re.finditer(r"\(", heading))
        return next((self.cited[ending] for ending in endings if ending in self.cited), None)

    def title_above(self, line: int) -> str | None:
        """The title of the innermost loop or peeled step around a line."""
        spans = (span for spans in self._loops.values() for span in spans if line in span)
        start = max((span.start for span in spans), default=None)
        return None if start is None else self.lines[start].strip().removeprefix("# ")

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
