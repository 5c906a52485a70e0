"""The support code at the top of an emitted file: just the definitions that its kernels use.

Each paragraph of the files in `support/` defines one name.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from importlib import resources

_DEFINED = re.compile(
    r"#define (\w+)|using (\w+)|struct (\w+)|constexpr \w+ (\w+)|(?:DEVICE|RARE) \w+ (\w+)"
    r"|^[A-Z_]+\((\w+)",
    re.MULTILINE,
)


def _code(text: str) -> str:
    return re.sub(r"//.*", "", text)


def _words(text: str) -> Iterator[str]:
    return iter(dict.fromkeys(re.findall(r"(?<![\w.])[A-Za-z_]\w*", _code(text))))


@functools.cache
def definitions() -> dict[str, str]:
    """The text that defines each name."""
    found = {}
    files = (resources.files(__package__) / "support").iterdir()
    for file in sorted((x for x in files if x.name.endswith(".cuh")), key=lambda x: x.name):
        for paragraph in file.read_text().strip().split("\n\n"):
            match = _DEFINED.search(_code(paragraph))
            assert match is not None, paragraph
            found[next(filter(None, match.groups()))] = paragraph
    return found


def support_for(text: str) -> str:
    """The definitions that `text` needs, each after those that it needs in turn."""
    known, seen = definitions(), set()
    ordered: list[str] = []

    def include(user: str) -> None:
        for word in _words(user):
            if word in known and word not in seen:
                seen.add(word)
                include(known[word])
                ordered.append(known[word])

    include(text)
    lines = []
    for before, paragraph in zip(["", *ordered], ordered, strict=False):
        is_apart = before and ("\n" in before or "\n" in paragraph)
        lines += ["", paragraph] if is_apart else [paragraph]
    return "\n".join(lines)
