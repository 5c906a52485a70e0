"""The report's table of buffers. The page can evaluate their sizes again, for other arguments."""

from __future__ import annotations

import json
import operator
from collections.abc import Mapping
from typing import Any

from symtensor.codegen import ir
from symtensor.expr.op import Type
from symtensor.expr.origin import located
from symtensor.expr.size import Atom, Derived, Dim, Symbol, computed_in, substitute
from symtensor.review.markup import Markup, joined, tag
from symtensor.review.model import Model

_DEFAULT_SIZE = 100
_LONGEST_TYPE = 60
_HEADINGS = ("buffer", "kind", "type", "slot", "bytes", "")


def memory_section(model: Model, sizes: Mapping[str, int]) -> Markup:
    """A field for each named size, a row for each buffer, and the workspace that they add up to."""
    values = _checked_sizes(model, sizes)
    positions = {symbol: i for i, symbol in enumerate(values)}
    module = model.module
    loops = (s for s in module.program.body if isinstance(s, ir.Parallel))
    private = {buffer for loop in loops for buffer in loop.private}
    known = {
        x: substitute(x.size, values.__getitem__) * x.dtype.itemsize  # type: ignore[arg-type]
        for _, x, _ in module.memory
        if not computed_in(x.shape)
    }
    largest = max([1, *known.values()])
    rows, slots = [], dict[int, int]()
    for name, x, slot in sorted(module.memory, key=lambda entry: -known.get(entry[1], -1)):
        if slot is not None:
            slots[slot] = max(slots.get(slot, 0), known.get(x, 0))
        formula = _formula(x.size * x.dtype.itemsize, positions) if x in known else None
        cells = [
            tag("td", tag("code", name)),
            tag("td", f"{x.role}, one a thread" if x in private else x.role),
            _type_cell(x),
            tag("td", "" if slot is None else str(slot), class_="number"),
            tag("td", f"{known[x]:,}" if x in known else "depends on data", class_="number bytes"),
            tag("td", tag("progress", value=known.get(x, 0), max=largest)),
        ]
        data_bytes = None if formula is None else json.dumps(formula)
        rows.append(tag("tr", *cells, data_bytes=data_bytes, data_slot=slot))
    fields = [
        tag("label", f"{symbol} ", tag("input", type="number", min=0, value=value, class_="size"))
        for symbol, value in values.items()
    ]
    total = tag("strong", f"{sum(slots.values()):,}", id="workspace")
    note = " bytes of workspace on one thread. Buffers in one slot take turns in the same memory."
    head = tag("thead", tag("tr", *(tag("th", text) for text in _HEADINGS)))
    table = tag("table", head, tag("tbody", joined(rows, "\n")))
    return joined([tag("p", *fields), tag("p", total, note), table], "\n")


def _checked_sizes(model: Model, sizes: Mapping[str, int]) -> dict[Symbol, int]:
    names = [symbol.name for symbol in model.sizes]
    for name, value in sizes.items():
        if name not in names:
            known = ", ".join(map(repr, names)) or "none"
            raise located(ValueError, f"{model.name!r} has no size {name!r}; it has {known}")
        if operator.index(value) < 0:
            raise located(ValueError, f"the size {name!r} cannot be {value}")
    return {symbol: int(sizes.get(symbol.name, _DEFAULT_SIZE)) for symbol in model.sizes}


def _type_cell(x: ir.Buffer) -> Markup:
    """Sizes of blocks have long formulas, which are kept for a tooltip."""
    text = str(Type(x.dtype, x.shape))
    if len(text) <= _LONGEST_TYPE:
        return tag("td", tag("code", text))
    axes = (str(dim) if len(str(dim)) <= _LONGEST_TYPE // 4 else "…" for dim in x.shape)
    return tag("td", tag("code", f"{x.dtype}[{', '.join(axes)}]"), title=text)


def _formula(dim: Dim, positions: dict[Symbol, int]) -> list[Any]:
    """A size for report.js: terms, each a coefficient and its factors."""

    def factor(atom: Atom) -> Any:
        if isinstance(atom, Derived):
            return [atom.function, _formula(atom.left, positions), _formula(atom.right, positions)]
        assert isinstance(atom, Symbol), atom
        return positions[atom]

    if isinstance(dim, int):
        return [[dim]]
    return [[coefficient, *map(factor, atoms)] for atoms, coefficient in dim.terms]
