"""The emitted module: its kernels, and the driver that allocates for them and calls them."""

from __future__ import annotations

import builtins
import keyword
import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np

from symtensor.codegen import ir
from symtensor.codegen.cleanup import clean
from symtensor.codegen.cost import cost_of
from symtensor.codegen.cpu.printer import (
    Printer,
    Tables,
    as_tuple,
    indented,
    literal_text,
    with_comment,
)
from symtensor.codegen.cpu.schedule import as_serial, schedule
from symtensor.codegen.cpu.support import plain
from symtensor.codegen.naming import Names
from symtensor.codegen.stages import Stage, assign_slots, cut_into_stages
from symtensor.expr import size as sizes
from symtensor.expr.dtypes import INT64
from symtensor.expr.elementwise import TABLE
from symtensor.expr.op import Type
from symtensor.expr.size import Dim, Size, Symbol

SUPPORT = "symtensor.codegen.cpu.support.compiled"

_LINE_LENGTH = 100
_LARGEST_WRITTEN_CONSTANT = 256
_OWN_NAMES = ["np", "status", "work", "workspaces", "constants", "hosts", "first", "last"]
_BUILTINS = ["range", "max", "min", "int", *(n for n in dir(builtins) if n.endswith("Error"))]
_THREADS = Symbol("threads", -1)


@dataclass
class Module:
    """Source text, the name of its driver, and the objects that it expects as globals."""

    source: str
    entry: str
    namespace: dict[str, Any]


def write_module(program: ir.Program, name: str) -> Module:
    """Schedule a program and print it. The program is changed on the way."""
    program.body = schedule(program.body)
    clean(program.body)
    return _Writer(program, name).module()


def _wrapped(opening: str, items: list[str], closing: str, indent: int = 0) -> list[str]:
    """A bracketed list on one line, or else on as few as it needs."""
    line = f"{opening}{', '.join(items)}{closing}"
    if len(line) + indent <= _LINE_LENGTH:
        return [line]
    lines = [""]
    for item in items:
        if lines[-1] and len(lines[-1]) + len(item) + indent + 6 > _LINE_LENGTH:
            lines.append("")
        lines[-1] += f" {item}," if lines[-1] else f"{item},"
    return [opening, *indented(lines), closing.removeprefix(",")]


