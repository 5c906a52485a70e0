"""The emitted module: its kernels, and the driver that allocates for them and calls them."""

from __future__ import annotations

import keyword
from dataclasses import dataclass
from typing import Any

import numpy as np

from symtensor.codegen import ir
from symtensor.codegen.cpu.printer import THREADS, Printer, Tables, literal_text
from symtensor.codegen.cpu.schedule import as_serial, schedule
from symtensor.codegen.cpu.stacks import with_stacks_prepared
from symtensor.codegen.cpu.text import as_tuple, indented, with_comment, wrapped
from symtensor.codegen.naming import Names, array_name
from symtensor.codegen.op_counts import cost_of
from symtensor.codegen.stages import Stage, assign_slots, cut_into_stages
from symtensor.codegen.tidy.arranging import arrange
from symtensor.codegen.tidy.citing import Quotes
from symtensor.codegen.tidy.inlining import clean
from symtensor.codegen.tidy.variables import merge_variables, spare_users_names, with_copies
from symtensor.expr.dtypes import INT64
from symtensor.expr.op import Type
from symtensor.expr.size import Derived, Dim, Size, Symbol, computed_in, of_atom

#: The support code that kernels import: for numba, and for running as plain Python.
_SUPPORT = {True: "compiled", False: "plain"}
_LARGEST_WRITTEN_CONSTANT = 256
_RESERVED = [
    *keyword.kwlist,
    *("kernel", "Read", "Write", "Workspaces", "STOPPED", "stop_requested", "thread_count"),
    *("bool_", "int64", "float64", "LANES32", "LANES64"),
    *("np", "status", "work", "workspaces", "constants", "hosts"),
    *("range", "max", "min", "int", "IndexError", "RuntimeError", "ValueError"),
]
_LEGEND = {
    "rounded": "rounded: the product inside, which is not fused with an addition.",
    "times": "times: a product that is exactly 0 where its first factor is, even against NaN.",
    "times_either": "times_either: a product that is exactly 0 where either factor is.",
    "matmul_times": "matmul_times(a, b, 0): a @ b, with terms times(a, b). For 1, times(b, a).",
    "times_matrix": "times_matrix: x @ a, for a matrix in memory.",
}
#: Keeps the parts of different workers aligned, and on different cache lines.
_PADDING = 64


@dataclass
class Module:
    """Source text, the name of its driver, and the objects that it expects as globals."""

    source: str
    entry: str
    namespace: dict[str, Any]
    #: What reports need: the quoted lines, and each buffer's name and slot, if it has one.
    tables: Tables
    program: ir.Program
    memory: list[tuple[str, ir.Buffer, int | None]]


def write_module(program: ir.Program, name: str, compiled: bool) -> Module:
    """Schedule a program and print it. The program is changed on the way."""
    quotes = Quotes()
    arrange(program.body, quotes, moves_arrays=True)
    program.body = schedule(with_stacks_prepared(program.body))
    clean(program.body)
    merge_variables(program.body)
    with_copies(program.body)
    spare_users_names(program.body)
    stages = cut_into_stages(program.body)
    # A name of the support code stays the user's, unless the module turns out to need it.
    writer = _Writer(program, stages, name, set(), quotes)
    module = writer.module(compiled)
    needed = module.tables.imports | module.tables.libm.keys()
    if all(needed.isdisjoint(names.ever_given) for names in writer.scopes):
        return module
    return _Writer(program, stages, name, needed, quotes).module(compiled)


