"""Scheduled statements as Python that numba compiles. It decides nothing but spelling."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from symtensor.codegen import ir
from symtensor.codegen.cpu.text import as_tuple, indented, with_comment
from symtensor.codegen.cpu.vectorise import WIDEST
from symtensor.codegen.lower import views
from symtensor.codegen.lower.stacked import places_of
from symtensor.codegen.naming import Names
from symtensor.codegen.tidy.citing import Citer, Quotes, is_step
from symtensor.codegen.tidy.editing import is_call, operands_of
from symtensor.codegen.tidy.variables import augmented, finished, is_update
from symtensor.expr.dtypes import FLOAT64, INT64, DType
from symtensor.expr.origin import Origin
from symtensor.expr.primitives.elementwise import TABLE, Row
from symtensor.expr.printing import (
    ATOM,
    PRECEDENCE,
    Text,
    enclosed,
    infix,
    negated,
    number,
    slice_text,
)
from symtensor.expr.size import (
    Atom,
    Computed,
    Derived,
    Dim,
    Size,
    Symbol,
    computed_in,
    literal_text as unformatted,
    of_atom,
    spell,
)

#: How many threads a call may use, which is never 0.
THREADS = Symbol("threads", -1)


@dataclass
class Tables:
    """What the kernels of one module need it to define."""

    quotes: Quotes
    imports: set[str] = field(default_factory=set)
    libm: dict[str, str] = field(default_factory=dict)
    failures: list[tuple[type[Exception], str]] = field(default_factory=list)
    hosts: list[Any] = field(default_factory=list)
    #: The first comment above each group, with the line that it quotes. Reports find it by this.
    quoted: list[tuple[str, Origin]] = field(default_factory=list)
    sizes: dict[Derived, str] = field(default_factory=dict)

    def name_of(self, size: Derived) -> str:
        return self.sizes.setdefault(size, f"size_{len(self.sizes) + 1}")


class Printer:
    """Spells the statements of one function."""

    def __init__(self, names: Names, tables: Tables) -> None:
        self.names, self.tables = names, tables
        self.citer = Citer(tables.quotes)
        self._finished: dict[ir.Statement, list[ir.Local]] = {}
        #: The sizes that it has printed by name. The driver computes them.
        self.sizes: dict[Symbol | Derived, None] = {}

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
        if isinstance(atom, Computed):
            return self.name(ir.local_of(atom))
        if isinstance(atom, Derived) and computed_in([of_atom(atom)]):
            return self.formula(atom)
        self.sizes[atom] = None
        wish = atom.name if isinstance(atom, Symbol) else self.tables.name_of(atom)
        return self.names(atom, wish, is_parameter=True)

    def formula(self, atom: Derived) -> str:
        if atom.function in ("max", "min"):
            return f"{atom.function}({self.dim(atom.left)}, {self.dim(atom.right)})"
        left, right = (enclosed(self._size(side), ATOM) for side in (atom.left, atom.right))
        if atom.function == "wrap":
            return f"({left} + {right} if {left} < 0 else {left})"
        may_be_zero = isinstance(atom.right, Size) and atom.right.atom != THREADS
        return f"({left} // {right} if {right} else 0)" if may_be_zero else f"({left} // {right})"

    def _size(self, dim: Dim) -> Text:
        if isinstance(dim, int):
            return number(str(dim))
        return self.dim(dim), ATOM if dim.atom else PRECEDENCE["+"]

    def call(self, function: str, *arguments: Any) -> str:
        return f"{self.support(function)}({', '.join(map(self.argument, arguments))})"

    def argument(self, item: Any) -> str:
        """A value or a static setting. A string is code already."""
        if isinstance(item, ir.Value):
            return self.value(item)[0]
        if isinstance(item, ir.Buffer):
            return self.name(item)
        if isinstance(item, ir.Address):
            return f"{self.name(item.view.buffer)}, {self.dim(item.view.offset)}"
        if isinstance(item, tuple):
            texts = list(map(self.argument, item))
            return (
                f"({', '.join(texts)})"
                if item and isinstance(item[0], ir.Address)
                else as_tuple(texts)
            )
        if isinstance(item, np.dtype):
            return self.dtype(item)
        if isinstance(item, slice):
            parts = (item.start, item.stop, *([item.step] if item.step else []))
            return ":".join("" if part is None else str(part) for part in parts)
        if isinstance(item, str):
            return self.support(item) if item in WIDEST else item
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
            return self._load(value), ATOM
        return self._call(value)

    def _load(self, load: ir.Load) -> str:
        view, lanes = load.view, load.lanes
        if lanes is not None and lanes.skip is not None:
            return self.call("load_between", ir.Address(view), lanes.width, lanes.skip, lanes.count)
        text = self._access("load", view, lanes, None)
        tests = " and ".join(f"{self.dim(guard)} >= 0" for guard in load.guards)
        return f"({text} if {tests} else {self.dtype(load.dtype)}(0))" if tests else text

    def _access(self, verb: str, view: ir.View, lanes: ir.Lanes | None, value: str | None) -> str:
        if lanes is not None:
            extra = [lanes.count, lanes.stride] if lanes.stride != 1 else [lanes.count]
            extra = [] if lanes.count is None and lanes.stride == 1 else extra
            function = f"{verb}_streamed" if lanes.is_streamed else f"{verb}_lanes"
            return self.call(function, ir.Address(view), value or lanes.width, *extra)
        if not view.shape:
            element = f"{self.name(view.buffer)}[{self.dim(view.offset)}]"
            return f"{element} = {value}" if value else element
        strides = [] if views.is_contiguous(view) else [view.strides]
        return self.call(verb, ir.Address(view), value or view.shape, *strides)

    def _call(self, call: ir.Call) -> Text:
        function, arguments = call.function, call.arguments
        if function == "matmul":
            return infix("@", *map(self.value, arguments))
        if function == "subscript":
            index = ", ".join(map(self.argument, arguments[1]))
            return f"{enclosed(self.value(arguments[0]), ATOM)}[{index}]", ATOM
        if function == "transpose" and arguments[1] == (1, 0):
            return enclosed(self.value(arguments[0]), ATOM) + ".T", ATOM
        if function == "eye" and call.dtype == FLOAT64:
            return self.call(function, arguments[0]), ATOM
        if function == "reshape" and (vector := _solved_vector(call)):
            return self._call(vector)
        if function in TABLE:
            return self._elementwise(TABLE[function], call)
        return self.call(function, *arguments), ATOM

    def _elementwise(self, row: Row, call: ir.Call) -> Text:
        dtype = call.arguments[0].dtype
        operands = [self.value(x, bool(call.shape) and dtype.kind == "f") for x in call.arguments]
        if dtype == FLOAT64 and all(isinstance(x, ir.Literal) for x in call.arguments):
            # Uncompiled, Python's own floats would raise where IEEE gives infinity.
            operands[0] = f"{self.dtype(dtype)}({operands[0][0]})", ATOM
        if dtype.kind == "b" and row.name == "invert" and not call.shape:
            return f"not {enclosed(operands[0], ATOM)}", 0
        if dtype.kind == "b" and row.name == "add":
            return infix("|", *operands)
        texts = ", ".join(text for text, _ in operands)
        if row.libm is not None:
            arity = [len(operands)] if len(operands) > 1 else []
            self.tables.libm[row.name] = self.call("libm", f'"{row.libm}"', *arity)
            return f"{row.name}({texts})", ATOM
        # numba's own operators on integer scalars widen, and assume that nothing overflows.
        is_exact = dtype.kind == "f" or row.is_predicate or (call.shape and dtype.kind != "b")
        if row.symbol is None or not (is_exact or row.symbol in "&|^"):
            return f"{self.support(row.name)}({texts})", ATOM
        text = infix(row.symbol, *operands) if len(operands) == 2 else negated(*operands)
        return text if is_exact or dtype.kind == "b" else (f"{self.dtype(dtype)}({text[0]})", ATOM)

    def body(self, block: list[ir.Statement]) -> list[str]:
        """The lines of a whole function."""
        self._finished = finished(block)
        return self.block(block)

    def block(self, block: list[ir.Statement], owner: ir.Statement | None = None) -> list[str]:
        lines: list[str] = []
        was_step = False
        for comments, s, origin in self.citer.groups(block, owner):
            lines += [""] if lines and (comments or was_step or is_step(s)) else []
            lines += (with_comment("", comment) for comment in comments)
            if comments and origin is not None:
                self.tables.quoted.append((with_comment("", comments[0]), origin))
            lines += [] if s is None else self._statement(s)
            was_step = is_step(s)
        return lines if block else [*lines, "pass"]

    def _assignment(self, place: str, target: object, value: ir.Value) -> str:
        symbol, operand = augmented(target, value) or ("", value)
        return f"{place} {symbol}= {self.value(operand)[0]}"

    def _update(self, x: ir.Local, starts: Any, steps: Any, part: ir.Value) -> str:
        """`x[1:3] = part`, or `x[1] += ...` where the part is a sum with the old one."""
        sizes = part.shape
        while isinstance(part, ir.Call) and part.function == "reshape":
            if part.arguments[0].shape != tuple(n for n in sizes if n != 1):
                break
            part = part.arguments[0]
        index = []
        for start, step, size, whole in zip(starts, steps, sizes, x.shape, strict=True):
            is_dropped = size == 1 and part.shape != sizes
            index.append(str(start) if is_dropped else slice_text(start, step, size, whole))
        place = f"{self.name(x)}[{', '.join(index)}]"
        olds = (y for y in operands_of(part, "add", "subtract") if self.value(y)[0] == place)
        return self._assignment(place, next(olds, None), part)

    def _statement(self, s: ir.Statement) -> list[str]:
        if isinstance(s, ir.Assign):
            if is_update(s):
                text = self._update(*s.value.arguments)  # type: ignore[union-attr]
            elif isinstance(s.value, ir.Literal) and s.value.dtype == FLOAT64:
                # Uncompiled, Python's own floats would raise where they are divided by zero.
                text = f"{self.name(s.target)} = {self.call('float64', s.value)}"
            else:
                text = self._assignment(self.name(s.target), s.target, s.value)
            return [with_comment(text, s.note)]
        if isinstance(s, ir.Store) and not s.view.shape and s.lanes is None:
            place = self._access("load", s.view, None, None)
            return [with_comment(self._assignment(place, s.view, s.value), s.note)]
        if isinstance(s, ir.Store):
            text = self._access("store", s.view, s.lanes, self.value(s.value)[0])
            return [with_comment(text, s.note)]
        if isinstance(s, ir.For):
            return self._loop(s)
        if isinstance(s, ir.Repeat):
            return [
                *_title(s),
                "while True:",
                *indented(_apart(self._poll(), self.block(s.body, s))),
            ]
        if isinstance(s, ir.Peeled):
            with self.names.block(self.sizes, self._finished[s]):
                body = self.block(s.body, s)
            return [*_title(s), f"if {self.value(s.condition)[0]}:", *indented(body)]
        if isinstance(s, ir.If):
            head, body = f"if {self.value(s.condition)[0]}:", self.block(s.body)
            if not s.otherwise and [*map(type, s.body)] in ([ir.Fail], [ir.Break]):
                return [f"{head} {body[0]}"]
            otherwise = ["else:", *indented(self.block(s.otherwise))] if s.otherwise else []
            return [head, *indented(body), *otherwise]
        if isinstance(s, ir.Fail):
            self.tables.failures.append((s.kind, s.message))
            return ["return " + self.call("fail", "status", len(self.tables.failures), *s.details)]
        if isinstance(s, ir.Product):
            return [*_title(s), *self._product(s)]
        if isinstance(s, ir.Routine):
            call = self.call(s.function, *s.arguments)
            return [f"{self.name(s.result)} = {call}" if s.result else call]
        if isinstance(s, ir.Stacked):
            settings = (*s.recipe.settings, *s.recipe.cpu_settings)
            call = self.call(s.recipe.function, *places_of(s), s.out.shape[0], *settings)
            return [call]
        if isinstance(s, ir.Host):
            self.tables.hosts.append(s.op)
            arrays = ((ir.Address(view), view.shape) for view in s.arrays)
            return self._stop_if(
                self.call("call_host", "status", len(self.tables.hosts) - 1, *arrays)
            )
        if isinstance(s, ir.Allocate):
            return [f"{self.name(s.buffer)} = {self._reserve(s.buffer)}"]
        assert isinstance(s, ir.Break), s
        return ["break"]

    def _reserve(self, buffer: ir.Buffer) -> str:
        message = f"cannot allocate memory for {buffer.keeper or buffer.name}"
        self.tables.failures.append((MemoryError, unformatted(message)))
        return self.call("reserve", buffer, buffer.size, len(self.tables.failures))

    def _product(self, s: ir.Product) -> list[str]:
        matrices = ((ir.Address(view), *view.strides) for view in (s.out, s.a, s.b))
        sizes = (*s.out.shape, s.a.shape[1])
        lines = [self.call("serial_product" if s.serial else "product", *matrices, *sizes)]
        if s.absorbing is not None:
            out = (ir.Address(s.out),), s.out.strides[0]
            a, b = (((ir.Address(view),), *view.strides) for view in (s.a, s.b))
            lines.append(self.call("absorb_zeros", *out, *a, *b, *sizes, s.absorbing))
        return lines

    def _loop(self, s: ir.For) -> list[str]:
        bounds: list[Any] = [s.start, s.stop, s.step]
        if s.reverse:
            bounds = [s.stop - 1, s.start - 1, -1]
        elif s.step == 1:
            bounds = bounds[:2] if s.start != 0 else [s.stop]
        steps = f"range({', '.join(map(self.argument, bounds))})"
        with self.names.block(self.sizes, self._finished[s]):
            head = f"for {self.name(s.index)} in {steps}:"
            body = _apart(self._poll() if s.polls else [], self.block(s.body, s))
        return [*_title(s), head, *indented(body)]

    def _poll(self) -> list[str]:
        return self._stop_if(self.call("stop_requested", "status"))

    def _stop_if(self, condition: str) -> list[str]:
        return [f"if {condition}: return {self.support('STOPPED')}"]


def _title(s: ir.For | ir.Repeat | ir.Peeled | ir.Product) -> list[str]:
    return [with_comment("", s.title, is_step(s) and f"({s.origin})")] if s.title else []


def _apart(first: list[str], rest: list[str]) -> list[str]:
    return [*first, "", *rest] if first and rest[0].startswith("#") else [*first, *rest]


def _solved_vector(call: ir.Call) -> ir.Call | None:
    """A system with one column on its right, which `call` makes a vector again."""
    solve = call.arguments[0]
    if not is_call(solve, "solve", "solve_triangular") or solve.shape != (*call.shape, 1):
        return None
    matrix, column, *rest = solve.arguments
    if not is_call(column, "reshape") or column.arguments[0].shape != call.shape:
        return None
    return ir.Call(solve.function, (matrix, column.arguments[0], *rest), call.dtype, call.shape)


def literal_text(value: np.generic) -> str:
    """The shortest Python that gives this number back in its dtype."""
    text = str(value)
    if value.dtype.kind != "f" or text[-1].isdigit():
        return text
    if text == "nan":
        return "-np.nan" if np.signbit(np.asarray(value)) else "np.nan"
    return text.replace("inf", "np.inf")
