"""Proving inequalities between sizes and integer Scalars, given the ranges of loop counters.

Integer arithmetic is read as polynomials, each product of which is one unknown. A claim is proved
when Fourier-Motzkin elimination finds that its opposite has no solution.
"""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from types import MappingProxyType

from symtensor.expr import size as sizes
from symtensor.expr.dtypes import INT64
from symtensor.expr.leaves import Constant, SizeValue
from symtensor.expr.node import Expr
from symtensor.expr.primitives.elementwise import Elementwise, Where, is_call
from symtensor.expr.primitives.markers import Label, Pin
from symtensor.expr.size import Atom, Computed, Derived, Dim, Monomial, Size, Symbol, of_atom

#: Past these a Scalar is an unknown, or a claim is left unproved.
_DEEPEST_FORMULA, _MOST_TERMS, _MOST_CASES, _MOST_ROWS = 24, 12, 6, 200

_ARITHMETIC: dict[str, Callable[..., Dim]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "minimum": sizes.minimum,
    "maximum": sizes.maximum,
    "floor_divide": sizes.floor_divide,
}

#: For each comparison, the signs of the difference of its operands at which it holds.
_SIGNS = {
    "less": (-1,),
    "less_equal": (-1, 0),
    "equal": (0,),
    "not_equal": (-1, 1),
    "greater_equal": (0, 1),
    "greater": (1,),
}

_lengths: ContextVar[Mapping[Expr, Dim]] = ContextVar("lengths", default=MappingProxyType({}))

#: The coefficients of a polynomial that is at least 0.
_Row = dict[Monomial, int]


@contextlib.contextmanager
def counting(counter: Expr, length: Dim) -> Iterator[None]:
    """Within this block, proofs may assume `0 <= counter < length`.

    They do so only for claims that mention the counter, and so are about work inside its loop.
    """
    token = _lengths.set({**_lengths.get(), counter: expanded(length)})
    try:
        yield
    finally:
        _lengths.reset(token)


def polynomial(x: Expr) -> Dim:
    """An int64 Scalar in terms of sizes, counters and the Scalars that are not mere arithmetic."""
    return _Reader().scalar(x, 0)


def expanded(dim: Dim) -> Dim:
    """A size with each of its Scalars as a `polynomial`."""
    return _Reader().size(dim, 0)


class _Reader:
    def __init__(self) -> None:
        self._known: dict[Expr, Dim] = {}

    def size(self, dim: Dim, depth: int) -> Dim:
        def value_of(leaf: Symbol | Computed) -> Dim:
            return of_atom(leaf) if isinstance(leaf, Symbol) else self.scalar(leaf.value, depth)

        return sizes.substitute(dim, value_of) if sizes.computed_in([dim]) else dim

    def scalar(self, x: Expr, depth: int) -> Dim:
        while isinstance(x.op, Pin | Label):
            x = x.inputs[0]
        if x not in self._known:
            found = self._formula(x, depth + 1) if depth < _DEEPEST_FORMULA else None
            is_long = isinstance(found, Size) and sum(len(m) for m, _ in found.terms) > _MOST_TERMS
            self._known[x] = of_atom(Computed(x)) if found is None or is_long else found
        return self._known[x]

    def _formula(self, x: Expr, depth: int) -> Dim | None:
        op = x.op
        if isinstance(op, Constant):
            return int(op.value)
        if isinstance(op, SizeValue):
            return self.size(op.size, depth)
        # A user may patch the data behind a Scalar of their own, after a proof has relied on it.
        if not isinstance(op, Elementwise) or op.function not in _ARITHMETIC:
            return None
        if not (x.scope or x.weak):
            return None
        operands = [self.scalar(y, depth) for y in x.inputs]
        if op.function == "floor_divide" and not _is_positive_int(operands[1]):
            return None
        return _ARITHMETIC[op.function](*operands)


def _is_positive_int(dim: Dim) -> bool:
    return isinstance(dim, int) and dim > 0


