"""Users' text in emitted source: names become distinct identifiers, and comments stay comments."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Container, Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

_LONGEST_NAME = 40


def identifier(text: str) -> str:
    """ASCII letters, digits and underscores that recall `text`."""
    spelled = "".join(
        c if c.isascii() else _spelled(c) for c in unicodedata.normalize("NFKD", text)
    )
    name = re.sub(r"[^0-9A-Za-z]+", "_", spelled)[:_LONGEST_NAME].strip("_") or "unnamed"
    return f"x_{name}" if name[0].isdigit() else name


def _spelled(character: str) -> str:
    words = unicodedata.name(character, "").split()
    if words[:1] != ["GREEK"]:
        return "" if unicodedata.combining(character) else "_"
    return words[-1].capitalize() if "CAPITAL" in words else words[-1].lower()


def comment_text(text: str) -> str:
    """`text` on one line, with whatever cannot be printed there escaped."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


class Names:
    """Gives each thing a name that nothing else in view has."""

    def __init__(self, reserved: Iterable[str], outer: Names | None = None) -> None:
        self._taken: set[str] = set(reserved) | (outer._taken if outer else set())
        self._names: dict[Hashable, str] = dict(outer._names) if outer else {}
        self._next_suffix: dict[str, int] = {}
        self._ever_given: set[str] = set()

    def __call__(self, thing: Hashable, wish: str, is_parameter: bool = False) -> str:
        """A parameter is in view from the start, so it cannot take a name that has been freed."""
        if thing not in self._names:
            name = stem = identifier(wish)
            while name in self._taken or (is_parameter and name in self._ever_given):
                suffix = self._next_suffix[stem] = self._next_suffix.get(stem, 1) + 1
                name = f"{stem}_{suffix}"
            self._taken.add(name)
            self._ever_given.add(name)
            self._names[thing] = name
        return self._names[thing]

    def fix(self, names: dict[Any, str]) -> None:
        """Give things names that were reserved for them."""
        self._names.update(names)

    @contextmanager
    def block(self, keeping: Container[Any] = ()) -> Iterator[None]:
        """The names first given within this block are free again after it, except `keeping`."""
        count, suffixes = len(self._names), dict(self._next_suffix)
        yield
        for thing in list(self._names)[count:]:
            if thing not in keeping:
                self._taken.discard(self._names.pop(thing))
        self._next_suffix = suffixes

    def release(self, things: Iterable[Hashable]) -> None:
        """Let the names of loop indices be used again."""
        for thing in things:
            self._taken.discard(self._names.pop(thing))
        self._next_suffix.clear()
