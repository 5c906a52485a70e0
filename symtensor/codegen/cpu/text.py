"""Laying out Python text."""

from __future__ import annotations

from collections.abc import Iterable

from symtensor.codegen.naming import comment_text

LINE_LENGTH = 100


def with_comment(line: str, *parts: object) -> str:
    """A line of code, or an empty one, followed by a comment made of `parts`, if there are any."""
    text = comment_text(" ".join(str(part) for part in parts if part))
    return f"{line}  # {text}".strip() if text else line


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" if line else line for line in lines]


def as_tuple(items: list[str]) -> str:
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"


def wrapped(opening: str, items: list[str], closing: str, indent: int = 0) -> list[str]:
    """A bracketed list on one line, or else on as few as it needs."""
    line = f"{opening}{', '.join(items)}{closing}"
    if len(line) + indent <= LINE_LENGTH:
        return [line]
    lines = [""]
    for item in items:
        if lines[-1] and len(lines[-1]) + len(item) + indent + 6 > LINE_LENGTH:
            lines.append("")
        lines[-1] += f" {item}," if lines[-1] else f"{item},"
    return [opening, *indented(lines), closing.removeprefix(",")]
