"""One HTML page that shows a function's model, kernels, loops and memory."""

from __future__ import annotations

import base64
import hashlib
import itertools
import linecache
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from symtensor.expr.origin import Origin
from symtensor.review.files import Destination, write_atomically
from symtensor.review.listing import Listing, LoopPair
from symtensor.review.markup import Markup, highlighted, joined, tag
from symtensor.review.memory import memory_section
from symtensor.review.model import Model

#: How many lines around those that built the graph are shown. The rest of a file stays private.
_CONTEXT = 2
_NO_TEXT = "# the text is not available"


def report(model: Model, path: Destination, sizes: Mapping[str, int]) -> None:
    """Write the page, which loads nothing else."""
    page = _Page(model)
    hint = (
        "Click a line on either side to see its counterparts. "
        "The numbers in the right margin are the model's lines."
    )
    sections = {
        "source": ("Model and kernels", joined([tag("p", hint), page.source()])),
        "lines": ("Line by line", page.lines()),
        "loops": ("Forward and backward loops", page.loops()),
        "memory": ("Memory", memory_section(model, sizes)),
    }
    links = [tag("a", title, href=f"#{key}") for key, (title, _) in sections.items()]
    body = [tag("header", tag("h1", model.name), _signature(model), tag("nav", *links))]
    body += [
        tag("section", tag("h2", title), text, id=key) for key, (title, text) in sections.items()
    ]
    write_atomically(path, _document(f"{model.name}: symtensor report", body))


def _document(title: str, body: list[Markup]) -> str:
    style, script = (
        Markup(Path(__file__).with_suffix(suffix).read_text(encoding="utf-8"))
        for suffix in (".css", ".js")
    )
    policy = f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}"
    head = [
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        tag("style", style),
    ]
    parts = (
        tag("head", joined(head, "\n")),
        tag("body", joined([*body, tag("script", script)], "\n")),
    )
    return f"<!DOCTYPE html>\n{tag('html', *parts, lang='en')}\n"


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _signature(model: Model) -> Markup:
    count = len(model.roots) - len(model.updated)
    results = zip(model.module.program.outputs, model.roots[:count], strict=False)
    groups = {
        "inputs": [f"{x.name}: {x.type}" for x in model.inputs],
        "shared": [f"{x.name}: {x.type}" for x in model.shared],
        "outputs": [f"{buffer.name}: {x.type}" for buffer, x in results],
        "updates": [f"{x.name}: {x.type}" for x in model.updated],
    }
    items = [
        joined([tag("dt", title), tag("dd", *(tag("code", text) for text in texts))])
        for title, texts in groups.items()
        if texts
    ]
    return tag("dl", *items)


def _row(number: int, text: str, keys: Iterable[str], note: str = "") -> Markup:
    cells = tag("span", str(number), class_="n"), tag("code", highlighted(text))
    lines = " ".join(keys) or None
    return tag("div", *cells, tag("span", note, class_="from"), class_="row", data_lines=lines)


class _Page:
    def __init__(self, model: Model) -> None:
        self.listing = listing = Listing(model)
        self.emitted = set(itertools.chain.from_iterable(listing.origins))
        self.origins = sorted({*self.emitted, *listing.cited.values()})
        self.files = list(dict.fromkeys(origin.file for origin in self.origins))

    def _key(self, origin: Origin) -> str:
        """Files go by number, so that the page holds no path."""
        return f"{self.files.index(origin.file)}:{origin.line}"

    def source(self) -> Markup:
        model = joined(map(self._file, self.files), "\n")
        kernels = self._emitted(range(len(self.listing.lines)))
        return tag(
            "div",
            tag("div", model, class_="pane", id="model"),
            tag("div", tag("h3", "emitted source"), kernels, class_="pane", id="kernels"),
            class_="columns",
        )

    def _file(self, file: str) -> Markup:
        linecache.checkcache(file)
        text = linecache.getlines(file)
        used = {origin.line for origin in self.origins if origin.file == file}
        near = {line + step for line in used for step in range(-_CONTEXT, _CONTEXT + 1)}
        shown = sorted(used | {line for line in near if 0 < line <= len(text)})
        rows = [tag("h3", os.path.basename(file))]
        for previous, line in itertools.pairwise([shown[0] - 1, *shown]):
            if line > previous + 1:
                rows.append(tag("div", "⋯", class_="gap"))
            origin = Origin(file, line)
            code = text[line - 1] if 0 < line <= len(text) else _NO_TEXT
            rows.append(_row(line, code, [self._key(origin)] if origin in self.emitted else []))
        return joined(rows, "\n")

    def _emitted(self, span: range) -> Markup:
        lines, origins = self.listing.lines, self.listing.origins
        margin = (
            min(len(lines[i]) - len(lines[i].lstrip()) for i in span if lines[i]) if span else 0
        )
        rows = (
            _row(i + 1, lines[i][margin:], map(self._key, origins[i]), self._note(origins[i]))
            for i in span
        )
        return joined(rows, "\n")

    def _note(self, origins: list[Origin]) -> str:
        return ", ".join(str(origin if len(self.files) > 1 else origin.line) for origin in origins)

    def lines(self) -> Markup:
        """Each statement of the model, above its forward and backward groups."""
        parts = []
        for origin, groups in sorted(self.listing.groups.items()):
            quoted = (
                _row(
                    line,
                    linecache.getline(origin.file, line).strip() or _NO_TEXT,
                    [self._key(origin)],
                    str(origin),
                )
                for line in self.listing.quotes.span(origin)
            )
            sides = [
                tag(
                    "div",
                    tag("h3", kind),
                    joined(map(self._group, spans), "\n") or tag("p", "Nothing."),
                    class_=f"pane {kind}",
                )
                for kind, spans in zip(groups._fields, groups, strict=True)
            ]
            model = tag("div", *quoted, class_="statement")
            parts.append(tag("div", model, tag("div", *sides, class_="columns"), class_="line"))
        return joined(parts, "\n") or tag("p", "The kernels compute nothing.")

    def _group(self, span: range) -> Markup:
        """A group's statements. In place of its quote, which stands above, it says where it is."""
        start = span.start + len(self.listing.quotes.span(self.listing.origins[span.start][0]))
        place = self.listing.title_above(span.start) or "outside the loops"
        return joined([tag("div", place, class_="gap"), self._emitted(range(start, span.stop))])

    def loops(self) -> Markup:
        pairs = self.listing.loop_pairs()
        if not pairs:
            return tag("p", "The kernels have no loop whose steps depend on each other.")
        return joined(map(self._pair, pairs), "\n")

    def _pair(self, pair: LoopPair) -> Markup:
        def side(kind: str, name: str, spans: list[range]) -> Markup:
            rows = joined(map(self._emitted, spans), tag("div", "⋯", class_="gap"))
            absent = tag("p", f"The results need no {kind} loop.")
            return tag("div", tag("h3", f"{kind}: {name}"), rows or absent, class_=f"pane {kind}")

        forward = side("forward", pair.name, pair.forward)
        backward = side("backward", f"d{pair.name}", pair.backward)
        caption = tag("p", tag("strong", pair.name), f" at {pair.origin}")
        return tag("div", caption, tag("div", forward, backward, class_="columns"), class_="pair")
