"""Sizes: integer polynomials over named symbols, computed Scalars and a few integer functions."""

from __future__ import annotations

import itertools
import math
import operator
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from symtensor import costs
from symtensor.expr.hooks import hooks
from symtensor.expr.origin import Origin, is_ours, located

if TYPE_CHECKING:
    from symtensor.expr.node import Expr

_serials = itertools.count(1)


@dataclass(frozen=True)
class Symbol:
    """A size bound at call time. Named ones are equal by name; `serial` keeps the others apart."""

    name: str
    serial: int = 0

    @property
    def order(self) -> tuple[Any, ...]:
        return (0, self.name, self.serial)

    def __reduce__(self) -> tuple[Any, ...]:
        # A serial number from another process could collide with one from this process.
        return (_own_symbol if self.serial else Symbol), (self.name,)

    def __str__(self) -> str:
        return self.name


def _own_symbol(label: str) -> Symbol:
    return Symbol(label, next(_serials))


class Computed:
    """The value of an int64 Scalar, which may be negative."""

    __slots__ = ("value",)

    def __init__(self, value: Expr) -> None:
        self.value = value

    @property
    def order(self) -> tuple[Any, ...]:
        return (1, self.value.serial)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Computed) and other.value is self.value

    def __hash__(self) -> int:
        return hash(self.value)

    def __str__(self) -> str:
        return self.value.name or "computed"


@dataclass(frozen=True)
class Derived:
    """One of `FUNCTIONS` applied to two sizes."""

    function: str
    left: Dim
    right: Dim

    @cached_property
    def order(self) -> tuple[Any, ...]:
        return (2, self.function, _order(self.left), _order(self.right))

    @cached_property
    def is_nonnegative(self) -> bool:
        signs = is_at_least(self.left, 0), is_at_least(self.right, 0)
        return any(signs) if self.function == "max" else all(signs)

    def __reduce__(self) -> tuple[Any, ...]:
        return Derived, (self.function, self.left, self.right)

    def __str__(self) -> str:
        return f"{self.function}({self.left}, {self.right})"


Atom: TypeAlias = Symbol | Computed | Derived
Monomial: TypeAlias = tuple[Atom, ...]


def _as_number(name: str, reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: Size | SizeComparison, other: Any) -> Any:
        pair = (other, self.as_scalar()) if reflected else (self.as_scalar(), other)
        return getattr(operator, name)(*pair)

    return method


def _arithmetic(
    name: str, function: Callable[[Dim, Dim], Dim], reflected: bool = False
) -> Callable[[Size, Any], Any]:
    otherwise = _as_number(name, reflected)

    def method(self: Size, other: Any) -> Any:
        if isinstance(other, int | np.integer):
            other = int(other)
        elif not isinstance(other, Size):
            return otherwise(self, other)
        return function(other, self) if reflected else function(self, other)

    return method


def _terms(dim: Dim) -> Iterable[tuple[Monomial, int]]:
    return dim.terms if isinstance(dim, Size) else [((), dim)]


def _order(dim: Dim) -> tuple[Any, ...]:
    return tuple((tuple(atom.order for atom in atoms), k) for atoms, k in _terms(dim))


