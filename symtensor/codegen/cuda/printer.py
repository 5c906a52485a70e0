"""Launches as CUDA kernels. It decides nothing but spelling."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from symtensor.codegen import ir
from symtensor.codegen.cuda.expressions import Expressions, type_name
from symtensor.codegen.cuda.steps import Launch, Section, Strided, written_in
from symtensor.codegen.cuda.storage import buffers_of, can_fail, flow
from symtensor.codegen.naming import Names, array_name, comment_text
from symtensor.codegen.tidy.citing import Citer, Quotes, is_step
from symtensor.codegen.tidy.variables import augmented, finished, spare_users_names
from symtensor.expr.origin import Origin
from symtensor.expr.size import Symbol

LINE_LENGTH = 100


@dataclass
class Tables:
    """What the kernels of one file need it, or its driver, to define."""

    quotes: Quotes
    lifted: dict[str, None] = field(default_factory=dict)
    failures: list[tuple[type[Exception], str]] = field(default_factory=list)


def with_comment(line: str, *parts: object) -> str:
    """A line of code, or an empty one, followed by a comment made of `parts`, if there are any."""
    text = comment_text(" ".join(str(part) for part in parts if part))
    text = text.encode("ascii", "backslashreplace").decode().rstrip()
    # A backslash at the end, or the trigraph for one, would take the next line into the comment.
    text = re.sub(r"(\\|\?\?/)$", r"\1 .", text)
    return f"{line}  // {text}".removeprefix("  ") if text else line


def indented(lines: list[str]) -> list[str]:
    return [f"    {line}" if line else line for line in lines]


def wrapped(opening: str, items: list[str], closing: str) -> list[str]:
    """A bracketed list on one line, or else on as few as it needs."""
    line = f"{opening}{', '.join(items)}{closing}"
    if len(line) <= LINE_LENGTH - 12:
        return [line]
    lines = [""]
    for item in items:
        if lines[-1] and len(lines[-1]) + len(item) > LINE_LENGTH - 18:
            lines.append("")
        lines[-1] += f" {item}," if lines[-1] else f"{item},"
    lines[-1] = lines[-1].removesuffix(",") + closing
    return [opening, *indented(lines)]


def heading(title: str | None, origin: Origin | None) -> list[str]:
    return [with_comment("", title, origin and f"({origin})")] if title else []


class KernelPrinter(Expressions):
    """Spells one kernel."""

    def __init__(self, launch: Launch, names: Names, tables: Tables) -> None:
        super().__init__(names, tables.lifted)
        self.launch, self.tables = launch, tables
        self.citer, self._finished = Citer(tables.quotes), finished(launch.body)
        #: Whether the kernel's first parameters are `status` and `launch`.
        self.has_status = launch.is_guarded or can_fail(launch)
        #: What the driver passes after those.
        self.arguments: list[ir.Buffer | ir.Local | Symbol] = []

    def definition(self, name: str) -> list[str]:
        launch = self.launch
        # The driver knows the sizes of pools, as it has allocated them.
        pool_sizes = ir.mentioned([pool.shape for pool in launch.pools.values()])
        given = [
            x
            for x in dict.fromkeys([*flow(launch.body)[0], *pool_sizes])
            if isinstance(x, ir.Local)
        ]
        spare_users_names(launch.body)
        used = ir.touched(launch.body)
        values = {x.name for x in used if isinstance(x, ir.Local)}
        for x in [*used, *(x for x in self.names.things if x not in used)]:
            if isinstance(x, ir.Buffer) and x.name in values:
                self.names.rename(x, array_name(x.name, x.role))
        body = [*self._preamble(), *self.block(launch.body, set(given))]
        written = written_in(launch.body)
        written.update(launch.pools.values())
        buffers = buffers_of(launch)
        self.arguments = [*buffers, *self.symbols, *given]
        parameters = ["uint64* status", "int64 launch"] if self.has_status else []
        parameters += [self._parameter(x, x in written) for x in buffers]
        parameters += [f"int64 {self.name(x)}" for x in self.arguments[len(buffers) :]]
        return [
            *heading(launch.title, launch.origin),
            f'extern "C" __global__ void __launch_bounds__({launch.threads})',
            *wrapped(f"{name}(", parameters, ") {"),
            *indented(body),
            "}",
        ]

    def _parameter(self, buffer: ir.Buffer, is_written: bool) -> str:
        # Threads that share memory across barriers must not be promised sole access to it.
        alone = "" if is_written and self.launch.is_cooperative else " __restrict__"
        return (
            f"{'' if is_written else 'const '}{type_name(buffer.dtype)}*{alone} {self.name(buffer)}"
        )

    def _preamble(self) -> list[str]:
        launch = self.launch
        lines = ["if (failed_before(status, launch)) return;"] if launch.is_guarded else []
        for x in launch.shared:
            lines.append(f"__shared__ {type_name(x.dtype)} {self.name(x)}[{x.size}];")
        for x, pool in launch.pools.items():
            kind, own, whole = type_name(x.dtype), self.name(x), self.name(pool)
            if launch.is_cooperative:
                lines.append(
                    f"{kind}* {own} = {whole} + int64(Grid::block()) * ({self.dim(x.size)});"
                )
            else:
                place = f"{whole} + Grid::rank(), {self.dim(launch.workers)}"
                lines.append(f"const Interleaved<{kind}> {own}{{{place}}};")
        return lines

    def block(
        self, block: list[ir.Statement], declared: set[ir.Local], owner: ir.Statement | None = None
    ) -> list[str]:
        declared = set(declared)
        lines: list[str] = []
        outliving = dict(zip(block, _outliving(block), strict=True))
        for comments, s, _ in self.citer.groups(block, owner):
            text = [with_comment("", comment) for comment in comments]
            if s is not None:
                new = [x for x in outliving[s] if x not in declared]
                text += [f"{type_name(x.dtype, x.shape)} {self.name(x)};" for x in new]
                declared.update(new)
                text += self.statement(s, declared)
            is_apart = text[0].startswith("//") or (lines[-1:] == ["}"] and len(block) > 4)
            lines += ["", *text] if lines and is_apart else text
        return lines

    def _assignment(self, target: ir.Local, value: str, declared: set[ir.Local]) -> str:
        kind = "" if target in declared else type_name(target.dtype, target.shape) + " "
        declared.add(target)
        return f"{kind}{self.name(target)} = {value};"

    def _augmented(self, s: ir.Assign | ir.Store) -> str | None:
        """The statement as `x += y`, if it is one."""
        target = s.target if isinstance(s, ir.Assign) else s.view
        found = augmented(target, s.value)
        if found is None or (isinstance(target, ir.View) and target.shape):
            return None
        symbol, operand = found
        if target.shape:
            self._lift(symbol, symbol, 2)
            self.lifted[f"AUGMENTED_ON_TILES({symbol}=, {symbol})"] = None
        place = self.name(target) if isinstance(target, ir.Local) else self.element(target)
        return f"{place} {symbol}= {self.argument(self._stretched(operand, s.value.shape))};"

    def statement(self, s: ir.Statement, declared: set[ir.Local]) -> list[str]:
        if isinstance(s, ir.Assign | ir.Store) and (text := self._augmented(s)):
            return [with_comment(text, s.note)]
        if isinstance(s, ir.Assign):
            is_size = isinstance(s.value, ir.Index) and isinstance(s.value.dim, int)
            text = self.argument(s.value.dim if is_size else s.value)  # type: ignore[union-attr]
            return [with_comment(self._assignment(s.target, text, declared), s.note)]
        if isinstance(s, ir.Store):
            if s.view.shape:
                text = self.call("store", ir.Address(s.view), s.value, *self.strides(s.view))
            else:
                text = f"{self.element(s.view)} = {self.argument(s.value)}"
            return [with_comment(f"{text};", s.note)]
        if isinstance(s, ir.Routine):
            call = self.call(s.function, *s.arguments)
            return [self._assignment(s.result, call, declared) if s.result else f"{call};"]
        if isinstance(s, ir.Fail):
            self.tables.failures.append((s.kind, s.message))
            position, site = self.launch.position or 0, len(self.tables.failures)
            return [f"return {self.call('fail', 'status', 'launch', position, site, *s.details)};"]
        if isinstance(s, ir.Break):
            return ["break;"]
        assert isinstance(s, ir.For | ir.Repeat | ir.If), s
        title = heading(s.title, s.origin if is_step(s) else None)
        return [*(title if type(s) is not ir.If else []), *self._compound(s, declared)]

    def _compound(self, s: ir.For | ir.Repeat | ir.If, declared: set[ir.Local]) -> list[str]:
        if isinstance(s, ir.For):
            with self.names.block(self.symbols, self._finished[s]):
                head = self._loop_head(s)
                body = self.block(s.body, declared | {s.index}, s)
            return [f"{head} {{", *indented(body), "}"]
        with self.names.block(self.symbols, self._finished.get(s, ())):
            body = self.block(s.body, declared, s)
        if isinstance(s, Section):
            is_one_loop = len(s.body) == 1 and isinstance(s.body[0], ir.For)
            return body if is_one_loop else ["{", *indented(body), "}"]
        if isinstance(s, ir.Repeat):
            return ["while (true) {", *indented(body), "}"]
        head = f"if ({self.argument(s.condition)})"
        if s.otherwise:
            otherwise = self.block(s.otherwise, declared)
            return [f"{head} {{", *indented(body), "} else {", *indented(otherwise), "}"]
        is_short = len(s.body) == len(body) == 1 and len(head + body[0]) < LINE_LENGTH - 12
        return [f"{head} {body[0]}"] if is_short else [f"{head} {{", *indented(body), "}"]

    def _loop_head(self, s: ir.For) -> str:
        index, kind = self.name(s.index), type_name(s.index.dtype)
        start, stop = self.dim(s.start), self.dim(s.stop)
        if s.reverse:
            return f"for ({kind} {index} = {self.dim(s.stop - 1)}; {index} >= {start}; --{index})"
        stride = s.stride if isinstance(s, Strided) else 1
        advance = f"++{index}" if stride == 1 else f"{index} += {self.dim(stride)}"
        return f"for ({kind} {index} = {start}; {index} < {stop}; {advance})"


def _outliving(block: list[ir.Statement]) -> list[list[ir.Local]]:
    """For each statement, the locals that blocks inside it assign and that later ones read."""
    found: list[list[ir.Local]] = []
    later: set[ir.Local] = set()
    for s in reversed(block):
        inside = [x for part in ir.blocks_of(s) for t in ir.walk(part) for x in ir.writes(t)]
        found.append([x for x in dict.fromkeys(inside) if isinstance(x, ir.Local) and x in later])
        later.update(flow([s])[0])
    return found[::-1]
