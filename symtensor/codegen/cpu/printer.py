"""Scheduled statements as Python that numba compiles. It decides nothing but spelling."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from symtensor.codegen import ir, views
from symtensor.codegen.cost import cost_of
from symtensor.codegen.naming import Names, comment_text
from symtensor.expr.dtypes import FLOAT64, INT64, DType
from symtensor.expr.elementwise import TABLE
from symtensor.expr.origin import Origin
from symtensor.expr.printing import ATOM, Text, enclosed, infix, negated, number
from symtensor.expr.size import Atom, Computed, Dim, Size, Symbol, spell

#: A loop that is sure to do less work than this ends before anyone could interrupt it.
_BRIEF = 5_000_000


@dataclass
class Tables:
    """What the kernels of one module need it to define."""

    imports: set[str] = field(default_factory=set)
    libm: dict[str, str] = field(default_factory=dict)
    failures: list[tuple[type[Exception], str]] = field(default_factory=list)
    hosts: list[Any] = field(default_factory=list)


def with_comment(line: str, *parts: object) -> str:
    """A line of code, or an empty one, followed by a comment made of `parts`, if there are any."""
    text = comment_text(" ".join(str(part) for part in parts if part))
    return f"{line}  # {text}".strip() if text else line


def indented(lines: Iterator[str] | list[str]) -> list[str]:
    return [f"    {line}" if line else line for line in lines]


def as_tuple(items: list[str]) -> str:
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"


class Printer:
    """Spells the statements of one function."""

    def __init__(self, names: Names, tables: Tables) -> None:
        self.names, self.tables = names, tables
        #: What to add to the offsets of buffers of which each worker has its own part.
        self.shifts: dict[ir.Buffer, Dim] = {}
        #: The named sizes that it has printed.
        self.symbols: set[Symbol] = set()

    def support(self, name: str) -> str:
        self.tables.imports.add(name)
        return name

    def dtype(self, dtype: DType) -> str:
        return self.support("bool_" if dtype.kind == "b" else dtype.name)

    def name(self, x: ir.Local | ir.Buffer | Symbol) -> str:
        return self.names(x, x.name)

    def dim(self, dim: Dim) -> str:
        return spell(dim, self._atom)

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Symbol):
            self.symbols.add(atom)
            return self.name(atom)
        if isinstance(atom, Computed):
            return self.name(atom.value)  # type: ignore[arg-type]
        if atom.function in ("max", "min"):
            return f"{atom.function}({self.dim(atom.left)}, {self.dim(atom.right)})"
        left, right = (enclosed(self._size(side), ATOM) for side in (atom.left, atom.right))
        if atom.function == "wrap":
            return f"({left} + {right} if {left} < 0 else {left})"
        guard = f" if {right} else 0" if isinstance(atom.right, Size) else ""
        return f"({left} // {right}{guard})"

    def _size(self, dim: Dim) -> Text:
        if isinstance(dim, int):
            return number(str(dim))
        return self.dim(dim), ATOM if dim.atom else 6

    def _address(self, view: ir.View) -> tuple[str, str]:
        return self.name(view.buffer), self.dim(view.offset + self.shifts.get(view.buffer, 0))

    def call(self, function: str, *arguments: Any) -> str:
        return f"{self.support(function)}({', '.join(map(self.argument, arguments))})"

    def argument(self, item: Any) -> str:
        """A value or a static setting. A string is code already."""
        if isinstance(item, ir.Value):
            return self.value(item)[0]
        if isinstance(item, ir.Address):
            return ", ".join(self._address(item.view))
        if isinstance(item, tuple):
            texts = list(map(self.argument, item))
            return (
                f"({texts[0]})"
                if item and isinstance(item[0], ir.Address) and len(item) == 1
                else as_tuple(texts)
            )
        if isinstance(item, np.dtype):
            return self.dtype(item)
        if isinstance(item, slice):
            parts = (item.start, item.stop, *([item.step] if item.step else []))
            return ":".join("" if part is None else str(part) for part in parts)
        if isinstance(item, str):
            return (
                self.support(item)
                if item.startswith("LANES") and item[5:] in ("32", "64")
                else item
            )
        return self.dim(item) if isinstance(item, Size) else repr(item)

    def value(self, value: ir.Value, is_weak: bool = False) -> Text:
        """With `is_weak`, a literal may take its dtype from what is beside it."""
        if isinstance(value, ir.Local):
            return self.name(value), ATOM
        if isinstance(value, ir.Literal):
            text = literal_text(value.value)
            if is_weak or value.dtype.kind == "b" or value.dtype in (FLOAT64, INT64):
                return number(text)
            return f"{self.dtype(value.dtype)}({text})", ATOM
        if isinstance(value, ir.Index):
            return self._size(value.dim)
        if isinstance(value, ir.Load):
            return self._access("load", value.view, value.lanes, None), ATOM
        return self._call(value)

    def _access(self, verb: str, view: ir.View, lanes: ir.Lanes | None, value: str | None) -> str:
        buffer, offset = self._address(view)
        if lanes is not None:
            extra = [lanes.count, lanes.stride] if lanes.stride != 1 else [lanes.count]
            extra = [] if lanes.count is None and lanes.stride == 1 else extra
            return self.call(f"{verb}_lanes", buffer, offset, value or lanes.width, *extra)
        if not view.shape:
            return f"{buffer}[{offset}]" + (f" = {value}" if value else "")
        strides = [] if views.is_contiguous(view) else [view.strides]
        return self.call(verb, buffer, offset, value or view.shape, *strides)

    def _call(self, call: ir.Call) -> Text:
        function, arguments = call.function, call.arguments
        if function == "matmul":
            return infix("@", *map(self.value, arguments))
        if function == "subscript":
            index = ", ".join(map(self.argument, arguments[1]))
            return f"{enclosed(self.value(arguments[0]), ATOM)}[{index}]", ATOM
        if function == "transpose" and arguments[1] == (1, 0):
            return enclosed(self.value(arguments[0]), ATOM) + ".T", ATOM
        row = TABLE.get(function)
        if row is None:
            return self.call(function, *arguments), ATOM
        dtype = arguments[0].dtype
        operands = [self.value(x, bool(call.shape) and dtype.kind == "f") for x in arguments]
        texts = ", ".join(text for text, _ in operands)
        if row.libm is not None:
            arity = f", {len(arguments)}" if len(arguments) > 1 else ""
            self.tables.libm[function] = f'{self.support("libm")}("{row.libm}"{arity})'
            return f"{function}({texts})", ATOM
        # numba's own operators on integer scalars widen, and assume that nothing overflows.
        is_exact = dtype.kind == "f" or row.is_predicate or (call.shape and dtype.kind != "b")
        if row.symbol is None or not (is_exact or row.symbol in "&|^"):
            return f"{self.support(function)}({texts})", ATOM
        text = infix(row.symbol, *operands) if len(operands) == 2 else negated(*operands)
        if is_exact or dtype.kind == "b":
            return text
        return f"{self.dtype(dtype)}({text[0]})", ATOM

    def block(self, block: list[ir.Statement]) -> list[str]:
        lines: list[str] = []
        for statement in block:
            new = self.statement(statement)
            is_apart = new[0].startswith("#") or (
                lines and lines[-1].startswith(" ") and len(block) > 4
            )
            lines += (
                ["", *new] if lines and is_apart and not lines[-1].startswith("    return") else new
            )
        return lines or ["pass"]

    def heading(self, title: str | None, origin: Origin | None) -> list[str]:
        return [with_comment("", title, f"({origin})")] if title else []

    def statement(self, s: ir.Statement) -> list[str]:
        if isinstance(s, ir.Assign):
            text = self.value(s.value)[0]
            if isinstance(s.value, ir.Literal) and s.value.dtype == FLOAT64:
                text = f"{self.dtype(FLOAT64)}({text})"
            return [with_comment(f"{self.name(s.target)} = {text}", s.note)]
        if isinstance(s, ir.Store):
            return [
                with_comment(self._access("store", s.view, s.lanes, self.value(s.value)[0]), s.note)
            ]
        if isinstance(s, ir.For):
            return self.loop(s)
        if isinstance(s, ir.Repeat):
            body = [*self._poll(), *self.block(s.body)]
            return [*self.heading(s.title, s.origin), "while True:", *indented(body)]
        if isinstance(s, ir.If):
            lines = [f"if {self.value(s.condition)[0]}:", *indented(self.block(s.body))]
            lines += ["else:", *indented(self.block(s.otherwise))] if s.otherwise else []
            return [*self.heading(s.title, s.origin), *lines]
        if isinstance(s, ir.Fail):
            self.tables.failures.append((s.kind, s.message))
            return ["return " + self.call("fail", "status", len(self.tables.failures), *s.details)]
        if isinstance(s, ir.Product):
            matrices = ((ir.Address(view), *view.strides) for view in (s.out, s.a, s.b))
            function = "serial_product" if s.serial else "product"
            call = self.call(function, *matrices, *s.out.shape, s.a.shape[1])
            return [*self.heading(s.title, s.origin), call]
        if isinstance(s, ir.Routine):
            call = self.call(s.function, *s.arguments)
            return [f"{self.name(s.result)} = {call}" if s.result else call]
        if isinstance(s, ir.Host):
            self.tables.hosts.append(s.op)
            arrays = ((ir.Address(view), view.shape) for view in s.arrays)
            call = self.call("call_host", "status", len(self.tables.hosts) - 1, *arrays)
            return [f"if {call}:", f"    return {self.support('STOPPED')}"]
        if isinstance(s, ir.Allocate):
            name = self.name(s.buffer)
            return [f"{name} = {self.call('reserve', name, s.buffer.size)}"]
        assert isinstance(s, ir.Break), s
        return ["break"]

    def loop(self, s: ir.For) -> list[str]:
        bounds: list[Any] = [s.start, s.stop, s.step]
        if s.reverse:
            bounds = [s.stop - 1, s.start - 1, -1]
        elif s.step == 1:
            bounds = bounds[:2] if s.start != 0 else [s.stop]
        head = f"for {self.name(s.index)} in range({', '.join(map(self.argument, bounds))}):"
        cost = cost_of([s]) if s.polls else 0
        body = self.block(s.body)
        self.names.release([s.index])
        poll = [] if isinstance(cost, int) and cost < _BRIEF else self._poll()
        return [*self.heading(s.title, s.origin), head, *indented([*poll, *body])]

    def _poll(self) -> list[str]:
        return [
            f"if {self.call('stop_requested', 'status')}:",
            f"    return {self.support('STOPPED')}",
        ]


def literal_text(value: np.generic) -> str:
    """The shortest Python that gives this number back in its dtype."""
    text = str(value)
    if value.dtype.kind != "f" or text[-1].isdigit():
        return text
    if text == "nan":
        return "-np.nan" if np.signbit(value) else "np.nan"  # type: ignore[call-overload]
    return text.replace("inf", "np.inf")