def _collect(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    totals: dict[Monomial, int] = {}
    for atoms, coefficient in terms:
        totals[atoms] = totals.get(atoms, 0) + coefficient
    kept = [term for term in totals.items() if term[1]]
    if not any(atoms for atoms, _ in kept):
        return totals.get((), 0)
    kept.sort(key=lambda term: (-len(term[0]), [atom.order for atom in term[0]]))
    return Size(tuple(kept))


def _resorted(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    """The size with these terms, whose atoms have new serials since they were unpickled."""
    return _collect((tuple(sorted(atoms, key=lambda atom: atom.order)), k) for atoms, k in terms)


def _add(a: Dim, b: Dim) -> Dim:
    for one, other in ((a, b), (b, a)):
        if isinstance(other, int) and other == 0:
            return one
    return _collect([*_terms(a), *_terms(b)])


def _multiply(a: Dim, b: Dim) -> Dim:
    for one, other in ((a, b), (b, a)):
        if isinstance(other, int) and other == 1:
            return one
        if isinstance(other, int) and other and isinstance(one, Size):
            return Size(tuple((atoms, k * other) for atoms, k in one.terms))
    return _collect(
        (tuple(sorted(x + y, key=lambda atom: atom.order)), j * k)
        for x, j in _terms(a)
        for y, k in _terms(b)
    )


def _subtract(a: Dim, b: Dim) -> Dim:
    return _add(a, _multiply(b, -1))


def _exact_quotient(a: Dim, b: Dim) -> Dim | None:
    if a == b != 0:
        return 1
    (divisors, scale), *rest = _terms(b)
    if rest or scale == 0:
        return None
    terms = []
    for atoms, coefficient in _terms(a):
        left = list(atoms)
        for divisor in divisors:
            if divisor not in left:
                return None
            left.remove(divisor)
        if coefficient % scale:
            return None
        terms.append((tuple(left), coefficient // scale))
    return _collect(terms)


def floor_divide(a: Dim, b: Dim) -> Dim:
    """`a // b`; like NumPy's, it is 0 where `b` is 0."""
    if isinstance(a, int) and isinstance(b, int):
        return a // b if b else 0
    exact = _exact_quotient(a, b)
    return of_atom(Derived("floor_divide", a, b)) if exact is None else exact


def _remainder(a: Dim, b: Dim) -> Dim:
    return _subtract(a, _multiply(floor_divide(a, b), b))


def maximum(a: Dim, b: Dim) -> Dim:
    """The larger of two sizes."""
    if is_at_least(a, b):
        return a
    return b if is_at_least(b, a) else of_atom(Derived("max", a, b))


def minimum(a: Dim, b: Dim) -> Dim:
    """The smaller of two sizes."""
    if is_at_least(a, b):
        return b
    return a if is_at_least(b, a) else of_atom(Derived("min", a, b))


def wrap(index: Dim, size: Dim) -> Dim:
    """`index`, counted from the end of `size` if it is negative."""
    if is_at_least(index, 0):
        return index
    return index + size if is_at_least(-1, index) else of_atom(Derived("wrap", index, size))


FUNCTIONS: dict[str, Callable[[Any, Any], Any]] = {
    "floor_divide": floor_divide,
    "max": maximum,
    "min": minimum,
    "wrap": wrap,
}


class Size:
    """A size that is not fixed. With integers it gives sizes; elsewhere it acts as a Python int.

    To Python, `==` compares the formulas, so that shapes can be compared as tuples. As an operand
    of an expression, its result compares the values.
    """

    __slots__ = ("_hash", "computed", "terms")

    def __init__(self, terms: tuple[tuple[Monomial, int], ...]) -> None:
        self.terms = terms
        atom = self.atom
        self._hash = hash(atom.name if isinstance(atom, Symbol) else terms)
        #: The Scalars that it depends on.
        self.computed: tuple[Expr, ...] = tuple(
            {x: None for atoms, _ in terms for atom in atoms for x in _computed_in(atom)}
        )

    @property
    def atom(self) -> Atom | None:
        """The atom that this size is, if it is no more than that."""
        atoms, coefficient = self.terms[0]
        return atoms[0] if len(self.terms) == len(atoms) == coefficient == 1 else None

    def as_scalar(self) -> Expr:
        """This size as a weakly typed int64 Scalar."""
        return hooks.size_value(self)

    def __eq__(self, other: object) -> Any:
        if isinstance(other, Size) and self.terms == other.terms:
            return True
        if isinstance(other, Size | int | float):
            return SizeComparison(self, other, differ=False)
        return self.atom == Symbol(other) if isinstance(other, str) else NotImplemented

    def __ne__(self, other: object) -> Any:
        same = self.__eq__(other)
        if isinstance(same, SizeComparison):
            return ~same
        return same if same is NotImplemented else not same

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        operands = [int(x) if isinstance(x, np.integer) else x for x in args]
        if ufunc.__name__ in _OPERATORS and all(isinstance(x, Size | int) for x in operands):
            return _OPERATORS[ufunc.__name__](*operands)
        return self.as_scalar().__array_ufunc__(ufunc, method, *args, **kwargs)

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return _resorted, (self.terms,)

    def __repr__(self) -> str:
        return spell(self, str)

    def __bool__(self) -> bool:
        raise located(TypeError, f"the size {self} is symbolic, so `if` cannot test it")

    def __index__(self) -> int:
        raise located(
            TypeError,
            f"the size {self} is not known until the call; loop over it with st.scan, "
            "or give the axis a fixed size",
        )

    def __neg__(self) -> Dim:
        return _multiply(self, -1)

    def __abs__(self) -> Dim:
        return maximum(self, -self)

    def __pow__(self, exponent: Any) -> Any:
        if isinstance(exponent, int) and exponent >= 0:
            return count([self] * exponent)
        return self.as_scalar() ** (float(exponent) if isinstance(exponent, int) else exponent)

    __add__, __radd__ = _arithmetic("add", _add), _arithmetic("add", _add, True)
    __sub__, __rsub__ = _arithmetic("sub", _subtract), _arithmetic("sub", _subtract, True)
    __mul__, __rmul__ = _arithmetic("mul", _multiply), _arithmetic("mul", _multiply, True)
    __mod__, __rmod__ = _arithmetic("mod", _remainder), _arithmetic("mod", _remainder, True)
    __floordiv__ = _arithmetic("floordiv", floor_divide)
    __rfloordiv__ = _arithmetic("floordiv", floor_divide, True)
    __truediv__, __rtruediv__ = _as_number("truediv"), _as_number("truediv", True)
    __rpow__ = _as_number("pow", True)
    __lt__, __le__ = _as_number("lt"), _as_number("le")
    __gt__, __ge__ = _as_number("gt"), _as_number("ge")


#: What NumPy's integers hand over when they are on the left of a size.
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "equal": operator.eq,
    "not_equal": operator.ne,
}


class _FormulasCompared(threading.local):
    #: How often a user's code has been told that two sizes differ, when only their formulas do.
    by_user = 0


formulas_compared = _FormulasCompared()


class SizeComparison:
    """`a == b` or `a != b` for sizes whose formulas differ, though their values might not."""

    __slots__ = ("differ", "left", "right")

    def __init__(self, left: Size, right: Size | float, differ: bool) -> None:
        self.left, self.right, self.differ = left, right, differ

    def as_scalar(self) -> Expr:
        """The comparison of the values, as a bool Scalar."""
        left = self.left.as_scalar()
        return left != self.right if self.differ else left == self.right

    def __bool__(self) -> bool:
        formulas_compared.by_user += not is_ours(sys._getframe(1))
        return self.differ

    def __invert__(self) -> SizeComparison:
        return SizeComparison(self.left, self.right, not self.differ)

    def __repr__(self) -> str:
        return f"{self.left} {'!=' if self.differ else '=='} {self.right}"

    __and__, __rand__ = _as_number("and_"), _as_number("and_", True)
    __or__, __ror__ = _as_number("or_"), _as_number("or_", True)
    __mul__, __rmul__ = _as_number("mul"), _as_number("mul", True)


Dim: TypeAlias = int | Size
Shape: TypeAlias = tuple[Dim, ...]


def of_atom(atom: Atom) -> Size:
    """The size that is just `atom`."""
    return Size((((atom,), 1),))


def own_size(label: str) -> Size:
    """A size equal to no other, whatever its label."""
    return of_atom(_own_symbol(label))


def count(shape: Iterable[Dim]) -> Dim:
    """The number of elements in an array of this shape."""
    return math.prod(shape)  # type: ignore[arg-type]


def _is_nonnegative(atom: Atom) -> bool:
    return atom.is_nonnegative if isinstance(atom, Derived) else isinstance(atom, Symbol)


def is_at_least(a: Dim, b: Dim) -> bool:
    """Whether `a >= b` is certain. False means only that it could not be shown."""
    return all(k >= 0 and all(map(_is_nonnegative, atoms)) for atoms, k in _terms(a - b))


def is_at_most_one(dim: Dim) -> bool:
    """Whether `dim` is 1 unless its source is empty, like the size of `x[:1]`."""
    atom = dim.atom if isinstance(dim, Size) else None
    return isinstance(atom, Derived) and atom.function == "min" and 1 in (atom.left, atom.right)


def leaves_of(dim: Dim) -> Iterator[Symbol | Computed]:
    """The symbols and computed Scalars that a size is made from."""
    for atoms, _ in _terms(dim):
        for atom in atoms:
            if isinstance(atom, Derived):
                yield from leaves_of(atom.left)
                yield from leaves_of(atom.right)
            else:
                yield atom


def computed_in(dims: Iterable[Dim]) -> tuple[Expr, ...]:
    """The Scalars that these sizes depend on."""
    return tuple({x: None for dim in dims if isinstance(dim, Size) for x in dim.computed})


def _computed_in(atom: Atom) -> tuple[Expr, ...]:
    if isinstance(atom, Derived):
        return computed_in((atom.left, atom.right))
    return (atom.value,) if isinstance(atom, Computed) else ()


def substitute(dim: Dim, value_of: Callable[[Symbol | Computed], Any]) -> Any:
    """`dim` with each symbol and computed Scalar replaced by an int or another size."""
    if isinstance(dim, int):
        return dim

    values = {atom: _substituted(atom, value_of) for atoms, _ in dim.terms for atom in atoms}
    if all(isinstance(value, Size) and value.atom == atom for atom, value in values.items()):
        return dim
    products = (math.prod(map(values.__getitem__, atoms)) * k for atoms, k in dim.terms)
    return _collect(term for product in products for term in _terms(product))


def _substituted(atom: Atom, value_of: Callable[[Symbol | Computed], Any]) -> Any:
    if not isinstance(atom, Derived):
        return value_of(atom)
    left, right = substitute(atom.left, value_of), substitute(atom.right, value_of)
    if left is atom.left and right is atom.right:
        return of_atom(atom)
    return FUNCTIONS[atom.function](left, right)


def numbered(dim: Dim, number_of: Callable[[Expr], int]) -> Dim:
    """A key for `dim`, in which computed Scalars of one number are the same."""

    def value_of(leaf: Symbol | Computed) -> Dim:
        if isinstance(leaf, Symbol):
            return of_atom(leaf)
        # The Scalar may be negative, which a difference of symbols can be, but no single one.
        serial = -1 - number_of(leaf.value)
        return of_atom(Symbol("+", serial)) - of_atom(Symbol("-", serial))

    return substitute(dim, value_of)


def estimate(dim: Dim) -> int:
    """A guess at a size, for choosing between strategies that are both right."""
    guess = substitute(dim, lambda _: costs.LIKELY_SIZE)
    if not computed_in([dim]):
        return guess
    # In `n - k`, a computed `k` is more likely a counter than as large as `n`.
    early = substitute(dim, lambda leaf: costs.LIKELY_SIZE if isinstance(leaf, Symbol) else 1)
    return max(guess, early)


def spell(dim: Dim, spell_atom: Callable[[Atom], str]) -> str:
    """A size as an expression that reads the same in Python and C."""
    text = ""
    for atoms, coefficient in sorted(_terms(dim), key=lambda term: term[1] < 0):
        factors = [spell_atom(atom) for atom in atoms]
        if abs(coefficient) != 1 or not atoms:
            factors.insert(0, str(abs(coefficient)))
        signs = (" - ", " + ") if text else ("-", "")
        text += signs[coefficient >= 0] + " * ".join(factors)
    return text


@dataclass(frozen=True)
class Requirement:
    """A relation between sizes that was assumed while building, and is checked in each call."""

    left: Dim
    relation: str  # "==" or ">="
    right: Dim
    context: str = field(compare=False)
    origin: Origin = field(compare=False)

    @property
    def is_certain(self) -> bool:
        if self.relation == "==":
            return bool(self.left == self.right)
        return is_at_least(self.left, self.right)

    def holds(self, left: int, right: int) -> bool:
        return left == right if self.relation == "==" else left >= right

    @property
    def depends_on_data(self) -> bool:
        return bool(computed_in((self.left, self.right)))

    @property
    def message(self) -> str:
        """A format string for the values of the two sides."""
        wanted = "equal" if self.relation == "==" else "be at least"
        text = literal_text(f"{self.context}: {self.left} must {wanted} {self.right}")
        hint = "; only the literal size 1 broadcasts" if "broadcast" in self.context else ""
        return f"{text}, but they are {{0}} and {{1}}{hint} (at {literal_text(self.origin)})"


def literal_text(text: object) -> str:
    """Text that `str.format` leaves as it is."""
    return str(text).replace("{", "{{").replace("}", "}}")
