"""HTML in which every string is escaped, unless it is `Markup`."""

from __future__ import annotations

import html
import keyword
import re
from collections.abc import Iterable

from symtensor.codegen.naming import comment_text

_TOKENS = re.compile(
    r"(?P<comment>#.*)"
    r"""|(?P<string>"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')"""
    rf"|(?P<keyword>\b(?:{'|'.join(keyword.kwlist)})\b)"
)
_VOID = ("input", "meta")


class Markup(str):
    """Text that is HTML already."""

    __slots__ = ()


def joined(parts: Iterable[str], separator: str = "") -> Markup:
    """Several pieces as one."""
    return Markup(separator.join(map(_escaped, parts)))


def _escaped(text: str) -> str:
    # Control characters, such as those that reverse the direction of text, are spelled out.
    return text if isinstance(text, Markup) else html.escape(comment_text(text))


def tag(element: str, /, *children: str, **attributes: object) -> Markup:
    """An element. `class_` and `data_lines` stand for `class` and `data-lines`."""
    spelled = "".join(
        f' {name.strip("_").replace("_", "-")}="{_escaped(str(value))}"'
        for name, value in attributes.items()
        if value is not None
    )
    closing = "" if element in _VOID else f"</{element}>"
    return Markup(f"<{element}{spelled}>{joined(children)}{closing}")


def highlighted(line: str) -> Markup:
    """A line of Python, with its comments, strings and keywords marked."""
    line = line.rstrip("\r\n").expandtabs(4)
    parts, position = [], 0
    for token in _TOKENS.finditer(line):
        parts += [line[position : token.start()], tag("span", token[0], class_=token.lastgroup)]
        position = token.end()
    return joined([*parts, line[position:]])
