"""What the rewrites of this package share: substitution, and counting uses."""

from __future__ import annotations

import copy
import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from symtensor.codegen import ir
from symtensor.expr.dtypes import INT64
from symtensor.expr.origin import DerivativeOrigin
from symtensor.expr.size import Computed, Dim, Size, Symbol, computed_in, of_atom, substitute

Variable = ir.Local | ir.Buffer
_PARTS = ir.View | ir.Address | ir.Index | ir.Lanes | ir.Load | ir.Call | ir.Output | ir.Statement


def renamed(item: Any, new: Mapping[ir.Local, ir.Local]) -> Any:
    """A copy of a block, statement or value, with `new` locals in place of the old ones."""
    if isinstance(item, ir.Local):
        return new.get(item, item)
    if isinstance(item, Size) and computed_in([item]):

        def value_of(leaf: Symbol | Computed) -> Dim:
            is_new = isinstance(leaf, Computed) and ir.local_of(leaf) in new
            return new[ir.local_of(leaf)].dim if is_new else of_atom(leaf)  # type: ignore[arg-type]

        return substitute(item, value_of)
    if type(item) in (list, tuple):
        return type(item)(renamed(part, new) for part in item)
    if isinstance(item, ir.Recipe | _PARTS):
        result = copy.copy(item)
        vars(result).update((name, renamed(part, new)) for name, part in vars(item).items())
        return result
    return item


def rewritten(value: Any, rule: Callable[[Any], Any]) -> Any:
    """`value` with `rule` applied to each of its parts, innermost first."""
    if type(value) is tuple:
        return tuple(rewritten(part, rule) for part in value)
    if isinstance(value, ir.Call):
        value = dataclasses.replace(value, arguments=rewritten(value.arguments, rule))
    return rule(value)


def rewrite_operands(s: ir.Statement, rule: Callable[[Any], Any]) -> None:
    """Apply `rule` to the values that a statement itself computes with."""
    for holder in s.outputs if isinstance(s, ir.Kernel) else [s]:
        for name in ("value", "condition"):
            if hasattr(holder, name):
                setattr(holder, name, rewritten(getattr(holder, name), rule))


def all_blocks(block: list[ir.Statement]) -> Iterator[list[ir.Statement]]:
    """`block` and those inside it, outermost first. Each may be changed as it is yielded."""
    yield block
    for statement in block:
        for inner in ir.blocks_of(statement):
            yield from all_blocks(inner)


def count_reads(block: Iterable[ir.Statement]) -> Counter[Variable]:
    return Counter(x for s in ir.walk(block) for x in ir.reads(s))


def count_writes(block: Iterable[ir.Statement]) -> Counter[Variable]:
    return Counter(x for s in ir.walk(block) for x in ir.writes(s))


def is_call(value: object, *functions: str) -> bool:
    return isinstance(value, ir.Call) and value.function in functions


def operands_of(value: object, *functions: str) -> tuple[Any, ...]:
    """The arguments of a call of one of `functions`, and none for any other value."""
    return value.arguments if isinstance(value, ir.Call) and value.function in functions else ()


def is_size(value: object) -> bool:
    """Whether a value can be part of a size polynomial."""
    is_plain = isinstance(value, ir.Local | ir.Literal | ir.Index)
    return is_plain and value.dtype == INT64 and not value.shape  # type: ignore[attr-defined]


def is_derivative(item: object) -> bool:
    """Whether a statement or a call was made by differentiation."""
    return isinstance(getattr(item, "origin", None), DerivativeOrigin)