class _Writer:
    def __init__(
        self, program: ir.Program, stages: list[Stage], name: str, support: set[str], quotes: Quotes
    ) -> None:
        self.program, self.stages, self.tables = program, stages, Tables(quotes)
        self.slots = assign_slots(self.stages)
        self.reserved = [*_RESERVED, *support]
        self.names = Names(self.reserved)
        self.printer = Printer(self.names, self.tables)
        self.entry = self.names(self, name)
        used = ir.touched(statement for stage in self.stages for statement in stage.body)
        self.buffers = [x for x in used if isinstance(x, ir.Buffer)]
        #: For each named size, where the driver reads it.
        self.symbols: dict[Symbol, str] = {}
        for buffer in program.inputs:
            array = self.printer.name(buffer)
            for axis, dim in enumerate(buffer.shape):
                if isinstance(dim, Size) and isinstance(dim.atom, Symbol):
                    self.symbols.setdefault(dim.atom, f"{array}.shape[{axis}]")
        for symbol in self.symbols:
            self.printer.name(symbol)
        for buffer in [*program.outputs, *self.buffers]:
            self.printer.name(buffer)
        self.late = {buffer for stage in self.stages for buffer in stage.allocations}
        #: Buffers that a kernel sizes itself, as their size changes within it.
        self.growing = {x for x in self.slots if computed_in(x.shape)} - self.late
        private = {x for stage in self.stages if stage.parallel for x in stage.parallel.private}
        self.private = (private - self.growing).intersection(self.slots)
        self.constants: list[np.ndarray] = []
        #: The names of the module, and those of each kernel so far.
        self.scopes = [self.names]

    def module(self, compiled: bool) -> Module:
        kernels: list[str] = []
        calls: list[str] = []
        for stage in self.stages:
            first = len(calls)
            for local, view in stage.sizes.items():
                size = self.printer.argument(ir.Load(view))
                calls.append(f"{self.printer.name(local)} = int({size})")
            calls += self._allocations(stage.allocations)
            if stage.body:
                definition, call = self._kernel(stage)
                kernels += ["", "", *definition]
                calls += call
            if stage.room is not None:
                needed = self.printer.argument(ir.Load(stage.sizes[stage.room]))
                calls += [f"if {needed} <= {self.printer.name(stage.room)}:", "    break"]
                calls[first:] = ["while True:", *indented(calls[first:])]
        body = [*self._constants(), *self._workspaces(), *kernels, "", "", *self._driver(calls)]
        support = f"symtensor.codegen.cpu.support.{_SUPPORT[compiled]}"
        lines = [
            *self._header(),
            "import numpy as np",
            "",
            *wrapped(f"from {support} import (", sorted(self.tables.imports), ")"),
            "",
            *(f"{name} = {made}" for name, made in sorted(self.tables.libm.items())),
            *body,
        ]
        namespace = {"constants": self.constants, "hosts": [op.call for op in self.tables.hosts]}
        held = dict.fromkeys([*self.program.inputs, *self.program.outputs, *self.buffers])
        memory = [(self.printer.name(x), x, self.slots.get(x)) for x in held]
        source = "\n".join(lines) + "\n"
        return Module(source, self.entry, namespace, self.tables, self.program, memory)

    def _header(self) -> list[str]:
        def typed(buffer: ir.Buffer) -> str:
            return f"{self.printer.name(buffer)}: {Type(buffer.dtype, buffer.shape)}"

        lines = [
            *wrapped(f"{self.entry}(", list(map(typed, self.program.inputs)), ")", indent=2),
            *wrapped("-> (", list(map(typed, self.program.outputs)), ")", indent=2),
        ]
        # Python would read a name such as `encoding:` on the second line as a declaration.
        legend = [text for name, text in _LEGEND.items() if name in self.tables.imports]
        lines += ["", *legend] if legend else []
        return ["# Generated by symtensor.", "#", *(with_comment("", x) or "#" for x in lines)]

    def _constants(self) -> list[str]:
        lines = []
        for buffer in self.buffers:
            if buffer.contents is None:
                continue
            name, flat = self.printer.name(buffer), buffer.contents.ravel()
            if flat.size <= _LARGEST_WRITTEN_CONSTANT:
                closing = f"], {self.printer.dtype(buffer.dtype)})"
                lines += wrapped(f"{name} = np.array([", list(map(literal_text, flat)), closing)
            else:
                lines.append(f"{name} = constants[{len(self.constants)}]")
                self.constants.append(flat)
            lines[-1] = with_comment(lines[-1], Type(buffer.dtype, buffer.shape), buffer.note)
        return lines

    def _workspaces(self) -> list[str]:
        opening = f"workspaces = {self.printer.support('Workspaces')}(["
        closing = "], hosts)" if self.tables.hosts else "])"
        errors = [f"({_exception(kind)}, {text!r})," for kind, text in self.tables.failures]
        return [opening, *indented(errors), closing] if errors else [opening + closing]

    def _kernel(self, stage: Stage) -> tuple[list[str], list[str]]:
        """The definition of a stage's function, and the driver's call of it."""
        loop = stage.parallel
        name = self.names(stage, f"{loop.name if loop else self.entry}_kernel")
        buffers = [x for x in ir.touched(stage.body) if isinstance(x, ir.Buffer)]
        printer = Printer(self._kernel_names(stage, buffers), self.tables)
        cost = cost_of(stage.body) if loop is None or loop.cost is None else loop.cost
        parameters = [f"status: {printer.support('Write')}[{printer.dtype(INT64)}]"]
        arguments = [name, "np.inf" if cost is None else self.printer.dim(cost)]
        if loop is None:
            lines = printer.body(stage.body)
        else:
            lines, parts = self._worker(stage.body, loop, buffers, printer)
            parameters += ["first: int", "last: int"]
            arguments.append(self.printer.dim(parts))
        written = {x for statement in ir.walk(stage.body) for x in ir.writes(statement)}
        for x in buffers:
            access = printer.support("Write" if x in written else "Read")
            parameters.append(f"{printer.name(x)}: {access}[{printer.dtype(x.dtype)}]")
            is_flat = x.role in ("scratch", "constant") or len(x.shape) == 1
            arguments.append(self.printer.name(x) + ("" if is_flat else ".ravel()"))
        for size in map(of_atom, list(printer.sizes)):
            parameters.append(f"{printer.dim(size)}: int")
            arguments.append(self.printer.dim(size))
        head = [f"@{printer.support('kernel')}", *wrapped(f"def {name}(", parameters, "):")]
        call = wrapped("work.run_parts(" if loop else "work.run(", arguments, ")", indent=8)
        return [*head, *indented([*lines, "return 0"])], call

    def _kernel_names(self, stage: Stage, buffers: list[ir.Buffer]) -> Names:
        """Parameters keep the driver's names, but give way to the values that they hold."""
        names = Names([*self.reserved, *(["first", "last"] if stage.parallel else [])])
        self.scopes.append(names)
        for symbol in self.symbols:
            names(symbol, self.printer.name(symbol))
        values = {x.name for x in ir.touched(stage.body) if isinstance(x, ir.Local)}
        for buffer in buffers:
            is_held = buffer.name in values
            names(
                buffer,
                array_name(buffer.name, buffer.role) if is_held else self.printer.name(buffer),
            )
        return names

    def _worker(
        self, body: list[ir.Statement], loop: ir.Parallel, used: list[ir.Buffer], printer: Printer
    ) -> tuple[list[str], Dim]:
        """The lines that run the parts from `first` to `last`, and how many parts there are."""
        first, last = (ir.Local(name, INT64) for name in ("first", "last"))
        printer.names.fix({first: "first", last: "last"})
        share, threads = as_serial(loop), of_atom(THREADS)
        private = [buffer for buffer in used if buffer in self.private]
        # With buffers of its own, a worker's number must be small, so there is a part per thread.
        share.start, share.stop = (
            loop.stop * end.dim // threads if private else end.dim for end in (first, last)
        )
        lines = [
            f"{printer.name(x)} = {printer.call('own_part', x, first, threads)}" for x in private
        ]
        lines += printer.body([share if s is loop else s for s in body])
        return lines, threads if private else loop.stop

    def _allocations(self, buffers: list[ir.Buffer]) -> list[str]:
        printer, lines, requests = self.printer, [], {}
        for buffer in buffers:
            keeper = [repr(buffer.keeper)] if buffer.keeper and buffer not in self.growing else []
            if buffer.role == "output":
                shape, dtype = printer.argument(buffer.shape), printer.dtype(buffer.dtype)
                empty = printer.support("empty_for") if keeper else "np.empty"
                lines.append(
                    f"{printer.name(buffer)} = {empty}({', '.join([shape, dtype, *keeper])})"
                )
            elif buffer in self.slots:
                size = 0 if buffer in self.growing else buffer.size
                if buffer in self.private:
                    size = (size // _PADDING + 2) * _PADDING * of_atom(THREADS)
                request = (self.slots[buffer], size, buffer.dtype, *keeper)
                requests[printer.name(buffer)] = printer.argument(request)
        if requests:
            closing = ",) = work.buffers(" if len(requests) == 1 else ") = work.buffers("
            lines += wrapped("(", list(requests), closing, indent=8)
            lines += [*indented(f"{text},  # {name}" for name, text in requests.items()), ")"]
        return lines

    def _size_definitions(self) -> list[str]:
        lines: dict[Symbol | Derived, str] = {}

        def define(size: Symbol | Derived) -> None:
            if isinstance(size, Symbol):
                text = self.printer.call("thread_count") if size == THREADS else self.symbols[size]
            else:
                parts = Printer(self.names, self.tables)
                text = parts.formula(size)
                for part in parts.sizes:
                    if part not in lines:
                        define(part)
            lines[size] = f"{self.printer.dim(of_atom(size))} = {text}"

        for size in list(self.printer.sizes):
            if size not in lines:
                define(size)
        return list(lines.values())

    def _driver(self, calls: list[str]) -> list[str]:
        printer, program = self.printer, self.program
        outputs = self._allocations([x for x in program.outputs if x not in self.late])
        work = [*self._allocations([x for x in self.slots if x not in self.late]), *calls]
        body = self._size_definitions()
        body += [*outputs, "with workspaces.borrow() as work:", *indented(work or ["pass"])]
        body.append("return " + as_tuple(list(map(printer.name, program.outputs))))
        head = wrapped(f"def {self.entry}(", list(map(printer.name, program.inputs)), "):")
        return [*head, *indented(body)]


def _exception(kind: type[Exception]) -> str:
    return "np.linalg.LinAlgError" if kind is np.linalg.LinAlgError else kind.__name__
