"""The driver as Python. Its `work` is a `symtensor.runtime.cuda.workspace.Workspace`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from symtensor.codegen import ir
from symtensor.codegen.cuda.printer import indented, wrapped
from symtensor.codegen.cuda.steps import Fetch, Launch, Products, Step
from symtensor.codegen.cuda.storage import buffers_of
from symtensor.codegen.naming import Names, comment_text
from symtensor.codegen.stages import Stage, assign_slots
from symtensor.expr.primitives.elementwise import TABLE
from symtensor.expr.size import Atom, Computed, Dim, Size, Symbol, computed_in, spell

#: Gives a launch's kernel by name, whether that takes the status, and its other arguments.
Describe = Callable[[Launch], tuple[str, bool, list[Any]]]


class DriverPrinter:
    """Spells the function that allocates, launches and calls libraries."""

    def __init__(self, steps: list[Step], names: Names, describe: Describe) -> None:
        self.steps, self.names, self.describe = steps, names, describe
        self.buffers = list(dict.fromkeys(x for s in ir.walk(steps) for x in buffers_of(s)))
        # To the planner, each outermost step is one statement that uses all its memory at once.
        uses = (tuple(x for s in ir.walk([step]) for x in buffers_of(s)) for step in steps)
        self.slots = assign_slots([Stage([ir.Routine("step", used) for used in uses])])
        self.constants = [x for x in self.buffers if x.role == "constant"]
        self.hosts: list[Any] = []

    def name(self, x: ir.Local | ir.Buffer | Symbol) -> str:
        return self.names(x, x.name)

    def function(self, entry: str, program: ir.Program) -> list[str]:
        sizes: dict[Symbol, str] = {}
        for buffer in program.inputs:
            for axis, dim in enumerate(buffer.shape):
                if isinstance(dim, Size) and isinstance(dim.atom, Symbol):
                    sizes.setdefault(dim.atom, f"{self.name(buffer)}.shape[{axis}]")
        body = [f"{self.name(symbol)} = {text}" for symbol, text in sizes.items()]
        body += [f"{self.name(x)} = work.constants[{i}]" for i, x in enumerate(self.constants)]
        early = (x for x in [*program.outputs, *self.slots] if not computed_in(x.shape))
        body += [line for buffer in early for line in self._allocation(buffer)]
        body += self.block(self.steps) if self.steps else []
        body += wrapped("return [", list(map(self.name, program.outputs)), "]")
        head = wrapped(f"def {entry}(", ["work", *map(self.name, program.inputs)], "):")
        return [*head, *indented(body)]

    def _allocation(self, buffer: ir.Buffer) -> list[str]:
        name, dtype = self.name(buffer), repr(buffer.dtype.name)
        rest = f"{dtype}, {buffer.keeper!r}" if buffer.keeper else dtype
        if buffer.role == "output":
            return [f"{name} = work.output({self.text(buffer.shape)}, {rest})"]
        if buffer not in self.slots:
            return []
        return [f"{name} = work.buffer({self.slots[buffer]}, {self.text(buffer.size)}, {rest})"]

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Symbol | Computed):
            return self.name(atom if isinstance(atom, Symbol) else ir.local_of(atom))
        left, right = self.text(atom.left), self.text(atom.right)
        if atom.function == "floor_divide" and isinstance(atom.right, int) and atom.right:
            return f"(({left}) // {right})"
        return f"{atom.function}({left}, {right})"

    def text(self, item: Any) -> str:
        """A size, a value that the driver knows, or a tuple of those."""
        if isinstance(item, tuple):
            return f"({', '.join(map(self.text, item))}{',' if len(item) == 1 else ''})"
        if isinstance(item, ir.Local | ir.Buffer | Symbol):
            return self.name(item)
        if isinstance(item, ir.Index):
            return self.text(item.dim)
        if isinstance(item, ir.Literal):
            return str(item.value)
        if isinstance(item, ir.Call):
            symbol = TABLE[item.function].symbol
            if symbol is None:
                return item.function.removesuffix("imum") + self.text(item.arguments)
            return f" {symbol} ".join(map(self.text, item.arguments))
        return spell(item, self._atom) if isinstance(item, Size) else repr(item)

    def block(self, steps: list[Step]) -> list[str]:
        return [line for step in steps for line in self.step(step)] or ["pass"]

    def _call(self, method: str, *arguments: Any) -> list[str]:
        return wrapped(f"work.{method}(", list(map(self.text, arguments)), ")")

    def step(self, s: Step) -> list[str]:
        if isinstance(s, Launch):
            kernel, has_status, arguments = self.describe(s)
            texts = map(self.text, [s.blocks, s.threads, *arguments])
            return wrapped(f"work.launch{'_checked' * has_status}(", [kernel, *texts], ")")
        if isinstance(s, Fetch):
            assert s.view is not None
            return [f"{self.name(s.local)} = work.fetch{self.text(_place(s.view))}"]
        if isinstance(s, Products):
            first = s.first
            pairs = zip((first.out, first.a, first.b), s.strides, strict=True)
            matrices = ((*_place(view), *view.strides, stride) for view, stride in pairs)
            return self._call(
                "library.product", *matrices, *first.out.shape, first.a.shape[1], s.count
            )
        if isinstance(s, ir.Routine):
            arguments = [_place(x[0].view) if isinstance(x, tuple) else x for x in s.arguments]
            return self._call(f"library.{s.function}", *arguments)
        if isinstance(s, ir.Stacked):
            stacks = ((*_place(view), view.shape) for view in (s.out, s.source))
            return self._call("call_routine", s.recipe.function, *stacks, *s.recipe.settings)
        if isinstance(s, ir.Host):
            self.hosts.append(s.op)
            arrays = ((*_place(view), view.shape) for view in s.arrays)
            return self._call("call_host", len(self.hosts) - 1, *arrays)
        if isinstance(s, ir.Allocate):
            return self._allocation(s.buffer)
        if isinstance(s, ir.Assign):
            return [f"{self.name(s.target)} = {self.text(s.value)}"]
        if isinstance(s, ir.Break):
            return ["break"]
        lines = [f"# {comment_text(s.title)}"] if s.title else []
        lines += [self._head(s), *indented(self.block(s.body))]
        if isinstance(s, ir.If) and s.otherwise:
            lines += ["else:", *indented(self.block(s.otherwise))]
        return lines

    def _head(self, s: ir.For | ir.Parallel | ir.Repeat | ir.If) -> str:
        if isinstance(s, ir.If):
            return f"if {self.text(s.condition)}:"
        if isinstance(s, ir.Repeat):
            return "while True:"
        bounds: tuple[Dim, ...] = (s.stop,)
        if isinstance(s, ir.For) and (s.reverse or s.start != 0):
            bounds = (s.stop - 1, s.start - 1, -1) if s.reverse else (s.start, s.stop)
        return f"for {self.name(s.index)} in range({', '.join(map(self.text, bounds))}):"


def _place(view: ir.View) -> tuple[ir.Buffer, Dim]:
    return view.buffer, view.offset