def resolved(dim: Dim, counter: Expr) -> Dim:
    """`dim`, with each choice that involves `counter` made, if it is the same in every step."""

    def involves(dim: Dim) -> bool:
        return any(x is counter for x in sizes.computed_in([dim]))

    def of_sum(dim: Dim) -> Dim:
        if isinstance(dim, int) or not involves(dim):
            return dim
        return sum(k * sizes.count(map(of_part, atoms)) for atoms, k in dim.terms)

    def of_part(atom: Atom) -> Dim:
        if not isinstance(atom, Derived) or not involves(of_atom(atom)):
            return of_atom(atom)
        left, right = of_sum(atom.left), of_sum(atom.right)
        if atom.function == "wrap" and is_proved(left, 0):
            return left
        for larger, smaller in ((left, right), (right, left)):
            if atom.function in ("max", "min") and is_proved(larger, smaller):
                return larger if atom.function == "max" else smaller
        return sizes.FUNCTIONS[atom.function](left, right)

    full = expanded(dim)
    return of_sum(full) if involves(full) else dim


def upper_bound(dim: Dim, counter: Expr, length: Dim) -> Dim | None:
    """A size that `dim` does not exceed while `0 <= counter < length`, if one is easily found."""

    def extreme(dim: Dim, sign: int) -> Dim:
        total: Dim = 0
        for atoms, k in _row(dim).items():
            term, way = sizes.count(map(of_atom, atoms)), sign if k > 0 else -sign
            if any(x is counter for x in sizes.computed_in([term])):
                (atom, *others) = atoms
                if others or (isinstance(atom, Derived) and atom.function not in ("max", "min")):
                    raise _NotMonotonic
                if isinstance(atom, Derived):
                    sides = extreme(atom.left, way), extreme(atom.right, way)
                    term = sizes.FUNCTIONS[atom.function](*sides)
                else:
                    term = length - 1 if way > 0 else 0
            total += k * term
        return total

    try:
        return extreme(expanded(dim), 1)
    except _NotMonotonic:
        return None


class _NotMonotonic(Exception):
    pass


def cases_of(test: Expr, outcome: bool, depth: int = 0) -> list[list[Dim]]:
    """Lists of what is at least 0, of which one holds if the bool Scalar `test` has `outcome`."""
    while isinstance(test.op, Pin | Label):
        test = test.inputs[0]
    if isinstance(test.op, Constant):
        return [[]] if test.op.value == outcome else []
    name = test.op.name if isinstance(test.op, Elementwise | Where) and depth < _MOST_CASES else ""
    if name == "where":
        choice, *sides = test.inputs
        return [
            case
            for side, taken in zip(sides, (True, False), strict=True)
            if (cases := cases_of(side, outcome, depth + 1))
            for case in in_both(cases_of(choice, taken, depth + 1), cases)
        ]
    if name == "invert":
        return cases_of(test.inputs[0], not outcome, depth + 1)
    if name in ("bitwise_and", "bitwise_or"):
        left, right = (cases_of(x, outcome, depth + 1) for x in test.inputs)
        return in_both(left, right) if outcome == (name == "bitwise_and") else left + right
    if name not in _SIGNS or test.inputs[0].dtype != INT64:
        return [[]]
    gap = polynomial(test.inputs[0]) - polynomial(test.inputs[1])
    by_sign = {-1: [-1 - gap], 0: [gap, -gap], 1: [gap - 1]}
    return [by_sign[sign] for sign in by_sign if (sign in _SIGNS[name]) == outcome]


def in_both(left: list[list[Dim]], right: list[list[Dim]]) -> list[list[Dim]]:
    """The cases in which one of `left` and one of `right` hold, or the former if they are many."""
    if len(left) * len(right) > _MOST_ROWS // 4:
        return left
    return [a + b for a in left for b in right if not (a and b) or may_hold(a + b)]


def is_proved(larger: Dim, smaller: Dim) -> bool:
    """Whether `larger >= smaller` is certain. False means only that it could not be shown."""
    return not may_hold([smaller - larger - 1])


def may_hold(nonnegative: Sequence[Dim]) -> bool:
    """Whether all of these may be at least 0 at once. False is certain."""
    rows, seen = [], set[Monomial]()
    choices: list[list[list[Dim]]] = []
    pending = list(map(expanded, nonnegative))
    for dim in pending:
        rows.append(_row(dim))
        for monomial in rows[-1]:
            if monomial and monomial not in seen:
                seen.add(monomial)
                pending += _facts(monomial)
                if len(monomial) == 1 and (cases := _cases(monomial[0])):
                    choices.append(cases)
    return _holds_in_some_case(rows, choices[:_MOST_CASES])


def _row(dim: Dim) -> _Row:
    return dict(dim.terms) if isinstance(dim, Size) else {(): dim}


