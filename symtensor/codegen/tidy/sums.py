"""A gradient that several lines of the model add to is added up line by line, as `d_x += ...`.

The terms of a gradient have no order, so they are taken in the order in which they are computed.
What one line contributes stays as its rule wrote it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from symtensor.codegen import ir
from symtensor.codegen.lower import values
from symtensor.codegen.tidy.editing import Variable, is_call, is_derivative
from symtensor.expr.origin import DerivativeOrigin, Origin, building_for

#: The parts of a longer sum stay as they are, which bounds the depth of the search.
_MOST_LEVELS = 200


class _Term(NamedTuple):
    value: ir.Value
    is_negative: bool
    #: The line that contributes it, or None for what was there before.
    origin: Origin | None
    #: Where in the block it is ready.
    position: int


def add_by_lines(
    block: list[ir.Statement],
    lines: Mapping[str, Origin],
    reads: Counter[Variable],
    writes: Counter[Variable],
) -> bool:
    """Rewrite the sums of a block, and tell if there were any. `lines` pass on named gradients."""
    sums, result = _Sums(block, lines, reads, writes), list[ir.Statement]()
    for s in reversed(block):
        if s not in sums.absorbed:
            result += reversed(sums.spelled(s)) if _is_sum(s) else [s]  # type: ignore[arg-type]
    block[:] = reversed(result)
    return any(map(_is_sum, block))


def _is_sum(s: ir.Statement) -> bool:
    is_float = isinstance(s, ir.Assign) and s.target.dtype.kind == "f"
    return is_float and is_call(s.value, "add", "subtract") and is_derivative(s.value)  # type: ignore[union-attr]


class _Sums:
    def __init__(
        self,
        block: list[ir.Statement],
        lines: Mapping[str, Origin],
        reads: Counter[Variable],
        writes: Counter[Variable],
    ) -> None:
        self.lines, self.reads, self.writes = lines, reads, writes
        self.defined = {s.target: s for s in block if isinstance(s, ir.Assign)}
        self.positions = {s: i for i, s in enumerate(block)}
        self.starts = [
            (i, line)
            for i, s in enumerate(block)
            if is_derivative(s) and not _is_sum(s) and (line := ir.line_of(s))
        ]
        self.absorbed: set[ir.Statement] = set()
        self.carried = {s.value: s.target for s in self.defined.values() if writes[s.target] > 1}

    def spelled(self, s: ir.Assign) -> list[ir.Statement]:
        """One statement for each term of `s`, if they come from several lines."""
        inner: list[ir.Assign] = []
        terms = self._terms(s.value, inner, 0)
        # What a carry held, or the gradient that the same value has from the next step, is first.
        carry, own = self.carried.get(s.target), s.target.name
        if len(terms) == 2 and terms[0].value is carry and carry.name not in self.lines:
            # The sum of a gradient over the steps knows the line that its one term comes from.
            return [s]
        terms = [
            x._replace(origin=None, position=-2)
            if isinstance(x.value, ir.Local) and (x.value is carry or own == f"{x.value.name}_next")
            else x
            for x in terms
        ]
        if self._is_one_line(terms, [s, *inner]) or not self._is_still_valid(terms, s):
            return [s]
        terms.sort(key=lambda term: term.position)
        self.absorbed.update(inner)
        first, *others = terms
        name, result = s.target.name, list[ir.Statement]()
        with building_for(first.origin or s.origin):
            total = (
                values.elementwise("negative", first.value) if first.is_negative else first.value
            )
            total = values.filled(total, s.target.shape) if first.origin else total
        origin = first.origin
        for term in others:
            if origin is not None and origin != term.origin:
                part = ir.Local(name, total.dtype, total.shape, is_named=True)
                result.append(ir.Assign(part, total, origin=origin))
                total = part
            origin = term.origin or origin or s.origin
            with building_for(origin):
                function = "subtract" if term.is_negative else "add"
                total = values.elementwise(function, total, term.value)
        s.value, s.origin = values.filled(total, s.target.shape), origin
        s.target.is_named |= bool(result)
        return [*result, s]

    def _is_one_line(self, terms: list[_Term], statements: list[ir.Assign]) -> bool:
        """Whether one line contributes all the terms. The `statements` that add them go there."""
        origins = {term.origin for term in terms if term.origin}
        for s in statements if len(origins) == 1 else ():
            (s.origin,) = origins
        return len(origins) <= 1

    def _is_still_valid(self, terms: Iterable[_Term], s: ir.Assign) -> bool:
        """Whether no carry among the terms has been assigned before `s`."""
        used = ir.mentioned([term.value for term in terms])
        changes = (self.defined.get(x) for x in used if self.writes[x] > 1)  # type: ignore[arg-type]
        return all(t is None or self.positions[t] >= self.positions[s] for t in changes)

    def _terms(self, x: ir.Value, inner: list[ir.Assign], level: int) -> list[_Term]:
        """The terms of `x`. `inner` gains the statements they replace."""
        source = self.defined.get(x) if isinstance(x, ir.Local) and self.writes[x] == 1 else None
        is_part = source and self.reads[source.target] == 1 and not source.target.is_named
        value = source.value if source and is_part else x
        is_sum = is_call(value, "add", "subtract", "negative") and is_derivative(value)
        if not is_sum or level > _MOST_LEVELS:
            return [self._term(x)]
        assert isinstance(value, ir.Call)
        terms, replaced = [], [source] if source else []
        for i, operand in enumerate(value.arguments):
            flips = value.function == "negative" or (value.function == "subtract" and i == 1)
            found = self._terms(operand, replaced, level + 1)
            terms += [term._replace(is_negative=term.is_negative != flips) for term in found]
        is_whole = level and value.function != "negative"
        if is_whole and self._is_one_line(terms, replaced):
            origin = next(filter(None, (term.origin for term in terms)), None)
            return [_Term(x, False, origin, max(term.position for term in terms))]
        inner += replaced
        return terms

    def _term(self, x: ir.Value) -> _Term:
        used = (self.defined.get(y) for y in ir.mentioned(x) if self.writes[y] == 1)  # type: ignore[arg-type]
        position = max((self.positions[s] for s in used if s), default=-1)
        origin = getattr(x, "origin", None)
        if isinstance(x, ir.Local):
            source = self.defined.get(x) if self.writes[x] == 1 else None
            is_computed = source and is_derivative(source)
            # A gradient that arrives unchanged comes from the line that its value is made in.
            if is_computed and not (x.is_named and x.name in self.lines):
                origin = source.origin  # type: ignore[union-attr]
            else:
                origin = self.lines.get(x.name)
        if not isinstance(origin, DerivativeOrigin):
            return _Term(x, False, None, position)
        if isinstance(x, ir.Local) and x.name in self.lines:
            later = (i for i, line in self.starts if i > position and line.line <= origin.line)
            position = next(later, len(self.positions))
        return _Term(x, False, origin, position)