class _Writer:
    def __init__(self, program: ir.Program, name: str) -> None:
        self.program, self.tables = program, Tables()
        self.stages = cut_into_stages(program.body)
        self.slots = assign_slots(self.stages)
        libm = [row.name for row in TABLE.values() if row.libm]
        self.names = Names([*keyword.kwlist, *plain.__all__, *libm, *_OWN_NAMES, *_BUILTINS])
        self.printer = Printer(self.names, self.tables)
        self.entry = self.names(self, name)
        used = ir.touched(s for stage in self.stages for s in stage.body)
        self.buffers = [x for x in used if isinstance(x, ir.Buffer)]
        self.symbols = self._symbols()
        for x in [*program.inputs, *self.symbols, *program.outputs, *self.buffers]:
            self.printer.name(x)  # type: ignore[arg-type]
        allocated = {buffer for stage in self.stages for buffer in stage.allocations}
        self.late = allocated
        #: Buffers that a kernel sizes itself, as their size changes within it.
        self.growing = {x for x in self.slots if sizes.computed_in(x.shape)} - allocated
        loops = (stage.parallel for stage in self.stages)
        self.private = {x for loop in loops if loop for x in loop.private} - self.growing
        self.namespace: dict[str, Any] = {"constants": []}

    def _symbols(self) -> dict[Symbol, str]:
        """For each named size, where the driver reads it."""
        found: dict[Symbol, str] = {}
        for buffer in self.program.inputs:
            for axis, dim in enumerate(buffer.shape):
                if isinstance(dim, Size) and isinstance(dim.atom, Symbol):
                    found.setdefault(dim.atom, f"{self.printer.name(buffer)}.shape[{axis}]")
        return found

    def module(self) -> Module:
        kernels, calls = [], []
        for stage in self.stages:
            calls += self._allocations(stage.allocations, stage)
            if stage.body:
                definition, call = self._kernel(stage)
                kernels += ["", "", *definition]
                calls += call
        driver = self._driver(calls)
        constants = self._constants()
        errors = [f"({_exception(kind)}, {text!r})," for kind, text in self.tables.failures]
        self.namespace["hosts"] = [op.call for op in self.tables.hosts]
        closing = "], hosts)" if self.tables.hosts else "])"
        opening = f"workspaces = {self.printer.support('Workspaces')}("
        workspaces = (
            [f"{opening}[", *indented(errors), closing] if errors else [f"{opening}[{closing}"]
        )
        lines = [
            *self._header(),
            "import numpy as np",
            "",
            *_wrapped(f"from {SUPPORT} import (", sorted(self.tables.imports), ")"),
            "",
            *(f"{name} = {made}" for name, made in sorted(self.tables.libm.items())),
            *constants,
            *workspaces,
            *kernels,
            "",
            "",
            *driver,
        ]
        return Module("\n".join(lines) + "\n", self.entry, self.namespace)

    def _header(self) -> list[str]:
        def typed(buffer: ir.Buffer) -> str:
            return f"{self.printer.name(buffer)}: {Type(buffer.dtype, buffer.shape)}"

        inputs, outputs = (
            ", ".join(map(typed, x)) for x in (self.program.inputs, self.program.outputs)
        )
        lines = textwrap.wrap(f"{self.entry}({inputs}) -> ({outputs})", _LINE_LENGTH - 2)
        return [with_comment("", line) for line in ["Generated by symtensor.", *lines]]

    def _constants(self) -> list[str]:
        lines = []
        for buffer in self.buffers:
            if buffer.contents is None:
                continue
            name, flat = self.printer.name(buffer), buffer.contents.ravel()
            if flat.size <= _LARGEST_WRITTEN_CONSTANT:
                closing = f"], {self.printer.dtype(buffer.dtype)})"
                lines += _wrapped(f"{name} = np.array([", list(map(literal_text, flat)), closing)
            else:
                lines.append(f"{name} = constants[{len(self.namespace['constants'])}]")
                self.namespace["constants"].append(flat)
            lines[-1] = with_comment(lines[-1], Type(buffer.dtype, buffer.shape), buffer.note)
        return lines

    def _kernel(self, stage: Stage) -> tuple[list[str], list[str]]:
        """The definition of a stage's function, and the driver's call of it."""
        loop = stage.parallel
        name = self.names(stage, f"{loop.name if loop else self.entry}_kernel")
        printer = Printer(Names([], self.names), self.tables)
        cost, body, leading = cost_of(stage.body), stage.body, ["status: Write[int64]"]
        if loop is not None:
            cost = loop.cost or cost
            body = [self._share_of(loop, printer) if s is loop else s for s in body]
            leading += ["first: int", "last: int"]
        lines = printer.block(body)
        used = [x for x in ir.touched(body) if isinstance(x, ir.Buffer)]
        written = {x for statement in ir.walk(body) for x in ir.writes(statement)}
        symbols = [symbol for symbol in (*self.symbols, _THREADS) if symbol in printer.symbols]
        for required in ("kernel", "Write", "int64"):
            printer.support(required)
        parameters = [
            f"{printer.name(x)}: {printer.support('Write' if x in written else 'Read')}"
            f"[{printer.dtype(x.dtype)}]"
            for x in used
        ]
        parameters += [f"{printer.name(symbol)}: int" for symbol in symbols]
        definition = _wrapped(f"def {name}(", [*leading, *parameters], "):")
        arguments = [name, "np.inf" if cost is None else self.printer.dim(cost)]
        if loop is not None:
            arguments.append(self.printer.dim(self._parts(loop)))
        for x in used:
            is_flat = x.role in ("scratch", "constant") or len(x.shape) == 1
            arguments.append(self.printer.name(x) + ("" if is_flat else ".ravel()"))
        arguments += map(self.printer.dim, map(sizes.of_atom, symbols))
        call = _wrapped("work.run_parts(" if loop else "work.run(", arguments, ")", indent=8)
        return ["@kernel", *definition, *indented([*lines, "return 0"])], call

    def _parts(self, loop: ir.Parallel) -> Dim:
        return sizes.of_atom(_THREADS) if self.private.intersection(loop.private) else loop.stop

    def _share_of(self, loop: ir.Parallel, printer: Printer) -> ir.For:
        """The iterations that fall to one worker, which runs the parts from `first` to `last`."""
        first, last = (ir.Local(name, INT64) for name in ("first", "last"))
        printer.names.fix({first: "first", last: "last"})
        share = as_serial(loop)
        share.start, share.stop = first.dim, last.dim
        if self._parts(loop) != loop.stop:
            threads = sizes.of_atom(_THREADS)
            share.start, share.stop = (loop.stop * end.dim // threads for end in (first, last))
            for buffer in self.private.intersection(loop.private):
                printer.shifts[buffer] = first.dim * _padded(buffer.size)
        return share

    def _allocations(self, buffers: list[ir.Buffer], stage: Stage | None = None) -> list[str]:
        printer, lines = self.printer, []
        for local, view in stage.sizes.items() if stage else ():
            lines.append(f"{printer.name(local)} = int({printer.value(ir.Load(view))[0]})")
        requests = {}
        for buffer in buffers:
            name, dtype = printer.name(buffer), printer.dtype(buffer.dtype)
            if buffer.role == "output":
                shape = as_tuple(list(map(printer.dim, buffer.shape)))
                lines.append(f"{name} = np.empty({shape}, {dtype})")
            elif buffer in self.slots:
                size = 0 if buffer in self.growing else buffer.size
                size = _padded(size) * sizes.of_atom(_THREADS) if buffer in self.private else size
                requests[name] = f"({self.slots[buffer]}, {printer.dim(size)}, {dtype})"
        if requests:
            lines += _wrapped("(", list(requests), ",) = work.buffers(", indent=8)
            lines += [*indented([f"{text},  # {name}" for name, text in requests.items()]), ")"]
        return lines

    def _driver(self, calls: list[str]) -> list[str]:
        printer, program = self.printer, self.program
        early = [x for x in [*program.outputs, *self.slots] if x not in self.late]
        outputs = self._allocations([x for x in early if x.role == "output"])
        work = [*self._allocations([x for x in early if x.role != "output"]), *calls]
        reads = {**self.symbols, _THREADS: "thread_count()"}
        bindings = [
            f"{printer.name(s)} = {text}" for s, text in reads.items() if s in printer.symbols
        ]
        if _THREADS in printer.symbols:
            printer.support("thread_count")
        body = [*bindings, *outputs]
        body += ["with workspaces.borrow() as work:", *indented(work)] if work else []
        body += _wrapped(
            "return (",
            list(map(printer.name, program.outputs)),
            ",)" if len(program.outputs) == 1 else ")",
            indent=4,
        )
        head = _wrapped(f"def {self.entry}(", list(map(printer.name, program.inputs)), "):")
        return [*head, *indented(body)]


def _padded(size: Dim) -> Dim:
    """Keeps the parts of different workers on different cache lines."""
    return -(-size // 64) * 64 + 64 if isinstance(size, int) else size + 64


def _exception(kind: type[Exception]) -> str:
    return "np.linalg.LinAlgError" if kind is np.linalg.LinAlgError else kind.__name__
