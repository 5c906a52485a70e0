"""The rewrites that a lowered program goes through before a target schedules it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from symtensor.codegen import ir
from symtensor.codegen.tidy.citing import Quotes
from symtensor.codegen.tidy.editing import (
    Variable,
    count_reads,
    count_writes,
    is_call,
    is_derivative,
    operands_of,
)
from symtensor.codegen.tidy.inlining import drop_dead
from symtensor.codegen.tidy.ordering import order_by_lines
from symtensor.codegen.tidy.peeling import peel
from symtensor.codegen.tidy.spelling import respell
from symtensor.codegen.tidy.sums import add_by_lines
from symtensor.expr.origin import Origin


def arrange(program: list[ir.Statement], quotes: Quotes, moves_arrays: bool) -> None:
    """Rewrite a program in place. If it `moves_arrays`, a step's kernels are sorted too."""
    respell(program)
    drop_dead(program)
    if peel(program):
        respell(program)
        drop_dead(program)
    for s in ir.walk(program):
        if isinstance(s, ir.Cited | ir.If | ir.Kernel | ir.Product) and s.origin is not None:
            s.origin = quotes.start(s.origin)
    counts = count_reads(program), count_writes(program)
    _sort(program, {}, False, moves_arrays, counts, quotes)


def _sort(
    block: list[ir.Statement],
    lines: Mapping[str, Origin],
    is_inner: bool,
    moves_arrays: bool,
    counts: tuple[Counter[Variable], Counter[Variable]],
    quotes: Quotes,
) -> None:
    for s in block:
        own = {x.name: quotes.start(x.origin) for x in getattr(s, "derivations", ())}
        if isinstance(s, ir.For | ir.Peeled) and own:
            _settle_lines(s, own)
        for inner in ir.blocks_of(s):
            _sort(inner, own or lines, True, moves_arrays, counts, quotes)
        if isinstance(s, ir.Kernel) and s.axes:
            s.origin = next(filter(None, map(ir.line_of, s.body)), s.origin)
    # The order of the outermost kernels decides how much memory is in use at once.
    settings = bool(lines), moves_arrays and is_inner
    order_by_lines(block, *settings)
    if add_by_lines(block, lines, *counts):
        order_by_lines(block, *settings)


def _settle_lines(step: ir.For | ir.Peeled, lines: Mapping[str, Origin]) -> None:
    """Correct the lines of those statements of a backward step that no single rule has made."""
    for s in (s for s in step.body if isinstance(s, ir.Assign) and is_derivative(s)):
        if is_call(s.value, "concatenate", "stack"):
            # The pieces of a gradient are joined by the line that passes it on.
            s.origin = lines.get(s.target.name, s.origin)
        elif isinstance(source := (*operands_of(s.value, "negative"), s.value)[0], ir.Local):
            # A gradient that arrives unchanged comes from the line that its value is made in.
            s.origin = lines.get(source.name, s.origin)
        elif isinstance(s.value, ir.Load) and s.origin == step.origin:
            # The read of a tape belongs with its use.
            s.origin = None
