"""Comments that quote the model's lines above the statements that compute them."""

from __future__ import annotations

import ast
import functools
import linecache
import warnings
from collections.abc import Iterator
from typing import NamedTuple

from symtensor.codegen import ir
from symtensor.expr.origin import DerivativeOrigin, Origin
from symtensor.loop.loop import Derivation

Derivations = tuple[Derivation, ...]

#: A longer statement is quoted one line at a time, and a longer line only in part.
_MOST_LINES, _LONGEST_QUOTE = 8, 160
_QUOTE_WIDTH = 56


@functools.lru_cache(maxsize=32)
def _statements(text: str) -> dict[int, range]:
    """For each line of a file that is part of a simple statement of several, all those lines."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return {}
    simple = (s for s in ast.walk(tree) if isinstance(s, ast.stmt) and not hasattr(s, "body"))
    spans = (range(s.lineno, (s.end_lineno or s.lineno) + 1) for s in simple)
    return {line: span for span in spans if 1 < len(span) <= _MOST_LINES for line in span}


class Quotes:
    """Reads the model's files, once for each emitted module."""

    def __init__(self) -> None:
        self._spans: dict[str, dict[int, range]] = {}

    def span(self, origin: Origin) -> range:
        """The lines of the statement that `origin` is in."""
        if origin.file not in self._spans:
            linecache.checkcache(origin.file)
            self._spans[origin.file] = _statements("".join(linecache.getlines(origin.file)))
        return self._spans[origin.file].get(origin.line, range(origin.line, origin.line + 1))

    def start(self, origin: Origin) -> Origin:
        """The first of those lines."""
        return type(origin)(origin.file, self.span(origin).start)

    def lines(self, origin: Origin, prefix: str = "") -> list[str]:
        """The text of that statement, with a citation after each line."""
        span = self.span(origin)
        texts = [linecache.getline(origin.file, line).expandtabs(4).rstrip() for line in span]
        margin = min(len(text) - len(text.lstrip()) for text in texts)
        quoted = []
        for line, text in zip(span, texts, strict=True):
            text = prefix + text[margin:]
            text = text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + " ..."
            text += "  " * bool(text)
            quoted.append(f"{text:{_QUOTE_WIDTH}}" * bool(text) + f"({Origin(origin.file, line)})")
        return quoted


class Group(NamedTuple):
    """A statement, and the comments above it. A line that needs no work has only comments."""

    comments: list[str]
    statement: ir.Statement | None
    #: The line that the comments quote.
    origin: Origin | None


class Citer:
    """Finds the comments for the blocks of one function, in the order in which they are printed."""

    def __init__(self, quotes: Quotes) -> None:
        self.quotes = quotes
        #: The line that the latest comment quoted, and whether its derivative was meant.
        self._current: tuple[Origin, bool] | None = None
        self._is_backward = False

    def groups(self, block: list[ir.Statement], owner: ir.Statement | None) -> Iterator[Group]:
        """The groups of a block of `owner`. Each must be printed before the next is asked for."""
        derivations = getattr(owner, "derivations", ())
        was_backward = self._is_backward
        self._is_backward |= bool(derivations)
        if is_step(owner):
            self._current = None
        is_steady = isinstance(owner, ir.For) and derivations
        silent = self._silent_lines(block, derivations) if is_steady else []
        remarks = _remarks(block, derivations, self.quotes) if derivations else {}
        for s in block:
            origin, comments = None if is_step(s) else ir.line_of(s), []
            if origin is not None:
                origin = self.quotes.start(origin)
            if origin is not None and (origin, _is_derived(origin)) != self._current:
                while silent and silent[0].file == origin.file and silent[0].line > origin.line:
                    yield self._empty(silent.pop(0), remarks)
                self._current = origin, _is_derived(origin)
                comments = [*self._heading(origin), *remarks.pop(origin, [])]
            yield Group(comments, s, origin)
            if is_step(s):
                self._current = None
        for origin in silent:
            yield self._empty(origin, remarks)
        self._is_backward = was_backward

    def _heading(self, origin: Origin) -> list[str]:
        if _is_derived(origin) == self._is_backward:
            return self.quotes.lines(origin)
        return self.quotes.lines(origin, "again: " if self._is_backward else "backward: ")

    def _empty(self, origin: Origin, remarks: dict[Origin, list[str]]) -> Group:
        self._current = None
        remark = remarks.pop(origin, []) or ["No statement of this loop comes from this line."]
        return Group([*self._heading(origin), *remark], None, origin)

    def _silent_lines(self, block: list[ir.Statement], derivations: Derivations) -> list[Origin]:
        """The lines of a step that give its backward loop no statement, last first."""
        origins = map(ir.line_of, ir.walk(block))
        cited = {self.quotes.start(x) for x in origins if x and _is_derived(x)}
        lines = {self.quotes.start(x.origin) for x in derivations} - cited
        return sorted(lines, key=lambda x: (-x.line, str(x)))


def _is_derived(origin: Origin) -> bool:
    return isinstance(origin, DerivativeOrigin)


def is_step(s: ir.Statement | None) -> bool:
    """Whether a statement is one of the model's loops, which has a title instead of a quote."""
    is_loop = isinstance(s, ir.For) and s.is_step
    return is_loop or isinstance(s, ir.Repeat | ir.Peeled)


def _remarks(
    block: list[ir.Statement], derivations: Derivations, quotes: Quotes
) -> dict[Origin, list[str]]:
    """Where a gradient is another one unchanged, it has no variable, so a comment says so."""
    names = {x.name for x in ir.touched(block)}
    remarks: dict[Origin, list[str]] = {}
    for name, origin, same_as in derivations:
        if same_as in names and name not in names and name != f"{same_as}_next":
            remarks.setdefault(quotes.start(origin), []).append(f"Here {name} is {same_as}.")
    return remarks
