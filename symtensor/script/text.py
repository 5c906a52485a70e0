"""Strings with symbolic values in them. They can be printed, or be the message of an error."""

from __future__ import annotations

import re
import string
import uuid
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from symtensor.expr.leaves import Changing, as_expr
from symtensor.expr.node import Expr
from symtensor.expr.op import Batch
from symtensor.expr.primitives.host import DebugPrint
from symtensor.expr.size import literal_text
from symtensor.script.arrays import is_symbolic, plain
from symtensor.script.errors import refusal
from symtensor.script.state import tracer

_PERCENT = re.compile(r"%([-+ #0]*)(\d*)(\.\d+)?([a-zA-Z%])")


class Text(Changing):
    """A template for `str.format`, and the expressions for its fields."""

    def __init__(self, template: str, values: list[Expr]) -> None:
        self.template, self.values = template, values

    def read(self) -> Expr:
        raise refusal("this string holds a value that is not known yet, so it can only be printed")

    def __str__(self) -> str:
        parts = string.Formatter().parse(self.template)
        return "".join(text + "<a value>" * (field is not None) for text, field, *_ in parts)


def formatted(value: Any, conversion: int = -1, spec: Any = "") -> Any:
    """One field of an f-string."""
    if isinstance(value, Text):
        return value
    if not is_symbolic(value):
        convert: Any = {-1: lambda x: x, ord("s"): str, ord("r"): repr, ord("a"): ascii}[conversion]
        return format(convert(value), spec)
    if isinstance(value, tuple):
        return joined("(", *[x for item in value for x in (", ", formatted(item))][1:], ")")
    return Text(f"{{:{spec}}}", [as_expr(plain(value))])


def joined(*parts: Any) -> Any:
    """Strings one after another."""
    if all(isinstance(x, str) for x in parts):
        return "".join(parts)
    template = "".join(x.template if isinstance(x, Text) else literal_text(x) for x in parts)
    return Text(template, [value for x in parts for value in getattr(x, "values", ())])


def with_fields(template: str, /, *args: Any, **kwargs: Any) -> Any:
    """`template.format(...)`."""
    parts, unnamed, formatter = [], iter(args), string.Formatter()
    for text, field, spec, conversion in formatter.parse(template):
        parts.append(text)
        if field is not None:
            value = formatter.get_field(field, args, kwargs)[0] if field else next(unnamed)
            parts.append(formatted(value, ord(conversion) if conversion else -1, spec))
    return joined(*parts)


def with_percent(template: str, values: Any) -> Any:
    """`template % values`."""

    def field(match: re.Match[str]) -> str:
        flags, width, digits, kind = match.groups("")
        align = "<" if "-" in flags else ""
        kind, digits = {"i": ("f", ".0"), "d": ("f", ".0"), "s": ("", ""), "r": ("", "")}.get(
            kind, (kind, digits)
        )
        return "%" if kind == "%" else f"{{:{align}{flags.replace('-', '')}{width}{digits}{kind}}}"

    values = values if isinstance(values, tuple) else (values,)
    return with_fields(_PERCENT.sub(field, literal_text(template)), *values)


@dataclass(frozen=True)
class Print(DebugPrint):
    """Prints its label, formatted with all its inputs but the first. That one it passes on."""

    def call(self, *arrays: np.ndarray) -> None:
        rows = np.ndindex(arrays[0].shape)
        text = "".join(self.label.format(*(x[row] for x in arrays[1:])) for row in rows)
        print(text, end="", flush=True)

    def independent_axes(self, node: Expr) -> int:
        return 0

    def batch(self, node: Expr, batch: Batch) -> Expr:
        return replace(self, mapped=self.mapped + 1)(*batch.all_batched())


def print_(
    *values: Any, sep: str = " ", end: str = "\n", file: Any = None, flush: bool = False
) -> None:
    """`print`. What is known, and surely reached, is printed once, when the function is traced."""
    active = tracer()
    if not (active.traced_since or is_symbolic(values)):
        print(*values, sep=sep, end=end, file=file, flush=flush)
        return
    if file is not None:
        raise refusal("a compiled function can print only to the standard output")
    line = joined(Text("", []), *[x for value in values for x in (sep, formatted(value))][1:], end)
    effects = active.effects
    effects.set(Print(line.template, uuid.uuid4().int)(effects.value, *line.values))