def _limits(atom: Atom) -> list[Dim]:
    """What is at least 0 whatever the value of `atom`."""
    own = of_atom(atom)
    if isinstance(atom, Symbol):
        return [own]
    if isinstance(atom, Computed):
        x = atom.value
        if x in _lengths.get():
            return [own, _lengths.get()[x] - 1 - own]
        # That these counters are in range may show that the divisor is positive.
        leaves = sizes.leaves_of(polynomial(x.inputs[0])) if _is_remainder(atom) else ()
        return [of_atom(leaf) for leaf in leaves if _is_nonnegative(leaf)]
    if atom.function in ("max", "min"):
        sign = 1 if atom.function == "max" else -1
        return [sign * (own - atom.left), sign * (own - atom.right)]
    if atom.function == "floor_divide" and _is_positive_int(atom.right):
        rest = atom.left - atom.right * own
        return [rest, atom.right - 1 - rest]
    return [own] if atom.is_nonnegative else []


def _is_remainder(atom: Computed) -> bool:
    return is_call(atom.value, "remainder") and bool(atom.value.scope)


def _is_nonnegative(atom: Atom) -> bool:
    if isinstance(atom, Computed):
        return atom.value in _lengths.get()
    return isinstance(atom, Symbol) or atom.is_nonnegative


def _facts(monomial: Monomial) -> list[Dim]:
    """The limits of its atoms, and of a counter times a stride, as in `i * columns + j`."""
    if len(monomial) == 1:
        return _limits(monomial[0])
    if not all(map(_is_nonnegative, monomial)):
        return []
    facts = [sizes.count(map(of_atom, monomial))]
    counters = [atom for atom in monomial if isinstance(atom, Computed)]
    if len(counters) == 1:
        stride = sizes.count(of_atom(atom) for atom in monomial if atom is not counters[0])
        facts += (limit * stride for limit in _limits(counters[0]))
    return facts


def _cases(atom: Atom) -> list[list[Dim]]:
    """Sets of inequalities of which at least one holds."""
    own = of_atom(atom)
    if isinstance(atom, Computed) and _is_remainder(atom):
        divisor = polynomial(atom.value.inputs[1])
        return [[own, divisor - 1 - own], [-divisor]]
    if not isinstance(atom, Derived) or atom.function == "floor_divide":
        return []

    def equals(value: Dim) -> list[Dim]:
        return [own - value, value - own]

    if atom.function != "wrap":
        return [equals(atom.left), equals(atom.right)]
    return [[atom.left, *equals(atom.left)], [-1 - atom.left, *equals(atom.left + atom.right)]]


def _holds_in_some_case(rows: list[_Row], choices: list[list[list[Dim]]]) -> bool:
    if not _has_solution(rows):
        return False
    return not choices or any(
        _holds_in_some_case([*rows, *map(_row, case)], choices[1:]) for case in choices[0]
    )


def _has_solution(rows: list[_Row]) -> bool:
    """Eliminate one unknown after another. This errs only on the side of finding a solution."""
    while True:
        tightest: dict[frozenset[tuple[Monomial, int]], int] = {}
        for row in rows:
            terms = [(unknown, k) for unknown, k in row.items() if unknown and k]
            # The unknowns are integers, so the constant may be rounded down.
            divisor = math.gcd(*(k for _, k in terms)) or 1
            key = frozenset((unknown, k // divisor) for unknown, k in terms)
            constant = row.get((), 0) // divisor
            tightest[key] = min(constant, tightest.get(key, constant))
        if tightest.pop(frozenset(), 0) < 0:
            return False
        if not tightest or len(tightest) > _MOST_ROWS:
            return True
        rows = _eliminated([{**dict(key), (): constant} for key, constant in tightest.items()])


def _eliminated(rows: list[_Row]) -> list[_Row]:
    """What the rows imply without the unknown that is cheapest to remove."""
    signs: dict[Monomial, list[int]] = {}
    for row in rows:
        for unknown in filter(None, row):
            signs.setdefault(unknown, [0, 0])[row[unknown] > 0] += 1
    x = min(signs, key=lambda unknown: (math.prod(signs[unknown]), [a.order for a in unknown]))
    combined = (
        {y: low.get(y, 0) * -high[x] + high.get(y, 0) * low[x] for y in low.keys() | high.keys()}
        for low in rows
        if low.get(x, 0) > 0
        for high in rows
        if high.get(x, 0) < 0
    )
    return [*(row for row in rows if x not in row), *combined]
