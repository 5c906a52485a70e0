"""Users' text in emitted source: names become distinct identifiers, and comments stay comments."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Container, Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

_LONGEST_NAME = 40
_SUFFIXES = {"input": "_in", "output": "_out"}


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


def array_name(name: str, role: str) -> str:
    """What a kernel calls a buffer, where a value in registers has the buffer's own name."""
    return name + _SUFFIXES.get(role, "_array")


def comment_text(text: str) -> str:
    """`text` on one line, with whatever cannot be printed there escaped."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


class Names:
    """Gives each thing a name that nothing else in view has."""

    def __init__(self, reserved: Iterable[str], outer: Names | None = None) -> None:
        self._taken: set[str] = set(reserved) | (outer._taken if outer else set())
        self._names: dict[Hashable, str] = dict(outer._names) if outer else {}
        self._next_suffix: dict[str, int] = {}
        self.ever_given: set[str] = set()

    def __call__(self, thing: Hashable, wish: str, is_parameter: bool = False) -> str:
        """A parameter is in view from the start, so it cannot take a name that has been freed."""
        if thing not in self._names:
            name = stem = identifier(wish)
            while name in self._taken or (is_parameter and name in self.ever_given):
                suffix = self._next_suffix[stem] = self._next_suffix.get(stem, 1) + 1
                name = f"{stem}_{suffix}"
            self._taken.add(name)
            self.ever_given.add(name)
            self._names[thing] = name
        return self._names[thing]

    @property
    def things(self) -> list[Hashable]:
        """All that has a name."""
        return list(self._names)

    def rename(self, thing: Hashable, wish: str) -> None:
        """Give a thing another name, and free the one that it has."""
        self._taken.discard(self._names.pop(thing, ""))
        self(thing, wish)

    def fix(self, names: dict[Any, str]) -> None:
        """Give things names that were reserved for them."""
        self._names.update(names)

    @contextmanager
    def block(self, keeping: Container[Any] = (), hiding: Iterable[Any] = ()) -> Iterator[None]:
        """The names first given within this block are free again after it, except `keeping`.

        Those of the things in `hiding`, which are no longer needed, are free within it.
        """
        count, suffixes = len(self._names), dict(self._next_suffix)
        hidden = {self._names[thing] for thing in hiding if thing in self._names}
        self._taken -= hidden
        yield
        for thing in list(self._names)[count:]:
            if thing not in keeping:
                self._taken.discard(self._names.pop(thing))
        self._next_suffix = suffixes
        self._taken |= hidden
